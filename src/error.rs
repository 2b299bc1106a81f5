//! The library's error type.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::document::{Diagnostics, ReadError};
use crate::hint::Hint;

/// The result of a library call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from a library call. [`Error::kind`] classifies it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A user's file is invalid. Each diagnostic has a source span.
    #[error("{0}")]
    Invalid(#[from] Diagnostics),
    /// The request cannot be carried out as given. Nothing was changed.
    #[error(transparent)]
    User(#[from] UserError),
    /// An I/O operation failed.
    #[error("cannot {action}: {source}")]
    Io {
        /// The operation, such as "write .flow/config.yaml".
        action: String,
        /// The operating system's error.
        source: std::io::Error,
    },
    /// A database operation failed.
    #[error("database error: {0}")]
    Store(#[from] rusqlite::Error),
    /// A server is unreachable. A retry may succeed.
    #[error("{0}")]
    Unavailable(String),
    /// Stored data, an external program or flow itself violated an invariant.
    #[error("{0}")]
    Internal(String),
}

/// The category of an [`Error`], from which a front end derives an exit code or an HTTP status.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// A user's file is invalid.
    InvalidFile,
    /// A value in the request is malformed, out of range or missing.
    InvalidInput,
    /// A name in the request matches nothing.
    NotFound,
    /// The request matches more than one run, step or artifact.
    Ambiguous,
    /// The current state of the run or project does not allow the request.
    Conflict,
    /// The caller is not permitted to make the request.
    Forbidden,
    /// An I/O operation failed.
    Io,
    /// A database operation failed.
    Store,
    /// A server is unreachable.
    Unavailable,
    /// An invariant was violated.
    Internal,
}

/// The source of a [`UserError`]: an error type with fields, or a message.
type Cause = Box<dyn std::error::Error + Send + Sync>;

impl Error {
    /// Creates an [`ErrorKind::InvalidInput`] error.
    pub fn invalid_input(cause: impl Into<Cause>) -> Self {
        UserError::new(ErrorKind::InvalidInput, cause).into()
    }

    /// Creates an [`ErrorKind::NotFound`] error.
    pub fn not_found(cause: impl Into<Cause>) -> Self {
        UserError::new(ErrorKind::NotFound, cause).into()
    }

    /// Creates an [`ErrorKind::Ambiguous`] error.
    pub fn ambiguous(cause: impl Into<Cause>) -> Self {
        UserError::new(ErrorKind::Ambiguous, cause).into()
    }

    /// Creates an [`ErrorKind::Conflict`] error.
    pub fn conflict(cause: impl Into<Cause>) -> Self {
        UserError::new(ErrorKind::Conflict, cause).into()
    }

    /// Creates an [`ErrorKind::Forbidden`] error.
    pub fn forbidden(cause: impl Into<Cause>) -> Self {
        UserError::new(ErrorKind::Forbidden, cause).into()
    }

    /// Adds `hint` to an [`Error::User`]. Other variants carry no hints and are returned unchanged.
    #[must_use]
    pub fn with_hint(mut self, hint: Hint) -> Self {
        if let Self::User(error) = &mut self {
            error.hints.push(hint);
        }
        self
    }

    /// Returns the category of this error.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Invalid(_) => ErrorKind::InvalidFile,
            Self::User(error) => error.kind,
            Self::Io { .. } => ErrorKind::Io,
            Self::Store(_) => ErrorKind::Store,
            Self::Unavailable(_) => ErrorKind::Unavailable,
            Self::Internal(_) => ErrorKind::Internal,
        }
    }

    /// Returns the actions that may resolve this error, most useful first.
    pub fn hints(&self) -> &[Hint] {
        match self {
            Self::User(error) => &error.hints,
            _ => &[],
        }
    }

    /// Returns the cause of an [`Error::User`] if it has type `T`.
    ///
    /// An error that was returned by another process keeps only its kind, message and hints.
    pub fn downcast_ref<T: std::error::Error + 'static>(&self) -> Option<&T> {
        match self {
            Self::User(error) => error.cause.downcast_ref(),
            _ => None,
        }
    }
}

/// An error that the user can resolve by changing the request.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "SerializedUserError", into = "SerializedUserError")]
pub struct UserError {
    kind: ErrorKind,
    cause: Arc<dyn std::error::Error + Send + Sync>,
    hints: Vec<Hint>,
}

impl UserError {
    fn new(kind: ErrorKind, cause: impl Into<Cause>) -> Self {
        Self {
            kind,
            cause: cause.into().into(),
            hints: Vec::new(),
        }
    }
}

impl fmt::Display for UserError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(formatter)
    }
}

impl std::error::Error for UserError {}

/// A [`UserError`] as the lock owner of a run stores it in the inbox for another process.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum SerializedUserError {
    /// An [`ErrorKind::Conflict`] without hints.
    Message(String),
    Detailed {
        kind: ErrorKind,
        message: String,
        hints: Vec<Hint>,
    },
}

impl From<UserError> for SerializedUserError {
    fn from(error: UserError) -> Self {
        let message = error.to_string();
        if error.kind == ErrorKind::Conflict && error.hints.is_empty() {
            return Self::Message(message);
        }
        Self::Detailed {
            kind: error.kind,
            message,
            hints: error.hints,
        }
    }
}

impl From<SerializedUserError> for UserError {
    fn from(serialized: SerializedUserError) -> Self {
        match serialized {
            SerializedUserError::Message(message) => Self::new(ErrorKind::Conflict, message),
            SerializedUserError::Detailed {
                kind,
                message,
                hints,
            } => Self {
                hints,
                ..Self::new(kind, message)
            },
        }
    }
}

/// Converts an I/O error to [`Error::Io`], naming the operation that failed.
pub trait IoContext<T> {
    /// Names the operation as `action`, such as "run git".
    fn context(self, action: &str) -> Result<T>;
    /// Names the operation as `verb`, such as "read", applied to `path`.
    fn with_path(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T, E: Into<std::io::Error>> IoContext<T> for Result<T, E> {
    fn context(self, action: &str) -> Result<T> {
        self.map_err(|source| Error::Io {
            action: action.to_owned(),
            source: source.into(),
        })
    }

    fn with_path(self, verb: &str, path: &Path) -> Result<T> {
        self.or_else(|source| Err(source).context(&format!("{verb} {}", path.display())))
    }
}

impl From<ReadError> for Error {
    fn from(error: ReadError) -> Self {
        if error.is_not_found() {
            Self::not_found(error)
        } else {
            Self::invalid_input(error)
        }
    }
}
