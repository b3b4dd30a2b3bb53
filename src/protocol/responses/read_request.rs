//! Reads a Responses request into the neutral conversation, for translation. Calls of custom and
//! namespaced tools become calls of plain functions.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::{compaction, item, tools};
use crate::{
    json::{Raw, each},
    protocol::{
        Reasoning, Untranslatable,
        content::{RawBlock, file, output, parts, strings, text, unknown_as_text},
        conversation::{Options, Part, PastCall, ToolChoice, ToolResult, Turn},
        fields::Fields,
        history::History,
        untranslatable::MALFORMED,
        view::FREEFORM_ARGUMENT,
    },
};

/// Fields that no other protocol has, and without which the answer would lack something. Each comes
/// with the words for the error.
const IRREPLACEABLE: [(&str, &str); 5] = [
    ("previous_response_id", "a stored answer"),
    ("conversation", "a stored `conversation`"),
    ("background", "`background`"),
    ("prompt", "a stored `prompt`"),
    ("top_logprobs", "`top_logprobs`"),
];

/// Fields that mean nothing to another protocol, and change nothing in its answer.
const BOOKKEEPING: [&str; 3] = ["store", "client_metadata", "prompt_cache_key"];

pub fn read<'a>(
    request: &mut Fields<'a>,
    history: &mut History<'a>,
) -> Result<Options<'a>, Untranslatable> {
    for (key, what) in IRREPLACEABLE {
        if !["", "false", "0"].contains(&request.take(key).json()) {
            return Err(Untranslatable(what));
        }
    }
    if strings(request.take("include"))
        .iter()
        .any(|what| what.ends_with(".logprobs"))
    {
        return Err(Untranslatable("`logprobs`"));
    }
    for key in BOOKKEEPING {
        request.take(key);
    }
    let format = request.take("text").member("format");
    let mut options = Options {
        one_call_at_a_time: request.take("parallel_tool_calls").get() == Some(false),
        max_tokens: request.take("max_output_tokens").get(),
        temperature: request.take("temperature").get(),
        top_p: request.take("top_p").get(),
        user: request.take("user").get(),
        reasoning: Reasoning::read(
            &Value::Null,
            &request.take("reasoning").tree()?,
            &Value::Null,
        ),
        output: output(format.member("type"), format)?,
        ..Options::default()
    };
    tools::add_to(&mut options, &request.take("tools").tree()?)?;
    history.push_system(parts(request.take("instructions"), read_part)?)?;
    let input = request.take("input");
    if let Some(text) = input.text() {
        history.push_user(vec![Part::Text(text)])?;
    }
    let mut reader = Items {
        history,
        options: &mut options,
        reasoning: Cow::default(),
    };
    for (whole, [kind, role, content, call_id]) in
        input.each(["type", "role", "content", "call_id"])
    {
        match &*kind.word() {
            "" | "message" => reader.message(role, content)?,
            kind => reader.other(kind, whole, call_id)?,
        }
    }
    read_tool_choice(&request.take("tool_choice").tree()?, &mut options)?;
    Ok(options)
}

/// Reads the items of `input`, one after another.
struct Items<'r, 'a> {
    history: &'r mut History<'a>,
    options: &'r mut Options<'a>,
    /// Reasoning that waits for the message or the call that it led to.
    reasoning: Cow<'a, str>,
}

