//! The typed request with which every front end performs an action.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::actions::{ActionId, AllowedAction, DecisionKind};
use super::advance::Advance;
use super::error::ProjectError;
use super::version_guard::Acknowledgement;
use crate::artifact::{Comment, Label};
use crate::digest::Digest;
use crate::error::Result;
use crate::journal::Witness;
use crate::schedule::PendingAction;
use crate::workflow::{Budget, StepPath};

/// What the user does, with its arguments.
#[derive(Debug)]
pub enum Action {
    /// Approves a pending action.
    Approve,
    /// Approves a result although it matches a rework rule.
    Override,
    /// Approves a gate, with a comment for the steps that need its results.
    ApproveWithComment {
        /// The comment.
        comment: String,
        /// Whether to approve a result although it matches a rework rule.
        is_override: bool,
    },
    /// Rejects a pending action.
    Reject {
        /// The feedback.
        message: String,
        /// The name of the step that receives the feedback, if not the default rework target.
        to: Option<String>,
        /// Comments on lines, which are appended to `message` with those lines quoted.
        comments: Vec<Comment>,
    },
    /// Answers a question.
    Answer {
        /// The answer, as the user typed it.
        value: String,
    },
    /// Submits the report of a manual step.
    Submit {
        /// The report's text.
        report: String,
        /// The file that it was read from, which does not count as a change made by the step.
        file: Option<PathBuf>,
    },
    /// Runs a step or a group again.
    Redo {
        /// Feedback for its agent. May be empty.
        message: String,
    },
    /// Interrupts a running agent, and sends it a message.
    Steer {
        /// The message, which is also recorded as feedback.
        message: String,
    },
    /// Continues without a step or a group.
    Skip,
    /// Keeps the stale results of a step or a group.
    Keep,
    /// Continues a run that an edit or an undo has paused.
    Continue,
    /// Resumes the run with its current workflow and agents.
    Resume,
    /// Replaces the limits that the budget names.
    SetBudget(Budget),
    /// Cancels the run.
    Cancel,
}

impl Action {
    /// Returns the approval with `comment`, which may be blank. With `is_override`, it also accepts
    /// a result that matches a rework rule.
    pub fn from_approval(comment: &str, is_override: bool) -> Self {
        match (comment.trim(), is_override) {
            ("", false) => Self::Approve,
            ("", true) => Self::Override,
            (comment, _) => Self::ApproveWithComment {
                comment: comment.to_owned(),
                is_override,
            },
        }
    }

    /// Returns the name that the journal records if a step attempts this action.
    pub(super) fn attempt_name(&self) -> &'static str {
        match self {
            Self::Approve | Self::Override | Self::ApproveWithComment { .. } => "approve",
            Self::Steer { .. } => "steer",
            Self::Reject { .. } => "reject",
            Self::Answer { .. } => "answer",
            Self::Submit { .. } => "submit",
            Self::Redo { .. } => "redo",
            Self::Skip => "skip",
            Self::Keep => "keep",
            Self::Continue | Self::Resume | Self::SetBudget(_) => "resume",
            Self::Cancel => "cancel",
        }
    }

    /// Returns the action of kind `kind`, with `input` as its arguments.
    fn from_kind(kind: DecisionKind, input: ActionInput) -> Result<Self> {
        let ActionInput { text, step, file } = input;
        Ok(match kind {
            DecisionKind::Approve => Self::from_approval(&text, false),
            DecisionKind::Override => Self::from_approval(&text, true),
            DecisionKind::Reject => Self::Reject {
                message: text.trim().to_owned(),
                to: step,
                comments: Vec::new(),
            },
            DecisionKind::Answer => Self::Answer { value: text },
            DecisionKind::Submit => Self::Submit { report: text, file },
            DecisionKind::Redo => Self::Redo { message: text },
            DecisionKind::Steer => Self::Steer { message: text },
            DecisionKind::Skip => Self::Skip,
            DecisionKind::Keep => Self::Keep,
            DecisionKind::Resume => Self::Resume,
            DecisionKind::Budget => Self::SetBudget(text.parse::<Budget>()?),
            DecisionKind::Cancel => Self::Cancel,
        })
    }
}

/// What an action applies to.
#[derive(Debug, Clone)]
pub enum Target {
    /// The only pending action that allows the action, or the run itself.
    Unspecified,
    /// A step, an artifact or a label, as the user typed it.
    Name(String),
    /// The pending action that the user saw. The request fails if it has changed since.
    Presented {
        /// Its step.
        step: StepPath,
        /// Its [`PendingAction::subject`].
        subject: Digest,
    },
}

impl From<&PendingAction> for Target {
    fn from(pending: &PendingAction) -> Self {
        Self::Presented {
            step: pending.step.clone(),
            subject: pending.subject,
        }
    }
}

