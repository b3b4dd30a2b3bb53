//! A circuit breaker for each model, and timed rests for its keys, kept between requests.
//!
//! Each attempt's report goes to [`Health::consume`]. Repeated transient or silent failures rest
//! the model until a call succeeds (see `condition`); a rate limit or a refusal rests only the key,
//! for a fixed time. A resting model is asked last, never dropped. Changes are queued as
//! [`HealthChange`]s, which the router passes on to alerts and to other instances.

mod condition;
mod network;
mod report;

use std::{collections::HashMap, time::Duration};

use hashlink::LruCache;
use tokio::time::Instant;

pub use self::report::{HealthState, ModelReport};
use self::{condition::Condition, network::Network};
use super::{
    Admission, Occasion, Retried,
    habit::{Habit, Trust, Usual},
    window::Window,
};
use crate::{
    config::{HealthRules, Model, Name, Origin},
    fingerprint::Fingerprint,
    outcome::{Cause, Class, Failure},
    protocol::{Endpoint, Request},
    upstream::{CallEnd, Report},
};

const MAX_REMEMBERED: usize = 4096;
/// Caps a provider's Retry-After, so that a request checks at least this often whether it holds.
const LONGEST_HINTED_REST: Duration = Duration::from_secs(900);
/// How long a model stays [`Trust::Doubted`] after a silent failure.
const DOUBT_DURATION: Duration = Duration::from_secs(300);
/// After this many transient failures in a row the breaker is half-open: only one call in each
/// `HALF_OPEN_INTERVAL` is admitted.
const FAILURES_BEFORE_THROTTLING: u32 = 8;
const HALF_OPEN_INTERVAL: Duration = Duration::from_secs(1);
/// The shortest rest after a bad key, no credit, an unknown model or a like refusal. A plan's limit
/// rests for as long as its provider says.
const REFUSED_REST: Duration = Duration::from_secs(300);

/// A key command fails for want of a login or a network, and either may soon be back.
const KEY_COMMAND_REST: Duration = Duration::from_secs(30);
/// The rest after a 429 that states no wait.
const RATE_LIMITED_REST: Duration = Duration::from_secs(5);
/// How long other instances rest a model that is down here. Each probe sent renews the rest.
const SHARED_REST: Duration = Duration::from_secs(30);

/// A change in health that the router passes on to alerts, other instances or waiting requests.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HealthChange {
    Down(Name, Cause),
    /// A model that was reported as down has answered.
    Back(Name),
    /// A model that was not reported as down has answered for the first time in this process.
    FirstSuccess(Name),
    /// The key in this environment variable is out of credit, but the model has other keys.
    NoCredit(String),
    /// A subject (see `Health::subjects`) rests until this time.
    Rested(Fingerprint, Instant),
    /// A subject's rest has ended early.
    Cleared(Fingerprint),
    /// A resting or throttled model has answered, so requests that wait for it can retry now.
    Answering,
}

/// An attempt's report, with what [`Health::consume`] must know of the surrounding request.
pub struct Observation<'a> {
    pub report: &'a Report,
    pub request: &'a Request,
    pub is_probe: bool,
    pub retried: Retried,
    /// The failure that this request counted against this model. A request counts at most one.
    pub counted_failure: &'a mut Option<CountedFailure>,
}

/// A failure in a model's counts, with what is needed to take it out again.
#[derive(Clone, Copy, Debug)]
pub struct CountedFailure {
    at: Instant,
    /// False for a rate limit or a refusal, which rests the key and not the model.
    counts_towards_a_rest: bool,
}

