//! Completes the log of a run from store format 2 that has a branch.
//!
//! flow 0.1 recorded only the changes of writers, and committed the whole worktree.

use std::collections::{HashMap, HashSet};

use super::ChangeLog;
use crate::artifact::TreeId;
use crate::engine::branch_state;
use crate::engine::run_state::Run;
use crate::error::Result;
use crate::journal::{Event, RunOutcome};
use crate::store::{ChangeKind, ChangeSet, ChangeStatus};
use crate::workflow::StepPath;
use crate::workspace::{Branch, FileChange};

/// What the import of one run adds to the log.
pub(super) struct ImportedChanges {
    /// The change sets up to the run's base, in order.
    pub change_sets: Vec<ChangeSet>,
    /// A change set that follows the base, and that no gate has presented.
    pub external_set: Option<ChangeSet>,
    /// The snapshot after all of those.
    pub tree: Option<TreeId>,
}

impl ChangeLog<'_> {
    /// Adds to `imported` what the run's commands may have changed in the worktree of `branch`.
    /// `tree_index` is the index of the journal entry that has `imported.tree`.
    ///
    /// The user may have made those changes too, so they are unattributed. They are also accepted,
    /// because they must not reopen a gate that has passed.
    pub(super) fn add_command_changes(
        &self,
        branch: &Branch,
        imported: &mut ImportedChanges,
        tree_index: Option<usize>,
    ) -> Result<()> {
        let run = self.run;
        let Some((command_index, command)) = find_last_command(run) else {
            return Ok(());
        };
        let build_command_set = |edits: Vec<FileChange>| -> Result<Option<ChangeSet>> {
            if edits.is_empty() {
                return Ok(None);
            }
            Ok(Some(ChangeSet {
                run_id: Some(run.id()),
                step: Some(command.clone()),
                status: ChangeStatus::Accepted,
                ..self.build_change_set(ChangeKind::Unattributed, edits)?
            }))
        };
        let current_tree = match &imported.tree {
            Some(tree) if tree_index > Some(command_index) => tree.clone(),
            _ => self.workspace.take_snapshot()?,
        };
        let last_tree = imported.tree.replace(current_tree.clone());
        let last_tree = last_tree.as_ref().unwrap_or(&current_tree);

        let writer_sets = std::mem::take(&mut imported.change_sets);
        let mut presented_files = HashSet::new();
        for set in &writer_sets {
            if set.is_gated && set.is_unapproved() {
                presented_files.extend(set.changes.files.clone());
            }
        }
        let recorded: Vec<_> = writer_sets.iter().map(|set| &set.changes).collect();
        let edit_lists = self.workspace.list_unlogged_edits(
            branch,
            get_base_commit(run),
            &recorded,
            last_tree,
        )?;
        let mut writer_sets = writer_sets.into_iter();
        for edits in edit_lists {
            imported.change_sets.extend(build_command_set(edits)?);
            imported.change_sets.extend(writer_sets.next());
        }

        // A later change to a file that awaits approval must be presented at its gate.
        let (external_edits, command_edits): (Vec<_>, Vec<_>) = self
            .workspace
            .list_edits(last_tree, &current_tree)?
            .into_iter()
            .partition(|edit| presented_files.contains(&self.format_path(edit)));
        imported
            .change_sets
            .extend(build_command_set(command_edits)?);
        if !external_edits.is_empty() {
            let set = self.build_change_set(ChangeKind::External, external_edits)?;
            imported.external_set = Some(set);
        }
        Ok(())
    }

    /// Records as those of steps the commits on `branch` that were made while a step was running.
    pub(super) fn import_own_commits(&self, branch: &Branch) -> Result<()> {
        let periods = list_running_periods(self.run);
        let mut moves = Vec::new();
        for (head_move, time) in branch.list_commits(get_base_commit(self.run))? {
            if periods
                .iter()
                .any(|(start, end)| (*start..=*end).contains(&time))
            {
                moves.push(head_move);
            }
        }
        branch_state::append_own_commits(self.run, &moves)
    }
}

fn get_base_commit(run: &Run) -> &str {
    run.parameters.base_commit.as_deref().unwrap_or("HEAD")
}

/// Returns the index in the journal of the last start of a command, and its step.
fn find_last_command(run: &Run) -> Option<(usize, &StepPath)> {
    let mut entries = run.journal.iter().enumerate().rev();
    entries.find_map(|(index, entry)| match &entry.event {
        Event::Started { step, start } if start.agent.is_none() && !start.manual => {
            Some((index, step))
        }
        _ => None,
    })
}

/// Returns the first and the last Unix second of each start of a step since `run` was last done.
fn list_running_periods(run: &Run) -> Vec<(i64, i64)> {
    let mut periods = Vec::new();
    let mut start_times = HashMap::new();
    for entry in &run.journal {
        let time = entry.recorded_at.as_second();
        match &entry.event {
            Event::Started { step, .. } => {
                start_times.insert(step, time);
            }
            Event::Finished { step, .. } | Event::Interrupted { step, .. } => {
                periods.extend(start_times.remove(step).map(|start| (start, time)));
            }
            Event::Ended {
                outcome: RunOutcome::Done,
                ..
            } => periods.clear(),
            _ => {}
        }
    }
    periods.extend(start_times.into_values().map(|start| (start, i64::MAX)));
    periods
}
