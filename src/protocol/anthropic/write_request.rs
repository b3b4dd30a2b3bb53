//! A [`Conversation`] in, a Messages request out.

use serde_json::{Value, json};

use super::{editing::reasoning_fields, valid_id};
use crate::protocol::{
    Reasoning, Recipient,
    conversation::{
        Conversation, Output, Part, PastCall, Tool, ToolChoice, ToolResult, Turn, Untranslatable,
    },
    fields::{JSON_INSTRUCTION, as_reminder, compact},
};

/// The protocol requires a cap. A model whose own is lower says so, and is then remembered.
const DEFAULT_MAX_TOKENS: u64 = 32_000;

pub fn write(conversation: Conversation, recipient: Recipient) -> Result<Value, Untranslatable> {
    let mut messages = Vec::new();
    for turn in conversation.turns {
        let (role, content) = write_turn(turn)?;
        if !content.is_empty() {
            messages.push(json!({ "role": role, "content": content }));
        }
    }
    let mut system = conversation.system;
    let format = match conversation.output {
        Some(Output::Schema(schema)) => Some(json!({ "type": "json_schema", "schema": schema })),
        Some(Output::AnyJson) => {
            system.push(Part::Text(JSON_INSTRUCTION.into()));
            None
        }
        None => None,
    };
    let (thinking, effort) = conversation.reasoning.map(reasoning_fields).unzip();
    let output = compact(json!({ "effort": effort.flatten(), "format": format }));
    // A model that thinks refuses to be told how to sample.
    let may_sample = conversation.reasoning <= Some(Reasoning::Off);
    let serial = conversation.one_call_at_a_time.then_some(true);
    let choice = conversation
        .tool_choice
        .or(serial.and(Some(ToolChoice::Auto)));
    let choice = choice.filter(|_| !conversation.tools.is_empty());
    let tools = conversation
        .tools
        .into_iter()
        .map(|tool| write_tool(tool, recipient));
    Ok(compact(json!({
        "system": write_parts(system)?,
        "messages": messages,
        "tools": tools.collect::<Value>(),
        "tool_choice": choice.map(|choice| tool_choice(choice, serial)),
        "max_tokens": conversation.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS),
        "temperature": conversation.temperature.filter(|_| may_sample).map(|value| value.min(1.0)),
        "top_p": conversation.top_p.filter(|_| may_sample),
        "stop_sequences": conversation.stop,
        "metadata": conversation.user.map(|user| json!({ "user_id": user })),
        "thinking": thinking,
        "output_config": Some(output).filter(|output| *output != json!({})),
        "cache_control": conversation.cache_mark,
    })))
}

fn write_tool(tool: Tool, recipient: Recipient) -> Value {
    compact(json!({
        "name": tool.name,
        "description": tool.description,
        "input_schema": tool.schema,
        "strict": tool.strict.then_some(true),
        // Otherwise each value is sent only when it is complete, and a long file is minutes of silence.
        "eager_input_streaming": recipient.streams.then_some(true),
        "cache_control": tool.cache_mark,
    }))
}

fn tool_choice(choice: ToolChoice, serial: Option<bool>) -> Value {
    let (kind, name) = match choice {
        ToolChoice::Auto => ("auto", None),
        ToolChoice::Required => ("any", None),
        ToolChoice::Named(name) => ("tool", Some(name)),
        ToolChoice::Never => return json!({ "type": "none" }),
    };
    compact(json!({ "type": kind, "name": name, "disable_parallel_tool_use": serial }))
}

fn write_turn(turn: Turn) -> Result<(&'static str, Vec<Value>), Untranslatable> {
    match turn {
        Turn::User { results, parts } => {
            let mut blocks = results
                .into_iter()
                .map(write_result)
                .collect::<Result<Vec<_>, _>>()?;
            append_parts(parts, &mut blocks)?;
            Ok(("user", blocks))
        }
        // Reasoning stays behind: without a signature it would be refused.
        Turn::Assistant {
            mut parts,
            calls,
            reasoning: _,
        } => {
            let mark = parts.pop_if(|part| matches!(part, Part::CacheMark(_)));
            let mut blocks = write_parts(parts)?;
            blocks.extend(calls.into_iter().map(|PastCall { id, name, input }| {
                json!({ "type": "tool_use", "id": valid_id(&id), "name": name, "input": input })
            }));
            append_parts(Vec::from_iter(mark), &mut blocks)?;
            Ok(("assistant", blocks))
        }
    }
}

/// A mark inside a result is refused, so it goes on the result itself.
fn write_result(
    ToolResult {
        id,
        mut parts,
        failed,
    }: ToolResult,
) -> Result<Value, Untranslatable> {
    let mark = parts
        .extract_if(.., |part| matches!(part, Part::CacheMark(_)))
        .last();
    let mut block = vec![compact(json!({
        "type": "tool_result",
        "tool_use_id": valid_id(&id),
        "content": write_parts(parts)?,
        "is_error": failed.then_some(true),
    }))];
    append_parts(Vec::from_iter(mark), &mut block)?;
    Ok(block.swap_remove(0))
}

fn write_parts(parts: Vec<Part>) -> Result<Vec<Value>, Untranslatable> {
    let mut blocks = Vec::new();
    append_parts(parts, &mut blocks)?;
    Ok(blocks)
}

fn append_parts(parts: Vec<Part>, blocks: &mut Vec<Value>) -> Result<(), Untranslatable> {
    for part in parts {
        match part {
            Part::Text(text) if text.trim().is_empty() => {}
            Part::Text(text) => blocks.push(json!({ "type": "text", "text": text })),
            // Only the newest models take a system message here.
            Part::SystemNote(text) => {
                blocks.push(json!({ "type": "text", "text": as_reminder(&text) }))
            }
            Part::Image(url) => blocks.push(json!({ "type": "image", "source": source(&url)? })),
            Part::Pdf(url) => blocks.push(json!({ "type": "document", "source": source(&url)? })),
            Part::CacheMark(mark) => {
                if let Some(last) = blocks.last_mut() {
                    last["cache_control"] = mark;
                }
            }
        }
    }
    Ok(())
}

fn source(url: &str) -> Result<Value, Untranslatable> {
    let Some(inline) = url.strip_prefix("data:") else {
        return Ok(json!({ "type": "url", "url": url }));
    };
    let (media_type, data) = inline
        .split_once(";base64,")
        .ok_or(Untranslatable("a data URL that is not base64"))?;
    Ok(json!({ "type": "base64", "media_type": media_type, "data": data }))
}
