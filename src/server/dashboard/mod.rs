//! `/dashboard`: server-rendered HTML pages that load nothing from any other host.
//!
//! The overview has three sections: `situation` (live health), `spending` (with `charts`) and
//! `requests`. `filter` parses the query string, `history` reads the ledger for it, and `frame`
//! wraps the page and adds the script that refreshes each element marked `data-live`. Maud escapes
//! every value, so text from clients and providers cannot become markup.

mod charts;
mod filter;
mod frame;
mod history;
mod requests;
mod situation;
mod spending;
mod text;

use std::sync::Arc;

use axum::{
    extract::{FromRequestParts, Path, State},
    response::{IntoResponse, Redirect, Response},
};
use http::{HeaderValue, Method, StatusCode, Uri, header, request::Parts};
use jiff::{Timestamp, tz::TimeZone};
use maud::{Markup, html};

use self::{filter::Filter, frame::Page, history::History, situation::Situation};
use super::{App, Client, guard::Admin};
use crate::config::Config;

/// Redirects `/` to the dashboard. `HEAD /` gets a 200, since Claude Code sends that to check that
/// the server is up.
pub async fn redirect_root(method: Method) -> Response {
    if method == Method::HEAD {
        StatusCode::OK.into_response()
    } else {
        Redirect::temporary("/dashboard").into_response()
    }
}

pub async fn overview(State(app): State<Arc<App>>, _: Viewer, uri: Uri) -> Response {
    let now = Timestamp::now();
    let zone = TimeZone::system();
    let filter = Filter::read(uri.query().unwrap_or_default());
    let search = filter.search(&zone);
    let history = app.read_ledger({
        let range = filter.range();
        let search = search.clone().ok();
        move |reports, zone| History::read(reports, zone, range, search, now)
    });
    let history = history.await;
    let config = &app.engine.config();
    let situation = Situation::of(&app, now);
    let body = html! {
        (situation.render(config, &zone))
        @if history.as_ref().is_ok_and(|history| !history.has_traffic) {
            (welcome(&app, config))
        }
        @match &history {
            Err(why) => p #unreadable .notice data-live { (why) },
            // Probes, `bench` and `drill` cost money too.
            Ok(history) if !history.has_traffic && history.this_month.calls + history.by_model.total.calls == 0 => {},
            Ok(history) => {
                (spending::render(history, &filter, config, app.engine.accounting()))
                (requests::list(history, &filter, search.err(), config, app.engine.accounting()))
            }
        }
    };
    Page::live(situation.tone(), now, body).into_response()
}

fn welcome(app: &App, config: &Config) -> Markup {
    html! {
        section #welcome .card.welcome data-live {
            h2 { "No requests yet" }
            p {
                code { "standin run claude" } " starts an agent through standin, and "
                code { "standin connect cline" } " prints the settings for one."
            }
            p {
                "Any other client takes the base URL " code { (Client::url_of(app.address)) "/v1" }
                " and the model " code { (config.default_route.name) } "."
            }
        }
    }
}

/// The page of a single request.
pub async fn request(
    State(app): State<Arc<App>>,
    _: Viewer,
    Path(id): Path<String>,
    uri: Uri,
) -> Response {
    let filter = Filter::read(uri.query().unwrap_or_default());
    match app.find_record(Some(id)).await {
        Ok(record) => Page::snapshot(requests::detail(
            &record,
            &filter,
            &app.engine.config(),
            &TimeZone::system(),
        ))
        .into_response(),
        Err(error) => (
            error.status,
            Page::snapshot(html! { p.notice { (error.message) } }),
        )
            .into_response(),
    }
}

/// An extractor like [`Admin`], except that a refused browser gets a help page instead of JSON.
pub struct Viewer;

impl FromRequestParts<Arc<App>> for Viewer {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        let Err(mut refusal) = Admin::from_request_parts(parts, app).await else {
            return Ok(Self);
        };
        // On a background refresh, a challenge would pop up the browser's login dialog.
        if parts.headers.contains_key("x-refresh") {
            refusal.headers_mut().remove(header::WWW_AUTHENTICATE);
            return Err(refusal);
        }
        let accepted = parts
            .headers
            .get(header::ACCEPT)
            .and_then(|types| types.to_str().ok());
        if !accepted.is_some_and(|types| types.contains("text/html")) {
            return Err(refusal);
        }
        let help = html! {
            section.card.welcome {
                h2 { "This needs an admin key" }
                p { "Reload the page. When the browser asks, leave the user name empty and give the key as the password." }
                p { "The key is the value of " code { "STANDIN_API_KEY" } ", or one from " code { "standin key new NAME --admin" } "." }
            }
        };
        // A valid key that is not an admin's gets a 401 challenge too. After a 403 the browser
        // would keep that key and never ask for another.
        let challenge = [(
            header::WWW_AUTHENTICATE,
            HeaderValue::from_static("Basic realm=\"standin\""),
        )];
        Err((StatusCode::UNAUTHORIZED, challenge, Page::snapshot(help)).into_response())
    }
}
