//! Prompt caching and the reported usage.

use serde_json::{Value, json};

use crate::client::{Api, Client, build_request, set_value};
use crate::model::{Bill, Reply};

/// Sends `bodies` in order to a new mock, and returns the bill of each.
fn bill_requests<const N: usize>(provider: &str, api: Api, bodies: [&Value; N]) -> [Bill; N] {
    let client = Client::start(provider, api, vec![Reply::text("Done.")]);
    bodies.map(|body| {
        let before = client.mock.get_bill();
        client.assert_accepted(body);
        let after = client.mock.get_bill();
        Bill {
            uncached_tokens: after.uncached_tokens - before.uncached_tokens,
            cache_read_tokens: after.cache_read_tokens - before.cache_read_tokens,
            cache_write_tokens: after.cache_write_tokens - before.cache_write_tokens,
            input_cost: after.input_cost - before.input_cost,
            ..Bill::default()
        }
    })
}

/// Returns a request whose first message has about `token_count` tokens.
fn build_long_request(api: Api, model: &str, token_count: usize) -> Value {
    let path = match api {
        Api::Messages | Api::Chat => "messages/0/content/0/text",
        Api::Responses => "input/0/content/0/text",
        Api::Gemini => "contents/0/parts/0/text",
    };
    let text = json!("word".repeat(token_count));
    set_value(&build_request(api, model), path, text)
}

/// Returns `body` with an additional user message of `block_count` blocks.
fn append_message(body: &Value, block_count: usize) -> Value {
    let blocks = vec![json!({ "type": "text", "text": "More." }); block_count];
    let message = json!({ "role": "user", "content": blocks });
    set_value(body, "messages/99", message)
}

#[track_caller]
fn assert_cost(bill: Bill, read_price: f64, write_price: f64) {
    let expected = bill.uncached_tokens as f64
        + bill.cache_read_tokens as f64 * read_price
        + bill.cache_write_tokens as f64 * write_price;
    assert!((bill.input_cost - expected).abs() < 1e-6, "{bill:?}");
}

#[test]
fn anthropic_caches_only_up_to_breakpoint() {
    let unmarked = build_long_request(Api::Messages, "claude-sonnet-4-5", 2000);
    let [_, repeated] = bill_requests("anthropic", Api::Messages, [&unmarked; 2]);
    assert_eq!(repeated.uncached_tokens, repeated.prompt_tokens());

    for (ttl, write_price) in [("5m", 1.25), ("1h", 2.0)] {
        let marker = json!({ "type": "ephemeral", "ttl": ttl });
        let marked = set_value(&unmarked, "messages/0/content/0/cache_control", marker);
        let [first, second] = bill_requests("anthropic", Api::Messages, [&marked; 2]);
        assert!(first.cache_write_tokens > 2000 && first.uncached_tokens > 0);
        assert_eq!(
            (second.cache_read_tokens, second.cache_write_tokens),
            (first.cache_write_tokens, 0)
        );
        assert_cost(first, 0.1, write_price);
        assert_cost(second, 0.1, write_price);
    }
}

#[test]
fn anthropic_cache_requires_same_prefix_minimum_length_and_nearby_breakpoint() {
    let body = build_long_request(Api::Messages, "claude-sonnet-4-5", 2000);
    let body = set_value(&body, "cache_control/type", json!("ephemeral"));
    for (next_body, is_hit) in [
        (append_message(&body, 20), true),
        (append_message(&body, 21), false),
        (set_value(&body, "system", json!("Changed.")), false),
        (set_value(&body, "tools/0/name", json!("other")), false),
        (set_value(&body, "model", json!("claude-sonnet-4")), false),
    ] {
        let [first, second] = bill_requests("anthropic", Api::Messages, [&body, &next_body]);
        let expected = if is_hit { first.prompt_tokens() } else { 0 };
        assert_eq!(
            (second.cache_read_tokens, second.uncached_tokens),
            (expected, 0)
        );
    }
    let too_short = set_value(&body, "model", json!("claude-opus-4-8"));
    let [_, repeated] = bill_requests("anthropic", Api::Messages, [&too_short; 2]);
    assert_eq!(repeated.uncached_tokens, repeated.prompt_tokens());
}

