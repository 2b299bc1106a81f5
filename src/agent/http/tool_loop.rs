//! The tool loop of an `http` agent: sends the conversation to the model and executes its tool
//! calls until it submits a report.

use std::sync::atomic::Ordering;

use serde_json::json;

use super::compaction::compact_conversation;
use super::context_window::ContextWindow;
use super::conversation::{Conversation, Reply};
use super::dialect::{Dialect, Feature};
use super::endpoint::Endpoint;
use super::protocol::{RequestInputs, StopReason};
use super::recovery::{Recovery, ReplyFault};
use super::report_format::build_report_schema;
use super::request::{ModelClient, ModelResponse, RequestError};
use super::tool_calls::run_tool_calls;
use super::tool_definitions::prepare_tool_definitions;
use crate::agent::api_error::{ApiError, ErrorCategory};
use crate::agent::denials::DeniedCalls;
use crate::agent::turn::{NextTurn, TurnOutcome};
use crate::agent::{Invocation, InvocationOutcome};
use crate::digest::Digest;
use crate::text;
use crate::tools::Toolbox;

/// A model that makes this many requests without a report is assumed to be stuck in a loop.
const MAX_REQUESTS: usize = 300;
/// The number of consecutive replies with a postponed report that ends the invocation.
const MAX_POSTPONED_REPORTS: usize = 3;
/// The retry limit for transient errors that specify no delay.
const MAX_RETRIES: u32 = 5;
/// An Ollama context window with fewer tokens has no room for work beside the briefing and tools.
const MIN_OLLAMA_WINDOW_TOKENS: u64 = 10_000;
const MAX_LOGGED_ERROR_CHARS: usize = 300;

/// The conversation of one invocation.
pub(super) struct ToolLoop<'a> {
    endpoint: &'a Endpoint,
    invocation: &'a Invocation<'a>,
    model: ModelClient<'a>,
    toolbox: Toolbox,
    /// `toolbox` in the form that is sent to the model.
    tool_definitions: Vec<genai::chat::Tool>,
    dialect: Dialect,
    conversation: Conversation,
    context_window: ContextWindow,
    recovery: Recovery,
    denied_calls: &'a DeniedCalls,
    /// The number of postponed reports since the last reply whose calls all succeeded.
    postponed_report_count: usize,
}

/// What follows one request.
enum LoopAction {
    /// Sends the conversation again.
    Continue,
    /// Adds the user's steering message to the conversation.
    Steer,
    /// Applies the policy that all adapters share.
    EndTurn(TurnOutcome),
}

impl From<InvocationOutcome> for LoopAction {
    fn from(outcome: InvocationOutcome) -> Self {
        Self::EndTurn(TurnOutcome::Ended(outcome))
    }
}

impl<'a> ToolLoop<'a> {
    pub(crate) fn new(
        endpoint: &'a Endpoint,
        invocation: &'a Invocation<'a>,
        model: ModelClient<'a>,
        mut toolbox: Toolbox,
        denied_calls: &'a DeniedCalls,
    ) -> Self {
        let tool_definitions = prepare_tool_definitions(&mut toolbox);
        let mut fixed_bytes = invocation.task.role.prompt.len();
        for tool in &toolbox.0 {
            fixed_bytes += json!([tool.name, tool.description, tool.schema])
                .to_string()
                .len();
        }
        Self {
            endpoint,
            invocation,
            model,
            toolbox,
            recovery: Recovery::new(!tool_definitions.is_empty()),
            tool_definitions,
            dialect: Dialect::new(endpoint),
            conversation: Conversation::new(invocation.briefing),
            context_window: ContextWindow::new(endpoint, fixed_bytes),
            denied_calls,
            postponed_report_count: 0,
        }
    }

    pub(crate) async fn run(mut self) -> InvocationOutcome {
        let invocation = self.invocation;
        for _ in 0..MAX_REQUESTS {
            let next_turn = match self.run_request().await {
                _ if invocation.submissions.has_report() => return InvocationOutcome::Reported,
                LoopAction::Continue => {
                    invocation.wait_for_budget_check().await;
                    continue;
                }
                LoopAction::Steer => invocation.continue_with_steering().await,
                LoopAction::EndTurn(outcome) => {
                    invocation.decide_next_turn(outcome, MAX_RETRIES).await
                }
            };
            match next_turn {
                NextTurn::End(outcome) => return outcome,
                NextTurn::Retry => {}
                NextTurn::Repair { repair_prompt, .. } => {
                    self.conversation.push_user_message(&repair_prompt);
                }
                NextTurn::Steer { prompt } => {
                    self.conversation.push_steering_message(prompt);
                    self.postponed_report_count = 0;
                    self.recovery.reset();
                }
            }
        }
        InvocationOutcome::Failed(format!(
            "{} reached the limit of {MAX_REQUESTS} requests without a report",
            invocation.player.name
        ))
    }

