//! The adapter for Claude Code in headless mode. The flags and events were verified against the
//! version that tests/agents pins.

mod events;
mod permission;
mod settings;

use std::io::{self, Write};
use std::sync::OnceLock;

use serde_json::{Value, json};

pub(super) use self::permission::create_permission_tool;

use self::events::ClaudeEventHandler;
use self::permission::PERMISSION_TOOL;
use super::denials::DeniedCalls;
use super::json_lines;
use super::turn::{NextTurn, TurnOutcome};
use super::{ClientConfig, Invocation, InvocationOutcome};
use crate::paths::StepFile;
use crate::process::ProcessSpec;
use crate::workflow::{RoleSpec, ShellPolicy};

/// Claude Code itself retries a transient error for minutes before it reports one.
const MAX_RETRIES: u32 = 0;

const BASE_ARGUMENTS: &[&str] = &[
    "-p",
    "--output-format=stream-json",
    "--verbose",
    // Without partial messages, a long reply produces no output and triggers the idle timeout.
    "--include-partial-messages",
    "--strict-mcp-config",
    "--disable-slash-commands",
];

/// Additional arguments for a role that lacks write access or an unrestricted shell.
const RESTRICTED_ARGUMENTS: &[&str] = &[
    // The project's hooks and allow rules would apply regardless of `--tools`.
    "--setting-sources=user",
    // Loads the project's CLAUDE.md, which `--setting-sources=user` also excludes.
    "--add-dir=.",
];

const ENVIRONMENT: [(&str, &str); 3] = [
    // A background command would keep the process alive after its result and cause a second one.
    ("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1"),
    // Otherwise `@path` in a briefing, which may quote any agent, sends that file to the model.
    ("CLAUDE_CODE_DISABLE_ATTACHMENTS", "1"),
    ("CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD", "1"),
];

/// The state that the turns of one invocation share.
struct Conversation {
    /// The content of the `--settings` file.
    settings: Value,
    /// Set by the first event that has it. Later turns resume this session.
    session_id: OnceLock<String>,
    denied_calls: DeniedCalls,
}

pub(super) async fn invoke(
    client: &ClientConfig,
    invocation: &Invocation<'_>,
) -> io::Result<InvocationOutcome> {
    let prompt_file = (invocation.step_file_path)(StepFile::RolePrompt);
    std::fs::write(prompt_file, &invocation.task.role.prompt)?;
    let conversation = Conversation {
        settings: match settings::build_settings(invocation) {
            Ok(settings) => settings,
            Err(error) => return Ok(error.into()),
        },
        session_id: OnceLock::new(),
        denied_calls: DeniedCalls::default(),
    };
    let outcome = invocation
        .run_resumable_turns(MAX_RETRIES, &conversation.session_id, |follow_up| {
            run_turn(client, invocation, &conversation, follow_up)
        })
        .await?;
    conversation.denied_calls.add_to_report(invocation).await;
    Ok(invocation.keep_submitted_report(outcome))
}

/// Runs one process.
async fn run_turn(
    client: &ClientConfig,
    invocation: &Invocation<'_>,
    conversation: &Conversation,
    follow_up: Option<NextTurn>,
) -> io::Result<TurnOutcome> {
    let temp_directory = &invocation.context.temp_directory;
    // The settings may contain a key, so they are neither in the arguments nor in the store. Each
    // turn gets a new file, because an earlier turn can have changed the directory.
    let mut settings_file = tempfile::Builder::new()
        .suffix(".json")
        .tempfile_in(temp_directory)?;
    settings_file.write_all(conversation.settings.to_string().as_bytes())?;

    let mut arguments = build_arguments(client, invocation);
    arguments.push(format!("--settings={}", settings_file.path().display()));
    let input = match (&follow_up, conversation.session_id.get()) {
        (Some(next_turn), Some(session_id)) => {
            arguments.push(format!("--resume={session_id}"));
            next_turn.prompt().to_owned()
        }
        // The prefix keeps a briefing that starts with a slash from being parsed as a command.
        _ => format!("Your briefing:\n\n{}", invocation.briefing),
    };
    arguments.extend_from_slice(&client.arguments);
    let temp_directory = temp_directory.to_string_lossy();
    let mut program = ProcessSpec {
        stdin: Some(&input),
        ..invocation.build_program(&arguments)
    };
    program.env.extend(ENVIRONMENT);
    program.env.push(("CLAUDE_CODE_TMPDIR", &temp_directory));

    let mut handler = ClaudeEventHandler::new(invocation, conversation);
    let exit = json_lines::run_program(invocation, &program, &mut handler).await?;
    Ok(handler.into_outcome(exit))
}

