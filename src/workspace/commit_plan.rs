//! Computes the content that each commit on a run's branch gives a file, from the change log.

use std::collections::{BTreeMap, BTreeSet};

use super::Workspace;
use super::branch_file::BranchFile;
use super::diff::TreeEntry;
use crate::artifact::Changes;
use crate::error::Result;

/// What a commit does with one change set.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Disposition {
    /// The changes belong to the commit with this index.
    Commit(usize),
    /// The changes revert those of a step. They apply as far as the branch has those.
    Undo,
    /// An earlier call has handled the changes.
    Handled,
    /// A step made the changes, and the branch must not have them.
    Excluded,
    /// No step of the run made the changes. They stay on the branch if they are on it already.
    External,
}

/// The edits of each file, by its path relative to the working directory.
pub(super) type EditsByPath = BTreeMap<Vec<u8>, Vec<FileEdit>>;

/// One change to one file. The entries name unfiltered blobs in the internal repository.
#[derive(Debug, Clone)]
pub(super) struct FileEdit {
    pub disposition: Disposition,
    pub before: TreeEntry,
    pub after: TreeEntry,
}

impl FileEdit {
    fn is_by_step(&self) -> bool {
        matches!(
            self.disposition,
            Disposition::Commit(_) | Disposition::Undo | Disposition::Excluded
        )
    }

    /// Returns the index of the commit that has the edit, if the edit determines one.
    pub(super) fn commit_index(&self) -> Option<usize> {
        match self.disposition {
            Disposition::Commit(index) => Some(index),
            _ => None,
        }
    }
}

impl Workspace {
    /// Returns, for each path in `change_sets`, the edits that follow the last handled one. The list
    /// is empty if no step has changed the file since then.
    pub(super) fn list_edits_by_path(
        &self,
        change_sets: &[(Disposition, &Changes)],
    ) -> Result<EditsByPath> {
        let mut edits_by_path = EditsByPath::new();
        for &(disposition, changes) in change_sets {
            for change in self.diff_trees(&changes.before, &changes.after)? {
                let edits = edits_by_path.entry(change.path).or_default();
                if disposition != Disposition::Handled {
                    edits.push(FileEdit {
                        disposition,
                        before: change.before,
                        after: change.after,
                    });
                } else if !edits.iter().any(FileEdit::is_by_step) {
                    edits.clear();
                }
            }
        }
        for edits in edits_by_path.values_mut() {
            if !edits.iter().any(FileEdit::is_by_step) {
                edits.clear();
            }
        }
        Ok(edits_by_path)
    }

    /// Returns the content of `file` after each commit that sets it, by commit index. Returns `None`
    /// if one of `edits` must be committed and changes lines that must not be.
    ///
    /// The last commit has the index `last_commit`, and reverts an excluded change that a step
    /// committed itself.
    pub(super) fn plan_file(
        &self,
        edits: &[FileEdit],
        last_commit: usize,
        file: &BranchFile,
    ) -> Result<Option<BTreeMap<usize, TreeEntry>>> {
        let mut contents = BTreeMap::new();
        let Some(last_edit) = edits.last() else {
            return Ok(Some(contents));
        };
        let Some((base, edits)) = find_base(edits, file)? else {
            let is_resolved = file.is_committed_by_user(&last_edit.after)?;
            return Ok(is_resolved.then_some(contents));
        };
        let mut commit_indexes: BTreeSet<_> =
            edits.iter().filter_map(FileEdit::commit_index).collect();
        let ends_with_undo = edits
            .iter()
            .rfind(|edit| edit.is_by_step() && edit.disposition != Disposition::Excluded)
            .is_some_and(|edit| edit.disposition == Disposition::Undo);
        if commit_indexes.is_empty() || ends_with_undo {
            commit_indexes.insert(last_commit);
        }
        // The user deleted a new file that no gate approved.
        if commit_indexes.iter().eq([&last_commit]) && base.is_none() && last_edit.after.is_none() {
            return Ok(Some(BTreeMap::from([(last_commit, None)])));
        }

        for &commit_index in &commit_indexes {
            let selected_edits = select_edits(&edits, commit_index, last_commit);
            match self.apply_edits(&base, &selected_edits)? {
                Some(content) => {
                    contents.insert(commit_index, content);
                }
                // The edits depend on lines of a later commit, which then has them too.
                None if commit_indexes.last() != Some(&commit_index) => {}
                None if file.is_committed_by_user(&last_edit.after)? => contents.clear(),
                None => return Ok(None),
            }
        }
        // The commits of steps may have produced the result already.
        if file.has_own_commit()
            && !file.is_in_gitlink
            && let Some((_, content)) = contents.last_key_value()
            && file.has_content(content)?
        {
            contents.clear();
        }
        Ok(Some(contents))
    }

