//! A [`Conversation`] in, a chat-completions request out.

use serde_json::{Value, json};

use super::LONGEST_USER_ID;
use crate::protocol::{
    Reasoning, Recipient,
    conversation::{
        Conversation, Output, Part, PastCall, Tool, ToolChoice, ToolResult, Turn, Untranslatable,
    },
    fields::{compact, only_text},
};

pub fn write(conversation: Conversation, recipient: Recipient) -> Result<Value, Untranslatable> {
    let mut messages = Messages {
        written: Vec::new(),
        keeps_parts: recipient.takes_cache_marks,
    };
    if !conversation.system.is_empty() {
        let content = messages.text_content(conversation.system, "\n\n")?;
        messages
            .written
            .push(json!({ "role": "system", "content": content }));
    }
    for turn in conversation.turns {
        match turn {
            Turn::User { results, parts } => messages.user(results, parts)?,
            Turn::Assistant {
                reasoning,
                parts,
                calls,
            } => messages.assistant(reasoning, parts, calls)?,
        }
    }
    let has_tools = !conversation.tools.is_empty();
    // DeepSeek thinks at any effort, and has a switch of its own.
    let needs_the_switch = conversation.reasoning == Some(Reasoning::Off)
        && recipient.model_id.to_lowercase().contains("deepseek");
    Ok(compact(json!({
        "messages": messages.written,
        "tools": conversation.tools.into_iter().map(tool).collect::<Value>(),
        "tool_choice": conversation.tool_choice.filter(|_| has_tools).map(tool_choice),
        "parallel_tool_calls": (has_tools && conversation.one_call_at_a_time).then_some(false),
        "max_tokens": conversation.max_tokens,
        "temperature": conversation.temperature,
        "top_p": conversation.top_p,
        "stop": conversation.stop,
        "user": conversation.user.filter(|user| user.len() <= LONGEST_USER_ID),
        "reasoning_effort": conversation.reasoning.filter(|_| !needs_the_switch).map(Reasoning::name),
        "thinking": needs_the_switch.then(|| json!({ "type": "disabled" })),
        "response_format": conversation.output.map(response_format),
        "cache_control": conversation.cache_mark,
    })))
}

fn tool(tool: Tool) -> Value {
    let function = compact(json!({
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.schema,
        "strict": tool.strict.then_some(true),
    }));
    compact(json!({ "type": "function", "function": function, "cache_control": tool.cache_mark }))
}

fn tool_choice(choice: ToolChoice) -> Value {
    match choice {
        ToolChoice::Auto => json!("auto"),
        ToolChoice::Required => json!("required"),
        ToolChoice::Never => json!("none"),
        ToolChoice::Named(name) => json!({ "type": "function", "function": { "name": name } }),
    }
}

fn response_format(output: Output) -> Value {
    match output {
        Output::AnyJson => json!({ "type": "json_object" }),
        Output::Schema(schema) => {
            json!({ "type": "json_schema", "json_schema": { "name": "answer", "schema": schema } })
        }
    }
}

struct Messages {
    written: Vec<Value>,
    /// Only a part can carry a cache mark. As the marks move on, the parts must stay as they were.
    keeps_parts: bool,
}

impl Messages {
    fn user(&mut self, results: Vec<ToolResult>, parts: Vec<Part>) -> Result<(), Untranslatable> {
        // A tool message holds only text, so its images follow in a user message.
        let mut following = Vec::new();
        for ToolResult { id, parts, failed } in results {
            let (files, mut text): (Vec<_>, Vec<_>) = parts.into_iter().partition(Part::is_a_file);
            match text.first_mut() {
                Some(Part::Text(first)) if failed => first.insert_str(0, "Error: "),
                _ if failed => text.insert(0, Part::Text("Error".into())),
                _ => {}
            }
            let content = self.text_content(text, "\n\n")?;
            self.written
                .push(json!({ "role": "tool", "tool_call_id": id, "content": content }));
            following.extend(files);
        }
        following.extend(parts);
        let is_a_note = |part: &Part| matches!(part, Part::SystemNote(_));
        let mut parts = following.into_iter().peekable();
        while let Some(first) = parts.next() {
            let is_system = is_a_note(&first);
            let mut run = vec![first];
            let belongs =
                |part: &Part| matches!(part, Part::CacheMark(_)) || is_a_note(part) == is_system;
            run.extend(std::iter::from_fn(|| parts.next_if(belongs)));
            let (role, content) = match &run[..] {
                [Part::CacheMark(_)] => continue,
                _ if is_system => ("system", self.text_content(run, "\n\n")?),
                [Part::Text(_)] => ("user", self.text_content(run, "")?),
                _ => ("user", write_parts(run).into()),
            };
            self.written
                .push(json!({ "role": role, "content": content }));
        }
        Ok(())
    }

    fn assistant(
        &mut self,
        reasoning: String,
        parts: Vec<Part>,
        calls: Vec<PastCall>,
    ) -> Result<(), Untranslatable> {
        let content = self.text_content(parts, "")?;
        let content = Some(content).filter(|content| calls.is_empty() || content != "");
        // Providers want reasoning back only where it led to a tool call.
        let reasoning = Some(reasoning).filter(|text| !text.is_empty() && !calls.is_empty());
        let call = |PastCall { id, name, input }| {
            let function = json!({ "name": name, "arguments": input.to_string() });
            json!({ "id": id, "type": "function", "function": function })
        };
        let mut message = compact(json!({
            "role": "assistant",
            "reasoning_content": reasoning,
            "tool_calls": calls.into_iter().map(call).collect::<Value>(),
        }));
        message["content"] = content.into();
        self.written.push(message);
        Ok(())
    }

    fn text_content(&self, parts: Vec<Part>, separator: &str) -> Result<Value, Untranslatable> {
        if !self.keeps_parts || parts.iter().any(Part::is_a_file) {
            return Ok(only_text(parts)?.join(separator).into());
        }
        let written = write_parts(parts);
        Ok(if written.is_empty() {
            "".into()
        } else {
            written.into()
        })
    }
}

fn write_parts(parts: Vec<Part>) -> Vec<Value> {
    let mut written: Vec<Value> = Vec::new();
    for part in parts {
        match part {
            Part::Text(text) | Part::SystemNote(text) => {
                written.push(json!({ "type": "text", "text": text }))
            }
            Part::Image(url) => {
                written.push(json!({ "type": "image_url", "image_url": { "url": url } }))
            }
            Part::Pdf(url) => {
                written.push(json!({ "type": "file", "file": { "filename": "document.pdf", "file_data": url } }));
            }
            Part::CacheMark(mark) => {
                if let Some(last) = written.last_mut() {
                    last["cache_control"] = mark;
                }
            }
        }
    }
    written
}
