//! Parses the JSON that JavaScript programs print and that `serde_json` rejects, so that one bad
//! value does not discard the event that contains it.

use indexmap::IndexMap;
use serde_json::Value;
use serde_json::value::RawValue;

/// Below this depth, a value that contains an unparsable one becomes null as a whole.
const MAX_RECOVERY_DEPTH: usize = 8;
const ESCAPE_LENGTH: usize = r"\u0000".len();

/// Parses `line` as a JSON object, or returns `None` if its syntax is invalid.
///
/// Invalid UTF-8 and unpaired surrogates become U+FFFD. A number that is out of range and a value
/// that is nested too deeply become null.
pub(super) fn parse_object(line: &[u8]) -> Option<Value> {
    if !line.trim_ascii_start().starts_with(b"{") {
        return None;
    }
    if let Ok(object) = serde_json::from_slice(line) {
        return Some(object);
    }
    let text = replace_unpaired_surrogates(&String::from_utf8_lossy(line));
    Some(recover_value(&text, 0)).filter(Value::is_object)
}

fn recover_value(text: &str, depth: usize) -> Value {
    if let Ok(value) = serde_json::from_str(text) {
        return value;
    }
    if depth == MAX_RECOVERY_DEPTH {
        return Value::Null;
    }
    // For a `RawValue`, only the syntax is checked.
    let recover_child = |child: &RawValue| recover_value(child.get(), depth + 1);
    if let Ok(fields) = serde_json::from_str::<IndexMap<String, &RawValue>>(text) {
        return fields
            .into_iter()
            .map(|(key, field)| (key, recover_child(field)))
            .collect();
    }
    match serde_json::from_str::<Vec<&RawValue>>(text) {
        Ok(elements) => elements.into_iter().map(recover_child).collect(),
        Err(_) => Value::Null,
    }
}

/// Replaces each escape of an unpaired surrogate in `json`. JavaScript prints one for a string that
/// was cut in the middle of an emoji.
fn replace_unpaired_surrogates(json: &str) -> String {
    let mut output = String::with_capacity(json.len());
    let mut rest = json;
    while let Some(index) = rest.find('\\') {
        output.push_str(&rest[..index]);
        rest = &rest[index..];
        let next_unit = rest.get(ESCAPE_LENGTH..).and_then(parse_unicode_escape);
        let (length, replacement) = match (parse_unicode_escape(rest), next_unit) {
            (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => (2 * ESCAPE_LENGTH, None),
            (Some(0xD800..0xE000), _) => (ESCAPE_LENGTH, Some("\u{fffd}")),
            _ if rest.starts_with(r"\\") => (2, None),
            _ => (1, None),
        };
        output.push_str(replacement.unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
    output + rest
}

/// Returns the UTF-16 code unit of the `\uXXXX` escape at the start of `text`.
fn parse_unicode_escape(text: &str) -> Option<u16> {
    u16::from_str_radix(text.strip_prefix(r"\u")?.get(..4)?, 16).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn unparsable_values_are_replaced_and_invalid_syntax_is_rejected() {
        assert_eq!(
            parse_object(br#"{"a": "\ud83d\ud83d\ude00\ude00 \\ud83d", "b": [1e999, 2]}"#),
            Some(json!({ "a": "\u{fffd}😀\u{fffd} \\ud83d", "b": [null, 2] }))
        );
        assert_eq!(
            parse_object(b"{\"a\": \"\xff\"}"),
            Some(json!({ "a": "\u{fffd}" }))
        );
        let nested = format!(r#"{{"a": {}{}, "b": 1}}"#, "[".repeat(500), "]".repeat(500));
        assert_eq!(parse_object(nested.as_bytes()).unwrap()["b"], 1);
        for line in [
            r#"{"a": "cut"#,
            r#"{"a": "\é"}"#,
            r#"{"a": "\ud8"#,
            "[1]",
            "text",
        ] {
            assert_eq!(parse_object(line.as_bytes()), None, "{line}");
        }
    }
}
