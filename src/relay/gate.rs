//! What has been sent cannot be taken back, so this one gate decides what the client may see. No I/O.

use bytes::Bytes;

use super::{
    resume::Cursor,
    seam::{Fit, Method, Seam},
    structure,
};
use crate::{
    config::{Endpoint, Model, Prefill},
    outcome::{Cause, Failure, Join},
    protocol::{Calls, Ending, Event, Finish, Head, Kind, Request, Usage, Writer, json, tokens::Tally},
    routing::RouteOptions,
    upstream::{Batch, MAX_ANSWER_BYTES, Sequel},
};

const DEFAULT_MESSAGE: &str = "Your reply was cut off. It ended with:\n\n{tail}\n\nBegin your next reply by repeating \
                               those last words exactly, then go on from there to the end. Add no remarks.";
const CALLS_MESSAGE: &str = " Then make the tool calls that you were about to make.";

pub struct Gate<'a> {
    request: &'a Request,
    options: &'a RouteOptions,
    writer: Box<dyn Writer>,
    /// Text is released as it comes.
    live: bool,
    out: Vec<u8>,
    /// The text that the client has.
    sent: String,
    /// The text and reasoning that the client has.
    released: Tally,
    /// Tool calls had begun after the sent text.
    calls_due: bool,
    /// An empty answer has been asked for again already.
    tolerates_empty: bool,
    cursor: Cursor,
    /// As reported for the client's own request, before we added to it.
    original_usage: Option<Usage>,
    /// Everything that was released, if the cache wants it.
    copy: Option<Vec<Event>>,
    take: Take,
}

/// One reply of one model.
#[derive(Default)]
struct Take {
    foreign: bool,
    trusts_done: bool,
    model_id: String,
    method: Option<Method>,
    seam: Option<Seam>,
    join: Option<Join>,
    /// Where the block began that was open at the seam.
    owed: Option<usize>,
    held: Vec<Event>,
    calls: Calls,
    bytes: usize,
    produced: Tally,
    /// Tokens that were spent on reaching the seam, in the prompt and in the output.
    overhead: Usage,
    /// Tokens that the client had from earlier replies.
    carried: u64,
    has_output: bool,
    finish: Option<(Finish, Option<Bytes>)>,
    /// Output came after the finish reason, which then proves nothing by itself.
    overran: bool,
    usage: Option<(Usage, Option<Bytes>)>,
    done: bool,
}

/// A whole answer.
pub struct Conclusion {
    /// The last bytes for the client.
    pub rest: Bytes,
    pub usage: Usage,
    /// The answer as one JSON body, if that was asked for and it ended of its own accord.
    pub copy: Option<Bytes>,
}

impl<'a> Gate<'a> {
    pub fn new(request: &'a Request, options: &'a RouteOptions, keeps_a_copy: bool) -> Self {
        Self {
            request,
            options,
            writer: request.protocol.dialect().writer(request.stream && request.wants_usage()),
            live: request.stream && !options.buffer && !request.must_be_held_whole(),
            out: Vec::new(),
            sent: String::new(),
            released: Tally::default(),
            calls_due: false,
            tolerates_empty: false,
            cursor: Cursor::default(),
            original_usage: None,
            copy: keeps_a_copy.then(Vec::new),
            take: Take::default(),
        }
    }

    /// False once the client has text that the route does not let us continue.
    pub fn can_go_on(&self) -> bool {
        self.sent.is_empty() || self.options.continuation
    }

    pub fn last_event_id(&self) -> Option<&Bytes> {
        self.cursor.last_event_id().filter(|_| !self.sent.is_empty())
    }

    /// The ways in which `model` could continue the answer, best first. Empty if there is nothing to continue.
    pub fn methods(&self, model: &Model, spoke_last: bool) -> Vec<Method> {
        if self.sent.is_empty() {
            return Vec::new();
        }
        let resumes = spoke_last && self.last_event_id().is_some();
        let prefills = model.settings.prefill != Prefill::Plain(false)
            && !Seam::new(&self.sent, Method::Prefill).prefill(&self.sent).is_empty();
        let methods =
            [(Method::Resume, resumes), (Method::Prefill, prefills), (Method::Echo, true), (Method::Replay, true)];
        methods.into_iter().filter_map(|(method, possible)| possible.then_some(method)).collect()
    }

