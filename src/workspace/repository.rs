//! [`Repository`], which tells a snapshot what one of the user's repositories tracks and ignores.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::Workspace;
use super::file_index::FileStat;
use super::git::{git_command_in, join_nul_separated, path_from_bytes, run_git, run_git_query};
use super::tracked_files::TrackedFiles;
use super::user_repository::{
    GitDirectories, find_enclosing_repository, find_git_directories, read_global_file, run_git_in,
};
use crate::error::{IoContext, Result};

/// The key in a map of rule sources for those that are no `.gitignore` inside the worktree.
pub(super) const OUTER_RULES_KEY: &str = "";

/// The repository that contains a worktree, or one that is nested in it.
pub(super) struct Repository<'a> {
    workspace: &'a Workspace,
    /// Its directory relative to the worktree, with a trailing slash. Empty for the outermost one.
    pub prefix: Vec<u8>,
    /// The index of the enclosing repository in the scan's list.
    pub parent: Option<usize>,
    /// The root of its checkout, and its git directories. `None` if the project has no repository.
    location: Option<(PathBuf, GitDirectories)>,
    /// The ignore rules that apply to it, other than the `.gitignore` files inside the worktree.
    pub outer_rules: String,
    tracked_files: OnceCell<TrackedFiles>,
}

/// The ignore rule that decides about a path.
#[derive(Debug)]
pub(super) struct RuleMatch {
    /// The path of the rule's `.gitignore` in the worktree, or [`OUTER_RULES_KEY`].
    pub source: String,
    /// The rule. It starts with `!` if it includes the path.
    pub pattern: String,
}

impl<'a> Repository<'a> {
    /// Returns the repository that contains the worktree of `workspace`.
    pub(crate) fn open_outermost(workspace: &'a Workspace) -> Self {
        let root = find_enclosing_repository(&workspace.layout.working_directory);
        Self {
            workspace,
            prefix: Vec::new(),
            parent: None,
            location: root.map(|root| (root.to_owned(), find_git_directories(root))),
            outer_rules: workspace.read_local_ignore_rules(),
            tracked_files: OnceCell::new(),
        }
    }

    /// Returns the submodule or other repository in the directory `prefix` of the worktree.
    pub(crate) fn open_nested(workspace: &'a Workspace, prefix: &[u8], parent: usize) -> Self {
        let root = workspace.resolve_path(prefix);
        let directories = find_git_directories(&root);
        let rules = fs::read(directories.common.join("info/exclude")).unwrap_or_default();
        Self {
            workspace,
            prefix: prefix.to_vec(),
            parent: Some(parent),
            location: Some((root, directories)),
            outer_rules: String::from_utf8_lossy(&rules).into_owned(),
            tracked_files: OnceCell::new(),
        }
    }

    /// Returns the repository's key in the index's header.
    pub(crate) fn name(&self) -> String {
        String::from_utf8_lossy(&self.prefix).into_owned()
    }

    /// Returns the git directory that its worktrees share.
    pub(crate) fn common_directory(&self) -> Option<&Path> {
        let (_, directories) = self.location.as_ref()?;
        Some(&directories.common)
    }

    /// Returns a value that changes with the repository's index and its outer rules.
    pub(crate) fn compute_signature(&self) -> String {
        let metadata = self.index_file().and_then(|path| fs::metadata(path).ok());
        let stat = metadata.as_ref().map(FileStat::from_metadata);
        let text = format!("{stat:?} {}", self.outer_rules);
        blake3::hash(text.as_bytes()).to_string()
    }

    fn index_file(&self) -> Option<PathBuf> {
        let (_, directories) = self.location.as_ref()?;
        Some(directories.worktree.join("index"))
    }

    /// Returns whether the tracked files are those that flow checked out, for an isolated or remote
    /// step. Their blobs are then unconverted, and readable from the internal repository.
    pub(crate) fn is_snapshot_checkout(&self) -> bool {
        self.parent.is_none() && self.workspace.checkout_index_file().exists()
    }

    /// Returns the tracked files under the worktree. The first call runs git.
    pub(crate) fn tracked_files(&self) -> &TrackedFiles {
        self.tracked_files.get_or_init(|| {
            let files = match self.index_file() {
                Some(path) => TrackedFiles::load(self.git_command(), &path, &self.prefix),
                None => TrackedFiles::default(),
            };
            if !self.is_snapshot_checkout() {
                return files;
            }
            let command = self.workspace.git_command(&[]);
            let index_file = self.workspace.checkout_index_file();
            let mut checked_out_files = TrackedFiles::load(command, &index_file, &[]);
            checked_out_files.add_paths(files);
            checked_out_files
        })
    }

