//! Separates the commits that arrived while a step was running from those that it created.

use std::collections::HashSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Workspace;
use super::diff::{FileChange, TreeEntry};
use super::git::{path_from_bytes, run_git_for_text};
use super::own_commits::{HeadMove, OwnCommits, find_committed_entry};
use super::revisions::{build_git_command, is_ancestor, list_changed_paths, list_tree_entries};
use super::user_repository::{find_git_directories, find_repository_root, run_git_in};
use crate::error::{IoContext, Result};

/// The reflog actions that move `HEAD` to commits which were created elsewhere.
const ARRIVAL_ACTIONS: [&str; 5] = ["pull", "merge", "rebase", "checkout", "reset"];

/// How `HEAD` has moved since an observation. The lists are in chronological order.
#[derive(Debug, Default)]
pub(crate) struct HeadHistory {
    /// The moves that created a commit.
    pub own_commits: Vec<HeadMove>,
    /// The moves that brought commits from elsewhere. Consecutive ones are joined.
    arrivals: Vec<HeadMove>,
    /// Whether a reset is among `arrivals`. It may have left the working files as they were.
    has_reset: bool,
}

/// The edits of an attempt, divided by their origin. A file can be in both lists.
#[derive(Debug, Default)]
pub(crate) struct DividedEdits {
    /// What commits from elsewhere changed.
    pub arrived: Vec<FileChange>,
    /// What changed after `arrived`.
    pub remaining: Vec<FileChange>,
    /// The files in `remaining` that also have arrived changes, which cannot be separated.
    pub mixed_files: Vec<String>,
}

impl Workspace {
    /// Returns the size of the reflog of `HEAD` in bytes, if git keeps that in a file.
    pub(crate) fn get_reflog_size(&self) -> Option<u64> {
        Some(fs::metadata(self.find_reflog_file()?).ok()?.len())
    }

    /// Saves `size`, the result of [`Self::get_reflog_size`] at the latest observation.
    pub(crate) fn save_reflog_size(&self, size: u64) -> Result<()> {
        if self.read_saved_reflog_size() == Some(size) {
            return Ok(());
        }
        let path = self.reflog_size_file();
        fs::write(&path, size.to_string()).with_path("write", &path)
    }

    /// Saves the commit of each local branch, before a writer starts.
    pub(crate) fn save_branch_tips(&self) -> Result<()> {
        let Some(root) = find_repository_root(&self.layout.working_directory) else {
            return Ok(());
        };
        let arguments = [
            "for-each-ref",
            "--format=%(objectname) %(refname)",
            "refs/heads",
        ];
        let path = self.branch_tips_file();
        fs::write(&path, run_git_in(root, &arguments).unwrap_or_default()).with_path("write", &path)
    }

    /// Returns the commits between `before` and `after` that were created in another worktree since
    /// [`Self::save_branch_tips`], and that no remote and no other older branch has.
    fn list_side_commits(&self, before: &str, after: &str) -> Result<Vec<HeadMove>> {
        let directory = &self.layout.working_directory;
        let path = self.branch_tips_file();
        let tips = fs::read_to_string(&path).with_path("read", &path)?;
        let current_branch = run_git_in(directory, &["symbolic-ref", "HEAD"]).unwrap_or_default();
        let mut revisions = format!("{after}\n^{before}\n^FETCH_HEAD\n");
        for (commit, branch) in tips.lines().filter_map(|line| line.split_once(' ')) {
            revisions.push_str(&format!("^{commit}\n"));
            if branch != current_branch {
                revisions.push_str(&format!("^{branch}\n"));
            }
        }
        let mut command = build_git_command(directory, &["rev-list", "--ignore-missing"]);
        command.args(["--reverse", "--topo-order", "--parents", "--stdin"]);
        command.args(["--not", "--remotes"]);
        let mut moves = Vec::new();
        for line in run_git_for_text(&mut command, revisions.as_bytes())?.lines() {
            if let [commit, parent] = line.split(' ').collect::<Vec<_>>()[..] {
                let (before, after) = (parent.to_owned(), commit.to_owned());
                moves.push(HeadMove { before, after });
            }
        }
        Ok(moves)
    }

    /// Returns the moves of `HEAD` from `previous_head`, its commit at the latest observation, to
    /// `head`. Without a usable reflog, every change counts as committed here. With `is_writer`, so
    /// do the commits that were merged from a branch that is newer than the writer's start.
    pub(crate) fn read_head_history(
        &self,
        previous_head: &str,
        head: &str,
        is_writer: bool,
    ) -> HeadHistory {
        let mut history = HeadHistory::default();
        if previous_head == head && self.read_saved_reflog_size() == self.get_reflog_size() {
            return history;
        }
        let arguments = ["reflog", "show", "-n1000", "--format=%H %gs", "HEAD"];
        let reflog = run_git_in(&self.layout.working_directory, &arguments).unwrap_or_default();
        let entries: Vec<_> = reflog
            .lines()
            .map(|line| line.split_once(' ').unwrap_or((line, "")))
            .collect();
        let is_start = |index: &usize| {
            let entry = entries.get(*index);
            entry.is_some_and(|(commit, _)| *commit == previous_head)
        };
        // `HEAD` may have returned to `previous_head`, so its newest entry need not be the start.
        let start_index = self.count_new_reflog_entries().filter(is_start);
        let Some(start_index) = start_index.or_else(|| (0..entries.len()).find(is_start)) else {
            let (before, after) = (previous_head.to_owned(), head.to_owned());
            history.own_commits.push(HeadMove { before, after });
            return history;
        };
        for pair in entries[..=start_index].windows(2).rev() {
            let ((after, message), (before, _)) = (pair[0], pair[1]);
            let is_reset = message.starts_with("reset");
            // Discarding commits brings nothing from elsewhere.
            let directory = &self.layout.working_directory;
            if before == after || (is_reset && is_ancestor(directory, after, before)) {
                continue;
            }
            let is_local =
                is_reset || message.starts_with("merge") || message.starts_with("checkout");
            if is_writer && is_local {
                history
                    .own_commits
                    .extend(self.list_side_commits(before, after).unwrap_or_default());
            }
            history.add_move(before, after, message);
        }
        history
    }

