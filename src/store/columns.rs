//! The encoding of column values: JSON for structured values, and Unix milliseconds for times.

use jiff::Timestamp;
use rusqlite::Row;
use rusqlite::types::Type;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::document::json::parse_deep_json;
use crate::error::{Error, Result};

pub(super) fn encode_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| {
        Error::Internal(format!("cannot serialize a value for the store: {error}"))
    })
}

/// Deserializes the JSON in column `index` of `row`. SQL `NULL` is read as JSON `null`.
pub(crate) fn decode_json_column<T: DeserializeOwned>(
    row: &Row,
    index: usize,
) -> rusqlite::Result<T> {
    let json = row.get_ref(index)?.as_str().unwrap_or("null");
    serde_json::from_str(json)
        // The value may exceed the parser's recursion limit, which the serializer does not have.
        .or_else(|error| {
            parse_deep_json(json)
                .and_then(serde_json::from_value)
                .map_err(|_| error)
        })
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(index, Type::Text, error.into()))
}

/// Reads the time in column `index` of `row`. An out-of-range value is read as the Unix epoch.
pub(crate) fn decode_timestamp_column(row: &Row, index: usize) -> rusqlite::Result<Timestamp> {
    Ok(Timestamp::from_millisecond(row.get(index)?).unwrap_or_default())
}

/// Returns the current time in milliseconds since the Unix epoch.
pub(crate) fn now_millis() -> i64 {
    Timestamp::now().as_millisecond()
}
