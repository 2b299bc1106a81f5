//! One ACP session: sends the briefing and any follow-up prompts, and handles the agent's updates
//! and permission requests.

use std::collections::HashMap;
use std::time::Duration;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{
    CancelNotification, ContentBlock, EnvVariable, InitializeRequest, McpServer, McpServerStdio,
    NewSessionRequest, NewSessionResponse, PromptRequest, RequestPermissionRequest,
    RequestPermissionResponse, SessionConfigOptionCategory, SessionId, SessionUpdate,
    SetSessionConfigOptionRequest, StopReason, TextContent, ToolCall, ToolCallContent, ToolCallId,
    ToolCallStatus, ToolCallUpdate,
};
use agent_client_protocol::{Agent, Error};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;

use super::usage::SessionUsage;
use super::{AcpQuirks, AgentMessage, opencode, permission};
use crate::agent::denials::DeniedCalls;
use crate::agent::turn::{NextTurn, TurnOutcome};
use crate::agent::{Invocation, InvocationOutcome, McpServerConfig, combine_prompt_and_briefing};
use crate::process::{compute_deadline, sleep_until_deadline};
use crate::tools::{PermissionDenied, SUBMIT_REPORT};
use crate::{limits, text};

/// The maximum number of times that an agent is prompted to continue after it ends its turn at a
/// denied permission request.
const MAX_DENIED_TURNS: usize = 10;
const MAX_RETRIES: u32 = 1;
const MAX_TOOL_TITLE_CHARS: usize = 200;
/// How long an agent has to end its turn after a steering message, before it is briefed again.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);
const JSON_RPC_INVALID_PARAMS: i32 = -32602;

/// Opens a session on `agent` and prompts it until the invocation ends.
pub(super) async fn run_session(
    invocation: &Invocation<'_>,
    mut quirks: AcpQuirks<'_>,
    agent: ConnectionTo<Agent>,
    messages: UnboundedReceiver<AgentMessage>,
    denied_calls: &DeniedCalls,
) -> InvocationOutcome {
    let id = match open_session(invocation, &agent, &mut quirks).await {
        Ok(id) => id,
        Err(error) => {
            return match classify_error(invocation, &error) {
                TurnOutcome::Ended(outcome) => outcome,
                TurnOutcome::TransientError { reason, .. } | TurnOutcome::Text(reason) => {
                    InvocationOutcome::Unavailable(reason)
                }
            };
        }
    };
    tracing::debug!("opened ACP session");
    let mut session = Session {
        invocation,
        agent,
        id,
        messages,
        tool_calls: HashMap::new(),
        message_text: String::new(),
        last_denial: None,
        denied_calls,
        usage: SessionUsage::new(quirks),
    };
    session.run_turns().await
}

/// Initializes the connection, adjusts `quirks` to the agent's version, creates a session and
/// selects the model in it.
async fn open_session(
    invocation: &Invocation<'_>,
    agent: &ConnectionTo<Agent>,
    quirks: &mut AcpQuirks<'_>,
) -> Result<SessionId, Error> {
    let initialization = agent
        .send_request(InitializeRequest::new(ProtocolVersion::V1))
        .block_task()
        .await?;
    if let Some(agent_info) = &initialization.agent_info {
        opencode::apply_version_quirks(agent_info, quirks);
    }
    let servers = invocation
        .mcp_servers
        .iter()
        .map(|(name, server)| to_acp_server(name, server))
        .collect();
    let request =
        NewSessionRequest::new(&invocation.context.layout.working_directory).mcp_servers(servers);
    let response = agent.send_request(request).block_task().await?;
    if let Some(mode) = quirks.required_mode {
        check_session_mode(&response, mode)?;
    }
    if let Some(model) = quirks.model {
        let model_option = response
            .config_options
            .into_iter()
            .flatten()
            .find(|option| option.category == Some(SessionConfigOptionCategory::Model));
        let Some(option) = model_option else {
            return Err(Error::new(
                JSON_RPC_INVALID_PARAMS,
                "the agent offers no `model` option; select the model with `args` instead",
            ));
        };
        let request =
            SetSessionConfigOptionRequest::new(response.session_id.clone(), option.id, model);
        agent.send_request(request).block_task().await?;
    }
    tokio::time::sleep(quirks.first_prompt_delay).await;
    Ok(response.session_id)
}

/// Fails if `response` says that the session is in another mode than `required_mode`. opencode 2
/// silently uses an unrestricted mode if it does not accept the definition of that one.
fn check_session_mode(response: &NewSessionResponse, required_mode: &str) -> Result<(), Error> {
    for option in response.config_options.iter().flatten() {
        let mode = &json!(option)["currentValue"];
        if option.category == Some(SessionConfigOptionCategory::Mode) && mode != required_mode {
            return Err(Error::new(
                JSON_RPC_INVALID_PARAMS,
                format!("the session has the mode {mode}, which does not enforce the role"),
            ));
        }
    }
    Ok(())
}

