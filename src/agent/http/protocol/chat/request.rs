//! Encodes a Chat Completions request.

use genai::chat::{ChatOptions, ChatRequest, ToolCall};
use serde_json::{Value, json};

use crate::agent::http::conversation::{Reasoning, Reply};
use crate::agent::http::dialect::Feature;
use crate::agent::http::endpoint::{Effort, Endpoint};
use crate::agent::http::protocol::{
    EncodedRequest, PLACEHOLDER_MODEL, RequestInputs, list_cache_breakpoints,
};
use crate::agent::http::report_format::build_openai_format;

pub(in crate::agent::http::protocol) fn encode_request(inputs: &RequestInputs) -> EncodedRequest {
    let RequestInputs {
        endpoint, dialect, ..
    } = inputs;
    let mut body = json!({ "model": endpoint.model, "messages": encode_messages(inputs) });
    match (endpoint.provider.as_str(), endpoint.effort) {
        (_, None) => {}
        ("openrouter", Some(effort)) => body["reasoning"] = json!({ "effort": effort }),
        ("deepseek", Some(Effort::None)) => body["thinking"] = json!({ "type": "disabled" }),
        (_, Some(effort)) => body["reasoning_effort"] = json!(effort),
    }
    if let Some(max_tokens) = endpoint.max_tokens {
        let key = if dialect.supports(Feature::LegacyMaxTokens) {
            "max_tokens"
        } else {
            "max_completion_tokens"
        };
        body[key] = max_tokens.into();
    }
    if let Some(schema) = inputs.report_schema {
        body["response_format"] = build_response_format(endpoint, schema);
    }
    if endpoint.is_openai_model() && dialect.supports(Feature::CacheHints) {
        body["prompt_cache_key"] = inputs.cache_key.into();
    }
    let mut options = ChatOptions::default()
        .with_extra_body(body)
        .with_capture_usage(dialect.supports(Feature::StreamUsage));
    if endpoint.provider == "xai" {
        options = options.with_extra_headers(("x-grok-conv-id", inputs.cache_key));
    }
    EncodedRequest {
        model_name: PLACEHOLDER_MODEL.to_owned(),
        request: ChatRequest::default(),
        options,
    }
}

fn build_response_format(endpoint: &Endpoint, schema: &Value) -> Value {
    if endpoint.provider == "deepseek" {
        return json!({ "type": "json_object" });
    }
    // Strict mode is avoided on other servers, because a small model produces filler text if it
    // must fill in every field.
    let format = if endpoint.is_openai_model() {
        build_openai_format(schema)
    } else {
        json!({ "name": "report", "schema": schema })
    };
    json!({ "type": "json_schema", "json_schema": format })
}

fn encode_messages(inputs: &RequestInputs) -> Vec<Value> {
    let build_message = |role: &str, text: &str| json!({ "role": role, "content": text });
    let conversation = inputs.conversation;
    let mut messages = Vec::new();
    if !inputs.system_prompt.trim().is_empty() {
        messages.push(build_message("system", inputs.system_prompt));
    }
    messages.push(build_message("user", &conversation.build_first_message()));
    for turn in &conversation.turns {
        messages.push(encode_reply(inputs.endpoint, &turn.reply));
        for (call, result) in turn.reply.tool_calls.iter().zip(&turn.tool_results) {
            messages
                .push(json!({ "role": "tool", "tool_call_id": call.call_id, "content": result }));
        }
        if let Some(text) = &turn.follow_up {
            messages.push(build_message("user", text));
        }
    }
    if needs_cache_breakpoints(inputs.endpoint) && inputs.dialect.supports(Feature::CacheHints) {
        add_cache_breakpoints(&mut messages);
    }
    messages
}

fn encode_reply(endpoint: &Endpoint, reply: &Reply) -> Value {
    let mut message = json!({ "role": "assistant", "content": reply.text });
    if !reply.tool_calls.is_empty() {
        message["tool_calls"] = reply.tool_calls.iter().map(encode_call).collect();
    }
    // In thinking mode DeepSeek requires the field, even after a reply without reasoning.
    if endpoint.provider == "deepseek" {
        message["reasoning_content"] = "".into();
    }
    if let Reasoning::Fields(fields) = &reply.reasoning {
        for (name, value) in fields {
            message[name] = value.clone();
        }
    }
    message
}

fn encode_call(call: &ToolCall) -> Value {
    let mut encoded = json!({
        "id": call.call_id,
        "type": "function",
        "function": { "name": call.fn_name, "arguments": call.fn_arguments.to_string() },
    });
    if let Some(signature) = call.thought_signatures.iter().flatten().next() {
        encoded["extra_content"] = json!({ "google": { "thought_signature": signature } });
    }
    encoded
}

/// Returns whether the model is behind a gateway and caches only up to an explicit breakpoint.
fn needs_cache_breakpoints(endpoint: &Endpoint) -> bool {
    endpoint.is_claude_model()
        || (endpoint.provider == "openrouter" && endpoint.model.starts_with("qwen/"))
}

fn add_cache_breakpoints(messages: &mut [Value]) {
    let is_reply: Vec<bool> = messages
        .iter()
        .map(|message| message["role"] == "assistant")
        .collect();
    for index in [0].into_iter().chain(list_cache_breakpoints(&is_reply)) {
        let content = &mut messages[index]["content"];
        if content.is_string() {
            let cache_control = json!({ "type": "ephemeral" });
            *content = json!([{ "type": "text", "text": content, "cache_control": cache_control }]);
        }
    }
}
