//! The adapter for Codex in headless mode. The flags and events were verified against the version
//! that tests/agents pins.

use std::collections::HashSet;
use std::io;
use std::sync::OnceLock;

use serde_json::{Value, json};

use super::api_error::{ApiError, ErrorCategory};
use super::denials::{DeniedCall, DeniedCalls};
use super::json::{as_elements, extract_text, to_inline_toml};
use super::json_lines::{self, EventHandler};
use super::pricing::TokenCounts;
use super::turn::{NextTurn, TurnOutcome};
use super::{ClientConfig, Invocation, InvocationOutcome, combine_prompt_and_briefing};
use crate::journal::Usage;
use crate::limits;
use crate::paths::StepFile;
use crate::process::ProcessSpec;
use crate::tools::SUBMIT_REPORT;

const MAX_RETRIES: u32 = 3;

const BASE_ARGUMENTS: [&str; 9] = [
    "exec",
    "--json",
    "--skip-git-repo-check",
    // Hooks would run outside Codex's sandbox.
    "--disable=hooks",
    // Otherwise Codex waits for an unreachable server forever, and flow cannot fall back.
    "--disable=unbounded_connection_retries",
    // These features add subagents and tools that no role grants.
    "--disable=multi_agent",
    "--disable=goals",
    "--disable=apps",
    "--config=approval_policy=\"never\"",
];

pub(super) async fn invoke(
    client: &ClientConfig,
    invocation: &Invocation<'_>,
) -> io::Result<InvocationOutcome> {
    let thread_id = OnceLock::new();
    let denied_calls = DeniedCalls::default();
    // `build_config_overrides` denies access to this file, which must exist.
    std::fs::write((invocation.step_file_path)(StepFile::Settings), "")?;
    let mut outcome = invocation
        .run_resumable_turns(MAX_RETRIES, &thread_id, |follow_up| {
            run_turn(client, invocation, &thread_id, &denied_calls, follow_up)
        })
        .await?;
    if let InvocationOutcome::PermanentFailure(reason) = &mut outcome
        && let Some(advice) = invocation.player.describe_ignored_key()
    {
        reason.push_str(&format!("; {advice}"));
    }
    denied_calls.add_to_report(invocation).await;
    Ok(invocation.keep_submitted_report(outcome))
}

/// Runs one process. The first process sets `thread_id`, which later turns resume.
async fn run_turn(
    client: &ClientConfig,
    invocation: &Invocation<'_>,
    thread_id: &OnceLock<String>,
    denied_calls: &DeniedCalls,
    follow_up: Option<NextTurn>,
) -> io::Result<TurnOutcome> {
    let mut arguments = vec![client.program.clone()];
    arguments.extend(BASE_ARGUMENTS.map(str::to_owned));
    arguments.extend(build_config_overrides(invocation));
    // A role prompt that exceeds the size limit for an argument is sent on stdin instead.
    let prompt_argument = format_override(
        "developer_instructions",
        &json!(invocation.task.role.prompt),
    );
    let is_prompt_in_arguments = prompt_argument.len() <= limits::MAX_ARGUMENT_BYTES;
    if is_prompt_in_arguments {
        arguments.push(prompt_argument);
    }
    if let Some(model) = &client.model {
        arguments.push(format!("--model={model}"));
    }
    arguments.extend_from_slice(&client.arguments);
    let input = match (&follow_up, thread_id.get()) {
        (Some(next_turn), Some(thread_id)) => {
            arguments.extend(["resume".to_owned(), thread_id.clone()]);
            next_turn.prompt().to_owned()
        }
        _ if is_prompt_in_arguments => invocation.briefing.to_owned(),
        _ => combine_prompt_and_briefing(invocation.task, invocation.briefing),
    };
    // `-` reads the prompt from stdin.
    arguments.push("-".to_owned());
    // Codex's sandbox cannot start inside another one, so the process runs outside flow's sandbox
    // and `build_config_overrides` passes flow's policy to it.
    let program = ProcessSpec {
        stdin: Some(&input),
        sandbox: None,
        ..invocation.build_program(&arguments)
    };

    let mut handler = CodexEventHandler {
        invocation,
        thread_id,
        denied_calls,
        running_command_ids: HashSet::new(),
        last_message: String::new(),
        outcome: None,
    };
    let exit = json_lines::run_program(invocation, &program, &mut handler).await?;
    Ok(handler
        .outcome
        .unwrap_or_else(|| exit.into_outcome_without_result(invocation, handler.last_message)))
}

