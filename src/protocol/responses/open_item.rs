//! The item that a Responses client is being sent.
//!
//! An item is repeated in full when it is done. After a rescue, no provider knows all of its text,
//! so the text that the client got is collected here, and the closing events are made from that.

use serde_json::{Value, json};

use super::{UNSEALED_ID_PREFIX, item};
use crate::protocol::{BlockKind, Citation, random_id};

/// An event that standin makes: its name, and its fields apart from the numbers that place it.
pub type OwnEvent = (&'static str, Value);

pub struct OpenItem {
    pub kind: BlockKind,
    pub id: String,
    /// The item as it was announced.
    announced: Value,
    closed_parts: Vec<Value>,
    /// The open part as it was announced, and its text so far.
    part: Option<(Value, String)>,
}

impl OpenItem {
    /// `theirs` is the item as the provider announced it, if it did.
    pub fn new(kind: BlockKind, theirs: Option<Value>) -> Self {
        let mut announced = theirs.filter(Value::is_object).unwrap_or_else(|| match kind {
            BlockKind::Reasoning => json!({ "type": "reasoning", "summary": [] }),
            _ => json!({ "type": "message", "role": "assistant", "status": "in_progress", "content": [] }),
        });
        let own_id = || {
            random_id(if kind == BlockKind::Reasoning {
                "rs_"
            } else {
                "msg_"
            })
        };
        let id = announced["id"].as_str().map_or_else(own_id, String::from);
        announced["id"] = id.as_str().into();
        Self {
            kind,
            id,
            announced,
            closed_parts: Vec::new(),
            part: None,
        }
    }

    pub fn announced(&self) -> &Value {
        &self.announced
    }

    pub fn part_index(&self) -> usize {
        self.closed_parts.len()
    }

    pub fn has_an_open_part(&self) -> bool {
        self.part.is_some()
    }

    /// The event that announces a part: the provider's, or else one for plain text.
    pub fn open_part(&mut self, theirs: Option<Value>) -> OwnEvent {
        let (name, plain) = match self.kind {
            BlockKind::Reasoning => (
                "response.reasoning_summary_part.added",
                json!({ "type": "summary_text", "text": "" }),
            ),
            _ => (
                "response.content_part.added",
                json!({ "type": "output_text", "text": "", "annotations": [], "logprobs": [] }),
            ),
        };
        let part = theirs.filter(Value::is_object).unwrap_or(plain);
        self.part = Some((part.clone(), String::new()));
        (name, json!({ "part": part }))
    }

    pub fn append(&mut self, text: &str) {
        if let Some((_, said)) = &mut self.part {
            said.push_str(text);
        }
    }

    /// Adds a citation to the open text, and returns the event that announces it.
    pub fn cite(&mut self, citation: &Citation) -> Option<OwnEvent> {
        let annotations = self
            .part
            .as_mut()?
            .0
            .get_mut("annotations")?
            .as_array_mut()?;
        let mut annotation = json!(citation);
        annotation["type"] = "url_citation".into();
        let event = json!({ "annotation_index": annotations.len(), "annotation": annotation });
        annotations.push(annotation);
        Some(("response.output_text.annotation.added", event))
    }

    pub fn delta(&self, text: &str) -> OwnEvent {
        match self.kind {
            BlockKind::Reasoning => (
                "response.reasoning_summary_text.delta",
                json!({ "delta": text }),
            ),
            _ => (
                "response.output_text.delta",
                json!({ "delta": text, "logprobs": [] }),
            ),
        }
    }

    /// The two events that close the open part. `finished` is the provider's finished item, whose
    /// annotations are kept if its text agrees.
    pub fn closing_of_the_part(&self, finished: &Value) -> Option<[OwnEvent; 2]> {
        let (announced, said) = self.part.as_ref()?;
        let key = if announced["type"] == "refusal" {
            "refusal"
        } else {
            "text"
        };
        let theirs = &finished["content"][self.part_index()];
        let mut part = if theirs[key] == **said {
            theirs
        } else {
            announced
        }
        .clone();
        part[key] = said.as_str().into();
        let logprobs = part.get("logprobs").cloned().unwrap_or(json!([]));
        let part = json!({ "part": part });
        Some(match (self.kind, key) {
            (BlockKind::Reasoning, _) => [
                ("response.reasoning_summary_text.done", json!({ key: said })),
                ("response.reasoning_summary_part.done", part),
            ],
            (_, "refusal") => [
                ("response.refusal.done", json!({ key: said })),
                ("response.content_part.done", part),
            ],
            _ => [
                (
                    "response.output_text.done",
                    json!({ key: said, "logprobs": logprobs }),
                ),
                ("response.content_part.done", part),
            ],
        })
    }

    pub fn close_part(&mut self, part: Value) {
        self.part = None;
        self.closed_parts.push(part);
    }

    /// The finished item: the provider's, if it says what the client was sent, and otherwise our
    /// own.
    pub fn finish(self, theirs: Value) -> Value {
        let is_its_end = theirs.is_object() && theirs["type"] == self.announced["type"];
        let mut own = self.announced;
        if own["status"].is_string() {
            own["status"] = if self.kind == BlockKind::Other {
                "failed"
            } else {
                "completed"
            }
            .into();
        }
        match self.kind {
            BlockKind::Text => own["content"] = self.closed_parts.into(),
            BlockKind::Reasoning => {
                own["summary"] = self.closed_parts.into();
                own["encrypted_content"] = Value::Null;
            }
            BlockKind::Other => {}
        }
        let agrees = self.kind != BlockKind::Text || item::payload(&theirs) == item::payload(&own);
        let is_cut_reasoning = self.kind == BlockKind::Reasoning && !is_its_end;
        let mut item = if is_its_end && agrees { theirs } else { own };
        item["id"] = match is_cut_reasoning {
            true => random_id(UNSEALED_ID_PREFIX).into(),
            false => self.id.into(),
        };
        item
    }
}
