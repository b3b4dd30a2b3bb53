//! A client's request: its bytes, and the facts that the relay needs from them.
//!
//! The body is checked once and never becomes a tree. Facts that take a pass over the history, such
//! as the token count, are computed when first asked for.

use std::sync::OnceLock;

use bytes::Bytes;
use http::StatusCode;
use serde::de::DeserializeOwned;

use super::{
    ApiError, Dialect, Endpoint, MessageView, OfferedTool, Protocol, Reasoning, Role, tokens,
};
use crate::json::{Object, Raw};

const MAX_MODEL_NAME: usize = 256;
/// Bounds the work on a body made of tiny values, which cost many times their size to index. The
/// largest real history has far fewer.
const MOST_VALUES: usize = 5_000_000;

#[derive(Debug)]
pub struct Request {
    pub protocol: Protocol,
    pub endpoint: Endpoint,
    pub body: Object,
    /// Empty if the client named none.
    pub model: String,
    pub stream: bool,
    /// How many alternative answers it asks for (`n`).
    pub choices: usize,
    prompt_tokens: OnceLock<u64>,
    tools: OnceLock<Vec<OfferedTool>>,
}

impl Request {
    pub fn parse(protocol: Protocol, endpoint: Endpoint, json: &Bytes) -> Result<Self, ApiError> {
        let json = json.slice_ref(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json));
        let (body, values) = Object::parse_and_count(&json)
            .map_err(|why| invalid(format!("The body must be a JSON object, but {why}.")))?;
        if values > MOST_VALUES {
            let message = "The body has over 5 million JSON values. Send less history.";
            return Err(ApiError::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "request_too_large",
                message,
            ));
        }
        Self::new(protocol, endpoint, body)
    }

    pub fn new(protocol: Protocol, endpoint: Endpoint, body: Object) -> Result<Self, ApiError> {
        if endpoint == Endpoint::Embeddings {
            body.raw("input")
                .ok_or_else(|| invalid("`input` is missing: give the text to embed."))?;
        } else {
            protocol.dialect().check(&body).map_err(invalid)?;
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
            tools: OnceLock::new(),
            protocol,
            endpoint,
            model,
            body,
        })
    }

    /// An empty request, for classifying the error of a call that had no body.
    pub fn blank(protocol: Protocol) -> Self {
        Self {
            protocol,
            endpoint: Endpoint::Chat,
            body: Object::default(),
            model: String::new(),
            stream: false,
            choices: 1,
            prompt_tokens: OnceLock::new(),
            tools: OnceLock::new(),
        }
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        self.protocol.dialect()
    }

    /// The list of messages or items.
    pub fn history(&self) -> Raw<'_> {
        self.body.view(self.dialect().fields().history)
    }

    /// The JSON of each field that the model reads.
    pub fn prompt(&self) -> impl Iterator<Item = &Bytes> {
        let names = self.dialect().fields();
        let read = match self.endpoint {
            Endpoint::Embeddings => "input",
            _ => names.history,
        };
        let keys = names.system.into_iter().chain([read, "tools"]);
        keys.filter_map(|key| self.body.raw(key))
    }

    /// An estimate, made without a tokenizer.
    pub fn prompt_tokens(&self) -> u64 {
        *self
            .prompt_tokens
            .get_or_init(|| self.prompt().map(|json| tokens::of_json(json)).sum())
    }

    /// Whether the prompt surely does not fit `window`. The estimate is rough, so it must be a
    /// quarter over.
    pub fn is_well_over(&self, window: u64) -> bool {
        self.size() as u64 > window && self.prompt_tokens() > window.saturating_add(window / 4)
    }

    pub fn messages(&self) -> Vec<MessageView<'_>> {
        self.dialect().messages(&self.body)
    }

    /// The first bytes of the first user message, which stay the same throughout a conversation. A
    /// part's cache mark is left out, since a client moves that from turn to turn. So is its type,
    /// as a client turns a string into a part in order to mark it.
    pub fn opening(&self) -> Vec<u8> {
        const MOST_BYTES: usize = 1024;
        const MOST_PARTS: usize = 64;
        let history = self.history();
        let mut messages = history.each(["role", "content"]).take(8);
        let first = messages
            .find(|(_, [role, content])| Role::read(*role) == Role::User && !content.is_absent());
        let content = first.map_or(history, |(_, [_, content])| content);
        let mut opening = Vec::new();
        let mut add = |json: Raw| {
            let room = MOST_BYTES - opening.len();
            let bytes = json.bytes();
            opening.extend_from_slice(&bytes[..bytes.len().min(room)]);
        };
        if first.is_some() && content.is_list() {
            for part in content.items().take(MOST_PARTS) {
                part.members(|name, value| {
                    if !["type", "cache_control"].contains(&&*name) {
                        add(value);
                    }
                });
            }
        } else {
            add(content);
        }
        opening
    }

    /// The system prompt, if it stands apart from the messages.
    pub fn system_prompt(&self) -> Option<MessageView<'_>> {
        let content = self.body.raw(self.dialect().fields().system?)?;
        Some(MessageView {
            role: Role::System,
            content: Raw::new(content),
        })
    }

    pub fn tools(&self) -> &[OfferedTool] {
        self.tools.get_or_init(|| self.dialect().tools(&self.body))
    }

    /// Whether any tool is offered. This is cheap when `tools` has one, since the list is not read.
    pub fn offers_tools(&self) -> bool {
        self.body
            .raw("tools")
            .is_some_and(|tools| tools.contains(&b'{'))
            || !self.tools().is_empty()
    }

    pub fn tool(&self, name: &str) -> Option<&OfferedTool> {
        self.tools().iter().find(|tool| tool.name == name)
    }

    /// How many texts are to be embedded. A list of numbers is the tokens of one text.
    pub fn inputs(&self) -> usize {
        let Some(input) = self
            .body
            .raw("input")
            .filter(|_| self.endpoint == Endpoint::Embeddings)
        else {
            return 0;
        };
        let items = || Raw::new(input).items();
        if Raw::new(input).is_list() && items().all(|item| item.is_string() || item.is_list()) {
            items().count()
        } else {
            1
        }
    }

    /// The size of the body's values, in bytes.
    pub fn size(&self) -> usize {
        self.body.fields().map(|(_, raw)| raw.len()).sum()
    }

    /// Whether no output may be released early. JSON mode and several choices cannot be continued
    /// after a cut.
    pub fn must_be_held_whole(&self) -> bool {
        self.choices > 1 || self.wants_json()
    }

    pub fn wants_json(&self) -> bool {
        self.dialect().wants_json(&self.body)
    }

    /// Whether `tool_choice` demands a call.
    pub fn forces_a_call(&self) -> bool {
        let choice = self.body.view("tool_choice");
        let kind = choice.member("mode").or(choice.member("type")).or(choice);
        self.offers_tools()
            && ["required", "any", "tool", "function", "custom"].contains(&&*kind.word())
    }

    /// The name of the tool that `tool_choice` demands, if it names one.
    pub fn forced_tool(&self) -> Option<String> {
        let choice = self.body.view("tool_choice");
        choice.member("function").or(choice).member("name").get()
    }

    /// Whether it asks for so much reasoning that the model may be silent for minutes.
    pub fn thinks_long(&self) -> bool {
        self.dialect().reasoning(&self.body) >= Some(Reasoning::High)
    }

    /// Whether later requests are likely to begin with this one, unlike a one-off question.
    pub fn is_a_conversation(&self) -> bool {
        let has_an_answer = || {
            let mut entries = self.history().each(["role", "call_id"]);
            entries
                .any(|(_, [role, call])| !call.is_absent() || Role::read(role) == Role::Assistant)
        };
        self.endpoint == Endpoint::Chat && (has_an_answer() || self.offers_tools())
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
