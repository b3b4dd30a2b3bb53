//! The order of one request's attempts: whom to ask next, after how long, and when to stop.
//!
//! Each model has a `slot`, whose [`Prospect`] is its state in this request. Every model is tried
//! once. Then come retry *rounds*: a `pause`, and one call to each provider that may have
//! recovered, which is called a *look*. Rounds end when the [`Budget`] of time or calls is spent.
//! Pauses stay within about two seconds while failed calls are free, and are otherwise spread over
//! the time left.

mod budget;
mod pause;
mod slot;
#[cfg(test)]
mod tests;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::time::Instant;

pub use self::slot::Candidate;
use self::{
    budget::Budget,
    slot::{Prospect, Slot},
};
use super::{RouteOptions, Vigilance};
use crate::{
    config::{AtLimit, Model, Retry},
    outcome::{Cause, Class},
    upstream::{CallEnd, Connection, FixScope, Report, Stop},
};

/// Less new text than this is not worth another prompt.
const LEAST_PROGRESS_BYTES: usize = 32;
/// How long to wait for a model that is down, before another gets a request with parts left out.
const WAIT_BEFORE_LOSSY_FALLBACK: Duration = Duration::from_secs(3);

pub enum Next {
    Call(Step),
    Wait(Duration),
    GiveUp,
}

#[derive(Debug)]
pub struct Step {
    /// Names the model within this plan.
    pub slot: usize,
    pub model: Arc<Model>,
    pub key: usize,
    /// The tokens of the prompt that no rate limit counts, because the provider has them in its cache.
    pub uncounted_tokens: u64,
    pub connection: Connection,
    /// How long the call may queue at one of our own limits.
    pub max_queue_time: Duration,
    pub vigilance: Vigilance,
    /// With no sign of work for this long, the next model is asked as well.
    pub hedge_after: Option<Duration>,
    pub behind_it: Remaining,
}

/// What is left to try if a step fails, from the most to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remaining {
    /// A model that has not been asked.
    UntriedModel,
    /// A model that is well, and has another way to continue the answer.
    AnotherMethod,
    /// Only to ask again.
    Retries,
    Nothing,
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

/// Why a model is to be called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    InItsTurn,
    /// To see whether it is back. All waiting requests share such looks.
    Look,
}

/// Whether a model that is down may be called now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Granted,
    HeldBack,
}

pub struct Plan {
    slots: Vec<Slot>,
    budget: Budget,
    at_limit: AtLimit,
    hedge_after: Option<Duration>,
    /// The calls that have been decided on, in order.
    agenda: VecDeque<Due>,
    dice: fastrand::Rng,
}

#[derive(Clone, Copy)]
struct Due {
    slot: usize,
    at: Instant,
    occasion: Occasion,
}

