//! One row for each rule that does not depend on earlier responses.

use serde_json::{Value, json};

use crate::client::{Api, Client, build_request, build_schema, set_value};
use crate::model::Reply;

/// Asserts that `provider` accepts `body`, and rejects it after each of the changes
/// `(path, value, expected error)`.
#[track_caller]
fn assert_changes_rejected(
    provider: &str,
    api: Api,
    body: &Value,
    changes: &[(&str, Value, &str)],
) {
    let client = Client::start(provider, api, vec![Reply::text("Done.")]);
    client.assert_accepted(body);
    for (path, value, expected) in changes {
        client.assert_rejected(&set_value(body, path, value.clone()), expected);
    }
}

/// Returns text blocks with one cache breakpoint for each of `ttls`.
fn build_marked_blocks(ttls: &[&str]) -> Value {
    let build_block = |ttl| {
        let marker = json!({ "type": "ephemeral", "ttl": ttl });
        json!({ "type": "text", "text": "Text.", "cache_control": marker })
    };
    ttls.iter().map(build_block).collect()
}

#[test]
#[rustfmt::skip]
fn anthropic_rejects_invalid_requests() {
    let body = build_request(Api::Messages, "claude-opus-5-5");
    let text = json!({ "type": "text", "text": "Text." });
    assert_changes_rejected("anthropic", Api::Messages, &body, &[
        ("response_format", json!({}), "response_format: Extra inputs"),
        ("context_management", json!({}), "context_management: Extra inputs"),
        ("max_tokens", Value::Null, "max_tokens: Field required"),
        ("temperature", json!(0.2), "`temperature` is deprecated"),
        ("thinking/type", json!("enabled"), "thinking.type.enabled"),
        ("tools/0/name", json!("issues.list"), "should match pattern"),
        ("tools/0/parameters", json!({}), "tools.0.custom.parameters: Extra inputs"),
        ("tools/1", body["tools"][0].clone(), "names must be unique"),
        ("tools/0/input_schema/type", json!("array"), "should be 'object'"),
        ("tools/0/input_schema/anyOf", json!([{}]), "at the top level"),
        ("tools/0/input_schema/properties/path/type", json!([["string"]]), "JSON schema is invalid"),
        ("system", build_marked_blocks(&["5m"; 5]), "maximum of 4 blocks"),
        ("system", build_marked_blocks(&["5m", "1h"]), "must not come after"),
        ("system", json!([{ "type": "text", "text": "" }]), "system.0: text content blocks"),
        ("messages", json!([]), "at least one message"),
        ("messages/0/name", json!("x"), "messages.0.name: Extra inputs"),
        ("messages/0/role", json!("tool"), "Unexpected role"),
        ("messages/0/content", json!([]), "non-empty content"),
        ("messages/0/content", json!(" "), "non-whitespace text"),
        ("messages/3", json!({ "role": "assistant", "content": "{" }), "prefill"),
        ("messages/1/content/0/input", json!("{}"), "valid dictionary"),
        ("messages/1/content/0/id", json!("a:1"), "tool_use.id"),
        ("messages/1/content/0/index", json!(0), "tool_use.index: Extra inputs"),
        ("messages/1/content/1", body["messages"][1]["content"][0].clone(), "ids must be unique"),
        ("messages/2/content/0/tool_use_id", json!("b"), "unexpected `tool_use_id`"),
        ("messages/2/content", json!([text, body["messages"][2]["content"][0]]), "without `tool_result`"),
        ("messages/1/content/1", json!({ "type": "tool_use", "id": "b", "name": "read", "input": {} }), "without `tool_result`"),
    ]);
    // The top-level marker counts as a breakpoint.
    assert_changes_rejected("anthropic", Api::Messages, &set_value(&body, "system", build_marked_blocks(&["5m"; 4])), &[
        ("cache_control/type", json!("ephemeral"), "Found 5"),
    ]);
    let body = set_value(&build_request(Api::Messages, "claude-haiku-4-5-20251001"), "thinking/type", json!("enabled"));
    assert_changes_rejected("anthropic", Api::Messages, &body, &[
        ("thinking/budget_tokens", json!(2000), "must be greater than"),
    ]);
}

