//! Chunks and completions in, events out. A chunk that says several things becomes several events.

use std::{borrow::Cow, collections::BTreeMap};

use bytes::Bytes;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, json, value::RawValue};

use crate::protocol::{
    CallPiece, Event, Finish, Head, Kind, ReadError, Reader, ToolCall, Usage, calls::CallStyle, json, sse::Frame,
    stencil::Stencil,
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
    error: Option<IgnoredAny>,
    object: Option<Cow<'a, str>>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    index: Option<usize>,
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    message: Option<Delta<'a>>,
    finish_reason: Option<String>,
    error: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
struct Delta<'a> {
    role: Option<IgnoredAny>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<Value>,
    tool_calls: Option<Vec<&'a RawValue>>,
    function_call: Option<&'a RawValue>,
    audio: Option<IgnoredAny>,
    images: Option<Vec<IgnoredAny>>,
    annotations: Option<IgnoredAny>,
    reasoning_details: Option<IgnoredAny>,
    extra_content: Option<IgnoredAny>,
}

#[derive(Default)]
pub struct ChunkReader {
    wanted_choices: usize,
    /// The answer's id as JSON, once it has begun.
    id: Option<String>,
    /// Whether each choice that has begun has finished.
    finished: BTreeMap<usize, bool>,
    /// The first choice's finish, which waits for the others'.
    finish: Option<Event>,
    stencil: Stencil,
}