impl<'a> Items<'_, 'a> {
    fn message(&mut self, role: Raw, content: Raw<'a>) -> Result<(), Untranslatable> {
        let parts = parts(content, read_part)?;
        match &*role.word() {
            "system" | "developer" => self.history.push_system(parts)?,
            "user" => self.history.push_user(parts)?,
            "assistant" => self.answer(parts, Vec::new())?,
            _ => return Err(MALFORMED),
        }
        self.reasoning = Cow::default();
        Ok(())
    }

    fn other(&mut self, kind: &str, item: Raw<'a>, call_id: Raw<'a>) -> Result<(), Untranslatable> {
        let [name, namespace, arguments, input, output, execution, found] = item.pick([
            "name",
            "namespace",
            "arguments",
            "input",
            "output",
            "execution",
            "tools",
        ]);
        let flat_name = || tools::join_names(&namespace.word(), &name.word());
        let is_the_clients = execution.word() == "client";
        match kind {
            "reasoning" => self
                .reasoning
                .to_mut()
                .push_str(&item::payload(&item.tree()?)),
            "function_call" => self.call(call_id, &flat_name(), PastCall::input_of(arguments))?,
            "custom_tool_call" => {
                let input = if input.is_string() {
                    input
                } else {
                    Raw::new(b"\"\"")
                };
                self.call(
                    call_id,
                    &flat_name(),
                    PastCall::sole_argument(FREEFORM_ARGUMENT, input),
                )?
            }
            "function_call_output" | "custom_tool_call_output" => {
                self.result(call_id, parts(output, read_part)?)?
            }
            "tool_search_call" if is_the_clients => {
                self.call(call_id, tools::SEARCH, PastCall::input_of(arguments))?
            }
            "tool_search_output" if is_the_clients => {
                let found = found.tree()?;
                tools::add_to(self.options, &found)?;
                let names: Vec<_> = tools::flatten(&found)
                    .iter()
                    .map(tools::flat_name)
                    .collect();
                let text = format!("Tools that you can now call: {}", json!(names));
                self.result(call_id, vec![Part::Text(text.into())])?;
            }
            "additional_tools" | "tool_search_output" => {
                tools::add_to(self.options, &found.tree()?)?
            }
            // Search calls are skipped, since their results are in the items that follow.
            "web_search_call" | "file_search_call" | "tool_search_call" => {}
            "configuration_update" => {}
            "compaction_trigger" => self
                .history
                .push_user(vec![Part::Text(compaction::INSTRUCTION.into())])?,
            "compaction" => {
                let sealed = Untranslatable("a history that its provider has compacted");
                let summary = compaction::summary_of(item).ok_or(sealed)?;
                self.history.push_user(vec![Part::Text(summary.into())])?
            }
            "agent_message" => {
                let [author, content] = item.pick(["author", "content"]);
                let heading =
                    Part::Text(format!("A message from the agent {}:", author.word()).into());
                self.history.push_user(
                    [heading]
                        .into_iter()
                        .chain(parts(content, read_part)?)
                        .collect(),
                )?
            }
            _ => {
                let words = unknown_as_text(item).filter(|_| !kind.contains("_call"));
                self.history.push_user(vec![words.ok_or(Untranslatable(
                    "a stored item, or a call of a built-in tool",
                ))?])?
            }
        }
        Ok(())
    }

    fn call(&mut self, id: Raw<'a>, name: &str, input: Cow<'a, str>) -> Result<(), Untranslatable> {
        self.answer(
            Vec::new(),
            vec![PastCall {
                id: text(id)?,
                name: name.to_owned().into(),
                input,
            }],
        )
    }

    fn answer(
        &mut self,
        parts: Vec<Part<'a>>,
        calls: Vec<PastCall<'a>>,
    ) -> Result<(), Untranslatable> {
        let reasoning = std::mem::take(&mut self.reasoning);
        self.history.push(Turn::Assistant {
            reasoning,
            parts,
            calls,
        })
    }

    fn result(&mut self, id: Raw<'a>, parts: Vec<Part<'a>>) -> Result<(), Untranslatable> {
        self.history.push_result(ToolResult {
            id: text(id)?,
            parts,
            failed: false,
        })
    }
}

fn read_part<'a>(part: &RawBlock<'a>) -> Result<Option<Part<'a>>, Untranslatable> {
    let read = match &*part.kind.word() {
        "input_text" | "output_text" | "text" => Some(Part::Text(text(part.text)?)),
        "refusal" => Some(Part::Text(text(part.whole.member("refusal"))?)),
        "input_image" => part.whole.member("image_url").text().map(Part::Image),
        "input_file" => file(part.whole.member("file_data")),
        _ => unknown_as_text(part.whole),
    };
    read.map(Some).ok_or(Untranslatable(
        "audio, an uploaded file or another kind of content",
    ))
}

fn read_tool_choice(choice: &Value, options: &mut Options) -> Result<(), Untranslatable> {
    let kind = choice.as_str().or(choice["type"].as_str());
    options.tool_choice = Some(match kind {
        None => return Ok(()),
        Some("auto") => ToolChoice::Auto,
        Some("required") => ToolChoice::Required,
        Some("none") => ToolChoice::Never,
        Some("function" | "custom") => ToolChoice::Named(tools::flat_name(choice)),
        Some("allowed_tools") => {
            let allowed: Vec<_> = each(&choice["tools"]).map(tools::flat_name).collect();
            options
                .tools
                .retain(|tool| allowed.iter().any(|name| *name == tool.name));
            if choice["mode"] == "required" {
                ToolChoice::Required
            } else {
                ToolChoice::Auto
            }
        }
        Some(_) => return Err(Untranslatable("a tool that runs at the provider")),
    });
    Ok(())
}
