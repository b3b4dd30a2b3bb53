//! `standin doctor`: runs checks that each yield [`Finding`]s, and exits with 1 if any failed.
//!
//! This file checks the config, the keys and the running daemon. `catalogue` warns of retiring
//! models, `provider` asks each provider about keys, models and credit for free, and `live` makes
//! one paid call to each model in use, only with `--live`.

mod catalogue;
mod live;
mod provider;

use futures::future::join_all;
use serde::Serialize;
use serde_json::json;

use super::{
    Exit,
    output::{self, say},
    today,
};
use crate::{
    config::{Config, Sources},
    server::{Client, Status},
    upstream::Pool,
};

/// Check the config, keys, providers, models and daemon, and say what to do
#[derive(clap::Args)]
pub struct Args {
    /// Also have each model make a tiny streamed tool call
    #[arg(long)]
    live: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Level {
    Ok,
    Warning,
    Failure,
}

/// The result of one check.
#[derive(Serialize)]
struct Finding {
    level: Level,
    /// What was checked, such as a provider, a model or a key's variable.
    subject: String,
    message: String,
    /// What the user should do. Set for every warning and failure.
    advice: Option<String>,
}

impl Finding {
    fn ok(subject: &str, message: impl Into<String>) -> Self {
        Self {
            level: Level::Ok,
            subject: subject.to_owned(),
            message: message.into(),
            advice: None,
        }
    }

    fn warning(subject: &str, message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self {
            level: Level::Warning,
            advice: Some(advice.into()),
            ..Self::ok(subject, message)
        }
    }

    fn failure(subject: &str, message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self {
            level: Level::Failure,
            ..Self::warning(subject, message, advice)
        }
    }
}

impl Args {
    pub async fn run(self, sources: &Sources) -> Result<(), Exit> {
        let findings = match sources.load() {
            Ok(config) => self.examine(config, sources).await?,
            Err(error) => vec![Finding::failure(
                "config",
                error.to_string(),
                "Mend that, and run the doctor again.",
            )],
        };
        let passed = findings
            .iter()
            .all(|finding| finding.level != Level::Failure);
        if self.json {
            output::json(&json!({ "ok": passed, "findings": findings }));
        }
        for finding in findings.iter().filter(|_| !self.json) {
            let mark = ["ok  ", "warn", "FAIL"][finding.level as usize];
            say(format!("{mark}  {}: {}", finding.subject, finding.message));
            finding
                .advice
                .iter()
                .for_each(|advice| say(format!("      {advice}")));
        }
        if passed { Ok(()) } else { Err(Exit::REPORTED) }
    }

    async fn examine(&self, config: Config, sources: &Sources) -> Result<Vec<Finding>, Exit> {
        let mut findings = vec![match config.check_exposure(config.settings.listen) {
            Ok(()) => Finding::ok("config", sources.describe()),
            Err(error) => Finding::failure("config", error.to_string(), "Or listen on 127.0.0.1."),
        }];
        for problem in &config.key_problems {
            let advice = format!(
                "Put the real value in {}, or export it.",
                sources.dot_env().display()
            );
            findings.push(Finding::failure(
                &problem.variable,
                problem.fault.words(),
                advice,
            ));
        }
        for key in config
            .providers
            .values()
            .flat_map(|provider| &provider.keys)
            .filter(|key| key.trimmed)
        {
            let advice = "standin trims them, but other tools may not: remove them.";
            findings.push(Finding::warning(
                &key.variable,
                "has stray whitespace or quotes around it",
                advice,
            ));
        }
        let shell = &sources.process_env;
        let files = sources.file_env()?;
        for name in config
            .providers
            .values()
            .flat_map(|provider| &provider.settings.api_key_env)
        {
            if shell
                .get(name)
                .zip(files.get(name))
                .is_some_and(|(shell, file)| shell.trim() != file.trim())
            {
                findings.push(Finding::warning(
                    name,
                    "this shell's value hides another in .env",
                    format!("To use that one: unset {name}"),
                ));
            }
        }
        findings.extend(
            config
                .unpriced_route()
                .map(|problem| Finding::failure("budget", problem, "Give those models a price.")),
        );
        findings.extend(catalogue::examine(&config, today()));
        let pool = Pool::default();
        findings.extend(
            join_all(
                config
                    .providers
                    .values()
                    .map(|one| provider::examine(one, &config, &pool)),
            )
            .await
            .into_iter()
            .flatten(),
        );
        findings.extend(daemon(&config, sources).await);
        if self.live {
            findings.extend(live::examine(config).await?);
        }
        Ok(findings)
    }
}

/// Checks the running daemon's health. An unreachable daemon is only a warning.
async fn daemon(config: &Config, sources: &Sources) -> Vec<Finding> {
    let asked = async {
        let client = Client::find(config).await?;
        Ok::<_, String>((client.address, client.health().await?))
    };
    let (address, health) = match asked.await {
        Ok(answer) => answer,
        Err(why) => {
            let trouble = super::service::trouble(sources)
                .await
                .filter(|_| why.contains("not running"));
            return vec![match trouble {
                Some(trouble) => Finding::failure("service", "the daemon is not running", trouble),
                None => {
                    Finding::warning("daemon", why, "`standin service install` keeps it running.")
                }
            }];
        }
    };
    let status = format!("running at {address}, and {}", health.status.name());
    let mut findings = vec![match health.status {
        Status::Healthy => Finding::ok("daemon", status),
        Status::Degraded => Finding::warning("daemon", status, "`standin status` says why."),
        Status::Down => Finding::failure("daemon", status, "`standin status` says why."),
    }];
    findings.extend(health.problems.iter().map(|(part, why)| {
        Finding::failure(
            part,
            why,
            "The daemon recovers by itself once that is mended.",
        )
    }));
    findings
}
