//! Submodules in a run's worktree.
//!
//! Each is a local clone of the project's checkout of that submodule, so it needs no network. It is
//! not a linked worktree of that checkout, because `git submodule update` would then rewrite
//! `core.worktree` in the configuration that the two share.

use std::fs;
use std::path::{Path, PathBuf};

use super::git::path_from_bytes;
use super::revisions::{GITLINK_MODE, list_git_output, list_tree_entries};
use super::user_repository::run_git_in;
use crate::error::{IoContext, Result};

/// Recursively checks out the submodules of the worktree at `root` from their counterparts under
/// `source_root`. Returns the paths of those that remain empty.
pub(super) fn check_out_submodules(source_root: &Path, root: &Path) -> Result<Vec<PathBuf>> {
    let mut missing_paths = Vec::new();
    if !root.join(".gitmodules").exists() {
        return Ok(missing_paths);
    }
    for (path, entry) in list_tree_entries(root, "HEAD")? {
        let Some((GITLINK_MODE, commit)) = entry.split_once(' ') else {
            continue;
        };
        let path = path_from_bytes(&path);
        let (source, directory) = (source_root.join(path), root.join(path));
        // A submodule outside a sparse checkout has no directory.
        if !directory.is_dir() {
            continue;
        }
        if source.join(".git").exists() && clone_submodule(&source, &directory, commit).is_ok() {
            for nested_path in check_out_submodules(&source, &directory)? {
                missing_paths.push(path.join(nested_path));
            }
        } else {
            fs::remove_dir_all(&directory).with_path("remove", &directory)?;
            fs::create_dir(&directory).with_path("create", &directory)?;
            missing_paths.push(path.to_owned());
        }
    }
    Ok(missing_paths)
}

/// Clones `source` into the empty `directory`, and checks out `commit`.
fn clone_submodule(source: &Path, directory: &Path, commit: &str) -> Result<()> {
    let source_path = source.to_string_lossy();
    let arguments = [
        "clone",
        "--quiet",
        "--no-checkout",
        "--origin=origin",
        &source_path,
        ".",
    ];
    run_git_in(directory, &arguments)?;
    run_git_in(
        directory,
        &["checkout", "--quiet", "--force", "--detach", commit],
    )?;
    if let Ok(url) = run_git_in(source, &["config", "remote.origin.url"]) {
        run_git_in(directory, &["config", "remote.origin.url", &url])?;
    }
    Ok(())
}

/// Returns the submodule paths that the `.gitmodules` file in `root` declares.
pub(super) fn list_declared_submodules(root: &Path) -> Vec<Vec<u8>> {
    if !root.join(".gitmodules").exists() {
        return Vec::new();
    }
    let arguments = [
        "config",
        "-z",
        "--file=.gitmodules",
        "--get-regexp",
        r"^submodule\..*\.path$",
    ];
    // git fails if no key matches. Each entry is the key, a newline and the value.
    let entries = list_git_output(root, &arguments).unwrap_or_default();
    entries
        .iter()
        .filter_map(|entry| Some(entry.splitn(2, |byte| *byte == b'\n').nth(1)?.to_vec()))
        .collect()
}

/// Copies the `HEAD` commit of the submodule in `directory` to `reference` in the project's
/// checkout `destination`, so that `git submodule update` finds it after a merge.
pub(super) fn share_head_commit(
    directory: &Path,
    destination: &Path,
    reference: &str,
) -> Result<()> {
    if destination.join(".git").exists() {
        let source = directory.to_string_lossy();
        let refspec = format!("HEAD:{reference}");
        let arguments = [
            "fetch",
            "--quiet",
            "--no-tags",
            "--no-recurse-submodules",
            &source,
            &refspec,
        ];
        run_git_in(destination, &arguments)?;
    }
    Ok(())
}
