//! Writes neutral events as a stream of chunks, or as one whole completion.
//!
//! The client must see one answer with one id and one role, however many replies went into it.
//! Where an event has its provider's chunk, that chunk is mended and sent. Otherwise a new one is
//! made.

use bytes::Bytes;
use serde_json::{Map, Value, json};

use super::{
    mend::{ChunkParts, REASONING_KEYS, is_well_spelled},
    usage,
};
use crate::{
    json::{self, Raw},
    protocol::{CallStyle, Citation, Ending, Event, Finish, Head, Kind, ToolCall, Writer, sse},
};

#[derive(Default)]
pub struct ChunkWriter {
    with_usage: bool,
    head: Option<Head>,
    has_sent_the_role: bool,
    /// The style of each call that has been sent.
    calls: Vec<CallStyle>,
}

impl ChunkWriter {
    pub fn new(with_usage: bool) -> Self {
        Self {
            with_usage,
            ..Self::default()
        }
    }

    fn start(&mut self, next: &Head) {
        // The id has to stay, but later chunks can name the model that has taken over.
        let head = self.head.get_or_insert_with(|| next.clone());
        head.model.clone_from(&next.model);
    }

    /// Sends a piece of the first choice. The first piece also gets the role.
    fn send_choice(&mut self, mut parts: ChunkParts, out: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.has_sent_the_role, true) {
            parts = parts.with("role", "assistant");
        }
        self.send(parts.into_chunk(), out);
    }

    fn send(&self, mut chunk: Map<String, Value>, out: &mut Vec<u8>) {
        let Some(head) = &self.head else { return };
        chunk.insert("id".into(), head.id.as_str().into());
        chunk.insert("object".into(), "chat.completion.chunk".into());
        chunk.insert("created".into(), head.created.into());
        chunk.insert("model".into(), head.model.as_str().into());
        sse::write(out, None, &json::encode(&chunk));
    }
}

impl Writer for ChunkWriter {
    fn event(&mut self, event: &Event, out: &mut Vec<u8>) {
        let theirs = || ChunkParts::of(event.raw.as_ref()?, 0);
        let bare = || theirs().unwrap_or_default().bare();
        match &event.kind {
            Kind::Start(head) => self.start(head),
            Kind::Text(text) => {
                let parts = bare();
                let is_a_refusal = parts
                    .delta
                    .get("refusal")
                    .is_some_and(|words| words == text);
                let key = if is_a_refusal { "refusal" } else { "content" };
                self.send_choice(parts.with(key, text.as_str()), out)
            }
            Kind::Reasoning(text) => {
                let mut parts = bare().with_reasoning(text);
                parts.delta.shift_remove("refusal");
                self.send_choice(parts, out)
            }
            Kind::Opaque | Kind::Extra => match (theirs(), &event.raw) {
                (Some(parts), _) => {
                    let mut parts = parts.bare();
                    // Reasoning that stands beside an image follows as an event of its own.
                    parts
                        .delta
                        .retain(|key, _| !REASONING_KEYS.contains(&key.as_str()));
                    self.send_choice(parts, out)
                }
                (None, Some(raw)) if Raw::new(raw).member("choices").is_list() => {
                    self.send(json::decode(raw).unwrap_or_default(), out)
                }
                _ => {}
            },
            Kind::Citation(citation) => self.send_choice(
                ChunkParts::default().with("annotations", [annotation(citation)]),
                out,
            ),
            Kind::OtherChoice => {
                let Some(mut parts) = theirs() else { return };
                parts.top.shift_remove("usage");
                for (index, call) in json::objects(parts.delta.get_mut("tool_calls")).enumerate() {
                    call.entry("index").or_insert(index.into());
                }
                self.send(parts.into_chunk(), out);
            }
            Kind::WholeCall(call) => {
                let (key, value) = calls_field(&[call], Some(self.calls.len()));
                self.calls.push(call.style);
                self.send_choice(ChunkParts::default().with(key, value), out);
            }
            _ => {}
        }
    }

