//! [`StatSnapshot`], which detects file changes from metadata alone.
//!
//! Unlike a git snapshot, it hashes no file and runs no program, so it is cheap enough to take
//! around every read-only agent step.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use ignore::WalkBuilder;

use super::ignore_rules::compile_rules;
use super::{Workspace, user_repository};
use crate::error::Result;

/// The metadata of each file in a worktree at one time.
#[derive(Debug, Default)]
pub(crate) struct StatSnapshot {
    files: HashMap<PathBuf, FileStat>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct FileStat {
    inode: u64,
    size: u64,
    /// Seconds and nanoseconds. Unlike the modification time, no program can set it back.
    change_time: (i64, i64),
}

impl StatSnapshot {
    /// Copies the state of `paths` from `later`, so that they do not count as changed.
    pub(crate) fn update_from(&mut self, later: &Self, paths: impl Iterator<Item = PathBuf>) {
        for path in paths {
            match later.files.get(&path) {
                Some(stat) => self.files.insert(path, *stat),
                None => self.files.remove(&path),
            };
        }
    }

    /// Returns the sorted paths of the files that were created, modified or deleted by `later`.
    pub(crate) fn list_changed_files(&self, later: &Self) -> Vec<PathBuf> {
        let mut paths: Vec<PathBuf> = self
            .files
            .keys()
            .chain(later.files.keys())
            .filter(|path| self.files.get(*path) != later.files.get(*path))
            .cloned()
            .collect();
        paths.sort();
        paths.dedup();
        paths
    }
}

impl Workspace {
    /// Reads the metadata of the files that git does not ignore, and of flow's configuration file.
    pub(crate) fn take_stat_snapshot(&self) -> Result<StatSnapshot> {
        let root = &self.layout.working_directory;
        // The walk reads the global rules and those inside the worktree.
        let rules = [
            self.collect_built_in_rules()?,
            user_repository::read_repository_ignore_rules(root),
            "/.flow/\n.git\n".to_owned(),
        ];
        let matcher = compile_rules(root, &rules.concat());
        let mut walk = WalkBuilder::new(root);
        walk.hidden(false)
            .ignore(false)
            .parents(false)
            .require_git(false);
        walk.filter_entry(move |entry| {
            let is_directory = entry.file_type().is_some_and(|kind| kind.is_dir());
            !matcher.matched(entry.path(), is_directory).is_ignore()
        });

        let paths = walk.build().flatten().map(ignore::DirEntry::into_path);
        let mut files = HashMap::new();
        for path in paths.chain([self.layout.config_file()]) {
            if let Ok(metadata) = path.symlink_metadata()
                && !metadata.is_dir()
            {
                let stat = FileStat {
                    inode: metadata.ino(),
                    size: metadata.len(),
                    change_time: (metadata.ctime(), metadata.ctime_nsec()),
                };
                files.insert(path, stat);
            }
        }
        Ok(StatSnapshot { files })
    }
}
