//! Extracts the report from an agent's reply and validates it.
//!
//! The error messages in this file are sent back to the agent so that it can correct its report.

use std::fmt;

use serde_json::{Deserializer, Value};

use super::revision::expand_submission;
use super::{EDITS_FIELD, Report, RevisionBase};
use crate::document::json::{Precision, check_depth, check_numbers, count_nodes};
use crate::document::json_text::decode_json_text;
use crate::{limits, text};

/// The maximum number of violations reported for one value.
const MAX_VIOLATIONS: usize = 50;
/// The maximum length at which an invalid value is quoted in a message.
const MAX_QUOTED_VALUE_CHARS: usize = 80;
const CODE_FENCE: &str = "```";
const QUOTED_REPORT_ERROR: &str = "the reply holds no report: a JSON object in the middle of a \
    sentence is a quotation. End the reply with the report, or put it in a code fence";

/// A value's failure to satisfy one JSON Schema constraint.
pub(in crate::artifact) struct SchemaViolation {
    /// The dot-separated path of the invalid value. Empty for an unnamed root or an invalid schema.
    pub path: String,
    pub message: String,
}

impl fmt::Display for SchemaViolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.is_empty() {
            write!(f, "{}: ", self.path)?;
        }
        f.write_str(&self.message)
    }
}

/// Extracts the report from `reply`, and validates its `data` against `data_schema`.
///
/// # Errors
///
/// Returns one message for each problem, addressed to the agent.
pub fn parse_report(reply: &str, data_schema: Option<&Value>) -> Result<Report, Vec<String>> {
    parse_submission(reply, data_schema, None)
}

/// Like [`parse_report`], but `reply` may also have edits to `base`, the step's previous version.
/// The whole report that results from them is validated and returned.
pub(crate) fn parse_submission(
    reply: &str,
    data_schema: Option<&Value>,
    base: Option<&RevisionBase>,
) -> Result<Report, Vec<String>> {
    check_size(reply.len())?;
    let (mut json, source_text) = find_report_json(reply).map_err(|message| vec![message])?;
    check_numbers(source_text, Precision::Value).map_err(|error| vec![error.to_string()])?;
    let report_schema = Report::schema();
    decode_json_text(&mut json, &report_schema);
    if let (Some(data), Some(schema)) = (json.get_mut("data"), data_schema) {
        decode_json_text(data, schema);
    }
    remove_null_fields(&mut json);
    if json.get(EDITS_FIELD).is_some() {
        json = expand_submission(json, base)?;
        remove_null_fields(&mut json);
        check_size(json.to_string().len())?;
    }
    check_report_is_storable(&json).map_err(|message| vec![message])?;

    let mut errors = list_schema_errors(&report_schema, &json, "");
    let data = json.get("data").cloned();
    let report = serde_json::from_value::<Report>(json);
    if let Some(schema) = data_schema {
        match data {
            Some(data) => errors.extend(list_schema_errors(schema, &data, "data")),
            // An agent that is waiting for an answer has no result yet.
            None if report.as_ref().is_ok_and(Report::awaits_answer) => {}
            None => errors.push("`data` is missing, and this step's schema requires it".to_owned()),
        }
    }
    if !errors.is_empty() {
        return Err(errors);
    }
    report
        .map(Report::normalize)
        .map_err(|error| vec![error.to_string()])
}

fn check_size(byte_count: usize) -> Result<(), Vec<String>> {
    if byte_count > limits::MAX_REPORT_BYTES {
        let limit = limits::format_size(limits::MAX_REPORT_BYTES);
        return Err(vec![format!("the report is over the limit of {limit}")]);
    }
    Ok(())
}

/// Fails if the report `json` could not be stored and read back unchanged.
fn check_report_is_storable(json: &Value) -> Result<(), String> {
    check_depth(&json["data"]).map_err(|error| format!("data: {error}"))?;
    if count_nodes(json) > limits::MAX_REPORT_VALUES {
        let limit = text::format_thousands(limits::MAX_REPORT_VALUES as u64);
        return Err(format!("the report has more than {limit} values and keys"));
    }
    // The schema reports an empty summary.
    match json["summary"].as_str() {
        Some(summary) if !summary.is_empty() && summary.trim().is_empty() => {
            Err("summary: it has only whitespace".to_owned())
        }
        _ => Ok(()),
    }
}

