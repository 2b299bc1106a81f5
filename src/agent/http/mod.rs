//! The adapter for `http` agents, for which flow calls a model API and executes the tool calls
//! itself.
//!
//! `tool_loop` decides what follows each reply. It keeps a `conversation`, which `protocol` encodes
//! for the provider, and `request` sends.

mod compaction;
mod context_window;
mod conversation;
mod dialect;
mod endpoint;
mod mcp_servers;
mod protocol;
mod provider;
mod recovery;
mod report_format;
mod request;
mod tool_calls;
mod tool_definitions;
mod tool_loop;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

pub(super) use self::endpoint::ClientError;

#[doc(hidden)]
pub use self::provider::find_providers_with_keys;

pub(crate) use self::endpoint::{Effort, Endpoint, EndpointError, MissingApiKey};

pub(super) use self::provider::{find_key_variable, list_key_variables};
use self::request::ModelClient;
use self::tool_loop::ToolLoop;
use super::denials::DeniedCalls;
use super::json_lines::{JsonRpcChannels, JsonRpcTransport};
use super::{Invocation, InvocationOutcome};
use crate::artifact::report::FLOW_BLOCKER_PREFIX;
use crate::tools::{self, Toolbox};

/// Starts the role's MCP servers and runs the tool loop. The exit of a server ends the invocation.
pub(super) async fn invoke(endpoint: &Endpoint, invocation: &Invocation<'_>) -> InvocationOutcome {
    let mut server_processes = FuturesUnordered::new();
    let mut server_channels = Vec::new();
    if endpoint.supports_tools {
        for (name, server) in &invocation.mcp_servers {
            let (transport, channels) = JsonRpcTransport::new();
            server_processes.push(mcp_servers::run_server(invocation, name, server, transport));
            server_channels.push((name.as_str(), channels));
        }
    }
    let denied_calls = DeniedCalls::default();
    let conversation = run_conversation(endpoint, invocation, server_channels, &denied_calls);
    let outcome = tokio::select! {
        biased;
        Some(outcome) = server_processes.next() => outcome,
        result = invocation.run_until_deadline(conversation) => match result {
            Ok(outcome) | Err(outcome) => outcome,
        },
    };
    let outcome = keep_postponed_report(invocation, outcome);
    denied_calls.add_to_report(invocation).await;
    outcome
}

/// Returns `outcome`, or `Reported` if it is a failure after a valid report was postponed. That
/// report is then accepted with a blocker, so that it is neither lost nor taken for success.
fn keep_postponed_report(invocation: &Invocation, outcome: InvocationOutcome) -> InvocationOutcome {
    let (InvocationOutcome::Failed(reason)
    | InvocationOutcome::PermanentFailure(reason)
    | InvocationOutcome::TimedOut(reason)) = &outcome
    else {
        return outcome;
    };
    let blocker = format!(
        "{FLOW_BLOCKER_PREFIX}the report may be wrong, because another call of the same reply \
         failed and the agent did not correct that: {reason}"
    );
    if invocation.submissions.accept_postponed_report(&blocker) {
        return InvocationOutcome::Reported;
    }
    outcome
}

/// Connects to the MCP servers and the model, and runs the tool loop.
async fn run_conversation(
    endpoint: &Endpoint,
    invocation: &Invocation<'_>,
    server_channels: Vec<(&str, JsonRpcChannels)>,
    denied_calls: &DeniedCalls,
) -> InvocationOutcome {
    let mut toolbox = if endpoint.supports_tools {
        build_toolbox(invocation)
    } else {
        Toolbox::default()
    };
    // Dropping a connection closes it, so they are kept until the loop ends.
    let mut connections = Vec::new();
    for (name, channels) in server_channels {
        match mcp_servers::connect_to_server(name, channels, invocation.idle_timeout).await {
            Ok((connection, server_tools)) => {
                toolbox.0.extend(server_tools);
                connections.push(connection);
            }
            Err(error) => {
                return InvocationOutcome::Failed(format!(
                    "cannot connect to the MCP server `{name}`: {error}"
                ));
            }
        }
    }
    let model = match ModelClient::new(endpoint, invocation) {
        Ok(model) => model,
        Err(error) => {
            return InvocationOutcome::PermanentFailure(format!(
                "the agent `{}` cannot start: {error}",
                invocation.player.name
            ));
        }
    };
    ToolLoop::new(endpoint, invocation, model, toolbox, denied_calls)
        .run()
        .await
}

/// Returns the file, shell and web tools that a coding agent would bring itself, followed by the
/// tools that every agent gets.
fn build_toolbox(invocation: &Invocation) -> Toolbox {
    let context = &invocation.context;
    let mut all_tools = tools::files::create_tools(context);
    // A role with a skill that has scripts already has the shell tool.
    if let Some(shell_tool) = tools::shell::create_tool(context)
        && invocation
            .toolbox
            .names()
            .all(|name| name != shell_tool.name)
    {
        all_tools.push(shell_tool);
    }
    all_tools.extend(tools::fetch_url::create_tool(context));
    all_tools.extend_from_slice(&invocation.toolbox.0);
    Toolbox(all_tools)
}
