//! The fixes that edit a request's messages.
//!
//! They remove sealed reasoning, old images or a field that was refused. They add placeholders
//! where a provider demands `reasoning_content` or a thought signature, and replace a `developer`
//! or `system` role that the model lacks.

use serde_json::{Value, json};

use crate::{
    json::{Object, TooLarge, each, objects},
    protocol::{
        Dialect, as_reminder,
        editing::{Node, visit_tree, walk},
    },
};

pub fn edit_entries(
    body: &mut Object,
    dialect: &dyn Dialect,
    change: impl FnOnce(&mut Vec<Value>),
) -> Result<(), TooLarge> {
    body.edit(dialect.fields().history, |history| {
        if let Some(entries) = history
            .as_array_mut()
            .filter(|entries| entries.iter().all(Value::is_object))
        {
            change(entries);
        }
    })
}

pub fn edit_nodes(
    body: &mut Object,
    dialect: &dyn Dialect,
    mut change: impl FnMut(Node, &mut Value),
) -> Result<(), TooLarge> {
    body.retain_items(dialect.fields().history, |entry| {
        visit_tree(entry, &mut |object| change(dialect.node(object), object));
        true
    })
}

/// The texts of content that is a string or a list of parts.
pub fn texts(content: &Value) -> Vec<&str> {
    let parts = each(content).filter_map(|part| part["text"].as_str());
    content.as_str().into_iter().chain(parts).collect()
}

/// Removes signed or encrypted reasoning, and any message that this leaves empty.
pub fn strip_sealed_reasoning(body: &mut Object, dialect: &dyn Dialect) -> Result<(), TooLarge> {
    let is_sealed = |object: &Value| dialect.node(object) == Node::SealedReasoning;
    body.retain_items(dialect.fields().history, |entry| {
        let Some(Value::Array(parts)) = entry.get_mut("content") else {
            return !is_sealed(entry);
        };
        parts.retain(|part| !is_sealed(part));
        let is_left_empty =
            parts.is_empty() && entry["role"].is_string() && entry["tool_calls"].is_null();
        !is_left_empty && !is_sealed(entry)
    })
}

/// Replaces every image with a note, if all are old: the model has answered since, and the user has
/// spoken after that. The request may depend on a newer image, so then nothing changes.
pub fn drop_old_images(body: &mut Object, dialect: &dyn Dialect) -> Result<(), TooLarge> {
    edit_entries(body, dialect, |entries| {
        let speaks =
            |entry: &Value| entry["role"] == "user" && !texts(&entry["content"]).is_empty();
        let last_words = entries.iter().rposition(speaks).unwrap_or_default();
        let is_a_plain_answer = |entry: &Value| {
            entry["role"] == "assistant"
                && !has(entry, dialect, |node| matches!(node, Node::Call { .. }))
        };
        let Some(answered) = entries[..last_words].iter().rposition(is_a_plain_answer) else {
            return;
        };
        if entries[answered..]
            .iter()
            .any(|entry| has(entry, dialect, |node| node == Node::Image))
        {
            return;
        }
        let mut history = Value::Array(std::mem::take(entries));
        walk(&mut history, &mut |object| {
            if dialect.node(object) == Node::Image {
                *object = dialect.text_part("[An image was here. This model cannot see it.]");
            }
        });
        entries.append(history.as_array_mut().unwrap_or(&mut Vec::new()));
    })
}

fn has(entry: &Value, dialect: &dyn Dialect, test: impl Fn(Node) -> bool) -> bool {
    let mut found = false;
    walk(&mut json!([entry]), &mut |object| {
        found |= test(dialect.node(object))
    });
    found
}

pub fn drop_inside(body: &mut Object, dialect: &dyn Dialect, field: &str) -> Result<(), TooLarge> {
    let names = dialect.fields();
    body.remove(field);
    for key in names.system.into_iter().chain([names.history, "tools"]) {
        if !body.mentions(key, field) {
            continue;
        }
        body.edit(key, |list| {
            walk(list, &mut |object| {
                object
                    .get_mut("function")
                    .and_then(Value::as_object_mut)
                    .map(|function| function.shift_remove(field));
                object
                    .as_object_mut()
                    .map(|object| object.shift_remove(field));
            });
        })?;
    }
    Ok(())
}

pub fn supply_reasoning(body: &mut Object, dialect: &dyn Dialect) -> Result<(), TooLarge> {
    edit_entries(body, dialect, |entries| {
        for message in entries
            .iter_mut()
            .filter(|entry| entry["role"] == "assistant")
        {
            if message["reasoning_content"]
                .as_str()
                .is_none_or(str::is_empty)
            {
                message["reasoning_content"] = "(not recorded)".into();
            }
        }
    })
}

pub fn skip_thought_signatures(body: &mut Object, dialect: &dyn Dialect) -> Result<(), TooLarge> {
    let skip = json!({ "google": { "thought_signature": "skip_thought_signature_validator" } });
    edit_entries(body, dialect, |entries| {
        for first_call in entries
            .iter_mut()
            .filter_map(|entry| objects(entry.get_mut("tool_calls")).next())
        {
            first_call
                .entry("extra_content")
                .or_insert_with(|| skip.clone());
        }
    })
}

pub fn developer_as_system(body: &mut Object, dialect: &dyn Dialect) -> Result<(), TooLarge> {
    edit_entries(body, dialect, |entries| {
        for message in entries
            .iter_mut()
            .filter(|entry| entry["role"] == "developer")
        {
            message["role"] = "system".into();
        }
    })
}

/// For a model that has no system role. Each message stays where it is.
pub fn system_as_user(body: &mut Object, dialect: &dyn Dialect) -> Result<(), TooLarge> {
    edit_entries(body, dialect, |entries| {
        let mut opening = None;
        for mut entry in std::mem::take(entries) {
            if entry["role"] == "system" || entry["role"] == "developer" {
                let words = as_reminder(&texts(&entry["content"]).join("\n\n"));
                entries.push(json!({ "role": "user", "content": words }));
                opening = opening.or(Some(entries.len()));
            } else if let (true, Some(Value::String(words)), Some(last)) = (
                opening == Some(entries.len()) && entry["role"] == "user",
                entry.get_mut("content"),
                entries.last_mut(),
            ) {
                // Such templates want the roles to alternate, so the first two become one.
                last["content"] = format!("{}\n\n{words}", texts(&last["content"]).concat()).into();
            } else {
                entries.push(entry);
            }
        }
    })
}
