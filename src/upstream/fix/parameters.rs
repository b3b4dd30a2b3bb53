//! Fixes to the top-level fields of a request.

use serde_json::{Value, json};

use crate::{
    json::Object,
    protocol::{Dialect, Reasoning},
};

/// Fields that determine the answer. A fix may drop one only if it has its default value, such as
/// `"n": 1`, and may never drop an output cap.
#[rustfmt::skip]
const ESSENTIAL: [&str; 31] = [
    "model", "messages", "system", "instructions", "input", "stream", "tools", "tool_choice",
    "functions", "function_call", "mcp_servers", "response_format", "output_format", "output_config",
    "text", "stop", "stop_sequences", "n", "logprobs", "logit_bias", "audio", "max_tokens",
    "max_completion_tokens", "max_output_tokens", "dimensions", "encoding_format",
        "web_search_options", "previous_response_id", "conversation", "background", "prompt",
];

pub fn may_drop(body: &Object, field: &str) -> bool {
    let defaults = [
        json!(null),
        json!(false),
        json!(1),
        json!("auto"),
        json!([]),
        json!({ "type": "text" }),
    ];
    let is_a_default = |value: Value| defaults.contains(&value);
    !ESSENTIAL.contains(&field)
        || !field.contains("max_") && body.view(field).tree().is_ok_and(is_a_default)
}

pub fn drop_fields(body: &mut Object, fields: &[String]) {
    for field in fields {
        if may_drop(body, field) {
            body.remove(field);
        }
    }
}

pub fn drop_empty_tools(body: &mut Object) {
    if body
        .raw("tools")
        .is_some_and(|tools| !tools.contains(&b'{'))
    {
        body.remove("tools");
        body.remove("tool_choice");
    }
}

pub fn rename(body: &mut Object, from: &str, to: &str) {
    if let Some(value) = body.remove(from).filter(|_| body.raw(to).is_none()) {
        body.set_raw(to, value);
    }
}

pub fn respell_tool_choice(body: &mut Object, from: &str, to: &str) {
    if body
        .get::<String>("tool_choice")
        .is_some_and(|choice| choice == from)
    {
        body.set("tool_choice", to);
    }
}

pub fn output_cap(body: &Object, dialect: &dyn Dialect) -> Option<u64> {
    dialect
        .fields()
        .output_caps
        .iter()
        .filter_map(|key| body.get(key))
        .max()
}

pub fn supply_cap(body: &mut Object, dialect: &dyn Dialect, cap: u64) {
    if let (None, Some(key)) = (
        output_cap(body, dialect),
        dialect.fields().output_caps.first(),
    ) {
        body.set(key, &cap);
    }
}

/// Lowers each output cap to `lower(cap)`. A thinking budget that no longer fits becomes half the
/// cap, or is removed if that would be under Anthropic's minimum of 1,024.
pub fn cap_output(body: &mut Object, dialect: &dyn Dialect, lower: impl Fn(u64) -> u64) {
    for key in dialect.fields().output_caps {
        let lowered = |asked| Some(lower(asked)).filter(|cap| *cap < asked);
        let Some(cap) = body.get(key).and_then(lowered) else {
            continue;
        };
        body.set(key, &cap);
        match body.nested("thinking", "budget_tokens").as_u64() {
            Some(budget) if budget >= cap && cap < 2048 => dialect.set_reasoning(body, None),
            Some(budget) if budget >= cap => {
                body.set_nested("thinking", "budget_tokens", (cap / 2).into())
            }
            _ => {}
        }
    }
}

pub fn avoid_reasoning(body: &mut Object, dialect: &dyn Dialect, refused: Reasoning) {
    let is_refused = |asked: Reasoning| {
        if refused > Reasoning::High {
            asked >= refused
        } else {
            asked <= refused
        }
    };
    if dialect.reasoning(body).is_some_and(is_refused) {
        dialect.set_reasoning(body, refused.nearest());
    }
}

/// Removes `output_config.effort`, and leaves `thinking` as it is.
pub fn drop_effort(body: &mut Object) {
    body.set_nested("output_config", "effort", Value::Null);
}
