//! Anthropic's Messages API: platform.claude.com/docs/en/build-with-claude/streaming

use serde_json::{Value, json};

use super::super::reply::generate_id;
use super::{Bill, Exchange, SerializedTurn, StopReason, Turn, split_in_half};

/// A content block, its form in `content_block_start`, and the deltas that complete that form.
struct Block {
    complete: Value,
    initial: Value,
    deltas: Vec<Value>,
}

pub(super) fn serialize_turn(exchange: &Exchange, turn: &Turn, usage: Bill) -> SerializedTurn {
    let stop_reason = match turn.stop_reason {
        StopReason::MaxTokens => "max_tokens",
        StopReason::ContextFull => "model_context_window_exceeded",
        _ if turn.calls.is_empty() => "end_turn",
        _ => "tool_use",
    };
    let mut message = json!({
        "id": generate_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": exchange.request.model(),
        "content": [],
        "stop_reason": null,
        // Only `message_delta` has the final output token count.
        "usage": {
            "input_tokens": usage.uncached_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "cache_read_input_tokens": usage.cache_read_tokens,
            "output_tokens": 1,
        },
    });
    let mut events = vec![json!({ "type": "message_start", "message": message })];
    let mut content = Vec::new();
    for (index, block) in list_blocks(turn).into_iter().enumerate() {
        events.push(json!({
            "type": "content_block_start",
            "index": index,
            "content_block": block.initial,
        }));
        for delta in block.deltas {
            events.push(json!({ "type": "content_block_delta", "index": index, "delta": delta }));
        }
        events.push(json!({ "type": "content_block_stop", "index": index }));
        content.push(block.complete);
    }
    message["content"] = content.into();
    message["stop_reason"] = stop_reason.into();
    message["usage"]["output_tokens"] = usage.output_tokens.into();
    let message_delta = json!({
        "type": "message_delta",
        "delta": { "stop_reason": stop_reason },
        "usage": { "output_tokens": usage.output_tokens },
    });
    SerializedTurn {
        body: message,
        content_events: events,
        final_events: vec![message_delta, json!({ "type": "message_stop" })],
    }
}

fn list_blocks(turn: &Turn) -> Vec<Block> {
    let mut blocks = Vec::new();
    if let Some(reasoning) = &turn.reasoning {
        let (text, signature) = (&reasoning.text, &reasoning.signature);
        blocks.push(Block {
            complete: json!({ "type": "thinking", "thinking": text, "signature": signature }),
            initial: json!({ "type": "thinking", "thinking": "", "signature": "" }),
            deltas: vec![
                json!({ "type": "thinking_delta", "thinking": text }),
                json!({ "type": "signature_delta", "signature": signature }),
            ],
        });
    }
    if let Some(text) = &turn.text {
        blocks.push(Block {
            complete: json!({ "type": "text", "text": text }),
            initial: json!({ "type": "text", "text": "" }),
            deltas: vec![json!({ "type": "text_delta", "text": text })],
        });
    }
    for call in &turn.calls {
        let initial = json!({ "type": "tool_use", "id": call.id, "name": call.name, "input": {} });
        let mut complete = initial.clone();
        complete["input"] = call.parse_arguments().unwrap_or(json!({}));
        let deltas = split_in_half(&call.arguments)
            .map(|half| json!({ "type": "input_json_delta", "partial_json": half }));
        blocks.push(Block {
            complete,
            initial,
            deltas: deltas.into(),
        });
    }
    blocks
}
