//! A chat-completions request, to and from a [`Conversation`].

use serde_json::{Map, Value, json};

use crate::protocol::{
    conversation::{
        Conversation, MALFORMED, Part, PastCall, Tool, ToolChoice, ToolResult, Turn,
        Untranslatable, compact, only_text, parts, string, strings, take,
    },
    json::{self, each},
};

/// Fields that ask for something which the answer would lack without them.
const IRREPLACEABLE: [(&str, &str); 6] = [
    ("logprobs", "`logprobs`"),
    ("logit_bias", "`logit_bias`"),
    ("audio", "audio output"),
    ("functions", "the older `functions` field"),
    ("web_search_options", "web search"),
    ("plugins", "provider plugins"),
];

pub fn read(request: &mut Map<String, Value>) -> Result<Conversation, Untranslatable> {
    for (key, what) in IRREPLACEABLE {
        if ![Value::Null, false.into(), json!({}), json!([])].contains(&take(request, key)) {
            return Err(Untranslatable(what));
        }
    }
    if take(request, "n").as_u64() > Some(1) {
        return Err(Untranslatable("several choices"));
    }
    let format = take(request, "response_format");
    let caps = ["max_completion_tokens", "max_tokens"].map(|key| take(request, key).as_u64());
    let mut conversation = Conversation {
        tools: each(&take(request, "tools"))
            .map(read_tool)
            .collect::<Result<_, _>>()?,
        tool_choice: read_tool_choice(&take(request, "tool_choice"))?,
        one_call_at_a_time: take(request, "parallel_tool_calls") == false,
        max_tokens: caps[0].or(caps[1]),
        temperature: take(request, "temperature").as_f64(),
        top_p: take(request, "top_p").as_f64(),
        stop: strings(&take(request, "stop")),
        user: string(&take(request, "user")).ok(),
        effort: string(&take(request, "reasoning_effort")).ok(),
        output_schema: match (format["type"].as_str(), &format["json_schema"]["schema"]) {
            (None | Some("text"), _) => None,
            (_, schema @ Value::Object(_)) => Some(schema.clone()),
            _ => return Err(Untranslatable("JSON mode without a schema")),
        },
        ..Conversation::default()
    };
    for message in each(&take(request, "messages")) {
        let parts = parts(&message["content"], read_part)?;
        match message["role"].as_str() {
            Some("system" | "developer") => conversation.system.extend(only_text(parts)?),
            Some("user") => conversation.push(Turn::User {
                results: Vec::new(),
                parts,
            }),
            Some("tool") => {
                let result = ToolResult {
                    id: string(&message["tool_call_id"])?,
                    parts,
                    failed: false,
                };
                conversation.push(Turn::User {
                    results: vec![result],
                    parts: Vec::new(),
                });
            }
            Some("assistant") if message["function_call"].is_null() => {
                let calls = each(&message["tool_calls"])
                    .map(read_call)
                    .collect::<Result<_, _>>()?;
                let reasoning = string(&message["reasoning_content"]).unwrap_or_default();
                conversation.push(Turn::Assistant {
                    reasoning,
                    parts,
                    calls,
                });
            }
            _ => return Err(MALFORMED),
        }
    }
    Ok(conversation)
}

fn read_part(part: &Value) -> Result<Option<Part>, Untranslatable> {
    let pdf = part["file"]["file_data"]
        .as_str()
        .filter(|url| url.starts_with("data:application/pdf;"));
    Ok(Some(match (part["type"].as_str(), pdf) {
        (Some(kind @ ("text" | "refusal")), _) => Part::Text(string(&part[kind])?),
        (Some("image_url"), _) => {
            Part::Image(string(&part["image_url"]["url"]).or(string(&part["image_url"]))?)
        }
        (Some("file"), Some(url)) => Part::Pdf(url.to_owned()),
        _ => {
            return Err(Untranslatable(
                "audio, an uploaded file or another kind of content",
            ));
        }
    }))
}

fn read_call(call: &Value) -> Result<PastCall, Untranslatable> {
    let input = match &call["function"]["arguments"] {
        Value::String(text) if text.trim().is_empty() => json!({}),
        Value::String(text) => json::decode(text.as_bytes()).unwrap_or_default(),
        other => other.clone(),
    };
    if !input.is_object() {
        return Err(Untranslatable(
            "a past tool call whose arguments are not a JSON object",
        ));
    }
    Ok(PastCall {
        id: string(&call["id"])?,
        name: string(&call["function"]["name"])?,
        input,
    })
}

