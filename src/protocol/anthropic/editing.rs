//! Tells the fixes where the parts of a Messages request are, and makes the edits that only this
//! protocol needs.

use serde_json::{Value, json};

use super::Anthropic;
use crate::{
    json::{self, Object, Raw, TooLarge},
    protocol::{
        Editing, Reasoning,
        editing::{Node, ReasoningForm, SealKeeper, ToolPointers},
        messages,
    },
};

/// Claude Code opens its system prompt with this line, which differs on every turn.
const BILLING_LINE: &str = "x-anthropic-billing-header:";
/// Anthropic refuses a lower `budget_tokens`.
const SMALLEST_BUDGET: u64 = 1024;

/// The `thinking` and the effort that say this level.
pub fn reasoning_fields(reasoning: Reasoning) -> (Value, Option<&'static str>) {
    match reasoning {
        Reasoning::Off => (json!({ "type": "disabled" }), None),
        level => (
            json!({ "type": "adaptive" }),
            Some(level.max(Reasoning::Low).name()),
        ),
    }
}

impl Editing for Anthropic {
    fn node(&self, object: &Value) -> Node {
        match object["type"].as_str() {
            Some("tool_use") => Node::Call { name: "/name" },
            Some("tool_result") => Node::Result {
                content: "/content",
            },

            Some("image") => Node::Image,
            Some("thinking" | "redacted_thinking") => Node::SealedReasoning,
            _ => Node::Other,
        }
    }

    fn tool_pointers(&self) -> ToolPointers {
        ToolPointers {
            name: "/name",
            schema: "/input_schema",
        }
    }

    fn reasoning(&self, body: &Object) -> Option<Reasoning> {
        let thinking = body.get("thinking").unwrap_or_default();
        Reasoning::read(
            &body.nested("output_config", "effort"),
            &Value::Null,
            &thinking,
        )
    }

    fn set_reasoning(&self, body: &mut Object, reasoning: Option<Reasoning>) {
        let (thinking, effort) = reasoning.map(reasoning_fields).unzip();
        body.set_nested("output_config", "effort", effort.flatten().into());
        match thinking {
            // Unless it is disabled, `thinking` stays as it is, and only the effort changes.
            Some(_)
                if reasoning > Some(Reasoning::Off)
                    && body.nested("thinking", "type") != "disabled" => {}
            Some(thinking) if reasoning > Some(Reasoning::Off) => body.set("thinking", &thinking),
            off => turn_thinking_off(body, off),
        }
    }

    fn respell_reasoning(&self, body: &mut Object, form: ReasoningForm) {
        let Some(level) = self.reasoning(body) else {
            return;
        };
        match (form, body.nested("thinking", "type").as_str()) {
            (ReasoningForm::Budget, Some("adaptive")) => {
                let room = body.get::<u64>("max_tokens").unwrap_or_default() / 2;
                match level.budget().min(room) {
                    ..SMALLEST_BUDGET => turn_thinking_off(body, None),
                    budget => body.set(
                        "thinking",
                        &json!({ "type": "enabled", "budget_tokens": budget }),
                    ),
                }
            }
            (ReasoningForm::Effort, Some("enabled")) => {
                let (thinking, effort) = reasoning_fields(level);
                body.set("thinking", &thinking);
                body.set_nested("output_config", "effort", effort.into());
            }
            _ => {}
        }
    }

    fn restore_reasoning(&self, body: &mut Object, keeper: &dyn SealKeeper) {
        let Some(history) = body.raw("messages").cloned() else {
            return;
        };
        let restored = |content: Raw| {
            let (_, [_, id]) = content
                .each(["type", "id"])
                .find(|(_, [kind, _])| kind.word() == "tool_use")?;
            let mut blocks =
                Some(keeper.reasoning_before(&id.word())).filter(|blocks| !blocks.is_empty())?;
            blocks.extend(
                content
                    .items()
                    .map(|block| history.slice_ref(block.bytes())),
            );
            Some(json::list(&blocks))
        };
        let contents = Raw::new(&history).each(["content"]);
        let changes = Vec::from_iter(
            contents.filter_map(|(_, [content])| Some((content, restored(content)?))),
        );
        if !changes.is_empty() {
            body.set_raw("messages", Raw::new(&history).replace(&changes).into());
        }
    }

    fn remove_vendor_stamps(&self, body: &mut Object) -> Result<(), TooLarge> {
        if !body.mentions("system", BILLING_LINE) {
            return Ok(());
        }
        let unstamp = |text: &mut Value| {
            if let Some(stamped) = text.as_str().filter(|text| text.starts_with(BILLING_LINE)) {
                *text = stamped
                    .split_once('\n')
                    .map_or("", |(_, rest)| rest.trim_start())
                    .into();
            }
        };
        body.edit("system", |system| match system {
            Value::Array(blocks) => {
                blocks
                    .iter_mut()
                    .filter_map(|block| block.get_mut("text"))
                    .for_each(unstamp);
                blocks.retain(|block| block["text"] != "");
            }
            text => unstamp(text),
        })
    }

    fn mark_for_cache(&self, body: &mut Object) {
        messages::mark_field(body, "system");
        messages::mark_for_cache(body);
    }
}

/// Sets the `thinking` field to the given value, or removes it. Context edits that clear old
/// thinking go too, since they are refused unless the model thinks.
fn turn_thinking_off(body: &mut Object, thinking: Option<Value>) {
    body.remove("thinking");
    if let Some(thinking) = thinking {
        body.set("thinking", &thinking);
    }
    let Value::Array(mut edits) = body.nested("context_management", "edits") else {
        return;
    };
    edits.retain(|edit| {
        !edit["type"]
            .as_str()
            .is_some_and(|kind| kind.starts_with("clear_thinking"))
    });
    let edits = Some(edits).filter(|edits| !edits.is_empty());
    body.set_nested("context_management", "edits", edits.into());
}
