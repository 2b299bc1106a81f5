//! Diagnostic logging to stderr, enabled by `FLOW_LOG`.

use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use super::output::print_warning;

const FILTER_VARIABLE: &str = "FLOW_LOG";

/// Installs a subscriber if `FLOW_LOG` holds a filter, such as `debug` or `flow::engine=trace`.
pub fn init_logging() {
    let filter = std::env::var(FILTER_VARIABLE).unwrap_or_default();
    if filter.is_empty() {
        return;
    }
    let targets: Targets = match filter.parse() {
        Ok(targets) => targets,
        Err(error) => {
            print_warning(&format!(
                "ignoring invalid {FILTER_VARIABLE} `{filter}`: {error}"
            ));
            return;
        }
    };
    // A misspelt level parses as the name of a module.
    if let Some((target, _)) = targets.iter().find(|(target, _)| !is_flow_module(target)) {
        print_warning(&format!(
            "{FILTER_VARIABLE}: `{target}` is neither a level nor a module of flow"
        ));
    }
    // Only flow's own events are logged: at `trace`, the HTTP and protocol libraries log request
    // bodies, which can contain keys and secrets.
    let is_from_flow =
        tracing_subscriber::filter::filter_fn(|metadata| is_flow_module(metadata.target()));
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(std::io::stderr))
        .with(targets)
        .with(is_from_flow)
        .init();
}

fn is_flow_module(target: &str) -> bool {
    target.split("::").next() == Some("flow")
}
