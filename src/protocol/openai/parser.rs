//! Turns chunks, or a whole completion, into neutral events.
//!
//! One chunk may say several things, and then becomes several events. Its own bytes go with the
//! first that has content, and with its finish and its usage. A chunk that would trip a strict
//! client also gives [`Kind::Irregular`].

use std::{borrow::Cow, collections::BTreeMap};

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    answer_id::AnswerId,
    delta::{Decoders, Delta, Speech},
    mend::{ChunkParts, is_well_spelled},
    usage,
};
use crate::{
    json,
    protocol::{
        CallPiece, CallStyle, Event, Finish, Head, Kind, Parser, ReadError, ServiceTier, sse::Frame,
    },
};

const MAX_CHOICES: usize = 128;

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    model: Option<&'a RawValue>,
    created: Option<&'a RawValue>,
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
    object: Option<&'a RawValue>,
    service_tier: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    index: Option<usize>,
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    message: Option<Box<Delta<'a>>>,
    finish_reason: Option<Cow<'a, str>>,
    /// The reason that OpenRouter was given by its own upstream.
    native_finish_reason: Option<Cow<'a, str>>,
    /// Kimi's streams have the usage here.
    usage: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

#[derive(Default)]
pub struct ChunkParser {
    wanted_choices: usize,
    id: AnswerId,
    /// Whether each choice that has begun has finished.
    finished: BTreeMap<usize, bool>,
    /// The first choice's finish, which waits for the others'.
    finish: Option<Event>,
    /// The text is a refusal, which this protocol ends like any answer.
    is_refusal: bool,
    has_had_a_role: bool,
    calls_begun: usize,
    tier: ServiceTier,
    streamed: Streamed,
    decoders: Decoders,
}

/// What the deltas have held so far. After any output, a `message` is read as a recap and not as
/// new output.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Streamed {
    #[default]
    Nothing,
    Speech,
    Calls,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Chunk,
    Completion,
}

/// The chunk or completion that a choice is in.
#[derive(Clone, Copy)]
struct Source<'a> {
    data: &'a Bytes,
    /// Its id, as JSON.
    id: &'a str,
    form: Form,
}

impl Parser for ChunkParser {
    fn frame(&mut self, frame: &Frame, events: &mut Vec<Event>) -> Result<(), ReadError> {
        if frame.is_error() {
            Err(ReadError::Reported(frame.data.clone()))
        } else if frame.data.trim_ascii() == b"[DONE]" {
            self.end(events);
            Ok(())
        } else {
            self.chunk(&frame.data, Form::Chunk, events)
        }
    }

    fn whole(&mut self, body: &Bytes, events: &mut Vec<Event>) -> Result<(), ReadError> {
        self.chunk(body, Form::Completion, events)?;
        self.end(events);
        Ok(())
    }
}

impl ChunkParser {
    pub fn new(wanted_choices: usize) -> Self {
        Self {
            wanted_choices,
            ..Self::default()
        }
    }

    fn all_have_finished(&self) -> bool {
        self.finished.values().all(|&finished| finished)
    }

    fn end(&mut self, events: &mut Vec<Event>) {
        if self.all_have_finished() {
            events.extend(self.finish.take());
        }
        events.push(Kind::Done.into());
    }

    fn chunk(
        &mut self,
        data: &Bytes,
        form: Form,
        events: &mut Vec<Event>,
    ) -> Result<(), ReadError> {
        let text = str::from_utf8(data).map_err(|_| ReadError::Unreadable)?;
        let chunk: Chunk = serde_json::from_str(text)?;
        let has_choices = chunk.choices.as_ref().is_some_and(|all| !all.is_empty());
        if chunk.reports_an_error() || !has_choices && form == Form::Completion {
            return Err(ReadError::Reported(data.clone()));
        }
        let id = chunk.id.map_or("null", RawValue::get);
        if let Some(tier) = chunk.service_tier {
            self.tier = ServiceTier::named(Some(tier.get().trim_matches('"')));
        }
        let in_a_choice = || chunk.choices.as_ref()?.first()?.usage;
        let usage = chunk
            .usage
            .or_else(in_a_choice)
            .and_then(|counts| usage::read(counts, self.tier));
        let has_another_id = has_choices && self.id.get().is_some_and(|own| own != id);
        if has_another_id || usage.is_some() && chunk.choices.is_none() {
            events.push(Kind::Irregular.into());
        }
        if has_choices && self.id.get().is_none() {
            events.push(Kind::Start(Box::new(chunk.head())).into());
        }
        let source = Source { data, id, form };
        for (position, choice) in chunk.choices.into_iter().flatten().enumerate() {
            self.choice(choice, position, source, events)?;
        }
        if self.finished.len() >= self.wanted_choices && self.all_have_finished() {
            events.extend(self.finish.take());
        }
        if usage.is_some() || !has_choices {
            let kind = usage.map_or(Kind::Extra, Kind::Usage);
            events.push(Event {
                kind,
                raw: Some(data.clone()),
            });
        }
        Ok(())
    }

