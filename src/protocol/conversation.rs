//! A request in no protocol's words. Only translation builds one; other requests stay as bytes.

use serde_json::{Map, Value};

use super::json::Object;
use crate::config::Protocol;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conversation {
    pub system: Vec<String>,
    pub turns: Vec<Turn>,
    pub tools: Vec<Tool>,
    pub tool_choice: Option<ToolChoice>,
    pub one_call_at_a_time: bool,
    pub max_tokens: Option<u64>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub stop: Vec<String>,
    pub user: Option<String>,
    pub effort: Option<String>,
    pub output_schema: Option<Value>,
}

/// Turns alternate: neighbours with the same speaker are merged.
#[derive(Clone, Debug, PartialEq)]
pub enum Turn {
    User {
        results: Vec<ToolResult>,
        parts: Vec<Part>,
    },
    Assistant {
        reasoning: String,
        parts: Vec<Part>,
        calls: Vec<PastCall>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Text(String),
    /// A link or a `data:` URL.
    Image(String),
    /// A `data:` URL.
    Pdf(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct PastCall {
    pub id: String,
    pub name: String,
    pub input: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolResult {
    pub id: String,
    pub parts: Vec<Part>,
    pub failed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    pub name: String,
    pub description: Option<String>,
    pub schema: Value,
    pub strict: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ToolChoice {
    Auto,
    Required,
    Never,
    Named(String),
}

/// What the other protocol has no way to say. Never holds text from the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Untranslatable(pub &'static str);

pub const MALFORMED: Untranslatable = Untranslatable("a malformed message");

impl Conversation {
    pub fn push(&mut self, turn: Turn) {
        match (self.turns.last_mut(), turn) {
            (
                Some(Turn::User { results, parts }),
                Turn::User {
                    results: more_results,
                    parts: more_parts,
                },
            ) => {
                results.extend(more_results);
                parts.extend(more_parts);
            }
            (
                Some(Turn::Assistant {
                    reasoning,
                    parts,
                    calls,
                }),
                Turn::Assistant {
                    reasoning: r,
                    parts: p,
                    calls: c,
                },
            ) => {
                reasoning.push_str(&r);
                parts.extend(
                    (!parts.is_empty() && !p.is_empty()).then(|| Part::Text("\n\n".into())),
                );
                parts.extend(p);
                calls.extend(c);
            }
            (_, turn) => self.turns.push(turn),
        }
    }
}

/// The request in the other protocol, and the names of the tuning fields that were left behind.
pub fn translate(
    body: &Object,
    from: Protocol,
    to: Protocol,
    takes_prefill: bool,
) -> Result<(Object, Vec<String>), Untranslatable> {
    let mut fields = body.to_map().ok_or(MALFORMED)?;
    fields.retain(|key, value| {
        !value.is_null() && !["model", "stream", "stream_options"].contains(&key.as_str())
    });
    let conversation = from.dialect().read_conversation(&mut fields)?;
    let is_blank = |part: &Part| matches!(part, Part::Text(text) if text.trim().is_empty());
    // One protocol continues a closing assistant message and the other answers it. A blank message is left out.
    match &conversation.turns[..] {
        [.., Turn::Assistant { .. }] if !takes_prefill => {
            return Err(Untranslatable("a closing assistant message"));
        }
        [_, .., Turn::User { results, parts }]
            if results.is_empty() && parts.iter().all(is_blank) =>
        {
            return Err(Untranslatable("a blank last message"));
        }
        _ => {}
    }
    let translated = Object::from_value(&to.dialect().write_conversation(conversation)?);
    Ok((translated, fields.into_iter().map(|(key, _)| key).collect()))
}

pub fn take(fields: &mut Map<String, Value>, key: &str) -> Value {
    fields.shift_remove(key).unwrap_or_default()
}

pub fn string(value: &Value) -> Result<String, Untranslatable> {
    value.as_str().map(String::from).ok_or(MALFORMED)
}

pub fn strings(value: &Value) -> Vec<String> {
    std::iter::once(value)
        .chain(super::json::each(value))
        .filter_map(Value::as_str)
        .map(String::from)
        .collect()
}

/// Reads content that is a string, or a list of which `part` reads one entry.
pub fn parts(
    content: &Value,
    mut part: impl FnMut(&Value) -> Result<Option<Part>, Untranslatable>,
) -> Result<Vec<Part>, Untranslatable> {
    let mut parts = match content {
        Value::Null => Vec::new(),
        Value::String(text) => vec![Part::Text(text.clone())],
        Value::Array(entries) => entries
            .iter()
            .filter_map(|entry| part(entry).transpose())
            .collect::<Result<_, _>>()?,
        _ => return Err(MALFORMED),
    };
    parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
    Ok(parts)
}

pub fn only_text(parts: Vec<Part>) -> Result<Vec<String>, Untranslatable> {
    let text = |part| match part {
        Part::Text(text) => Ok(text),
        _ => Err(Untranslatable("an image or a file outside a user message")),
    };
    parts.into_iter().map(text).collect()
}

/// Removes the fields that are `null` or empty lists, which providers refuse.
pub fn compact(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && !value.as_array().is_some_and(Vec::is_empty));
    }
    object
}
