//! `Recovery`: decides how the conversation continues after a reply that has neither a usable tool
//! call nor a report.

use crate::artifact::report::is_report_quoted;

/// The number of consecutive unusable replies that fails the invocation.
const MAX_CONSECUTIVE_FAULTS: usize = 4;
/// The number of reminders, with the tools still available, before only a report is accepted.
const MAX_REMINDERS: usize = 2;
/// The number of consecutive invalid reports in text after which the schema is sent.
const INVALID_REPORTS_BEFORE_SCHEMA: usize = 2;

const REMINDER_PROMPT: &str = "Your reply had no tool call and no report. If work remains, \
    continue it with your tools. If it is finished, call `submit_report`.";
const REPORT_ONLY_PROMPT: &str = "Reply now with only your report, as one JSON object. Describe \
    only what you have actually done. If the work is not finished, the status is PARTIAL or BLOCKED.";
const EMPTY_PROMPT: &str = "Your reply was empty. Continue the task.";
const MALFORMED_CALL_PROMPT: &str = "Your reply could not be parsed, so nothing was executed. \
    Continue the task, with one small, well-formed call at a time.";
const TRUNCATED_PROMPT: &str = "Your reply reached the output token limit, so it is incomplete. \
    Continue the task with shorter replies. A report must be complete in one reply.";

/// A reason why a reply is unusable.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub(super) enum ReplyFault {
    #[error("the reply was empty")]
    Empty,
    #[error("the server could not parse the model's tool call")]
    MalformedCall,
    #[error("the arguments of a tool call were not a JSON object")]
    InvalidArguments,
    #[error("the reply was truncated at `max_tokens`")]
    Truncated,
    #[error("a tool call was truncated at `max_tokens`")]
    TruncatedCall,
}

/// The last of too many consecutive faults.
#[derive(Debug, thiserror::Error)]
#[error("{MAX_CONSECUTIVE_FAULTS} consecutive replies were unusable; in the last one, {0}")]
pub(super) struct TooManyFaults(ReplyFault);

/// Counts the replies since the last usable tool call.
pub(super) struct Recovery {
    has_tools: bool,
    fault_count: usize,
    reminder_count: usize,
    report_count: usize,
}

impl Recovery {
    pub(super) fn new(has_tools: bool) -> Self {
        Self {
            has_tools,
            fault_count: 0,
            reminder_count: 0,
            report_count: 0,
        }
    }

    /// Clears the counts, because the model is working again.
    pub(super) fn reset(&mut self) {
        *self = Self::new(self.has_tools);
    }

    /// Returns whether the next reply is to be a report, so that its schema is sent.
    pub(super) fn expects_report(&self) -> bool {
        !self.has_tools
            || self.reminder_count > MAX_REMINDERS
            || self.report_count >= INVALID_REPORTS_BEFORE_SCHEMA
    }

    /// Records a complete `reply` without a tool call. Returns the message that answers it, or
    /// `None` if it is to be validated as a report.
    pub(super) fn record_text_reply(&mut self, reply: &str) -> Option<&'static str> {
        self.fault_count = 0;
        let resembles_report = (reply.contains("\"status\"") || reply.contains("\"summary\""))
            && !is_report_quoted(reply);
        if resembles_report || self.expects_report() {
            self.report_count += 1;
            return None;
        }
        self.reminder_count += 1;
        Some(if self.expects_report() {
            REPORT_ONLY_PROMPT
        } else {
            REMINDER_PROMPT
        })
    }

    /// Records a reply with `fault`. Returns the message to add before the next request, if any.
    pub(super) fn record_fault(
        &mut self,
        fault: ReplyFault,
    ) -> Result<Option<&'static str>, TooManyFaults> {
        self.fault_count += 1;
        if self.fault_count >= MAX_CONSECUTIVE_FAULTS {
            return Err(TooManyFaults(fault));
        }
        Ok(match fault {
            ReplyFault::Truncated => Some(TRUNCATED_PROMPT),
            // The result of the call has the error.
            ReplyFault::InvalidArguments | ReplyFault::TruncatedCall => None,
            // These are usually sampling accidents, so the same request is tried once more.
            ReplyFault::Empty | ReplyFault::MalformedCall if self.fault_count == 1 => None,
            ReplyFault::Empty => Some(EMPTY_PROMPT),
            ReplyFault::MalformedCall => Some(MALFORMED_CALL_PROMPT),
        })
    }
}
