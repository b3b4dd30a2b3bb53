//! The result of one attempt. The plan, the models' health and the ledger each take it once.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Fix, FixScope};
use crate::{
    config::Model,
    outcome::{Attempt, Bill, Cause, Class, Failure, Join},
};

pub struct Report {
    pub model: Arc<Model>,
    /// Which of the provider's keys was used.
    pub key: usize,
    pub end: CallEnd,
    /// False if the model was ruled out, or the attempt stopped, before anything was sent.
    pub made_a_call: bool,
    pub timing: Timing,
    /// What was changed in the request to make it fit.
    pub changes: Vec<String>,
    /// One of the changes left out a part of the conversation.
    pub is_shortened: bool,
    /// What the provider's refusal asks to be changed.
    pub fix: Option<(Fix, FixScope)>,
    /// `None` for a call that providers do not charge for.
    pub bill: Option<Bill>,
    pub join: Option<Join>,
    /// Bytes of text that the attempt added to what the client has.
    pub released_text: usize,
    /// Bytes of text, reasoning and tool calls in the reply.
    pub output_bytes: usize,
    /// The call was stopped after a silence long enough to count against the model.
    pub was_overdue: bool,
}

pub enum CallEnd {
    Answered,
    Failed(Failure),
    Stopped(Stop),
}

/// Why an attempt was ended from outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    ClientLeft,
    Shutdown,
    /// The call that it raced showed work first.
    Outpaced,
}

#[derive(Clone, Copy)]
pub struct Timing {
    /// How long the attempt waited at our own limits, before `began`.
    pub queued: Duration,
    /// When the call was sent.
    pub began: Instant,
    /// The first output, or the first sign of thinking before that.
    pub first_work: Option<Instant>,
    pub first_output: Option<Instant>,
    pub ended: Instant,
}

impl Timing {
    pub fn took(&self) -> Duration {
        self.ended - self.began
    }
}

impl Report {
    /// The report of an attempt that has done nothing yet. It counts as outpaced until `end` is
    /// set.
    pub fn new(model: Arc<Model>, key: usize, now: Instant) -> Self {
        Self {
            model,
            key,
            end: CallEnd::Stopped(Stop::Outpaced),
            made_a_call: false,
            timing: Timing {
                queued: Duration::ZERO,
                began: now,
                first_work: None,
                first_output: None,
                ended: now,
            },
            changes: Vec::new(),
            is_shortened: false,
            fix: None,
            bill: None,
            join: None,
            released_text: 0,
            output_bytes: 0,
            was_overdue: false,
        }
    }

    /// The failure to record for a call that was stopped from outside, if there is any.
    pub fn failure_when_stopped(&self) -> Option<Failure> {
        match (&self.end, self.was_overdue) {
            (CallEnd::Stopped(Stop::ClientLeft), true) => Some(Cause::Abandoned.into()),
            (CallEnd::Stopped(Stop::Outpaced), true) => Some(Failure::with_detail(
                Cause::NoOutput,
                "another model was quicker",
            )),
            (CallEnd::Stopped(Stop::Outpaced), false) => Some(Cause::Outpaced.into()),
            _ => None,
        }
    }

    /// When the trouble began that ended in `failure`. A silence begins well before its timeout.
    pub fn trouble_began(&self, failure: &Failure) -> Instant {
        let Timing {
            began,
            first_work,
            ended,
            ..
        } = self.timing;
        match (failure.cause.class(), first_work) {
            (Class::Silent, None) => began,
            (Class::Silent, Some(first)) => ended
                .checked_sub(self.model.timeouts.stall.0)
                .unwrap_or(first)
                .max(first),
            _ => ended,
        }
    }

    /// The attempt's entry in the ledger. `None` if it was stopped before it made a call.
    pub fn into_entry(self, request_began: Instant, first_choice: &Model) -> Option<Attempt> {
        let when_stopped = self.failure_when_stopped();
        let failure = match self.end {
            CallEnd::Failed(failure) => Some(failure),
            CallEnd::Stopped(_) if !self.made_a_call => return None,
            CallEnd::Stopped(_) => when_stopped,
            CallEnd::Answered => None,
        };
        Some(Attempt {
            model: self.model.name.clone(),
            start_millis: (self.timing.began - request_began).as_millis() as u64,
            millis: self.timing.took().as_millis() as u64,
            failure,
            join: self.join,
            changes: self.changes,
            is_shortened: self.is_shortened,
            same_model_at: (self.model.provider.name != first_choice.provider.name
                && self.model.is_the_same_as(first_choice))
            .then(|| self.model.provider.name.clone()),
            bill: self.bill,
        })
    }
}