    fn follow(&mut self, frame: &sse::Frame, events: &[Event]) {
        if let Some(Kind::Start(head)) = events.first().map(|event| &event.kind) {
            self.start(head);
        }
        if !self.has_sent_the_role {
            let mut choices = Raw::new(&frame.data).member("choices").each(["delta"]);
            self.has_sent_the_role = choices.any(|(_, [delta])| !delta.member("role").is_absent());
        }
    }

    fn rejoin(&mut self) {}

    fn finish(&mut self, ending: &Ending, out: &mut Vec<u8>) {
        let theirs = ending
            .raw_finish
            .as_ref()
            .and_then(|raw| ChunkParts::of(raw, 0));
        let mut last = theirs.unwrap_or_default();
        let own_reason = finish_reason(&ending.finish, &self.calls);
        let reason = last.choice.get("finish_reason").and_then(Value::as_str);
        let reason = reason
            .filter(|word| is_well_spelled(word))
            .map(String::from);
        // Some providers put the usage beside the finish reason, whether it was asked for or not.
        let usage_beside = last
            .top
            .get("usage")
            .filter(|usage| usage.is_object())
            .cloned();
        let reported = reported_usage(ending);
        let is_reported_there = usage_beside.is_some() && usage_beside == reported;
        last = last
            .bare()
            .finishing(reason.as_deref().or(Some(own_reason)));
        last.top.extend(
            usage_beside
                .filter(|_| is_reported_there)
                .map(|usage| ("usage".into(), usage)),
        );
        self.send_choice(last, out);
        let has_no_choice =
            |chunk: &Bytes| Raw::new(chunk).member("choices").items().next().is_none();
        let has_its_own_chunk = ending.raw_usage.as_ref().is_some_and(has_no_choice);
        if self.with_usage && (has_its_own_chunk || !is_reported_there) {
            let theirs = ending.raw_usage.as_ref().and_then(|raw| json::decode(raw));
            let mut chunk: Map<_, _> = theirs.unwrap_or_default();
            chunk.insert("choices".into(), json!([]));
            chunk.insert(
                "usage".into(),
                reported.unwrap_or_else(|| usage::write(&ending.usage)),
            );
            self.send(chunk, out);
        }
        sse::write(out, None, b"[DONE]");
    }
}

/// The answer as one completion. `None` if that would lose some of its output.
pub fn whole(events: &[Event], ending: &Ending) -> Option<Bytes> {
    let mut head = &Head::default();
    let mut text = String::new();
    let mut reasoning = String::new();
    let mut calls = Vec::new();
    let mut attachments = Attachments::default();
    for event in events {
        if let Some(chunk) = event.raw.as_ref().filter(|_| ending.document.is_none()) {
            attachments.add(Raw::new(chunk))?;
        }
        match &event.kind {
            Kind::Citation(citation) => attachments.annotations.push(annotation(citation)),
            Kind::Start(start) => head = start,
            Kind::Text(more) => text += more,
            Kind::Reasoning(more) => reasoning += more,
            Kind::WholeCall(call) => calls.push(&**call),
            Kind::OtherChoice if ending.document.is_none() => return None,
            _ => {}
        }
    }
    let theirs = ending.document.as_ref().and_then(|body| json::decode(body));
    let mut completion = theirs.unwrap_or_else(|| {
        let message = json!({ "role": "assistant", "refusal": null, "annotations": [] });
        json!({
            "id": head.id,
            "object": "chat.completion",
            "created": head.created,
            "model": head.model,
            "choices": [{ "index": 0, "message": message, "logprobs": null }],
        })
    });
    let styles: Vec<_> = calls.iter().map(|call| call.style).collect();
    let choice = completion.pointer_mut("/choices/0")?.as_object_mut()?;
    if ending.raw_finish.is_none() || ending.document.is_none() {
        choice.insert(
            "finish_reason".into(),
            finish_reason(&ending.finish, &styles).into(),
        );
    }
    if !attachments.logprobs.is_empty() {
        choice.insert(
            "logprobs".into(),
            json!({ "content": attachments.logprobs, "refusal": null }),
        );
    }
    let message = choice
        .entry("message")
        .or_insert(json!({}))
        .as_object_mut()?;
    for (key, list) in [
        ("annotations", attachments.annotations),
        ("images", attachments.images),
    ] {
        message.extend((!list.is_empty()).then(|| (key.into(), list.into())));
    }
    message.retain(|key, _| key != "tool_calls" && key != "function_call");
    let content = (calls.is_empty() || !text.is_empty()).then_some(text);
    message.insert("content".into(), content.into());
    let has_its_reasoning = REASONING_KEYS
        .iter()
        .any(|key| message.get(*key).is_some_and(|own| *own == reasoning));
    if !reasoning.is_empty() && !has_its_reasoning {
        message.insert("reasoning_content".into(), reasoning.into());
    }
    if !calls.is_empty() {
        let (key, value) = calls_field(&calls, None);
        message.insert(key.into(), value);
    }
    completion["usage"] = reported_usage(ending).unwrap_or_else(|| usage::write(&ending.usage));
    Some(json::encode(&completion))
}

