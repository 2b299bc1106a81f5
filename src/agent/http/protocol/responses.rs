//! OpenAI's Responses API. Nothing is stored on the server: each request has the whole
//! conversation, with the model's reasoning in encrypted form.

use genai::chat::{ChatOptions, ChatRequest, ToolCall};
use serde_json::{Value, json};

use super::chat::assign_missing_call_ids;
use super::{
    DONE_FRAME, DecodedResponse, EncodedRequest, PLACEHOLDER_MODEL, RawResponse, RequestInputs,
    StopReason, to_count, to_str,
};
use crate::agent::http::conversation::{Conversation, Reasoning, Reply};
use crate::agent::http::dialect::Feature;
use crate::agent::http::report_format::build_openai_format;
use crate::agent::json::as_elements;
use crate::agent::pricing::TokenCounts;

pub(super) fn encode_request(inputs: &RequestInputs) -> EncodedRequest {
    let endpoint = inputs.endpoint;
    let mut body = json!({ "model": endpoint.model, "input": encode_items(inputs.conversation) });
    if let Some(effort) = endpoint.effort {
        body["reasoning"] = json!({ "effort": effort });
    }
    if inputs.dialect.supports(Feature::EncryptedReasoning) {
        body["include"] = json!(["reasoning.encrypted_content"]);
    }
    // Without `prompt_cache_options`, OpenAI places a breakpoint after the newest message.
    if inputs.dialect.supports(Feature::CacheHints) {
        body["prompt_cache_key"] = inputs.cache_key.into();
    }
    if let Some(schema) = inputs.report_schema {
        let mut format = build_openai_format(schema);
        format["type"] = "json_schema".into();
        body["text"] = json!({ "format": format });
    }
    EncodedRequest {
        model_name: PLACEHOLDER_MODEL.to_owned(),
        request: ChatRequest::default().with_system(inputs.system_prompt),
        options: ChatOptions {
            max_tokens: endpoint.max_tokens,
            extra_body: Some(body),
            ..ChatOptions::default()
        },
    }
}

fn encode_items(conversation: &Conversation) -> Vec<Value> {
    let build_user_message = |text: &str| json!({ "role": "user", "content": text });
    let mut items = vec![build_user_message(&conversation.build_first_message())];
    for turn in &conversation.turns {
        items.extend(encode_reply(&turn.reply));
        for (call, result) in turn.reply.tool_calls.iter().zip(&turn.tool_results) {
            items.push(json!({
                "type": "function_call_output",
                "call_id": call.call_id,
                "output": result,
            }));
        }
        items.extend(turn.follow_up.as_deref().map(build_user_message));
    }
    items
}

fn encode_reply(reply: &Reply) -> Vec<Value> {
    let mut calls = reply.tool_calls.iter().map(|call| {
        json!({
            "type": "function_call",
            "call_id": call.call_id,
            "name": call.fn_name,
            "arguments": call.fn_arguments.to_string(),
        })
    });
    let mut items = Vec::new();
    if let Reasoning::Items(output_items) = &reply.reasoning {
        for item in output_items {
            if item["type"] == "function_call" {
                items.extend(calls.next());
            } else {
                items.push(item.clone());
            }
        }
    } else if !reply.text.is_empty() {
        items.push(json!({ "role": "assistant", "content": reply.text }));
    }
    items.extend(calls);
    items
}

pub(super) fn decode_response(response: &RawResponse) -> DecodedResponse {
    let mut streamed_items = Vec::new();
    let mut has_invalid_frame = false;
    let mut body = Value::Null;
    for frame in &response.frames {
        let Ok(mut frame @ Value::Object(_)) = serde_json::from_str(frame) else {
            has_invalid_frame |= !frame.is_empty() && frame != DONE_FRAME;
            continue;
        };
        match frame["type"].as_str() {
            Some("response.output_item.done") => streamed_items.push(frame["item"].take()),
            Some("response.completed" | "response.incomplete" | "response.failed") => {
                body = frame["response"].take();
            }
            None if frame["output"].is_array() => body = frame,
            _ => {}
        }
    }
    let mut stop_reason = parse_stop_reason(&body);
    let mut items = as_elements(&body["output"]);
    // Some gateways do not repeat the items in the last event.
    if items.is_empty() {
        items = &streamed_items;
        if has_invalid_frame {
            stop_reason = None;
        }
    }
    let mut parts = items.iter().flat_map(|item| as_elements(&item["content"]));
    if parts.any(|part| part["type"] == "refusal") {
        stop_reason = Some(StopReason::Blocked("refusal".to_owned()));
    }
    let usage = &body["usage"];
    let details = &usage["input_tokens_details"];
    let tokens = TokenCounts::with_cached(
        to_count(&usage["input_tokens"]),
        to_count(&details["cached_tokens"]),
        to_count(&usage["output_tokens"]),
    );
    DecodedResponse {
        reply: decode_reply(items),
        stop_reason,
        tokens: tokens.with_cache_write(to_count(&details["cache_write_tokens"])),
        usd: None,
    }
}

/// Returns `None` unless `body` is a response that has ended without an error.
fn parse_stop_reason(body: &Value) -> Option<StopReason> {
    if !body.is_object() || !body["error"].is_null() {
        return None;
    }
    match body["status"].as_str() {
        Some("completed") | None => Some(StopReason::Finished),
        Some("incomplete") => match to_str(&body["incomplete_details"]["reason"]) {
            reason @ "content_filter" => Some(StopReason::Blocked(reason.to_owned())),
            _ => Some(StopReason::Truncated),
        },
        Some(_) => None,
    }
}

/// Returns the reply in the output `items`. The retained items have no `id`, which would refer to
/// an item that the server has not stored.
fn decode_reply(items: &[Value]) -> Reply {
    let mut reply = Reply::default();
    let mut retained_items = Vec::new();
    for item in items {
        match to_str(&item["type"]) {
            "reasoning" if item["encrypted_content"].is_string() => retained_items.push(json!({
                "type": "reasoning",
                "summary": as_elements(&item["summary"]),
                "encrypted_content": item["encrypted_content"],
            })),
            "message" => {
                let parts = as_elements(&item["content"]).iter();
                let text: String = parts.map(|part| to_str(&part["text"])).collect();
                if !reply.text.is_empty() {
                    reply.text.push('\n');
                }
                reply.text.push_str(&text);
                let mut message = json!({ "role": "assistant", "content": text });
                // The phase distinguishes commentary from a final answer.
                if item["phase"].is_string() {
                    message["phase"] = item["phase"].clone();
                }
                retained_items.push(message);
            }
            "function_call" => {
                reply.tool_calls.push(ToolCall {
                    call_id: to_str(&item["call_id"]).to_owned(),
                    fn_name: to_str(&item["name"]).to_owned(),
                    fn_arguments: item["arguments"].clone(),
                    thought_signatures: None,
                });
                retained_items.push(json!({ "type": "function_call" }));
            }
            _ => {}
        }
    }
    // The API rejects a reasoning item that nothing follows, as at the end of a truncated reply.
    while retained_items
        .pop_if(|item| item["type"] == "reasoning")
        .is_some()
    {}
    assign_missing_call_ids(&mut reply.tool_calls);
    reply.reasoning = Reasoning::Items(retained_items);
    reply
}
