//! Turns a provider's error into a [`Failure`].
//!
//! The table of signs is tried first, on the error's codes and wording, and the status decides if
//! no sign matches. Keys are redacted before anything is read. An error may quote the prompt, so
//! words that come from there prove nothing.

use std::ops::Range;

use http::HeaderMap;
use jiff::Timestamp;
use memchr::memmem;

use super::{
    hints, returned_headers,
    signs::{SIGNS, Sign, holds_for_every_request, is_a_daily_quota},
};
use crate::{
    config::{Config, Quirks},
    json::Raw,
    outcome::{Cause, Failure, ProviderError},
    protocol::{ParsedError, Protocol, ReadError, Request},
};

const MAX_MESSAGE_BYTES: usize = 2000;

/// What is needed to read a provider's reply: the keys to redact, and the request that it may
/// quote.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub config: &'a Config,
    pub request: &'a Request,
    pub protocol: Protocol,
    pub quirks: Quirks,
    pub now: Timestamp,
}

impl Context<'_> {
    /// The failure behind a 200 that could not be read to its end.
    pub fn explain(self, error: ReadError) -> Failure {
        match error {
            ReadError::Unreadable => Cause::Unreadable.into(),
            ReadError::TooLarge => Cause::Endless.into(),
            ReadError::FailedFinish(word) => Failure {
                detail: Failure::code(&self.config.redact(&word)),
                ..Cause::FailedFinish.into()
            },
            ReadError::Reported(body) => classify(200, &HeaderMap::new(), &body, self),
        }
    }
}

pub fn classify(status: u16, headers: &HeaderMap, body: &[u8], context: Context) -> Failure {
    let body = context.config.redact(&String::from_utf8_lossy(body));
    let mut parsed = ParsedError::read(body.as_bytes());
    // Once more after decoding, for a key that was written with JSON escapes.
    let decoded = context.config.redact(&parsed.message);
    let readable =
        decoded == parsed.message && !Raw::new(body.as_bytes()).member("error").is_absent();
    parsed.message = decoded;
    parsed
        .message
        .truncate(parsed.message.floor_char_boundary(MAX_MESSAGE_BYTES));

    // An API's errors are JSON. A 403 in HTML is a CDN's challenge to bots, which is temporary.
    let is_from_a_cdn = body.trim_start().starts_with('<') || headers.contains_key("cf-mitigated");
    let in_a_200 = status < 300;
    let stated = if in_a_200 {
        parsed.status
    } else {
        Some(status)
    };
    let is_general = holds_for_every_request(&parsed);
    let cause = by_signs(stated, &parsed, context.request).unwrap_or(match stated {
        Some(300..400) => Cause::Redirect,
        Some(401) => Cause::BadKey,
        Some(403) if is_from_a_cdn => Cause::ServerError,
        Some(402) => Cause::NoCredit,
        Some(403 | 407 | 451) => Cause::Forbidden,
        Some(404 | 405 | 410) if is_general => Cause::UnknownModel,
        Some(413) => Cause::Overflow,
        Some(429) => Cause::RateLimited,
        Some(408 | 409 | 421 | 424 | 425 | 498 | 499) => Cause::ServerError,
        Some(400..500) if !in_a_200 => Cause::BadRequest,
        _ => Cause::ServerError,
    });
    let cause = match cause {
        Cause::Forbidden if !is_general => Cause::Rejected,
        Cause::NoCredit if stated == Some(429) && context.quirks.throttles_in_billing_words => {
            Cause::RateLimited
        }
        cause => cause,
    };
    let mut failure = Failure {
        cause,
        status: stated,
        detail: parsed
            .codes
            .first()
            .and_then(|code| Failure::code(&context.config.redact(code))),
        retry_after: hints::retry_after(headers, &parsed, context.now),
        provider_error: None,
    };
    let ParsedError { message, param, .. } = parsed;
    let body = readable.then(|| body.into());
    failure.provider_error = Some(Box::new(ProviderError {
        protocol: context.protocol,
        body,
        message,
        param,
        is_private: context.quirks.has_private_errors,
        headers: returned_headers(headers, context.protocol == context.request.protocol),
    }));
    failure
}

/// The cause of the first sign that the error shows.
fn by_signs(status: Option<u16>, parsed: &ParsedError, request: &Request) -> Option<Cause> {
    if status == Some(429) && is_a_daily_quota(parsed) {
        return Some(Cause::DailyQuota);
    }
    let lowercase = parsed.message.to_ascii_lowercase();
    let shows = |sign: &Sign, counts: &dyn Fn(Range<usize>) -> bool| {
        let says = |words: &&str| {
            lowercase
                .match_indices(words)
                .any(|(at, _)| counts(at..at + words.len()))
        };
        parsed
            .codes
            .iter()
            .any(|code| sign.codes.contains(&code.as_str()))
            || status.is_none_or(|status| sign.statuses.contains(&status))
                && sign.words.iter().any(says)
    };
    let certain = SIGNS
        .iter()
        .find(|sign| shows(sign, &|words| !is_an_echo(&parsed.message, words, request)));
    // The matching words may be quoted from the prompt. Then the model's health is not affected,
    // but the next model is still tried.
    let possible = || {
        (status == Some(400) && SIGNS.iter().any(|sign| shows(sign, &|_| true)))
            .then_some(Cause::Rejected)
    };
    certain.map(|sign| sign.cause).or_else(possible)
}

