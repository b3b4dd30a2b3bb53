//! A Messages request, to and from a [`Conversation`].

use serde_json::{Map, Value, json};

use super::valid_id;
use crate::protocol::{
    conversation::{
        Conversation, MALFORMED, Part, PastCall, Tool, ToolChoice, ToolResult, Turn,
        Untranslatable, compact, only_text, parts, string, strings, take,
    },
    json::each,
};

/// The protocol requires a cap. A model whose own is lower says so, and is then remembered.
const DEFAULT_MAX_TOKENS: u64 = 32_000;

pub fn read(request: &mut Map<String, Value>) -> Result<Conversation, Untranslatable> {
    if each(&take(request, "mcp_servers")).next().is_some() || request.contains_key("container") {
        return Err(Untranslatable("tools that run at the provider"));
    }
    let choice = take(request, "tool_choice");
    let output = take(request, "output_config");
    let by_budget = request
        .get("thinking")
        .and_then(|thinking| thinking["budget_tokens"].as_u64())
        .map(|budget| match budget {
            ..4_000 => "low",
            4_000..16_000 => "medium",
            _ => "high",
        });
    let older_format = take(request, "output_format");
    let mut conversation = Conversation {
        system: only_text(parts(&take(request, "system"), read_part)?)?,
        tools: each(&take(request, "tools"))
            .map(read_tool)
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
        effort: output["effort"].as_str().or(by_budget).map(String::from),
        output_schema: output["format"]
            .get("schema")
            .or(older_format.get("schema"))
            .cloned(),
        turns: Vec::new(),
    };
    for message in each(&take(request, "messages")) {
        let mut results = Vec::new();
        let mut calls = Vec::new();
        let mut reasoning = String::new();
        let parts = parts(&message["content"], |block| {
            match block["type"].as_str() {
                Some("tool_result") => results.push(ToolResult {
                    id: string(&block["tool_use_id"])?,
                    parts: parts(&block["content"], read_part)?,
                    failed: block["is_error"] == true,
                }),
                Some("tool_use") => {
                    let id = string(&block["id"])?;
                    let name = string(&block["name"])?;
                    calls.push(PastCall {
                        id,
                        name,
                        input: block["input"].clone(),
                    });
                }
                Some("thinking" | "redacted_thinking") => {
                    reasoning.extend(block["thinking"].as_str())
                }
                _ => return read_part(block),
            }
            Ok(None)
        })?;
        match message["role"].as_str() {
            Some("user") if calls.is_empty() => conversation.push(Turn::User { results, parts }),
            Some("assistant") if results.is_empty() => conversation.push(Turn::Assistant {
                reasoning,
                parts,
                calls,
            }),
            Some("system") => conversation.system.extend(only_text(parts)?),
            _ => return Err(MALFORMED),
        }
    }
    Ok(conversation)
}

fn read_part(block: &Value) -> Result<Option<Part>, Untranslatable> {
    let source = &block["source"];
    let data_url = || {
        Ok(format!(
            "data:{};base64,{}",
            string(&source["media_type"])?,
            string(&source["data"])?
        ))
    };
    Ok(Some(
        match (block["type"].as_str(), source["type"].as_str()) {
            (Some("text"), _) => Part::Text(string(&block["text"])?),
            (Some("image"), Some("base64")) => Part::Image(data_url()?),
            (Some("image"), Some("url")) => Part::Image(string(&source["url"])?),
            (Some("document"), Some("base64")) => Part::Pdf(data_url()?),
            (Some("document"), Some("text")) => {
                let about = ["title", "context"]
                    .into_iter()
                    .filter_map(|key| string(&block[key]).ok());
                Part::Text(
                    about
                        .chain([string(&source["data"])?])
                        .collect::<Vec<_>>()
                        .join("\n\n"),
                )
            }
            _ => {
                return Err(Untranslatable(
                    "a server tool's result, an uploaded file or another kind of block",
                ));
            }
        },
    ))
}

fn read_tool(tool: &Value) -> Result<Tool, Untranslatable> {
    Ok(Tool {
        schema: tool
            .get("input_schema")
            .ok_or(Untranslatable(
                "a server tool; the model's `drop_tools` can leave it out",
            ))?
            .clone(),
        name: string(&tool["name"])?,
        description: string(&tool["description"]).ok(),
        strict: tool["strict"] == true,
    })
}

