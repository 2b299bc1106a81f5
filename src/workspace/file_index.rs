//! [`FileIndex`], the record of a worktree's latest snapshot, and its file format.
//!
//! Like git's index, it lets the next snapshot skip each file whose metadata is unchanged. It also
//! lists what was ignored. A missing or corrupt index is rebuilt from the files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::object_id::ObjectId;

const MAGIC: &[u8] = b"flow index 1\n";

const FILE_TYPE_MASK: u32 = 0o170_000;
const SYMLINK_MODE: u32 = 0o120_000;

pub(super) const NANOSECONDS_PER_SECOND: i64 = 1_000_000_000;

/// The state of a worktree at its latest snapshot.
#[derive(Debug, Default)]
pub(super) struct FileIndex {
    pub header: IndexHeader,
    /// Keyed by relative path with a trailing slash. The root's key is empty.
    pub directories: BTreeMap<Vec<u8>, Directory>,
}

/// The part of a [`FileIndex`] that does not describe individual files.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct IndexHeader {
    /// For each repository's directory, a value that changes with its tracked files.
    pub repository_signatures: BTreeMap<String, String>,
    /// The directories of the repositories from which blobs are borrowed.
    pub lending_repositories: BTreeSet<String>,
    /// Changes whenever an object may have been deleted from the store or from those repositories.
    pub object_signature: String,
    /// The content of each source of ignore rules.
    pub rules: BTreeMap<String, String>,
    /// The value of `rules` when the latest run took its base.
    pub base_rules: BTreeMap<String, String>,
    /// The paths that a new rule hid, and that have not been reported yet.
    pub hidden_files: BTreeSet<String>,
    /// The paths that stopped being ignored, and that have not been reported yet.
    pub unignored_files: BTreeSet<String>,
    /// The ignored paths that have appeared, and that have not been reported yet.
    #[serde(default)]
    pub new_ignored_paths: BTreeSet<String>,
    /// The ignored paths that are in the snapshot because a writer changed them, or was running when
    /// they became ignored. A directory ends with a slash.
    #[serde(default)]
    pub retained_paths: BTreeSet<String>,
    /// The files that were in a snapshot until a sparse checkout removed them.
    pub sparse_files: BTreeSet<String>,
}

