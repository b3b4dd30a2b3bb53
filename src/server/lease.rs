//! `PUT` and `DELETE /runs/ID`, by which each `standin run` registers with the daemon. The daemon
//! tallies each run's requests, and stops after the last run if `standin run` started it.
//!
//! A *lease* is a response that never ends. It lapses when its connection closes, so a run that is
//! killed gives up its lease too.

use std::{convert::Infallible, sync::Arc};

use axum::{
    body::Body,
    extract::{Path, State},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::stream;
use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::{App, Lifetime, respond};
use crate::{config::Name, engine::Tally, relay::Caller};

/// What a run learns as it ends.
#[derive(Deserialize, Serialize)]
pub struct Farewell {
    pub tally: Tally,
    /// The daemon stops now, since this was its last run.
    pub was_last: bool,
}

struct Lease {
    app: Arc<App>,
    id: Name,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.app.engine.accounting().runs().end(&self.id);
    }
}

/// `PUT /runs/ID`
pub async fn take(State(app): State<Arc<App>>, _: Caller, Path(id): Path<Name>) -> Response {
    if app.draining.is_cancelled() || !app.engine.accounting().runs().begin(id.clone()) {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    }
    let lease = Lease { app, id };
    let held = async move {
        lease.app.draining.cancelled().await;
        drop(lease);
        Ok::<_, Infallible>(Bytes::new())
    };
    Body::from_stream(stream::once(held)).into_response()
}

/// `DELETE /runs/ID`
pub async fn give_up(State(app): State<Arc<App>>, _: Caller, Path(id): Path<Name>) -> Response {
    let runs = app.engine.accounting().runs();
    let farewell = Farewell {
        tally: runs.end(&id).unwrap_or_default(),
        was_last: app.lifetime == Lifetime::WhileAgentsRun && runs.is_empty(),
    };
    respond::json(StatusCode::OK, &farewell)
}
