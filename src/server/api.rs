//! The routes that OpenAI and Anthropic clients call.
//!
//! [`relay()`] authenticates the caller, reads and parses the body, chooses the models, and spawns
//! a task that serves the request from the cache or a provider. That task sends its output back
//! over a channel. The list of models and the 404 and 405 handlers are here too.

use std::sync::Arc;

use axum::{
    extract::{Path, Request, State},
    response::Response,
};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, Uri, header, request::Parts};
use serde_json::{Value, json};
use tokio::sync::mpsc::Receiver;

use super::{App, body, guard, memory::Reservation, prefix::RunId, respond};
use crate::{
    cache::{self, Policy},
    config::{Config, Name, Retry, Span},
    engine::{Lane, Tapped},
    outcome::{Outcome, Purpose, Record},
    protocol::{self, ApiError, Endpoint, Protocol},
    relay::{self, Caller, Exchange, Outlet, Output},
    routing::{permitted_names, steering_headers},
    upstream::{Forwarded, Login},
};

/// The prefixes under which each API path is served. Clients disagree on whether a base URL ends in
/// `/v1`, so a path may have that prefix once, twice or not at all.
pub const BASES: [&str; 3] = ["/v1", "", "/v1/v1"];

/// A request with no tools, no earlier answer and at most this many prompt tokens is a side
/// request, such as one for a title. `standin drill` skips those.
const LARGEST_SIDE_REQUEST: u64 = 2000;

/// Handles a request to any endpoint of any dialect.
pub async fn relay(
    State(app): State<Arc<App>>,
    request: Request,
    protocol: Protocol,
    endpoint: Endpoint,
) -> Response {
    let (head, body) = request.into_parts();
    let config = app.engine.config();
    let received = async {
        let caller = Caller {
            run: head.extensions.get::<RunId>().map(|id| id.0.clone()),
            login: Login::of(&head.headers)
                .filter(|login| !guard::is_own_key(&login.token, &config)),
            ..guard::identify(&head.headers, &config)?
        };
        Ok((caller, body::read(body, &head.headers, &app.memory).await?))
    };
    let (caller, (body, memory)) = match received.await {
        Ok(received) => received,
        Err(error) => return respond::refuse(&error, &head.uri, &head.headers),
    };
    let lane = Lane::for_body(&body);
    let arrival = Arrival {
        config,
        caller,
        head,
        body,
        memory,
        protocol,
        endpoint,
    };
    let begun = lane.run(move || arrival.begin(&app, lane)).await;
    let Pending {
        responder,
        outputs,
        estimate,
    } = match begun {
        Some(Ok(pending)) => pending,
        Some(Err(refusal)) => return *refusal,
        None => return respond::error(&respond::lost(), protocol),
    };
    let response = responder.respond(outputs).await;
    match estimate {
        Some(tokens) if !response.status().is_success() => {
            respond::json(StatusCode::OK, &json!({ "input_tokens": tokens }))
        }
        _ => response,
    }
}

/// A request whose body has been read but not yet parsed.
struct Arrival {
    config: Arc<Config>,
    caller: Caller,
    head: Parts,
    body: Bytes,
    memory: Reservation,
    protocol: Protocol,
    endpoint: Endpoint,
}

/// A request that is being relayed.
struct Pending {
    responder: respond::Responder,
    outputs: Receiver<Output>,
    /// For a token-count request: our own estimate, which is the answer if the model gives no
    /// count.
    estimate: Option<u64>,
}

impl Arrival {
    /// Parses and routes the request, and spawns its relay. The error is a response to send as is.
    fn begin(self, app: &App, lane: Lane) -> Result<Pending, Box<Response>> {
        let Self {
            config,
            caller,
            head,
            body,
            memory,
            protocol,
            endpoint,
        } = self;
        let engine = &app.engine;
        let request = protocol::Request::parse(protocol, endpoint, &body)
            .map_err(|error| respond::refuse(&error, &head.uri, &head.headers))?;
        let mut job = match relay::accept(engine, config, request, &head.headers, caller.clone()) {
            Ok(job) => job,
            Err(error) => return Err(reject_and_record(app, &error, caller, protocol).into()),
        };
        job.forwarded = Forwarded::select(protocol, &head.headers, head.uri.query());
        let estimate = (endpoint == Endpoint::CountTokens).then(|| job.request.prompt_tokens());
        // A token count does not fail over or wait: another model would count differently, and the
        // local estimate is a good enough fallback.
        if estimate.is_some() {
            job.choice.models.truncate(1);
            job.retry = Retry {
                max_attempts: Some(2),
                max_wait: Span::seconds(0),
            };
        }
        relay::probe(engine, &job.choice.models, &job.config);
        if lane == Lane::Own {
            job.read_ahead();
        }
        // A side request, such as for a title, says little about how a session would fare.
        let is_a_turn = || {
            job.request.is_a_conversation() || job.request.prompt_tokens() > LARGEST_SIDE_REQUEST
        };
        engine.tap().offer(job.caller.account.as_ref(), || {
            (endpoint == Endpoint::Chat && is_a_turn()).then(|| Tapped {
                protocol,
                body: job.request.body.to_bytes(),
                headers: steering_headers(&job.config, &head.headers),
                client: job.caller.label.clone(),
                projects: job.choice.clearance.projects.clone(),
            })
        });
        let policy = Policy::of(&job, &head.headers);
        let (outlet, outputs) = Outlet::new();
        let exchange = Exchange::open(engine.clone(), job, Purpose::Client, outlet);
        let responder = respond::Responder::new(&exchange.job, exchange.record(), policy.is_some());
        let store = app.cache.clone();
        engine.spawn_request(lane, async move {
            cache::serve(exchange, &store, policy).await;
            drop(memory);
        });
        Ok(Pending {
            responder,
            outputs,
            estimate,
        })
    }
}

