//! Parses the error bodies of all providers into one form.

use std::sync::LazyLock;

use indexmap::IndexSet;
use regex::Regex;
use serde_json::Value;

use super::compile_any_of;
use crate::agent::json::as_elements;
use crate::text;

const MAX_LISTED_CODES: usize = 4;
/// The number of nested errors that are parsed. Each gateway wraps the error of the next server.
const MAX_NESTING_DEPTH: usize = 4;

static HTTP_STATUS: LazyLock<Regex> = LazyLock::new(|| {
    compile_any_of(&[r"(?:status(?: code)?|HTTP|API Error|Error code):? ([45][0-9]{2})\b"])
});

/// Each alternative captures the path of the field.
static FIELD_PATH: LazyLock<Regex> = LazyLock::new(|| {
    compile_any_of(&[
        r"property '([^']+)' is (?:unsupported|not supported)",
        r#"(?:unknown|unsupported) (?:parameter|field|name|value):? ["'`]([^"'`]+)"#,
        r"(?:argument supplied|argument not supported(?: on this model)?): (\S+)",
        r"does not support parameter (\S+)",
        r"(\S+): extra inputs are not permitted",
        r"(response_format)",
    ])
});

/// Each alternative captures the limit in tokens.
static CONTEXT_WINDOW: LazyLock<Regex> = LazyLock::new(|| {
    compile_any_of(&[
        r"> ([0-9]+)",
        r"maximum (?:context|prompt) length is ([0-9]+)",
        r"(?:tokens allowed|context size) \(([0-9]+)",
        r"limit (?:of )?([0-9]+)",
    ])
});

/// The contents of an error response or of a client's error message.
#[derive(Default)]
pub(super) struct ErrorBody {
    /// The innermost error's message.
    pub message: String,
    /// The symbolic codes, such as `insufficient_quota`.
    pub codes: IndexSet<String>,
    pub http_status: Option<u16>,
    /// The `param` of an OpenAI error.
    parameter: Option<String>,
    /// The `retryDelay` of a Gemini error, such as `37s`.
    pub retry_delay: Option<String>,
    /// A reset time in seconds or milliseconds since the Unix epoch.
    pub reset_epoch: Option<String>,
}

impl ErrorBody {
    /// Parses `text`, which is JSON, plain text, or plain text around JSON.
    pub(super) fn parse(text: &str) -> Self {
        let mut body = Self::default();
        body.message = body.read_text(text, MAX_NESTING_DEPTH);
        if body.http_status.is_none() {
            body.http_status =
                find_capture(&HTTP_STATUS, &body.message).and_then(|status| status.parse().ok());
        }
        body
    }

    /// Returns the message, followed by the codes in brackets.
    pub(super) fn format_message(&self) -> String {
        if self.codes.is_empty() {
            return self.message.clone();
        }
        let codes = text::format_list(&self.codes, MAX_LISTED_CODES);
        format!("{} [{codes}]", self.message)
    }

    /// Returns the last path segment of the field that the error names.
    pub(super) fn find_field(&self) -> Option<String> {
        let path = self
            .parameter
            .as_deref()
            .or_else(|| find_capture(&FIELD_PATH, &self.message))?;
        let name = path.trim_end_matches(['.', ',']).rsplit('.').next()?;
        Some(name.to_owned())
    }

    /// Returns the token limit that the message states.
    pub(super) fn find_context_window(&self) -> Option<u64> {
        find_capture(&CONTEXT_WINDOW, &self.message)?.parse().ok()
    }

    /// Returns `text` with a JSON error in it replaced by that error's message.
    fn read_text(&mut self, text: &str, remaining_depth: usize) -> String {
        let Some(start) = text.find('{').filter(|_| remaining_depth > 0) else {
            return text.to_owned();
        };
        let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<Value>();
        if let Some(Ok(json)) = values.next()
            && let Some(message) = self.read_json(&json, remaining_depth - 1)
        {
            let (prefix, suffix) = (&text[..start], &text[start + values.byte_offset()..]);
            // Gemini wraps the error of a streaming request in an array.
            if prefix.trim() == "[" {
                return message;
            }
            return format!("{prefix}{message}{}", suffix.trim_end());
        }
        text.to_owned()
    }

    /// Records the fields of the error in `json`, and returns its message if it has one.
    fn read_json(&mut self, json: &Value, remaining_depth: usize) -> Option<String> {
        // A `response.failed` event has the error in its response. For xAI and Ollama, `error` is
        // the message itself.
        let error = [&json["response"]["error"], &json["error"]]
            .into_iter()
            .find(|error| error.is_object())
            .unwrap_or(json);
        self.read_codes(error);
        let metadata = &error["metadata"];
        for epoch in [
            &error["resets_at"],
            &metadata["headers"]["X-RateLimit-Reset"],
        ] {
            if !epoch.is_null() {
                self.reset_epoch = Some(format_value(epoch));
            }
        }
        if let Some(parameter) = error["param"].as_str().filter(|name| !name.is_empty()) {
            self.parameter = Some(parameter.to_owned());
        }
        // OpenRouter's own message is only "Provider returned error".
        let raw_error = format_value(&metadata["raw"]);
        if !raw_error.is_empty() {
            let cause = self.read_text(&raw_error, remaining_depth);
            return Some(match metadata["provider_name"].as_str() {
                Some(provider) => format!("{provider}: {cause}"),
                None => cause,
            });
        }
        let message = ["message", "error", "detail"]
            .into_iter()
            .find_map(|key| error[key].as_str())?;
        Some(self.read_text(message, remaining_depth))
    }

    fn read_codes(&mut self, error: &Value) {
        let mut codes = vec![
            &error["code"],
            &error["type"],
            &error["status"],
            &error["details"]["error_code"],
            &error["metadata"]["limit_source"],
        ];
        for detail in as_elements(&error["details"]) {
            codes.push(&detail["reason"]);
            for violation in as_elements(&detail["violations"]) {
                codes.push(&violation["quotaId"]);
            }
            if let Some(delay) = detail["retryDelay"].as_str() {
                self.retry_delay = Some(delay.to_owned());
            }
        }
        for code in codes.into_iter().map(format_value) {
            match code.parse::<u16>() {
                Ok(status @ 400..600) => {
                    self.http_status.get_or_insert(status);
                }
                // xAI's `code` is a sentence.
                _ if code.is_empty() || code == "error" || code.contains(' ') => {}
                _ => {
                    self.codes.insert(code);
                }
            }
        }
    }
}

/// Returns a string itself, an empty string for null, and the JSON form of any other `value`.
fn format_value(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        _ => value.to_string(),
    }
}

/// Returns the first capture group that participates in the first match of `pattern` in `text`.
fn find_capture<'a>(pattern: &Regex, text: &'a str) -> Option<&'a str> {
    let group = pattern.captures(text)?.iter().skip(1).flatten().next()?;
    Some(group.as_str())
}
