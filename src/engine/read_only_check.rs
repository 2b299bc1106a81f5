//! Handling of files that changed while a step with read-only access was running.

use std::path::PathBuf;

use super::run_state::Run;
use crate::artifact::report::FLOW_BLOCKER_PREFIX;
use crate::execute::{ExecutionRequest, ExecutionResponse, ExecutionResult};
use crate::journal::Event;
use crate::text;
use crate::workflow::StepPath;

/// The kinds of other steps that ran at the same time as a step.
#[derive(Default)]
struct ConcurrentSteps {
    has_commands: bool,
    has_agents: bool,
}

/// Updates `response` according to who can have modified its `modified_files`.
///
/// - If the step could not write and the change has another explanation, nothing changes.
/// - Otherwise its report gets a blocker, so that the user decides. The report is never dropped,
///   because the user may have saved a file while the agent worked.
/// - If it has no report and no other step can have made the change, the step fails.
pub(super) fn enforce_read_only_access(
    run: &Run,
    request: &ExecutionRequest,
    response: &mut ExecutionResponse,
) {
    if response.modified_files.is_empty() {
        return;
    }
    let is_remote = request.transferred_tree.is_some();
    // A remote step has its own copy of the files.
    let concurrent_steps = if is_remote {
        ConcurrentSteps::default()
    } else {
        find_concurrent_steps(run, &request.job.step)
    };
    let has_other_cause = concurrent_steps.has_commands
        || are_configuration_files(run, request, &response.modified_files);
    if response.was_write_protected && has_other_cause {
        return;
    }

    let root = &request.context.layout.working_directory;
    let relative_paths = response
        .modified_files
        .iter()
        .map(|path| path.strip_prefix(root).unwrap_or(path).display());
    let files = text::format_list(relative_paths, 8);

    let is_suspected =
        !response.was_write_protected && !has_other_cause && !concurrent_steps.has_agents;
    let explanation = if is_remote {
        "and the changes were not applied to the project"
    } else if is_suspected {
        "by its agent unless you changed them, and were not reverted"
    } else {
        "and the source of the change is unknown"
    };
    let message =
        format!("files changed while this read-only step was running, {explanation}: {files}");
    match &mut response.result {
        Ok(ExecutionResult::Report(report, _)) => {
            report
                .blockers
                .push(format!("{FLOW_BLOCKER_PREFIX}{message}"));
        }
        Ok(ExecutionResult::Failure(reason)) if is_suspected => {
            *reason = format!("{reason}; {message}");
        }
        result if is_suspected => *result = Ok(ExecutionResult::Failure(message)),
        _ => {}
    }
}

/// Returns whether all `paths` are workflow files or flow's configuration file, which users
/// commonly save during a run.
fn are_configuration_files(run: &Run, request: &ExecutionRequest, paths: &[PathBuf]) -> bool {
    let sources = &run.sources;
    let workflow_files: Vec<PathBuf> = sources
        .disk_file_names()
        .filter_map(|name| sources.base_directory.join(name).canonicalize().ok())
        .collect();
    let config_file = request.context.layout.config_file();
    paths
        .iter()
        .all(|path| workflow_files.contains(path) || *path == config_file)
}

/// Classifies the other steps that have been running at any time since `step` last started.
fn find_concurrent_steps(run: &Run, step: &StepPath) -> ConcurrentSteps {
    let mut other_steps: Vec<&StepPath> = run.schedule.history().running_steps().collect();
    for entry in run.journal.iter().rev() {
        match &entry.event {
            Event::Started { step: started, .. } if started == step => break,
            Event::Finished { step: ended, .. } | Event::Interrupted { step: ended, .. } => {
                other_steps.push(ended);
            }
            _ => {}
        }
    }
    let plan = run.schedule.plan();
    let mut concurrent_steps = ConcurrentSteps::default();
    for other_step in other_steps.into_iter().filter(|other| *other != step) {
        let is_command = plan
            .find_step_by_path(other_step)
            .is_some_and(|step_id| plan[step_id].as_run().is_some());
        concurrent_steps.has_commands |= is_command;
        concurrent_steps.has_agents |= !is_command;
    }
    concurrent_steps
}
