//! Snapshots, which record the current content of a worktree as a git tree.
//!
//! A tree names the unconverted bytes of each file, so no filter is needed to compare or restore
//! one. The store has every tree, but not every blob: see [`Storage`].

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use super::directory_listing::list_ignored_names;
use super::file_index::{
    Entry, EntryKind, FileIndex, FileRecord, FileStat, IndexHeader, NANOSECONDS_PER_SECOND,
    Storage, split_path,
};
use super::git::{join_nul_separated, path_from_bytes, split_nul_separated};
use super::object_id::ObjectId;
use super::scan::{Scan, scan_worktree};
use super::step_paths::StepPaths;
use super::tree_writer::{compute_trees, encode_pack};
use super::{FileChange, Workspace};
use crate::artifact::TreeId;
use crate::error::{IoContext, Result};

/// git fails on a file that is truncated or replaced while it reads it, so a snapshot is retried.
const MAX_ATTEMPT_COUNT: usize = 3;

/// The occasion of a snapshot, which determines how it treats changed ignore rules.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SnapshotKind {
    /// Before a run's first writer. Like `WriterStart`, and rules that are added later count as new.
    RunBase,
    /// Before a writer. Files that are no longer ignored enter the snapshot.
    WriterStart,
    /// Any other. Files that are no longer ignored stay out of the snapshot.
    #[default]
    Other,
}

#[derive(Debug, Default, Clone, Copy)]
pub(super) struct SnapshotOptions {
    kind: SnapshotKind,
    /// Whether the caller reports the hidden and unignored files, so that no later snapshot does.
    consumes_reports: bool,
    /// Whether nothing needs the content of the changes since the previous snapshot.
    discards_changes: bool,
}

/// A snapshot, and how it differs from an earlier one.
#[derive(Debug, Clone)]
pub(crate) struct Snapshot {
    /// The worktree's content.
    pub tree: TreeId,
    /// The files that were created, modified or deleted.
    pub edits: Vec<FileChange>,
    /// The new files that a new ignore rule hides. A directory with no recorded file is one entry.
    pub hidden_files: Vec<String>,
    /// The files that existed and were ignored, and no longer are. They are not among `edits`.
    pub unignored_files: Vec<String>,
    /// The ignored paths that are new. A directory ends with a slash.
    pub new_ignored_paths: Vec<String>,
}

impl Workspace {
    /// Records the files that git does not ignore, and those that the user's repository tracks
    /// despite an ignore rule. Blocks while another process takes a snapshot of the same worktree.
    pub(crate) fn take_snapshot(&self) -> Result<TreeId> {
        let (index, _) = self.update_file_index(SnapshotOptions::default())?;
        Ok(get_root_tree(&index))
    }

    /// Like [`Self::take_snapshot`], for a step that starts from it. See
    /// [`SnapshotKind::WriterStart`].
    pub(crate) fn take_start_snapshot(&self) -> Result<TreeId> {
        let (index, _) = self.update_file_index(SnapshotOptions {
            kind: SnapshotKind::WriterStart,
            ..SnapshotOptions::default()
        })?;
        Ok(get_root_tree(&index))
    }

    /// Takes a snapshot, and compares it with `previous`. Each hidden or unignored file is reported
    /// by one call only.
    ///
    /// Without `previous`, the content that files had in earlier snapshots is not preserved.
    pub(crate) fn take_snapshot_since(
        &self,
        previous: Option<&TreeId>,
        kind: SnapshotKind,
    ) -> Result<Snapshot> {
        let (index, header) = self.update_file_index(SnapshotOptions {
            kind,
            consumes_reports: true,
            discards_changes: previous.is_none(),
        })?;
        let tree = get_root_tree(&index);
        let edits = match previous {
            Some(previous) => self.list_edits(previous, &tree)?,
            None => Vec::new(),
        };
        Ok(Snapshot {
            tree,
            edits,
            hidden_files: Vec::from_iter(header.hidden_files),
            unignored_files: Vec::from_iter(header.unignored_files),
            new_ignored_paths: Vec::from_iter(header.new_ignored_paths),
        })
    }