/// What is remembered about one model.
#[derive(Default)]
struct History {
    /// Request outcomes, including rate limits and refusals. Used only for reporting.
    all_outcomes: Window,
    /// Successes, and transient or silent failures, since the model last recovered. Their failure
    /// rate can start a rest.
    outcomes_for_rest: Window,
    /// Every call that failed by the model's fault.
    failed_calls: Window,
    /// Requests that failed in a row. `failed_calls_in_a_row` counts calls, retries included.
    consecutive_failures: u32,
    last_call: LastCall,
    last_failure: Option<(Instant, Failure)>,
    /// Set from the model's first failure until the model is sound again, through any rests and
    /// probations.
    outage: Option<Outage>,
    condition: Condition,
    habit: Habit,
    /// When the model last had a silent failure: a timeout, a stall or a crawl.
    last_silence: Option<Instant>,
    failed_calls_in_a_row: u32,
    /// While the model is throttled, the earliest time at which another call is admitted.
    next_half_open_call: Option<Instant>,
    /// The model was reported as down, and has not been reported as back.
    down: bool,
    has_answered: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum LastCall {
    #[default]
    NoneYet,
    Answered(Instant),
    Failed,
}

#[derive(Clone, Copy)]
struct Outage {
    since: Instant,
    failed_calls: u64,
}

/// A rest that ends by itself at `until`.
struct Rest {
    /// When this instance learned of the rest.
    since: Instant,
    until: Instant,
}

/// A snapshot of a model's health, taken as a request begins.
pub struct Standing {
    /// The model rests, or all of its keys do.
    pub resting: bool,
    /// The model's last call succeeded, or it has had none.
    pub healthy: bool,
    /// Indexes of the provider's keys in the order to try them, with resting keys last.
    pub keys: Vec<usize>,
    pub on_probation: bool,
    /// Its probation began only moments ago.
    pub is_newly_back: bool,
    pub trust: Trust,
    pub usual: Option<Usual>,
}

/// The health of every recently used model and key.
pub struct Health {
    histories: LruCache<Fingerprint, History>,
    /// Timed rests of a key, or of one key on one model.
    rests: LruCache<Fingerprint, Rest>,
    /// Rests read from Redis, where every instance, this one included, publishes its own.
    shared_rests: HashMap<Fingerprint, Rest>,
    network: Network,
    /// Changes that [`Self::take_changes`] has yet to collect.
    changes: Vec<HealthChange>,
}

impl Default for Health {
    fn default() -> Self {
        let histories = LruCache::new(MAX_REMEMBERED);
        let rests = LruCache::new(MAX_REMEMBERED);
        Self {
            histories,
            rests,
            shared_rests: HashMap::new(),
            changes: Vec::new(),
            network: Network::default(),
        }
    }
}

impl Health {
    pub fn standing(&self, model: &Model, now: Instant) -> Standing {
        self.standing_for(model, None, now)
    }

    /// Like [`Self::standing`], but puts `preferred_key` first unless that key rests.
    pub fn standing_for(
        &self,
        model: &Model,
        preferred_key: Option<usize>,
        now: Instant,
    ) -> Standing {
        let history = self.histories.peek(&model.fingerprint);
        let mut keys: Vec<_> = (0..model.provider.key_fingerprints.len()).collect();
        keys.sort_by_key(|&key| (self.rest_of(model, key, now), Some(key) != preferred_key));
        let on_probation = history.is_some_and(|history| history.condition.is_on_probation());
        let last_silence = history.and_then(|history| history.last_silence);
        let is_doubted = on_probation || last_silence.is_some_and(|at| now - at < DOUBT_DURATION);
        Standing {
            on_probation,
            is_newly_back: history.is_some_and(|history| history.condition.is_newly_back(now)),
            trust: if is_doubted {
                Trust::Doubted
            } else {
                Trust::Sound
            },
            usual: history.and_then(|history| history.habit.usual()),
            resting: history.is_some_and(|history| history.condition.is_resting())
                || keys
                    .first()
                    .is_some_and(|&key| self.rest_of(model, key, now).is_some()),
            healthy: history.is_none_or(|history| history.last_call != LastCall::Failed),
            keys,
        }
    }

    /// The three things whose rest affects a call: the key on this model, the key on every model,
    /// and the model with any key.
    fn subjects(model: &Model, key: usize) -> [Fingerprint; 3] {
        let whole_key = model
            .provider
            .key_fingerprints
            .get(key)
            .copied()
            .unwrap_or_default();
        [model.with_key(key), whole_key, model.fingerprint]
    }

    /// When the last timed rest that affects this key on this model ends, if any is in force.
    fn rest_of(&self, model: &Model, key: usize, now: Instant) -> Option<Instant> {
        let rests = Self::subjects(model, key)
            .into_iter()
            .flat_map(|s| [self.rests.peek(&s), self.shared_rests.get(&s)]);
        rests
            .flatten()
            .map(|rest| rest.until)
            .filter(|until| *until > now)
            .max()
    }

    fn history(&mut self, model: &Model) -> &mut History {
        // Unlike `entry`, `get` marks the history as recently used.
        self.histories.get(&model.fingerprint);
        self.histories
            .entry(model.fingerprint)
            .or_insert_with(History::default)
    }