#[derive(Debug, Default, Clone)]
pub(super) struct Directory {
    /// Sorted by name. Shared with the previous index if they are unchanged.
    pub entries: Arc<Vec<Entry>>,
    /// `None` if no file under the directory is in the snapshot.
    pub tree: Option<ObjectId>,
    /// Whether the directory is ignored, and `entries` only tells which names existed in it.
    pub is_ignored: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Entry {
    pub name: Vec<u8>,
    pub kind: EntryKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum EntryKind {
    File(FileRecord),
    /// With `is_excluded`, a rule matches the directory, and only its tracked files are recorded.
    Directory {
        is_excluded: bool,
    },
    Ignored {
        is_directory: bool,
    },
    /// No longer ignored, but omitted from snapshots until the next writer starts.
    Withheld {
        is_directory: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct FileRecord {
    pub stat: FileStat,
    /// The ID of the file's bytes, without any conversion.
    pub blob: ObjectId,
    pub storage: Storage,
    /// Whether the file may have changed without a change in `stat`, and must be read again.
    pub is_racy: bool,
    /// Whether this content entered the snapshot because the file stopped being ignored.
    pub is_unignored: bool,
}

/// Where the content of a file in a snapshot is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Storage {
    /// In the internal repository.
    Stored,
    /// In a repository of the user.
    Borrowed,
    /// Behind a filter such as LFS. The ID is that of the filter's output in the user's repository.
    Filtered(ObjectId),
    /// Only in the working file.
    Unrecorded,
}

/// The metadata by which a change to a file is detected. Times are in nanoseconds.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(super) struct FileStat {
    /// The file type and permission bits.
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    pub modified_at: i64,
    pub changed_at: i64,
}

impl FileStat {
    pub(crate) fn from_metadata(metadata: &Metadata) -> Self {
        Self {
            mode: metadata.mode(),
            size: metadata.len(),
            inode: metadata.ino(),
            modified_at: to_nanoseconds(metadata.mtime(), metadata.mtime_nsec()),
            changed_at: to_nanoseconds(metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    /// Returns the file's mode in a git tree.
    pub(crate) fn to_tree_mode(self) -> u32 {
        if self.mode & FILE_TYPE_MASK == SYMLINK_MODE {
            SYMLINK_MODE
        } else if self.mode & 0o100 == 0 {
            0o100_644
        } else {
            0o100_755
        }
    }
}

pub(super) fn to_nanoseconds(seconds: i64, nanoseconds: i64) -> i64 {
    seconds
        .wrapping_mul(NANOSECONDS_PER_SECOND)
        .wrapping_add(nanoseconds)
}

impl EntryKind {
    pub(crate) fn is_directory(self) -> bool {
        match self {
            Self::File(_) => false,
            Self::Directory { .. } => true,
            Self::Ignored { is_directory } | Self::Withheld { is_directory } => is_directory,
        }
    }
}

impl Directory {
    pub(crate) fn find_entry(&self, name: &[u8]) -> Option<EntryKind> {
        let position = self
            .entries
            .binary_search_by(|entry| entry.name.as_slice().cmp(name));
        position.ok().map(|index| self.entries[index].kind)
    }

    /// Returns the name and record of each file directly in the directory.
    pub(crate) fn files(&self) -> impl Iterator<Item = (&[u8], &FileRecord)> {
        self.entries.iter().filter_map(|entry| match &entry.kind {
            EntryKind::File(record) => Some((entry.name.as_slice(), record)),
            _ => None,
        })
    }
}

/// Splits `path` into the key of its parent directory and its name, without a trailing slash.
pub(super) fn split_path(path: &[u8]) -> (&[u8], &[u8]) {
    let path = path.strip_suffix(b"/").unwrap_or(path);
    let slash_index = path.iter().rposition(|byte| *byte == b'/');
    path.split_at(slash_index.map_or(0, |index| index + 1))
}

impl FileIndex {
    /// Reads the index at `path`. Returns `None` if it is missing, corrupt or in another format.
    pub(crate) fn load(path: &Path) -> Option<Self> {
        let bytes = fs::read(path).ok()?;
        let (content, checksum) = bytes.split_last_chunk::<{ blake3::OUT_LEN }>()?;
        let mut decoder = Decoder(content.strip_prefix(MAGIC)?);
        if blake3::hash(content) != *checksum {
            return None;
        }
        let header = serde_json::from_slice(decoder.read_bytes()?).ok()?;
        let mut directories = BTreeMap::new();
        while !decoder.0.is_empty() {
            directories.insert(decoder.read_bytes()?.to_vec(), decoder.read_directory()?);
        }
        Some(Self {
            header,
            directories,
        })
    }

    /// Returns the content of the index's file.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut output = MAGIC.to_vec();
        let header = serde_json::json!(self.header).to_string();
        encode_bytes(&mut output, header.as_bytes());
        for (path, directory) in &self.directories {
            encode_bytes(&mut output, path);
            output.push(u8::from(directory.is_ignored));
            output.push(u8::from(directory.tree.is_some()));
            output.extend(directory.tree.unwrap_or_default().0);
            output.extend((directory.entries.len() as u32).to_le_bytes());
            for entry in directory.entries.iter() {
                encode_entry(&mut output, entry);
            }
        }
        let checksum = blake3::hash(&output);
        output.extend(checksum.as_bytes());
        output
    }

    /// Returns the path and record of each file for which `predicate` holds.
    pub(crate) fn list_files(
        &self,
        predicate: impl Fn(&FileRecord) -> bool,
    ) -> Vec<(Vec<u8>, FileRecord)> {
        let mut files = Vec::new();
        for (path, directory) in &self.directories {
            for (name, record) in directory.files() {
                if predicate(record) {
                    files.push(([path, name].concat(), *record));
                }
            }
        }
        files
    }
}

fn encode_bytes(output: &mut Vec<u8>, bytes: &[u8]) {
    output.extend((bytes.len() as u32).to_le_bytes());
    output.extend_from_slice(bytes);
}

fn encode_entry(output: &mut Vec<u8>, entry: &Entry) {
    encode_bytes(output, &entry.name);
    match entry.kind {
        EntryKind::Directory { is_excluded } => output.extend([b'd', u8::from(is_excluded)]),
        EntryKind::Ignored { is_directory } => output.extend([b'i', u8::from(is_directory)]),
        EntryKind::Withheld { is_directory } => output.extend([b'w', u8::from(is_directory)]),
        EntryKind::File(record) => {
            output.extend([b'f', record.is_racy.into(), record.is_unignored.into()]);
            output.extend(record.stat.mode.to_le_bytes());
            output.extend(record.stat.size.to_le_bytes());
            output.extend(record.stat.inode.to_le_bytes());
            output.extend(record.stat.modified_at.to_le_bytes());
            output.extend(record.stat.changed_at.to_le_bytes());
            output.extend(record.blob.0);
            match record.storage {
                Storage::Stored => output.push(b's'),
                Storage::Borrowed => output.push(b'b'),
                Storage::Unrecorded => output.push(b'u'),
                Storage::Filtered(filtered_blob) => {
                    output.push(b'f');
                    output.extend(filtered_blob.0);
                }
            }
        }
    }
}

/// The unread part of an index file. Each method returns `None` on invalid input.
struct Decoder<'a>(&'a [u8]);

impl<'a> Decoder<'a> {
    fn read_array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*array)
    }

    fn read_length(&mut self) -> Option<usize> {
        Some(u32::from_le_bytes(self.read_array()?) as usize)
    }

    fn read_bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.read_length()?;
        let (bytes, rest) = self.0.split_at_checked(length)?;
        self.0 = rest;
        Some(bytes)
    }

