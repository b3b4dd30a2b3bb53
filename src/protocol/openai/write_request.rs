//! Writes a translated request in the chat-completions protocol.
//!
//! One neutral turn may become several messages here: one for each tool result, and one for each run
//! of user parts or system notes.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};

use super::LONGEST_USER_ID;
use crate::{
    json::{List, Object, Raw},
    protocol::{
        Reasoning, Recipient, RequestWriter, Untranslatable,
        content::{Blocks, CACHE_MARK, Marked, joined_text},
        conversation::{Options, Output, Part, PastCall, Tool, ToolChoice, ToolResult, Turn},
        fields::{assemble, compact},
    },
};

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum Message<'a> {
    System {
        content: Content<'a>,
    },
    User {
        content: Content<'a>,
    },
    Assistant {
        #[serde(skip_serializing_if = "str::is_empty")]
        reasoning_content: &'a str,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<Value>,
        content: Option<Content<'a>>,
    },
    Tool {
        tool_call_id: Cow<'a, str>,
        content: Content<'a>,
    },
}

#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Text(String),
    Blocks(Blocks<'a, Block<'a>>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block<'a> {
    Text { text: Cow<'a, str> },
    ImageUrl { image_url: Image<'a> },
    File { file: File<'a> },
}

#[derive(Serialize)]
struct Image<'a> {
    url: Cow<'a, str>,
}

#[derive(Serialize)]
struct File<'a> {
    filename: &'static str,
    file_data: Cow<'a, str>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct FunctionTool<'a> {
    function: Function<'a>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<&'a str>,
    parameters: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    strict: Option<bool>,
}

pub struct Writer {
    messages: List,
    recipient: Recipient,
}

impl RequestWriter for Writer {
    fn system(&mut self, parts: Vec<Part>) -> Result<(), Untranslatable> {
        if !parts.is_empty() {
            let content = self.text_content(parts, "\n\n")?;
            self.messages.push(&Message::System { content });
        }
        Ok(())
    }

    fn turn(&mut self, turn: Turn) -> Result<(), Untranslatable> {
        match turn {
            Turn::User { results, parts } => self.user(results, parts),
            Turn::Assistant {
                reasoning,
                parts,
                calls,
            } => self.assistant(&reasoning, parts, &calls),
        }
    }

    fn finish(self: Box<Self>, options: Options) -> Object {
        let has_tools = !options.tools.is_empty();
        let needs_the_switch =
            options.reasoning == Some(Reasoning::Off) && self.recipient.has_a_thinking_switch;
        let large = [
            ("messages", self.messages.finish()),
            (
                "tools",
                List::from_iter(options.tools.iter().map(tool)).finish(),
            ),
        ];
        let small = json!({
            "tool_choice": options.tool_choice.filter(|_| has_tools).map(tool_choice),
            "parallel_tool_calls": (has_tools && options.one_call_at_a_time).then_some(false),
            "max_tokens": options.max_tokens,
            "temperature": options.temperature,
            "top_p": options.top_p,
            "stop": options.stop,
            "user": options.user.filter(|user| user.len() <= LONGEST_USER_ID),
            "reasoning_effort": options.reasoning.filter(|_| !needs_the_switch).map(Reasoning::name),
            "thinking": needs_the_switch.then(|| json!({ "type": "disabled" })),
            "response_format": options.output.map(response_format),
            CACHE_MARK: options.cache_mark,
        });
        assemble(large, small)
    }
}

impl Writer {
    pub fn new(recipient: Recipient, size: usize) -> Self {
        Self {
            messages: List::with_capacity(size),
            recipient,
        }
    }

    fn user<'a>(
        &mut self,
        results: Vec<ToolResult<'a>>,
        parts: Vec<Part<'a>>,
    ) -> Result<(), Untranslatable> {
        // A tool message holds only text, so its images follow in a user message.
        let mut following = Vec::new();
        for mut result in results {
            following.extend(result.parts.extract_if(.., |part| part.is_a_file()));
            match result.parts.first_mut() {
                _ if !result.failed => {}
                Some(Part::Text(first)) => first.to_mut().insert_str(0, "Error: "),
                _ => result.parts.insert(0, Part::Text("Error".into())),
            }
            let content = self.text_content(result.parts, "\n\n")?;
            self.messages.push(&Message::Tool {
                tool_call_id: result.id,
                content,
            });
        }
        let is_a_note = |part: &Part| matches!(part, Part::SystemNote(_));
        let mut parts = following.into_iter().chain(parts).peekable();
        while let Some(first) = parts.next() {
            let is_system = is_a_note(&first);
            let mut run = vec![first];
            let belongs = |part: &Part| part.is_a_mark() || is_a_note(part) == is_system;
            run.extend(std::iter::from_fn(|| parts.next_if(belongs)));
            let message = match run[..] {
                _ if run.iter().all(Part::is_a_mark) => continue,
                _ if is_system => Message::System {
                    content: self.text_content(run, "\n\n")?,
                },
                [Part::Text(_)] => Message::User {
                    content: self.text_content(run, "")?,
                },
                _ => Message::User {
                    content: blocks(run),
                },
            };
            self.messages.push(&message);
        }
        Ok(())
    }

    fn assistant(
        &mut self,
        reasoning: &str,
        parts: Vec<Part>,
        calls: &[PastCall],
    ) -> Result<(), Untranslatable> {
        let has_content = calls.is_empty() || !parts.iter().all(Part::is_a_mark);
        let message = Message::Assistant {
            // Providers want reasoning back only where it led to a tool call.
            reasoning_content: if calls.is_empty() { "" } else { reasoning },
            tool_calls: calls.iter().map(call).collect(),
            content: has_content
                .then(|| self.text_content(parts, ""))
                .transpose()?,
        };
        self.messages.push(&message);
        Ok(())
    }

    /// Content that may hold only text. Only a block can carry a cache mark, so a model that takes
    /// marks always gets blocks: a message must keep its form when the mark moves on to a later one.
    fn text_content<'a>(
        &self,
        parts: Vec<Part<'a>>,
        separator: &str,
    ) -> Result<Content<'a>, Untranslatable> {
        let is_text = !parts.iter().any(Part::is_a_file) && !parts.iter().all(Part::is_a_mark);
        if self.recipient.takes_cache_marks && is_text {
            Ok(blocks(parts))
        } else {
            joined_text(parts, separator).map(Content::Text)
        }
    }
}