#[test]
fn openrouter_caches_claude_only_with_breakpoint() {
    let unmarked = build_long_request(Api::Chat, "anthropic/claude-sonnet-5", 2000);
    let path = "messages/0/content/0/cache_control/type";
    let marked = set_value(&unmarked, path, json!("ephemeral"));
    let bodies = [&unmarked, &unmarked, &marked, &marked];
    let bills = bill_requests("openrouter", Api::Chat, bodies);
    assert_eq!(
        bills.map(|bill| bill.cache_read_tokens > 0),
        [false, false, false, true]
    );
}

#[test]
fn gpt_5_6_bills_writes_and_caches_nothing_in_explicit_mode_without_breakpoint() {
    let implicit = build_long_request(Api::Responses, "gpt-5.6", 2000);
    let extended = set_value(&implicit, "input/3", implicit["input"][0].clone());
    let [first, second] = bill_requests("openai", Api::Responses, [&implicit, &extended]);
    assert_eq!(second.cache_read_tokens, first.prompt_tokens());
    assert_eq!(second.uncached_tokens, 0);
    assert_cost(second, 0.1, 1.25);

    let explicit = set_value(&implicit, "prompt_cache_options/mode", json!("explicit"));
    let path = "input/0/content/0/prompt_cache_breakpoint/mode";
    let marked = set_value(&explicit, path, json!("explicit"));
    let bodies = [&explicit, &explicit, &marked, &marked];
    assert_eq!(
        bill_requests("openai", Api::Responses, bodies).map(|bill| bill.cache_read_tokens > 0),
        [false, false, false, true]
    );
}

#[test]
fn automatic_caches_apply_minimum_increment_and_price() {
    for (provider, api, model, min_tokens, increment, read_price) in [
        ("openai", Api::Chat, "gpt-5", 1024, 128, 0.1),
        ("gemini", Api::Gemini, "gemini-2.5-pro", 2048, 1, 0.1),
        ("gemini", Api::Gemini, "gemini-3.1-pro", 4096, 1, 0.1),
        ("deepseek", Api::Chat, "deepseek-v4-pro", 0, 64, 0.1),
        ("groq", Api::Chat, "openai/gpt-oss-120b", 1024, 1, 0.5),
        ("xai", Api::Chat, "grok-4.3", 0, 1, 0.25),
    ] {
        let body = build_long_request(api, model, min_tokens);
        let [first, second] = bill_requests(provider, api, [&body; 2]);
        assert_eq!(first.uncached_tokens, first.prompt_tokens(), "{model}");
        let expected = first.prompt_tokens() / increment * increment;
        assert_eq!(second.cache_read_tokens, expected, "{model}");
        assert_cost(second, read_price, 0.0);
        if min_tokens > 0 {
            let too_short = build_long_request(api, model, min_tokens - 200);
            let [_, repeated] = bill_requests(provider, api, [&too_short; 2]);
            assert_eq!(repeated.cache_read_tokens, 0, "{model}");
        }
    }
}

#[test]
#[rustfmt::skip]
fn metered_usage_has_cached_tokens_in_each_providers_field() {
    for (provider, api, pointer) in [
        ("anthropic", Api::Messages, "/usage/cache_read_input_tokens"),
        ("openai", Api::Chat, "/usage/prompt_tokens_details/cached_tokens"),
        ("openai", Api::Responses, "/usage/input_tokens_details/cached_tokens"),
        ("gemini", Api::Gemini, "/usageMetadata/cachedContentTokenCount"),
        ("deepseek", Api::Chat, "/usage/prompt_cache_hit_tokens"),
    ] {
        let client = Client::start(provider, api, vec![Reply::text("Done.")]);
        client.mock.report_metered_usage();
        let mut body = build_long_request(api, "mock", 5000);
        if api == Api::Messages {
            body["cache_control"] = json!({ "type": "ephemeral" });
        }
        client.assert_accepted(&body);
        let response = client.assert_accepted(&body);
        let cached_tokens = client.mock.get_bill().cache_read_tokens;
        assert!(cached_tokens > 4800, "{provider}");
        assert_eq!(response.pointer(pointer), Some(&json!(cached_tokens)), "{provider}");
    }
}

#[test]
fn xai_omits_reasoning_from_completion_tokens() {
    let reply = Reply::text("Done.").with_reasoning("Because.");
    let client = Client::start("xai", Api::Chat, vec![reply]);
    let usage = &client.assert_accepted(&build_request(Api::Chat, "grok-4.3"))["usage"];
    assert_eq!(
        ["prompt_tokens", "completion_tokens", "total_tokens"].map(|key| usage[key].as_u64()),
        [100, 6, 110].map(Some)
    );
}