#[test]
fn anthropic_requires_version_header_and_accepts_beta_fields_with_beta_header() {
    let body = build_request(Api::Messages, "claude-opus-5-5");
    let mut client = Client::start("anthropic", Api::Messages, vec![Reply::text("Done.")]);
    client.headers = "";
    client.assert_rejected(&body, "anthropic-version");
    client.headers = "anthropic-version: 2023-06-01\r\nanthropic-beta: context-management\r\n";
    client.assert_accepted(&set_value(&body, "context_management", json!({})));
    let effort = json!({ "role": "system", "content": [], "output_config": { "effort": "low" } });
    client.assert_accepted(&set_value(&body, "messages/3", effort));
}

#[test]
#[rustfmt::skip]
fn anthropic_rejects_unsupported_schemas() {
    let body = set_value(&build_request(Api::Messages, "claude-opus-5-5"), "output_config/format/schema", build_schema());
    let path = "output_config/format/schema/properties/path";
    assert_changes_rejected("anthropic", Api::Messages, &set_value(&body, "tools/0/strict", json!(true)), &[
        (path, json!({ "type": "string", "minLength": 1 }), "'minLength' is not supported"),
        (path, json!({ "type": "array", "items": { "type": "integer", "minimum": 0 } }), "'minimum' is not supported"),
        (path, json!({ "type": "array", "minItems": 2 }), "other than 0 or 1"),
        (path, json!({ "type": "string", "anyOf": [{}] }), "For 'anyOf'"),
        (path, json!({ "type": "string", "format": "path" }), "not a valid format"),
        (path, json!({ "type": ["object", "null"] }), "explicitly set to false"),
        (path, json!({ "$ref": "#" }), "recursive"),
        (path, json!({ "type": [["object", "null"], "null"] }), "is not valid"),
        ("tools/0/input_schema/properties/path/maxLength", json!(9), "'maxLength' is not supported"),
    ]);
}

#[test]
#[rustfmt::skip]
fn openai_chat_rejects_invalid_requests() {
    let body = build_request(Api::Chat, "gpt-5.4");
    for provider in ["openai", "azure"] {
        assert_changes_rejected(provider, Api::Chat, &body, &[
            ("reasoning", json!({}), "Unknown parameter: 'reasoning'"),
            ("messages", json!([]), "are required"),
            ("max_tokens", json!(9), "Unsupported parameter: 'max_tokens'"),
            ("temperature", json!(0.2), "Unsupported parameter: 'temperature'"),
            ("top_p", json!(0.2), "Unsupported parameter: 'top_p'"),
            ("prompt_cache_options/mode", json!("explicit"), "Unsupported parameter"),
            ("stream_options/include_usage", json!(true), "only allowed when 'stream'"),
            ("model", json!("gpt-5.6"), "use /v1/responses"),
            ("reasoning_effort", json!("low"), "use /v1/responses"),
            ("tools", json!(vec![&body["tools"][0]; 129]), "array too long"),
            ("tools/0/function/name", json!("issues.list"), "matches the pattern"),
            ("tools/0/function/name", json!("x".repeat(65)), "at most 64"),
            ("tools/0/function/parameters/anyOf", json!([{}]), "at the top level"),
            ("tools/0/function/parameters/properties/path/type", json!("array"), "missing items"),
            ("messages/2", Value::Null, "must be followed by tool messages"),
            ("messages/1", Value::Null, "must be a response to"),
            ("messages/1/tool_calls/0/function/arguments", json!({}), "expected a string"),
            ("messages/3", json!({ "role": "assistant" }), "got null"),
            ("response_format/type", json!("json_object"), "the word 'json'"),
        ]);
    }
    assert_changes_rejected("openai", Api::Chat, &set_value(&body, "tool_choice", json!("auto")), &[
        ("tools", Value::Null, "only allowed when 'tools'"),
    ]);
}

