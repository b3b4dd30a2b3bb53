//! The stateful shell around `routing`: chooses models for a request, and remembers their health.
//!
//! `routing` does no I/O, so the [`Router`] holds its state behind locks and supplies the clock and
//! the random seed. It also passes each change in health on to alerts, Redis and waiting requests.

use std::{collections::HashMap, sync::Arc, time::Duration};

use hashlink::LruCache;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, futures::Notified},
    time::Instant,
};

use super::{
    alerts::{Alert, Alerts},
    desktop,
};
use crate::{
    config::{Config, Credential, Model, Name, Origin, Retry},
    fingerprint::Fingerprint,
    limits::Cluster,
    outcome::{Cause, Record},
    protocol::{ApiError, Endpoint, Request},
    routing::{
        Admission, Candidate, Choice, Health, HealthChange, Memberships, ModelReport, Observation,
        Occasion, Plan, Preference, RouteQuery, Substitution, Substitutions, Thread, Tiers,
        Vigilance, Warmth, choose,
    },
    upstream::{CallEnd, Report},
};

const MAX_NAMED_MODELS: usize = 8;
const NAMED_MODEL_TTL: Duration = Duration::from_secs(3600);

/// Probes stop this long after the last request, so that an idle daemon spends nothing.
const RECENT_TRAFFIC: Duration = Duration::from_secs(600);

pub struct Router {
    health: Mutex<Health>,
    tiers: Tiers,
    memberships: Memberships,
    warmth: Mutex<Warmth>,
    substitutions: Mutex<Substitutions>,
    preference: Mutex<Option<Preference>>,
    /// Unconfigured models that clients have lately asked for at the models' own vendors, with the
    /// time of the last call. Kept so that their health can be shown.
    named: Mutex<LruCache<Name, Instant>>,
    /// The resting models that are probed on a timer, each with the time when a client last wanted it.
    watched: Mutex<HashMap<Fingerprint, Instant>>,
    recovered: Notify,
    alerts: Arc<Alerts>,
    cluster: Option<Arc<Cluster>>,
}

impl Router {
    pub(super) fn new(alerts: Arc<Alerts>, cluster: Option<Arc<Cluster>>) -> Self {
        Self {
            health: Mutex::default(),
            tiers: Tiers::default(),
            memberships: Memberships::default(),
            warmth: Mutex::default(),
            substitutions: Mutex::default(),
            preference: Mutex::default(),
            named: Mutex::new(LruCache::new(MAX_NAMED_MODELS)),
            watched: Mutex::default(),
            recovered: Notify::new(),
            alerts,
            cluster,
        }
    }

    pub fn choose(&self, config: &Config, query: &RouteQuery) -> Result<Choice, ApiError> {
        choose(config, query, &self.tiers)
    }

    pub fn memberships(&self) -> &Memberships {
        &self.memberships
    }

    /// What `standin use` has put first, unless that has expired.
    pub fn preference(&self) -> Option<Preference> {
        let preference = self.preference.lock().clone();
        preference.filter(|preference| preference.holds_at(Timestamp::now()))
    }

    pub fn prefer(&self, preference: Option<Preference>) {
        *self.preference.lock() = preference;
    }

    /// The models that clients have lately used though they are not configured, the latest first.
    pub fn named_models(&self, config: &Config) -> Vec<Arc<Model>> {
        let named = self.named.lock();
        let is_current = |name: &Name, called: &Instant| {
            called.elapsed() < NAMED_MODEL_TTL && !config.models.contains_key(name)
        };
        let names = named
            .iter()
            .rev()
            .filter(|(name, called)| is_current(name, called));
        let models = names.map(|(name, _)| Arc::new(config.unlisted(name, &config.primary)));
        models
            .filter(|model| model.origin == Origin::OwnVendor)
            .collect()
    }