    /// Removes the `changes` between two snapshots that only reflect what snapshots include: files
    /// that became ignored, stopped being ignored, or left a sparse checkout.
    pub(super) fn retain_edits(&self, changes: &mut Vec<FileChange>) {
        if changes
            .iter()
            .all(|change| change.before.is_some() && change.after.is_some())
        {
            return;
        }
        let listing = fs::read(self.non_edits_file()).unwrap_or_default();
        let non_edits: HashSet<&[u8]> = split_nul_separated(&listing).collect();
        changes.retain(|change| match (&change.before, &change.after) {
            (None, Some(entry)) => {
                let blob = ObjectId::from_tree_entry(entry);
                !non_edits.contains(format_non_edit(&change.path, blob).as_slice())
            }
            (_, None) => {
                !non_edits.contains(format_non_edit(&change.path, None).as_slice())
                    && !self.can_record(&change.path)
            }
            _ => true,
        });
    }

    /// Returns whether `path` is a symbolic link or a readable file, and has no symbolic link among
    /// its ancestors. `git update-index` aborts on any other path.
    pub(super) fn can_record(&self, path: &[u8]) -> bool {
        let path = self.resolve_path(path);
        let Ok(metadata) = path.symlink_metadata() else {
            return false;
        };
        let is_readable =
            metadata.is_symlink() || (metadata.is_file() && File::open(&path).is_ok());
        is_readable
            && path.parent().is_some_and(|parent| {
                parent
                    .canonicalize()
                    .is_ok_and(|canonical| canonical == parent)
            })
    }

    /// Returns the absolute path of `path`, which is relative to the worktree.
    pub(super) fn resolve_path(&self, path: &[u8]) -> PathBuf {
        self.layout.working_directory.join(path_from_bytes(path))
    }

    pub(super) fn file_index_path(&self) -> PathBuf {
        self.layout.worktree_state_directory().join("index")
    }

    /// Returns the file with one [`format_non_edit`] entry for each such change.
    fn non_edits_file(&self) -> PathBuf {
        self.layout.worktree_state_directory().join("non-edits")
    }

    /// Takes a snapshot. Returns the new index, and its header with the paths to report.
    pub(super) fn update_file_index(
        &self,
        options: SnapshotOptions,
    ) -> Result<(FileIndex, IndexHeader)> {
        let root = &self.layout.working_directory;
        fs::metadata(root).with_path("find the worktree", root)?;
        let state_directory = self.layout.worktree_state_directory();
        fs::create_dir_all(&state_directory).with_path("create", &state_directory)?;
        // Both are held until this function returns.
        let directory_lock = File::open(&state_directory).with_path("lock", &state_directory)?;
        directory_lock.lock().with_path("lock", &state_directory)?;
        let _object_lock = self.lock_objects(File::lock_shared)?;

        // The new file's timestamp is the start of the snapshot, by the file system's own clock.
        let new_index_path = state_directory.join("index.lock");
        let _ = fs::remove_file(&new_index_path);
        let mut file = File::create(&new_index_path).with_path("write", &new_index_path)?;
        let metadata = file.metadata().with_path("write", &new_index_path)?;
        let started_at = FileStat::from_metadata(&metadata).changed_at;

        let mut previous = FileIndex::load(&self.file_index_path()).unwrap_or_default();
        let object_signature = self.compute_object_signature();
        if object_signature != previous.header.object_signature {
            self.invalidate_deleted_blobs(&mut previous)?;
        }
        let mut result = self.build_file_index(&previous, options, started_at);
        for _ in 1..MAX_ATTEMPT_COUNT {
            if result.is_err() {
                result = self.build_file_index(&previous, options, started_at);
            }
        }
        let mut index = result?;
        // The first snapshot registers the lenders, which changes the signature.
        index.header.object_signature = if previous.directories.is_empty() {
            self.compute_object_signature()
        } else {
            object_signature
        };
        let header = index.header.clone();
        if options.consumes_reports {
            index.header.hidden_files.clear();
            index.header.unignored_files.clear();
            index.header.new_ignored_paths.clear();
        }

        if has_same_content(&index, &previous) {
            let _ = fs::remove_file(&new_index_path);
        } else {
            self.write_non_edits(&index)?;
            file.write_all(&index.encode())
                .and_then(|()| fs::rename(&new_index_path, self.file_index_path()))
                .with_path("write", &new_index_path)?;
        }
        Ok((index, header))
    }

