//! `ToolContext`: the state that an agent's adapter shares with its tools.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;
use tokio::sync::Mutex;

use crate::journal::PermissionResponse;
use crate::paths::Layout;
use crate::process::{ProcessScope, ProcessSpec, Sandbox, SandboxPolicy, StepLog};
use crate::secrets::Secrets;
use crate::step_channel::{StepMessage, StepSender};
use crate::workflow::RoleSpec;

/// The arguments that best summarize a tool call, in order of preference.
const SUMMARY_ARGUMENTS: [&str; 9] = [
    "command",
    "file_path",
    "pattern",
    "path",
    "url",
    "query",
    "key",
    "name",
    "summary",
];

/// The directories, permissions, log and engine channel of one agent invocation.
pub(crate) struct ToolContext {
    /// The role, which defines the access level and the permitted tools.
    pub role: RoleSpec,
    /// The project's paths.
    pub layout: Layout,
    /// The run's scratch directory.
    pub scratch_directory: PathBuf,
    /// The invocation's temporary directory, which is its `TMPDIR`.
    pub temp_directory: PathBuf,
    /// The environment variables to set for child processes.
    pub environment: Vec<(&'static str, String)>,
    /// The API key variables to remove from the environment of child processes.
    pub withheld_variables: Vec<String>,
    /// The sandbox, or `None` if it is unavailable or disabled.
    pub sandbox: Option<Sandbox>,
    /// Whether the user has disabled the sandbox, and so allows commands to run without one.
    pub is_sandbox_disabled: bool,
    /// The policy for child processes.
    pub sandbox_policy: SandboxPolicy,
    /// The policy for a command that the user has allowed to write outside the project.
    pub permissive_policy: SandboxPolicy,
    /// Whether a request that exceeds the role's permissions goes to the user or is denied.
    pub can_ask_user: bool,
    /// The user's responses so far. The lock is held while a request is pending, which serializes
    /// requests.
    pub permissions: Mutex<Vec<PermissionResponse>>,
    /// Whether the agent is waiting for flow or for the user, so that it is expected to be idle.
    pub is_idle_timeout_paused: AtomicBool,
    /// Tracks and cancels the step's child processes.
    pub process_scope: ProcessScope,
    /// The step's log.
    pub log: StepLog,
    /// The values to mask in text for users and for models.
    pub secrets: Secrets,
    /// The channel to the engine.
    pub sender: StepSender,
}

impl ToolContext {
    /// Returns the specification of a process that runs `arguments` in the working directory and in
    /// the sandbox, without a timeout.
    pub(crate) fn build_program<'a>(&'a self, arguments: &'a [String]) -> ProcessSpec<'a> {
        ProcessSpec {
            arguments,
            env: self
                .environment
                .iter()
                .map(|(name, value)| (*name, value.as_str()))
                .collect(),
            removed_env: &self.withheld_variables,
            sandbox: self
                .sandbox
                .as_ref()
                .map(|sandbox| (sandbox, &self.sandbox_policy)),
            cwd: &self.layout.working_directory,
            stdin: None,
            deadline: None,
            idle_timeout: None,
        }
    }

    /// Returns whether the sandbox prevents child processes from writing to `path`.
    pub(crate) fn is_write_protected(&self, path: &Path) -> bool {
        self.sandbox
            .as_ref()
            .is_some_and(|sandbox| sandbox.protects_path(&self.sandbox_policy, path))
    }

    /// Awaits `future` with the idle timeout of the agent's process paused.
    pub(crate) async fn run_without_idle_timeout<T>(&self, future: impl Future<Output = T>) -> T {
        self.is_idle_timeout_paused.store(true, Ordering::Relaxed);
        let output = future.await;
        self.is_idle_timeout_paused.store(false, Ordering::Relaxed);
        output
    }

    /// Appends `text` to the step's log, unless it is blank.
    ///
    /// A write error is ignored here. A full disk is reported when the log is finished, and at the
    /// next write to the journal.
    pub(crate) fn write_log(&self, text: &str) {
        if !text.trim().is_empty() {
            let _ = self.log.write_line(text.trim_end());
        }
    }

    /// Appends `line` to the step's log, and displays it as the step's current activity.
    pub(crate) fn report_activity(&self, line: &str) {
        self.write_log(line);
        // Read back from the log, which masks secrets.
        self.sender
            .send(StepMessage::Activity(self.log.last_line()));
    }

    /// Reports a call of the tool `name` as the current activity, with one of its `arguments`.
    pub(crate) fn report_tool_call(&self, name: &str, arguments: &Value) {
        let summary = SUMMARY_ARGUMENTS
            .iter()
            .find_map(|key| arguments[key].as_str())
            .unwrap_or_default();
        self.report_activity(&format!("> {name} {summary}"));
    }
}
