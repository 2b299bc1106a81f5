//! Shared memory: a key-value store in the project's database that agents and users read and write.
//!
//! The `memory` table is append-only. A write or a deletion adds a row, and the latest row of a key
//! determines its current value. An entry is *live* if it is that latest row, is not a deletion and
//! has not expired. The search indexes are updated lazily, by searches.

mod entry;
mod error;
mod findings;
mod key;
mod keyword_search;
mod query;
#[cfg_attr(not(feature = "temporal"), allow(dead_code))]
mod replication;
mod search;
mod semantic_search;
mod snapshot;
mod write;

pub use self::entry::{Entry, EntryKind};
pub use self::findings::{Finding, FindingOrder};
pub use self::query::{EntryFilter, Page, SortOrder};
pub use self::search::{SearchMode, SearchQuery};
pub use self::semantic_search::Embedder;
pub use self::write::Author;

pub(crate) use self::error::MemoryError;
pub(crate) use self::key::{QualifiedKey, SHARED_KEY_PREFIX};
pub(crate) use self::snapshot::MemorySnapshot;
pub(crate) use self::write::NewEntry;

#[cfg(feature = "temporal")]
pub(crate) use replication::WriteRecord;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rusqlite::{Connection, TransactionBehavior};

use crate::error::Result;
use crate::paths::Layout;
use crate::store::{self, now_millis};
use crate::workspace::Workspace;

/// A handle to one project's memory. Clones share one database connection, which is opened on
/// first use.
#[derive(Debug, Clone)]
pub struct Memory {
    layout: Arc<Layout>,
    state: Arc<Mutex<ConnectionState>>,
    embedder: Option<Arc<dyn Embedder>>,
}

impl Memory {
    /// Creates a handle to the memory of the project at `layout`. Semantic and hybrid searches
    /// require `embedder`.
    pub fn new(layout: &Layout, embedder: Option<Arc<dyn Embedder>>) -> Self {
        Self {
            layout: layout.clone().into(),
            state: Arc::default(),
            embedder,
        }
    }

    /// Returns the live entry of `key`, or `None` if the key is unknown, deleted or expired.
    pub(crate) fn get(&self, key: &QualifiedKey) -> Result<Option<Entry>> {
        let now = now_millis();
        let mut state = self.lock_state();
        let Some(connection) = state.connect_if_store_exists(&self.layout)? else {
            return Ok(None);
        };
        let entry =
            query::find_latest_entry(connection, key)?.filter(|entry| entry.is_live_at(now));
        if let Some(entry) = &entry {
            state.pending_access_times.insert(entry.id, now);
        }
        Ok(entry)
    }

    /// Returns the ID of the latest entry, or 0 if memory is empty.
    pub(crate) fn get_last_entry_id(&self) -> Result<i64> {
        self.with_read_connection(store::query_last_memory_entry_id)
    }

    /// Calls `read` with the connection. If the project has no store, returns `T::default()`
    /// without creating one.
    fn with_read_connection<T: Default>(
        &self,
        read: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        match self.lock_state().connect_if_store_exists(&self.layout)? {
            Some(connection) => read(connection),
            None => Ok(T::default()),
        }
    }

    /// Calls `write` in a transaction, which is committed if it succeeds. Creates the store if the
    /// project has none.
    fn with_write_transaction<T>(&self, write: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let mut state = self.lock_state();
        let connection = state.connect(&self.layout)?;
        if connection.is_readonly(rusqlite::MAIN_DB)? {
            return Err(MemoryError::ReadOnlyStore.into());
        }
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let result = write(&transaction)?;
        transaction.commit()?;
        Ok(result)
    }

    /// Records that `entries` were read. The access times are written later, in one batch.
    fn record_access(&self, entries: &[Entry]) {
        let now = now_millis();
        self.lock_state()
            .pending_access_times
            .extend(entries.iter().map(|entry| (entry.id, now)));
    }

    fn lock_state(&self) -> MutexGuard<'_, ConnectionState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug, Default)]
struct ConnectionState {
    connection: Option<Connection>,
    /// The unsaved access time of each entry ID, in Unix milliseconds. Buffering them keeps a read
    /// from becoming a database write.
    pending_access_times: HashMap<i64, i64>,
}

impl ConnectionState {
    /// Returns the connection, opening it and creating the store if necessary.
    fn connect(&mut self, layout: &Layout) -> Result<&mut Connection> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => open_connection(layout)?,
        };
        Ok(self.connection.insert(connection))
    }

    /// Returns the connection, or `None` if the project has no store.
    fn connect_if_store_exists(&mut self, layout: &Layout) -> Result<Option<&Connection>> {
        if self.connection.is_none() && !layout.database_file().exists() {
            return Ok(None);
        }
        Ok(Some(self.connect(layout)?))
    }

    /// Saves `pending_access_times`. Errors are only logged: a sandboxed reader cannot write to the
    /// store, and access times affect nothing but a sort order.
    fn flush_access_times(&mut self) {
        let Some(connection) = &self.connection else {
            return;
        };
        if self.pending_access_times.is_empty() {
            return;
        }
        let access_times = std::mem::take(&mut self.pending_access_times);
        let sql = "UPDATE memory SET accessed = max(accessed, read.value)
            FROM json_each(?1) AS read WHERE memory.id = CAST(read.key AS INTEGER)";
        if let Err(error) = connection.execute(sql, [serde_json::json!(access_times).to_string()]) {
            tracing::debug!(%error, "cannot save memory access times");
        }
    }
}

impl Drop for ConnectionState {
    fn drop(&mut self) {
        self.flush_access_times();
    }
}

fn open_connection(layout: &Layout) -> Result<Connection> {
    if !layout.database_file().exists() {
        Workspace::new(layout).init_repository()?;
    }
    let connection = store::open_connection(layout)?;
    // An acknowledged write must survive a power failure.
    connection.pragma_update(None, "synchronous", "FULL")?;
    Ok(connection)
}