/// Validates `value` against `schema`, and returns a "path: message" line for each violation. Each
/// path starts with `root_name`.
pub(crate) fn list_schema_errors(schema: &Value, value: &Value, root_name: &str) -> Vec<String> {
    find_schema_violations(schema, value, root_name)
        .iter()
        .map(ToString::to_string)
        .collect()
}

/// Validates `value` against `schema`. The path of each violation starts with `root_name`.
pub(in crate::artifact) fn find_schema_violations(
    schema: &Value,
    value: &Value,
    root_name: &str,
) -> Vec<SchemaViolation> {
    let validator = match jsonschema::validator_for(schema) {
        Ok(validator) => validator,
        Err(error) => {
            return vec![SchemaViolation {
                path: String::new(),
                message: format!("the schema is not valid: {error}"),
            }];
        }
    };
    let mut violations = Vec::new();
    for error in validator.iter_errors(value).take(MAX_VIOLATIONS) {
        let pointer = format!("{root_name}{}", error.instance_path());
        let excerpt = text::truncate_line(&error.instance().to_string(), MAX_QUOTED_VALUE_CHARS);
        violations.push(SchemaViolation {
            path: pointer.trim_start_matches('/').replace('/', "."),
            message: error.masked_with(excerpt).to_string(),
        });
    }
    violations
}

/// Returns the last top-level JSON object in `reply` that has the keys of a report, with its text.
/// Those are `status`, and `summary` or `edits`.
///
/// It takes the last because an agent may quote an example or a draft first, and only top-level
/// objects because a report's `data` may have its own `status`.
fn find_report_json(reply: &str) -> Result<(Value, &str), String> {
    let mut result = Err("the reply holds no JSON object with `status` and `summary`".to_owned());
    let mut position = 0;
    let mut follows_malformed_report = false;
    while let Some(offset) = reply[position..].find('{') {
        let start = position + offset;
        let remainder = &reply[start..];
        let mut values = Deserializer::from_str(remainder).into_iter::<Value>();
        match values.next() {
            Some(Ok(object)) => {
                let has_key = |key| object.get(key).is_some();
                let key_count = usize::from(has_key("status"))
                    + usize::from(has_key("summary") || has_key(EDITS_FIELD));
                // After a malformed report, an object that does not start a line is assumed to be
                // nested in it.
                let is_top_level = !follows_malformed_report || reply[..start].ends_with('\n');
                position = start + values.byte_offset();
                // An object with only one of the keys is a fallback, for a precise schema error.
                if is_top_level && (key_count == 2 || (key_count == 1 && result.is_err())) {
                    // A quotation also supersedes any earlier draft, which it may be correcting.
                    result = if is_inside_prose(&reply[..start], &reply[position..]) {
                        Err(QUOTED_REPORT_ERROR.to_owned())
                    } else {
                        Ok((object, &reply[start..position]))
                    };
                }
            }
            Some(Err(error)) => {
                let consumed = slice_before_error(remainder, &error);
                // A malformed report supersedes any earlier draft.
                let quoted_keys = ["\"status\"", "\"summary\"", "\"edits\""];
                if quoted_keys.iter().any(|key| consumed.contains(key)) {
                    result = Err(format!("the report is not valid JSON: {error}"));
                    follows_malformed_report = true;
                }
                position = start + consumed.len().max(1);
            }
            None => break,
        }
    }
    result
}

/// Returns whether the last JSON object in `reply` that has the keys of a report is only quoted in a
/// sentence.
pub(crate) fn is_report_quoted(reply: &str) -> bool {
    find_report_json(reply).is_err_and(|message| message == QUOTED_REPORT_ERROR)
}

/// Returns whether the object between `before` and `after` is part of a sentence. It is not if it
/// ends the reply, has its lines to itself, or is in a code fence.
fn is_inside_prose(before: &str, after: &str) -> bool {
    let is_padding = |c: char| c != '\n' && (c.is_whitespace() || c == '\u{feff}');
    let before = before.trim_end_matches(is_padding);
    let after = after.trim_start_matches(is_padding);
    let ends_reply = after.chars().all(|c| c.is_whitespace() || c == '`');
    let has_own_lines = (before.is_empty() || before.ends_with('\n')) && after.starts_with('\n');
    let is_fenced = before
        .trim_end()
        .trim_end_matches("json")
        .ends_with(CODE_FENCE)
        && after.trim_start().starts_with(CODE_FENCE);
    !(ends_reply || has_own_lines || is_fenced)
}

