//! Determining the blob of each changed file, and deciding whether to copy its content.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;

use super::Workspace;
use super::file_index::Storage;
use super::git::{join_nul_separated, run_git, split_nul_separated};
use super::object_id::ObjectId;
use super::repository::Repository;
use super::scan::{ChangedFile, Scan};
use super::tracked_files::TrackedFile;
use crate::error::Result;

/// An untracked file above this size is recorded without its content, so a change to it cannot be
/// undone.
pub(crate) const MAX_UNTRACKED_FILE_BYTES: u64 = 32 * 1024 * 1024;

/// A filter's output up to this size may be a pointer to content that is stored elsewhere.
pub(super) const MAX_POINTER_BYTES: u64 = 1024;

/// The size from which a file behind a pointer is not copied, for filters other than LFS.
const MIN_POINTER_TARGET_BYTES: u64 = 1024 * 1024;

/// The attributes with which a working file can differ from its blob.
const CONVERSION_ATTRIBUTES: [&str; 6] = ["text", "eol", "crlf", "ident", "encoding", "filter"];

/// How a tracked file's blob in the user's repository relates to the working file.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Conversion {
    /// They have the same bytes.
    None,
    /// The blob stands for a large file, which the filter can reproduce.
    Pointer,
    /// They differ, as with line endings. That may not be reversible, so the file is copied.
    Other,
}

/// The content of a scan's changed files.
pub(super) struct RecordedContent {
    /// The blob of each of [`Scan::changed_files`]. `None` if it is unreadable or was deleted.
    pub blobs: Vec<Option<(ObjectId, Storage)>>,
    /// The names of the repositories from which blobs were borrowed.
    pub lending_repositories: BTreeSet<String>,
}

impl Workspace {
    /// Determines the blobs of the changed files of `scan`, and stores those that are needed.
    ///
    /// The user's index is consulted for every file if `borrows_all` is set, and otherwise only for
    /// large ones.
    pub(super) fn record_content(
        &self,
        scan: &Scan<'_>,
        borrows_all: bool,
    ) -> Result<RecordedContent> {
        let files = &scan.changed_files;
        let mut tracked_files = Vec::new();
        for file in files {
            let repository = &scan.repositories[file.repository];
            let is_consulted = borrows_all || is_oversized(file);
            tracked_files.push(if is_consulted {
                repository.tracked_files().find_file(&file.path)
            } else {
                None
            });
        }
        let mut lending_repositories = BTreeSet::new();
        let mut conversions = vec![Conversion::None; files.len()];
        for (repository_index, repository) in scan.repositories.iter().enumerate() {
            let mut candidates = Vec::new();
            for (index, file) in files.iter().enumerate() {
                if file.repository == repository_index
                    && let Some(blob) = tracked_files[index].and_then(|tracked| tracked.blob)
                {
                    candidates.push((index, blob));
                }
            }
            if !candidates.is_empty() && !repository.is_snapshot_checkout() {
                self.register_lender(repository)?;
                lending_repositories.insert(repository.name());
                self.detect_conversions(scan, repository, &candidates, &mut conversions)?;
            }
        }

        let mut blobs = vec![None; files.len()];
        let mut files_to_hash = Vec::new();
        let mut files_to_store = Vec::new();
        for (index, file) in files.iter().enumerate() {
            if let Some(tracked) = tracked_files[index]
                && let Some(blob) = tracked.blob
                && conversions[index] == Conversion::None
                && tracked.is_unchanged(&file.stat)
            {
                blobs[index] = Some((blob, Storage::Borrowed));
            } else if !self.can_record(&file.path) {
                // The file is omitted, like a deleted one.
            } else if tracked_files[index].is_some() || may_need_no_copy(file) {
                files_to_hash.push(index);
            } else {
                files_to_store.push(index);
            }
        }
        // What an isolated or remote step writes must be stored, in order to be merged.
        let has_size_limit = !self.checkout_index_file().exists();
        for (index, blob) in self.hash_files(files, &files_to_hash, false)? {
            let (file, tracked) = (&files[index], tracked_files[index]);
            let mut storage = find_existing_storage(file, blob, tracked, conversions[index]);
            if storage.is_none() && tracked.is_none() && is_oversized(file) && has_size_limit {
                storage = Some(Storage::Unrecorded);
            }
            match storage {
                Some(storage) => blobs[index] = Some((blob, storage)),
                None => files_to_store.push(index),
            }
        }
        for (index, blob) in self.hash_files(files, &files_to_store, true)? {
            blobs[index] = Some((blob, Storage::Stored));
        }
        Ok(RecordedContent {
            blobs,
            lending_repositories,
        })
    }

