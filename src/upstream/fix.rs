//! Changes that make a request acceptable to a model without changing what it asks for.

use std::{collections::HashMap, fmt};

use hashlink::LruCache;
use serde_json::{Map, Value, json};

use crate::{
    config::Fingerprint,
    protocol::{
        json::{self, Object, each, objects},
        substitute_id,
    },
};

pub const OUTPUT_CAPS: [&str; 2] = ["max_tokens", "max_completion_tokens"];
/// The answer would be another one without these.
#[rustfmt::skip]
const ESSENTIAL: [&str; 24] = [
    "model", "messages", "system", "input", "stream", "tools", "tool_choice", "functions", "function_call", "mcp_servers",
    "response_format", "output_format", "output_config", "stop", "stop_sequences", "n", "logprobs", "logit_bias", "audio",
    "max_tokens", "max_completion_tokens", "dimensions", "encoding_format", "web_search_options",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fix {
    CapOutput(u64),
    /// For a request that has no cap.
    SupplyCap(u64),
    Rename {
        from: &'static str,
        to: &'static str,
    },
    Drop(Vec<String>),
    DropEmptyLists,
    /// Drops a field from messages, their parts, their tool calls and the tools.
    DropInside(&'static str),
    DropEffort,
    NoReasoningWithTools,
    DeveloperAsSystem,
    FlattenContent,
    ReplaceIds(IdRule),
    SupplyReasoning,
    SkipThoughtSignatures,
    /// Skips them even where there are some.
    VoidThoughtSignatures,
    StripThinking,
    StripBlankText,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdRule {
    /// At most 40 letters, digits, `_` and `-`, and used once.
    Plain,
    NineAlphanumerics,
}

impl Fix {
    /// Says whether anything changed.
    pub fn apply(&self, body: &mut Object) -> bool {
        let before = body.clone();
        match self {
            Self::CapOutput(cap) => cap_output(body, |asked| asked.min(*cap)),
            Self::SupplyCap(cap) => body.set("max_tokens", cap),
            Self::Rename { from, to } => {
                if let Some(value) = body.remove(from).filter(|_| body.raw(to).is_none()) {
                    body.set_raw(to, value);
                }
            }
            Self::Drop(fields) => {
                fields
                    .iter()
                    .filter(|field| may_drop(&before, field))
                    .for_each(|field| drop(body.remove(field)));
            }
            Self::DropEmptyLists => {
                drop_empty_tools(body);
                each_message(body, "tool_calls", |message| {
                    message.retain(|key, value| key != "tool_calls" || *value != json!([]))
                });
            }
            Self::DropInside(field) => drop_inside(body, field),
            Self::DropEffort => {
                body.edit("output_config", |config| {
                    drop(config.as_object_mut().map(|c| c.shift_remove("effort")))
                });
                if body.get("output_config") == Some(json!({})) {
                    body.remove("output_config");
                }
            }
            Self::NoReasoningWithTools if body.raw("tools").is_some() => {
                body.set("reasoning_effort", "none")
            }
            Self::NoReasoningWithTools => {}
            Self::DeveloperAsSystem => each_message(body, "developer", |message| {
                if let Some(role) = message.get_mut("role").filter(|role| **role == "developer") {
                    *role = "system".into();
                }
            }),
            Self::FlattenContent => each_message(body, "content", flatten),
            Self::ReplaceIds(rule) => replace_ids(body, *rule),
            Self::SupplyReasoning => each_message(body, "tool_calls", |message| {
                let has = |key| {
                    message
                        .get(key)
                        .is_some_and(|value| !value.is_null() && value != "")
                };
                if has("tool_calls") && !has("reasoning_content") {
                    message.insert("reasoning_content".into(), "(not recorded)".into());
                }
            }),
            Self::SkipThoughtSignatures => each_message(body, "tool_calls", |message| {
                let skip = json!({ "google": { "thought_signature": "skip_thought_signature_validator" } });
                if let Some(first) = objects(message.get_mut("tool_calls")).next() {
                    first.entry("extra_content").or_insert(skip);
                }
            }),
            Self::VoidThoughtSignatures => {
                drop_inside(body, "extra_content");
                Self::SkipThoughtSignatures.apply(body);
            }
            Self::StripThinking => strip_blocks(body, "thinking", |block| {
                matches!(
                    block["type"].as_str(),
                    Some("thinking" | "redacted_thinking")
                )
            }),
            Self::StripBlankText => strip_blocks(body, "text", |block| {
                block["text"]
                    .as_str()
                    .is_some_and(|text| text.trim().is_empty())
            }),
        }
        *body != before
    }
}

impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CapOutput(cap) | Self::SupplyCap(cap) => write!(f, "capped output at {cap}"),
            Self::Rename { from, to } => write!(f, "sent {from} as {to}"),
            Self::Drop(fields) => write!(f, "left out {}", fields.join(" and ")),
            Self::DropEmptyLists => f.write_str("left out empty lists"),
            Self::DropInside(field) => write!(f, "left out {field}"),
            Self::DropEffort => f.write_str("left out effort"),
            Self::NoReasoningWithTools => f.write_str("turned reasoning off"),
            Self::DeveloperAsSystem => f.write_str("sent developer as system"),
            Self::StripBlankText => f.write_str("left out blank text"),
            Self::FlattenContent => f.write_str("joined text parts"),
            Self::ReplaceIds(_) => f.write_str("replaced tool-call ids"),
            Self::SupplyReasoning => f.write_str("filled in reasoning_content"),
            Self::SkipThoughtSignatures | Self::VoidThoughtSignatures => {
                f.write_str("marked foreign tool calls")
            }
            Self::StripThinking => f.write_str("left out foreign thinking"),
        }
    }
}

