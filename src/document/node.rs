//! The YAML syntax tree, in which each node has its source range.

use std::cell::Cell;
use std::ops::Range;

use indexmap::IndexMap;
use serde_json::Value;

use super::json::{JsonError, Precision, check_number};
use crate::digest::Digest;

/// One value of a YAML document.
#[derive(Debug)]
pub(crate) struct Node {
    /// The byte range in the source file.
    pub range: Range<usize>,
    pub(super) content: Content,
    /// Set once an error in this node is reported, to suppress follow-on errors.
    pub(super) has_error: Cell<bool>,
}

#[derive(Debug)]
pub(super) enum Content {
    Scalar {
        value: Value,
        /// The text of a number or a boolean, which is used where a string is expected.
        source_text: Option<String>,
    },
    List(Vec<Node>),
    Map(IndexMap<String, Entry>),
    /// A value that could not be parsed. Its error is already reported.
    Invalid,
}

/// One entry of a map.
#[derive(Debug)]
pub(super) struct Entry {
    pub key_range: Range<usize>,
    pub node: Node,
}

impl Node {
    /// Returns the value of `key`. Falls back to `self`, so that a diagnostic always has a span.
    pub(crate) fn get(&self, key: &str) -> &Self {
        self.find_entry(key).map_or(self, |entry| &entry.node)
    }

    /// Returns the list item at `index`. Falls back to `self`.
    pub(crate) fn item(&self, index: usize) -> &Self {
        match &self.content {
            Content::List(items) => items.get(index).unwrap_or(self),
            _ => self,
        }
    }

    /// Returns the byte range of `key` itself. Falls back to the range of `self`.
    pub(crate) fn key_range(&self, key: &str) -> Range<usize> {
        match self.find_entry(key) {
            Some(entry) => entry.key_range.clone(),
            None => self.range.clone(),
        }
    }

    /// Returns the keys of a map in source order, or nothing if this is not a map.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.as_map()
            .into_iter()
            .flat_map(IndexMap::keys)
            .map(String::as_str)
    }

    /// Returns the text of a non-null scalar. A number keeps its source form: `1.10`, not `1.1`.
    pub(crate) fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar { value, source_text } => source_text.as_deref().or(value.as_str()),
            _ => None,
        }
    }

    /// Returns the source range and the error of each number in `value`, which was parsed from this
    /// node, that has lost `precision`.
    pub(crate) fn list_altered_numbers(
        &self,
        value: &Value,
        precision: Precision,
    ) -> Vec<(Range<usize>, JsonError)> {
        let mut errors = Vec::new();
        match value {
            Value::Number(number) => {
                if let Err(error) = check_number(self.text().unwrap_or(""), number, precision) {
                    errors.push((self.range.clone(), error));
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    errors.extend(self.item(index).list_altered_numbers(item, precision));
                }
            }
            Value::Object(fields) => {
                for (key, field) in fields {
                    errors.extend(self.get(key).list_altered_numbers(field, precision));
                }
            }
            _ => {}
        }
        errors
    }

    /// Returns whether an error was reported in this node or in one of its direct children.
    pub(crate) fn has_error(&self) -> bool {
        self.has_error.get()
    }

    /// Returns a digest of the value that is independent of comments, layout and key order.
    ///
    /// The top-level `excluded_keys` are omitted. If there are any, so are top-level `x-` keys.
    pub(crate) fn digest(&self, excluded_keys: &[&str]) -> Digest {
        let mut bytes = Vec::new();
        self.write_canonical_bytes(excluded_keys, &mut bytes);
        Digest::from_bytes(&bytes)
    }

    /// Converts the node to JSON. Returns `None` if it contains an invalid node.
    pub(super) fn to_json(&self) -> Option<Value> {
        match &self.content {
            Content::Scalar { value, .. } => Some(value.clone()),
            Content::List(items) => items.iter().map(Self::to_json).collect(),
            Content::Map(entries) => entries
                .iter()
                .map(|(key, entry)| Some((key.clone(), entry.node.to_json()?)))
                .collect(),
            Content::Invalid => None,
        }
    }

    /// Appends the input of [`Self::digest`] to `bytes`.
    fn write_canonical_bytes(&self, excluded_keys: &[&str], bytes: &mut Vec<u8>) {
        match &self.content {
            Content::Scalar { .. } | Content::Invalid => {
                write_string(self.text().unwrap_or(""), bytes);
            }
            Content::List(items) => {
                write_header(b'[', items.len(), bytes);
                for item in items {
                    item.write_canonical_bytes(&[], bytes);
                }
            }
            Content::Map(entries) => {
                let is_excluded = |key: &str| {
                    excluded_keys.contains(&key)
                        || (!excluded_keys.is_empty() && key.starts_with("x-"))
                };
                let mut entries: Vec<_> = entries
                    .iter()
                    .filter(|(key, _)| !is_excluded(key))
                    .collect();
                entries.sort_by_key(|(key, _)| *key);
                write_header(b'{', entries.len(), bytes);
                for (key, entry) in entries {
                    write_string(key, bytes);
                    entry.node.write_canonical_bytes(&[], bytes);
                }
            }
        }
    }

    fn as_map(&self) -> Option<&IndexMap<String, Entry>> {
        match &self.content {
            Content::Map(entries) => Some(entries),
            _ => None,
        }
    }

    fn find_entry(&self, key: &str) -> Option<&Entry> {
        self.as_map()?.get(key)
    }
}

/// Writes the type tag and the length that precede each value and make the encoding unambiguous.
fn write_header(type_tag: u8, length: usize, bytes: &mut Vec<u8>) {
    bytes.push(type_tag);
    bytes.extend(length.to_le_bytes());
}

fn write_string(text: &str, bytes: &mut Vec<u8>) {
    write_header(b'"', text.len(), bytes);
    bytes.extend(text.as_bytes());
}
