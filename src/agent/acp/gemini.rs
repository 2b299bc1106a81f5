//! The adapter for Gemini CLI. A policy file enforces the role's permissions, because no approval
//! mode is read-only: the model can leave plan mode by itself.

use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{AcpQuirks, run_client};
use crate::agent::client_settings::{
    ClientSettingsError, find_settings_directory, matches_wildcard, read_json_file, read_toml_file,
};
use crate::agent::json::{as_elements, to_inline_toml};
use crate::agent::{ClientConfig, Invocation, InvocationOutcome};
use crate::paths::{StepFile, expand_tilde};

/// The tools that every role may use.
const BASE_TOOLS: [&str; 6] = [
    "read_file",
    "read_many_files",
    "list_directory",
    "glob",
    "grep_search",
    "write_todos",
];
const ALL_MCP_TOOLS: &str = "mcp_*";

// These priorities are above that of `tools.allowed` in the user's settings (300), which must not
// extend a role, and below that of `tools.exclude` (400), which must hold.
const DENY_ALL_PRIORITY: usize = 360;
const ROLE_PRIORITY: usize = 361;
const USER_PRIORITIES: RangeInclusive<usize> = 362..=399;

/// The keys that restrict a rule to some of a tool's calls.
const ARGUMENT_KEYS: [&str; 3] = ["argsPattern", "commandPrefix", "commandRegex"];

pub(in crate::agent) async fn invoke(
    client: &ClientConfig,
    invocation: &Invocation<'_>,
) -> io::Result<InvocationOutcome> {
    let context = &invocation.context;
    let policy_file = (invocation.step_file_path)(StepFile::Settings);
    let user_rules = match read_user_rules(&context.layout.working_directory) {
        Ok(rules) => rules,
        Err(error) => return Ok(error.into()),
    };
    let rules = build_rules(&list_tool_decisions(invocation), &user_rules);
    std::fs::write(&policy_file, render_policy(&rules))?;
    // Gemini splits the value of `--policy` at commas, which are less likely in a relative path.
    let policy_path = policy_file
        .strip_prefix(&context.layout.working_directory)
        .unwrap_or(&policy_file);

    let mut arguments = vec![
        client.program.clone(),
        "--acp".to_owned(),
        // In an untrusted directory Gemini starts no MCP server, and so has none of flow's tools.
        "--skip-trust".to_owned(),
        "--approval-mode=default".to_owned(),
        format!("--policy={}", policy_path.display()),
        format!(
            "--include-directories={}",
            context.scratch_directory.display()
        ),
    ];
    for (name, _) in &invocation.mcp_servers {
        arguments.push(format!("--allowed-mcp-server-names={name}"));
    }
    if let Some(model) = &client.model {
        arguments.push(format!("--model={model}"));
    }
    arguments.extend_from_slice(&client.arguments);

    let mut program = invocation.build_program(&arguments);
    // On a pseudo-terminal, a command that reads stdin would block forever.
    program.env.push(("GEMINI_PTY_INFO", "child_process"));
    let quirks = AcpQuirks {
        has_incremental_usage_updates: true,
        ..AcpQuirks::default()
    };
    let mut outcome = run_client(invocation, &program, quirks).await?;
    if let InvocationOutcome::PermanentFailure(reason) = &mut outcome
        && reason.starts_with("authentication failed")
        && context.sandbox.is_some()
        && invocation.player.find_used_key_variable().is_none()
    {
        reason.push_str(
            "; the sandbox can block a key that Gemini CLI stored in the system keyring, so set \
             GEMINI_API_KEY",
        );
    }
    Ok(outcome)
}

/// Returns the rules in the user's policy files, which `--policy` keeps Gemini from loading.
fn read_user_rules(working_directory: &Path) -> Result<Vec<Value>, ClientSettingsError> {
    let mut base_directories = Vec::from_iter(find_settings_directory("GEMINI_CLI_HOME", ""));
    let mut paths: Vec<PathBuf> = base_directories
        .iter()
        .map(|home| home.join(".gemini/policies"))
        .collect();
    base_directories.push(working_directory.to_owned());
    for directory in base_directories {
        let settings = read_json_file(&directory.join(".gemini/settings.json"))?;
        for path in as_elements(&settings["policyPaths"]) {
            let path = expand_tilde(Path::new(path.as_str().unwrap_or_default()));
            paths.push(working_directory.join(path));
        }
    }
    let mut rules = Vec::new();
    for path in paths {
        let mut files: Vec<PathBuf> = match path.read_dir() {
            Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
            Err(_) => vec![path],
        };
        files.retain(|file| {
            file.extension()
                .is_some_and(|extension| extension == "toml")
        });
        files.sort();
        for file in files {
            rules.extend_from_slice(as_elements(&read_toml_file(&file)?["rule"]));
        }
    }
    Ok(rules)
}

