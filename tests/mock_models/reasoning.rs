//! How each provider requires its reasoning to be replayed.

use serde_json::{Value, json};

use crate::client::{Api, Client, build_request, set_value};
use crate::model::Reply;

/// Requests a turn with reasoning and a call. Returns the valid next request, in which the turn
/// starts at index 3 of the conversation.
fn replay_turn(provider: &str, api: Api, model: &str) -> (Client, Value) {
    let reply = Reply::tool("read", json!({ "path": "a" })).with_reasoning("Because.");
    let client = Client::start(provider, api, vec![reply]);
    let mut body = build_request(api, model);
    if api == Api::Chat {
        // Gemini 3 would reject the unsigned call if it were in the current turn.
        let text = json!({ "role": "user", "content": "Read." });
        body["messages"] = json!([text, { "role": "assistant", "content": "What?" }, text]);
    }
    let response = client.assert_accepted(&body);
    let (key, additions) = match api {
        Api::Messages => {
            let content = &response["content"];
            let result = json!({ "type": "tool_result", "tool_use_id": content[1]["id"] });
            let turn = json!({ "role": "assistant", "content": content });
            let results = json!({ "role": "user", "content": [result] });
            ("messages", vec![turn, results])
        }
        Api::Chat => {
            let message = response["choices"][0]["message"].clone();
            let id = &message["tool_calls"][0]["id"];
            let result = json!({ "role": "tool", "tool_call_id": id, "content": "Text." });
            ("messages", vec![message, result])
        }
        Api::Responses => {
            let mut items = response["output"].as_array().unwrap().clone();
            let id = items[1]["call_id"].clone();
            items.push(json!({ "type": "function_call_output", "call_id": id, "output": "" }));
            ("input", items)
        }
        Api::Gemini => {
            let turn = response["candidates"][0]["content"].clone();
            ("contents", vec![turn, body["contents"][2].clone()])
        }
    };
    body[key].as_array_mut().unwrap().extend(additions);
    client.assert_accepted(&body);
    (client, body)
}

#[test]
fn anthropic_rejects_altered_thinking_block() {
    let (client, body) = replay_turn("anthropic", Api::Messages, "claude-opus-4-8");
    for key in ["thinking", "signature"] {
        let altered = set_value(&body, &format!("messages/3/content/0/{key}"), json!("x"));
        client.assert_rejected(&altered, "Invalid `signature`");
    }
    let block = body["messages"][3]["content"][0].clone();
    let duplicated = set_value(&body, "messages/3/content/2", block);
    client.assert_rejected(&duplicated, "cannot be modified");
    client.assert_accepted(&set_value(&body, "system", json!("Changed.")));
}

#[test]
fn anthropic_rejects_missing_thinking_block_if_thinking_is_enabled() {
    let (client, body) = replay_turn("anthropic", Api::Messages, "claude-haiku-4-5");
    let body = set_value(&body, "messages/3/content/0", Value::Null);
    client.assert_accepted(&body);
    let enabled = set_value(&body, "thinking/type", json!("enabled"));
    client.assert_rejected(&enabled, "Expected `thinking`");
}

#[test]
fn anthropic_binds_thinking_block_to_preceding_conversation() {
    let (client, body) = replay_turn("anthropic", Api::Messages, "claude-opus-5-5");
    let marker = json!({ "type": "ephemeral" });
    client.assert_accepted(&set_value(
        &body,
        "messages/2/content/0/cache_control",
        marker,
    ));
    for path in ["system", "tools/0/name", "messages/2/content/0/content"] {
        let edited = set_value(&body, path, json!("changed"));
        client.assert_rejected(&edited, "bound to a different conversation");
        client.assert_accepted(&set_value(&edited, "messages/3/content/0", Value::Null));
        let behavior = "thinking/block_binding/prefix_mismatch_behavior";
        client.assert_accepted(&set_value(&edited, behavior, json!("drop_block")));
    }
}

#[test]
fn openai_rejects_altered_or_unpaired_reasoning_item() {
    let (client, body) = replay_turn("openai", Api::Responses, "gpt-5.6");
    for (path, value, expected) in [
        ("input/3/encrypted_content", json!("x"), "not be verified"),
        ("input/3/encrypted_content", Value::Null, "not persisted"),
        ("input/3", Value::Null, "its required 'reasoning' item"),
        ("input/6", body["input"][3].clone(), "following item"),
    ] {
        client.assert_rejected(&set_value(&body, path, value), expected);
    }
}

#[test]
fn gemini_3_requires_thought_signature_in_current_turn() {
    let (client, body) = replay_turn("gemini", Api::Gemini, "gemini-3-pro");
    let path = "contents/3/parts/0/thoughtSignature";
    client.assert_rejected(&set_value(&body, path, json!("AAAA")), "Corrupted");
    let unsigned = set_value(&body, path, Value::Null);
    client.assert_rejected(&unsigned, "missing a thought_signature");
    client.assert_accepted(&set_value(&unsigned, "model", json!("gemini-2.5-pro")));
    let next_turn = body["contents"][0].clone();
    client.assert_accepted(&set_value(&unsigned, "contents/5", next_turn));
}

#[test]
fn openrouter_requires_unaltered_reasoning_details() {
    let (client, body) = replay_turn("openrouter", Api::Chat, "google/gemini-3-pro");
    let without_details = set_value(&body, "messages/3/reasoning_details", Value::Null);
    client.assert_rejected(&without_details, "missing a thought_signature");

    let (client, body) = replay_turn("openrouter", Api::Chat, "anthropic/claude-sonnet-5");
    let altered = set_value(&body, "messages/3/reasoning_details/0/text", json!("x"));
    client.assert_rejected(&altered, "Invalid signature");
}

#[test]
fn deepseek_requires_reasoning_content() {
    let (client, body) = replay_turn("deepseek", Api::Chat, "deepseek-v4-pro");
    let without_reasoning = set_value(&body, "messages/3/reasoning_content", Value::Null);
    client.assert_rejected(&without_reasoning, "must be passed back");
}

#[test]
fn groq_accepts_its_own_reasoning_field() {
    let (_client, body) = replay_turn("groq", Api::Chat, "openai/gpt-oss-120b");
    assert_eq!(body["messages"][3]["reasoning"], "Because.");
}