/// Builds the error response for a request that routing refused, and records the request in the
/// ledger although no model was called.
fn reject_and_record(app: &App, error: &ApiError, caller: Caller, protocol: Protocol) -> Response {
    let reason = error.code.as_ref().into();
    let outcome = Outcome::Failed;
    let account = caller.account;
    let record = Record {
        reason,
        outcome,
        account,
        ..Record::begin(Purpose::Client, caller.label)
    };
    let mut response = respond::error(error, protocol);
    response
        .headers_mut()
        .insert(respond::REQUEST_ID, respond::header_text(&record.id));
    app.engine.accounting().book(record, &app.engine.config());
    response
}

/// The routes and models that `caller` may use, as entries of `/models`. Each entry has both
/// OpenAI's and Anthropic's fields, so that one list serves both kinds of client.
fn entries(config: &Config, caller: &Caller) -> Vec<Value> {
    let clearance = caller.clearance(config);
    let names = permitted_names(config, &clearance);
    let entry = |name: &Name| {
        let owner = config
            .models
            .get(name)
            .filter(|_| !config.routes.contains_key(name))
            .map_or("standin", |model| &model.provider.name);
        let mut entry = json!({
            "id": name, "object": "model", "created": 0, "owned_by": owner,
            "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z",
        });
        let sizes = config.sizes(name);
        for (field, size) in [
            ("context_window", sizes.context_window),
            ("max_output_tokens", sizes.max_output_tokens),
        ] {
            if let Some(size) = size {
                entry[field] = size.get().into();
            }
        }
        entry
    };
    names.into_iter().map(entry).collect()
}

pub async fn models(State(app): State<Arc<App>>, caller: Caller) -> Response {
    respond::json(
        StatusCode::OK,
        &json!({ "object": "list", "data": entries(&app.engine.config(), &caller), "has_more": false }),
    )
}

pub async fn model(
    State(app): State<Arc<App>>,
    caller: Caller,
    Path(name): Path<String>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let Some(entry) = entries(&app.engine.config(), &caller)
        .into_iter()
        .find(|entry| entry["id"] == name)
    else {
        let message = "No such route or model is configured. GET /v1/models lists them.";
        return respond::refuse(
            &ApiError::new(StatusCode::NOT_FOUND, "model_not_found", message),
            &uri,
            &headers,
        );
    };
    respond::json(StatusCode::OK, &entry)
}

pub async fn no_such_path(uri: Uri, headers: HeaderMap) -> Response {
    let message = format!(
        "There is nothing at {}. standin serves POST /v1/chat/completions, /v1/responses, /v1/messages and \
         /v1/embeddings, and GET /v1/models, /health and /dashboard.",
        uri.path()
    );
    respond::refuse(
        &ApiError::new(StatusCode::NOT_FOUND, "not_found", message),
        &uri,
        &headers,
    )
}

pub async fn wrong_method(method: Method, uri: Uri, headers: HeaderMap) -> Response {
    let upgrade = headers.get(header::UPGRADE);
    if upgrade.is_some_and(|upgrade| upgrade.as_bytes().eq_ignore_ascii_case(b"websocket")) {
        // Codex falls back to plain HTTP at once on status 426, and on no other.
        let message = "standin serves no WebSockets; use POST.";
        let error = ApiError::new(StatusCode::UPGRADE_REQUIRED, "upgrade_required", message);
        return respond::refuse(&error, &uri, &headers);
    }
    // The router adds the header, and this handler cannot see it.
    let message = format!(
        "{} does not take {method}; the Allow header names the methods that it takes.",
        uri.path()
    );
    respond::refuse(
        &ApiError::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "method_not_allowed",
            message,
        ),
        &uri,
        &headers,
    )
}
