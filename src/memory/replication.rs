//! Replication of memory for a remote step. The worker gets a copy of the rows, and the coordinator
//! replays the step's writes afterward.

use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::Memory;
use super::entry::Entry;
use super::key::QualifiedKey;
use super::write::{Author, NewEntry};
use crate::error::{Error, Result};
use crate::store::now_millis;

/// The columns of the `memory` table in order, except the last, `accessed`, which is mutable.
const EXPORTED_COLUMNS: [&str; 13] = [
    "id",
    "namespace",
    "key",
    "value",
    "author",
    "type",
    "tags",
    "importance",
    "private",
    "run",
    "step",
    "created",
    "expires",
];
/// The index of `created` in [`EXPORTED_COLUMNS`].
const CREATED_INDEX: usize = 11;

/// A write or deletion that a remote step made in its copy of memory.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct WriteRecord {
    namespace: String,
    key: String,
    /// The value as JSON text, or `None` for a deletion.
    json: Option<String>,
    kind: String,
    tags: Vec<String>,
    importance: f64,
    private: bool,
    /// The expiry time in Unix milliseconds.
    expires: Option<i64>,
}

impl From<Entry> for WriteRecord {
    fn from(entry: Entry) -> Self {
        let json = match entry.value {
            Some(value) => Some(value.get().to_owned()),
            None if entry.deleted => None,
            None => Some("null".to_owned()),
        };
        Self {
            namespace: entry.namespace,
            key: entry.key,
            json,
            kind: entry.r#type,
            tags: entry.tags,
            importance: entry.importance,
            private: entry.private,
            expires: entry.expires.map(jiff::Timestamp::as_millisecond),
        }
    }
}

impl Memory {
    /// Serializes the rows with `after_id < id <= last_id` as JSON. The same rows always give the
    /// same text, so the result can be cached by its digest.
    pub(crate) fn export_rows(&self, after_id: i64, last_id: i64) -> Result<String> {
        let sql = format!(
            "SELECT json_group_array(json_array({}) ORDER BY id) FROM memory
             WHERE id > ?1 AND id <= ?2",
            EXPORTED_COLUMNS.join(", ")
        );
        self.with_read_connection(|connection| {
            Ok(connection.query_row(&sql, [after_id, last_id], |row| row.get(0))?)
        })
    }

    /// Inserts `rows_json`, the result of [`Self::export_rows`] on another machine.
    pub(crate) fn import_rows(&self, rows_json: &str) -> Result<()> {
        // The last column, `accessed`, gets the value of `created`.
        let values: Vec<String> = (0..EXPORTED_COLUMNS.len())
            .chain([CREATED_INDEX])
            .map(|index| format!("value ->> {index}"))
            .collect();
        let sql = format!(
            "INSERT INTO memory SELECT {} FROM json_each(?1)",
            values.join(", ")
        );
        self.with_write_transaction(|connection| {
            connection.execute(&sql, [rows_json])?;
            Ok(())
        })
    }

    /// Returns the writes and deletions with an entry ID above `after_id`, oldest first.
    pub(crate) fn list_writes_after(&self, after_id: i64) -> Result<Vec<WriteRecord>> {
        self.with_read_connection(|connection| {
            let mut statement =
                connection.prepare("SELECT * FROM memory WHERE id > ?1 ORDER BY id")?;
            let writes = statement.query_map([after_id], |row| {
                Entry::from_row(row).map(WriteRecord::from)
            })?;
            Ok(writes.collect::<Result<_, _>>()?)
        })
    }

    /// Applies `writes`, which the step `author` made in a copy that ended at `last_copied_id`.
    /// They are validated like local writes. Returns the error message of each rejected write.
    ///
    /// Writes that an earlier lock owner applied before it was killed are skipped.
    pub(crate) fn replay_writes(
        &self,
        writes: &[WriteRecord],
        last_copied_id: i64,
        author: &Author,
    ) -> Result<Vec<String>> {
        let (run_id, step) = author.step.clone().unwrap_or_default();
        let applied_count: u32 = self.with_read_connection(|connection| {
            let sql = "SELECT count(*) FROM memory WHERE id > ?1 AND run = ?2 AND step = ?3";
            let parameters = params![last_copied_id, run_id, step];
            Ok(connection.query_row(sql, parameters, |row| row.get(0))?)
        })?;
        let mut rejections = Vec::new();
        for write in writes.iter().skip(applied_count as usize) {
            match self.replay_write(write, author) {
                Ok(()) => {}
                Err(Error::User(error)) => rejections.push(error.to_string()),
                Err(error) => return Err(error),
            }
        }
        Ok(rejections)
    }

    fn replay_write(&self, write: &WriteRecord, author: &Author) -> Result<()> {
        let key = QualifiedKey {
            namespace: write.namespace.clone(),
            key: write.key.clone(),
        };
        let Some(json) = &write.json else {
            self.delete(&key, author)?;
            return Ok(());
        };
        let entry = NewEntry {
            value: json.as_str().into(),
            kind: serde_json::from_value(write.kind.as_str().into()).unwrap_or_default(),
            tags: write.tags.clone(),
            importance: Some(write.importance),
            // A TTL of 0 would mean no expiry, so an entry that has expired gets 1 ms.
            ttl: write
                .expires
                .map(|expires| (expires - now_millis()).max(1).cast_unsigned()),
            private: write.private,
        };
        self.store(&key, entry, author)?;
        Ok(())
    }
}