/// Whether the matching words, with some of what stands beside them, come from the prompt.
fn is_an_echo(message: &str, words: Range<usize>, request: &Request) -> bool {
    const BESIDE: usize = 10;
    let wider = [
        words
            .start
            .checked_sub(BESIDE)
            .map(|start| start..words.end),
        Some(words.start..words.end + BESIDE),
    ];
    wider
        .into_iter()
        .filter_map(|range| message.as_bytes().get(range?))
        .any(|text| in_prompt(text, request))
}

fn in_prompt(text: &[u8], request: &Request) -> bool {
    request
        .prompt()
        .any(|raw| memmem::find(raw, text).is_some())
}

/// Whether the error `message` seems to quote the prompt: it holds the whole last message, or a run
/// of 20 bytes from its own start occurs in the prompt. The runs are sampled, so a short quote can
/// be missed.
pub fn quotes_the_prompt(message: &str, request: &Request) -> bool {
    let last_text = request
        .messages()
        .last()
        .and_then(|last| last.content.text());
    last_text.is_some_and(|text| text.len() >= 6 && message.contains(&*text))
        || message
            .as_bytes()
            .windows(20)
            .step_by(4)
            .take(128)
            .any(|run| in_prompt(run, request))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{config::tests::three_models, testing::request};

    fn cause(status: u16, body: &str) -> Cause {
        let prompt = json!({ "messages": [{ "role": "user", "content": "why is my credit balance so odd" }] });
        let config = &three_models("");
        let request = &request(Protocol::OpenAi, prompt);
        let context = Context {
            config,
            request,
            protocol: Protocol::OpenAi,
            quirks: Quirks::default(),
            now: Timestamp::UNIX_EPOCH,
        };
        classify(status, &HeaderMap::new(), body.as_bytes(), context).cause
    }

    #[test]
    fn status_code_and_wording_decide_together() {
        for (status, code, message, expected) in [
            (
                429,
                "insufficient_quota",
                "You exceeded your current quota",
                Cause::NoCredit,
            ),
            (
                429,
                "rate_limit_error",
                "Please reduce the prompt length",
                Cause::RateLimited,
            ),
            (
                429,
                "rate_limit_exceeded",
                "Request too large for m: Limit 3, Requested 4",
                Cause::OverMinuteLimit,
            ),
            (
                400,
                "invalid_request_error",
                "Your credit balance is too low",
                Cause::NoCredit,
            ),
            (
                400,
                "invalid_request_error",
                "bad input: why is my credit balance so odd",
                Cause::Rejected,
            ),
            (
                429,
                "",
                "Rate limit exceeded: free-models-per-day. Add more credits",
                Cause::DailyQuota,
            ),
            (401, "", "该令牌额度已用尽", Cause::NoCredit),
            (400, "", "API key not valid. Pass another", Cause::BadKey),
            (403, "content_policy_violation", "", Cause::ContentPolicy),
            (403, "", "no", Cause::Forbidden),
            (
                503,
                "model_not_found",
                "No available channel",
                Cause::UnknownModel,
            ),
            (
                404,
                "",
                "No endpoints found that support image input",
                Cause::Unsupported,
            ),
            (
                400,
                "",
                "prompt is too long: 9 tokens > 8 maximum",
                Cause::Overflow,
            ),
            (
                400,
                "string_above_max_length",
                "string too long",
                Cause::BadRequest,
            ),
            (
                500,
                "",
                "the maximum context length of the logger",
                Cause::ServerError,
            ),
            (200, "exceed_context_size_error", "", Cause::Overflow),
            (
                200,
                "invalid_request_error",
                "who knows",
                Cause::ServerError,
            ),
            (200, "429", "busy", Cause::RateLimited),
            (307, "", "", Cause::Redirect),
        ] {
            let body = json!({ "error": { "code": code, "message": message } }).to_string();
            assert_eq!(cause(status, &body), expected, "{status} {body}");
        }
    }

    #[test]
    fn a_cdns_page_is_no_refusal() {
        assert_eq!(
            cause(403, "\n<!DOCTYPE html><title>Just a moment</title>"),
            Cause::ServerError
        );
    }

    #[test]
    fn a_daily_quota_is_not_a_busy_minute() {
        let body = r#"[{"error":{"status":"RESOURCE_EXHAUSTED","details":[{"violations":[{"quotaId":"RequestsPerX"}]}]}}]"#;
        assert_eq!(
            cause(429, &body.replace("PerX", "PerDay")),
            Cause::DailyQuota
        );
        assert_eq!(
            cause(429, &body.replace("PerX", "PerMinute")),
            Cause::RateLimited
        );
    }

    #[test]
    fn a_refusal_holds_for_everyone_only_if_it_names_the_key_the_account_or_the_model() {
        for (status, message, expected) in [
            (404, "File not found: file_011", Cause::BadRequest),
            (
                404,
                "Vector store with id 'vs_1' not found.",
                Cause::BadRequest,
            ),
            (404, "model: claude-opus-9", Cause::UnknownModel),
            (404, "Not Found", Cause::UnknownModel),
            (404, "Invalid URL (POST /v2/chat)", Cause::UnknownModel),
            (
                403,
                "You do not have permission to access the File abc.",
                Cause::Rejected,
            ),
            (403, "Your organization must be verified.", Cause::Forbidden),
            (403, "Forbidden", Cause::Forbidden),
        ] {
            let body = json!({ "error": { "message": message } }).to_string();
            assert_eq!(cause(status, &body), expected, "{message}");
        }
    }
}
