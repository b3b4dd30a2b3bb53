//! The table of symptoms and fixes. To teach standin a new refusal, add a row here and a case to the test below.

use super::fix::{Fix, IdRule, may_drop, output_cap};
use crate::{
    outcome::{Cause, Failure},
    protocol::json::Object,
};

/// The least output worth asking for when the prompt or the credit leaves little room.
const SMALLEST_USEFUL_CAP: u64 = 1024;

struct Symptom {
    /// The error must hold one phrase from each group.
    says: &'static [&'static [&'static str]],
    fix: fn(&Evidence) -> Option<Fix>,
    scope: FixScope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FixScope {
    /// For every request to this model, so it is remembered.
    Model,
    Request,
}

#[rustfmt::skip]
const REFUSES: &[&str] = &[
    "unsupported", "not support", "n't support", "unknown", "unrecognized", "unrecognised", "not permitted", "not allowed",
    "unexpected", "deprecated", "extra_forbidden", "only the default", "additional properties",
];
const CAP: &[&str] = &[
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "maxoutputtokens",
    "output tokens",
];
const TOO_HIGH: &[&str] = &[
    "too large",
    "at most",
    "range",
    "maximum",
    "exceed",
    "less than",
    "<=",
    "too high",
];
#[rustfmt::skip]
const COUNTS_THE_PROMPT: &[&str] =
    &["in the completion", "in the output", "exceed context limit", "input tokens", "`inputs` tokens", "prompt tokens"];
const ID: &[&str] = &[
    "].id",
    "tool_call_id",
    "tool call id",
    "tool_use.id",
    "tool_use_id",
    "`tool_use` ids",
    "call_id",
];

/// The first row that matches, and whose fix would change the request, is taken.
#[rustfmt::skip]
const SYMPTOMS: &[Symptom] = {
    use FixScope::{Model, Request};
    const fn row(says: &'static [&'static [&'static str]], fix: fn(&Evidence) -> Option<Fix>, scope: FixScope) -> Symptom {
        Symptom { says, fix, scope }
    }
    &[
        row(&[&["can only afford"]], |e| e.cap_if_useful(e.number_after(&["can only afford"])?), Request),
        row(&[COUNTS_THE_PROMPT], room_left_by_the_prompt, Request),
        row(&[CAP, TOO_HIGH], stated_cap, Model),
        row(&[&["max_tokens"], &["max_completion_tokens"]], |_| Some(Fix::Rename { from: "max_tokens", to: "max_completion_tokens" }), Model),
        row(&[&["max_completion_tokens"], REFUSES], |_| Some(Fix::Rename { from: "max_completion_tokens", to: "max_tokens" }), Model),
        row(&[&["developer"]], |_| Some(Fix::DeveloperAsSystem), Model),
        row(&[&["sequence, expected a string", "be a string", "valid string", "expected string", "expected a string, but got an array"]], |_| Some(Fix::FlattenContent), Model),
        row(&[&["text content blocks must"]], |_| Some(Fix::StripBlankText), Model),
        row(&[ID, &["length of 9"]], |_| Some(Fix::ReplaceIds(IdRule::NineAlphanumerics)), Model),
        row(&[ID, &["too long", "length", "pattern", "unique", "duplicate", "characters"]], |_| Some(Fix::ReplaceIds(IdRule::Plain)), Model),
        row(&[&["reasoning_content"], &["passed back", "missing", "required"]], |_| Some(Fix::SupplyReasoning), Model),
        row(&[&["reasoning_content"], REFUSES], |_| Some(Fix::DropInside("reasoning_content")), Model),
        row(&[&["reasoning_details"], REFUSES], |_| Some(Fix::DropInside("reasoning_details")), Model),
        row(&[&["extra_content"], REFUSES], |_| Some(Fix::DropInside("extra_content")), Model),
        row(&[&["cache_control."], REFUSES], |_| Some(Fix::DropInside("cache_control")), Request),
        row(&[&["cache_control"], REFUSES], |_| Some(Fix::DropInside("cache_control")), Model),
        row(&[&["thought_signature", "thought signature"], &["missing"]], |_| Some(Fix::SkipThoughtSignatures), Model),
        row(&[&["thought_signature", "thought signature"]], |_| Some(Fix::VoidThoughtSignatures), Request),
        row(&[&["thinking"], &["signature", "cannot be modified", "different conversation"]], |_| Some(Fix::StripThinking), Request),
        row(&[&["expected `thinking`", "start with a thinking block", "thinking may not be enabled"]], |_| leave_out("thinking"), Request),
        row(&[&["thinking.type", "adaptive thinking"], REFUSES], |_| leave_out("thinking"), Request),
        row(&[&["tools with reasoning_effort"]], |_| Some(Fix::NoReasoningWithTools), Model),
        row(&[&["effort"], &["level", "value"], REFUSES], |_| Some(Fix::DropEffort), Request),
        row(&[&["effort", "output_config"], REFUSES], |_| Some(Fix::DropEffort), Model),
        row(&[&["top_p"], &["cannot both"]], |_| leave_out("top_p"), Request),
        row(&[&["only allowed"]], named_fields, Request),
        row(&[&["only"], &["is allowed"]], named_fields, Model),
        row(&[&["tools", "tool_calls"], &["empty array", "is too short", "not be empty"]], |_| Some(Fix::DropEmptyLists), Model),
        row(&[&["stream_options"]], |e| leave_out("stream_options").filter(|_| e.sent.get("stream") != Some(true)), Request),
        row(&[&["include_usage", "stream_options"]], |_| leave_out("stream_options"), Model),
        row(&[&["reasoning_effort"], &["value"], REFUSES], |_| leave_out("reasoning_effort"), Request),
        row(&[REFUSES], named_fields, Model),
    ]
};

struct Evidence<'a> {
    cause: Cause,
    /// The error's code, parameter and message, in lower case.
    text: String,
    sent: &'a Object,
}

/// The fix for the error that `sent` earned, if there is one which has not been tried.
pub fn diagnose(failure: &Failure, sent: &Object, tried: &[Fix]) -> Option<(Fix, FixScope)> {
    let curable = [Cause::BadRequest, Cause::Overflow, Cause::NoCredit].contains(&failure.cause);
    let error = failure.provider_error.as_ref().filter(|_| curable)?;
    let code = failure.detail.as_deref().unwrap_or_default();
    let param = error.param.as_deref().unwrap_or_default();
    let text = format!("{code} '{param}' {}", error.message).to_lowercase();
    let evidence = Evidence {
        cause: failure.cause,
        text,
        sent,
    };
    let shown = |symptom: &&Symptom| {
        (evidence.cause == Cause::BadRequest || symptom.scope == FixScope::Request)
            && symptom
                .says
                .iter()
                .all(|group| group.iter().any(|phrase| evidence.text.contains(phrase)))
    };
    let mut fixes = SYMPTOMS
        .iter()
        .filter(shown)
        .filter_map(|symptom| Some(((symptom.fix)(&evidence)?, symptom.scope)));
    fixes.find(|(fix, _)| !tried.contains(fix) && fix.apply(&mut sent.clone()))
}

impl Evidence<'_> {
    fn number_after(&self, phrases: &[&str]) -> Option<u64> {
        phrases
            .iter()
            .find_map(|phrase| numbers(self.text.split_once(phrase)?.1).next())
    }

    fn cap_if_useful(&self, cap: u64) -> Option<Fix> {
        let fix = if output_cap(self.sent).is_some() {
            Fix::CapOutput
        } else {
            Fix::SupplyCap
        };
        (cap >= SMALLEST_USEFUL_CAP).then_some(fix(cap))
    }
}

fn leave_out(field: &str) -> Option<Fix> {
    Some(Fix::Drop(vec![field.to_owned()]))
}

/// Whole words only, so that the date in a model's name is not a number.
fn numbers(text: &str) -> impl Iterator<Item = u64> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !",-_".contains(c));
    words.flat_map(|word| {
        let grouped = word
            .trim_end_matches(',')
            .split(',')
            .skip(1)
            .all(|group| group.len() == 3);
        let joined = if grouped {
            word.replace(',', "")
        } else {
            word.to_owned()
        };
        joined
            .split(',')
            .filter_map(|digits| digits.parse().ok())
            .collect::<Vec<_>>()
    })
}

