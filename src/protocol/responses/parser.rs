//! Turns a Responses stream, or a whole response, into neutral events.
//!
//! A provider says each item three times: in deltas, when it is done, and in the last event. Some
//! leave out one or two of these, so whichever comes later supplies what is still missing.

use std::borrow::Cow;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    item::{self, ItemKind},
    usage,
};
use crate::{
    json::{self, Object, each},
    protocol::{
        BlockKind, CallPiece, CallStyle, Citation, Event, Finish, Head, Kind, Parser, ReadError,
        Seal, ToolCall, pieces::PieceDecoder, sse::Frame,
    },
};

const MAX_ITEMS: usize = 4096;

#[derive(Deserialize)]
struct StreamEvent<'a> {
    #[serde(borrow, default, rename = "type")]
    kind: Cow<'a, str>,
    output_index: Option<usize>,
    #[serde(borrow)]
    item_id: Option<Cow<'a, str>>,
    delta: Option<&'a RawValue>,
    item: Option<Value>,
    response: Option<Value>,
    error: Option<&'a RawValue>,
}

/// An item that the provider has begun.
struct Begun {
    kind: ItemKind,
    index: Option<usize>,
    id: String,
    /// What its deltas have added up to so far.
    said: String,
    /// A content part has been announced, which OpenAI's SDKs need before any text.
    has_a_part: bool,
    is_done: bool,
}

#[derive(Default)]
pub struct ItemParser {
    started: bool,
    items: Vec<Begun>,
    /// The item, other than a call, that has been opened and not closed.
    open: Option<usize>,
    pieces: PieceDecoder,
}

impl Parser for ItemParser {
    fn frame(&mut self, frame: &Frame, events: &mut Vec<Event>) -> Result<(), ReadError> {
        let data = &frame.data;
        let raw = |kind| Event {
            kind,
            raw: Some(data.clone()),
        };
        if frame.is_error() {
            return Err(ReadError::Reported(data.clone()));
        } else if data.trim_ascii() == b"[DONE]" {
            events.extend([Kind::Irregular, Kind::Done].map(Event::from));
            return Ok(());
        }
        let event: StreamEvent = serde_json::from_slice(data)?;
        if event.error.is_some() || matches!(&*event.kind, "error" | "response.failed") {
            return Err(ReadError::Reported(data.clone()));
        }
        if !frame.is_named(&event.kind) || !self.is_in_place(&event) {
            events.push(Kind::Irregular.into());
        }
        let index = event.output_index;
        let Some(name) = event.kind.strip_prefix("response.") else {
            events.extend(self.started.then(|| raw(Kind::Extra)));
            events.extend(self.is_working_in_silence().then(|| Kind::AtWork.into()));
            return Ok(());
        };
        let response = event.response.unwrap_or_default();
        match (name, self.started) {
            // A second answer has begun inside the first.
            ("created", true) => return Err(ReadError::Unreadable),
            ("created", false) => events.push(raw(self.start(&response))),
            (_, false) => events.push(self.start(&response).into()),
            (_, true) => {}
        }
        match (name, event.item, kind_of_delta(name).zip(event.delta)) {
            ("created", ..) => {}
            ("completed" | "incomplete" | "done", ..) => self.end(name, &response, data, events)?,
            ("output_item.added", Some(item), _) => self.begin(&item, index, Some(data), events)?,
            ("output_item.done", Some(item), _) => {
                let found = self.find(ItemKind::of(&item), index, item["id"].as_str());
                self.finish_item(found, &item, Some(data), events)?;
            }
            (_, _, Some((kind, delta))) => {
                let at = self.item_of_delta(kind, index, event.item_id.as_deref(), events)?;
                let piece = self.pieces.decode(delta.get())?;
                events.extend(piece.is_mended.then(|| Kind::Irregular.into()));
                self.say(
                    at,
                    piece.text,
                    Some(data).filter(|_| !piece.is_mended),
                    events,
                );
            }
            // These are dropped. The writer makes its own, from the text that the client was sent.
            ("output_text.done" | "refusal.done", ..) => {}
            ("content_part.done", ..) if !self.is_working_in_silence() => {}
            ("function_call_arguments.done" | "custom_tool_call_input.done", ..) => {}
            _ => {
                if let ("content_part.added", Some(at)) = (name, self.open) {
                    self.items[at].has_a_part = true;
                }
                events.push(raw(Kind::Extra));
                events.extend(self.is_working_in_silence().then(|| Kind::AtWork.into()));
            }
        }
        Ok(())
    }

