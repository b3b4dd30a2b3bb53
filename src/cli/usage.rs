//! `standin usage`: sums up the ledger since a given time, and prints a table, JSON or CSV. It
//! reads the ledger's database directly, so it needs no daemon.

use jiff::{Timestamp, tz::TimeZone};
use serde_json::Value;

use super::{
    Exit,
    output::{self, say},
};
use crate::{
    config::Sources,
    ledger::Reports,
    server::{
        Grouping, UsageReport, UsageRow,
        format::{count, dollars, millis, percent, saving},
    },
};

/// Show what was asked, rescued, spent and saved
#[derive(clap::Args)]
pub struct Args {
    /// A time back from now (12h, 7d), a date (2026-03-01), `today` or `month`
    #[arg(long, default_value = "7d")]
    since: String,
    #[arg(long, default_value = "model")]
    by: Grouping,
    /// Print JSON
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Print CSV for a spreadsheet
    #[arg(long)]
    csv: bool,
}

impl Args {
    pub fn run(self, sources: &Sources) -> Result<(), Exit> {
        let folder = sources.load()?.data_dir;
        let zone = TimeZone::system();
        let since =
            UsageReport::start(&self.since, Timestamp::now(), &zone).map_err(Exit::usage)?;
        let report = Reports::open(&folder, &zone)
            .and_then(|reports| UsageReport::new(reports.as_ref(), since, self.by, &zone));
        let report = report.map_err(|error| Exit::at(&Reports::path(&folder), error))?;
        let since = zone.to_datetime(since).strftime("%Y-%m-%d %H:%M");
        match (self.json, self.csv) {
            (true, _) => output::json(&report),
            (_, true) => say(csv(&report)),
            _ if report.rows.is_empty() => say(format!(
                "No requests since {since} in {}",
                Reports::path(&folder).display()
            )),
            _ => {
                say(format!("Since {since}\n"));
                table(&report);
            }
        }
        Ok(())
    }
}

fn table(report: &UsageReport) {
    let cells = |row: &UsageRow| {
        [
            if row.name.is_empty() {
                "(none)".into()
            } else {
                row.name.clone()
            },
            count(row.requests),
            percent(row.share),
            percent(row.success_rate),
            count(row.rescued),
            count(row.failed_calls),
            millis(row.mean_latency_ms),
            count(row.input_tokens),
            percent(row.cache_hit_rate),
            count(row.output_tokens),
            row.cost_text(),
            saving(row.saved_usd),
        ]
    };
    let by = format!("{:?}", report.by);
    let total = &report.total;
    let headings = [
        &by,
        ">requests",
        ">share",
        ">success",
        ">rescued",
        ">failed calls",
        ">latency",
        ">in",
        ">cached",
        ">out",
        ">cost",
        ">saved",
    ];
    output::table(headings, report.rows.iter().chain([total]).map(cells));
    let notes = [
        total.footnote(),
        total.saved_usd.map(|usd| {
            format!(
                "Saved {} against sending every request to its first-choice model.",
                dollars(usd)
            )
        }),
        (total.cache_miss_usd > 0.0).then(|| {
            format!(
                "Of the total cost, {} came from misses of the prompt cache.",
                dollars(total.cache_miss_usd)
            )
        }),
        (total.unpriced_calls > 0).then(|| {
            format!(
                "Calls to models with no `price`, whose cost is not counted: {}.",
                total.unpriced_calls
            )
        }),
        (total.estimated_calls > 0).then(|| {
            format!(
                "Calls that reported no usage, whose tokens are estimates: {}.",
                total.estimated_calls
            )
        }),
    ];
    say(notes
        .into_iter()
        .flatten()
        .fold(String::new(), |all, note| all + "\n" + &note));
}

/// The report's rows as CSV, with the same fields as the JSON output.
fn csv(report: &UsageReport) -> String {
    let fields = |row| {
        serde_json::to_value(row)
            .ok()
            .and_then(|row| row.as_object().cloned())
            .unwrap_or_default()
    };
    let heading = fields(&report.total)
        .keys()
        .cloned()
        .collect::<Vec<_>>()
        .join(",");
    let lines = report
        .rows
        .iter()
        .map(|row| fields(row).values().map(cell).collect::<Vec<_>>().join(","));
    [heading]
        .into_iter()
        .chain(lines)
        .collect::<Vec<_>>()
        .join("\n")
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        // Guard against CSV injection: spreadsheets evaluate a cell that begins like a formula,
        // even in quotes.
        Value::String(text) => {
            let guard = if text.trim_start().starts_with(['=', '+', '-', '@'])
                || text.starts_with(char::is_control)
            {
                "'"
            } else {
                ""
            };
            format!("\"{guard}{}\"", output::one_line(text).replace('"', "\"\""))
        }
        number => number.to_string(),
    }
}
