//! OpenAI's chat completions, which most providers speak.

mod conversation;
mod delta;
mod parser;
mod writer;

use bytes::Bytes;
use serde_json::{Map, Value, json};

use super::{
    ApiError, Conversation, Dialect, Ending, Event, Parser, Untranslatable, Writer, random_id,
};
use crate::config::Endpoint;

pub struct OpenAi;

impl Dialect for OpenAi {
    fn path(&self, endpoint: Endpoint) -> &'static str {
        if endpoint == Endpoint::Embeddings {
            "/embeddings"
        } else {
            "/chat/completions"
        }
    }

    fn parser(&self, choices: usize) -> Box<dyn Parser> {
        Box::new(parser::ChunkParser::new(choices))
    }

    fn writer(&self, with_usage: bool) -> Box<dyn Writer> {
        Box::new(writer::ChunkWriter::new(with_usage))
    }

    fn whole(&self, events: &[Event], ending: &Ending) -> Option<Bytes> {
        writer::whole(events, ending)
    }

    fn new_answer_id(&self) -> String {
        random_id("chatcmpl-")
    }

    fn error_body(&self, error: &ApiError) -> Value {
        let kind = match error.status.as_u16() {
            401 => "authentication_error",
            429 => "rate_limit_error",
            400..500 => "invalid_request_error",
            _ => "server_error",
        };
        json!({ "error": { "message": error.message, "type": kind, "param": null, "code": error.code } })
    }

    fn error_event_name(&self) -> Option<&'static str> {
        None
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
