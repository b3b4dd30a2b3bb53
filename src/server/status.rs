//! The handlers of `/health` and `/metrics`.
//!
//! `/health` needs no key, so that load balancers can call it, but only admins get the full report.
//! Its status is 503 while the default route is down. `/metrics` is for admins only.

use std::sync::Arc;

use axum::{Extension, extract::State, response::Response};
use http::{HeaderMap, StatusCode, Uri};
use serde_json::json;

use super::{
    App, Status,
    guard::{self, Admin, AnotherUser},
    respond,
};
use crate::routing;

pub async fn health(
    State(app): State<Arc<App>>,
    stranger: Option<Extension<AnotherUser>>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let is_admin = match guard::identify(&headers, &app.engine.config()) {
        Ok(caller) => caller.is_admin && stranger.is_none(),
        Err(_) if guard::presented_keys(&headers).is_empty() => false,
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
    let config = app.engine.config();
    let resting = report
        .models
        .iter()
        .filter(|(name, _)| config.models.contains_key(*name))
        .map(|(name, model)| (name, model.state == routing::HealthState::Resting));
    let content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    respond::typed(
        StatusCode::OK,
        content_type,
        app.engine.accounting().metrics().render(resting),
    )
}
