//! Interprets the events that one Claude Code process prints.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use serde_json::Value;

use super::Conversation;
use super::permission::find_edited_path;
use crate::agent::denials::DeniedCall;
use crate::agent::json::{as_elements, extract_text, parse_http_status};
use crate::agent::json_lines::{EventHandler, ProgramExit};
use crate::agent::pricing::TokenCounts;
use crate::agent::turn::TurnOutcome;
use crate::agent::{Invocation, InvocationOutcome};
use crate::journal::Usage;
use crate::tools::SUBMIT_REPORT;

/// The number of consecutive authentication errors that end the turn. Claude Code refreshes its
/// login after the first, but it would retry an invalid API key for minutes.
const MAX_AUTHENTICATION_ERRORS: u32 = 3;
/// The input fields that identify a denied call, in order of preference.
const IDENTIFYING_FIELDS: [&str; 6] = ["command", "file_path", "path", "url", "pattern", "query"];
/// The token counts of one model in the `modelUsage` of a `result` event.
const MODEL_TOKEN_FIELDS: [&str; 4] = [
    "inputTokens",
    "outputTokens",
    "cacheReadInputTokens",
    "cacheCreationInputTokens",
];

/// Logs the events of one process and tracks its usage.
pub(super) struct ClaudeEventHandler<'a> {
    invocation: &'a Invocation<'a>,
    conversation: &'a Conversation,
    /// The usage of the earlier turns of this invocation.
    previous_usage: Usage,
    /// The tokens that this process has reported in partial messages.
    streamed_tokens: TokenCounts,
    /// The total tokens of the turn, once its result has arrived.
    turn_token_count: u64,
    /// Whether the current message calls `submit_report`.
    is_submitting_report: bool,
    /// The text that the model has sent since its last tool call.
    last_text: String,
    /// The tool calls that have no result yet, by ID.
    pending_calls: HashMap<String, DeniedCall>,
    /// The IDs of the calls that were recorded as denied before the `result` event.
    denied_call_ids: HashSet<String>,
    /// The number of authentication errors since the last successful response.
    authentication_error_count: u32,
    /// The latest `rate_limit_info`, if it says that a subscription's limit is reached.
    reached_limit: Option<Value>,
    /// The `result` event, which ends the turn.
    result: Option<Value>,
}

impl<'a> ClaudeEventHandler<'a> {
    pub(super) fn new(invocation: &'a Invocation<'a>, conversation: &'a Conversation) -> Self {
        Self {
            invocation,
            conversation,
            previous_usage: invocation.usage(),
            streamed_tokens: TokenCounts::default(),
            turn_token_count: 0,
            is_submitting_report: false,
            last_text: String::new(),
            pending_calls: HashMap::new(),
            denied_call_ids: HashSet::new(),
            authentication_error_count: 0,
            reached_limit: None,
            result: None,
        }
    }

    /// Returns the outcome of the turn, whose process ended with `exit`.
    pub(super) fn into_outcome(self, exit: ProgramExit) -> TurnOutcome {
        let Some(result) = &self.result else {
            return exit.into_outcome_without_result(self.invocation, self.last_text);
        };
        let reply = extract_text(&result["result"]);
        let subtype = result["subtype"].as_str().unwrap_or_default();
        if subtype == "error_max_budget_usd" {
            return TurnOutcome::Ended(InvocationOutcome::Stopped);
        }
        // `subtype` is "success" even after an API error.
        let outcome = if result["is_error"] == true || subtype.starts_with("error") {
            let message = [reply, extract_text(&result["errors"]), subtype.to_owned()]
                .into_iter()
                .find(|message| !message.is_empty())
                .unwrap_or_default();
            let http_status = parse_http_status(&result["api_error_status"]);
            self.invocation
                .classify_api_error(http_status, &message, None)
        } else if reply.trim().is_empty() {
            TurnOutcome::Text(self.last_text.clone())
        } else if self.turn_token_count == 0 {
            self.invocation.classify_reply_without_tokens(reply)
        } else {
            TurnOutcome::Text(reply)
        };
        self.apply_reached_limit(outcome)
    }

