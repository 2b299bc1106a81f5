//! Stores and deletes entries, with validation, secret masking and permission checks.

use rusqlite::{Connection, params};
use serde_json::Value;

use super::Memory;
use super::entry::{Entry, EntryKind};
use super::error::{MemoryError, check_unit_range};
use super::key::{DISCOVERY_KEY_PREFIX, QualifiedKey, SHARED_KEY_PREFIX, parse_scout_name};
use super::query::find_latest_entry;
use crate::document::json::{check_depth, check_parsed_numbers};
use crate::error::Result;
use crate::secrets::Secrets;
use crate::store::{now_millis, query_last_memory_entry_id};
use crate::{limits, text};

const DEFAULT_IMPORTANCE: f64 = 0.5;

/// The user or step that writes to memory.
#[derive(Debug, Clone, Default)]
pub struct Author {
    /// The name that is recorded in entries and that owns private keys.
    pub name: String,
    /// The run ID and step path, if the author is a step.
    pub step: Option<(u32, String)>,
    /// Whether the author is a user. A user may delete any key, including another author's private
    /// key.
    pub is_user: bool,
    /// The secrets to mask in everything that this author stores.
    pub secrets: Secrets,
}

impl Author {
    /// Creates the author for `step` of run `run_id`. Its name derives only from `role` and `step`,
    /// so the same step in a later run owns the same private keys.
    pub fn for_step(role: &str, run_id: u32, step: &str, secrets: Secrets) -> Self {
        // A scout's name must start with `scout-`, even if its step is also called `scout`.
        let name = if role == step && role != "scout" {
            role.to_owned()
        } else {
            format!("{role}-{step}")
        };
        Self {
            name: name.replace(['[', '/', '$', ' '], "-").replace(']', ""),
            step: Some((run_id, step.to_owned())),
            is_user: false,
            secrets,
        }
    }
}

/// The value and attributes of an entry to store.
#[derive(Debug, Clone, Default)]
pub(crate) struct NewEntry {
    /// Any JSON value. A string that contains valid JSON is stored as that JSON.
    pub value: Value,
    /// The category of knowledge.
    pub kind: EntryKind,
    /// The entry's tags.
    pub tags: Vec<String>,
    /// The importance, from 0 to 1. Defaults to 0.5.
    pub importance: Option<f64>,
    /// The time to live in milliseconds. With `None` or 0, the entry never expires.
    pub ttl: Option<u64>,
    /// Whether only the author may write the key.
    pub private: bool,
}

/// The result of [`Memory::store`].
#[derive(Debug)]
pub(crate) struct StoredEntry {
    /// The key that was written. A discovery key that already existed has a numeric suffix.
    pub qualified_key: QualifiedKey,
    /// The stored value, with secrets masked.
    pub value: Value,
}

impl Memory {
    /// Stores `entry` under `key`, keeping the previous value as history. The write is synced to
    /// disk before this returns.
    ///
    /// # Errors
    ///
    /// Fails with a [`MemoryError`] if `entry` or `key` is invalid, or if `author` may not write
    /// `key`.
    pub(crate) fn store(
        &self,
        key: &QualifiedKey,
        mut entry: NewEntry,
        author: &Author,
    ) -> Result<StoredEntry> {
        check_parsed_numbers(&entry.value).map_err(MemoryError::from)?;
        let secrets = &author.secrets;
        let mut key = QualifiedKey {
            namespace: secrets.mask(&key.namespace),
            key: secrets.mask(&key.key),
        };
        let (json, value) = serialize_masked(std::mem::take(&mut entry.value), secrets);
        for tag in &mut entry.tags {
            *tag = secrets.mask(tag.trim());
        }
        check_depth(&value).map_err(MemoryError::from)?;
        validate_entry(&key, &json, &entry)?;

        self.with_write_transaction(|connection| {
            if let Some(previous) = find_latest_entry(connection, &key)? {
                if key.key.starts_with(DISCOVERY_KEY_PREFIX) {
                    key = find_unused_key(connection, &key)?;
                } else if previous.is_live_at(now_millis()) {
                    check_overwrite_permission(&previous, &entry, author)?;
                    entry.private |= previous.private;
                }
            }
            entry.private |= parse_scout_name(&key.key).is_some();
            insert_row(connection, &key, Some(&json), &entry, author)
        })?;
        Ok(StoredEntry {
            qualified_key: key,
            value,
        })
    }

    /// Marks `key` as deleted, keeping its history. Returns whether it had a live entry.
    ///
    /// # Errors
    ///
    /// Fails with a [`MemoryError`] if `author` is not a user, and the key is private to another
    /// author or holds shared findings.
    pub(crate) fn delete(&self, key: &QualifiedKey, author: &Author) -> Result<bool> {
        self.with_write_transaction(|connection| {
            let entry = match find_latest_entry(connection, key)? {
                Some(entry) if entry.is_live_at(now_millis()) => entry,
                _ => return Ok(false),
            };
            if !author.is_user {
                check_write_permission(&entry, author)?;
                if entry.key.starts_with(SHARED_KEY_PREFIX) {
                    return Err(MemoryError::ProtectedFindings { key: entry.key }.into());
                }
            }
            insert_row(connection, key, None, &NewEntry::default(), author)?;
            Ok(true)
        })
    }
}

