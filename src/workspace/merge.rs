//! Three-way merges of recorded changes into the worktree, preserving all other edits.

use std::collections::{HashMap, HashSet};
use std::fs;

use super::Workspace;
use super::diff::{FileChange, TreeEntry};
use super::file_state::FileState;
use super::git::{path_from_bytes, run_git, split_nul_separated};
use crate::artifact::{Changes, TreeId};
use crate::error::{IoContext, Result};
use crate::journal::MergeSide;

/// The effect of [`Workspace::apply_changes`].
pub(crate) struct AppliedChanges {
    /// The snapshot afterwards.
    pub tree: TreeId,
    /// What changed in the worktree.
    pub edits: Vec<FileChange>,
    /// The restore point, if a file was overwritten or deleted.
    pub restore_point: Option<u32>,
}

impl Workspace {
    /// Applies `changes` to the worktree, resolving conflicts in favor of `side` if it is given.
    ///
    /// Saves a restore point for `operation` first. If any conflict remains, modifies nothing and
    /// returns `Ok(Err(paths))` with the conflicting files.
    pub(crate) fn apply_changes(
        &self,
        changes: &Changes,
        side: Option<MergeSide>,
        operation: &str,
    ) -> Result<Result<AppliedChanges, Vec<String>>> {
        let current_tree = self.take_snapshot()?;
        let listing = self.run_git(&["ls-tree", "-r", "-z", &current_tree.0])?;
        let current_entries = parse_tree_listing(&listing);
        let file_changes = self.diff_trees(&changes.before, &changes.after)?;
        let deleted_paths: HashSet<&[u8]> = file_changes
            .iter()
            .filter(|change| change.after.is_none())
            .map(|change| change.path.as_slice())
            .collect();

        let mut edits = Vec::new();
        let mut conflicts = Vec::new();
        for change in &file_changes {
            let path = change.path.as_slice();
            let current_entry = current_entries
                .get(path)
                .map(|entry| String::from_utf8_lossy(entry).replacen(" blob", "", 1));
            let is_obstructed = current_entry.is_none()
                && change.after.is_some()
                && self.is_path_obstructed(path, &deleted_paths)?;
            let merged_entry = if is_obstructed {
                None
            } else {
                self.merge_entry(&change.before, &current_entry, &change.after, side)?
            };
            let new_entry = match (merged_entry, side) {
                (Some(entry), _) => entry,
                (None, Some(MergeSide::Project)) => continue,
                // An obstruction is in no snapshot, so the user has not seen it as a side.
                (None, Some(MergeSide::Step)) if !is_obstructed => change.after.clone(),
                (None, _) => {
                    conflicts.push(change.path());
                    continue;
                }
            };
            if new_entry != current_entry {
                edits.push(FileChange {
                    path: change.path.clone(),
                    before: current_entry,
                    after: new_entry,
                });
            }
        }
        if !conflicts.is_empty() {
            return Ok(Err(conflicts));
        }
        let updates = edits
            .iter()
            .map(|edit| FileState::new(&edit.path, edit.after.clone()));
        let written = self.replace_files(updates.collect(), operation)?;
        let has_replaced_file = edits.iter().any(|edit| edit.before.is_some());
        Ok(Ok(AppliedChanges {
            tree: self.take_snapshot()?,
            edits,
            restore_point: written.restore_point.filter(|_| has_replaced_file),
        }))
    }

    /// Returns whether creating the file `path` would overwrite something other than
    /// `deleted_paths`: an existing file at, below or above that path.
    fn is_path_obstructed(&self, path: &[u8], deleted_paths: &HashSet<&[u8]>) -> Result<bool> {
        let metadata = self.find_metadata(path_from_bytes(path))?;
        if metadata.is_some_and(|metadata| !metadata.is_dir()) {
            return Ok(true);
        }
        let obstructions = self.list_obstructions(path)?;
        Ok(obstructions
            .iter()
            .any(|obstruction| !deleted_paths.contains(obstruction.as_slice())))
    }

    /// Merges the changes that `ours` and `theirs` made to the file `base`. Returns `None` if they
    /// conflict.
    ///
    /// In a text file, `side` resolves conflicting lines. `ours` is the project's side.
    pub(super) fn merge_entry(
        &self,
        base: &TreeEntry,
        ours: &TreeEntry,
        theirs: &TreeEntry,
        side: Option<MergeSide>,
    ) -> Result<Option<TreeEntry>> {
        if let Some(entry) = merge_trivially(base, ours, theirs) {
            return Ok(Some(entry.clone()));
        }
        let (Some(base), Some(ours), Some(theirs)) = (
            RegularFile::from_entry(base),
            RegularFile::from_entry(ours),
            RegularFile::from_entry(theirs),
        ) else {
            return Ok(None);
        };
        let directory = self.create_temporary_directory()?;
        let mut command = self.git_command(&["merge-file", "--quiet", "--stdout"]);
        if let Some(side) = side {
            command.arg(match side {
                MergeSide::Project => "--ours",
                MergeSide::Step => "--theirs",
            });
        }
        for (name, file) in [("ours", &ours), ("base", &base), ("theirs", &theirs)] {
            let path = directory.path().join(name);
            let Some(content) = self.read_blob(file.blob_id)? else {
                return Ok(None);
            };
            fs::write(&path, content).with_path("write", &path)?;
            command.arg(path);
        }
        // `git merge-file` fails on a conflict and on a binary file.
        let Ok(merged_content) = run_git(&mut command, &[]) else {
            return Ok(None);
        };
        let blob_id = self.write_blob(&merged_content)?;
        let mode = merge_trivially(&base.mode, &ours.mode, &theirs.mode).unwrap_or(&ours.mode);
        Ok(Some(Some(format!("{mode} {blob_id}"))))
    }
}

/// A tree entry that is neither a symbolic link nor a submodule.
pub(super) struct RegularFile<'a> {
    pub mode: &'a str,
    pub blob_id: &'a str,
}

impl<'a> RegularFile<'a> {
    pub(super) fn from_entry(entry: &'a TreeEntry) -> Option<Self> {
        match entry.as_ref()?.split_once(' ')? {
            (mode, blob_id) if mode.starts_with("100") => Some(Self { mode, blob_id }),
            _ => None,
        }
    }
}

/// Parses the output of `git ls-tree -z` into a map from each path to its `MODE TYPE OBJECT`.
fn parse_tree_listing(listing: &[u8]) -> HashMap<&[u8], &[u8]> {
    split_nul_separated(listing)
        .filter_map(|line| {
            let tab_index = line.iter().position(|byte| *byte == b'\t')?;
            Some((&line[tab_index + 1..], &line[..tab_index]))
        })
        .collect()
}

/// Returns the result of a merge in which at most one side differs from `base`, or both are equal.
pub(super) fn merge_trivially<'a, T: PartialEq>(
    base: &T,
    ours: &'a T,
    theirs: &'a T,
) -> Option<&'a T> {
    if ours == base {
        Some(theirs)
    } else if theirs == base || theirs == ours {
        Some(ours)
    } else {
        None
    }
}
