//! Picks a [`Fix`] from the wording of a provider's error.
//!
//! Each row of [`SYMPTOMS`] has the phrases to look for, a function that builds the fix, and the
//! fix's scope. The first matching row with an untried fix that changes the request wins. To teach
//! standin a new refusal, add a row here and a case to the tests.

use super::{
    Fix, FixScope,
    evidence::{COUNTS_THE_PROMPT, Evidence},
};
use crate::{
    config::Model,
    json::Object,
    outcome::{Cause, Failure},
    protocol::{editing::ReasoningForm, plain::Form},
};

/// The error must hold one phrase from each group.
type Phrases = &'static [&'static [&'static str]];
type BuildFix = fn(&Evidence) -> Option<Fix>;

struct Symptom {
    says: Phrases,
    build_fix: BuildFix,
    scope: FixScope,
    /// Every row applies to [`Cause::BadRequest`]. This is one more cause that it applies to.
    also: Option<Cause>,
}

impl Symptom {
    const fn also(self, cause: Cause) -> Self {
        Self {
            also: Some(cause),
            ..self
        }
    }
}

/// A row whose fix is remembered for the conversation.
const fn per_conversation(says: Phrases, build_fix: BuildFix) -> Symptom {
    Symptom {
        says,
        build_fix,
        scope: FixScope::Conversation,
        also: None,
    }
}

/// A row whose fix holds for one request.
const fn per_request(says: Phrases, build_fix: BuildFix) -> Symptom {
    Symptom {
        scope: FixScope::Request,
        ..per_conversation(says, build_fix)
    }
}

const fn last_resort(says: Phrases, build_fix: BuildFix) -> Symptom {
    Symptom {
        scope: FixScope::LastResort,
        ..per_conversation(says, build_fix)
    }
}

#[rustfmt::skip]
mod phrases {
    pub const REFUSES: &[&str] = &[
        "unsupported", "not support", "n't support", "unknown", "unrecognized", "unrecognised",
        "not permitted", "not allowed", "unexpected", "deprecated", "extra_forbidden",
        "only the default", "additional properties",
    ];
    pub const UNKNOWN: &[&str] = &[
        "unknown name", "unknown field", "unknown parameter", "unrecognized", "unrecognised",
        "extra inputs", "extra_forbidden", "additional properties",
    ];
    pub const CAP: &[&str] = &[
        "max_tokens", "max_completion_tokens", "max_output_tokens", "maxoutputtokens",
        "output tokens",
    ];
    pub const TOO_HIGH: &[&str] =
        &["too large", "at most", "range", "maximum", "exceed", "less than", "<=", "too high"];
    pub const TEMPLATE_OBJECTS: &[&str] = &[
        "surrogate", "alternate", "unexpected role", "unexpected message role", "after role", "successive user", "consecutive",
    ];
    pub const NAME: &[&str] = &["function.name", "function name", "tool name", "].name", ".name:"];
    pub const SCHEMA: &[&str] = &["schema", "parameters", "function_declarations"];
    pub const SHAPE: &[&str] = &[
        "missing items", "items: missing", "missing properties", "oneof", "anyof", "allof", "$ref",
        "$defs", "not repeating", "type 'object'", "type: \"object\"", "not of type 'array'",
    ];
    pub const OUT_OF_PLACE: &[&str] = &[
        "beginning", "first message", "be first", "the start", "only one", "multiple", "single",
        "unexpected role", "after role", "only be", "only allowed",
    ];
    pub const REASONING: &[&str] = &["reasoning", "thinking", "effort"];
}

/// The first row that matches, and whose fix would change the request, is taken.
#[rustfmt::skip]
const SYMPTOMS: &[Symptom] = {
    use Cause::{NoCredit, Overflow, ServerError, UnknownModel, Unsupported};
    use phrases::*;
    &[
        // Servers that apply a chat template, such as llama.cpp, report its objections as a 500.
        per_conversation(&[TEMPLATE_OBJECTS], |_| Some(Fix::Simplify(Form::Plain))).also(ServerError),

        per_conversation(&[&["v1/responses", "responses api"]], |e| e.other_endpoint()).also(UnknownModel),
        per_conversation(&[&["v1/responses", "responses api"]], |e| e.other_endpoint()).also(Unsupported),

        per_conversation(&[&["anthropic-beta", "beta flag"]], |_| Some(Fix::DropBetas)),

        // The output cap.
        per_request(&[&["can only afford"]], |e| e.affordable_cap()).also(NoCredit),
        per_request(&[COUNTS_THE_PROMPT], |e| e.cap_left_by_the_prompt()).also(Overflow),
        per_conversation(&[CAP, TOO_HIGH], |e| e.stated_cap()),
        per_conversation(&[&["max_tokens"], &["max_completion_tokens"], REFUSES], |_| rename("max_tokens", "max_completion_tokens")),
        per_conversation(&[&["max_completion_tokens"], REFUSES], |_| rename("max_completion_tokens", "max_tokens")),
        per_request(&[CAP, TOO_HIGH], |e| e.halved_cap()).also(Overflow),
        per_conversation(&[&["max_tokens"], &["max_completion_tokens"]], |_| rename("max_tokens", "max_completion_tokens")),

        // Tools.
        per_conversation(&[NAME, &["long", "length", "pattern", "at most", "must"]], |e| e.shorter_names()),
        per_conversation(&[&["not a 'regex'", "invalid regex", "regex pattern", "lookaround", "lookahead"]], |_| Some(Fix::DropSchemaKeywords(vec!["pattern"]))),
        per_conversation(&[SCHEMA, &["not a valid format"]], |_| Some(Fix::DropSchemaKeywords(vec!["format"]))),
        per_conversation(&[SCHEMA, &["required to be supplied"]], |_| Some(Fix::DropInside("strict"))),
        per_conversation(&[SCHEMA, SHAPE], |_| Some(Fix::Simplify(Form::Plain))).also(ServerError),
        per_conversation(&[SCHEMA], |e| e.named_keywords()),
        per_conversation(&[&["tool_choice"]], |_| Some(Fix::RespellToolChoice { from: "any", to: "required" })),
        per_conversation(&[&["tool_choice"], &["any"]], |_| Some(Fix::RespellToolChoice { from: "required", to: "any" })),
        
        per_conversation(&[&["response_format", "json_schema"], &["unavailable", "not support", "unsupported"]], |_| Some(Fix::SchemaAsInstruction)),

        // The history.
        per_conversation(&[&["arguments"], &["json", "parse"]], |_| Some(Fix::Simplify(Form::Plain))).also(ServerError),
        per_conversation(&[&["developer"]], |_| Some(Fix::DeveloperAsSystem)),
        per_conversation(&[&["system"], OUT_OF_PLACE], |_| Some(Fix::Simplify(Form::Plain))).also(ServerError),
        per_conversation(&[&["system role", "role 'system'", "system message", "developer instruction"], &["not support", "unsupported", "not enabled"]], |_| Some(Fix::SystemAsUser)).also(ServerError),
        
        last_resort(&[&["image", "vision", "multimodal"]], |_| Some(Fix::DropOldImages)).also(Unsupported),

        // Past reasoning.
        per_conversation(&[&["reasoning_content"], &["passed back", "missing", "required"]], |_| Some(Fix::SupplyReasoning)),
        per_conversation(&[&["thought_signature", "thought signature"], &["missing"]], |_| Some(Fix::SkipThoughtSignatures)),
        per_request(&[&["thought_signature", "thought signature"]], |_| Some(Fix::VoidThoughtSignatures)),
        per_request(&[&["thinking"], &["signature", "cannot be modified", "different conversation"]], |_| Some(Fix::StripSealedReasoning)),
        per_conversation(&[&["'include'", "encrypted content is not supported"]], |_| leave_out("include")),
        per_request(&[&["item with id 'rs_"], &["not found"]], |_| Some(Fix::StripSealedReasoning)).also(UnknownModel),
        
        per_request(&[&["encrypted content", "encrypted_content"]], |_| Some(Fix::StripSealedReasoning)),
        per_request(&[&["cache_control."], REFUSES], |_| Some(Fix::DropInside("cache_control"))),
        per_conversation(&[REFUSES], |e| e.named_nested_field()),

        // Reasoning settings. Only what changes nothing in how the model works is remembered.
        per_request(&[&["expected `thinking`", "start with a thinking block", "thinking may not be enabled"]], |_| Some(Fix::DropReasoning)),
        per_request(&[&["tools with reasoning_effort"]], |_| Some(Fix::NoReasoningWithTools)),
        per_conversation(&[&["adaptive"]], |_| Some(Fix::RespellReasoning(ReasoningForm::Budget))),
        per_conversation(&[&["thinking.type.enabled"]], |_| Some(Fix::RespellReasoning(ReasoningForm::Effort))),
        per_request(&[&["clear_thinking"]], |_| Some(Fix::DropReasoning)),
        per_conversation(&[&["effort"]], |e| e.nearest_reasoning()),
        per_request(&[&["effort"], &["level", "value"], REFUSES], |_| Some(Fix::DropEffort)),
        per_conversation(&[&["effort", "output_config"], REFUSES], |_| Some(Fix::DropEffort)),
        per_conversation(&[&["does not support thinking"]], |_| Some(Fix::DropReasoning)),
        per_conversation(&[&["reasoning_effort"], UNKNOWN], |_| leave_out("reasoning_effort")),
        

        // Other fields.
        per_request(&[&["top_p"], &["cannot both"]], |_| leave_out("top_p")),
        per_request(&[&["only allowed"]], |e| e.named_fields()),
        per_conversation(&[&["only"], &["is allowed"]], |e| e.named_fields()),
        per_request(&[&["stream_options"]], |e| leave_out("stream_options").filter(|_| e.sent.get("stream") != Some(true))),
        per_conversation(&[&["include_usage", "stream_options"]], |_| leave_out("stream_options")),
        per_conversation(&[&["stream"], &["false", "only", "must", "required"]], |e| (e.sent.get("stream") != Some(true)).then_some(Fix::AskForAStream)),
        per_conversation(&[REFUSES], |e| e.named_fields()),
        per_request(&[REASONING, REFUSES], |_| Some(Fix::DropReasoning)),
    ]
};

/// The fix for the error that `sent` earned, if there is one which has not been tried.
pub fn diagnose(
    failure: &Failure,
    sent: &Object,
    model: &Model,
    tried: &[Fix],
) -> Option<(Fix, FixScope)> {
    // A provider may lack a protocol that its vendor speaks, or that its own error advised.
    let lacks_the_path = failure.cause == Cause::UnknownModel || failure.status == Some(501);
    if lacks_the_path && model.protocol != model.usual_protocol {
        return Some((Fix::Speak(model.usual_protocol), FixScope::Conversation));
    }
    let dialect = model.protocol.dialect();
    let error = failure.provider_error.as_ref()?;
    let code = failure.detail.as_deref().unwrap_or_default();
    let param = error.param.as_deref().unwrap_or_default();
    let text = format!("{code} '{param}' {}", error.message).to_lowercase();
    let evidence = Evidence {
        text,
        sent,
        dialect,
    };
    SYMPTOMS
        .iter()
        .filter(|symptom| failure.cause == Cause::BadRequest || symptom.also == Some(failure.cause))
        .filter(|symptom| symptom.says.iter().all(|group| evidence.says_any(group)))
        .filter_map(|symptom| Some(((symptom.build_fix)(&evidence)?, symptom.scope)))
        .find(|(fix, _)| match fix {
            Fix::Simplify(form) => Fix::form(tried) < *form,
            _ => !tried.contains(fix) && fix.apply(&mut sent.clone(), dialect) == Ok(true),
        })
}

fn leave_out(field: &str) -> Option<Fix> {
    Some(Fix::Drop(vec![field.to_owned()]))
}

fn rename(from: &'static str, to: &'static str) -> Option<Fix> {
    Some(Fix::Rename { from, to })
}
