//! Writes a translated request in the Messages protocol. Each neutral turn becomes one message, and
//! a turn with nothing in it is left out, since the protocol refuses empty content.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};

use super::editing::reasoning_fields;
use crate::{
    json::{List, Object, Raw},
    protocol::{
        Reasoning, Recipient, RequestWriter, Untranslatable,
        content::{Blocks, CACHE_MARK, JSON_INSTRUCTION, Marked, as_reminder},
        conversation::{Options, Output, Part, Tool, ToolChoice, ToolResult, Turn},
        fields::{assemble, compact},
        plain::Form,
        valid_id,
    },
};

/// The protocol requires an output cap. A model with a lower limit says so when it refuses this.
const DEFAULT_MAX_TOKENS: u64 = 32_000;

#[derive(Serialize)]
struct Message<'a> {
    role: &'static str,
    content: Content<'a>,
}

type Content<'a> = Blocks<'a, Block<'a>>;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block<'a> {
    Text {
        text: Cow<'a, str>,
    },
    Image {
        source: Source<'a>,
    },
    Document {
        source: Source<'a>,
    },
    ToolUse {
        id: String,
        name: &'a str,
        input: Raw<'a>,
    },
    ToolResult {
        tool_use_id: String,
        #[serde(skip_serializing_if = "Blocks::is_empty")]
        content: Content<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        is_error: Option<bool>,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Source<'a> {
    Url { url: &'a str },
    Base64 { media_type: &'a str, data: &'a str },
}

#[derive(Serialize)]
struct ToolDefinition<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<&'a str>,
    input_schema: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    strict: Option<bool>,
    /// Without this, Anthropic sends each argument only when it is complete, and a long file is
    /// minutes of silence: <https://github.com/envoyproxy/ai-gateway/pull/2585>.
    #[serde(skip_serializing_if = "Option::is_none")]
    eager_input_streaming: Option<bool>,
}

pub struct Writer {
    system: List,
    messages: List,
    recipient: Recipient,
}

impl Writer {
    pub fn new(recipient: Recipient, size: usize) -> Self {
        Self {
            system: List::default(),
            messages: List::with_capacity(size),
            recipient,
        }
    }
}

impl RequestWriter for Writer {
    fn system(&mut self, parts: Vec<Part>) -> Result<(), Untranslatable> {
        let mut content = Content::new();
        add_parts(&mut content, &parts)?;
        self.system = content.into_list();
        Ok(())
    }

    fn turn(&mut self, turn: Turn) -> Result<(), Untranslatable> {
        let mut content = Content::new();
        let role = match &turn {
            Turn::User { results, parts } => {
                for result in results {
                    add_result(&mut content, result)?;
                }
                add_parts(&mut content, parts)?;
                "user"
            }
            // Reasoning is left out: without a signature it would be refused.
            Turn::Assistant { parts, calls, .. } => {
                // A closing cache mark is for the whole turn, so it goes after the calls.
                let has_a_mark = parts.last().is_some_and(Part::is_a_mark);
                let (parts, mark) = parts.split_at(parts.len() - usize::from(has_a_mark));
                add_parts(&mut content, parts)?;
                for call in calls {
                    content.push(Block::ToolUse {
                        id: valid_id(&call.id),
                        name: &call.name,
                        input: Raw::new(call.input.as_bytes()),
                    });
                }
                add_parts(&mut content, mark)?;
                "assistant"
            }
        };
        if !content.is_empty() {
            self.messages.push(&Message { role, content });
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>, options: Options) -> Object {
        let format = match options.output {
            Some(Output::Schema { schema, .. }) => {
                Some(json!({ "type": "json_schema", "schema": schema }))
            }
            Some(Output::AnyJson) => {
                let text = JSON_INSTRUCTION.into();
                self.system.push(&Block::Text { text });
                None
            }
            None => None,
        };
        let (thinking, effort) = options.reasoning.map(reasoning_fields).unzip();
        let output = compact(json!({ "effort": effort.flatten(), "format": format }));
        // A model that thinks refuses to be told how to sample.
        let may_sample = options.reasoning <= Some(Reasoning::Off);
        let serial = options.one_call_at_a_time.then_some(true);
        let choice = options.tool_choice.or(serial.and(Some(ToolChoice::Auto)));
        let choice = choice.filter(|_| !options.tools.is_empty());
        let tools = options
            .tools
            .iter()
            .map(|offered| tool(offered, self.recipient));
        let large = [
            ("system", self.system.finish()),
            ("messages", self.messages.finish()),
            ("tools", List::from_iter(tools).finish()),
        ];
        let small = json!({
            "tool_choice": choice.map(|choice| tool_choice(choice, serial)),
            "max_tokens": options.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS),
            "temperature": options.temperature.filter(|_| may_sample).map(|value| value.min(1.0)),
            "top_p": options.top_p.filter(|_| may_sample),
            "stop_sequences": options.stop,
            "metadata": options.user.map(|user| json!({ "user_id": user })),
            "thinking": thinking,
            "output_config": Some(output).filter(|output| *output != json!({})),
            CACHE_MARK: options.cache_mark,
        });
        assemble(large, small)
    }
}

fn tool<'a>(tool: &'a Tool, recipient: Recipient) -> Marked<'a, ToolDefinition<'a>> {
    let item = ToolDefinition {
        name: &tool.name,
        description: tool.description.as_deref(),
        input_schema: Raw::new(tool.schema.as_bytes()),
        strict: tool.strict.then_some(true),
        eager_input_streaming: (recipient.streams && recipient.form == Form::AsGiven)
            .then_some(true),
    };
    Marked {
        item,
        cache_control: tool.cache_mark,
    }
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

/// A cache mark inside a result is refused, so it goes on the result itself.
fn add_result<'a>(out: &mut Content<'a>, result: &'a ToolResult) -> Result<(), Untranslatable> {
    let mut content = Content::new();
    add_parts(
        &mut content,
        result.parts.iter().filter(|part| !part.is_a_mark()),
    )?;
    out.push(Block::ToolResult {
        tool_use_id: valid_id(&result.id),
        content,
        is_error: result.failed.then_some(true),
    });
    add_parts(out, result.parts.iter().filter(|part| part.is_a_mark()))
}

fn add_parts<'a>(
    out: &mut Content<'a>,
    parts: impl IntoIterator<Item = &'a Part<'a>>,
) -> Result<(), Untranslatable> {
    for part in parts {
        match part {
            Part::Text(text) if text.trim().is_empty() => {}
            Part::Text(text) => out.push(Block::Text {
                text: text.as_ref().into(),
            }),
            // Only the newest models take a system message in the middle of a conversation.
            Part::SystemNote(text) => out.push(Block::Text {
                text: as_reminder(text).into(),
            }),
            Part::Image(url) => out.push(Block::Image {
                source: source(url)?,
            }),
            Part::Pdf(url) => out.push(Block::Document {
                source: source(url)?,
            }),
            Part::CacheMark(mark) => out.mark_last(*mark),
        }
    }
    Ok(())
}

fn source(url: &str) -> Result<Source<'_>, Untranslatable> {
    let Some(inline) = url.strip_prefix("data:") else {
        return Ok(Source::Url { url });
    };
    let (media_type, data) = inline
        .split_once(";base64,")
        .ok_or(Untranslatable("a data URL that is not base64"))?;
    Ok(Source::Base64 { media_type, data })
}
