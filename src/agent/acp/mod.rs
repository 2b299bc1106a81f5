//! A client for the Agent Client Protocol (ACP). `gemini` and `opencode` add the command lines and
//! permission settings of those two programs.

pub(super) mod gemini;
pub(super) mod opencode;
mod permission;
mod session;
mod transport;
mod usage;

use std::io;
use std::time::Duration;

use agent_client_protocol::v1::Responder;
use agent_client_protocol::v1::schema::{
    RequestPermissionRequest, RequestPermissionResponse, SessionNotification, SessionUpdate,
};
use agent_client_protocol::{Lines, on_receive_notification, on_receive_request};
use futures::{SinkExt, StreamExt};
use tokio::sync::mpsc;

use self::opencode::RetryMonitor;
use self::transport::AcpTransport;
use super::denials::DeniedCalls;
use super::json_lines::{self, JsonRpcChannels, JsonRpcTransport, ProgramExit};
use super::turn::TurnOutcome;
use super::{ClientConfig, Invocation, InvocationOutcome};
use crate::process::ProcessSpec;

/// The time allowed for processing the messages that the agent printed just before it exited.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(100);

/// The ways in which one program differs from the protocol's default behaviour.
#[derive(Clone, Copy, Default)]
struct AcpQuirks<'a> {
    /// The model to select through a session option, if no command-line flag selects it.
    model: Option<&'a str>,
    /// The session mode that enforces the role's permissions, in which the session must start.
    required_mode: Option<&'a str>,
    /// Each `usage_update` holds the tokens of one model request, so their sum is the usage.
    has_incremental_usage_updates: bool,
    /// The `usage` in a prompt response may cover only the turn's last model request.
    reports_only_last_request: bool,
    /// How long the agent needs after creating a session until it has the MCP servers' tools.
    first_prompt_delay: Duration,
}

/// A notification or request from the agent.
enum AgentMessage {
    Update(Box<SessionUpdate>),
    PermissionRequest(
        Box<RequestPermissionRequest>,
        Box<Responder<RequestPermissionResponse>>,
    ),
}

/// Runs an agent of the generic `acp` kind.
pub(super) async fn invoke(
    client: &ClientConfig,
    invocation: &Invocation<'_>,
) -> io::Result<InvocationOutcome> {
    let mut arguments = vec![client.program.clone()];
    arguments.extend_from_slice(&client.arguments);
    let quirks = AcpQuirks {
        model: client.model.as_deref(),
        reports_only_last_request: !invocation.player.reports_usage,
        ..AcpQuirks::default()
    };
    run_client(invocation, &invocation.build_program(&arguments), quirks).await
}

/// Starts `program` and runs one session with it, until the session or the process ends.
async fn run_client(
    invocation: &Invocation<'_>,
    program: &ProcessSpec<'_>,
    quirks: AcpQuirks<'_>,
) -> io::Result<InvocationOutcome> {
    let (json_rpc, channels) = JsonRpcTransport::new();
    let mut transport = AcpTransport {
        json_rpc,
        retry_monitor: RetryMonitor::new(invocation),
    };
    let denied_calls = DeniedCalls::default();
    let process = json_lines::run_program(invocation, program, &mut transport);
    let outcome = run_connection(invocation, quirks, process, channels, &denied_calls).await?;
    denied_calls.add_to_report(invocation).await;
    let outcome = transport.retry_monitor.explain_timeout(outcome);
    Ok(invocation.keep_submitted_report(outcome))
}

/// Runs `process`, and a session with it on `channels`.
async fn run_connection(
    invocation: &Invocation<'_>,
    quirks: AcpQuirks<'_>,
    process: impl Future<Output = io::Result<ProgramExit>>,
    channels: JsonRpcChannels,
    denied_calls: &DeniedCalls,
) -> io::Result<InvocationOutcome> {
    let stdin = channels.outgoing.clone();
    let lines = Lines::new(
        channels.outgoing.sink_map_err(io::Error::other),
        channels.incoming.map(|message| Ok(message.to_string())),
    );
    // Notifications and requests share one queue, so that the session handles them in order.
    let (update_sender, messages) = mpsc::unbounded_channel();
    let request_sender = update_sender.clone();
    let connection = agent_client_protocol::Client
        .v1()
        .on_receive_notification(
            async move |notification: SessionNotification, _| {
                let _ = update_sender.send(AgentMessage::Update(notification.update.into()));
                Ok(())
            },
            on_receive_notification!(),
        )
        .on_receive_request(
            async move |request: RequestPermissionRequest, responder, _| {
                let message = AgentMessage::PermissionRequest(request.into(), Box::new(responder));
                let _ = request_sender.send(message);
                Ok(())
            },
            on_receive_request!(),
        )
        .connect_with(lines, async |agent| {
            Ok(session::run_session(invocation, quirks, agent, messages, denied_calls).await)
        });

    tokio::pin!(process, connection);
    let session_result = tokio::select! {
        biased;
        result = &mut connection => result,
        exit = &mut process => {
            let drained = tokio::time::timeout(DRAIN_TIMEOUT, connection).await;
            let session_outcome = drained.ok().and_then(Result::ok);
            return Ok(resolve_process_exit(invocation, exit?, session_outcome));
        }
    };
    // Closing the channel also terminates the process, since some agents do not exit at EOF.
    stdin.close_channel();
    process.await?;
    Ok(session_result.unwrap_or_else(|error| {
        InvocationOutcome::Failed(format!(
            "ACP protocol error from {}: {}",
            invocation.player.name, error.message
        ))
    }))
}

/// Returns the outcome for a process that ended before its session. `session_outcome` is `Some` if
/// the process's last messages completed the session.
fn resolve_process_exit(
    invocation: &Invocation,
    exit: ProgramExit,
    session_outcome: Option<InvocationOutcome>,
) -> InvocationOutcome {
    match exit {
        ProgramExit::Code(code) => {
            session_outcome.unwrap_or_else(|| invocation.build_early_exit_outcome(code))
        }
        ProgramExit::MalformedLastEvent => {
            session_outcome.unwrap_or_else(|| invocation.build_early_exit_outcome(0))
        }
        ProgramExit::Aborted(TurnOutcome::Ended(outcome)) => outcome,
        ProgramExit::Aborted(_) => invocation.build_early_exit_outcome(1),
    }
}
