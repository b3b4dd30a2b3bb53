use serde_json::{Value, json};

use super::*;
use crate::{
    config::{Model, tests::three_models},
    outcome::{Cause, Failure, ProviderError},
    protocol::Protocol,
};

/// The request after the fix for `message`, and whether that fix is remembered.
fn after_the_fix(cause: Cause, message: &str, request: &Value) -> Option<(Value, FixScope)> {
    let error = ProviderError {
        is_private: false,
        protocol: Protocol::OpenAi,
        body: None,
        message: message.into(),
        param: None,
        headers: Default::default(),
    };
    let failure = Failure {
        provider_error: Some(Box::new(error)),
        ..cause.into()
    };
    let mut body = Object::from_value(request);
    let is_anthropic = ["thinking", "output_config", "tool_use", "input_schema"]
        .iter()
        .any(|clue| request.to_string().contains(clue));
    let protocol = if is_anthropic {
        Protocol::Anthropic
    } else {
        Protocol::OpenAi
    };
    let dialect = protocol.dialect();
    let mut model = Model::clone(&three_models("").primary).speaking(protocol);
    model.usual_protocol = protocol;
    let (fix, scope) = diagnose(&failure, &body, &model, &[])?;
    fix.apply(&mut body, dialect).unwrap();
    Some((body.to_map()?.into(), scope))
}

#[test]
fn each_symptom_gets_its_fix() {
    let one = |message: Value| json!({ "messages": [message] });
    let call = json!({ "role": "assistant", "tool_calls": [{ "id": "a" }] });
    let cap = |cap| json!({ "max_tokens": cap });
    for (message, before, after) in [
        (
            "max_tokens is too large: 32000. This model supports at most 16,384",
            cap(32000),
            cap(16384),
        ),
        (
            "the valid range of max_tokens is [1,8192]",
            cap(32000),
            cap(8192),
        ),
        (
            "max_tokens: 32000 > 4096, which is the maximum for m-2024-8000",
            cap(32000),
            cap(4096),
        ),
        (
            "Use 'max_completion_tokens' instead of 'max_tokens'",
            cap(9),
            json!({ "max_completion_tokens": 9 }),
        ),
        (
            "Unknown parameter: max_completion_tokens",
            json!({ "max_completion_tokens": 9 }),
            cap(9),
        ),
        (
            "'temperature' does not support 0.2 with this model",
            json!({ "temperature": 0.2, "n": 2 }),
            json!({ "n": 2 }),
        ),
        (
            "Unknown name \"store\": Cannot find field",
            json!({ "store": true, "name": 1 }),
            json!({ "name": 1 }),
        ),
        (
            "Unknown name \"store\": Cannot find field. Unknown name \"seed\": Cannot find field",
            json!({ "store": true, "seed": 1 }),
            json!({}),
        ),
        (
            "invalid temperature: only 1 is allowed",
            json!({ "temperature": 0 }),
            json!({}),
        ),
        (
            "unknown variant `developer`",
            one(json!({ "role": "developer" })),
            one(json!({ "role": "system" })),
        ),
        (
            "property 'reasoning_content' is unsupported",
            one(json!({ "reasoning_content": "x" })),
            one(json!({})),
        ),
        (
            "property 'annotations' is unsupported",
            one(json!({ "content": "a", "annotations": [] })),
            one(json!({ "content": "a" })),
        ),
        (
            "messages.1.refusal: Extra inputs are not permitted",
            one(json!({ "content": "a", "refusal": null })),
            one(json!({ "content": "a" })),
        ),
        (
            "Missing reasoning_content field",
            one(call.clone()),
            one(
                json!({ "role": "assistant", "tool_calls": [{ "id": "a" }], "reasoning_content": "(not recorded)" }),
            ),
        ),
        (
            "cache_control: Extra inputs are not permitted",
            one(json!({ "content": [{ "cache_control": {}, "input": { "cache_control": 1 } }] })),
            one(json!({ "content": [{ "input": { "cache_control": 1 } }] })),
        ),
    ] {
        assert_eq!(
            after_the_fix(Cause::BadRequest, message, &before),
            Some((after, FixScope::Conversation)),
            "{message}"
        );
    }
}

