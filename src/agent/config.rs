//! `AgentConfig`: an agent as the user defines it, in the config file or as a specification string
//! such as `claude:sonnet`.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::http::Effort;
use super::{Endpoint, EndpointError, Price, api_keys, http};
use crate::document::{OneOrMany, as_slice};
use crate::error::{Error, Result};
use crate::process::find_program;
use crate::text;

/// The name of the built-in script that performs the roles of the new-project workflow.
pub const DEMO_AGENT_NAME: &str = "demo";

/// The supported coding agents as `(program, product_name)`. The program is also the agent's name.
pub(crate) const CODING_AGENTS: [(&str, &str); 4] = [
    ("claude", "Claude Code"),
    ("codex", "Codex"),
    ("gemini", "Gemini CLI"),
    ("opencode", "opencode"),
];

/// The specification strings that are suggested in addition to [`CODING_AGENTS`].
const SPEC_FORMS: [&str; 6] = [
    "http:PROVIDER/MODEL",
    "acp:COMMAND",
    "command:PROGRAM",
    "manual",
    DEMO_AGENT_NAME,
    "script:FILE",
];

/// An agent definition in a config file.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "AgentFile")]
pub(crate) struct AgentConfig {
    /// The kind of agent.
    pub kind: AgentKind,
    /// The model, such as `sonnet`. For `http` and `opencode` the format is `PROVIDER/MODEL`.
    pub model: Option<String>,
    /// The agent to use when this agent's quota is exhausted or its server is down.
    pub fallback: Option<String>,
    /// Token prices in US dollars per million. Without them, only reported costs are known.
    pub(crate) price: Option<Price>,
    /// The environment variables that hold this agent's API keys. Other agents do not receive them.
    /// With an empty list, `claude`, `codex` and `gemini` receive no key and use their login.
    pub(crate) api_key_env: Option<OneOrMany<String>>,
    /// The executable. Required for `command`, `acp`, and a coding agent that is not on the PATH.
    pub(crate) program: Option<String>,
    /// Additional arguments for the program.
    pub args: Option<Vec<String>>,
    /// For `command` and `acp`: whether the agent reports tokens and cost, as a cost limit needs.
    pub(crate) reports_usage: Option<bool>,
    /// For `http`: the server URL, such as `http://localhost:8080/v1`. It receives an API key only
    /// if `api_key_env` is set.
    pub base_url: Option<String>,
    /// For `http`: false if the model cannot call tools. It then receives only the briefing.
    pub tools: Option<bool>,
    /// For `http`: false if the server cannot stream responses.
    pub stream: Option<bool>,
    /// For `http`: the maximum number of tokens in one response.
    #[schemars(range(min = 1))]
    pub(crate) max_tokens: Option<u32>,
    /// For `http`: how much the model reasons before it replies. Defaults to the model's own level.
    pub(crate) effort: Option<Effort>,
    /// For `http`: the context window in tokens. The conversation is compacted to stay within it.
    #[schemars(range(min = 1))]
    pub(crate) context_window: Option<u32>,
    /// For `script`: the path of the script file.
    pub file: Option<String>,
}

/// A kind of agent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum AgentKind {
    /// Claude Code in headless mode.
    Claude,
    /// Codex in headless mode.
    Codex,
    /// Gemini CLI.
    Gemini,
    /// opencode.
    Opencode,
    /// Any program that implements the Agent Client Protocol.
    Acp,
    /// A hosted or local model API, driven by flow's tool loop.
    Http,
    /// Any program that reads the briefing from stdin and writes the report to stdout.
    Command,
    /// The user, through `flow brief` and `flow submit`.
    #[default]
    Manual,
    /// Predefined replies from a file.
    Script,
}

/// An invalid key or value in an [`AgentConfig`].
///
/// The messages omit the values of `api_key_env` and `base_url`, which may contain a secret.
#[derive(Debug, thiserror::Error)]
pub(crate) enum AgentConfigError {
    /// The key does not apply to this kind of agent.
    #[error("an agent of kind `{}` does not support `{key}`", text::format_variant(.kind))]
    UnsupportedKey {
        /// The kind of agent.
        kind: AgentKind,
        /// The unsupported key.
        key: &'static str,
    },
    /// `api_key_env` is not a valid variable name.
    #[error("`api_key_env` must be the upper-case name of a variable, never the key itself")]
    InvalidKeyVariable,
    /// A price is negative.
    #[error("`price` must not be negative")]
    NegativePrice,
    /// A reply of `max_tokens` cannot fit in the context window.
    #[error("`max_tokens` ({max_tokens}) must not exceed `context_window` ({context_window})")]
    MaxTokensExceedWindow {
        /// The value of `max_tokens`.
        max_tokens: u32,
        /// The value of `context_window`.
        context_window: u32,
    },
    /// `args` has an option that flow itself passes to the client.
    #[error(
        "`args` must not contain `{option}`, because flow enforces the role with that option; move \
         its content to {alternative}"
    )]
    ReservedOption {
        /// The option.
        option: &'static str,
        /// The location from which the client loads the same content.
        alternative: &'static str,
    },
    /// The `model` or `base_url` of an `http` agent is invalid.
    #[error(transparent)]
    Endpoint(#[from] EndpointError),
}

