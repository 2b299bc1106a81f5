//! Construction of a [`Player`] from an [`AgentConfig`]: locates the program, checks that the API
//! key is set, or loads the script.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::config::AgentKind;
use super::{
    Agent, AgentConfig, AgentConfigError, CODING_AGENTS, ClientConfig, DEMO_AGENT_NAME, Endpoint,
    MissingApiKey, Player, Script,
};
use crate::document::{Source, read_text};
use crate::error::{Error, Result};
use crate::process::find_program;
use crate::text;

const DEMO_SCRIPT: &str = include_str!("../../examples/demo.yaml");

/// An agent that cannot be started as it is configured.
#[derive(Debug, thiserror::Error)]
#[error("the agent `{name}` cannot start: {cause}")]
pub(crate) struct AgentStartError {
    /// The agent's display name.
    pub name: String,
    /// The reason.
    pub cause: AgentStartCause,
}

/// The reason for an [`AgentStartError`].
#[derive(Debug, thiserror::Error)]
pub(crate) enum AgentStartCause {
    /// The definition is invalid.
    #[error(transparent)]
    InvalidConfig(AgentConfigError),
    /// The program is given as a path, which is not an executable file.
    #[error("{} is not an executable file", .0.display())]
    NotExecutable(PathBuf),
    /// The program is given as a name, which is not on the PATH.
    #[error("`{0}` is not on the PATH")]
    NotOnPath(String),
    /// The variable for the API key is not set.
    #[error(transparent)]
    MissingApiKey(MissingApiKey),
}

impl From<AgentStartError> for Error {
    fn from(error: AgentStartError) -> Self {
        match error.cause {
            AgentStartCause::InvalidConfig(_) => Self::invalid_input(error),
            _ => Self::not_found(error),
        }
    }
}

impl Player {
    /// Creates the player called `name` that `config` defines, without its fallback.
    ///
    /// Relative paths are resolved against `base_directory`. If `is_remote`, the agent runs on a
    /// worker, so its program and its API key need not exist on this machine.
    pub(crate) fn from_config(
        name: &str,
        config: &AgentConfig,
        base_directory: &Path,
        is_remote: bool,
    ) -> Result<Self> {
        let resolver = AgentResolver {
            name,
            config,
            base_directory,
            is_remote,
        };
        if let Err(error) = config.validate() {
            return Err(resolver.to_error(AgentStartCause::InvalidConfig(error)));
        }
        let agent = match config.kind {
            AgentKind::Manual => Agent::Manual,
            AgentKind::Claude => Agent::Claude(resolver.resolve_client()?),
            AgentKind::Codex => Agent::Codex(resolver.resolve_client()?),
            AgentKind::Gemini => Agent::Gemini(resolver.resolve_client()?),
            AgentKind::Opencode => Agent::Opencode(resolver.resolve_client()?),
            AgentKind::Acp => Agent::Acp(resolver.resolve_client()?),
            AgentKind::Command => {
                let client = resolver.resolve_client()?;
                let mut arguments = vec![client.program];
                arguments.extend(client.arguments);
                Agent::Command { arguments }
            }
            AgentKind::Http => Agent::Http(resolver.resolve_endpoint()?),
            AgentKind::Script => return Self::from_script(name, &resolver.read_script()?),
        };
        Ok(Self {
            key_variables: config.list_key_variables(),
            price: config.price,
            reports_usage: config.reports_usage == Some(true),
            ..Self::new(name, agent)
        })
    }

    /// Creates the player for the built-in demo script.
    pub(crate) fn demo() -> Result<Self> {
        Self::from_script(DEMO_AGENT_NAME, &Source::new(DEMO_AGENT_NAME, DEMO_SCRIPT))
    }

    fn from_script(name: &str, source: &Arc<Source>) -> Result<Self> {
        let script = Arc::new(Script::parse(source)?);
        let display_name = format!("scripted {name}");
        Ok(Self::new(display_name.trim_end(), Agent::Script { script }))
    }
}

/// Looks up the program, API key or script that an agent definition refers to.
struct AgentResolver<'a> {
    name: &'a str,
    config: &'a AgentConfig,
    base_directory: &'a Path,
    is_remote: bool,
}

impl AgentResolver<'_> {
    fn to_error(&self, cause: AgentStartCause) -> Error {
        let name = self.name.to_owned();
        AgentStartError { name, cause }.into()
    }

    fn resolve_client(&self) -> Result<ClientConfig> {
        let kind_name = text::format_variant(&self.config.kind);
        let has_default_program = CODING_AGENTS
            .iter()
            .any(|(program, _)| *program == kind_name);
        let program = match &self.config.program {
            Some(program) => program,
            None if has_default_program => &kind_name,
            None => {
                return Err(Error::invalid_input(format!(
                    "a `{kind_name}` agent needs a program, as in `{kind_name}:./agent.sh`"
                )));
            }
        };
        let path = match find_program(program, self.base_directory) {
            Some(path) => path,
            None if self.is_remote => PathBuf::from(program),
            None if program.contains('/') => {
                let path = self.base_directory.join(program);
                return Err(self.to_error(AgentStartCause::NotExecutable(path)));
            }
            None => return Err(self.to_error(AgentStartCause::NotOnPath(program.clone()))),
        };
        Ok(ClientConfig {
            program: path.to_string_lossy().into_owned(),
            model: self.config.model.clone(),
            arguments: self.config.args.clone().unwrap_or_default(),
        })
    }

    fn resolve_endpoint(&self) -> Result<Endpoint> {
        let endpoint = self
            .config
            .to_endpoint()
            .map_err(|error| self.to_error(AgentStartCause::InvalidConfig(error.into())))?;
        if !self.is_remote {
            endpoint
                .read_api_key()
                .map_err(|error| self.to_error(AgentStartCause::MissingApiKey(error)))?;
        }
        Ok(endpoint)
    }

    fn read_script(&self) -> Result<Arc<Source>> {
        let Some(path) = &self.config.file else {
            return Err(Error::invalid_input(
                "a `script` agent needs a file, as in `script:replies.yaml`",
            ));
        };
        let content = read_text(&self.base_directory.join(path)).map_err(|error| {
            Error::invalid_input(format!("cannot read the script {path}: {error}"))
        })?;
        Ok(Source::new(path, &content))
    }
}