pub fn may_drop(body: &Object, field: &str) -> bool {
    let changes_nothing = [
        json!(null),
        json!(false),
        json!(1),
        json!("auto"),
        json!([]),
        json!({ "type": "text" }),
    ];
    !ESSENTIAL.contains(&field)
        || !field.contains("max_") && changes_nothing.contains(&body.get(field).unwrap_or_default())
}

pub fn drop_empty_tools(body: &mut Object) {
    if body.get("tools") == Some(json!([])) {
        body.remove("tools");
        body.remove("tool_choice");
    }
}

/// A thinking budget has to stay below the cap, and cannot be under 1,024.
pub fn cap_output(body: &mut Object, lower: impl Fn(u64) -> u64) {
    for key in OUTPUT_CAPS {
        let Some(cap) = body
            .get(key)
            .and_then(|asked| Some(lower(asked)).filter(|cap| *cap < asked))
        else {
            continue;
        };
        body.set(key, &cap);
        match body
            .get::<Value>("thinking")
            .and_then(|thinking| thinking["budget_tokens"].as_u64())
        {
            Some(budget) if budget >= cap && cap < 2048 => drop(body.remove("thinking")),
            Some(budget) if budget >= cap => body.edit("thinking", |thinking| {
                thinking["budget_tokens"] = (cap / 2).into()
            }),
            _ => {}
        }
    }
}

/// Parses the messages only if `clue` is somewhere in them.
fn each_message(body: &mut Object, clue: &str, change: impl FnMut(&mut Map<String, Value>)) {
    if mentions(body, "messages", clue) {
        body.edit("messages", |messages| {
            objects(Some(messages)).for_each(change)
        });
    }
}

fn mentions(body: &Object, key: &str, clue: &str) -> bool {
    body.raw(key)
        .is_some_and(|raw| memchr::memmem::find(raw, clue.as_bytes()).is_some())
}

fn drop_inside(body: &mut Object, field: &str) {
    fn strip(entries: Option<&mut Value>, field: &str) {
        for entry in objects(entries) {
            entry.shift_remove(field);
            strip(entry.get_mut("content"), field);
            strip(entry.get_mut("tool_calls"), field);
        }
    }
    for key in ["system", "messages", "tools"] {
        if mentions(body, key, field) {
            body.edit(key, |entries| strip(Some(entries), field));
        }
    }
}

fn flatten(message: &mut Map<String, Value>) {
    let Some(content) = message
        .get_mut("content")
        .filter(|content| content.is_array())
    else {
        return;
    };
    if let Some(texts) = each(content)
        .map(|part| part["text"].as_str())
        .collect::<Option<Vec<_>>>()
    {
        *content = texts.join("\n\n").into();
    }
}

fn replace_ids(body: &mut Object, rule: IdRule) {
    let valid = |id: &str| match rule {
        IdRule::Plain => {
            (1..=40).contains(&id.len())
                && id
                    .bytes()
                    .all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b))
        }
        IdRule::NineAlphanumerics => {
            id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
        }
    };
    // Some models call everything `call_0`, so a result belongs to the latest call with its id.
    let mut uses = HashMap::<String, usize>::new();
    let mut replace = |id: Option<&mut Value>, is_call: bool| {
        let Some(Value::String(id)) = id else { return };
        let count = uses.entry(id.clone()).or_default();
        *count += usize::from(is_call);
        if *count > 1 || !valid(id) {
            *id = substitute_id(&format!("{id}#{count}"));
        }
    };
    each_message(body, "tool_", |message| {
        replace(message.get_mut("tool_call_id"), false);
        objects(message.get_mut("tool_calls")).for_each(|call| replace(call.get_mut("id"), true));
        for block in objects(message.get_mut("content")) {
            let is_call = block.get("type").is_some_and(|kind| kind == "tool_use");
            if is_call || block.get("type").is_some_and(|kind| kind == "tool_result") {
                replace(
                    block.get_mut(if is_call { "id" } else { "tool_use_id" }),
                    is_call,
                );
            }
        }
    });
}

fn strip_blocks(body: &mut Object, clue: &str, unwanted: impl Fn(&Value) -> bool) {
    if !mentions(body, "messages", clue) {
        return;
    }
    body.edit("messages", |messages| {
        for blocks in
            objects(Some(messages)).filter_map(|message| message.get_mut("content")?.as_array_mut())
        {
            blocks.retain(|block| !unwanted(block));
        }
        if let Some(messages) = messages.as_array_mut() {
            messages.retain(|message| message["content"] != json!([]));
        }
    });
}

/// The fixes that each model has been found to need for one kind of call, oldest first.
pub struct LearnedFixes(LruCache<Fingerprint, Vec<Fix>>);

impl Default for LearnedFixes {
    fn default() -> Self {
        Self(LruCache::new(1024))
    }
}

impl LearnedFixes {
    const MAX_PER_MODEL: usize = 32;

    pub fn of(&mut self, model: Fingerprint) -> Vec<Fix> {
        self.0.get(&model).cloned().unwrap_or_default()
    }

    pub fn learn(&mut self, model: Fingerprint, fix: Fix) {
        let mut fixes = self.of(model);
        fixes.retain(|known| *known != fix);
        fixes.push(fix);
        fixes.drain(..fixes.len().saturating_sub(Self::MAX_PER_MODEL));
        self.0.insert(model, fixes);
    }
}

pub fn output_cap(body: &Object) -> Option<u64> {
    OUTPUT_CAPS
        .iter()
        .filter_map(|key| json::decode(body.raw(key)?))
        .max()
}
