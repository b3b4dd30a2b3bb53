//! The answer cache: serves a repeated chat request from disk, without calling a model.
//!
//! [`serve`] wraps the relay. `identity` hashes the request to a key, and `store` looks the key up
//! in SQLite. On a miss, `semantic` may find a stored question with the same meaning. Failing that,
//! the request is relayed and its answer stored. Any cache error counts as a miss.

mod identity;
mod semantic;
mod store;

use http::{HeaderMap, header};

pub use self::store::{Store, clear};
use self::{identity::Identity, store::CachedAnswer};
use crate::{
    config::CacheMode,
    protocol::Endpoint,
    relay::{End, Exchange, Job},
};

/// How one request may use the cache.
pub struct Policy {
    identity: Identity,
    /// False under `Cache-Control: no-cache`, which skips the lookup but still stores the answer.
    reads: bool,
}

impl Policy {
    /// Returns `None` if the request bypasses the cache, for both lookup and storage.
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
            || request.dialect().names_stored_history(&request.body)
        {
            return None;
        }
        Some(Self {
            identity: Identity::of(job, headers)?,
            reads: !says("no-cache"),
        })
    }
}

/// Serves the request to its end: through the cache if there is a `policy`, or else directly.
pub async fn serve(exchange: Exchange, store: &Store, policy: Option<Policy>) {
    match policy {
        Some(policy) => serve_cached(exchange, store, policy).await,
        None => exchange.serve().await,
    }
}

async fn serve_cached(mut exchange: Exchange, store: &Store, policy: Policy) {
    let Policy { identity, reads } = policy;
    let config = exchange.job.config.clone();
    let settings = &config.settings.cache;
    let mut found = if reads {
        store.get(identity.key.clone(), settings.ttl.0).await
    } else {
        None
    };
    let mut vector = None;
    if let (None, Some(question)) = (&found, &identity.question) {
        vector = semantic::embed(exchange.engine(), &exchange.job, &question.text).await;
        if let (true, Some(vector)) = (reads, &vector) {
            found = semantic::find(exchange.engine(), &exchange.job, store, question, vector).await;
        }
    }
    exchange.job.keeps_a_copy = true;
    let mut end = match found.and_then(|stored| exchange.replay(stored)) {
        Some(hit) => hit,
        None => exchange.relay().await,
    };
    let copy = match &mut end {
        End::Answered(answer) => answer.copy.take(),
        _ => None,
    };
    exchange.end(end).await;
    if let Some(answer) = copy {
        let question = identity.question.zip(vector);
        store
            .put(
                CachedAnswer {
                    key: identity.key,
                    question,
                    answer,
                },
                settings,
            )
            .await;
    }
}
