//! The permission bits of files that were deleted. A tree records only whether a file is
//! executable, so an undo would otherwise recreate a private file as a world-readable one.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use super::Workspace;
use super::file_index::{EntryKind, FileIndex};
use super::file_state::PERMISSION_BITS;
use super::git::split_nul_separated;
use crate::error::{IoContext, Result};

impl Workspace {
    /// Records the permissions of each file that is in `previous` and not in `current`, unless they
    /// are the usual ones.
    pub(super) fn record_permissions(
        &self,
        previous: &FileIndex,
        current: &FileIndex,
    ) -> Result<()> {
        let mut records = Vec::new();
        for (parent, directory) in &previous.directories {
            let current_directory = current.directories.get(parent);
            if current_directory.is_some_and(|current| current.tree == directory.tree) {
                continue;
            }
            for (name, record) in directory.files() {
                let bits = record.stat.mode & PERMISSION_BITS;
                let entry = current_directory.and_then(|current| current.find_entry(name));
                // A symbolic link has all of its bits set.
                if !matches!(bits, 0o644 | 0o755 | 0o777)
                    && !matches!(entry, Some(EntryKind::File(_)))
                {
                    records
                        .extend([b"\0", format!("{bits:04o}").as_bytes(), parent, name].concat());
                }
            }
        }
        if records.is_empty() {
            return Ok(());
        }
        let path = self.permissions_file();
        super::append_to_file(&path, &records).with_path("write", &path)
    }

    /// Returns the latest recorded permission bits of each path.
    pub(super) fn load_recorded_permissions(&self) -> HashMap<Vec<u8>, u32> {
        let records = fs::read(self.permissions_file()).unwrap_or_default();
        let mut permissions = HashMap::new();
        for record in split_nul_separated(&records) {
            if let Some((digits, path)) = record.split_at_checked(4)
                && let Ok(bits) = u32::from_str_radix(&String::from_utf8_lossy(digits), 8)
            {
                permissions.insert(path.to_vec(), bits);
            }
        }
        permissions
    }

    /// Returns the file of NUL-separated records, each of four octal digits and a path.
    fn permissions_file(&self) -> PathBuf {
        self.layout.worktree_state_directory().join("permissions")
    }
}
