//! Interruption of a running agent by the user's steering messages.
//!
//! An adapter that cannot continue its conversation ends with [`InvocationOutcome::Stopped`]. The
//! engine then starts the step again, with the messages as feedback.

use std::io;
use std::time::Duration;

use super::invocation::{Invocation, InvocationOutcome};
use super::turn::{NextTurn, TurnOutcome};
use crate::step_channel::StepMessage;

/// How long a process has to save its conversation and exit before it is killed.
const TERMINATION_GRACE_PERIOD: Duration = Duration::from_secs(2);

impl Invocation<'_> {
    /// Returns whether a steering message awaits delivery.
    pub(super) fn has_pending_steering(&self) -> bool {
        self.context.sender.steering.has_pending()
    }

    /// Completes when a steering message awaits delivery. Never completes once a report is accepted,
    /// because the step then revises that report in a new start.
    pub(super) async fn wait_for_steering(&self) {
        self.context.sender.steering.wait_until_pending().await;
        if self.submissions.has_report() {
            std::future::pending().await
        }
    }

    /// Awaits `future`. Drops it and returns `None` if a steering message arrives first.
    pub(super) async fn run_until_steered<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.wait_for_steering() => None,
            output = future => Some(output),
        }
    }

    /// Awaits `turn`, which runs a process. Terminates the process and returns `None` if a steering
    /// message arrives first.
    pub(super) async fn run_process_turn(
        &self,
        turn: impl Future<Output = io::Result<TurnOutcome>>,
    ) -> io::Result<Option<TurnOutcome>> {
        tokio::pin!(turn);
        tokio::select! {
            biased;
            outcome = &mut turn => return outcome.map(Some),
            () = self.wait_for_steering() => {}
        }
        self.context.process_scope.terminate_processes();
        // Dropping `turn` kills the processes that remain.
        let _ = tokio::time::timeout(TERMINATION_GRACE_PERIOD, turn).await;
        // An aborted model request is still billed.
        self.set_usage(self.usage().or_unknown());
        Ok(None)
    }

    /// Takes the pending steering messages after a budget check, and returns the turn that sends
    /// them. Returns [`NextTurn::End`] if a report is accepted, or the step is cancelled or times out.
    pub(super) async fn continue_with_steering(&self) -> NextTurn {
        if self.submissions.has_report() {
            return NextTurn::End(InvocationOutcome::Reported);
        }
        if let Err(outcome) = self.run_until_deadline(self.wait_for_budget_check()).await {
            return NextTurn::End(outcome);
        }
        let sender = &self.context.sender;
        let (messages, delivered_count) = sender.steering.take_pending();
        sender.send(StepMessage::SteeringDelivered(delivered_count));
        let text = messages.join("\n\n");
        self.context
            .write_log(&format!("flow: the user interrupted the agent: {text}"));
        NextTurn::Steer {
            prompt: format!(
                "The user interrupted you with the message below, which takes precedence over your \
                 task. Your last tool call may not have finished. Continue as the message says, and \
                 then submit your report.\n\n{text}"
            ),
        }
    }
}