/// An error that counts the prompt names no cap that holds for another request.
fn stated_cap(evidence: &Evidence) -> Option<Fix> {
    let counts_the_prompt = COUNTS_THE_PROMPT
        .iter()
        .any(|phrase| evidence.text.contains(phrase));
    let asked = output_cap(evidence.sent).filter(|_| !counts_the_prompt)?;
    let exclusive = u64::from(evidence.text.contains("(exclusive)"));
    let caps = numbers(&evidence.text).map(|number| number.saturating_sub(exclusive));
    // Gateways put the status in the message.
    caps.filter(|cap| (64..asked).contains(cap) && !(400..500).contains(cap))
        .max()
        .map(Fix::CapOutput)
}

/// The error gives the window, and either the prompt's size or the sum of that and the cap.
fn room_left_by_the_prompt(evidence: &Evidence) -> Option<Fix> {
    let window = evidence.number_after(&["context length", "must be <=", ">"])?;
    let by_the_sum = || {
        evidence
            .number_after(&["requested"])?
            .checked_sub(output_cap(evidence.sent)?)
    };
    let prompt = evidence
        .number_after(&["context limit", "request has", "given:"])
        .or_else(by_the_sum)?;
    evidence.cap_if_useful(window.checked_sub(prompt)?)
}

/// The fields of the request that the error names. A plain word such as `store` has to be set off as a name.
fn named_fields(evidence: &Evidence) -> Option<Fix> {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let is_named = |field: &str| {
        evidence
            .text
            .match_indices(&field.to_lowercase())
            .any(|(at, name)| {
                let before = &evidence.text[..at];
                let after = &evidence.text[at + name.len()..];
                let set_off = before.ends_with(['\'', '"', '`'])
                    || before.ends_with(": ")
                    || after.starts_with(':');
                !before.ends_with(in_word)
                    && !after.starts_with(in_word)
                    && (set_off || name.contains('_') || name.len() > 8)
            })
    };
    let fields = evidence.sent.fields().map(|(field, _)| field);
    let named = fields.filter(|field| {
        Failure::code(field).is_some() && is_named(field) && may_drop(evidence.sent, field)
    });
    // One complaint may mention a second field in passing, but some errors hold several complaints.
    let complaints = evidence.text.matches("unknown name").count().max(1);
    Some(Fix::Drop(
        named.take(complaints).map(String::from).collect(),
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{config::Protocol, outcome::ProviderError};

    /// The request after the fix for `message`, and whether that fix is remembered.
    fn cure(cause: Cause, message: &str, request: &Value) -> Option<(Value, FixScope)> {
        let error = ProviderError {
            protocol: Protocol::OpenAi,
            body: None,
            message: message.into(),
            param: None,
        };
        let failure = Failure {
            provider_error: Some(Box::new(error)),
            ..cause.into()
        };
        let mut body = Object::from_value(request);
        let (fix, scope) = diagnose(&failure, &body, &[])?;
        fix.apply(&mut body);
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
                "Invalid 'tools': empty array",
                json!({ "tools": [], "tool_choice": "auto", "messages": [{ "tool_calls": [] }] }),
                one(json!({})),
            ),
            (
                "unknown variant `developer`",
                one(json!({ "role": "developer" })),
                one(json!({ "role": "system" })),
            ),
            (
                "invalid type: sequence, expected a string",
                one(json!({ "content": [{ "text": "a" }, { "text": "b" }] })),
                one(json!({ "content": "a\n\nb" })),
            ),
            (
                "property 'reasoning_content' is unsupported",
                one(json!({ "reasoning_content": "x" })),
                one(json!({})),
            ),
            (
                "text content blocks must contain non-whitespace text",
                one(json!({ "content": [{ "text": "\n" }, { "type": "tool_use" }] })),
                one(json!({ "content": [{ "type": "tool_use" }] })),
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
                one(
                    json!({ "content": [{ "cache_control": {}, "input": { "cache_control": 1 } }] }),
                ),
                one(json!({ "content": [{ "input": { "cache_control": 1 } }] })),
            ),
        ] {
            assert_eq!(
                cure(Cause::BadRequest, message, &before),
                Some((after, FixScope::Model)),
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
                "does not support effort level 'xhigh'",
                json!({ "output_config": { "effort": "xhigh" } }),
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
                cure(cause, message, &before),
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
                cure(Cause::BadRequest, message, &request),
                None,
                "{message}"
            );
        }
    }

    #[test]
    fn a_replaced_id_is_replaced_in_its_result_too() {
        let round = |id| {
            [
                json!({ "tool_calls": [{ "id": id }] }),
                json!({ "tool_call_id": id }),
            ]
        };
        let request =
            json!({ "messages": ([round("fine"), round("f.x:0"), round("fine")].concat()) });
        let (fixed, _) = cure(
            Cause::BadRequest,
            "tool_call_id does not match the pattern",
            &request,
        )
        .unwrap();
        let ids: Vec<_> = fixed["messages"]
            .as_array()
            .unwrap()
            .chunks(2)
            .map(|pair| {
                assert_eq!(pair[0]["tool_calls"][0]["id"], pair[1]["tool_call_id"]);
                pair[1]["tool_call_id"].as_str().unwrap()
            })
            .collect();
        assert!(
            ids[0] == "fine" && ids[1].len() == 9 && ids[2].len() == 9 && ids[1] != ids[2],
            "{ids:?}"
        );
    }
}
