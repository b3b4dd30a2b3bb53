//! Turns a request and its sender into a job: budgets first, then the route.

use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use tokio::time::Instant;

use super::Engine;
use crate::{
    config::{Budget, ClientSettings, Config, Endpoint, Model, Name, Retry},
    limits::Permit,
    outcome::{Purpose, Record},
    protocol::{ApiError, Request},
    routing::{Choice, RouteQuery, choose},
    upstream::Forwarded,
};

/// Who sent a request.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    /// For the log and the ledger.
    pub label: Name,
    /// The entry under `[clients]` whose key it showed.
    pub account: Option<Name>,
    pub is_admin: bool,
}

impl Caller {
    pub fn settings<'a>(&self, config: &'a Config) -> Option<&'a ClientSettings> {
        config.settings.clients.get(self.account.as_ref()?)
    }
}

pub struct Job {
    /// The settings when it arrived, which a reload does not change.
    pub config: Arc<Config>,
    pub request: Request,
    pub forwarded: Forwarded,
    pub choice: Choice,
    pub caller: Caller,
    pub retry: Retry,
    pub keeps_a_copy: bool,
}

impl Job {
    pub fn new(config: Arc<Config>, request: Request, choice: Choice, caller: Caller) -> Self {
        Self {
            retry: config.settings.retry,
            forwarded: Forwarded::default(),
            keeps_a_copy: false,
            config,
            request,
            choice,
            caller,
        }
    }

    pub fn first_choice(&self) -> &Arc<Model> {
        self.choice.models.first().unwrap_or(&self.config.primary)
    }

    /// A name that is not configured is only a guess, so an objection to it is not held against the request.
    pub(super) fn is_first_choice(&self, model: &Model) -> bool {
        self.first_choice().name == model.name
            && (!model.is_unlisted || self.choice.models.len() == 1)
    }

    /// Under a hard limit, which cannot count a model that has no price.
    pub fn is_budgeted(&self) -> bool {
        let own = self
            .caller
            .settings(&self.config)
            .map(|client| &client.budget);
        own.into_iter()
            .chain([&self.config.settings.budget])
            .any(Budget::is_hard)
    }

    pub fn open_record(&self, purpose: Purpose) -> Record {
        Record {
            account: self.caller.account.clone(),
            route: self.choice.label(),
            reason: self.choice.reason.clone(),
            first_choice: self.first_choice().name.clone(),
            model: self.first_choice().name.clone(),
            ..Record::begin(purpose, self.caller.label.clone())
        }
    }
}

impl Engine {
    pub fn route(
        &self,
        config: &Config,
        request: &Request,
        headers: &HeaderMap,
        caller: &Caller,
    ) -> Result<Choice, ApiError> {
        let client = caller.settings(config);
        let own_budget = client.map(|client| (caller.account.as_ref(), &client.budget));
        let budgets: Vec<(_, &Budget)> = [(None, &config.settings.budget)]
            .into_iter()
            .chain(own_budget)
            .filter(|(_, budget)| budget.is_hard())
            .collect();
        let mut imposed = None;
        for (account, budget) in &budgets {
            if let Some(limit) = self
                .spending
                .lock()
                .spent(*account, Timestamp::now())
                .limit_reached(budget)
            {
                let whose = account.map_or_else(|| "The".into(), |name| format!("{name}'s"));
                let refusal = || {
                    over_budget(format!(
                        "{whose} {limit} is spent. Raise it in standin's config, or wait."
                    ))
                };
                // Vectors cannot come from another model.
                let way_out = budget
                    .over_limit_route
                    .as_ref()
                    .filter(|_| request.endpoint != Endpoint::Embeddings);
                imposed = Some(way_out.ok_or_else(refusal)?);
            }
        }
        let permitted = client.and_then(|client| client.routes.as_deref());
        let query = RouteQuery {
            request,
            headers,
            client: &caller.label,
            permitted,
            imposed,
            now: Instant::now(),
        };
        let mut choice = choose(config, &query, &mut self.tiers.lock())?;
        if !budgets.is_empty() {
            for unpriced in choice
                .models
                .extract_if(.., |model| model.settings.price.is_none())
            {
                choice.reason +=
                    &format!("; not {}, which has no price for the budget", unpriced.name);
            }
        }
        if choice.models.is_empty() {
            let advice = "has no price, so a budget limit cannot count it. Give each model a `price` in standin's config.";
            return Err(over_budget(format!(
                "Every model of route {} {advice}",
                choice.route
            )));
        }
        Ok(choice)
    }

    pub(super) async fn admit_client(&self, job: &Job) -> Result<Option<Permit>, ApiError> {
        let Some((name, client)) = job
            .caller
            .account
            .as_ref()
            .zip(job.caller.settings(&job.config))
        else {
            return Ok(None);
        };
        let admitted = self.limiter.admit_client(
            name,
            client.limits,
            || job.request.prompt_tokens(),
            job.retry.max_wait.0,
        );
        admitted.await.map_err(|failure| ApiError {
            retry_after: failure.retry_after,
            ..ApiError::new(
                StatusCode::TOO_MANY_REQUESTS,
                "rate_limit_exceeded",
                format!("Client {name} is at its limit."),
            )
        })
    }
}

fn over_budget(message: String) -> ApiError {
    ApiError::new(StatusCode::PAYMENT_REQUIRED, "budget_exceeded", message)
}
