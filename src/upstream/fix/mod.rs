//! Fixes: changes that make a model accept a request that it has refused. Some only rename a field,
//! and others lose settings, images or history. [`FixScope`] says when each may be used.
//!
//! `symptoms` picks a fix from the error's wording, with details that `evidence` reads. `ladder`
//! has the generic fixes for any other refusal, and `learned` remembers those that worked.
//! `parameters`, `history` and `calls` make the changes.
//!
//! A fix changes a message in the same way on every turn, so that the prompt cache holds.

mod calls;
mod evidence;
mod history;
mod ladder;
mod learned;
mod parameters;
mod symptoms;
#[cfg(test)]
mod tests;

use std::fmt;

pub use self::{
    ladder::{Refusal, Standing},
    learned::LearnedFixes,
    parameters::{cap_output, drop_empty_tools},
    symptoms::diagnose,
};
use crate::{
    config::Model,
    json::{Object, TooLarge},
    protocol::{Dialect, Protocol, Reasoning, editing::ReasoningForm, plain::Form},
};

/// Fixes are applied in this order, whatever the order in which they were found.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fix {
    /// Asks the model in this protocol, whatever the config says. The latest one holds.
    Speak(Protocol),
    /// Sends the history in place of the id of a stored answer.
    SendHistory,
    /// Runs the provider's key command again.
    RenewKey,
    /// Leaves out the client's beta headers. The fields that need them are refused by name after that.
    DropBetas,
    /// Rebuilds the request in this form. The latest one holds.
    Simplify(Form),
    /// Shortens the prompt to so many tokens. The latest one holds.
    Shorten(u64),
    /// Replaces every image by a note.
    Blind,
    AskForAStream,
    /// Adds an output cap to a request that has none.
    SupplyCap(u64),
    CapOutput(u64),
    Rename {
        from: &'static str,
        to: &'static str,
    },
    RespellToolChoice {
        from: &'static str,
        to: &'static str,
    },
    SchemaAsInstruction,
    /// Avoids a level of reasoning that was refused. A request for it, or for a more extreme one,
    /// gets the nearest level instead.
    AvoidReasoning(Reasoning),
    RespellReasoning(ReasoningForm),
    DropEffort,
    /// Leaves reasoning to the model.
    DropReasoning,
    NoReasoningWithTools,
    Drop(Vec<String>),
    DropSchemaKeywords(Vec<&'static str>),
    ShortenToolNames(usize),
    DropOldImages,
    StripSealedReasoning,

    /// Drops a field from messages, their parts, their tool calls and the tools.
    DropInside(&'static str),

    SupplyReasoning,
    /// Replaces Gemini's thought signatures with the placeholder that skips their validation.
    VoidThoughtSignatures,
    /// Adds that placeholder to each message's first tool call, if it has no signature.
    SkipThoughtSignatures,
    DeveloperAsSystem,
    SystemAsUser,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FixScope {
    /// It is remembered for the conversation that needed it. An exact renaming loses nothing, so
    /// that is remembered for every conversation.
    Conversation,
    /// It depends on the request, or changes how the model works.
    Request,
    /// It loses something, so it is made only when no model takes the request as it is.
    LastResort,
    /// It loses a part of the conversation, so it is a last resort, made only while the first
    /// choice is unavailable. If the first choice has refused the request itself, the client gets
    /// that error.
    InAnOutage,
}

impl Fix {
    /// The protocol that `fixes` have moved a model to, if they have.
    pub fn protocol(fixes: &[Self], model: &Model) -> Option<Protocol> {
        let stated = fixes.iter().rev().find_map(|fix| match fix {
            Self::Speak(protocol) => Some(*protocol),
            _ => None,
        });
        // A plain form goes back to the model's usual protocol, which its vendor supports best.
        stated.or((Self::form(fixes) > Form::AsGiven).then_some(model.usual_protocol))
    }

    pub fn form(fixes: &[Self]) -> Form {
        let latest = fixes.iter().rev().find_map(|fix| match fix {
            Self::Simplify(form) => Some(*form),
            _ => None,
        });
        latest.unwrap_or_default()
    }

    /// The tokens to which `fixes` shorten the prompt, if they do.
    pub fn room(fixes: &[Self]) -> Option<u64> {
        fixes.iter().rev().find_map(|fix| match fix {
            Self::Shorten(tokens) => Some(*tokens),
            _ => None,
        })
    }

    /// Whether it only gives something the name that the model knows it by.
    pub fn is_a_renaming(&self) -> bool {
        matches!(
            self,
            Self::Rename { .. } | Self::RespellToolChoice { .. } | Self::DeveloperAsSystem
        )
    }

    /// Applies the fix to `body`, and returns whether the call now differs. That is always true of
    /// a fix that acts outside the body, and always false of one that `fit` makes before
    /// translation.
    pub fn apply(&self, body: &mut Object, dialect: &dyn Dialect) -> Result<bool, TooLarge> {
        let before = body.clone();
        match self {
            Self::Speak(_) | Self::SendHistory | Self::RenewKey | Self::DropBetas => {
                return Ok(true);
            }
            // These come before translation, so `fit` sees to them.
            Self::Simplify(_) | Self::Shorten(_) | Self::Blind => {}
            Self::AskForAStream => {
                body.set("stream", &true);
                dialect.ask_for_usage(body);
            }
            Self::SupplyCap(cap) => parameters::supply_cap(body, dialect, *cap),
            Self::CapOutput(cap) => cap_output(body, dialect, |asked| asked.min(*cap)),
            Self::Rename { from, to } => parameters::rename(body, from, to),
            Self::RespellToolChoice { from, to } => parameters::respell_tool_choice(body, from, to),
            Self::SchemaAsInstruction => dialect.schema_as_instruction(body)?,
            Self::AvoidReasoning(level) => parameters::avoid_reasoning(body, dialect, *level),
            Self::RespellReasoning(form) => dialect.respell_reasoning(body, *form),
            Self::DropEffort => parameters::drop_effort(body),
            Self::DropReasoning => dialect.set_reasoning(body, None),
            Self::NoReasoningWithTools if body.raw("tools").is_none() => {}
            Self::NoReasoningWithTools => dialect.set_reasoning(body, Some(Reasoning::Off)),
            Self::Drop(fields) => parameters::drop_fields(body, fields),

            Self::DropSchemaKeywords(keywords) => calls::drop_keywords(body, dialect, keywords)?,
            Self::ShortenToolNames(limit) => calls::shorten_names(body, dialect, *limit)?,

            Self::DropOldImages => history::drop_old_images(body, dialect)?,
            Self::StripSealedReasoning => history::strip_sealed_reasoning(body, dialect)?,

            Self::DropInside(field) => history::drop_inside(body, dialect, field)?,

            Self::SupplyReasoning => history::supply_reasoning(body, dialect)?,
            Self::SkipThoughtSignatures => history::skip_thought_signatures(body, dialect)?,
            Self::VoidThoughtSignatures => {
                history::drop_inside(body, dialect, "extra_content")?;
                history::skip_thought_signatures(body, dialect)?;
            }
            Self::DeveloperAsSystem => history::developer_as_system(body, dialect)?,
            Self::SystemAsUser => history::system_as_user(body, dialect)?,
        }
        Ok(*body != before)
    }
}

impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CapOutput(cap) | Self::SupplyCap(cap) => {
                return write!(f, "capped output at {cap}");
            }
            Self::Rename { from, to } | Self::RespellToolChoice { from, to } => {
                return write!(f, "sent {from} as {to}");
            }
            Self::AvoidReasoning(level) => {
                return write!(f, "sent the effort nearest to {}", level.name());
            }
            Self::Drop(fields) => return write!(f, "left out {}", fields.join(" and ")),
            Self::DropSchemaKeywords(keywords) => {
                return write!(f, "left {} out of schemas", keywords.join(" and "));
            }
            Self::DropInside(field) => return write!(f, "left out {field}"),
            Self::Speak(Protocol::Responses) => "asked at /responses",
            Self::Speak(_) => "asked in the model's usual protocol",
            Self::SendHistory => "sent the stored history",
            Self::RenewKey => "fetched the key again",
            Self::DropBetas => "left out the betas",
            Self::Simplify(Form::Bare) => "sent it in plain form, with fewer settings",
            Self::Simplify(_) => "sent it in plain form",
            Self::Shorten(_) => "shortened it",
            Self::Blind => "left out the images",
            Self::AskForAStream => "asked for a stream",
            Self::SchemaAsInstruction => "gave the output schema as an instruction",
            Self::RespellReasoning(ReasoningForm::Budget) => "asked for thinking by budget",
            Self::RespellReasoning(ReasoningForm::Effort) => "asked for thinking by effort",
            Self::DropEffort => "left out effort",
            Self::DropReasoning => "left out the reasoning setting",
            Self::NoReasoningWithTools => "turned reasoning off",

            Self::ShortenToolNames(_) => "shortened tool names",

            Self::DropOldImages => "left out past images",
            Self::StripSealedReasoning => "left out foreign thinking",

            Self::SupplyReasoning => "filled in reasoning_content",
            Self::SkipThoughtSignatures | Self::VoidThoughtSignatures => {
                "marked foreign tool calls"
            }
            Self::DeveloperAsSystem => "sent developer as system",
            Self::SystemAsUser => "sent system messages as the user's",
        })
    }
}
