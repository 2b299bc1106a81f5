//! Copying of the ignored files that the `copy` setting names, such as `.env`, into a new worktree.

use std::path::{Component, Path};
use std::{fs, io};

use super::error::WorkspaceError;
use crate::error::{IoContext, Result};

/// Copies the files and directories under `source` that match the glob `patterns` to the same
/// relative paths under `destination`. Existing files are not overwritten.
pub(super) fn copy_matching_files(
    source: &Path,
    destination: &Path,
    patterns: &[String],
) -> Result<()> {
    let source_text = source.to_string_lossy();
    for pattern in patterns {
        // Glob metacharacters in `source` itself are literal.
        let absolute_pattern = source.join(pattern).to_string_lossy().replacen(
            &*source_text,
            &glob::Pattern::escape(&source_text),
            1,
        );
        let matches =
            glob::glob(&absolute_pattern).map_err(|error| WorkspaceError::InvalidCopyPattern {
                pattern: pattern.clone(),
                source: error,
            })?;
        for path in matches.flatten() {
            let relative_path = match path.strip_prefix(source) {
                Ok(relative_path) if is_project_path(relative_path) => relative_path,
                _ => {
                    let pattern = pattern.clone();
                    return Err(WorkspaceError::CopyOutsideProject { pattern }.into());
                }
            };
            copy_missing_files(&path, &destination.join(relative_path)).with_path("copy", &path)?;
        }
    }
    Ok(())
}

/// Returns whether `relative_path` has no `..`, `.flow` or `.git` component.
fn is_project_path(relative_path: &Path) -> bool {
    relative_path.components().all(|component| match component {
        Component::Normal(name) => name != ".flow" && name != ".git",
        _ => false,
    })
}

/// Recursively copies `source` to `destination`, skipping files that exist. Symbolic links are
/// copied as links.
pub(crate) fn copy_missing_files(source: &Path, destination: &Path) -> io::Result<()> {
    let file_type = source.symlink_metadata()?.file_type();
    if file_type.is_dir() {
        for entry in fs::read_dir(source)? {
            let entry = entry?;
            copy_missing_files(&entry.path(), &destination.join(entry.file_name()))?;
        }
        return Ok(());
    }
    if destination.symlink_metadata().is_ok() {
        return Ok(());
    }
    if let Some(parent) = destination.parent() {
        fs::create_dir_all(parent)?;
    }
    if file_type.is_symlink() {
        std::os::unix::fs::symlink(fs::read_link(source)?, destination)?;
    } else {
        fs::copy(source, destination)?;
    }
    Ok(())
}
