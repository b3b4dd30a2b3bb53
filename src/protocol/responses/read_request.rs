//! A Responses request in, a [`Conversation`] out.

use serde_json::{Map, Value, json};

use super::{item, tools};
use crate::protocol::{
    Reasoning,
    conversation::{
        Conversation, MALFORMED, Output, Part, PastCall, ToolChoice, ToolResult, Turn,
        Untranslatable,
    },
    fields::{parts, string, take},
    json::each,
    view::FREEFORM_ARGUMENT,
};

/// Fields that ask for something which the answer would lack without them.
const IRREPLACEABLE: [(&str, &str); 5] = [
    (
        "previous_response_id",
        "`previous_response_id`, as standin stores no conversations",
    ),
    (
        "conversation",
        "`conversation`, as standin stores no conversations",
    ),
    ("background", "`background`, as standin stores no answers"),
    ("prompt", "a stored `prompt`"),
    ("top_logprobs", "`top_logprobs`"),
];

/// These mean nothing to another protocol, and change nothing in its answer.
const BOOKKEEPING: [&str; 4] = ["store", "include", "client_metadata", "prompt_cache_key"];

pub fn read(request: &mut Map<String, Value>) -> Result<Conversation, Untranslatable> {
    for (key, what) in IRREPLACEABLE {
        if ![Value::Null, false.into(), 0.into()].contains(&take(request, key)) {
            return Err(Untranslatable(what));
        }
    }
    request.retain(|key, _| !BOOKKEEPING.contains(&key.as_str()));
    let format = &take(request, "text")["format"];
    let mut conversation = Conversation {
        one_call_at_a_time: take(request, "parallel_tool_calls") == false,
        max_tokens: take(request, "max_output_tokens").as_u64(),
        temperature: take(request, "temperature").as_f64(),
        top_p: take(request, "top_p").as_f64(),
        user: string(&take(request, "user")).ok(),
        reasoning: Reasoning::read(&Value::Null, &take(request, "reasoning"), &Value::Null),
        output: match (format["type"].as_str(), &format["schema"]) {
            (None | Some("text"), _) => None,
            (_, schema @ Value::Object(_)) => Some(Output::Schema(schema.clone())),
            _ => Some(Output::AnyJson),
        },
        ..Conversation::default()
    };
    tools::add_to(&mut conversation, &take(request, "tools"))?;
    conversation.push_system(parts(&take(request, "instructions"), read_part)?)?;
    let mut history = History {
        conversation,
        reasoning: String::new(),
    };
    match take(request, "input") {
        Value::String(text) => history.conversation.push_user(vec![Part::Text(text)]),
        items => each(&items).try_for_each(|item| history.read(item))?,
    }
    let mut conversation = history.conversation;
    read_tool_choice(&take(request, "tool_choice"), &mut conversation)?;
    Ok(conversation)
}

struct History {
    conversation: Conversation,
    /// Waits for the message or the call that it led to.
    reasoning: String,
}

impl History {
    fn read(&mut self, item: &Value) -> Result<(), Untranslatable> {
        match item["type"].as_str().unwrap_or("message") {
            "message" => self.message(item)?,
            "reasoning" => self.reasoning += &item::payload(item),
            "function_call" => self.call(
                item,
                tools::flat_name(item),
                PastCall::input_of(&item["arguments"]),
            )?,
            "custom_tool_call" => self.call(
                item,
                tools::flat_name(item),
                json!({ FREEFORM_ARGUMENT: item["input"] }),
            )?,
            "function_call_output" | "custom_tool_call_output" => {
                self.result(item, parts(&item["output"], read_part)?)?
            }
            "tool_search_call" if item["execution"] == "client" => self.call(
                item,
                tools::SEARCH.into(),
                PastCall::input_of(&item["arguments"]),
            )?,
            "tool_search_output" if item["execution"] == "client" => {
                tools::add_to(&mut self.conversation, &item["tools"])?;
                let found: Vec<_> = tools::flatten(&item["tools"])
                    .iter()
                    .map(tools::flat_name)
                    .collect();
                let text = format!("Tools that you can now call: {}", json!(found));
                self.result(item, vec![Part::Text(text)])?;
            }
            "additional_tools" | "tool_search_output" => {
                tools::add_to(&mut self.conversation, &item["tools"])?
            }
            // What these found is in the message that followed them.
            "web_search_call" | "file_search_call" | "tool_search_call" => {}
            "configuration_update" => {}
            "compaction" | "compaction_trigger" => {
                return Err(Untranslatable("a history that its provider compacts"));
            }
            _ => {
                return Err(Untranslatable(
                    "a stored item, or a call of a built-in tool",
                ));
            }
        }
        Ok(())
    }

    fn message(&mut self, item: &Value) -> Result<(), Untranslatable> {
        let parts = parts(&item["content"], read_part)?;
        match item["role"].as_str() {
            Some("system" | "developer") => self.conversation.push_system(parts)?,
            Some("user") => self.conversation.push_user(parts),
            Some("assistant") => self.answer(parts, Vec::new()),
            _ => return Err(MALFORMED),
        }
        self.reasoning.clear();
        Ok(())
    }

    fn call(&mut self, item: &Value, name: String, input: Value) -> Result<(), Untranslatable> {
        let id = string(&item["call_id"])?;
        self.answer(Vec::new(), vec![PastCall { id, name, input }]);
        Ok(())
    }

    fn answer(&mut self, parts: Vec<Part>, calls: Vec<PastCall>) {
        let reasoning = std::mem::take(&mut self.reasoning);
        self.conversation.push(Turn::Assistant {
            reasoning,
            parts,
            calls,
        });
    }

    fn result(&mut self, item: &Value, parts: Vec<Part>) -> Result<(), Untranslatable> {
        let result = ToolResult {
            id: string(&item["call_id"])?,
            parts,
            failed: false,
        };
        self.conversation.push(Turn::User {
            results: vec![result],
            parts: Vec::new(),
        });
        Ok(())
    }
}

fn read_part(part: &Value) -> Result<Option<Part>, Untranslatable> {
    let pdf = part["file_data"]
        .as_str()
        .filter(|url| url.starts_with("data:application/pdf;"));
    Ok(Some(
        match (part["type"].as_str(), part["image_url"].as_str(), pdf) {
            (Some("input_text" | "output_text" | "text"), ..) => Part::Text(string(&part["text"])?),
            (Some("refusal"), ..) => Part::Text(string(&part["refusal"])?),
            (Some("input_image"), Some(url), _) => Part::Image(url.to_owned()),
            (Some("input_file"), _, Some(url)) => Part::Pdf(url.to_owned()),
            _ => {
                return Err(Untranslatable(
                    "audio, an uploaded file or another kind of content",
                ));
            }
        },
    ))
}

fn read_tool_choice(choice: &Value, conversation: &mut Conversation) -> Result<(), Untranslatable> {
    let kind = choice.as_str().or(choice["type"].as_str());
    conversation.tool_choice = Some(match kind {
        None => return Ok(()),
        Some("auto") => ToolChoice::Auto,
        Some("required") => ToolChoice::Required,
        Some("none") => ToolChoice::Never,
        Some("function" | "custom") => ToolChoice::Named(tools::flat_name(choice)),
        Some("allowed_tools") => {
            let allowed: Vec<_> = each(&choice["tools"]).map(tools::flat_name).collect();
            conversation
                .tools
                .retain(|tool| allowed.contains(&tool.name));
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
