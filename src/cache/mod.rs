//! Answers a repeated request from disk. Wraps the relay, and stands aside at any trouble.

mod identity;
mod semantic;
mod store;

use std::{sync::Arc, time::Instant};

use bytes::Bytes;
use http::{HeaderMap, header};

pub use self::store::{Store, clear};
use self::{identity::Identity, store::Entry};
use crate::{
    config::{CacheMode, Endpoint},
    outcome::{Outcome, Record},
    relay::{Engine, Gate, Job, Outlet, Output, Served, relay},
};

/// How one request may use the cache.
pub struct Policy {
    identity: Identity,
    reads: bool,
}

impl Policy {
    /// `None` if the cache has no part in this request.
    pub fn of(job: &Job, headers: &HeaderMap) -> Option<Self> {
        let says = |directive: &str| {
            let values = headers
                .get_all(header::CACHE_CONTROL)
                .iter()
                .filter_map(|value| value.to_str().ok());
            values
                .flat_map(|value| value.split(','))
                .any(|given| given.trim().eq_ignore_ascii_case(directive))
        };
        let request = &job.request;
        let is_on =
            job.choice.options.cache != CacheMode::Off && request.endpoint == Endpoint::Chat;
        if !is_on
            || request.choices > 1
            || request.body.get("logprobs") == Some(true)
            || says("no-store")
        {
            return None;
        }
        Some(Self {
            identity: Identity::of(job, headers)?,
            reads: !says("no-cache"),
        })
    }
}

pub async fn serve(
    engine: &Arc<Engine>,
    store: &Store,
    job: Job,
    policy: Option<Policy>,
    record: Record,
    outlet: &Outlet,
) {
    match policy {
        // Boxed, so that a request which uses no cache does not carry the room for one.
        Some(policy) => Box::pin(serve_cached(engine, store, job, policy, record, outlet)).await,
        None => drop(relay(engine, &job, record, outlet).await),
    }
}

async fn serve_cached(
    engine: &Arc<Engine>,
    store: &Store,
    mut job: Job,
    policy: Policy,
    record: Record,
    outlet: &Outlet,
) {
    let Policy { identity, reads } = policy;
    let (began, settings) = (Instant::now(), &job.config.settings.cache);
    let mut found = if reads {
        store.get(identity.key.clone(), settings.ttl.0).await
    } else {
        None
    };
    let mut vector = None;
    if let (None, Some(question)) = (&found, &identity.question) {
        vector = semantic::embed(engine, &job, &question.text).await;
        if let (true, Some(vector)) = (reads, &vector) {
            found = semantic::find(engine, &job, store, question, vector).await;
        }
    }
    if let Some(stored) = found
        && replay(engine, &job, stored, &record, began, outlet).await
    {
        return;
    }
    job.keeps_a_copy = true;
    if let Some(answer) = relay(engine, &job, record, outlet).await {
        let question = identity.question.zip(vector);
        store
            .put(
                Entry {
                    key: identity.key,
                    question,
                    answer,
                },
                &job.config.settings.cache,
            )
            .await;
    }
}

async fn replay(
    engine: &Engine,
    job: &Job,
    stored: Bytes,
    record: &Record,
    began: Instant,
    outlet: &Outlet,
) -> bool {
    let Some(conclusion) = Gate::new(&job.request, &job.choice.options, false).replay(stored)
    else {
        return false;
    };
    let served = Served {
        model: record.model.clone(),
        instead_of: None,
        from_cache: true,
    };
    let baseline_usd = job
        .choice
        .baseline
        .settings
        .price
        .map(|price| price.of(&conclusion.usage));
    let millis = began.elapsed().as_millis() as u64;
    engine.book(
        Record {
            outcome: Outcome::Cached,
            baseline_usd,
            millis,
            ..record.clone()
        },
        &job.config,
    );
    for output in [
        Output::Serving(served),
        Output::Last {
            bytes: conclusion.rest,
            usd: Some(0.0),
        },
    ] {
        let _ = outlet.send(output).await;
    }
    true
}