#[test]
#[rustfmt::skip]
fn openai_rejects_unsupported_strict_schemas() {
    let format = json!({ "type": "json_schema", "name": "report", "strict": true, "schema": build_schema() });
    for (api, format_path, function_path) in [
        (Api::Chat, "response_format/json_schema", "tools/0/function"),
        (Api::Responses, "text/format", "tools/0"),
    ] {
        let body = set_value(&build_request(api, "gpt-5"), format_path, format.clone());
        let body = set_value(&body, &format!("{function_path}/strict"), json!(true));
        let path = &format!("{format_path}/schema/properties/path");
        assert_changes_rejected("openai", api, &body, &[
            (path, json!({ "allOf": [{}] }), "'allOf' is not permitted"),
            (path, json!({}), "must have a 'type' key"),
            (path, json!({ "type": "object" }), "'additionalProperties' is required"),
            (path, json!({ "type": "string", "format": "uri" }), "not a valid format"),
            (path, json!({ "type": [["object", "null"], "null"] }), "is not valid"),
            (&format!("{format_path}/schema/required"), json!([]), "Missing 'path'"),
            (&format!("{format_path}/name"), json!("a report"), "matches the pattern"),
            (&format!("{function_path}/parameters/required"), json!([]), "Invalid schema for function"),
        ]);
    }
}

#[test]
#[rustfmt::skip]
fn openai_responses_rejects_invalid_requests() {
    assert_changes_rejected("openai", Api::Responses, &build_request(Api::Responses, "gpt-5.6"), &[
        ("max_tokens", json!(9), "Unknown parameter: 'max_tokens'"),
        ("stream_options/include_usage", json!(true), "'stream_options.include_usage'"),
        ("temperature", json!(0.2), "Unsupported parameter: 'temperature'"),
        ("tools/0/function", json!({}), "Unknown parameter: 'tools[0].function'"),
        ("tools/1", json!({ "type": "namespace", "tools": [{ "type": "function", "name": "a.b" }] }), "tools[1].tools[0].name"),
        ("input/0/reasoning_content", json!("x"), "'input[0].reasoning_content'"),
        ("input/0/role", json!("assistant"), "Invalid value: 'input_text'"),
        ("input/0/content/0/cache_control", json!({}), "'input[0].content[0].cache_control'"),
        ("input/1/arguments", Value::Null, "Missing required parameter: 'input[1].arguments'"),
        ("input/2", Value::Null, "No tool output found"),
        ("input/1", Value::Null, "No tool call found"),
    ]);
}

#[test]
#[rustfmt::skip]
fn gemini_rejects_invalid_requests() {
    let body = build_request(Api::Gemini, "gemini-2.5-flash");
    let declaration = "tools/0/function_declarations/0";
    assert_changes_rejected("gemini", Api::Gemini, &body, &[
        ("messages", json!([]), "Unknown name \\\"messages"),
        ("generationConfig/maxTokens", json!(9), "maxTokens"),
        ("generationConfig/responseSchema", build_schema(), "additionalProperties"),
        ("generationConfig/responseSchema/type", json!(["string", "null"]), "cannot start list"),
        ("generationConfig/responseJsonSchema/type", json!([["string"]]), "is not valid"),
        ("generationConfig/responseMimeType", json!("application/json"), "Function calling with"),
        (&format!("{declaration}/strict"), json!(true), "strict"),
        (&format!("{declaration}/name"), json!("1st"), "Invalid function name"),
        (&format!("{declaration}/name"), json!("a/b"), "Invalid function name"),
        (&format!("{declaration}/parameters"), json!({}), "excludes"),
        ("tools/1", body["tools"][0].clone(), "Duplicate function declaration"),
        ("contents", json!([]), "contents is not specified"),
        ("contents/0/content", json!("x"), "at 'contents[0]'"),
        ("contents/0/role", json!("system"), "valid role"),
        ("contents/0/parts", json!([]), "must not be empty"),
        ("contents/0/parts/0/type", json!("text"), "at 'contents[0].parts[0]'"),
        ("contents/0/parts/0/text", json!(""), "must have a text parameter"),
        ("contents/0/parts/0", json!({ "thought": true }), "required oneof field"),
        ("contents/1/parts/0/functionCall/args", json!("{}"), "protobuf.Struct"),
        ("contents/2", Value::Null, "number of function response parts"),
        ("contents/1", Value::Null, "immediately after a function call"),
    ]);
}

