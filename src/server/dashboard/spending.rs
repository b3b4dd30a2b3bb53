//! The middle of the overview: headline figures, charts, tables by model and client, and budgets.
//!
//! The budget meters show live spending. All the rest comes from the ledger, through [`History`].

use maud::{Markup, html};

use super::{
    charts::{Chart, swatch},
    filter::Filter,
    history::{History, RANGES},
};
use crate::{
    config::{Budget, Config},
    engine::Accounting,
    ledger::Totals,
    limits::Spent,
    server::{
        UsageReport,
        format::{count, dollars, millis, percent, saving},
    },
};

const MAX_TABLE_ROWS: usize = 60;
const CHARTS: [Chart; 3] = [
    Chart {
        title: "Requests",
        value: |totals| Some(totals.requests as f64),
        text: |n| count(n as i64),
        least_step: 1.0,
    },
    Chart {
        title: "Failed calls",
        value: |totals| Some(totals.failed_calls as f64),
        text: |n| count(n as i64),
        least_step: 1.0,
    },
    Chart {
        title: "Cost",
        value: Totals::cost,
        text: dollars,
        least_step: 0.0001,
    },
];

pub fn render(
    history: &History,
    filter: &Filter,
    config: &Config,
    accounting: &Accounting,
) -> Markup {
    let History {
        range,
        by_model,
        by_client,
        today,
        this_month,
        ..
    } = history;
    let total = &by_model.total;
    let since = history
        .zone
        .to_datetime(by_model.since)
        .strftime("%Y-%m-%d %H:%M");
    let has_named_clients = by_client
        .rows
        .iter()
        .any(|row| !row.name.is_empty() && row.requests > 0);
    html! {
        #period {
            #period-name data-live { h2 { (range.title) } p.quiet { "since " (since) } }
            nav aria-label="Period" { @for other in RANGES {
                a href={ (filter.link("range", Some(other.name))) "#period" } aria-current=[(other == *range).then_some("page")] { (other.name) }
            } }
        }
        section #figures data-live {
            .grid.figures {
                (figure("requests", "Requests", &count(total.requests), &format!("{} answered whole", percent(total.success_rate))))
                (figure("rescued", "Rescued", &count(total.rescued), &format!("{} failed", count(total.failed))))
                (figure("cost", "Cost", &total.cost_text(), &format!("{} saved", saving(total.saved_usd))))
                (figure("cached", "Prompts cached", &percent(total.cache_hit_rate), &format!("misses cost {}", dollars(total.cache_miss_usd))))
                (figure("today", "Cost today", &today.cost_text(), "since midnight"))
                (figure("month", "Cost this month", &this_month.cost_text(), "since the 1st"))
            }
            @for note in total.caveats().footnotes() { p.quiet { (note) } }
            @if total.unpriced_calls > 0 { p.quiet { "+ Calls to models with no price come on top: " (total.unpriced_calls) "." } }
        }
        section #charts .grid data-live { @for chart in &CHARTS { (chart.render(config, history)) } }
        section #models .card data-live { (table("Model", by_model, |name| swatch(config, name))) }
        section #clients data-live {
            @if has_named_clients {
                .card { (table("Client", by_client, |name| html! { (if name.is_empty() { "unnamed" } else { name }) })) }
            }
            (budgets(config, accounting))
        }
    }
}

fn figure(id: &str, title: &str, value: &str, note: &str) -> Markup {
    html! { article.card { h3.quiet { (title) } p.big id={ "figure-" (id) } { (value) } p.quiet { (note) } } }
}

/// A usage report as a table. `name` renders the first cell of each row.
fn table(title: &str, report: &UsageReport, name: impl Fn(&str) -> Markup) -> Markup {
    let rows = report
        .rows
        .iter()
        .take(MAX_TABLE_ROWS)
        .map(|row| (name(&row.name), row));
    html! {
        table {
            thead { tr {
                th { (title) } th { "Requests" } th.wide { "Rescued" } th.wide { "Failed calls" } th.wide { "Latency" }
                th.wide { "Tokens in" } th.wide { "Cached" } th.wide { "Tokens out" } th { "Cost" }
            } }
            tbody { @for (name, row) in rows.chain([(html! { b { "Total" } }, &report.total)]) { tr {
                td { (name) }
                td { (count(row.requests)) }
                td.wide { (count(row.rescued)) }
                td.wide { (count(row.failed_calls)) }
                td.wide { (millis(row.mean_latency_ms)) }
                td.wide { (count(row.input_tokens)) }
                td.wide { (percent(row.cache_hit_rate)) }
                td.wide { (count(row.output_tokens)) }
                td { (row.cost_text()) }
            } } }
        }
    }
}

fn budgets(config: &Config, accounting: &Accounting) -> Markup {
    let of_clients = config
        .settings
        .clients
        .iter()
        .map(|(name, client)| (&**name, &client.budget, Some(name)));
    let all = [("Everyone", &config.settings.budget, None)]
        .into_iter()
        .chain(of_clients);
    let meters: Vec<_> = all
        .flat_map(|(whose, budget, account)| {
            meters(whose, budget, accounting.budgets().spent(account))
        })
        .collect();
    html! { @if !meters.is_empty() { .card { h2 { "Budgets" } .grid { @for meter in meters { (meter) } } } } }
}

/// One meter for each limit or alert that `budget` sets.
fn meters(whose: &str, budget: &Budget, spent: Spent) -> Vec<Markup> {
    let thresholds = [
        ("daily limit", budget.daily_limit_usd, spent.today),
        ("monthly limit", budget.monthly_limit_usd, spent.this_month),
        ("daily alert", budget.daily_alert_usd, spent.today),
    ];
    let meter = |name, limit: f64, spent: f64| {
        html! { label {
            b { (whose) } ": " (dollars(spent)) " of a " (name) " of " (dollars(limit))
            meter value=(spent) max=(limit) high=(limit * 0.8) optimum="0" {}
        } }
    };
    thresholds
        .into_iter()
        .filter_map(|(name, limit, spent)| Some(meter(name, limit?.0, spent)))
        .collect()
}
