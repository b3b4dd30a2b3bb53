//! The record of one request: its route, attempts, outcome and cost.
//!
//! The log line, the metrics and the ledger all derive from the record, which stores no prompt text
//! and no key. The ledger stores attempts and these enums by name, so names may be added but never
//! changed.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Bill, Cause, Caveats, Failure};
use crate::{
    config::Name,
    protocol::{Usage, random_id},
};

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Record {
    pub id: Name,
    /// When the request arrived.
    pub at: Timestamp,
    pub purpose: Purpose,
    /// The name of the client's key, or else the label that the client gave itself.
    pub client: Name,
    /// The client whose budget pays.
    pub account: Option<Name>,
    pub route: Name,
    /// Why the route was chosen, or the error code if routing refused the request.
    pub reason: Name,
    /// The first of the request's candidate models, even if that model was resting.
    pub first_choice: Name,
    /// The model that answered, or else the last one asked.
    pub model: Name,
    pub outcome: Outcome,
    /// The time from the request's arrival to its end.
    pub millis: u64,
    pub first_token_millis: Option<u64>,
    /// What the answer would have cost from the route's first choice.
    pub baseline_usd: Option<f64>,
    pub attempts: Vec<Attempt>,
    /// A name shared by the requests of one conversation. Empty for a request that belongs to none,
    /// and in records of ledger format 1.
    pub conversation: Name,
    /// The request's candidate models that were resting when the request arrived.
    pub resting: Vec<Resting>,
    /// The projects that the request belonged to, joined by `+`.
    #[serde(default)]
    pub project: Name,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Resting {
    pub model: Name,
    /// The cause of the model's last failure, if this instance saw that failure.
    pub cause: Option<Cause>,
}

/// Why a request was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Client,
    /// A test call that checks whether a resting model has recovered.
    Probe,
    /// A call that standin makes for itself, such as the cache's embeddings.
    Internal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Answered,
    /// Answered, where a direct call to the first choice would have failed.
    Rescued,
    /// Answered from standin's own cache.
    Cached,
    Failed,
    /// The client left before the answer was whole.
    Cancelled,
}

/// One call to one model, or a note that the model was skipped: see [`Self::made_a_call`].
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Attempt {
    pub model: Name,
    /// When the attempt began, in milliseconds since the request arrived.
    pub start_millis: u64,
    pub millis: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// How the reply was joined to the answer so far, if the reply was a continuation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub join: Option<Join>,
    /// The fixes that made the request acceptable to the model, in words.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
    /// One of the changes left out a part of the conversation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_shortened: bool,
    /// The provider, if the model is the first choice itself at another one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub same_model_at: Option<Name>,
    /// `None` for a call that providers do not charge for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bill: Option<Bill>,
}

/// How a continuation was joined to what the client already had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Join {
    /// The provider resumed the same stream, from `Last-Event-ID`.
    Resume,
    /// The model was given the text so far as the start of its reply, and went on from there.
    Prefill,
    /// The model produced the same text again, and only the new part was passed on.
    Replay,
    /// The model repeated the last characters on request, which proves the seam.
    Echo,
    /// The text was complete, and only the tool calls were made again.
    Calls,
    /// The seam could not be proven, and a mark in the text says so.
    Marked,
    /// The seam could not be proven, and the route allows joining without a mark.
    Unproven,
}

impl Record {
    /// The record of a request that has just arrived. The outcome starts as `Cancelled`, which is
    /// right if the client leaves before any other outcome is set.
    pub fn begin(purpose: Purpose, client: Name) -> Self {
        Self {
            id: random_id("req_").into(),
            at: Timestamp::now(),
            purpose,
            client,
            account: None,
            route: Name::default(),
            reason: Name::default(),
            first_choice: Name::default(),
            model: Name::default(),
            outcome: Outcome::Cancelled,
            millis: 0,
            first_token_millis: None,
            baseline_usd: None,
            attempts: Vec::new(),
            conversation: Name::default(),
            resting: Vec::new(),
            project: Name::default(),
        }
    }

    pub fn bills(&self) -> impl Iterator<Item = &Bill> {
        self.attempts
            .iter()
            .filter_map(|attempt| attempt.bill.as_ref())
    }

    pub fn usage(&self) -> Usage {
        self.bills().fold(Usage::default(), |mut total, bill| {
            total += bill.usage;
            total
        })
    }

    /// The cost of the calls that have a price, or `None` if there were only unpriced ones.
    pub fn usd(&self) -> Option<f64> {
        let priced = self
            .bills()
            .filter_map(|bill| bill.usd)
            .reduce(|a, b| a + b);
        priced.or(self.bills().next().is_none().then_some(0.0))
    }

    /// How [`Self::usd`] may differ from what was really charged.
    pub fn caveats(&self) -> Caveats {
        Caveats {
            is_overstated: self.bills().any(|bill| bill.overstated),
            is_borrowed: self.bills().any(|bill| bill.borrowed_price),
        }
    }

