//! [`WorkflowReloader`], which replaces the workflow of an existing run.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Map, Value};

use super::drift::DriftDetector;
use super::error::{EngineError, ReloadRisk};
use super::journal_writer::JournalWriter;
use super::run_state::Run;
use crate::error::{Error, Result};
use crate::journal::{Event, Witness};
use crate::text;
use crate::workflow::{Plan, PlanDiff, WorkflowSources};

/// File modification times come from a coarser clock than journal timestamps, and may lag by this.
const FILE_CLOCK_TOLERANCE: Duration = Duration::from_millis(20);

/// Validates and applies new versions of a run's workflow.
#[derive(Default)]
pub(super) struct WorkflowReloader {
    /// The workflow files that an agent may have modified. They are kept across rejected reloads,
    /// because the user's next save would otherwise apply the agent's change unreviewed.
    suspect_files: BTreeSet<String>,
    /// Whether the last workflow that was saved in watch mode was rejected.
    was_save_rejected: bool,
}

impl WorkflowReloader {
    /// Replaces the run's workflow with `plan`, which was loaded from `sources`, and commits.
    ///
    /// Unless `confirmed` is set, a change that could bypass a user's decision is rejected with
    /// [`EngineError::ReloadNotConfirmed`].
    pub(crate) fn reload_workflow(
        &mut self,
        journal: &mut JournalWriter,
        drift: &mut DriftDetector,
        sources: WorkflowSources,
        plan: Arc<Plan>,
        confirmed: bool,
        witness: &Witness,
    ) -> Result<()> {
        let run = journal.run();
        let differences = PlanDiff::between(run.schedule.plan(), &plan);
        if differences.is_empty() && sources.files == run.sources.files {
            self.suspect_files.clear();
            return Ok(());
        }
        let inputs = resolve_inputs(run, &plan)?;
        if !confirmed && !differences.is_empty() {
            let risks = self.find_risks(run, &sources, &differences);
            if !risks.is_empty() {
                let differences = Box::new(differences);
                return Err(EngineError::ReloadNotConfirmed { risks, differences }.into());
            }
        }
        let events = run.schedule.build_reload_events(&differences, witness)?;

        tracing::info!(run = run.id(), %differences, confirmed, "reloading workflow");
        journal.replace_workflow(sources, plan, inputs, events)?;
        self.suspect_files.clear();
        drift.reset();

        let stale_steps = journal.run().schedule.query().list_stale_steps();
        if differences.is_empty() {
            journal.push_info("reloaded the workflow; no step changed");
        } else if !stale_steps.is_empty() {
            let stale_steps = text::format_list(stale_steps, 12);
            journal.push_info(format!("stale after the reload: {stale_steps}"));
        }
        Ok(())
    }

    /// Applies the result of loading a workflow that was saved in watch mode, without confirmation.
    ///
    /// Returns `Ok(Some(error))` if the workflow is invalid or rejected, and the run continues
    /// unchanged.
    pub(crate) fn reload_saved_workflow(
        &mut self,
        journal: &mut JournalWriter,
        drift: &mut DriftDetector,
        loaded: Result<(WorkflowSources, Arc<Plan>)>,
        witness: &Witness,
    ) -> Result<Option<Error>> {
        let rejection = match loaded {
            Ok((sources, _))
                if self.was_save_rejected && sources.files == journal.run().sources.files =>
            {
                self.suspect_files.clear();
                journal.push_info("the workflow files match the run's workflow again");
                None
            }
            Ok((sources, plan)) => {
                let confirmed = false;
                match self.reload_workflow(journal, drift, sources, plan, confirmed, witness) {
                    Ok(()) => None,
                    Err(error @ Error::User(_)) => Some(error),
                    Err(error) => return Err(error),
                }
            }
            Err(error) => Some(error),
        };
        self.was_save_rejected = rejection.is_some();
        Ok(rejection)
    }

