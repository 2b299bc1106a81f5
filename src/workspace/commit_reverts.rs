//! Reverts what the commits of steps changed without a gate having shown it.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use super::commit::PlannedCommit;
use super::error::CommitError;
use super::git::path_from_bytes;
use super::own_commits::OwnCommits;
use crate::error::Result;

/// The message of the commit that [`plan_reverts`] plans.
pub(super) const REVERT_MESSAGE: &str = "Revert committed changes that no gate showed\n\n\
    A step committed them, but they are not among its recorded changes.\n";

/// Plans a commit that removes the changes of `own_commits` from the tree with `tip_entries`, except
/// in `planned_paths`, whose content the change log determines.
///
/// Such a change is outside the working directory, in an ignored file, was made by the user, or was
/// reverted in the worktree before a snapshot. Fails if other commits overlap one.
pub(super) fn plan_reverts(
    own_commits: &OwnCommits,
    tip_entries: &BTreeMap<Vec<u8>, String>,
    planned_paths: &HashSet<PathBuf>,
) -> Result<PlannedCommit> {
    let mut commit = PlannedCommit::default();
    let mut conflicts = Vec::new();
    for path in own_commits.paths() {
        if planned_paths.contains(path_from_bytes(path)) {
            continue;
        }
        let tip_entry = tip_entries.get(path).cloned();
        if let Some(entry) = own_commits.remove_trivially(path, &tip_entry) {
            if entry != tip_entry {
                commit.objects.insert(path.to_vec(), entry);
            }
        } else if let Some(entry) = own_commits.remove_from(path, &tip_entry)? {
            commit.files.insert(path.to_vec(), entry);
        } else {
            conflicts.push(String::from_utf8_lossy(path).into_owned());
        }
    }
    if !conflicts.is_empty() {
        return Err(CommitError::UnrevertibleCommit { files: conflicts }.into());
    }
    Ok(commit)
}
