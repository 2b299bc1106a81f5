//! Performs an [`ActionRequest`]: resolves its target and converts its action to a [`Decision`].

use super::Project;
use super::actions::Act;
use super::decide::{DecisionOutcome, mask_secrets};
use super::error::ProjectError;
use super::request::{Action, ActionRequest, Target};
use super::resolve::{resolve_step, resolve_step_near};
use super::resume::ResumeRequest;
use super::version_guard::check_newer_versions;
use crate::artifact::{Comment, CommentTarget, parse_diff_lines};
use crate::engine::{DecisionRequest, DecisionResponse, Engine, Run};
use crate::error::Result;
use crate::schedule::{Decision, PendingAction};
use crate::workflow::StepPath;

impl Project {
    /// Performs a user's action on a run. Every front end decides through this function.
    ///
    /// Fails, recording nothing, if the caller descends from a step, the target is missing,
    /// ambiguous or has changed, another run has a newer version that is not acknowledged, or the
    /// scheduler refuses the decision.
    pub fn perform_action(&self, request: ActionRequest) -> Result<DecisionOutcome> {
        // First, so that a step's attempt is recorded even if its target does not exist.
        self.check_caller(request.action.attempt_name(), &request.by)?;
        let (run, target) = self.resolve_target(request.run, request.target, &request.action)?;
        let decision = self.convert_action(&run, &target, request.action)?;
        if matches!(decision, Decision::Resume) {
            let resume = ResumeRequest {
                advance: request.advance,
                ..ResumeRequest::new(Some(run.id()), request.by)
            };
            let outcome = self.resume_loaded_run(run, &resume)?;
            return Ok(DecisionOutcome {
                run_id: outcome.run_id,
                recorded: true,
                driver: outcome.driver,
            });
        }
        self.record_decision(
            run,
            decision,
            &request.advance,
            &request.acknowledged,
            &request.by,
        )
    }

    /// Performs `request` on the run of `engine`, which avoids replaying the run for each action.
    /// Ignores `request.run` and `request.advance`.
    pub(crate) fn perform_action_on_engine(
        &self,
        engine: &mut Engine,
        request: ActionRequest,
    ) -> Result<()> {
        let run = engine.run();
        let decision = self.convert_action(run, &request.target, request.action)?;
        check_newer_versions(&self.open_store()?, run, &decision, &request.acknowledged)?;
        let request = DecisionRequest {
            decision: mask_secrets(run, decision),
            by: request.by,
        };
        match engine.apply_decision_and_commit(&request)? {
            DecisionResponse::Recorded | DecisionResponse::Superseded => Ok(()),
            DecisionResponse::Rejected(error) => Err(error.into()),
        }
    }

    /// Loads the run that `target` refers to. For an action on a pending action, the returned
    /// target is [`Target::Presented`].
    fn resolve_target(
        &self,
        run: Option<u32>,
        target: Target,
        action: &Action,
    ) -> Result<(Run, Target)> {
        let name = match &target {
            Target::Presented { .. } => return Ok((self.load_target_run(run)?, target)),
            Target::Name(name) => Some(name.as_str()),
            Target::Unspecified => None,
        };
        let act = match (action, name) {
            (Action::Approve | Action::Override | Action::ApproveWithComment { .. }, _) => {
                Act::Approve
            }
            (Action::Steer { .. }, _) => {
                let (run, step) = self.find_steering_target(run, name)?;
                return Ok((run, Target::Name(step.to_string())));
            }
            (Action::Reject { .. }, _) => Act::Reject,
            (Action::Answer { .. }, _) => Act::Answer,
            (Action::Submit { .. }, _) => Act::Submit,
            (Action::Keep, Some(name)) => {
                let (run, step) = self.find_keep_target(name, run)?;
                return Ok((run, Target::Name(step.to_string())));
            }
            _ => return Ok((self.load_target_run(run)?, target)),
        };
        let (run, pending) = self.find_wait(run, name, act)?;
        Ok((run, Target::from(&pending)))
    }