    fn choice(
        &mut self,
        choice: Choice,
        position: usize,
        source: Source,
        events: &mut Vec<Event>,
    ) -> Result<(), ReadError> {
        let index = choice.index.unwrap_or(position);
        if index >= MAX_CHOICES {
            return Err(ReadError::Unreadable);
        }
        let finish = choice.finish()?;
        *self.finished.entry(index).or_default() |= finish.is_some();
        if source.form == Form::Chunk
            && !choice.finish_reason.as_deref().is_none_or(is_well_spelled)
        {
            events.push(Kind::Irregular.into());
        }
        // A writer looks for a choice at the start of the list.
        let alone = |position| {
            Some(json::encode(
                &ChunkParts::of(source.data, position)?.into_chunk(),
            ))
        };
        let raw = if position == 0 {
            Some(source.data.clone())
        } else {
            alone(position)
        };
        if index == 0 || self.wanted_choices <= 1 {
            return self.first_choice(choice, finish, source, raw, events);
        }
        self.id.observe(source.id, None)?;
        events.push(Event {
            kind: Kind::OtherChoice,
            raw,
        });
        Ok(())
    }

    /// Reads the choice that is the answer. `raw` goes to the first event that it gives.
    fn first_choice(
        &mut self,
        choice: Choice,
        finish: Option<Finish>,
        source: Source,
        mut raw: Option<Bytes>,
        events: &mut Vec<Event>,
    ) -> Result<(), ReadError> {
        let is_a_chunk = source.form == Form::Chunk;
        let hides_a_cut = finish.as_ref().is_some_and(|finish| choice.hides(finish));
        let message = choice.message.map(|message| *message);
        let is_a_message = message.is_some() && (choice.delta.is_none() || !is_a_chunk);
        // A message after deltas only repeats them.
        let (delta, recap) = match message {
            message if !is_a_message => (choice.delta, message.filter(|_| finish.is_some())),
            message if self.streamed != Streamed::Nothing => (None, message),
            message => (message, None),
        };
        let delta = delta.unwrap_or_default();
        let speech = delta.speech(&mut self.decoders)?;
        let mut calls = delta.call_pieces(&mut self.decoders)?;
        if !is_a_chunk {
            for (index, call) in calls.iter_mut().enumerate() {
                call.index = Some(index);
            }
        }
        let brought = match (&calls[..], speech.is_empty()) {
            ([], true) => Streamed::Nothing,
            ([], false) => Streamed::Speech,
            _ => Streamed::Calls,
        };
        let output = (brought != Streamed::Nothing).then_some(&*speech.text);
        self.id.observe(source.id, output)?;
        if !is_a_message {
            self.streamed = self.streamed.max(brought);
        }
        let is_regular = !is_a_chunk || self.is_regular(&delta, &calls) && !is_a_message;
        if !is_regular || speech.is_irregular {
            events.push(Kind::Irregular.into());
        }
        self.is_refusal |= delta
            .refusal
            .as_ref()
            .is_some_and(|words| !words.is_empty());

        let original = raw.clone();
        for kind in content_events(speech, &delta, &calls, finish.is_some()) {
            events.push(Event {
                kind,
                raw: raw.take(),
            });
        }
        events.extend(delta.attachments());
        events.extend(calls.into_iter().map(call_event));
        if let Some(finish) = finish {
            // The delta goes out with the finish reason, unless another event has carried it.
            let raw = raw
                .filter(|_| recap.is_none())
                .or_else(|| without_delta(&original?));
            let raw = raw.filter(|_| !hides_a_cut);
            events.extend(hides_a_cut.then(|| Kind::Irregular.into()));
            let is_refused = self.is_refusal && finish == Finish::Stop;
            let kind = Kind::Finish(if is_refused { Finish::Filtered } else { finish });
            self.finish = Some(Event { kind, raw });
        }
        recap.map_or(Ok(()), |recap| self.recap(&recap, events))
    }

