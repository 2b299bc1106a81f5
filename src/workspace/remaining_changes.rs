//! Determines which recorded changes still have an effect after later ones.

use std::collections::{BTreeMap, HashSet};

use super::Workspace;
use super::diff::{FileChange, TreeEntry};
use super::git::{path_from_bytes, run_git, split_nul_separated};
use crate::artifact::{Changes, TreeId};
use crate::error::Result;

impl FileChange {
    /// Returns one change for each path of `changes`, from its first `before` to its last `after`.
    /// A file that is back in its original state is omitted.
    pub(crate) fn squash(changes: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut changes_by_path = BTreeMap::<Vec<u8>, Self>::new();
        for change in changes {
            changes_by_path
                .entry(change.path.clone())
                .and_modify(|first| first.after.clone_from(&change.after))
                .or_insert(change);
        }
        let changes = changes_by_path.into_values();
        changes
            .filter(|change| change.before != change.after)
            .collect()
    }

    /// Returns the paths of `changes`, except those whose changes cancel each other.
    ///
    /// Unlike [`Self::squash`], it allows for changes by others in between.
    pub(crate) fn list_effective_paths(changes: &[Self]) -> HashSet<String> {
        let mut paths: HashSet<String> = Self::squash(changes.to_vec())
            .iter()
            .map(Self::path)
            .collect();
        let mut entries = BTreeMap::new();
        for change in changes {
            let previous = entries.insert(&change.path, &change.after);
            if previous.is_some_and(|previous| *previous != change.before) {
                paths.insert(change.path());
            }
        }
        paths
    }

    /// Returns whether this change deletes the file.
    pub(crate) fn is_deletion(&self) -> bool {
        self.after.is_none()
    }

    /// Returns whether this change creates a file with the content of the file that `deletion`
    /// deletes.
    pub(crate) fn is_rename_of(&self, deletion: &Self) -> bool {
        self.before.is_none() && deletion.after.is_none() && self.after == deletion.before
    }

    /// Moves this change to the new path of its file, if `edits` rename that file.
    pub(crate) fn follow_rename(&mut self, edits: &[Self]) {
        if let Some(deletion) = edits.iter().find(|edit| edit.path == self.path)
            && let Some(target) = edits.iter().find(|edit| edit.is_rename_of(deletion))
        {
            self.path.clone_from(&target.path);
        }
    }
}

impl Workspace {
    /// Returns the files of `changes` in which the snapshot `current` contains any part of them.
    pub(crate) fn list_remaining_changes(
        &self,
        changes: &Changes,
        current: &TreeId,
    ) -> Result<Vec<FileChange>> {
        let mut remaining = Vec::new();
        let file_changes = self.diff_trees(&changes.before, &changes.after)?;
        // Bounds the length of the command line.
        for chunk in file_changes.chunks(200) {
            let mut command = self.git_command(&["--literal-pathspecs", "ls-tree", "-z"]);
            command.args(["--full-tree", &current.0, "--"]);
            command.args(chunk.iter().map(|change| path_from_bytes(&change.path)));
            let listing = run_git(&mut command, &[])?;
            let entries = parse_file_entries(&listing);
            for change in chunk {
                let current_entry = entries.get(change.path.as_slice()).cloned();
                if self.is_change_present(change, &current_entry)? {
                    remaining.push(change.clone());
                }
            }
        }
        Ok(remaining)
    }

    /// Returns whether the entry `current` contains any part of `change`.
    pub(super) fn is_change_present(
        &self,
        change: &FileChange,
        current: &TreeEntry,
    ) -> Result<bool> {
        if let Some(reverted) = self.merge_entry(&change.after, current, &change.before, None)? {
            return Ok(reverted != *current);
        }
        // Later edits overlap the change, so compare lines.
        if current.is_none() || change.after.is_none() {
            return Ok(false);
        }
        let before = self.read_entry(&change.before)?;
        let after = self.read_entry(&change.after)?;
        let current = self.read_entry(current)?;
        let (before, after, current) = (
            split_lines(&before),
            split_lines(&after),
            split_lines(&current),
        );
        let mut added_lines = after.difference(&before).peekable();
        Ok(added_lines.peek().is_none() || added_lines.any(|line| current.contains(line)))
    }

    /// Returns the content of `entry`, which is empty if it is absent or unrecorded.
    pub(super) fn read_entry(&self, entry: &TreeEntry) -> Result<Vec<u8>> {
        match entry.as_ref().and_then(|entry| entry.split_once(' ')) {
            Some((_, blob_id)) => Ok(self.read_blob(blob_id)?.unwrap_or_default()),
            None => Ok(Vec::new()),
        }
    }
}

fn split_lines(content: &[u8]) -> HashSet<&[u8]> {
    content.split(|byte| *byte == b'\n').collect()
}

/// Parses the output of `git ls-tree -z` into a map from each file to its `MODE OBJECT`.
fn parse_file_entries(listing: &[u8]) -> BTreeMap<&[u8], String> {
    let mut entries = BTreeMap::new();
    for line in split_nul_separated(listing) {
        let Some(tab_index) = line.iter().position(|byte| *byte == b'\t') else {
            continue;
        };
        let header = String::from_utf8_lossy(&line[..tab_index]);
        if let [mode, kind, object_id] = header.split(' ').collect::<Vec<_>>()[..]
            && kind != "tree"
        {
            entries.insert(&line[tab_index + 1..], format!("{mode} {object_id}"));
        }
    }
    entries
}
