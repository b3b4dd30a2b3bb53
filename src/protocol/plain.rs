//! The plain form of a conversation: the one that every server takes.
//!
//! No table of wordings keeps up with what providers refuse, so a refusal that standin cannot explain
//! is answered by saying the same thing with nothing unusual in it. That is one system prompt, turns
//! that alternate and are never empty, calls and results in pairs, and simple functions. As in
//! translation, no turn depends on a later one, so the prompt cache holds.

use std::{borrow::Cow, collections::HashMap};

use base64::Engine;
use serde_json::Value;

use super::{
    Reasoning,
    calls::{short_name, substitute_id},
    content::{JSON_INSTRUCTION, as_reminder},
    conversation::{Options, Output, Part, PastCall, ToolChoice, ToolResult, Turn},
    schema,
};
use crate::json::Raw;

const LONGEST_NAME: usize = 64;
/// An output cap that hardly any model refuses.
pub const MODEST_CAP: u64 = 8192;
const NO_RESULT: &str = "No result was recorded for this call.";

/// How far a request is from the client's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    #[default]
    AsGiven,
    /// The same meaning, with nothing unusual in it.
    Plain,
    /// Plain, and with fewer settings. standin itself enforces what shapes the answer.
    Bare,
}

/// Puts turns into plain form, one after another.
#[derive(Default)]
pub struct Arranger {
    /// The calls of the last turn, as their ids in the request and in plain form.
    unanswered: Vec<(String, String)>,
    calls_so_far: usize,
    has_begun: bool,
}

impl Arranger {
    /// The turns that take the place of `turn`. It must not be of the same side as the one before.
    pub fn arrange<'a>(&mut self, turn: Turn<'a>) -> Vec<Turn<'a>> {
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        match turn {
            Turn::Assistant { parts, calls, .. } => {
                let calls = calls.into_iter().map(|call| self.rename(call)).collect();
                let answer = Turn::Assistant {
                    reasoning: Cow::default(),
                    parts: joined(parts, ""),
                    calls,
                };
                let opening = is_first.then(|| user_says(vec![text("Begin.")]));
                opening.into_iter().chain([answer]).collect()
            }
            Turn::User { results, parts } => {
                let (results, displaced) = self.pair(results);
                let parts = joined(displaced.into_iter().chain(parts).collect(), "\n\n");
                if results.is_empty() || parts.is_empty() {
                    return vec![Turn::User { results, parts }];
                }
                // Some chat templates take no user straight after a tool.
                let noted = Turn::Assistant {
                    reasoning: Cow::default(),
                    parts: vec![text("Noted.")],
                    calls: Vec::new(),
                };
                vec![
                    Turn::User {
                        results,
                        parts: Vec::new(),
                    },
                    noted,
                    user_says(parts),
                ]
            }
        }
    }

    /// Gives a call a short name, and a unique id of nine letters and digits, as Mistral demands.
    fn rename<'a>(&mut self, call: PastCall<'a>) -> PastCall<'a> {
        self.calls_so_far += 1;
        let id = substitute_id(&format!("{}#{}", call.id, self.calls_so_far));
        self.unanswered.push((call.id.into_owned(), id.clone()));
        PastCall {
            id: id.into(),
            name: short_name(&call.name, LONGEST_NAME).into(),
            input: call.input,
        }
    }

    /// Returns one result for each call of the last turn, and what cannot stay in a result: files,
    /// and results that answer no call.
    fn pair<'a>(&mut self, given: Vec<ToolResult<'a>>) -> (Vec<ToolResult<'a>>, Vec<Part<'a>>) {
        let calls = std::mem::take(&mut self.unanswered);
        let mut places = HashMap::<&str, Vec<usize>>::new();
        for (place, (id, _)) in calls.iter().enumerate().rev() {
            places.entry(id).or_default().push(place);
        }
        let missing = |(_, id): &(_, String)| ToolResult {
            id: id.clone().into(),
            parts: vec![text(NO_RESULT)],
            failed: false,
        };
        let mut results: Vec<_> = calls.iter().map(missing).collect();
        let mut displaced = Vec::new();
        for mut result in given {
            let Some(place) = places.get_mut(&*result.id).and_then(Vec::pop) else {
                displaced.push(text("The result of an earlier tool call:"));
                displaced.append(&mut result.parts);
                continue;
            };
            let files = displaced.len();
            displaced.extend(result.parts.extract_if(.., |part| part.is_a_file()));
            if result.parts.is_empty() {
                result.parts.push(text(if displaced.len() > files {
                    "The file follows."
                } else {
                    "(no output)"
                }));
            }
            results[place].parts = joined(result.parts, "\n\n");
            results[place].failed = result.failed;
        }
        (results, displaced)
    }
}

fn text(text: &str) -> Part<'_> {
    Part::Text(text.into())
}

