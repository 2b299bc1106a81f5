//! OpenAI's Chat Completions API, with the differences of the compatible providers.

use serde_json::{Value, json};

use super::super::reply::{Reasoning, generate_id};
use super::{Bill, Exchange, Provider, SerializedTurn, Turn, split_in_half};

pub(super) fn serialize_turn(exchange: &Exchange, turn: &Turn, usage: Bill) -> SerializedTurn {
    let finish_reason = if turn.is_truncated() {
        "length"
    } else if turn.calls.is_empty() {
        "stop"
    } else {
        "tool_calls"
    };
    let id = generate_id("chatcmpl");
    let build_object = |object: &str, choices: Value| {
        let model = exchange.request.model();
        json!({ "id": id, "object": object, "created": 1, "model": model, "choices": choices })
    };
    let build_chunk = |delta: Value, finish_reason: Option<&str>| {
        let choice = json!({ "index": 0, "delta": delta, "finish_reason": finish_reason });
        build_object("chat.completion.chunk", json!([choice]))
    };
    let (message, deltas) = build_message(exchange, turn);
    let usage = build_usage(exchange.provider, usage);
    let choice = json!({ "index": 0, "message": message, "finish_reason": finish_reason });
    let mut body = build_object("chat.completion", json!([choice]));
    body["usage"] = usage.clone();

    // A stream has the usage only on request, except at these three providers.
    let mut last_chunk = build_chunk(json!({}), Some(finish_reason));
    let mut has_usage_chunk = exchange.request.body["stream_options"]["include_usage"] == true;
    match exchange.provider {
        Provider::DeepSeek => {
            last_chunk["usage"] = usage.clone();
            has_usage_chunk = false;
        }
        Provider::Groq => last_chunk["x_groq"] = json!({ "usage": usage }),
        Provider::OpenRouter => has_usage_chunk = true,
        _ => {}
    }
    let mut final_events = vec![last_chunk];
    if has_usage_chunk {
        let mut usage_chunk = build_object("chat.completion.chunk", json!([]));
        usage_chunk["usage"] = usage;
        final_events.push(usage_chunk);
    }
    SerializedTurn {
        body,
        content_events: deltas
            .into_iter()
            .map(|delta| build_chunk(delta, None))
            .collect(),
        final_events,
    }
}

/// Returns the assistant message, and the deltas that add up to it.
fn build_message(exchange: &Exchange, turn: &Turn) -> (Value, Vec<Value>) {
    let mut message = match &turn.reasoning {
        Some(reasoning) => build_reasoning_fields(exchange, turn, reasoning),
        None => json!({}),
    };
    message["role"] = "assistant".into();
    let mut deltas = vec![message.clone()];
    message["content"] = json!(turn.text);
    if let Some(text) = &turn.text {
        deltas.push(json!({ "content": text }));
    }
    let mut tool_calls = Vec::new();
    for (index, call) in turn.calls.iter().enumerate() {
        let function = json!({ "name": call.name, "arguments": call.arguments });
        let mut tool_call = json!({ "id": call.id, "type": "function", "function": function });
        tool_calls.push(tool_call.clone());
        if turn.omits_call_indexes {
            deltas.push(json!({ "tool_calls": [tool_call] }));
            continue;
        }
        let [first_half, second_half] = split_in_half(&call.arguments);
        tool_call["index"] = index.into();
        tool_call["function"]["arguments"] = first_half.into();
        let continuation = json!({ "index": index, "function": { "arguments": second_half } });
        deltas.push(json!({ "tool_calls": [tool_call] }));
        deltas.push(json!({ "tool_calls": [continuation] }));
    }
    if !tool_calls.is_empty() {
        message["tool_calls"] = tool_calls.into();
    }
    (message, deltas)
}

fn build_reasoning_fields(exchange: &Exchange, turn: &Turn, reasoning: &Reasoning) -> Value {
    let Reasoning { text, signature } = reasoning;
    match exchange.provider {
        // api-docs.deepseek.com/guides/thinking_mode
        Provider::DeepSeek | Provider::Xai => json!({ "reasoning_content": text }),
        // console.groq.com/docs/reasoning
        Provider::Groq | Provider::Ollama => json!({ "reasoning": text }),
        // openrouter.ai/docs/use-cases/reasoning-tokens
        Provider::OpenRouter => {
            let detail = match exchange.get_upstream_provider() {
                Provider::Gemini => json!({
                    "type": "reasoning.encrypted",
                    "data": signature,
                    "id": turn.calls.first().map(|call| &call.id),
                    "format": "google-gemini-v1",
                    "index": 0,
                }),
                _ => json!({
                    "type": "reasoning.text",
                    "text": text,
                    "signature": signature,
                    "format": "anthropic-claude-v1",
                    "index": 0,
                }),
            };
            json!({ "reasoning": text, "reasoning_details": [detail] })
        }
        // OpenAI bills the reasoning and does not return it.
        _ => json!({}),
    }
}

fn build_usage(provider: Provider, bill: Bill) -> Value {
    let mut usage = json!({
        "prompt_tokens": bill.prompt_tokens(),
        "completion_tokens": bill.output_tokens,
        "total_tokens": bill.total_tokens(),
    });
    if provider == Provider::Ollama {
        return usage;
    }
    usage["prompt_tokens_details"] = json!({ "cached_tokens": bill.cache_read_tokens });
    usage["completion_tokens_details"] = json!({ "reasoning_tokens": bill.reasoning_tokens });
    match provider {
        // At xAI, only the total includes the reasoning.
        Provider::Xai => {
            usage["completion_tokens"] = (bill.output_tokens - bill.reasoning_tokens).into();
        }
        Provider::DeepSeek => {
            usage["prompt_cache_hit_tokens"] = bill.cache_read_tokens.into();
            usage["prompt_cache_miss_tokens"] = bill.uncached_tokens.into();
        }
        Provider::Groq => {}
        _ => usage["prompt_tokens_details"]["cache_write_tokens"] = bill.cache_write_tokens.into(),
    }
    usage
}
