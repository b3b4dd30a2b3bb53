//! `GET /next-request`, by which `standin drill` gets a copy of an agent's next request. The
//! response's headers are those with which the copy is routed as the original was.

use std::sync::Arc;

use axum::{
    extract::State,
    response::{IntoResponse, Response},
};
use http::{HeaderName, StatusCode};

use super::{App, guard::Admin, respond};
use crate::{engine::Tapped, protocol::Endpoint, relay::Caller, routing::PROJECT};

/// The path that the request was sent to, which tells its protocol.
pub const REQUEST_PATH: HeaderName = HeaderName::from_static("x-request-path");
/// The label of the client that sent the request.
pub const REQUEST_CLIENT: HeaderName = HeaderName::from_static("x-request-client");

pub async fn next_request(State(app): State<Arc<App>>, _: Admin, caller: Caller) -> Response {
    let tapped = async { app.engine.tap().listen(caller.account)?.await.ok() };
    let Some(Tapped {
        protocol,
        body,
        mut headers,
        client,
        projects,
    }) = app.draining.run_until_cancelled(tapped).await.flatten()
    else {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    };
    let path = protocol.dialect().path(Endpoint::Chat).unwrap_or_default();
    headers.insert(REQUEST_PATH, respond::header_text(path));
    headers.extend(client.parse().map(|label| (REQUEST_CLIENT, label)));
    headers.insert(PROJECT, respond::header_text(&projects.join(",")));
    (
        headers,
        respond::typed(StatusCode::OK, "application/json", body),
    )
        .into_response()
}
