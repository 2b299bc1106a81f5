//! Warnings about an installed coding client: an untested major version, and an API key that
//! replaces a subscription.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use super::api_keys::is_variable_set;
use super::client_settings::read_json_file;
use super::probe::run_probe_command;
use super::{Agent, ClientConfig, Player};

/// A run does not wait longer than this for a client that is slow to answer.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// The variables that Claude Code prefers to a subscription's login.
const CLAUDE_BILLED_VARIABLES: [&str; 2] = ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"];

/// A client's program name, and the versions that tests/agents/run pins.
type TestedVersions = (&'static str, &'static [&'static str]);

fn get_tested_versions(agent: &Agent) -> Option<TestedVersions> {
    match agent {
        Agent::Claude(_) => Some(("claude", &["2.1.358"])),
        Agent::Codex(_) => Some(("codex", &["0.177.4"])),
        Agent::Gemini(_) => Some(("gemini", &["0.72.0"])),
        Agent::Opencode(_) => Some(("opencode", &["1.19.5", "2.2.5"])),
        _ => None,
    }
}

impl Player {
    /// Returns the warnings about this agent's coding client. `version_output` is the output of its
    /// `--version`, if the caller has it. This may run the client, but calls no model.
    pub(crate) fn list_client_warnings(&self, version_output: Option<&str>) -> Vec<String> {
        let (Some(client), Some(tested)) =
            (self.agent.as_client(), get_tested_versions(&self.agent))
        else {
            return Vec::new();
        };
        let version_text = version_output
            .map(str::to_owned)
            .or_else(|| read_package_version(client, tested.0))
            .or_else(|| query_version(client));
        let mut warnings = Vec::new();
        warnings.extend(version_text.and_then(|text| describe_untested_version(&text, tested)));
        if let Agent::Claude(_) = self.agent {
            warnings.extend(self.describe_replaced_subscription(client));
        }
        warnings
    }

    /// Returns a warning if Claude Code has a subscription's login, and receives an API key too.
    fn describe_replaced_subscription(&self, client: &ClientConfig) -> Option<String> {
        let variable = CLAUDE_BILLED_VARIABLES.into_iter().find(|name| {
            self.key_variables.iter().any(|received| received == name) && is_variable_set(name)
        })?;
        let mut command = Command::new(&client.program);
        command.args(["auth", "status"]);
        // With a key, the status does not mention the login.
        for name in CLAUDE_BILLED_VARIABLES {
            command.env_remove(name);
        }
        let output = run_probe_command(&mut command, PROBE_TIMEOUT)?;
        let status: Value = serde_json::from_str(&output.stdout).ok()?;
        let has_subscription = matches!(
            status["authMethod"].as_str(),
            Some("claude.ai" | "oauth_token")
        );
        has_subscription.then(|| {
            format!(
                "{} uses the key in {variable} instead of your Claude subscription, so it is \
                 billed by the token; to use the subscription, define the agent in the config as \
                 `{{ kind: claude, api_key_env: [] }}`",
                self.name
            )
        })
    }
}

/// Returns the version of the npm package that contains the program of `client`, if the package's
/// name contains `client_name`. This takes no time, whereas a Node.js program takes seconds to start.
fn read_package_version(client: &ClientConfig, client_name: &str) -> Option<String> {
    let program = Path::new(&client.program).canonicalize().ok()?;
    for directory in program.ancestors().skip(1) {
        if !directory.iter().any(|name| name == "node_modules") {
            break;
        }
        let package = read_json_file(&directory.join("package.json")).ok()?;
        if package["name"]
            .as_str()
            .is_some_and(|name| name.contains(client_name))
        {
            return package["version"].as_str().map(str::to_owned);
        }
    }
    None
}

fn query_version(client: &ClientConfig) -> Option<String> {
    let output = run_probe_command(
        Command::new(&client.program).arg("--version"),
        PROBE_TIMEOUT,
    )?;
    output.succeeded.then(|| output.first_line())
}

/// Returns the first word of `text` that is a version, such as `2.2.5` or `v2.2.5`, and its major
/// number.
pub(super) fn parse_version(text: &str) -> Option<(&str, u32)> {
    text.split_whitespace().find_map(|word| {
        let version = word.trim_start_matches('v');
        Some((version, version.split_once('.')?.0.parse().ok()?))
    })
}

fn describe_untested_version(version_text: &str, tested: TestedVersions) -> Option<String> {
    let (client_name, tested_versions) = tested;
    let (version, major) = parse_version(version_text)?;
    let major_prefix = format!("{major}.");
    if tested_versions
        .iter()
        .any(|tested| tested.starts_with(&major_prefix))
    {
        return None;
    }
    Some(format!(
        "{client_name} {version} is an untested major version, so it may not enforce a role's \
         permissions; flow is tested with {}",
        tested_versions.join(" and ")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tested_versions_are_pinned_and_documented() {
        let read_file = |path: &str| {
            std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
        };
        let client = ClientConfig {
            program: String::new(),
            model: None,
            arguments: Vec::new(),
        };
        for create_agent in [Agent::Claude, Agent::Codex, Agent::Gemini, Agent::Opencode] {
            for version in get_tested_versions(&create_agent(client.clone()))
                .unwrap()
                .1
            {
                assert!(read_file("tests/agents/run").contains(&format!("@{version}")));
                assert!(read_file("docs/agents.md").contains(version));
            }
        }
    }
}
