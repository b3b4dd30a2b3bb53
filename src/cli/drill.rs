//! `standin drill`: rehearses an outage, by sending one real request to each of its fallbacks.
//!
//! The calls are made by an engine inside this command, so they are booked and obey the budgets, but
//! touch neither the daemon's health nor the agent's own call. The answers are thrown away.

use std::{io::IsTerminal, path::PathBuf, sync::Arc};

use http::{HeaderMap, Method};
use serde::Serialize;

use super::{
    direct::Direct,
    exit::Exit,
    output::{self, note},
    request_file,
};
use crate::{
    config::{Config, Model, Name, Sources},
    outcome::{Outcome, Record},
    protocol::{Endpoint, Protocol, Request, Usage},
    relay,
    routing::PROJECT,
    server::{Client, REQUEST_CLIENT, REQUEST_PATH, format},
    upstream::Fix,
};

const OUTPUT_CAP: u64 = 256;

/// Rehearse an outage: try each fallback on the next request of a running agent
#[derive(clap::Args)]
pub struct Args {
    /// Take the request from this file
    #[arg(long, value_name = "BODY")]
    file: Option<PathBuf>,
    /// Do not ask before spending
    #[arg(long)]
    yes: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Trial {
    model: Name,
    result: Verdict,
    /// What had to change, or why it failed.
    detail: String,
    cost_usd: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Ready,
    Changed,
    Shortened,
    Failed,
}

impl Args {
    pub async fn run(self, sources: &Sources) -> Result<(), Exit> {
        if !self.yes && !std::io::stdin().is_terminal() {
            return Err(Exit::usage(
                "a drill costs money, and there is no terminal to ask at. Add --yes.",
            ));
        }
        let config = sources.load()?.with_keys()?;
        let (request, headers) = match &self.file {
            Some(path) => {
                let here = config.projects.of_the_working_directory().join(",");
                let headers = here.parse().map(|names| (PROJECT, names));
                (
                    request_file::read(path, |_| ())?,
                    headers.into_iter().collect(),
                )
            }
            None => next_request(&config).await?,
        };
        let direct = Direct::start(config, "drill")?;
        // The copy is routed as the agent's, and the calls are booked as the drill's.
        let mut agent = direct.caller.clone();
        if let Some(label) = headers.get(REQUEST_CLIENT) {
            agent.label = String::from_utf8_lossy(label.as_bytes()).into();
        }
        let job = relay::accept(&direct.engine, direct.config(), request, &headers, agent);
        let job = job.map_err(|error| Exit::failure(error.message))?;
        let fallbacks = job.choice.models.get(1..).unwrap_or_default();
        if fallbacks.is_empty() {
            return Err(Exit::failure(format!(
                "{} has no fallback for this request ({}).",
                job.first_choice().name,
                job.choice.reason
            )));
        }
        note(estimate(&job.request, fallbacks));
        if !self.yes && !agrees() {
            return Err(Exit::failure("nothing was sent."));
        }

        let mut trials = Vec::new();
        for model in fallbacks {
            let record = relay::rehearse(
                &direct.engine,
                capped(&job.request)?,
                &job.choice,
                model,
                direct.caller.clone(),
            );
            trials.push(Trial::of(
                &record
                    .await
                    .ok_or_else(|| Exit::failure("the request was lost"))?,
            ));
        }
        if self.json {
            output::json(&trials);
        } else {
            output::table(
                ["model", "result", ">cost", "detail"],
                trials.iter().map(Trial::row),
            );
        }
        let is_all_well = trials.iter().all(|trial| trial.result != Verdict::Failed);
        is_all_well.then_some(()).ok_or(Exit::REPORTED)
    }
}

async fn next_request(config: &Config) -> Result<(Request, HeaderMap), Exit> {
    let absent = || {
        Exit::failure(
            "no daemon with this config is running. Start an agent with `standin run`, or give --file.",
        )
    };
    let client = Client::proven(config).await.ok_or_else(absent)?;
    note("Waiting for an agent's next request. Give it something to do.");
    let lost = |error: reqwest::Error| {
        Exit::failure(format!(
            "the daemon gave no request: {}",
            error.without_url()
        ))
    };
    let response = client
        .request(Method::GET, "/next-request")
        .send()
        .await
        .and_then(reqwest::Response::error_for_status)
        .map_err(lost)?;
    let headers = response.headers().clone();
    let path = headers
        .get(REQUEST_PATH)
        .and_then(|path| path.to_str().ok())
        .unwrap_or_default();
    let request = Request::parse(
        Protocol::of_client(path, &headers),
        Endpoint::Chat,
        &response.bytes().await.map_err(lost)?,
    );
    Ok((
        request.map_err(|error| Exit::failure(error.message))?,
        headers,
    ))
}

fn estimate(request: &Request, models: &[Arc<Model>]) -> String {
    let tokens = request.prompt_tokens();
    let cost = |model: &Arc<Model>| {
        let input = model
            .context_window()
            .map_or(tokens, |window| tokens.min(window.get()));
        Some(model.tariff()?.of(&Usage {
            input,
            output: OUTPUT_CAP,
            ..Usage::default()
        }))
    };
    let names: Vec<_> = models.iter().map(|model| model.name.as_str()).collect();
    let more = if models.iter().all(|model| cost(model).is_some()) {
        ""
    } else {
        ", and more for models with no price"
    };
    let usd = format::dollars(models.iter().filter_map(cost).sum::<f64>() + 0.0);
    format!(
        "Sending about {} tokens to {} will cost about {usd}{more}.",
        format::count(tokens as i64),
        names.join(", ")
    )
}

fn agrees() -> bool {
    note("Go on? [y/N]");
    let answer = std::io::stdin()
        .lines()
        .next()
        .and_then(Result::ok)
        .unwrap_or_default();
    ["y", "yes"].contains(&&*answer.trim().to_lowercase())
}

fn capped(request: &Request) -> Result<Request, Exit> {
    let mut body = request.body.clone();
    for fix in [Fix::SupplyCap(OUTPUT_CAP), Fix::CapOutput(OUTPUT_CAP)] {
        fix.apply(&mut body, request.dialect())
            .map_err(|_| Exit::failure("the request is too large"))?;
    }
    Request::new(request.protocol, request.endpoint, body)
        .map_err(|error| Exit::failure(error.message))
}

impl Trial {
    fn of(record: &Record) -> Self {
        let last = record.attempts.last();
        let changes = last.map(|last| last.changes.join(", ")).unwrap_or_default();
        let failure = last
            .and_then(|last| last.failure.as_ref())
            .filter(|_| record.outcome == Outcome::Failed);
        let (result, detail) = match failure {
            Some(failure) => (
                Verdict::Failed,
                failure
                    .wording()
                    .map_or(failure.to_string(), |words| format!("{failure}: {words}")),
            ),
            None if last.is_some_and(|last| last.is_shortened) => (Verdict::Shortened, changes),
            None if changes.is_empty() => (Verdict::Ready, changes),
            None => (Verdict::Changed, changes),
        };
        Self {
            model: record.model.clone(),
            result,
            detail,
            cost_usd: record.usd(),
        }
    }

    fn row(&self) -> [String; 4] {
        let result = match self.result {
            Verdict::Ready => "ready",
            Verdict::Changed => "changed",
            Verdict::Shortened => "shortened",
            Verdict::Failed => "failed",
        };
        [
            self.model.to_string(),
            result.into(),
            self.cost_usd.map_or("unpriced".into(), format::dollars),
            self.detail.clone(),
        ]
    }
}
