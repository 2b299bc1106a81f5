//! The methods of `Invocation` that the adapters for coding clients share.

use super::api_error::{ApiError, ErrorCategory};
use super::turn::TurnOutcome;
use super::{Invocation, InvocationOutcome};
use crate::tools::find_bridge_program;

/// A longer reply is the model's own text.
const MAX_NOTICE_BYTES: usize = 400;

impl Invocation<'_> {
    /// Returns the name of the MCP server with the built-in tools. A program that embeds flow may
    /// have none.
    pub(super) fn find_builtin_server_name(&self) -> Option<&str> {
        find_bridge_program()?;
        self.mcp_servers.first().map(|(name, _)| name.as_str())
    }

    /// Interprets the `reply` of a turn that used no tokens. A client may deliver its own notice of
    /// an exhausted quota or a missing login as if the model had written it.
    pub(super) fn classify_reply_without_tokens(&self, reply: String) -> TurnOutcome {
        let is_notice = reply.len() <= MAX_NOTICE_BYTES
            && !reply.contains("\"status\"")
            && matches!(
                ApiError::from_message(None, &reply).category,
                ErrorCategory::Quota | ErrorCategory::Authentication
            );
        if is_notice {
            return self.classify_api_error(None, &reply, None);
        }
        TurnOutcome::Text(reply)
    }

    /// Returns `outcome`, or `Reported` if it is a failure after `submit_report` accepted a report.
    /// Only the client's final message remained, so a crash or an API error then loses no work.
    pub(super) fn keep_submitted_report(&self, outcome: InvocationOutcome) -> InvocationOutcome {
        match outcome {
            InvocationOutcome::Failed(reason) | InvocationOutcome::PermanentFailure(reason)
                if self.submissions.has_report() =>
            {
                self.context
                    .write_log(&format!("flow: after the report was accepted, {reason}"));
                InvocationOutcome::Reported
            }
            outcome => outcome,
        }
    }
}