    fn whole(&mut self, body: &Bytes, events: &mut Vec<Event>) -> Result<(), ReadError> {
        let response: Value = serde_json::from_slice(body)?;
        if !response["output"].is_array() || !response["error"].is_null() {
            return Err(ReadError::Reported(body.clone()));
        }
        events.push(self.start(&response).into());
        let mut as_event = Object::default();
        as_event.set_raw("response", body.clone());
        self.end("", &response, &as_event.to_bytes(), events)
    }
}

fn kind_of_delta(name: &str) -> Option<ItemKind> {
    Some(match name.strip_suffix(".delta")? {
        "output_text" | "refusal" => ItemKind::Block(BlockKind::Text),
        "reasoning" | "reasoning_text" | "reasoning_summary_text" => {
            ItemKind::Block(BlockKind::Reasoning)
        }
        "function_call_arguments" => ItemKind::Call(CallStyle::Function),
        "custom_tool_call_input" => ItemKind::Call(CallStyle::Freeform),
        _ => return None,
    })
}

impl ItemParser {
    /// Whether the latest item may rightly produce nothing for minutes, as hidden reasoning, a long
    /// argument and a hosted tool can.
    fn is_working_in_silence(&self) -> bool {
        let latest = self.items.last().filter(|item| !item.is_done);
        latest.is_some_and(|item| item.kind != ItemKind::Block(BlockKind::Text))
    }

    /// Whether strict clients can follow this event. They want `response.created` first, and each
    /// item announced under the next index, finished under that index, and listed in the last event.
    fn is_in_place(&self, event: &StreamEvent) -> bool {
        let Some(name) = event.kind.strip_prefix("response.") else {
            return true;
        };
        let item = event.output_index.and_then(|index| self.items.get(index));
        let unfinished = item.filter(|item| !item.is_done);
        match (name, kind_of_delta(name)) {
            _ if !self.started => name == "created",
            ("output_item.added", _) => event.output_index == Some(self.items.len()),
            ("output_item.done", _) => unfinished.is_some(),
            ("completed" | "incomplete" | "done", _) => {
                let listed = event
                    .response
                    .as_ref()
                    .map_or(0, |response| each(&response["output"]).count());
                name != "done"
                    && listed == self.items.len()
                    && self.items.iter().all(|item| item.is_done)
            }
            (_, Some(kind)) => unfinished.is_some_and(|item| {
                item.kind == kind && (item.has_a_part || kind != ItemKind::Block(BlockKind::Text))
            }),
            _ => true,
        }
    }

    fn start(&mut self, response: &Value) -> Kind {
        self.started = true;
        let text = |key| response[key].as_str().unwrap_or_default().to_owned();
        Kind::Start(Box::new(Head {
            id: text("id"),
            model: text("model"),
            created: response["created_at"].as_u64().unwrap_or_default(),
            input_tokens: 0,
            has_stored_history: ["previous_response_id", "conversation"]
                .iter()
                .any(|key| !response[key].is_null()),
        }))
    }

    /// The unfinished item that an event belongs to, by its id or else by its index. Some servers
    /// give no indexes, and some gateways a new id with every event.
    fn find(&self, kind: ItemKind, index: Option<usize>, id: Option<&str>) -> Option<usize> {
        let last = |test: &dyn Fn(&Begun) -> bool| {
            self.items
                .iter()
                .rposition(|item| item.kind == kind && !item.is_done && test(item))
        };
        last(&|item| Some(&*item.id) == id && !item.id.is_empty())
            .or_else(|| last(&|item| item.index.zip(index).is_none_or(|(own, new)| own == new)))
    }

    /// The item that a delta belongs to. Text may begin with no announcement, but a call may not,
    /// since it would have no name.
    fn item_of_delta(
        &mut self,
        kind: ItemKind,
        index: Option<usize>,
        id: Option<&str>,
        events: &mut Vec<Event>,
    ) -> Result<usize, ReadError> {
        match (self.find(kind, index, id), kind) {
            (Some(at), _) => Ok(at),
            (None, ItemKind::Block(_)) => {
                self.close(None, events);
                self.add(kind, index, id)?;
                Ok(*self.open.insert(self.items.len() - 1))
            }
            (None, _) => Err(ReadError::Unreadable),
        }
    }