    /// Whether OpenAI's SDKs would put this delta together rightly. They join a repeated role, id or
    /// name to the first, and find a call by an index that counts from zero.
    fn is_regular(&mut self, delta: &Delta, calls: &[CallPiece]) -> bool {
        let repeats_the_role =
            delta.role.is_some() && std::mem::replace(&mut self.has_had_a_role, true);
        let is_in_place = |CallPiece { index, part }: &CallPiece| match (
            index,
            part.id.is_empty(),
            part.name.is_empty(),
        ) {
            _ if part.style == CallStyle::Legacy => true,
            (Some(index), false, false) if *index == self.calls_begun => {
                self.calls_begun += 1;
                true
            }
            (Some(index), true, true) => *index < self.calls_begun,
            _ => false,
        };
        calls.iter().all(is_in_place) && !repeats_the_role
    }

    fn recap(&mut self, message: &Delta, events: &mut Vec<Event>) -> Result<(), ReadError> {
        let text = message.speech(&mut Decoders::default())?.text;
        events.push(Kind::Recap(text).into());
        if self.streamed != Streamed::Calls {
            let calls = message.call_pieces(&mut self.decoders)?;
            events.extend(calls.first().map(|_| Kind::Irregular.into()));
            events.extend(calls.into_iter().map(call_event));
        }
        Ok(())
    }
}

/// The events for all that a delta holds beside its calls.
fn content_events(
    speech: Speech,
    delta: &Delta,
    calls: &[CallPiece],
    finishes: bool,
) -> impl Iterator<Item = Kind> + use<> {
    // A chunk that only adds to a call, or only finishes, needs no event of its own.
    let adds_to_a_call = !calls.is_empty() && calls.iter().all(|call| call.part.name.is_empty());
    let other = if delta.has_media() {
        Some(Kind::Opaque)
    } else {
        let needs_one = delta.has_attachments() || !adds_to_a_call && !finishes;
        (speech.is_empty() && needs_one).then_some(Kind::Extra)
    };
    let Speech {
        text, reasoning, ..
    } = speech;
    let reasoning = (!reasoning.is_empty()).then_some(Kind::Reasoning(reasoning));
    let text = (!text.is_empty()).then_some(Kind::Text(text));
    [other, reasoning, text].into_iter().flatten()
}

fn call_event(piece: CallPiece) -> Event {
    Kind::Call(Box::new(piece)).into()
}

fn without_delta(chunk: &[u8]) -> Option<Bytes> {
    let mut parts = ChunkParts::of(chunk, 0)?;
    parts.delta.clear();
    parts.choice.shift_remove("logprobs");
    Some(json::encode(&parts.into_chunk()))
}

impl Choice<'_> {
    /// OpenRouter says `stop` for every reason that it does not know, and keeps the real one beside
    /// it: <https://github.com/earendil-works/pi/issues/8511>.
    fn finish(&self) -> Result<Option<Finish>, ReadError> {
        let stated = Finish::read(self.finish_reason.as_deref().unwrap_or_default())?;
        if !matches!(stated, Some(Finish::Stop | Finish::Calls)) {
            return Ok(stated);
        }
        let native = Finish::read(self.native_finish_reason.as_deref().unwrap_or_default())?;
        Ok(native.filter(Finish::admits_a_cut).or(stated))
    }

    /// Whether `finish` is a cut that a client would not see in `finish_reason`.
    fn hides(&self, finish: &Finish) -> bool {
        let word = self.finish_reason.as_deref().unwrap_or_default();
        finish.admits_a_cut()
            && ["stop", "tool_calls", "model_context_window_exceeded"].contains(&word)
    }
}

impl Chunk<'_> {
    fn reports_an_error(&self) -> bool {
        let in_choices = self
            .choices
            .iter()
            .flatten()
            .filter_map(|choice| choice.error);
        let mut errors = in_choices.chain(self.error);
        errors.any(|error| !["{}", "\"\"", "false"].contains(&error.get()))
            || self
                .object
                .is_some_and(|object| object.get() == "\"error\"")
    }

    fn head(&self) -> Head {
        Head {
            id: field(self.id),
            model: field(self.model),
            created: field(self.created),
            ..Head::default()
        }
    }
}

fn field<T: serde::de::DeserializeOwned + Default>(raw: Option<&RawValue>) -> T {
    raw.and_then(|raw| serde_json::from_str(raw.get()).ok())
        .unwrap_or_default()
}