#[test]
fn a_fix_that_depends_on_the_request_is_not_remembered() {
    let overflow = "maximum context length is 8192 tokens. However, you requested 10000 tokens (6000 in the \
                        messages, 4000 in the completion)";
    let thought =
        json!({ "messages": [{ "content": [{ "type": "thinking" }, { "type": "text" }] }] });
    let cap = |cap| json!({ "max_tokens": cap });
    let signed = |by| json!({ "messages": [{ "tool_calls": [{ "extra_content": { "google": { "thought_signature": by } } }] }] });
    for (cause, message, before, after) in [
        (
            Cause::Overflow,
            "input and `max_tokens` exceed context limit: 6000 + 4000 > 8192",
            cap(4000),
            cap(2192),
        ),
        (
            Cause::Overflow,
            "`inputs` tokens + `max_new_tokens` must be <= 8193. Given: 300 `inputs` tokens and 32000 `max_new_tokens`",
            cap(32000),
            cap(7893),
        ),
        (
            Cause::Overflow,
            "'max_tokens' is too large: 32000. The maximum context length is 32768 and your request has 1000 input tokens",
            cap(32000),
            cap(31768),
        ),
        (
            Cause::NoCredit,
            "but can only afford 3000.",
            json!({}),
            cap(3000),
        ),
        (
            Cause::BadRequest,
            "Corrupted thought signature",
            signed("x"),
            signed("skip_thought_signature_validator"),
        ),
        (
            Cause::BadRequest,
            "does not support effort level 'medium'",
            json!({ "output_config": { "effort": "medium" } }),
            json!({}),
        ),
        (
            Cause::BadRequest,
            "max_tokens is above the maximum",
            cap(32000),
            cap(16000),
        ),
        (
            Cause::Overflow,
            "maximum context length is 64000 tokens. However, you requested 32000 output tokens and your prompt contains at least 32001 input tokens",
            cap(32000),
            cap(16000),
        ),
        (
            Cause::BadRequest,
            "Function tools with reasoning_effort are not supported",
            json!({ "tools": [{}] }),
            json!({ "tools": [{}], "reasoning_effort": "none" }),
        ),
        (
            Cause::BadRequest,
            "Thinking may not be enabled when tool_choice forces tool use",
            json!({ "thinking": { "type": "adaptive" }, "context_management": { "edits": [{ "type": "clear_thinking_20251015" }] } }),
            json!({}),
        ),
        (
            Cause::BadRequest,
            "stream_options should be set along with stream",
            json!({ "stream_options": {} }),
            json!({}),
        ),
        (
            Cause::Overflow,
            overflow,
            json!({ "max_tokens": 4000 }),
            json!({ "max_tokens": 2192 }),
        ),
        (
            Cause::NoCredit,
            "but can only afford 3000.",
            json!({ "max_tokens": 4000 }),
            json!({ "max_tokens": 3000 }),
        ),
        (
            Cause::BadRequest,
            "Invalid `signature` in `thinking` block",
            thought,
            json!({ "messages": [{ "content": [{ "type": "text" }] }] }),
        ),
    ] {
        assert_eq!(
            after_the_fix(cause, message, &before),
            Some((after, FixScope::Request)),
            "{message}"
        );
    }
}

#[test]
fn what_changes_the_answer_is_never_dropped() {
    let request = json!({ "stop": ["x"], "tools": [{}], "response_format": { "type": "json_object" }, "temperature": 9, "max_tokens": 900 });
    for message in [
        "Unsupported parameter: 'stop'",
        "Unknown field `tools`",
        "response_format is unsupported",
        "temperature must be under 2",
        "max_tokens is too large for 300 input tokens",
        "Error code: 400 - max_tokens exceeds the limit",
    ] {
        assert_eq!(
            after_the_fix(Cause::BadRequest, message, &request),
            None,
            "{message}"
        );
    }
}

/// The request after a fix that is remembered.
fn fixed(message: &str, request: Value) -> Value {
    let (after, scope) = after_the_fix(Cause::BadRequest, message, &request).expect(message);
    assert_eq!(scope, FixScope::Conversation, "{message}");
    after
}

fn says(role: &str, text: &str) -> Value {
    json!({ "role": role, "content": text })
}

fn calls(id: &str, name: &str, arguments: &str) -> Value {
    let call = json!({ "id": id, "function": { "name": name, "arguments": arguments } });
    json!({ "role": "assistant", "tool_calls": [call] })
}

fn result(id: &str) -> Value {
    json!({ "role": "tool", "tool_call_id": id, "content": "ok" })
}

