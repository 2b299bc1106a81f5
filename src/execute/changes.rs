//! The file changes of an isolated or remote step, which are measured in its own copy of the
//! project. The engine's change log measures those of other steps.

use std::path::Path;

use super::{ExecutionRequest, ExecutionResponse, ExecutionResult};
use crate::artifact::TreeId;
use crate::error::Result;
use crate::workspace::{FileChange, Workspace};

/// Takes a snapshot of the worktree, and adds it and the step's file changes to `response`.
/// `report_file`, from which a user submitted the report, is not one of them.
pub(super) fn record_file_changes(
    request: &ExecutionRequest,
    mut response: ExecutionResponse,
    report_file: Option<&Path>,
) -> Result<ExecutionResponse> {
    let workspace = Workspace::new(&request.context.layout);
    let tree = workspace.take_snapshot()?;
    if let Ok(ExecutionResult::Report(_, report_changes)) = &mut response.result
        && let Some(base_tree) = &request.base_tree
    {
        let edits = list_agent_edits(
            request,
            &workspace,
            (base_tree.clone(), tree.clone()),
            report_file,
        )?;
        response.unmerged_changes = Some(workspace.compose_changes(None, edits.clone())?);
        // A revision's changes accumulate on those of the earlier versions that are still applied.
        let applied_changes = request.job.briefing_context.applied_changes.as_ref();
        let mut changes = workspace.compose_changes(applied_changes, edits)?;
        let secrets = request.secrets();
        for file_name in &mut changes.files {
            *file_name = secrets.mask(file_name);
        }
        *report_changes = Some(changes);
    }
    // The files that a command writes on a worker must reach the project, as they would locally.
    if let Ok(ExecutionResult::Command(_)) = &response.result
        && let Some(transferred_tree) = &request.transferred_tree
    {
        let edits = workspace.list_edits(transferred_tree, &tree)?;
        if !edits.is_empty() {
            response.unmerged_changes = Some(workspace.compose_changes(None, edits)?);
        }
    }
    response.tree = Some(tree);
    Ok(response)
}

/// Returns the edits of the step's unfinished earlier starts and of `current_start`, which is a
/// `(before, after)` pair of snapshots, without `report_file`.
fn list_agent_edits(
    request: &ExecutionRequest,
    workspace: &Workspace,
    current_start: (TreeId, TreeId),
    report_file: Option<&Path>,
) -> Result<Vec<FileChange>> {
    let starts = request.job.partial_changes.iter().chain([&current_start]);
    let mut edits = workspace.list_attempt_edits(starts)?;
    if let Some(report_file) = report_file {
        let root = &request.context.layout.working_directory;
        edits.retain(|edit| root.join(edit.path()) != report_file);
    }
    Ok(edits)
}
