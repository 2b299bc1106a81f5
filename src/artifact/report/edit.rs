//! One edit to the JSON form of a report.
//!
//! The doc comments on [`Edit`] are descriptions in a tool's schema, and the error messages are
//! sent back to the agent.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::document::json::{JsonError, Precision, parse_json};
use crate::{limits, text};

/// The `path` of a `replace` edit that specifies none.
const DEFAULT_PATH: &str = "body";
const MAX_QUOTED_CHARS: usize = 80;
const MAX_LISTED_PATHS: usize = 5;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Edit {
    /// The default is replace.
    #[serde(default)]
    op: Operation,
    /// Such as data/items/0/size or data/items/id=A/size. The default is body.
    #[serde(default)]
    path: String,
    /// For replace: text that occurs exactly once under path.
    #[serde(default)]
    old: String,
    /// For replace: the new text. For set and insert: the value, as JSON text.
    #[serde(default)]
    #[schemars(with = "String")]
    new: Value,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Operation {
    #[default]
    Replace,
    Set,
    Insert,
    Delete,
}

/// A reason why an edit does not apply exactly once.
#[derive(Debug, thiserror::Error)]
pub(super) enum EditError {
    #[error("`old` is missing or empty; to replace a whole value, use `op: \"set\"`")]
    MissingOld,
    #[error(
        "`old` is only for `op: \"replace\"`, because the other operations change a whole value"
    )]
    UnexpectedOld,
    #[error("`new` is missing")]
    MissingNew,
    #[error("`new` must be a string for `op: \"replace\"`")]
    NewIsNotText,
    #[error("`new` is refused: {0}")]
    InvalidNew(#[from] JsonError),
    #[error("`path` is missing")]
    MissingPath,
    #[error("`path` has more than {} segments", limits::MAX_VALUE_DEPTH)]
    PathTooDeep,
    #[error("`old` does not occur in `{path}`: {old:?}; {advice}")]
    TextNotFound {
        path: String,
        old: String,
        advice: String,
    },
    #[error(
        "`old` occurs {count} times, in {paths}: {old:?}; add surrounding text or narrow `path`"
    )]
    AmbiguousText {
        old: String,
        count: usize,
        paths: String,
    },
    #[error("`{parent}` has no key `{key}`; {suggestion}")]
    KeyNotFound {
        parent: String,
        key: String,
        suggestion: String,
    },
    #[error(
        "`{parent}` has {}, so `{segment}` selects none; use an index from 0, or KEY=VALUE",
        text::format_count(*length, "item")
    )]
    InvalidIndex {
        parent: String,
        segment: String,
        length: usize,
    },
    #[error("`{selector}` matches {count} items of `{parent}`, and must match exactly one")]
    AmbiguousItem {
        parent: String,
        selector: String,
        count: usize,
    },
    #[error("{0} (to add a key, use `op: \"insert\"`)")]
    SetOfNewKey(Box<EditError>),
    #[error("`{0}` is neither an object nor an array")]
    NotContainer(String),
    #[error("`{0}` already exists; use `op: \"set\"`, or append to an array with `{0}/-`")]
    AlreadyExists(String),
}