/// What the chunks of a stream held beside text and calls, for a client that wants one completion.
#[derive(Default)]
struct Attachments {
    annotations: Vec<Value>,
    images: Vec<Value>,
    logprobs: Vec<Value>,
}

impl Attachments {
    /// `None` for a chunk with audio, whose pieces cannot be joined.
    fn add(&mut self, chunk: Raw) -> Option<()> {
        let choice = chunk.member("choices").items().next().unwrap_or_default();
        let [delta, logprobs] = choice.pick(["delta", "logprobs"]);
        let [annotations, images, audio] = delta.pick(["annotations", "images", "audio"]);
        self.annotations
            .extend(annotations.items().filter_map(Raw::get));
        self.images.extend(images.items().filter_map(Raw::get));
        self.logprobs
            .extend(logprobs.member("content").items().filter_map(Raw::get));
        audio.is_absent().then_some(())
    }
}

fn annotation(citation: &Citation) -> Value {
    json!({ "type": "url_citation", "url_citation": citation })
}

fn reported_usage(ending: &Ending) -> Option<Value> {
    Raw::new(ending.raw_usage.as_ref()?).member("usage").get()
}

/// The member of a message or a delta that holds these calls. `index` is for a delta.
fn calls_field(calls: &[&ToolCall], index: Option<usize>) -> (&'static str, Value) {
    let entry = |call: &ToolCall| {
        let (kind, input) = if call.style == CallStyle::Freeform {
            ("custom", "input")
        } else {
            ("function", "arguments")
        };
        let mut entry = json!({ "id": call.id, "type": kind, kind: { "name": call.name, input: call.arguments } });
        for (key, value) in call
            .extra
            .clone()
            .into_iter()
            .chain(index.map(|index| ("index".into(), index.into())))
        {
            entry[key] = value;
        }
        entry
    };
    match calls {
        [call] if call.style == CallStyle::Legacy => {
            ("function_call", entry(call)["function"].take())
        }
        _ => ("tool_calls", calls.iter().copied().map(entry).collect()),
    }
}

fn finish_reason<'a>(finish: &'a Finish, calls: &[CallStyle]) -> &'a str {
    match finish {
        Finish::Stop | Finish::StopSequence(_) => "stop",
        Finish::Calls if calls.contains(&CallStyle::Legacy) => "function_call",
        Finish::Calls => "tool_calls",
        Finish::Length | Finish::WindowFull => "length",
        Finish::Filtered => "content_filter",
        Finish::Paused(word) | Finish::Other(word) => word,
    }
}
