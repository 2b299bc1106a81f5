//! [`TrackedFiles`], the entries of a git index with their cached metadata.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::file_index::{FileStat, NANOSECONDS_PER_SECOND, to_nanoseconds};
use super::git::run_git;
use super::object_id::ObjectId;

/// The entries of one or more git indexes, sorted by their paths relative to the worktree.
#[derive(Debug, Default)]
pub(super) struct TrackedFiles(Vec<TrackedFile>);

#[derive(Debug)]
pub(super) struct TrackedFile {
    pub path: Vec<u8>,
    /// `None` for a submodule, and in a repository that does not use SHA-1.
    pub blob: Option<ObjectId>,
    pub is_submodule: bool,
    /// Whether a sparse checkout omits the file.
    pub is_sparse: bool,
    /// The file's metadata when it had the content of `blob`.
    stat: Option<CachedStat>,
}

#[derive(Debug)]
struct CachedStat {
    changed_at: i64,
    modified_at: i64,
    /// The lower 32 bits of the size.
    size: u32,
    /// Whether the file was modified so shortly before the index was written that a further
    /// modification could have the same timestamp.
    is_racy: bool,
}

impl TrackedFile {
    /// Returns whether `stat` proves that the file has not changed since git read it.
    pub(crate) fn is_unchanged(&self, stat: &FileStat) -> bool {
        self.has_same_size_and_modification_time(stat)
            && self.stat.as_ref().is_some_and(|cached| {
                !cached.is_racy && is_same_time(cached.changed_at, stat.changed_at)
            })
    }

    /// Unlike [`Self::is_unchanged`], this also holds in a copy of the repository.
    pub(crate) fn has_same_size_and_modification_time(&self, stat: &FileStat) -> bool {
        // git sets the cached size to 0 to invalidate an entry.
        self.stat.as_ref().is_some_and(|cached| {
            cached.size != 0
                && cached.size == stat.size as u32
                && is_same_time(cached.modified_at, stat.modified_at)
        })
    }
}

/// Compares only the seconds if `cached_time` is from a build of git that stores no nanoseconds.
fn is_same_time(cached_time: i64, time: i64) -> bool {
    cached_time == time || cached_time == time - time % NANOSECONDS_PER_SECOND
}

impl TrackedFiles {
    /// Lists the index `index_file` with the git `command`, and prepends `prefix` to each path. The
    /// list is empty if git fails.
    pub(crate) fn load(mut command: Command, index_file: &Path, prefix: &[u8]) -> Self {
        let Ok(metadata) = fs::metadata(index_file) else {
            return Self::default();
        };
        let written_at = FileStat::from_metadata(&metadata).modified_at;
        command.args(["ls-files", "-z", "-t", "--stage", "--debug"]);
        let listing = run_git(&mut command, &[]).unwrap_or_default();

        // Each entry is `TAG MODE ID STAGE\tPATH\0`, followed by indented lines of metadata.
        let mut files: Vec<TrackedFile> = Vec::new();
        for chunk in listing.split(|byte| *byte == 0) {
            let mut header = chunk;
            while header.starts_with(b" ") {
                let line_end = header.iter().position(|byte| *byte == b'\n');
                header = &header[line_end.map_or(header.len(), |index| index + 1)..];
            }
            if let Some(file) = files.last_mut() {
                file.stat = parse_stat(&chunk[..chunk.len() - header.len()], written_at);
            }
            files.extend(parse_header(header, prefix));
        }
        Self(files)
    }

    /// Adds the paths of `other` that are missing, without their blobs.
    pub(crate) fn add_paths(&mut self, other: Self) {
        for file in other.0 {
            self.0.push(TrackedFile { blob: None, ..file });
        }
        self.0.sort_by(|left, right| left.path.cmp(&right.path));
        self.0.dedup_by(|later, earlier| later.path == earlier.path);
    }

    pub(crate) fn find_file(&self, path: &[u8]) -> Option<&TrackedFile> {
        self.find_first_from(path).filter(|file| file.path == path)
    }

    /// Returns whether `path` is a tracked file, a submodule, or a directory that contains one.
    pub(crate) fn contains(&self, path: &[u8], is_directory: bool) -> bool {
        if !is_directory {
            return self.find_file(path).is_some();
        }
        let prefix = [path, b"/"].concat();
        self.find_file(path).is_some_and(|file| file.is_submodule)
            || self
                .find_first_from(&prefix)
                .is_some_and(|file| file.path.starts_with(&prefix))
    }

    fn find_first_from(&self, path: &[u8]) -> Option<&TrackedFile> {
        let index = self.0.partition_point(|file| file.path.as_slice() < path);
        self.0.get(index)
    }
}

fn parse_header(header: &[u8], prefix: &[u8]) -> Option<TrackedFile> {
    let tab_index = header.iter().position(|byte| *byte == b'\t')?;
    let mut fields = header[..tab_index].split(|byte| *byte == b' ');
    let is_sparse = fields.next()? == b"S";
    let is_submodule = fields.next()? == b"160000";
    let blob = ObjectId::parse(fields.next()?);
    Some(TrackedFile {
        path: [prefix, &header[tab_index + 1..]].concat(),
        blob: if is_submodule { None } else { blob },
        is_submodule,
        is_sparse,
        stat: None,
    })
}

/// Parses the metadata that `git ls-files --debug` prints. git does not guarantee that format. If it
/// changes, this returns `None`, and the file is read.
fn parse_stat(text: &[u8], index_written_at: i64) -> Option<CachedStat> {
    let mut lines = text.split(|byte| *byte == b'\n');
    let changed_at = parse_time(lines.next()?.strip_prefix(b"  ctime: ")?)?;
    let modified_at = parse_time(lines.next()?.strip_prefix(b"  mtime: ")?)?;
    let size_line = lines.find_map(|line| line.strip_prefix(b"  size: "))?;
    let size = parse_integer(size_line.split(|byte| *byte == b'\t').next()?)?;
    let resolution = match changed_at % NANOSECONDS_PER_SECOND {
        0 => NANOSECONDS_PER_SECOND,
        _ => 1,
    };
    Some(CachedStat {
        changed_at,
        modified_at,
        size: size as u32,
        is_racy: changed_at.saturating_add(resolution) > index_written_at,
    })
}

/// Parses `SECONDS:NANOSECONDS`.
fn parse_time(text: &[u8]) -> Option<i64> {
    let mut parts = text.split(|byte| *byte == b':').map(parse_integer);
    Some(to_nanoseconds(parts.next()??, parts.next()??))
}

fn parse_integer(digits: &[u8]) -> Option<i64> {
    str::from_utf8(digits).ok()?.parse().ok()
}
