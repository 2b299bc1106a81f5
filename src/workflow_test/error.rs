//! Errors in test files, and in recording a run as a test.

use crate::error::Error;
use crate::workflow::StepPath;

/// An error that prevents the tests of a file from running.
#[derive(Debug, thiserror::Error)]
pub(super) enum TestError {
    #[error("{file} has no tests")]
    NoTests { file: String },
    #[error(
        "{file}: `after` of test `{test}` names `{after}`, which is no earlier test; {suggestion}"
    )]
    UnknownPredecessor {
        file: String,
        test: String,
        after: String,
        suggestion: String,
    },
    #[error("{file}: invalid path `{path}` in `files`: expected a relative path with no `..`")]
    InvalidPath { file: String, path: String },
    #[error("{file}: workflow {workflow} not found")]
    WorkflowNotFound { file: String, workflow: String },
    #[error("a decision for {step} must have either `reject` or `answer`")]
    InvalidDecision { step: StepPath },
}

impl From<TestError> for Error {
    fn from(error: TestError) -> Self {
        match error {
            TestError::WorkflowNotFound { .. } => Self::not_found(error),
            _ => Self::invalid_input(error),
        }
    }
}

/// The reason why a run cannot be recorded as a test.
#[derive(Debug, thiserror::Error)]
pub(super) enum RecordError {
    #[error("run {run} has not ended")]
    Unfinished { run: u32 },
    #[error("run {run} was cancelled; only a run that is done or has failed can be saved")]
    Cancelled { run: u32 },
    #[error("run {run} has no workflow file to test")]
    GeneratedWorkflow { run: u32 },
    #[error("a test cannot replay this run, in which {step} was interrupted")]
    Interrupted { step: StepPath },
    #[error("a test cannot replay this run, which was reopened after it had ended")]
    Reopened,
    #[error("a test cannot replay this run, in which the user {decision}")]
    UnsupportedDecision { decision: String },
    #[error(
        "replayed as a test, run {run} has a different result: {failure}. It may depend on an \
         earlier run's artifacts or on steps that ran in parallel, or the workflow has changed"
    )]
    Diverged { run: u32, failure: String },
}

impl From<RecordError> for Error {
    fn from(error: RecordError) -> Self {
        Self::conflict(error)
    }
}