/// Returns the `--config` arguments for web access, the sandbox policy and the MCP servers.
fn build_config_overrides(invocation: &Invocation) -> Vec<String> {
    let role = &invocation.task.role;
    let context = &invocation.context;
    let web_search = if role.tools.web { "live" } else { "disabled" };
    let mut overrides = vec![format_override("web_search", &json!(web_search))];
    if context.is_sandbox_disabled && role.has_write_access() {
        overrides.push(format_override(
            "sandbox_mode",
            &json!("danger-full-access"),
        ));
    } else {
        let mut filesystem = json!({ ":root": "read" });
        // Codex runs a command that an `allow` rule matches outside its sandbox, unless the profile
        // denies some path. `--ignore-rules` would also drop the user's `forbidden` rules.
        let denied_file = (invocation.step_file_path)(StepFile::Settings);
        filesystem[&*denied_file.to_string_lossy()] = json!("deny");
        for (path, is_writable) in context.sandbox_policy.resolve_paths() {
            if path.is_dir() || path.is_file() {
                let access = if is_writable { "write" } else { "read" };
                filesystem[&*path.to_string_lossy()] = json!(access);
            }
        }
        // Codex masks a denied directory after the paths inside it, so it cannot make exceptions.
        for path in context.sandbox_policy.read_policy.list_hidden_subtrees() {
            if path.is_dir() || path.is_file() {
                filesystem[&*path.to_string_lossy()] = json!("deny");
            }
        }
        // A role with write access may download dependencies, as it can with every other agent.
        let network = json!({ "enabled": role.has_write_access() || role.tools.web });
        let profile = json!({ "filesystem": filesystem, "network": network });
        overrides.push(format_override("permissions.flow", &profile));
        overrides.push(format_override("default_permissions", &json!("flow")));
    }
    for (name, server) in &invocation.mcp_servers {
        let launch = json!({
            "command": server.command,
            "args": server.args,
            "env_vars": server.env,
            "required": true,
            "default_tools_approval_mode": "approve",
            "tool_timeout_sec": 86_400,
        });
        overrides.push(format_override(&format!("mcp_servers.{name}"), &launch));
    }
    overrides
}

fn format_override(key: &str, value: &Value) -> String {
    format!("--config={key}={}", to_inline_toml(value))
}

/// Logs the events of one process and tracks its usage.
struct CodexEventHandler<'a> {
    invocation: &'a Invocation<'a>,
    thread_id: &'a OnceLock<String>,
    denied_calls: &'a DeniedCalls,
    /// The item IDs of the commands that have started and not ended.
    running_command_ids: HashSet<String>,
    /// The text that the model has sent since its last tool call.
    last_message: String,
    /// Set by the event that ends the turn.
    outcome: Option<TurnOutcome>,
}

