//! The client stream, which knows what the client has been given and decides what it may be given
//! next. There is no I/O here.
//!
//! What has been sent cannot be taken back, so nothing else writes to a client. Text is released as
//! it comes. Tool calls and the finish reason are held until the answer is whole. A reply in the
//! client's own protocol is relayed, frame by frame. The dialect's writer takes over for another
//! protocol, for a frame that needs mending, and after a cut, when the next reply is joined to the
//! text that the client has.

mod ending;
mod format;
mod held;
mod incoming;
mod joining;
mod opening;
mod tool_tags;

use bytes::Bytes;

pub use self::{
    ending::Answer,
    incoming::{Approach, Incoming, Precautions},
    joining::Resumption,
};
use self::{
    held::{Extent, Held},
    incoming::Joint,
};
use crate::{
    config::Name,
    outcome::{Cause, Failure, Join},
    protocol::{Event, Head, Kind, Request, Usage, Writer, tokens::Tally},
    reply::{Batch, Bookmark, Item},
    rescue::{EventId, Method},
    routing::RouteOptions,
};

pub struct ClientStream<'a> {
    request: &'a Request,
    options: &'a RouteOptions,
    writer: Box<dyn Writer>,
    /// Output is released as it comes. Otherwise all is held until the answer is whole.
    is_live: bool,
    state: Progress,
    /// Released, and not yet taken.
    out: Vec<u8>,
    /// The text and reasoning that have been released.
    released: Tally,
    /// An empty answer has been retried once, so the next one is accepted.
    has_had_an_empty_answer: bool,
    /// The client has been given something, so a further reply cannot be relayed as it is.
    has_begun: bool,
    /// Everything that was released, while it is one reply's and the cache wants it.
    copy: Option<Held>,
}

/// How much of the answer the client has.
enum Progress {
    /// The client has no text, so the next reply is an answer from its beginning.
    Blank,
    /// The client has text, which the next reply must be joined to.
    Partial(Partial),
    /// The client has text that no continuation can mend. Only an error may follow.
    Spoiled,
    /// The answer is whole, and only its last bytes are still to be sent.
    Whole(Answer),
}

struct Partial {
    /// The text that the client has. Never blank.
    text: String,
    calls: CallsDue,
    /// How long the text was when a model was first asked for an echo.
    echo_asked_at: Option<usize>,
    /// The event after which the provider could resume. Set only while `text` ends exactly there.
    resume: Option<ResumePoint>,
    /// The usage that a provider reported for the client's own request, before we added a
    /// continuation.
    original_usage: Option<Usage>,
}

/// Whether a reply had begun tool calls when it was cut. Once calls are due, nothing more is
/// released until the answer is whole.
#[derive(Clone, Copy, PartialEq)]
enum CallsDue {
    No,
    /// Tool calls had begun, so the text was complete.
    AfterText,
    /// More text had followed a call, so both are still to come.
    WithMoreText,
}

/// Where a provider that numbers its events could resume its stream.
struct ResumePoint {
    model: Name,
    answer_id: String,
    after: EventId,
}

impl<'a> ClientStream<'a> {
    pub fn new(request: &'a Request, options: &'a RouteOptions) -> Self {
        Self {
            request,
            options,
            writer: request.dialect().writer(&request.body),
            is_live: request.stream && !options.buffer && !request.must_be_held_whole(),
            state: Progress::Blank,
            out: Vec::new(),
            released: Tally::default(),
            has_had_an_empty_answer: false,
            has_begun: false,
            copy: None,
        }
    }

    /// Asks for `Answer::copy`, the answer as one JSON body. There is no copy of an answer that is
    /// made of several replies.
    pub fn keep_a_copy(&mut self) {
        self.copy = Some(Held::default());
    }

    /// Whether another reply could still make the answer whole.
    pub fn can_go_on(&self) -> bool {
        match self.state {
            Progress::Blank => true,
            Progress::Partial(_) => self.options.continuation,
            Progress::Spoiled | Progress::Whole(_) => false,
        }
    }

    pub fn is_whole(&self) -> bool {
        matches!(self.state, Progress::Whole(_))
    }

