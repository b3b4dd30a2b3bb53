//! The wire formats, and the neutral types between them. No I/O.

pub mod anthropic;
mod calls;
mod conversation;
mod error;
mod event;
pub mod json;
mod openai;
mod request;
mod scan;
pub mod sse;
mod template;
pub mod tokens;
#[cfg(test)]
mod translation_tests;

use bytes::Bytes;
use serde_json::Value;

pub use self::{
    calls::{CallPiece, Calls, ToolCall, substitute_id},
    conversation::{Conversation, Untranslatable, translate},
    error::{ApiError, ParsedError},
    event::{BlockKind, Ending, Event, Finish, Head, Kind, Usage},
    request::Request,
};
use crate::config::{Endpoint, Protocol};

/// Everything that differs between protocols. A new protocol is one more implementation.
pub trait Dialect: Sync {
    /// What is appended to a provider's base URL.
    fn path(&self, endpoint: Endpoint) -> &'static str;
    fn parser(&self, choices: usize) -> Box<dyn Parser>;
    fn writer(&self, with_usage: bool) -> Box<dyn Writer>;
    /// The body of an answer that is not streamed. `None` if some of the output would be lost.
    fn whole(&self, events: &[Event], ending: &Ending) -> Option<Bytes>;
    fn new_answer_id(&self) -> String;
    fn error_body(&self, error: &ApiError) -> Value;
    /// The `event:` line without which this protocol's clients miss an error in a stream.
    fn error_event_name(&self) -> Option<&'static str>;
    /// Takes out of `request` each field that it understands.
    fn read_conversation(
        &self,
        request: &mut serde_json::Map<String, Value>,
    ) -> Result<Conversation, Untranslatable>;
    fn write_conversation(&self, conversation: Conversation) -> Result<Value, Untranslatable>;
}

impl Protocol {
    pub fn dialect(self) -> &'static dyn Dialect {
        match self {
            Self::OpenAi => &openai::OpenAi,
            Self::Anthropic => &anthropic::Anthropic,
        }
    }
}

/// Turns one reply of a provider into events.
pub trait Parser: Send {
    fn frame(&mut self, frame: &sse::Frame, events: &mut Vec<Event>) -> Result<(), ReadError>;
    fn whole(&mut self, body: &Bytes, events: &mut Vec<Event>) -> Result<(), ReadError>;
}

/// Turns events, from any number of replies, into the one stream that a client sees.
pub trait Writer: Send {
    fn event(&mut self, event: &Event, out: &mut Vec<u8>);
    /// The events that follow belong to another reply.
    fn rejoin(&mut self);
    fn finish(&mut self, ending: &Ending, out: &mut Vec<u8>);
}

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

pub fn random_id(prefix: &str) -> String {
    format!("{prefix}{:016x}", fastrand::u64(..))
}