    /// Sets the `conversions` of `candidates`: indexes of changed files, with their tracked blobs.
    fn detect_conversions(
        &self,
        scan: &Scan<'_>,
        repository: &Repository<'_>,
        candidates: &[(usize, ObjectId)],
        conversions: &mut [Conversion],
    ) -> Result<()> {
        // The queries below cost more than `git status`, so skip those that cannot find anything.
        let mut attributes = repository.read_outer_attributes();
        for path in &scan.attribute_files {
            let content = fs::read(self.resolve_path(path)).unwrap_or_default();
            attributes.push_str(&String::from_utf8_lossy(&content));
        }
        if !CONVERSION_ATTRIBUTES
            .iter()
            .any(|name| attributes.contains(name))
        {
            return Ok(());
        }
        let files = &scan.changed_files;
        let mut filters = HashMap::new();
        if attributes.contains("filter") {
            let paths = candidates.iter().map(|(index, _)| &*files[*index].path);
            filters = repository.find_filters(&paths.collect::<Vec<_>>())?;
        }
        let blob_sizes = self.read_object_sizes(candidates.iter().map(|(_, blob)| blob))?;
        for ((index, _), blob_size) in candidates.iter().zip(blob_sizes) {
            let file = &files[*index];
            let has_same_size = blob_size == Some(file.stat.size);
            let is_pointer = !has_same_size && blob_size.is_some_and(|n| n <= MAX_POINTER_BYTES);
            conversions[*index] = match filters.get(&file.path) {
                None if has_same_size => Conversion::None,
                Some(name) if is_pointer && name == b"lfs" => Conversion::Pointer,
                Some(_) if is_pointer && file.stat.size >= MIN_POINTER_TARGET_BYTES => {
                    Conversion::Pointer
                }
                _ if is_oversized(file) => Conversion::Pointer,
                _ => Conversion::Other,
            };
        }
        Ok(())
    }

    /// Returns the blob ID of each file at `indexes` in `files` that still exists. With
    /// `stores_content`, also writes the blobs to the internal repository.
    fn hash_files(
        &self,
        files: &[ChangedFile],
        indexes: &[usize],
        stores_content: bool,
    ) -> Result<Vec<(usize, ObjectId)>> {
        let paths: Vec<&[u8]> = indexes.iter().map(|index| &*files[*index].path).collect();
        let blobs = self.hash_paths(&paths, stores_content, None)?;
        let mut results = Vec::new();
        for (index, path) in indexes.iter().zip(paths) {
            results.extend(blobs.get(path).map(|blob| (*index, *blob)));
        }
        Ok(results)
    }

    /// Like [`Self::hash_files`], for relative `paths`. The blobs are written to `object_directory`
    /// if it is given.
    pub(super) fn hash_paths(
        &self,
        paths: &[&[u8]],
        stores_content: bool,
        object_directory: Option<&Path>,
    ) -> Result<HashMap<Vec<u8>, ObjectId>> {
        let mut blobs = HashMap::new();
        if paths.is_empty() {
            return Ok(blobs);
        }
        // Unlike `hash-object`, `update-index` handles symbolic links and any file name, and syncs
        // its objects in one batch. Its index is private, so a git that outlives flow blocks nobody.
        let directory = self.create_temporary_directory()?;
        let index_file = directory.path().join("index");
        let mut command = self.local_git_command(&[]);
        if stores_content {
            command.arg("update-index");
        } else {
            // git compresses a large file even when it only hashes it.
            command.args(["-c", "pack.compression=0", "update-index", "--info-only"]);
        }
        command.args(["-z", "--add", "--remove"]);
        if let Some(object_directory) = object_directory {
            command.env("GIT_OBJECT_DIRECTORY", object_directory);
        }
        command.arg("--stdin").env("GIT_INDEX_FILE", &index_file);
        // git appends to its index only if the paths are sorted, and otherwise moves its entries.
        let sorted_paths: BTreeSet<&[u8]> = paths.iter().copied().collect();
        run_git(&mut command, &join_nul_separated(sorted_paths))?;

        let mut command = self.local_git_command(&["ls-files", "-z", "--stage"]);
        let listing = run_git(command.env("GIT_INDEX_FILE", &index_file), &[])?;
        for (path, blob) in split_nul_separated(&listing).filter_map(parse_staged_entry) {
            blobs.insert(path.to_vec(), blob);
        }
        Ok(blobs)
    }
}

/// Parses `MODE BLOB STAGE\tPATH` into the path and the blob.
pub(super) fn parse_staged_entry(line: &[u8]) -> Option<(&[u8], ObjectId)> {
    let tab_index = line.iter().position(|byte| *byte == b'\t')?;
    let blob = ObjectId::parse(line.split(|byte| *byte == b' ').nth(1)?)?;
    Some((&line[tab_index + 1..], blob))
}

fn is_oversized(file: &ChangedFile) -> bool {
    file.stat.size > MAX_UNTRACKED_FILE_BYTES
}

/// Returns whether `file` is oversized, or may only have been touched since it was not copied.
fn may_need_no_copy(file: &ChangedFile) -> bool {
    is_oversized(file)
        || file.previous.is_some_and(|previous| {
            previous.storage != Storage::Stored && previous.stat.size == file.stat.size
        })
}

/// Returns where the content `blob` of `file` already is, if that is known.
fn find_existing_storage(
    file: &ChangedFile,
    blob: ObjectId,
    tracked: Option<&TrackedFile>,
    conversion: Conversion,
) -> Option<Storage> {
    if let Some(tracked) = tracked
        && let Some(tracked_blob) = tracked.blob
    {
        if tracked_blob == blob {
            return Some(Storage::Borrowed);
        }
        if conversion == Conversion::Pointer
            && tracked.has_same_size_and_modification_time(&file.stat)
        {
            return Some(Storage::Filtered(tracked_blob));
        }
    }
    let previous = file.previous?;
    (previous.blob == blob && previous.storage != Storage::Stored).then_some(previous.storage)
}
