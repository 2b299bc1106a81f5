//! Compares the result of the commits on a run's branch with the change log.
//!
//! The check uses sets of lines, and shares no merge with the code that plans the commits.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::Workspace;
use super::commit_index::CommitIndex;
use super::commit_plan::{Disposition, FileEdit};
use super::diff::TreeEntry;
use super::error::CommitError;
use super::git::{path_from_bytes, run_git_for_text};
use super::own_commits::{OwnCommits, find_committed_entry};
use super::revisions::{GITLINK_MODE, build_git_command, list_tree_entries};
use super::unseen_content::Lines;
use crate::error::Result;

/// The commits of a run's branch, before the branch moves.
pub(super) struct BranchCheck<'a> {
    pub workspace: &'a Workspace,
    pub index: &'a CommitIndex<'a>,
    pub root: &'a Path,
    pub own_commits: &'a OwnCommits<'a>,
    /// The commit at which the run started.
    pub base_commit: &'a str,
    /// The last commit that existed before flow committed.
    pub parent: &'a str,
}

impl BranchCheck<'_> {
    /// Fails unless the difference from the base to `commit` consists of the edits that must be
    /// committed and of the commits that no step made. `edits_by_path` has the logged edits, by path
    /// relative to the worktree's root. `untracked_paths` are removed from the branch on purpose.
    pub(super) fn verify_commit(
        &self,
        commit: &str,
        edits_by_path: &BTreeMap<Vec<u8>, &[FileEdit]>,
        untracked_paths: &BTreeMap<Vec<u8>, usize>,
    ) -> Result<()> {
        // The base commit may have been pruned after a rebase.
        let Ok(base_entries) = list_tree_entries(self.root, self.base_commit) else {
            return Ok(());
        };
        let entries = list_tree_entries(self.root, commit)?;
        // Only a commit that no step made can have changed any other path.
        let mut paths: BTreeSet<&[u8]> = self.own_commits.paths().collect();
        paths.extend(edits_by_path.keys().map(Vec::as_slice));
        paths.retain(|path| entries.contains_key(*path) || !untracked_paths.contains_key(*path));
        let mut files = Vec::new();
        for path in paths {
            let is_in_gitlink = path_from_bytes(path).ancestors().any(|ancestor| {
                let key = ancestor.as_os_str().as_encoded_bytes();
                let mut found = [&entries, &base_entries]
                    .into_iter()
                    .filter_map(|entries| entries.get(key));
                found.any(|entry| entry.starts_with(GITLINK_MODE))
            });
            let edits = edits_by_path.get(path).copied().unwrap_or_default();
            let [base, entry] = [&base_entries, &entries].map(|entries| entries.get(path).cloned());
            if !is_in_gitlink && !self.is_file_expected(path, &base, &entry, edits)? {
                files.push(String::from_utf8_lossy(path).into_owned());
            }
        }
        if files.is_empty() {
            return Ok(());
        }
        Err(CommitError::UnexpectedContent { files }.into())
    }

    /// Returns whether `edits` and the commits of others explain the change of `path` from the
    /// committed entry `base` to the committed `entry`.
    fn is_file_expected(
        &self,
        path: &[u8],
        base: &TreeEntry,
        entry: &TreeEntry,
        edits: &[FileEdit],
    ) -> Result<bool> {
        let workspace = self.workspace;
        let is_included = |edit: &&FileEdit| {
            matches!(edit.disposition, Disposition::Commit(_) | Disposition::Undo)
        };
        if base == entry && !edits.iter().any(|edit| is_included(&edit)) {
            return Ok(true);
        }
        // A filter need not be reversible, so the logged content is preferred.
        let find_logged = |committed: &TreeEntry| -> Result<Option<&TreeEntry>> {
            let logged = edits
                .iter()
                .rev()
                .flat_map(|edit| [&edit.after, &edit.before]);
            if let Some(equal) = logged.clone().find(|logged| *logged == committed) {
                return Ok(Some(equal));
            }
            for logged in logged {
                if self.index.is_equivalent(path, logged, committed.as_ref())? {
                    return Ok(Some(logged));
                }
            }
            Ok(None)
        };
        let (logged_base, logged_entry) = (find_logged(base)?, find_logged(entry)?);
        if let (Some(first), Some(last)) = (edits.first(), edits.last())
            && edits.iter().all(|edit| is_included(&edit))
            && (logged_base, logged_entry) == (Some(&first.before), Some(&last.after))
        {
            return Ok(true);
        }
        let read_lines = |logged: Option<&TreeEntry>, committed| match logged {
            Some(logged) => workspace.read_lines(logged),
            None => self.read_committed_lines(path, committed),
        };
        let (base_lines, lines) = (
            read_lines(logged_base, base)?,
            read_lines(logged_entry, entry)?,
        );

        let mut added = &lines - &base_lines;
        let mut removed = &base_lines - &lines;
        let mut missing = Lines::new();
        for edit in edits {
            let (before, after) = (
                workspace.read_lines(&edit.before)?,
                workspace.read_lines(&edit.after)?,
            );
            if is_included(&edit) {
                added = &added - &(&after - &before);
                removed = &removed - &(&before - &after);
            }
            if edit.commit_index().is_some() {
                missing.extend(&(&after - &before) - &lines);
            }
            missing = &missing & &after;
        }
        if added.is_empty() && removed.is_empty() && missing.is_empty() {
            return Ok(true);
        }

        let range = format!("{}...{}", self.base_commit, self.parent);
        let arguments = [
            "--literal-pathspecs",
            "rev-list",
            "--full-history",
            &range,
            "--",
        ];
        let mut command = build_git_command(self.root, &arguments);
        for commit in run_git_for_text(command.arg(path_from_bytes(path)), &[])?.lines() {
            if self.own_commits.has_commit(commit) {
                continue;
            }
            // Whoever made this commit has decided which lines the file lacks.
            removed.clear();
            missing.clear();
            let read_revision = |revision: &str| {
                let entry = find_committed_entry(self.root, revision, path).unwrap_or_default();
                self.read_committed_lines(path, &entry)
            };
            let mut new_lines = read_revision(commit)?;
            for parent in ["^1", "^2"] {
                new_lines = &new_lines - &read_revision(&format!("{commit}{parent}"))?;
            }
            added = &added - &new_lines;
        }
        Ok(added.is_empty() && removed.is_empty() && missing.is_empty())
    }

    fn read_committed_lines(&self, path: &[u8], committed: &TreeEntry) -> Result<Lines> {
        let entry = self
            .workspace
            .import_committed_entry(self.root, path, committed)?;
        self.workspace.read_lines(&entry)
    }
}
