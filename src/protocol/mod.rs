//! The wire formats, and the neutral types between them. No I/O.

pub mod anthropic;
mod calls;
mod conversation;
mod dialect;
mod error;
mod event;
pub mod json;
mod messages;
mod openai;
mod pieces;
mod request;
mod scan;
pub mod sse;
mod template;
pub mod tokens;
#[cfg(test)]
mod translation_tests;
mod view;

pub use self::{
    calls::{CallPiece, CallStyle, ToolCall, substitute_id},
    conversation::{Conversation, Untranslatable, translate},
    dialect::{
        Addressing, Dialect, ErrorFormat, FieldNames, Parser, ReplyFormat, RequestFormat, Writer,
    },
    error::{ApiError, OVERFLOW_CODE, ParsedError, ReadError},
    event::{BlockKind, Ending, Event, Finish, Head, Kind, Usage},
    request::Request,
    view::{Continuation, MessageView, OfferedTool, Role},
};

pub fn random_id(prefix: &str) -> String {
    format!("{prefix}{:016x}", fastrand::u64(..))
}
