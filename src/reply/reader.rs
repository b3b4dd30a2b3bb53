//! The reader itself, which takes a reply's input piece by piece.
//!
//! The body turns bytes into frames of events. `events` takes each event in turn, and `end` judges
//! the reply when its input is over. This file has the state that they share, and decides whether the
//! client can have the frames as they came.

mod end;
mod events;

use bytes::Bytes;

use super::{
    Activity, Batch, Input, Item, MAX_ANSWER_BYTES, Metered, Status,
    body::{Body, Next},
    call_markup::CallMarkup,
    calls::Calls,
    finish::{Close, FinishState},
    meter::Meter,
    repetition::Repetition,
    stop_sequences::StopSequences,
    think_tag::ThinkTag,
    withheld::Withheld,
};
use crate::{
    outcome::{Cause, Class, Failure},
    protocol::{Event, Kind, Usage, sse},
    rescue::{Lead, Numbering},
    upstream::{Context, Receipt},
};

/// What is known of a reply before its first byte.
pub struct Expectation<'a> {
    pub context: Context<'a>,
    /// A closing marker with no finish reason before it counts as `stop`.
    pub trusts_done: bool,
    pub stops_loops: bool,
    /// Call markup at the end of the text is taken for a call.
    pub recovers_calls: bool,
    /// The text that the reply continues, if any.
    pub lead: Option<Lead>,
    /// The cap on output tokens in the request that was sent.
    pub output_cap: Option<u64>,
    /// The reply must confirm that its provider has the history which the request names.
    pub needs_stored_history: bool,
    /// A prompt count below this shows that the server has cut the prompt.
    pub fewest_prompt_tokens: u64,
    /// Tokens that were added to the client's prompt.
    pub added_tokens: u64,
    /// The tokens that shortening took out of the prompt.
    pub omitted_tokens: u64,
    /// A reply that a content filter has stopped is a failure, and no answer.
    pub fails_if_filtered: bool,
    /// The first choice got the request unaltered, so its tool calls are not repaired.
    pub is_as_asked: bool,
    /// The provider was not told of the client's stop sequences.
    pub applies_stop_sequences: bool,
}

pub struct ReplyReader<'a> {
    expected: Expectation<'a>,
    body: Body,
    /// All the text, as the provider sent it.
    text: String,
    stop_sequences: Option<StopSequences>,
    think_tag: ThinkTag,
    markup: Option<CallMarkup>,
    withheld: Withheld,
    /// Reasoning that the client's protocol cannot carry, kept for its provider's next request.
    unsent_reasoning: String,
    /// The reasoning since the last signature, which its provider wants back with that signature.
    thought: String,
    calls: Calls,
    finish: FinishState,
    repetition: Option<Repetition>,
    numbering: Numbering,
    meter: Meter,
    latest_output: LatestOutput,
    /// Bytes of content of every kind, never above [`MAX_ANSWER_BYTES`].
    size: usize,
    /// The client cannot have the provider's own bytes.
    is_irregular: bool,
    wants_usage: bool,
    receipt: Receipt,
    /// The reply has ended before any event, so no model is known to have seen the request.
    is_from_no_model: bool,
    has_had_an_event: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum LatestOutput {
    Nothing,
    /// Reasoning that its provider has not closed.
    OpenReasoning,
    Other,
}

/// What one frame has held so far.
#[derive(Default)]
struct FrameSummary {
    has_output: bool,
    has_a_call: bool,
    closes_a_block: bool,
    has_finish: bool,
    is_at_work: bool,
    is_last: bool,
}

impl<'a> ReplyReader<'a> {
    pub fn new(expected: Expectation<'a>) -> Self {
        let Context {
            request, protocol, ..
        } = expected.context;
        let is_foreign = protocol != request.protocol;
        let stop_sequences = expected
            .applies_stop_sequences
            .then(|| StopSequences::new(request))
            .flatten();
        Self {
            body: Body::new(protocol, request),
            text: String::new(),
            stop_sequences,
            // A client of the provider's own protocol gets what it would have got without us.
            think_tag: match (is_foreign, request.stream) {
                (false, _) => ThinkTag::Past,
                (true, true) => ThinkTag::Undecided(String::new()),
                (true, false) => ThinkTag::Collecting(String::new()),
            },
            markup: (expected.recovers_calls && request.offers_tools())
                .then(|| CallMarkup::new(expected.lead.clone())),
            withheld: Withheld::default(),
            unsent_reasoning: String::new(),
            calls: Calls::default(),
            thought: String::new(),
            finish: FinishState::default(),
            repetition: expected.stops_loops.then(Repetition::default),
            numbering: Numbering::default(),
            meter: Meter::default(),
            latest_output: LatestOutput::Nothing,
            size: 0,
            is_irregular: is_foreign,
            wants_usage: request.dialect().wants_usage(&request.body),
            receipt: Receipt::default(),
            is_from_no_model: false,
            has_had_an_event: false,
            expected,
        }
    }

    /// To be called before the first input.
    pub fn expect_gzip(&mut self) {
        self.body.expect_gzip();
    }

    /// Adds what `input` holds to `batch`. Not to be called again once the reply has ended.
    pub fn read(&mut self, input: Input, batch: &mut Batch) -> Status {
        let close = match input {
            Input::Bytes(bytes) => {
                let pushed = self
                    .body
                    .push(bytes)
                    .map_err(|error| self.expected.context.explain(error));
                match pushed.and_then(|()| self.read_frames(batch)) {
                    Ok(Some(activity)) => return Status::Open(activity),
                    Ok(None) => Close::Marker,
                    Err(failure) => Close::Broken(failure),
                }
            }
            Input::End => {
                self.body.end();
                match self.read_frames(batch) {
                    Ok(Some(_)) => Close::End,
                    Ok(None) => Close::Marker,
                    Err(failure) => Close::Broken(failure),
                }
            }
            Input::Broken(failure) => Close::Broken(failure),
        };
        match self.close(close, batch) {
            Ok(finished) => Status::Finished(Box::new(finished)),
            Err(failure) => {
                self.is_from_no_model =
                    !self.has_had_an_event && failure.cause.class() != Class::Silent;
                Status::Cut(failure)
            }
        }
    }

