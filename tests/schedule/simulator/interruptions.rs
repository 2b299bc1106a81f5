//! Simulated steering messages, exhausted quotas and sandbox denials.

use flow::journal::{Event, InterruptReason, SandboxDenial};
use flow::schedule::{Decision, Job, RenderedStep};

use super::Simulator;
use crate::random::RandomSource;

impl Simulator {
    /// At random, steers the agent of `job` or exhausts its quota. Returns whether that ended `job`.
    pub(super) fn interrupt_agent_at_random(
        &mut self,
        job: &Job,
        random: &mut RandomSource,
    ) -> bool {
        let step = &job.step;
        let is_agent = matches!(*job.rendered, RenderedStep::Agent(_));
        let mut message_count = 0;
        while message_count < 3 && random.one_in(5) {
            let decision = Decision::Steer {
                step: step.clone(),
                message: format!("Steering message {}", self.journal.len()),
            };
            assert_eq!(self.try_apply_decision(&decision), is_agent, "{decision:?}");
            message_count += 1;
            if is_agent && random.one_in(2) {
                self.append_event(Event::SteeringDelivered {
                    step: step.clone(),
                    count: message_count,
                });
            }
        }
        if !is_agent {
            return false;
        }
        let build_interruption = |reason| Event::Interrupted {
            step: step.clone(),
            tree: None,
            reason,
        };
        if message_count > 0 && random.one_in(3) {
            self.append_event(build_interruption(InterruptReason::Steered));
            return true;
        }
        if !random.one_in(12) {
            return false;
        }
        self.append_event(build_interruption(InterruptReason::AgentUnavailable(
            "quota".to_owned(),
        )));
        self.append_event(Event::RetryScheduled {
            step: step.clone(),
            retry_at: jiff::Timestamp::UNIX_EPOCH,
        });
        true
    }

    /// Reports a new denial for `job`, which is about to fail.
    pub(super) fn report_sandbox_denial(&mut self, job: &Job) {
        let denial = SandboxDenial {
            path: format!("/denied/{}", self.journal.len()),
            operation: "write".to_owned(),
            ..SandboxDenial::default()
        };
        self.append_event(Event::SandboxDenied {
            step: job.step.clone(),
            denials: vec![denial],
        });
    }
}
