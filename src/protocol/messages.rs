//! What the protocols with a list of `messages` spell alike.

use serde_json::{Value, json};

use super::{
    Continuation, MessageView, Role,
    json::{self, Object},
};
use crate::config::{Prefill, PrefillFlag};

/// A thinking budget from which a model may be silent for minutes.
const LONG_THOUGHT_TOKENS: u64 = 16_000;

pub fn check(body: &Object) -> Result<(), &'static str> {
    let messages = body
        .raw("messages")
        .ok_or("`messages` is missing: give a list of them.")?;
    match messages.strip_prefix(b"[").map(<[u8]>::trim_ascii_start) {
        Some([b'{', ..]) => Ok(()),
        _ => Err(r#"`messages` must be a list of at least one {"role", "content"} object."#),
    }
}

pub fn view(messages: &[u8]) -> Vec<MessageView<'_>> {
    json::pick_each(messages, ["role", "content"])
        .into_iter()
        .map(|[role, content]| MessageView {
            role: Role::read(role.unwrap_or_default()),
            content: content.unwrap_or_default(),
        })
        .collect()
}

/// Gateways take each protocol's spelling in the other's requests too.
pub fn thinks_long(body: &Object) -> bool {
    let efforts = [
        body.get("reasoning_effort").unwrap_or_default(),
        body.nested("reasoning", "effort"),
        body.nested("output_config", "effort"),
    ];
    let is_high = |effort: &Value| matches!(effort.as_str(), Some("high" | "xhigh" | "max"));
    let budget = body.nested("thinking", "budget_tokens").as_u64();
    efforts.iter().any(is_high) || budget >= Some(LONG_THOUGHT_TOKENS)
}

pub fn append_continuation(body: &mut Object, continuation: &Continuation, prefill: Prefill) {
    let history = body.raw("messages").cloned().unwrap_or_default();
    let mut messages = json::items(&history).unwrap_or_default();

    // The client's own prefill and what followed it are one message.
    let mut said = String::new();
    let last = messages.last().and_then(|last| json::decode::<Value>(last));
    if let Some(last) =
        last.filter(|last| last["role"] == "assistant" && last["tool_calls"].is_null())
    {
        said.extend(last["content"].as_str());
        said.extend(json::each(&last["content"]).filter_map(|part| part["text"].as_str()));
        messages.pop();
    }
    said.push_str(&continuation.said);

    let mut added = vec![json!({ "role": "assistant", "content": said })];
    match (&continuation.instruction, prefill) {
        (Some(instruction), _) => added.push(json!({ "role": "user", "content": instruction })),
        (None, Prefill::Flagged(PrefillFlag::Prefix)) => added[0]["prefix"] = true.into(),
        (None, Prefill::Flagged(PrefillFlag::ContinueFinalMessage)) => {
            body.set("continue_final_message", &true);
            body.set("add_generation_prompt", &false);
        }
        (None, Prefill::Plain(_)) => {}
    }
    let added: Vec<_> = added.iter().map(json::encode).collect();
    messages.extend(added.iter().map(|message| &message[..]));
    body.set_raw("messages", json::list(&messages));
}
