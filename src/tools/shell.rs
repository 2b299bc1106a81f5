//! The `run_command` tool, which runs one shell command in the sandbox with a timeout.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::skills::find_skill;
use super::{MAX_PAGE_BYTES, Operation, PolicyDecision, Tool, ToolContext, ToolResult};
use crate::journal::SandboxDenial;
use crate::process::{
    self, OutputHandler, OutputStream, ProcessExit, ProcessSpec, StepLog, compute_deadline,
    find_sandbox_denial,
};
use crate::secrets::{Secrets, StreamState};
use crate::workflow::ShellPolicy;

/// The name of the tool.
pub(crate) const RUN_COMMAND: &str = "run_command";

const DEFAULT_TIMEOUT_SECONDS: u64 = 120;
const SKILL_TIMEOUT_SECONDS: u64 = 30;
const MAX_TIMEOUT_SECONDS: u64 = 1800;

/// The maximum size of the output that the model receives.
const MAX_EXCERPT_BYTES: usize = MAX_PAGE_BYTES / 2;
/// The part of a truncated excerpt that comes from the start of the output.
const EXCERPT_HEAD_BYTES: usize = MAX_PAGE_BYTES / 8;

/// Directories of programs and devices. A command may refer to them without the user's approval.
const SYSTEM_DIRECTORIES: [&str; 6] = ["/dev", "/usr", "/bin", "/sbin", "/lib", "/opt"];

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// A bash command. It has no input, and nothing that it starts outlives it.
    command: String,
    /// The folder to run it in, from the project's.
    cwd: Option<String>,
    /// For a skill's script: the skill, from whose folder `cwd` then starts. The project is $FLOW_PROJECT.
    skill: Option<String>,
    /// The default is 120, or 30 in a skill. The most is 1800.
    timeout_seconds: Option<u64>,
    /// True if it must write outside the project. A person is asked first.
    outside: Option<bool>,
}

/// Returns the tool, or `None` if the role may not run any command.
pub(crate) fn create_tool(context: &Arc<ToolContext>) -> Option<Tool> {
    let description = match context.role.shell_policy() {
        ShellPolicy::Any => {
            "Runs a command in the project. For temporary files use $TMPDIR.".to_owned()
        }
        ShellPolicy::Allowlist(commands) if commands.is_empty() => return None,
        ShellPolicy::Allowlist(commands) => format!(
            "Runs one of these commands, with any arguments: {}",
            commands.join(", ")
        ),
    };
    Some(Tool::new(RUN_COMMAND, &description, context, run_command))
}

/// Returns whether `output`, the result of the tool `tool_name`, has a non-zero exit code.
pub(crate) fn is_failed_command(tool_name: &str, output: &str) -> bool {
    tool_name.ends_with(RUN_COMMAND)
        && output
            .strip_prefix("Exit code ")
            .is_some_and(|rest| !rest.starts_with("0."))
}

async fn run_command(context: Arc<ToolContext>, arguments: Arguments) -> ToolResult {
    let command = &arguments.command;
    let decision = context.evaluate_policy(Operation::RunCommand(command));
    context.authorize(decision).await?;

    let (base_directory, default_timeout_seconds) = match arguments.skill.as_deref() {
        None | Some("") => (Path::new(""), DEFAULT_TIMEOUT_SECONDS),
        Some(name) => {
            let skills = context.role.skills.iter().map(|binding| &binding.skill);
            let directory = find_skill(skills, name)?
                .directory_on_disk()
                .ok_or("that skill has no folder to run anything in")?;
            (directory, SKILL_TIMEOUT_SECONDS)
        }
    };
    let cwd = context.resolve_path(&base_directory.join(arguments.cwd.as_deref().unwrap_or(".")));
    let command_line = ["bash", "-c", command].map(str::to_owned);
    let mut program = ProcessSpec {
        cwd: &cwd,
        ..context.build_program(&command_line)
    };

    if let Some(request) = build_permission_request(&context, &arguments, &cwd) {
        context.authorize(PolicyDecision::AskUser(request)).await?;
        if let Some((_, policy)) = &mut program.sandbox {
            *policy = &context.permissive_policy;
        }
    }
    let timeout_seconds = arguments
        .timeout_seconds
        .unwrap_or(default_timeout_seconds)
        .clamp(1, MAX_TIMEOUT_SECONDS);
    run_program(&context, program, timeout_seconds).await
}

/// Returns the request that the user must approve before the command runs in `cwd`, if it needs
/// approval.
fn build_permission_request(
    context: &ToolContext,
    arguments: &Arguments,
    cwd: &Path,
) -> Option<String> {
    let command = &arguments.command;
    // An explicit `shell` setting or a disabled sandbox is the user's consent to run without one.
    let may_run_unattended = context.is_sandbox_disabled || context.role.tools.shell.is_some();
    // Do not reword: requests are stored, and later requests are compared with them.
    let condition = if arguments.outside == Some(true) {
        "with leave to write outside the project".to_owned()
    } else if context.sandbox.is_some() {
        return None;
    } else if let Some(path) = find_external_path(context, command, cwd) {
        format!(
            "which reaches {}, with leave to write outside the project",
            path.display()
        )
    } else if !may_run_unattended {
        "with no sandbox".to_owned()
    } else {
        return None;
    };
    Some(format!("run `{command}` in {}, {condition}", cwd.display()))
}