    fn read_directory(&mut self) -> Option<Directory> {
        let [is_ignored, has_tree] = self.read_array()?;
        let tree = ObjectId(self.read_array()?);
        let entry_count = self.read_length()?;
        let mut entries = Vec::with_capacity(entry_count);
        for _ in 0..entry_count {
            entries.push(Entry {
                name: self.read_bytes()?.to_vec(),
                kind: self.read_entry_kind()?,
            });
        }
        Some(Directory {
            entries: Arc::new(entries),
            tree: (has_tree != 0).then_some(tree),
            is_ignored: is_ignored != 0,
        })
    }

    fn read_entry_kind(&mut self) -> Option<EntryKind> {
        let [tag, flag] = self.read_array()?;
        let flag = flag != 0;
        match tag {
            b'd' => Some(EntryKind::Directory { is_excluded: flag }),
            b'i' => Some(EntryKind::Ignored { is_directory: flag }),
            b'w' => Some(EntryKind::Withheld { is_directory: flag }),
            b'f' => self.read_file_record(flag).map(EntryKind::File),
            _ => None,
        }
    }

    fn read_file_record(&mut self, is_racy: bool) -> Option<FileRecord> {
        Some(FileRecord {
            is_racy,
            is_unignored: self.read_array()? != [0],
            stat: FileStat {
                mode: u32::from_le_bytes(self.read_array()?),
                size: u64::from_le_bytes(self.read_array()?),
                inode: u64::from_le_bytes(self.read_array()?),
                modified_at: i64::from_le_bytes(self.read_array()?),
                changed_at: i64::from_le_bytes(self.read_array()?),
            },
            blob: ObjectId(self.read_array()?),
            storage: match self.read_array()? {
                [b's'] => Storage::Stored,
                [b'b'] => Storage::Borrowed,
                [b'u'] => Storage::Unrecorded,
                [b'f'] => Storage::Filtered(ObjectId(self.read_array()?)),
                _ => return None,
            },
        })
    }
}
