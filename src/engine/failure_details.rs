//! What a step reports about its end besides its response: quota reset times and sandbox denials.

use jiff::{SignedDuration, Timestamp};

use crate::execute::{ExecutionResponse, ExecutionResult};
use crate::journal::{Event, InterruptReason, SandboxDenial};
use crate::workflow::StepPath;

/// The time after a reset at which a step is retried, because reset times are rounded to seconds.
const RESET_MARGIN: SignedDuration = SignedDuration::from_secs(1);
/// The minimum delay of the second consecutive retry. It doubles for each later one.
const INITIAL_BACKOFF: SignedDuration = SignedDuration::from_secs(30);
/// The backoff doubles at most this many times.
const MAX_BACKOFF_EXPONENT: u32 = 5;
/// A pending action lists at most this many denials.
const MAX_DENIALS: usize = 20;

/// The messages of one start that take effect when it ends.
#[derive(Debug, Default)]
pub(super) struct FailureDetails {
    /// The reset time of each exhausted quota, of the step's agent or of its fallbacks.
    pub reset_times: Vec<Timestamp>,
    denials: Vec<SandboxDenial>,
}

impl FailureDetails {
    pub(super) fn add_denial(&mut self, denial: SandboxDenial) {
        let is_known = self
            .denials
            .iter()
            .any(|known| known.is_same_operation(&denial));
        if self.denials.len() < MAX_DENIALS && !is_known {
            self.denials.push(denial);
        }
    }

    /// Returns the event that precedes the result in `response`, if that is a failure and the
    /// sandbox denied an operation.
    pub(super) fn build_denial_event(
        &self,
        step: &StepPath,
        response: &ExecutionResponse,
    ) -> Option<Event> {
        let has_failed = match &response.result {
            Ok(ExecutionResult::Failure(_)) => true,
            Ok(ExecutionResult::Command(command)) => command.failure.is_some(),
            Ok(ExecutionResult::Report(..)) | Err(_) => false,
        };
        (has_failed && !self.denials.is_empty()).then(|| Event::SandboxDenied {
            step: step.clone(),
            denials: self.denials.clone(),
        })
    }

    /// Returns the event that follows the interruption in `response`, if no agent was available and
    /// a reset time is known. `retry_count` is the number of consecutive earlier retries.
    pub(super) fn build_retry_event(
        &self,
        step: &StepPath,
        response: &ExecutionResponse,
        retry_count: u32,
    ) -> Option<Event> {
        let Err(InterruptReason::AgentUnavailable(_)) = response.result else {
            return None;
        };
        Some(Event::RetryScheduled {
            step: step.clone(),
            retry_at: compute_retry_time(&self.reset_times, retry_count, Timestamp::now())?,
        })
    }
}

/// Returns when to retry a step after the first of `reset_times` that is later than `now`. The
/// backoff for `retry_count` limits the rate of retries if a quota outlasts its reset time.
fn compute_retry_time(
    reset_times: &[Timestamp],
    retry_count: u32,
    now: Timestamp,
) -> Option<Timestamp> {
    if reset_times.is_empty() {
        return None;
    }
    let next_reset = reset_times.iter().filter(|time| **time > now).min();
    let after_reset = next_reset.unwrap_or(&now).checked_add(RESET_MARGIN).ok()?;
    let backoff = match retry_count.checked_sub(1) {
        Some(exponent) => INITIAL_BACKOFF * (1 << exponent.min(MAX_BACKOFF_EXPONENT)),
        None => SignedDuration::ZERO,
    };
    Some(after_reset.max(now.checked_add(backoff).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_time_follows_earliest_reset_and_backoff() {
        let to_time = |seconds: i64| Timestamp::from_second(1_000_000 + seconds).unwrap();
        for (reset_offsets, retry_count, expected_offset) in [
            (vec![], 0, None),
            (vec![3600], 0, Some(3601)),
            (vec![7200, 3600], 0, Some(3601)),
            (vec![-5, 3600], 0, Some(3601)),
            (vec![-5], 0, Some(1)),
            (vec![-5], 1, Some(30)),
            (vec![2], 2, Some(60)),
            (vec![-5], u32::MAX, Some(960)),
            (vec![3600], 9, Some(3601)),
        ] {
            let reset_times: Vec<_> = reset_offsets.iter().copied().map(to_time).collect();
            assert_eq!(
                compute_retry_time(&reset_times, retry_count, to_time(0)),
                expected_offset.map(to_time),
                "{reset_offsets:?}, {retry_count}"
            );
        }
    }
}