/// Converts `server` to its ACP form, which includes the values of its environment variables.
fn to_acp_server(name: &str, server: &McpServerConfig) -> McpServer {
    let environment = server
        .env
        .iter()
        .filter_map(|variable| Some(EnvVariable::new(variable, std::env::var(variable).ok()?)))
        .collect();
    McpServer::Stdio(
        McpServerStdio::new(name, &server.command)
            .args(server.args.clone())
            .env(environment),
    )
}

/// Converts a JSON-RPC error from the agent to the outcome of the turn.
fn classify_error(invocation: &Invocation, error: &Error) -> TurnOutcome {
    // Gemini uses the HTTP status as the error code. Standard JSON-RPC codes are negative.
    let http_status = u16::try_from(i32::from(error.code)).ok();
    let details = error
        .data
        .as_ref()
        .and_then(|data| data.get("details").unwrap_or(data).as_str());
    let message = format!("{} {}", error.message, details.unwrap_or_default());
    invocation.classify_api_error(http_status, message.trim_end(), None)
}

struct Session<'a> {
    invocation: &'a Invocation<'a>,
    agent: ConnectionTo<Agent>,
    id: SessionId,
    messages: UnboundedReceiver<AgentMessage>,
    /// The tool calls in progress.
    tool_calls: HashMap<ToolCallId, ToolCall>,
    /// The text that the agent has sent since its last tool call.
    message_text: String,
    /// Set if the latest permission request was denied. An ACP response cannot carry the reason, so
    /// the next prompt does.
    last_denial: Option<PermissionDenied>,
    denied_calls: &'a DeniedCalls,
    usage: SessionUsage<'a>,
}

