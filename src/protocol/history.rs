//! Carries the turns of a conversation from one dialect's reader to another's writer.
//!
//! The reader pushes messages as it finds them. Neighbours with the same speaker are merged into one
//! turn, which is written as soon as the next begins. So only one turn is in memory at a time.

use super::{
    conversation::{Options, Part, Recipient, ToolResult, Turn},
    plain::{self, Arranger, Form},
    untranslatable::{FILE_OUT_OF_PLACE, Untranslatable},
};
use crate::json::Object;

/// Writes a translated request. It is given the system prompt, then each turn, then the options.
pub trait RequestWriter {
    fn system(&mut self, parts: Vec<Part>) -> Result<(), Untranslatable>;

    fn turn(&mut self, turn: Turn) -> Result<(), Untranslatable>;

    fn finish(self: Box<Self>, options: Options) -> Object;
}

/// Takes the turns from one dialect's reader to another's writer.
pub struct History<'a> {
    writer: Box<dyn RequestWriter>,
    recipient: Recipient,
    /// The system prompt: only text and cache marks. It is written when the first turn comes.
    system: Vec<Part<'a>>,
    /// The latest turn, which may still grow.
    last: Option<Turn<'a>>,
    has_earlier_turns: bool,
    /// Set if the conversation is to be in plain form.
    arranger: Option<Arranger>,
}

impl<'a> History<'a> {
    pub fn new(writer: Box<dyn RequestWriter>, recipient: Recipient) -> Self {
        Self {
            writer,
            recipient,
            system: Vec::new(),
            last: None,
            has_earlier_turns: false,
            arranger: (recipient.form >= Form::Plain).then(Arranger::default),
        }
    }

    pub fn push(&mut self, mut turn: Turn<'a>) -> Result<(), Untranslatable> {
        if self.arranger.is_some() && !plain::tidy(&mut turn) {
            return Ok(());
        }
        match (&mut self.last, turn) {
            (
                Some(Turn::User { results, parts }),
                Turn::User {
                    results: more_results,
                    parts: more_parts,
                },
            ) => {
                results.extend(more_results);
                parts.extend(more_parts);
            }
            (
                Some(Turn::Assistant {
                    reasoning,
                    parts,
                    calls,
                }),
                Turn::Assistant {
                    reasoning: more_reasoning,
                    parts: more_parts,
                    calls: more_calls,
                },
            ) => {
                if !parts.is_empty() && !more_parts.is_empty() {
                    parts.push(Part::Text("\n\n".into()));
                }
                reasoning.to_mut().push_str(&more_reasoning);
                parts.extend(more_parts);
                calls.extend(more_calls);
            }
            (_, turn) => {
                self.has_earlier_turns = self.last.is_some();
                self.flush()?;
                self.last = Some(turn);
            }
        }
        Ok(())
    }

    pub fn push_user(&mut self, parts: Vec<Part<'a>>) -> Result<(), Untranslatable> {
        self.push(Turn::User {
            results: Vec::new(),
            parts,
        })
    }

    pub fn push_result(&mut self, result: ToolResult<'a>) -> Result<(), Untranslatable> {
        self.push(Turn::User {
            results: vec![result],
            parts: Vec::new(),
        })
    }

    /// A system message is part of the system prompt only if no turn came before it.
    pub fn push_system(&mut self, parts: Vec<Part<'a>>) -> Result<(), Untranslatable> {
        if parts.iter().any(Part::is_a_file) {
            return Err(FILE_OUT_OF_PLACE);
        }
        if self.last.is_none() {
            self.system.extend(parts);
            return Ok(());
        }
        let as_note = |part| match part {
            Part::Text(text) => Part::SystemNote(text),
            other => other,
        };
        self.push_user(parts.into_iter().map(as_note).collect())
    }

    /// Writes what came last: a turn, or before the first, the system prompt.
    fn flush(&mut self) -> Result<(), Untranslatable> {
        let keeps_marks = self.recipient.takes_cache_marks;
        let unmark = |parts: &mut Vec<Part>| parts.retain(|part| keeps_marks || !part.is_a_mark());
        let Some(mut turn) = self.last.take() else {
            unmark(&mut self.system);
            let mut system = std::mem::take(&mut self.system);
            if self.arranger.is_some() {
                system.retain(Part::says_something);
                system = plain::joined(system, "\n\n");
            }
            return self.writer.system(system);
        };
        let (Turn::User { parts, .. } | Turn::Assistant { parts, .. }) = &mut turn;
        unmark(parts);
        if let Turn::User { results, .. } = &mut turn {
            results
                .iter_mut()
                .for_each(|result| unmark(&mut result.parts));
        }
        match &mut self.arranger {
            Some(arranger) => arranger
                .arrange(turn)
                .into_iter()
                .try_for_each(|turn| self.writer.turn(turn)),
            None => self.writer.turn(turn),
        }
    }

    /// Writes the last turn and the options, and returns the translated request.
    pub fn finish(mut self, mut options: Options) -> Result<Object, Untranslatable> {
        // Chat answers a system prompt alone, and the other protocols need a turn.
        if self.last.is_none() {
            let prompt = std::mem::take(&mut self.system);
            self.push_user(prompt)?;
        }
        if self.arranger.is_some() {
            let requests = plain::simplify(&mut options, self.recipient.form);
            if !requests.is_empty() && matches!(self.last, Some(Turn::Assistant { .. })) {
                return Err(Untranslatable("a closing assistant message"));
            }
            self.push_user(
                requests
                    .into_iter()
                    .map(|words| Part::SystemNote(words.into()))
                    .collect(),
            )?;
        }
        match &self.last {
            // A closing assistant message is a prefill. A model that takes none would answer it
            // instead.
            Some(Turn::Assistant { .. }) if !self.recipient.takes_prefill => {
                return Err(Untranslatable("a closing assistant message"));
            }
            // A blank turn is left out, and the assistant's turn would then close the conversation.
            Some(Turn::User { results, parts })
                if self.has_earlier_turns
                    && results.is_empty()
                    && !parts.iter().any(Part::says_something) =>
            {
                return Err(Untranslatable("a blank last message"));
            }
            _ => self.flush()?,
        }
        if !self.recipient.takes_cache_marks {
            options.cache_mark = None;
            options
                .tools
                .iter_mut()
                .for_each(|tool| tool.cache_mark = None);
        }
        Ok(self.writer.finish(options))
    }
}
