//! Checks whether an agent is usable, without calling a model.

use std::net::TcpStream;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::config::Config;
use crate::agent::{
    Agent, AgentStartError, Capabilities, ClientConfig, Endpoint, Player, run_probe,
};
use crate::http_client::is_loopback;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// The health of one agent.
#[derive(Debug, Serialize)]
pub struct AgentHealth {
    /// The name that selects the agent.
    pub name: String,
    /// The roles that the configuration binds to it, and `default` if it is the default agent.
    #[serde(rename = "plays")]
    pub roles: Vec<String>,
    /// Whether it is usable. `None` if only a model call would tell.
    pub usable: Option<bool>,
    /// Its version and login status, or why it is unusable.
    pub state: String,
    /// The name of its fallback agent.
    pub fallback: Option<String>,
    /// What it can enforce and measure.
    #[serde(rename = "abilities")]
    pub capabilities: Option<Capabilities>,
    /// The warnings about its coding client, which the report lists among its notes.
    #[serde(skip)]
    pub(super) warnings: Vec<String>,
}

/// The values of [`AgentHealth::usable`] and [`AgentHealth::state`].
type ProbeResult = (Option<bool>, String);

/// Probes the agent `name` of `config`. Relative paths in `name` start at `base_directory`.
pub(super) fn check_agent(config: &Config, name: &str, base_directory: &Path) -> AgentHealth {
    let mut health = AgentHealth {
        name: name.to_owned(),
        roles: config
            .bindings()
            .filter(|(_, agent_name, _)| *agent_name == name)
            .map(|(role, ..)| role.to_owned())
            .collect(),
        usable: Some(false),
        state: String::new(),
        fallback: None,
        capabilities: None,
        warnings: Vec::new(),
    };
    match config.player(name, base_directory) {
        Ok(player) => {
            (health.usable, health.state) = probe_agent(&player, &mut health.warnings);
            health.fallback = player.fallback.as_ref().map(|next| next.name.clone());
            if player.agent.is_external() {
                health.capabilities = Some(player.capabilities());
            }
        }
        Err(error) => {
            health.state = match error.downcast_ref::<AgentStartError>() {
                Some(start_error) => start_error.cause.to_string(),
                None => error.to_string(),
            };
        }
    }
    health
}

/// Probes `player`, and appends the warnings about its coding client to `warnings`.
fn probe_agent(player: &Player, warnings: &mut Vec<String>) -> ProbeResult {
    match &player.agent {
        Agent::Claude(client) => probe_client(player, client, Some(&["auth", "status"]), warnings),
        Agent::Codex(client) => probe_client(player, client, Some(&["login", "status"]), warnings),
        Agent::Gemini(client) | Agent::Opencode(client) => {
            probe_client(player, client, None, warnings)
        }
        Agent::Http(endpoint) => probe_endpoint(endpoint),
        // An unknown program is not run, because that could incur a cost.
        Agent::Acp(client) => (None, format!("{} is installed", client.program)),
        Agent::Command { arguments } => (None, format!("{} is installed", arguments[0])),
        Agent::Manual | Agent::Script { .. } => (Some(true), "no setup required".to_owned()),
    }
}

/// Probes a coding client. With `login_arguments`, it exits with code 0 if the user is logged in.
fn probe_client(
    player: &Player,
    client: &ClientConfig,
    login_arguments: Option<&[&str]>,
    warnings: &mut Vec<String>,
) -> ProbeResult {
    let version = match run_probe(&client.program, &["--version"]) {
        Some(output) if output.succeeded => output.first_line(),
        _ => return (Some(false), format!("`{} --version` fails", client.program)),
    };
    warnings.extend(player.list_client_warnings(Some(&version)));
    if let Some(name) = player.find_used_key_variable() {
        return (Some(true), format!("{version}, with the key in {name}"));
    }
    match login_arguments.and_then(|arguments| run_probe(&client.program, arguments)) {
        Some(output) if output.succeeded => (Some(true), format!("{version}, logged in")),
        // The client's own settings may name a provider that needs no login.
        Some(_) => match player.describe_ignored_key() {
            Some(advice) => (None, format!("{version}, not logged in; {advice}")),
            None => (None, format!("{version}, not logged in, and no key is set")),
        },
        None => (None, format!("{version}, login status unknown")),
    }
}

fn probe_endpoint(endpoint: &Endpoint) -> ProbeResult {
    // Only a loopback address is probed, so that no other machine is contacted.
    if let Ok(url) = endpoint.base_url.parse()
        && is_loopback(&url)
    {
        let addresses = url.socket_addrs(|| None).unwrap_or_default();
        let is_listening = addresses
            .iter()
            .any(|address| TcpStream::connect_timeout(address, CONNECT_TIMEOUT).is_ok());
        if !is_listening {
            let state = format!("nothing listens at {}", endpoint.base_url);
            return (Some(false), state);
        }
    }
    let key = match &endpoint.key_variable {
        Some(name) => format!("the key in {name}"),
        None => "no key".to_owned(),
    };
    let mut state = format!("{} at {}, with {key}", endpoint.model, endpoint.base_url);
    if endpoint.provider == "ollama" {
        state.push_str("; Ollama needs OLLAMA_CONTEXT_LENGTH=64000 or more");
    }
    (Some(true), state)
}