    /// Sends the conversation once, and adds the reply and its tool results to it.
    async fn run_request(&mut self) -> LoopAction {
        let invocation = self.invocation;
        if let Some(target_bytes) = self
            .context_window
            .find_compaction_target(&self.conversation)
        {
            self.compact(target_bytes);
        }
        if self.context_window.is_too_small() {
            return self.handle_overflow("no space remains for a tool call and its result");
        }
        if !self.dialect.supports(Feature::ReasoningReplay) {
            self.conversation.remove_reasoning();
        }
        let report_schema = self
            .sends_schema()
            .then(|| build_report_schema(invocation, self.endpoint.supports_tools));
        let system_prompt = &invocation.task.role.prompt;
        let inputs = RequestInputs {
            endpoint: self.endpoint,
            dialect: &self.dialect,
            system_prompt,
            tools: &self.tool_definitions,
            conversation: &self.conversation,
            report_schema: report_schema.as_ref(),
            cache_key: &Digest::from_json(&(system_prompt, invocation.briefing)).to_string(),
        };
        match self.model.send_request(&inputs).await {
            Ok(response) => self.handle_response(response).await,
            Err(RequestError::Api(error)) => self.handle_api_error(&error),
            Err(RequestError::MalformedOutput) => self.recover(ReplyFault::MalformedCall),
            Err(RequestError::Transport(reason)) => {
                let reason = invocation.context.secrets.mask(&reason);
                LoopAction::EndTurn(TurnOutcome::TransientError {
                    reason: format!(
                        "{} is not available ({})",
                        invocation.player.name,
                        text::truncate_line(&reason, MAX_LOGGED_ERROR_CHARS)
                    ),
                    retry_after: None,
                })
            }
            Err(RequestError::Fatal(outcome)) => outcome.into(),
            Err(RequestError::Steered) => {
                // An aborted request is still billed.
                invocation.set_usage(invocation.usage().or_unknown());
                LoopAction::Steer
            }
        }
    }

    fn sends_schema(&self) -> bool {
        self.recovery.expects_report() && self.dialect.supports(Feature::ReportSchema)
    }

    async fn handle_response(&mut self, response: ModelResponse) -> LoopAction {
        let invocation = self.invocation;
        let agent_name = &invocation.player.name;
        invocation.retry_count.store(0, Ordering::Relaxed);
        self.dialect.confirm_protocol();
        if invocation.has_usage_limit && response.tokens.total() == 0 {
            return InvocationOutcome::Unavailable(format!(
                "the server of {agent_name} reports no tokens, so the budget cannot be enforced; \
                 remove the limits with `--budget tokens=none,usd=none`"
            ))
            .into();
        }
        let prompt_tokens = response.tokens.total_input();
        if let Some(action) = self.check_silent_truncation(prompt_tokens) {
            return action;
        }
        self.context_window
            .record_request(&self.conversation, prompt_tokens);
        let reply = response.reply;
        invocation.context.write_log(&reply.text);
        match response.stop_reason {
            StopReason::Blocked(reason) => InvocationOutcome::Failed(format!(
                "the provider's content filter blocked the reply of {agent_name} ({reason})"
            ))
            .into(),
            StopReason::ContextFull => self.handle_overflow("the reply reached its end"),
            StopReason::MalformedCall => self.recover(ReplyFault::MalformedCall),
            stop_reason if !reply.tool_calls.is_empty() => {
                let is_truncated = stop_reason == StopReason::Truncated;
                self.handle_tool_calls(reply, is_truncated).await
            }
            StopReason::Truncated => {
                self.conversation.push_turn(reply, Vec::new());
                self.recover(ReplyFault::Truncated)
            }
            StopReason::Finished if reply.is_empty() => self.recover(ReplyFault::Empty),
            StopReason::Finished => {
                let reply_text = reply.text.clone();
                self.conversation.push_turn(reply, Vec::new());
                let Some(prompt) = self.recovery.record_text_reply(&reply_text) else {
                    return LoopAction::EndTurn(TurnOutcome::Text(reply_text));
                };
                self.conversation.push_user_message(prompt);
                LoopAction::Continue
            }
        }
    }

    async fn handle_tool_calls(&mut self, mut reply: Reply, is_truncated: bool) -> LoopAction {
        let invocation = self.invocation;
        let calls = &mut reply.tool_calls;
        let is_complete = |call| self.dialect.protocol.is_call_complete(call);
        let is_last_call_truncated = is_truncated && !calls.last().is_some_and(is_complete);
        let results = run_tool_calls(
            invocation,
            &self.toolbox,
            self.denied_calls,
            calls,
            is_last_call_truncated,
        )
        .await;
        self.conversation.push_turn(reply, results.outputs);
        if let Some(reason) = invocation.submissions.failure_message() {
            return InvocationOutcome::Failed(reason).into();
        }
        if results.is_interrupted {
            return LoopAction::Steer;
        }
        if results.has_postponed_report {
            self.postponed_report_count += 1;
        } else if !results.has_failed_work {
            self.postponed_report_count = 0;
        }
        if self.postponed_report_count == MAX_POSTPONED_REPORTS {
            return InvocationOutcome::Failed(format!(
                "{} sent a report beside a failed call {MAX_POSTPONED_REPORTS} times in a row",
                invocation.player.name
            ))
            .into();
        }
        if results.valid_call_count > 0 {
            self.recovery.reset();
            return LoopAction::Continue;
        }
        self.recover(if is_truncated {
            ReplyFault::TruncatedCall
        } else {
            ReplyFault::InvalidArguments
        })
    }