    /// Whether this is a client's request that was rescued, failed, or was cancelled after a
    /// failure. The SQL in `ledger/query/search.rs` has the same condition.
    pub fn had_trouble(&self) -> bool {
        let has_failures = || {
            self.attempts
                .iter()
                .any(|attempt| attempt.failure.is_some())
        };
        self.purpose == Purpose::Client
            && match self.outcome {
                Outcome::Rescued | Outcome::Failed => true,
                Outcome::Cancelled => has_failures(),
                Outcome::Answered | Outcome::Cached => false,
            }
    }

    /// A join without proof if the answer has one, or else the last join.
    pub fn join(&self) -> Option<Join> {
        self.attempts
            .iter()
            .filter_map(|attempt| attempt.join)
            .max_by_key(|join| matches!(join, Join::Marked | Join::Unproven))
    }

    /// All attempts in plain words, on one line, for the log.
    pub fn story(&self) -> String {
        let first = &self.first_choice;
        let was_not_first = self
            .attempts
            .first()
            .is_some_and(|attempt| attempt.model != *first);
        let was_resting = self.resting.iter().any(|resting| resting.model == *first);
        let was_asked = self.attempts.iter().any(|attempt| attempt.model == *first);
        let absence = match (was_not_first, was_resting, was_asked) {
            (true, true, _) => Some(format!("{first}: resting")),
            (true, false, false) => Some(format!("{first}: passed over")),
            _ => None,
        };
        absence
            .into_iter()
            .chain(self.attempts.iter().map(Attempt::to_string))
            .collect::<Vec<_>>()
            .join("; ")
    }
}

impl Attempt {
    /// An attempt that records a model being skipped, because the model was known to be down.
    pub fn held_back(model: Name, start_millis: u64) -> Self {
        Self {
            model,
            start_millis,
            millis: 0,
            failure: Some(Cause::HeldBack.into()),
            join: None,
            changes: Vec::new(),
            is_shortened: false,
            same_model_at: None,
            bill: None,
        }
    }

    /// False if the model was passed over without being asked.
    pub fn made_a_call(&self) -> bool {
        let ruled_out = |failure: &Failure| {
            matches!(
                failure.cause,
                Cause::AtLimit
                    | Cause::HeldBack
                    | Cause::QuotaSpent
                    | Cause::OverBudget
                    | Cause::OutOfFiles
                    | Cause::Untranslatable
                    | Cause::NotPermitted
                    | Cause::UnknownHistory
                    | Cause::BadKey
                    | Cause::KeyCommand
                    | Cause::Overflow
            ) && failure.status.is_none()
        };
        self.bill.is_some() || !self.failure.as_ref().is_some_and(ruled_out)
    }

    /// The attempt's fixes, join and failure in words, without the model's name.
    pub fn words(&self) -> String {
        let joined = self.join.map(|join| match join {
            Join::Calls => "made the tool calls again".to_owned(),
            Join::Marked => "began a new reply after the mark".to_owned(),
            Join::Unproven => "continued at an unproven seam".to_owned(),
            proven => format!("continued by {}", proven.name()),
        });
        let ended = self.failure.as_ref().map(Failure::to_string);
        let words: Vec<_> = self
            .changes
            .iter()
            .cloned()
            .chain(joined)
            .chain(ended)
            .collect();
        if words.is_empty() {
            "ok".into()
        } else {
            words.join(", ")
        }
    }
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.model, self.words())
    }
}

impl Join {
    pub fn name(self) -> &'static str {
        match self {
            Self::Resume => "resume",
            Self::Prefill => "prefill",
            Self::Replay => "replay",
            Self::Echo => "echo",
            Self::Calls => "calls",
            Self::Marked => "marked",
            Self::Unproven => "unproven",
        }
    }
}

impl Purpose {
    pub const ALL: [Self; 3] = [Self::Client, Self::Probe, Self::Internal];

    pub fn name(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Probe => "probe",
            Self::Internal => "errand",
        }
    }
}

impl Outcome {
    pub const ALL: [Self; 5] = [
        Self::Answered,
        Self::Rescued,
        Self::Cached,
        Self::Failed,
        Self::Cancelled,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Answered => "answered",
            Self::Rescued => "rescued",
            Self::Cached => "cached",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_story_says_resting_only_of_a_model_that_rests() {
        let answer = |model: &str| Attempt {
            failure: None,
            ..Attempt::held_back(model.into(), 0)
        };
        let mut record = Record {
            first_choice: "a".into(),
            attempts: vec![answer("b")],
            ..Record::begin(Purpose::Client, "cline".into())
        };
        assert!(record.story().starts_with("a: passed over; b: ok"));
        record.attempts.push(answer("a"));
        assert!(record.story().starts_with("b: ok"));
        record.resting.push(Resting {
            model: "a".into(),
            cause: None,
        });
        assert!(record.story().starts_with("a: resting; b: ok"));
    }
}
