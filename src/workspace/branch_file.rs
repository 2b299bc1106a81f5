//! [`BranchFile`], one file as a run's branch has it before flow commits.

use super::commit_index::CommitIndex;
use super::diff::TreeEntry;
use super::own_commits::OwnCommits;
use crate::error::Result;

/// A file on a run's branch. Its methods take and return entries of the internal repository.
pub(super) struct BranchFile<'a> {
    pub index: &'a CommitIndex<'a>,
    pub own_commits: &'a OwnCommits<'a>,
    /// The path relative to the worktree's root.
    pub path: &'a [u8],
    /// The branch's latest commit.
    pub tip: &'a str,
    /// The committed entry in `tip`.
    pub tip_entry: TreeEntry,
    /// The committed entry in the commit at which the run started.
    pub start_entry: TreeEntry,
    /// Whether the branch has a gitlink at or above `path`, and so no content for the file.
    pub is_in_gitlink: bool,
}

impl BranchFile<'_> {
    /// Returns whether the branch has the content of `entry`.
    pub(super) fn has_content(&self, entry: &TreeEntry) -> Result<bool> {
        self.is_equivalent(entry, &self.tip_entry)
    }

    /// Returns whether the branch had the content of `entry` when the run started.
    pub(super) fn had_content_at_start(&self, entry: &TreeEntry) -> Result<bool> {
        self.is_equivalent(entry, &self.start_entry)
    }

    /// Returns whether a step has committed a change to the file.
    pub(super) fn has_own_commit(&self) -> bool {
        self.own_commits.has_path(self.path)
    }

    /// Returns whether the branch has the content of `entry`, from a commit that no step made.
    pub(super) fn is_committed_by_user(&self, entry: &TreeEntry) -> Result<bool> {
        Ok(self.has_content(entry)? && !self.own_commits.is_last_change(self.tip, self.path)?)
    }

    /// Returns the content on the branch without the commits of steps, or `None` if other commits
    /// overlap those. If the result equals `expected`, no content is read.
    pub(super) fn read_base(&self, expected: &TreeEntry) -> Result<Option<TreeEntry>> {
        if let Some(entry) = self
            .own_commits
            .remove_trivially(self.path, &self.tip_entry)
            && self.is_equivalent(expected, &entry)?
        {
            return Ok(Some(expected.clone()));
        }
        self.own_commits.remove_from(self.path, &self.tip_entry)
    }

    fn is_equivalent(&self, entry: &TreeEntry, committed: &TreeEntry) -> Result<bool> {
        self.index
            .is_equivalent(self.path, entry, committed.as_ref())
    }
}
