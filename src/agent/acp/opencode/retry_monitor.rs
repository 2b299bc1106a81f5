//! Detects that opencode is waiting to repeat a failed request. It obeys a `Retry-After` header of
//! any length, and sends nothing in the meantime.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use crate::agent::api_error::{ApiError, ErrorCategory};
use crate::agent::json::{extract_text, parse_http_status};
use crate::agent::turn::{MAX_RETRY_DELAY, TurnOutcome};
use crate::agent::{Invocation, InvocationOutcome};

/// Tracks the API errors that opencode retries. Other agents' output has no effect on it.
pub(in crate::agent::acp) struct RetryMonitor<'a> {
    invocation: &'a Invocation<'a>,
    /// The latest temporary error, until the model responds.
    pending_error: Option<ApiError>,
}

impl<'a> RetryMonitor<'a> {
    pub(crate) fn new(invocation: &'a Invocation<'a>) -> Self {
        Self {
            invocation,
            pending_error: None,
        }
    }

    /// Handles a session `update`, in which opencode 2 announces a retry.
    pub(crate) fn handle_update(&mut self, update: &Value) -> Result<(), TurnOutcome> {
        if let Some("agent_message_chunk" | "agent_thought_chunk" | "tool_call") =
            update["sessionUpdate"].as_str()
        {
            self.pending_error = None;
        }
        let details = &update["_meta"]["opencode/retry"]["error"];
        if !details.is_object() {
            return Ok(());
        }
        let mut body = extract_text(&details["response"]["body"]);
        if body.is_empty() {
            body = extract_text(&details["message"]);
        }
        let mut error = ApiError::from_message(parse_http_status(&details["status"]), &body);
        if let Some(delay) = details["retryAfterMs"].as_u64().map(Duration::from_millis)
            && let Ok(reset_time) = Timestamp::now().checked_add(delay)
        {
            error = error.with_reset_time(reset_time);
        }
        self.handle_error(error)
    }

    /// Handles a `line` of the log, which is the only place where opencode 1 mentions the error.
    /// The line does not have the delay.
    pub(crate) fn handle_log_line(&mut self, line: &str) -> Result<(), TurnOutcome> {
        // `small=true` marks an auxiliary request, whose failure does not stop the session.
        if !line.contains(r#"message="stream error""#) || line.contains("small=true") {
            return Ok(());
        }
        let Some((_, value)) = line.split_once("error.error=") else {
            return Ok(());
        };
        let mut quoted_strings = serde_json::Deserializer::from_str(value).into_iter::<String>();
        let message = quoted_strings
            .next()
            .and_then(Result::ok)
            .unwrap_or_else(|| value.to_owned());
        let message = message.trim_start_matches("AI_APICallError: ");
        self.handle_error(ApiError::from_message(None, message))
    }

    /// Ends the turn if opencode would wait in vain, or for longer than flow would.
    fn handle_error(&mut self, error: ApiError) -> Result<(), TurnOutcome> {
        let has_long_delay = error
            .retry_after
            .is_some_and(|delay| delay > MAX_RETRY_DELAY);
        if error.category == ErrorCategory::Quota || has_long_delay {
            return Err(TurnOutcome::Ended(self.build_unavailable_outcome(&error)));
        }
        if error.category == ErrorCategory::Busy {
            let activity = format!("the API is not available ({})", error.message);
            self.invocation.context.report_activity(&activity);
            self.pending_error = Some(error);
        }
        Ok(())
    }

    /// Returns `outcome`, or `Unavailable` if it is a timeout while opencode was waiting to retry.
    pub(crate) fn explain_timeout(&self, outcome: InvocationOutcome) -> InvocationOutcome {
        match (&outcome, &self.pending_error) {
            (InvocationOutcome::TimedOut(_), Some(error)) => self.build_unavailable_outcome(error),
            _ => outcome,
        }
    }

    fn build_unavailable_outcome(&self, error: &ApiError) -> InvocationOutcome {
        if let Some(reset_time) = error.resets_at {
            self.invocation.report_reset_time(reset_time);
        }
        match self.invocation.handle_api_error(error) {
            TurnOutcome::Ended(outcome) => outcome,
            TurnOutcome::TransientError { reason, .. } | TurnOutcome::Text(reason) => {
                InvocationOutcome::Unavailable(reason)
            }
        }
    }
}
