//! Decisions that the user makes before the run asks for them.

use super::resolve::resolve_plan_step;
use crate::engine::DecisionRequest;
use crate::error::{Error, Result};
use crate::journal::Witness;
use crate::schedule::Decision;
use crate::workflow::{Budget, Plan, Step, StepKind, ValueConstraint};

/// Decisions that are recorded in advance, when a run starts or after another decision.
#[derive(Debug, Default, Clone)]
pub struct Advance {
    /// Whether to approve every gate.
    pub approve_all: bool,
    /// The name of the step before which every gate is approved. Takes precedence over
    /// `approve_all`.
    pub approve_until: Option<String>,
    /// The answers to `ask` steps and warnings, as `(step name, answer)`.
    pub answers: Vec<(String, String)>,
    /// The limits that replace the run's own.
    pub budget: Budget,
    /// Whether a paused run stays paused. Otherwise any decision unpauses it.
    pub keep_paused: bool,
}

/// An invalid entry of [`Advance::answers`].
#[derive(Debug, thiserror::Error)]
enum PresetAnswerError {
    #[error("cannot answer `{step}` in advance: it has no `ask`, and its role has no warning")]
    NoQuestion { step: String },
    #[error("invalid answer for `{step}`: {reason}")]
    InvalidAnswer { step: String, reason: String },
}

impl From<PresetAnswerError> for Error {
    fn from(error: PresetAnswerError) -> Self {
        Self::invalid_input(error)
    }
}

impl Advance {
    /// Returns a value that decides nothing and leaves a paused run paused.
    pub fn paused() -> Self {
        Self {
            keep_paused: true,
            ..Self::default()
        }
    }

    /// Returns whether this holds no decision.
    pub fn is_empty(&self) -> bool {
        !self.approve_all
            && self.approve_until.is_none()
            && self.answers.is_empty()
            && self.budget.is_empty()
    }

    /// Validates the decisions against `plan`, and returns them as requests of the user in `by`.
    pub(super) fn to_requests(&self, plan: &Plan, by: &Witness) -> Result<Vec<DecisionRequest>> {
        let mut requests = Vec::new();
        // Each `via` is a documented value that the journal stores.
        let mut add_request = |decision, via: &str| {
            let by = Witness {
                who: by.who.clone(),
                via: via.to_owned(),
            };
            requests.push(DecisionRequest { decision, by });
        };
        if !self.budget.is_empty() {
            let budget = self.budget.clone();
            add_request(Decision::SetBudget { budget }, "--budget");
        }
        for (name, answer) in &self.answers {
            let (step, id) = resolve_plan_step(plan, name)?;
            check_preset_answer(&plan[id], name, answer)?;
            let answer = answer.clone();
            add_request(Decision::PresetAnswer { step, answer }, "--answer");
        }
        if let Some(name) = &self.approve_until {
            let (step, _) = resolve_plan_step(plan, name)?;
            add_request(Decision::AutoApprove { until: Some(step) }, "--yes-until");
        } else if self.approve_all {
            add_request(Decision::AutoApprove { until: None }, "--yes");
        }
        Ok(requests)
    }
}

/// Checks that `step`, which the user called `name`, asks a question that accepts `answer`.
fn check_preset_answer(step: &Step, name: &str, answer: &str) -> Result<(), PresetAnswerError> {
    let StepKind::Ask(ask) = &step.kind else {
        let has_warning = step
            .as_role()
            .is_some_and(|role_step| role_step.role.warning.is_some());
        if has_warning {
            return Ok(());
        }
        let step = name.to_owned();
        return Err(PresetAnswerError::NoQuestion { step });
    };
    // Choices that depend on the run's values are checked when the step is reached.
    let mut constant_choices = Vec::new();
    if let Some(choices) = &ask.choices {
        let fragments = choices.code_fragments();
        if fragments.iter().all(|code| code.references.is_empty())
            && let Ok(value) = choices.evaluate(&|_| Default::default())
        {
            constant_choices = serde_json::from_value(value).unwrap_or_default();
        }
    }
    let constraint = ValueConstraint {
        r#type: ask.r#type,
        choices: constant_choices,
    };
    match constraint.parse_value(answer) {
        Ok(_) => Ok(()),
        Err(error) => Err(PresetAnswerError::InvalidAnswer {
            step: name.to_owned(),
            reason: format!("{error:#}"),
        }),
    }
}