    /// Updates a model's health from one attempt. A call that standin or the client stopped counts
    /// only if it was already overdue.
    pub fn consume(&mut self, observation: Observation, rules: &HealthRules) {
        let Observation {
            report,
            request,
            is_probe,
            retried,
            counted_failure,
        } = observation;
        let Report {
            model, key, timing, ..
        } = report;
        let unfinished = report.failure_when_stopped().filter(|_| report.was_overdue);
        let failure = match &report.end {
            CallEnd::Stopped(_) if unfinished.is_none() => return,
            CallEnd::Stopped(_) => unfinished.as_ref(),
            CallEnd::Answered => None,
            // A model that rejects the probe's content is reachable, so the probe has succeeded.
            CallEnd::Failed(failure)
                if is_probe && matches!(failure.cause.class(), Class::Clients | Class::Unfit) =>
            {
                None
            }
            CallEnd::Failed(failure) if failure.is_provoked_by_the_request() => return,
            CallEnd::Failed(failure) => Some(failure),
        };
        let Some(failure) = failure else {
            self.call_succeeded(model, *key, timing.began, timing.ended);
            if !is_probe {
                self.count_success(model, *counted_failure, rules, timing.ended);
                self.history(model).habit.note(report, request);
            }
            return;
        };
        self.call_failed(model, *key, failure, timing.ended);
        if let Some(outage) = self
            .histories
            .peek_mut(&model.fingerprint)
            .and_then(|history| history.outage.as_mut())
        {
            outage.since = outage.since.min(report.trouble_began(failure));
        }
        if report.released_text > 0 {
            // A model that sent text before failing is not down, so it is not throttled.
            self.history(model).failed_calls_in_a_row = 0;
        }
        let is_models_fault = matches!(
            failure.cause.class(),
            Class::Transient | Class::Silent | Class::RateLimited | Class::Refused
        );
        // Reports count every failed call, even one that a retry makes good.
        if is_models_fault && !is_probe {
            self.history(model)
                .failed_calls
                .add(false, rules.window.0, timing.ended);
        }
        // A failure that is retried at once does not count toward a rest, as the retry may succeed.
        if is_models_fault
            && !is_probe
            && retried == Retried::LaterOrNever
            && counted_failure.is_none()
        {
            let counted =
                self.count_failure(model, failure.cause, request.endpoint, rules, timing.ended);
            *counted_failure = Some(counted);
        }
    }

    /// Records one failed call, and rests the key after a rate limit or a refusal. Resting the
    /// model is left to [`Self::count_failure`].
    pub fn call_failed(&mut self, model: &Model, key: usize, failure: &Failure, now: Instant) {
        let [pair, whole_key, _] = Self::subjects(model, key);
        let hint = failure
            .retry_after
            .map(|hint| hint.min(LONGEST_HINTED_REST));
        let refused_rest = REFUSED_REST.max(hint.unwrap_or_default());
        let (subjects, length): (&[_], _) = match (failure.cause, failure.cause.class()) {
            (Cause::BadKey | Cause::NoCredit, _) => (&[pair, whole_key], refused_rest),
            (Cause::PlanLimit, _) => (&[pair], hint.unwrap_or(REFUSED_REST)),
            (Cause::KeyCommand, _) => (&[pair, whole_key], KEY_COMMAND_REST),
            (_, Class::Refused) => (&[pair], refused_rest),
            (_, Class::RateLimited) => (&[pair], hint.unwrap_or(RATE_LIMITED_REST)),
            (_, Class::Transient | Class::Silent) => (&[], Duration::ZERO),
            _ => return,
        };
        for &subject in subjects {
            // A reply that arrives out of order must not shorten a longer rest.
            let known = self.rests.peek(&subject).map(|rest| rest.until);
            let until = (now + length).max(known.unwrap_or(now));
            self.rests.insert(subject, Rest { since: now, until });
            self.changes.push(HealthChange::Rested(subject, until));
        }
        self.network.call_failed(model, failure.cause, now);
        let out_of_keys =
            failure.cause.class() == Class::Refused && self.standing(model, now).resting;
        let history = self.history(model);
        history.last_call = LastCall::Failed;
        match failure.cause.class() {
            Class::Transient => {
                history.failed_calls_in_a_row = history.failed_calls_in_a_row.saturating_add(1)
            }
            Class::Silent => history.last_silence = Some(now),
            _ => {}
        }
        let outage = history.outage.get_or_insert(Outage {
            since: now,
            failed_calls: 0,
        });
        outage.failed_calls += 1;
        let without_wording = Failure {
            provider_error: None,
            ..failure.clone()
        };
        history.last_failure = Some((now, without_wording));
        if out_of_keys {
            self.report_down(model, failure.cause);
        } else if failure.cause == Cause::NoCredit {
            self.changes.extend(
                model
                    .provider
                    .keys
                    .get(key)
                    .map(|key| HealthChange::NoCredit(key.variable.clone())),
            );
        }
    }