/// Returns `cwd` or the first literal path in `command` that the role may not read.
///
/// This is a heuristic that catches mistakes on a system without a sandbox.
fn find_external_path(context: &ToolContext, command: &str, cwd: &Path) -> Option<PathBuf> {
    let is_external =
        |path: &Path| context.evaluate_policy(Operation::Read(path)) != PolicyDecision::Allow;
    if is_external(cwd) {
        return Some(cwd.to_owned());
    }
    let words = shell_words::split(command)
        .unwrap_or_else(|_| command.split_whitespace().map(str::to_owned).collect());
    for word in &words {
        for token in word.split(['=', ';', '&', '|', '<', '>', '(', ')']) {
            let path = expand_home_prefix(token).unwrap_or_else(|| cwd.join(token));
            let path = context.resolve_path(&path);
            let is_system_path = SYSTEM_DIRECTORIES
                .iter()
                .any(|directory| path.starts_with(directory));
            if !is_system_path && has_existing_ancestor(&path) && is_external(&path) {
                return Some(path);
            }
        }
    }
    None
}

/// Expands a leading `~` or `$HOME` in `token`. Returns `None` if it has neither.
fn expand_home_prefix(token: &str) -> Option<PathBuf> {
    let relative_path = ["~", "$HOME", "${HOME}"]
        .iter()
        .find_map(|prefix| Path::new(token).strip_prefix(prefix).ok())?;
    Some(std::env::home_dir()?.join(relative_path))
}

/// Returns whether `path` or an ancestor other than `/` exists. That excludes patterns and URL
/// paths such as `/api/users`.
fn has_existing_ancestor(path: &Path) -> bool {
    path.ancestors()
        .any(|ancestor| ancestor.parent().is_some() && ancestor.exists())
}

/// Runs `program`, and returns its exit status and an excerpt of its output.
async fn run_program(
    context: &ToolContext,
    program: ProcessSpec<'_>,
    timeout_seconds: u64,
) -> ToolResult {
    let program = ProcessSpec {
        deadline: compute_deadline(Some(Duration::from_secs(timeout_seconds))),
        ..program
    };
    let mut excerpt = OutputExcerpt {
        secrets: &context.secrets,
        log: context.log.clone(),
        stream_states: Default::default(),
        retained_bytes: Vec::new(),
        omitted_byte_count: 0,
    };
    let exit = process::run_process(&program, &context.process_scope, &mut excerpt)
        .await
        .map_err(|error| error.to_string())?;
    match exit {
        ProcessExit::Code(code) => {
            let mut output = excerpt.into_text();
            if code != 0
                && let Some((sandbox, policy)) = program.sandbox
                && let Some(denial) = find_sandbox_denial(&output, program.cwd, sandbox, policy)
            {
                output.push_str(&describe_denial(&denial));
            }
            Ok(format!("Exit code {code}.\n{output}"))
        }
        ProcessExit::SpawnFailed(error) => Err(format!(
            "it could not be started in {}: {error}",
            program.cwd.display()
        )),
        _ => Err(format!(
            "It was ended after {timeout_seconds} s.\n{}",
            excerpt.into_text()
        )),
    }
}

/// Returns the note that follows the output of a command that failed because of `denial`.
fn describe_denial(denial: &SandboxDenial) -> String {
    let mut note = format!(
        "\n[The sandbox probably did not let it {} {}.",
        denial.operation, denial.path
    );
    if !denial.config_line.is_empty() {
        note.push_str(&format!(
            " The user can allow that with `{}` in the config.",
            denial.config_line
        ));
    }
    for sentence in &denial.notes {
        note.push(' ');
        note.push_str(sentence);
    }
    note + "]"
}

/// Retains the start and the end of a command's masked output, and writes all of it to the log.
struct OutputExcerpt<'a> {
    secrets: &'a Secrets,
    log: StepLog,
    /// For stdout and stderr, the state of its masking.
    stream_states: [StreamState; 2],
    retained_bytes: Vec<u8>,
    /// The number of bytes removed from `retained_bytes` at [`EXCERPT_HEAD_BYTES`].
    omitted_byte_count: usize,
}

impl OutputExcerpt<'_> {
    fn into_text(self) -> String {
        let mut bytes = self.retained_bytes;
        for mut state in self.stream_states {
            bytes.extend_from_slice(&self.secrets.mask_stream(&mut state, &[], true));
        }
        if self.omitted_byte_count == 0 {
            return String::from_utf8_lossy(&bytes).into_owned();
        }
        let (head, tail) = bytes.split_at(EXCERPT_HEAD_BYTES);
        format!(
            "{}\n[{} bytes are left out.]\n{}",
            String::from_utf8_lossy(head),
            self.omitted_byte_count,
            String::from_utf8_lossy(tail)
        )
    }
}

impl OutputHandler for OutputExcerpt<'_> {
    fn handle_output(&mut self, stream: OutputStream, bytes: &[u8]) -> io::Result<()> {
        let state = &mut self.stream_states[stream as usize];
        let masked = self.secrets.mask_stream(state, bytes, false);
        self.retained_bytes.extend_from_slice(&masked);
        let excess = self.retained_bytes.len().saturating_sub(MAX_EXCERPT_BYTES);
        if excess > 0 {
            self.retained_bytes
                .drain(EXCERPT_HEAD_BYTES..EXCERPT_HEAD_BYTES + excess);
            self.omitted_byte_count += excess;
        }
        self.log.handle_output(stream, bytes)
    }
}
