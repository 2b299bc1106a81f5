//! The checkout of a snapshot into another directory, and the files that no snapshot has.

use std::collections::HashMap;
use std::fs;

use super::Workspace;
use super::directory_listing::read_directory;
use super::file_content::parse_staged_entry;
use super::file_index::{EntryKind, FileIndex, Storage};
use super::git::{join_nul_separated, path_from_bytes, run_git, split_nul_separated};
use super::ignore_rules::{DEFAULT_IGNORE_RULES, compile_rules};
use super::object_id::ObjectId;
use super::snapshot::SnapshotOptions;
use crate::artifact::TreeId;
use crate::error::{IoContext, Result};

impl Workspace {
    /// Writes the files of `tree`, a snapshot of `source`, to this empty worktree. Its snapshots then
    /// follow the ignore rules of `source`, and store every changed file regardless of its size.
    pub(crate) fn check_out_snapshot(&self, tree: &TreeId, source: &Self) -> Result<()> {
        let state_directory = self.layout.worktree_state_directory();
        fs::create_dir_all(&state_directory).with_path("create", &state_directory)?;
        let rules_file = self.inherited_rules_file();
        fs::write(&rules_file, source.read_local_ignore_rules()).with_path("write", &rules_file)?;

        let unstored_files = source.list_unstored_files();
        if unstored_files.is_empty() {
            self.run_git(&["read-tree", "--reset", "-u", &tree.0])?;
            return Ok(());
        }
        self.run_git(&["read-tree", "--reset", &tree.0])?;
        let listing = self.run_git(&["ls-files", "-z", "--stage"])?;
        let mut stored_paths = Vec::new();
        for (path, blob) in split_nul_separated(&listing).filter_map(parse_staged_entry) {
            if unstored_files.get(path) != Some(&blob) {
                stored_paths.push(path);
                continue;
            }
            let destination = self.resolve_path(path);
            if let Some(parent) = destination.parent() {
                fs::create_dir_all(parent).with_path("create", parent)?;
            }
            fs::copy(source.resolve_path(path), &destination).with_path("write", &destination)?;
        }
        let mut command = self.git_command(&["checkout-index", "--force", "-u", "-z", "--stdin"]);
        run_git(&mut command, &join_nul_separated(stored_paths))?;
        Ok(())
    }

    /// Returns the files of the latest snapshot whose content must be read from the worktree.
    pub(super) fn list_unstored_files(&self) -> HashMap<Vec<u8>, ObjectId> {
        let index = FileIndex::load(&self.file_index_path()).unwrap_or_default();
        index
            .list_files(|file| matches!(file.storage, Storage::Filtered(_) | Storage::Unrecorded))
            .into_iter()
            .map(|(path, record)| (path, record.blob))
            .collect()
    }

    /// Takes a snapshot, and returns the paths of the files that it omits, other than caches and
    /// dependencies.
    pub(super) fn list_ignored_files(&self) -> Result<Vec<Vec<u8>>> {
        let root = &self.layout.working_directory;
        let (index, _) = self.update_file_index(SnapshotOptions::default())?;
        let mut pending_paths = Vec::new();
        for (path, directory) in &index.directories {
            for entry in directory.entries.iter() {
                if let EntryKind::Ignored { is_directory } | EntryKind::Withheld { is_directory } =
                    entry.kind
                    && !directory.is_ignored
                {
                    pending_paths.push(([path.as_slice(), &entry.name].concat(), is_directory));
                }
            }
        }
        let rules = compile_rules(root, DEFAULT_IGNORE_RULES);
        let mut files = Vec::new();
        while let Some((mut path, is_directory)) = pending_paths.pop() {
            if rules
                .matched(path_from_bytes(&path), is_directory)
                .is_ignore()
            {
                continue;
            }
            if !is_directory {
                files.push(path);
                continue;
            }
            path.push(b'/');
            for entry in read_directory(root, &path).entries {
                let entry_path = [path.as_slice(), &entry.name].concat();
                pending_paths.push((entry_path, entry.stat.is_none()));
            }
        }
        files.sort();
        Ok(files)
    }
}
