//! Reading the entries of a worktree's directories.

use std::collections::{BTreeMap, VecDeque};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::Arc;
use std::{fs, panic, thread};

use super::file_index::{Directory, Entry, EntryKind, FileStat};
use super::git::path_from_bytes;

const MAX_THREAD_COUNT: usize = 8;
const MIN_DIRECTORIES_PER_THREAD: usize = 16;

/// The number of names that one snapshot lists inside ignored directories.
const MAX_IGNORED_NAME_COUNT: usize = 5000;

#[derive(Debug, Default)]
pub(super) struct Listing {
    /// The files, symbolic links and directories, sorted by name, without `.git` and `/.flow`.
    pub entries: Vec<ListedEntry>,
    /// Whether the directory contains `.git`.
    pub has_repository: bool,
    /// Whether the directory is as the previous snapshot recorded it. `entries` is then empty.
    pub is_unchanged: bool,
}

#[derive(Debug)]
pub(super) struct ListedEntry {
    pub name: Vec<u8>,
    /// `None` for a directory.
    pub stat: Option<FileStat>,
}

impl Listing {
    /// Returns whether `recorded` has the same names, and the same metadata for each included file.
    fn matches(&self, recorded: &Directory) -> bool {
        let mut pairs = self.entries.iter().zip(recorded.entries.iter());
        !recorded.is_ignored
            && self.entries.len() == recorded.entries.len()
            && pairs.all(|(listed, entry)| {
                listed.name == entry.name
                    && match entry.kind {
                        EntryKind::File(file) => !file.is_racy && listed.stat == Some(file.stat),
                        EntryKind::Withheld { .. } => false,
                        kind => kind.is_directory() == listed.stat.is_none(),
                    }
            })
    }
}

/// Lists each of the directories `paths` under `root` in parallel, and compares it with the record
/// that accompanies its path. An unreadable directory is empty.
pub(super) fn read_directories(root: &Path, paths: &[(&[u8], Option<&Directory>)]) -> Vec<Listing> {
    let read_chunk = |chunk: &[(&[u8], Option<&Directory>)]| {
        let mut listings = Vec::new();
        for (path, recorded) in chunk {
            let mut listing = read_directory(root, path);
            if recorded.is_some_and(|recorded| listing.matches(recorded)) {
                listing.is_unchanged = true;
                listing.entries = Vec::new();
            }
            listings.push(listing);
        }
        listings
    };
    if paths.len() <= MIN_DIRECTORIES_PER_THREAD {
        return read_chunk(paths);
    }
    let core_count = thread::available_parallelism().map_or(1, usize::from);
    let chunk_length = paths.len().div_ceil(core_count.min(MAX_THREAD_COUNT));
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for chunk in paths.chunks(chunk_length.max(MIN_DIRECTORIES_PER_THREAD)) {
            threads.push(scope.spawn(move || read_chunk(chunk)));
        }
        let mut listings = Vec::new();
        for thread in threads {
            listings.extend(
                thread
                    .join()
                    .unwrap_or_else(|error| panic::resume_unwind(error)),
            );
        }
        listings
    })
}

pub(super) fn read_directory(root: &Path, path: &[u8]) -> Listing {
    let mut listing = Listing::default();
    let entries = fs::read_dir(root.join(path_from_bytes(path)));
    for entry in entries.into_iter().flatten().flatten() {
        let name = entry.file_name().into_vec();
        // git refuses this name in any case.
        if name.eq_ignore_ascii_case(b".git") {
            listing.has_repository = true;
            continue;
        }
        if path.is_empty() && name == b".flow" {
            continue;
        }
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            listing.entries.push(ListedEntry { name, stat: None });
        } else if let Ok(metadata) = entry.metadata()
            && (metadata.is_file() || metadata.is_symlink())
        {
            let stat = Some(FileStat::from_metadata(&metadata));
            listing.entries.push(ListedEntry { name, stat });
        }
    }
    let entries = &mut listing.entries;
    entries.sort_unstable_by(|left, right| left.name.cmp(&right.name));
    listing
}

/// Lists the names in the ignored directories `paths` under `root`, breadth first, up to
/// [`MAX_IGNORED_NAME_COUNT`]. A directory is listed completely or not at all.
///
/// If such a directory stops being ignored, the names tell its new files from those that existed.
pub(super) fn list_ignored_names(root: &Path, paths: &[Vec<u8>]) -> BTreeMap<Vec<u8>, Directory> {
    let mut directories = BTreeMap::new();
    let mut queue: VecDeque<Vec<u8>> = paths.iter().cloned().collect();
    let mut remaining_count = MAX_IGNORED_NAME_COUNT;
    while let Some(path) = queue.pop_front() {
        let Ok(listing) = fs::read_dir(root.join(path_from_bytes(&path))) else {
            continue;
        };
        let mut entries = Vec::new();
        for entry in listing.flatten().take(remaining_count) {
            let name = entry.file_name().into_vec();
            let is_directory = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if is_directory && name != b".git" {
                queue.push_back([path.as_slice(), &name, b"/"].concat());
            }
            let kind = EntryKind::Ignored { is_directory };
            entries.push(Entry { name, kind });
        }
        if entries.len() == remaining_count {
            break;
        }
        // The directory itself counts as one name.
        remaining_count -= entries.len() + 1;
        entries.sort_unstable_by(|left, right| left.name.cmp(&right.name));
        let directory = Directory {
            entries: Arc::new(entries),
            tree: None,
            is_ignored: true,
        };
        directories.insert(path, directory);
    }
    directories
}
