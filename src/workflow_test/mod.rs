//! Workflow tests (`flow test`).
//!
//! A test runs a workflow on the real engine in a temporary project, with scripted reports, command
//! results and decisions. It calls no agent and runs none of the workflow's commands.

mod assertions;
mod coverage;
mod error;
mod file;
mod record;
mod runner;

use std::path::Path;

pub use coverage::BranchCoverage;
use error::TestError;
pub(crate) use file::TestFile;
pub use record::record_run;
pub use runner::TestResult;
use runner::TestRunner;

use crate::document::{self, Source};
use crate::error::Result;
use crate::text;

/// The suffix of a test file's name.
pub const TEST_FILE_SUFFIX: &str = ".test.yaml";

/// Loads and validates the test file `name`, which is relative to `base_directory`.
pub(crate) fn load_test_file(name: &str, base_directory: &Path) -> Result<TestFile> {
    let source = Source::load(name, &base_directory.join(name))?;
    let file = document::parse_strict::<TestFile>(&source)?.value;
    if file.tests.is_empty() {
        let file = name.to_owned();
        return Err(TestError::NoTests { file }.into());
    }
    // `after` must name an earlier test, which rules out cycles.
    for (index, (test_name, test)) in file.tests.iter().enumerate() {
        let earlier_names = || file.tests.keys().take(index).map(String::as_str);
        if let Some(after) = &test.after
            && !earlier_names().any(|earlier| earlier == after)
        {
            return Err(TestError::UnknownPredecessor {
                file: name.to_owned(),
                test: test_name.clone(),
                after: after.clone(),
                suggestion: text::format_suggestion(after, earlier_names()),
            }
            .into());
        }
    }
    Ok(file)
}

/// Runs the tests in the file `name`, which is relative to `base_directory`. Passes each result to
/// `on_result`, and adds the branches that the tests take to `coverage`.
pub fn run_test_file(
    name: &str,
    base_directory: &Path,
    coverage: &mut BranchCoverage,
    on_result: &mut dyn FnMut(TestResult),
) -> Result<()> {
    let file = load_test_file(name, base_directory)?;
    TestRunner::new(&file, name, base_directory).run_all(coverage, on_result)
}