/// Returns the part of `input` that precedes the line and column of `error`.
fn slice_before_error<'a>(input: &'a str, error: &serde_json::Error) -> &'a str {
    let preceding_lines = input
        .split_inclusive('\n')
        .take(error.line().saturating_sub(1));
    let line_start: usize = preceding_lines.map(str::len).sum();
    &input[..input.floor_char_boundary(line_start + error.column().saturating_sub(1))]
}

/// Removes the `null` fields of `object` and of its `questions`. Models often write `null` instead
/// of omitting an optional field.
fn remove_null_fields(object: &mut Value) {
    let Some(fields) = object.as_object_mut() else {
        return;
    };
    fields.retain(|_, value| !value.is_null());
    if let Some(Value::Array(questions)) = fields.get_mut("questions") {
        for question in questions {
            remove_null_fields(question);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const VALID_REPORT: &str =
        r#"{"status": "COMPLETE", "summary": "Done {with} \"braces\".", "next": null}"#;

    #[test]
    fn report_is_extracted_from_surrounding_text() {
        for reply in [
            VALID_REPORT.to_owned(),
            format!("\u{feff}{VALID_REPORT}\r\n"),
            format!("Here it is: ```json {VALID_REPORT}``` Anything else?"),
            format!("Here it is:\n```json\n{VALID_REPORT}\n```\nAnything else?"),
            format!(
                "I wrote `fn main() {{ }}` and {{\"a\": 1}}, 中文 {{.\n{VALID_REPORT}\n\
                 The API says {{\"status\": 200}}"
            ),
            format!(
                "Draft: {{\"status\": \"PARTIAL\", \"summary\": \"x\"}}\nFinal: {VALID_REPORT}"
            ),
        ] {
            let report = parse_report(&reply, None).unwrap();
            assert_eq!(report.summary, "Done {with} \"braces\".", "{reply}");
        }
    }

    #[test]
    fn object_inside_sentence_is_not_report() {
        for reply in [
            format!("I would send {VALID_REPORT} but it failed."),
            format!("I would send `{VALID_REPORT}`."),
            format!("I would send {VALID_REPORT}\nBut it failed."),
            format!("{VALID_REPORT} is what I would send."),
            format!("{VALID_REPORT}\nNo, {VALID_REPORT} is wrong."),
        ] {
            let errors = parse_report(&reply, None).unwrap_err();
            assert_eq!(errors, [QUOTED_REPORT_ERROR], "{reply}");
        }
    }

    #[test]
    fn malformed_report_is_not_replaced_by_draft_or_nested_object() {
        let truncated = format!(
            r#"{VALID_REPORT} {{"status": "BLOCKED", "data": {VALID_REPORT}, "summary": "cut he"#
        );
        let unescaped =
            format!(r#"{{"status": "BLOCKED", "summary": "a "quote"", "data": {VALID_REPORT}}}"#);
        for reply in [truncated, unescaped] {
            let errors = parse_report(&reply, None).unwrap_err();
            assert!(errors[0].contains("not valid JSON"), "{reply}");
        }
    }

    #[test]
    fn every_schema_violation_is_reported_with_its_path() {
        let schema = json!({"properties": {"verdict": {"enum": ["PASS"]}}});
        let reply = r#"{"status": "DONE", "blocker": [], "data": {"verdict": "NOT PASS"}}"#;
        let errors = parse_report(reply, Some(&schema)).unwrap_err().join("\n");
        for expected in [
            "status: \"DONE\"",
            "\"summary\" is a required",
            "'blocker'",
            "data.verdict: \"NOT PASS\"",
        ] {
            assert!(errors.contains(expected), "{expected} in {errors}");
        }
    }

    #[test]
    fn only_blocked_report_may_omit_required_data() {
        let schema = json!({"type": "object"});
        assert!(parse_report(r#"{"status": "BLOCKED", "summary": "x"}"#, Some(&schema)).is_ok());
        assert!(parse_report(r#"{"status": "PARTIAL", "summary": "x"}"#, Some(&schema)).is_err());
    }
}