fn build_arguments(client: &ClientConfig, invocation: &Invocation) -> Vec<String> {
    let role = &invocation.task.role;
    let context = &invocation.context;
    let mut arguments = vec![client.program.clone()];
    arguments.extend(BASE_ARGUMENTS.iter().copied().map(str::to_owned));
    let mut permission_mode = "dontAsk";
    if role.has_write_access()
        && let Some(server) = invocation.find_builtin_server_name()
    {
        // `dontAsk` would deny a call without a prompt.
        permission_mode = "default";
        arguments.push(format!(
            "--permission-prompt-tool=mcp__{server}__{PERMISSION_TOOL}"
        ));
    }
    if is_unrestricted(role) {
        permission_mode = "acceptEdits";
    } else {
        arguments.extend(RESTRICTED_ARGUMENTS.iter().copied().map(str::to_owned));
    }
    let mut mcp_servers = serde_json::Map::new();
    for (name, server) in &invocation.mcp_servers {
        let launch = json!({ "command": server.command, "args": server.args });
        mcp_servers.insert(name.clone(), launch);
    }
    let flow_directory = context.layout.flow_directory();
    let prompt_file = (invocation.step_file_path)(StepFile::RolePrompt);
    arguments.extend([
        format!("--tools={}", list_enabled_tools(role).join(",")),
        format!("--permission-mode={permission_mode}"),
        format!("--disallowedTools=Edit(/{}/**)", flow_directory.display()),
        format!("--add-dir={}", context.scratch_directory.display()),
        format!("--add-dir={}", context.layout.store_directory().display()),
        format!("--mcp-config={}", json!({ "mcpServers": mcp_servers })),
        format!("--append-system-prompt-file={}", prompt_file.display()),
    ]);
    for rule in list_allow_rules(invocation) {
        arguments.push(format!("--allowedTools={rule}"));
    }
    if let Some(model) = &client.model {
        arguments.push(format!("--model={model}"));
    }
    // Claude Code reports its cost only at the end, so without a configured price only the program
    // itself can enforce the cost limit.
    if let Some(budget_usd) = invocation.remaining_budget_usd
        && invocation.player.price.is_none()
    {
        let remaining_usd = (budget_usd - invocation.previous_usage.usd).max(0.0);
        // The addition keeps the value above zero.
        arguments.push(format!("--max-budget-usd={:.6}", remaining_usd + 0.000_001));
    }
    arguments
}

/// Returns whether `role` may use the `acceptEdits` permission mode, which also allows commands
/// such as `cp` and `rm`.
fn is_unrestricted(role: &RoleSpec) -> bool {
    role.has_write_access() && role.shell_policy() == ShellPolicy::Any
}

/// Returns the Claude Code tools that are offered to the model.
fn list_enabled_tools(role: &RoleSpec) -> Vec<&'static str> {
    let mut tools = vec!["Read", "Grep", "Glob"];
    if role.has_write_access() {
        tools.extend(["Edit", "Write"]);
    }
    if !role.shell_policy().is_disabled() {
        tools.push("Bash");
    }
    if role.tools.web {
        tools.extend(["WebFetch", "WebSearch"]);
    }
    tools
}

/// Returns the permission rules for the tool calls that are allowed without confirmation.
fn list_allow_rules(invocation: &Invocation) -> Vec<String> {
    let role = &invocation.task.role;
    let mut rules: Vec<String> = invocation
        .mcp_servers
        .iter()
        .map(|(name, _)| format!("mcp__{name}"))
        .collect();
    match role.shell_policy() {
        ShellPolicy::Any => rules.push("Bash".to_owned()),
        ShellPolicy::Allowlist(commands) => {
            rules.extend(commands.iter().map(|command| format!("Bash({command}:*)")));
        }
    }
    if role.tools.web {
        rules.extend(["WebFetch".to_owned(), "WebSearch".to_owned()]);
    }
    if role.has_write_access() && !is_unrestricted(role) {
        rules.push("Edit(./**)".to_owned());
    }
    rules
}
