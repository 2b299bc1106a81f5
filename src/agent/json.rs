//! JSON helpers that several adapters share.

use serde_json::{Value, json};

/// Returns the text in `value`: a string itself, the `text` field of a content block, or the texts
/// of a list joined by newlines. Null gives an empty string, and any other value its JSON form.
pub(super) fn extract_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(blocks) => blocks
            .iter()
            .map(extract_text)
            .collect::<Vec<_>>()
            .join("\n"),
        _ => match value.get("text") {
            Some(text) => extract_text(text),
            None => value.to_string(),
        },
    }
}

/// Returns the elements of `value`, or an empty slice if it is not an array.
pub(super) fn as_elements(value: &Value) -> &[Value] {
    match value {
        Value::Array(elements) => elements,
        _ => &[],
    }
}

/// Returns `value` as an HTTP status, if it is a number in range.
pub(super) fn parse_http_status(value: &Value) -> Option<u16> {
    value.as_u64()?.try_into().ok()
}

/// Formats `value` as an inline TOML value. An array in `value` must not contain objects.
pub(super) fn to_inline_toml(value: &Value) -> String {
    let Value::Object(fields) = value else {
        // Strings, numbers and arrays have JSON's syntax, except that TOML requires escaping DEL.
        return value.to_string().replace('\u{7f}', "\\u007f");
    };
    let fields: Vec<String> = fields
        .iter()
        .map(|(key, field)| format!("{}={}", json!(key), to_inline_toml(field)))
        .collect();
    format!("{{{}}}", fields.join(","))
}