impl AgentConfigError {
    /// Returns the config key that the error refers to.
    pub(crate) fn key(&self) -> &'static str {
        match self {
            Self::UnsupportedKey { key, .. } => key,
            Self::InvalidKeyVariable => "api_key_env",
            Self::NegativePrice => "price",
            Self::MaxTokensExceedWindow { .. } => "max_tokens",
            Self::ReservedOption { .. } => "args",
            Self::Endpoint(error) => error.key(),
        }
    }
}

impl AgentConfig {
    /// Parses `spec`, which has the form `KIND` or `KIND:ARGUMENT`, and returns the agent's display
    /// name and its definition.
    ///
    /// A relative program path is looked up in `base_directory`. `configured_names` are the agents
    /// in the config, which the error for an unknown kind suggests.
    pub(crate) fn parse_spec<'a>(
        spec: &str,
        base_directory: &Path,
        configured_names: impl Iterator<Item = &'a str>,
    ) -> Result<(String, Self)> {
        let (kind_name, argument) = match spec.split_once(':') {
            Some((kind_name, argument)) => (kind_name, Some(argument.to_owned())),
            None => (spec, None),
        };
        let Ok(kind) = serde_json::from_value(kind_name.into()) else {
            let mut candidates: Vec<&str> = configured_names.collect();
            candidates.extend(CODING_AGENTS.map(|(program, _)| program));
            candidates.extend(SPEC_FORMS);
            let suggestion = text::format_suggestion(spec, candidates);
            return Err(Error::not_found(format!(
                "unknown agent `{spec}`; {suggestion}"
            )));
        };
        let mut config = Self {
            kind,
            ..Self::default()
        };
        let name = match kind {
            AgentKind::Script => {
                config.file = argument;
                // `Player::from_config` names an unnamed script "scripted".
                String::new()
            }
            AgentKind::Command | AgentKind::Acp => {
                let words = split_command_line(argument.unwrap_or_default(), base_directory)
                    .map_err(|error| {
                        Error::invalid_input(format!("cannot parse the agent `{spec}`: {error}"))
                    })?;
                let mut words = words.into_iter();
                config.program = words.next();
                config.args = Some(words.collect());
                let program = config.program.as_deref().unwrap_or_default();
                let file_name = program.rsplit('/').next().unwrap_or_default();
                format!("{kind_name}:{file_name}")
            }
            _ => {
                config.model = argument;
                spec.to_owned()
            }
        };
        Ok((name, config))
    }

    /// Returns the names of the environment variables that hold the agent's API keys: those in
    /// `api_key_env`, followed by the standard ones for its kind or provider.
    pub(crate) fn list_key_variables(&self) -> Vec<String> {
        let provider_variable = self.model.as_deref().and_then(http::find_key_variable);
        let uses_login = self.api_key_env.is_some() && as_slice(&self.api_key_env).is_empty();
        let standard_variables: &[&str] = match self.kind {
            AgentKind::Claude if uses_login => &[api_keys::CLAUDE_LOGIN_VARIABLE],
            AgentKind::Codex | AgentKind::Gemini if uses_login => &[],
            AgentKind::Claude => &api_keys::CLAUDE_KEY_VARIABLES,
            AgentKind::Codex => &api_keys::CODEX_KEY_VARIABLES,
            AgentKind::Gemini => &api_keys::GEMINI_KEY_VARIABLES,
            AgentKind::Opencode => provider_variable.as_slice(),
            // A provider's key must not be sent to another server that implements its protocol.
            AgentKind::Http if self.base_url.is_none() && self.api_key_env.is_none() => {
                provider_variable.as_slice()
            }
            _ => &[],
        };
        let mut names = as_slice(&self.api_key_env).to_vec();
        names.extend(standard_variables.iter().map(|name| (*name).to_owned()));
        names
    }

    /// Returns the key and the message of the error from [`Self::validate`], for a diagnostic.
    pub(crate) fn find_invalid_key(&self) -> Option<(&'static str, String)> {
        let error = self.validate().err()?;
        Some((error.key(), error.to_string()))
    }

    /// Checks the keys and values. Does not check that the program or the API key exists.
    pub(crate) fn validate(&self) -> Result<(), AgentConfigError> {
        if let Some(key) = self.find_unsupported_key() {
            return Err(AgentConfigError::UnsupportedKey {
                kind: self.kind,
                key,
            });
        }
        if !as_slice(&self.api_key_env)
            .iter()
            .all(|name| is_variable_name(name))
        {
            return Err(AgentConfigError::InvalidKeyVariable);
        }
        if self.price.is_some_and(Price::is_negative) {
            return Err(AgentConfigError::NegativePrice);
        }
        if let (Some(max_tokens), Some(context_window)) = (self.max_tokens, self.context_window)
            && max_tokens > context_window
        {
            return Err(AgentConfigError::MaxTokensExceedWindow {
                max_tokens,
                context_window,
            });
        }
        if self.kind == AgentKind::Http {
            self.to_endpoint()?;
        }
        self.check_reserved_option()
    }

    /// Fails if `args` has the option with which flow enforces a role on this kind of agent.
    fn check_reserved_option(&self) -> Result<(), AgentConfigError> {
        let (option, alternative) = match self.kind {
            AgentKind::Claude => ("--settings", "~/.claude/settings.json"),
            AgentKind::Gemini => ("--policy", "~/.gemini/policies"),
            _ => return Ok(()),
        };
        let mut arguments = self.args.iter().flatten();
        if arguments.any(|argument| argument.split('=').next() == Some(option)) {
            return Err(AgentConfigError::ReservedOption {
                option,
                alternative,
            });
        }
        Ok(())
    }

    /// Returns the first key that is set but does not apply to this kind of agent.
    fn find_unsupported_key(&self) -> Option<&'static str> {
        use AgentKind::{Acp, Command, Http, Manual, Script};
        let kind = self.kind;
        let has_model = !matches!(kind, Command | Manual | Script);
        let has_program = !matches!(kind, Http | Manual | Script);
        let is_custom = matches!(kind, Acp | Command);
        let keys = [
            ("model", self.model.is_some(), has_model),
            ("program", self.program.is_some(), has_program),
            ("args", self.args.is_some(), has_program),
            ("reports_usage", self.reports_usage.is_some(), is_custom),
            ("base_url", self.base_url.is_some(), kind == Http),
            ("tools", self.tools.is_some(), kind == Http),
            ("stream", self.stream.is_some(), kind == Http),
            ("max_tokens", self.max_tokens.is_some(), kind == Http),
            ("effort", self.effort.is_some(), kind == Http),
            (
                "context_window",
                self.context_window.is_some(),
                kind == Http,
            ),
            ("file", self.file.is_some(), kind == Script),
        ];
        for (key, is_set, is_supported) in keys {
            if is_set && !is_supported {
                return Some(key);
            }
        }
        None
    }

    /// Returns the endpoint of an `http` agent.
    pub(super) fn to_endpoint(&self) -> Result<Endpoint, EndpointError> {
        let model = self.model.as_deref().unwrap_or_default();
        let endpoint = Endpoint::new(model, self.base_url.as_deref())?;
        Ok(Endpoint {
            key_variable: self.list_key_variables().into_iter().next(),
            supports_tools: self.tools.unwrap_or(true),
            supports_streaming: self.stream.unwrap_or(true),
            max_tokens: self.max_tokens,
            effort: self.effort,
            context_window: self.context_window,
            ..endpoint
        })
    }
}

/// Splits `command_line` into shell words. The path of an existing file is one word even if it
/// contains spaces.
fn split_command_line(
    command_line: String,
    base_directory: &Path,
) -> Result<Vec<String>, shell_words::ParseError> {
    if base_directory.join(&command_line).is_file() {
        return Ok(vec![command_line]);
    }
    shell_words::split(&command_line)
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .bytes()
            .all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'))
}

/// Returns the entries of `CODING_AGENTS` whose program is on the PATH. Runs none of them.
pub fn find_installed_agents() -> Vec<(&'static str, &'static str)> {
    CODING_AGENTS
        .into_iter()
        .filter(|(program, _)| find_program(program, Path::new("")).is_some())
        .collect()
}
