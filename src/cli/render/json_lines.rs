//! `--json` on a command that executes a run: one line of JSON for each event.

use flow::engine::Engine;
use flow::project::subscribe_to_events;

use crate::cli::output::print_stdout;

/// Makes `engine` print each event that it commits.
pub fn print_events_as_json(engine: &mut Engine) {
    subscribe_to_events(engine, |event| {
        // A failure to print must not stop the run.
        let _ = print_stdout(&format!("{}\n", serde_json::json!(event)));
    });
}
