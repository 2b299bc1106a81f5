//! [`Decision`], a user's request to change the state of a run.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::artifact::report::Report;
use crate::artifact::{Artifact, Label};
use crate::digest::Digest;
use crate::journal::{Event, Witness};
use crate::workflow::{Budget, StepPath, WorkflowSources};

/// A user's request to change the state of a run.
///
/// `subject` is the [`PendingAction::subject`](super::PendingAction::subject) that was presented to
/// the user. The JSON form is stored in the run's inbox.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Decision {
    /// Approves a pending action. `overrule` also accepts a result that matches a rework rule.
    Approve {
        step: StepPath,
        subject: Digest,
        overrule: bool,
    },
    /// Approves a gate like [`Self::Approve`], with a `comment` for the steps that need its results.
    ApproveWithComment {
        step: StepPath,
        subject: Digest,
        overrule: bool,
        comment: String,
    },
    /// Sends `message` as feedback to the step `to`, or by default to the gate's reject target.
    Reject {
        step: StepPath,
        subject: Digest,
        message: String,
        to: Option<StepPath>,
    },
    /// Answers a question, a blocker or a request for the test command.
    Answer {
        step: StepPath,
        subject: Digest,
        value: String,
    },
    /// Submits the report of a manual step.
    Submit {
        step: StepPath,
        subject: Digest,
        report: String,
        file: Option<PathBuf>,
    },
    /// Runs a step, or all steps of a group, again.
    Redo { step: StepPath, message: String },
    /// Interrupts the running agent of `step`, and sends it `message`.
    Steer { step: StepPath, message: String },
    /// Skips a step or a group.
    Skip { step: StepPath },
    /// Keeps the stale results of a step or a group.
    Keep { step: StepPath },
    /// Replaces the version `label` of a step's report with the user's `report`.
    Edit {
        step: StepPath,
        label: Label,
        report: Box<Report>,
    },
    /// Notifies the run of a version that the user wrote in another run.
    #[serde(rename = "show")]
    ObserveExternalEdit { artifact: Box<Artifact> },
    /// Reverts the file changes of `step`, whose current version is `label`. With
    /// `includes_unattributed`, that includes the changes found after a crash.
    Undo {
        step: StepPath,
        label: Option<Label>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        includes_unattributed: bool,
    },
    /// Continues with a new version of the workflow. `confirmed` accepts one that removes a gate,
    /// or that an agent may have written.
    Reload {
        #[serde(rename = "definition")]
        sources: Box<WorkflowSources>,
        confirmed: bool,
    },
    /// Continues a run that an edit or an undo paused.
    #[serde(rename = "go_on")]
    Unpause,
    /// Approves in advance all gates, or those before `until`.
    #[serde(rename = "consent")]
    AutoApprove { until: Option<StepPath> },
    /// Overrides the limits that are set in `budget`.
    #[serde(rename = "budget")]
    SetBudget { budget: Budget },
    /// Answers a question before it is asked.
    #[serde(rename = "promise")]
    PresetAnswer { step: StepPath, answer: String },
    /// Continues a run that failed or was interrupted.
    Resume,
    /// Ends the run.
    Cancel,
    /// Records that a descendant process of a step tried to run the decision command `attempt`. It
    /// has no other effect.
    #[serde(rename = "trespass")]
    UnauthorizedAttempt { attempt: String },
}

impl Decision {
    /// Converts a decision that can be made before the run starts to its event. Returns `None` for
    /// a decision that must be validated against the state of a run.
    pub(crate) fn into_preset_event(self, witness: Witness) -> Option<Event> {
        match self {
            Self::AutoApprove { until } => Some(Event::AutoApproveEnabled { until, by: witness }),
            Self::PresetAnswer { step, answer } => Some(Event::AnswerPreset {
                step,
                answer,
                by: witness,
            }),
            Self::SetBudget { budget } => Some(Event::BudgetSet {
                budget,
                by: witness,
            }),
            _ => None,
        }
    }

    /// Returns the name of the command that makes this decision.
    pub(crate) fn command_name(&self) -> &str {
        match self {
            Self::Approve { .. } | Self::ApproveWithComment { .. } | Self::AutoApprove { .. } => {
                "approve"
            }
            Self::Steer { .. } => "steer",
            Self::Reject { .. } => "reject",
            Self::Answer { .. } | Self::PresetAnswer { .. } => "answer",
            Self::Submit { .. } => "submit",
            Self::Redo { .. } => "redo",
            Self::Skip { .. } => "skip",
            Self::Keep { .. } => "keep",
            Self::Edit { .. } | Self::ObserveExternalEdit { .. } => "edit",
            Self::Undo { .. } => "undo",
            Self::Resume | Self::SetBudget { .. } | Self::Unpause | Self::Reload { .. } => "resume",
            Self::Cancel => "cancel",
            Self::UnauthorizedAttempt { attempt } => attempt,
        }
    }
}