    fn add(
        &mut self,
        kind: ItemKind,
        index: Option<usize>,
        id: Option<&str>,
    ) -> Result<(), ReadError> {
        if self.items.len() >= MAX_ITEMS {
            return Err(ReadError::TooLarge);
        }
        let id = id.unwrap_or_default().to_owned();
        self.items.push(Begun {
            kind,
            index,
            id,
            said: String::new(),
            has_a_part: false,
            is_done: false,
        });
        Ok(())
    }

    fn begin(
        &mut self,
        item: &Value,
        index: Option<usize>,
        raw: Option<&Bytes>,
        events: &mut Vec<Event>,
    ) -> Result<(), ReadError> {
        self.close(None, events);
        let kind = ItemKind::of(item);
        let at = self.items.len();
        self.add(kind, index, item["id"].as_str())?;
        match kind {
            ItemKind::Block(block) => {
                self.open = Some(at);
                let raw = raw.filter(|_| item::payload(item).is_empty()).cloned();
                let emptied = || json::encode(&json!({ "item": item::emptied(item) }));
                events.push(Event {
                    kind: Kind::Open(block, at),
                    raw: Some(raw.unwrap_or_else(emptied)),
                });
            }
            ItemKind::Call(_) => events.push(call(at, item::read_call(item))),
            ItemKind::BuiltInCall => {}
        }
        events.extend(self.is_working_in_silence().then(|| Kind::AtWork.into()));
        Ok(())
    }

    fn say(&mut self, at: usize, text: String, raw: Option<&Bytes>, events: &mut Vec<Event>) {
        let Some(item) = self.items.get_mut(at).filter(|_| !text.is_empty()) else {
            return;
        };
        item.said += &text;
        let raw = raw.cloned();
        events.push(match item.kind {
            ItemKind::Block(BlockKind::Text) => Event {
                kind: Kind::Text(text),
                raw,
            },
            ItemKind::Block(_) => Event {
                kind: Kind::Reasoning(text),
                raw,
            },
            _ => call(
                at,
                ToolCall {
                    arguments: text,
                    ..ToolCall::default()
                },
            ),
        });
    }

    /// Reads an item in its final form. `found` is its place if it has been streamed. Whatever the
    /// deltas left out is emitted now, and a call that contradicts its deltas is an error.
    fn finish_item(
        &mut self,
        found: Option<usize>,
        item: &Value,
        raw: Option<&Bytes>,
        events: &mut Vec<Event>,
    ) -> Result<(), ReadError> {
        let at = found.unwrap_or(self.items.len());
        if found.is_none() {
            self.begin(item, None, None, events)?;
        }
        let begun = self.items.get_mut(at).ok_or(ReadError::Unreadable)?;
        let kind = begun.kind;
        let said = std::mem::take(&mut begun.said);
        // An incomplete call may have a truncated input, so it stays unfinished. `end` decides from
        // the response's finish reason whether that is an error.
        begun.is_done = item["status"] != "incomplete" || matches!(kind, ItemKind::Block(_));
        let whole = item::payload(item);
        match (whole.strip_prefix(&said), kind) {
            (_, ItemKind::Block(BlockKind::Reasoning)) if !said.is_empty() => {}
            (Some(rest), _) => {
                // A client that shows the deltas would miss this part.
                let is_missed = raw.is_some()
                    && !rest.is_empty()
                    && (!said.is_empty() || kind == ItemKind::Block(BlockKind::Text));
                events.extend(is_missed.then(|| Kind::Irregular.into()));
                self.say(at, rest.to_owned(), None, events)
            }
            // Some gateways leave a finished item empty.
            (None, _) if whole.is_empty() => events.push(Kind::Irregular.into()),
            (None, ItemKind::Block(_)) => {
                events.extend([Kind::Irregular, Kind::Recap(whole)].map(Event::from))
            }
            (None, _) if is_the_same_json(&whole, &said) => {}
            (None, _) => return Err(ReadError::Unreadable),
        }
        match kind {
            ItemKind::Block(BlockKind::Reasoning) => events.extend(seal(item)),
            ItemKind::Block(_) => {
                let phase = item.get("phase").filter(|phase| phase.is_string());
                events.extend(phase.map(|phase| {
                    Kind::Seal(Box::new(Seal::untracked(json::encode(phase)))).into()
                }));
                let annotations =
                    each(&item["content"]).flat_map(|part| each(&part["annotations"]));
                events.extend(annotations.filter_map(Citation::event));
            }
            ItemKind::Call(_) | ItemKind::BuiltInCall => {
                events.push(call(at, item::read_call(item)))
            }
        }
        if self.open == Some(at) {
            let raw = raw
                .cloned()
                .unwrap_or_else(|| json::encode(&json!({ "item": item })));
            if item["result"].is_string() || item["type"] == "compaction" {
                // An image or a compacted history is an answer by itself.
                events.push(Event {
                    kind: Kind::Opaque,
                    raw: Some(Bytes::new()),
                });
            }
            self.close(Some(raw), events);
        }
        Ok(())
    }