    /// Returns the reasons why loading `sources` requires confirmation, and updates the suspect
    /// files.
    fn find_risks(
        &mut self,
        run: &Run,
        sources: &WorkflowSources,
        differences: &PlanDiff,
    ) -> Vec<ReloadRisk> {
        let current_files = &run.sources.files;
        for (name, content) in &sources.files {
            if current_files.get(name) != Some(content)
                && may_be_modified_by_agent(run, &sources.base_directory.join(name))
            {
                self.suspect_files.insert(name.clone());
            }
        }

        let mut risks = Vec::new();
        if !self.suspect_files.is_empty() {
            let files = self.suspect_files.iter().cloned().collect();
            risks.push(ReloadRisk::ModifiedByAgent(files));
        }
        if !differences.lost_gates.is_empty() {
            risks.push(ReloadRisk::GatesWeakened(differences.lost_gates.clone()));
        }
        if !differences.lost_once.is_empty() {
            risks.push(ReloadRisk::OnceRemoved(differences.lost_once.clone()));
        }
        for (name, content) in &sources.files {
            if let Some(current_content) = current_files.get(name)
                && is_truncated(current_content, content)
            {
                risks.push(ReloadRisk::FileTruncated(name.clone()));
            }
        }
        risks
    }
}

/// Returns the run's inputs validated against `plan`, with the defaults of new inputs added.
fn resolve_inputs(run: &Run, plan: &Plan) -> Result<Map<String, Value>, EngineError> {
    let mut inputs = run.parameters.inputs.clone();
    for (name, input) in &plan.root.inputs {
        let name = name.clone();
        let Some(value) = inputs.get(&name).or(input.default.as_ref()) else {
            return Err(EngineError::MissingInputDefault { name });
        };
        match input.constraint.validate_value(value.clone()) {
            Ok(value) => {
                inputs.insert(name, value);
            }
            Err(error) => {
                let reason = format!("{error:#}");
                return Err(EngineError::IncompatibleInput { name, reason });
            }
        }
    }
    Ok(inputs)
}

/// Returns whether `new_content` is a prefix of `old_content` that ends in the middle of a line.
///
/// A partially written file can be a valid workflow that ends with half of a command.
fn is_truncated(old_content: &str, new_content: &str) -> bool {
    !new_content.ends_with('\n')
        && old_content
            .strip_prefix(new_content)
            .is_some_and(|remainder| !remainder.trim().is_empty())
}

/// Returns whether, since the last reload, a writer has reported `file` as changed or was running
/// when `file` was last modified.
fn may_be_modified_by_agent(run: &Run, file: &Path) -> bool {
    let modified_at = file
        .metadata()
        .and_then(|metadata| metadata.modified())
        .ok()
        .and_then(|time| Timestamp::try_from(time).ok());
    let is_modified_since = |time: Timestamp| {
        modified_at.is_some_and(|modified_at| modified_at + FILE_CLOCK_TOLERANCE >= time)
    };
    let root = &run.layout().working_directory;
    let canonical_path = file.canonicalize().ok();

    let mut writer_start_times = HashMap::new();
    let mut is_suspect = false;
    for entry in &run.journal {
        match &entry.event {
            Event::Started { step, start } if start.base_tree.is_some() => {
                writer_start_times.insert(step, entry.recorded_at);
            }
            Event::Finished { step, .. } | Event::Interrupted { step, .. } => {
                if let Some(started_at) = writer_start_times.remove(step) {
                    is_suspect |=
                        is_modified_since(started_at) && modified_at <= Some(entry.recorded_at);
                }
                if let Some(artifact) = entry.event.artifact() {
                    let mut changed_files = artifact.changed_files().iter();
                    is_suspect |= changed_files.any(|name| Some(root.join(name)) == canonical_path);
                }
            }
            Event::Reloaded { .. } => is_suspect = false,
            _ => {}
        }
    }
    let history = run.schedule.history();
    is_suspect
        || writer_start_times.into_iter().any(|(step, started_at)| {
            is_modified_since(started_at) && history.step(step).unfinished_start.is_some()
        })
}
