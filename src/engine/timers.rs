//! The event loop's timers for heartbeats and for the deadlines of pending actions.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use crate::process::sleep_until_deadline;

/// Heartbeat interval. Bounds the elapsed time that a crash can omit from the time budget.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);

/// The maximum interval between comparisons of a deadline with the system clock.
const DEADLINE_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// Schedules the heartbeat events that record elapsed time while steps run under a time budget.
#[derive(Default)]
pub(super) struct HeartbeatTimer {
    due_at: Option<Instant>,
}

impl HeartbeatTimer {
    /// Schedules a heartbeat after [`HEARTBEAT_INTERVAL`], or when `remaining_budget` runs out if
    /// that is sooner. A heartbeat that is already scheduled is never postponed.
    pub(crate) fn schedule(&mut self, remaining_budget: Duration) {
        // Commands continue after the budget is exhausted, and must not cause a busy loop.
        let delay = if remaining_budget.is_zero() {
            HEARTBEAT_INTERVAL
        } else {
            remaining_budget.min(HEARTBEAT_INTERVAL)
        };
        let due_at = Instant::now() + delay;
        self.due_at = Some(self.due_at.map_or(due_at, |earlier| earlier.min(due_at)));
    }

    pub(crate) fn cancel(&mut self) {
        self.due_at = None;
    }

    /// Completes when the heartbeat is due. Never completes if none is scheduled.
    pub(crate) async fn wait_until_due(&self) {
        sleep_until_deadline(self.due_at).await;
    }
}

/// Completes when `deadline` should be compared with the system clock again. Never completes if it
/// is `None`.
///
/// The delay is capped because a monotonic timer does not advance while the machine is suspended.
pub(super) async fn wait_for_deadline_check(deadline: Option<Timestamp>) {
    let check_at = deadline.map(|deadline| {
        let remaining_time = deadline.duration_since(Timestamp::now());
        let delay = Duration::try_from(remaining_time).unwrap_or_default();
        Instant::now() + delay.min(DEADLINE_CHECK_INTERVAL)
    });
    sleep_until_deadline(check_at).await;
}
