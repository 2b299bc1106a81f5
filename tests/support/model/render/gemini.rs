//! Gemini's `generateContent`: ai.google.dev/api/generate-content

use serde_json::{Value, json};

use super::{Bill, Exchange, SerializedTurn, StopReason, Turn};

pub(super) fn serialize_turn(exchange: &Exchange, turn: &Turn, usage: Bill) -> SerializedTurn {
    let parts = list_parts(exchange, turn);
    let mut content = json!({ "role": "model" });
    if !parts.is_empty() {
        content["parts"] = parts.into();
    }
    let mut body = json!({
        "candidates": [{ "content": content, "index": 0 }],
        "modelVersion": exchange.request.model(),
    });
    // A complete stream has one event, because Gemini sends the last parts with the finish reason.
    let content_events = if turn.is_disconnected {
        vec![body.clone()]
    } else {
        Vec::new()
    };
    body["candidates"][0]["finishReason"] = json!(match turn.stop_reason {
        StopReason::Complete => "STOP",
        StopReason::MaxTokens | StopReason::ContextFull => "MAX_TOKENS",
        StopReason::MalformedCall => "MALFORMED_FUNCTION_CALL",
    });
    for (key, token_count) in [
        ("promptTokenCount", usage.prompt_tokens()),
        ("cachedContentTokenCount", usage.cache_read_tokens),
        (
            "candidatesTokenCount",
            usage.output_tokens - usage.reasoning_tokens,
        ),
        ("thoughtsTokenCount", usage.reasoning_tokens),
        ("totalTokenCount", usage.total_tokens()),
    ] {
        if token_count > 0 {
            body["usageMetadata"][key] = token_count.into();
        }
    }
    SerializedTurn {
        final_events: vec![body.clone()],
        body,
        content_events,
    }
}

fn list_parts(exchange: &Exchange, turn: &Turn) -> Vec<Value> {
    let mut parts = Vec::new();
    if let Some(text) = &turn.text {
        parts.push(json!({ "text": text }));
    }
    // Gemini sends a call whole or not at all.
    for call in &turn.calls {
        if let Some(arguments) = call.parse_arguments() {
            parts.push(json!({ "functionCall": { "name": call.name, "args": arguments } }));
        }
    }
    let Some(reasoning) = &turn.reasoning else {
        return parts;
    };
    // ai.google.dev/gemini-api/docs/thought-signatures: the first call has the signature, or else
    // the last part.
    let first_call = parts.iter().position(|part| part["text"].is_null());
    if let Some(index) = first_call.or(parts.len().checked_sub(1)) {
        parts[index]["thoughtSignature"] = json!(reasoning.signature);
    }
    let thinking_config = &exchange.request.body["generationConfig"]["thinkingConfig"];
    if thinking_config["includeThoughts"] == true && !reasoning.text.is_empty() {
        parts.insert(0, json!({ "text": reasoning.text, "thought": true }));
    }
    parts
}
