//! Finds the edits and the commits in the worktree of a run's branch that flow 0.1 did not record.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::diff::{FileChange, TreeEntry};
use super::git::path_from_bytes;
use super::own_commits::HeadMove;
use super::revisions::{list_tree_entries, list_uncommitted_paths};
use super::user_repository::run_git_in;
use super::{Branch, Workspace};
use crate::artifact::{Changes, TreeId};
use crate::error::Result;

impl Workspace {
    /// Returns the edits that are missing between `base_commit`, the `recorded` changes, and the
    /// snapshot `last_tree` of the worktree of `branch`: one list before each of `recorded`, and one
    /// after them.
    pub(crate) fn list_unlogged_edits(
        &self,
        branch: &Branch,
        base_commit: &str,
        recorded: &[&Changes],
        last_tree: &TreeId,
    ) -> Result<Vec<Vec<FileChange>>> {
        let root = &branch.directory;
        let prefix = self.layout.working_directory.strip_prefix(root);
        let prefix = prefix.unwrap_or(Path::new(""));
        // Returns the content of `path` in a commit, and reads none if that equals `expected`.
        let read_committed = |entries: &BTreeMap<_, String>, path: &[u8], expected: &TreeEntry| {
            let path = prefix.join(path_from_bytes(path));
            let path = path.as_os_str().as_bytes();
            match entries.get(path).cloned() {
                entry if entry == *expected => Ok(entry),
                entry => self.import_committed_entry(root, path, &entry),
            }
        };

        let base_entries = list_tree_entries(root, base_commit)?;
        let mut known_entries = BTreeMap::new();
        let mut edit_lists = Vec::new();
        for changes in recorded {
            let mut edits = Vec::new();
            for FileChange {
                path,
                before,
                after,
            } in self.diff_trees(&changes.before, &changes.after)?
            {
                let known_entry = match known_entries.insert(path.clone(), after) {
                    Some(entry) => entry,
                    None => read_committed(&base_entries, &path, &before)?,
                };
                edits.extend(build_edit(path, known_entry, before));
            }
            edit_lists.push(edits);
        }

        let mut last_entries = BTreeMap::new();
        for file in self.diff_trees(&TreeId::empty(), last_tree)? {
            last_entries.insert(file.path, file.after);
        }
        let get_last_entry = |path: &[u8]| last_entries.get(path).cloned().flatten();
        let head_entries = list_tree_entries(root, "HEAD")?;
        for path in list_uncommitted_paths(root)? {
            let Ok(relative_path) = path_from_bytes(&path).strip_prefix(prefix) else {
                continue;
            };
            let mut paths = vec![relative_path.as_os_str().as_bytes()];
            // A nested repository stands for its files.
            if path.ends_with(b"/") {
                paths = last_entries.keys().map(Vec::as_slice).collect();
                paths.retain(|file| path_from_bytes(file).starts_with(relative_path));
            }
            for path in paths {
                if !known_entries.contains_key(path) {
                    let entry = read_committed(&head_entries, path, &get_last_entry(path))?;
                    known_entries.insert(path.to_vec(), entry);
                }
            }
        }
        let mut edits = Vec::new();
        for (path, known_entry) in known_entries {
            let last_entry = get_last_entry(&path);
            edits.extend(build_edit(path, known_entry, last_entry));
        }
        self.retain_edits(&mut edits);
        edit_lists.push(edits);
        Ok(edit_lists)
    }
}

impl Branch {
    /// Returns the commits after `base_commit` in the branch's worktree that are no merges, oldest
    /// first, each with its commit time in Unix seconds.
    pub(crate) fn list_commits(&self, base_commit: &str) -> Result<Vec<(HeadMove, i64)>> {
        let range = format!("{base_commit}..HEAD");
        let options = ["--first-parent", "--reverse", "--timestamp", "--parents"];
        let arguments = [&["rev-list", &range], &options[..]].concat();
        let mut commits = Vec::new();
        for line in run_git_in(&self.directory, &arguments)?.lines() {
            if let [time, commit, parent] = line.split(' ').collect::<Vec<_>>()[..]
                && let Ok(time) = time.parse()
            {
                let (before, after) = (parent.to_owned(), commit.to_owned());
                commits.push((HeadMove { before, after }, time));
            }
        }
        Ok(commits)
    }
}

fn build_edit(path: Vec<u8>, before: TreeEntry, after: TreeEntry) -> Option<FileChange> {
    (before != after).then_some(FileChange {
        path,
        before,
        after,
    })
}