    /// Forgets all that was held from the last reply, and says what to add to the request for the next.
    pub fn begin(&mut self, model: &Model, method: Option<Method>) -> Option<Sequel<'_>> {
        self.writer.rejoin();
        if self.released.tokens() > 0 {
            self.copy = None;
        }
        self.calls_due |= !self.sent.is_empty() && !self.take.calls.is_empty();
        let seam =
            method.map(|method| Seam::new(&self.sent, if method == Method::Resume { Method::Replay } else { method }));
        let sequel = seam.as_ref().and_then(|seam| match method? {
            Method::Resume | Method::Replay => None,
            Method::Prefill => Some(Sequel { said: seam.prefill(&self.sent), instruction: None }),
            Method::Echo => {
                let wording = self.options.continuation_message.as_deref().unwrap_or(DEFAULT_MESSAGE);
                let instruction = wording.replace("{tail}", seam.quote(&self.sent));
                Some(Sequel {
                    said: &self.sent,
                    instruction: Some(instruction + if self.calls_due { CALLS_MESSAGE } else { "" }),
                })
            }
        });
        self.take = Take {
            foreign: model.protocol != self.request.protocol,
            trusts_done: model.provider.settings.trust_done,
            model_id: model.id.clone(),
            owed: structure::open_block(&self.sent).filter(|_| !self.calls_due),
            overhead: Usage { input: sequel.as_ref().map_or(0, Sequel::added_tokens), ..Usage::default() },
            carried: self.released.tokens(),
            bytes: self.sent.len(),
            method,
            seam,
            ..Take::default()
        };
        sequel
    }

    /// Says whether the batch was progress: only text, reasoning and tool-call bytes are.
    pub fn accept(&mut self, batch: &mut Batch) -> Result<bool, Failure> {
        let mut progress = false;
        let mut speaks = false;
        for mut event in batch.events.drain(..) {
            let take = &mut self.take;
            let output = match &event.kind {
                Kind::Text(text) | Kind::Reasoning(text) => Some(text.as_bytes()),
                Kind::Call(piece) => Some(piece.part.arguments.as_bytes()),
                Kind::Opaque if take.foreign => return Err(Failure::with_detail(Cause::Untranslatable, "its answer")),
                Kind::Opaque => Some(&[][..]),
                _ => None,
            };
            if let Some(output) = output {
                take.produced.add(output);
                take.overran = take.finish.is_some();
                progress = true;
            }
            if take.foreign {
                event.raw = None;
            }
            take.bytes += weight(&event);
            if take.bytes > MAX_ANSWER_BYTES {
                return Err(Cause::Endless.into());
            }
            speaks |= self.sort(event, batch.event_id.as_ref())?;
        }
        self.cursor.saw(batch.event_id.as_ref());
        if speaks && self.live && !self.calls_due {
            self.release();
            let is_original = matches!(self.take.join, None | Some(Join::Resume));
            self.cursor.released(is_original && self.take.calls.is_empty());
        }
        Ok(progress)
    }

    /// Says whether the event is worth a release.
    fn sort(&mut self, mut event: Event, event_id: Option<&Bytes>) -> Result<bool, Failure> {
        let take = &mut self.take;
        match event.kind {
            Kind::Start(ref mut head) => self.start(head, event_id),
            Kind::Text(ref text) if take.seam.is_some() => {
                let fit = take.seam.as_mut().and_then(|seam| seam.hear(&self.sent, text));
                return fit.map_or(Ok(false), |fit| self.settle(fit));
            }
            Kind::Text(_) if take.join == Some(Join::Calls) => return Ok(false),
            Kind::Call(mut piece) => {
                if take.foreign {
                    piece.part.extra.clear();
                }
                take.calls.push(*piece);
                return self.end_seam();
            }
            Kind::Finish(finish) => {
                (take.finish, take.overran) = (Some((finish, event.raw)), false);
                return Ok(false);
            }
            Kind::Usage(usage) => {
                self.original_usage =
                    self.original_usage.or(Some(usage).filter(|u| take.overhead.input == 0 && u.input > 0));
                take.usage = Some((usage, event.raw));
                return Ok(false);
            }
            Kind::Done => {
                take.done = true;
                return Ok(false);
            }
            // Thoughts about how to continue are no part of the answer.
            _ if take.seam.is_some() => return Ok(false),
            _ => {}
        }
        let speaks = match &event.kind {
            Kind::Text(text) => !self.sent.is_empty() || !text.trim_start().is_empty(),
            kind => matches!(kind, Kind::Reasoning(_)),
        };
        let says_something = matches!(&event.kind, Kind::Text(text) if !text.trim_start().is_empty());
        self.take.has_output |= says_something || event.kind == Kind::Opaque;
        self.take.held.push(event);
        Ok(speaks)
    }

    fn start(&mut self, head: &mut Head, event_id: Option<&Bytes>) {
        let take = &mut self.take;
        if take.method == Some(Method::Resume) && self.cursor.resumes_at(&head.id, event_id) {
            (take.seam, take.join, take.owed) = (None, Some(Join::Resume), None);
        } else {
            self.cursor = Cursor::new(&head.id);
        }
        if take.foreign {
            head.id = self.request.protocol.dialect().new_answer_id();
            head.input_tokens = self.request.prompt_tokens();
        }
        if head.model.is_empty() {
            head.model.clone_from(&take.model_id);
        }
    }

    fn end_seam(&mut self) -> Result<bool, Failure> {
        let fit = self.take.seam.as_mut().map(|seam| seam.end(&self.sent));
        fit.map_or(Ok(false), |fit| self.settle(fit))
    }

    fn settle(&mut self, fit: Fit) -> Result<bool, Failure> {
        let may_guess = self.options.unproven_seams && !structure::needs_proof(&self.sent);
        let (join, new_text) = match fit {
            // The text was complete, so whatever else the model says on the way to its calls can go.
            Fit::Misfit | Fit::Joined(Join::Unproven, _) if self.calls_due => (Join::Calls, String::new()),
            Fit::Joined(join, text) if join != Join::Unproven || may_guess => (join, text),
            _ => return Err(self.astray(Cause::Unjoined)),
        };
        let take = &mut self.take;
        take.overhead.output = take.produced.tokens().saturating_sub(crate::protocol::tokens::of_text(&new_text));
        (take.seam, take.join) = (None, Some(join));
        take.has_output = !new_text.trim_start().is_empty();
        let speaks = !new_text.is_empty();
        take.held.extend(speaks.then(|| Kind::Text(new_text).into()));
        Ok(speaks)
    }

    /// Where a better method failed, the same model may still manage an echo.
    fn astray(&self, cause: Cause) -> Failure {
        match self.take.method {
            Some(Method::Resume) => Failure::with_detail(Cause::MethodFailed, "resume"),
            Some(Method::Prefill) => Failure::with_detail(Cause::MethodFailed, "prefill"),
            _ => cause.into(),
        }
    }

    fn release(&mut self) {
        for event in self.take.held.drain(..) {
            self.writer.event(&event, &mut self.out);
            if let Kind::Text(text) | Kind::Reasoning(text) = &event.kind {
                self.released.add(text.as_bytes());
            }
            if let Kind::Text(text) = &event.kind {
                self.sent.push_str(text);
            }
            match &mut self.copy {
                Some(copy) => copy.push(event),
                // What the client has is no longer held, except for the text.
                None => self.take.bytes -= weight(&event).saturating_sub(text_weight(&event)).min(self.take.bytes),
            }
        }
    }

    /// The bytes that are ready for the client.
    pub fn take_output(&mut self) -> Option<Bytes> {
        (!self.out.is_empty()).then(|| std::mem::take(&mut self.out).into())
    }

    /// The provider has said that nothing more will come.
    pub fn is_done(&self) -> bool {
        self.take.done
    }

    /// The answer is whole, and only its usage may still come.
    pub fn is_finished(&self) -> bool {
        self.take.finish.is_some() && !self.take.overran
    }

    pub fn join(&self) -> Option<Join> {
        self.take.join
    }

    /// What this reply used, and whether that is our estimate.
    pub fn metered(&self) -> (Usage, bool) {
        let take = &self.take;
        let reported = take.usage.as_ref().map(|(usage, _)| *usage).unwrap_or_default();
        let output_is_final = take.finish.is_some() && (reported.output > 0 || take.produced.tokens() == 0);
        let input =
            if reported.input > 0 { reported.input } else { self.request.prompt_tokens() + take.overhead.input };
        let output = if output_is_final { reported.output } else { reported.output.max(take.produced.tokens()) };
        (Usage { input, output, ..reported }, reported.input == 0 || !output_is_final)
    }

    /// The reply has ended. `whole_body` is the provider's own, if it was not a stream.
    pub fn conclude(&mut self, whole_body: Option<Bytes>) -> Result<Conclusion, Failure> {
        let (ending, untouched) = self.ending()?;
        let dialect = self.request.protocol.dialect();
        let passes = whole_body.filter(|_| untouched && !self.take.foreign);
        let whole = |events: &[Event]| passes.clone().unwrap_or_else(|| json::encode(&dialect.whole(events, &ending)));
        let worth_a_copy = matches!(ending.finish, Finish::Stop | Finish::StopSequence(_) | Finish::Calls)
            && (self.take.has_output || !ending.calls.is_empty());
        let (rest, copy) = if self.request.stream {
            self.release();
            self.writer.finish(&ending, &mut self.out);
            (self.take_output().unwrap_or_default(), self.copy.as_deref().filter(|_| worth_a_copy).map(whole))
        } else if passes.is_none() && (self.request.choices > 1 || self.request.endpoint != Endpoint::Chat) {
            return Err(Failure::with_detail(Cause::Unsupported, "a reply in one piece"));
        } else {
            let body = whole(&self.take.held);
            (body.clone(), Some(body).filter(|_| worth_a_copy && self.copy.is_some()))
        };
        Ok(Conclusion { rest, usage: ending.usage, copy })
    }

    /// Gives a stored answer, which is in the client's own protocol, in the form that this request asks for.
    pub fn replay(mut self, stored: Bytes) -> Option<Conclusion> {
        let mut batch = Batch::default();
        self.request.protocol.dialect().reader(1).whole(&stored, &mut batch.events).ok()?;
        self.accept(&mut batch).ok()?;
        self.conclude(Some(stored)).ok()
    }

    /// The end of the answer if it is whole, and whether every tool call is as the provider sent it.
    fn ending(&mut self) -> Result<(Ending, bool), Failure> {
        let take = &self.take;
        let (mut finish, mut raw_finish) = match &take.finish {
            Some(finish) if !take.overran || take.done => finish.clone(),
            None if take.done && take.trusts_done && !(take.held.is_empty() && self.sent.is_empty()) => {
                (Finish::Stop, None)
            }
            _ => return Err(Cause::EndedEarly.into()),
        };
        self.end_seam()?;
        let had_calls = !self.take.calls.is_empty();
        self.calls_due |= had_calls && !self.sent.is_empty();
        let (calls, all_kept) = std::mem::take(&mut self.take.calls).finish(&finish).ok_or(Cause::DamagedCall)?;
        if !calls.is_empty() && matches!(finish, Finish::Stop | Finish::StopSequence(_)) {
            (finish, raw_finish) = (Finish::Calls, None);
        }
        if !finish.admits_a_cut() {
            self.check_complete(&finish, had_calls)?;
        }
        let (usage, raw_usage) = self.answer_usage();
        Ok((Ending { calls, finish, raw_finish, usage, raw_usage }, all_kept))
    }

    /// An answer that says it is complete must be.
    fn check_complete(&mut self, finish: &Finish, has_calls: bool) -> Result<(), Failure> {
        let take = &self.take;
        if !has_calls && self.calls_due {
            return Err(self.astray(Cause::CallMissing));
        } else if !has_calls && *finish == Finish::Calls {
            return Err(Cause::DamagedCall.into());
        } else if take.owed.is_some() && structure::open_block(&(self.sent.clone() + &text_of(&take.held))) == take.owed
        {
            return Err(self.astray(Cause::LeftOpen));
        } else if has_calls || take.has_output {
            return Ok(());
        }
        if self.sent.is_empty() && *finish == Finish::Stop && !std::mem::replace(&mut self.tolerates_empty, true) {
            return Err(Cause::Empty.into());
        }
        // A model that is asked to repeat some words may do just that and stop, wherever the answer had got to.
        let replayed_more_than_asked = take.join == Some(Join::Replay)
            && Seam::new(&self.sent, Method::Echo).quote(&self.sent).trim() != self.sent.trim();
        if take.method == Some(Method::Echo) && !replayed_more_than_asked && !structure::needs_proof(&self.sent) {
            if !self.options.unproven_seams || !structure::looks_finished(&self.sent) {
                return Err(Cause::LeftOpen.into());
            }
            self.take.join = Some(Join::Unproven);
        }
        Ok(())
    }

    /// The usage of the one answer that the client got, as if it had never broken.
    fn answer_usage(&self) -> (Usage, Option<Bytes>) {
        let (take, (mut usage, estimated)) = (&self.take, self.metered());
        if take.method.is_none() || take.join == Some(Join::Resume) && !estimated {
            return (usage, take.usage.as_ref().and_then(|(_, raw)| raw.clone()).filter(|_| !estimated));
        }
        let output = usage.output.saturating_sub(take.overhead.output) + take.carried;
        usage.input =
            usage.input.saturating_sub(take.overhead.input).max(usage.input.min(self.request.prompt_tokens()));
        usage.cached = usage.cached.min(usage.input);
        usage.cache_write = usage.cache_write.min(usage.input - usage.cached);
        (Usage { output, reasoning: usage.reasoning.min(output), ..self.original_usage.unwrap_or(usage) }, None)
    }
}

fn text_of(events: &[Event]) -> String {
    events
        .iter()
        .filter_map(|event| if let Kind::Text(text) = &event.kind { Some(text.as_str()) } else { None })
        .collect()
}

fn text_weight(event: &Event) -> usize {
    if let Kind::Text(text) | Kind::Reasoning(text) | Kind::Signature(text) = &event.kind { text.len() } else { 0 }
}

/// About the memory that holding the event takes.
fn weight(event: &Event) -> usize {
    match &event.kind {
        Kind::Call(piece) => {
            let extra = if piece.part.extra.is_empty() { 0 } else { json::encode(&piece.part.extra).len() };
            piece.part.arguments.len() + piece.part.name.len() + piece.part.id.len() + extra
        }
        Kind::Usage(_) | Kind::Finish(_) => 0,
        _ => size_of::<Event>() + text_weight(event) + event.raw.as_ref().map_or(0, Bytes::len),
    }
}

#[cfg(test)]
mod tests;
