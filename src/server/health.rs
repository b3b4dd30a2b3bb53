//! The health report that `/health`, `standin status` and the dashboard show.
//!
//! The report is built on demand from the router's view of each model, the open requests and the
//! problems of each subsystem. Building it also starts any due probes of resting models.

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{App, Lifetime, chains::Chains, concerns::silent, format};
use crate::{
    config::{Config, Name, is_one_model},
    ledger::OpenRequest,
    outcome::{Cause, Purpose},
    relay,
    routing::{HealthState, ModelReport, Preference, preferable},
    system::open_files,
};

const MAX_OPEN_SHOWN: usize = 20;

/// A call that has shown work is reported as silent only after a gap this long.
const SHORTEST_SILENCE_SECONDS: u64 = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Healthy,
    /// A model is resting, or a subsystem has a problem.
    Degraded,
    /// Every model of the default route rests.
    Down,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Degraded => "degraded",
            Self::Down => "down",
        }
    }
}

/// The body of `/health`. A caller who is not an admin gets only `status`.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct HealthReport {
    pub status: Status,
    pub primary: Name,
    /// The second model of the default route.
    pub fallback: Option<Name>,
    /// The model that the default route would ask now.
    pub serving: Name,
    pub primary_failure_rate_5m: f64,
    /// The configured models, and unconfigured ones that clients have lately asked for by name or
    /// that `standin use` has put first.
    pub models: IndexMap<Name, ModelReport>,
    /// What is wrong, by subsystem: `budget`, `config`, `key`, `ledger`, `cache`, `files` or
    /// `redis`.
    pub problems: IndexMap<String, String>,
    pub version: String,
    /// First a chain for each unconfigured model that clients have asked for by name, the latest
    /// first; then the default route's; then the other routes'.
    pub chains: Vec<Chain>,
    /// The preference that `standin use` has set, if its name is still valid.
    pub using: Option<Preference>,
    pub open_requests: usize,
    pub oldest_open: Vec<OpenReport>,
    pub spent_today_usd: f64,
    /// The budget's `daily_alert_usd`, once today's spend has crossed it.
    pub crossed_alert_usd: Option<f64>,
    /// True if `standin run` started the daemon, which then stops after the last run.
    pub temporary: bool,
}

impl HealthReport {
    /// The report as one status line, such as `opus down 12m → deepseek-v4 · $3.10 today`.
    pub fn line(&self, now: Timestamp) -> String {
        let Some(chain) = self.chains.first() else {
            return format!("standin {}", self.status.name());
        };
        let age = |since| format::brief(format::seconds_between(since, now));
        let mut parts = Vec::new();
        if let Some(using) = &self.using {
            let left = using
                .until
                .map(|until| format::brief(format::seconds_between(now, until)));
            parts.push(format!(
                "using {}{}",
                using.name,
                left.map_or(String::new(), |left| format!(" for {left}"))
            ));
        }
        if let Some((lead, report)) = chain
            .models
            .first()
            .and_then(|lead| self.models.get_key_value(lead))
        {
            let since = report.since.map(age).unwrap_or_default();
            let instead = &self
                .stand_in_words(chain)
                .unwrap_or_else(|| "nothing".into());
            match report.state {
                HealthState::Resting => parts.push(format!("{lead} down {since} → {instead}")),
                _ if chain.serving.as_ref() != Some(lead) => {
                    parts.push(format!("{lead} → {instead}"))
                }
                HealthState::Failing => parts.push(format!("{lead} failing {since}")),
                HealthState::Healthy if silent(lead, report, self).is_some() => {
                    parts.push(format!("{lead} silent"))
                }
                HealthState::Healthy
                    if self.using.as_ref().is_some_and(|using| using.name == *lead) => {}
                HealthState::Healthy => parts.push(lead.to_string()),
            }
        }
        let reset = self
            .models
            .values()
            .find_map(|report| Some((&report.provider, report.resets_at?)));
        parts.extend(reset.map(|(plan, at)| {
            format!(
                "{plan} resets in {}",
                format::brief(format::seconds_between(now, at))
            )
        }));
        parts.extend(self.problems.keys().map(|part| format!("{part} problem")));
        parts.push(format!("{} today", format::dollars(self.spent_today_usd)));
        parts.join(" · ")
    }

    /// Names the model that serves a chain. If that is the first model at another provider, it says so.
    pub fn stand_in_words(&self, chain: &Chain) -> Option<String> {
        let name = chain.serving.as_ref()?;
        let reports = self
            .models
            .get(name)
            .zip(chain.models.first().and_then(|lead| self.models.get(lead)));
        Some(match reports {
            Some((own, lead))
                if own.provider != lead.provider && is_one_model(&own.id, &lead.id) =>
            {
                format!("the same model at {}", own.provider)
            }
            _ => name.to_string(),
        })
    }
}

/// The models that a name leads to, in the order in which they are tried.
#[derive(Debug, Deserialize, Serialize)]
pub struct Chain {
    pub name: Name,
    pub models: Vec<Name>,
    /// The model that has lately answered in place of the first, or else the first that is not
    /// resting. `None` if all are resting, or a spent budget leaves no model.
    pub serving: Option<Name>,
    /// For a route with no model list of its own: the routes that its rules or split choose from.
    pub chooses_from: Vec<Name>,
    /// Since when `serving` has answered in place of the first model, if it has.
    #[serde(default)]
    pub standing_in_since: Option<Timestamp>,
    /// Why the first model last failed on a request that another model then answered.
    #[serde(default)]
    pub cause: Option<Cause>,
}

