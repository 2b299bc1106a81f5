//! `Endpoint`: the server, protocol, model and API key variable of an `http` agent.

use genai::adapter::AdapterKind;
use genai::resolver::AuthData;
use genai::{ModelIden, ServiceTarget};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::protocol::Protocol;
use super::provider::{PROVIDERS, Provider, find_provider};
use crate::http_client::create_client_builder;
use crate::text;

/// The API key that is sent to a server that requires none.
const PLACEHOLDER_API_KEY: &str = "none";
const OPENAI_URL_PREFIX: &str = "https://api.openai.com/";

/// A model on an HTTP server.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Endpoint {
    /// The provider whose protocol the server implements.
    pub(crate) provider: String,
    /// The model's name on the server.
    pub model: String,
    /// The URL of the API, with a trailing slash.
    pub base_url: String,
    /// The environment variable that holds the API key, if the server requires one.
    pub(crate) key_variable: Option<String>,
    /// Whether the model can call tools.
    #[serde(rename = "tools")]
    pub(crate) supports_tools: bool,
    /// Whether the server can stream responses.
    #[serde(rename = "stream")]
    pub(crate) supports_streaming: bool,
    /// The maximum number of tokens in one response.
    pub(crate) max_tokens: Option<u32>,
    /// The reasoning effort, or `None` for the model's default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) effort: Option<Effort>,
    /// The size of the model's context window in tokens, if it is configured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) context_window: Option<u32>,
}

/// How much a model reasons before it replies. A model may support only some of the levels.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    XHigh,
    Max,
}

/// An invalid `model` or `base_url`.
#[derive(Debug, thiserror::Error)]
pub(crate) enum EndpointError {
    /// `model` is missing or has no provider.
    #[error("`model` must have the form PROVIDER/MODEL, such as `openai/gpt-5`")]
    InvalidModel,
    /// The provider in `model` is not supported.
    #[error(
        "unknown provider `{name}`; {suggestion} (for any OpenAI-compatible server, use `openai` \
         with `base_url`)"
    )]
    UnknownProvider {
        /// The provider's name.
        name: String,
        /// A phrase that lists the closest supported names.
        suggestion: String,
    },
    /// The base URL is not an HTTP URL.
    #[error("`base_url` must be an http or https URL, such as `http://localhost:8080/v1`")]
    InvalidBaseUrl,
    /// The base URL has a part that may be a secret.
    #[error(
        "`base_url` is stored with the run, so it must not contain credentials or a query; use \
         `api_key_env`"
    )]
    CredentialsInBaseUrl,
}

impl EndpointError {
    /// Returns the config key that the error refers to.
    pub(crate) fn key(&self) -> &'static str {
        match self {
            Self::InvalidModel | Self::UnknownProvider { .. } => "model",
            Self::InvalidBaseUrl | Self::CredentialsInBaseUrl => "base_url",
        }
    }
}

/// The environment variable for an API key is unset or empty.
#[derive(Debug, thiserror::Error)]
#[error("the API key variable {variable} is not set")]
pub(crate) struct MissingApiKey {
    /// The variable's name.
    pub(crate) variable: String,
}

