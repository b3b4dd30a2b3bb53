//! The page's markup. Maud escapes every value, so text from clients and providers stays text.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{
    History, RANGES, Range,
    charts::{Chart, colour},
};
use crate::{
    config::Config,
    limits::Spent,
    outcome::{Purpose, Record},
    routing::{ModelReport, State},
    server::{
        HealthReport, UsageReport,
        format::{count, dollars, millis, percent, saving, seconds},
    },
};

const MAX_TABLE_ROWS: usize = 60;

pub struct Page<'a> {
    pub config: &'a Config,
    pub health: &'a HealthReport,
    pub url: &'a str,
    pub spent: Spent,
    pub range: Range,
    pub history: Result<History, String>,
}

impl Page<'_> {
    pub fn render(&self, nonce: &str) -> Markup {
        let status = self.health.status.name();
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { "standin" }
                    link rel="icon" href="data:,";
                    style { (PreEscaped(include_str!("style.css"))) }
                }
                body {
                    p #offline .notice hidden { "standin is not answering. This page shows what it last said." }
                    main {
                        header {
                            h1 { "standin" }
                            span class={ "pill " (status) } { (status) }
                            nav { @for range in RANGES {
                                a href={ "?range=" (range.name) } aria-current=[(range == self.range).then_some("page")] { (range.name) }
                            } }
                        }
                        @for (part, problem) in &self.health.problems { p.notice { b { (part) ": " } (problem) } }
                        section.grid { @for (name, report) in &self.health.models { (self.model(name, report)) } }
                        @match &self.history {
                            Err(why) => p.notice { (why) },
                            Ok(history) if history.recent.is_empty() => (self.welcome()),
                            Ok(history) => (self.history(history)),
                        }
                    }
                    script nonce=(nonce) { (PreEscaped(include_str!("refresh.js"))) }
                }
            }
        }
    }

    fn model(&self, name: &str, report: &ModelReport) -> Markup {
        let tone = match report.state {
            State::Healthy => "healthy",
            State::Failing => "degraded",
            State::Resting => "down",
        };
        html! {
            article.card.model {
                h3 { (self.swatch(name)) }
                span class={ "pill " (tone) } { (report.state.name()) }
                p.quiet { (report.provider) " · " (report.successes) " ok, " (report.failures) " failed in " (self.config.settings.health.window) }
                @if let (Some(failure), Some(ago)) = (&report.last_failure, report.last_failure_seconds_ago) {
                    p.quiet { (seconds(ago)) " ago: " (failure) }
                }
            }
        }
    }

    fn swatch(&self, model: &str) -> Markup {
        html! { i class={ "swatch " (colour(self.config, model)) } {} (if model.is_empty() { "no model" } else { model }) }
    }

    fn welcome(&self) -> Markup {
        html! {
            section.card.welcome {
                h2 { "No requests yet" }
                p { "Give your agent the base URL " code { (self.url) "/v1" } " and the model " code { (self.config.default_route.name) } "." }
                p { code { "standin connect cline" } " prints the exact settings. Traffic, rescues and spend will show here." }
            }
        }
    }

    fn history(&self, history: &History) -> Markup {
        let total = &history.by_model.total;
        let budget = &self.config.settings.budget;
        let charts = [
            Chart {
                title: "Requests",
                value: |totals| totals.requests as f64,
                text: |n| count(n as i64),
            },
            Chart {
                title: "Failed calls",
                value: |totals| totals.failed_calls as f64,
                text: |n| count(n as i64),
            },
            Chart {
                title: "Cost",
                value: |totals| totals.usd,
                text: dollars,
            },
        ];
        let spend = |title, usd, limit: Option<f64>| {
            if total.cost_usd.is_none() && usd == 0.0 {
                return figure(title, "unpriced", html! { "give each model a price" });
            }
            figure(
                title,
                &total.caveats().mark(&dollars(usd)),
                html! {
                    @if let Some(limit) = limit { "of " (dollars(limit)) meter value=(usd) max=(limit) high=(limit * 0.8) optimum="0" {} }
                    @else { "no budget set" }
                },
            )
        };
        html! {
            section.grid.figures {
                (figure("Requests", &count(total.requests), html! { (percent(total.success_rate)) " answered whole" }))
                (figure("Rescued", &count(total.rescued), html! { (count(total.failed)) " failed" }))
                (figure("Saved", &saving(total.saved_usd), html! { "against the first choice alone" }))
                (spend("Spent today", self.spent.today, budget.daily_limit_usd.or(budget.daily_alert_usd).map(|usd| usd.0)))
                (spend("This month", self.spent.this_month, budget.monthly_limit_usd.map(|usd| usd.0)))
            }
            @for note in total.caveats().footnotes() { p.quiet { (note) } }
            section.grid { @for chart in charts { (chart.render(self.config, history, self.range)) } }
            (table("Model", &history.by_model, |name| self.swatch(name)))
            @if history.by_client.rows.iter().any(|row| !row.name.is_empty() && row.requests > 0) {
                (table("Client", &history.by_client, |name| html! { (if name.is_empty() { "unnamed" } else { name }) }))
            }
            section.card {
                h2 { "Recent requests" }
                @for record in &history.recent { (self.request(record, history)) }
            }
        }
    }

    fn request(&self, record: &Record, history: &History) -> Markup {
        let of_whole = |part: u64| {
            format!(
                "{:.1}%",
                (part as f64 / record.millis.max(1) as f64 * 100.0).min(99.0)
            )
        };
        let usage = record.usage();
        html! {
            details id=(record.id) {
                summary {
                    time.quiet { (history.zone.to_datetime(record.at).strftime("%H:%M:%S")) }
                    span class={ "pill " (record.outcome.name()) } { (record.outcome.name()) }
                    span.name { (self.swatch(&record.model)) }
                    span.name.quiet.wide { @if record.purpose == Purpose::Client { (record.client) } @else { (record.purpose.name()) } }
                    span.number.wide { (count(usage.input as i64)) " → " (count(usage.output as i64)) }
                    span.number.wide { (record.caveats().mark(&record.usd().map_or_else(|| "unpriced".into(), dollars))) }
                    span.number { (millis(Some(record.millis as f64))) }
                }
                ol.timeline {
                    @for attempt in &record.attempts {
                        li {
                            span.name { (self.swatch(&attempt.model)) }
                            .track { i.broke[attempt.failure.is_some()] style={ "left:" (of_whole(attempt.start_millis)) ";width:" (of_whole(attempt.millis)) } {} }
                            span { (attempt.words()) span.quiet { " · " (millis(Some(attempt.millis as f64))) } }
                        }
                    }
                }
                p.quiet { "Route " (record.route) " (" (record.reason) ") · " (record.id) }
            }
        }
    }
}

fn figure(title: &str, value: &str, note: Markup) -> Markup {
    html! { article.card { h3.quiet { (title) } p.big { (value) } p.quiet { (note) } } }
}

fn table(title: &str, report: &UsageReport, name: impl Fn(&str) -> Markup) -> Markup {
    html! {
        section.card {
            table {
                thead { tr {
                    th { (title) } th { "Requests" } th.wide { "Share" } th.wide { "Rescued" } th.wide { "Failed calls" }
                    th.wide { "Latency" } th.wide { "Tokens in" } th.wide { "Tokens out" } th { "Cost" }
                } }
                tbody { @for row in report.rows.iter().take(MAX_TABLE_ROWS) { tr {
                    td.name { (name(&row.name)) }
                    td { (count(row.requests)) }
                    td.wide { (percent(row.share)) }
                    td.wide { (count(row.rescued)) }
                    td.wide { (count(row.failed_calls)) }
                    td.wide { (millis(row.mean_latency_ms)) }
                    td.wide { (count(row.input_tokens)) }
                    td.wide { (count(row.output_tokens)) }
                    td { (row.cost_text()) }
                } } }
            }
        }
    }
}