    pub fn is_spoiled(&self) -> bool {
        matches!(self.state, Progress::Spoiled)
    }

    /// The bytes that are ready for the client.
    pub fn take_output(&mut self) -> Option<Bytes> {
        (!self.out.is_empty()).then(|| std::mem::take(&mut self.out).into())
    }

    pub fn into_answer(self) -> Option<Answer> {
        match self.state {
            Progress::Whole(answer) => Some(answer),
            _ => None,
        }
    }

    /// From now on, output comes from this reply.
    pub fn begin(&mut self, incoming: &mut Incoming) {
        if self.request.stream
            && incoming.model.protocol == self.request.protocol
            && !self.has_begun
        {
            incoming.held.begin_relaying();
        }
        self.writer.rejoin();
        if self.released.tokens() > 0 {
            self.copy = None;
        }
        if let (Progress::Partial(partial), Some(Method::Echo)) =
            (&mut self.state, incoming.method())
        {
            partial.echo_asked_at.get_or_insert(partial.text.len());
        }
    }

    /// Takes all of `batch`, and releases what the client may see.
    pub fn accept(&mut self, incoming: &mut Incoming, batch: &mut Batch) -> Result<(), Failure> {
        for item in batch.items.drain(..) {
            match item {
                Item::Event(event) => self.sort(incoming, event, &batch.bookmark)?,
                Item::CallsBegin => self.begin_calls(incoming, &batch.bookmark)?,
                Item::Frame {
                    frame,
                    is_a_stopping_point,
                } => incoming.held.push_frame(frame, is_a_stopping_point),
            }
        }
        if incoming.is_worth_a_release && !incoming.has_calls {
            self.release_early(incoming, &batch.bookmark);
        }
        Ok(())
    }

    /// The reply has failed. The good part of `batch` is still taken; what was held is forgotten.
    pub fn abandon(
        &mut self,
        incoming: &mut Incoming,
        batch: &mut Batch,
        failure: &Failure,
        usage: Option<Usage>,
    ) {
        let is_bad_text = match failure.cause {
            Cause::Looped | Cause::Endless => !incoming.has_calls,
            cause => cause == Cause::Contradicted,
        };
        if !is_bad_text {
            // The reply's own failure is the one to report.
            let _ = self.accept(incoming, batch);
        }
        self.suspend(incoming, usage);
        if is_bad_text && incoming.released_text > 0 && self.partial().is_some() {
            self.state = Progress::Spoiled;
        }
    }

    /// The reply has stopped, for good or for now, and another may be asked to continue it.
    pub fn suspend(&mut self, incoming: &Incoming, usage: Option<Usage>) {
        let Progress::Partial(partial) = &mut self.state else {
            return;
        };
        if incoming.overhead.input == 0 {
            partial.original_usage = partial.original_usage.or(usage);
        }
        if self.copies_our_message(self.text()) {
            self.state = Progress::Spoiled;
        }
    }

    fn partial(&self) -> Option<&Partial> {
        match &self.state {
            Progress::Partial(partial) => Some(partial),
            _ => None,
        }
    }

    fn text(&self) -> &str {
        self.partial().map_or("", |partial| &partial.text)
    }

    fn calls_due(&self) -> CallsDue {
        self.partial().map_or(CallsDue::No, |partial| partial.calls)
    }

    fn sort(
        &mut self,
        incoming: &mut Incoming,
        mut event: Event,
        bookmark: &Bookmark,
    ) -> Result<(), Failure> {
        match (&mut event.kind, &mut incoming.joint) {
            (Kind::Irregular, _) => {
                incoming.held.stop_relaying();
                return Ok(());
            }
            (Kind::Start(head), _) => self.start(incoming, head, bookmark),
            (Kind::Text(text), Joint::Seeking(seam)) => {
                return seam
                    .hear(text)
                    .map_or(Ok(()), |verdict| self.settle(incoming, verdict));
            }
            // Thoughts about how to continue are no part of the answer.
            (_, Joint::Seeking(_)) => return Ok(()),
            (Kind::Text(_), Joint::Joined(Join::Calls)) => return Ok(()),
            (Kind::Text(text), _) if incoming.has_calls && !text.trim().is_empty() => {
                if let Progress::Partial(partial) = &mut self.state {
                    partial.calls = CallsDue::WithMoreText;
                }
            }
            _ => {}
        }
        self.hold(incoming, event)
    }