    /// False for a reply such as a sign-in page or an error, which ended with no sign of a model.
    pub fn may_be_billed(&self) -> bool {
        !self.is_from_no_model
    }

    pub fn metered(&self) -> Metered {
        let request = self.expected.context.request;
        self.meter.read(|| {
            request
                .prompt_tokens()
                .saturating_sub(self.expected.omitted_tokens)
                + self.expected.added_tokens
        })
    }

    /// The bytes of text, reasoning and tool calls so far.
    pub fn output_bytes(&self) -> usize {
        self.meter.output_bytes
    }

    /// How much has been read and must be parsed in one piece.
    pub fn unparsed_bytes(&self) -> usize {
        self.body.unparsed_bytes()
    }

    pub fn take_receipt(&mut self) -> Receipt {
        std::mem::take(&mut self.receipt)
    }

    pub fn reported_usage(&self) -> Option<Usage> {
        self.meter.reported()
    }

    /// Reads all that the body has. `None` at the closing marker.
    fn read_frames(&mut self, batch: &mut Batch) -> Result<Option<Activity>, Failure> {
        let mut activity = Activity::Idle;
        loop {
            let mut events = Vec::new();
            let next = self.body.next(&mut events);
            let wire = match next.map_err(|error| self.expected.context.explain(error))? {
                Next::Frame(frame) => Some(frame),
                Next::Document => {
                    // An unstreamed reply is not checked for loops. It is paid for already, so
                    // failing it would save nothing.
                    self.repetition = None;
                    None
                }
                Next::Exhausted => break,
            };
            if let Some(sequences) = &mut self.stop_sequences {
                sequences.apply(&mut events);
                self.note_irregular(batch);
            }
            let is_only_usage = matches!(
                events[..],
                [Event {
                    kind: Kind::Usage(_),
                    ..
                }]
            );
            self.has_had_an_event |= !events.is_empty();
            let mut frame = FrameSummary::default();
            for event in events {
                self.take_event(event, &mut frame, batch)?;
            }
            self.number(
                wire.as_ref().and_then(|wire| wire.id.clone()),
                &frame,
                batch,
            );
            // A chunk of only usage is there because standin asked for it.
            if let Some(wire) = wire.filter(|_| self.wants_usage || !is_only_usage) {
                // Frames without output count toward the size too, so that an endless stream of
                // them fails. Output has been counted already.
                self.grow(if frame.has_output { 0 } else { wire.data.len() })?;
                self.pass_frame(wire, &frame, batch);
            }
            if frame.is_last {
                return Ok(None);
            } else if frame.has_output {
                activity = Activity::Output;
            } else if frame.is_at_work {
                activity = activity.max(Activity::AtWork);
            }
        }
        Ok(Some(if self.finish.is_final() {
            Activity::SignedOff
        } else {
            activity
        }))
    }

    /// Adds an item to the batch, or keeps it back if the text before it may be markup.
    fn pass(&mut self, item: Item, batch: &mut Batch) {
        if self.is_withholding() {
            self.withheld.push(item);
        } else {
            batch.items.extend(self.withheld.take());
            batch.items.push(item);
        }
    }

    /// Whether the provider speaks another protocol than the client.
    fn is_foreign(&self) -> bool {
        self.expected.context.protocol != self.expected.context.request.protocol
    }

    fn is_withholding(&self) -> bool {
        self.markup.as_ref().is_some_and(CallMarkup::is_suspicious)
    }

    fn pass_frame(&mut self, frame: sse::Frame, held: &FrameSummary, batch: &mut Batch) {
        if !self.is_irregular {
            let is_a_stopping_point =
                (held.has_output || held.closes_a_block) && !held.has_a_call && !held.has_finish;
            self.pass(
                Item::Frame {
                    frame,
                    is_a_stopping_point,
                },
                batch,
            );
        }
    }

    /// Notes that from here on the client cannot have the provider's own frames.
    fn note_irregular(&mut self, batch: &mut Batch) {
        if !std::mem::replace(&mut self.is_irregular, true) {
            self.pass(Item::Event(Kind::Irregular.into()), batch);
        }
    }

    /// Counts `bytes` toward the size of the reply, and fails once that is over its bound.
    fn grow(&mut self, bytes: usize) -> Result<(), Cause> {
        self.size = Some(self.size + bytes)
            .filter(|size| *size <= MAX_ANSWER_BYTES)
            .ok_or(Cause::Endless)?;
        Ok(())
    }

    /// Follows the stream's event ids, and notes where its provider could resume it.
    fn number(&mut self, event_id: Option<Bytes>, frame: &FrameSummary, batch: &mut Batch) {
        self.numbering.observe(event_id);
        if batch.bookmark.first_event_id.is_none() {
            batch.bookmark.first_event_id = self.numbering.latest().cloned();
        }
        if frame.has_output && self.calls.is_empty() {
            let keeps_nothing_back = !self.is_withholding() && !self.finish.has_a_reason();
            batch.bookmark.resume_after = self
                .numbering
                .latest()
                .filter(|_| keeps_nothing_back)
                .cloned();
        }
    }
}
