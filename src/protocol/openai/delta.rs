//! What one choice says, in all the spellings that servers use.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, value::RawValue};

use crate::protocol::{CallPiece, Kind, ReadError, ToolCall, calls::CallStyle, json};

#[derive(Default, Deserialize)]
pub struct Delta<'a> {
    pub role: Option<IgnoredAny>,
    #[serde(borrow)]
    pub content: Option<&'a RawValue>,
    pub refusal: Option<String>,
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

impl Delta<'_> {
    pub fn take_speech(&mut self, half_a_character: &mut String) -> Result<Vec<Kind>, ReadError> {
        let other_reasoning = || self.reasoning.as_ref()?.as_str().map(String::from);
        let mut reasoning = self
            .reasoning_content
            .take()
            .filter(|r| !r.is_empty())
            .or_else(other_reasoning)
            .unwrap_or_default();
        let mut text = self.refusal.clone().unwrap_or_default();
        match self
            .content
            .map(|raw| read_content(raw.get(), half_a_character))
            .transpose()?
        {
            None => {}
            Some(Value::String(content)) if text.is_empty() => text = content,
            Some(Value::String(content)) => text += &content,
            Some(Value::Array(parts)) => {
                for part in &parts {
                    text.extend(part["text"].as_str());
                    reasoning.extend(
                        json::each(&part["thinking"])
                            .filter_map(|thought| thought["text"].as_str()),
                    );
                }
            }
            Some(_) => return Err(ReadError::Unreadable),
        }
        let mut speech = Vec::new();
        speech.extend((!reasoning.is_empty()).then_some(Kind::Reasoning(reasoning)));
        speech.extend((!text.is_empty()).then_some(Kind::Text(text)));
        if speech.is_empty()
            && (self.audio.is_some() || self.images.as_ref().is_some_and(|all| !all.is_empty()))
        {
            speech.push(Kind::Opaque);
        } else if speech.is_empty()
            && self
                .annotations
                .or(self.reasoning_details)
                .or(self.extra_content)
                .is_some()
        {
            speech.push(Kind::Extra);
        }
        Ok(speech)
    }

    pub fn take_calls(&mut self, are_whole: bool) -> Result<Vec<CallPiece>, ReadError> {
        let listed = self
            .tool_calls
            .take()
            .unwrap_or_default()
            .into_iter()
            .enumerate()
            .map(|(position, call)| {
                let [function, custom] = json::pick(call.get().as_bytes(), ["function", "custom"]);
                let style = if custom.is_some() {
                    CallStyle::Freeform
                } else {
                    CallStyle::Function
                };
                let mut extra: Map<String, Value> = serde_json::from_str(call.get())?;
                let stated = extra
                    .get("index")
                    .and_then(Value::as_u64)
                    .map(|index| index as usize);
                let index = if are_whole { Some(position) } else { stated };
                let id = extra
                    .get("id")
                    .and_then(Value::as_str)
                    .unwrap_or_default()
                    .to_owned();
                extra.retain(|key, _| {
                    !["index", "id", "type", "function", "custom"].contains(&key.as_str())
                });
                Ok(CallPiece {
                    index,
                    part: ToolCall {
                        id,
                        extra,
                        ..read_function(custom.or(function), style)?
                    },
                })
            });
        let legacy = self
            .function_call
            .take()
            .map(|call| read_function(Some(call.get().as_bytes()), CallStyle::Legacy));
        let mut pieces = listed
            .chain(legacy.map(|part| {
                Ok(CallPiece {
                    index: None,
                    part: part?,
                })
            }))
            .collect::<Result<Vec<_>, ReadError>>()?;
        pieces.retain(|CallPiece { part, .. }| {
            *part
                != ToolCall {
                    style: part.style,
                    ..ToolCall::default()
                }
        });
        Ok(pieces)
    }
}

fn read_content(json: &str, half_a_character: &mut String) -> Result<Value, ReadError> {
    if let (true, Ok(content)) = (half_a_character.is_empty(), serde_json::from_str(json)) {
        return Ok(content);
    }
    let inside = json
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .ok_or(ReadError::Unreadable)?;
    let joined = std::mem::take(half_a_character) + inside;
    let parse = |text: &str| serde_json::from_str(&format!("\"{text}\""));
    parse(&joined).or_else(|_| {
        let (whole, half) = joined
            .split_at_checked(joined.len().saturating_sub(6))
            .ok_or(ReadError::Unreadable)?;
        half.clone_into(half_a_character);
        if half.to_ascii_lowercase().starts_with("\\ud") {
            Ok(parse(whole)?)
        } else {
            Err(ReadError::Unreadable)
        }
    })
}

fn read_function(function: Option<&[u8]>, style: CallStyle) -> Result<ToolCall, ReadError> {
    let [name, arguments, input] =
        json::pick(function.unwrap_or_default(), ["name", "arguments", "input"]);
    let irregular = arguments.is_some_and(|arguments| !arguments.starts_with(b"\""));
    let arguments = match arguments.or(input) {
        Some(string @ [b'"', ..]) => serde_json::from_slice(string)?,
        object => String::from_utf8_lossy(object.unwrap_or_default()).into_owned(),
    };
    let name = name
        .map(serde_json::from_slice)
        .transpose()?
        .unwrap_or_default();
    Ok(ToolCall {
        name,
        arguments,
        style,
        irregular,
        ..ToolCall::default()
    })
}
