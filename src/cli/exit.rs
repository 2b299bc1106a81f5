//! The documented exit codes.

use std::process::ExitCode;

use flow::Error;

/// How a command ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// The command succeeded, or the run is done.
    Success,
    /// The command or the run failed.
    Failed,
    /// A file or the request is invalid, or the request is not allowed.
    Invalid,
    /// The run waits for the user.
    Waiting,
    /// The run is cancelled.
    Cancelled,
    /// The signal with this number stopped flow.
    Signal(i32),
}

impl Exit {
    pub fn from_error(error: &Error) -> Self {
        match error {
            Error::Invalid(_) | Error::User(_) => Self::Invalid,
            _ => Self::Failed,
        }
    }

    pub fn code(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::Failed => 1,
            Self::Invalid => 2,
            Self::Waiting => 3,
            Self::Cancelled => 4,
            Self::Signal(signal) => 128 + signal as u8,
        }
    }
}

/// A command that returns nothing has succeeded.
impl From<()> for Exit {
    fn from((): ()) -> Self {
        Self::Success
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit.code())
    }
}
