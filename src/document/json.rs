//! Parses JSON so that a value is either kept exactly and can be read back, or refused.
//!
//! A [`Value`] holds a number as a 64-bit integer or float, and `serde_json` silently rounds any
//! other number.

use std::ops::Range;

use indexmap::IndexMap;
use serde_json::value::RawValue;
use serde_json::{Number, Value};

use crate::{limits, text};

/// The maximum length at which a number is quoted in a message.
const MAX_QUOTED_NUMBER_CHARS: usize = 80;
/// The maximum recursion depth of [`parse_deep_json`].
const MAX_RECOVERED_DEPTH: usize = 256;

/// What a number must keep when it is parsed and printed again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Precision {
    /// Its mathematical value. For what is declared as a number, where `19.90` means `19.9`.
    Value,
    /// Also the trailing zero of what may be a version, such as `3.10`. For a user's text that has no
    /// declared type.
    Version,
}

/// The reason why a JSON text or value is refused.
#[derive(Debug, thiserror::Error)]
pub(crate) enum JsonError {
    #[error("invalid JSON: {0}")]
    Syntax(#[from] serde_json::Error),
    #[error(
        "the number {} would change to {parsed}; pass it as a string to keep its digits",
        text::truncate_line(written, MAX_QUOTED_NUMBER_CHARS)
    )]
    AlteredNumber { written: String, parsed: Number },
    #[error(
        "the number {written} would change to {parsed}, which is another version; pass it as a \
         string, write {parsed}, or declare the input with `type: number`"
    )]
    AlteredVersion { written: String, parsed: Number },
    #[error("the number {0} may have lost digits in transit; pass it as a string")]
    AmbiguousNumber(Number),
    #[error("the number {0} exceeds 64 bits and may have been rounded; pass it as a string")]
    UnverifiableNumber(Number),
    #[error(
        "its nesting depth exceeds the limit of {} levels",
        limits::MAX_VALUE_DEPTH
    )]
    TooDeep,
}

/// Parses `json`, ignoring a byte order mark. Fails if a number would lose `precision`, or if the
/// value is nested too deeply.
pub(crate) fn parse_json(json: &str, precision: Precision) -> Result<Value, JsonError> {
    let value = serde_json::from_str(json.trim_start_matches('\u{feff}'))?;
    check_depth(&value)?;
    check_numbers(json, precision)?;
    Ok(value)
}

/// Fails if `value` has more than [`limits::MAX_VALUE_DEPTH`] levels of arrays and objects.
pub(crate) fn check_depth(value: &Value) -> Result<(), JsonError> {
    let mut stack = vec![(value, 1)];
    while let Some((value, depth)) = stack.pop() {
        match value {
            Value::Array(_) | Value::Object(_) if depth > limits::MAX_VALUE_DEPTH => {
                return Err(JsonError::TooDeep);
            }
            _ => stack.extend(iterate_children(value).map(|child| (child, depth + 1))),
        }
    }
    Ok(())
}

/// Returns the number of values and object keys in `value`, including `value` itself.
pub(crate) fn count_nodes(value: &Value) -> usize {
    let key_count = value.as_object().map_or(0, serde_json::Map::len);
    1 + key_count + iterate_children(value).map(count_nodes).sum::<usize>()
}

/// Fails if `value`, whose source text is not available, has a float that may be a rounded integer.
pub(crate) fn check_parsed_numbers(value: &Value) -> Result<(), JsonError> {
    if let Value::Number(number) = value
        && number.is_f64()
        && let Some(float) = number.as_f64()
        && (float >= u64::MAX as f64 || float <= i64::MIN as f64)
    {
        return Err(JsonError::UnverifiableNumber(number.clone()));
    }
    iterate_children(value).try_for_each(check_parsed_numbers)
}

/// Fails if `value`, whose source text is not available, has a float with so many digits that it may
/// be the result of rounding.
pub(crate) fn check_float_digits(value: &Value) -> Result<(), JsonError> {
    if let Value::Number(number) = value
        && number.is_f64()
        && let Some((digits, _)) = normalize_decimal(&number.to_string())
        && digits.len() > f64::DIGITS as usize
    {
        return Err(JsonError::AmbiguousNumber(number.clone()));
    }
    iterate_children(value).try_for_each(check_float_digits)
}

fn iterate_children(value: &Value) -> impl Iterator<Item = &Value> {
    let items = value.as_array().into_iter().flatten();
    items.chain(value.as_object().into_iter().flat_map(|map| map.values()))
}

/// Fails if a number in the valid JSON text `json` would lose `precision`.
pub(crate) fn check_numbers(json: &str, precision: Precision) -> Result<(), JsonError> {
    for range in list_number_ranges(json) {
        if let Ok(parsed) = json[range.clone()].parse() {
            check_number(&json[range], &parsed, precision)?;
        }
    }
    Ok(())
}

/// Returns the valid JSON text `json` with quotes around each number whose value parsing would
/// change.
pub(crate) fn quote_inexact_numbers(json: &str) -> String {
    let mut quoted = String::with_capacity(json.len());
    let mut position = 0;
    for range in list_number_ranges(json) {
        let number = &json[range.clone()];
        if check_numbers(number, Precision::Value).is_err() {
            quoted.extend([&json[position..range.start], "\"", number, "\""]);
            position = range.end;
        }
    }
    quoted + &json[position..]
}

