//! A minimal client of the mock, and a valid request for each protocol.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::model::{MockModelServer, Reply};

#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    Messages,
    Chat,
    Responses,
    Gemini,
}

pub struct Response {
    pub status: u16,
    pub headers: String,
    pub body: String,
}

impl Response {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

/// A mock that imitates one provider, and the API by which it is called.
pub struct Client {
    pub mock: MockModelServer,
    /// Additional request headers, each followed by CRLF.
    pub headers: &'static str,
    api: Api,
}

impl Client {
    pub fn start(provider: &str, api: Api, replies: Vec<Reply>) -> Self {
        let mock = MockModelServer::with_replies(replies);
        mock.set_provider(provider);
        Self {
            mock,
            headers: "anthropic-version: 2023-06-01\r\n",
            api,
        }
    }

    /// Sends `body`. For Gemini, its `model` and `stream` become part of the path.
    pub fn send_request(&self, body: &Value) -> Response {
        let mut body = body.clone();
        let path = match self.api {
            Api::Messages => "messages".to_owned(),
            Api::Chat => "chat/completions".to_owned(),
            Api::Responses => "responses".to_owned(),
            Api::Gemini => {
                let fields = body.as_object_mut().unwrap();
                let model = fields.remove("model").unwrap();
                let method = match fields.remove("stream") {
                    Some(_) => "streamGenerateContent?alt=sse",
                    None => "generateContent",
                };
                format!("models/{}:{method}", model.as_str().unwrap())
            }
        };
        let body = body.to_string();
        let request = format!(
            "POST /v1/{path} HTTP/1.0\r\n{}content-length: {}\r\n\r\n{body}",
            self.headers,
            body.len()
        );
        let mut stream = TcpStream::connect(self.mock.url().trim_start_matches("http://")).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let (headers, body) = response.split_once("\r\n\r\n").unwrap();
        Response {
            status: headers.split(' ').nth(1).unwrap().parse().unwrap(),
            headers: headers.to_owned(),
            body: body.to_owned(),
        }
    }

    /// Sends `body`, and returns the response's JSON.
    #[track_caller]
    pub fn assert_accepted(&self, body: &Value) -> Value {
        let response = self.send_request(body);
        assert_eq!(response.status, 200, "{}\nfor {body}", response.body);
        response.json()
    }

    /// Asserts that `body` gets an error that contains `expected`, and does not reach the script.
    #[track_caller]
    pub fn assert_rejected(&self, body: &Value, expected: &str) {
        let request_count = self.mock.requests().len();
        let response = self.send_request(body);
        assert!(
            (400..500).contains(&response.status) && response.body.contains(expected),
            "expected {expected:?}, got {} {}\nfor {body}",
            response.status,
            response.body
        );
        assert_eq!(
            (
                self.mock.take_rejections().len(),
                self.mock.requests().len()
            ),
            (1, request_count)
        );
    }
}

/// Returns `body` with `value` at the `/`-separated `path`. Null removes the key or the item, and
/// an index past the end of an array appends.
pub fn set_value(body: &Value, path: &str, value: Value) -> Value {
    let mut body = body.clone();
    let (key, rest) = path.split_once('/').unwrap_or((path, ""));
    let index = key.parse::<usize>().ok();
    let value = match (rest, index) {
        ("", _) => value,
        (_, Some(index)) => set_value(&body[index], rest, value),
        (_, None) => set_value(&body[key], rest, value),
    };
    match (index, &mut body) {
        (Some(index), Value::Array(items)) if value.is_null() => {
            items.remove(index);
        }
        (Some(index), Value::Array(items)) if index >= items.len() => items.push(value),
        (Some(index), _) => body[index] = value,
        (None, Value::Object(fields)) if value.is_null() => {
            fields.shift_remove(key);
        }
        (None, _) => body[key] = value,
    }
    body
}

pub fn build_schema() -> Value {
    json!({
        "type": "object",
        "properties": { "path": { "type": "string" } },
        "required": ["path"],
        "additionalProperties": false,
    })
}

/// Returns a valid request with one tool, whose conversation is a question, a call and its result.
#[rustfmt::skip]
pub fn build_request(api: Api, model: &str) -> Value {
    match api {
        Api::Messages => json!({
            "model": model,
            "max_tokens": 2000,
            "tools": [{ "name": "read", "input_schema": build_schema() }],
            "messages": [
                { "role": "user", "content": [{ "type": "text", "text": "Read." }] },
                { "role": "assistant", "content": [{ "type": "tool_use", "id": "a", "name": "read", "input": {} }] },
                { "role": "user", "content": [{ "type": "tool_result", "tool_use_id": "a", "content": "Text." }] },
            ],
        }),
        Api::Chat => json!({
            "model": model,
            "tools": [{ "type": "function", "function": { "name": "read", "parameters": build_schema() } }],
            "messages": [
                { "role": "user", "content": [{ "type": "text", "text": "Read." }] },
                { "role": "assistant", "tool_calls": [{ "id": "a", "type": "function", "function": { "name": "read", "arguments": "{}" } }] },
                { "role": "tool", "tool_call_id": "a", "content": "Text." },
            ],
        }),
        Api::Responses => json!({
            "model": model,
            "store": false,
            "tools": [{ "type": "function", "name": "read", "parameters": build_schema() }],
            "input": [
                { "role": "user", "content": [{ "type": "input_text", "text": "Read." }] },
                { "type": "function_call", "call_id": "a", "name": "read", "arguments": "{}" },
                { "type": "function_call_output", "call_id": "a", "output": "Text." },
            ],
        }),
        Api::Gemini => json!({
            "model": model,
            "tools": [{ "function_declarations": [{ "name": "read", "parametersJsonSchema": build_schema() }] }],
            "contents": [
                { "role": "user", "parts": [{ "text": "Read." }] },
                { "role": "model", "parts": [{ "functionCall": { "name": "read", "args": {} }, "thoughtSignature": "skip_thought_signature_validator" }] },
                { "role": "user", "parts": [{ "functionResponse": { "name": "read", "response": {} } }] },
            ],
        }),
    }
}
