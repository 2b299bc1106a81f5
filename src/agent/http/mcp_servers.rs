//! The MCP servers of an `http` agent's role, which flow starts and connects to itself.

use std::future::ready;
use std::time::Duration;

use futures::channel::mpsc::SendError;
use futures::{SinkExt, StreamExt};
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::service::{ClientInitializeError, RunningService};
use rmcp::{RoleClient, ServiceError, ServiceExt};
use serde_json::json;

use crate::agent::json_lines::{self, JsonRpcChannels, JsonRpcTransport, ProgramExit};
use crate::agent::turn::TurnOutcome;
use crate::agent::{Invocation, InvocationOutcome, McpServerConfig};
use crate::process::ProcessSpec;
use crate::text;
use crate::tools::{self, Tool};

/// An open connection to a server. Dropping it closes the connection.
type Connection = RunningService<RoleClient, ()>;

/// A reason why a server's tools cannot be obtained.
#[derive(Debug, thiserror::Error)]
pub(super) enum ConnectError {
    #[error(transparent)]
    Initialize(Box<ClientInitializeError>),
    #[error(transparent)]
    ListTools(#[from] ServiceError),
    #[error("no response within the idle timeout of {}", text::format_duration(*.0))]
    TimedOut(Duration),
}

/// Runs the server called `name` in the agent's sandbox. Returns only if its process ends, with the
/// outcome that this has for the invocation.
pub(super) async fn run_server(
    invocation: &Invocation<'_>,
    name: &str,
    server: &McpServerConfig,
    mut transport: JsonRpcTransport,
) -> InvocationOutcome {
    let context = &invocation.context;
    let mut arguments = vec![server.command.clone()];
    arguments.extend_from_slice(&server.args);
    // The server receives its own secrets, which are withheld from the agent's commands.
    let mut withheld_variables = context.withheld_variables.clone();
    withheld_variables.retain(|variable| !server.env.contains(variable));
    let program = ProcessSpec {
        removed_env: &withheld_variables,
        ..context.build_program(&arguments)
    };
    match json_lines::run_program(invocation, &program, &mut transport).await {
        Ok(ProgramExit::Aborted(TurnOutcome::Ended(outcome))) => outcome,
        _ => InvocationOutcome::Failed(format!(
            "the MCP server `{name}` exited: {}",
            invocation.quote_last_log_line()
        )),
    }
}

/// Initializes an MCP connection over `channels` within `timeout`. Returns it with the server's
/// tools, whose names are prefixed with `name` and an underscore. `timeout` also limits each call.
pub(super) async fn connect_to_server(
    name: &str,
    channels: JsonRpcChannels,
    timeout: Duration,
) -> Result<(Connection, Vec<Tool>), ConnectError> {
    let sink = channels.outgoing.with(|message: ClientJsonRpcMessage| {
        ready(Ok::<_, SendError>(json!(message).to_string()))
    });
    let stream = channels
        .incoming
        .filter_map(|message| ready(serde_json::from_value::<ServerJsonRpcMessage>(message).ok()));
    let connect = async {
        let connection =
            ().serve((sink, stream))
                .await
                .map_err(|error| ConnectError::Initialize(error.into()))?;
        let server_tools =
            tools::list_server_tools(connection.peer(), &format!("{name}_"), Some(timeout)).await?;
        tracing::debug!(
            server = name,
            tool_count = server_tools.len(),
            "connected to MCP server"
        );
        Ok((connection, server_tools))
    };
    tokio::time::timeout(timeout, connect)
        .await
        .unwrap_or(Err(ConnectError::TimedOut(timeout)))
}