#[test]
#[rustfmt::skip]
fn compatible_providers_reject_invalid_requests() {
    let body = build_request(Api::Chat, "mock");
    let format = json!({ "type": "json_schema", "json_schema": { "name": "report", "schema": build_schema() } });
    assert_changes_rejected("groq", Api::Chat, &body, &[
        ("prompt_cache_key", json!("x"), "property 'prompt_cache_key' is unsupported"),
        ("n", json!(2), "at most 1"),
        ("messages/0/name", json!("x"), "property 'name' is unsupported"),
        ("logprobs", json!(true), "property 'logprobs' is unsupported"),
        ("messages/1/reasoning_content", json!("x"), "property 'reasoning_content' is unsupported"),
        ("messages/0/content", build_marked_blocks(&["5m"]), "property 'cache_control' is unsupported"),
        ("response_format", format.clone(), "cannot be combined"),
    ]);
    assert_changes_rejected("deepseek", Api::Chat, &set_value(&body, "unknown", json!(1)), &[
        ("response_format", format, "response_format type is unavailable"),
        ("messages/0/role", json!("developer"), "unknown variant"),
        ("messages/2", Value::Null, "must be followed by tool messages"),
    ]);
    assert_changes_rejected("xai", Api::Chat, &build_request(Api::Chat, "grok-4-0709"), &[
        ("stop", json!(["x"]), "Argument not supported on this model: stop"),
        ("reasoning_effort", json!("low"), "does not support parameter"),
    ]);
    assert_changes_rejected("ollama", Api::Chat, &body, &[
        ("messages/1/tool_calls/0/function/arguments", json!("{\"pa"), "invalid tool call arguments"),
        ("messages/3", json!({ "role": "assistant" }), "invalid message content type"),
    ]);
    assert_changes_rejected("openrouter", Api::Chat, &build_request(Api::Chat, "anthropic/claude-sonnet-5"), &[
        ("messages/0/content", build_marked_blocks(&["5m"; 5]), "maximum of 4 blocks"),
        ("tools/0/function/name", json!("issues.list"), "Provider returned error"),
        ("messages/2", Value::Null, "\"provider_name\":\"Anthropic\""),
    ]);
}

#[test]
#[rustfmt::skip]
fn prompt_over_context_window_is_rejected() {
    for (provider, api, expected) in [
        ("anthropic", Api::Messages, "tokens > 20 maximum"),
        ("openai", Api::Chat, "maximum context length is 20 tokens"),
        ("openai", Api::Responses, "context_length_exceeded"),
        ("azure", Api::Chat, "context_length_exceeded"),
        ("gemini", Api::Gemini, "tokens allowed (20)"),
        ("openrouter", Api::Chat, "endpoint's maximum context length is 20"),
        ("groq", Api::Chat, "reduce the length"),
        ("deepseek", Api::Chat, "maximum context length is 20"),
        ("xai", Api::Chat, "maximum prompt length is 20"),
    ] {
        let client = Client::start(provider, api, vec![Reply::text("Done.")]);
        client.mock.set_context_window(20);
        client.assert_rejected(&build_request(api, "mock"), expected);
    }
}

#[test]
fn ollama_truncates_prompt_over_context_window() {
    let client = Client::start("ollama", Api::Chat, vec![Reply::text("Done.")]);
    client.mock.set_context_window(20);
    client.mock.report_metered_usage();
    let response = client.assert_accepted(&build_request(Api::Chat, "mock"));
    assert_eq!(response["usage"]["prompt_tokens"], 20);
}

#[test]
#[should_panic(expected = "not a JSON object")]
fn unexpected_rejection_fails_test() {
    Client::start("openai", Api::Chat, vec![Reply::text("Done.")]).send_request(&json!([]));
}
