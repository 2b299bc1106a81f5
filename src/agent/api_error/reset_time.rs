//! Extracts the time at which a limit resets from an error's headers, fields or message.

use std::sync::LazyLock;

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ZonedDateTime};
use regex::{Captures, Regex};
use reqwest::header::HeaderMap;

use super::body::ErrorBody;
use super::compile_any_of;

const ONE_MINUTE: SignedDuration = SignedDuration::from_mins(1);
/// A clock time that passed at most this long ago is imminent, and does not mean the next day.
/// Messages omit the seconds, and clocks differ.
const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_mins(5);
/// A larger Unix time is in milliseconds.
const MAX_EPOCH_SECONDS: i64 = 100_000_000_000;
const MONTHS: [&str; 12] = [
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];

/// Matches the text before a duration.
static DELAY_PREFIX: LazyLock<Regex> =
    LazyLock::new(|| compile_any_of(&["(?:try again|retry|retrying|resets?) (?:in|after) "]));

/// Matches one component at the start of a duration, such as `2h` or `, 5 minutes`.
static DURATION_COMPONENT: LazyLock<Regex> =
    LazyLock::new(|| compile_any_of(&[r"^(?:,? (?:and )?)?([0-9]+(?:\.[0-9]+)?) ?([a-z]+)"]));

/// Matches a clock time with an optional date and an optional time zone.
static CLOCK_TIME: LazyLock<Regex> = LazyLock::new(|| {
    compile_any_of(&[concat!(
        r"(?:resets?|try again|regain access)(?: at| on)? ",
        r"(?:(?<date>[0-9]{4}-[0-9]{2}-[0-9]{2}) (?:at )?",
        r"|(?<month>[a-z]{3})[a-z]* (?<day>[0-9]{1,2})(?:st|nd|rd|th)?",
        r"(?:, (?<year>[0-9]{4}))?,? (?:at )?)?",
        r"(?<hour>[0-9]{1,2})(?::(?<minute>[0-9]{2}))?(?:\s?(?<meridiem>[ap]m))?",
        r"(?: \((?<zone>[^)]+)\)| (?<utc>UTC))?",
    )])
});

/// Returns the time at which a request can succeed again, from the most precise source.
pub(super) fn find_reset_time(
    headers: &HeaderMap,
    body: &ErrorBody,
    now: &ZonedDateTime,
) -> Option<Timestamp> {
    let add_to_now = |delay| now.timestamp().checked_add(delay).ok();
    let stated_time = read_retry_after(headers, now.timestamp())
        .or_else(|| parse_time(body.reset_epoch.as_deref()?))
        .or_else(|| add_to_now(find_delay(&body.message)?))
        .or_else(|| add_to_now(parse_duration(body.retry_delay.as_deref()?)?))
        .or_else(|| find_clock_time(&body.message, now))
        .or_else(|| read_limit_headers(headers, now.timestamp()));
    // For a daily quota, Gemini may state the delay of its per-minute limit. Daily quotas reset at
    // midnight Pacific time (ai.google.dev/gemini-api/docs/rate-limits).
    if body.codes.iter().any(|code| code.contains("PerDay"))
        && stated_time <= add_to_now(ONE_MINUTE)
    {
        let pacific_time = now.timestamp().in_tz("America/Los_Angeles").ok()?;
        return Some(
            pacific_time
                .tomorrow()
                .ok()?
                .start_of_day()
                .ok()?
                .timestamp(),
        );
    }
    stated_time
}

fn get_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

/// Reads `retry-after-ms`, or else `retry-after`, which has a number of seconds or a date.
fn read_retry_after(headers: &HeaderMap, now: Timestamp) -> Option<Timestamp> {
    for (name, unit) in [("retry-after-ms", "ms"), ("retry-after", "s")] {
        if let Some(value) = get_header(headers, name)
            && let Some(delay) = parse_duration(&format!("{value}{unit}"))
            && value.parse::<f64>().is_ok()
        {
            return now.checked_add(delay).ok();
        }
    }
    jiff::fmt::rfc2822::DateTimeParser::new()
        .parse_timestamp(get_header(headers, "retry-after")?)
        .ok()
}

