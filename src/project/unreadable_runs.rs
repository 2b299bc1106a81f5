//! Cancels a run whose journal or parameters cannot be read, so that it does not stay open.

use super::Project;
use super::error::ProjectError;
use super::owner_client::OwnerClient;
use crate::engine::{DecisionRequest, DecisionResponse, Run, RunParameters};
use crate::error::{IoContext, Result};
use crate::journal::{Event, RunOutcome, Witness};
use crate::process::ProcessRegistry;
use crate::schedule::{Decision, format_cancelled_run};
use crate::store::{JournalEntry, RunLock, Store};

/// The result of [`Project::cancel_unreadable_run`].
#[derive(Debug, Clone)]
pub struct UnreadableRun {
    /// The run's ID.
    pub id: u32,
    /// The reason why it cannot be read.
    pub cause: String,
}

impl Project {
    /// Cancels the run that a request on `run` refers to, if it cannot be read. Otherwise does
    /// nothing, and returns `None`.
    ///
    /// The run's remaining processes are killed. Its files stay, and its `finally` steps do not run.
    pub fn cancel_unreadable_run(
        &self,
        run: Option<u32>,
        by: &Witness,
    ) -> Result<Option<UnreadableRun>> {
        let Some(store) = Store::open(&self.layout)? else {
            return Ok(None);
        };
        let Ok([row]) = <[_; 1]>::try_from(self.list_candidate_runs(&store, run)?) else {
            return Ok(None);
        };
        let (id, outcome) = (row.id, row.outcome);
        let Err(cause) = Run::load(&store, row, None) else {
            return Ok(None);
        };
        match outcome {
            Some(RunOutcome::Done) => return Ok(None),
            Some(RunOutcome::Cancelled) => {
                return Err(ProjectError::RunCancelled { run: id }.into());
            }
            _ => {}
        }
        self.check_caller(Decision::Cancel.command_name(), by)?;
        match RunLock::try_acquire(&self.layout, id)? {
            Some(lock) => self.end_unreadable_run(&store, &lock, by)?,
            // The lock owner read the run before it became unreadable.
            None => {
                let request = DecisionRequest {
                    decision: Decision::Cancel,
                    by: by.clone(),
                };
                let response = OwnerClient::new(self, store, id).send_request(&request)?;
                if let DecisionResponse::Rejected(error) = response {
                    return Err(error.into());
                }
            }
        }
        let cause = cause.to_string();
        Ok(Some(UnreadableRun { id, cause }))
    }

    /// Kills the processes of the run of `lock`, and appends its cancellation without a replay.
    fn end_unreadable_run(&self, store: &Store, lock: &RunLock, by: &Witness) -> Result<()> {
        let directory = self.layout.run_directory(lock.run_id);
        match store.load_run_parameters::<RunParameters>(lock.run_id) {
            Ok(parameters) => {
                ProcessRegistry::kill_remaining_processes(&directory, &parameters.run_nonce)
            }
            Err(_) => ProcessRegistry::kill_registered_groups(&directory),
        }
        ProcessRegistry::clear(&directory).with_path("write in", &directory)?;
        let event = Event::Ended {
            outcome: RunOutcome::Cancelled,
            reason: format_cancelled_run(by),
        };
        let transaction = store.begin_transaction(true)?;
        let entry = JournalEntry::new(event, &store.load_secrets());
        store.insert_events(lock.run_id, &[entry])?;
        transaction.commit()
    }
}