    /// Builds a request's plan of attempts from the current health and prompt caches of the chosen
    /// models. A model that
    /// has only just come back does not yet take back a user turn that another has been serving.
    pub fn plan(
        &self,
        choice: &Choice,
        retry: Retry,
        request: &Request,
        thread: &Thread,
        is_first_choice: impl Fn(&Model) -> bool,
    ) -> Plan {
        let now = Instant::now();
        let mut health = self.health.lock();
        let warmth = self.warmth.lock();
        let is_served_by_another = |model: &Model| {
            let server = warmth.serving_model(thread.user_turn(request), now);
            thread.is_mid_turn(request) && server.is_some_and(|server| server != model.fingerprint)
        };
        let candidates = choice.models.iter().map(|model| {
            let warm = Warmth::matters_to(model)
                .then(|| warmth.of(thread.conversation(request), model, now))
                .flatten();
            let mut standing = health.standing_for(model, warm.map(|warm| warm.key), now);
            // A login is never used for a probe, so its client's own request takes the probe's place.
            standing.resting &= !(takes_a_login(model) && health.claim_probe(model, now).is_some());
            Candidate {
                model: model.clone(),
                vigilance: Vigilance::new(model, request, standing.trust, standing.usual),
                stands_aside: standing.is_newly_back && is_served_by_another(model),
                is_first_choice: is_first_choice(model),
                standing,
                warm,
            }
        });
        Plan::new(
            candidates.collect(),
            retry,
            &choice.options,
            fastrand::u64(..),
        )
    }

    /// Whether `model` may be called now. A model that is down gets only an occasional call.
    pub fn admit(&self, model: &Model, occasion: Occasion) -> Admission {
        self.health.lock().admit(model, occasion, Instant::now())
    }