/// Returns each tool that the role may use with its decision. With `ask_user`, Gemini sends a
/// permission request to flow, which checks the path or the command.
fn list_tool_decisions(invocation: &Invocation) -> Vec<(&'static str, &'static str)> {
    let role = &invocation.task.role;
    let mut allowed_tools = BASE_TOOLS.to_vec();
    if role.tools.web {
        allowed_tools.extend(["web_fetch", "google_web_search"]);
    }
    // A rule for a single server does not match over ACP, so `--allowed-mcp-server-names` is what
    // restricts the servers.
    if !invocation.mcp_servers.is_empty() {
        allowed_tools.push(ALL_MCP_TOOLS);
    }
    let mut checked_tools = Vec::new();
    if !role.shell_policy().is_disabled() {
        checked_tools.push("run_shell_command");
    }
    if role.has_write_access() {
        checked_tools.extend(["write_file", "replace"]);
    }

    let allowed = allowed_tools.into_iter().map(|tool| (tool, "allow"));
    let checked = checked_tools.into_iter().map(|tool| (tool, "ask_user"));
    allowed.chain(checked).collect()
}

/// Returns the rules that allow a call only if both `tool_decisions` and `user_rules` allow it.
fn build_rules(tool_decisions: &[(&str, &str)], user_rules: &[Value]) -> Vec<Value> {
    let mut rules =
        vec![json!({ "toolName": "*", "decision": "deny", "priority": DENY_ALL_PRIORITY })];
    for (tool, decision) in tool_decisions {
        rules.push(json!({ "toolName": tool, "decision": decision, "priority": ROLE_PRIORITY }));
    }
    // The user's priorities are renumbered in order.
    let mut priorities: Vec<Option<u64>> = user_rules
        .iter()
        .map(|rule| rule["priority"].as_u64())
        .collect();
    priorities.sort_unstable();
    priorities.dedup();
    for user_rule in user_rules.iter().filter(|rule| rule.is_object()) {
        let rank = priorities.partition_point(|other| *other < user_rule["priority"].as_u64());
        let mut rule = user_rule.clone();
        rule["priority"] = (USER_PRIORITIES.start() + rank)
            .min(*USER_PRIORITIES.end())
            .into();
        rules.extend(restrict_user_rule(rule, tool_decisions));
    }
    rules
}

/// Returns the rules that replace the user's `rule`. They allow no more than `tool_decisions`.
fn restrict_user_rule(mut rule: Value, tool_decisions: &[(&str, &str)]) -> Vec<Value> {
    // The role answers a question about a whole tool. Nobody answers one about a pattern.
    let has_pattern = ARGUMENT_KEYS.iter().any(|key| !rule[key].is_null());
    if rule["decision"] == "deny" || (rule["decision"] == "ask_user" && has_pattern) {
        rule["decision"] = "deny".into();
        return vec![rule];
    }
    // A rule that allows a call matters only as an exception to a deny rule with a lower priority.
    let tool_names = match &rule["toolName"] {
        Value::Array(names) => names.clone(),
        name => vec![name.clone()],
    };
    let mut rules = Vec::new();
    for (tool, decision) in tool_decisions {
        for name in tool_names.iter().filter_map(Value::as_str) {
            let is_mcp_rule = !rule["mcpName"].is_null();
            let tool_name = match (is_mcp_rule, *tool) {
                (true, ALL_MCP_TOOLS) => name,
                (false, _) if matches_wildcard(tool, name) => name,
                (false, _) if matches_wildcard(name, tool) => tool,
                _ => continue,
            };
            let mut exception = rule.clone();
            exception["toolName"] = tool_name.into();
            exception["decision"] = (*decision).into();
            rules.push(exception);
        }
    }
    rules
}

fn render_policy(rules: &[Value]) -> String {
    let lines: Vec<String> = rules.iter().map(to_inline_toml).collect();
    format!("rule = [\n  {},\n]\n", lines.join(",\n  "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn user_rules_keep_their_order_and_never_extend_role() {
        let user_rules = [
            json!({ "toolName": "*", "decision": "allow", "priority": 900 }),
            json!({ "toolName": "read_file", "decision": "deny", "priority": 5 }),
            json!({ "toolName": ["write_file"], "decision": "allow", "priority": 900 }),
            json!({ "toolName": "sh", "commandPrefix": "rm", "decision": "ask_user", "priority": 999 }),
        ];
        let rules = build_rules(&[("sh", "ask_user")], &user_rules);
        assert_eq!(
            rules[2..],
            [
                json!({ "toolName": "sh", "decision": "ask_user", "priority": 363 }),
                json!({ "toolName": "read_file", "decision": "deny", "priority": 362 }),
                json!({ "toolName": "sh", "commandPrefix": "rm", "decision": "deny", "priority": 364 }),
            ]
        );
    }
}
