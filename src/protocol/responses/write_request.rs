//! A [`Conversation`] in, a Responses request out.

use serde_json::{Value, json};

use crate::protocol::{
    conversation::{
        Conversation, Output, Part, PastCall, Tool, ToolChoice, ToolResult, Turn, Untranslatable,
    },
    fields::{compact, only_text},
    openai::LONGEST_USER_ID,
};

/// OpenAI refuses a lower cap.
const LEAST_OUTPUT_TOKENS: u64 = 16;

pub fn write(conversation: Conversation) -> Result<Value, Untranslatable> {
    let instructions = only_text(conversation.system)?.join("\n\n");
    let mut input = Vec::new();
    for turn in conversation.turns {
        match turn {
            Turn::User { results, parts } => {
                input.extend(results.into_iter().map(result));
                input.extend(user_messages(parts));
            }
            Turn::Assistant { parts, calls, .. } => {
                let text = only_text(parts)?.concat();
                input.extend((!text.is_empty()).then(|| message("assistant", &text)));
                input.extend(calls.into_iter().map(call));
            }
        }
    }
    let has_tools = !conversation.tools.is_empty();
    Ok(compact(json!({
        "instructions": Some(instructions).filter(|text| !text.is_empty()),
        "input": input,
        "tools": conversation.tools.into_iter().map(tool).collect::<Value>(),
        "tool_choice": conversation.tool_choice.filter(|_| has_tools).map(tool_choice),
        "parallel_tool_calls": (has_tools && conversation.one_call_at_a_time).then_some(false),
        "max_output_tokens": conversation.max_tokens.map(|cap| cap.max(LEAST_OUTPUT_TOKENS)),
        "temperature": conversation.temperature,
        "top_p": conversation.top_p,
        "user": conversation.user.filter(|user| user.len() <= LONGEST_USER_ID),
        "reasoning": conversation.reasoning.map(|level| json!({ "effort": level.name() })),
        "text": conversation.output.map(|output| json!({ "format": format(output) })),
        // The other protocols leave nothing at the provider, and this one would by default.
        "store": false,
        "include": has_tools.then_some(["reasoning.encrypted_content"]),
    })))
}

pub fn message(role: &str, text: &str) -> Value {
    let kind = if role == "assistant" {
        "output_text"
    } else {
        "input_text"
    };
    json!({ "type": "message", "role": role, "content": [{ "type": kind, "text": text }] })
}

/// A system note stays in its place, between the user's parts.
fn user_messages(parts: Vec<Part>) -> Vec<Value> {
    let is_a_note = |part: &Part| matches!(part, Part::SystemNote(_));
    let runs = parts.chunk_by(|one, next| is_a_note(one) == is_a_note(next));
    runs.filter_map(|run| {
        let role = if run.iter().any(is_a_note) {
            "developer"
        } else {
            "user"
        };
        let content: Vec<_> = run.iter().filter_map(part).collect();
        (!content.is_empty())
            .then(|| json!({ "type": "message", "role": role, "content": content }))
    })
    .collect()
}

fn part(part: &Part) -> Option<Value> {
    Some(match part {
        Part::Text(text) | Part::SystemNote(text) => json!({ "type": "input_text", "text": text }),
        Part::Image(url) => json!({ "type": "input_image", "image_url": url, "detail": "auto" }),
        Part::Pdf(url) => {
            json!({ "type": "input_file", "filename": "document.pdf", "file_data": url })
        }
        Part::CacheMark(_) => return None,
    })
}

fn call(PastCall { id, name, input }: PastCall) -> Value {
    json!({ "type": "function_call", "call_id": id, "name": name, "arguments": input.to_string() })
}

fn result(
    ToolResult {
        id,
        mut parts,
        failed,
    }: ToolResult,
) -> Value {
    if failed {
        parts.insert(0, Part::Text("Error:".into()));
    }
    let output: Value = if parts.iter().any(Part::is_a_file) {
        parts.iter().filter_map(part).collect()
    } else {
        only_text(parts).unwrap_or_default().join("\n\n").into()
    };
    json!({ "type": "function_call_output", "call_id": id, "output": output })
}

fn tool(tool: Tool) -> Value {
    compact(json!({
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.schema,
        // Here a tool is strict unless it says otherwise, which would make every argument required.
        "strict": tool.strict,
    }))
}

fn tool_choice(choice: ToolChoice) -> Value {
    match choice {
        ToolChoice::Auto => json!("auto"),
        ToolChoice::Required => json!("required"),
        ToolChoice::Never => json!("none"),
        ToolChoice::Named(name) => json!({ "type": "function", "name": name }),
    }
}

fn format(output: Output) -> Value {
    match output {
        Output::AnyJson => json!({ "type": "json_object" }),
        Output::Schema(schema) => {
            json!({ "type": "json_schema", "name": "answer", "schema": schema, "strict": false })
        }
    }
}
