//! [`OwnCommits`], the changes that steps committed themselves, and their removal from a file.
//!
//! A *committed entry* names a filtered object of the user's repository. All other entries name
//! blobs of the internal repository, which have the bytes of a working file.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use super::Workspace;
use super::diff::{FileChange, TreeEntry};
use super::git::{path_from_bytes, run_git, run_git_for_text, split_nul_separated};
use super::merge::merge_trivially;
use super::revisions::{GITLINK_MODE, build_git_command, list_git_output, split_listing_line};
use super::user_repository::run_git_in;
use crate::error::Result;
use crate::journal::MergeSide;

/// A move of `HEAD` from the commit `before` to the commit `after`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct HeadMove {
    pub before: String,
    pub after: String,
}

/// What one commit did to one file, in committed entries.
enum CommitEdit {
    Plain(FileChange),
    /// The edit of a merge commit, whose own part is its difference from an automatic merge.
    Merge {
        base: TreeEntry,
        parents: [TreeEntry; 2],
        after: TreeEntry,
    },
}

/// The changes of the commits that were created during attempts. Paths are relative to `root`.
pub(super) struct OwnCommits<'a> {
    workspace: &'a Workspace,
    root: &'a Path,
    commits: HashSet<String>,
    /// The edits of each file, oldest first.
    edits_by_path: BTreeMap<Vec<u8>, Vec<CommitEdit>>,
}

impl<'a> OwnCommits<'a> {
    /// Reads the commits that `moves` created, oldest first, in the worktree at `root`.
    pub(super) fn load(
        workspace: &'a Workspace,
        root: &'a Path,
        moves: &[HeadMove],
    ) -> Result<Self> {
        let mut own_commits = Self {
            workspace,
            root,
            commits: HashSet::new(),
            edits_by_path: BTreeMap::new(),
        };
        for head_move in moves {
            let revision = format!("{}^@", head_move.after);
            // A commit that was pruned is on no branch.
            let Ok(parents) = run_git_in(root, &["rev-parse", &revision]) else {
                continue;
            };
            if !own_commits.commits.insert(head_move.after.clone()) {
                continue;
            }
            match parents.lines().collect::<Vec<_>>()[..] {
                [first, second] if first == head_move.before => {
                    own_commits.add_merge(&head_move.after, [first, second])?;
                }
                _ => own_commits.add_plain_commit(head_move)?,
            }
        }
        Ok(own_commits)
    }

    fn add_plain_commit(&mut self, HeadMove { before, after }: &HeadMove) -> Result<()> {
        let arguments = ["diff-tree", "-r", "-z", "--no-renames", before, after];
        for record in list_git_output(self.root, &arguments)?.chunks_exact(2) {
            let change = FileChange::from_raw_diff(&record[0], &record[1]);
            let edits = self.edits_by_path.entry(change.path.clone()).or_default();
            edits.push(CommitEdit::Plain(change));
        }
        Ok(())
    }

    fn add_merge(&mut self, commit: &str, [first, second]: [&str; 2]) -> Result<()> {
        let root = self.root;
        let base_commit = run_git_in(root, &["merge-base", first, second]);
        let base_commit = base_commit.as_deref().unwrap_or(first);
        // Lists the files that differ from both parents.
        let options = ["-r", "-z", "-c", "--name-only", "--no-commit-id", commit];
        for path in list_git_output(root, &[&["diff-tree"], &options[..]].concat())? {
            let find_entry = |commit| find_committed_entry(root, commit, &path);
            let edit = CommitEdit::Merge {
                base: find_entry(base_commit)?,
                parents: [find_entry(first)?, find_entry(second)?],
                after: find_entry(commit)?,
            };
            self.edits_by_path.entry(path).or_default().push(edit);
        }
        Ok(())
    }

    /// Returns the paths that the commits changed.
    pub(super) fn paths(&self) -> impl Iterator<Item = &[u8]> {
        self.edits_by_path.keys().map(Vec::as_slice)
    }

    pub(super) fn has_commit(&self, commit: &str) -> bool {
        self.commits.contains(commit)
    }

