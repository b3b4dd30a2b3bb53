//! The reply reader, which says what one reply of one model holds and how it ended. There is no I/O
//! here.
//!
//! The caller feeds it [`Input`] and gets a [`Batch`] with a [`Status`]. A batch has the reply's
//! events, and in the client's own protocol also the frames that they came in, which can be relayed
//! as they are. Tool calls are put together and checked at the end. A reply counts as finished only
//! if its provider gave a finish reason that can be believed, and anything else is a cut. The
//! reader supplies the reason itself for `trust_done`, and for a stop sequence that it enforces.

mod body;
mod call_markup;
mod calls;
mod finish;
mod meter;
mod reader;
mod recap;
mod repetition;
mod stop_sequences;
mod think_tag;
mod withheld;

use bytes::Bytes;

pub use self::{
    body::MAX_ANSWER_BYTES,
    meter::Metered,
    reader::{Expectation, ReplyReader},
};
use crate::{
    outcome::Failure,
    protocol::{Event, Finish, Kind, ToolCall, sse},
    rescue::EventId,
};

/// What the transport has to offer next.
pub enum Input {
    Bytes(Bytes),
    /// The body has ended in good order.
    End,
    /// The connection was lost, or we gave up waiting.
    Broken(Failure),
}

/// What has been read and not yet taken.
#[derive(Default)]
pub struct Batch {
    pub items: Vec<Item>,
    pub bookmark: Bookmark,
}

/// What is needed to resume the reply, or to know that it was resumed.
#[derive(Default)]
pub struct Bookmark {
    /// The provider's own id for the answer.
    pub answer_id: String,
    pub first_event_id: Option<EventId>,
    /// The event after which a resumed stream would bring exactly what has not been read.
    pub resume_after: Option<EventId>,
}

impl Batch {
    pub fn has_output(&self) -> bool {
        self.items.iter().any(|item| match item {
            Item::Event(event) => matches!(
                event.kind,
                Kind::Text(_) | Kind::Reasoning(_) | Kind::Opaque | Kind::OtherChoice
            ),
            Item::CallsBegin => true,
            Item::Frame { .. } => false,
        })
    }
}

pub enum Item {
    Event(Event),
    /// The first tool call has begun. Calls are kept back until the reply has ended.
    CallsBegin,
    /// The provider's frame that held the events since the last frame. Only a stream in the client's
    /// own protocol has these.
    Frame {
        frame: sse::Frame,
        /// The client may be left here if the reply is cut: the frame has output or closes a block,
        /// and has no part of a call and no finish reason.
        is_a_stopping_point: bool,
    },
}

pub enum Status {
    Open(Activity),
    /// The provider gave a finish reason that we have no cause to disbelieve.
    Finished(Box<Finished>),
    Cut(Failure),
}

/// The strongest sign of progress in the latest input, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// Headers, role chunks, keep-alives.
    Idle,
    /// A sign of life from inside reasoning or a tool call.
    AtWork,
    /// Text, reasoning or a tool call.
    Output,
    /// The answer is over, and only its usage can still come.
    SignedOff,
}

/// The end of a reply that its provider finished.
pub struct Finished {
    pub finish: Finish,
    pub raw_finish: Option<Bytes>,
    /// The reply's tool calls, each complete.
    pub calls: Vec<ToolCall>,
    pub doubt: Doubt,
    pub metered: Metered,
    /// The reply, if it was one document in the client's protocol.
    pub document: Option<Bytes>,
    /// Nothing in the reply needs mending, so the client can have the provider's own bytes.
    pub is_regular: bool,
}

/// A reason to disbelieve a finish that only the whole answer's text can settle.
pub enum Doubt {
    None,
    /// The reply failed in this way if the text ends inside code.
    InsideCode(Failure),
    /// The reply failed in this way if the text ends inside code or inside a sentence.
    InsideSentence(Failure),
}
