//! Requests that standin makes for itself, such as probes and the cache's embeddings. They go
//! through the same attempt loop as a client's, so they obey the same limits and are booked.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Caller, Exchange, Job, Outlet, Output};
use crate::{
    config::{Clearance, Config, Model, Retry, Span},
    engine::{Engine, Lane},
    json::Object,
    outcome::{Purpose, Record},
    protocol::{Endpoint, Protocol, Request},
    routing::Choice,
};

/// An internal request never waits for a model: a user is waiting, or it will soon be made again
/// anyway. Its further calls are for fixes.
const NO_WAITING: Retry = Retry {
    max_attempts: Some(3),
    max_wait: Span::seconds(0),
};
const PROBE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(20);

/// Sends `body`, which is in OpenAI's protocol, to one model. Returns the record and the answer's
/// bytes.
pub async fn internal_request(
    engine: &Arc<Engine>,
    model: &Arc<Model>,
    endpoint: Endpoint,
    body: &Value,
    caller: Caller,
    clearance: Clearance,
    purpose: Purpose,
) -> Option<(Record, Vec<u8>)> {
    let request = Request::new(Protocol::OpenAi, endpoint, Object::from_value(body)).ok()?;
    let mut choice = Choice::only(model.clone(), purpose.name());
    choice.route = format!("({})", purpose.name()).into();
    choice.clearance = clearance;
    let mut job = Job::new(engine.config(), request, choice, caller);
    job.retry = NO_WAITING;
    carry_out(engine, job, purpose).await
}

/// Sends a client's request to one of its fallbacks, as it would go in an outage.
pub async fn rehearse(
    engine: &Arc<Engine>,
    request: Request,
    choice: &Choice,
    model: &Arc<Model>,
    caller: Caller,
) -> Option<Record> {
    let choice = Choice {
        route: "(drill)".into(),
        split: None,
        models: vec![model.clone()],
        ..choice.clone()
    };
    let job = Job {
        is_a_drill: true,
        retry: NO_WAITING,
        ..Job::new(engine.config(), request, choice, caller)
    };
    carry_out(engine, job, Purpose::Internal)
        .await
        .map(|(record, _)| record)
}

async fn carry_out(engine: &Arc<Engine>, job: Job, purpose: Purpose) -> Option<(Record, Vec<u8>)> {
    let (outlet, mut outputs) = Outlet::new();
    let exchange = Exchange::open(engine.clone(), job, purpose, outlet.with_record());
    engine.spawn_request(Lane::Shared, exchange.serve());
    let mut answer = Vec::new();
    loop {
        match outputs.recv().await? {
            Output::Part(bytes) | Output::Last { bytes, .. } => answer.extend_from_slice(&bytes),
            Output::Booked(record) => return Some((*record, answer)),
            Output::Serving(_) | Output::Failed(_) => {}
        }
    }
}

/// Sends a small request to each of `models` that is resting and due for a probe.
pub fn probe<'a>(
    engine: &Arc<Engine>,
    models: impl IntoIterator<Item = &'a Arc<Model>>,
    config: &Config,
) {
    for (model, endpoint) in engine.router().claim_probes(models, config) {
        let engine = engine.clone();
        let body = match endpoint {
            Endpoint::Embeddings => json!({ "input": "ping" }),
            _ => {
                json!({ "messages": [{ "role": "user", "content": "Say OK." }], "max_tokens": 16 })
            }
        };
        tokio::spawn(async move {
            let caller = Caller {
                label: "(standin)".into(),
                ..Caller::default()
            };
            let _ = tokio::time::timeout(
                PROBE_TIMEOUT,
                internal_request(
                    &engine,
                    &model,
                    endpoint,
                    &body,
                    caller,
                    Clearance::default(),
                    Purpose::Probe,
                ),
            )
            .await;
        });
    }
}

/// Probes each of a client's `models` that rests, on a timer, for as long as there is recent traffic.
pub fn keep_probing(engine: &Arc<Engine>, models: &[Arc<Model>]) {
    for model in models.iter().filter(|model| engine.router().watch(model)) {
        let (engine, model) = (engine.clone(), model.clone());
        tokio::spawn(async move {
            while let Some(due) = engine.router().next_probe(&model) {
                tokio::select! {
                    () = tokio::time::sleep_until(due) => {}
                    () = engine.stopped() => return,
                }
                probe(&engine, [&model], &engine.config());
            }
        });
    }
}
