//! Building and running git commands.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Output, Stdio};
use std::time::Instant;

use tempfile::TempDir;

use super::Workspace;
use crate::artifact::TreeId;
use crate::error::{Error, IoContext, Result};

/// Settings for the internal repository. Most override user settings that would change what is
/// recorded or would start other programs.
const CONFIG_OVERRIDES: [&str; 10] = [
    "core.autocrlf=false",
    "core.safecrlf=false",
    "core.splitIndex=false",
    "core.quotePath=false",
    "core.hooksPath=/dev/null",
    "core.ignoreCase=false",
    "core.sparseCheckout=false",
    // Hashing the index takes as long as writing it.
    "index.skipHash=true",
    // A report is synced to disk, so the objects that it refers to must be synced too.
    "core.fsync=loose-object",
    "core.fsyncMethod=batch",
];

/// The variables that a git hook or alias sets, and that would select another repository or
/// change the meaning of a path.
const REPOSITORY_VARIABLES: [&str; 12] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_LITERAL_PATHSPECS",
    "GIT_GLOB_PATHSPECS",
    "GIT_NOGLOB_PATHSPECS",
    "GIT_ICASE_PATHSPECS",
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
    "GIT_NAMESPACE",
    "GIT_DEFAULT_HASH",
];

/// Makes git stream a large file instead of reading it into memory. It also makes a diff treat the
/// file as binary, so it is no general override.
pub(super) const STREAMING_ARGUMENTS: [&str; 2] = ["-c", "core.bigFileThreshold=16m"];

/// The arguments that make flow the author of a commit.
pub(super) const FLOW_IDENTITY_ARGUMENTS: [&str; 4] =
    ["-c", "user.name=flow", "-c", "user.email=flow@localhost"];

/// Returns a git command that runs in `directory`, on the repository that contains it.
pub(super) fn git_command_in(directory: &Path) -> Command {
    let mut command = Command::new("git");
    for variable in REPOSITORY_VARIABLES {
        command.env_remove(variable);
    }
    // A repository that a step created could name an arbitrary program in this setting.
    command.args(["-c", "core.fsmonitor=false"]);
    // A separate process group keeps Ctrl-C from killing git while flow shuts down in order.
    command.current_dir(directory).process_group(0);
    command
}

/// Runs `command` with `input` on its standard input, and returns its standard output.
///
/// Fails with git's error message if the exit code is not 0.
pub(super) fn run_git(command: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    let started_at = Instant::now();
    let output = collect_output(command, input)?;
    check_output(command, started_at, output)
}

/// Like [`run_git`], for a command whose exit code 1 means that nothing matched.
pub(super) fn run_git_query(command: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    let started_at = Instant::now();
    let mut output = collect_output(command, input)?;
    if output.status.code() == Some(1) {
        output.status = ExitStatus::default();
    }
    check_output(command, started_at, output)
}

fn collect_output(command: &mut Command, input: &[u8]) -> Result<Output> {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("run git, which flow requires to record changed files")?;
    let stdin = child.stdin.take();
    let output = std::thread::scope(|scope| {
        // Write from another thread, because git may fill its output pipe before it has read all
        // input. A write error is ignored, since git's own message explains it.
        if let Some(mut stdin) = stdin
            && !input.is_empty()
        {
            scope.spawn(move || stdin.write_all(input));
        }
        child.wait_with_output()
    });
    output.context("run git")
}

/// Like [`run_git`], but returns the output as trimmed text.
pub(super) fn run_git_for_text(command: &mut Command, input: &[u8]) -> Result<String> {
    let output = run_git(command, input)?;
    Ok(String::from_utf8_lossy(&output).trim().to_owned())
}

/// Runs `command`, whose standard input or output the caller has redirected to a file.
pub(super) fn run_git_redirected(command: &mut Command) -> Result<()> {
    let started_at = Instant::now();
    let output = command.output().context("run git")?;
    check_output(command, started_at, output)?;
    Ok(())
}

/// Logs the finished `command`, and returns its standard output if it succeeded.
fn check_output(command: &Command, started_at: Instant, output: Output) -> Result<Vec<u8>> {
    tracing::debug!(
        arguments = ?list_subcommand_arguments(command),
        exit_code = output.status.code(),
        elapsed = ?started_at.elapsed(),
        "ran git"
    );
    if !output.status.success() {
        let message = String::from_utf8_lossy(&output.stderr);
        return Err(Error::Internal(format!("git failed: {}", message.trim())));
    }
    Ok(output.stdout)
}

/// Returns the arguments of `command` that follow its leading `-c SETTING` pairs.
fn list_subcommand_arguments(command: &Command) -> Vec<&OsStr> {
    let arguments: Vec<&OsStr> = command.get_args().collect();
    let setting_count = arguments
        .chunks_exact(2)
        .take_while(|pair| pair[0] == "-c")
        .count();
    arguments[2 * setting_count..].to_vec()
}

