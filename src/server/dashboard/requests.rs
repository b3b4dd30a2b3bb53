//! The list of requests with its search form, and the page of a single request.
//!
//! Both show the request's [`Story`], so they say the same as `standin why`.

use jiff::tz::TimeZone;
use maud::{Markup, html};

use super::{
    charts::swatch,
    filter::{Filter, TROUBLE},
    history::History,
    text::{breakable, prose},
};
use crate::{
    config::Config,
    engine::Accounting,
    outcome::{Outcome, Purpose, Record},
    server::{
        Story,
        format::{count, millis},
    },
};

/// The search form and one page of results. `form_error` says why the search could not be run.
pub fn list(
    history: &History,
    filter: &Filter,
    form_error: Option<&str>,
    config: &Config,
    accounting: &Accounting,
) -> Markup {
    let older = history.requests.last().filter(|_| history.has_older);
    html! {
        section #search .card {
            h2 { "Requests" }
            (form(filter))
            #requests data-live {
                @for record in &history.requests {
                    // The journal has the provider's own words, which the ledger never does.
                    @let recalled = record.had_trouble().then(|| accounting.recall(Some(&record.id))).flatten();
                    (row(recalled.as_deref().unwrap_or(record), filter, config, &history.zone))
                }
                @if history.requests.is_empty() { p.empty { (form_error.unwrap_or("No request matches.")) } }
                p.pages {
                    @if filter.get("before").is_some() { a href={ (filter.link("before", None)) "#search" } { "← Newest" } }
                    @if let Some(last) = older { a #older href={ (filter.link_to_older(last)) "#search" } { "Older →" } }
                }
            }
        }
    }
}

fn form(filter: &Filter) -> Markup {
    let field = |name, title, kind| html! { label { (title) input type=(kind) name=(name) value=[filter.get(name)]; } };
    let moment = |name, title| {
        html! {
            label { (title) input type="search" name=(name) value=[filter.get(name)] placeholder="2026-03-01 14:30"; }
        }
    };
    let outcomes = [TROUBLE].into_iter().chain(Outcome::ALL.map(Outcome::name));
    html! {
        form action="/dashboard#search" {
            input type="hidden" name="range" value=(filter.range().name);
            (field("id", "Id or conversation", "search"))
            label { "Outcome" select name="outcome" {
                option value="" { "any" }
                @for name in outcomes { option selected[filter.get("outcome") == Some(name)] { (name) } }
            } }
            (field("model", "Model", "search"))
            (field("client", "Client", "search"))
            (moment("from", "From"))
            (moment("to", "To"))
            label.check { input type="checkbox" name="probes" checked[filter.get("probes").is_some()]; "Probes too" }
            button { "Search" }
        }
    }
}

fn row(record: &Record, filter: &Filter, config: &Config, zone: &TimeZone) -> Markup {
    let story = Story::of(record);
    let usage = record.usage();
    html! {
        details id=(record.id) {
            summary {
                time.quiet { (zone.to_datetime(record.at).strftime("%b %-d, %H:%M:%S")) }
                span class={ "pill " (record.outcome.name()) } { (record.outcome.name()) }
                (swatch(config, &record.model))
                span.quiet.wide { @if record.purpose == Purpose::Client { (record.client) } @else { (record.purpose.name()) }
                    @if !record.project.is_empty() { " · " (record.project) } }
                span.number.wide { (count(usage.input as i64)) " → " (count(usage.output as i64)) }
                span.number.wide { (story.cost) }
                span.number { (millis(Some(record.millis as f64))) }
            }
            (timeline(&story))
            @for advice in &story.advice { p.more { (prose(advice)) } }
            p.more { a href={ "/dashboard/requests/" (record.id) (filter.query()) } { "More about " (record.id) } }
        }
    }
}

/// The page of one request: its facts, a bar for each attempt, the timeline and advice.
pub fn detail(record: &Record, filter: &Filter, config: &Config, zone: &TimeZone) -> Markup {
    let story = Story::of(record);
    let of_whole = |part: u64| {
        format!(
            "{:.1}%",
            (part as f64 / record.millis.max(1) as f64 * 100.0).min(99.0)
        )
    };
    let facts = [
        ("Id", story.id.clone()),
        (
            "Time",
            zone.to_datetime(story.at)
                .strftime("%Y-%m-%d %H:%M:%S")
                .to_string(),
        ),
        ("Client", story.client.to_string()),
        ("Conversation", story.conversation.to_string()),
        ("Project", story.project.to_string()),
        ("Cost", story.cost.clone()),
        ("That cost is", story.cost_note.clone().unwrap_or_default()),
    ];
    html! {
        section.card {
            h2 { span class={ "pill " (record.outcome.name()) } { (record.outcome.name()) } " " (breakable(&story.summary)) }
            dl { @for (name, value) in facts.iter().filter(|(_, value)| !value.is_empty()) { dt.quiet { (name) } dd { (value) } } }
        }
        section.card {
            h2 { "What happened" }
            @for attempt in &record.attempts {
                .call {
                    (swatch(config, &attempt.model))
                    .track { i.broke[attempt.failure.is_some()] style={ "left:" (of_whole(attempt.start_millis)) ";width:" (of_whole(attempt.millis)) } {} }
                }
            }
            (timeline(&story))
        }
        @if !story.advice.is_empty() {
            section.card { h2 { "What to do" } @for advice in &story.advice { p { (prose(advice)) } } }
        }
        p { a href={ "/dashboard" (filter.query()) "#search" } { "← All requests" } }
    }
}

fn timeline(story: &Story) -> Markup {
    html! {
        ol.timeline {
            @for step in &story.timeline {
                li {
                    span.quiet.number { (format!("{:.1} s", step.millis as f64 / 1000.0)) }
                    span { (prose(&step.text)) @if let Some(words) = &step.provider_said { " It said: " q { (words) } } }
                }
            }
            @if story.timeline.is_empty() { li { span {} span { (breakable(&story.summary)) } } }
        }
    }
}
