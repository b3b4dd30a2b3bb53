//! Small helpers with which a dialect reads and writes the fields of a conversation.

use serde_json::{Map, Value};

use super::{
    conversation::{FILE_OUT_OF_PLACE, MALFORMED, Part, Untranslatable},
    json::each,
};

pub const JSON_INSTRUCTION: &str =
    "Reply with one valid JSON object and nothing else: no remarks and no code fence.";

pub fn take(fields: &mut Map<String, Value>, key: &str) -> Value {
    fields.shift_remove(key).unwrap_or_default()
}

pub fn string(value: &Value) -> Result<String, Untranslatable> {
    value.as_str().map(String::from).ok_or(MALFORMED)
}

pub fn strings(value: &Value) -> Vec<String> {
    std::iter::once(value)
        .chain(each(value))
        .filter_map(Value::as_str)
        .map(String::from)
        .collect()
}

pub fn cache_mark(holder: &Value) -> Option<Value> {
    holder
        .get("cache_control")
        .filter(|mark| mark.is_object())
        .cloned()
}

/// Reads content that is a string, or a list of which `part` reads one entry.
pub fn parts(
    content: &Value,
    mut part: impl FnMut(&Value) -> Result<Option<Part>, Untranslatable>,
) -> Result<Vec<Part>, Untranslatable> {
    let mut parts = Vec::new();
    match content {
        Value::Null => {}
        Value::String(text) => parts.push(Part::Text(text.clone())),
        Value::Array(entries) => {
            for entry in entries {
                let Some(read) = part(entry)? else { continue };
                parts.push(read);
                parts.extend(cache_mark(entry).map(Part::CacheMark));
            }
        }
        _ => return Err(MALFORMED),
    }
    parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
    Ok(parts)
}

/// Without the cache marks.
pub fn only_text(parts: Vec<Part>) -> Result<Vec<String>, Untranslatable> {
    let text = |part| match part {
        Part::Text(text) | Part::SystemNote(text) => Some(Ok(text)),
        Part::CacheMark(_) => None,
        Part::Image(_) | Part::Pdf(_) => Some(Err(FILE_OUT_OF_PLACE)),
    };
    parts.into_iter().filter_map(text).collect()
}

/// A system message, for a model that takes one only at the start.
pub fn as_reminder(text: &str) -> String {
    format!("<system-reminder>\n{text}\n</system-reminder>")
}

/// Removes the fields that are `null` or empty lists, which providers refuse.
pub fn compact(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && !value.as_array().is_some_and(Vec::is_empty));
    }
    object
}
