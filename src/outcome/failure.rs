//! Why an attempt failed.
//!
//! A [`Cause`] is the exact reason. One table maps each cause to its text and to a [`Class`], on
//! which retries, failover and model health are decided. A [`Failure`] adds the HTTP status and the
//! provider's error.

use std::{fmt, time::Duration};

use bytes::Bytes;
use http::HeaderMap;
use serde::{Deserialize, Serialize};

use crate::{config::Key, protocol::Protocol};

/// The exact reason for a failure; `class_and_text` describes each. The ledger stores causes by
/// name, so a variant is never renamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Unreachable,
    /// Its TLS certificate is not trusted, which no wait will mend.
    Untrusted,
    Reset,
    ServerError,
    Redirect,
    Unreadable,
    EndedEarly,
    FailedFinish,
    DamagedCall,
    StoppedInsideATool,
    Endless,
    ConnectTimeout,
    NoOutput,
    Stalled,
    TimedOut,
    RateLimited,
    BadKey,
    NoCredit,
    /// Unlike `NoCredit`, a daily quota applies to each model separately.
    DailyQuota,
    /// A subscription's allowance is used up until its reset.
    PlanLimit,
    /// The provider's `api_key_command` gave no key.
    KeyCommand,
    /// The client's own login was refused, and only the client can renew it.
    LoginRefused,
    /// Azure's content filter stopped the call, on a route that goes on after that.
    Filtered,
    Forbidden,
    UnknownModel,
    Overflow,
    OverMinuteLimit,
    Unsupported,
    /// The request names a stored answer that this model's provider does not have.
    UnknownHistory,
    /// The request may not go to this model.
    NotPermitted,
    Untranslatable,
    Rejected,
    Fixable,
    StaleConnection,
    Empty,
    /// The model refused or ignored a way of continuing a cut reply, such as resume or prefill.
    MethodFailed,
    Unjoined,
    LeftOpen,
    CallMissing,
    Crawled,
    Abandoned,
    /// The call lost a hedge race.
    Outpaced,
    /// The model was skipped without a call, because it was known to be down.
    HeldBack,
    NotJson,
    /// The request demanded a tool call, in words only, and the answer has none.
    NoForcedCall,
    Looped,
    OnlyReasoning,
    Contradicted,
    AtLimit,
    QuotaSpent,
    OverBudget,
    OutOfFiles,
    Interrupted,
    ContentPolicy,
    BadRequest,
}

/// What a failure means for the request, and for the model's health.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// A retry may well succeed.
    Transient,
    /// The model timed out, and a retry could take as long again.
    Silent,
    RateLimited,
    /// This key or model will not serve anyone for a while.
    Refused,
    /// This model cannot serve this request.
    Unfit,
    /// A known change should help, so the same model is retried at once.
    Fixable,
    /// The model is healthy, but its reply does not continue the answer or is not in the form asked
    /// for.
    WrongAnswer,
    /// standin ended the call, which does not count against the model's health.
    Cancelled,
    /// No call was made, because of a known rate limit, a budget or a limit of this machine.
    AtLimit,
    /// The client's request is at fault, as far as this model can tell.
    Clients,
}