    /// Queues [`HealthChange::Down`], once for each outage.
    fn report_down(&mut self, model: &Model, cause: Cause) {
        // A model name that a client may have made up deserves no alert.
        let is_real = match model.origin {
            Origin::Configured => true,
            Origin::OwnVendor => cause != Cause::UnknownModel,
            Origin::Guess => false,
        };
        if is_real && !std::mem::replace(&mut self.history(model).down, true) {
            self.changes
                .push(HealthChange::Down(model.name.clone(), cause));
        }
    }

    /// Counts one request's failure, and rests the model if it has failed too often or was on
    /// probation.
    pub fn count_failure(
        &mut self,
        model: &Model,
        cause: Cause,
        endpoint: Endpoint,
        rules: &HealthRules,
        now: Instant,
    ) -> CountedFailure {
        let counted = CountedFailure {
            at: now,
            counts_towards_a_rest: matches!(cause.class(), Class::Transient | Class::Silent),
        };
        let history = self.history(model);
        history.all_outcomes.add(false, rules.window.0, now);
        if !counted.counts_towards_a_rest {
            return counted;
        }
        history.outcomes_for_rest.add(false, rules.window.0, now);
        history.consecutive_failures = history.consecutive_failures.saturating_add(1);
        let counts = history.outcomes_for_rest.counts(rules.window.0, now);
        let too_often = counts.total() >= rules.min_samples.into()
            && counts.failure_rate() > rules.failure_rate.0;
        let should_rest = too_often
            || history.consecutive_failures >= rules.consecutive
            || history.condition.is_on_probation();
        if should_rest && !history.condition.is_resting() {
            let length = history.condition.rest(cause.class(), endpoint, now);
            self.changes.push(HealthChange::Rested(
                model.fingerprint,
                now + length.max(SHARED_REST),
            ));
            self.report_down(model, cause);
        }
        counted
    }

    /// Counts one request's success. `replaces` is a failure of this model that the same request
    /// counted. It is retracted, since only a request's last outcome counts.
    pub fn count_success(
        &mut self,
        model: &Model,
        replaces: Option<CountedFailure>,
        rules: &HealthRules,
        now: Instant,
    ) {
        let history = self.history(model);
        history.condition.request_succeeded();
        if history.condition.is_sound() {
            history.outage = None;
        }
        if let Some(failure) = replaces {
            history.all_outcomes.retract(failure.at);
            if failure.counts_towards_a_rest {
                history.outcomes_for_rest.retract(failure.at);
            }
        }
        history.all_outcomes.add(true, rules.window.0, now);
        history.outcomes_for_rest.add(true, rules.window.0, now);
    }

