//! Errors from evaluating an expression or rendering a template.
//!
//! Do not reword the messages in this file. When a step fails under `continue_on_error`, its error
//! message is recomputed at each replay and hashed into its output digest, so a change would make
//! finished steps of open runs stale.

use std::fmt;

use serde_json::Value as Json;

use crate::document::SourceSpan;
use crate::error::Error;
use crate::{limits, text};

/// An error from evaluating an expression or rendering a template. The message starts with the
/// source location.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum TemplateError {
    /// Evaluation exceeded [`limits::MAX_TEMPLATE_INSTRUCTIONS`].
    #[error(
        "{span}: the template went over the limit of {} operations",
        limits::MAX_TEMPLATE_INSTRUCTIONS
    )]
    InstructionLimit {
        /// The location of the template.
        span: SourceSpan,
    },
    /// The output exceeded [`limits::MAX_RENDERED_BYTES`].
    #[error(
        "{span}: the template printed more than the limit of {}",
        limits::format_size(limits::MAX_RENDERED_BYTES)
    )]
    OutputLimit {
        /// The location of the template.
        span: SourceSpan,
    },
    /// A referenced variable or field is undefined.
    #[error("{span}: {value}")]
    Undefined {
        /// The location of the reference.
        span: SourceSpan,
        /// The undefined value.
        value: UndefinedValue,
    },
    /// An expression evaluated to a value of the wrong type.
    #[error("{span}: `{expression}` gave {actual}, and must give {expected}")]
    WrongType {
        /// The location of the expression.
        span: SourceSpan,
        /// The text of the expression.
        expression: String,
        /// The description of the actual value.
        actual: String,
        /// The description of the expected type.
        expected: String,
    },
    /// Any other error from the template engine.
    #[error("{span}: {message}")]
    Other {
        /// The location of the template.
        span: SourceSpan,
        /// The template engine's message.
        message: String,
    },
}

impl From<TemplateError> for Error {
    fn from(error: TemplateError) -> Self {
        Self::invalid_input(error)
    }
}

/// The first undefined segment of a reference.
#[derive(Debug, Clone)]
pub(crate) struct UndefinedValue {
    /// The dotted path up to and including the undefined segment.
    pub(super) path: String,
    /// The dotted path of the value that lacks the segment.
    pub(super) parent_path: String,
    pub(super) cause: UndefinedCause,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum UndefinedCause {
    StepSkipped,
    StepFailed,
    ArtifactMissing,
    Unknown,
}

impl fmt::Display for UndefinedValue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "`{}` has no value", self.path)?;
        let (reason, flag) = match self.cause {
            UndefinedCause::StepSkipped => ("that step was skipped", "skipped"),
            UndefinedCause::StepFailed => ("that step failed", "failed"),
            UndefinedCause::ArtifactMissing => ("there is no such artifact", "exists"),
            UndefinedCause::Unknown => {
                return formatter.write_str(
                    "; if it is optional, test it with `is defined` or give it a `| default(...)`",
                );
            }
        };
        let parent_path = &self.parent_path;
        write!(
            formatter,
            ", because {reason}; test `{parent_path}.{flag}` first"
        )
    }
}

/// Describes `value` for an error message, as in `the number 3`.
pub(crate) fn describe_value(value: &Json) -> String {
    match value {
        Json::Null => "nothing (null)".to_owned(),
        Json::Bool(boolean) => format!("the boolean {boolean}"),
        Json::Number(number) => format!("the number {number}"),
        Json::String(string) => format!("the string \"{}\"", text::truncate_line(string, 60)),
        Json::Array(_) => "a list".to_owned(),
        Json::Object(_) => "a map".to_owned(),
    }
}
