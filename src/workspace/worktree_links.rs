//! The links between a repository and its linked worktrees, as gitrepository-layout(5) defines them.
//!
//! A linked worktree has a `.git` file that names its *registration*, `worktrees/NAME` in the common
//! git directory. The registration's `gitdir` file names that `.git` file in turn.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::user_repository::{
    find_git_directories, find_repository_root, read_path_file, run_git_in,
};
use crate::paths::Layout;

/// Returns the directory that has, or will get, the store for `directory`, if `directory` is in a
/// linked worktree.
///
/// That is the corresponding directory of the main worktree. A bare repository has none, so its
/// worktrees use the store that one of them already has, or else one next to the repository.
pub(crate) fn find_shared_directory(directory: &Path) -> Option<PathBuf> {
    let root = find_repository_root(directory)?;
    let relative_path = directory.strip_prefix(root).ok()?;
    let join_relative_path = |base: &Path| -> PathBuf {
        // Unlike `join`, this adds no trailing separator if `relative_path` is empty.
        base.components()
            .chain(relative_path.components())
            .collect()
    };
    let git_directories = find_git_directories(root);
    if git_directories.worktree == git_directories.common {
        return None;
    }
    let common = git_directories.common.canonicalize().ok()?;
    let parent = common.parent()?;
    let read_setting = |key: &str| run_git_in(&common, &["--git-dir=.", "config", key]).ok();
    let is_bare = || read_setting("core.bare").is_some_and(|value| value == "true");
    if common.ends_with(".git") && (join_relative_path(parent).is_dir() || !is_bare()) {
        return Some(join_relative_path(parent));
    }
    let has_store = |path: &Path| Layout::new(path.to_owned()).database_file().exists();
    if has_store(directory) {
        return None;
    }
    let is_named_by_parent =
        find_git_directories(parent).common.canonicalize().ok() == Some(common.clone());
    let default_directory = join_relative_path(if is_named_by_parent { parent } else { &common });
    if has_store(&default_directory) {
        return Some(default_directory);
    }
    // The repository of a submodule names its main worktree.
    if let Some(main_worktree) = read_setting("core.worktree") {
        return Some(join_relative_path(
            &common.join(main_worktree).canonicalize().ok()?,
        ));
    }
    for registration in list_registrations(&common) {
        if let Some(worktree) = find_linked_worktree(&registration)
            && has_store(&join_relative_path(&worktree))
        {
            return Some(join_relative_path(&worktree));
        }
    }
    // A worktree with a configuration file keeps the store beside that file.
    let has_config = Layout::new(directory.to_owned()).config_file().exists();
    (!has_config && is_bare()).then_some(default_directory)
}

/// Reconnects each worktree in `worktrees_directory` whose repository has moved, to the repository
/// that contains `project_directory`.
///
/// `git worktree repair` is not used, because it also rewrites the user's other worktrees. Errors
/// are ignored, since the next git command in the worktree reports them.
pub(crate) fn repair_worktree_links(project_directory: &Path, worktrees_directory: &Path) {
    let registrations_directory = find_common_directory(project_directory).join("worktrees");
    for entry in fs::read_dir(worktrees_directory)
        .into_iter()
        .flatten()
        .flatten()
    {
        let link_file = entry.path().join(".git");
        if let Some(old_registration) = read_path_file(&link_file, "gitdir: ")
            && !old_registration.exists()
            && let Some(name) = old_registration.file_name()
        {
            let registration = registrations_directory.join(name);
            if registration.is_dir() {
                let _ = fs::write(&link_file, format_link("gitdir: ", &registration));
                let _ = fs::write(registration.join("gitdir"), format_link("", &link_file));
            }
        }
    }
}

/// Removes each registration that has `reference` checked out, and whose worktree belongs to another
/// repository. A copy of a repository has such registrations for the original's worktrees.
pub(super) fn remove_stale_registrations(project_directory: &Path, reference: &str) {
    for registration in list_registrations(&find_common_directory(project_directory)) {
        let head = fs::read_to_string(registration.join("HEAD")).unwrap_or_default();
        let has_worktree =
            read_path_file(&registration.join("gitdir"), "").is_some_and(|link| link.exists());
        if head.trim_end().strip_prefix("ref: ") == Some(reference)
            && has_worktree
            && find_linked_worktree(&registration).is_none()
        {
            let _ = fs::remove_dir_all(registration);
        }
    }
}

fn find_common_directory(project_directory: &Path) -> PathBuf {
    match find_repository_root(project_directory) {
        Some(root) => find_git_directories(root).common,
        // The project directory is a bare repository.
        None => project_directory.to_owned(),
    }
}

fn list_registrations(common_directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(common_directory.join("worktrees"));
    let mut registrations: Vec<PathBuf> = entries
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    registrations.sort();
    registrations
}

/// Returns the root of the worktree of `registration`, if the two link to each other.
fn find_linked_worktree(registration: &Path) -> Option<PathBuf> {
    let link_file = read_path_file(&registration.join("gitdir"), "")?;
    let target = read_path_file(&link_file, "gitdir: ")?
        .canonicalize()
        .ok()?;
    if target != registration.canonicalize().ok()? {
        return None;
    }
    link_file.parent()?.canonicalize().ok()
}

fn format_link(prefix: &str, target: &Path) -> Vec<u8> {
    [prefix.as_bytes(), target.as_os_str().as_bytes(), b"\n"].concat()
}