    /// Scans the worktree, stores the objects that are new since `previous`, and returns the index.
    fn build_file_index(
        &self,
        previous: &FileIndex,
        options: SnapshotOptions,
        started_at: i64,
    ) -> Result<FileIndex> {
        let is_first = previous.directories.is_empty();
        let is_start = is_first || options.kind != SnapshotKind::Other;
        let mut step_paths = StepPaths::default();
        if !options.discards_changes {
            step_paths = self.read_step_paths();
            step_paths.retain_files(&previous.header.retained_paths);
        }
        let mut scan = scan_worktree(self, previous, is_start, step_paths)?;
        let mut header = previous.header.clone();
        // Register them again, in case one has moved.
        for repository in &scan.repositories {
            if header.lending_repositories.contains(&repository.name()) {
                self.register_lender(repository)?;
            }
        }
        // Commits and pulls between runs need no copy either.
        let has_new_tracked_files = scan.repository_signatures != header.repository_signatures;
        let borrows_all = is_first || (options.discards_changes && has_new_tracked_files);
        let content = self.record_content(&scan, borrows_all)?;
        header
            .lending_repositories
            .extend(content.lending_repositories);
        insert_changed_files(&mut scan, content.blobs, started_at);
        if is_start {
            let root = &self.layout.working_directory;
            let listings = list_ignored_names(root, &scan.ignored_directories);
            scan.directories.extend(listings);
        } else {
            copy_ignored_names(previous, &mut scan);
        }

        let new_trees = compute_trees(&mut scan.directories, previous);
        if !new_trees.is_empty() {
            let directory = self.create_temporary_directory()?;
            let path = directory.path().join("trees.pack");
            fs::write(&path, encode_pack(&new_trees)).with_path("write", &path)?;
            self.import_pack(&path)?;
        }

        update_sparse_files(&mut header.sparse_files, previous, &scan);
        if is_first || options.kind == SnapshotKind::RunBase {
            header.base_rules.clone_from(&scan.rules);
            header.hidden_files.clear();
            header.unignored_files.clear();
        } else {
            let collapse = |path: &Vec<u8>| collapse_path(&scan, path);
            header
                .hidden_files
                .extend(scan.hidden_paths.iter().map(collapse));
            header
                .unignored_files
                .extend(scan.unignored_paths.iter().map(collapse));
        }
        if !is_first {
            for path in &scan.new_ignored_paths {
                header
                    .new_ignored_paths
                    .insert(String::from_utf8_lossy(path).into_owned());
            }
        }
        header.retained_paths = scan.retained_paths;
        header.rules = scan.rules;
        header.repository_signatures = scan.repository_signatures;
        let index = FileIndex {
            header,
            directories: scan.directories,
        };
        if !options.discards_changes {
            self.store_replaced_content(previous, &index, &scan.repositories)?;
            self.record_permissions(previous, &index)?;
        }
        Ok(index)
    }

    fn write_non_edits(&self, index: &FileIndex) -> Result<()> {
        let mut entries = Vec::new();
        for (path, record) in index.list_files(|record| record.is_unignored) {
            entries.push(format_non_edit(&path, Some(record.blob)));
        }
        for path in &index.header.sparse_files {
            entries.push(format_non_edit(path.as_bytes(), None));
        }
        let (path, content) = (self.non_edits_file(), join_nul_separated(entries));
        if fs::read(&path).unwrap_or_default() == content {
            return Ok(());
        }
        // Readers take no lock, so replace the file atomically.
        let new_path = path.with_extension("new");
        fs::write(&new_path, content)
            .and_then(|()| fs::rename(&new_path, &path))
            .with_path("write", &path)
    }
}

/// Identifies the appearance of `path` in snapshots with the content `blob`, or its disappearance.
fn format_non_edit(path: &[u8], blob: Option<ObjectId>) -> Vec<u8> {
    [blob.unwrap_or_default().to_string().as_bytes(), path].concat()
}