impl Edit {
    /// Applies the edit to `report`, which is unchanged on failure.
    pub(super) fn apply(&self, report: &mut Value) -> Result<(), EditError> {
        let path = self.path.trim_start_matches('/');
        if self.op == Operation::Replace {
            return self.replace_text(report, if path.is_empty() { DEFAULT_PATH } else { path });
        }
        if !self.old.is_empty() {
            return Err(EditError::UnexpectedOld);
        }
        if path.is_empty() {
            return Err(EditError::MissingPath);
        }
        let (parent_path, segment) = path.rsplit_once('/').unwrap_or(("", path));
        let key = unescape_segment(segment);
        match (find_value(report, parent_path)?, self.op) {
            (Value::Object(fields), Operation::Delete) => {
                if fields.shift_remove(&key).is_none() {
                    return Err(build_key_error(fields.keys(), parent_path, key));
                }
            }
            (Value::Object(fields), Operation::Insert)
                if fields.get(&key).is_some_and(|field| !field.is_null()) =>
            {
                return Err(EditError::AlreadyExists(path.to_owned()));
            }
            // A misspelled key must not be added while the intended one keeps its value.
            (Value::Object(fields), Operation::Set) if !fields.contains_key(&key) => {
                let cause = build_key_error(fields.keys(), parent_path, key);
                return Err(EditError::SetOfNewKey(Box::new(cause)));
            }
            (Value::Object(fields), _) => {
                let value = self.parse_new_value(fields.get(&key))?;
                fields.insert(key, value);
            }
            (Value::Array(items), Operation::Delete) => {
                items.remove(find_index(items, parent_path, &key)?);
            }
            (Value::Array(items), _) if key == "-" || key == items.len().to_string() => {
                items.push(self.parse_new_value(items.last())?);
            }
            (Value::Array(items), operation) => {
                let index = find_index(items, parent_path, &key)?;
                let value = self.parse_new_value(items.get(index))?;
                if operation == Operation::Insert {
                    items.insert(index, value);
                } else {
                    items[index] = value;
                }
            }
            _ => return Err(EditError::NotContainer(parent_path.to_owned())),
        }
        Ok(())
    }

    /// Replaces the only occurrence of `old` in the strings at or under `path`.
    fn replace_text(&self, report: &mut Value, path: &str) -> Result<(), EditError> {
        if self.old.is_empty() {
            return Err(EditError::MissingOld);
        }
        let target = find_value(report, path)?;
        let is_scalar = matches!(target, Value::Number(_) | Value::Bool(_) | Value::Null);
        if is_scalar && serde_json::from_str::<Value>(&self.old).is_ok_and(|old| old == *target) {
            *target = self.parse_new_value(None)?;
            return Ok(());
        }
        let new_text = match &self.new {
            Value::String(new_text) => new_text,
            Value::Null => return Err(EditError::MissingNew),
            _ => return Err(EditError::NewIsNotText),
        };

        let mut matches = Vec::new();
        collect_matches(target, path, &self.old, &mut matches);
        let count = matches.iter().map(|found| found.count).sum();
        if let ([found], 1) = (matches.as_mut_slice(), count) {
            *found.text = found.text.replacen(&self.old, new_text, 1);
            return Ok(());
        }
        let old = text::truncate_line(&self.old, MAX_QUOTED_CHARS);
        if count > 1 {
            let paths = format_paths(&matches);
            return Err(EditError::AmbiguousText { old, count, paths });
        }

        let mut other_matches = Vec::new();
        collect_matches(report, "", &self.old, &mut other_matches);
        let advice = if other_matches.is_empty() {
            "copy it exactly from one string, without YAML quoting or keys".to_owned()
        } else {
            format!("it occurs in {}", format_paths(&other_matches))
        };
        let path = path.to_owned();
        Err(EditError::TextNotFound { path, old, advice })
    }

    /// Returns the value that `new` specifies. `neighbor` is the value that it replaces or, in an
    /// array, is inserted beside.
    ///
    /// Text that does not start like a JSON string, array or object is taken literally if it is not
    /// JSON, or if `neighbor` is a string, so that `3.10` does not become a number.
    fn parse_new_value(&self, neighbor: Option<&Value>) -> Result<Value, EditError> {
        let new_text = match &self.new {
            Value::Null => return Err(EditError::MissingNew),
            Value::String(new_text) => new_text,
            value => return Ok(value.clone()),
        };
        let is_bare = !new_text.trim_start().starts_with(['"', '[', '{']);
        if is_bare && new_text != "null" && neighbor.is_some_and(Value::is_string) {
            return Ok(self.new.clone());
        }
        match parse_json(new_text, Precision::Value) {
            Err(JsonError::Syntax(_)) if is_bare => Ok(self.new.clone()),
            result => Ok(result?),
        }
    }
}

