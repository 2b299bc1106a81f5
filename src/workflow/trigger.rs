//! The validated `triggers` of a workflow, which start it again on a file change or a timer.

use std::time::Duration;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::error::Error;
use crate::template::{CodeFragment, Expression, Template};

const MIN_INTERVAL: Duration = Duration::from_secs(1);

/// The validated `triggers` of a workflow.
#[derive(Debug)]
pub(crate) struct Triggers {
    /// The condition under which the triggers apply. `None` means always.
    pub(crate) condition: Option<Expression>,
    /// Matches the files whose modification starts a run.
    pub change: Gitignore,
    /// The maximum interval between runs. Pass the rendered text to [`Self::parse_interval`].
    pub(crate) every: Option<Template>,
}

/// The value of `triggers.every` is malformed or shorter than one second.
#[derive(Debug, thiserror::Error)]
#[error("invalid interval `{value}`: expected a duration of at least 1s, such as `30m` or `2h`")]
pub(crate) struct IntervalError {
    value: String,
}

impl From<IntervalError> for Error {
    fn from(error: IntervalError) -> Self {
        Self::invalid_input(error)
    }
}

impl Triggers {
    /// Parses the rendered `value` of `every`. Returns `None` if it is blank, which disables the
    /// timer.
    pub(crate) fn parse_interval(value: &str) -> Result<Option<Duration>, IntervalError> {
        if value.trim().is_empty() {
            return Ok(None);
        }
        match humantime::parse_duration(value.trim()) {
            Ok(interval) if interval >= MIN_INTERVAL => Ok(Some(interval)),
            _ => Err(IntervalError {
                value: value.to_owned(),
            }),
        }
    }

    /// Returns the code of `condition` and `every`.
    pub(super) fn code_fragments(&self) -> impl Iterator<Item = &CodeFragment> {
        let condition = self.condition.iter().map(|expression| &expression.code);
        condition.chain(self.every.iter().map(|template| &template.code))
    }

    /// Builds the matcher for the .gitignore-style `patterns`.
    pub(super) fn build_matcher(patterns: &[String]) -> Result<Gitignore, ignore::Error> {
        let mut builder = GitignoreBuilder::new("");
        for pattern in patterns {
            builder.add_line(None, pattern.trim_start_matches("./"))?;
        }
        builder.build()
    }
}