    /// Completes when a resting or throttled model next answers a call.
    pub fn recovery(&self) -> Notified<'_> {
        self.recovered.notified()
    }

    pub fn has_answered_since(&self, model: &Model, since: Instant) -> bool {
        self.health.lock().has_answered_since(model, since)
    }

    /// Notes who has answered a client's request, which arrived at `began`.
    pub fn note_answer(&self, record: &Record, began: Instant) {
        let mut own_attempts = record
            .attempts
            .iter()
            .rev()
            .filter(|attempt| attempt.model == record.first_choice);
        let answer = Substitution {
            by: record.model.clone(),
            since: began,
            latest: Instant::now(),
            cause: own_attempts.find_map(|attempt| Some(attempt.failure.as_ref()?.cause)),
        };
        self.substitutions.lock().note(&record.first_choice, answer);
    }

    /// The model that is answering in place of `first_choice`, unless that has shown since then that
    /// it is well, and would be asked.
    pub fn substitution(&self, first_choice: &Model) -> Option<Substitution> {
        let now = Instant::now();
        let substitution = self.substitutions.lock().of(&first_choice.name, now)?;
        let health = self.health.lock();
        let is_back = health.has_answered_since(first_choice, substitution.latest);
        (!is_back).then_some(substitution)
    }

    /// Records which model and key now hold the conversation's prompt cache, after an answer.
    pub fn note_warmth(
        &self,
        report: &Report,
        first_choice: &Model,
        request: &Request,
        thread: &Thread,
    ) {
        let Report {
            model, key, timing, ..
        } = report;
        let is_failing_over = model.fingerprint != first_choice.fingerprint
            || self.health.lock().is_on_probation(first_choice);
        let mut warmth = self.warmth.lock();
        if is_failing_over {
            warmth.note_serving_model(thread.user_turn(request), model, timing.ended);
        }
        if let Some(bill) = report.bill.filter(|_| Warmth::matters_to(model)) {
            warmth.note(
                thread.conversation(request),
                model,
                *key,
                &bill.usage,
                request.prompt_tokens(),
                timing.began,
            );
        }
    }

    /// Feeds an attempt's report to the model's health, and announces any change.
    pub fn consume(&self, observation: Observation, config: &Config) {
        let Report {
            model, end, timing, ..
        } = observation.report;
        let is_unknown =
            matches!(end, CallEnd::Failed(failure) if failure.cause == Cause::UnknownModel);
        // Failed calls and probes count as use too, so a model stays listed while it is down.
        if model.origin == Origin::OwnVendor && !is_unknown {
            self.named.lock().insert(model.name.clone(), timing.ended);
        }
        self.update(config, |health| {
            health.consume(observation, &config.settings.health)
        });
    }

    pub fn report(&self, model: &Model, config: &Config) -> ModelReport {
        self.health.lock().report(
            model,
            &config.settings.health,
            Instant::now(),
            Timestamp::now(),
        )
    }

    /// The models that are due for a probe, each with the endpoint to probe. The caller must send
    /// the probes, since the next ones are scheduled here.
    pub fn claim_probes<'a>(
        &self,
        models: impl IntoIterator<Item = &'a Arc<Model>>,
        config: &Config,
    ) -> Vec<(Arc<Model>, Endpoint)> {
        let now = Instant::now();
        self.update(config, |health| {
            let claim = |model: &Arc<Model>| {
                health
                    .claim_probe(model, now)
                    .map(|endpoint| (model.clone(), endpoint))
            };
            models
                .into_iter()
                .filter(|model| !takes_a_login(model))
                .filter_map(claim)
                .collect()
        })
    }

    /// Notes that a client has wanted `model`. Returns true if it rests and nobody is probing it on a
    /// timer yet. The caller must then do so, until [`Self::next_probe`] gives `None`.
    pub fn watch(&self, model: &Model) -> bool {
        let is_resting = !takes_a_login(model) && self.health.lock().next_probe(model).is_some();
        is_resting
            && self
                .watched
                .lock()
                .insert(model.fingerprint, Instant::now())
                .is_none()
    }

    /// When to probe a watched model. `None` ends the watch: it is back, or nobody wants it any more.
    pub fn next_probe(&self, model: &Model) -> Option<Instant> {
        let due = self.health.lock().next_probe(model);
        let mut watched = self.watched.lock();
        let is_wanted = watched
            .get(&model.fingerprint)
            .is_some_and(|at| at.elapsed() < RECENT_TRAFFIC);
        if due.is_none() || !is_wanted {
            watched.remove(&model.fingerprint);
        }
        due.filter(|_| is_wanted)
    }

    pub(super) fn set_shared_rests(&self, rests: Vec<(Fingerprint, Duration)>) {
        self.health.lock().set_shared_rests(rests, Instant::now());
    }

    /// Runs `change` under the health lock, then announces the resulting changes outside the lock.
    fn update<T>(&self, config: &Config, change: impl FnOnce(&mut Health) -> T) -> T {
        let mut health = self.health.lock();
        let result = change(&mut health);
        let changes = health.take_changes();
        drop(health);
        for change in changes {
            self.announce(change, config);
        }
        result
    }

    /// Raises the alert for an outage or its end. A desktop notice is shown only for the primary,
    /// or for an unconfigured model that a client asked for.
    fn announce_outage(&self, model: &Name, alert: Alert, config: &Config) {
        let is_counted_on = *model == config.primary.name || !config.models.contains_key(model);
        if config.shows_notices && is_counted_on {
            desktop::notify(alert.text());
        }
        self.alerts.raise(alert, config);
    }

    fn announce(&self, change: HealthChange, config: &Config) {
        match (change, &self.cluster) {
            (HealthChange::Down(model, cause), _) => {
                self.announce_outage(&model, Alert::down(&model, cause), config)
            }
            (HealthChange::Back(model), _) => {
                self.announce_outage(&model, Alert::back(&model), config)
            }
            (HealthChange::NoCredit(key), _) => self
                .alerts
                .raise(Alert::no_credit(&key, Timestamp::now()), config),
            (HealthChange::Answering, _) => self.recovered.notify_waiters(),
            (HealthChange::FirstSuccess(model), Some(_)) => {
                self.alerts.confirm(Alert::back(&model), config)
            }
            (HealthChange::Rested(subject, until), Some(cluster)) => {
                cluster.share_rest(subject, Some(until))
            }
            (HealthChange::Cleared(subject), Some(cluster)) => cluster.share_rest(subject, None),
            (_, None) => {}
        }
    }
}

fn takes_a_login(model: &Model) -> bool {
    model.provider.credential == Credential::ClientLogin
}
