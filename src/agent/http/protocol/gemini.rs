//! Gemini's `generateContent` API, which caches a repeated prefix without being asked.

use genai::chat::{ChatOptions, ChatRequest, ReasoningEffort};
use serde_json::{Map, Value, json};

use super::{
    DecodedResponse, EncodedRequest, RawResponse, RequestInputs, StopReason, from_genai_content,
    to_count, to_genai_messages,
};
use crate::agent::http::endpoint::Effort;
use crate::agent::pricing::TokenCounts;

pub(super) fn encode_request(inputs: &RequestInputs) -> EncodedRequest {
    let endpoint = inputs.endpoint;
    let mut config = Map::new();
    if let Some(effort) = endpoint.effort {
        let thinking = build_thinking_config(&endpoint.model, effort);
        config.insert("thinkingConfig".to_owned(), thinking);
    }
    if let Some(max_tokens) = endpoint.max_tokens {
        config.insert("maxOutputTokens".to_owned(), max_tokens.into());
    }
    if let Some(schema) = inputs.report_schema {
        config.insert("responseMimeType".to_owned(), "application/json".into());
        config.insert("responseJsonSchema".to_owned(), schema.clone());
    }
    let options = ChatOptions {
        // For `Zero` genai sends no setting. Without a value it would read one from the model name.
        reasoning_effort: Some(ReasoningEffort::Zero),
        extra_body: (!config.is_empty()).then(|| json!({ "generationConfig": config })),
        capture_content: Some(true),
        capture_tool_calls: Some(true),
        ..ChatOptions::default()
    };
    let mut request = ChatRequest::new(to_genai_messages(inputs.conversation));
    if !inputs.system_prompt.trim().is_empty() {
        request = request.with_system(inputs.system_prompt);
    }
    EncodedRequest {
        model_name: endpoint.model.clone(),
        request,
        options,
    }
}

/// Gemini 2 has a thinking budget in tokens, and later models have a level.
fn build_thinking_config(model: &str, effort: Effort) -> Value {
    let (level, budget) = match effort {
        Effort::None => ("MINIMAL", 0),
        Effort::Minimal => ("MINIMAL", 512),
        Effort::Low => ("LOW", 1000),
        Effort::Medium => ("MEDIUM", 8000),
        Effort::High | Effort::XHigh | Effort::Max => ("HIGH", 24_000),
    };
    if model.starts_with("gemini-2") {
        json!({ "thinkingBudget": budget })
    } else {
        json!({ "thinkingLevel": level })
    }
}

pub(super) fn decode_response(response: &RawResponse) -> DecodedResponse {
    let mut tokens = TokenCounts::default();
    let mut stop_reason = None;
    for frame in response.parse_frames() {
        if frame["usageMetadata"]["promptTokenCount"].is_u64() {
            tokens = parse_token_counts(&frame["usageMetadata"]);
        }
        if let Some(reason) = frame["promptFeedback"]["blockReason"].as_str() {
            stop_reason = Some(StopReason::Blocked(reason.to_owned()));
        } else if let Some(reason) = frame["candidates"][0]["finishReason"].as_str() {
            stop_reason = parse_stop_reason(reason);
        }
    }
    DecodedResponse {
        reply: from_genai_content(response.content.as_ref()),
        stop_reason,
        tokens,
        usd: None,
    }
}

fn parse_token_counts(usage: &Value) -> TokenCounts {
    let add_counts =
        |first, second| to_count(&usage[first]).saturating_add(to_count(&usage[second]));
    TokenCounts::with_cached(
        add_counts("promptTokenCount", "toolUsePromptTokenCount"),
        to_count(&usage["cachedContentTokenCount"]),
        add_counts("candidatesTokenCount", "thoughtsTokenCount"),
    )
}

/// Returns `None` for a `reason` that means that the server abandoned the reply.
fn parse_stop_reason(reason: &str) -> Option<StopReason> {
    match reason {
        "STOP" => Some(StopReason::Finished),
        "MAX_TOKENS" => Some(StopReason::Truncated),
        "MALFORMED_FUNCTION_CALL" | "MALFORMED_RESPONSE" | "UNEXPECTED_TOOL_CALL" => {
            Some(StopReason::MalformedCall)
        }
        _ => match genai::chat::StopReason::from(reason.to_owned()) {
            genai::chat::StopReason::ContentFilter(reason) => Some(StopReason::Blocked(reason)),
            _ => None,
        },
    }
}
