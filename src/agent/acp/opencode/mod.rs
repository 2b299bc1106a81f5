//! The adapter for opencode 1 and 2. It runs as an opencode agent that flow defines, because the
//! built-in agents allow everything by default, and only an agent's rules follow those of the user.

mod retry_monitor;
mod user_config;

use std::io;
use std::time::Duration;

use agent_client_protocol::v1::schema::Implementation;
use serde_json::{Map, Value, json};

pub(super) use self::retry_monitor::RetryMonitor;

use self::user_config::{CONTENT_VARIABLE, UserConfig};
use super::{AcpQuirks, run_client};
use crate::agent::client_settings::{ClientSettingsError, matches_wildcard, read_json_variable};
use crate::agent::client_warnings::parse_version;
use crate::agent::{ClientConfig, Invocation, InvocationOutcome};
use crate::workflow::RoleSpec;

/// opencode 2 registers a server's tools 100 ms after it has connected, and does not wait for that.
const TOOL_REGISTRATION_DELAY: Duration = Duration::from_millis(500);

/// opencode's default rules for `read`. It would ask about these files, which `opencode run` denies.
const ENV_FILE_RULES: [(&str, &str); 3] = [
    ("*.env", "deny"),
    ("*.env.*", "deny"),
    ("*.env.example", "allow"),
];

/// opencode's schema accepts resource patterns for these tools only under a key with a wildcard.
const TOOLS_WITHOUT_PATTERNS: [&str; 3] = ["todowrite", "webfetch", "websearch"];

pub(in crate::agent) async fn invoke(
    client: &ClientConfig,
    invocation: &Invocation<'_>,
) -> io::Result<InvocationOutcome> {
    let mut arguments = vec![client.program.clone(), "acp".to_owned()];
    arguments.extend_from_slice(&client.arguments);
    // opencode would merge an agent of the same name in a config file into this one.
    let agent_name = format!("flow-{:08x}", getrandom::u32().map_err(io::Error::other)?);
    let config = match build_config(invocation, &agent_name) {
        Ok(config) => config.to_string(),
        Err(error) => return Ok(error.into()),
    };
    let mut program = invocation.build_program(&arguments);
    program.env.extend([
        (CONTENT_VARIABLE, config.as_str()),
        // `RetryMonitor` reads the errors.
        ("OPENCODE_PRINT_LOGS", "1"),
        ("OPENCODE_LOG_LEVEL", "ERROR"),
    ]);
    // The project's plugins and MCP servers would run regardless of the role.
    if !invocation.task.role.has_write_access() {
        program.env.push(("OPENCODE_DISABLE_PROJECT_CONFIG", "1"));
    }
    let quirks = AcpQuirks {
        model: client.model.as_deref(),
        required_mode: Some(&agent_name),
        reports_only_last_request: true,
        ..AcpQuirks::default()
    };
    run_client(invocation, &program, quirks).await
}

/// Updates `quirks` if `agent_info` identifies opencode 2 or later.
pub(super) fn apply_version_quirks(agent_info: &Implementation, quirks: &mut AcpQuirks) {
    if agent_info.name == "OpenCode"
        && parse_version(&agent_info.version).is_some_and(|(_, major)| major >= 2)
    {
        quirks.reports_only_last_request = false;
        quirks.first_prompt_delay = TOOL_REGISTRATION_DELAY;
    }
}

/// Returns the user's value of [`CONTENT_VARIABLE`], with `agent_name` added as the default agent.
fn build_config(invocation: &Invocation, agent_name: &str) -> Result<Value, ClientSettingsError> {
    let user_config = UserConfig::load(&invocation.context.layout.working_directory)?;
    let server_names: Vec<&str> = invocation
        .mcp_servers
        .iter()
        .map(|(name, _)| name.as_str())
        .collect();
    let mut permission = build_permissions(
        list_tool_effects(&invocation.task.role, &server_names),
        &user_config,
    );
    // A rule such as `"*": "deny"` must not keep the agent from submitting its report.
    if let Some(server) = invocation.find_builtin_server_name() {
        permission[format!("{server}_*")] = "allow".into();
    }
    let mut agent = json!({ "mode": "primary", "permission": permission });
    if let Some(model) = user_config.agent_model {
        agent["model"] = model.into();
    }

    let mut config = into_object(read_json_variable(CONTENT_VARIABLE)?);
    let mut agents = into_object(config["agent"].take());
    agents[agent_name] = agent;
    // A title for the session would cost a request.
    agents["title"] = json!({ "disable": true });
    config["agent"] = agents;
    config["default_agent"] = agent_name.into();
    Ok(config)
}

fn into_object(value: Value) -> Value {
    if value.is_object() { value } else { json!({}) }
}

