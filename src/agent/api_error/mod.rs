//! `ApiError`: the category, cause and reset time of an error from a model API or a coding client.

mod body;
mod reset_time;
mod rules;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::{Timestamp, ZonedDateTime};
use regex::Regex;
use reqwest::header::HeaderMap;

use self::body::ErrorBody;
use self::rules::Evidence;

/// The category of an API error, which determines whether and how the request is retried.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum ErrorCategory {
    /// A rate limit, server error or network error. The same request can succeed later.
    Busy,
    /// A usage, credit or spending limit is reached.
    Quota,
    /// The API key or login is missing or invalid.
    Authentication,
    /// The prompt is larger than the model or the account accepts.
    ContextTooLong,
    /// The server does not accept a field of the request, or a keyword of a schema.
    UnsupportedField,
    /// Any other error, typically an invalid request.
    Permanent,
}

/// A classified error.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct ApiError {
    pub category: ErrorCategory,
    /// The status of the response, or else the status that the body or the message states.
    pub http_status: Option<u16>,
    /// The cause, followed by the error codes. It is not masked or truncated.
    pub message: String,
    /// The time from the error until `resets_at`.
    pub retry_after: Option<Duration>,
    /// When a request can succeed again, if the category is `Busy` or `Quota` and it is stated.
    pub resets_at: Option<Timestamp>,
    /// The last path segment of the field that an `UnsupportedField` error names.
    pub field: Option<String>,
    /// The limit in tokens that a `ContextTooLong` error states.
    pub context_window: Option<u64>,
}

impl ApiError {
    /// Classifies an HTTP response or an error event in a stream. `body` need not be JSON.
    pub(super) fn from_response(http_status: Option<u16>, headers: &HeaderMap, body: &str) -> Self {
        Self::classify(http_status, headers, body, &ZonedDateTime::now())
    }

    /// Classifies a coding client's error `message`, which may contain the API's JSON response.
    pub(super) fn from_message(http_status: Option<u16>, message: &str) -> Self {
        Self::from_response(http_status, &HeaderMap::new(), message)
    }

    /// Replaces the reset time with one that a client reports separately from the error.
    pub(super) fn with_reset_time(mut self, resets_at: Timestamp) -> Self {
        self.set_reset_time(resets_at, Timestamp::now());
        self
    }

    /// `now` is the time of the error, in the time zone of a message that names none.
    fn classify(
        http_status: Option<u16>,
        headers: &HeaderMap,
        text: &str,
        now: &ZonedDateTime,
    ) -> Self {
        let body = ErrorBody::parse(text);
        // An error in a stream arrives with status 200.
        let http_status = http_status
            .filter(|status| *status >= 300)
            .or(body.http_status);
        let resets_at = reset_time::find_reset_time(headers, &body, now);
        let message = body.format_message();
        let category = rules::find_category(&Evidence {
            http_status,
            codes: &body.codes,
            headers,
            message: &message,
            delay: resets_at.map(|time| compute_delay(now.timestamp(), time)),
        });
        let mut error = Self {
            category,
            http_status,
            message,
            retry_after: None,
            resets_at: None,
            field: None,
            context_window: None,
        };
        match category {
            ErrorCategory::UnsupportedField => error.field = body.find_field(),
            ErrorCategory::ContextTooLong => error.context_window = body.find_context_window(),
            _ => {}
        }
        if let Some(resets_at) = resets_at {
            error.set_reset_time(resets_at, now.timestamp());
        }
        error
    }

    fn set_reset_time(&mut self, resets_at: Timestamp, now: Timestamp) {
        let is_usable = match self.category {
            ErrorCategory::Busy => true,
            // The quota is still exhausted, so a time in the past is wrong.
            ErrorCategory::Quota => resets_at > now,
            _ => false,
        };
        if is_usable {
            self.resets_at = Some(resets_at.max(now));
            self.retry_after = Some(compute_delay(now, resets_at));
        }
    }
}

/// Returns the time from `now` until `time`, or zero if `time` is in the past.
fn compute_delay(now: Timestamp, time: Timestamp) -> Duration {
    Duration::try_from(time.duration_since(now)).unwrap_or_default()
}

/// Compiles a case-insensitive pattern that matches any of `alternatives`.
fn compile_any_of(alternatives: &[&str]) -> Regex {
    Regex::new(&format!("(?i){}", alternatives.join("|"))).expect("the pattern is a valid constant")
}