/// A reason why the client for an [`Endpoint`] cannot be created.
#[derive(Debug, thiserror::Error)]
pub(in crate::agent) enum ClientError {
    #[error(transparent)]
    InvalidUrl(#[from] url::ParseError),
    #[error("{}", text::format_error_chain(.0))]
    Http(reqwest::Error),
    #[error(transparent)]
    MissingApiKey(#[from] MissingApiKey),
    #[error(transparent)]
    Genai(Box<genai::Error>),
}

impl Endpoint {
    /// Creates an endpoint without an API key for `qualified_model`, which is `PROVIDER/MODEL`.
    /// `base_url` overrides the provider's server.
    pub(in crate::agent) fn new(
        qualified_model: &str,
        base_url: Option<&str>,
    ) -> Result<Self, EndpointError> {
        let (provider_name, model) = qualified_model
            .split_once('/')
            .filter(|(_, model)| !model.is_empty())
            .ok_or(EndpointError::InvalidModel)?;
        let Some(provider) = find_provider(provider_name) else {
            let known_names = PROVIDERS.iter().map(|provider| provider.name);
            return Err(EndpointError::UnknownProvider {
                name: provider_name.to_owned(),
                suggestion: text::format_suggestion(provider_name, known_names),
            });
        };
        Ok(Self {
            provider: provider.name.to_owned(),
            model: model.to_owned(),
            base_url: resolve_base_url(provider, base_url)?.into(),
            key_variable: None,
            supports_tools: true,
            supports_streaming: true,
            max_tokens: None,
            effort: None,
            context_window: None,
        })
    }

    /// Reads the API key from the environment. Returns `None` if the server requires no key.
    pub(crate) fn read_api_key(&self) -> Result<Option<String>, MissingApiKey> {
        let Some(variable) = &self.key_variable else {
            return Ok(None);
        };
        let value = std::env::var(variable).unwrap_or_default();
        match value.trim() {
            "" => Err(MissingApiKey {
                variable: variable.clone(),
            }),
            key => Ok(Some(key.to_owned())),
        }
    }

    fn default_protocol(&self) -> Protocol {
        find_provider(&self.provider).map_or(Protocol::Chat, |provider| provider.protocol)
    }

    /// Returns the protocol of the first request. OpenAI's current models call tools only through
    /// Responses, which few other servers implement.
    pub(super) fn select_protocol(&self) -> Protocol {
        let needs_responses = matches!(
            AdapterKind::from_model(&self.model),
            Ok(AdapterKind::OpenAIResp)
        );
        if self.provider == "openai" && (needs_responses || self.is_openai_server()) {
            Protocol::Responses
        } else {
            self.default_protocol()
        }
    }

    /// Returns whether `base_url` is OpenAI's own server.
    pub(super) fn is_openai_server(&self) -> bool {
        self.base_url.starts_with(OPENAI_URL_PREFIX)
    }

    /// Returns whether the model is one of OpenAI's, on OpenAI's server or behind a gateway.
    pub(super) fn is_openai_model(&self) -> bool {
        let has_openai_name = matches!(
            AdapterKind::from_model(&self.model),
            Ok(AdapterKind::OpenAI | AdapterKind::OpenAIResp)
        );
        self.provider == "openai" && (has_openai_name || self.is_openai_server())
    }

    /// Returns whether the model is one of Anthropic's, on any server.
    pub(super) fn is_claude_model(&self) -> bool {
        self.provider != "ollama" && self.model.contains("claude")
    }

    /// Returns whether the model rejects its earlier reasoning once a message before it has changed,
    /// as Claude models after version 4 may.
    pub(super) fn binds_reasoning_to_history(&self) -> bool {
        let major_version = self
            .model
            .split(['-', '.'])
            .find_map(|word| word.parse::<u32>().ok());
        self.is_claude_model() && major_version.is_none_or(|version| version > 4)
    }

    /// Creates the genai client, and the target to pass with each request.
    pub(in crate::agent) fn build_client(
        &self,
    ) -> Result<(genai::Client, ServiceTarget), ClientError> {
        let url = Url::parse(&self.base_url)?;
        let http_client = create_client_builder(&url)
            .build()
            .map_err(ClientError::Http)?;
        let api_key = self
            .read_api_key()?
            .unwrap_or_else(|| PLACEHOLDER_API_KEY.to_owned());
        let target = ServiceTarget {
            endpoint: genai::resolver::Endpoint::from_owned(self.base_url.clone()),
            auth: AuthData::Key(api_key),
            model: ModelIden::new(self.default_protocol().adapter_kind(), self.model.clone()),
        };
        let client = genai::Client::builder()
            .with_reqwest(http_client)
            .build()
            .map_err(|error| ClientError::Genai(error.into()))?;
        Ok((client, target))
    }
}

/// Returns the normalized URL of the API: `configured_url`, or else the value of
/// `PROVIDER_BASE_URL`, or else the provider's server.
fn resolve_base_url(
    provider: &Provider,
    configured_url: Option<&str>,
) -> Result<Url, EndpointError> {
    // If this variable is set, the user's API key belongs to that server and not to the provider.
    let variable = format!("{}_BASE_URL", provider.name.to_uppercase());
    let environment_url = std::env::var(variable).ok().filter(|url| !url.is_empty());
    let selected_url = configured_url
        .or(environment_url.as_deref())
        .unwrap_or(provider.origin);
    let mut url = Url::parse(selected_url.trim()).map_err(|_| EndpointError::InvalidBaseUrl)?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(EndpointError::InvalidBaseUrl);
    }
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err(EndpointError::CredentialsInBaseUrl);
    }
    let api_path = url
        .path()
        .trim_end_matches('/')
        .trim_end_matches("/chat/completions")
        .trim_end_matches("/responses");
    let path = match api_path {
        "" => format!("{}/", provider.default_path),
        _ => format!("{api_path}/"),
    };
    url.set_path(&path);
    Ok(url)
}
