//! Finds the files that change in the user's repository outside the working directory, which no
//! snapshot covers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::Workspace;
use super::git::path_from_bytes;
use super::own_commits::HeadMove;
use super::revisions::{list_changed_paths, list_uncommitted_paths};
use super::user_repository::find_enclosing_repository;
use crate::error::{IoContext, Result};

/// The start of each path that [`Workspace::list_outside_changes`] returns.
pub(crate) const OUTSIDE_PATH_PREFIX: &str = "../";

/// The size and the modification time of each uncommitted file, by its path in the repository.
type FileStates = BTreeMap<String, Option<(u64, i64, i64)>>;

impl Workspace {
    /// Returns the files outside the working directory that have changed since the previous call, or
    /// that `own_commits` changed. The paths are relative to the working directory.
    pub(crate) fn list_outside_changes(&self, own_commits: &[HeadMove]) -> Result<Vec<String>> {
        let directory = &self.layout.working_directory;
        let Some(root) = find_enclosing_repository(directory).filter(|root| root != directory)
        else {
            return Ok(Vec::new());
        };
        let prefix = directory.strip_prefix(root).unwrap_or(Path::new(""));
        let is_outside = |path: &Vec<u8>| !path_from_bytes(path).starts_with(prefix);
        let to_text = |path: &[u8]| String::from_utf8_lossy(path).into_owned();

        let mut states = FileStates::new();
        // A broken repository must not prevent the observation.
        for path in list_uncommitted_paths(root)
            .unwrap_or_default()
            .into_iter()
            .filter(is_outside)
        {
            let metadata = root.join(path_from_bytes(&path)).symlink_metadata().ok();
            let state = metadata.map(|file| (file.len(), file.mtime(), file.mtime_nsec()));
            states.insert(to_text(&path), state);
        }
        let file = self.layout.worktree_state_directory().join("outside-files");
        let previous_states: FileStates =
            serde_json::from_slice(&fs::read(&file).unwrap_or_default()).unwrap_or_default();
        fs::write(&file, serde_json::json!(states).to_string()).with_path("write", &file)?;

        let mut paths: BTreeSet<_> = states
            .keys()
            .chain(previous_states.keys())
            .cloned()
            .collect();
        paths.retain(|path| states.get(path) != previous_states.get(path));
        for HeadMove { before, after } in own_commits {
            let committed_paths = list_changed_paths(root, before, after).unwrap_or_default();
            paths.extend(
                committed_paths
                    .into_iter()
                    .filter(is_outside)
                    .map(|path| to_text(&path)),
            );
        }
        let root_path = OUTSIDE_PATH_PREFIX.repeat(prefix.components().count());
        Ok(paths
            .iter()
            .map(|path| format!("{root_path}{path}"))
            .collect())
    }
}
