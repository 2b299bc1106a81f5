//! The retry loop of a step, with exponential backoff.

use std::time::Duration;

use super::step_execution::{AttemptOutcome, StepExecution};
use super::{ExecutionResult, agent, command};
use crate::error::Result;
use crate::journal::InterruptReason;
use crate::schedule::RenderedStep;
use crate::step_channel::StepMessage;

/// The delay after attempt `n` is this value times two to the power of `n`.
const BACKOFF_BASE_MILLIS: u64 = 250;
const MAX_BACKOFF_EXPONENT: u32 = 7;

/// Runs attempts until one is final or the step's `retry` count is used up. The inner `Err` means
/// that the step was interrupted.
pub(super) async fn run_attempts(
    execution: &mut StepExecution<'_>,
) -> Result<Result<ExecutionResult, InterruptReason>> {
    let request = execution.request;
    let max_attempts = request.job.retry_policy.retry.saturating_add(1);
    let mut attempt = 1;
    loop {
        let outcome = match &*request.job.rendered {
            RenderedStep::Command(spec) => command::run_attempt(execution, spec).await?,
            RenderedStep::Agent(task) => agent::run_attempt(execution, task).await?,
        };
        let can_retry = attempt < max_attempts;
        let reason = match outcome {
            AttemptOutcome::Interrupted(reason) => return Ok(Err(reason)),
            AttemptOutcome::Retryable(ExecutionResult::Failure(reason)) if can_retry => reason,
            AttemptOutcome::Retryable(ExecutionResult::Command(result)) if can_retry => {
                result.failure.unwrap_or_default()
            }
            AttemptOutcome::Final(result) | AttemptOutcome::Retryable(result) => {
                return Ok(Ok(result));
            }
        };
        let delay = Duration::from_millis(BACKOFF_BASE_MILLIS << attempt.min(MAX_BACKOFF_EXPONENT));
        tracing::debug!(attempt, max_attempts, ?delay, "attempt failed; retrying");
        attempt += 1;
        let message = format!("flow: {reason}; attempt {attempt} of {max_attempts}");
        execution.write_log(&message)?;
        execution.sender.send(StepMessage::Activity(message));
        let backoff = async {
            tokio::time::sleep(delay).await;
            if request.invokes_external_agent() {
                execution
                    .sender
                    .send_request(StepMessage::BudgetCheck)
                    .await;
            }
        };
        tokio::select! {
            () = backoff => {}
            () = execution.process_scope.cancelled() => {
                return Ok(Err(InterruptReason::StopRequested));
            }
        }
    }
}
