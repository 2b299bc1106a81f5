//! Access to internals for the integration tests and benchmarks in this repository.

use crate::error::Result;
use crate::journal::Event;
use crate::paths::Layout;
use crate::project::Project;
pub use crate::store::FORMAT_VERSION as STORE_FORMAT_VERSION;
use crate::store::Store;
pub use crate::workspace::write_file;

/// Creates the store of the project that has `layout`, without starting a run.
pub fn create_store(layout: &Layout) -> Result<()> {
    Store::create(layout)?;
    Ok(())
}

/// Replays the run `run_id`, and returns the events of its journal.
pub fn load_journal_events(project: &Project, run_id: u32) -> Result<Vec<Event>> {
    let journal = project.load_run(Some(run_id))?.journal;
    Ok(journal.into_iter().map(|entry| entry.event).collect())
}