#[test]
fn reasoning_keeps_its_meaning_in_the_form_that_the_model_takes() {
    let effort = |level| json!({ "reasoning_effort": level });
    assert_eq!(
        fixed(
            "Unsupported value: 'reasoning_effort' does not support 'max'",
            effort("max")
        ),
        effort("xhigh")
    );
    assert_eq!(
        fixed("'reasoning_effort' does not support 'none'", effort("none")),
        effort("minimal")
    );
    assert_eq!(
        fixed("\"small\" does not support thinking", effort("low")),
        json!({})
    );

    let adaptive = json!({ "max_tokens": 64000, "thinking": { "type": "adaptive" }, "output_config": { "effort": "high" } });
    let by_budget = fixed(
        "adaptive thinking is not supported on this model",
        adaptive.clone(),
    );
    assert_eq!(
        by_budget["thinking"],
        json!({ "type": "enabled", "budget_tokens": 16384 })
    );
    assert_eq!(
        fixed(
            "\"thinking.type.enabled\" is not supported. Use adaptive",
            by_budget
        ),
        adaptive
    );
}

#[test]
fn one_row_mends_a_schema_in_either_protocol() {
    let as_chat =
        |schema| json!({ "tools": [{ "function": { "name": "f", "parameters": schema } }] });
    let as_messages = |schema| json!({ "tools": [{ "name": "f", "input_schema": schema }] });
    let object = |properties| json!({ "type": "object", "properties": properties });
    for (message, before, after) in [
        (
            "Unknown name \"$schema\" at 'function_declarations[0]'",
            json!({ "$schema": "x", "properties": { "$schema": {} } }),
            json!({ "properties": { "$schema": {} } }),
        ),
        (
            "Invalid schema: '(?!a)' is not a 'regex'",
            object(json!({ "pattern": { "pattern": "(?!a)" } })),
            object(json!({ "pattern": { "description": "(pattern: \"(?!a)\")" } })),
        ),
    ] {
        assert_eq!(
            fixed(message, as_chat(before.clone())),
            as_chat(after.clone())
        );
        assert_eq!(fixed(message, as_messages(before)), as_messages(after));
    }
}

#[test]
fn a_long_name_is_shortened_wherever_it_stands() {
    let long = "mcp__".repeat(20);
    let named = json!({ "function": { "name": long } });
    let request =
        json!({ "tools": [named], "tool_choice": named, "messages": [calls("1", &long, "{}")] });
    let after = fixed(
        "Invalid 'tools[0].function.name': string too long, maximum length 64",
        request,
    );
    let short = after["tools"][0]["function"]["name"].as_str().unwrap();
    assert!(short.len() == 64 && crate::protocol::is_short_name_of(short, &long));
    assert_eq!(after.to_string().matches(short).count(), 3);
}

#[test]
fn only_an_image_that_the_talk_has_left_behind_is_dropped() {
    let shows = json!({ "role": "user", "content": [{ "type": "image_url" }] });
    let blind = |messages| {
        after_the_fix(
            Cause::Unsupported,
            "unknown variant `image_url`",
            &json!({ "messages": messages }),
        )
    };
    let (after, scope) = blind(json!([
        shows,
        says("assistant", "A cat."),
        says("user", "Now the tests.")
    ]))
    .unwrap();
    assert!(scope == FixScope::LastResort && !after.to_string().contains("image_url"));
    assert_eq!(blind(json!([shows])), None);
    assert_eq!(
        blind(json!([
            shows,
            calls("1", "f", "{}"),
            result("1"),
            says("user", "Reminder.")
        ])),
        None
    );
    assert_eq!(
        blind(json!([
            shows,
            says("assistant", "A cat."),
            says("user", "And this?"),
            shows
        ])),
        None
    );
}

#[test]
fn a_history_too_large_to_read_is_not_taken_for_an_empty_one() {
    let request = json!({ "messages": vec![json!({ "x": 1 }); 200_000] });
    let refusal = "Unknown parameter: 'messages[3].x'.";
    let fixed = after_the_fix(Cause::BadRequest, refusal, &request);
    assert_eq!(fixed.map(|(_, scope)| scope), None);
    let mut body = Object::from_value(&request);
    let drop = Fix::Drop(vec!["messages".into()]);
    assert!(!drop.apply(&mut body, Protocol::OpenAi.dialect()).unwrap());
}
