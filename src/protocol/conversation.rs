//! A request in no protocol's words. Only translation builds one; other requests stay as bytes.
//!
//! Translation moves nothing and depends on nothing later in the conversation, so that each turn
//! begins with the one before it and the provider's prompt cache holds.

use serde_json::{Value, json};

use super::{Reasoning, json::Object};
use crate::config::Protocol;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conversation {
    /// Only text and cache marks.
    pub system: Vec<Part>,
    pub turns: Vec<Turn>,
    pub tools: Vec<Tool>,
    /// Tools that would run at the provider, by name.
    pub hosted_tools: Vec<String>,
    pub tool_choice: Option<ToolChoice>,
    pub one_call_at_a_time: bool,
    pub max_tokens: Option<u64>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub stop: Vec<String>,
    pub user: Option<String>,
    pub reasoning: Option<Reasoning>,
    pub output: Option<Output>,
    /// One cache mark for the whole request.
    pub cache_mark: Option<Value>,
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
    /// A system message in the middle of the conversation. Only a user turn has one.
    SystemNote(String),
    /// The prompt up to here is to be cached. This is the `cache_control` of what came last.
    CacheMark(Value),
}

#[derive(Clone, Debug, PartialEq)]
pub struct PastCall {
    pub id: String,
    pub name: String,
    /// Always an object.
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
    pub cache_mark: Option<Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ToolChoice {
    Auto,
    Required,
    Never,
    Named(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    AnyJson,
    Schema(Value),
}

/// What translation needs to know of the model that it writes for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Recipient<'a> {
    pub model_id: &'a str,
    pub takes_prefill: bool,
    pub takes_cache_marks: bool,
    pub streams: bool,
}

/// What the other protocol has no way to say. Never holds text from the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Untranslatable(pub &'static str);

pub const MALFORMED: Untranslatable = Untranslatable("a malformed message");

pub const FILE_OUT_OF_PLACE: Untranslatable =
    Untranslatable("an image or a file outside a user message");

pub struct Translation {
    pub body: Object,
    /// The tuning fields and hosted tools that were left behind.
    pub left_out: Vec<String>,
}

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
                    reasoning: more_reasoning,
                    parts: more_parts,
                    calls: more_calls,
                },
            ) => {
                if !parts.is_empty() && !more_parts.is_empty() {
                    parts.push(Part::Text("\n\n".into()));
                }
                reasoning.push_str(&more_reasoning);
                parts.extend(more_parts);
                calls.extend(more_calls);
            }
            (_, turn) => self.turns.push(turn),
        }
    }

    pub fn push_user(&mut self, parts: Vec<Part>) {
        self.push(Turn::User {
            results: Vec::new(),
            parts,
        });
    }

    /// A system message is part of the system prompt only if no turn came before it.
    pub fn push_system(&mut self, parts: Vec<Part>) -> Result<(), Untranslatable> {
        if parts.iter().any(Part::is_a_file) {
            return Err(FILE_OUT_OF_PLACE);
        }
        if self.turns.is_empty() {
            self.system.extend(parts);
        } else {
            let as_note = |part| match part {
                Part::Text(text) => Part::SystemNote(text),
                other => other,
            };
            self.push_user(parts.into_iter().map(as_note).collect());
        }
        Ok(())
    }

    fn remove_cache_marks(&mut self) {
        let unmark =
            |parts: &mut Vec<Part>| parts.retain(|part| !matches!(part, Part::CacheMark(_)));
        self.cache_mark = None;
        unmark(&mut self.system);
        for tool in &mut self.tools {
            tool.cache_mark = None;
        }
        for turn in &mut self.turns {
            let (Turn::User { parts, .. } | Turn::Assistant { parts, .. }) = turn;
            unmark(parts);
            if let Turn::User { results, .. } = turn {
                results
                    .iter_mut()
                    .for_each(|result| unmark(&mut result.parts));
            }
        }
    }

    fn check(&self, recipient: Recipient) -> Result<(), Untranslatable> {
        // A request that exists to search would get made-up results. One that merely offers a search
        // beside the client's own tools is served without.
        let must_use_hosted = match &self.tool_choice {
            Some(ToolChoice::Never) => false,
            Some(ToolChoice::Named(name)) => self.hosted_tools.contains(name),
            _ => self.tools.is_empty() && !self.hosted_tools.is_empty(),
        };
        let is_blank = |part: &Part| matches!(part, Part::Text(text) if text.trim().is_empty());
        match &self.turns[..] {
            _ if must_use_hosted => Err(Untranslatable("a tool that runs at the provider")),
            // One protocol continues a closing assistant message and another answers it.
            [.., Turn::Assistant { .. }] if !recipient.takes_prefill => {
                Err(Untranslatable("a closing assistant message"))
            }
            // It would be left out, and the message before it would close the conversation.
            [_, .., Turn::User { results, parts }]
                if results.is_empty() && parts.iter().all(is_blank) =>
            {
                Err(Untranslatable("a blank last message"))
            }
            _ => Ok(()),
        }
    }
}

impl Part {
    pub fn is_a_file(&self) -> bool {
        matches!(self, Self::Image(_) | Self::Pdf(_))
    }
}

impl PastCall {
    /// Arguments that are not a JSON object are kept inside one, since the model wrote them.
    pub fn input_of(arguments: &Value) -> Value {
        let parsed = match arguments {
            Value::Null => Some(json!({})),
            Value::String(text) if text.trim().is_empty() => Some(json!({})),
            Value::String(text) => super::json::decode(text.as_bytes()),
            other => Some(other.clone()),
        };
        parsed
            .filter(Value::is_object)
            .unwrap_or_else(|| json!({ "unparsed_arguments": arguments }))
    }
}

pub fn translate(
    body: &Object,
    from: Protocol,
    to: Protocol,
    recipient: Recipient,
) -> Result<Translation, Untranslatable> {
    let mut fields = body.to_map().ok_or(MALFORMED)?;
    fields.retain(|key, value| {
        !value.is_null() && !["model", "stream", "stream_options"].contains(&key.as_str())
    });
    let mut conversation = from.dialect().read_conversation(&mut fields)?;
    if !recipient.takes_cache_marks {
        conversation.remove_cache_marks();
    }
    conversation.check(recipient)?;
    let hosted_tools = std::mem::take(&mut conversation.hosted_tools);
    let written = to.dialect().write_conversation(conversation, recipient)?;
    Ok(Translation {
        body: Object::from_value(&written),
        left_out: fields
            .into_iter()
            .map(|(key, _)| key)
            .chain(hosted_tools)
            .collect(),
    })
}

#[cfg(test)]
mod tests;
