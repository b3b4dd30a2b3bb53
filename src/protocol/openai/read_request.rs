//! A chat-completions request in, a [`Conversation`] out.

use serde_json::{Map, Value, json};

use crate::protocol::{
    Reasoning,
    conversation::{
        Conversation, MALFORMED, Output, Part, PastCall, Tool, ToolChoice, ToolResult, Turn,
        Untranslatable,
    },
    fields::{cache_mark, parts, string, strings, take},
    json::each,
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
        reasoning: Reasoning::read(
            &take(request, "reasoning_effort"),
            &take(request, "reasoning"),
            &take(request, "thinking"),
        ),
        output: match (format["type"].as_str(), &format["json_schema"]["schema"]) {
            (None | Some("text"), _) => None,
            (_, schema @ Value::Object(_)) => Some(Output::Schema(schema.clone())),
            _ => Some(Output::AnyJson),
        },
        cache_mark: request.shift_remove("cache_control"),
        ..Conversation::default()
    };
    for message in each(&take(request, "messages")) {
        let mut parts = parts(&message["content"], read_part)?;
        parts.extend(cache_mark(message).map(Part::CacheMark));
        match message["role"].as_str() {
            Some("system" | "developer") => conversation.push_system(parts)?,
            Some("user") => conversation.push_user(parts),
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
    let input = PastCall::input_of(&call["function"]["arguments"]);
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
        cache_mark: cache_mark(tool).or_else(|| cache_mark(function)),
    })
}

fn read_tool_choice(choice: &Value) -> Result<Option<ToolChoice>, Untranslatable> {
    Ok(Some(
        match (choice.as_str(), choice["function"]["name"].as_str()) {
            _ if choice.is_null() => return Ok(None),
            (Some("auto"), _) => ToolChoice::Auto,
            (Some("required" | "any"), _) => ToolChoice::Required,
            (Some("none"), _) => ToolChoice::Never,
            (_, Some(name)) => ToolChoice::Named(name.to_owned()),
            _ => return Err(Untranslatable("this kind of `tool_choice`")),
        },
    ))
}
