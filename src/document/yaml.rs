//! Parses and serializes YAML. This is the only module that uses the YAML library.

use std::cell::Cell;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{DuplicateKeyPolicy, Location, NonFiniteFloatPolicy, Spanned};

use super::diagnostic::Diagnostics;
use super::node::{Content, Entry, Node};
use super::source::Source;
use crate::limits;

const UNQUOTED_TEMPLATE_MESSAGE: &str =
    "a value that starts with `{{` must be quoted, or YAML parses it as a map";
const UNQUOTED_TEMPLATE_HELP: &str = "write \"{{ ... }}\", with quotes around the whole value";

/// Serializes `value` as YAML.
///
/// # Panics
///
/// If `value` cannot be represented in JSON's data model.
pub(crate) fn to_yaml(value: &impl serde::Serialize) -> String {
    // Do not change the output: the `toyaml` filter renders it into steps, which are hashed.
    serde_saphyr::to_string(value).expect("JSON-like values can be serialized as YAML")
}

/// Parses `range` of `source` into a syntax tree. Returns `None` after reporting a syntax error.
pub(super) fn parse_yaml(
    source: &Arc<Source>,
    range: Range<usize>,
    diagnostics: &mut Diagnostics,
) -> Option<Node> {
    let options = serde_saphyr::options! {
        // `NodeBuilder` reports duplicate keys, so that parsing continues after the first.
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        allow_numeric_underscores: false,
        reject_unsupported_tags: true,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            enforce_alias_anchor_ratio: false,
            max_nodes: limits::MAX_YAML_VALUES,
            max_events: 2 * limits::MAX_YAML_VALUES,
            max_aliases: limits::MAX_YAML_VALUES,
            max_merge_keys: limits::MAX_YAML_VALUES,
            max_depth: 2 * limits::MAX_NESTING_DEPTH + 32,
        },
    };
    let text = &source.text[range.clone()];
    // Text pasted from a web page can have a no-break space after a key. It looks like a space,
    // and the errors that it causes are misleading, so it is reported instead of them.
    if let Some(colon_offset) = text.find(":\u{a0}")
        && ends_with_top_level_key(&text[..colon_offset])
    {
        let start = range.start + colon_offset + 1;
        diagnostics.add(
            source.span(start..start + '\u{a0}'.len_utf8()),
            "no-break space (U+00A0) after a key",
            "replace it with an ordinary space",
        );
        return None;
    }
    let mut builder = NodeBuilder {
        source,
        base_offset: range.start,
        diagnostics,
    };
    match serde_saphyr::from_str_with_options::<Spanned<RawValue>>(text, options) {
        Ok(raw) => Some(builder.build_node(raw)),
        Err(error) => {
            builder.report_parse_error(&error, text);
            None
        }
    }
}

/// Returns whether the last line of `text` is an unindented key, which cannot be part of a block
/// scalar.
fn ends_with_top_level_key(text: &str) -> bool {
    let last_line = text.rsplit('\n').next().unwrap_or("");
    !last_line.is_empty()
        && last_line
            .chars()
            .all(|character| character.is_alphanumeric() || character == '_')
}

/// Converts the YAML library's values and errors to [`Node`]s and diagnostics.
struct NodeBuilder<'a> {
    source: &'a Arc<Source>,
    /// The byte offset in `source` at which the parsed text starts.
    base_offset: usize,
    diagnostics: &'a mut Diagnostics,
}

impl NodeBuilder<'_> {
    fn to_range(&self, location: &Location) -> Range<usize> {
        let span = location.span();
        let start = self.base_offset + span.byte_offset().unwrap_or(0) as usize;
        start..start + span.byte_len().unwrap_or(0) as usize
    }

    fn build_node(&mut self, raw: Spanned<RawValue>) -> Node {
        let range = self.to_range(&raw.defined);
        let content = match raw.value {
            RawValue::NonJsonNumber => Content::Scalar {
                value: self.source.text[range.clone()].into(),
                source_text: None,
            },
            RawValue::Scalar(value @ (Value::Number(_) | Value::Bool(_))) => Content::Scalar {
                value,
                source_text: Some(self.source.text[range.clone()].to_owned()),
            },
            RawValue::Scalar(value) => Content::Scalar {
                value,
                source_text: None,
            },
            RawValue::List(items) => Content::List(
                items
                    .into_iter()
                    .map(|item| self.build_node(item))
                    .collect(),
            ),
            RawValue::Map(pairs) => self.build_map(pairs, &range),
        };
        let has_error = Cell::new(matches!(content, Content::Invalid));
        Node {
            range,
            content,
            has_error,
        }
    }

    /// Builds the map at `range`. Of duplicate keys, the first is kept and the others are reported.
    fn build_map(&mut self, pairs: Vec<RawPair>, range: &Range<usize>) -> Content {
        let mut entries = IndexMap::<String, Entry>::with_capacity(pairs.len());
        for (raw_key, raw_value) in pairs {
            let key_node = self.build_node(raw_key);
            if !matches!(key_node.content, Content::Scalar { .. }) {
                // YAML parses an unquoted `{{ name }}` as a map whose key is another map.
                let braces = self.source.span(range.start..range.start + 2);
                self.diagnostics
                    .add(braces, UNQUOTED_TEMPLATE_MESSAGE, UNQUOTED_TEMPLATE_HELP);
                return Content::Invalid;
            }
            let key_span = self.source.span(key_node.range.clone());
            let key = key_node
                .text()
                .unwrap_or(&self.source.text[key_span.range.clone()]);
            if let Some(first_entry) = entries.get(key) {
                let (line, _) = self
                    .source
                    .span(first_entry.key_range.clone())
                    .line_and_column();
                self.diagnostics.add(
                    key_span,
                    format!("duplicate key `{key}`"),
                    format!("first defined on line {line}; remove or rename one of them"),
                );
                continue;
            }
            let entry = Entry {
                key_range: key_span.range,
                node: self.build_node(raw_value),
            };
            entries.insert(key.to_owned(), entry);
        }
        Content::Map(entries)
    }

    /// Reports the `error` from parsing `text`.
    fn report_parse_error(&mut self, error: &serde_saphyr::Error, text: &str) {
        // A syntax error has a line and a column, but not always a byte offset.
        let (line_number, column) = match error.location() {
            Some(location) => (location.line() as usize, location.column() as usize),
            None => (1, 1),
        };
        let line_start: usize = text
            .split_inclusive('\n')
            .take(line_number.saturating_sub(1))
            .map(str::len)
            .sum();
        let line = text[line_start..].lines().next().unwrap_or("");
        let column_offset: usize = line
            .chars()
            .take(column.saturating_sub(1))
            .map(char::len_utf8)
            .sum();
        let start = self.base_offset + line_start + column_offset;

        let (message, help) = describe_parse_error(error, line, &text[..line_start + line.len()]);
        self.diagnostics
            .add(self.source.span(start..start + 1), message, help);
    }
}

