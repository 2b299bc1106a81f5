//! Records a [`Decision`] in a run, through its lock owner or by becoming the owner.

use super::advance::Advance;
use super::dto::RunOwner;
use super::owner_client::OwnerClient;
use super::version_guard::{Acknowledgement, check_newer_versions};
use super::{Project, config_file};
use crate::engine::{DecisionRequest, DecisionResponse, Engine, Run};
use crate::error::Result;
use crate::journal::Witness;
use crate::schedule::{Decision, PendingActionKind};

/// The result of a decision.
pub struct DecisionOutcome {
    /// The ID of the run.
    pub run_id: u32,
    /// False if the files changed after the report. Nothing was approved then, and the current
    /// files are a new version that awaits approval.
    pub recorded: bool,
    /// The engine with which the caller continues the run, or the process that owns the run and
    /// continues it.
    pub driver: Result<Box<Engine>, RunOwner>,
}

impl Project {
    /// Records `decision` in `run`, followed by the decisions in `advance`. If one is refused, the
    /// later ones are not recorded.
    ///
    /// Fails if the caller descends from a step, or if another run has a newer version of what
    /// `decision` is about. [`Self::perform_action`] can acknowledge such a version.
    pub fn decide(
        &self,
        run: Run,
        decision: Decision,
        advance: &Advance,
        by: &Witness,
    ) -> Result<DecisionOutcome> {
        self.check_caller(decision.command_name(), by)?;
        self.record_decision(run, decision, advance, &Acknowledgement::None, by)
    }

    /// Implements [`Self::decide`]. The caller must have called [`Self::check_caller`].
    pub(super) fn record_decision(
        &self,
        run: Run,
        decision: Decision,
        advance: &Advance,
        acknowledged: &Acknowledgement,
        by: &Witness,
    ) -> Result<DecisionOutcome> {
        let store = self.open_store()?;
        check_newer_versions(&store, &run, &decision, acknowledged)?;
        let decision = mask_secrets(&run, decision);
        let test_command = find_test_command(&run, &decision);

        let mut requests = vec![DecisionRequest {
            decision,
            by: by.clone(),
        }];
        requests.extend(advance.to_requests(run.schedule.plan(), by)?);
        if !advance.keep_paused && run.schedule.is_paused() {
            requests.push(DecisionRequest {
                decision: Decision::Unpause,
                by: by.clone(),
            });
        }

        let run_id = run.id();
        let mut client = OwnerClient::new(self, store, run_id).with_loaded_run(run);
        let mut recorded = true;
        for request in &requests {
            match client.send_request(request)? {
                DecisionResponse::Recorded => {}
                DecisionResponse::Rejected(error) => return Err(error.into()),
                DecisionResponse::Superseded => {
                    recorded = false;
                    break;
                }
            }
        }
        if let Some(command) = test_command {
            config_file::save_setting(&self.layout, "test_command", &command)?;
        }
        Ok(DecisionOutcome {
            run_id,
            recorded,
            driver: client.into_driver(),
        })
    }
}

/// Returns the project's test command, if `decision` answers the request for it.
fn find_test_command(run: &Run, decision: &Decision) -> Option<String> {
    let Decision::Answer {
        step,
        subject,
        value,
    } = decision
    else {
        return None;
    };
    let pending = run.schedule.find_pending_action(step, *subject).ok()?;
    match pending.kind {
        PendingActionKind::TestCommand => Some(value.trim().to_owned()),
        _ => None,
    }
}

/// Masks the secrets of `run` in the text of `decision`, which the journal stores.
pub(super) fn mask_secrets(run: &Run, mut decision: Decision) -> Decision {
    let secrets = run.build_execution_context().secrets();
    match &mut decision {
        Decision::Reject { message: text, .. }
        | Decision::Redo { message: text, .. }
        | Decision::Steer { message: text, .. }
        | Decision::ApproveWithComment { comment: text, .. }
        | Decision::Answer { value: text, .. }
        | Decision::Submit { report: text, .. } => *text = secrets.mask(text),
        Decision::Edit { report, .. } => {
            let mut json = serde_json::json!(report);
            secrets.mask_json(&mut json);
            if let Ok(masked) = serde_json::from_value(json) {
                *report = masked;
            }
        }
        _ => {}
    }
    decision
}