    fn close(&mut self, raw: Option<Bytes>, events: &mut Vec<Event>) {
        events.extend(self.open.take().map(|_| Event {
            kind: Kind::Close,
            raw,
        }));
    }

    /// Reads the last event, which repeats the whole response. Each item in it is matched with the
    /// streamed item of the same kind and position, and finished if the stream did not finish it.
    /// `status` counts if the response does not state its own.
    fn end(
        &mut self,
        status: &str,
        response: &Value,
        data: &Bytes,
        events: &mut Vec<Event>,
    ) -> Result<(), ReadError> {
        let mut finish = read_finish(response["status"].as_str().unwrap_or(status), response)?;
        let streamed = self.items.len();
        let output: Vec<_> = each(&response["output"]).collect();
        for (index, item) in output.iter().enumerate() {
            let kind = ItemKind::of(item);
            let is_its_like = |other: &&&Value| ItemKind::of(other) == kind;
            let nth = output[..index.min(MAX_ITEMS)]
                .iter()
                .filter(is_its_like)
                .count();
            let begun = self.items.iter().take(streamed).enumerate();
            match begun.filter(|(_, begun)| begun.kind == kind).nth(nth) {
                Some((_, begun))
                    if begun.is_done || item["status"] == "incomplete" && begun.said.is_empty() => {
                }
                Some((at, _)) => self.finish_item(Some(at), item, None, events)?,
                // It is too late for thoughts that were not streamed.
                None if streamed > 0 && kind == ItemKind::Block(BlockKind::Reasoning) => {}
                None => self.finish_item(None, item, None, events)?,
            }
        }
        self.close(None, events);
        let mut calls = self
            .items
            .iter()
            .filter(|item| !matches!(item.kind, ItemKind::Block(_)));
        if finish == Some(Finish::Stop) && calls.clone().next().is_some() {
            // A function's arguments show whether they are whole, and other inputs do not.
            if calls.any(|call| !call.is_done && call.kind != ItemKind::Call(CallStyle::Function)) {
                return Err(ReadError::Unreadable);
            }
            finish = Some(Finish::Calls);
        }
        let raw = |kind| Event {
            kind,
            raw: Some(data.clone()),
        };
        events.extend(
            response["max_output_tokens"]
                .as_u64()
                .map(|cap| Kind::OutputCap(cap).into()),
        );
        events.extend(finish.map(Kind::Finish).map(raw));
        events.extend(usage::read(response).map(Kind::Usage).map(raw));
        events.push(Kind::Done.into());
        Ok(())
    }
}

fn read_finish(status: &str, response: &Value) -> Result<Option<Finish>, ReadError> {
    match (status, response["incomplete_details"]["reason"].as_str()) {
        ("completed" | "done", _) => Ok(Some(Finish::Stop)),
        ("incomplete", Some("max_output_tokens")) => Ok(Some(Finish::Length)),
        ("incomplete", Some(reason)) => match Finish::read(reason)? {
            Some(finish) if finish.admits_a_cut() => Ok(Some(finish)),
            _ => Err(ReadError::FailedFinish(reason.to_owned())),
        },
        ("queued" | "in_progress", _) if response["background"] == true => {
            Ok(Some(Finish::Paused(status.to_owned())))
        }
        ("", _) => Ok(None),
        _ => Err(ReadError::FailedFinish(status.to_owned())),
    }
}

fn call(index: usize, part: ToolCall) -> Event {
    Kind::Call(Box::new(CallPiece {
        index: Some(index),
        part,
    }))
    .into()
}

fn seal(item: &Value) -> Option<Event> {
    let seal = item["encrypted_content"]
        .as_str()
        .filter(|seal| !seal.is_empty())?;
    let mut entry = item.clone();
    // OpenAI refuses its own `status` in a history.
    entry.as_object_mut()?.shift_remove("status");
    Some(Kind::Seal(Box::new(Seal::new(seal, json::encode(&entry)))).into())
}

fn is_the_same_json(one: &str, other: &str) -> bool {
    one.parse::<Value>()
        .is_ok_and(|one| other.parse::<Value>().is_ok_and(|other| one == other))
}