    /// Records one successful call, and ends the rests that it disproves. A call that began before
    /// a rest says nothing about the time since, so that rest stays.
    pub fn call_succeeded(&mut self, model: &Model, key: usize, began: Instant, now: Instant) {
        let news = self.network.call_succeeded(model);
        if news.provider_was_failing {
            self.changes.push(HealthChange::Answering);
        }
        for (fingerprint, name) in news.cut_off {
            self.pardon(fingerprint, name);
        }
        let history = self.history(model);
        history.consecutive_failures = 0;
        history.last_call = LastCall::Answered(now);
        let is_first = !std::mem::replace(&mut history.has_answered, true) && !history.down;
        let began_after_last_failure = history
            .last_failure
            .as_ref()
            .is_none_or(|(at, _)| *at <= began);
        let was_resting = history.condition.is_resting();
        history.condition.call_succeeded(began, now);
        let recovered = was_resting && !history.condition.is_resting();
        let was_throttled =
            std::mem::take(&mut history.failed_calls_in_a_row) >= FAILURES_BEFORE_THROTTLING;
        if recovered {
            history.outcomes_for_rest = Window::default();
        }
        if (recovered || began_after_last_failure && !history.condition.is_resting())
            && std::mem::take(&mut history.down)
        {
            self.changes.push(HealthChange::Back(model.name.clone()));
        } else if is_first && !model.is_unlisted() {
            self.changes
                .push(HealthChange::FirstSuccess(model.name.clone()));
        }
        if recovered || was_throttled {
            self.changes.push(HealthChange::Answering);
        }
        for subject in Self::subjects(model, key)
            .into_iter()
            .filter(|_| began_after_last_failure || recovered)
        {
            // An instance's own rests come back from Redis with a later `since`, so the local
            // record is checked first.
            let known = [self.rests.peek(&subject), self.shared_rests.get(&subject)];
            let rest = known.into_iter().flatten().find(|rest| rest.until > now);
            if rest.is_some_and(|rest| rest.since <= began)
                || recovered && subject == model.fingerprint
            {
                self.rests.remove(&subject);
                self.shared_rests.remove(&subject);
                self.changes.push(HealthChange::Cleared(subject));
            }
        }
    }

    /// Forgets a model's failures, which were the network's.
    fn pardon(&mut self, model: Fingerprint, name: Name) {
        let Some(history) = self.histories.peek_mut(&model) else {
            return;
        };
        let earlier = std::mem::take(history);
        history.habit = earlier.habit;
        history.has_answered = earlier.has_answered;
        self.rests.remove(&model);
        self.changes
            .extend([HealthChange::Cleared(model), HealthChange::Answering]);
        self.changes
            .extend(earlier.down.then_some(HealthChange::Back(name)));
    }

    /// When a resting model is next due for a probe.
    pub fn next_probe(&self, model: &Model) -> Option<Instant> {
        self.histories
            .peek(&model.fingerprint)?
            .condition
            .next_probe()
    }

    /// If a probe of `model` is due, returns the endpoint to probe and schedules the next probe.
    pub fn claim_probe(&mut self, model: &Model, now: Instant) -> Option<Endpoint> {
        let endpoint = self
            .histories
            .peek_mut(&model.fingerprint)?
            .condition
            .claim_probe(now)?;
        self.changes
            .push(HealthChange::Rested(model.fingerprint, now + SHARED_REST));
        Some(endpoint)
    }

    pub fn is_on_probation(&self, model: &Model) -> bool {
        self.histories
            .peek(&model.fingerprint)
            .is_some_and(|history| history.condition.is_on_probation())
    }

    /// Whether the model's latest call succeeded, and ended at or after `since`.
    pub fn has_answered_since(&self, model: &Model, since: Instant) -> bool {
        self.histories.peek(&model.fingerprint).is_some_and(
            |history| matches!(history.last_call, LastCall::Answered(at) if at >= since),
        )
    }

    /// Whether `model` may be called now. A throttled model gets one call in each
    /// `HALF_OPEN_INTERVAL`, so that waiting requests do not flood a provider that is down. A retry
    /// round's call is limited for the whole provider instead, by [`Network`].
    pub fn admit(&mut self, model: &Model, occasion: Occasion, now: Instant) -> Admission {
        if occasion == Occasion::Look {
            return self.network.take_a_look(model, now);
        }
        let history = self.histories.peek_mut(&model.fingerprint);
        match history.filter(|history| history.failed_calls_in_a_row >= FAILURES_BEFORE_THROTTLING)
        {
            Some(history) if history.next_half_open_call.is_some_and(|at| now < at) => {
                return Admission::HeldBack;
            }
            Some(history) => history.next_half_open_call = Some(now + HALF_OPEN_INTERVAL),
            None => {}
        }
        Admission::Granted
    }

    pub fn take_changes(&mut self) -> Vec<HealthChange> {
        std::mem::take(&mut self.changes)
    }

    /// Replaces the rests read from Redis. Each comes with the time that it has left.
    pub fn set_shared_rests(&mut self, rests: Vec<(Fingerprint, Duration)>, now: Instant) {
        let to_rest = |(subject, left)| {
            let since = self
                .shared_rests
                .get(&subject)
                .map_or(now, |known| known.since);
            (
                subject,
                Rest {
                    since,
                    until: now + left,
                },
            )
        };
        self.shared_rests = rests.into_iter().map(to_rest).collect();
    }
}

#[cfg(test)]
mod tests;
