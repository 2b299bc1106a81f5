//! For each kind of agent: the configuration that directs it to a mock model server, and the mock
//! replies that call its tools.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{MockModelServer, Reply, TestProject};

pub const API_KEY: &str = "dummy-key-of-the-agent";

/// A `command` agent that posts its transcript to the mock and evaluates the script in the response.
const COMMAND_AGENT_SCRIPT: &str = r#"#!/usr/bin/env bash
export LC_ALL=C
transcript=$(cat)
act() { result=$("$@" 2>&1 < /dev/null); echo "$result" >&2; transcript+=$'\n'$result; }
while :; do
  exec 3<> "/dev/tcp/127.0.0.1/${MOCK##*:}"
  printf 'POST /bash HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s' "${#transcript}" "$transcript" >&3
  script=$(sed '1,/^\r$/d' <&3)
  exec 3<&-
  eval "$script"
done
"#;

/// The kind of agent under test.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum AgentFixture {
    Claude,
    Codex,
    Gemini,
    /// opencode 1.
    Opencode,
    Opencode2,
    /// opencode 2, configured as a generic `acp` agent.
    Acp,
    /// An `http` agent with this `PROVIDER` or `PROVIDER/MODEL`, and this `stream` setting.
    Http(&'static str, bool),
    Command,
}

