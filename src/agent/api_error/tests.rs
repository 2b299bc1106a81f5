//! One row for each real error. A comment names the source of the rows that follow it.

use jiff::tz::{TimeZone, offset};

use super::ErrorCategory::{
    Authentication, Busy, ContextTooLong, Permanent, Quota, UnsupportedField,
};
use super::*;

const NOW: &str = "2026-10-07T12:00:00Z";
const MINUTE: f64 = 60.0;
const HOUR: f64 = 60.0 * MINUTE;
const DAY: f64 = 24.0 * HOUR;

/// `(status, headers, body, expected category, expected delay in seconds)`. Status 0 is unknown.
/// `headers` has the form `name: value; name: value`.
type Row = (u16, &'static str, &'static str, ErrorCategory, Option<f64>);

/// Classifies an error at [`NOW`], which is 08:00 in the local time zone.
fn classify(status: u16, header_list: &'static str, body: &str) -> ApiError {
    let mut headers = HeaderMap::new();
    for (name, value) in header_list
        .split("; ")
        .filter_map(|pair| pair.split_once(": "))
    {
        headers.insert(name, value.parse().unwrap());
    }
    let now = NOW.parse::<Timestamp>().unwrap();
    let http_status = (status != 0).then_some(status);
    ApiError::classify(
        http_status,
        &headers,
        body,
        &now.to_zoned_datetime(TimeZone::fixed(offset(-4))),
    )
}

