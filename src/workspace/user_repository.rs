//! Queries of the user's own git repository, and the one ignore rule that flow adds to it.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use super::git::{git_command_in, run_git_for_text};
use super::rebase_rules::rebase_rules;
use crate::error::Result;
use crate::paths::find_xdg_directory;

const STORE_IGNORE_RULE: &str = "**/.flow/store/";

/// The git directories of one worktree. They are equal unless it is a linked worktree.
pub(super) struct GitDirectories {
    /// Contains the worktree's `HEAD` and index.
    pub worktree: PathBuf,
    /// Contains what all worktrees share, such as objects and `info/exclude`.
    pub common: PathBuf,
}

/// Runs git with `arguments` on the repository that contains `directory`, with hooks disabled.
/// Returns its trimmed output.
pub(super) fn run_git_in(directory: &Path, arguments: &[&str]) -> Result<String> {
    let mut command = git_command_in(directory);
    command
        .args(["-c", "core.hooksPath=/dev/null"])
        .args(arguments);
    run_git_for_text(&mut command, &[])
}

/// Returns the root of the git worktree that contains `directory`, if there is one.
pub(crate) fn find_repository_root(directory: &Path) -> Option<&Path> {
    directory
        .ancestors()
        .find(|ancestor| ancestor.join(".git").exists())
}

pub(super) fn find_git_directories(repository_root: &Path) -> GitDirectories {
    let dot_git = repository_root.join(".git");
    let worktree = read_path_file(&dot_git, "gitdir: ").unwrap_or(dot_git);
    let common =
        read_path_file(&worktree.join("commondir"), "").unwrap_or_else(|| worktree.clone());
    GitDirectories { worktree, common }
}

/// Reads the path that follows `prefix` in `file`, and resolves it against the file's directory.
pub(super) fn read_path_file(file: &Path, prefix: &str) -> Option<PathBuf> {
    let content = fs::read_to_string(file).ok()?;
    Some(
        file.parent()?
            .join(content.strip_prefix(prefix)?.trim_end()),
    )
}

/// Returns the `HEAD` commit of the repository that contains `directory`, if there is one.
pub(crate) fn get_head_commit(directory: &Path) -> Option<String> {
    let mut command = git_command_in(find_repository_root(directory)?);
    command.args(["rev-parse", "--verify", "--quiet", "HEAD"]);
    run_git_for_text(&mut command, &[]).ok()
}

/// Returns whether `directory` has uncommitted changes, which a new branch would not contain.
pub(crate) fn has_uncommitted_changes(directory: &Path) -> bool {
    let arguments = ["--no-optional-locks", "status", "--porcelain", "--", "."];
    run_git_in(directory, &arguments).is_ok_and(|status| !status.is_empty())
}

/// Like [`find_repository_root`], but returns `None` if the repository ignores `directory` as a
/// whole. Its rules would otherwise hide every change.
pub(super) fn find_enclosing_repository(directory: &Path) -> Option<&Path> {
    let root = find_repository_root(directory)?;
    let relative_path = directory.strip_prefix(root).ok()?;
    if root == directory {
        return Some(root);
    }
    // git reports no directory that contains a tracked file.
    let mut command = git_command_in(root);
    command
        .args(["check-ignore", "--quiet"])
        .arg(Path::new(".").join(relative_path));
    run_git_for_text(&mut command, &[]).is_err().then_some(root)
}

/// Returns the ignore rules that apply in `directory` and are in no file under it, rewritten to be
/// relative to it, in ascending precedence.
pub(super) fn read_outer_ignore_rules(directory: &Path) -> String {
    let global_rules = read_global_file(directory, "core.excludesFile", "ignore");
    match find_enclosing_repository(directory) {
        Some(root) => rebase_outer_rules(directory, root, &global_rules),
        None => global_rules,
    }
}

/// Like [`read_outer_ignore_rules`], but without `core.excludesFile`, and without running git.
pub(super) fn read_repository_ignore_rules(directory: &Path) -> String {
    let Some(root) = find_repository_root(directory) else {
        return String::new();
    };
    // A rule that ignores everything would hide every change.
    let rules = rebase_outer_rules(directory, root, "");
    let rules = rules.lines().filter(|rule| !matches!(*rule, "*" | "/**"));
    rules.flat_map(|rule| [rule, "\n"]).collect()
}

fn rebase_outer_rules(directory: &Path, repository_root: &Path, global_rules: &str) -> String {
    let Ok(relative_path) = directory.strip_prefix(repository_root) else {
        return String::new();
    };
    let exclude_file = find_git_directories(repository_root)
        .common
        .join("info/exclude");
    let mut rules = rebase_rules(global_rules, relative_path);
    rules.push_str(&rebase_rules(&read_text(&exclude_file), relative_path));
    let mut ancestor = repository_root.to_owned();
    let mut components = relative_path.components();
    while !components.as_path().as_os_str().is_empty() {
        let ancestor_rules = read_text(&ancestor.join(".gitignore"));
        rules.push_str(&rebase_rules(&ancestor_rules, components.as_path()));
        ancestor.extend(components.next());
    }
    rules
}

/// Returns the content of the file that git's `setting` names in `directory`. The default is the
/// file `default_name` in git's XDG configuration directory.
pub(super) fn read_global_file(directory: &Path, setting: &str, default_name: &str) -> String {
    let path = match run_git_in(directory, &["config", "--type=path", setting]) {
        Ok(path) => Some(
            find_repository_root(directory)
                .unwrap_or(directory)
                .join(path),
        ),
        Err(_) => find_xdg_directory("XDG_CONFIG_HOME", ".config")
            .map(|flow_directory| flow_directory.with_file_name("git").join(default_name)),
    };
    path.map_or_else(String::new, |path| read_text(&path) + "\n")
}

/// Returns the content of the file `path`, which is empty if it cannot be read.
fn read_text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// Adds a rule that ignores flow's store to `info/exclude` of the repository that contains
/// `directory`, unless the rule is there.
pub(super) fn exclude_store(directory: &Path) {
    let Some(repository_root) = find_repository_root(directory) else {
        return;
    };
    let info_directory = find_git_directories(repository_root).common.join("info");
    let path = info_directory.join("exclude");
    let rules = fs::read(&path).unwrap_or_default();
    if String::from_utf8_lossy(&rules)
        .lines()
        .any(|rule| rule == STORE_IGNORE_RULE)
    {
        return;
    }
    // Errors are ignored, because `git add` cannot add the store to a read-only repository either.
    if fs::create_dir_all(&info_directory).is_ok()
        && let Ok(mut file) = File::options().create(true).append(true).open(&path)
    {
        let _ = write!(file, "\n{STORE_IGNORE_RULE}\n");
    }
}
