//! The order of one request's attempts: whom to ask next, after how long, and when to stop.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Health, health::Standing, warmth::Warm};
use crate::{
    config::{AtLimit, Model, Retry},
    outcome::{Cause, Class, Failure},
    upstream::{CallEnd, Connection, FixScope, Report},
};

/// Two failures this quick and the pause between them cost the user about a second.
const FAST_FAILURE: Duration = Duration::from_millis(400);
const QUICK_RETRY_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_HINT_TO_WAIT_OUT: Duration = Duration::from_secs(3);
const MOST_FREE_FIXES: u32 = 12;
const BACKOFF_SECONDS: [f64; 7] = [0.4, 1.2, 3.0, 7.0, 15.0, 30.0, 60.0];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Prospect {
    Untried,
    /// It is well, and has a way to continue the answer that it has not tried.
    Ready,
    /// It would take the request with something left out.
    LastResort,
    /// Asked again when the list runs out.
    Spare,
    /// Asked again only if no spare is left.
    Silent,
    Out,
}

/// A model as it stands when a request begins.
pub struct Candidate {
    model: Arc<Model>,
    standing: Standing,
    warm: Option<Warm>,
}

impl Candidate {
    pub fn new(model: &Arc<Model>, health: &Health, warm: Option<Warm>, now: Instant) -> Self {
        let standing = health.standing_for(model, warm.map(|warm| warm.key), now);
        Self {
            model: model.clone(),
            standing,
            warm,
        }
    }
}

struct Slot {
    model: Arc<Model>,
    warm: Option<Warm>,
    /// A refusal that teaches a fix costs nothing, so this many do not count as calls.
    free_fixes: u32,
    /// The first is in use.
    keys: Vec<usize>,
    keys_limited: usize,
    prospect: Prospect,
    may_retry_quickly: bool,
    may_wait_out_a_hint: bool,
    connection: Connection,
    not_before: Option<Instant>,
}

impl Slot {
    /// Says whether it is one that has not been found at its limit.
    fn next_key(&mut self) -> bool {
        self.keys.rotate_left(1);
        self.keys_limited += 1;
        self.keys_limited < self.keys.len()
    }
}

#[derive(Debug)]
pub struct Step {
    /// Names the model within this plan.
    pub slot: usize,
    pub model: Arc<Model>,
    pub key: usize,
    /// Of the prompt, because the provider has them in its cache.
    pub uncounted_tokens: u64,
    pub pause: Duration,
    pub connection: Connection,
    /// How long it may queue at one of our own limits.
    pub max_queue_time: Duration,
    /// No model is left that has not been asked.
    pub is_last: bool,
    /// No other model is known to be well and has something left to try.
    pub is_only_hope: bool,
    /// No call will be made after this one.
    pub is_final_call: bool,
}

/// Whether a model has a way to continue the answer that has not failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Methods {
    SomeLeft,
    AllTried,
}

/// Whether the model that has just failed is the next to be asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retried {
    AtOnce,
    LaterOrNever,
}

pub struct Plan {
    slots: Vec<Slot>,
    at_limit: AtLimit,
    calls_left: u32,
    /// A long route has no calls to spare, so each model after the second brings one for a fix or another key.
    cures_left: usize,
    wait_left: Duration,
    /// A model has found fault with the client's own request, so nothing is worth waiting for.
    is_refused_as_invalid: bool,
    round: usize,
    current: usize,
    /// The pause before the current model is asked again, if it is to be.
    again: Option<Duration>,
    dice: fastrand::Rng,
}