    /// Returns a git command for this repository, to which paths are relative to `prefix`.
    pub(crate) fn git_command(&self) -> Command {
        git_command_in(&self.workspace.resolve_path(&self.prefix))
    }

    /// Converts `path` from relative to the worktree to relative to the repository's root.
    pub(crate) fn to_root_relative_path(&self, path: &[u8]) -> PathBuf {
        let absolute_path = self.workspace.resolve_path(path);
        match &self.location {
            Some((root, _)) => absolute_path
                .strip_prefix(root)
                .unwrap_or(&absolute_path)
                .into(),
            None => path_from_bytes(path).to_owned(),
        }
    }

    /// Returns the rule that matches each of `paths`, if one does.
    pub(crate) fn match_ignore_rules(&self, paths: &[Vec<u8>]) -> Result<Vec<Option<RuleMatch>>> {
        if let Some((root, _)) = &self.location {
            match self.run_check_ignore(self.git_command(), root, paths) {
                Ok(matches) => return Ok(matches),
                // A `.git` that git rejects is no repository.
                Err(_) if self.parent.is_some() => return Ok(paths.iter().map(|_| None).collect()),
                Err(_) => {}
            }
        }
        let layout = &self.workspace.layout;
        let rules_file = layout.worktree_state_directory().join("exclude");
        fs::write(&rules_file, &self.outer_rules).with_path("write", &rules_file)?;
        let setting = format!("core.excludesFile={}", rules_file.display());
        let command = self.workspace.git_command(&["-c", &setting]);
        self.run_check_ignore(command, &layout.working_directory, paths)
    }

    fn run_check_ignore(
        &self,
        mut command: Command,
        root: &Path,
        paths: &[Vec<u8>],
    ) -> Result<Vec<Option<RuleMatch>>> {
        command
            .args(["check-ignore", "--no-index", "--verbose", "--non-matching"])
            .args(["-z", "--stdin"]);
        // Without `./`, a leading colon would be pathspec magic.
        let input = paths
            .iter()
            .map(|path| [b"./", &path[self.prefix.len()..]].concat());
        let output = run_git_query(&mut command, &join_nul_separated(input))?;

        // Each record is `SOURCE\0LINE\0PATTERN\0PATH\0`.
        let fields: Vec<&[u8]> = output.split(|byte| *byte == 0).collect();
        let mut matches = Vec::new();
        for record in fields.chunks_exact(4) {
            matches.push((!record[2].is_empty()).then(|| RuleMatch {
                source: self.get_source_key(&root.join(path_from_bytes(record[0]))),
                pattern: String::from_utf8_lossy(record[2]).into_owned(),
            }));
        }
        Ok(matches)
    }

    fn get_source_key(&self, source: &Path) -> String {
        match source.strip_prefix(&self.workspace.layout.working_directory) {
            Ok(path) if path.ends_with(".gitignore") => path.to_string_lossy().into_owned(),
            _ => OUTER_RULES_KEY.to_owned(),
        }
    }

    /// Returns the attributes that are in no file of the worktree. `core.autocrlf` counts as one.
    pub(crate) fn read_outer_attributes(&self) -> String {
        let Some((root, directories)) = &self.location else {
            return String::new();
        };
        let mut files = vec![
            PathBuf::from("/etc/gitattributes"),
            directories.common.join("info/attributes"),
        ];
        for ancestor in self.workspace.layout.working_directory.ancestors() {
            if ancestor.starts_with(root) {
                files.push(ancestor.join(".gitattributes"));
            }
        }
        let mut attributes = read_global_file(root, "core.attributesFile", "attributes");
        for file in files {
            attributes.push_str(&String::from_utf8_lossy(
                &fs::read(file).unwrap_or_default(),
            ));
        }
        if run_git_in(root, &["config", "core.autocrlf"]).is_ok_and(|value| value != "false") {
            attributes.push_str("\n* text=auto\n");
        }
        attributes
    }

    /// Returns the name of the filter of each of `paths` that has one.
    pub(crate) fn find_filters(&self, paths: &[&[u8]]) -> Result<HashMap<Vec<u8>, Vec<u8>>> {
        let mut command = self.git_command();
        command.args(["check-attr", "-z", "--stdin", "filter"]);
        let input = paths.iter().map(|path| &path[self.prefix.len()..]);
        let output = run_git(&mut command, &join_nul_separated(input))?;

        // Each record is `PATH\0ATTRIBUTE\0VALUE\0`.
        let fields: Vec<&[u8]> = output.split(|byte| *byte == 0).collect();
        let mut filters = HashMap::new();
        for record in fields.chunks_exact(3) {
            if !matches!(record[2], b"unspecified" | b"unset") {
                filters.insert([&self.prefix, record[0]].concat(), record[2].to_vec());
            }
        }
        Ok(filters)
    }
}
