//! Reading and retaining the blobs of recorded trees, some of which the store may not have.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use super::file_content::MAX_UNTRACKED_FILE_BYTES;
use super::git::{TemporaryIndex, format_index_entry, run_git, run_git_for_text};
use super::object_id::{ObjectId, format_id_lines};
use super::{FileChange, Workspace};
use crate::artifact::{Changes, TreeId};
use crate::error::{IoContext, Result};

impl Workspace {
    /// Makes the content of `trees` independent of the user's repository, and exempts it from garbage
    /// collection. The trees should contain only changed files.
    pub(crate) fn make_durable(&self, trees: &[&TreeId]) -> Result<()> {
        let mut tree_ids: Vec<ObjectId> = Vec::new();
        for tree in trees {
            if **tree != TreeId::empty() {
                tree_ids.extend(ObjectId::parse(&tree.0));
            }
        }
        if tree_ids.is_empty() {
            return Ok(());
        }
        let _lock = self.lock_objects(File::lock_shared)?;
        let path = self.pins_file();
        // The leading newline ends a line that an interrupted write left incomplete.
        let lines = [b"\n".to_vec(), format_id_lines(&tree_ids)].concat();
        super::append_to_file(&path, &lines).with_path("write", &path)?;
        self.copy_borrowed_objects(&self.list_reachable_objects(&tree_ids)?)
    }

    /// Returns the file that lists the trees that [`Self::make_durable`] was given.
    pub(super) fn pins_file(&self) -> PathBuf {
        self.layout.git_directory().join("pins")
    }

    /// Locks the object directory with `lock`, until the returned file is dropped. Garbage collection
    /// locks it exclusively.
    pub(super) fn lock_objects(&self, lock: fn(&File) -> std::io::Result<()>) -> Result<File> {
        let path = self.layout.git_directory().join("objects");
        let file = File::open(&path).with_path("lock", &path)?;
        lock(&file).with_path("lock", &path)?;
        Ok(file)
    }

    /// Returns the readable objects among `roots` and under them.
    pub(super) fn list_reachable_objects(&self, roots: &[ObjectId]) -> Result<Vec<ObjectId>> {
        let mut command = self.git_command(&["rev-list", "--objects", "--no-object-names"]);
        command.args(["--missing=allow-any", "--ignore-missing", "--stdin"]);
        let listing = run_git_for_text(&mut command, &format_id_lines(roots))?;
        Ok(listing.lines().filter_map(ObjectId::parse).collect())
    }

    /// Copies each of `ids` that only a repository of the user has into the internal repository.
    pub(super) fn copy_borrowed_objects(&self, ids: &[ObjectId]) -> Result<()> {
        let foreign_ids = Vec::from_iter(find_missing(self.local_git_command(&[]), ids)?);
        let missing_ids = self.find_missing_objects(&foreign_ids)?;
        let input = format_id_lines(foreign_ids.iter().filter(|id| !missing_ids.contains(id)));
        if input.is_empty() {
            return Ok(());
        }
        let pack = self.write_pack(self.pack_command(&["--window=0"]), &input)?;
        self.import_pack(pack.path())
    }

    /// Returns those of `ids` that neither the store nor a repository of the user has.
    pub(super) fn find_missing_objects(&self, ids: &[ObjectId]) -> Result<HashSet<ObjectId>> {
        find_missing(self.git_command(&[]), ids)
    }

    /// Returns the size of each of `ids`, or `None` if it is missing.
    pub(super) fn read_object_sizes<'a>(
        &self,
        ids: impl IntoIterator<Item = &'a ObjectId>,
    ) -> Result<Vec<Option<u64>>> {
        let mut command =
            self.git_command(&["cat-file", "--batch-check=%(objectsize)", "--buffer"]);
        let listing = run_git_for_text(&mut command, &format_id_lines(ids))?;
        Ok(listing.lines().map(|line| line.parse().ok()).collect())
    }

    /// Returns the bytes of a recorded file, or `None` if they were not recorded.
    pub(super) fn read_blob(&self, blob_id: &str) -> Result<Option<Vec<u8>>> {
        let error = match self.run_git(&["cat-file", "blob", blob_id]) {
            Ok(content) => return Ok(Some(content)),
            Err(error) => error,
        };
        let ids = Vec::from_iter(ObjectId::parse(blob_id));
        if self.find_missing_objects(&ids)?.is_empty() {
            return Err(error);
        }
        Ok(None)
    }

    /// Returns the paths of the `changes` whose earlier or later content was not recorded, such as
    /// untracked files above [`MAX_UNTRACKED_FILE_BYTES`].
    pub(crate) fn list_unrecorded_files(&self, changes: &[FileChange]) -> Result<Vec<String>> {
        let ids: Vec<ObjectId> = changes.iter().flat_map(list_blobs).collect();
        let missing_ids = self.find_missing_objects(&ids)?;
        let mut paths = BTreeSet::new();
        for change in changes {
            if list_blobs(change).any(|id| missing_ids.contains(&id)) {
                paths.insert(change.path());
            }
        }
        Ok(Vec::from_iter(paths))
    }

    /// Returns `changes` with a notice as both sides of each file whose content was not recorded, so
    /// that git can format them as a patch. The result must never be applied.
    pub(super) fn substitute_unrecorded(&self, changes: &Changes) -> Result<Changes> {
        let file_changes = self.diff_trees(&changes.before, &changes.after)?;
        let unrecorded_files = self.list_unrecorded_files(&file_changes)?;
        if unrecorded_files.is_empty() {
            return Ok(changes.clone());
        }
        let mut sides = [Vec::new(), Vec::new()];
        for change in &file_changes {
            let is_unrecorded = unrecorded_files.binary_search(&change.path()).is_ok();
            for (entries, entry) in sides.iter_mut().zip([&change.before, &change.after]) {
                let Some((mode, blob_id)) = entry.as_ref().and_then(|text| text.split_once(' '))
                else {
                    continue;
                };
                let blob_id = if is_unrecorded {
                    self.write_blob(format_notice(blob_id).as_bytes())?
                } else {
                    blob_id.to_owned()
                };
                entries.push(format_index_entry(
                    &format!("{mode} {blob_id}"),
                    &change.path,
                ));
            }
        }
        Ok(Changes {
            before: TemporaryIndex::new(self, &sides[0])?.write_tree()?,
            after: TemporaryIndex::new(self, &sides[1])?.write_tree()?,
            ..changes.clone()
        })
    }
}

fn format_notice(blob_id: &str) -> String {
    let limit_mib = MAX_UNTRACKED_FILE_BYTES / (1024 * 1024);
    format!(
        "(content {blob_id:.12} is not shown, and this change cannot be undone: the file is \
         untracked and larger than {limit_mib} MiB, or its content was pruned)\n"
    )
}

fn list_blobs(change: &FileChange) -> impl Iterator<Item = ObjectId> {
    let entries = change.before.iter().chain(&change.after);
    entries.filter_map(|entry| ObjectId::from_tree_entry(entry))
}

/// Returns those of `ids` that the git `command` cannot read.
fn find_missing(mut command: Command, ids: &[ObjectId]) -> Result<HashSet<ObjectId>> {
    if ids.is_empty() {
        return Ok(HashSet::new());
    }
    command.args(["cat-file", "--batch-check=%(objectname)", "--buffer"]);
    let listing = run_git(&mut command, &format_id_lines(ids))?;
    Ok(listing
        .split(|byte| *byte == b'\n')
        .filter_map(|line| ObjectId::parse(line.strip_suffix(b" missing")?))
        .collect())
}
