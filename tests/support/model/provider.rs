//! The providers that the mock imitates, and their wire protocols.

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Provider {
    Anthropic,
    OpenAi,
    /// OpenAI's rules with Azure's errors.
    Azure,
    Gemini,
    OpenRouter,
    Groq,
    DeepSeek,
    Xai,
    Ollama,
}

impl Provider {
    /// Panics if `name` is unknown.
    pub fn from_name(name: &str) -> Self {
        match name {
            "anthropic" => Self::Anthropic,
            "openai" => Self::OpenAi,
            "azure" => Self::Azure,
            "gemini" => Self::Gemini,
            "openrouter" => Self::OpenRouter,
            "groq" => Self::Groq,
            "deepseek" => Self::DeepSeek,
            "xai" => Self::Xai,
            "ollama" => Self::Ollama,
            _ => panic!("the mock has no provider `{name}`"),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Anthropic,
    Chat,
    Responses,
    Gemini,
    /// For the tests' `command` agent, which executes the response as a bash script.
    Bash,
}

impl Protocol {
    pub fn from_path(path: &str) -> Option<Self> {
        let suffixes = [
            ("/messages", Self::Anthropic),
            ("/chat/completions", Self::Chat),
            ("/responses", Self::Responses),
            // Matches both `generateContent` and `streamGenerateContent`.
            ("enerateContent", Self::Gemini),
            ("/bash", Self::Bash),
        ];
        let path = path.split('?').next()?;
        suffixes
            .into_iter()
            .find(|(suffix, _)| path.ends_with(suffix))
            .map(|(_, protocol)| protocol)
    }

    /// Returns the provider that defines this protocol.
    pub fn get_default_provider(self) -> Provider {
        match self {
            Self::Anthropic => Provider::Anthropic,
            Self::Gemini => Provider::Gemini,
            Self::Chat | Self::Responses | Self::Bash => Provider::OpenAi,
        }
    }
}
