//! Read-only views of a request's messages and tools, which are the same for every protocol.
//! Routing rules and the checks on tool calls use them, without translating the request.

use std::borrow::Cow;

use bytes::Bytes;
use serde_json::{Map, Value};

use super::{CallStyle, ToolCall};
use crate::json::{self, Raw};

/// The one argument of a function that stands for a freeform tool.
pub const FREEFORM_ARGUMENT: &str = "input";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Assistant,
    /// A tool's result, or anything else.
    Other,
}

impl Role {
    pub fn read(name: Raw) -> Self {
        match &*name.word() {
            "system" | "developer" => Self::System,
            "user" => Self::User,
            "assistant" => Self::Assistant,
            _ => Self::Other,
        }
    }
}

pub struct MessageView<'a> {
    pub role: Role,
    /// A string, or a list of parts.
    pub content: Raw<'a>,
}

impl<'a> MessageView<'a> {
    /// The content if it is a string, or else the `text` of each part. That includes the output of
    /// a chat or Responses tool result, but not that of a Messages `tool_result` block.
    pub fn texts(&self) -> Vec<Cow<'a, str>> {
        let parts = self.content.each(["text"]).map(|(_, [text])| text);
        parts.chain([self.content]).filter_map(Raw::text).collect()
    }
}

/// A tool that the client offers and will run itself.
#[derive(Debug)]
pub struct OfferedTool {
    pub name: String,
    /// The JSON schema of its arguments. Empty if it has none.
    pub schema: Bytes,
    pub style: CallStyle,
    /// What a call to it needs beside its id and arguments, such as a namespace.
    pub call_fields: Map<String, Value>,
}

impl OfferedTool {
    /// A function tool. `schema` must be a view into `tools`, whose memory it then shares.
    pub fn new(tools: &Bytes, name: Raw, schema: Raw) -> Option<Self> {
        Some(Self {
            name: name.text()?.into_owned(),
            schema: tools.slice_ref(schema.bytes()),
            style: CallStyle::Function,
            call_fields: Map::new(),
        })
    }

    /// Gives a call the form in which the client offered the tool: a freeform tool that the model
    /// saw as a function gets its raw input back. `None` if the call lacks that input.
    pub fn adopt(&self, call: &mut ToolCall) -> Option<()> {
        if self.style == CallStyle::Freeform && call.style == CallStyle::Function {
            let input = Raw::new(call.arguments.as_bytes()).member(FREEFORM_ARGUMENT);
            call.arguments = input.text()?.into_owned();
            call.style = CallStyle::Freeform;
            call.irregular = true;
            // The item id is a function call's, and does not fit a call to a freeform tool.
            call.extra.shift_remove("id");
        }
        for (key, value) in &self.call_fields {
            call.irregular |= call.extra.insert(key.clone(), value.clone()).as_ref() != Some(value);
        }
        Some(())
    }

    pub fn requires_arguments(&self) -> bool {
        Raw::new(&self.schema)
            .member("required")
            .items()
            .next()
            .is_some()
    }

    /// Whether the schema allows a string for this argument.
    pub fn takes_text_for(&self, argument: &str) -> bool {
        let schema: Value = Raw::new(&self.schema).get().unwrap_or_default();
        let kind = &schema["properties"][argument]["type"];
        kind == "string" || json::each(kind).any(|kind| kind == "string")
    }
}

/// The JSON schema that a request gives for its answer.
pub struct OutputSchema {
    pub schema: Value,
    /// The provider guarantees that the answer fits. Otherwise the schema is a hint.
    pub is_strict: bool,
}

impl OutputSchema {
    /// Reads the form that both of OpenAI's protocols use.
    pub(super) fn of_openai(format: Raw) -> Option<Self> {
        let [schema, strict] = format.pick(["schema", "strict"]);
        Some(Self {
            schema: schema.get()?,
            is_strict: strict.is_true(),
        })
    }

    /// Whether this binds a model at least as firmly as `asked` does.
    pub fn upholds(&self, asked: &Self) -> bool {
        self.schema == asked.schema && (self.is_strict || !asked.is_strict)
    }
}