    pub(super) fn has_path(&self, path: &[u8]) -> bool {
        self.edits_by_path.contains_key(path)
    }

    /// Returns whether one of the commits is the last that changed `path` in `revision`.
    pub(super) fn is_last_change(&self, revision: &str, path: &[u8]) -> Result<bool> {
        let arguments = ["--literal-pathspecs", "rev-list", "-n1", revision, "--"];
        let mut command = build_git_command(self.root, &arguments);
        let commit = run_git_for_text(command.arg(path_from_bytes(path)), &[])?;
        Ok(self.commits.contains(&commit))
    }

    /// Like [`Self::remove_from`], but returns a committed entry, and reads no content. Returns
    /// `None` if others have changed the file too.
    pub(super) fn remove_trivially(&self, path: &[u8], committed: &TreeEntry) -> Option<TreeEntry> {
        let mut entry = committed;
        for edit in self.edits_by_path.get(path).into_iter().flatten().rev() {
            let CommitEdit::Plain(change) = edit else {
                return None;
            };
            entry = merge_trivially(&change.after, entry, &change.before)?;
        }
        Some(entry.clone())
    }

    /// Returns the entry that the `committed` entry at `path` has without the commits' changes, or
    /// `None` if other changes overlap them.
    pub(super) fn remove_from(
        &self,
        path: &[u8],
        committed: &TreeEntry,
    ) -> Result<Option<TreeEntry>> {
        let workspace = self.workspace;
        let import = |entry: &TreeEntry| workspace.import_committed_entry(self.root, path, entry);
        if let Some(entry) = self.remove_trivially(path, committed) {
            return import(&entry).map(Some);
        }
        let mut entry = import(committed)?;
        for edit in self.edits_by_path.get(path).into_iter().flatten().rev() {
            let (before, after) = match edit {
                CommitEdit::Plain(change) => (import(&change.before)?, import(&change.after)?),
                CommitEdit::Merge {
                    base,
                    parents: [first, second],
                    after,
                } => {
                    let (base, first, second) = (import(base)?, import(first)?, import(second)?);
                    // Conflicting lines are taken from the side that was merged in.
                    let side = Some(MergeSide::Step);
                    let merged = workspace.merge_entry(&base, &first, &second, side)?;
                    (merged.unwrap_or(second), import(after)?)
                }
            };
            match workspace.remove_hunks(&entry, &before, &after)? {
                Some(reverted) => entry = reverted,
                None => return Ok(None),
            }
        }
        Ok(Some(entry))
    }
}

impl Workspace {
    /// Passes the `committed` entry through the filters for `path` in the worktree at `root`, stores
    /// the result, and returns its entry. A gitlink counts as no file.
    pub(super) fn import_committed_entry(
        &self,
        root: &Path,
        path: &[u8],
        committed: &TreeEntry,
    ) -> Result<TreeEntry> {
        let fields = committed.as_ref().and_then(|entry| entry.split_once(' '));
        let Some((mode, blob_id)) = fields.filter(|(mode, _)| *mode != GITLINK_MODE) else {
            return Ok(None);
        };
        let mut command = build_git_command(root, &["cat-file"]);
        if mode.starts_with("100") {
            command
                .args(["--filters", "--path"])
                .arg(path_from_bytes(path));
        } else {
            command.arg("blob");
        }
        let content = run_git(command.arg(blob_id), &[])?;
        Ok(Some(format!("{mode} {}", self.write_blob(&content)?)))
    }
}

/// Returns the committed entry of the file or gitlink at `path` in `commit`.
pub(super) fn find_committed_entry(root: &Path, commit: &str, path: &[u8]) -> Result<TreeEntry> {
    let arguments = ["--literal-pathspecs", "ls-tree", "-z", commit, "--"];
    let mut command = build_git_command(root, &arguments);
    let listing = run_git(command.arg(path_from_bytes(path)), &[])?;
    let line = split_nul_separated(&listing).find_map(split_listing_line);
    Ok(line.and_then(|(fields, _)| match fields[..] {
        [mode, kind, object] if kind != "tree" => Some(format!("{mode} {object}")),
        _ => None,
    }))
}
