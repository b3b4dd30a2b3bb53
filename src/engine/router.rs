//! Chooses models for a request, and remembers how they have been doing.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, futures::Notified},
    time::Instant,
};

use super::alerts::{Alert, Alerts};
use crate::{
    config::{Config, Endpoint, Fingerprint, Model, Retry},
    limits::Cluster,
    protocol::{ApiError, Request},
    routing::{
        Admission, Candidate, Choice, Health, HealthChange, ModelReport, Observation, Plan,
        RouteQuery, Thread, Tiers, Vigilance, Warmth, choose,
    },
    upstream::Report,
};

pub struct Router {
    health: Mutex<Health>,
    tiers: Mutex<Tiers>,
    warmth: Mutex<Warmth>,
    recovered: Notify,
    alerts: Arc<Alerts>,
    cluster: Option<Arc<Cluster>>,
}

impl Router {
    pub(super) fn new(alerts: Arc<Alerts>, cluster: Option<Arc<Cluster>>) -> Self {
        Self {
            health: Mutex::default(),
            tiers: Mutex::default(),
            warmth: Mutex::default(),
            recovered: Notify::new(),
            alerts,
            cluster,
        }
    }

    pub fn choose(&self, config: &Config, query: &RouteQuery) -> Result<Choice, ApiError> {
        choose(config, query, &mut self.tiers.lock())
    }

    pub fn plan(&self, choice: &Choice, retry: Retry, request: &Request, thread: &Thread) -> Plan {
        let now = Instant::now();
        let health = self.health.lock();
        let warmth = self.warmth.lock();
        let is_served_by_another = |model: &Model| {
            let server = warmth.server_of(thread.user_turn(request), now);
            thread.is_mid_turn(request) && server.is_some_and(|server| server != model.fingerprint)
        };
        let candidates = choice.models.iter().map(|model| {
            let warm = Warmth::matters_to(model)
                .then(|| warmth.of(thread.conversation(request), model, now))
                .flatten();
            let standing = health.standing_for(model, warm.map(|warm| warm.key), now);
            Candidate {
                model: model.clone(),
                vigilance: Vigilance::new(model, request, standing.trust, standing.usual),
                stands_aside: standing.on_probation && is_served_by_another(model),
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

    pub fn admit(&self, model: &Model) -> Admission {
        self.health.lock().admit(model, Instant::now())
    }

    /// Ready when a model that was down has answered a call.
    pub fn recovery(&self) -> Notified<'_> {
        self.recovered.notified()
    }

    pub fn is_answering(&self, model: &Model) -> bool {
        self.health.lock().standing(model, Instant::now()).healthy
    }

    /// Notes whose cache an answer has warmed.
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
        let is_unsettled = model.fingerprint != first_choice.fingerprint
            || self.health.lock().is_on_probation(first_choice);
        let mut warmth = self.warmth.lock();
        if is_unsettled {
            warmth.note_server(thread.user_turn(request), model, timing.ended);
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

    pub fn consume(&self, observation: Observation, config: &Config) {
        self.update(config, |health| {
            health.consume(observation, &config.settings.health)
        });
    }

    pub fn report(&self, model: &Model, config: &Config) -> ModelReport {
        self.health
            .lock()
            .report(model, &config.settings.health, Instant::now())
    }

    /// Those of `models` whose turn it is to be probed, and with what.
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
            models.into_iter().filter_map(claim).collect()
        })
    }

    pub(super) fn hear_of_rests(&self, rests: Vec<(Fingerprint, Duration)>) {
        self.health.lock().set_shared_rests(rests, Instant::now());
    }

    /// Makes a change, and tells those who should hear of it.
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

    fn announce(&self, change: HealthChange, config: &Config) {
        match (change, &self.cluster) {
            (HealthChange::Down(model, cause), _) => {
                self.alerts.raise(Alert::down(&model, cause), config)
            }
            (HealthChange::Back(model), _) => self.alerts.raise(Alert::back(&model), config),
            (HealthChange::NoCredit(key), _) => self
                .alerts
                .raise(Alert::no_credit(&key, Timestamp::now()), config),
            (HealthChange::Answering, _) => self.recovered.notify_waiters(),
            (HealthChange::Well(model), Some(_)) => {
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