    fn start(&mut self, incoming: &mut Incoming, head: &mut Head, bookmark: &Bookmark) {
        let point = self.partial().and_then(|partial| partial.resume.as_ref());
        let resumes = point
            .zip(bookmark.first_event_id.as_ref())
            .is_some_and(|(point, id)| {
                point.answer_id == bookmark.answer_id && id.follows(&point.after)
            });
        if let Joint::Seeking(seam) = &mut incoming.joint
            && seam.method() == Method::Resume
            && !resumes
        {
            seam.expect_a_replay();
        }

        if head.model.is_empty() {
            head.model.clone_from(&incoming.model.id);
        }
    }

    fn hold(&mut self, incoming: &mut Incoming, event: Event) -> Result<(), Failure> {
        incoming.note(&event, matches!(self.state, Progress::Blank));
        Ok(incoming.held.push(event)?)
    }

    fn begin_calls(&mut self, incoming: &mut Incoming, bookmark: &Bookmark) -> Result<(), Failure> {
        incoming.has_calls = true;
        self.end_text(incoming)?;
        if incoming.is_worth_a_release || self.partial().is_some() {
            self.release_early(incoming, bookmark);
        }
        if let Progress::Partial(
            partial @ Partial {
                calls: CallsDue::No,
                ..
            },
        ) = &mut self.state
        {
            let lacks_text = incoming.held.texts().any(|text| !text.trim().is_empty());
            partial.calls = if lacks_text {
                CallsDue::WithMoreText
            } else {
                CallsDue::AfterText
            };
        }
        Ok(())
    }

    /// Releases what is held although the answer is not yet whole, where that is allowed.
    fn release_early(&mut self, incoming: &mut Incoming, bookmark: &Bookmark) {
        if !self.is_live || incoming.precautions.holds_it_whole || self.calls_due() != CallsDue::No
        {
            return;
        }
        self.release(incoming, Extent::Safe);
        if let Progress::Partial(partial) = &mut self.state {
            let is_one_stream =
                matches!(incoming.joint, Joint::First | Joint::Joined(Join::Resume))
                    && incoming.held.texts().next().is_none();
            let after = bookmark
                .resume_after
                .as_ref()
                .filter(|_| is_one_stream && !bookmark.answer_id.is_empty());
            partial.resume = after.map(|after| ResumePoint {
                model: incoming.model.name.clone(),
                answer_id: bookmark.answer_id.clone(),
                after: after.clone(),
            });
        }
    }

    fn release(&mut self, incoming: &mut Incoming, extent: Extent) {
        let mut text = match &mut self.state {
            Progress::Partial(partial) => std::mem::take(&mut partial.text),
            _ => String::new(),
        };
        let length_before = text.len();
        for event in incoming
            .held
            .release(extent, &mut *self.writer, &mut self.out)
        {
            self.has_begun = true;
            if let Kind::Text(piece) | Kind::Reasoning(piece) = &event.kind {
                self.released.add(piece.as_bytes());
            }
            if let Kind::Text(piece) = &event.kind {
                text.push_str(piece);
            }
            if self
                .copy
                .as_mut()
                .is_some_and(|copy| copy.push(event).is_err())
            {
                self.copy = None;
            }
        }
        incoming.released_text += text.len() - length_before;
        incoming.is_worth_a_release &= incoming.held.texts().next().is_some();
        match &mut self.state {
            Progress::Partial(partial) => partial.text = text,
            // White space alone is nothing to continue from.
            _ if text.trim_start().is_empty() => {}
            state => {
                *state = Progress::Partial(Partial {
                    text,
                    calls: CallsDue::No,
                    echo_asked_at: None,
                    resume: None,
                    original_usage: None,
                });
            }
        }
    }
}
