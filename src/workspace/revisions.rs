//! Queries of the commits and the status of a repository that belongs to the user.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use super::git::{git_command_in, path_from_bytes, run_git, split_nul_separated};
use super::ignore_rules::DEFAULT_IGNORE_RULES;
use super::user_repository::run_git_in;
use crate::error::Result;

/// The mode of a tree entry that names a commit of another repository.
pub(super) const GITLINK_MODE: &str = "160000";

/// Returns a git command with `arguments` for the repository that contains `directory`, with hooks
/// disabled.
pub(super) fn build_git_command(directory: &Path, arguments: &[&str]) -> Command {
    let mut command = git_command_in(directory);
    command
        .args(["-c", "core.hooksPath=/dev/null"])
        .args(arguments);
    command
}

/// Runs git with `arguments`, which include `-z`, and returns the entries of its output.
pub(super) fn list_git_output(directory: &Path, arguments: &[&str]) -> Result<Vec<Vec<u8>>> {
    let output = run_git(&mut build_git_command(directory, arguments), &[])?;
    Ok(split_nul_separated(&output).map(<[u8]>::to_vec).collect())
}

/// Returns the `MODE OBJECT` of each file and gitlink in `revision`, by path.
pub(super) fn list_tree_entries(root: &Path, revision: &str) -> Result<BTreeMap<Vec<u8>, String>> {
    let mut entries = BTreeMap::new();
    for line in list_git_output(root, &["ls-tree", "-r", "-z", revision])? {
        if let Some((fields, path)) = split_listing_line(&line)
            && let [mode, _, object] = fields[..]
        {
            entries.insert(path.to_vec(), format!("{mode} {object}"));
        }
    }
    Ok(entries)
}

/// Splits a line of `git ls-tree` or `git ls-files --stage` into its fields and its path.
pub(super) fn split_listing_line(line: &[u8]) -> Option<(Vec<&str>, &[u8])> {
    let tab_index = line.iter().position(|byte| *byte == b'\t')?;
    let fields = str::from_utf8(&line[..tab_index]).ok()?;
    Some((fields.split(' ').collect(), &line[tab_index + 1..]))
}

/// Returns the paths that differ between the commits `first` and `second`.
pub(super) fn list_changed_paths(root: &Path, first: &str, second: &str) -> Result<Vec<Vec<u8>>> {
    let arguments = [
        "diff-tree",
        "-r",
        "-z",
        "--name-only",
        "--no-renames",
        first,
        second,
    ];
    list_git_output(root, &arguments)
}

/// Returns whether the commit `ancestor` is reachable from `descendant`.
pub(super) fn is_ancestor(directory: &Path, ancestor: &str, descendant: &str) -> bool {
    run_git_in(
        directory,
        &["merge-base", "--is-ancestor", ancestor, descendant],
    )
    .is_ok()
}

/// Returns the paths in the worktree at `root` that differ from its `HEAD`, including untracked
/// files other than caches and dependencies. A nested repository is one path.
pub(super) fn list_uncommitted_paths(root: &Path) -> Result<Vec<Vec<u8>>> {
    let status_arguments = [
        "--no-optional-locks",
        "status",
        "--porcelain",
        "-z",
        "--no-renames",
        "--untracked-files=no",
        "--ignore-submodules=dirty",
    ];
    let mut paths = Vec::new();
    for line in list_git_output(root, &status_arguments)? {
        // The path follows two status letters and a space.
        paths.extend(line.get(3..).map(<[u8]>::to_vec));
    }

    let mut command =
        build_git_command(root, &["ls-files", "-z", "--others", "--exclude-standard"]);
    for rule in DEFAULT_IGNORE_RULES.lines() {
        command.arg(format!("--exclude={rule}"));
    }
    for path in split_nul_separated(&run_git(&mut command, &[])?) {
        let is_in_cargo_target = path_from_bytes(path).ancestors().any(|ancestor| {
            ancestor.ends_with("target") && root.join(ancestor).join("CACHEDIR.TAG").exists()
        });
        if !is_in_cargo_target {
            paths.push(path.to_vec());
        }
    }
    Ok(paths)
}
