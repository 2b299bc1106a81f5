//! The invariants for quotas, sandbox denials, steering messages and approval comments.

use std::collections::{BTreeMap, HashSet};

use flow::journal::Event;
use flow::schedule::{Job, RenderedStep, StepState};
use flow::workflow::StepPath;
use serde_json::json;

use crate::invariants::RunView;

/// The state behind those invariants, tracked without using the scheduler's history.
#[derive(Clone, Default)]
pub struct Interventions {
    /// The steps that wait for their agent's quota to reset.
    parked: HashSet<StepPath>,
    /// The steps whose sandbox denial awaits a decision.
    denied: HashSet<StepPath>,
    /// The steering messages of each step's latest start, and how many were delivered.
    steering: BTreeMap<StepPath, (Vec<String>, usize)>,
    /// The comment on the latest approval of each gate, until its step has a new result.
    comments: BTreeMap<StepPath, String>,
}

impl Interventions {
    /// Updates the state with `event`, and returns the steps that must run again because of it.
    pub fn apply_event(&mut self, run: &RunView, event: &Event) -> Vec<StepPath> {
        self.assert_denied_steps_wait(run, event);
        let mut rerun_steps = Vec::new();
        match event {
            Event::RetryScheduled { step, .. } => {
                self.parked.insert(step.clone());
            }
            Event::SandboxDenied { step, .. } => {
                self.denied.insert(step.clone());
            }
            Event::RetryRequested { steps } | Event::RedoRequested { steps, .. } => {
                for step in steps {
                    self.parked.remove(step);
                    if self.denied.remove(step) {
                        rerun_steps.push(step.clone());
                    }
                }
            }
            Event::Started { step, .. } => {
                assert!(
                    !self.parked.contains(step),
                    "{step} starts before its retry is due{}",
                    run.format_trace()
                );
                self.denied.remove(step);
                self.steering.remove(step);
            }
            Event::SandboxDenialDismissed { step, .. }
            | Event::Skipped { step, .. }
            | Event::OnceItemChanged { step, .. } => {
                self.denied.remove(step);
            }
            Event::Edited { step, .. } => {
                self.denied.remove(step);
                self.comments.remove(step);
            }
            Event::KeepRequested { step, .. } => {
                self.steering.remove(step);
            }
            Event::Steered { step, message, .. } => {
                let (messages, _) = self.steering.entry(step.clone()).or_default();
                messages.push(message.clone());
            }
            Event::SteeringDelivered { step, count } => {
                self.steering.entry(step.clone()).or_default().1 = *count;
            }
            Event::Finished { step, .. } => {
                self.comments.remove(step);
                if let Some((messages, delivered_count)) = self.steering.get_mut(step) {
                    messages.drain(..std::mem::take(delivered_count));
                    if !messages.is_empty() {
                        rerun_steps.push(step.clone());
                    }
                }
            }
            Event::Approved { step, .. } => {
                self.comments.remove(step);
            }
            Event::ApprovalCommented { step, comment, .. } => {
                self.comments.insert(step.clone(), comment.clone());
            }
            _ => {}
        }
        rerun_steps
    }

    /// Asserts that no step with an undecided denial has resolved, or requests rework in `event`.
    fn assert_denied_steps_wait(&self, run: &RunView, event: &Event) {
        if self.denied.is_empty() {
            return;
        }
        for summary in run.schedule.query().list_steps() {
            let step = &summary.path;
            let requests_rework =
                matches!(event, Event::ReworkRequested { from, .. } if from == step);
            let is_resolved = matches!(summary.state, StepState::Done | StepState::Failed);
            assert!(
                !self.denied.contains(step) || !(requests_rework || is_resolved),
                "{step} does not wait after a sandbox denial{}",
                run.format_trace()
            );
        }
    }

    /// Asserts that `job` has, as new feedback, each steering message that no report has addressed,
    /// and that it has the comment on each step that it needs.
    pub fn assert_briefing_is_complete(&self, run: &RunView, job: &Job) {
        let RenderedStep::Agent(_) = *job.rendered else {
            return;
        };
        let step = &job.step;
        let context = json!(job.briefing_context);
        let addressed_count = context["feedback_met"].as_u64().unwrap() as usize;
        let new_feedback = &context["feedback"].as_array().unwrap()[addressed_count..];
        for message in self.steering.get(step).into_iter().flat_map(|(all, _)| all) {
            assert!(
                new_feedback.contains(&json!({ "Message": message })),
                "{step} starts without the steering message {message:?}{}",
                run.format_trace()
            );
        }
        for needed in run.model.list_dependencies(step, "needs") {
            let Some(comment) = self.comments.get(&needed) else {
                continue;
            };
            let comments = &job.briefing_context.approval_comments;
            assert!(
                comments.iter().any(|entry| entry.comment == *comment)
                    || !job
                        .briefing_context
                        .artifacts()
                        .any(|artifact| artifact.step == needed.as_str()),
                "{step} starts without the comment on {needed}{}",
                run.format_trace()
            );
        }
    }
}