fn user_says(parts: Vec<Part>) -> Turn {
    Turn::User {
        results: Vec::new(),
        parts,
    }
}

/// Leaves out what says nothing. Returns whether anything is left of the turn.
pub fn tidy(turn: &mut Turn) -> bool {
    match turn {
        Turn::User { results, parts } => {
            results
                .iter_mut()
                .for_each(|result| result.parts.retain(Part::says_something));
            parts.retain(Part::says_something);
            !results.is_empty() || !parts.is_empty()
        }
        Turn::Assistant { parts, calls, .. } => {
            parts.retain(Part::says_something);
            !calls.is_empty() || !parts.is_empty()
        }
    }
}

/// Joins neighbouring texts, since some servers take only a string, and puts images under their true type.
pub fn joined<'a>(parts: Vec<Part<'a>>, separator: &str) -> Vec<Part<'a>> {
    let mut plain = Vec::new();
    for part in parts {
        let part = match part {
            Part::SystemNote(note) => Part::Text(as_reminder(&note).into()),
            Part::Image(url) => Part::Image(truly_typed(&url).map_or(url, Into::into)),
            Part::CacheMark(_) => continue,
            other => other,
        };
        match (plain.last_mut(), part) {
            (Some(Part::Text(before)), Part::Text(more)) => {
                before.to_mut().extend([separator, &more])
            }
            (_, part) => plain.push(part),
        }
    }
    plain
}

/// The `data:` URL under the type that its first bytes show, if it states another.
fn truly_typed(url: &str) -> Option<String> {
    let (stated, data) = url.strip_prefix("data:")?.split_once(";base64,")?;
    let kind = match base64::engine::general_purpose::STANDARD
        .decode(data.get(..8)?)
        .ok()?[..]
    {
        [0x89, b'P', b'N', b'G', ..] => "image/png",
        [0xff, 0xd8, ..] => "image/jpeg",
        [b'G', b'I', b'F', ..] => "image/gif",
        [b'R', b'I', b'F', b'F', ..] => "image/webp",
        _ => return None,
    };
    (kind != stated).then(|| format!("data:{kind};base64,{data}"))
}

/// Simplifies the tools and settings for `form`. Returns instructions for the prompt, in place of a
/// `tool_choice` or an output format that was dropped.
pub fn simplify(options: &mut Options, form: Form) -> Vec<String> {
    for tool in &mut options.tools {
        tool.name = short_name(&tool.name, LONGEST_NAME).into();
        if let Ok(mut parameters) = Raw::new(tool.schema.as_bytes()).tree() {
            schema::simplify(&mut parameters);
            schema::move_to_description(&mut parameters, &schema::DISPENSABLE);
            tool.schema = parameters.to_string().into();
        }
        tool.strict = false;
        tool.cache_mark = None;
    }
    if let Some(ToolChoice::Named(name)) = &mut options.tool_choice {
        *name = short_name(name, LONGEST_NAME);
    }
    options.user = None;
    options.cache_mark = None;
    if form == Form::Bare {
        return drop_settings(options);
    }
    if let Some(Output::Schema { schema, .. }) = &mut options.output {
        simplify_output(schema);
    }
    // A forced call and thinking rule each other out at Anthropic and Qwen.
    if matches!(
        options.tool_choice,
        Some(ToolChoice::Required | ToolChoice::Named(_))
    ) {
        options.reasoning = options.reasoning.and(Some(Reasoning::Off));
    }
    Vec::new()
}

/// An output schema keeps its shape, and `additionalProperties`, which a strict one must have.
fn simplify_output(schema: &mut Value) {
    let keywords: Vec<_> = schema::DISPENSABLE
        .into_iter()
        .filter(|keyword| *keyword != "additionalProperties")
        .collect();
    schema::move_to_description(schema, &keywords);
}

fn drop_settings(options: &mut Options) -> Vec<String> {
    options.max_tokens = Some(options.max_tokens.unwrap_or(MODEST_CAP).min(MODEST_CAP));
    options.temperature = None;
    options.top_p = None;
    options.reasoning = None;
    options.stop.clear();
    options.one_call_at_a_time = false;
    let call = match options
        .tool_choice
        .take_if(|choice| !matches!(choice, ToolChoice::Never))
    {
        Some(ToolChoice::Required) => Some("Answer by calling one of the tools.".into()),
        Some(ToolChoice::Named(name)) => Some(format!("Answer by calling the tool {name}.")),
        _ => None,
    };
    let format = options.output.take().map(|output| match output {
        Output::AnyJson => JSON_INSTRUCTION.into(),
        Output::Schema { schema, .. } => {
            format!("{JSON_INSTRUCTION} It must follow this JSON schema: {schema}")
        }
    });
    call.into_iter().chain(format).collect()
}

#[cfg(test)]
mod tests;