/// A string of the report that contains an edit's `old`.
struct TextMatch<'a> {
    path: String,
    text: &'a mut String,
    /// The number of occurrences. An occurrence that overlaps the only other one also counts.
    count: usize,
}

/// Appends the strings in `value` that contain the non-empty `old` to `matches`. `path` is the path
/// of `value`.
fn collect_matches<'a>(
    value: &'a mut Value,
    path: &str,
    old: &str,
    matches: &mut Vec<TextMatch<'a>>,
) {
    match value {
        Value::String(text) => {
            let mut count = text.matches(old).count();
            if count == 1 && text.find(old) != text.rfind(old) {
                count = 2;
            }
            if count > 0 {
                let path = path.trim_start_matches('/').to_owned();
                matches.push(TextMatch { path, text, count });
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                collect_matches(item, &format!("{path}/{index}"), old, matches);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                let segment = key.replace('~', "~0").replace('/', "~1");
                collect_matches(field, &format!("{path}/{segment}"), old, matches);
            }
        }
        _ => {}
    }
}

fn format_paths(matches: &[TextMatch]) -> String {
    let paths = matches.iter().map(|found| format!("`{}`", found.path));
    text::format_list(paths, MAX_LISTED_PATHS)
}

/// Returns the value at `path` in `report`, or `report` itself if `path` is empty.
fn find_value<'a>(report: &'a mut Value, path: &str) -> Result<&'a mut Value, EditError> {
    // This also bounds the depth that a sequence of edits can build.
    if path.split('/').count() > limits::MAX_VALUE_DEPTH {
        return Err(EditError::PathTooDeep);
    }
    let mut value = report;
    let mut segment_start = 0_usize;
    for segment in path.split_terminator('/') {
        let parent_path = &path[..segment_start.saturating_sub(1)];
        let key = unescape_segment(segment);
        value = match value {
            Value::Object(fields) => {
                if !fields.contains_key(&key) {
                    return Err(build_key_error(fields.keys(), parent_path, key));
                }
                &mut fields[&key]
            }
            Value::Array(items) => {
                let index = find_index(items, parent_path, &key)?;
                &mut items[index]
            }
            _ => return Err(EditError::NotContainer(parent_path.to_owned())),
        };
        segment_start += segment.len() + 1;
    }
    Ok(value)
}

/// Returns the index of the item that `segment`, an index or `KEY=VALUE`, selects in the array at
/// `path`.
fn find_index(items: &[Value], path: &str, segment: &str) -> Result<usize, EditError> {
    let Some((key, expected)) = segment.split_once('=') else {
        return match segment.parse() {
            Ok(index) if index < items.len() => Ok(index),
            _ => Err(EditError::InvalidIndex {
                parent: path.to_owned(),
                segment: segment.to_owned(),
                length: items.len(),
            }),
        };
    };
    let expected_json = serde_json::from_str::<Value>(expected).ok();
    let mut indices = Vec::new();
    for (index, item) in items.iter().enumerate() {
        if let Some(field) = item.get(key)
            && (field == expected || Some(field) == expected_json.as_ref())
        {
            indices.push(index);
        }
    }
    match indices.as_slice() {
        [index] => Ok(*index),
        _ => Err(EditError::AmbiguousItem {
            parent: path.to_owned(),
            selector: segment.to_owned(),
            count: indices.len(),
        }),
    }
}

/// Decodes the escapes of a JSON Pointer (RFC 6901) in `segment`.
fn unescape_segment(segment: &str) -> String {
    segment.replace("~1", "/").replace("~0", "~")
}

fn build_key_error<'a>(
    keys: impl Iterator<Item = &'a String>,
    parent_path: &str,
    key: String,
) -> EditError {
    let suggestion = if parent_path.is_empty() && key.contains(['.', '[']) {
        "separate the segments of `path` with `/`".to_owned()
    } else {
        text::format_suggestion(&key, keys.map(String::as_str))
    };
    let parent = if parent_path.is_empty() {
        "report"
    } else {
        parent_path
    };
    EditError::KeyNotFound {
        parent: parent.to_owned(),
        key,
        suggestion,
    }
}
