//! Progress events, which tell a front end what a run is doing.

use std::collections::HashSet;
use std::sync::Arc;

use super::run_state::Run;
use crate::artifact::Artifact;
use crate::error::Error;
use crate::execute::ExecutionRequest;
use crate::journal::{Event, RunOutcome, Usage};
use crate::schedule::{NextAction, PendingAction, RenderedStep, SkipReason};
use crate::text;
use crate::workflow::StepPath;

/// The maximum length of the description in [`ProgressEvent::StepStarted`].
const MAX_DESCRIPTION_LENGTH: usize = 100;

/// A message for a front end to display. It is delivered after the commit that it describes.
#[derive(Debug, Clone)]
pub enum ProgressEvent {
    /// A journal event that has no more specific progress event.
    Recorded(Event),
    /// A step started running.
    StepStarted {
        /// The step.
        step: StepPath,
        /// The role's title and the agent's name, or `None` for a command.
        actor: Option<String>,
        /// The step's description, or else its task or command, truncated to one line.
        description: String,
    },
    /// A running step produced output.
    StepActivity {
        /// The step.
        step: StepPath,
        /// Its latest line of activity.
        line: String,
    },
    /// An agent reported its token usage and cost.
    UsageUpdated {
        /// The step.
        step: StepPath,
        /// The cumulative usage of the step's latest start.
        usage: Usage,
        /// The cumulative usage of the run.
        run_total: Usage,
    },
    /// A step finished with a report.
    ReportSubmitted {
        /// The step.
        step: StepPath,
        /// The version that contains the report.
        artifact: Arc<Artifact>,
        /// The title of the step's role.
        role_title: String,
        /// What the workflow does next.
        next: NextAction,
        /// The title of the role that the agent recommends, if that role does not run next.
        recommended_role: Option<String>,
        /// Whether the report equals the previous one, in which case no new version was created.
        unchanged: bool,
    },
    /// The scheduler skipped a step.
    StepSkipped {
        /// The step.
        step: StepPath,
        /// Why it did not run.
        reason: SkipReason,
    },
    /// The set of pending actions changed. Holds all current pending actions.
    PendingActionsChanged(Vec<PendingAction>),
    /// A saved workflow was rejected with this error. The run continues with its current workflow.
    ReloadRejected(Arc<Error>),
    /// In watch mode, the run ended with this outcome and reason. The engine waits for a reload.
    Idle(RunOutcome, String),
    /// An informational message.
    Info(String),
}

impl ProgressEvent {
    /// Returns the message of a [`ProgressEvent::Info`], or `None` for any other variant.
    pub fn into_info_message(self) -> Option<String> {
        match self {
            Self::Info(message) => Some(message),
            _ => None,
        }
    }

    /// Describes `event`, which must already be applied to `run`.
    pub(super) fn from_event(run: &Run, event: &Event, is_unchanged_version: bool) -> Self {
        match (event, event.artifact()) {
            (Event::UsageReported { step, usage }, _) => Self::UsageUpdated {
                step: step.clone(),
                usage: *usage,
                run_total: run.usage_tracker.run_totals().usage,
            },
            (Event::Finished { step, .. }, Some(artifact)) => {
                Self::from_report(run, step, artifact, is_unchanged_version)
            }
            _ => Self::Recorded(event.clone()),
        }
    }

    fn from_report(run: &Run, step: &StepPath, artifact: &Arc<Artifact>, unchanged: bool) -> Self {
        let next = run.schedule.query().find_next_action(step);
        let find_role = |name: &str| {
            let mut roles = run.schedule.plan().roles();
            roles.find(|role| role.spec.name.eq_ignore_ascii_case(name))
        };
        let differs_from_next = |title: &str| match &next {
            NextAction::Step { role, .. } => role.as_deref().is_some_and(|next| next != title),
            NextAction::Answer | NextAction::Rework(_) => false,
            NextAction::EndOfRun => true,
        };
        let recommended_role = find_role(&artifact.report.next)
            .filter(|role| role.file.on_request != Some(true))
            .map(|role| role.spec.title.clone())
            .filter(|title| differs_from_next(title));
        let role_title = match find_role(&artifact.role) {
            Some(role) => role.spec.title.clone(),
            None => artifact.role.clone(),
        };
        Self::ReportSubmitted {
            step: step.clone(),
            artifact: Arc::clone(artifact),
            role_title,
            next,
            recommended_role,
            unchanged,
        }
    }

    /// Returns the [`ProgressEvent::StepStarted`] for `request`, with secrets masked.
    pub(super) fn from_started_request(run: &Run, request: &ExecutionRequest) -> Self {
        let (actor, default_description) = match &*request.job.rendered {
            RenderedStep::Agent(task) => {
                let player = request.player.as_ref();
                let actor = player.map(|player| format!("{} ({})", task.role.title, player.name));
                (actor, task.task.clone())
            }
            RenderedStep::Command(command) => (None, command.to_shell_string()),
        };
        let plan = run.schedule.plan();
        let description = plan
            .find_step_by_path(&request.job.step)
            .and_then(|step_id| plan[step_id].description.as_ref())
            .unwrap_or(&default_description);
        let description = request.context.secrets().mask(description);
        Self::StepStarted {
            step: request.job.step.clone(),
            actor,
            description: text::truncate_line(&description, MAX_DESCRIPTION_LENGTH),
        }
    }
}

/// The progress events that have not been delivered to the front end yet.
#[derive(Default)]
pub(super) struct ProgressQueue {
    events: Vec<ProgressEvent>,
    /// The scheduler reports a skip at each evaluation of the step, and it is displayed only once.
    reported_skips: HashSet<(StepPath, SkipReason)>,
}

impl ProgressQueue {
    /// Creates an empty queue that treats `skips` as already reported.
    pub(crate) fn with_reported_skips(
        skips: impl IntoIterator<Item = (StepPath, SkipReason)>,
    ) -> Self {
        Self {
            events: Vec::new(),
            reported_skips: skips.into_iter().collect(),
        }
    }

    pub(crate) fn push(&mut self, event: ProgressEvent) {
        self.events.push(event);
    }

    /// Queues a [`ProgressEvent::StepSkipped`] for each of `skips` that has not been reported.
    pub(crate) fn push_skipped_steps(
        &mut self,
        skips: impl IntoIterator<Item = (StepPath, SkipReason)>,
    ) {
        for skip in skips {
            if self.reported_skips.insert(skip.clone()) {
                let (step, reason) = skip;
                self.push(ProgressEvent::StepSkipped { step, reason });
            }
        }
    }

    pub(crate) fn drain(&mut self) -> impl Iterator<Item = ProgressEvent> {
        self.events.drain(..)
    }
}
