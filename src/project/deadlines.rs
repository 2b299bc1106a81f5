//! Enforces the deadlines of runs that have no lock owner.

use jiff::Timestamp;

use super::Project;
use crate::engine::{Engine, Run};
use crate::error::Result;
use crate::store::{RunLock, Store};

impl Project {
    /// Returns the ID and the next deadline of each open run that has one and has no lock owner.
    pub fn list_unowned_deadlines(&self) -> Result<Vec<(u32, Timestamp)>> {
        let Some(store) = Store::open(&self.layout)? else {
            return Ok(Vec::new());
        };
        let mut deadlines = Vec::new();
        for row in store.list_open_runs()? {
            if RunLock::find_owner_pid(&self.layout, row.id).is_some() {
                continue;
            }
            // An unreadable run must not suspend the deadlines of the others.
            if let Ok(run) = Run::load(&store, row, None)
                && let Some(deadline) = run.next_deadline()
            {
                deadlines.push((run.id(), deadline));
            }
        }
        Ok(deadlines)
    }

    /// Records the reminders, the retry and the cancellation that are due in `run`, unless another
    /// process owns it. Returns the engine if the run has a retried step or `finally` steps to run.
    pub fn enforce_run_deadlines(&self, run: u32) -> Result<Option<Box<Engine>>> {
        let run = self.load_run(Some(run))?;
        let Some(lock) = RunLock::try_acquire(&self.layout, run.id())? else {
            return Ok(None);
        };
        let mut engine = self.take_over_run(&self.open_store()?, lock, Some(run))?;
        let must_continue = engine.enforce_deadlines()?;
        Ok(if must_continue { Some(engine) } else { None })
    }
}
