//! Abnormal turns and errors in each provider's format.

use serde_json::json;

use crate::client::{Api, Client, Response, build_request, set_value};
use crate::model::{Failure, Reply};

fn fetch_response(provider: &str, api: Api, reply: Reply, is_streaming: bool) -> Response {
    let mut body = build_request(api, "mock");
    if is_streaming {
        body = set_value(&body, "stream", json!(true));
    }
    Client::start(provider, api, vec![reply]).send_request(&body)
}

#[test]
#[rustfmt::skip]
fn abnormal_turns_have_each_protocols_stop_reason() {
    let truncated = || Reply::tool("read", json!({ "path": "first last" })).truncated();
    let malformed = || Reply::MalformedCall("read");
    for (provider, api, reply, expected) in [
        ("anthropic", Api::Messages, truncated(), r#""stop_reason":"max_tokens""#),
        ("anthropic", Api::Messages, Reply::ContextFull, "model_context_window_exceeded"),
        ("anthropic", Api::Messages, Reply::Empty, r#""stop_reason":"end_turn""#),
        ("openai", Api::Chat, truncated(), r#""finish_reason":"length""#),
        ("openai", Api::Chat, malformed(), "unquoted"),
        ("openai", Api::Responses, truncated(), r#""reason":"max_output_tokens""#),
        ("openai", Api::Responses, Reply::Empty, r#""status":"completed","model":"mock","output":[]"#),
        ("gemini", Api::Gemini, truncated(), "MAX_TOKENS"),
        ("gemini", Api::Gemini, malformed(), r#"{"role":"model"},"index":0,"finishReason":"MALFORMED_FUNCTION_CALL""#),
        ("groq", Api::Chat, malformed(), "tool_use_failed"),
    ] {
        for is_streaming in [false, true] {
            let body = fetch_response(provider, api, reply.clone(), is_streaming).body;
            assert!(body.contains(expected) && !body.contains("last"), "{expected}: {body}");
        }
    }
}

#[test]
fn disconnected_stream_lacks_final_events() {
    for (provider, api, final_text) in [
        ("anthropic", Api::Messages, "end_turn"),
        ("openai", Api::Chat, "\"stop\""),
        ("openai", Api::Responses, "response.completed"),
        ("gemini", Api::Gemini, "STOP"),
    ] {
        let reply = Reply::text("Partial");
        let complete = fetch_response(provider, api, reply.clone(), true).body;
        let partial = fetch_response(provider, api, reply.disconnected(), true).body;
        assert!(complete.contains(final_text), "{complete}");
        assert!(
            partial.contains("Partial") && !partial.contains(final_text),
            "{partial}"
        );
    }
}

#[test]
fn chat_stream_has_usage_only_on_request_and_can_omit_call_indexes() {
    let reply = Reply::tool("read", json!({})).without_call_indexes();
    let client = Client::start("openai", Api::Chat, vec![reply.with_text("First.")]);
    let body = set_value(&build_request(Api::Chat, "mock"), "stream", json!(true));
    let stream = client.send_request(&body).body;
    assert!(stream.contains("First.") && stream.contains(r#""arguments":"{}"}}]"#));
    assert!(!stream.contains("usage"));
    let body = set_value(&body, "stream_options/include_usage", json!(true));
    assert!(client.send_request(&body).body.contains("total_tokens"));
}

#[test]
#[rustfmt::skip]
fn errors_have_each_providers_status_body_and_headers() {
    let fail = Reply::Failure;
    for (provider, api, reply, status, pointer, expected, has_retry_after) in [
        ("anthropic", Api::Messages, fail(Failure::Overloaded), 529, "/error/type", json!("overloaded_error"), false),
        ("anthropic", Api::Messages, fail(Failure::RateLimit), 429, "/error/type", json!("rate_limit_error"), true),
        ("openai", Api::Responses, fail(Failure::Quota), 429, "/error/code", json!("insufficient_quota"), false),
        ("azure", Api::Chat, fail(Failure::RateLimit), 429, "/error/code", json!("429"), true),
        ("gemini", Api::Gemini, fail(Failure::Authentication), 400, "/error/details/0/reason", json!("API_KEY_INVALID"), false),
        ("gemini", Api::Gemini, fail(Failure::RateLimit), 429, "/error/details/1/retryDelay", json!("1s"), false),
        ("openrouter", Api::Chat, Reply::StreamError, 200, "/error/code", json!(502), false),
        ("groq", Api::Chat, fail(Failure::Quota), 429, "/error/code", json!("rate_limit_exceeded"), true),
        ("deepseek", Api::Chat, fail(Failure::Quota), 402, "/error/message", json!("Insufficient Balance"), false),
        ("xai", Api::Chat, fail(Failure::Quota), 403, "/code", json!("permission-denied"), false),
        ("ollama", Api::Chat, fail(Failure::Overloaded), 503, "/error/type", json!("api_error"), false),
    ] {
        let response = fetch_response(provider, api, reply, false);
        assert_eq!(
            (response.status, response.json().pointer(pointer), response.headers.contains("retry-after")),
            (status, Some(&expected), has_retry_after),
            "{provider}"
        );
    }
}

#[test]
fn stream_error_follows_status_200() {
    for (provider, api, expected) in [
        ("anthropic", Api::Messages, "event: error\n"),
        ("openai", Api::Responses, "event: response.failed\n"),
        ("openrouter", Api::Chat, r#""finish_reason":"error""#),
    ] {
        let response = fetch_response(provider, api, Reply::StreamError, true);
        assert!(
            response.status == 200 && response.body.contains(expected),
            "{}",
            response.body
        );
    }
}
