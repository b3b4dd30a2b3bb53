//! `/dashboard`: one page, rendered here, that asks for nothing from anywhere else.

mod charts;
mod view;

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    extract::State,
    response::{IntoResponse, Redirect, Response},
};
use http::{HeaderValue, Method, StatusCode, Uri, header};
use jiff::{Timestamp, tz::TimeZone};

use super::{App, Grouping, UsageReport, guard::Admin, respond, usage::parameter};
use crate::{
    ledger::{DatabaseError, Dimension, Grain, Reports, Totals},
    outcome::Record,
    protocol::random_id,
};

const RECENT_REQUESTS: u32 = 30;
const HOUR: i64 = 3600;

/// A stretch of time, drawn as one bar for each hour or day.
#[derive(Clone, Copy, PartialEq)]
struct Range {
    name: &'static str,
    bars: i64,
    grain: Grain,
}

const RANGES: [Range; 3] = [
    Range {
        name: "24h",
        bars: 24,
        grain: Grain::Quarter,
    },
    Range {
        name: "7d",
        bars: 7,
        grain: Grain::Day,
    },
    Range {
        name: "30d",
        bars: 30,
        grain: Grain::Day,
    },
];

impl Range {
    /// The first second of each bar, oldest first.
    fn starts(self, now: Timestamp, zone: &TimeZone) -> Vec<i64> {
        let second = now.as_second();
        let offset = i64::from(zone.to_offset(now).seconds());
        let start = |back: i64| match self.grain {
            Grain::Quarter => second - (second + offset).rem_euclid(HOUR) - back * HOUR,
            // From midday, since not every day has 24 hours.
            Grain::Day => Grain::Day.start(
                Grain::Day.start(second, zone) + (12 - 24 * back) * HOUR,
                zone,
            ),
        };
        (0..self.bars).rev().map(start).collect()
    }
}

/// All that the page shows of the ledger.
struct History {
    zone: TimeZone,
    starts: Vec<i64>,
    over_time: BTreeMap<(i64, String), Totals>,
    by_model: UsageReport,
    by_client: UsageReport,
    recent: Vec<Record>,
}

impl History {
    fn read(
        reports: Option<&Reports>,
        zone: &TimeZone,
        range: Range,
        now: Timestamp,
    ) -> Result<Self, DatabaseError> {
        let starts = range.starts(now, zone);
        let since = starts
            .first()
            .and_then(|start| Timestamp::from_second(*start).ok())
            .unwrap_or(now);
        Ok(Self {
            over_time: reports
                .map(|r| r.over_time(Dimension::Model, range.grain, since))
                .transpose()?
                .unwrap_or_default(),
            by_model: UsageReport::new(reports, since, Grouping::Model, zone)?,
            by_client: UsageReport::new(reports, since, Grouping::Client, zone)?,
            recent: reports
                .map(|reports| reports.recent(RECENT_REQUESTS))
                .transpose()?
                .unwrap_or_default(),
            zone: zone.clone(),
            starts,
        })
    }
}

/// Claude Code sends `HEAD /` to see if anyone is there.
pub async fn lead_there(method: Method) -> Response {
    if method == Method::HEAD {
        StatusCode::OK.into_response()
    } else {
        Redirect::temporary("/dashboard").into_response()
    }
}

pub async fn page(State(app): State<Arc<App>>, _: Admin, uri: Uri) -> Response {
    let range = RANGES
        .into_iter()
        .find(|range| Some(range.name) == parameter(&uri, "range"))
        .unwrap_or(RANGES[0]);
    let now = Timestamp::now();
    let history = app
        .read_ledger(move |reports, zone| History::read(reports, zone, range, now))
        .await;
    let nonce = random_id("");
    let spent = app.engine.accounting().spent(None);
    let page = view::Page {
        config: &app.engine.config(),
        health: &app.health_report(),
        url: &super::Client::url_of(app.address),
        spent,
        range,
        history,
    };
    let mut response = respond::typed(
        StatusCode::OK,
        "text/html; charset=utf-8",
        page.render(&nonce).into_string(),
    );
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:; \
         frame-ancestors 'none'; base-uri 'none'"
    );
    response.headers_mut().insert(
        header::CONTENT_SECURITY_POLICY,
        respond::header_text(&policy),
    );
    response
        .headers_mut()
        .insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
