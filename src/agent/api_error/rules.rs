//! The table that assigns a category to an error.

use std::sync::LazyLock;
use std::time::Duration;

use indexmap::IndexSet;
use regex::Regex;
use reqwest::header::HeaderMap;

use super::ErrorCategory::{
    self, Authentication, Busy, ContextTooLong, Permanent, Quota, UnsupportedField,
};
use super::compile_any_of;
use Condition::{Header, HeaderValue, ShortDelay, Status, StatusFrom, StatusOrNone};

/// The longest delay that indicates a rate limit, and not a quota.
const MAX_SHORT_DELAY: Duration = Duration::from_secs(5 * 60);

/// The statuses that do not identify a cause. Gemini CLI reports 500 for an error without a status.
const AMBIGUOUS_STATUS: Condition = StatusOrNone(&[400, 403, 422, 429, 500]);

/// What is known about an error.
pub(super) struct Evidence<'a> {
    pub http_status: Option<u16>,
    pub codes: &'a IndexSet<String>,
    pub headers: &'a HeaderMap,
    pub message: &'a str,
    /// The time until the reset that the error states.
    pub delay: Option<Duration>,
}

enum Condition {
    Status(&'static [u16]),
    /// The status is this one or a higher one.
    StatusFrom(u16),
    /// The status is one of these, or is unknown.
    StatusOrNone(&'static [u16]),
    /// The pattern matches one of the codes.
    Code(Regex),
    /// The header is present.
    Header(&'static str),
    HeaderValue(&'static str, &'static str),
    /// The error states a delay of at most [`MAX_SHORT_DELAY`].
    ShortDelay,
    /// The pattern matches a part of the message.
    Text(Regex),
}

impl Condition {
    fn matches(&self, evidence: &Evidence) -> bool {
        let status = evidence.http_status;
        match self {
            Self::Status(statuses) => status.is_some_and(|status| statuses.contains(&status)),
            Self::StatusFrom(minimum) => status.is_some_and(|status| status >= *minimum),
            Self::StatusOrNone(statuses) => status.is_none_or(|status| statuses.contains(&status)),
            Self::Code(pattern) => evidence.codes.iter().any(|code| pattern.is_match(code)),
            Self::Header(name) => evidence.headers.contains_key(*name),
            Self::HeaderValue(name, expected) => evidence
                .headers
                .get(*name)
                .is_some_and(|value| value == expected),
            Self::ShortDelay => evidence.delay.is_some_and(|delay| delay <= MAX_SHORT_DELAY),
            Self::Text(pattern) => pattern.is_match(evidence.message),
        }
    }
}

fn match_code(alternatives: &[&str]) -> Condition {
    Condition::Code(compile_any_of(&[&format!(
        "^(?:{})$",
        alternatives.join("|")
    )]))
}

fn match_text(alternatives: &[&str]) -> Condition {
    Condition::Text(compile_any_of(alternatives))
}

/// The first rule whose conditions all match applies. Statuses, codes and headers that identify a
/// cause precede the wording, which providers change without notice. tests.rs has a real error for
/// each rule.
#[rustfmt::skip]
static RULES: LazyLock<Vec<(ErrorCategory, Vec<Condition>)>> = LazyLock::new(|| vec![
    // Statuses. OpenRouter also sends 402 while other requests reserve the remaining credit.
    (Authentication, vec![Status(&[401])]),
    (Busy, vec![match_code(&["openrouter_in_flight_budget"])]),
    (Quota, vec![Status(&[402])]),
    (ContextTooLong, vec![Status(&[413])]),

    // Codes.
    (Authentication, vec![match_code(&[
        "authentication_error|invalid_api_key|API_KEY_INVALID|UNAUTHENTICATED",
    ])]),
    (Quota, vec![match_code(&[
        "insufficient_quota|billing_error|enforced_spend_limit_reached",
        "usage_limit_reached|usage_not_included|QUOTA_EXHAUSTED|.*PerDay.*",
    ])]),
    (ContextTooLong, vec![match_code(&["context_length_exceeded|exceed_context_size_error"])]),
    (UnsupportedField, vec![match_code(&[
        "unknown_parameter|unsupported_parameter|unsupported_value|invalid_json_schema",
    ])]),
    (Busy, vec![match_code(&["overloaded_error|server_is_overloaded|UNAVAILABLE"])]),
    (Busy, vec![StatusFrom(501)]),

    // Headers. A request that alone exceeds a per-minute limit never succeeds after a delay.
    (Quota, vec![Status(&[429]), HeaderValue("anthropic-ratelimit-unified-status", "rejected")]),
    (ContextTooLong, vec![AMBIGUOUS_STATUS, match_text(&["request too large"])]),
    (Busy, vec![Status(&[429]), Header("retry-after")]),

    // Wording. The first rule is for messages that mention a limit which is not the cause.
    (Busy, vec![AMBIGUOUS_STATUS, match_text(&[r"not your usage limit|\(e\.g\. check quota\)"])]),
    (Quota, vec![AMBIGUOUS_STATUS, match_text(&[
        "per.?day|daily quota",
        "credit balance|insufficient.(?:quota|balance|credits)|out of (?:credits|extra usage)",
        "usage limit|hit your .{0,20}limit|(?:hour|weekly|session) limit reached",
        "spend(?:ing)? (?:limit|cap)|with your ChatGPT plan, upgrade",
    ])]),
    (ContextTooLong, vec![AMBIGUOUS_STATUS, match_text(&[
        "(?:prompt|input) is too long|reduce the length of the messages",
        "maximum (?:context|prompt) length|input token count.{0,20} exceeds",
        "(?:exceeds?|out of room in) .{0,20}context (?:window|size|limit|length)",
    ])]),
    // Gemini also calls its per-minute rate limit a quota, but then states a delay.
    (Busy, vec![StatusOrNone(&[403, 429]), ShortDelay]),
    (Quota, vec![AMBIGUOUS_STATUS, match_text(&[r"\bquota\b"])]),
    (Busy, vec![Status(&[408, 429, 498, 500])]),
    (Authentication, vec![match_text(&[
        "(?:invalid|incorrect|missing).{0,20}api.?key",
        "api.?key.{0,20}(?:invalid|not valid|missing|expired)",
        "unauthenticated|unauthorized|authentication.(?:required|failed|error)",
        "not logged in|missing environment variable|please run /login|sign in again",
    ])]),
    (UnsupportedField, vec![StatusOrNone(&[400, 422]), match_text(&[
        "(?:unknown|unsupported|unrecognized) (?:parameter|field|name|request argument)",
        "property '[^']+' is (?:unsupported|not supported)|extra inputs are not permitted",
        "argument not supported|does not support (?:parameter|response.format)",
        "response_format type is unavailable|invalid schema for response_format",
    ])]),
    (Busy, vec![StatusOrNone(&[]), match_text(&[
        "rate.?limit|too many requests|(?:try again|retry) (?:in|after) [0-9]",
        "overloaded|at capacity|high demand|temporarily|unavailable|server.error|api_error",
        "disconnected|connection|cannot connect|fetch failed|error sending request|timed out",
    ])]),
]);

/// Returns the category of the first rule that matches `evidence`.
pub(super) fn find_category(evidence: &Evidence) -> ErrorCategory {
    for (category, conditions) in RULES.iter() {
        if conditions
            .iter()
            .all(|condition| condition.matches(evidence))
        {
            return *category;
        }
    }
    Permanent
}