impl Session<'_> {
    async fn run_turns(&mut self) -> InvocationOutcome {
        let invocation = self.invocation;
        // The prefix keeps a prompt that starts with a slash from being parsed as a command.
        let mut prompt = format!(
            "Your role and your briefing:\n\n{}",
            combine_prompt_and_briefing(invocation.task, invocation.briefing)
        );
        let mut denied_turn_count = 0;
        loop {
            let turn_outcome = self.run_turn(prompt).await;
            let is_empty_reply =
                matches!(&turn_outcome, TurnOutcome::Text(reply) if reply.trim().is_empty());
            // Some agents end their turn without a message when a permission request is denied.
            if let Some(denial) = self.last_denial.take()
                && is_empty_reply
                && !invocation.submissions.has_report()
                && !invocation.has_pending_steering()
                && denied_turn_count < MAX_DENIED_TURNS
            {
                denied_turn_count += 1;
                prompt = format!("{denial} Go on without that.");
                continue;
            }
            // The process stays alive without output during a backoff delay.
            let decision = invocation.decide_next_turn(turn_outcome, MAX_RETRIES);
            match invocation.context.run_without_idle_timeout(decision).await {
                NextTurn::End(outcome) => return outcome,
                next_turn => prompt = next_turn.prompt().to_owned(),
            }
        }
    }

    /// Sends `prompt`, and handles the agent's messages until it responds.
    async fn run_turn(&mut self, prompt: String) -> TurnOutcome {
        let content = vec![ContentBlock::Text(TextContent::new(prompt))];
        let request = PromptRequest::new(self.id.clone(), content);
        let response = self.agent.send_request(request).block_task();
        tokio::pin!(response);
        let invocation = self.invocation;
        // Set when a steering message has interrupted the turn.
        let mut cancel_deadline = None;
        let response = loop {
            // Queued messages come first, because they were sent before the response.
            tokio::select! {
                biased;
                Some(message) = self.messages.recv() => self.handle_message(message).await,
                response = &mut response => break response,
                () = invocation.wait_for_steering(), if cancel_deadline.is_none() => {
                    let _ = self.agent.send_notification(CancelNotification::new(self.id.clone()));
                    cancel_deadline = compute_deadline(Some(CANCEL_TIMEOUT));
                }
                () = sleep_until_deadline(cancel_deadline) => {
                    return TurnOutcome::Ended(InvocationOutcome::Stopped);
                }
            }
            if self.message_text.len() > limits::MAX_REPORT_BYTES {
                return TurnOutcome::Ended(InvocationOutcome::reply_too_large());
            }
        };
        let reply = self.flush_message_text();
        let has_used_tokens = self.usage.finish_turn(response.as_ref().ok());
        self.report_usage();
        match response.map(|response| response.stop_reason) {
            _ if cancel_deadline.is_some() => TurnOutcome::Text(reply),
            Ok(StopReason::EndTurn) if !has_used_tokens => {
                invocation.classify_reply_without_tokens(reply)
            }
            Ok(StopReason::EndTurn | StopReason::Cancelled) => TurnOutcome::Text(reply),
            Ok(_) if self.invocation.submissions.has_report() => TurnOutcome::Text(reply),
            Ok(stop_reason) => TurnOutcome::failed(format!(
                "{} stopped early: {}",
                self.invocation.player.name,
                text::format_variant(&stop_reason)
            )),
            Err(error) => classify_error(self.invocation, &error),
        }
    }

    async fn handle_message(&mut self, message: AgentMessage) {
        match message {
            AgentMessage::Update(update) => self.handle_update(*update),
            AgentMessage::PermissionRequest(request, responder) => {
                let response = self.handle_permission_request(*request).await;
                let _ = responder.respond(response);
            }
        }
    }

    async fn handle_permission_request(
        &mut self,
        request: RequestPermissionRequest,
    ) -> RequestPermissionResponse {
        let invocation = self.invocation;
        let tool_call = self.merge_tool_call(request.tool_call).clone();
        self.last_denial = permission::authorize_tool_call(invocation, &tool_call)
            .await
            .err();
        if let Some(denial) = &self.last_denial {
            self.denied_calls
                .record(permission::describe_denied_call(&tool_call));
            invocation.context.write_log(&format!("! {denial}"));
        }
        permission::build_response(&request.options, self.last_denial.is_none())
    }

    fn handle_update(&mut self, update: SessionUpdate) {
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => {
                self.message_text
                    .push_str(extract_block_text(&chunk.content));
                self.usage.record_model_output();
            }
            SessionUpdate::AgentThoughtChunk(chunk) => {
                // An agent may announce its own API retries as thoughts.
                let thought = extract_block_text(&chunk.content);
                if thought.starts_with("[Retry") {
                    self.invocation.context.report_activity(thought);
                }
                return;
            }
            SessionUpdate::ToolCall(tool_call) => {
                self.start_tool_call(tool_call.into());
                self.usage.record_model_output();
            }
            SessionUpdate::ToolCallUpdate(update) => {
                self.update_tool_call(update);
                self.usage.record_model_output();
            }
            SessionUpdate::UsageUpdate(update) => self.usage.record_update(&update),
            _ => return,
        }
        self.report_usage();
    }

    fn start_tool_call(&mut self, update: ToolCallUpdate) {
        self.flush_message_text();
        let invocation = self.invocation;
        let context = &invocation.context;
        let tool_call = self.merge_tool_call(update);
        let title = text::truncate_line(
            &context.secrets.mask(&tool_call.title),
            MAX_TOOL_TITLE_CHARS,
        );
        context.report_tool_call(&title, tool_call.raw_input.as_ref().unwrap_or(&Value::Null));
        if !tool_call.title.contains(SUBMIT_REPORT) {
            invocation.request_budget_check();
        }
        self.usage.record_tool_call();
    }

    /// Applies `update`. If it ends the tool call, logs the call's output and stops tracking it.
    fn update_tool_call(&mut self, update: ToolCallUpdate) {
        let has_ended = matches!(
            update.fields.status,
            Some(ToolCallStatus::Completed | ToolCallStatus::Failed)
        );
        let id = self.merge_tool_call(update).tool_call_id.clone();
        if has_ended && let Some(tool_call) = self.tool_calls.remove(&id) {
            let prefix = if tool_call.status == ToolCallStatus::Failed {
                "! "
            } else {
                ""
            };
            for content in &tool_call.content {
                if let ToolCallContent::Content(block) = content {
                    let output = extract_block_text(&block.content);
                    self.invocation
                        .context
                        .write_log(&format!("{prefix}{output}"));
                    if tool_call.status == ToolCallStatus::Failed
                        && permission::is_denial_by_rule(output)
                    {
                        self.denied_calls
                            .record(permission::describe_denied_call(&tool_call));
                    }
                }
            }
        }
    }

    /// Merges `update` into the tracked tool call with the same ID, and returns that tool call.
    fn merge_tool_call(&mut self, update: ToolCallUpdate) -> &ToolCall {
        let id = update.tool_call_id;
        let tool_call = self
            .tool_calls
            .entry(id.clone())
            .or_insert_with(|| ToolCall::new(id, ""));
        tool_call.update(update.fields);
        tool_call
    }

    /// Logs, clears and returns `message_text`.
    fn flush_message_text(&mut self) -> String {
        self.invocation.context.write_log(&self.message_text);
        std::mem::take(&mut self.message_text)
    }

    fn report_usage(&self) {
        let usage = self.usage.compute_total(self.invocation.player);
        self.invocation.set_usage(usage);
    }
}

/// Returns the text of `block`, or an empty string if it is not a text block.
fn extract_block_text(block: &ContentBlock) -> &str {
    match block {
        ContentBlock::Text(content) => &content.text,
        _ => "",
    }
}