    /// Divides `edits` into those that commits brought in the moves of `history`, which started at
    /// `previous_head`, and the rest.
    pub(crate) fn divide_edits(
        &self,
        edits: Vec<FileChange>,
        previous_head: &str,
        history: &HeadHistory,
    ) -> Result<DividedEdits> {
        let mut divided = DividedEdits::default();
        let directory = &self.layout.working_directory;
        let root = find_repository_root(directory).unwrap_or(directory);
        let prefix = directory.strip_prefix(root).unwrap_or(Path::new(""));
        let mut arrived_paths = HashSet::new();
        for HeadMove { before, after } in &history.arrivals {
            // If a commit was pruned, the edits are shown as the step's.
            arrived_paths.extend(list_changed_paths(root, before, after).unwrap_or_default());
        }
        if arrived_paths.is_empty() {
            divided.remaining = edits;
            return Ok(divided);
        }
        let own_commits = OwnCommits::load(self, root, &history.own_commits)?;
        let committed_paths = self.list_committed_paths(&edits, Some(previous_head))?;
        let old_entries = list_tree_entries(root, previous_head)?;
        for edit in edits {
            let path = prefix.join(path_from_bytes(&edit.path));
            let path = path.as_os_str().as_bytes();
            let old_entry = old_entries.get(path).cloned();
            if !arrived_paths.contains(path) {
                divided.remaining.push(edit);
            } else if edit.before == old_entry
                && committed_paths.contains(&edit.path())
                && !own_commits.has_path(path)
            {
                divided.arrived.push(edit);
            } else {
                let new_entry = find_committed_entry(root, "HEAD", path)?;
                // A filter may fail, which must not prevent the observation.
                let content = self
                    .import_committed_entry(root, path, &old_entry)
                    .and_then(|old| match own_commits.remove_from(path, &new_entry)? {
                        Some(new) => self.apply_arrival(&edit, &old, &new, history.has_reset),
                        None => Ok(None),
                    });
                divided.add_shared_edit(edit, content.unwrap_or_default());
            }
        }
        Ok(divided)
    }

    /// Returns the content before `edit`, with the arrived change from `old` to `new`. Returns `None`
    /// if that cannot be determined.
    fn apply_arrival(
        &self,
        edit: &FileChange,
        old: &TreeEntry,
        new: &TreeEntry,
        has_reset: bool,
    ) -> Result<Option<TreeEntry>> {
        if has_reset {
            match self.apply_hunks(&edit.after, old, new)? {
                None => return Ok(None),
                // The working file never received the change.
                Some(entry) if entry != edit.after => return Ok(Some(edit.before.clone())),
                Some(_) => {}
            }
        }
        self.apply_hunks(&edit.before, old, new)
    }

    fn count_new_reflog_entries(&self) -> Option<usize> {
        let offset = usize::try_from(self.read_saved_reflog_size()?).ok()?;
        let reflog = fs::read(self.find_reflog_file()?).ok()?;
        let new_bytes = reflog.get(offset..)?;
        Some(new_bytes.iter().filter(|byte| **byte == b'\n').count())
    }

    fn read_saved_reflog_size(&self) -> Option<u64> {
        fs::read_to_string(self.reflog_size_file())
            .ok()?
            .parse()
            .ok()
    }

    fn find_reflog_file(&self) -> Option<PathBuf> {
        let root = find_repository_root(&self.layout.working_directory)?;
        Some(find_git_directories(root).worktree.join("logs/HEAD"))
    }

    fn branch_tips_file(&self) -> PathBuf {
        self.layout.worktree_state_directory().join("branch-tips")
    }

    fn reflog_size_file(&self) -> PathBuf {
        self.layout.worktree_state_directory().join("reflog-size")
    }
}

impl HeadHistory {
    /// Adds the move from `before` to `after`, whose reflog entry has `message`.
    fn add_move(&mut self, before: &str, after: &str, message: &str) {
        let (before, after) = (before.to_owned(), after.to_owned());
        let mut actions = ARRIVAL_ACTIONS.iter();
        if !actions.any(|action| message.starts_with(action)) {
            let (before, after) = (before.clone(), after.clone());
            self.own_commits.push(HeadMove { before, after });
            // The commit that concludes a merge also brings the other side's changes.
            if !message.starts_with("commit (merge)") {
                return;
            }
        }
        self.has_reset |= message.starts_with("reset");
        match self.arrivals.last_mut() {
            Some(last) if last.after == before => last.after = after,
            _ => self.arrivals.push(HeadMove { before, after }),
        }
    }
}

impl DividedEdits {
    /// Adds `edit`, whose file has `arrived_content` with only the arrived changes.
    fn add_shared_edit(&mut self, edit: FileChange, arrived_content: Option<TreeEntry>) {
        let Some(content) = arrived_content else {
            self.mixed_files.push(edit.path());
            self.remaining.push(edit);
            return;
        };
        if content != edit.before {
            let after = content.clone();
            self.arrived.push(FileChange {
                after,
                ..edit.clone()
            });
        }
        if content != edit.after {
            let before = content;
            self.remaining.push(FileChange { before, ..edit });
        }
    }
}