impl Reader for ChunkReader {
    fn frame(&mut self, frame: &Frame, events: &mut Vec<Event>) -> Result<(), ReadError> {
        let data = &frame.data;
        if frame.is_error {
            return Err(ReadError::Reported(data.clone()));
        } else if let Some(text) = self.stencil.text_of(data) {
            events.push(Event { kind: Kind::Text(text), raw: Some(data.clone()) });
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

/// The part of a chunk that an event stands for.
#[derive(Clone, Copy)]
enum Keep {
    Speech(usize),
    Finish(usize),
    Choice(usize),
    NoChoice,
}

impl ChunkReader {
    pub fn new(wanted_choices: usize) -> Self {
        Self { wanted_choices, ..Self::default() }
    }

    fn end(&mut self, events: &mut Vec<Event>) {
        if self.finished.values().all(|&finished| finished) {
            events.extend(self.finish.take());
        }
        events.push(Kind::Done.into());
    }

    fn chunk(&mut self, data: &Bytes, form: Form, events: &mut Vec<Event>) -> Result<(), ReadError> {
        let mut chunk: Chunk = serde_json::from_slice(data)?;
        let choices = chunk.choices.take().unwrap_or_default();
        let reports = chunk.error.is_some() || choices.iter().any(|choice| choice.error.is_some());
        if reports || chunk.object.as_deref() == Some("error") || choices.is_empty() && form == Form::Completion {
            return Err(ReadError::Reported(data.clone()));
        }
        let id = chunk.id.map_or("null", RawValue::get);
        let mut head = None;
        if self.id.is_none() && !choices.is_empty() {
            self.id = Some(id.to_owned());
            let (id, model, created) = (field(chunk.id), field(chunk.model), field(chunk.created));
            head = Some(Kind::Start(Box::new(Head { id, model, created, input_tokens: 0 })));
        }
        let usage = chunk.usage.and_then(read_usage);
        let same_id = self.id.as_deref() == Some(id);
        let count = choices.len();
        let alone = form == Form::Chunk && same_id && count == 1 && usage.is_none();

        let mut finishes = false;
        for (position, mut choice) in choices.into_iter().enumerate() {
            let index = choice.index.unwrap_or(position);
            let finish = choice.finish_reason.as_deref().map(Finish::read).transpose()?.flatten();
            if index >= MAX_CHOICES {
                return Err(ReadError::Unreadable);
            }
            *self.finished.entry(index).or_default() |= finish.is_some();
            finishes |= finish.is_some();
            if index > 0 && self.wanted_choices > 1 {
                events.extend(head.take().map(Event::from));
                events.push(Event { kind: Kind::Opaque, raw: self.reduce(data, Keep::Choice(position)) });
                continue;
            }
            // Some servers end a stream with the whole message again, beside an empty delta.
            let first = form == Form::Completion || head.is_some();
            let message =
                choice.message.take().filter(|_| first && (form == Form::Completion || choice.delta.is_none()));
            let mut delta = message.or(choice.delta).unwrap_or_default();
            let (speech, calls) = (delta.take_speech()?, delta.take_calls()?);
            let only = |said: bool, finishing: bool| {
                alone && calls.is_empty() && speech.is_empty() != said && finish.is_some() == finishing
            };
            if let Some(kind) = head.take() {
                events.push(Event { kind, raw: (only(false, false) && delta.role.is_some()).then(|| data.clone()) });
            }
            let verbatim = |said, finishing| (only(said, finishing) && delta.role.is_none()).then(|| data.clone());
            let reduced = |keep| (form == Form::Chunk).then(|| self.reduce(data, keep)).flatten();
            let (plain_speech, plain_finish) = (verbatim(true, false), verbatim(false, true));
            let raw =
                if speech.len() == 1 { plain_speech.clone().or_else(|| reduced(Keep::Speech(position))) } else { None };
            let finish = finish.map(|finish| Event {
                kind: Kind::Finish(finish),
                raw: plain_finish.or_else(|| reduced(Keep::Finish(position))),
            });
            if let ([Kind::Text(_)], Some(_), Some(content)) = (&speech[..], plain_speech, delta.content)
                && content.get().len() > 2
                && content.get().starts_with('"')
                && delta.refusal.is_none()
            {
                self.stencil.cut(data, content.get());
            }
            events.extend(speech.into_iter().map(|kind| Event { kind, raw: raw.clone() }));
            events.extend(calls.into_iter().map(|piece| Kind::Call(Box::new(piece)).into()));
            self.finish = finish.or(self.finish.take());
        }
        if self.finished.len() >= self.wanted_choices && self.finished.values().all(|&finished| finished) {
            events.extend(self.finish.take());
        }
        if let Some(usage) = usage {
            let raw = match form {
                Form::Chunk if count == 0 && same_id && data.windows(9).any(|w| w == b"\"choices\"") => {
                    Some(data.clone())
                }
                Form::Chunk if count == 0 || finishes => self.reduce(data, Keep::NoChoice),
                _ => None,
            };
            events.push(Event { kind: Kind::Usage(usage), raw });
        }
        Ok(())
    }

    /// A chunk that says only one of the things that `data` says, with its unknown fields intact.
    fn reduce(&self, data: &[u8], keep: Keep) -> Option<Bytes> {
        let mut chunk: Map<String, Value> = json::decode(data)?;
        chunk.insert("id".into(), json::decode(self.id.as_ref()?.as_bytes())?);
        chunk.insert("object".into(), "chat.completion.chunk".into());
        let mut choices = chunk.insert("choices".into(), json!([])).unwrap_or_default();
        let (Keep::Speech(position) | Keep::Finish(position) | Keep::Choice(position)) = keep else {
            return Some(json::encode(&chunk));
        };
        let choice = choices.get_mut(position)?.as_object_mut()?;
        let message = choice.shift_remove("message");
        let delta = choice.entry("delta").or_insert(message.unwrap_or_else(|| json!({})));
        match keep {
            Keep::Speech(_) => {
                delta
                    .as_object_mut()?
                    .retain(|key, _| !["role", "tool_calls", "function_call"].contains(&key.as_str()));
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

impl Delta<'_> {
    fn take_speech(&mut self) -> Result<Vec<Kind>, ReadError> {
        let other_reasoning = || self.reasoning.as_ref()?.as_str().map(String::from);
        let mut reasoning =
            self.reasoning_content.take().filter(|r| !r.is_empty()).or_else(other_reasoning).unwrap_or_default();
        let mut text = self.refusal.clone().unwrap_or_default();
        match self.content.map(|raw| serde_json::from_str(raw.get())).transpose()? {
            None => {}
            Some(Value::String(content)) if text.is_empty() => text = content,
            Some(Value::String(content)) => text += &content,
            Some(Value::Array(parts)) => {
                for part in &parts {
                    text.extend(part["text"].as_str());
                    reasoning.extend(json::each(&part["thinking"]).filter_map(|thought| thought["text"].as_str()));
                }
            }
            Some(_) => return Err(ReadError::Unreadable),
        }
        let mut speech = Vec::new();
        speech.extend((!reasoning.is_empty()).then_some(Kind::Reasoning(reasoning)));
        speech.extend((!text.is_empty()).then_some(Kind::Text(text)));
        if speech.is_empty() && (self.audio.is_some() || self.images.as_ref().is_some_and(|all| !all.is_empty())) {
            speech.push(Kind::Opaque);
        } else if speech.is_empty() && self.annotations.or(self.reasoning_details).or(self.extra_content).is_some() {
            speech.push(Kind::Extra);
        }
        Ok(speech)
    }

    fn take_calls(&mut self) -> Result<Vec<CallPiece>, ReadError> {
        let listed = self.tool_calls.take().unwrap_or_default().into_iter().map(|call| {
            let [function, custom] = json::pick(call.get().as_bytes(), ["function", "custom"]);
            let style = if custom.is_some() { CallStyle::Freeform } else { CallStyle::Function };
            let mut extra: Map<String, Value> = serde_json::from_str(call.get())?;
            let index = extra.get("index").and_then(Value::as_u64).map(|index| index as usize);
            let id = extra.get("id").and_then(Value::as_str).unwrap_or_default().to_owned();
            extra.retain(|key, _| !["index", "id", "type", "function", "custom"].contains(&key.as_str()));
            Ok(CallPiece { index, part: ToolCall { id, extra, ..read_function(custom.or(function), style)? } })
        });
        let legacy =
            self.function_call.take().map(|call| read_function(Some(call.get().as_bytes()), CallStyle::Legacy));
        let mut pieces = listed
            .chain(legacy.map(|part| Ok(CallPiece { index: None, part: part? })))
            .collect::<Result<Vec<_>, ReadError>>()?;
        pieces.retain(|CallPiece { part, .. }| *part != ToolCall { style: part.style, ..ToolCall::default() });
        Ok(pieces)
    }
}

fn read_function(function: Option<&[u8]>, style: CallStyle) -> Result<ToolCall, ReadError> {
    let [name, arguments, input] = json::pick(function.unwrap_or_default(), ["name", "arguments", "input"]);
    let arguments = match arguments.or(input) {
        Some(string @ [b'"', ..]) => serde_json::from_slice(string)?,
        object => String::from_utf8_lossy(object.unwrap_or_default()).into_owned(),
    };
    let name = name.map(serde_json::from_slice).transpose()?.unwrap_or_default();
    Ok(ToolCall { name, arguments, style, ..ToolCall::default() })
}

fn field<T: serde::de::DeserializeOwned + Default>(raw: Option<&RawValue>) -> T {
    raw.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
}

/// A usage that cannot be read is no reason to lose the answer.
pub fn read_usage(raw: &RawValue) -> Option<Usage> {
    #[derive(Default, Deserialize)]
    struct Counts {
        prompt_tokens: Option<u32>,
        completion_tokens: Option<u32>,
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
    let usage = Usage {
        input: count(counts.prompt_tokens),
        cached: count(prompt.cached_tokens.max(counts.prompt_cache_hit_tokens)),
        cache_write: count(prompt.cache_write_tokens),
        output: count(counts.completion_tokens),
        reasoning: count(counts.completion_tokens_details.unwrap_or_default().reasoning_tokens),
    };
    (usage != Usage::default()).then_some(usage)
}
