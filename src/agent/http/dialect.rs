//! `Dialect`: the protocol and the optional request fields that a server accepts.
//!
//! Compatible servers and gateways differ in ways that their URL does not show, so a field that a
//! server rejects is omitted from the later requests of the invocation.

use super::endpoint::Endpoint;
use super::protocol::Protocol;
use crate::agent::api_error::ApiError;

/// A part of a request without which the conversation can continue.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Feature {
    /// The reasoning of earlier replies.
    ReasoningReplay,
    /// The request for encrypted reasoning items, which a model without reasoning rejects.
    EncryptedReasoning,
    /// Cache breakpoints and cache keys.
    CacheHints,
    /// The request for token counts at the end of a Chat Completions stream.
    StreamUsage,
    /// `max_tokens`, in place of OpenAI's newer `max_completion_tokens`.
    LegacyMaxTokens,
    /// The report schema as a structured-output format.
    ReportSchema,
}

/// Lowercase texts by which the rejection of a request names a feature.
const REJECTION_TEXTS: [(&str, Feature); 9] = [
    ("reasoning_content", Feature::ReasoningReplay),
    ("reasoning_details", Feature::ReasoningReplay),
    (".reasoning", Feature::ReasoningReplay),
    ("'reasoning'", Feature::ReasoningReplay),
    (
        "encrypted content is not supported",
        Feature::EncryptedReasoning,
    ),
    ("cache_control", Feature::CacheHints),
    ("prompt_cache_key", Feature::CacheHints),
    ("stream_options", Feature::StreamUsage),
    ("max_completion_tokens", Feature::LegacyMaxTokens),
];

pub(super) struct Dialect {
    pub protocol: Protocol,
    /// Whether the server may implement the other of OpenAI's two protocols instead.
    can_switch_protocol: bool,
    disabled_features: Vec<Feature>,
}

impl Dialect {
    pub(super) fn new(endpoint: &Endpoint) -> Self {
        let mut disabled_features = Vec::new();
        if endpoint.provider == "groq" {
            disabled_features.push(Feature::ReasoningReplay);
        }
        if endpoint.is_openai_model() {
            disabled_features.push(Feature::LegacyMaxTokens);
        }
        if endpoint.model.starts_with("gpt-4") {
            disabled_features.push(Feature::EncryptedReasoning);
        }
        Self {
            protocol: endpoint.select_protocol(),
            can_switch_protocol: endpoint.provider == "openai" && !endpoint.is_openai_server(),
            disabled_features,
        }
    }

    pub(super) fn supports(&self, feature: Feature) -> bool {
        !self.disabled_features.contains(&feature)
    }

    pub(super) fn disable(&mut self, feature: Feature) {
        self.disabled_features.push(feature);
    }

    /// Records that the server has responded in the current protocol.
    pub(super) fn confirm_protocol(&mut self) {
        self.can_switch_protocol = false;
    }

    /// Changes the dialect so that the next request avoids `error`, the rejection of a request.
    /// Returns `false` if no change applies.
    pub(super) fn adapt_to_rejection(&mut self, error: &ApiError) -> bool {
        let field = error.field.as_deref().unwrap_or_default();
        let message = format!("{} '{field}'", error.message).to_lowercase();
        for (text, feature) in REJECTION_TEXTS {
            if message.contains(text) && self.supports(feature) {
                self.disable(feature);
                return true;
            }
        }
        if !self.can_switch_protocol {
            return false;
        }
        let is_unknown_path = matches!(error.http_status, Some(403..=405));
        let names_responses = message.contains("/responses") || message.contains("responses api");
        self.protocol = match self.protocol {
            Protocol::Responses if is_unknown_path || names_responses => Protocol::Chat,
            // OpenAI's error for a model that requires Responses names that path.
            Protocol::Chat if names_responses => Protocol::Responses,
            _ => return false,
        };
        self.can_switch_protocol = false;
        true
    }
}
