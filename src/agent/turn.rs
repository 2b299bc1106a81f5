//! What follows a turn of a conversation with an agent: a report repair, a retry with backoff, a
//! steering message, or the end of the invocation. All adapters share this policy.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::Timestamp;

use super::api_error::{ApiError, ErrorCategory};
use super::invocation::{Invocation, InvocationOutcome};
use crate::step_channel::StepMessage;
use crate::text;

/// A server that requests a longer delay is treated as having an exhausted quota.
pub(super) const MAX_RETRY_DELAY: Duration = Duration::from_secs(15 * 60);
/// The retry limit that applies when the server specifies the delay.
const MAX_RETRY_AFTER_RETRIES: u32 = 10;
/// The backoff starts at one second and doubles at most this many times.
const MAX_BACKOFF_EXPONENT: u32 = 6;
const MAX_API_MESSAGE_CHARS: usize = 500;

/// How one turn of a conversation ended.
#[derive(Debug)]
pub(super) enum TurnOutcome {
    /// The agent's final message. It must contain the report unless `submit_report` was called.
    Text(String),
    /// The API is rate-limited or temporarily unreachable.
    TransientError {
        reason: String,
        /// The delay that the server requested.
        retry_after: Option<Duration>,
    },
    /// No further turn is possible.
    Ended(InvocationOutcome),
}

impl TurnOutcome {
    /// Creates an outcome that ends the invocation with [`InvocationOutcome::Failed`].
    pub(crate) fn failed(reason: String) -> Self {
        Self::Ended(InvocationOutcome::Failed(reason))
    }
}

/// The action that follows a turn.
pub(super) enum NextTurn {
    /// Asks the agent to correct an invalid report.
    Repair {
        /// The message that contained the invalid report.
        reply: String,
        /// The prompt that lists the validation errors.
        repair_prompt: String,
    },
    /// Repeats the turn.
    Retry,
    /// Continues the conversation with the user's steering messages.
    Steer {
        /// The prompt that contains the messages.
        prompt: String,
    },
    /// Ends the invocation.
    End(InvocationOutcome),
}

impl NextTurn {
    /// Returns the prompt for an agent that retains the conversation between turns.
    pub(crate) fn prompt(&self) -> &str {
        match self {
            Self::Repair { repair_prompt, .. } => repair_prompt,
            Self::Steer { prompt } => prompt,
            Self::Retry | Self::End(_) => "The server was busy. Go on from where you were.",
        }
    }
}