pub(super) fn get_root_tree(index: &FileIndex) -> TreeId {
    let root = index.directories.values().next();
    match root.and_then(|directory| directory.tree) {
        Some(id) => TreeId(id.to_string()),
        None => TreeId::empty(),
    }
}

fn has_same_content(left: &FileIndex, right: &FileIndex) -> bool {
    let mut pairs = left.directories.values().zip(right.directories.values());
    left.header == right.header
        && left.directories.keys().eq(right.directories.keys())
        && pairs.all(|(left, right)| {
            left.is_ignored == right.is_ignored && left.entries == right.entries
        })
}

/// Adds an entry to the directories of `scan` for each changed file that has one of `blobs`.
fn insert_changed_files(
    scan: &mut Scan<'_>,
    blobs: Vec<Option<(ObjectId, Storage)>>,
    started_at: i64,
) {
    for (file, content) in scan.changed_files.iter().zip(blobs) {
        let (parent, name) = split_path(&file.path);
        let (Some((blob, storage)), Some(directory)) = (content, scan.directories.get_mut(parent))
        else {
            continue;
        };
        // Some file systems store timestamps in units of two seconds.
        let resolution = match file.stat.changed_at % NANOSECONDS_PER_SECOND {
            0 => 2 * NANOSECONDS_PER_SECOND,
            _ => 1,
        };
        let is_still_unignored = file
            .previous
            .is_some_and(|previous| previous.is_unignored && previous.blob == blob);
        let record = FileRecord {
            stat: file.stat,
            blob,
            storage,
            is_racy: file.stat.changed_at.saturating_add(resolution) > started_at,
            is_unignored: file.is_unignored || is_still_unignored,
        };
        Arc::make_mut(&mut directory.entries).push(Entry {
            name: name.to_vec(),
            kind: EntryKind::File(record),
        });
    }
    for directory in scan.directories.values_mut() {
        // Entries that are shared with the previous index are sorted already.
        if let Some(entries) = Arc::get_mut(&mut directory.entries) {
            entries.sort_by(|left, right| left.name.cmp(&right.name));
        }
    }
}

/// Copies the listing of each directory that is still ignored from `previous` to `scan`.
fn copy_ignored_names(previous: &FileIndex, scan: &mut Scan<'_>) {
    for (path, directory) in &previous.directories {
        let (parent, name) = split_path(path);
        if directory.is_ignored
            && let Some(parent) = scan.directories.get(parent)
            && parent.find_entry(name) == Some(EntryKind::Ignored { is_directory: true })
        {
            scan.directories.insert(path.clone(), directory.clone());
        }
    }
}

/// Adds the files of `previous` that a sparse checkout has removed since to `sparse_files`, and
/// removes those that have returned.
fn update_sparse_files(sparse_files: &mut BTreeSet<String>, previous: &FileIndex, scan: &Scan<'_>) {
    let exists = |parent: &[u8], name: &[u8]| {
        let directory = scan.directories.get(parent);
        directory.is_some_and(|directory| directory.find_entry(name).is_some())
    };
    sparse_files.retain(|path| {
        let (parent, name) = split_path(path.as_bytes());
        !exists(parent, name)
    });
    // A sparse checkout changes the user's index.
    if scan.repository_signatures == previous.header.repository_signatures {
        return;
    }
    for (parent, directory) in &previous.directories {
        for (name, _) in directory.files().filter(|(name, _)| !exists(parent, name)) {
            let path = [parent, name].concat();
            let mut repositories = scan.repositories.iter();
            if repositories.any(|repository| {
                let file = repository.tracked_files().find_file(&path);
                file.is_some_and(|file| file.is_sparse)
            }) {
                sparse_files.insert(String::from_utf8_lossy(&path).into_owned());
            }
        }
    }
}

/// Returns the outermost directory above `path` that has no file in the snapshot, or else `path`.
fn collapse_path(scan: &Scan<'_>, mut path: &[u8]) -> String {
    loop {
        let (parent, _) = split_path(path);
        if parent.is_empty() || scan.directories[parent].tree.is_some() {
            return String::from_utf8_lossy(path).into_owned();
        }
        path = parent;
    }
}
