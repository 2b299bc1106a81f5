//! A memory entry: one row of the `memory` table.

use jiff::Timestamp;
use rusqlite::Row;
use rusqlite::types::Type;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::document::json::quote_inexact_numbers;
use crate::store::{decode_json_column, decode_timestamp_column};

/// The category of knowledge that an entry holds. flow uses it only for filtering.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(description = "")]
#[allow(
    missing_docs,
    reason = "variant docs would change the schema that agents read"
)]
pub enum EntryKind {
    Episodic,
    #[default]
    Semantic,
    Procedural,
    Working,
}

/// A current or past value of a key, or the record of its deletion.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Entry {
    /// The entry's ID. Later entries have higher IDs.
    pub id: i64,
    /// The key's namespace.
    pub namespace: String,
    /// The key.
    pub key: String,
    /// The JSON text as it was written, which preserves the precision of numbers. Null in a
    /// deletion record.
    #[schemars(with = "Value")]
    pub value: Option<Box<RawValue>>,
    /// The name of the user or step that wrote the entry.
    pub author: String,
    /// `episodic`, `semantic`, `procedural` or `working`.
    pub r#type: String,
    /// The entry's tags.
    pub tags: Vec<String>,
    /// The importance that the author assigned, from 0 to 1.
    pub importance: f64,
    /// Whether only `author` may write the key.
    pub private: bool,
    /// The time of the write.
    #[schemars(with = "String")]
    pub created: Timestamp,
    /// The time of the latest read, or of the write if there has been no read.
    #[schemars(with = "String")]
    pub accessed: Timestamp,
    /// The expiry time, if the entry has a time to live.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub expires: Option<Timestamp>,
    /// Whether this is a deletion record.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
    /// In a search result, the entry's relevance to the query, from 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relevance: Option<f64>,
}

impl Entry {
    /// Decodes a row of `SELECT * FROM memory`.
    pub(super) fn from_row(row: &Row) -> rusqlite::Result<Self> {
        let expires_ms: Option<i64> = row.get(12)?;
        Ok(Self {
            id: row.get(0)?,
            namespace: row.get(1)?,
            key: row.get(2)?,
            value: decode_json_column(row, 3)?,
            // SQL NULL marks a deletion. The JSON text `null` also decodes to `None`.
            deleted: row.get_ref(3)?.data_type() == Type::Null,
            author: row.get(4)?,
            r#type: row.get(5)?,
            tags: decode_json_column(row, 6)?,
            importance: row.get(7)?,
            private: row.get(8)?,
            created: decode_timestamp_column(row, 11)?,
            expires: expires_ms.and_then(|millis| Timestamp::from_millisecond(millis).ok()),
            accessed: decode_timestamp_column(row, 13)?,
            relevance: None,
        })
    }

    /// Returns whether the entry has a value that has not expired at `timestamp_ms`. It does not
    /// check whether a later entry has replaced it.
    pub(super) fn is_live_at(&self, timestamp_ms: i64) -> bool {
        !self.deleted
            && self
                .expires
                .is_none_or(|expires| expires.as_millisecond() > timestamp_ms)
    }

    /// Parses the entry's value. Returns null for a deletion record.
    pub(crate) fn parse_value(&self) -> Value {
        match &self.value {
            Some(json) => serde_json::from_str(json.get()).unwrap_or_default(),
            None => Value::Null,
        }
    }

    /// Like [`Self::parse_value`], but a number that parsing would round becomes a string of its
    /// digits.
    pub(super) fn parse_exact_value(&self) -> Value {
        let json = self.value.as_deref().map_or("null", RawValue::get);
        serde_json::from_str(&quote_inexact_numbers(json)).unwrap_or_default()
    }

    /// Returns the text that searches index: the value without JSON syntax, the tags and the key.
    pub(super) fn to_search_text(&self) -> String {
        let mut text = String::new();
        append_plain_text(&self.parse_value(), &mut text);
        for term in self.tags.iter().chain([&self.key]) {
            text.extend([term, "\n"]);
        }
        text
    }
}

/// Appends the field names and scalars in `value` to `text`, with a newline after each scalar.
fn append_plain_text(value: &Value, text: &mut String) {
    match value {
        Value::Array(items) => {
            for item in items {
                append_plain_text(item, text);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                text.extend([name, ": "]);
                append_plain_text(field, text);
            }
        }
        Value::String(string) => text.extend([string, "\n"]),
        scalar => text.extend([&scalar.to_string(), "\n"]),
    }
}
