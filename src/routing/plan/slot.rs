//! One model's retry state within one request: its keys, its Retry-After and its [`Prospect`].
//!
//! [`Slot::react`] maps a failure to a new prospect. It also decides whether to retry the model
//! before any other: after a fast transient error, a short Retry-After or a fix, or with another
//! key.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::pause::jitter;
use crate::{
    config::Model,
    outcome::{Cause, Class, Failure},
    routing::{Vigilance, health::Standing, warmth::Warm},
    upstream::{Connection, Timing},
};

/// A failure within this time is retried at once: two of them and the pause take about a second.
const FAST_FAILURE: Duration = Duration::from_millis(400);
const QUICK_RETRY_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_HINT_TO_WAIT_OUT: Duration = Duration::from_secs(3);
const MOST_FREE_FIXES: u32 = 12;

/// A model as it stands when a request begins.
pub struct Candidate {
    pub model: Arc<Model>,
    pub standing: Standing,
    pub vigilance: Vigilance,
    pub warm: Option<Warm>,
    /// The model has only just recovered, and another is serving this user turn. It goes behind the
    /// other healthy models, so that the turn keeps its prompt cache.
    pub stands_aside: bool,
    pub is_first_choice: bool,
}

impl Candidate {
    /// Lower goes first.
    pub(super) fn rank(&self) -> (bool, bool) {
        (self.standing.resting, self.stands_aside)
    }
}

/// A model's state within one request. The plan picks its next call from these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prospect {
    Untried,
    /// A call to it is open.
    Calling,
    /// Healthy, and can be called again now: it has a fix or a method left, or it lost a race.
    Ready,
    /// Needs a fix that loses a setting or a part of the request.
    LastResort,
    /// Needs history or images left out. Not called if the first choice refused the request itself.
    InAnOutage,
    /// Reachable, but gave no usable answer or met a limit. May be retried in the next round.
    Spare,
    /// Failed in a way that may pass. Retried in each round.
    Down,
    /// Timed out. Retried only if no other model can be, since that may cost a whole timeout.
    Silent,
    /// Never called again for this request.
    Out,
}

impl Prospect {
    /// Whether the throttle on a failing model may block the next call. It may not once the model
    /// has responded to this request, even with a refusal.
    pub fn may_be_held_back(self) -> bool {
        matches!(self, Self::Untried | Self::Down | Self::Silent)
    }
}

pub struct Slot {
    pub model: Arc<Model>,
    pub prospect: Prospect,
    pub vigilance: Vigilance,
    pub connection: Connection,
    pub is_resting: bool,
    pub was_asked: bool,
    pub is_first_choice: bool,
    /// Its open call is a hedge.
    pub is_hedging: bool,
    /// Its last call counted against the budget.
    pub is_counted: bool,
    /// Its last failure was about the request or the name in it, and was no outage.
    pub has_refused_it: bool,
    /// The model's failures in this request, apart from those of the connection. A round asks the
    /// lowest count first, so a provider's models take turns, but a lost network changes no order.
    pub provider_failures: u32,
    /// When its provider has asked to be called again.
    not_before: Option<Instant>,
    is_rate_limited: bool,
    warm: Option<Warm>,
    /// The usable keys, by their index in the provider's list. The first is in use.
    keys: Vec<usize>,
    keys_limited: usize,
    free_fixes: u32,
    may_retry_quickly: bool,
    may_wait_out_a_hint: bool,
}

impl Slot {
    pub fn new(candidate: Candidate) -> Self {
        Self {
            model: candidate.model,
            prospect: Prospect::Untried,
            vigilance: candidate.vigilance,
            connection: Connection::Pooled,
            is_resting: candidate.standing.resting,
            was_asked: false,
            is_first_choice: candidate.is_first_choice,
            is_hedging: false,
            is_counted: false,
            has_refused_it: false,
            provider_failures: 0,
            not_before: None,
            is_rate_limited: false,
            warm: candidate.warm,
            keys: candidate.standing.keys,
            keys_limited: 0,
            free_fixes: MOST_FREE_FIXES,
            may_retry_quickly: candidate.standing.healthy,
            may_wait_out_a_hint: true,
        }
    }

