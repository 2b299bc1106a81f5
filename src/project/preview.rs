//! Describes the consequences of an action before the user takes it.

use std::collections::BTreeSet;

use super::Project;
use super::resolve::resolve_step;
use crate::engine::Run;
use crate::error::Result;
use crate::journal::Witness;
use crate::schedule::Decision;
use crate::workflow::{Plan, StepPath};
use crate::workspace::{FileChange, Workspace};

/// The consequences of redoing a step.
#[derive(Debug, Clone)]
pub struct RedoPreview {
    /// The ID of the run.
    pub run_id: u32,
    /// The step's full path.
    pub step: StepPath,
    /// The finished downstream steps, which are redone if their inputs change.
    pub dependents: Vec<StepPath>,
}

/// The consequences of skipping a step.
#[derive(Debug, Clone)]
pub struct SkipPreview {
    /// The ID of the run.
    pub run_id: u32,
    /// The step's full path.
    pub step: StepPath,
    /// The files that the step has already changed. Skipping does not revert them.
    pub changed_files: BTreeSet<String>,
    /// The risks that the workflow declares for skipping it.
    pub risks: Vec<String>,
}

impl Project {
    /// Describes redoing the step `name` with the feedback `message`. Fails if the scheduler would
    /// refuse that decision. Records nothing.
    pub fn preview_redo(
        &self,
        run: Option<u32>,
        name: &str,
        message: &str,
        by: &Witness,
    ) -> Result<RedoPreview> {
        let run = self.load_target_run(run)?;
        let step = resolve_step(&run, name)?;
        let decision = Decision::Redo {
            step: step.clone(),
            message: message.to_owned(),
        };
        run.schedule.decide(&decision, by)?;
        Ok(RedoPreview {
            run_id: run.id(),
            dependents: run.schedule.query().list_finished_downstream(&step),
            step,
        })
    }

    /// Describes skipping the step `name`. Records nothing.
    pub fn preview_skip(&self, run: Option<u32>, name: &str) -> Result<SkipPreview> {
        let run = self.load_target_run(run)?;
        let step = resolve_step(&run, name)?;
        Ok(SkipPreview {
            run_id: run.id(),
            changed_files: list_files_changed_by(&run, &step)?,
            risks: list_skip_risks(run.schedule.plan(), &step),
            step,
        })
    }
}

/// Returns the files that `step` and the steps inside it have changed, including the changes of
/// failed and interrupted attempts.
fn list_files_changed_by(run: &Run, step: &StepPath) -> Result<BTreeSet<String>> {
    let workspace = Workspace::new(&run.schedule.context().paths);
    let mut files = BTreeSet::new();
    for (path, history) in run.schedule.history().steps() {
        if !path.is_within(step) {
            continue;
        }
        if let Some(changes) = &history.applied_changes {
            files.extend(changes.files.iter().cloned());
        }
        let partial_edits = workspace.list_attempt_edits(&history.partial_changes)?;
        files.extend(partial_edits.iter().map(FileChange::path));
    }
    Ok(files)
}

/// Returns the `risk` of `step`, or else those of the steps inside it.
pub(super) fn list_skip_risks(plan: &Plan, step: &StepPath) -> Vec<String> {
    let Some(skipped) = plan.find_step_by_path(step) else {
        return Vec::new();
    };
    if let Some(risk) = &plan[skipped].risk {
        return vec![risk.clone()];
    }
    plan.steps()
        .filter(|(id, _)| plan.self_and_ancestors(*id).any(|id| id == skipped))
        .filter_map(|(_, step)| step.risk.clone())
        .collect()
}
