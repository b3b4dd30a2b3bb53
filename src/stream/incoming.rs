//! One reply on its way into the client stream: its events that are still held, and how it is
//! joined to the text before it. When it is dropped, all that it held is forgotten.

use std::sync::Arc;

use super::{Held, opening::Opening};
use crate::{
    config::Model,
    outcome::{Cause, Failure, Join},
    protocol::{Event, Kind, Usage},
    rescue::{Method, Seam},
};

const CLOSING_MARKS: &str = ".!?…。！？\"”*";

/// How the rest of an answer is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Approach {
    pub method: Method,
    /// No other model or method is left that might prove a join.
    pub is_last_chance: bool,
}

/// Extra checks on one reply, which the attempt chooses from the model and the request that it
/// sends.
#[derive(Clone, Copy, Debug, Default)]
pub struct Precautions {
    /// Nothing is released until the reply ends. Only then does it show whether the prompt was
    /// truncated, a forced call is missing, or Azure's content filter has stopped it.
    pub holds_it_whole: bool,
    /// The provider's guarantee of a JSON format may not hold.
    pub checks_the_format: bool,
    /// The client demands a tool call, and the model was only asked for one in words.
    pub checks_the_call: bool,
}

pub struct Incoming {
    pub precautions: Precautions,
    pub(super) model: Arc<Model>,
    /// `None` for an answer from its beginning.
    pub(super) approach: Option<Approach>,
    pub(super) joint: Joint,
    /// Where the block began that was open at the seam, which this reply has to close.
    pub(super) must_close: Option<usize>,
    pub(super) held: Held,
    opening: Opening,

    /// The reply has added more to the answer than white space or a closing mark.
    pub(super) has_substance: bool,
    pub(super) has_calls: bool,
    /// What is held includes output that the client should see now.
    pub(super) is_worth_a_release: bool,
    /// Bytes of its text that the client has been given.
    pub(super) released_text: usize,
    /// Tokens that were spent on reaching the seam, in the prompt and in the output.
    pub(super) overhead: Usage,
    /// Output tokens that the client had from earlier replies.
    pub(super) carried: u64,
}

/// Where the reply stands in relation to what the client has.
pub(super) enum Joint {
    /// The client has no text, so there is nothing to join.
    First,
    /// The seam has not been found yet. Text is buffered in the `Seam`, and other output is
    /// dropped.
    Seeking(Box<Seam>),
    Joined(Join),
}

impl Incoming {
    pub(super) fn first(model: &Arc<Model>) -> Self {
        Self {
            model: model.clone(),
            precautions: Precautions::default(),
            approach: None,
            joint: Joint::First,
            must_close: None,
            held: Held::default(),
            opening: Opening::default(),

            has_substance: false,
            has_calls: false,
            is_worth_a_release: false,
            released_text: 0,
            overhead: Usage::default(),
            carried: 0,
        }
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    pub fn method(&self) -> Option<Method> {
        self.approach.map(|approach| approach.method)
    }

    pub fn join(&self) -> Option<Join> {
        match self.joint {
            Joint::Joined(join) => Some(join),
            Joint::First | Joint::Seeking(_) => None,
        }
    }

    pub fn released_text(&self) -> usize {
        self.released_text
    }

    /// The failure for a continuation that does not fit. After a resume or a prefill it blames the
    /// method, because the same model may still manage an echo.
    pub(super) fn wrong_answer(&self, cause: Cause) -> Failure {
        match self.method() {
            Some(Method::Resume) => Failure::with_detail(Cause::MethodFailed, "resume"),
            Some(Method::Prefill) => Failure::with_detail(Cause::MethodFailed, "prefill"),
            _ => cause.into(),
        }
    }

    /// Notes what an event that is about to be held adds.
    pub(super) fn note(&mut self, event: &Event, opens_the_answer: bool) {
        match &event.kind {
            Kind::Text(text) => {
                // After an echo, a model with nothing more to say often adds a closing mark.
                let is_an_echo = self.method() == Some(Method::Echo);
                let is_filler =
                    |c: char| c.is_whitespace() || is_an_echo && CLOSING_MARKS.contains(c);
                self.has_substance = self.has_substance || !text.chars().all(is_filler);
                self.is_worth_a_release |= if opens_the_answer {
                    self.opening.add(text);
                    self.opening.is_distinct()
                } else {
                    self.has_substance
                };
            }
            Kind::Reasoning(_) => self.is_worth_a_release = true,
            Kind::Opaque | Kind::OtherChoice => self.has_substance = true,
            _ => {}
        }
    }
}