impl AgentFixture {
    /// Makes this the default agent of `project`, connected to `mock` with a dummy API key, and adds
    /// `config` to the user config.
    ///
    /// The agent is named `primary`. `with_fallback` is the same agent with the fallback `secondary`.
    pub fn configure_project(
        self,
        mut project: TestProject,
        mock: &MockModelServer,
        config: &str,
    ) -> TestProject {
        let (url, home) = (mock.url(), project.outside.join("home"));
        let mut env = vec![(
            "SHELL",
            project.outside.join("bin/bash").display().to_string(),
        )];
        let mut enable_flags = |names: &'static str| {
            env.extend(names.split_whitespace().map(|name| (name, "1".to_owned())))
        };
        let link_pinned_program = |name: &str| {
            let directory = std::env::var_os("FLOW_TEST_AGENTS")
                .expect("FLOW_TEST_AGENTS has the pinned programs: use tests/agents/run");
            symlink(
                Path::new(&directory).join(name).canonicalize().unwrap(),
                // Both versions of opencode have the same program name.
                project.outside.join("bin").join(name.trim_end_matches('2')),
            )
            .unwrap();
        };
        let write_home_file = |file: &str, content: String| {
            flow::test_support::write_file(&home.join(file), content).unwrap()
        };
        let agent_config = match self {
            Self::Claude => {
                link_pinned_program("claude");
                enable_flags(
                    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC DISABLE_TELEMETRY \
                     DISABLE_AUTOUPDATER DISABLE_ERROR_REPORTING",
                );
                env.extend([
                    ("ANTHROPIC_BASE_URL", url),
                    ("ANTHROPIC_API_KEY", API_KEY.to_owned()),
                ]);
                "kind: claude".to_owned()
            }
            Self::Codex => {
                link_pinned_program("codex");
                let disabled_settings = [
                    "check_for_update_on_startup",
                    "analytics.enabled",
                    "feedback.enabled",
                    "features.plugins",
                ];
                let provider = format!(
                    "{{ name = 'mock', base_url = '{url}/v1', env_key = 'OPENAI_API_KEY', \
                     wire_api = 'responses' }}"
                );
                let disabled_settings = disabled_settings
                    .map(|key| format!("{key} = false\n"))
                    .concat();
                // A login shell would put the machine's own programs on the PATH.
                write_home_file(
                    ".codex/config.toml",
                    format!(
                        "{disabled_settings}allow_login_shell = false\n\
                         model_provider = 'mock'\nmodel_providers.mock = {provider}"
                    ),
                );
                env.push(("OPENAI_API_KEY", API_KEY.to_owned()));
                "kind: codex, model: mock".to_owned()
            }
            Self::Gemini => {
                link_pinned_program("gemini");
                link_pinned_program("node");
                let client_config = json!({
                    "security": { "auth": { "selectedType": "gemini-api-key" } },
                    "privacy": { "usageStatisticsEnabled": false },
                    "general": { "enableAutoUpdate": false, "enableAutoUpdateNotification": false },
                });
                write_home_file(".gemini/settings.json", client_config.to_string());
                env.extend([
                    ("GOOGLE_GEMINI_BASE_URL", url),
                    ("GEMINI_API_KEY", API_KEY.to_owned()),
                    ("GEMINI_TELEMETRY_ENABLED", "false".to_owned()),
                ]);
                "kind: gemini, model: gemini-2.5-flash".to_owned()
            }
            Self::Opencode | Self::Opencode2 | Self::Acp => {
                link_pinned_program(if self == Self::Opencode {
                    "opencode"
                } else {
                    "opencode2"
                });
                enable_flags(
                    "OPENCODE_DISABLE_AUTOUPDATE OPENCODE_DISABLE_MODELS_FETCH \
                     OPENCODE_DISABLE_DEFAULT_PLUGINS OPENCODE_DISABLE_LSP_DOWNLOAD \
                     OPENCODE_DISABLE_FREE_MODELS",
                );
                let model = json!({
                    "cost": { "input": 3, "output": 15 },
                    "limit": { "context": 1_000_000, "output": 1000 },
                });
                let options = json!({ "baseURL": format!("{url}/v1"), "apiKey": API_KEY });
                let provider = json!({
                    "npm": "@ai-sdk/openai-compatible",
                    "options": options,
                    "models": { "first": model, "chosen": model },
                });
                let mut client_config = json!({
                    "model": "mock/first",
                    "enabled_providers": ["mock"],
                    "provider": { "mock": provider },
                });
                env.push(("npm_config_offline", "true".to_owned()));
                let agent_config = if self == Self::Acp {
                    // `execute` would replace the tools of MCP servers.
                    client_config["permission"] = json!({ "*": "ask", "execute": "deny" });
                    client_config["agent"] = json!({ "title": { "disable": true } });
                    for state_directory in [
                        ".local/share/opencode",
                        ".local/state/opencode",
                        ".config/opencode",
                    ] {
                        fs::create_dir_all(home.join(state_directory)).unwrap();
                    }
                    "kind: acp, program: opencode, args: [acp]"
                } else {
                    "kind: opencode"
                };
                env.push(("OPENCODE_CONFIG_CONTENT", client_config.to_string()));
                format!("{agent_config}, model: mock/chosen")
            }
            Self::Http(name, stream) => {
                let (provider, model) = name.split_once('/').unwrap_or((name, "mock"));
                mock.set_provider(provider);
                env.push(("PRIMARY_KEY", API_KEY.to_owned()));
                format!(
                    "kind: http, model: {provider}/{model}, base_url: '{url}', \
                     api_key_env: PRIMARY_KEY, stream: {stream}"
                )
            }
            Self::Command => {
                project.install_program("mock-client", COMMAND_AGENT_SCRIPT);
                env.push(("MOCK", url));
                "kind: command, program: mock-client, reports_usage: true".to_owned()
            }
        };
        let fallback_config =
            "secondary: { kind: command, program: agent, api_key_env: SECONDARY_KEY }";
        project.write_user_config(&format!(
            "default: primary\n{config}\nagents:\n  primary: {{ {agent_config} }}\n  \
             with_fallback: {{ {agent_config}, fallback: secondary }}\n  {fallback_config}\n"
        ));
        for (name, value) in &env {
            project.set_env(name, value);
        }
        project
    }

    /// Returns a reply that calls `tool` of the MCP server `server`, by the name this agent uses.
    pub fn call_mcp_tool(self, server: &str, tool: &str, input: Value) -> Reply {
        let name = match self {
            Self::Claude => format!("mcp__{server}__{tool}"),
            Self::Codex => format!("mcp__{}.{tool}", server.replace('-', "_")),
            Self::Gemini => format!("mcp_{server}_{tool}"),
            Self::Http(..) | Self::Command if server == "flow" => tool.to_owned(),
            _ => format!("{server}_{tool}"),
        };
        Reply::tool(&name, input)
    }

    /// Returns the replies that submit `report` and end the conversation.
    pub fn submit_report(self, report: Value) -> Vec<Reply> {
        let mut replies = vec![self.call_mcp_tool("flow", "submit_report", report)];
        // flow's tool loop ends at the submission. A program requests one more reply.
        if !matches!(self, Self::Http(..)) {
            replies.push(Reply::text("Done"));
        }
        replies
    }

    pub fn submit_default_report(self) -> Vec<Reply> {
        self.submit_report(json!({ "status": "COMPLETE", "summary": "Done." }))
    }

    /// Returns a reply that runs `command` with the agent's shell tool.
    pub fn call_shell_tool(self, command: &str) -> Reply {
        let input = json!({ "command": command, "description": "A command" });
        match self {
            Self::Claude => Reply::tool("Bash", input),
            Self::Codex => Reply::tool("exec_command", json!({ "cmd": command })),
            Self::Gemini => Reply::tool("run_shell_command", input),
            Self::Opencode | Self::Command => Reply::tool("bash", input),
            Self::Opencode2 | Self::Acp => Reply::tool("shell", input),
            Self::Http(..) => Reply::tool("run_command", input),
        }
    }

    /// Returns a reply that reads `path` with the agent's file tool, if it has one.
    pub fn call_read_tool(self, path: &Path) -> Option<Reply> {
        let (name, key) = match self {
            Self::Claude => ("Read", "file_path"),
            Self::Gemini => ("read_file", "file_path"),
            Self::Opencode => ("read", "filePath"),
            Self::Opencode2 | Self::Acp => ("read", "path"),
            Self::Http(..) => ("read_file", "path"),
            Self::Codex | Self::Command => return None,
        };
        Some(Reply::tool(name, json!({ key: path })))
    }

    /// Returns a reply that writes `written` to `path` with the agent's file tool.
    pub fn call_write_tool(self, path: &Path) -> Reply {
        match self {
            Self::Claude => Reply::tool(
                "Write",
                json!({ "file_path": path, "content": "written\n" }),
            ),
            Self::Codex => self.call_shell_tool(&format!(
                "apply_patch <<'END'\n*** Begin Patch\n*** Add File: {}\n+written\n\
                 *** End Patch\nEND",
                path.display()
            )),
            Self::Gemini => Reply::tool(
                "write_file",
                json!({ "file_path": path, "content": "written\n" }),
            ),
            Self::Opencode => {
                Reply::tool("write", json!({ "filePath": path, "content": "written\n" }))
            }
            Self::Opencode2 | Self::Acp => {
                Reply::tool("write", json!({ "path": path, "content": "written\n" }))
            }
            Self::Http(..) => Reply::tool(
                "write_file",
                json!({ "path": path, "content": "written\n" }),
            ),
            Self::Command => self.call_shell_tool(&format!(
                "mkdir -p src; echo written > '{}'",
                path.display()
            )),
        }
    }

    /// Returns whether the agent reports the tokens of all its requests.
    pub fn reports_all_tokens(self) -> bool {
        self != Self::Opencode
    }
}