impl Plan {
    /// Resting models go to the back, and are never left out.
    pub fn new(mut candidates: Vec<Candidate>, retry: Retry, at_limit: AtLimit, seed: u64) -> Self {
        candidates.sort_by_key(|candidate| candidate.standing.resting);
        let cures_left = candidates.len().saturating_sub(2);
        let slots = candidates.into_iter().map(
            |Candidate {
                 model,
                 standing,
                 warm,
             }| Slot {
                model,
                warm,
                keys: standing.keys,
                keys_limited: 0,
                free_fixes: MOST_FREE_FIXES,
                prospect: Prospect::Untried,
                may_retry_quickly: standing.healthy,
                may_wait_out_a_hint: true,
                connection: Connection::Pooled,
                not_before: None,
            },
        );
        Self {
            slots: slots.collect(),
            at_limit,
            calls_left: retry.max_attempts,
            cures_left,
            is_refused_as_invalid: false,
            wait_left: retry.max_wait.0,
            round: 0,
            current: 0,
            again: None,
            dice: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn next(&mut self, now: Instant) -> Option<Step> {
        let first_with = |prospect| self.slots.iter().position(|slot| slot.prospect == prospect);
        let (index, pause) = match (
            self.again,
            first_with(Prospect::Untried),
            first_with(Prospect::Ready).or_else(|| first_with(Prospect::LastResort)),
        ) {
            (Some(pause), ..) => (self.current, pause),
            (_, Some(untried), _) => (untried, Duration::ZERO),
            _ if self.calls_left == 0 => return None,
            (_, _, Some(ready)) => (ready, Duration::ZERO),
            _ if self.is_refused_as_invalid => return None,
            _ => self.next_round(now)?,
        };
        self.again = None;
        self.current = index;
        self.calls_left = self.calls_left.saturating_sub(1);
        self.wait_left = self.wait_left.saturating_sub(pause);
        self.slots[index].prospect = Prospect::Spare;
        let slot = &self.slots[index];
        let is_last = self.count(Prospect::Untried) == 0;
        let spills = self.at_limit == AtLimit::Spill && !is_last;
        let key = slot.keys.first().copied().unwrap_or_default();
        Some(Step {
            uncounted_tokens: slot
                .warm
                .filter(|warm| warm.key == key)
                .map_or(0, |warm| warm.uncounted_tokens),
            slot: index,
            model: slot.model.clone(),
            key,
            pause,
            connection: slot.connection,
            max_queue_time: if spills {
                Duration::ZERO
            } else {
                self.wait_left
            },
            is_last,
            is_only_hope: is_last && self.count(Prospect::Ready) == 0,
            is_final_call: is_last && self.calls_left == 0,
        })
    }

    fn count(&self, prospect: Prospect) -> usize {
        self.slots
            .iter()
            .filter(|slot| slot.prospect == prospect)
            .count()
    }

    /// The next model in turn, unless its provider asked for a longer wait than another's.
    fn next_round(&mut self, now: Instant) -> Option<(usize, Duration)> {
        let seconds = BACKOFF_SECONDS[self.round.min(BACKOFF_SECONDS.len() - 1)];
        let backoff = self.jitter(Duration::from_secs_f64(seconds));
        self.round += 1;
        let soonest = |prospect| {
            let in_turn =
                (1..=self.slots.len()).map(|offset| (self.current + offset) % self.slots.len());
            let pause = |index: usize| {
                backoff.max(
                    self.slots[index]
                        .not_before
                        .map_or(Duration::ZERO, |at| at - now),
                )
            };
            let pauses = in_turn
                .filter(|&index| self.slots[index].prospect == prospect)
                .map(|index| (index, pause(index)));
            pauses
                .filter(|(_, pause)| *pause <= self.wait_left)
                .min_by_key(|(_, pause)| *pause)
        };
        soonest(Prospect::Spare).or_else(|| soonest(Prospect::Silent))
    }

    fn jitter(&mut self, pause: Duration) -> Duration {
        pause.mul_f64(0.8 + 0.4 * self.dice.f64())
    }

    pub fn queued(&mut self, time: Duration) {
        self.wait_left = self.wait_left.saturating_sub(time);
    }

    /// Takes the report of the current step.
    pub fn consume(&mut self, report: &Report, methods: Methods) -> Retried {
        self.queued(report.timing.queued);
        // A step that made no call does not use one up.
        self.calls_left += u32::from(!report.made_a_call);
        let CallEnd::Failed(failure) = &report.end else {
            return Retried::LaterOrNever;
        };
        self.failed(failure, report.timing.took(), report.timing.ended);

        let slot = &mut self.slots[self.current];
        if let Some((_, scope)) = report.fix {
            self.calls_left += u32::from(slot.free_fixes > 0);
            slot.free_fixes = slot.free_fixes.saturating_sub(1);
            if scope == FixScope::LastResort {
                slot.prospect = Prospect::LastResort;
            }
        }
        let is_well = failure.cause.class() == Class::WrongAnswer
            || failure.cause.class() == Class::Transient && report.released_text > 0;
        if is_well && methods == Methods::SomeLeft {
            self.slots[self.current].prospect = Prospect::Ready;
        }
        // One call is kept back for each model that has had none.
        let has_a_call_to_spare = self.calls_left as usize > self.count(Prospect::Untried);
        let takes_a_cure =
            self.again == Some(Duration::ZERO) && !has_a_call_to_spare && self.cures_left > 0;
        self.cures_left -= usize::from(takes_a_cure);
        self.again = self
            .again
            .filter(|pause| takes_a_cure || has_a_call_to_spare && *pause <= self.wait_left);
        if self.again.is_some() {
            Retried::AtOnce
        } else {
            Retried::LaterOrNever
        }
    }

    fn failed(&mut self, failure: &Failure, took: Duration, now: Instant) {
        let quick_pause = self.jitter(QUICK_RETRY_PAUSE);
        let others_untried = self
            .slots
            .iter()
            .any(|slot| slot.prospect == Prospect::Untried);
        let slot = &mut self.slots[self.current];
        let hint = failure.retry_after;
        slot.not_before = hint.map(|hint| now + hint);
        match failure.cause.class() {
            Class::Transient => {
                let worth_it = took <= FAST_FAILURE && hint.is_none_or(|hint| hint <= FAST_FAILURE);
                if std::mem::take(&mut slot.may_retry_quickly) && worth_it {
                    self.again = Some(quick_pause.max(hint.unwrap_or_default()));
                }
            }
            Class::Silent => slot.prospect = Prospect::Silent,
            Class::RateLimited => {
                let short =
                    hint.filter(|hint| *hint <= LONGEST_HINT_TO_WAIT_OUT.min(self.wait_left));
                if short.is_some() && std::mem::take(&mut slot.may_wait_out_a_hint) {
                    self.again = short;
                } else {
                    self.again = slot.next_key().then_some(Duration::ZERO);
                }
            }
            Class::Refused if slot.keys.len() > 1 && failure.cause != Cause::UnknownModel => {
                slot.keys.remove(0);
                slot.not_before = None;
                self.again = Some(Duration::ZERO);
            }
            Class::Fixable => {
                if failure.cause == Cause::StaleConnection {
                    // A slow one has used up the time that a quick retry would have had.
                    slot.may_retry_quickly &= took < QUICK_RETRY_PAUSE / 2;
                    slot.connection = Connection::New;
                }
                self.again = Some(Duration::ZERO);
            }
            Class::AtLimit if failure.cause == Cause::QuotaSpent && slot.next_key() => {
                slot.not_before = None;
                self.again = Some(Duration::ZERO);
            }
            Class::WrongAnswer => {}
            Class::AtLimit if self.at_limit == AtLimit::Spill && others_untried => {}
            Class::Refused | Class::Unfit | Class::AtLimit => slot.prospect = Prospect::Out,
            // No list of wordings tells the client's fault from the provider's, so the next model is asked.
            Class::Clients if failure.cause == Cause::BadRequest => {
                slot.prospect = Prospect::Out;
                self.is_refused_as_invalid = true;
            }
            Class::Clients => self
                .slots
                .iter_mut()
                .for_each(|slot| slot.prospect = Prospect::Out),
        }
    }
}

#[cfg(test)]
mod tests;