impl Plan {
    /// Resting models go to the back, and are never left out.
    pub fn new(
        mut candidates: Vec<Candidate>,
        retry: Retry,
        options: &RouteOptions,
        seed: u64,
    ) -> Self {
        candidates.sort_by_key(Candidate::rank);
        Self {
            budget: Budget::new(retry, candidates.len()),
            slots: candidates.into_iter().map(Slot::new).collect(),
            at_limit: options.at_limit,
            hedge_after: options.hedge_after,
            agenda: VecDeque::new(),
            dice: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn next(
        &mut self,
        now: Instant,
        mut admit: impl FnMut(&Model, Occasion) -> Admission,
    ) -> Next {
        loop {
            let Some(due) = self.decide(now) else {
                return Next::GiveUp;
            };
            if due.at > now {
                self.agenda.push_front(due);
                return Next::Wait(due.at - now);
            }
            let slot = &mut self.slots[due.slot];
            let may_be_held_back =
                self.budget.can_wait_at_all() && slot.prospect.may_be_held_back();
            if may_be_held_back && admit(&slot.model, due.occasion) == Admission::HeldBack {
                slot.prospect = Prospect::Down;
            } else {
                return Next::Call(self.step(due.slot));
            }
        }
    }

    /// The step that races the current one. It waits at no limit.
    pub fn hedge(&mut self) -> Option<Step> {
        let step = self.step(self.rival()?);
        self.slots[step.slot].is_hedging = true;
        Some(Step {
            max_queue_time: Duration::ZERO,
            hedge_after: None,
            ..step
        })
    }

    /// Ends the pause at once, if `is_back` holds for a model that this request found down.
    pub fn wake(&mut self, now: Instant, is_back: impl Fn(&Model) -> bool) {
        let is_worth_a_call = |slot: &Slot| slot.may_be_asked_early(now) && is_back(&slot.model);
        if let Some(due) = self.agenda.front().filter(|due| due.at > now)
            && let Some(slot) = self.slots.iter().position(is_worth_a_call)
        {
            self.budget.refund_time(due.at - now);
            self.agenda = [Due {
                slot,
                at: now,
                occasion: Occasion::InItsTurn,
            }]
            .into();
        }
    }

    pub fn has_a_call_before_the_last(&self) -> bool {
        self.budget.calls_left() > 1
    }

    pub fn queued(&mut self, time: Duration) {
        self.budget.spend_time(time);
    }

    pub fn resting(&self) -> impl Iterator<Item = &Model> {
        self.slots
            .iter()
            .filter(|slot| slot.is_resting)
            .map(|slot| &*slot.model)
    }

    /// The models that were known to be down, and that this request never called.
    pub fn held_back(&self) -> impl Iterator<Item = &Model> {
        let slots = self
            .slots
            .iter()
            .filter(|slot| slot.prospect == Prospect::Down && !slot.was_asked);
        slots.map(|slot| &*slot.model)
    }

    /// Updates the slot and the budget from the report of the slot's call.
    pub fn consume(&mut self, index: usize, report: &Report, methods: Methods) -> Retried {
        let may_spill = self.at_limit == AtLimit::Spill && self.count(Prospect::Untried) > 0;
        let slot = &mut self.slots[index];
        let is_a_free_fix = report.fix.is_some() && slot.take_a_free_fix();
        slot.is_counted = self.budget.settle(report, is_a_free_fix);
        let failure = match &report.end {
            CallEnd::Failed(failure) => failure,
            CallEnd::Stopped(Stop::Outpaced) => {
                slot.prospect = if report.was_overdue {
                    Prospect::Silent
                } else {
                    Prospect::Ready
                };
                return Retried::LaterOrNever;
            }
            CallEnd::Answered | CallEnd::Stopped(_) => return Retried::LaterOrNever,
        };
        let class = failure.cause.class();
        let mut again = slot.react(
            failure,
            report.timing,
            self.budget.time_left(),
            &mut self.dice,
        );
        // A bad request may really be the provider's fault, so the other models are still tried,
        // but with no retry rounds. The same holds for a prompt that is too long even when
        // shortened.
        if failure.cause == Cause::BadRequest || failure.is_too_long_even_so() {
            self.budget.end_the_wait();
        }
        match (class, report.fix.as_ref().map(|(_, scope)| *scope)) {
            (_, Some(FixScope::LastResort)) => slot.prospect = Prospect::LastResort,
            (_, Some(FixScope::InAnOutage)) => slot.prospect = Prospect::InAnOutage,
            (_, Some(_)) => {
                slot.prospect = Prospect::Ready;
                again = Some(Duration::ZERO);
            }
            // A hedge waits at no limit, so its model still has its own turn to come.
            (Class::AtLimit, _) if slot.is_hedging => slot.prospect = Prospect::Untried,
            (Class::AtLimit, _) if may_spill && failure.cause != Cause::OverBudget => {
                slot.prospect = Prospect::Spare
            }
            (Class::WrongAnswer, _) if methods == Methods::SomeLeft => {
                slot.prospect = Prospect::Ready
            }
            (Class::Clients, _) if failure.cause != Cause::BadRequest => {
                self.slots
                    .iter_mut()
                    .for_each(|slot| slot.prospect = Prospect::Out);
                self.agenda.clear();
            }
            _ => {}
        }
        if report.released_text >= LEAST_PROGRESS_BYTES
            && self.budget.renew()
            && class == Class::Transient
            && failure.retry_after.is_none()
        {
            again = Some(Duration::ZERO);
        }
        again.map_or(Retried::LaterOrNever, |pause| {
            self.ask_again(index, pause, report.timing.ended)
        })
    }

    fn ask_again(&mut self, slot: usize, pause: Duration, now: Instant) -> Retried {
        let is_taken = self
            .agenda
            .front()
            .is_some_and(|due| due.occasion == Occasion::InItsTurn);
        if is_taken
            || !self
                .budget
                .allow_a_retry(pause, self.count(Prospect::Untried))
        {
            return Retried::LaterOrNever;
        }
        self.agenda.retain(|due| due.slot != slot);
        self.agenda.push_front(Due {
            slot,
            at: now + pause,
            occasion: Occasion::InItsTurn,
        });
        Retried::AtOnce
    }

    /// The next call. One that is already on the agenda comes first, and then the first of these:
    ///
    /// 1. an untried model that is not resting;
    /// 2. only if some model could take the request with parts left out, as a *lossy fallback*: a
    ///    `Ready` model, and then that fallback if it is `InAnOutage`;
    /// 3. a resting model that is untried, then a `Ready` model, then any lossy fallback;
    /// 4. a round of retries, or the lossy fallback if there is no time for one.
    ///
    /// A lossy fallback waits [`WAIT_BEFORE_LOSSY_FALLBACK`] for a model that has only just gone down.
    fn decide(&mut self, now: Instant) -> Option<Due> {
        let in_its_turn = |slot| Due {
            slot,
            at: now,
            occasion: Occasion::InItsTurn,
        };
        if self.budget.calls_left() == 0 {
            self.agenda
                .retain(|due| due.occasion == Occasion::InItsTurn);
        }
        if let Some(due) = self.agenda.pop_front() {
            return Some(due);
        }
        let has_calls = self.budget.calls_left() > 0;
        let first_with = |prospect| self.slots.iter().position(|slot| slot.prospect == prospect);
        let lossy_fallback = self.lossy_fallback().filter(|_| has_calls);
        let may_be_back_soon = self.budget.time_spent() < WAIT_BEFORE_LOSSY_FALLBACK
            && self
                .slots
                .iter()
                .any(|slot| slot.prospect == Prospect::Down && !slot.is_resting);
        let turn = (self.rival())
            .or(first_with(Prospect::Ready).filter(|_| has_calls && lossy_fallback.is_some()))
            .or(lossy_fallback.filter(|&slot| {
                !may_be_back_soon && self.slots[slot].prospect == Prospect::InAnOutage
            }))
            .or(first_with(Prospect::Untried))
            .or(first_with(Prospect::Ready).filter(|_| has_calls))
            .or(lossy_fallback.filter(|_| !may_be_back_soon));
        if let Some(slot) = turn {
            return Some(in_its_turn(slot));
        }
        let longest_pause = lossy_fallback.map(|_| WAIT_BEFORE_LOSSY_FALLBACK);
        self.plan_a_round(now, longest_pause);
        self.agenda.pop_front().or(lossy_fallback.map(in_its_turn))
    }

    /// The first model that would take the request with something left out, if it may be asked.
    fn lossy_fallback(&self) -> Option<usize> {
        let is_an_outage = !self
            .slots
            .iter()
            .any(|slot| slot.is_first_choice && slot.has_refused_it);
        self.slots.iter().position(|slot| {
            slot.prospect == Prospect::LastResort
                || slot.prospect == Prospect::InAnOutage && is_an_outage
        })
    }

    /// Puts one look at each provider on the agenda, after a pause. A model that was silent is asked
    /// again only if no other can be, since that may cost a whole timeout.
    fn plan_a_round(&mut self, now: Instant, longest_pause: Option<Duration>) {
        let time_left = self
            .budget
            .time_left()
            .min(longest_pause.unwrap_or(Duration::MAX));
        if time_left.is_zero() || self.budget.calls_left() == 0 {
            return;
        }
        let waited_for = |prospects: &[Prospect]| -> Vec<usize> {
            let is_wanted = |slot: &Slot| {
                prospects.contains(&slot.prospect) && slot.hinted_wait(now) <= time_left
            };
            (0..self.slots.len())
                .filter(|&index| is_wanted(&self.slots[index]))
                .collect()
        };
        let mut looks = waited_for(&[Prospect::Down, Prospect::Spare]);
        if looks.is_empty() {
            looks = waited_for(&[Prospect::Silent]);
        }
        let slots = || looks.iter().map(|&index| &self.slots[index]);
        let Some(soonest_hint) = slots().map(|slot| slot.hinted_wait(now)).min() else {
            return;
        };
        let backoff = self.budget.next_round(looks.len());
        let pause = if slots().any(|slot| slot.prospect != Prospect::Down) {
            pause::short(&mut self.dice)
        } else if slots().all(|slot| slot.is_counted) || self.budget.counts_every_call() {
            backoff.spread(&mut self.dice)
        } else {
            backoff.quick(&mut self.dice)
        };
        let pause = pause.max(soonest_hint).min(time_left);
        self.budget.spend_time(pause);

        looks.retain(|&index| self.slots[index].hinted_wait(now) <= pause);
        looks.sort_by_key(|&index| self.slots[index].provider_failures);
        for slot in looks {
            let shares_a_look =
                |due: &Due| self.slots[due.slot].shares_a_look_with(&self.slots[slot]);
            if self.budget.counts_every_call() || !self.agenda.iter().any(shares_a_look) {
                self.agenda.push_back(Due {
                    slot,
                    at: now + pause,
                    occasion: Occasion::Look,
                });
            }
        }
    }

    fn step(&mut self, index: usize) -> Step {
        self.budget.take_a_call();
        self.slots[index].prospect = Prospect::Calling;
        self.slots[index].was_asked = true;
        self.slots[index].is_hedging = false;
        let behind_it = if self.count(Prospect::Untried) > 0 {
            Remaining::UntriedModel
        } else if self.budget.calls_left() == 0 {
            Remaining::Nothing
        } else if self.count(Prospect::Ready) > 0 {
            Remaining::AnotherMethod
        } else {
            Remaining::Retries
        };
        let slot = &self.slots[index];
        let spills = self.at_limit == AtLimit::Spill && behind_it == Remaining::UntriedModel;
        let soonest_hedge = self
            .hedge_after
            .into_iter()
            .chain(slot.vigilance.overdue_after)
            .min();
        Step {
            slot: index,
            model: slot.model.clone(),
            key: slot.key(),
            uncounted_tokens: slot.uncounted_tokens(),
            connection: slot.connection,
            max_queue_time: if spills {
                Duration::ZERO
            } else {
                self.budget.time_to_queue()
            },
            vigilance: slot.vigilance,
            hedge_after: soonest_hedge.filter(|_| self.rival().is_some()),
            behind_it,
        }
    }

    /// The next model that has not been asked and is not resting.
    fn rival(&self) -> Option<usize> {
        self.slots
            .iter()
            .position(|slot| slot.prospect == Prospect::Untried && !slot.is_resting)
    }

    fn count(&self, prospect: Prospect) -> usize {
        self.slots
            .iter()
            .filter(|slot| slot.prospect == prospect)
            .count()
    }
}
