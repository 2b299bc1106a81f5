//! OpenAI's Responses API: src/openai/types/responses/ in openai/openai-python

use serde_json::{Value, json};

use super::super::reply::{ToolCall, generate_id};
use super::{Bill, Exchange, SerializedTurn, Turn, split_in_half};

/// An output item, its form in `response.output_item.added`, and the events that complete it.
struct Item {
    complete: Value,
    initial: Value,
    events: Vec<Value>,
}

pub(super) fn serialize_turn(exchange: &Exchange, turn: &Turn, usage: Bill) -> SerializedTurn {
    let mut response = build_response(exchange, "in_progress");
    let mut events = vec![json!({ "type": "response.created", "response": response })];
    let mut output = Vec::new();
    for (index, item) in list_items(exchange, turn).into_iter().enumerate() {
        let added = json!({ "type": "response.output_item.added", "item": item.initial });
        let done = json!({ "type": "response.output_item.done", "item": item.complete });
        for mut event in [vec![added], item.events, vec![done]].concat() {
            event["output_index"] = index.into();
            if event["item"].is_null() {
                event["item_id"] = item.complete["id"].clone();
            }
            events.push(event);
        }
        output.push(item.complete);
    }
    let mut status = "completed";
    if turn.is_truncated() {
        status = "incomplete";
        response["incomplete_details"] = json!({ "reason": "max_output_tokens" });
    }
    response["status"] = status.into();
    response["output"] = output.into();
    response["usage"] = json!({
        "input_tokens": usage.prompt_tokens(),
        "input_tokens_details": {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "output_tokens": usage.output_tokens,
        "output_tokens_details": { "reasoning_tokens": usage.reasoning_tokens },
        "total_tokens": usage.total_tokens(),
    });
    SerializedTurn {
        final_events: vec![json!({ "type": format!("response.{status}"), "response": response })],
        body: response,
        content_events: events,
    }
}

pub(super) fn build_failed_event(exchange: &Exchange, message: &str) -> Value {
    let mut response = build_response(exchange, "failed");
    response["error"] = json!({ "code": "server_error", "message": message });
    json!({ "type": "response.failed", "response": response })
}

fn build_response(exchange: &Exchange, status: &str) -> Value {
    json!({
        "id": generate_id("resp"),
        "object": "response",
        "created_at": 1,
        "status": status,
        "model": exchange.request.model(),
        "output": [],
    })
}

fn list_items(exchange: &Exchange, turn: &Turn) -> Vec<Item> {
    let mut items = Vec::new();
    if let Some(reasoning) = &turn.reasoning {
        let id = format!("rs_{}", reasoning.signature);
        let initial = json!({ "type": "reasoning", "id": id, "summary": [] });
        let mut item = Item {
            complete: initial.clone(),
            initial,
            events: Vec::new(),
        };
        item.complete["encrypted_content"] = json!(reasoning.signature);
        if exchange.request.body["reasoning"]["summary"].is_string() {
            item.complete["summary"] = json!([{ "type": "summary_text", "text": reasoning.text }]);
            item.events.push(json!({
                "type": "response.reasoning_summary_text.delta",
                "summary_index": 0,
                "delta": reasoning.text,
            }));
        }
        items.push(item);
    }
    if let Some(text) = &turn.text {
        let id = generate_id("msg");
        let initial = json!({ "type": "message", "id": id, "role": "assistant", "content": [] });
        let mut complete = initial.clone();
        complete["content"] = json!([{ "type": "output_text", "text": text, "annotations": [] }]);
        complete["status"] = "completed".into();
        let delta =
            json!({ "type": "response.output_text.delta", "content_index": 0, "delta": text });
        items.push(Item {
            complete,
            initial,
            events: vec![delta],
        });
    }
    items.extend(turn.calls.iter().map(build_call_item));
    if turn.is_truncated()
        && let Some(item) = items.last_mut()
    {
        item.complete["status"] = "incomplete".into();
    }
    items
}

fn build_call_item(call: &ToolCall) -> Item {
    let mut initial = json!({
        "type": "function_call",
        "id": format!("fc_{}", call.id),
        "call_id": call.id,
        "name": call.name,
        "arguments": "",
    });
    if let Some((namespace, name)) = call.name.split_once('.') {
        initial["namespace"] = namespace.into();
        initial["name"] = name.into();
    }
    let mut complete = initial.clone();
    complete["arguments"] = json!(call.arguments);
    complete["status"] = "completed".into();
    let events = split_in_half(&call.arguments)
        .map(|half| json!({ "type": "response.function_call_arguments.delta", "delta": half }));
    Item {
        complete,
        initial,
        events: events.into(),
    }
}
