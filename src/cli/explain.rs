//! `standin explain`: a dry run of routing. It builds a request from a file, runs the daemon's
//! route choice on it, and prints the signals, the route and the models that would be skipped. It
//! calls neither a provider nor the daemon, so model health and `standin use` play no part.

use std::path::PathBuf;

use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::json;

use super::{
    Exit,
    output::{self, say},
};
use crate::{
    config::{Clearance, Model, Sources},
    routing::{Facts, Memberships, RouteQuery, Tiers, choose},
    upstream::fit,
};

/// Show which models a request would go to, and why, without calling any
#[derive(clap::Args)]
pub struct Args {
    /// A file with a request body or plain text; - reads standard input
    file: PathBuf,
    /// The model or route to ask for [default: the body's; else `auto` if there is one]
    #[arg(long)]
    model: Option<String>,
    /// A request header, as "Name: value"
    #[arg(long, short = 'H', value_parser = header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parsed = text
        .split_once(':')
        .and_then(|(name, value)| name.trim().parse().ok().zip(value.trim().parse().ok()));
    parsed.ok_or(r#"expected "Name: value""#)
}

impl Args {
    pub fn run(self, sources: &Sources) -> Result<(), Exit> {
        let config = sources.load()?;
        let request = super::request_file::read(&self.file, |body| {
            let auto = (body.raw("model").is_none() && config.routes.contains_key("auto"))
                .then_some("auto");
            if let Some(model) = self.model.as_deref().or(auto) {
                body.set("model", model);
            }
        })?;
        let headers = HeaderMap::from_iter(self.header);
        let client = headers
            .get("x-client-source")
            .and_then(|label| label.to_str().ok())
            .unwrap_or_default();
        let projects =
            Memberships::default().of(&config.projects, &request, &headers, Default::default);
        let clearance = Clearance {
            projects: projects.map_err(|error| Exit::failure(error.message))?,
            ..Clearance::default()
        };
        let query = RouteQuery {
            request: &request,
            headers: &headers,
            client,
            clearance: &clearance,
            imposed: None,
            preferred: None,
            tries_its_plan: false,
            now: tokio::time::Instant::now(),
        };
        let choice = choose(&config, &query, &Tiers::default())
            .map_err(|error| Exit::failure(error.message))?;
        let facts = Facts::new(&config, &request, &headers, client);
        let signals = json!({
            "mode": facts.signals.mode,
            "characters": facts.signals.words.chars().count(),
            "hard_keywords": facts.hard_keywords,
            "tool_depth": facts.signals.tool_depth,
            "score": facts.score(),
            "images": facts.signals.images,
            "prompt_tokens": request.prompt_tokens(),
        });
        let skipped = |model: &Model| {
            let is_unpriced = config.settings.budget.is_hard() && model.tariff().is_none();
            let unfit = || {
                fit(&request, model, Default::default())
                    .err()
                    .map(|failure| failure.to_string())
            };
            is_unpriced
                .then(|| "no price, under a budget limit".to_owned())
                .or_else(unfit)
        };
        let models: Vec<_> = choice
            .models
            .iter()
            .map(|model| (&model.name, skipped(model)))
            .collect();
        if self.json {
            let models: Vec<_> = models
                .iter()
                .map(|(name, skipped)| json!({ "name": name, "skipped": skipped }))
                .collect();
            output::json(
                &json!({ "signals": signals, "projects": clearance.projects, "route": choice.route, "reason": choice.reason, "models": models }),
            );
            return Ok(());
        }
        let shown = |(name, value): (&String, &serde_json::Value)| {
            [
                name.replace('_', " "),
                value.as_str().map_or(value.to_string(), String::from),
            ]
        };
        output::table(
            ["signal", "value"],
            signals.as_object().into_iter().flatten().map(shown),
        );
        if !clearance.projects.is_empty() {
            say(format!("\nProject: {}", clearance.projects.join(", ")));
        }
        say(format!("\nRoute {}: {}", choice.route, choice.reason));
        for ((name, skipped), place) in models.iter().zip(1..) {
            say(format!(
                "  {place}. {name}{}",
                skipped
                    .as_ref()
                    .map(|why| format!(", skipped: {why}"))
                    .unwrap_or_default()
            ));
        }
        Ok(())
    }
}