impl Invocation<'_> {
    /// Calls `run_turn` until the invocation ends, for an agent that starts a new process for each
    /// turn and cannot resume a conversation. `run_turn` receives `None` on the first turn.
    pub(super) async fn run_turns<F>(
        &self,
        max_retries: u32,
        run_turn: impl Fn(Option<NextTurn>) -> F,
    ) -> io::Result<InvocationOutcome>
    where
        F: Future<Output = io::Result<TurnOutcome>>,
    {
        self.run_resumable_turns(max_retries, &OnceLock::new(), run_turn)
            .await
    }

    /// Like [`Self::run_turns`], for an agent whose conversation can be resumed once `session_id`
    /// is set. A steering message terminates the process of the current turn.
    pub(super) async fn run_resumable_turns<F>(
        &self,
        max_retries: u32,
        session_id: &OnceLock<String>,
        run_turn: impl Fn(Option<NextTurn>) -> F,
    ) -> io::Result<InvocationOutcome>
    where
        F: Future<Output = io::Result<TurnOutcome>>,
    {
        let mut follow_up = None;
        loop {
            let is_steered_turn = matches!(follow_up, Some(NextTurn::Steer { .. }));
            let next_turn = match self.run_process_turn(run_turn(follow_up)).await? {
                None => self.continue_with_steering().await,
                // The terminated process may not have saved its conversation.
                Some(TurnOutcome::Ended(InvocationOutcome::Failed(reason))) if is_steered_turn => {
                    self.context.write_log(&format!("flow: {reason}"));
                    return Ok(InvocationOutcome::Stopped);
                }
                Some(turn_outcome) => self.decide_next_turn(turn_outcome, max_retries).await,
            };
            match next_turn {
                NextTurn::End(outcome) => return Ok(outcome),
                NextTurn::Steer { .. } if session_id.get().is_none() => {
                    return Ok(InvocationOutcome::Stopped);
                }
                next_turn => follow_up = Some(next_turn),
            }
        }
    }

    /// Decides what follows `turn_outcome`. Before it returns a repair or a retry, it waits for the
    /// backoff delay and for the engine's budget check.
    ///
    /// `max_retries` limits the retries after transient errors that specify no delay.
    pub(super) async fn decide_next_turn(
        &self,
        turn_outcome: TurnOutcome,
        max_retries: u32,
    ) -> NextTurn {
        match turn_outcome {
            TurnOutcome::Ended(outcome) => NextTurn::End(outcome),
            _ if self.submissions.has_report() => NextTurn::End(InvocationOutcome::Reported),
            _ if self.has_pending_steering() => self.continue_with_steering().await,
            TurnOutcome::Text(reply) => self.submit_or_repair(reply).await,
            TurnOutcome::TransientError {
                reason,
                retry_after,
            } => {
                self.retry_with_backoff(reason, retry_after, max_retries)
                    .await
            }
        }
    }

    /// Submits the report in `reply`, and requests a repair if it is invalid and repairs remain.
    async fn submit_or_repair(&self, reply: String) -> NextTurn {
        let Err(repair_prompt) = self.submissions.submit_report(&reply) else {
            return NextTurn::End(InvocationOutcome::Reported);
        };
        if let Some(reason) = self.submissions.failure_message() {
            return NextTurn::End(InvocationOutcome::Failed(reason));
        }
        self.context
            .report_activity("invalid report; returning the validation errors to the agent");
        let repair = NextTurn::Repair {
            reply,
            repair_prompt,
        };
        self.continue_after(Duration::ZERO, repair).await
    }

    async fn retry_with_backoff(
        &self,
        reason: String,
        retry_after: Option<Duration>,
        max_retries: u32,
    ) -> NextTurn {
        let retry_count = self.retry_count.fetch_add(1, Ordering::Relaxed);
        let backoff = Duration::from_secs(1 << retry_count.min(MAX_BACKOFF_EXPONENT));
        let (delay, retry_limit) = match retry_after {
            Some(delay) => (delay, MAX_RETRY_AFTER_RETRIES),
            None => (backoff, max_retries),
        };
        tracing::debug!(retry_count, retry_limit, ?delay, "transient API error");
        let is_exhausted = delay > MAX_RETRY_DELAY || retry_count >= retry_limit;
        if is_exhausted
            && retry_after.is_some()
            && let Ok(reset_time) = Timestamp::now().checked_add(delay)
        {
            self.report_reset_time(reset_time);
        }
        if delay > MAX_RETRY_DELAY {
            return NextTurn::End(InvocationOutcome::Unavailable(format!(
                "{reason} (the server requests a delay of {})",
                text::format_duration(delay)
            )));
        }
        if is_exhausted {
            return NextTurn::End(InvocationOutcome::Unavailable(reason));
        }
        let message = format!("{reason}; trying again in {}", text::format_duration(delay));
        self.context.report_activity(&message);
        let sender = &self.context.sender;
        sender.send(StepMessage::Info(format!("{}: {message}", sender.step)));
        self.continue_after(delay, NextTurn::Retry).await
    }

    /// Returns `next_turn` after `delay` and a budget check, unless the step is cancelled or times
    /// out first. A steering message ends the delay, and replaces `next_turn`.
    async fn continue_after(&self, delay: Duration, next_turn: NextTurn) -> NextTurn {
        let wait = async {
            tokio::time::sleep(delay).await;
            self.wait_for_budget_check().await;
        };
        match self.run_until_deadline(self.run_until_steered(wait)).await {
            Ok(Some(())) => next_turn,
            Ok(None) => self.continue_with_steering().await,
            Err(outcome) => NextTurn::End(outcome),
        }
    }

    /// Converts an error that the agent reported as text to the outcome of the turn.
    ///
    /// `retry_after` comes from a response header and overrides a delay that `message` specifies.
    pub(super) fn classify_api_error(
        &self,
        http_status: Option<u16>,
        message: &str,
        retry_after: Option<Duration>,
    ) -> TurnOutcome {
        let mut error = ApiError::from_message(http_status, message);
        if let Some(delay) = retry_after {
            error.retry_after = Some(delay);
            error.resets_at = Timestamp::now().checked_add(delay).ok();
        }
        self.handle_api_error(&error)
    }

    /// Converts `error`, from the agent's API, to the outcome of the turn. Reports the reset time of
    /// an exhausted quota to the engine.
    pub(super) fn handle_api_error(&self, error: &ApiError) -> TurnOutcome {
        let name = &self.player.name;
        // Mask before truncating, because part of a key would not be recognized as a secret.
        let masked = self.context.secrets.mask(&error.message);
        let mut detail = text::truncate_line(&masked, MAX_API_MESSAGE_CHARS);
        if let Some(status) = error.http_status {
            detail = format!("HTTP {status}: {detail}");
        }
        tracing::debug!(error.http_status, ?error.category, "classified API error");
        match error.category {
            ErrorCategory::Authentication => {
                TurnOutcome::Ended(InvocationOutcome::PermanentFailure(format!(
                    "authentication failed for {name} ({detail}); check its API key or login with \
                     `flow doctor`"
                )))
            }
            ErrorCategory::Quota => {
                if let Some(reset_time) = error.resets_at {
                    self.report_reset_time(reset_time);
                }
                TurnOutcome::Ended(InvocationOutcome::Unavailable(format!(
                    "the quota of {name} is exhausted ({detail})"
                )))
            }
            ErrorCategory::Busy => TurnOutcome::TransientError {
                reason: format!("{name} is not available ({detail})"),
                retry_after: error.retry_after,
            },
            ErrorCategory::ContextTooLong
            | ErrorCategory::UnsupportedField
            | ErrorCategory::Permanent => TurnOutcome::failed(format!("{name} failed: {detail}")),
        }
    }
}