#[track_caller]
fn assert_rows(rows: &[Row]) {
    let mut mismatches = Vec::new();
    for &(status, headers, body, category, seconds) in rows {
        let error = classify(status, headers, body);
        let delay = seconds.map(Duration::from_secs_f64);
        let resets_at = delay.map(|delay| NOW.parse::<Timestamp>().unwrap() + delay);
        if (error.category, error.retry_after, error.resets_at) != (category, delay, resets_at) {
            mismatches.push(format!(
                "expected {category:?} and {delay:?}, got {error:?}"
            ));
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}

#[test]
#[rustfmt::skip]
fn anthropic_errors_are_classified() {
    assert_rows(&[
        // platform.claude.com/docs/en/api/errors and /rate-limits
        (401, "", r#"{"type":"error","error":{"type":"authentication_error","message":"invalid x-api-key"}}"#, Authentication, None),
        (403, "", r#"{"type":"error","error":{"type":"permission_error","message":"Your API key does not have permission to use the specified resource."}}"#, Permanent, None),
        (404, "", r#"{"type":"error","error":{"type":"not_found_error","message":"model: claude-x"}}"#, Permanent, None),
        (413, "", r#"{"type":"error","error":{"type":"request_too_large","message":"Request exceeds the maximum size"}}"#, ContextTooLong, None),
        (429, "retry-after: 12", r#"{"type":"error","error":{"type":"rate_limit_error","message":"This request would exceed the rate limit for your organization of 30,000 input tokens per minute. Reduce the prompt length or the maximum tokens requested, or try again later."}}"#, Busy, Some(12.0)),
        (429, "anthropic-ratelimit-tokens-remaining: 0; anthropic-ratelimit-tokens-reset: 2026-10-07T12:00:40Z; anthropic-ratelimit-requests-remaining: 7; anthropic-ratelimit-requests-reset: 2026-10-07T12:00:55Z", "", Busy, Some(40.0)),
        (529, "", r#"{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}"#, Busy, None),
        (200, "", r#"{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}"#, Busy, None),
        (200, "", r#"{"type":"error","error":{"type":"api_error","message":"Internal error"}}"#, Busy, None),
        // Responses that users have published.
        (400, "", r#"{"type":"error","error":{"type":"invalid_request_error","message":"Your credit balance is too low to access the Anthropic API."}}"#, Quota, None),
        (400, "", r#"{"type":"error","error":{"type":"invalid_request_error","message":"You have reached your specified API usage limits. You will regain access on 2026-11-01 at 00:00 UTC."}}"#, Quota, Some(24.5 * DAY)),
        (429, "anthropic-ratelimit-unified-status: rejected; anthropic-ratelimit-unified-reset: 1791385200", r#"{"type":"error","error":{"type":"rate_limit_error","message":"This request would exceed your account's rate limit. Please try again later."}}"#, Quota, Some(3.0 * HOUR)),
        (400, "", r#"{"type":"error","error":{"type":"invalid_request_error","message":"messages.1.content.0: Invalid `signature` in `thinking` block"}}"#, Permanent, None),
    ]);
}

#[test]
#[rustfmt::skip]
fn openai_and_azure_errors_are_classified() {
    assert_rows(&[
        // platform.openai.com/docs/guides/error-codes and /rate-limits
        (401, "", r#"{"error":{"message":"Incorrect API key provided: sk-1.","type":"invalid_request_error","param":null,"code":"invalid_api_key"}}"#, Authentication, None),
        (429, "x-ratelimit-remaining-tokens: 900; x-ratelimit-reset-tokens: 6m0s", r#"{"error":{"message":"You exceeded your current quota, please check your plan and billing details.","type":"insufficient_quota","param":null,"code":"insufficient_quota"}}"#, Quota, None),
        (429, "", r#"{"error":{"message":"Rate limit reached for gpt-5 on tokens per min (TPM): Limit 30000, Used 29000, Requested 1125. Please try again in 250ms.","type":"tokens","code":"rate_limit_exceeded"}}"#, Busy, Some(0.25)),
        (429, "retry-after-ms: 1500; retry-after: 2", "", Busy, Some(1.5)),
        (429, "x-ratelimit-remaining-tokens: 0; x-ratelimit-reset-tokens: 6m0s", "", Busy, Some(6.0 * MINUTE)),
        (404, "", r#"{"error":{"message":"The model `gpt-9` does not exist or you do not have access to it.","type":"invalid_request_error","code":"model_not_found"}}"#, Permanent, None),
        (200, "", r#"{"type":"response.failed","response":{"error":{"code":"server_error","message":"The model failed to generate a response."}}}"#, Busy, None),
        // openai/codex, codex-rs/codex-api/src/api_bridge.rs
        (429, "", r#"{"error":{"type":"usage_limit_reached","message":"The usage limit has been reached","resets_at":1791385200}}"#, Quota, Some(3.0 * HOUR)),
        // Azure responses that users have published.
        (429, "retry-after: 1", r#"{"error":{"code":"429","message":"Requests to the ChatCompletions_Create Operation have exceeded call rate limit of your current OpenAI S0 pricing tier. Please retry after 1 second. Please go here: https://aka.ms/oai/quotaincrease if you would like to further increase the default rate limit."}}"#, Busy, Some(1.0)),
        (0, "", r#"{"error":{"code":"RateLimitReached","message":"Your requests have exceeded the call rate limit. Please retry after 86400 seconds. To increase your default rate limit, visit: https://aka.ms/oai/quotaincrease."}}"#, Busy, Some(DAY)),
        (0, "", r#"{"error":{"code":"401","message":"Access denied due to invalid subscription key or wrong API endpoint."}}"#, Authentication, None),
        (400, "", r#"{"error":{"message":"The response was filtered due to the prompt triggering Azure OpenAI's content management policy.","param":"prompt","code":"content_filter","status":400}}"#, Permanent, None),
    ]);
}

#[test]
#[rustfmt::skip]
fn gemini_errors_are_classified() {
    assert_rows(&[
        // ai.google.dev/gemini-api/docs/troubleshooting, and google-gemini/gemini-cli, googleQuotaErrors.ts
        (400, "", r#"[{"error":{"code":400,"message":"API key not valid. Please pass a valid API key.","status":"INVALID_ARGUMENT","details":[{"reason":"API_KEY_INVALID"}]}}]"#, Authentication, None),
        (429, "", r#"{"error":{"code":429,"message":"You exceeded your current quota. Please retry in 1.5s.","status":"RESOURCE_EXHAUSTED","details":[{"violations":[{"quotaId":"GenerateRequestsPerMinutePerProjectPerModel"}]},{"retryDelay":"1s"}]}}"#, Busy, Some(1.5)),
        (429, "", r#"{"error":{"code":429,"message":"You exceeded your current quota.","status":"RESOURCE_EXHAUSTED","details":[{"retryDelay":"37s"}]}}"#, Busy, Some(37.0)),
        (429, "", r#"{"error":{"code":429,"message":"You exceeded your current quota. Please retry in 9s.","status":"RESOURCE_EXHAUSTED","details":[{"violations":[{"quotaId":"GenerateRequestsPerDayPerProjectPerModel-FreeTier"}]}]}}"#, Quota, Some(19.0 * HOUR)),
        (429, "", r#"{"error":{"code":429,"message":"Resource has been exhausted (e.g. check quota).","status":"RESOURCE_EXHAUSTED"}}"#, Busy, None),
        (503, "", r#"{"error":{"code":503,"message":"The model is overloaded. Please try again later.","status":"UNAVAILABLE"}}"#, Busy, None),
        (500, "", "You have exhausted your capacity on this model. Your quota will reset after 2h7m23s.", Quota, Some(2.0 * HOUR + 7.0 * MINUTE + 23.0)),
        (0, "", "You have exhausted your capacity on this model. Your quota will reset after 32s.", Busy, Some(32.0)),
        (500, "", "You have exhausted your daily quota on this model.", Quota, None),
    ]);
}

#[test]
#[rustfmt::skip]
fn errors_of_compatible_providers_are_classified() {
    assert_rows(&[
        // openrouter.ai/docs/api/reference/errors-and-debugging
        (402, "", r#"{"error":{"code":402,"message":"Insufficient credits"}}"#, Quota, None),
        (402, "retry-after: 20", r#"{"error":{"code":402,"message":"Retry later","metadata":{"limit_source":"openrouter_in_flight_budget"}}}"#, Busy, Some(20.0)),
        (200, "", r#"{"error":{"code":502,"message":"Provider returned error"},"choices":[{"finish_reason":"error"}]}"#, Busy, None),
        (0, "", r#"{"code":502,"message":"Provider returned error"}"#, Busy, None),
        (408, "", r#"{"error":{"code":408,"message":"Your request timed out"}}"#, Busy, None),
        (429, "", r#"{"error":{"code":429,"message":"Rate limit exceeded: free-models-per-day.","metadata":{"headers":{"X-RateLimit-Remaining":"0","X-RateLimit-Reset":"1791417600000"}}}}"#, Quota, Some(12.0 * HOUR)),
        // Groq: continuedev/continue#10920, and console.groq.com/docs/errors
        (429, "", r#"{"error":{"message":"Rate limit reached for model `llama` on tokens per day (TPD): Limit 100000, Used 97050, Requested 3619. Please try again in 9m38.5s.","type":"tokens","code":"rate_limit_exceeded"}}"#, Quota, Some(578.5)),
        (498, "", r#"{"error":{"message":"Flex tier capacity exceeded","code":"capacity_exceeded"}}"#, Busy, None),
        // api-docs.deepseek.com/quick_start/error_codes
        (402, "", r#"{"error":{"message":"Insufficient Balance","type":"unknown_error","code":"invalid_request_error"}}"#, Quota, None),
        // xAI responses that users have published.
        (403, "", r#"{"code":"permission-denied","error":"Your team has either used all available credits or reached its monthly spending limit."}"#, Quota, None),
        (429, "", r#"{"code":"Some resource has been exhausted","error":"Your team has either used all available credits or reached its monthly spending limit."}"#, Quota, None),
        (400, "", r#"{"code":"Client specified an invalid argument","error":"Incorrect API key provided: xa***1."}"#, Authentication, None),
        // ollama/ollama, server/routes.go and server/sched.go
        (404, "", r#"{"error":"model 'm' not found"}"#, Permanent, None),
        (503, "", r#"{"error":"server busy, please try again.  maximum pending requests exceeded"}"#, Busy, None),
        // RFC 9110, section 10.2.3
        (429, "retry-after: 10800", "<html>Too Many Requests</html>", Busy, Some(3.0 * HOUR)),
        (503, "retry-after: Wed, 07 Oct 2026 12:02:00 GMT", "", Busy, Some(2.0 * MINUTE)),
        (503, "retry-after: Wed, 07 Oct 2026 11:00:00 GMT", "", Busy, Some(0.0)),
    ]);
}

#[test]
#[rustfmt::skip]
fn client_messages_are_classified() {
    assert_rows(&[
        // openai/codex, codex-rs/protocol/src/error.rs. Its times are local.
        (0, "", "Selected model is at capacity. Please try a different model.", Busy, None),
        (0, "", "Your workspace is out of credits. Add credits to continue.", Quota, None),
        (0, "", "You hit your spend cap set in your workspace. Increase your spend cap to continue.", Quota, None),
        (0, "", "Quota exceeded. Check your plan and billing details.", Quota, None),
        (0, "", "To use Codex with your ChatGPT plan, upgrade to Plus: https://chatgpt.com/explore/plus.", Quota, None),
        (0, "", "You've hit your usage limit. Try again later.", Quota, None),
        (0, "", "You've hit your usage limit. Try again at 3:05 PM.", Quota, Some(7.0 * HOUR + 5.0 * MINUTE)),
        (0, "", "You've hit your usage limit. To get more access now, send a request to your admin or try again at Oct 9th, 2026 12:00 AM.", Quota, Some(40.0 * HOUR)),
        (0, "", "You've hit your usage limit. Try again in 4 days 2 hours 1 minute.", Quota, Some(4.0 * DAY + 2.0 * HOUR + MINUTE)),
        (0, "", "You've hit your usage limit. Try again in 2h 5m.", Quota, Some(2.0 * HOUR + 5.0 * MINUTE)),
        (0, "", "We're currently experiencing high demand, which may cause temporary errors.", Busy, None),
        (0, "", "stream disconnected before completion: error sending request", Busy, None),
        (0, "", "exceeded retry limit, last status: 429 Too Many Requests", Busy, None),
        (0, "", "unexpected status 401 Unauthorized: Missing bearer", Authentication, None),
        (0, "", "Missing environment variable: `OPENAI_API_KEY`.", Authentication, None),
        // Claude Code: anthropics/claude-code#81975, #12789 and #80062, and code.claude.com/docs/en/errors
        (429, "", "You've hit your session limit · resets 3am (Europe/Paris)", Quota, Some(13.0 * HOUR)),
        (429, "", "You've hit your session limit · resets 10:30pm (Europe/Berlin)", Quota, Some(8.5 * HOUR)),
        (0, "", "Weekly limit reached · resets 10am (Asia/Seoul) · /upgrade to Max", Quota, Some(13.0 * HOUR)),
        (429, "", "You've hit your weekly limit · resets Oct 9, 12pm (UTC)", Quota, Some(2.0 * DAY)),
        (0, "", "You’ve hit your limit for Claude messages. Limits will reset at 9:30 AM.", Quota, Some(1.5 * HOUR)),
        (429, "", "API Error: Server is temporarily limiting requests (not your usage limit)", Busy, None),
        (0, "", r#"API Error: 529 {"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}"#, Busy, None),
        (0, "", "Not logged in · Please run /login", Authentication, None),
        // ACP agents prefix the provider's message.
        (0, "", "Internal error: Incorrect API key provided", Authentication, None),
    ]);
}

#[test]
#[rustfmt::skip]
fn status_overrides_wording_and_invalid_times_are_ignored() {
    assert_rows(&[
        (404, "", "the model is unavailable", Permanent, None),
        (503, "", "the quota service is unreachable", Busy, None),
        (401, "retry-after: 5", "rate limit", Authentication, None),
        (429, "retry-after: -5", "", Busy, None),
        (429, "retry-after: 99999999999999999999999", "", Busy, None),
        (429, "retry-after: soon", "", Busy, None),
        (0, "", "usage limit, resets 3am (Mars/Olympus)", Quota, None),
        (0, "", "usage limit, resets 27:90", Quota, None),
        (0, "", "usage limit, resets 3 times", Quota, None),
        (0, "", "usage limit, try again in 0s", Quota, None),
        (0, "", "usage limit, try again at Oct 1st, 2026 1:00 PM", Quota, None),
        // The time has just passed, so the reset is imminent.
        (0, "", "usage limit, try again at 7:59 AM", Quota, Some(MINUTE)),
        (0, "", "usage limit, resets Jan 1, 12pm (UTC)", Quota, Some(86.0 * DAY)),
        (0, "", "{", Permanent, None),
    ]);
}

#[test]
#[rustfmt::skip]
fn context_errors_state_the_context_window() {
    for (status, body, expected) in [
        // Anthropic
        (400, "prompt is too long: 214850 tokens > 200000 maximum", Some(200_000)),
        (400, "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000", Some(200_000)),
        // OpenAI
        (400, r#"{"error":{"message":"This model's maximum context length is 8192 tokens. However, your messages resulted in 8545 tokens.","code":"context_length_exceeded"}}"#, Some(8192)),
        (200, r#"{"type":"error","code":"context_length_exceeded","message":"Your input exceeds the context window of this model."}"#, None),
        (429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 342389.", Some(30_000)),
        // Gemini, OpenRouter, xAI, Groq, llama.cpp, Codex and Claude Code
        (400, "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).", Some(1_048_575)),
        (400, "This endpoint's maximum context length is 131072 tokens. However, you requested about 140000 tokens.", Some(131_072)),
        (400, "This model's maximum prompt length is 131072 but the request contains 537812 tokens.", Some(131_072)),
        (400, "Please reduce the length of the messages or completion.", None),
        (413, "Request too large for model `llama` on tokens per minute (TPM): Limit 6000, Requested 12328", Some(6000)),
        (400, "the request exceeds the available context size, try increasing it", None),
        (0, "Codex ran out of room in the model's context window.", None),
        (0, "Prompt is too long", None),
    ] {
        let error = classify(status, "", body);
        assert_eq!((error.category, error.context_window), (ContextTooLong, expected), "{body}");
    }
}

#[test]
#[rustfmt::skip]
fn unsupported_field_errors_name_the_field() {
    for (body, expected) in [
        // Groq: janhq/jan#8136
        ("'messages.2' : for 'role:assistant' the following must be satisfied[('messages.2' : property 'reasoning_content' is unsupported)]", Some("reasoning_content")),
        // OpenAI
        (r#"{"error":{"message":"Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.","param":"max_tokens","code":"unsupported_parameter"}}"#, Some("max_tokens")),
        ("Unknown parameter: 'input[1].status'.", Some("status")),
        ("Unrecognized request argument supplied: reasoning", Some("reasoning")),
        ("Invalid schema for response_format 'report': 'allOf' is not permitted.", Some("response_format")),
        // Anthropic, Gemini, xAI and DeepSeek
        ("tools.0.custom.examples: Extra inputs are not permitted", Some("examples")),
        ("output_config.format.schema: For 'integer' type, property 'minimum' is not supported", Some("minimum")),
        (r#"Invalid JSON payload received. Unknown name "const" at 'tools[0]': Cannot find field."#, Some("const")),
        ("Argument not supported on this model: stop", Some("stop")),
        ("Model grok-4 does not support parameter reasoningEffort.", Some("reasoningEffort")),
        ("This response_format type is unavailable now", Some("response_format")),
        ("unknown field", None),
    ] {
        let error = classify(400, "", body);
        assert_eq!((error.category, error.field.as_deref()), (UnsupportedField, expected), "{body}");
    }
}

#[test]
#[rustfmt::skip]
fn message_is_the_innermost_cause() {
    for (body, expected_category, expected_message) in [
        // OpenRouter: LibreChat-AI/agents#37
        (r#"{"error":{"message":"Provider returned error","code":400,"metadata":{"raw":"{\"error\":{\"code\":400,\"message\":\"Function call is missing a thought_signature.\",\"status\":\"INVALID_ARGUMENT\"}}\n","provider_name":"Google"}}}"#, Permanent, "Google: Function call is missing a thought_signature. [INVALID_ARGUMENT]"),
        (r#"{"error":{"message":"Provider returned error","code":400,"metadata":{"raw":{"error":{"message":"prompt is too long"}}}}}"#, ContextTooLong, "prompt is too long"),
        (r#"{"error":{"message":"Provider returned error","code":429,"metadata":{"raw":"m is temporarily rate-limited upstream."}}}"#, Busy, "m is temporarily rate-limited upstream."),
        (r#"API Error: 400 {"type":"error","error":{"type":"invalid_request_error","message":"No."}} (id 1)"#, Permanent, "API Error: 400 No. (id 1) [invalid_request_error]"),
        (r#"expected {"id": 1}"#, Permanent, r#"expected {"id": 1}"#),
    ] {
        let error = classify(0, "", body);
        assert_eq!((error.category, error.message.as_str()), (expected_category, expected_message));
    }
}

#[test]
fn separately_reported_reset_time_replaces_time_in_message() {
    let resets_at = Timestamp::now() + Duration::from_secs(90);
    let error = ApiError::from_message(Some(429), "You've hit your limit · resets 3am (UTC)");
    assert_eq!(error.with_reset_time(resets_at).resets_at, Some(resets_at));
}
