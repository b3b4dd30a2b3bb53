//! Reads what one choice says, in a chunk's `delta` or a completion's `message`. Servers differ in
//! where they put reasoning and how they spell calls, and all their spellings are read here.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, value::RawValue};

use crate::{
    json::{self, Raw},
    protocol::{
        CallPiece, CallStyle, Citation, Event, Kind, ReadError, Seal, ToolCall,
        pieces::PieceDecoder,
    },
};

#[derive(Default, Deserialize)]
pub struct Delta<'a> {
    pub role: Option<IgnoredAny>,
    #[serde(borrow)]
    pub content: Option<&'a RawValue>,
    pub refusal: Option<String>,
    reasoning_content: Option<&'a RawValue>,
    reasoning: Option<&'a RawValue>,
    tool_calls: Option<Vec<&'a RawValue>>,
    function_call: Option<&'a RawValue>,
    audio: Option<IgnoredAny>,
    images: Option<Vec<IgnoredAny>>,
    annotations: Option<Value>,
    reasoning_details: Option<Value>,
    extra_content: Option<IgnoredAny>,
}

/// A decoder for each text that a stream sends in pieces.
#[derive(Default)]
pub struct Decoders {
    pub content: PieceDecoder,
    reasoning: PieceDecoder,
    arguments: PieceDecoder,
}

/// A delta's text and reasoning.
#[derive(Default)]
pub struct Speech {
    pub text: String,
    pub reasoning: String,
    /// The provider's own JSON for the text would trip a strict client.
    pub is_irregular: bool,
}

impl Speech {
    pub fn is_empty(&self) -> bool {
        self.text.is_empty() && self.reasoning.is_empty()
    }
}

impl Delta<'_> {
    pub fn speech(&self, decoders: &mut Decoders) -> Result<Speech, ReadError> {
        let mut speech = Speech::default();
        let spellings = [self.reasoning_content, self.reasoning]
            .into_iter()
            .flatten();
        let mut strings = spellings
            .map(RawValue::get)
            .filter(|json| json.starts_with('"'));
        if let Some(string) = strings.find(|json| *json != "\"\"") {
            let piece = decoders.reasoning.decode(string)?;
            speech.reasoning = piece.text;
            speech.is_irregular = piece.is_mended;
        }
        match self.content.map(RawValue::get) {
            None => {}
            // Mistral sends a list of parts: https://github.com/BerriAI/litellm/issues/16272
            Some(list) if list.starts_with('[') => {
                speech.is_irregular = true;
                for part in serde_json::from_str::<Vec<Value>>(list)? {
                    let thoughts = json::each(&part["thinking"]);
                    speech
                        .reasoning
                        .extend(thoughts.filter_map(|thought| thought["text"].as_str()));
                    speech.text.extend(part["text"].as_str());
                }
            }
            Some(string) => {
                let piece = decoders.content.decode(string)?;
                speech.text = piece.text;
                speech.is_irregular |= piece.is_mended;
            }
        }
        if let Some(refusal) = &self.refusal {
            speech.text.insert_str(0, refusal);
        }
        Ok(speech)
    }

    /// Whether it has output that no other protocol can express.
    pub fn has_media(&self) -> bool {
        self.audio.is_some()
            || self
                .images
                .as_ref()
                .is_some_and(|images| !images.is_empty())
    }

    /// Whether it has one of the fields that a client is known to show or to send back.
    pub fn has_attachments(&self) -> bool {
        self.annotations.is_some()
            || self.reasoning_details.is_some()
            || self.extra_content.is_some()
    }

    /// The citations, and OpenRouter's `reasoning_details`, which its models want back.
    pub fn attachments(&self) -> impl Iterator<Item = Event> {
        let annotations = self.annotations.iter().flat_map(json::each);
        let citations =
            annotations.filter_map(|annotation| Citation::event(&annotation["url_citation"]));
        let details = self
            .reasoning_details
            .iter()
            .flat_map(json::each)
            .filter(|detail| detail.is_object());
        citations.chain(
            details
                .map(|detail| Kind::Seal(Box::new(Seal::untracked(json::encode(detail)))).into()),
        )
    }

    pub fn call_pieces(&self, decoders: &mut Decoders) -> Result<Vec<CallPiece>, ReadError> {
        let mut pieces = Vec::new();
        for call in self.tool_calls.iter().flatten() {
            pieces.push(read_call(call.get().as_bytes(), &mut decoders.arguments)?);
        }
        if let Some(call) = self.function_call {
            let part = read_function(
                Raw::new(call.get().as_bytes()),
                CallStyle::Legacy,
                &mut decoders.arguments,
            )?;
            pieces.push(CallPiece { index: None, part });
        }
        pieces.retain(|CallPiece { part, .. }| {
            let nothing = ToolCall {
                style: part.style,
                ..ToolCall::default()
            };
            *part != nothing
        });
        Ok(pieces)
    }
}

fn read_call(call: &[u8], arguments: &mut PieceDecoder) -> Result<CallPiece, ReadError> {
    let [function, custom] = Raw::new(call).pick(["function", "custom"]);
    let style = if custom.is_absent() {
        CallStyle::Function
    } else {
        CallStyle::Freeform
    };
    let mut part = read_function(custom.or(function), style, arguments)?;
    let mut fields: Map<String, Value> = json::decode(call).ok_or(ReadError::Unreadable)?;
    let index = fields.get("index").and_then(Value::as_u64);
    part.id.extend(fields.get("id").and_then(Value::as_str));
    fields.retain(|key, _| !["index", "id", "type", "function", "custom"].contains(&key.as_str()));
    part.extra = fields;
    Ok(CallPiece {
        index: index.map(|index| index as usize),
        part,
    })
}

fn read_function(
    function: Raw,
    style: CallStyle,
    decoder: &mut PieceDecoder,
) -> Result<ToolCall, ReadError> {
    let [name, arguments, input] = function.pick(["name", "arguments", "input"]);
    let irregular = !arguments.is_absent() && !arguments.is_string();
    let arguments = match arguments.or(input) {
        string if string.is_string() => decoder.decode(string.json())?.text,
        object => object.json().to_owned(),
    };
    if !name.is_absent() && !name.is_string() {
        return Err(ReadError::Unreadable);
    }
    Ok(ToolCall {
        name: name.word().into_owned(),
        arguments,
        style,
        irregular,
        ..ToolCall::default()
    })
}
