//! [`DirectoryUpdate`], which replaces several files of a directory together.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::error::{IoContext, Result};

/// The suffix of the name of a staging directory.
const STAGING_SUFFIX: &str = ".flow-staging";

/// A set of changes to the files of one directory. Paths are relative to that directory.
///
/// Every file is written and synced in a staging directory before any existing file is touched.
/// The two directories are then exchanged in one system call. Where that is not possible, the files
/// are renamed one at a time, so each has either its old or its new content.
#[derive(Default)]
pub(super) struct DirectoryUpdate {
    /// The new content of each file, in the order in which they are renamed.
    pub writes: Vec<(PathBuf, String)>,
    pub removals: Vec<PathBuf>,
}

impl DirectoryUpdate {
    /// Applies the changes to `directory`, which is created if it does not exist.
    ///
    /// `subdirectory` is the only one in which files change. The caller must prevent concurrent
    /// updates of `directory`.
    pub(super) fn apply(mut self, directory: &Path, subdirectory: &str) -> Result<()> {
        let directory = &directory
            .canonicalize()
            .unwrap_or_else(|_| directory.to_owned());
        self.writes.retain(|(path, content)| {
            !fs::read(directory.join(path)).is_ok_and(|current| current == content.as_bytes())
        });
        let name = directory.file_name().unwrap_or_default().to_string_lossy();
        let outer_staging_path = directory.with_file_name(format!(".{name}{STAGING_SUFFIX}"));
        let inner_staging_path = directory.join(STAGING_SUFFIX);
        // A killed process may have left these.
        let _ = fs::remove_dir_all(&outer_staging_path);
        let _ = fs::remove_dir_all(&inner_staging_path);
        if self.writes.is_empty() && self.removals.is_empty() {
            return Ok(());
        }

        match self.exchange_directory(directory, subdirectory, outer_staging_path) {
            Ok(()) => return Ok(()),
            Err(error) => tracing::debug!(%error, "cannot exchange the directory"),
        }
        self.rename_files(directory, inner_staging_path)
            .with_path("write in", directory)
    }

    /// Builds a complete new version of `directory` at `staging_path`, and exchanges the two.
    /// Changes nothing if it fails.
    fn exchange_directory(
        &self,
        directory: &Path,
        subdirectory: &str,
        staging_path: PathBuf,
    ) -> io::Result<()> {
        // The user's shell would be left in a deleted directory.
        if std::env::current_dir().is_ok_and(|current| current.starts_with(directory)) {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        let staging = StagingDirectory::create(staging_path)?;
        let staged = self.stage_files(directory, &staging)?;
        if directory.symlink_metadata().is_ok() {
            let other_directories =
                self.link_unchanged_files(directory, &staged, Path::new(""), subdirectory)?;
            sync_directories(&staged, subdirectory);
            exchange_paths(&staged, directory)?;
            // Another program may be using the originals. If one cannot return, its copy stays.
            for path in other_directories {
                let _ = exchange_paths(&staged.join(&path), &directory.join(&path));
            }
            Ok(())
        } else {
            sync_directories(&staged, subdirectory);
            fs::rename(&staged, directory)
        }
    }

    /// Moves the new files into `directory` one at a time, after all of them are written.
    fn rename_files(&self, directory: &Path, staging_path: PathBuf) -> io::Result<()> {
        let staging = StagingDirectory::create(staging_path)?;
        let staged = self.stage_files(directory, &staging)?;
        for (path, _) in &self.writes {
            create_parent_directory(&directory.join(path))?;
        }
        for (path, _) in &self.writes {
            fs::rename(staged.join(path), directory.join(path))?;
        }
        for path in &self.removals {
            fs::remove_file(directory.join(path))?;
        }
        Ok(())
    }

    /// Writes the new files under `staging`, each with the permissions of the file in `directory`
    /// that it replaces. Returns the directory that contains them.
    fn stage_files(&self, directory: &Path, staging: &StagingDirectory) -> io::Result<PathBuf> {
        let staged = staging.0.join("content");
        fs::create_dir(&staged)?;
        for (path, content) in &self.writes {
            let staged_path = staged.join(path);
            create_parent_directory(&staged_path)?;
            let mut file = File::create(&staged_path)?;
            if let Ok(metadata) = directory.join(path).metadata() {
                file.set_permissions(metadata.permissions())?;
            }
            file.write_all(content.as_bytes())?;
            file.sync_data()?;
        }
        Ok(staged)
    }

    /// Hard-links the files under `relative_path` that are neither written nor removed, from
    /// `directory` into `staged`. Returns the outermost directories other than `subdirectory`.
    fn link_unchanged_files(
        &self,
        directory: &Path,
        staged: &Path,
        relative_path: &Path,
        subdirectory: &str,
    ) -> io::Result<Vec<PathBuf>> {
        let source = directory.join(relative_path);
        let target = staged.join(relative_path);
        fs::create_dir_all(&target)?;
        let mut other_directories = Vec::new();
        for entry in fs::read_dir(&source)? {
            let entry = entry?;
            let path = relative_path.join(entry.file_name());
            let is_subdirectory = path == Path::new(subdirectory);
            if entry.file_type()?.is_dir() {
                let nested = self.link_unchanged_files(directory, staged, &path, subdirectory)?;
                other_directories.extend(if is_subdirectory { nested } else { vec![path] });
            } else if is_subdirectory {
                // A symbolic link leads to files that an exchange would not replace.
                return Err(io::ErrorKind::Unsupported.into());
            } else if !self.removals.contains(&path) && !staged.join(&path).exists() {
                fs::hard_link(entry.path(), staged.join(&path))?;
            }
        }
        fs::set_permissions(&target, source.metadata()?.permissions())?;
        Ok(other_directories)
    }
}

/// A temporary directory that git ignores. It is removed when dropped.
struct StagingDirectory(PathBuf);

impl StagingDirectory {
    fn create(path: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&path)?;
        let staging = Self(path);
        fs::write(staging.0.join(".gitignore"), "*\n")?;
        Ok(staging)
    }
}

impl Drop for StagingDirectory {
    fn drop(&mut self) {
        // The `.gitignore` is removed last, in case the process is killed meanwhile.
        let _ = fs::remove_dir_all(self.0.join("content"));
        let _ = fs::remove_dir_all(&self.0);
    }
}

fn create_parent_directory(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Syncs the entries of `directory` and its `subdirectory`, where the file system supports that.
fn sync_directories(directory: &Path, subdirectory: &str) {
    for path in [&directory.join(subdirectory), directory] {
        let _ = File::open(path).and_then(|file| file.sync_all());
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu", not(portable)))]
fn exchange_paths(first: &Path, second: &Path) -> io::Result<()> {
    use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
    let flags = RenameFlags::RENAME_EXCHANGE;
    Ok(renameat2(AT_FDCWD, first, AT_FDCWD, second, flags)?)
}

#[cfg(not(all(target_os = "linux", target_env = "gnu", not(portable))))]
fn exchange_paths(_: &Path, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