/// Returns each tool that `role` may use with its effect. With `ask`, opencode sends a permission
/// request to flow, which checks the path or the command.
fn list_tool_effects(role: &RoleSpec, server_names: &[&str]) -> Vec<(String, &'static str)> {
    let mut allowed_tools = vec!["read", "glob", "grep", "list", "todowrite"];
    if role.tools.web {
        allowed_tools.extend(["webfetch", "websearch"]);
    }
    let mut checked_tools = vec!["external_directory"];
    if role.has_write_access() {
        checked_tools.push("edit");
    }
    if !role.shell_policy().is_disabled() {
        checked_tools.push("bash");
    }
    let mut effects = Vec::new();
    for (tools, effect) in [(allowed_tools, "allow"), (checked_tools, "ask")] {
        effects.extend(tools.into_iter().map(|tool| (tool.to_owned(), effect)));
    }
    for name in server_names {
        effects.push((format!("{name}_*"), "allow"));
    }
    effects
}

/// Returns the rules that allow a call only if both `tool_effects` and `user_config` allow it. The
/// last matching rule applies.
fn build_permissions(tool_effects: Vec<(String, &str)>, user_config: &UserConfig) -> Value {
    let mut permissions = json!({ "*": "deny" });
    for (tool, role_effect) in tool_effects {
        // The user's rules for single tools of an MCP server follow the rule for the whole server.
        let user_tools = user_config
            .rules
            .keys()
            .map(|(user_tool, _)| user_tool)
            .filter(|user_tool| matches_wildcard(&tool, user_tool));
        for name in std::iter::once(&tool).chain(user_tools) {
            let rules = build_tool_rules(name, role_effect, user_config);
            if rules.len() == 1 {
                permissions[name] = rules["*"].clone();
            } else if TOOLS_WITHOUT_PATTERNS.contains(&name.as_str()) {
                permissions[format!("{name}*")] = rules.into();
            } else {
                permissions[name] = rules.into();
            }
        }
    }
    permissions
}

/// Returns the effect for each resource pattern of `tool`, which the role has with `role_effect`.
fn build_tool_rules(tool: &str, role_effect: &str, user_config: &UserConfig) -> Map<String, Value> {
    let mut default_rules = Map::from_iter([("*".to_owned(), role_effect.into())]);
    if tool == "read" {
        for (pattern, effect) in ENV_FILE_RULES {
            default_rules.insert(pattern.to_owned(), effect.into());
        }
    }
    let mut rules = default_rules.clone();
    for ((user_tool, resource), user_effect) in &user_config.rules {
        if !matches_wildcard(user_tool, tool) {
            continue;
        }
        // The role answers a question about a whole tool. Nobody answers one about a pattern.
        if user_effect == "ask" && resource == "*" {
            rules = default_rules.clone();
            continue;
        }
        if resource == "*" {
            rules.clear();
        }
        let effect = if user_effect == "allow" {
            role_effect
        } else {
            "deny"
        };
        rules.shift_remove(resource);
        rules.insert(resource.clone(), effect.into());
    }
    rules
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the rules as JSON text, so that a comparison includes their order.
    fn render_permissions(documents: &[Value]) -> String {
        let tool_effects = [("read", "allow"), ("bash", "ask"), ("tracker_*", "allow")]
            .map(|(tool, effect)| (tool.to_owned(), effect));
        let user_config = UserConfig::from_documents(documents, &Value::Null);
        build_permissions(tool_effects.into(), &user_config).to_string()
    }

    #[test]
    fn user_rules_restrict_role_and_never_extend_it() {
        let global = json!({
            "permission": { "read": "ask", "edit": "allow", "bash": { "*": "ask", "rm *": "deny" } },
            "tools": { "tracker_delete": false },
        });
        let project = json!({
            "permission": { "bash": { "*": "allow", "rm *.tmp": "allow" } },
            "permissions": [{ "action": "shell", "resource": "git push*", "effect": "ask" }],
            "agent": { "build": { "permission": { "read": { "keys/*": "deny" } } } },
        });
        let expected = json!({
            "*": "deny",
            "read": {
                "*": "allow",
                "*.env": "deny",
                "*.env.*": "deny",
                "*.env.example": "allow",
                "keys/*": "deny",
            },
            "bash": { "*": "ask", "rm *": "deny", "rm *.tmp": "ask", "git push*": "deny" },
            "tracker_*": "allow",
            "tracker_delete": "deny",
        });
        assert_eq!(render_permissions(&[global, project]), expected.to_string());
    }

    #[test]
    fn wildcard_deny_applies_to_tools_that_user_does_not_allow() {
        let document = json!({ "permission": { "*": "deny", "read": "allow" } });
        let expected = json!({
            "*": "deny",
            "read": "allow",
            "bash": "deny",
            "tracker_*": "deny",
        });
        assert_eq!(render_permissions(&[document]), expected.to_string());
    }
}
