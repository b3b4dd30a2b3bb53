//! `/health` and `/metrics`.

use std::sync::Arc;

use axum::{extract::State, response::Response};
use http::{HeaderMap, StatusCode, Uri};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    App,
    guard::{self, Admin},
    respond,
};
use crate::{
    config::Name,
    routing::{self, ModelReport},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Healthy,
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

/// Without an admin key, all but `status` is left out.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct HealthReport {
    pub status: Status,
    pub primary: Name,
    pub fallback: Option<Name>,
    pub primary_failure_rate_5m: f64,
    pub models: IndexMap<Name, ModelReport>,
    /// By part: `budget`, `config`, `ledger`, `cache` or `redis`.
    pub problems: IndexMap<String, String>,
    pub version: String,
}

impl App {
    pub(super) fn health_report(&self) -> HealthReport {
        let engine = &self.engine;
        let config = engine.config();
        engine.probe(config.models.values(), &config);
        let report = |model| engine.router().report(model, &config);
        let models: IndexMap<_, _> = config
            .models
            .iter()
            .map(|(name, model)| (name.clone(), report(model)))
            .collect();
        let limit = engine
            .accounting()
            .spent(None)
            .limit_reached(&config.settings.budget);
        let problems = [
            (
                "budget",
                limit
                    .map(|limit| format!("the {limit} is spent"))
                    .or_else(|| config.unpriced_route()),
            ),
            ("config", self.config_problem.lock().clone()),
            ("ledger", engine.accounting().ledger().problem()),
            ("cache", self.cache.problem()),
            ("redis", engine.cluster_problem()),
        ];
        let problems: IndexMap<_, _> = problems
            .into_iter()
            .filter_map(|(part, why)| Some((part.into(), why?)))
            .collect();
        let default_route = config.reachable_models(&config.default_route);
        let rests = |report: &ModelReport| report.state == routing::State::Resting;
        let status = if default_route
            .iter()
            .filter_map(|model| models.get(&model.name))
            .all(rests)
        {
            Status::Down
        } else if models.values().any(rests) || !problems.is_empty() {
            Status::Degraded
        } else {
            Status::Healthy
        };
        HealthReport {
            status,
            primary: config.primary.name.clone(),
            fallback: default_route.get(1).map(|model| model.name.clone()),
            primary_failure_rate_5m: models
                .get(&config.primary.name)
                .map_or(0.0, |report| report.failure_rate),
            models,
            problems,
            version: env!("CARGO_PKG_VERSION").into(),
        }
    }
}

pub async fn health(State(app): State<Arc<App>>, uri: Uri, headers: HeaderMap) -> Response {
    let is_admin = match guard::identify(&headers, &app.engine.config()) {
        Ok(caller) => caller.is_admin,
        Err(_) if guard::shown_keys(&headers).is_empty() => false,
        Err(error) => return respond::refuse(&error, &uri, &headers),
    };
    let report = app.health_report();
    let code = if report.status == Status::Down {
        StatusCode::SERVICE_UNAVAILABLE
    } else {
        StatusCode::OK
    };
    if is_admin {
        respond::json(code, &report)
    } else {
        respond::json(code, &json!({ "status": report.status }))
    }
}

pub async fn metrics(State(app): State<Arc<App>>, _: Admin) -> Response {
    let report = app.health_report();
    let resting = report
        .models
        .iter()
        .map(|(name, model)| (name, model.state == routing::State::Resting));
    let content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    respond::typed(
        StatusCode::OK,
        content_type,
        app.engine.accounting().metrics().render(resting),
    )
}