/// What the user entered for an [`AllowedAction`].
#[derive(Debug, Default, Clone)]
pub struct ActionInput {
    /// The feedback, approval comment, steering message, answer, report or budget.
    pub text: String,
    /// The step's name, for [`ActionId::RejectToStep`] and [`ActionId::KeepOtherStep`].
    pub step: Option<String>,
    /// The file that a report was read from.
    pub file: Option<PathBuf>,
}

/// The argument of [`Project::perform_action`](super::Project::perform_action).
#[derive(Debug)]
pub struct ActionRequest {
    /// The run's ID. With `None`, the target must identify one run.
    pub run: Option<u32>,
    /// What the action applies to.
    pub target: Target,
    /// The action.
    pub action: Action,
    /// The decisions to record after the action.
    pub advance: Advance,
    /// The newer versions from other runs that the user has accepted.
    pub acknowledged: Acknowledgement,
    /// The user and the interface.
    pub by: Witness,
}

impl ActionRequest {
    /// Creates a request that acknowledges no newer version and leaves a paused run paused.
    pub fn new(run: Option<u32>, target: Target, action: Action, by: Witness) -> Self {
        Self {
            run,
            target,
            action,
            advance: Advance::paused(),
            acknowledged: Acknowledgement::None,
            by,
        }
    }

    /// Creates the request for `allowed`, one of the actions that `pending` allows in `run`.
    ///
    /// Fails if `input` lacks a required step name or holds an invalid budget, and for
    /// [`ActionId::Edit`], which needs an [`EditRequest`](super::EditRequest).
    pub fn from_allowed(
        run: u32,
        pending: &PendingAction,
        allowed: &AllowedAction,
        mut input: ActionInput,
        by: Witness,
    ) -> Result<Self> {
        let mut target = Target::from(pending);
        match (allowed.id, input.step.take()) {
            (ActionId::Edit, _) => {
                return Err(ProjectError::MissingField { field: "markdown" }.into());
            }
            (ActionId::RejectToStep | ActionId::KeepOtherStep, None) => {
                return Err(ProjectError::MissingField { field: "step" }.into());
            }
            (ActionId::RejectToStep, Some(name)) => input.step = Some(name),
            (ActionId::KeepOtherStep, Some(name)) => target = Target::Name(name),
            (ActionId::ReviseReport, _) => input.step = Some(pending.step.to_string()),
            _ => {}
        }
        if let Some(value) = &allowed.value {
            input.text.clone_from(value);
        }
        let action = Action::from_kind(allowed.kind, input)?;
        Ok(Self::new(Some(run), target, action, by))
    }
}

/// A user's decision.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Verdict")]
pub struct DecisionBody {
    /// The kind of decision.
    #[serde(rename = "verb")]
    pub kind: DecisionKind,
    /// The step. Not required for `resume`, `budget` and `cancel`, or for `steer` if only one agent
    /// is running.
    pub step: Option<StepPath>,
    /// The `subject` of the pending action that the user saw. Required for `approve`, `override`,
    /// `reject`, `answer` and `submit`.
    pub subject: Option<Digest>,
    /// The feedback, approval comment, steering message, answer, report or budget.
    #[serde(default)]
    pub text: String,
    /// For `reject`, comments on lines. The agent receives each with its lines quoted.
    #[serde(default)]
    pub comments: Vec<Comment>,
    /// For `reject`, the step that receives the feedback, if not the gate's default.
    pub to: Option<StepPath>,
    /// The versions in `newer` that the user has accepted. Any other newer version makes the
    /// request fail.
    #[serde(default)]
    #[serde(rename = "despite")]
    pub acknowledged_versions: Vec<Label>,
}

impl DecisionBody {
    /// Converts the body to a request on `run`. Fails if a field that its kind requires is missing.
    pub fn into_request(self, run: u32, by: Witness) -> Result<ActionRequest> {
        let requires_subject = matches!(
            self.kind,
            DecisionKind::Approve
                | DecisionKind::Override
                | DecisionKind::Reject
                | DecisionKind::Answer
                | DecisionKind::Submit
        );
        let target = match (self.step, self.subject) {
            (Some(step), Some(subject)) => Target::Presented { step, subject },
            (None, Some(_)) => return Err(ProjectError::MissingField { field: "step" }.into()),
            (_, None) if requires_subject => {
                return Err(ProjectError::MissingField { field: "subject" }.into());
            }
            (Some(step), None) => Target::Name(step.to_string()),
            (None, None) => Target::Unspecified,
        };
        let input = ActionInput {
            text: self.text,
            step: self.to.map(|step| step.to_string()),
            file: None,
        };
        let mut action = Action::from_kind(self.kind, input)?;
        if let Action::Reject { comments, .. } = &mut action {
            *comments = self.comments;
        } else if !self.comments.is_empty() {
            return Err(ProjectError::UnexpectedComments.into());
        }
        Ok(ActionRequest {
            acknowledged: Acknowledgement::Versions(self.acknowledged_versions),
            ..ActionRequest::new(Some(run), target, action, by)
        })
    }
}