/// Returns `base` with a numeric suffix that makes it a new key. The search starts at the next
/// entry ID.
fn find_unused_key(connection: &Connection, base: &QualifiedKey) -> Result<QualifiedKey> {
    let mut candidate = base.clone();
    let mut suffix = query_last_memory_entry_id(connection)?;
    loop {
        suffix += 1;
        candidate.key = format!("{}-{suffix}", base.key);
        if find_latest_entry(connection, &candidate)?.is_none() {
            return Ok(candidate);
        }
    }
}

/// Checks that `author` may change the key of `entry`. A private key belongs to its first author,
/// except that a scout may always write a key that contains its own name.
fn check_write_permission(entry: &Entry, author: &Author) -> Result<(), MemoryError> {
    let is_owner =
        entry.author == author.name || parse_scout_name(&entry.key) == Some(&author.name);
    if entry.private && !is_owner {
        return Err(MemoryError::PrivateKey {
            key: entry.key.clone(),
            owner: entry.author.clone(),
            author: author.name.clone(),
        });
    }
    Ok(())
}

/// Checks that `author` may replace `previous` with `entry`.
fn check_overwrite_permission(
    previous: &Entry,
    entry: &NewEntry,
    author: &Author,
) -> Result<(), MemoryError> {
    check_write_permission(previous, author)?;
    if entry.private && !previous.private && previous.author != author.name {
        return Err(MemoryError::CannotMakePrivate {
            key: previous.key.clone(),
            previous_author: previous.author.clone(),
        });
    }
    Ok(())
}

/// Masks `secrets` in `input`, and returns the JSON text to store together with its parsed value.
fn serialize_masked(input: Value, secrets: &Secrets) -> (String, Value) {
    let (json, value) = parse_embedded_json(&input).unwrap_or_else(|| (input.to_string(), input));
    let mut masked_value = value.clone();
    secrets.mask_json(&mut masked_value);
    if masked_value != value {
        // Repeat on the new text, which may still have a secret outside of any string.
        return serialize_masked(masked_value.to_string().into(), secrets);
    }
    let masked_json = secrets.mask(&json);
    if masked_json != json {
        // The secret is outside of any string, as in a number. If masking makes the text invalid
        // JSON, it is stored as a string.
        return serialize_masked(masked_json.into(), &Secrets::default());
    }
    (json, value)
}

/// If `input` is a string that contains JSON, returns that text, trimmed, and its parsed value.
fn parse_embedded_json(input: &Value) -> Option<(String, Value)> {
    let text = input.as_str()?;
    let value: Value = serde_json::from_str(text).ok()?;
    let json = text.trim();
    // A version such as 1.10 or a hash such as 12e45 parses as a number, but must stay a string.
    if value
        .as_number()
        .is_some_and(|number| number.to_string() != json)
    {
        return None;
    }
    Some((json.to_owned(), value))
}

fn validate_entry(key: &QualifiedKey, json: &str, entry: &NewEntry) -> Result<(), MemoryError> {
    validate_name("key", &key.key)?;
    validate_name("namespace", &key.namespace)?;
    for tag in &entry.tags {
        validate_name("tag", tag)?;
    }
    if json.len() > limits::MAX_MEMORY_VALUE_BYTES {
        return Err(MemoryError::ValueTooLarge { size: json.len() });
    }
    if entry.tags.len() > limits::MAX_MEMORY_TAGS {
        return Err(MemoryError::TooManyTags {
            count: entry.tags.len(),
        });
    }
    if let Some(importance) = entry.importance {
        check_unit_range("importance", importance)?;
    }
    Ok(())
}

fn validate_name(field: &'static str, name: &str) -> Result<(), MemoryError> {
    if name.is_empty()
        || name.len() > limits::MAX_MEMORY_NAME_BYTES
        || name.contains(char::is_control)
    {
        return Err(MemoryError::InvalidName { field });
    }
    Ok(())
}

/// Appends a row with the value `json`, or a deletion record if `json` is `None`. `entry` supplies
/// only the attributes.
fn insert_row(
    connection: &Connection,
    key: &QualifiedKey,
    json: Option<&str>,
    entry: &NewEntry,
    author: &Author,
) -> Result<()> {
    let now = now_millis();
    let expires = entry
        .ttl
        .filter(|ttl| *ttl > 0)
        .and_then(|ttl| now.checked_add_unsigned(ttl));
    let (run_id, step) = author
        .step
        .as_ref()
        .map(|(run_id, step)| (run_id, step))
        .unzip();
    // `?11` is both `created` and `accessed`.
    let sql = "INSERT INTO memory
        VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?11)";
    connection.prepare_cached(sql)?.execute(params![
        key.namespace,
        key.key,
        json,
        author.name,
        text::format_variant(&entry.kind),
        serde_json::json!(entry.tags).to_string(),
        entry.importance.unwrap_or(DEFAULT_IMPORTANCE),
        entry.private,
        run_id,
        step,
        now,
        expires,
    ])?;
    Ok(())
}
