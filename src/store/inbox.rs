//! The `inbox` table: requests from other processes to a run's lock owner, and its replies.

use rusqlite::{OptionalExtension, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Store;
use super::columns::{decode_json_column, encode_json};
use crate::error::Result;

/// The state of a request in the inbox.
#[derive(Debug)]
pub(crate) enum InboxStatus<Reply> {
    /// The lock owner has not handled the request yet.
    Pending,
    /// The lock owner handled the request, with this reply.
    Answered(Reply),
    /// A new lock owner cleared the inbox, so the request had no effect.
    Dropped,
}

impl Store {
    /// Adds `request` to the inbox of `run_id`, with secrets masked, and returns its ID.
    pub(crate) fn post_request<Request: Clone + Serialize + DeserializeOwned>(
        &self,
        run_id: u32,
        request: &Request,
    ) -> Result<i64> {
        let request = self.load_secrets().mask_record(request.clone());
        self.connection.execute(
            "INSERT INTO inbox (run, request) VALUES (?1, ?2)",
            params![run_id, encode_json(&request)?],
        )?;
        Ok(self.connection.last_insert_rowid())
    }

    /// Returns the requests for `run_id` that have no reply, with their IDs, oldest first.
    pub(crate) fn list_unanswered_requests<Request: DeserializeOwned>(
        &self,
        run_id: u32,
    ) -> Result<Vec<(i64, Request)>> {
        let mut select = self.connection.prepare_cached(
            "SELECT id, request FROM inbox WHERE run = ?1 AND reply IS NULL ORDER BY id",
        )?;
        let requests = select.query_map([run_id], |row| {
            Ok((row.get(0)?, decode_json_column(row, 1)?))
        })?;
        Ok(requests.collect::<Result<_, _>>()?)
    }

    /// Saves the `reply` to `request_id`.
    ///
    /// Call this in the transaction that records the request's events, so that both are atomic.
    pub(crate) fn save_reply(&self, request_id: i64, reply: &impl Serialize) -> Result<()> {
        self.connection.execute(
            "UPDATE inbox SET reply = ?2 WHERE id = ?1",
            params![request_id, encode_json(reply)?],
        )?;
        Ok(())
    }

    /// Returns the state of `request_id`, and deletes the request if it has a reply.
    pub(crate) fn take_reply<Reply: DeserializeOwned>(
        &self,
        request_id: i64,
    ) -> Result<InboxStatus<Reply>> {
        let sql = "SELECT reply FROM inbox WHERE id = ?1";
        let row: Option<Option<Reply>> = self
            .connection
            .query_row(sql, [request_id], |row| decode_json_column(row, 0))
            .optional()?;
        match row {
            None => Ok(InboxStatus::Dropped),
            Some(None) => Ok(InboxStatus::Pending),
            Some(Some(reply)) => {
                self.connection
                    .execute("DELETE FROM inbox WHERE id = ?1", [request_id])?;
                Ok(InboxStatus::Answered(reply))
            }
        }
    }

    /// Deletes `request_id` unless it has a reply. Returns whether it was deleted.
    pub(crate) fn withdraw_request(&self, request_id: i64) -> Result<bool> {
        let sql = "DELETE FROM inbox WHERE id = ?1 AND reply IS NULL";
        let deleted_count = self.connection.execute(sql, [request_id])?;
        Ok(deleted_count == 1)
    }

    /// Deletes the requests for `run_id` that a previous lock owner left unanswered.
    ///
    /// A sender that is still waiting posts its request again. The decision of a sender that has
    /// exited must not take effect days later.
    pub(crate) fn clear_inbox(&self, run_id: u32) -> Result<()> {
        let sql = "DELETE FROM inbox WHERE run = ?1 AND reply IS NULL";
        self.connection.execute(sql, [run_id])?;
        Ok(())
    }
}