    /// Converts `action` on `target` to the decision that the scheduler validates and records.
    fn convert_action(&self, run: &Run, target: &Target, action: Action) -> Result<Decision> {
        let presented = match target {
            Target::Presented { step, subject } => {
                Some(run.schedule.find_pending_action(step, *subject)?)
            }
            Target::Name(_) | Target::Unspecified => None,
        };
        let require_pending = || presented.ok_or(ProjectError::MissingField { field: "subject" });
        Ok(match action {
            Action::Approve | Action::Override => {
                let pending = require_pending()?;
                Decision::Approve {
                    step: pending.step.clone(),
                    subject: pending.subject,
                    overrule: matches!(action, Action::Override),
                }
            }
            Action::ApproveWithComment {
                comment,
                is_override,
            } => {
                let pending = require_pending()?;
                Decision::ApproveWithComment {
                    step: pending.step.clone(),
                    subject: pending.subject,
                    overrule: is_override,
                    comment,
                }
            }
            Action::Reject {
                message,
                to,
                comments,
            } => {
                let pending = require_pending()?;
                let to = match to {
                    Some(name) => Some(resolve_step_near(run, &name, &pending.step)?),
                    None => None,
                };
                Decision::Reject {
                    step: pending.step.clone(),
                    subject: pending.subject,
                    message: self.append_comments(message, &comments, pending)?,
                    to,
                }
            }
            Action::Answer { value } => {
                let pending = require_pending()?;
                Decision::Answer {
                    step: pending.step.clone(),
                    subject: pending.subject,
                    value,
                }
            }
            Action::Submit { report, file } => {
                let pending = require_pending()?;
                Decision::Submit {
                    step: pending.step.clone(),
                    subject: pending.subject,
                    report,
                    file,
                }
            }
            Action::Redo { message } => Decision::Redo {
                step: require_step(run, target)?,
                message,
            },
            Action::Steer { message } => Decision::Steer {
                step: require_step(run, target)?,
                message,
            },
            Action::Skip => Decision::Skip {
                step: require_step(run, target)?,
            },
            Action::Keep => Decision::Keep {
                step: require_step(run, target)?,
            },
            Action::Continue => Decision::Unpause,
            Action::Resume => Decision::Resume,
            Action::SetBudget(budget) => Decision::SetBudget { budget },
            Action::Cancel => Decision::Cancel,
        })
    }

    /// Returns `message` followed by each of `comments`, separated by blank lines.
    fn append_comments(
        &self,
        message: String,
        comments: &[Comment],
        pending: &PendingAction,
    ) -> Result<String> {
        if comments.is_empty() {
            return Ok(message);
        }
        let mut paragraphs = vec![message];
        for comment in comments {
            paragraphs.push(self.quote_comment(comment, pending)?);
        }
        Ok(paragraphs.join("\n\n").trim().to_owned())
    }

    /// Renders `comment` with the lines that it refers to. They are read from the store, so a
    /// client cannot misquote the version.
    fn quote_comment(&self, comment: &Comment, pending: &PendingAction) -> Result<String> {
        let label = comment.label.clone();
        let artifacts = pending.artifacts();
        let Some(artifact) = artifacts.iter().find(|artifact| artifact.label == label) else {
            return Err(ProjectError::CommentOutsideGate { label }.into());
        };
        let quoted = match comment.sheet {
            CommentTarget::Body => comment
                .select_lines(artifact.report.body.lines())
                .map(|lines| comment.render_for_report(&lines)),
            CommentTarget::Data => comment
                .select_lines(artifact.data_to_yaml().lines())
                .map(|lines| comment.render_for_report(&lines)),
            CommentTarget::Diff => {
                let diff = self.open_diff(&label, comment.from.as_ref())?;
                comment
                    .select_lines(parse_diff_lines(diff).map_while(Result::ok))
                    .map(|lines| comment.render_for_diff(&lines))
            }
        };
        quoted.ok_or_else(|| ProjectError::CommentOutOfRange { label }.into())
    }
}

/// Returns the step of `run` that `target` names.
fn require_step(run: &Run, target: &Target) -> Result<StepPath> {
    match target {
        Target::Presented { step, .. } => Ok(step.clone()),
        Target::Name(name) => resolve_step(run, name),
        Target::Unspecified => Err(ProjectError::MissingField { field: "step" }.into()),
    }
}
