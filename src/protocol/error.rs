//! Errors on the wire.
//!
//! [`ApiError`] is one that standin sends, in the shape of the client's protocol. [`ParsedError`]
//! is one that a provider sent, read from any of the shapes that providers and gateways use.

use std::{borrow::Cow, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use serde_json::Value;

use super::Protocol;
use crate::json;

/// The code by which agents know that the prompt is too long.
pub const OVERFLOW_CODE: &str = "context_length_exceeded";

#[derive(Clone, Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub code: Cow<'static, str>,
    pub message: String,
    pub retry_after: Option<Duration>,
    /// A provider's own body, already in the client's protocol. Some clients recover by matching its wording.
    pub verbatim: Option<Bytes>,
    /// The provider's request id and limits, for an error that is the provider's.
    pub headers: Option<Box<HeaderMap>>,
}

impl ApiError {
    pub fn new(
        status: StatusCode,
        code: impl Into<Cow<'static, str>>,
        message: impl Into<String>,
    ) -> Self {
        Self {
            status,
            code: code.into(),
            message: message.into(),
            retry_after: None,
            verbatim: None,
            headers: None,
        }
    }

    pub fn body(&self, protocol: Protocol) -> Bytes {
        self.verbatim
            .clone()
            .unwrap_or_else(|| json::encode(&protocol.dialect().error_body(self)))
    }
}

/// Why the body of a 200 cannot be read any further.
#[derive(Debug, PartialEq, Eq)]
pub enum ReadError {
    Unreadable,
    TooLarge,
    /// The provider sent this error in place of the rest of the answer.
    Reported(Bytes),
    /// A finish reason that means failure.
    FailedFinish(String),
}

impl From<serde_json::Error> for ReadError {
    fn from(_: serde_json::Error) -> Self {
        Self::Unreadable
    }
}

/// What a provider said when it failed.
#[derive(Debug, Default)]
pub struct ParsedError {
    /// Codes, types and statuses, the most specific first, in lower case.
    pub codes: Vec<String>,
    /// A status that is given in the body, as it is when the real one was already sent as 200.
    pub status: Option<u16>,
    pub message: String,
    pub param: Option<String>,
    /// The innermost error object, or `Null` if the body is not JSON.
    pub error: Value,
}

impl ParsedError {
    pub fn read(body: &[u8]) -> Self {
        let mut parsed = Self::default();
        match json::decode::<Value>(body) {
            Some(value) => parsed.absorb(&value, 0),
            None if body.trim_ascii_start().starts_with(b"<") => {}
            None => parsed.message = String::from_utf8_lossy(body).trim().to_owned(),
        }
        parsed
    }

    /// Collects the message and codes from `value`. It recurses because gateways wrap an error in
    /// arrays, in strings of JSON, and in errors of their own.
    fn absorb(&mut self, value: &Value, depth: usize) {
        if depth > 6 {
            return;
        }
        let wrappers = [
            "/0",
            "/error",
            "/response/error",
            "/choices/0/error",
            "/base_resp",
        ];
        let inner = wrappers
            .iter()
            .filter_map(|path| value.pointer(path))
            .find(|v| v.is_object() || v.is_string());
        if let Some(text) = value.as_str() {
            match json::decode::<Value>(text.as_bytes())
                .filter(|inner| inner.is_object() || inner.is_array())
            {
                Some(inner) => self.absorb(&inner, depth + 1),
                None => self.append_message(text),
            }
            return;
        }
        if let Some(inner) = inner {
            self.absorb(inner, depth + 1);
            if inner.is_object() {
                return;
            }
        }
        for path in ["/message", "/detail", "/status_msg", "/metadata/raw"] {
            match value.pointer(path) {
                Some(Value::Null) | None => {}
                Some(text @ Value::String(_)) => self.absorb(text, depth + 1),
                Some(structured) => self.append_message(&structured.to_string()),
            }
        }
        let codes = [
            "/details/error_code",
            "/details/0/reason",
            "/metadata/error_type",
            "/code",
            "/status",
            "/type",
        ];
        for code in codes.iter().filter_map(|path| value.pointer(path)) {
            match code.as_u64().or_else(|| code.as_str()?.parse().ok()) {
                Some(status @ 400..600) => self.status = self.status.or(Some(status as u16)),
                _ => self.codes.extend(
                    code.as_str()
                        .filter(|code| !code.is_empty())
                        .map(str::to_lowercase),
                ),
            }
        }
        self.param = self
            .param
            .take()
            .or_else(|| value["param"].as_str().map(String::from));
        self.error = value.clone();
    }

    fn append_message(&mut self, text: &str) {
        if !self.message.is_empty() {
            self.message.push_str(": ");
        }
        self.message.push_str(text);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shape_gives_its_message_and_code() {
        for body in [
            r#"{"error":{"message":"no","type":"x","code":"Why"}}"#,
            r#"{"type":"error","error":{"type":"x","message":"no","details":{"error_code":"why"}}}"#,
            r#"[{"error":{"code":400,"message":"no","status":"WHY"}}]"#,
            r#"{"object":"error","message":"no","type":"why","code":null}"#,
            r#"{"error":"{\"error\":{\"message\":\"no\",\"code\":\"why\"}}"}"#,
            r#"{"error":{"code":"429","metadata":{"raw":"{\"message\":\"no\",\"code\":\"why\"}"}}}"#,
            r#"{"choices":[{"error":{"message":"no","code":"why"}}]}"#,
        ] {
            let parsed = ParsedError::read(body.as_bytes());
            assert_eq!(
                (parsed.message.as_str(), parsed.codes[0].as_str()),
                ("no", "why"),
                "{body}"
            );
        }
    }
}
