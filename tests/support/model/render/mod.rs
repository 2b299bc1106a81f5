//! Serializes turns and errors in the wire format of each protocol.

mod anthropic;
mod chat;
mod gemini;
mod responses;

use serde_json::{Value, json};

use super::Exchange;
use super::billing::Bill;
use super::errors::{ErrorResponse, build_failure};
use super::provider::{Protocol, Provider};
use super::reply::{Failure, StopReason, Turn, split_in_half};

/// An HTTP response as `(status, headers, body)`.
pub type HttpResponse = (u16, Vec<(&'static str, String)>, String);

/// A turn in both forms of a protocol.
struct SerializedTurn {
    /// The non-streaming body.
    body: Value,
    /// The streaming events that carry the content.
    content_events: Vec<Value>,
    /// The streaming events that carry the stop reason and the usage.
    final_events: Vec<Value>,
}

/// Returns `turn` as a response, as server-sent events if the request asks for streaming.
pub fn render_turn(exchange: &Exchange, turn: &Turn, usage: Bill) -> HttpResponse {
    // console.groq.com/docs/tool-use: Groq validates the calls that a model generates.
    if exchange.provider == Provider::Groq && turn.stop_reason == StopReason::MalformedCall {
        let message = "Failed to call a function. Please adjust your prompt. See \
                       'failed_generation' for more details.";
        let error = ErrorResponse::new(400, message).with_code("tool_use_failed");
        return render_error(exchange, error);
    }
    let serialized = match exchange.protocol {
        Protocol::Anthropic => anthropic::serialize_turn(exchange, turn, usage),
        Protocol::Chat => chat::serialize_turn(exchange, turn, usage),
        Protocol::Responses => responses::serialize_turn(exchange, turn, usage),
        Protocol::Gemini => gemini::serialize_turn(exchange, turn, usage),
        Protocol::Bash => return (200, Vec::new(), build_bash_script(turn, usage)),
    };
    if !exchange.request.is_streaming() {
        let mut body = serialized.body.to_string();
        if turn.is_disconnected {
            body = split_in_half(&body)[0].to_owned();
        }
        return (200, build_headers("application/json"), body);
    }
    let mut stream = format_events(&serialized.content_events);
    if !turn.is_disconnected {
        stream += &format_events(&serialized.final_events);
        if exchange.protocol == Protocol::Chat {
            stream += "data: [DONE]\n\n";
        }
    }
    (200, build_headers("text/event-stream"), stream)
}

/// Returns `error` as a response of the provider of `exchange`.
pub fn render_error(exchange: &Exchange, error: ErrorResponse) -> HttpResponse {
    if exchange.protocol == Protocol::Bash {
        return render_bash_error(error.status, &error.message);
    }
    error.render_response(exchange.provider)
}

/// Returns an error in a form that the clients of all providers can parse.
pub fn render_generic_error(
    protocol: Protocol,
    status: u16,
    code: &str,
    message: &str,
) -> HttpResponse {
    let error_code = match protocol {
        Protocol::Bash => return render_bash_error(status, message),
        Protocol::Gemini => json!(status),
        _ => json!(code),
    };
    let error = json!({ "type": code, "code": error_code, "message": message });
    let mut headers = build_headers("application/json");
    headers.push(("retry-after", "1".to_owned()));
    let body = json!({ "type": "error", "error": error });
    (status, headers, body.to_string())
}

/// Returns a response with status 200 that reports a server failure. Without streaming, only
/// OpenRouter does so, and the other providers send the error's status.
pub fn render_stream_error(exchange: &Exchange) -> HttpResponse {
    let error = build_failure(exchange, Failure::Overloaded);
    let mut event = error.build_body(exchange.provider);
    if !exchange.request.is_streaming() {
        return match exchange.provider {
            Provider::OpenRouter => (200, build_headers("application/json"), event.to_string()),
            _ => render_error(exchange, error),
        };
    }
    if exchange.protocol == Protocol::Responses {
        event = responses::build_failed_event(exchange, &error.message);
    } else if exchange.provider == Provider::OpenRouter {
        event["choices"] =
            json!([{ "index": 0, "delta": { "content": "" }, "finish_reason": "error" }]);
    }
    let stream = format_events(&[event]);
    (200, build_headers("text/event-stream"), stream)
}

fn build_headers(content_type: &str) -> Vec<(&'static str, String)> {
    vec![("content-type", content_type.to_owned())]
}

fn format_events(events: &[Value]) -> String {
    let mut stream = String::new();
    for event in events {
        if let Some(event_type) = event["type"].as_str() {
            stream += &format!("event: {event_type}\n");
        }
        stream += &format!("data: {event}\n\n");
    }
    stream
}

fn render_bash_error(status: u16, message: &str) -> HttpResponse {
    // Exit code 75 (EX_TEMPFAIL) reports a temporary failure.
    let exit_code = if status == 401 { 1 } else { 75 };
    let script = format!("echo {} >&2; exit {exit_code}", shell_words::quote(message));
    (200, Vec::new(), script)
}

/// Returns a script that reports `usage`, executes the turn's calls through the agent's `act`
/// function, and prints the turn's text as the final reply if there are none.
fn build_bash_script(turn: &Turn, usage: Bill) -> String {
    let tokens =
        json!({ "input_tokens": usage.prompt_tokens(), "output_tokens": usage.output_tokens });
    let mut script = format!("echo '{}' >&2\n", json!({ "usage": tokens }));
    for call in &turn.calls {
        let input = call.parse_arguments().unwrap_or_default();
        script += &match input["command"].as_str() {
            Some(command) if call.name == "bash" => {
                format!("act bash -c {}\n", shell_words::quote(command))
            }
            _ => format!(
                "act flow tools {} {}\n",
                call.name,
                shell_words::quote(&call.arguments)
            ),
        };
    }
    if turn.calls.is_empty() {
        let text = turn.text.as_deref().unwrap_or_default();
        script += &format!("printf %s {}; exit\n", shell_words::quote(text));
    }
    script
}
