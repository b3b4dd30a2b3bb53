//! The neutral form of a request, which belongs to no protocol.
//!
//! A request is read into these types when it changes protocol or is rebuilt in plain form.
//! Otherwise it stays as bytes. Text is borrowed from the request wherever it has no escapes.

use std::borrow::Cow;

use serde_json::Value;

use super::{Reasoning, plain::Form};
use crate::json::{self, Object, Raw};

/// All of a request but its history.
#[derive(Debug, Default)]
pub struct Options<'a> {
    pub tools: Vec<Tool<'a>>,
    /// The names of tools that would run at the provider, such as a web search.
    pub hosted_tools: Vec<String>,
    pub tool_choice: Option<ToolChoice>,
    pub one_call_at_a_time: bool,
    pub max_tokens: Option<u64>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub stop: Vec<String>,
    pub user: Option<String>,
    pub reasoning: Option<Reasoning>,
    pub output: Option<Output>,
    /// One cache mark for the whole request.
    pub cache_mark: Option<Value>,
}

/// All that one side says before the other speaks. The results of tool calls are the user's.
#[derive(Debug)]
pub enum Turn<'a> {
    User {
        results: Vec<ToolResult<'a>>,
        parts: Vec<Part<'a>>,
    },
    Assistant {
        reasoning: Cow<'a, str>,
        parts: Vec<Part<'a>>,
        calls: Vec<PastCall<'a>>,
    },
}

#[derive(Debug)]
pub enum Part<'a> {
    Text(Cow<'a, str>),
    /// A link or a `data:` URL.
    Image(Cow<'a, str>),
    /// A `data:` URL.
    Pdf(Cow<'a, str>),
    /// A system message in the middle of the conversation. Only a user turn has one.
    SystemNote(Cow<'a, str>),
    /// The prompt up to here is to be cached. This is the `cache_control` of the part before it.
    CacheMark(Raw<'a>),
}

/// A tool call in the history.
#[derive(Debug)]
pub struct PastCall<'a> {
    pub id: Cow<'a, str>,
    pub name: Cow<'a, str>,
    /// The arguments, as the JSON of an object.
    pub input: Cow<'a, str>,
}

#[derive(Debug)]
pub struct ToolResult<'a> {
    pub id: Cow<'a, str>,
    pub parts: Vec<Part<'a>>,
    pub failed: bool,
}

#[derive(Debug)]
pub struct Tool<'a> {
    pub name: Cow<'a, str>,
    pub description: Option<Cow<'a, str>>,
    /// The JSON schema of its arguments, as JSON.
    pub schema: Cow<'a, str>,
    pub strict: bool,
    pub cache_mark: Option<Raw<'a>>,
}

#[derive(Debug)]
pub enum ToolChoice {
    Auto,
    Required,
    Never,
    Named(String),
}

/// The form that the answer must have.
#[derive(Debug)]
pub enum Output {
    AnyJson,
    /// With `strict`, OpenAI guarantees that the answer fits.
    Schema {
        schema: Value,
        strict: bool,
    },
}

impl Output {
    /// A schema that the client's protocol guarantees. It stays strict if OpenAI would take it so.
    pub fn guaranteed(schema: Value) -> Self {
        Self::Schema {
            strict: is_closed(&schema),
            schema,
        }
    }
}

/// Whether every object in a schema requires all its properties and allows no others.
fn is_closed(schema: &Value) -> bool {
    match schema {
        Value::Array(items) => items.iter().all(is_closed),
        Value::Object(keywords) => {
            let is_required =
                |name: &String| json::each(&schema["required"]).any(|required| required == name);
            let mut names = schema["properties"]
                .as_object()
                .into_iter()
                .flat_map(|all| all.keys());
            let is_open = schema["type"] == "object"
                && (schema["additionalProperties"] != false || !names.all(is_required));
            !is_open && keywords.values().all(is_closed)
        }
        _ => true,
    }
}

/// What translation needs to know of the model that it writes for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Recipient {
    /// The model thinks at any effort, and stops only at `"thinking": {"type": "disabled"}`.
    pub has_a_thinking_switch: bool,
    pub takes_prefill: bool,
    pub takes_cache_marks: bool,
    pub streams: bool,
    pub form: Form,
}

/// No provider takes nearly so many tools.
pub const MOST_TOOLS: usize = 4096;

impl Options<'_> {
    /// Whether the request is pointless without its hosted tools. One that exists to search would
    /// get made-up results. One that merely offers a search beside the client's own tools is served
    /// without.
    pub fn must_use_a_hosted_tool(&self) -> bool {
        match &self.tool_choice {
            Some(ToolChoice::Never) => false,
            Some(ToolChoice::Named(name)) => self.hosted_tools.contains(name),
            _ => self.tools.is_empty() && !self.hosted_tools.is_empty(),
        }
    }
}

impl Part<'_> {
    pub fn is_a_file(&self) -> bool {
        matches!(self, Self::Image(_) | Self::Pdf(_))
    }

    pub fn is_a_mark(&self) -> bool {
        matches!(self, Self::CacheMark(_))
    }

    /// False for a cache mark and for blank text.
    pub fn says_something(&self) -> bool {
        match self {
            Self::Text(text) | Self::SystemNote(text) => !text.trim().is_empty(),
            other => other.is_a_file(),
        }
    }
}

impl<'a> PastCall<'a> {
    /// The arguments of a call as an object, whether they were given as one or as a string of JSON.
    /// Anything else is wrapped in an object, so that the model still sees what it wrote.
    pub fn input_of(arguments: Raw<'a>) -> Cow<'a, str> {
        match arguments.text() {
            None if arguments.is_object() => arguments.json().into(),
            None if arguments.is_absent() => "{}".into(),
            Some(text) if text.trim().is_empty() => "{}".into(),
            Some(text) if json::is_object(&text) => text.trim().to_owned().into(),
            _ => Self::sole_argument("unparsed_arguments", arguments),
        }
    }

    /// The input of a call that has one argument.
    pub fn sole_argument(name: &str, value: Raw) -> Cow<'a, str> {
        let mut input = Object::default();
        input.set(name, &value);
        String::from_utf8_lossy(&input.to_bytes())
            .into_owned()
            .into()
    }

    /// The input as text, for the protocols that put it in a string. Optional escapes are resolved,
    /// since a model would read them literally.
    pub fn arguments(&self) -> String {
        let compact = json::canonical::compact(Raw::new(self.input.as_bytes()));
        compact.unwrap_or_else(|| self.input.to_string())
    }
}
