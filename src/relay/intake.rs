//! The checks before any model is called: the caller's budgets, the route, and the caller's own
//! rate limit.

use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use tokio::time::Instant;

use super::{Caller, Job, stored, verdict::over_budget};
use crate::{
    config::{Clearance, Config},
    engine::Engine,
    limits::Permit,
    protocol::{ApiError, Endpoint, Request},
    routing::{Choice, RouteQuery, Thread, session_of},
};

/// Makes the job for a client's request, or refuses it.
pub fn accept(
    engine: &Engine,
    config: Arc<Config>,
    request: Request,
    headers: &HeaderMap,
    caller: Caller,
) -> Result<Job, ApiError> {
    let (request, shorthand) = stored::spell_out(request, &caller, engine.upstreams());
    let thread = Thread::new(session_of(headers).cloned(), caller.label.clone());
    let conversation = || thread.for_projects(&request, caller.run.as_ref());
    let clearance = Clearance {
        projects: engine.router().memberships().of(
            &config.projects,
            &request,
            headers,
            conversation,
        )?,
        ..caller.clearance(&config)
    };
    let choice = route(engine, &config, &request, headers, &caller, &clearance)?;
    Ok(Job {
        shorthand,
        thread,
        ..Job::new(config, request, choice, caller)
    })
}

/// Chooses the models for a request. A spent budget imposes its `over_limit_route`, or refuses the
/// request.
pub fn route(
    engine: &Engine,
    config: &Config,
    request: &Request,
    headers: &HeaderMap,
    caller: &Caller,
    clearance: &Clearance,
) -> Result<Choice, ApiError> {
    let budgets = caller.hard_budgets(config);
    let mut imposed = None;
    let mut spent = None;
    for hard in &budgets {
        if let Some(words) = hard.refusal(engine.accounting().budgets().spent(hard.account)) {
            // Vectors cannot come from another model.
            let way_out = hard
                .budget
                .over_limit_route
                .as_ref()
                .filter(|_| request.endpoint != Endpoint::Embeddings);
            imposed = Some(way_out.ok_or_else(|| over_budget(words.clone()))?);
            spent = Some(words);
        }
    }

    let preference = engine.router().preference();
    let query = RouteQuery {
        request,
        headers,
        client: &caller.label,
        clearance,
        imposed,
        preferred: preference.as_ref().map(|preference| &*preference.name),
        // The client's ChatGPT plan is tried first only if the config has a provider for logins, or
        // `standin run` started the agent.
        tries_its_plan: caller.login.is_some()
            && (caller.run.is_some() || config.providers.contains_key(&config.login_provider.name)),
        now: Instant::now(),
    };
    let mut choice = engine
        .router()
        .choose(config, &query)
        .map_err(|error| match spent {
            Some(words) => over_budget(format!("{words} {}", error.message)),
            None => error,
        })?;
    for model in &mut choice.models {
        if let Some(native) = model.natively(request.protocol) {
            *model = Arc::new(native);
        }
    }
    if !budgets.is_empty() {
        for unpriced in choice
            .models
            .extract_if(.., |model| model.tariff().is_none())
        {
            choice.reason += &format!("; not {}, which has no price for the budget", unpriced.name);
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

/// Waits for the rate limit of the caller's client key, if it has one.
pub(super) async fn admit_client(engine: &Engine, job: &Job) -> Result<Option<Permit>, ApiError> {
    let Some((name, client)) = job
        .caller
        .account
        .as_ref()
        .zip(job.caller.settings(&job.config))
    else {
        return Ok(None);
    };
    let admitted = engine.upstreams().limiter().admit_client(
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