impl CodexEventHandler<'_> {
    /// Handles `item.completed` if `is_completed`, and `item.started` otherwise.
    fn handle_item(&mut self, item: &Value, is_completed: bool) {
        let invocation = self.invocation;
        let context = &invocation.context;
        if !is_completed && item["type"] != "todo_list" {
            self.last_message.clear();
        }
        match (item["type"].as_str(), is_completed) {
            (Some("error"), _) => {
                context.write_log(&extract_text(&item["message"]));
                return;
            }
            (Some("agent_message"), true) => {
                self.last_message = extract_text(item);
                context.write_log(&self.last_message);
            }
            (Some("command_execution"), false) => {
                self.running_command_ids.insert(extract_text(&item["id"]));
                context.report_tool_call("shell", item);
            }
            (Some("command_execution"), true) => {
                self.running_command_ids.remove(&extract_text(&item["id"]));
                context.write_log(&extract_text(&item["aggregated_output"]));
            }
            (Some("mcp_tool_call"), false) => {
                context.report_tool_call(&extract_text(&item["tool"]), &item["arguments"]);
            }
            (Some("mcp_tool_call"), true) => {
                let output = extract_text(&item["result"]["content"]);
                let error = extract_text(&item["error"]);
                context.write_log(&format!("{output}{error}"));
            }
            (Some("web_search"), true) => context.report_tool_call("web_search", item),
            (Some("file_change"), true) => {
                for change in as_elements(&item["changes"]) {
                    context.report_tool_call("edit", change);
                }
            }
            _ => {}
        }
        // Codex reports tokens only when the turn completes, so they are unknown until then.
        if invocation.usage().exact_tokens().is_some() {
            invocation.add_usage(Usage::UNKNOWN);
        }
        if !is_completed && item["tool"] != SUBMIT_REPORT {
            invocation.request_budget_check();
        }
    }

    /// Handles an `error` event, which can be a mere warning. Only an authentication error ends the
    /// turn, because Codex would keep retrying it.
    fn handle_error(&self, message: &str) -> Result<(), TurnOutcome> {
        if ApiError::from_message(None, message).category == ErrorCategory::Authentication {
            return Err(self.invocation.classify_api_error(None, message, None));
        }
        self.invocation.context.report_activity(message);
        Ok(())
    }

    fn handle_turn_completed(&mut self, usage: &Value) {
        let get_count = |key: &str| usage[key].as_u64().unwrap_or(0);
        let tokens = TokenCounts::with_cached(
            get_count("input_tokens"),
            get_count("cached_input_tokens"),
            get_count("output_tokens"),
        )
        .with_cache_write(get_count("cache_write_input_tokens"));
        // In a resumed thread the counts include the earlier turns, so they replace the total.
        let total_usage = self.invocation.player.compute_usage(tokens, None);
        self.invocation.set_usage(total_usage.or_unknown());
        self.outcome = Some(TurnOutcome::Text(std::mem::take(&mut self.last_message)));
    }
}

impl EventHandler for CodexEventHandler<'_> {
    fn handle_event(&mut self, event: Value) -> Result<(), TurnOutcome> {
        match event["type"].as_str() {
            Some("thread.started") => {
                let _ = self.thread_id.set(extract_text(&event["thread_id"]));
            }
            Some("item.started") => self.handle_item(&event["item"], false),
            Some("item.completed") => self.handle_item(&event["item"], true),
            Some("error") => self.handle_error(&extract_text(&event["message"]))?,
            Some("turn.failed") => {
                let message = extract_text(&event["error"]["message"]);
                self.outcome = Some(self.invocation.classify_api_error(None, &message, None));
            }
            Some("turn.completed") => self.handle_turn_completed(&event["usage"]),
            _ => {}
        }
        Ok(())
    }

    fn handle_stderr_line(&mut self, line: &str) -> Result<(), TurnOutcome> {
        if let Some(call) = parse_rejection(line) {
            self.denied_calls.record(call);
        }
        Ok(())
    }

    fn has_result(&self) -> bool {
        self.outcome.is_some()
    }

    /// Codex prints no event for a command's output, or when the model polls the command.
    fn is_working_silently(&self) -> bool {
        !self.running_command_ids.is_empty()
    }
}

/// Parses the `line` that Codex logs when it rejects a command or a patch, for which it prints no
/// event.
fn parse_rejection(line: &str) -> Option<DeniedCall> {
    let (_, error) = line.split_once("codex_core::tools::router: error=")?;
    let (tool, argument) = match error.strip_prefix("patch rejected: ") {
        Some(reason) => ("apply_patch", format!("({})", reason.split(';').next()?)),
        None => {
            let (_, rest) = error.split_once('`')?;
            ("shell", rest.rsplit_once("` rejected: ")?.0.to_owned())
        }
    };
    Some(DeniedCall {
        tool: tool.to_owned(),
        argument,
        // Codex rejects only the patches that the role does not allow.
        edited_path: None,
    })
}
