//! [`ChangeTracker`], which decides when a lock owner observes its working directory.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use super::change_log::ObserveOptions;
use super::journal_writer::JournalWriter;
use super::run_state::Run;
use crate::artifact::{Changes, TreeId};
use crate::error::{Error, Result};
use crate::journal::{Event, RunOutcome, StepResult};
use crate::schedule::{Job, RunPhase};
use crate::store::{Attempt, ChangeKind, Observation};
use crate::workflow::StepPath;

/// Registers the attempts of a run's steps in the change log, and observes around them.
#[derive(Default)]
pub(super) struct ChangeTracker {
    /// False if the run has no base, in which case its steps cost no query.
    may_have_base: bool,
    /// Whether the directory was observed since the engine last waited for input. The end of a step
    /// and the start of the next one then share a snapshot.
    is_observed: bool,
    /// The registered attempts of the run, each with whether it is manual.
    attempts: HashMap<StepPath, bool>,
}

impl ChangeTracker {
    /// Takes over the attempts of the previous lock owner, whose processes must have been killed.
    /// What those left is recorded as unattributed.
    pub(crate) fn recover(journal: &JournalWriter) -> Result<Self> {
        let (store, run_id) = (journal.store(), journal.run().id());
        let log = journal.change_log();
        log.import_released_runs()?;
        let mut tracker = Self {
            may_have_base: store.find_base(run_id)?.is_some(),
            ..Self::default()
        };
        let mut crashed_steps = Vec::new();
        for mut attempt in store.list_attempts(log.directory())? {
            if attempt.run_id != run_id {
                continue;
            }
            tracker
                .attempts
                .insert(attempt.step.clone(), attempt.is_manual);
            if !attempt.is_manual {
                attempt.kind = ChangeKind::Unattributed;
                store.save_attempt(log.directory(), &attempt)?;
                crashed_steps.push(attempt.step);
            }
        }
        for step in crashed_steps {
            tracker.end_attempt(journal, &step, None)?;
        }
        tracker.end_discarded_attempts(journal)?;
        Ok(tracker)
    }

    /// Returns whether the run has a base, from which on its commands are observed.
    pub(crate) fn has_base(&self, journal: &JournalWriter) -> Result<bool> {
        Ok(self.may_have_base && journal.store().find_base(journal.run().id())?.is_some())
    }

    /// Makes the next [`Self::observe`] take a snapshot, because files may have changed.
    pub(crate) fn invalidate(&mut self) {
        self.is_observed = false;
    }

    /// Returns a current observation, and makes it the run's base if the run has none.
    pub(crate) fn observe(&mut self, journal: &mut JournalWriter) -> Result<Observation> {
        // The log's queries depend on the decisions and the phase that these events record.
        journal.commit_change_decisions()?;
        let log = journal.change_log();
        if self.is_observed
            && log.get_base_position()? != i64::MAX
            && let Some(observation) = journal.store().find_observation(log.directory())?
        {
            return Ok(observation);
        }
        self.take_observation(journal, ObserveOptions::default())
    }

    /// Like [`Self::observe`], for a writer that is about to start. It always takes a snapshot,
    /// which also adds the files that are no longer ignored.
    pub(crate) fn observe_for_writer(
        &mut self,
        journal: &mut JournalWriter,
    ) -> Result<Observation> {
        journal.commit_change_decisions()?;
        let options = ObserveOptions {
            starts_writer: true,
            ..ObserveOptions::default()
        };
        self.take_observation(journal, options)
    }

    fn take_observation(
        &mut self,
        journal: &JournalWriter,
        mut options: ObserveOptions,
    ) -> Result<Observation> {
        options.takes_base = !journal.run().has_ended();
        let observation = journal.change_log().observe_with(&options)?;
        self.may_have_base = true;
        self.is_observed = true;
        Ok(observation)
    }

    /// Attributes the changes from the latest observation on to start `start_number` of `step`.
    pub(crate) fn begin_attempt(
        &mut self,
        journal: &JournalWriter,
        step: &StepPath,
        start_number: u32,
        kind: ChangeKind,
        is_manual: bool,
    ) -> Result<()> {
        let attempt = Attempt {
            run_id: journal.run().id(),
            step: step.clone(),
            start_number,
            kind,
            is_gated: journal.run().schedule.query().is_gated(step),
            is_manual,
        };
        journal
            .store()
            .save_attempt(journal.change_log().directory(), &attempt)?;
        self.attempts.insert(step.clone(), is_manual);
        Ok(())
    }

    /// Records the changes of the attempt of `step` other than `report_file`, and returns the
    /// snapshot. Returns `None` if the step has no attempt, or the directory was deleted.
    pub(crate) fn end_attempt(
        &mut self,
        journal: &JournalWriter,
        step: &StepPath,
        report_file: Option<&Path>,
    ) -> Result<Option<TreeId>> {
        if self.attempts.remove(step).is_none() {
            return Ok(None);
        }
        let options = ObserveOptions {
            ending_step: Some(step),
            report_file,
            ..ObserveOptions::default()
        };
        match self.take_observation(journal, options) {
            Ok(observation) => Ok(Some(observation.tree)),
            Err(Error::Io { source, .. })
                if source.kind() == io::ErrorKind::NotFound
                    && !journal.run().layout().working_directory.exists() =>
            {
                journal.store().delete_attempt(journal.run().id(), step)?;
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Ends the attempts of manual steps that were skipped, kept or cancelled.
    pub(crate) fn end_discarded_attempts(&mut self, journal: &JournalWriter) -> Result<()> {
        let run = journal.run();
        let is_cancelled = run.schedule.history().phase() == RunPhase::Ended(RunOutcome::Cancelled);
        let mut steps = Vec::new();
        for (step, &is_manual) in &self.attempts {
            let start = &run.schedule.history().step(step).unfinished_start;
            if is_manual && (start.is_none() || is_cancelled) {
                steps.push(step.clone());
            }
        }
        for step in steps {
            self.end_attempt(journal, &step, None)?;
        }
        Ok(())
    }
}

/// Returns the changes of the version that the writer of `job` is reporting: those of its previous
/// version, followed by those of each attempt since.
pub(super) fn compose_version_changes(journal: &JournalWriter, job: &Job) -> Result<Changes> {
    let log = journal.change_log();
    let first_start = find_first_unreported_start(journal.run(), &job.step);
    let mut change_sets = log.list_step_changes(&job.step)?;
    change_sets.retain(|set| set.start_number >= Some(first_start));
    match &job.briefing_context.applied_changes {
        None => log.compose(&change_sets),
        Some(earlier) => log.compose_edits(Some(earlier), log.list_edits(&change_sets)?),
    }
}

/// Returns the number of the first start of `step` after its latest report.
fn find_first_unreported_start(run: &Run, step: &StepPath) -> u32 {
    let start_numbers = &run.schedule.history().step(step).start_numbers;
    let mut index = start_numbers.len();
    for entry in run.journal.iter().rev() {
        match &entry.event {
            _ if index == 0 => break,
            Event::Started { step: started, .. } if started == step => index -= 1,
            Event::Finished {
                step: finished,
                result: StepResult::Report(_),
                ..
            } if finished == step => break,
            _ => {}
        }
    }
    start_numbers.get(index).copied().unwrap_or(u32::MAX)
}