fn read_tool(tool: &Value) -> Result<Tool, Untranslatable> {
    let function = tool
        .get("function")
        .ok_or(Untranslatable("a tool that is not a function"))?;
    let mut schema = function["parameters"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    schema.entry("type").or_insert("object".into());
    let name = string(&function["name"])?;
    let description = string(&function["description"]).ok();
    Ok(Tool {
        name,
        description,
        schema: schema.into(),
        strict: function["strict"] == true,
    })
}

fn read_tool_choice(choice: &Value) -> Result<Option<ToolChoice>, Untranslatable> {
    Ok(Some(
        match (choice.as_str(), choice["function"]["name"].as_str()) {
            _ if choice.is_null() => return Ok(None),
            (Some("auto"), _) => ToolChoice::Auto,
            (Some("required"), _) => ToolChoice::Required,
            (Some("none"), _) => ToolChoice::Never,
            (_, Some(name)) => ToolChoice::Named(name.to_owned()),
            _ => return Err(Untranslatable("this kind of `tool_choice`")),
        },
    ))
}

pub fn write(conversation: Conversation) -> Result<Value, Untranslatable> {
    let mut messages = Vec::new();
    if !conversation.system.is_empty() {
        messages.push(json!({ "role": "system", "content": conversation.system.join("\n\n") }));
    }
    for turn in conversation.turns {
        write_turn(turn, &mut messages)?;
    }
    let tool = |Tool {
                    name,
                    description,
                    schema,
                    strict,
                }| {
        let strict = strict.then_some(true);
        let function = json!({ "name": name, "description": description, "parameters": schema, "strict": strict });
        json!({ "type": "function", "function": compact(function) })
    };
    let has_tools = !conversation.tools.is_empty();
    let tool_choice = conversation
        .tool_choice
        .filter(|_| has_tools)
        .map(|choice| match choice {
            ToolChoice::Auto => json!("auto"),
            ToolChoice::Required => json!("required"),
            ToolChoice::Never => json!("none"),
            ToolChoice::Named(name) => json!({ "type": "function", "function": { "name": name } }),
        });
    let format = |schema| json!({ "type": "json_schema", "json_schema": { "name": "answer", "schema": schema } });
    Ok(compact(json!({
        "messages": messages,
        "tools": conversation.tools.into_iter().map(tool).collect::<Value>(),
        "tool_choice": tool_choice,
        "parallel_tool_calls": (has_tools && conversation.one_call_at_a_time).then_some(false),
        "max_tokens": conversation.max_tokens,
        "temperature": conversation.temperature,
        "top_p": conversation.top_p,
        "stop": conversation.stop,
        // OpenAI refuses a longer one, and Claude Code's is longer.
        "user": conversation.user.filter(|user| user.len() <= 64),
        "reasoning_effort": conversation.effort.map(|effort| if effort == "max" { "xhigh".into() } else { effort }),
        "response_format": conversation.output_schema.map(format),
    })))
}

fn write_turn(turn: Turn, messages: &mut Vec<Value>) -> Result<(), Untranslatable> {
    match turn {
        Turn::User { results, parts } => {
            // A tool message holds only text, so its images follow in a user message.
            let mut following = Vec::new();
            for ToolResult { id, parts, failed } in results {
                let (text, files): (Vec<_>, Vec<_>) = parts
                    .into_iter()
                    .partition(|part| matches!(part, Part::Text(_)));
                let content = format!(
                    "{}{}",
                    if failed { "Error: " } else { "" },
                    only_text(text)?.join("\n\n")
                );
                messages.push(json!({ "role": "tool", "tool_call_id": id, "content": content }));
                following.extend(files);
            }
            following.extend(parts);
            if !following.is_empty() {
                messages.push(json!({ "role": "user", "content": write_parts(following) }));
            }
        }
        Turn::Assistant {
            reasoning,
            parts,
            calls,
        } => {
            let text = only_text(parts)?.concat();
            let call = |PastCall { id, name, input }| json!({ "id": id, "type": "function", "function": { "name": name, "arguments": input.to_string() } });
            // Providers want reasoning back only where it led to a tool call.
            let reasoning = Some(reasoning).filter(|text| !text.is_empty() && !calls.is_empty());
            let content = (calls.is_empty() || !text.is_empty()).then_some(text);
            let calls: Value = calls.into_iter().map(call).collect();
            let mut message = compact(
                json!({ "role": "assistant", "reasoning_content": reasoning, "tool_calls": calls }),
            );
            message["content"] = content.into();
            messages.push(message);
        }
    }
    Ok(())
}

fn write_parts(parts: Vec<Part>) -> Value {
    if let [Part::Text(text)] = &parts[..] {
        return text.as_str().into();
    }
    let write = |part| match part {
        Part::Text(text) => json!({ "type": "text", "text": text }),
        Part::Image(url) => json!({ "type": "image_url", "image_url": { "url": url } }),
        Part::Pdf(url) => {
            json!({ "type": "file", "file": { "filename": "document.pdf", "file_data": url } })
        }
    };
    parts.into_iter().map(write).collect()
}
