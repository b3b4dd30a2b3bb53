//! Chunks and completions in, events out. A chunk that says several things becomes several events.

use std::{borrow::Cow, collections::BTreeMap};

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Map, Value, json, value::RawValue};

use super::delta::Delta;
use crate::protocol::{
    Event, Finish, Head, Kind, Parser, ReadError, Usage, json, sse::Frame, template::ChunkTemplate,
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
    object: Option<Cow<'a, str>>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    index: Option<usize>,
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    message: Option<Delta<'a>>,
    finish_reason: Option<String>,
    error: Option<&'a RawValue>,
}

#[derive(Default)]
pub struct ChunkParser {
    wanted_choices: usize,
    /// The answer's id as JSON, once it has begun.
    id: Option<String>,
    /// Whether each choice that has begun has finished.
    finished: BTreeMap<usize, bool>,
    /// The first choice's finish, which waits for the others'.
    finish: Option<Event>,
    /// Some servers give every chunk an id of its own.
    keeps_its_id: bool,
    /// The text is a refusal, which this protocol ends like any answer.
    refused: bool,
    /// Bytes of text so far.
    said: usize,
    /// The escape for the first half of an emoji, when a chunk ends between the two.
    half_a_character: String,
    template: ChunkTemplate,
}

impl Parser for ChunkParser {
    fn frame(&mut self, frame: &Frame, events: &mut Vec<Event>) -> Result<(), ReadError> {
        let data = &frame.data;
        if frame.is_error {
            return Err(ReadError::Reported(data.clone()));
        } else if let Some(text) = self.template.text_of(data) {
            (self.said, self.keeps_its_id) = (self.said + text.len(), true);
            events.push(Event {
                kind: Kind::Text(text),
                raw: Some(data.clone()),
            });
        } else if data.trim_ascii() == b"[DONE]" {
            self.end(events);
        } else if !matches!(data.trim_ascii(), b"ping" | b"keep-alive" | b"keepalive") {
            self.chunk(data, Form::Chunk, events)?;
        }
        Ok(())
    }

    fn whole(&mut self, body: &Bytes, events: &mut Vec<Event>) -> Result<(), ReadError> {
        self.chunk(body, Form::Completion, events)?;
        self.end(events);
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Chunk,
    Completion,
}

/// Where a choice stands.
#[derive(Clone, Copy)]
struct Place<'a> {
    data: &'a Bytes,
    form: Form,
    position: usize,
    /// Its chunk has the answer's id, and nothing else to say.
    is_alone: bool,
}

/// The part of a chunk that an event stands for.
#[derive(Clone, Copy)]
enum Keep {
    Speech(usize),
    Finish(usize),
    Choice(usize),
    NoChoice,
}

impl ChunkParser {
    pub fn new(wanted_choices: usize) -> Self {
        Self {
            wanted_choices,
            ..Self::default()
        }
    }

