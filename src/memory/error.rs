//! The errors for invalid or forbidden memory requests.

use crate::document::json::JsonError;
use crate::error::Error;
use crate::limits::{self, format_size};

/// The reason why memory rejected a request.
#[derive(Debug, thiserror::Error)]
pub(crate) enum MemoryError {
    /// A key, namespace or tag is empty, is too long or contains a control character.
    #[error(
        "invalid {field}: expected one line of 1 to {} bytes",
        limits::MAX_MEMORY_NAME_BYTES
    )]
    InvalidName {
        /// `key`, `namespace` or `tag`.
        field: &'static str,
    },
    /// The value exceeds [`limits::MAX_MEMORY_VALUE_BYTES`].
    #[error(
        "value of {size} bytes exceeds the limit of {}; write it to a file and store the path",
        format_size(limits::MAX_MEMORY_VALUE_BYTES)
    )]
    ValueTooLarge {
        /// The size of the value's JSON, in bytes.
        size: usize,
    },
    /// The value could not be read back unchanged.
    #[error("invalid value: {0}")]
    InvalidValue(#[from] JsonError),
    /// The entry has more than [`limits::MAX_MEMORY_TAGS`] tags.
    #[error(
        "too many tags: expected at most {}, got {count}",
        limits::MAX_MEMORY_TAGS
    )]
    TooManyTags {
        /// The number of tags.
        count: usize,
    },
    /// A parameter is outside the range from 0 to 1.
    #[error("invalid {parameter}: expected a number from 0 to 1, got {value}")]
    OutOfRange {
        /// The parameter's name.
        parameter: &'static str,
        /// The invalid value.
        value: f64,
    },

    // Agents read the next three messages as tool results, so they are addressed to the agent.
    /// The key is private to another author.
    #[error("`{key}` is private to {owner}, and you are {author}; use a key of your own")]
    PrivateKey {
        /// The key.
        key: String,
        /// The author who owns the key.
        owner: String,
        /// The author who made the request.
        author: String,
    },
    /// The request would make another author's shared key private.
    #[error("`{key}` was written by {previous_author}, so it cannot become private to you")]
    CannotMakePrivate {
        /// The key.
        key: String,
        /// The author of the key's current value.
        previous_author: String,
    },
    /// An agent tried to delete a key with shared findings.
    #[error("`{key}` holds what scouts have found, and only a person may delete it")]
    ProtectedFindings {
        /// The key.
        key: String,
    },
    /// The database cannot be written, as is the case in a sandbox.
    #[error(
        "the store is read-only for this process, as it is in a sandbox; storing, deleting and \
         searching all require write access"
    )]
    ReadOnlyStore,

    // The next two messages must not change: `memory.search` in a template raises them as
    // evaluation errors, which are hashed.
    /// A keyword query exceeds [`limits::MAX_MEMORY_QUERY_BYTES`].
    #[error(
        "the query is over the limit of {}",
        format_size(limits::MAX_MEMORY_QUERY_BYTES)
    )]
    QueryTooLong,
    /// A keyword query has no alphanumeric character.
    #[error("the query has no letter or digit to search for")]
    NoSearchTerms,

    /// A semantic query is blank.
    #[error("the query is empty")]
    EmptyQuery,
    /// A listing without a query requested the relevance order.
    #[error("sorting by relevance requires a search query")]
    RelevanceWithoutQuery,
    /// A semantic or hybrid search was requested, but no embedding model is configured.
    #[error(
        "semantic and hybrid search require an embedding model, and none is configured; add \
         `embeddings: all-MiniLM-L6-v2` to .flow/config.yaml, or \
         `embeddings: {{ model: PROVIDER/MODEL }}` for a server; keyword search needs no model"
    )]
    NoEmbeddingModel,
    /// The embedding model failed on a batch of entries.
    #[error("{reason} (while embedding the entries {keys})")]
    EmbeddingFailed {
        /// The model's error message.
        reason: String,
        /// The keys of the entries in the batch, separated by commas.
        keys: String,
    },
    /// The embedding model's vectors differ in length from those that are stored under its ID.
    #[error(
        "embedding model {model} returned {actual} dimensions, but its stored vectors have \
         {stored}; give the new model a different name"
    )]
    DimensionMismatch {
        /// The model's ID.
        model: String,
        /// The length of a stored vector.
        stored: usize,
        /// The length of the query's vector.
        actual: usize,
    },
}

impl From<MemoryError> for Error {
    fn from(error: MemoryError) -> Self {
        match error {
            MemoryError::InvalidName { .. }
            | MemoryError::ValueTooLarge { .. }
            | MemoryError::InvalidValue(_)
            | MemoryError::TooManyTags { .. }
            | MemoryError::OutOfRange { .. }
            | MemoryError::QueryTooLong
            | MemoryError::NoSearchTerms
            | MemoryError::EmptyQuery
            | MemoryError::RelevanceWithoutQuery => Self::invalid_input(error),
            MemoryError::PrivateKey { .. }
            | MemoryError::CannotMakePrivate { .. }
            | MemoryError::ProtectedFindings { .. }
            | MemoryError::ReadOnlyStore => Self::forbidden(error),
            MemoryError::NoEmbeddingModel
            | MemoryError::EmbeddingFailed { .. }
            | MemoryError::DimensionMismatch { .. } => Self::conflict(error),
        }
    }
}

/// Checks that `value`, the argument for `parameter`, is between 0 and 1 inclusive.
pub(super) fn check_unit_range(parameter: &'static str, value: f64) -> Result<(), MemoryError> {
    if !(0.0..=1.0).contains(&value) {
        return Err(MemoryError::OutOfRange { parameter, value });
    }
    Ok(())
}
