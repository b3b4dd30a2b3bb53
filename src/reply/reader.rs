//! The reader itself, which takes a reply's input piece by piece.
//!
//! The body turns bytes into events, and each event goes to the part that judges it: text to the
//! checks for loops and markup, pieces of calls to `calls`, finish reasons to `finish`, and usage
//! to the meter. What the client may get is added to the batch.

use bytes::Bytes;

use super::{
    Activity, Batch, Doubt, Finished, Input, Item, MAX_ANSWER_BYTES, Metered, Status,
    body::{Body, Next},
    call_markup::{CallMarkup, Ending},
    calls::Calls,
    finish::{Close, FinishState, Position, Reason},
    meter::Meter,
    recap,
    repetition::Repetition,
    stop_sequences::StopSequences,
    think_tag::{self, ThinkTag},
    withheld::Withheld,
};
use crate::outcome::Class;
use crate::{
    json,
    outcome::{Cause, Failure},
    protocol::{BlockKind, CallPiece, Event, Finish, Kind, Protocol, Seal, Usage, sse},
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
    /// The first choice got the client's own request, so its calls are the client's business.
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

    /// Of text, reasoning and tool calls.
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
                    // A whole document has been paid for, so a loop in it is left to its finish reason.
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
                // Output has been counted already, and a provider can send other frames for ever.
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

    fn take_event(
        &mut self,
        mut event: Event,
        frame: &mut FrameSummary,
        batch: &mut Batch,
    ) -> Result<(), Failure> {
        let Context {
            request, protocol, ..
        } = self.expected.context;
        if protocol != request.protocol {
            event.raw = None;
        }
        match event.kind {
            Kind::Text(ref text) => {
                self.note_output(text.as_bytes(), LatestOutput::Other, frame, batch)?;
                self.text.push_str(text);
                let mut thought = None;
                let piece = self.think_tag.sort(event, |found| thought = Some(found));
                thought
                    .into_iter()
                    .for_each(|thought| self.pass_reasoning(thought, batch));
                piece
                    .into_iter()
                    .for_each(|piece| self.pass_text(piece, batch));
                return Ok(());
            }
            Kind::Recap(recap) => {
                return match recap::missing_end(&self.text, &recap)? {
                    "" => Ok(()),
                    end => {
                        self.note_irregular(batch);
                        self.take_event(Kind::Text(end.to_owned()).into(), frame, batch)
                    }
                };
            }
            Kind::Call(piece) => return self.take_call(*piece, frame, batch),
            Kind::Finish(finish) => {
                let is_in_passing = frame.has_output || self.latest_output == LatestOutput::Nothing;
                let position = if is_in_passing {
                    Position::InPassing
                } else {
                    Position::AfterOutput
                };
                self.finish.saw_reason(
                    Reason {
                        finish,
                        raw: event.raw,
                    },
                    position,
                );
                self.meter.close();
                frame.has_finish = true;
                return Ok(());
            }
            Kind::Usage(usage) => {
                self.meter.report(usage, event.raw);
                if !frame.has_output && !frame.has_finish {
                    self.finish.saw_usage_alone();
                }
                return Ok(());
            }
            Kind::Seal(seal) => {
                self.grow(seal.entry.len())?;
                self.receipt.seals.push(*seal);
                return Ok(());
            }
            Kind::AtWork => {
                frame.is_at_work = true;
                return Ok(());
            }
            Kind::OutputCap(cap) => {
                self.expected.output_cap = Some(cap);
                return Ok(());
            }
            // In the provider's own protocol, the events that hold a citation go on as they are.
            Kind::Citation(_) if protocol == request.protocol => return Ok(()),
            // Ollama takes the field and ignores it: https://github.com/ollama/ollama/issues/15404
            Kind::Start(ref head)
                if self.expected.needs_stored_history && !head.has_stored_history =>
            {
                return Err(Cause::UnknownHistory.into());
            }
            Kind::Irregular => {
                self.note_irregular(batch);
                return Ok(());
            }
            Kind::Done => {
                frame.is_last = true;
                return Ok(());
            }
            Kind::Reasoning(ref text) => {
                self.note_output(text.as_bytes(), LatestOutput::OpenReasoning, frame, batch)?;
                if protocol != request.protocol {
                    self.thought.push_str(text);
                }
                self.pass_reasoning(event, batch);
                return Ok(());
            }
            Kind::Opaque | Kind::OtherChoice
                if protocol != request.protocol || request.stream && event.raw.is_none() =>
            {
                return Err(Failure::with_detail(Cause::Untranslatable, "its answer"));
            }
            Kind::Opaque | Kind::OtherChoice => {
                self.note_output(&[], LatestOutput::Other, frame, batch)?
            }
            Kind::Signature(signature) if protocol != request.protocol => {
                self.latest_output = LatestOutput::Other;
                let thinking = std::mem::take(&mut self.thought);
                let block = json::encode(
                    &serde_json::json!({ "type": "thinking", "thinking": thinking, "signature": signature }),
                );
                self.grow(signature.len())?;
                self.receipt.seals.push(Seal::untracked(block));
                return Ok(());
            }
            Kind::Signature(_) | Kind::Open(BlockKind::Other, _) => {
                self.latest_output = LatestOutput::Other
            }
            Kind::Close => {
                frame.closes_a_block = true;
                self.markup
                    .iter_mut()
                    .for_each(CallMarkup::give_up_on_a_part);
            }
            Kind::Start(ref mut head) => {
                batch.bookmark.answer_id.clone_from(&head.id);
                if [protocol, request.protocol] == [Protocol::Responses; 2] {
                    self.receipt.answer_id = Some(head.id.clone());
                }
                if head.created == 0 {
                    head.created = self.expected.context.now.as_second().unsigned_abs();
                }
                if protocol != request.protocol {
                    head.id = request.dialect().new_answer_id();
                    head.input_tokens = request.prompt_tokens();
                }
            }
            Kind::Open(..)
            | Kind::Citation(_)
            | Kind::Extra
            | Kind::CallPlace
            | Kind::WholeCall(_) => {}
        }
        self.grow(size_of::<Event>() + event.raw.as_ref().map_or(0, Bytes::len))?;
        self.pass(Item::Event(event), batch);
        Ok(())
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

    /// Another vendor's reasoning has no signature, so the client's own provider would later refuse
    /// a history that holds it. Such reasoning is kept here and not sent.
    fn pass_reasoning(&mut self, event: Event, batch: &mut Batch) {
        let Context {
            request, protocol, ..
        } = self.expected.context;
        match &event.kind {
            Kind::Reasoning(text)
                if protocol != request.protocol && request.dialect().seals_reasoning() =>
            {
                self.unsent_reasoning.push_str(text)
            }
            _ => self.pass(Item::Event(event), batch),
        }
    }

    fn note_irregular(&mut self, batch: &mut Batch) {
        if !std::mem::replace(&mut self.is_irregular, true) {
            self.pass(Item::Event(Kind::Irregular.into()), batch);
        }
    }

    fn note_output(
        &mut self,
        output: &[u8],
        kind: LatestOutput,
        frame: &mut FrameSummary,
        batch: &mut Batch,
    ) -> Result<(), Cause> {
        frame.has_output = true;
        if self.finish.has_a_reason() {
            // The earlier finish reason was false, and a client would stop reading at it.
            self.note_irregular(batch);
        }
        self.finish.saw_output();
        self.meter.add_output(output);
        if kind == LatestOutput::OpenReasoning
            || output.is_empty()
            || !output.trim_ascii().is_empty()
        {
            self.latest_output = kind;
        }
        self.grow(output.len())?;
        self.repetition
            .as_mut()
            .map_or(Ok(()), |repetition| repetition.push(output))
    }

    fn grow(&mut self, bytes: usize) -> Result<(), Cause> {
        self.size = Some(self.size + bytes)
            .filter(|size| *size <= MAX_ANSWER_BYTES)
            .ok_or(Cause::Endless)?;
        Ok(())
    }

    fn pass_text(&mut self, piece: Event, batch: &mut Batch) {
        if let (Some(markup), Kind::Text(new)) = (&mut self.markup, &piece.kind) {
            markup.watch(&self.text, new.len(), self.expected.context.request);
        }
        self.pass(Item::Event(piece), batch);
    }

    fn take_call(
        &mut self,
        mut piece: CallPiece,
        frame: &mut FrameSummary,
        batch: &mut Batch,
    ) -> Result<(), Failure> {
        let Context {
            request, protocol, ..
        } = self.expected.context;
        let part = &mut piece.part;
        if protocol != request.protocol {
            part.extra.clear();
        }
        let extra = if part.extra.is_empty() {
            0
        } else {
            json::encode(&part.extra).len()
        };
        self.grow(part.id.len() + part.name.len() + extra)?;
        self.note_output(part.arguments.as_bytes(), LatestOutput::Other, frame, batch)?;
        frame.has_a_call = true;
        if self.calls.is_empty() {
            if let Some(piece) = self.think_tag.flush() {
                self.pass_text(piece, batch);
            }
            self.markup
                .iter_mut()
                .for_each(CallMarkup::give_up_on_a_part);
            self.pass(Item::CallsBegin, batch);
        }
        // Signed reasoning between calls is refused if it comes back in another order.
        if self.calls.push(piece, request)? && protocol == request.protocol {
            self.pass(Item::Event(Kind::CallPlace.into()), batch);
        }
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

    fn close(&mut self, close: Close, batch: &mut Batch) -> Result<Finished, Failure> {
        let Context {
            request, protocol, ..
        } = self.expected.context;
        let has_its_marker = matches!(close, Close::Marker);
        let is_trusted = self.expected.trusts_done && has_its_marker;
        if is_trusted && !self.finish.has_a_reason() && self.latest_output != LatestOutput::Nothing
        {
            self.finish.saw_reason(
                Reason {
                    finish: Finish::Stop,
                    raw: None,
                },
                Position::AfterOutput,
            );
        }
        let (mut reason, mut doubt) = std::mem::take(&mut self.finish).close(close)?;
        self.check_the_prompt_was_read(&reason.finish)?;
        if self.expected.fails_if_filtered && reason.finish == Finish::Filtered {
            return Err(Cause::Filtered.into());
        }
        self.admit_a_cut_at_the_cap(&mut reason);
        let has_recovered_calls = self.end_text(&reason.finish, batch)?;
        let mut calls = std::mem::take(&mut self.calls);
        if !self.expected.is_as_asked {
            calls.repair_common_mistakes(request);
        }
        let whole = calls.finish(&reason.finish, request)?;

        match (&reason.finish, &whole.calls[..]) {
            (Finish::Stop | Finish::StopSequence(_), [_, ..]) => {
                reason.finish = Finish::Calls;
                if has_recovered_calls || !request.dialect().allows_a_stop_after_calls() {
                    reason.raw = None;
                    self.is_irregular = true;
                }
            }
            (Finish::Calls, []) => return Err(Cause::DamagedCall.into()),
            (Finish::Stop | Finish::Other(_), []) if self.stopped_inside_reasoning() => {
                return Err(Cause::OnlyReasoning.into());
            }
            (Finish::Other(_), calls) => {
                if matches!(doubt, Doubt::None) {
                    doubt = Doubt::InsideCode(Cause::FailedFinish.into());
                }
                // Another protocol has no such word.
                if protocol != request.protocol {
                    reason.finish = if calls.is_empty() {
                        Finish::Stop
                    } else {
                        Finish::Calls
                    };
                }
            }
            // Only the provider's own clients know how to ask for the rest.
            (Finish::Paused(word), _) if protocol != request.protocol => {
                doubt = Doubt::InsideSentence(Failure::with_detail(Cause::FailedFinish, word));
                reason.finish = Finish::Length;
            }
            (finish, _) if finish.admits_a_cut() => doubt = Doubt::None,
            _ => {}
        }
        let first_call = whole.calls.first().filter(|_| protocol != request.protocol);
        self.receipt.first_call_id = first_call.map(|call| call.id.clone());
        if protocol == Protocol::OpenAi && !self.unsent_reasoning.is_empty() {
            let reasoning = &self.unsent_reasoning;
            self.receipt
                .seals
                .push(Seal::untracked(json::encode(reasoning)));
        }
        let mut metered = self.metered();
        if self.expected.omitted_tokens > 0 {
            // The agent decides when to compact by this count, so it is that of the whole conversation.
            metered.usage.input += self.expected.omitted_tokens;
            metered.raw = None;
            self.is_irregular = true;
        }
        let document = self
            .body
            .document()
            .filter(|_| protocol == request.protocol && self.expected.omitted_tokens == 0);
        // A client of a stream waits for its finish reason, the usage that it asked for, and the marker.
        let ends_as_expected = document.is_some()
            || has_its_marker && reason.raw.is_some() && !(self.wants_usage && metered.is_estimate);
        Ok(Finished {
            finish: reason.finish,
            raw_finish: reason.raw,
            is_regular: whole.are_as_sent && !self.is_irregular && ends_as_expected,
            document,
            calls: whole.calls,
            doubt,
            metered,
        })
    }

    /// Settles the text that was kept back. Returns whether it ended in calls.
    fn end_text(&mut self, finish: &Finish, batch: &mut Batch) -> Result<bool, Cause> {
        if let Some(piece) = self.think_tag.flush() {
            self.pass_text(piece, batch);
        }
        let request = self.expected.context.request;
        let ending = self
            .markup
            .take()
            .map(|mut markup| markup.end(&self.text, &self.calls, request));
        let (calls, bytes) = match ending {
            None | Some(Ending::Text) => (Vec::new(), 0),
            Some(Ending::Calls { calls, bytes }) => (calls, bytes),
            // Like any other call that was cut, it is dropped.
            Some(Ending::Damaged { bytes }) if finish.admits_a_cut() => (Vec::new(), bytes),
            Some(Ending::Damaged { .. }) => return Err(Cause::DamagedCall),
        };
        if bytes > 0 {
            self.withheld.remove_text(bytes);
            self.is_irregular = true;
        }
        batch.items.extend(self.withheld.take());
        let has_calls = !calls.is_empty();
        batch
            .items
            .extend((has_calls && self.calls.is_empty()).then_some(Item::CallsBegin));
        calls
            .into_iter()
            .try_for_each(|call| self.calls.add_recovered(call))?;
        Ok(has_calls)
    }

    /// Fails a reply that shows an overflow only in its finish reason or its count of the prompt.
    fn check_the_prompt_was_read(&self, finish: &Finish) -> Result<(), Failure> {
        // GLM: https://github.com/earendil-works/pi/issues/1937
        if *finish == Finish::WindowFull && self.latest_output == LatestOutput::Nothing {
            return Err(Cause::Overflow.into());
        }
        match self.meter.reported() {
            Some(Usage { input, .. }) if input < self.expected.fewest_prompt_tokens => {
                Err(Failure::with_detail(
                    Cause::Overflow,
                    &format!("the server read only {input} tokens"),
                ))
            }
            _ => Ok(()),
        }
    }

    /// Takes output that is exactly as long as its cap for a cut, though vLLM reports a good finish:
    /// <https://github.com/vllm-project/vllm/issues/46303>. With no tools on offer, a client of the
    /// provider's own protocol still gets the provider's words: no call can be lost, and it sees the
    /// same counts.
    fn admit_a_cut_at_the_cap(&mut self, reason: &mut Reason) {
        let Context {
            request, protocol, ..
        } = self.expected.context;
        let output = self.meter.reported().map(|usage| usage.output);
        let is_at_the_cap = output.is_some() && output == self.expected.output_cap;
        if !is_at_the_cap || !matches!(reason.finish, Finish::Stop | Finish::Calls) {
            return;
        }
        reason.finish = Finish::Length;
        if protocol != request.protocol || request.offers_tools() || !self.calls.is_empty() {
            reason.raw = None;
            self.calls.drop_last();
            self.is_irregular = true;
        }
    }

    fn stopped_inside_reasoning(&self) -> bool {
        let has_only_reasoning =
            self.latest_output == LatestOutput::OpenReasoning && self.text.trim().is_empty();
        has_only_reasoning || think_tag::is_left_open(&self.text)
    }
}