/// Splits the output of a git command with `-z` into its entries.
pub(super) fn split_nul_separated(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output
        .split(|byte| *byte == 0)
        .filter(|entry| !entry.is_empty())
}

/// Joins `entries` into the input of a git command with `-z`.
pub(super) fn join_nul_separated<T: AsRef<[u8]>>(entries: impl IntoIterator<Item = T>) -> Vec<u8> {
    let mut input = Vec::new();
    for entry in entries {
        input.extend_from_slice(entry.as_ref());
        input.push(0);
    }
    input
}

/// Converts a path in git's output, which need not be UTF-8.
pub(super) fn path_from_bytes(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Formats a line for `git update-index --index-info`. `mode_and_blob` has the form `MODE BLOB`.
pub(super) fn format_index_entry(mode_and_blob: &str, path: &[u8]) -> Vec<u8> {
    [mode_and_blob.as_bytes(), b"\t", path].concat()
}

/// A git index for one operation, separate from the worktree's index. Dropping it deletes it.
pub(super) struct TemporaryIndex<'a> {
    workspace: &'a Workspace,
    directory: TempDir,
}

impl<'a> TemporaryIndex<'a> {
    /// Creates an index that contains only `entries`, each from [`format_index_entry`].
    pub(crate) fn new(workspace: &'a Workspace, entries: &[Vec<u8>]) -> Result<Self> {
        let index = Self {
            workspace,
            directory: workspace.create_temporary_directory()?,
        };
        let mut command = index.git_command(&["update-index", "-z", "--index-info"]);
        run_git(&mut command, &join_nul_separated(entries))?;
        Ok(index)
    }

    /// Stores the index as a tree.
    pub(crate) fn write_tree(&self) -> Result<TreeId> {
        // Trees are always stored locally, whereas their blobs may be borrowed or unrecorded.
        let mut command = self
            .workspace
            .local_git_command(&["write-tree", "--missing-ok"]);
        command.env("GIT_INDEX_FILE", self.directory.path().join("index"));
        run_git_for_text(&mut command, &[]).map(TreeId)
    }

    /// Writes every file in the index to `directory`, which must be absolute.
    pub(super) fn check_out_files(&self, directory: &Path) -> Result<()> {
        let mut command = self.git_command(&["checkout-index", "--all", "--force"]);
        command
            .current_dir(directory)
            .env("GIT_WORK_TREE", directory);
        run_git(&mut command, &[])?;
        Ok(())
    }

    fn git_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.workspace.git_command(arguments);
        command.env("GIT_INDEX_FILE", self.directory.path().join("index"));
        command
    }
}

impl Workspace {
    /// Returns a git command with `arguments` for the internal repository and this worktree.
    ///
    /// It can also read the user's objects. git then does not write an object that the user has, so
    /// write with [`Self::local_git_command`].
    pub(super) fn git_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.build_git_command();
        command
            .env(
                "GIT_ALTERNATE_OBJECT_DIRECTORIES",
                self.format_alternates(None),
            )
            .args(arguments);
        command
    }

    /// Like [`Self::git_command`], but without access to the user's objects.
    pub(super) fn local_git_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.build_git_command();
        command.args(STREAMING_ARGUMENTS).args(arguments);
        command
    }

    /// Returns the git index that a checkout of a snapshot leaves. Other worktrees have none.
    pub(super) fn checkout_index_file(&self) -> PathBuf {
        self.layout
            .worktree_state_directory()
            .join("checkout-index")
    }

    fn build_git_command(&self) -> Command {
        let layout = &self.layout;
        // Reading objects needs no worktree, and a run's worktree may have been deleted.
        let placeholder = layout.git_directory().join("missing-worktree");
        let (directory, worktree) = if layout.working_directory.exists() {
            (&layout.working_directory, &layout.working_directory)
        } else {
            // git requires the parent of the worktree to exist.
            (&layout.project_directory, &placeholder)
        };
        let mut command = git_command_in(directory);
        command
            .env("GIT_DIR", layout.git_directory())
            .env("GIT_WORK_TREE", worktree)
            .env("GIT_INDEX_FILE", self.checkout_index_file())
            .args(CONFIG_OVERRIDES.iter().flat_map(|setting| ["-c", setting]));
        command
    }

    /// Runs [`Self::git_command`] without input, and returns its standard output.
    pub(super) fn run_git(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        run_git(&mut self.git_command(arguments), &[])
    }

    /// Stores `content` in the internal repository, and returns its blob ID.
    pub(super) fn write_blob(&self, content: &[u8]) -> Result<String> {
        let mut command = self.local_git_command(&["hash-object", "-w", "--stdin"]);
        run_git_for_text(&mut command, content)
    }

    /// Creates a temporary directory inside the internal repository.
    pub(super) fn create_temporary_directory(&self) -> Result<TempDir> {
        let parent = self.layout.git_directory();
        tempfile::tempdir_in(&parent).with_path("write in", &parent)
    }
}