    pub fn key(&self) -> usize {
        self.keys.first().copied().unwrap_or_default()
    }

    pub fn uncounted_tokens(&self) -> u64 {
        self.warm
            .filter(|warm| warm.key == self.key())
            .map_or(0, |warm| warm.uncounted_tokens)
    }

    pub fn hinted_wait(&self, now: Instant) -> Duration {
        self.not_before.map_or(Duration::ZERO, |at| at - now)
    }

    /// Whether one look in a round does for both models.
    pub fn shares_a_look_with(&self, other: &Self) -> bool {
        [self.prospect, other.prospect] == [Prospect::Down; 2]
            && self.model.provider.name == other.model.provider.name
    }

    /// Whether another request's success may end this one's pause. Not after a rate limit, which
    /// may have had room only for a smaller request.
    pub fn may_be_asked_early(&self, now: Instant) -> bool {
        self.prospect == Prospect::Down
            && self
                .not_before
                .map_or(!self.is_rate_limited, |at| at <= now)
    }

    /// A refusal that teaches a fix costs nothing, so up to a bound it does not count as a call.
    pub fn take_a_free_fix(&mut self) -> bool {
        self.free_fixes
            .checked_sub(1)
            .inspect(|left| self.free_fixes = *left)
            .is_some()
    }

    /// Sets its prospect. Returns the pause after which it should be asked again before any other.
    pub fn react(
        &mut self,
        failure: &Failure,
        timing: Timing,
        wait_left: Duration,
        dice: &mut fastrand::Rng,
    ) -> Option<Duration> {
        let hint = failure.retry_after;
        let class = failure.cause.class();
        self.not_before = hint.map(|hint| timing.ended + hint);
        self.is_rate_limited = class == Class::RateLimited;
        self.has_refused_it = matches!(class, Class::Unfit | Class::Clients)
            || failure.cause == Cause::UnknownModel && self.model.is_unlisted();
        self.provider_failures += u32::from(!failure.cause.may_be_the_networks());
        self.prospect = match class {
            _ if failure.cause == Cause::Untrusted => Prospect::Out,
            _ if failure.cause == Cause::ConnectTimeout => Prospect::Down,
            Class::Transient | Class::RateLimited => Prospect::Down,
            Class::Silent => Prospect::Silent,
            Class::Fixable | Class::WrongAnswer | Class::Cancelled => Prospect::Spare,
            Class::Refused | Class::Unfit | Class::AtLimit | Class::Clients => Prospect::Out,
        };
        match class {
            Class::Transient if self.prospect == Prospect::Down => {
                let is_quick =
                    timing.took() <= FAST_FAILURE && hint.is_none_or(|hint| hint <= FAST_FAILURE);
                let retries = std::mem::take(&mut self.may_retry_quickly) && is_quick;
                retries.then(|| jitter(QUICK_RETRY_PAUSE, dice).max(hint.unwrap_or_default()))
            }
            Class::RateLimited => {
                let short = hint.filter(|hint| *hint <= LONGEST_HINT_TO_WAIT_OUT.min(wait_left));
                short
                    .filter(|_| std::mem::take(&mut self.may_wait_out_a_hint))
                    .or_else(|| self.next_key())
            }
            Class::Refused if self.keys.len() > 1 && failure.cause != Cause::UnknownModel => {
                self.keys.remove(0);
                Some(self.with_another_key())
            }
            Class::AtLimit if failure.cause == Cause::QuotaSpent => self.next_key(),
            Class::Fixable => {
                if failure.cause == Cause::StaleConnection {
                    // A stale connection that was slow to fail uses up the model's quick retry.
                    self.may_retry_quickly &= timing.took() < QUICK_RETRY_PAUSE / 2;
                    self.connection = Connection::New;
                }
                Some(Duration::ZERO)
            }
            _ => None,
        }
    }

    /// Moves on to the next key. `None` if every key has been found at its limit.
    fn next_key(&mut self) -> Option<Duration> {
        self.keys.rotate_left(1);
        self.keys_limited += 1;
        (self.keys_limited < self.keys.len()).then(|| self.with_another_key())
    }

    fn with_another_key(&mut self) -> Duration {
        self.prospect = Prospect::Spare;
        self.not_before = None;
        Duration::ZERO
    }
}