/// Returns the message and the help for `error`, inferring its likely cause from `line`, the line
/// with the error. `text_through_line` is the document up to the end of that line.
fn describe_parse_error(
    error: &serde_saphyr::Error,
    line: &str,
    text_through_line: &str,
) -> (String, &'static str) {
    let rendered = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let cause = rendered
        .rsplit_once(" at line ")
        .map_or(rendered.as_str(), |(cause, _)| cause);
    if let Some(BudgetBreach::Depth { .. }) = error.budget_breach() {
        let max_depth = limits::MAX_NESTING_DEPTH;
        let message = format!("nesting depth exceeds the limit of {max_depth} levels of steps");
        return (message, "reduce the nesting");
    }
    if error.budget_breach().is_some() || cause.contains("limit exceeded") {
        let message = format!("the file exceeds a size limit after alias expansion: {cause}");
        return (message, "check for aliases that repeat other aliases");
    }
    if line.trim_start_matches(' ').starts_with('\t') {
        let message = "tab in indentation: YAML allows only spaces";
        return (message.to_owned(), "replace the tab with spaces");
    }

    let generic_message = format!("invalid YAML: {cause}");
    let mut last_two_lines = text_through_line.lines().rev().take(2);
    if last_two_lines.any(|line| line.contains('\u{a0}')) {
        let help = "this line or the previous one contains a no-break space (U+00A0); \
                    replace it with an ordinary space";
        return (generic_message, help);
    }
    if line.starts_with("```") {
        let message = "invalid YAML: this line is a Markdown code fence";
        return (message.to_owned(), "remove the fence");
    }

    let entry = line.trim_start().trim_start_matches("- ");
    let value = entry
        .split_once(": ")
        .map_or("", |(_, value)| value.trim_start());
    if entry.starts_with("{{") || value.starts_with("{{") {
        return (UNQUOTED_TEMPLATE_MESSAGE.to_owned(), UNQUOTED_TEMPLATE_HELP);
    }
    let help = if value.contains(": ") && !value.starts_with(['{', '[']) {
        "a string that contains `: ` must be quoted, or written as a `|` block"
    } else {
        "check the indentation, quotes and brackets on this line and the previous one"
    };
    (generic_message, help)
}

/// A value as the YAML library delivers it. A map may have duplicate and non-scalar keys.
enum RawValue {
    /// A number that JSON cannot represent, such as `.inf` or a very large integer. It is treated
    /// as a string.
    NonJsonNumber,
    Scalar(Value),
    List(Vec<Spanned<RawValue>>),
    Map(Vec<RawPair>),
}

/// A key and its value.
type RawPair = (Spanned<RawValue>, Spanned<RawValue>);

impl<'de> Deserialize<'de> for RawValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawValueVisitor)
    }
}

struct RawValueVisitor;

/// Defines each visitor `method` as a conversion of its argument to [`RawValue::Scalar`].
macro_rules! visit_scalars {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E>(self, value: $type) -> Result<RawValue, E> {
            Ok(RawValue::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for RawValueVisitor {
    type Value = RawValue;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a YAML value")
    }

    visit_scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_str(&str)
    );

    fn visit_f64<E>(self, value: f64) -> Result<RawValue, E> {
        if value.is_finite() {
            Ok(RawValue::Scalar(value.into()))
        } else {
            Ok(RawValue::NonJsonNumber)
        }
    }

    fn visit_u128<E>(self, _: u128) -> Result<RawValue, E> {
        Ok(RawValue::NonJsonNumber)
    }

    fn visit_i128<E>(self, _: i128) -> Result<RawValue, E> {
        Ok(RawValue::NonJsonNumber)
    }

    fn visit_unit<E>(self) -> Result<RawValue, E> {
        Ok(RawValue::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<RawValue, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element()? {
            items.push(item);
        }
        Ok(RawValue::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<RawValue, A::Error> {
        let mut pairs = Vec::new();
        while let Some(pair) = access.next_entry()? {
            pairs.push(pair);
        }
        Ok(RawValue::Map(pairs))
    }
}