    /// If a subscription's limit caused `outcome`, returns it as an exhausted quota, whatever the
    /// wording of the error, and reports when the limit resets.
    fn apply_reached_limit(&self, outcome: TurnOutcome) -> TurnOutcome {
        let Some(limit) = &self.reached_limit else {
            return outcome;
        };
        let (TurnOutcome::TransientError { reason, .. }
        | TurnOutcome::Ended(
            InvocationOutcome::Unavailable(reason) | InvocationOutcome::Failed(reason),
        )) = outcome
        else {
            return outcome;
        };
        if let Some(seconds) = limit["resetsAt"].as_i64()
            && let Ok(reset_time) = Timestamp::from_second(seconds)
        {
            self.invocation.report_reset_time(reset_time);
        }
        TurnOutcome::Ended(InvocationOutcome::Unavailable(reason))
    }

    fn set_turn_usage(&self, tokens: TokenCounts, reported_usd: Option<f64>) {
        let usage = self.invocation.player.compute_usage(tokens, reported_usd);
        self.invocation.set_usage(self.previous_usage + usage);
    }

    /// Handles a partial message, which is a streaming event of Anthropic's Messages API.
    fn handle_stream_event(&mut self, event: &Value) {
        match event["type"].as_str() {
            Some("message_start") => {
                // The message's output tokens are counted from `message_delta`.
                let input_tokens = TokenCounts {
                    output: 0,
                    ..TokenCounts::from_anthropic_usage(&event["message"]["usage"])
                };
                self.streamed_tokens = self.streamed_tokens + input_tokens;
                self.is_submitting_report = false;
                self.authentication_error_count = 0;
            }
            Some("content_block_start") => {
                let tool_name = extract_text(&event["content_block"]["name"]);
                self.is_submitting_report |= tool_name.ends_with(SUBMIT_REPORT);
            }
            Some("message_delta") => {
                self.streamed_tokens.output +=
                    TokenCounts::from_anthropic_usage(&event["usage"]).output;
            }
            _ => return,
        }
        self.set_turn_usage(self.streamed_tokens, None);
        // A tool call is always followed by another model request.
        if event["delta"]["stop_reason"] == "tool_use" && !self.is_submitting_report {
            self.invocation.request_budget_check();
        }
    }

    /// Handles an `assistant` or `user` event.
    fn handle_message(&mut self, event: &Value) {
        for block in as_elements(&event["message"]["content"]) {
            self.log_content_block(block);
            match block["type"].as_str() {
                Some("text") if event["type"] == "assistant" => {
                    self.last_text = extract_text(block);
                }
                Some("tool_use") => {
                    self.last_text.clear();
                    let call = describe_call(&block["name"], &block["input"]);
                    self.pending_calls.insert(extract_text(&block["id"]), call);
                }
                Some("tool_result") if is_denied_result(event, block) => {
                    self.record_denial(&block["tool_use_id"]);
                }
                Some("tool_result") => {
                    self.pending_calls
                        .remove(&extract_text(&block["tool_use_id"]));
                }
                _ => {}
            }
        }
    }

    fn log_content_block(&self, block: &Value) {
        let context = &self.invocation.context;
        match block["type"].as_str() {
            Some("text") => context.write_log(&extract_text(block)),
            Some("tool_use") => {
                context.report_tool_call(&extract_text(&block["name"]), &block["input"]);
            }
            Some("tool_result") if block["is_error"] == true => {
                context.write_log(&format!("! {}", extract_text(&block["content"])));
            }
            Some("tool_result") => context.write_log(&extract_text(&block["content"])),
            _ => {}
        }
    }

    fn handle_api_retry(&mut self, event: &Value) -> Result<(), TurnOutcome> {
        let invocation = self.invocation;
        let status = &event["error_status"];
        if event["error"] == "authentication_failed" {
            self.authentication_error_count += 1;
        }
        if self.authentication_error_count == MAX_AUTHENTICATION_ERRORS {
            let http_status = parse_http_status(status);
            return Err(invocation.classify_api_error(http_status, "authentication failed", None));
        }
        let error = extract_text(&event["error"]);
        let delay_seconds = event["retry_delay_ms"].as_f64().unwrap_or(0.0) / 1000.0;
        invocation.context.report_activity(&format!(
            "the API returned {status} ({error}); trying again in {delay_seconds:.0} s"
        ));
        Ok(())
    }