/// A client's request that is still open.
#[derive(Debug, Deserialize, Serialize)]
pub struct OpenReport {
    pub id: String,
    pub client: Name,
    pub seconds: u64,
    /// The model being called. `None` while the request is queued, or waits to retry.
    pub model: Option<Name>,
    /// The seconds since the call last showed work, or since it began if it has shown none. `None`
    /// if there is no call, or if it has just shown work.
    pub silent_seconds: Option<u64>,
}

impl OpenReport {
    fn new(request: OpenRequest) -> Self {
        let call = request
            .calls
            .iter()
            .filter(|call| call.last_work.is_some())
            .max_by_key(|call| call.last_work)
            .or(request.calls.first());
        Self {
            seconds: request.began.elapsed().as_secs(),
            model: call.map(|call| call.model.clone()),
            silent_seconds: call.and_then(|call| match call.last_work {
                None => Some(call.began.elapsed().as_secs()),
                Some(at) => {
                    Some(at.elapsed().as_secs()).filter(|gap| *gap >= SHORTEST_SILENCE_SECONDS)
                }
            }),
            id: request.record.id.into(),
            client: request.record.client,
        }
    }
}

impl App {
    pub(super) fn health_report(&self) -> HealthReport {
        let engine = &self.engine;
        let config = engine.config();
        let using = engine.router().preference();
        let preferred = using
            .as_ref()
            .and_then(|using| preferable(&config, &using.name).ok());
        let using = using.filter(|_| preferred.is_some());
        let preferred = preferred.unwrap_or_default();
        let named = engine.router().named_models(&config);

        let watched = config.models.values().chain(&named).chain(&preferred);
        relay::probe(engine, watched.clone(), &config);
        let models: IndexMap<_, _> = watched
            .map(|model| (model.name.clone(), engine.router().report(model, &config)))
            .collect();
        let spent = engine.accounting().budgets().spent(None);
        let budget = &config.settings.budget;
        let is_over_budget = spent.limit_reached(budget).is_some();
        let way_out = budget
            .over_limit_route
            .as_ref()
            .and_then(|name| config.routes.get(name));
        let chains = Chains {
            config: &config,
            router: engine.router(),
            reports: &models,
            preferred: &preferred,
            imposed: is_over_budget.then(|| {
                way_out
                    .map(|route| config.reachable_models(route))
                    .unwrap_or_default()
            }),
        };
        let chains = chains.all(&named);
        let usual = config.reachable_models(&config.default_route);
        let default_chain = chains.get(named.len());
        let serving = default_chain.and_then(|chain| chain.serving.clone());
        let problems = self.problems(&config);
        let status = if serving.is_none() && !is_over_budget {
            Status::Down
        } else if models
            .values()
            .any(|model| model.state == HealthState::Resting)
            || !problems.is_empty()
        {
            Status::Degraded
        } else {
            Status::Healthy
        };
        let is_from_client = |request: &OpenRequest| request.record.purpose == Purpose::Client;
        let (open_requests, oldest) = engine
            .accounting()
            .open_requests()
            .oldest(MAX_OPEN_SHOWN, is_from_client);
        HealthReport {
            status,
            primary: config.primary.name.clone(),
            fallback: usual.get(1).map(|model| model.name.clone()),
            // A model that rests is still asked when there is no other.
            serving: serving
                .or(default_chain
                    .filter(|_| !is_over_budget)
                    .and_then(|chain| chain.models.first().cloned()))
                .unwrap_or_default(),
            primary_failure_rate_5m: models
                .get(&config.primary.name)
                .map_or(0.0, |report| report.failure_rate),
            models,
            problems,
            version: env!("CARGO_PKG_VERSION").into(),
            chains,
            using,
            open_requests,
            oldest_open: oldest.into_iter().map(OpenReport::new).collect(),
            spent_today_usd: spent.today,
            crossed_alert_usd: budget
                .daily_alert_usd
                .map(|alert| alert.0)
                .filter(|alert| spent.today >= *alert),
            temporary: self.lifetime == Lifetime::WhileAgentsRun,
        }
    }

    fn problems(&self, config: &Config) -> IndexMap<String, String> {
        let accounting = self.engine.accounting();
        let limit = accounting
            .budgets()
            .spent(None)
            .limit_reached(&config.settings.budget);
        let budget = limit
            .map(|limit| format!("the {limit} is spent"))
            .or_else(|| config.unpriced_route());
        let files = (self.engine.upstreams().has_lately_lacked_files())
            .then(|| format!("standin ran out of open files. {}", open_files::ADVICE));
        let problems = [
            ("budget", budget),
            ("config", self.config_problem.lock().clone()),
            (
                "key",
                config
                    .key_problems
                    .first()
                    .map(|problem| format!("{} {}", problem.variable, problem.fault.words())),
            ),
            ("ledger", accounting.ledger().problem()),
            ("cache", self.cache.problem()),
            ("files", files),
            ("redis", self.engine.cluster_problem()),
        ];
        problems
            .into_iter()
            .filter_map(|(part, why)| Some((part.into(), why?)))
            .collect()
    }
}
