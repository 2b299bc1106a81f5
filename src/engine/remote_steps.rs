//! The saved requests of steps that were sent to a queue.
//!
//! A remote step outlives the process that started it. The next lock owner loads the saved request
//! and reattaches to the step, instead of starting it again.

use std::sync::Arc;
use std::{fs, io};

use super::journal_writer::JournalWriter;
use crate::error::{IoContext, Result};
use crate::execute::ExecutionRequest;
use crate::paths::StepFile;
use crate::workflow::StepPath;

/// Saves `request` for the process that holds the run lock when the worker responds.
pub(super) fn save_request(request: &ExecutionRequest) -> Result<()> {
    let path = request.step_file_path(StepFile::Request);
    serde_json::to_vec(request)
        .map_err(io::Error::from)
        .and_then(|json| fs::write(&path, json))
        .with_path("write", &path)
}

/// Loads the request of the latest start of `step`, with the run's current execution context.
///
/// Returns `None` if the file is missing or invalid.
pub(super) fn load_request(journal: &JournalWriter, step: &StepPath) -> Option<ExecutionRequest> {
    let run = journal.run();
    let start_number = run.last_start_number(step);
    let path = run
        .layout()
        .step_file(run.id(), start_number, StepFile::Request);
    let mut request: ExecutionRequest = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    request.context = Arc::clone(journal.context());
    Some(request)
}