/// Fails if the JSON or YAML literal `written` has lost `precision` in `parsed`.
pub(super) fn check_number(
    written: &str,
    parsed: &Number,
    precision: Precision,
) -> Result<(), JsonError> {
    if !parsed.is_f64() {
        return Ok(());
    }
    let printed = parsed.to_string();
    let Some(decimal) = normalize_decimal(written) else {
        return Ok(());
    };
    let has_exponent = written.contains(['e', 'E']);
    let is_altered = match written.split_once('.') {
        _ if normalize_decimal(&printed) != Some(decimal) => true,
        _ if has_exponent => false,
        // An integer that exceeds 64 bits would be printed with an exponent.
        None => parsed.as_f64() != Some(0.0),
        Some(_) => false,
    };
    if is_altered {
        return Err(JsonError::AlteredNumber {
            written: written.to_owned(),
            parsed: parsed.clone(),
        });
    }
    if precision == Precision::Version && is_version_with_trailing_zero(written) {
        return Err(JsonError::AlteredVersion {
            written: written.to_owned(),
            parsed: parsed.clone(),
        });
    }
    Ok(())
}

/// Returns whether `literal` has the form of `3.10`: a major version from 1, and a minor version of
/// 10, 20 and so on up to 90.
fn is_version_with_trailing_zero(literal: &str) -> bool {
    let Some((major, minor)) = literal.split_once('.') else {
        return false;
    };
    matches!(major.as_bytes(), [b'1'..=b'9', ..]) && matches!(minor.as_bytes(), [b'1'..=b'9', b'0'])
}

/// Returns the significant digits of the decimal `literal`, and the power of ten of the last one.
/// Returns `None` for any other notation.
fn normalize_decimal(literal: &str) -> Option<(String, i128)> {
    let unsigned = literal.trim_start_matches(['+', '-']);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{integer}{fraction}");
    if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let significant = digits.trim_matches('0');
    if significant.is_empty() {
        return Some((String::new(), 0));
    }
    let trailing_zero_count = digits.len() - digits.trim_end_matches('0').len();
    let exponent = i128::from(exponent.parse::<i64>().unwrap_or(i64::MIN));
    let power = exponent - fraction.len() as i128 + trailing_zero_count as i128;
    Some((significant.to_owned(), power))
}

/// Returns the byte range of each number in the valid JSON text `json`.
fn list_number_ranges(json: &str) -> Vec<Range<usize>> {
    let bytes = json.as_bytes();
    let mut ranges = Vec::new();
    let mut is_in_string = false;
    let mut index = 0;
    while index < bytes.len() {
        let mut length = 1;
        match bytes[index] {
            b'"' => is_in_string = !is_in_string,
            b'\\' => length = 2,
            b'-' | b'0'..=b'9' if !is_in_string => {
                let is_number_byte = |byte: &&u8| b"0123456789+-.eE".contains(byte);
                length = bytes[index..].iter().take_while(is_number_byte).count();
                ranges.push(index..index + length);
            }
            _ => {}
        }
        index += length;
    }
    ranges
}

/// Parses `json` even if it exceeds the recursion limit of `serde_json`, as a value that an earlier
/// release stored may do.
pub(crate) fn parse_deep_json(json: &str) -> serde_json::Result<Value> {
    parse_levels(json, MAX_RECOVERED_DEPTH)
}

/// Parses up to `level_count` levels of `json` one at a time. A `RawValue` has no depth limit.
fn parse_levels(json: &str, level_count: usize) -> serde_json::Result<Value> {
    match json.as_bytes().first() {
        Some(b'[') if level_count > 0 => serde_json::from_str::<Vec<&RawValue>>(json)?
            .into_iter()
            .map(|item| parse_levels(item.get(), level_count - 1))
            .collect(),
        Some(b'{') if level_count > 0 => serde_json::from_str::<IndexMap<String, &RawValue>>(json)?
            .into_iter()
            .map(|(key, field)| Ok((key, parse_levels(field.get(), level_count - 1)?)))
            .collect(),
        _ => serde_json::from_str(json),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn number_is_refused_only_if_it_loses_the_required_precision() {
        // The literal, and whether it keeps its value and its digits.
        for (literal, keeps_value, keeps_digits) in [
            ("18446744073709551615", true, true),
            ("-9223372036854775808", true, true),
            ("-0", true, true),
            ("1.0", true, true),
            ("0.00001", true, true),
            ("6.02E23", true, true),
            ("0.50", true, true),
            ("2.00", true, true),
            ("1.250", true, true),
            ("-1.50", true, true),
            ("3.10", true, false),
            ("18446744073709551616", false, false),
            ("100000000000000000000", false, false),
            ("9007199254740993.0", false, false),
            ("0.12345678901234567891", false, false),
            ("1e-999", false, false),
        ] {
            let json = format!(r#"{{"a\" 1.10": [{literal}]}}"#);
            let is_accepted = |precision| parse_json(&json, precision).is_ok();
            assert_eq!(is_accepted(Precision::Value), keeps_value, "{literal}");
            assert_eq!(is_accepted(Precision::Version), keeps_digits, "{literal}");
        }
    }

    #[test]
    fn deep_json_is_parsed_beyond_the_recursion_limit() {
        let json = format!("{}1{}", r#"{"a":["#.repeat(70), "]}".repeat(70));
        assert_eq!(parse_deep_json(&json).unwrap().to_string(), json);
    }
}