pub fn write(conversation: Conversation) -> Result<Value, Untranslatable> {
    let mut messages = Vec::new();
    for turn in conversation.turns {
        let (role, content) = write_turn(turn)?;
        if !content.is_empty() {
            messages.push(json!({ "role": role, "content": content }));
        }
    }
    let tool = |Tool {
                    name,
                    description,
                    schema,
                    strict,
                }| {
        compact(
            json!({ "name": name, "description": description, "input_schema": schema, "strict": strict.then_some(true) }),
        )
    };
    let serial = conversation.one_call_at_a_time.then_some(true);
    let choice = conversation
        .tool_choice
        .or(serial.and(Some(ToolChoice::Auto)))
        .map(|choice| match choice {
            ToolChoice::Auto => json!({ "type": "auto", "disable_parallel_tool_use": serial }),
            ToolChoice::Required => json!({ "type": "any", "disable_parallel_tool_use": serial }),
            ToolChoice::Named(name) => {
                json!({ "type": "tool", "name": name, "disable_parallel_tool_use": serial })
            }
            ToolChoice::Never => json!({ "type": "none" }),
        });
    let output = compact(json!({
        "effort": conversation.effort.as_deref().map(|effort| if ["none", "minimal"].contains(&effort) { "low" } else { effort }),
        "format": conversation.output_schema.map(|schema| json!({ "type": "json_schema", "schema": schema })),
    }));
    Ok(compact(json!({
        "system": write_parts(conversation.system.into_iter().map(Part::Text).collect())?,
        "messages": messages,
        "tool_choice": choice.filter(|_| !conversation.tools.is_empty()).map(compact),
        "tools": conversation.tools.into_iter().map(tool).collect::<Value>(),
        "max_tokens": conversation.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS),
        "temperature": conversation.temperature.map(|temperature| temperature.min(1.0)),
        "top_p": conversation.top_p,
        "stop_sequences": conversation.stop,
        "metadata": conversation.user.map(|user| json!({ "user_id": user })),
        "output_config": Some(output).filter(|output| *output != json!({})),
    })))
}

fn write_turn(turn: Turn) -> Result<(&'static str, Vec<Value>), Untranslatable> {
    match turn {
        Turn::User { results, parts } => {
            let result = |ToolResult { id, parts, failed }| {
                let id = valid_id(&id);
                let content = write_parts(parts)?;
                let failed = failed.then_some(true);
                Ok(compact(
                    json!({ "type": "tool_result", "tool_use_id": id, "content": content, "is_error": failed }),
                ))
            };
            let mut blocks = results
                .into_iter()
                .map(result)
                .collect::<Result<Vec<_>, _>>()?;
            blocks.extend(write_parts(parts)?);
            Ok(("user", blocks))
        }
        // Reasoning stays behind: without a signature it would be refused.
        Turn::Assistant {
            parts,
            calls,
            reasoning: _,
        } => {
            let call = |PastCall { id, name, input }| json!({ "type": "tool_use", "id": valid_id(&id), "name": name, "input": input });
            Ok((
                "assistant",
                write_parts(parts)?
                    .into_iter()
                    .chain(calls.into_iter().map(call))
                    .collect(),
            ))
        }
    }
}

fn write_parts(mut parts: Vec<Part>) -> Result<Vec<Value>, Untranslatable> {
    let source = |url: &str| match url
        .strip_prefix("data:")
        .map(|rest| rest.split_once(";base64,"))
    {
        None => Ok(json!({ "type": "url", "url": url })),
        Some(Some((media_type, data))) => {
            Ok(json!({ "type": "base64", "media_type": media_type, "data": data }))
        }
        Some(None) => Err(Untranslatable("a data URL that is not base64")),
    };
    let write = |part| match part {
        Part::Text(text) => Ok(json!({ "type": "text", "text": text })),
        Part::Image(url) => Ok(json!({ "type": "image", "source": source(&url)? })),
        Part::Pdf(url) => Ok(json!({ "type": "document", "source": source(&url)? })),
    };
    parts.retain(|part| !matches!(part, Part::Text(text) if text.trim().is_empty()));
    parts.into_iter().map(write).collect()
}
