//! Derived views of a run: its events, its timeline and its diagram.

use super::Project;
use crate::diagram::Diagram;
use crate::error::Result;
use crate::events::{PublicEvent, Span, Timeline};

/// The diagram of a run, with the state of each step.
#[derive(Debug)]
pub struct RunDiagram {
    /// The diagram.
    pub diagram: Diagram,
    /// The number of steps in the run's plan.
    pub step_count: usize,
}

impl Project {
    /// Returns at most `limit` events of `run` whose sequence number is greater than `after`.
    pub fn list_events(&self, run: u32, after: usize, limit: usize) -> Result<Vec<PublicEvent>> {
        let run = self.load_run(Some(run))?;
        let entries = run.journal.iter().enumerate().skip(after).take(limit);
        Ok(entries
            .map(|(index, entry)| PublicEvent::from_entry(&run, index + 1, entry))
            .collect())
    }

    /// Returns a span for each start of a step of `run`, and for each of its pending actions.
    pub fn load_timeline(&self, run: u32) -> Result<Vec<Span>> {
        let store = self.open_store()?;
        let row = self.find_run_row(&store, Some(run))?;
        Ok(Timeline::from_journal(&store.load_journal(row.id)?).spans)
    }

    /// Returns the diagram of `run`, or of the last active run.
    pub fn build_run_diagram(&self, run: Option<u32>) -> Result<RunDiagram> {
        let schedule = self.load_run(run)?.schedule;
        Ok(RunDiagram {
            diagram: Diagram::from_schedule(&schedule),
            step_count: schedule.plan().steps().count(),
        })
    }
}