fn blocks(parts: Vec<Part<'_>>) -> Content<'_> {
    let mut blocks = Blocks::new();
    for part in parts {
        match part {
            Part::Text(text) | Part::SystemNote(text) => blocks.push(Block::Text { text }),
            Part::Image(url) => blocks.push(Block::ImageUrl {
                image_url: Image { url },
            }),
            Part::Pdf(file_data) => {
                let file = File {
                    filename: "document.pdf",
                    file_data,
                };
                blocks.push(Block::File { file });
            }
            Part::CacheMark(mark) => blocks.mark_last(mark),
        }
    }
    Content::Blocks(blocks)
}

fn call(call: &PastCall) -> Value {
    let function = json!({ "name": call.name, "arguments": call.arguments() });
    json!({ "id": call.id, "type": "function", "function": function })
}

fn tool<'a>(tool: &'a Tool) -> Marked<'a, FunctionTool<'a>> {
    let function = Function {
        name: &tool.name,
        description: tool.description.as_deref(),
        parameters: Raw::new(tool.schema.as_bytes()),
        strict: tool.strict.then_some(true),
    };
    Marked {
        item: FunctionTool { function },
        cache_control: tool.cache_mark,
    }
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
        Output::Schema { schema, strict } => {
            let format = compact(
                json!({ "name": "answer", "schema": schema, "strict": strict.then_some(true) }),
            );
            json!({ "type": "json_schema", "json_schema": format })
        }
    }
}
