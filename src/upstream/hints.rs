//! Reads how long a provider asks us to wait, from its headers, the fields of its error or the
//! words of its message.

use std::time::Duration;

use http::HeaderMap;
use jiff::Timestamp;
use serde_json::Value;

use super::Quota;
use crate::{
    config::{LimitReset, Span},
    json::each,
    protocol::ParsedError,
};

/// Bounds a hint, which a wrong clock can make absurd.
const LONGEST_HINT: Duration = Duration::from_secs(31 * 86_400);

pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim)
}

/// Reads seconds, `6m0s`, epoch seconds or milliseconds, an RFC 3339 time, or an HTTP date.
pub(super) fn wait(text: &str, now: Timestamp) -> Option<Duration> {
    let until = |at: Timestamp| Duration::try_from(now.duration_until(at)).unwrap_or_default();
    let wait = match (text.parse::<f64>(), text.parse::<Span>()) {
        (Ok(epoch @ 1e12..), _) => until(Timestamp::from_millisecond(epoch as i64).ok()?),
        (Ok(epoch @ 1e9..), _) => until(Timestamp::from_second(epoch as i64).ok()?),
        (Ok(seconds), _) => Span::from_seconds(seconds)?.0,
        (_, Ok(span)) => span.0,
        _ => {
            let http_date = || Some(jiff::fmt::rfc2822::parse(text).ok()?.timestamp());
            until(text.parse().ok().or_else(http_date)?)
        }
    };
    Some(wait.min(LONGEST_HINT))
}

pub fn retry_after(headers: &HeaderMap, parsed: &ParsedError, now: Timestamp) -> Option<Duration> {
    let millis =
        header(headers, "retry-after-ms").and_then(|millis| wait(&format!("{millis}ms"), now));
    let in_details =
        each(&parsed.error["details"]).find_map(|detail| detail["retryDelay"].as_str());
    let relayed = parsed.error["metadata"]["headers"]["X-RateLimit-Reset"].as_str();
    let spent = || Quota::read(headers, LimitReset::AllAtOnce, now)?.wait_for(1, Duration::ZERO);
    millis
        .or_else(|| {
            [header(headers, "retry-after"), in_details, relayed]
                .into_iter()
                .find_map(|text| wait(text?, now))
        })
        .or_else(|| in_fields(&parsed.error, now))
        .or_else(|| in_words(&parsed.message))
        .or_else(spent)
}

/// A time or a wait in a field of the error, as a number or a string.
fn in_fields(error: &Value, now: Timestamp) -> Option<Duration> {
    #[rustfmt::skip]
    const FIELDS: [&str; 12] = [
        "resets_in_seconds", "reset_in_seconds", "resets_in", "reset_seconds", "reset_after",
        "retry_after_seconds", "retry_after", "retryAfter", "resets_at", "reset_at", "resetAt",
        "reset_time",
    ];
    let holders = [error, &error["details"], &error["metadata"]];
    let mut values = FIELDS
        .iter()
        .flat_map(|field| holders.map(|holder| &holder[field]));
    values.find_map(|value| match value {
        Value::String(text) => wait(text, now),
        Value::Number(number) => wait(&number.to_string(), now),
        _ => None,
    })
}

/// "Please retry in 21.5s", "try again in 20ms", "retry after 6 seconds".
fn in_words(message: &str) -> Option<Duration> {
    let message = message.to_ascii_lowercase();
    let (_, rest) = [
        "retry in ",
        "retry after ",
        "again in ",
        "again after ",
        "please wait ",
    ]
    .iter()
    .find_map(|lead| message.split_once(lead))?;
    let mut words = rest
        .split_whitespace()
        .map(|word| word.trim_end_matches(['.', ',', ')']));
    let amount = words.next()?;
    let unit = words.next().unwrap_or_default();
    let unit = if unit.starts_with("milli") {
        "ms"
    } else {
        unit.get(..1).unwrap_or("s")
    };
    let span = amount
        .parse()
        .or_else(|_| format!("{amount}{unit}").parse::<Span>())
        .ok()?;
    Some(span.0.min(LONGEST_HINT))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hint(headers: &[(&'static str, &str)], body: &str) -> Option<Duration> {
        let headers = headers
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        retry_after(
            &headers,
            &ParsedError::read(body.as_bytes()),
            "2026-03-01T12:00:00Z".parse().unwrap(),
        )
    }

    #[test]
    fn every_spelling_of_two_seconds() {
        let two = Some(Duration::from_secs(2));
        for value in [
            "2",
            "2.0",
            "Sun, 01 Mar 2026 12:00:02 GMT",
            "2026-03-01T12:00:02Z",
            "1772366402",
        ] {
            assert_eq!(hint(&[("retry-after", value)], ""), two, "{value}");
        }
        assert_eq!(
            hint(&[("retry-after", "9"), ("retry-after-ms", "2000")], ""),
            two
        );
        assert_eq!(
            hint(
                &[
                    ("x-ratelimit-remaining-requests", "0"),
                    ("x-ratelimit-reset-requests", "0m2s")
                ],
                ""
            ),
            two
        );
        for body in [
            r#"[{"error":{"details":[{},{"retryDelay":"2s"}]}}]"#,
            r#"{"error":{"message":"Please retry after 2 seconds."}}"#,
            r#"{"error":{"resets_at":1,"resets_in_seconds":2}}"#,
            r#"{"error":{"resets_at":1772366402}}"#,
            r#"{"error":{"details":{"reset_at":"2026-03-01T12:00:02Z"}}}"#,
            r#"{"error":{"message":"Try again in 2000ms. Or not"}}"#,
            r#"{"error":{"metadata":{"headers":{"X-RateLimit-Reset":"1772366402000"}}}}"#,
        ] {
            assert_eq!(hint(&[], body), two, "{body}");
        }
    }

    #[test]
    fn nonsense_is_no_hint() {
        for value in ["-1", "NaN", "inf", "soon", "1e400", ""] {
            assert_eq!(hint(&[("retry-after", value)], ""), None, "{value}");
        }
        assert_eq!(
            hint(&[("retry-after", "Sun, 01 Mar 2026 11:00:00 GMT")], ""),
            Some(Duration::ZERO)
        );
    }
}
