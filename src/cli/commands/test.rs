//! `flow test`.

use flow::text::format_count;
use flow::workflow_test::{self, BranchCoverage, TEST_FILE_SUFFIX, TestResult};
use flow::{Error, Result};
use serde_json::json;

use crate::cli::args::FormatArgs;
use crate::cli::exit::Exit;
use crate::cli::output::{Styler, print_json, print_stdout};
use crate::frontend::Context;

const STYLER: Styler = Styler::Stdout;
/// Glob patterns, without the suffix, of the test files that run when none is named.
const DEFAULT_TEST_PATTERNS: [&str; 3] = ["*", "tests/*", "workflows/**/*"];

pub fn run_workflow_tests(
    context: &Context,
    paths: &[String],
    requires_all_branches: bool,
    format: FormatArgs,
) -> Result<Exit> {
    let mut coverage = BranchCoverage::default();
    let mut results = Vec::new();
    for file in find_test_files(context, paths)? {
        workflow_test::run_test_file(&file, &context.cwd, &mut coverage, &mut |result| {
            if !format.json {
                let _ = print_stdout(&render_test_result(&result));
            }
            results.push(result);
        })?;
    }
    let passed_count = results
        .iter()
        .filter(|result| result.failures.is_empty())
        .count();
    let branch_count = coverage.branch_count();
    let uncovered = coverage.list_uncovered();
    if format.json {
        print_json(&json!({ "tests": results, "branches": branch_count, "untaken": uncovered }))?;
    } else {
        print_stdout(&format!(
            "\n{passed_count} of {} passed. Branches taken: {} of {branch_count}.\n",
            format_count(results.len(), "test"),
            branch_count - uncovered.len()
        ))?;
        for branch in &uncovered {
            print_stdout(&format!("  {}\n", STYLER.plain(branch)))?;
        }
    }
    if passed_count < results.len() || (requires_all_branches && !uncovered.is_empty()) {
        return Ok(Exit::Failed);
    }
    Ok(Exit::Success)
}

pub fn print_run_as_test(context: &Context) -> Result<()> {
    print_stdout(&workflow_test::record_run(
        &context.project,
        context.run_id,
        &context.cwd,
    )?)
}

fn render_test_result(result: &TestResult) -> String {
    let symbol = if result.failures.is_empty() {
        STYLER.success("✓")
    } else {
        STYLER.error("✗")
    };
    let mut text = format!(
        "{symbol} {}\n",
        STYLER.plain(&format!("{}: {}", result.file, result.test))
    );
    for failure in &result.failures {
        text.push_str(&format!("    {}\n", STYLER.plain(failure)));
    }
    text
}

/// Returns the files in `paths`, replacing each directory with the test files under it.
fn find_test_files(context: &Context, paths: &[String]) -> Result<Vec<String>> {
    let mut files = Vec::new();
    if paths.is_empty() {
        files.extend(DEFAULT_TEST_PATTERNS.into_iter().flat_map(glob_test_files));
    }
    for path in paths {
        if context.cwd.join(path).is_dir() {
            let directory = glob::Pattern::escape(path.trim_end_matches('/'));
            files.extend(glob_test_files(&format!("{directory}/**/*")));
        } else {
            files.push(path.clone());
        }
    }
    if files.is_empty() {
        return Err(Error::not_found(format!(
            "no tests were found: a test file's name ends in {TEST_FILE_SUFFIX}"
        )));
    }
    Ok(files)
}

fn glob_test_files(pattern: &str) -> Vec<String> {
    let Ok(paths) = glob::glob(&format!("{pattern}{TEST_FILE_SUFFIX}")) else {
        return Vec::new();
    };
    paths
        .flatten()
        .map(|path| path.to_string_lossy().into_owned())
        .collect()
}