impl Cause {
    fn class_and_text(self) -> (Class, &'static str) {
        use Class::*;
        match self {
            Self::Unreachable => (Transient, "could not connect"),
            Self::Reset => (Transient, "connection lost"),
            Self::ServerError => (Transient, "provider error"),
            Self::Redirect => (Transient, "redirected elsewhere"),
            Self::Unreadable => (Transient, "unreadable reply"),
            Self::EndedEarly => (Transient, "ended with no finish reason"),
            Self::FailedFinish => (Transient, "finished with a failure"),
            Self::DamagedCall => (Transient, "damaged tool call"),
            Self::StoppedInsideATool => (Transient, "stopped inside a tool's tag"),
            Self::UnknownHistory => (Unfit, "lacks the stored history"),
            Self::NotPermitted => (Unfit, "not permitted to see this request"),
            Self::Contradicted => (Transient, "closing message shows that text was lost"),
            Self::Endless => (Unfit, "reply over the size limit"),
            Self::Looped => (Unfit, "kept repeating itself"),
            Self::OnlyReasoning => (Unfit, "stopped inside its reasoning"),
            Self::ConnectTimeout => (Silent, "no connection in time"),
            Self::NoOutput => (Silent, "no output in time"),
            Self::Stalled => (Silent, "stalled"),
            Self::TimedOut => (Silent, "no answer in time"),
            Self::Crawled => (Silent, "slowed to a crawl"),
            Self::Abandoned => (Silent, "silent until the client left"),
            Self::Outpaced => (Cancelled, "cancelled, since another model was quicker"),
            Self::HeldBack => (Transient, "down, and not asked"),
            Self::RateLimited => (RateLimited, "rate limited"),
            Self::BadKey => (Refused, "key rejected"),
            Self::NoCredit => (Refused, "out of credit"),
            Self::DailyQuota => (Refused, "daily quota spent"),
            Self::PlanLimit => (Refused, "plan's limit reached"),
            Self::KeyCommand => (Refused, "key command failed"),
            Self::LoginRefused => (Clients, "login refused"),
            Self::Filtered => (Unfit, "stopped by Azure's content filter"),
            Self::Forbidden => (Refused, "access denied"),
            Self::UnknownModel => (Refused, "unknown model or path"),
            Self::Overflow => (Unfit, "prompt too long"),
            Self::OverMinuteLimit => (Unfit, "request larger than the per-minute limit"),
            Self::Unsupported => (Unfit, "lacks a feature that the request needs"),
            Self::Untranslatable => (Unfit, "request cannot be translated"),
            Self::Rejected => (Unfit, "request rejected"),
            Self::Fixable => (Fixable, "parameter refused"),
            Self::StaleConnection => (Fixable, "idle connection had closed"),
            Self::Empty => (Fixable, "empty answer"),
            Self::MethodFailed => (Fixable, "did not continue that way"),
            Self::Unjoined => (WrongAnswer, "continuation did not fit"),
            Self::LeftOpen => (WrongAnswer, "continuation stopped short"),
            Self::CallMissing => (WrongAnswer, "continuation brought no tool call"),
            Self::NotJson => (WrongAnswer, "answer was not the JSON that was asked for"),
            Self::NoForcedCall => (
                WrongAnswer,
                "answer lacked the tool call that was asked for",
            ),
            Self::Untrusted => (Transient, "certificate not trusted"),
            Self::AtLimit => (AtLimit, "at its configured limit"),
            Self::QuotaSpent => (AtLimit, "at the limit that its provider announced"),
            Self::OverBudget => (AtLimit, "over budget"),
            Self::OutOfFiles => (AtLimit, "not asked, since standin has too many open files"),
            Self::Interrupted => (Cancelled, "still open when standin was killed"),
            Self::ContentPolicy => (Clients, "refused by content policy"),
            Self::BadRequest => (Clients, "invalid request"),
        }
    }

    pub fn class(self) -> Class {
        self.class_and_text().0
    }

    /// Whether the connection failed or was lost, so that the fault may be the network's.
    pub fn may_be_the_networks(self) -> bool {
        matches!(
            self,
            Self::Unreachable | Self::ConnectTimeout | Self::Reset | Self::Untrusted
        )
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.class_and_text().1)
    }
}

/// One attempt's failure. Safe to display and to serialize: a provider's error message can quote
/// the prompt, so it is kept only in `provider_error`, which both leave out.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Failure {
    pub cause: Cause,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The provider's error code, or a few words of our own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// How long to wait before a retry, if that is known.
    #[serde(skip)]
    pub retry_after: Option<Duration>,
    #[serde(skip)]
    pub provider_error: Option<Box<ProviderError>>,
}

