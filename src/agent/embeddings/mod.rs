//! The embedding model for semantic search, which runs in flow's process or on a server.

#[cfg(feature = "embeddings")]
mod local;

use std::path::Path;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::config::{AgentConfig, AgentConfigError, AgentKind};
use super::http::{ClientError, Endpoint};
use crate::document::OneOrMany;
use crate::error::{Error, Result};
use crate::memory::Embedder;
use crate::paths::expand_tilde;
use crate::secrets::Secrets;
use crate::text;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_ERROR_CHARS: usize = 400;
/// The Hugging Face owner of a model whose name has none.
const DEFAULT_MODEL_OWNER: &str = "sentence-transformers";

/// The embedding model for semantic search.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "EmbeddingsFile")]
pub(crate) enum EmbeddingsConfig {
    /// A BERT sentence model that runs in flow's process: its name on Hugging Face, such as
    /// `all-MiniLM-L6-v2`, or its directory.
    Local(String),
    /// A model on a server.
    Remote(RemoteEmbeddingsConfig),
}

/// An embedding model on a server.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ServedFile")]
pub(crate) struct RemoteEmbeddingsConfig {
    /// PROVIDER/MODEL, such as `openai/text-embedding-3-small` or `ollama/nomic-embed-text`.
    pub model: String,
    /// The server URL. Defaults to the provider's server.
    pub base_url: Option<String>,
    /// The environment variable that holds the API key.
    pub(crate) api_key_env: Option<String>,
}

/// A validated embedding model. It is not downloaded or loaded until a search needs it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EmbeddingModel {
    /// `OWNER/NAME` on Hugging Face, or the absolute path of a directory.
    Local(String),
    /// A model on a server.
    #[serde(rename = "served")]
    Remote(Endpoint),
}

/// An invalid [`EmbeddingsConfig`].
#[derive(Debug, thiserror::Error)]
pub(crate) enum EmbeddingsConfigError {
    /// The value is neither a model name nor a path.
    #[error("expected a model name such as `all-MiniLM-L6-v2`, or a directory such as `./model`")]
    InvalidName,
    /// The settings of a model on a server are invalid.
    #[error(transparent)]
    InvalidServer(#[from] AgentConfigError),
}

impl From<EmbeddingsConfigError> for Error {
    fn from(error: EmbeddingsConfigError) -> Self {
        Self::invalid_input(error)
    }
}

/// A reason why texts cannot be embedded. The message may contain the API key.
#[derive(Debug, thiserror::Error)]
enum EmbeddingError {
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(
        "the request timed out after {}",
        text::format_duration(REQUEST_TIMEOUT)
    )]
    TimedOut,
    #[error("{}", text::truncate_line(&text::format_error_chain(&**.0), MAX_ERROR_CHARS))]
    Request(Box<genai::Error>),
    #[cfg(feature = "embeddings")]
    #[error("{}", text::format_error_chain(&**.0))]
    Local(local::BoxError),
    #[cfg(not(feature = "embeddings"))]
    #[error(
        "this build of flow cannot run local models; install flow with `--features embeddings`, or \
         configure a server: `embeddings: {{ model: PROVIDER/MODEL }}`"
    )]
    FeatureDisabled,
}

impl EmbeddingsConfig {
    /// Validates the configuration. A relative path is resolved against `base_directory`.
    pub(crate) fn resolve_model(
        &self,
        base_directory: &Path,
    ) -> Result<EmbeddingModel, EmbeddingsConfigError> {
        match self {
            Self::Local(path) if path.starts_with(['.', '/', '~']) => {
                let directory = base_directory.join(expand_tilde(path.as_ref()));
                Ok(EmbeddingModel::Local(
                    directory.to_string_lossy().into_owned(),
                ))
            }
            Self::Local(name) => {
                let (owner, name) = name.split_once('/').unwrap_or((DEFAULT_MODEL_OWNER, name));
                // `embeddings: true` is an attempt to enable the feature, not a model name.
                let is_boolean = matches!(name, "true" | "false");
                if !is_valid_name_segment(owner) || !is_valid_name_segment(name) || is_boolean {
                    return Err(EmbeddingsConfigError::InvalidName);
                }
                Ok(EmbeddingModel::Local(format!("{owner}/{name}")))
            }
            Self::Remote(remote) => Ok(EmbeddingModel::Remote(remote.to_endpoint()?)),
        }
    }
}

impl RemoteEmbeddingsConfig {
    /// Validates the settings by the rules for an `http` agent.
    fn to_endpoint(&self) -> Result<Endpoint, AgentConfigError> {
        let config = AgentConfig {
            kind: AgentKind::Http,
            model: Some(self.model.clone()),
            base_url: self.base_url.clone(),
            api_key_env: self.api_key_env.clone().map(OneOrMany::One),
            ..AgentConfig::default()
        };
        config.validate()?;
        Ok(config.to_endpoint()?)
    }
}

fn is_valid_name_segment(segment: &str) -> bool {
    segment.starts_with(char::is_alphanumeric)
        && segment
            .chars()
            .all(|character| character.is_alphanumeric() || "-_.".contains(character))
}

impl EmbeddingModel {
    /// Returns the environment variable that holds the server's API key.
    pub(crate) fn key_variable(&self) -> Option<String> {
        match self {
            Self::Local(_) => None,
            Self::Remote(endpoint) => endpoint.key_variable.clone(),
        }
    }
}

impl Embedder for EmbeddingModel {
    fn model_id(&self) -> String {
        // Do not reword: stored vectors are keyed by this string.
        match self {
            Self::Local(name) => name.clone(),
            Self::Remote(endpoint) => format!("{} at {}", endpoint.model, endpoint.base_url),
        }
    }

    fn embed(&self, texts: Vec<String>) -> BoxFuture<'_, Result<Vec<Vec<f32>>>> {
        async move {
            tracing::debug!(text_count = texts.len(), "embedding texts");
            let result = match self {
                Self::Local(name) => embed_locally(name, texts).await,
                Self::Remote(endpoint) => embed_remotely(endpoint, texts).await,
            };
            result.map_err(|error| {
                let secrets = Secrets::from_env_vars(self.key_variable().as_slice());
                let reason = secrets.mask(&error.to_string());
                Error::conflict(format!(
                    "the embedding model {} cannot be used: {reason}",
                    self.model_id()
                ))
            })
        }
        .boxed()
    }
}

#[cfg(feature = "embeddings")]
async fn embed_locally(name: &str, texts: Vec<String>) -> Result<Vec<Vec<f32>>, EmbeddingError> {
    local::embed_texts(name, texts)
        .await
        .map_err(EmbeddingError::Local)
}

#[cfg(not(feature = "embeddings"))]
async fn embed_locally(_name: &str, _texts: Vec<String>) -> Result<Vec<Vec<f32>>, EmbeddingError> {
    Err(EmbeddingError::FeatureDisabled)
}

async fn embed_remotely(
    endpoint: &Endpoint,
    texts: Vec<String>,
) -> Result<Vec<Vec<f32>>, EmbeddingError> {
    let (client, target) = endpoint.build_client()?;
    let response = tokio::time::timeout(REQUEST_TIMEOUT, client.embed_batch(target, texts, None))
        .await
        .map_err(|_| EmbeddingError::TimedOut)?
        .map_err(|error| EmbeddingError::Request(error.into()))?;
    let mut embeddings = response.embeddings;
    embeddings.sort_by_key(|embedding| embedding.index);
    Ok(embeddings
        .into_iter()
        .map(|embedding| embedding.vector)
        .collect())
}