    fn handle_rate_limit(&mut self, info: &Value) {
        // With extra usage enabled, requests succeed although the limit is reached.
        let is_reached = info["status"] == "rejected" && info["isUsingOverage"] != true;
        self.reached_limit = is_reached.then(|| info.clone());
    }

    /// Records the pending call `call_id` as denied. The `result` event also lists the denials, but
    /// a process that is terminated prints none.
    fn record_denial(&mut self, call_id: &Value) {
        if let Some((call_id, call)) = self.pending_calls.remove_entry(&extract_text(call_id)) {
            self.conversation.denied_calls.record(call);
            self.denied_call_ids.insert(call_id);
        }
    }

    fn handle_result(&mut self, event: Value) {
        for denial in as_elements(&event["permission_denials"]) {
            if !self
                .denied_call_ids
                .contains(&extract_text(&denial["tool_use_id"]))
            {
                let call = describe_call(&denial["tool_name"], &denial["tool_input"]);
                self.conversation.denied_calls.record(call);
            }
        }
        // In a resumed session, the cost includes the earlier turns but the token counts do not.
        let turn_usd = event["total_cost_usd"]
            .as_f64()
            .map(|total| (total - self.previous_usage.usd).max(0.0));
        let mut tokens = TokenCounts::from_anthropic_usage(&event["usage"]);
        if tokens.total() < self.streamed_tokens.total() {
            tokens = self.streamed_tokens;
        }
        self.turn_token_count = tokens.total();
        if turn_usd.is_some() {
            // The cost also covers the tokens that a terminated process has saved in the session.
            let previous_usage = &mut self.previous_usage;
            let covered_tokens = count_session_tokens(&event).saturating_sub(tokens.total());
            let uncovered_tokens = previous_usage.tokens.saturating_sub(covered_tokens);
            previous_usage.unpriced_tokens = previous_usage.unpriced_tokens.min(uncovered_tokens);
        }
        self.set_turn_usage(tokens, turn_usd);
        self.result = Some(event);
    }
}

impl EventHandler for ClaudeEventHandler<'_> {
    fn handle_event(&mut self, event: Value) -> Result<(), TurnOutcome> {
        if let Some(session_id) = event["session_id"].as_str() {
            let conversation = self.conversation;
            conversation
                .session_id
                .get_or_init(|| session_id.to_owned());
        }
        match (event["type"].as_str(), event["subtype"].as_str()) {
            (Some("stream_event"), _) => self.handle_stream_event(&event["event"]),
            (Some("assistant" | "user"), _) => self.handle_message(&event),
            (Some("rate_limit_event"), _) => self.handle_rate_limit(&event["rate_limit_info"]),
            (_, Some("api_retry")) => self.handle_api_retry(&event)?,
            (_, Some("permission_denied")) => self.record_denial(&event["tool_use_id"]),
            (Some("result"), _) => self.handle_result(event),
            _ => {}
        }
        Ok(())
    }

    fn has_result(&self) -> bool {
        self.result.is_some()
    }
}

/// Describes a call of `tool_name` with `input`, for the list of denied calls.
fn describe_call(tool_name: &Value, input: &Value) -> DeniedCall {
    let tool = extract_text(tool_name);
    let argument = IDENTIFYING_FIELDS
        .iter()
        .find_map(|key| input[key].as_str());
    DeniedCall {
        edited_path: find_edited_path(&tool, input).map(Into::into),
        argument: argument.unwrap_or_default().to_owned(),
        tool,
    }
}

/// Returns whether `block`, a tool result in `event`, is that of a denied call. Claude Code prints
/// no `permission_denied` event for a file that a deny rule matches.
fn is_denied_result(event: &Value, block: &Value) -> bool {
    let metadata = as_elements(&event["tool_result_meta"]);
    metadata.iter().any(|entry| {
        entry["id"] == block["tool_use_id"] && entry["permission_decision"]["decision"] == "reject"
    })
}

/// Returns the number of tokens that the `total_cost_usd` of the `result` event covers.
fn count_session_tokens(result: &Value) -> u64 {
    let mut token_count: u64 = 0;
    for (_, usage) in result["modelUsage"].as_object().into_iter().flatten() {
        for field in MODEL_TOKEN_FIELDS {
            token_count = token_count.saturating_add(usage[field].as_u64().unwrap_or(0));
        }
    }
    token_count
}