/// A provider's error response, with API keys redacted. Never logged or stored.
#[derive(Clone, Debug)]
pub struct ProviderError {
    pub protocol: Protocol,
    /// The response body, only if that is a JSON error which the protocol's clients can read.
    pub body: Option<Bytes>,
    pub message: String,
    /// The request parameter that the provider blamed.
    pub param: Option<String>,
    /// The words may name the owner's account, which a client is not to learn.
    pub is_private: bool,
    /// The response headers that a client is to get with this error.
    pub headers: HeaderMap,
}

impl Failure {
    /// The detail of an overflow that shortening could not mend.
    pub const TOO_LONG_EVEN_SO: &str = "even with old tool results left out";

    pub fn with_detail(cause: Cause, detail: &str) -> Self {
        Self {
            detail: Some(detail.to_owned()),
            ..cause.into()
        }
    }

    /// Whether the model wrote a bad tool call. That depends on what it was asked, so it says
    /// nothing of the model's health.
    pub fn is_provoked_by_the_request(&self) -> bool {
        let is_malformed = |word: &str| word.to_ascii_lowercase().contains("malformed");
        matches!(self.cause, Cause::DamagedCall | Cause::StoppedInsideATool)
            || self.cause == Cause::FailedFinish && self.detail.as_deref().is_some_and(is_malformed)
    }

    /// Whether the prompt overflows a fallback although it was to be shortened.
    pub fn is_too_long_even_so(&self) -> bool {
        self.cause == Cause::Overflow && self.detail.as_deref() == Some(Self::TOO_LONG_EVEN_SO)
    }

    /// The provider's error message, cut to one short line. The message may quote the prompt.
    pub fn wording(&self) -> Option<String> {
        const MAX_CHARS: usize = 400;
        let words = self
            .provider_error
            .as_ref()?
            .message
            .split(char::is_control);
        let line = words
            .flat_map(str::split_whitespace)
            .collect::<Vec<_>>()
            .join(" ");
        Some(match line.char_indices().nth(MAX_CHARS) {
            Some((end, _)) => format!("{}…", &line[..end]),
            None => line,
        })
        .filter(|line| !line.is_empty())
    }

    /// Shrinks `provider_error` to what [`Self::wording`] returns, for records kept in memory.
    pub fn abridge(&mut self) {
        let message = self.wording().unwrap_or_default();
        if let Some(error) = &mut self.provider_error {
            error.message = message;
            error.body = None;
            error.param = None;
            error.headers = HeaderMap::new();
        }
    }

    /// Removes a secret that the config does not know, should the provider have quoted it.
    pub fn redact(&mut self, secret: &Key) {
        self.detail = self.detail.take().map(|detail| secret.redact(detail));
        if let Some(error) = &mut self.provider_error {
            error.message = secret.redact(std::mem::take(&mut error.message));
            error.body = error.body.take().map(|body| {
                secret
                    .redact(String::from_utf8_lossy(&body).into_owned())
                    .into()
            });
        }
    }

    /// Whether the provider's words may go to the client. Private ones do only if they are about the request.
    pub fn may_be_quoted(&self) -> bool {
        let is_about_the_request =
            self.cause.class() == Class::Clients || self.cause == Cause::Overflow;
        is_about_the_request
            || self
                .provider_error
                .as_ref()
                .is_none_or(|error| !error.is_private)
    }

    /// Returns `word` if it looks like an error code, and so is safe to store as `detail`. A
    /// sentence is refused, since it could quote the prompt.
    pub fn code(word: &str) -> Option<String> {
        let codelike = word
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
        (codelike && (1..=48).contains(&word.len())).then(|| word.to_owned())
    }
}

impl From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        Self {
            cause,
            status: None,
            detail: None,
            retry_after: None,
            provider_error: None,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.status, &self.detail) {
            (Some(status), Some(detail)) => write!(f, "{} (HTTP {status}, {detail})", self.cause),
            (Some(status), None) => write!(f, "{} (HTTP {status})", self.cause),
            (None, Some(detail)) => write!(f, "{} ({detail})", self.cause),
            (None, None) => self.cause.fmt(f),
        }
    }
}
