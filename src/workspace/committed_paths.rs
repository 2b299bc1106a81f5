//! Determining which changes the user's repository has already committed.

use std::collections::HashSet;

use super::git::{git_command_in, path_from_bytes, run_git, split_nul_separated};
use super::revisions::list_uncommitted_paths;
use super::user_repository::{find_enclosing_repository, get_head_commit};
use super::{FileChange, Workspace};
use crate::error::Result;

impl Workspace {
    /// Returns the paths of the `edits` whose working file equals the one in `HEAD`, and differs
    /// from the one in the commit `previous_head`. Without that commit, a deletion never counts.
    pub(crate) fn list_committed_paths(
        &self,
        edits: &[FileChange],
        previous_head: Option<&str>,
    ) -> Result<HashSet<String>> {
        let directory = &self.layout.working_directory;
        if edits.is_empty() {
            return Ok(HashSet::new());
        }
        let Some(head) = get_head_commit(directory) else {
            return Ok(HashSet::new());
        };
        if previous_head == Some(&head) {
            return Ok(HashSet::new());
        }
        let list_paths = |arguments: &[&str]| {
            let mut command = git_command_in(directory);
            run_git(command.arg("--no-optional-locks").args(arguments), &[])
        };
        let list_differences = |revisions: &[&str]| {
            let arguments = ["diff", "--name-only", "-z", "--relative", "--no-renames"];
            let options = ["--no-ext-diff", "--ignore-submodules"];
            list_paths(&[&arguments, &options[..], revisions, &["--"]].concat())
        };
        // `previous_head` may have been pruned.
        let candidates = match previous_head.map(|commit| list_differences(&[commit, &head])) {
            Some(Ok(listing)) => listing,
            _ => list_paths(&["ls-tree", "-r", "-z", "--name-only", &head])?,
        };
        let modified_files = list_differences(&[&head])?;
        let untracked_files = list_paths(&["ls-files", "-z", "--others", "--exclude-standard"])?;
        let mut committed: HashSet<&[u8]> = split_nul_separated(&candidates).collect();
        for listing in [&modified_files, &untracked_files] {
            for path in split_nul_separated(listing) {
                committed.remove(path);
            }
        }
        Ok(edits
            .iter()
            .filter(|edit| committed.contains(edit.path.as_slice()))
            .map(FileChange::path)
            .collect())
    }

    /// Returns the files in the working directory that differ from `HEAD`, or `None` if git cannot tell.
    pub(crate) fn list_uncommitted_files(&self) -> Option<HashSet<String>> {
        let directory = &self.layout.working_directory;
        let root = find_enclosing_repository(directory)?;
        let prefix = directory.strip_prefix(root).ok()?;
        let mut files = HashSet::new();
        for path in list_uncommitted_paths(root).ok()? {
            if let Ok(path) = path_from_bytes(&path).strip_prefix(prefix) {
                files.insert(path.to_string_lossy().into_owned());
            }
        }
        Some(files)
    }
}