    /// Returns whether external edits have removed any of the hunks that `edits` must commit. Hunks
    /// that they changed further do not count.
    pub(super) fn is_reverted_externally(&self, edits: &[FileEdit]) -> Result<bool> {
        let step_edits: Vec<_> = edits.iter().filter(|edit| edit.is_by_step()).collect();
        let (Some(first), Some(last), Some(current)) =
            (step_edits.first(), step_edits.last(), edits.last())
        else {
            return Ok(false);
        };
        if last.disposition == Disposition::Excluded || current.after == last.after {
            return Ok(false);
        }
        for before in [&first.before, &last.before] {
            let content = self.apply_hunks(&current.after, before, &last.after)?;
            if content.is_some_and(|content| content != current.after) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns `base` with the hunks of `edits`, or `None` if one depends on lines that it lacks.
    fn apply_edits(&self, base: &TreeEntry, edits: &[FileEdit]) -> Result<Option<TreeEntry>> {
        let mut content = base.clone();
        for edit in edits {
            let result = if edit.disposition == Disposition::Undo {
                self.remove_hunks(&content, &edit.after, &edit.before)?
            } else {
                self.apply_hunks(&content, &edit.before, &edit.after)?
            };
            match result {
                Some(entry) => content = entry,
                None => return Ok(None),
            }
        }
        Ok(Some(content))
    }
}

/// Returns the content on which the commits of `file` build, and those of `edits` that it may lack.
/// Returns `None` if a step committed content that cannot be separated from that of other commits.
fn find_base(edits: &[FileEdit], file: &BranchFile) -> Result<Option<(TreeEntry, Vec<FileEdit>)>> {
    let first_content = &edits[0].before;
    let start_at =
        |index: usize| Some((edits[index].before.clone(), cancel_undone(&edits[index..])));
    if file.is_in_gitlink {
        return Ok(start_at(0));
    }
    let commits_all_edits = edits.iter().all(|edit| edit.commit_index().is_some());
    // A step's commit can include lines that must not be on the branch.
    if file.has_own_commit() {
        match file.read_base(first_content)? {
            Some(base) if base != *first_content => return Ok(Some((base, edits.to_vec()))),
            Some(_) if !commits_all_edits => return Ok(start_at(0)),
            _ => {}
        }
    }
    // Steps and users can commit too, so find the first edit that the branch lacks.
    for (index, edit) in edits.iter().enumerate() {
        if file.has_content(&edit.before)? {
            return Ok(start_at(index));
        }
    }
    if let Some(last_edit) = edits.last()
        && file.has_content(&last_edit.after)?
    {
        return Ok(Some((last_edit.after.clone(), Vec::new())));
    }
    if commits_all_edits && file.had_content_at_start(first_content)? {
        return Ok(start_at(0));
    }
    let base = file.read_base(first_content)?;
    Ok(base.map(|base| (base, edits.to_vec())))
}

/// Returns `edits`, in which each undo absorbs the excluded edits that directly precede it.
fn cancel_undone(edits: &[FileEdit]) -> Vec<FileEdit> {
    let mut remaining: Vec<FileEdit> = Vec::new();
    for mut edit in edits.iter().cloned() {
        while edit.disposition == Disposition::Undo
            && let Some(undone) = remaining.pop_if(|previous| {
                previous.disposition == Disposition::Excluded && previous.after == edit.before
            })
        {
            edit.before = undone.before;
        }
        remaining.push(edit);
    }
    remaining
}

/// Returns those of `edits` that the branch has after the commit `commit_index`. Consecutive ones
/// are joined. An undo belongs to the first commit that has a later edit, or else to `last_commit`.
fn select_edits(edits: &[FileEdit], commit_index: usize, last_commit: usize) -> Vec<FileEdit> {
    let is_included = |edit: &FileEdit| {
        edit.commit_index()
            .is_some_and(|index| index <= commit_index)
    };
    let mut selected: Vec<FileEdit> = Vec::new();
    for (index, edit) in edits.iter().enumerate() {
        if edit.disposition == Disposition::Undo {
            if commit_index == last_commit || edits[index..].iter().any(is_included) {
                selected.push(edit.clone());
            }
        } else if is_included(edit) {
            match selected.last_mut() {
                Some(last) if is_included(last) && last.after == edit.before => {
                    last.after.clone_from(&edit.after);
                }
                _ => selected.push(edit.clone()),
            }
        }
    }
    selected
}