    fn end(&mut self, events: &mut Vec<Event>) {
        if self.finished.values().all(|&finished| finished) {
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
        let mut chunk: Chunk = serde_json::from_slice(data)?;
        let choices = chunk.choices.take().unwrap_or_default();
        if chunk.reports_an_error(&choices) || choices.is_empty() && form == Form::Completion {
            return Err(ReadError::Reported(data.clone()));
        }
        let id = chunk.id.map_or("null", RawValue::get);
        let mut head = None;
        if self.id.is_none() && !choices.is_empty() {
            self.id = Some(id.to_owned());
            let (id, model, created) = (field(chunk.id), field(chunk.model), field(chunk.created));
            head = Some(Head {
                id,
                model,
                created,
                input_tokens: 0,
            });
        }
        let same_id = self.id.as_deref() == Some(id);
        let has_a_role = choices.iter().any(|choice| {
            choice
                .delta
                .as_ref()
                .is_some_and(|delta| delta.role.is_some())
        });
        // A gateway has tried again by itself, and begun another answer inside this one.
        if self.keeps_its_id && !same_id && has_a_role {
            return Err(ReadError::Unreadable);
        }
        self.keeps_its_id |= same_id && head.is_none();

        let (usage, count) = (chunk.usage.and_then(read_usage), choices.len());
        let finishes = choices.iter().any(|choice| choice.finish_reason.is_some());
        let is_alone = same_id && count == 1 && usage.is_none() && chunk.error.is_none();
        for (position, choice) in choices.into_iter().enumerate() {
            self.choice(
                choice,
                Place {
                    data,
                    form,
                    position,
                    is_alone,
                },
                head.take(),
                events,
            )?;
        }
        if self.finished.len() >= self.wanted_choices
            && self.finished.values().all(|&finished| finished)
        {
            events.extend(self.finish.take());
        }
        if let Some(usage) = usage {
            let raw = match form {
                Form::Completion => None,
                Form::Chunk
                    if count == 0 && same_id && json::pick(data, ["choices"])[0].is_some() =>
                {
                    Some(data.clone())
                }
                Form::Chunk => (count == 0 || finishes)
                    .then(|| self.reduce(data, Keep::NoChoice))
                    .flatten(),
            };
            events.push(Event {
                kind: Kind::Usage(usage),
                raw,
            });
        }
        Ok(())
    }

    fn choice(
        &mut self,
        choice: Choice,
        place: Place,
        head: Option<Head>,
        events: &mut Vec<Event>,
    ) -> Result<(), ReadError> {
        let Place {
            data,
            form,
            position,
            is_alone,
        } = place;
        let index = choice.index.unwrap_or(position);
        let finish = choice
            .finish_reason
            .as_deref()
            .map(Finish::read)
            .transpose()?
            .flatten();
        if index >= MAX_CHOICES {
            return Err(ReadError::Unreadable);
        }
        *self.finished.entry(index).or_default() |= finish.is_some();
        let start = head.map(|head| Kind::Start(Box::new(head)));
        if index > 0 && self.wanted_choices > 1 {
            events.extend(start.map(Event::from));
            events.push(Event {
                kind: Kind::Opaque,
                raw: self.reduce(data, Keep::Choice(position)),
            });
            return Ok(());
        }
        let is_a_message =
            form == Form::Completion && choice.message.is_some() || choice.delta.is_none();
        let mut delta = if is_a_message {
            choice.message
        } else {
            choice.delta
        }
        .unwrap_or_default();
        self.refused |= delta
            .refusal
            .as_ref()
            .is_some_and(|words| !words.is_empty());
        let finish = finish.map(|finish| {
            if self.refused && finish == Finish::Stop {
                Finish::Filtered
            } else {
                finish
            }
        });
        let was_torn = !self.half_a_character.is_empty();
        let (mut speech, calls) = (
            delta.take_speech(&mut self.half_a_character)?,
            delta.take_calls(form == Form::Completion)?,
        );
        // Some servers end a stream with the whole message again.
        speech.retain(
            |kind| !matches!(kind, Kind::Text(text) if is_a_message && finish.is_some() && text.len() == self.said),
        );
        self.said += speech
            .iter()
            .map(|kind| {
                if let Kind::Text(text) = kind {
                    text.len()
                } else {
                    0
                }
            })
            .sum::<usize>();

        let is_usable =
            form == Form::Chunk && !is_a_message && !was_torn && self.half_a_character.is_empty();
        let things = speech.len()
            + calls.len()
            + usize::from(finish.is_some())
            + usize::from(delta.role.is_some());
        let is_plain = is_usable && is_alone && things == 1;
        let raw = |keep| {
            if is_plain {
                Some(data.clone())
            } else {
                is_usable.then(|| self.reduce(data, keep))?
            }
        };
        events.extend(start.map(|kind| Event {
            kind,
            raw: (is_plain && delta.role.is_some()).then(|| data.clone()),
        }));
        let raw_speech = (speech.len() == 1)
            .then(|| raw(Keep::Speech(position)))
            .flatten();
        let finish = finish.map(|finish| Event {
            kind: Kind::Finish(finish),
            raw: raw(Keep::Finish(position)),
        });
        self.finish = finish.or(self.finish.take());
        if let ([Kind::Text(_)], Some(content), None) = (&speech[..], delta.content, &delta.refusal)
            && is_plain
            && content.get().starts_with('"')
        {
            self.template.learn(data, content.get());
        }
        events.extend(speech.into_iter().map(|kind| Event {
            kind,
            raw: raw_speech.clone(),
        }));
        events.extend(
            calls
                .into_iter()
                .map(|piece| Kind::Call(Box::new(piece)).into()),
        );
        Ok(())
    }

    /// A chunk that says only one of the things that `data` says, with its unknown fields intact.
    fn reduce(&self, data: &[u8], keep: Keep) -> Option<Bytes> {
        let mut chunk: Map<String, Value> = json::decode(data)?;
        chunk.insert("id".into(), json::decode(self.id.as_ref()?.as_bytes())?);
        chunk.shift_remove("error");
        chunk.insert("object".into(), "chat.completion.chunk".into());
        let mut choices = chunk
            .insert("choices".into(), json!([]))
            .unwrap_or_default();
        let (Keep::Speech(position) | Keep::Finish(position) | Keep::Choice(position)) = keep
        else {
            return Some(json::encode(&chunk));
        };
        let choice = choices.get_mut(position)?.as_object_mut()?;
        let message = choice.shift_remove("message");
        let delta = choice
            .entry("delta")
            .or_insert(message.unwrap_or_else(|| json!({})));
        match keep {
            Keep::Speech(_) => {
                delta.as_object_mut()?.retain(|key, _| {
                    !["role", "tool_calls", "function_call"].contains(&key.as_str())
                });
                choice.insert("finish_reason".into(), Value::Null);
            }
            Keep::Finish(_) => {
                *delta = json!({});
                choice.shift_remove("logprobs");
            }
            _ => {
                for (index, call) in json::objects(delta.get_mut("tool_calls")).enumerate() {
                    call.entry("index").or_insert(index.into());
                }
            }
        }
        chunk.insert("choices".into(), json!([choice]));
        chunk.shift_remove("usage");
        Some(json::encode(&chunk))
    }
}

impl Chunk<'_> {
    fn reports_an_error(&self, choices: &[Choice]) -> bool {
        let mut errors = choices
            .iter()
            .filter_map(|choice| choice.error)
            .chain(self.error);
        errors.any(|error| !["{}", "\"\"", "false"].contains(&error.get()))
            || self.object.as_deref() == Some("error")
    }
}

