//! What the protocols with a list of `messages` spell alike.

use serde_json::{Value, json};

use super::{
    Continuation, MessageView, Role,
    json::{self, Object},
};
use crate::config::{Prefill, PrefillFlag};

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

/// Sets a cache mark on the last message, and on the one that closed the request before this one: a
/// provider looks only a few blocks back for an earlier mark. A system message at the start gets one
/// too, which other conversations can share.
pub fn mark_for_cache(body: &mut Object) {
    let history = body.raw("messages").cloned().unwrap_or_default();
    let items = json::items(&history).unwrap_or_default();
    let roles: Vec<_> = view(&history).iter().map(|message| message.role).collect();
    let leading = roles
        .iter()
        .take_while(|role| **role == Role::System)
        .count();
    let last_answer = roles.iter().rposition(|role| *role == Role::Assistant);
    let ends = [Some(leading), last_answer, Some(roles.len())];
    let mut messages: Vec<_> = items.iter().map(|item| history.slice_ref(item)).collect();
    for at in ends.into_iter().filter_map(|end| end?.checked_sub(1)) {
        let Some(raw) = messages.get_mut(at) else {
            continue;
        };
        if let Ok(mut message) = Object::parse(raw) {
            message.edit("content", mark_last_part);
            *raw = message.to_bytes();
        }
    }
    body.set_raw("messages", json::list(&messages));
}

pub fn mark_last_part(content: &mut Value) {
    if content.as_str().is_some_and(|text| !text.trim().is_empty()) {
        *content = json!([{ "type": "text", "text": content.take() }]);
    }
    if let Some(last) = json::objects(Some(content)).last() {
        last.insert("cache_control".into(), json!({ "type": "ephemeral" }));
    }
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
