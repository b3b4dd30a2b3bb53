//! A client's request: its bytes, and the few facts that the relay needs from them.

use std::sync::OnceLock;

use bytes::Bytes;
use http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    ApiError,
    json::{self, Object},
    tokens,
};
use crate::config::{Endpoint, Protocol};

const MAX_MODEL_NAME: usize = 256;
/// A thinking budget from which a model may be silent for minutes.
const LONG_THOUGHT_TOKENS: u64 = 16_000;

#[derive(Debug)]
pub struct Request {
    pub protocol: Protocol,
    pub endpoint: Endpoint,
    pub body: Object,
    /// Empty if the client named none.
    pub model: String,
    pub stream: bool,
    pub choices: usize,
    prompt_tokens: OnceLock<u64>,
}

impl Request {
    pub fn parse(protocol: Protocol, endpoint: Endpoint, json: &Bytes) -> Result<Self, ApiError> {
        let json = json.slice_ref(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json));
        let body = Object::parse(&json)
            .map_err(|why| invalid(format!("The body must be a JSON object, but {why}.")))?;
        Self::new(protocol, endpoint, body)
    }

    pub fn new(protocol: Protocol, endpoint: Endpoint, body: Object) -> Result<Self, ApiError> {
        if endpoint == Endpoint::Embeddings {
            body.raw("input")
                .ok_or_else(|| invalid("`input` is missing: give the text to embed."))?;
        } else {
            let messages = body
                .raw("messages")
                .ok_or_else(|| invalid("`messages` is missing: give a list of them."))?;
            if !messages
                .strip_prefix(b"[")
                .is_some_and(|list| list.trim_ascii_start().starts_with(b"{"))
            {
                return Err(invalid(
                    r#"`messages` must be a list of at least one {"role", "content"} object."#,
                ));
            }
        }
        let model: String = optional(&body, "model", "a string")?.unwrap_or_default();
        if model.len() > MAX_MODEL_NAME {
            return Err(invalid(format!(
                "`model` is longer than {MAX_MODEL_NAME} bytes."
            )));
        }
        Ok(Self {
            stream: optional(&body, "stream", "true or false")?.unwrap_or(false)
                && endpoint == Endpoint::Chat,
            choices: optional(&body, "n", "a whole number")?.unwrap_or(1),
            prompt_tokens: OnceLock::new(),
            protocol,
            endpoint,
            model,
            body,
        })
    }

    pub fn prompt_tokens(&self) -> u64 {
        let parts = ["system", "messages", "tools", "input"]
            .into_iter()
            .filter_map(|key| self.body.raw(key));
        *self
            .prompt_tokens
            .get_or_init(|| parts.map(|raw| tokens::of_json(raw)).sum())
    }

    /// How many texts are to be embedded. A list of numbers is the tokens of one.
    pub fn inputs(&self) -> usize {
        let Some(input) = self
            .body
            .raw("input")
            .filter(|_| self.endpoint == Endpoint::Embeddings)
        else {
            return 0;
        };
        let texts = json::items(input)
            .filter(|items| items.iter().all(|item| matches!(item, [b'"' | b'[', ..])));
        texts.map_or(1, |texts| texts.len())
    }

    pub fn size(&self) -> usize {
        self.body.fields().map(|(_, raw)| raw.len()).sum()
    }

    pub fn wants_usage(&self) -> bool {
        self.protocol == Protocol::Anthropic
            || self.nested("stream_options", "include_usage") == true
    }

    /// JSON mode and several choices cannot be continued, so none of them may be released early.
    pub fn must_be_held_whole(&self) -> bool {
        let format = self.nested("response_format", "type");
        self.choices > 1
            || format.is_string() && format != "text"
            || self.nested("output_config", "format").is_object()
            || self.body.raw("output_format").is_some()
    }

    pub fn thinks_long(&self) -> bool {
        let asked = self.body.get("reasoning_effort").unwrap_or_default();
        let efforts = [
            asked,
            self.nested("reasoning", "effort"),
            self.nested("output_config", "effort"),
        ];
        efforts
            .iter()
            .any(|effort| matches!(effort.as_str(), Some("high" | "xhigh" | "max")))
            || self.nested("thinking", "budget_tokens").as_u64() >= Some(LONG_THOUGHT_TOKENS)
    }

    fn nested(&self, outer: &str, inner: &str) -> Value {
        self.body
            .get::<Value>(outer)
            .and_then(|mut outer| outer.get_mut(inner).map(Value::take))
            .unwrap_or_default()
    }
}

fn optional<T: DeserializeOwned>(
    body: &Object,
    key: &str,
    expected: &str,
) -> Result<Option<T>, ApiError> {
    body.raw(key)
        .map(|_| {
            body.get(key)
                .ok_or_else(|| invalid(format!("`{key}` must be {expected}.")))
        })
        .transpose()
}

fn invalid(message: impl Into<String>) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, "invalid_request", message)
}