/// Returns the latest reset time of the exhausted limits. Every response also has the reset times
/// of limits that are not exhausted.
fn read_limit_headers(headers: &HeaderMap, now: Timestamp) -> Option<Timestamp> {
    let mut latest_time = None;
    for name in headers.keys().map(|name| name.as_str()) {
        if !name.contains("ratelimit") || !name.contains("reset") {
            continue;
        }
        let get_sibling = |word| get_header(headers, &name.replace("reset", word));
        let is_exhausted = get_sibling("remaining") == Some("0")
            || (name == "anthropic-ratelimit-unified-reset"
                && get_sibling("status") == Some("rejected"));
        if is_exhausted && let Some(value) = get_header(headers, name) {
            let time = parse_time(value).or_else(|| now.checked_add(parse_duration(value)?).ok());
            latest_time = latest_time.max(time);
        }
    }
    latest_time
}

/// Parses an RFC 3339 time, or a Unix time in seconds or milliseconds.
fn parse_time(text: &str) -> Option<Timestamp> {
    match text.parse::<i64>() {
        Ok(number) if number > MAX_EPOCH_SECONDS => Timestamp::from_millisecond(number).ok(),
        Ok(number) => Timestamp::from_second(number).ok(),
        Err(_) => text.parse().ok(),
    }
}

/// Returns the delay in a phrase such as `try again in 2h 5m`.
fn find_delay(message: &str) -> Option<SignedDuration> {
    DELAY_PREFIX
        .find_iter(message)
        .find_map(|prefix| parse_duration(&message[prefix.end()..]))
}

/// Parses the duration at the start of `text`, such as `9m38.016s` or `4 days 2 hours`.
fn parse_duration(mut text: &str) -> Option<SignedDuration> {
    let mut total_seconds = None;
    while let Some(component) = DURATION_COMPONENT.captures(text) {
        let unit_seconds = match component[2].to_lowercase().as_str() {
            "ms" | "millisecond" | "milliseconds" => 0.001,
            "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
            "d" | "day" | "days" => 86_400.0,
            _ => break,
        };
        *total_seconds.get_or_insert(0.0) += component[1].parse::<f64>().ok()? * unit_seconds;
        text = &text[component[0].len()..];
    }
    SignedDuration::try_from_secs_f64(total_seconds?).ok()
}

/// Returns the next occurrence of the time in a phrase such as `resets 3am (Europe/Paris)`.
fn find_clock_time(message: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let captures = CLOCK_TIME.captures(message)?;
    let time = parse_time_of_day(&captures)?;
    let zone = match captures.name("zone").or(captures.name("utc")) {
        Some(name) => TimeZone::get(name.as_str()).ok()?,
        None => now.time_zone().clone(),
    };
    let today = now.with_time_zone(zone.clone()).date();
    for date in list_candidate_dates(&captures, today)? {
        let candidate = zone.to_timestamp(date.to_datetime(time)).ok()?;
        if candidate > now.timestamp() {
            return Some(candidate);
        }
        if now.timestamp().duration_since(candidate) <= CLOCK_TOLERANCE {
            return now.timestamp().checked_add(ONE_MINUTE).ok();
        }
    }
    None
}

fn parse_time_of_day(captures: &Captures) -> Option<Time> {
    let mut hour: i8 = captures["hour"].parse().ok()?;
    let minute = captures.name("minute").map(|minute| minute.as_str());
    match captures.name("meridiem") {
        Some(_) if hour > 12 => return None,
        Some(meridiem) if meridiem.as_str().eq_ignore_ascii_case("pm") => hour = hour % 12 + 12,
        Some(_) => hour %= 12,
        // A number alone is not a time.
        None if minute.is_none() => return None,
        None => {}
    }
    Time::new(hour, minute.unwrap_or("0").parse().ok()?, 0, 0).ok()
}

/// Returns the dates that a match of [`CLOCK_TIME`] can mean, in ascending order.
fn list_candidate_dates(captures: &Captures, today: Date) -> Option<Vec<Date>> {
    if let Some(date) = captures.name("date") {
        return Some(vec![date.as_str().parse().ok()?]);
    }
    let Some(month_name) = captures.name("month") else {
        return Some(vec![today.yesterday().ok()?, today, today.tomorrow().ok()?]);
    };
    let (month, _) = (1..)
        .zip(MONTHS)
        .find(|(_, name)| name.eq_ignore_ascii_case(month_name.as_str()))?;
    let year = match captures.name("year") {
        Some(year) => year.as_str().parse().ok()?,
        None if month < today.month() => today.year() + 1,
        None => today.year(),
    };
    Some(vec![
        Date::new(year, month, captures["day"].parse().ok()?).ok()?,
    ])
}
