//! Anthropic's Messages API.

mod conversation;
mod parser;
mod writer;

use bytes::Bytes;
use serde_json::{Map, Value, json};

use super::{
    ApiError, Conversation, Dialect, Ending, Event, Parser, Untranslatable, Writer, random_id,
};
use crate::config::Endpoint;

/// Stands where a signature would, on thinking that was cut or came from another protocol. No provider accepts it,
/// so such blocks are taken out when the client sends them back.
pub const UNSIGNED: &str = "standin-unsigned";

pub struct Anthropic;

impl Dialect for Anthropic {
    fn path(&self, endpoint: Endpoint) -> &'static str {
        if endpoint == Endpoint::CountTokens {
            "/messages/count_tokens"
        } else {
            "/messages"
        }
    }

    fn parser(&self, _choices: usize) -> Box<dyn Parser> {
        Box::<parser::BlockParser>::default()
    }

    fn writer(&self, _with_usage: bool) -> Box<dyn Writer> {
        Box::<writer::BlockWriter>::default()
    }

    fn whole(&self, events: &[Event], ending: &Ending) -> Option<Bytes> {
        Some(writer::whole(events, ending))
    }

    fn new_answer_id(&self) -> String {
        random_id("msg_")
    }

    fn error_body(&self, error: &ApiError) -> Value {
        let kind = match error.status.as_u16() {
            401 => "authentication_error",
            402 => "billing_error",
            403 => "permission_error",
            404 => "not_found_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            400..500 => "invalid_request_error",
            _ => "api_error",
        };
        json!({ "type": "error", "error": { "type": kind, "message": error.message, "code": error.code } })
    }

    fn error_event_name(&self) -> Option<&'static str> {
        Some("error")
    }

    fn read_conversation(
        &self,
        request: &mut Map<String, Value>,
    ) -> Result<Conversation, Untranslatable> {
        conversation::read(request)
    }

    fn write_conversation(&self, conversation: Conversation) -> Result<Value, Untranslatable> {
        conversation::write(conversation)
    }
}

/// Other providers make ids such as `functions.run:0`, which this protocol refuses when they come back.
fn valid_id(id: &str) -> String {
    let valid = !id.is_empty()
        && id
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if valid {
        id.to_owned()
    } else {
        super::substitute_id(id)
    }
}
