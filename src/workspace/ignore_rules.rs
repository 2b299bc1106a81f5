//! The ignore rules that snapshots apply in addition to the worktree's `.gitignore` files.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::{Workspace, user_repository};
use crate::error::{IoContext, Result};
use crate::process::find_descriptor_path;

/// Caches and dependencies, for a project that has no `.gitignore` yet. A `.gitignore` can include
/// them again with `!`.
pub(super) const DEFAULT_IGNORE_RULES: &str =
    "node_modules/\n__pycache__/\n.venv/\n.pytest_cache/\n.mypy_cache/\n.DS_Store\n";

/// Returns a matcher for `rules` in the directory `root`. An invalid rule excludes nothing.
pub(super) fn compile_rules(root: &Path, rules: &str) -> Gitignore {
    let mut builder = GitignoreBuilder::new(root);
    for rule in rules.lines() {
        let _ = builder.add_line(None, rule);
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}

impl Workspace {
    /// Returns the user's ignore rules that are in no file of this worktree, in ascending precedence.
    pub(crate) fn read_local_ignore_rules(&self) -> String {
        if let Ok(rules) = fs::read_to_string(self.inherited_rules_file()) {
            return rules;
        }
        user_repository::read_outer_ignore_rules(&self.layout.working_directory)
    }

    /// Returns the file with the rules that a checkout of a snapshot has from its source.
    pub(super) fn inherited_rules_file(&self) -> PathBuf {
        self.layout
            .worktree_state_directory()
            .join("inherited-rules")
    }

    /// Returns flow's own rules, which apply to a path that no rule of the user matches.
    pub(super) fn collect_built_in_rules(&self) -> Result<String> {
        let root = &self.layout.working_directory;
        let mut rules = DEFAULT_IGNORE_RULES.to_owned();
        if root.join("target/CACHEDIR.TAG").exists() {
            rules.push_str("/target/\n");
        }
        // With `flow run > log`, flow's own output must not count as a change to the project.
        for stream in [io::stdout().as_fd(), io::stderr().as_fd()] {
            if let Some(path) = find_descriptor_path(stream)
                && let Ok(relative_path) = path.strip_prefix(root)
            {
                self.exclude_output_file(relative_path)?;
            }
        }
        rules.push_str(&fs::read_to_string(self.output_rules_path()).unwrap_or_default());
        Ok(rules)
    }

    /// Returns the path of the file with one rule for each file that has received flow's output.
    fn output_rules_path(&self) -> PathBuf {
        self.layout.worktree_state_directory().join("left-out")
    }

    /// Excludes `relative_path` from all later snapshots, including those of other processes.
    fn exclude_output_file(&self, relative_path: &Path) -> Result<()> {
        let mut rule = String::from("/");
        for character in relative_path.to_string_lossy().chars() {
            if matches!(character, '*' | '?' | '[' | '\\' | ' ') {
                rule.push('\\');
            }
            rule.push(character);
        }
        let path = self.output_rules_path();
        let existing_rules = fs::read_to_string(&path).unwrap_or_default();
        if existing_rules.lines().any(|line| line == rule) {
            return Ok(());
        }
        fs::write(&path, format!("{existing_rules}{rule}\n")).with_path("write", &path)
    }
}
