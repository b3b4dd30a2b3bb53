//! A Messages request in, a [`Conversation`] out.

use serde_json::{Map, Value};

use super::plain_blocks;
use crate::protocol::{
    Reasoning,
    conversation::{
        Conversation, MALFORMED, Output, Part, PastCall, Tool, ToolChoice, ToolResult, Turn,
        Untranslatable,
    },
    fields::{cache_mark, only_text, parts, string, strings, take},
    json::each,
};

pub fn read(request: &mut Map<String, Value>) -> Result<Conversation, Untranslatable> {
    if each(&take(request, "mcp_servers")).next().is_some() || request.contains_key("container") {
        return Err(Untranslatable("tools that run at the provider"));
    }
    let choice = take(request, "tool_choice");
    let output = take(request, "output_config");
    let older_format = take(request, "output_format");
    let schema = output["format"]
        .get("schema")
        .or(older_format.get("schema"));
    let tools = take(request, "tools");
    let (hosted, own): (Vec<_>, Vec<_>) =
        each(&tools).partition(|tool| plain_blocks::is_hosted(tool));
    let mut conversation = Conversation {
        tools: own.into_iter().map(read_tool).collect::<Result<_, _>>()?,
        hosted_tools: hosted
            .into_iter()
            .map(|tool| string(&tool["name"]))
            .collect::<Result<_, _>>()?,
        tool_choice: match choice["type"].as_str() {
            None => None,
            Some("any") => Some(ToolChoice::Required),
            Some("none") => Some(ToolChoice::Never),
            Some("tool") => Some(ToolChoice::Named(string(&choice["name"])?)),
            Some(_) => Some(ToolChoice::Auto),
        },
        one_call_at_a_time: choice["disable_parallel_tool_use"] == true,
        max_tokens: take(request, "max_tokens").as_u64(),
        temperature: take(request, "temperature").as_f64(),
        top_p: take(request, "top_p").as_f64(),
        stop: strings(&take(request, "stop_sequences")),
        user: string(&take(request, "metadata")["user_id"]).ok(),
        reasoning: Reasoning::read(&output["effort"], &Value::Null, &take(request, "thinking")),
        output: schema.cloned().map(Output::Schema),
        cache_mark: request.shift_remove("cache_control"),
        ..Conversation::default()
    };
    conversation.push_system(parts(&take(request, "system"), read_part)?)?;
    let Value::Array(mut messages) = take(request, "messages") else {
        return Err(MALFORMED);
    };
    plain_blocks::apply_compaction(&mut messages);
    for message in &messages {
        read_message(message, &mut conversation)?;
    }
    Ok(conversation)
}

fn read_message(message: &Value, conversation: &mut Conversation) -> Result<(), Untranslatable> {
    let mut results = Vec::new();
    let mut calls = Vec::new();
    let mut reasoning = String::new();
    let mut mark_on_a_call = None;
    let mut content = parts(&message["content"], |block| {
        match block["type"].as_str() {
            Some("tool_result") => {
                let mut parts = parts(&block["content"], read_part)?;
                parts.extend(cache_mark(block).map(Part::CacheMark));
                let id = string(&block["tool_use_id"])?;
                results.push(ToolResult {
                    id,
                    parts,
                    failed: block["is_error"] == true,
                });
            }
            Some("tool_use") => {
                mark_on_a_call = cache_mark(block).or(mark_on_a_call.take());
                calls.push(PastCall {
                    id: string(&block["id"])?,
                    name: string(&block["name"])?,
                    input: PastCall::input_of(&block["input"]),
                });
            }
            Some("thinking" | "redacted_thinking") => reasoning.extend(block["thinking"].as_str()),
            // A summary that failed, and so stands for nothing.
            Some("compaction")
                if block["content"].is_null() && block["encrypted_content"].is_null() => {}
            _ => return read_part(block),
        }
        Ok(None)
    })?;
    content.extend(mark_on_a_call.map(Part::CacheMark));
    match message["role"].as_str() {
        Some("user") if calls.is_empty() => conversation.push(Turn::User {
            results,
            parts: content,
        }),
        Some("assistant") if results.is_empty() => conversation.push(Turn::Assistant {
            reasoning,
            parts: content,
            calls,
        }),
        Some("system") => conversation.push_system(content)?,
        _ => return Err(MALFORMED),
    }
    Ok(())
}

fn read_part(block: &Value) -> Result<Option<Part>, Untranslatable> {
    let source = &block["source"];
    let data_url = || {
        let media_type = string(&source["media_type"])?;
        Ok(format!(
            "data:{media_type};base64,{}",
            string(&source["data"])?
        ))
    };
    let titled = |texts: Vec<String>| {
        let about = ["title", "context"]
            .into_iter()
            .filter_map(|key| string(&block[key]).ok());
        Part::Text(about.chain(texts).collect::<Vec<_>>().join("\n\n"))
    };
    Ok(Some(
        match (block["type"].as_str(), source["type"].as_str()) {
            (Some("text"), _) => Part::Text(string(&block["text"])?),
            (Some("image"), Some("base64")) => Part::Image(data_url()?),
            (Some("image"), Some("url")) => Part::Image(string(&source["url"])?),
            (Some("document"), Some("base64")) => Part::Pdf(data_url()?),
            (Some("document"), Some("text")) => titled(vec![string(&source["data"])?]),
            (Some("document"), Some("content")) => {
                titled(only_text(parts(&source["content"], read_part)?)?)
            }
            _ => {
                let text = plain_blocks::as_text(block);
                Part::Text(text.ok_or(Untranslatable("an uploaded file or another kind of block"))?)
            }
        },
    ))
}

fn read_tool(tool: &Value) -> Result<Tool, Untranslatable> {
    let without_schema =
        Untranslatable("a tool with no schema; the model's `drop_tools` can leave it out");
    Ok(Tool {
        schema: tool.get("input_schema").ok_or(without_schema)?.clone(),
        name: string(&tool["name"])?,
        description: string(&tool["description"]).ok(),
        strict: tool["strict"] == true,
        cache_mark: cache_mark(tool),
    })
}
