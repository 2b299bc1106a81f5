//! Anthropic's Messages API.

use genai::chat::{
    CacheControl, ChatMessage, ChatOptions, ChatRequest, ChatRole, JsonSpec, ReasoningEffort,
};
use serde_json::{Map, json};

use super::{
    DecodedResponse, EncodedRequest, RawResponse, RequestInputs, StopReason, from_genai_content,
    list_cache_breakpoints, to_genai_messages,
};
use crate::agent::http::dialect::Feature;
use crate::agent::http::endpoint::Effort;
use crate::agent::http::report_format::to_closed_schema;
use crate::agent::pricing::TokenCounts;

pub(super) fn encode_request(inputs: &RequestInputs) -> EncodedRequest {
    let endpoint = inputs.endpoint;
    let mut messages = to_genai_messages(inputs.conversation);
    // The API rejects a blank text block.
    if !inputs.system_prompt.trim().is_empty() {
        messages.insert(0, ChatMessage::system(inputs.system_prompt));
    }
    if inputs.dialect.supports(Feature::CacheHints) {
        let is_reply: Vec<bool> = messages
            .iter()
            .map(|message| message.role == ChatRole::Assistant)
            .collect();
        // The first breakpoint caches the tools and the role prompt for other steps of the role.
        for index in [0].into_iter().chain(list_cache_breakpoints(&is_reply)) {
            messages[index].options = Some(CacheControl::Ephemeral.into());
        }
    }
    let mut options = ChatOptions {
        max_tokens: endpoint.max_tokens,
        reasoning_effort: endpoint.effort.map(to_reasoning_effort),
        extra_body: Some(json!({ "model": endpoint.model })),
        capture_content: Some(true),
        capture_tool_calls: Some(true),
        capture_reasoning_content: Some(true),
        ..ChatOptions::default()
    };
    if let Some(schema) = inputs.report_schema.and_then(to_closed_schema) {
        options = options.with_response_format(JsonSpec::new("report", schema));
    }
    EncodedRequest {
        // genai derives the default `max_tokens` and the form of `effort` from the name. The hyphen
        // stops it from reading the last word as an effort.
        model_name: format!("{}-", endpoint.model),
        request: ChatRequest::new(messages),
        options,
    }
}

fn to_reasoning_effort(effort: Effort) -> ReasoningEffort {
    match effort {
        Effort::None => ReasoningEffort::Zero,
        Effort::Minimal => ReasoningEffort::Minimal,
        Effort::Low => ReasoningEffort::Low,
        Effort::Medium => ReasoningEffort::Medium,
        Effort::High => ReasoningEffort::High,
        Effort::XHigh => ReasoningEffort::XHigh,
        Effort::Max => ReasoningEffort::Max,
    }
}

pub(super) fn decode_response(response: &RawResponse) -> DecodedResponse {
    let mut usage = Map::new();
    let mut stop_reason = None;
    for frame in response.parse_frames() {
        // The counts in `message_delta` are cumulative, and supersede those in `message_start`.
        for counts in [&frame["message"]["usage"], &frame["usage"]] {
            for (name, count) in counts.as_object().into_iter().flatten() {
                if !count.is_null() && *count != 0 {
                    usage.insert(name.clone(), count.clone());
                }
            }
        }
        if let Some(reason) = frame.get("delta").unwrap_or(&frame)["stop_reason"].as_str() {
            stop_reason = Some(parse_stop_reason(reason));
        }
    }
    DecodedResponse {
        reply: from_genai_content(response.content.as_ref()),
        stop_reason: response.content.as_ref().and(stop_reason),
        tokens: TokenCounts::from_anthropic_usage(&usage.into()),
        usd: None,
    }
}

fn parse_stop_reason(reason: &str) -> StopReason {
    match reason {
        "max_tokens" => StopReason::Truncated,
        "model_context_window_exceeded" => StopReason::ContextFull,
        "refusal" => StopReason::Blocked(reason.to_owned()),
        _ => StopReason::Finished,
    }
}
