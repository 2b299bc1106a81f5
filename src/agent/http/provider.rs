//! The table of supported model API providers.

use super::protocol::Protocol;

/// A provider of a model API.
pub(super) struct Provider {
    pub name: &'static str,
    /// The default protocol. `openai` also has [`Protocol::Responses`].
    pub(crate) protocol: Protocol,
    /// The scheme, host and port of the provider's server.
    pub origin: &'static str,
    /// The path of the API, used if the base URL has none.
    pub(crate) default_path: &'static str,
    /// The standard environment variable for the API key.
    pub(crate) key_variable: Option<&'static str>,
}

/// flow selects the provider explicitly, because genai assumes Ollama for every unknown model.
pub(super) const PROVIDERS: &[Provider] = &[
    Provider {
        name: "openai",
        protocol: Protocol::Chat,
        origin: "https://api.openai.com",
        default_path: "v1",
        key_variable: Some("OPENAI_API_KEY"),
    },
    Provider {
        name: "anthropic",
        protocol: Protocol::Anthropic,
        origin: "https://api.anthropic.com",
        default_path: "v1",
        key_variable: Some("ANTHROPIC_API_KEY"),
    },
    Provider {
        name: "gemini",
        protocol: Protocol::Gemini,
        origin: "https://generativelanguage.googleapis.com",
        default_path: "v1beta",
        key_variable: Some("GEMINI_API_KEY"),
    },
    Provider {
        name: "deepseek",
        protocol: Protocol::Chat,
        origin: "https://api.deepseek.com",
        default_path: "v1",
        key_variable: Some("DEEPSEEK_API_KEY"),
    },
    // genai can pass a response schema only through Ollama's OpenAI-compatible API.
    Provider {
        name: "ollama",
        protocol: Protocol::Chat,
        origin: "http://localhost:11434",
        default_path: "v1",
        key_variable: None,
    },
    Provider {
        name: "openrouter",
        protocol: Protocol::Chat,
        origin: "https://openrouter.ai",
        default_path: "api/v1",
        key_variable: Some("OPENROUTER_API_KEY"),
    },
    Provider {
        name: "groq",
        protocol: Protocol::Chat,
        origin: "https://api.groq.com",
        default_path: "openai/v1",
        key_variable: Some("GROQ_API_KEY"),
    },
    Provider {
        name: "xai",
        protocol: Protocol::Chat,
        origin: "https://api.x.ai",
        default_path: "v1",
        key_variable: Some("XAI_API_KEY"),
    },
];

/// Returns the provider called `name`, ignoring case.
pub(super) fn find_provider(name: &str) -> Option<&'static Provider> {
    PROVIDERS
        .iter()
        .find(|provider| provider.name.eq_ignore_ascii_case(name))
}

/// Returns the standard API key variable for `qualified_model`, which is `PROVIDER/MODEL`.
pub(in crate::agent) fn find_key_variable(qualified_model: &str) -> Option<&'static str> {
    let (provider_name, _) = qualified_model.split_once('/')?;
    find_provider(provider_name)?.key_variable
}

/// Returns the standard API key variables of all providers.
pub(in crate::agent) fn list_key_variables() -> impl Iterator<Item = &'static str> {
    PROVIDERS
        .iter()
        .filter_map(|provider| provider.key_variable)
}

/// Returns `(provider, variable)` for each provider whose standard API key variable is set.
pub fn find_providers_with_keys() -> Vec<(&'static str, &'static str)> {
    PROVIDERS
        .iter()
        .filter_map(|provider| Some((provider.name, provider.key_variable?)))
        .filter(|(_, variable)| std::env::var_os(variable).is_some_and(|key| !key.is_empty()))
        .collect()
}