    /// Continues after a reply with `fault`, unless too many consecutive replies were unusable.
    fn recover(&mut self, fault: ReplyFault) -> LoopAction {
        let invocation = self.invocation;
        match self.recovery.record_fault(fault) {
            Ok(prompt) => {
                let activity = format!("{fault}; asking the model to continue");
                invocation.context.report_activity(&activity);
                if let Some(prompt) = prompt {
                    self.conversation.push_user_message(prompt);
                }
                LoopAction::Continue
            }
            Err(error) => {
                let agent_name = &invocation.player.name;
                InvocationOutcome::Failed(format!("{agent_name} failed: {error}")).into()
            }
        }
    }

    fn handle_api_error(&mut self, error: &ApiError) -> LoopAction {
        let context = &self.invocation.context;
        let masked = context.secrets.mask(&error.message);
        let detail = text::truncate_line(&masked, MAX_LOGGED_ERROR_CHARS);
        match error.category {
            ErrorCategory::ContextTooLong => {
                if let Some(token_count) = error.context_window {
                    self.context_window.limit_size(token_count);
                }
                self.handle_overflow(&detail)
            }
            ErrorCategory::UnsupportedField | ErrorCategory::Permanent
                if self.adapt_to_rejection(error) =>
            {
                self.context_window.forget_previous_request();
                context.write_log(&format!(
                    "flow: the server rejected the request ({detail}); retrying in another form"
                ));
                LoopAction::Continue
            }
            _ => LoopAction::EndTurn(self.invocation.handle_api_error(error)),
        }
    }

    /// Changes the next request so that it avoids `error`. Returns `false` if no change applies.
    fn adapt_to_rejection(&mut self, error: &ApiError) -> bool {
        if !matches!(error.http_status, Some(400..)) {
            return false;
        }
        // A signature can be bound to the messages before it, which compaction has changed, or to
        // an upstream provider that a gateway no longer uses.
        let is_stale_reasoning = [
            "signature",
            "different conversation",
            "invalid_encrypted_content",
        ]
        .iter()
        .any(|text| error.message.contains(text));
        if is_stale_reasoning && self.conversation.remove_reasoning() {
            return true;
        }
        if self.dialect.adapt_to_rejection(error) {
            return true;
        }
        let is_schema_suspected =
            self.sends_schema() && matches!(error.http_status, Some(400 | 422));
        if is_schema_suspected {
            self.dialect.disable(Feature::ReportSchema);
        }
        is_schema_suspected
    }

    /// Ollama removes the oldest messages of a long prompt without an error, so its reply is to a
    /// conversation without the task. Returns the action that replaces such a reply.
    fn check_silent_truncation(&mut self, prompt_tokens: u64) -> Option<LoopAction> {
        if self.endpoint.provider != "ollama" {
            return None;
        }
        let token_count = self
            .context_window
            .detect_truncation(&self.conversation, prompt_tokens)?;
        if token_count >= MIN_OLLAMA_WINDOW_TOKENS && !self.conversation.turns.is_empty() {
            self.context_window.limit_size(token_count);
            return Some(self.handle_overflow("Ollama truncated the prompt"));
        }
        let reason = format!(
            "Ollama truncated the prompt of {} to at most {} tokens; restart Ollama with \
             OLLAMA_CONTEXT_LENGTH=64000 or more",
            self.invocation.player.name,
            text::format_thousands(token_count)
        );
        Some(InvocationOutcome::PermanentFailure(reason).into())
    }

    /// Compacts a conversation that has exceeded the context window, as `detail` describes.
    fn handle_overflow(&mut self, detail: &str) -> LoopAction {
        if self.conversation.turns.is_empty() {
            return InvocationOutcome::PermanentFailure(format!(
                "the briefing and the tools do not fit in the context window of {} ({detail}); \
                 shorten the task, lower `max_tokens`, or use a model with a larger window",
                self.invocation.player.name
            ))
            .into();
        }
        self.compact(
            self.context_window
                .compute_overflow_target(&self.conversation),
        );
        LoopAction::Continue
    }

    fn compact(&mut self, target_bytes: usize) {
        let old_bytes = self.conversation.count_history_bytes();
        compact_conversation(&mut self.conversation, target_bytes);
        if self.endpoint.binds_reasoning_to_history() {
            self.conversation.remove_reasoning();
        }
        self.context_window.record_compaction(&self.conversation);
        self.invocation.context.report_activity(&format!(
            "the context window is full; compacted the history from {} to {} bytes",
            text::format_thousands(old_bytes as u64),
            text::format_thousands(self.conversation.count_history_bytes() as u64)
        ));
    }
}