fn field<T: serde::de::DeserializeOwned + Default>(raw: Option<&RawValue>) -> T {
    raw.and_then(|raw| serde_json::from_str(raw.get()).ok())
        .unwrap_or_default()
}

/// A usage that cannot be read is no reason to lose the answer.
fn read_usage(raw: &RawValue) -> Option<Usage> {
    #[derive(Default, Deserialize)]
    struct Counts {
        prompt_tokens: Option<u32>,
        completion_tokens: Option<u32>,
        total_tokens: Option<u32>,
        prompt_cache_hit_tokens: Option<u32>,
        prompt_tokens_details: Option<Details>,
        completion_tokens_details: Option<Details>,
    }
    #[derive(Default, Deserialize)]
    struct Details {
        cached_tokens: Option<u32>,
        cache_write_tokens: Option<u32>,
        reasoning_tokens: Option<u32>,
    }
    let counts: Counts = field(Some(raw));
    let prompt = counts.prompt_tokens_details.unwrap_or_default();
    let count = |tokens: Option<u32>| tokens.map_or(0, u64::from);
    // Some providers count reasoning only in the total.
    let beyond_the_prompt = counts
        .total_tokens
        .zip(counts.prompt_tokens)
        .and_then(|(all, input)| all.checked_sub(input));
    let usage = Usage {
        input: count(counts.prompt_tokens),
        cached: count(prompt.cached_tokens.max(counts.prompt_cache_hit_tokens)),
        cache_write: count(prompt.cache_write_tokens),
        output: count(counts.completion_tokens.max(beyond_the_prompt)),
        reasoning: count(
            counts
                .completion_tokens_details
                .unwrap_or_default()
                .reasoning_tokens,
        ),
    };
    (usage != Usage::default()).then_some(usage)
}
