//! `standin status`: fetches the daemon's `/health`, and prints it as a table, JSON or one line.
//! The exit status is 1 if the daemon is down or unreachable, except with `--line`.

use std::time::Duration;

use jiff::{Timestamp, tz::TimeZone};
use tokio::time::timeout;

use super::{
    Exit,
    output::{self, say},
};
use crate::{
    config::{CLIENT_KEY_ENV, Config, Sources},
    routing::ModelReport,
    server::{Client, HealthReport, Status, concerns, format},
};

/// Short, because a shell prompt or a status bar waits for `--line`.
const LINE_TIMEOUT: Duration = Duration::from_millis(500);

/// Show how the running daemon and its models are
#[derive(clap::Args)]
pub struct Args {
    /// Print what /health says
    #[arg(long)]
    json: bool,
    /// Print one short line, for a status bar or a prompt
    #[arg(long, conflicts_with = "json")]
    line: bool,
}

impl Args {
    pub async fn run(self, sources: &Sources) -> Result<(), Exit> {
        let config = sources.load_leniently()?;
        if self.line {
            let line = timeout(LINE_TIMEOUT, line(&config)).await;
            say(output::one_line(
                line.as_deref().unwrap_or("standin is not answering"),
            ));
            return Ok(());
        }
        let client = Client::find(&config).await.map_err(Exit::failure)?;
        if !client.is_up().await
            && let Some(trouble) = super::service::trouble(sources).await
        {
            return Err(Exit::failure(format!(
                "the daemon is not running at {}. {trouble}",
                client.url
            )));
        }
        let health = client.health().await.map_err(Exit::failure)?;
        if is_older(&health.version, env!("CARGO_PKG_VERSION")) {
            output::note(format!(
                "The daemon is standin {}, which is older than this command. `standin service install` or a restart renews it.",
                health.version
            ));
        }
        if self.json {
            output::json(&health);
        } else if health.models.is_empty() {
            say(format!(
                "standin is {} at {}. For more, set {CLIENT_KEY_ENV} to an admin key.",
                health.status.name(),
                client.url
            ));
        } else {
            say(format!(
                "standin is {} at {}\n",
                health.status.name(),
                client.url
            ));
            let rows = health.models.iter().map(|(name, report)| row(name, report));
            output::table(
                [
                    "model",
                    "provider",
                    "state",
                    ">ok",
                    ">failed",
                    "last failure",
                ],
                rows,
            );
            let using = health
                .using
                .iter()
                .map(|using| using.describe(&TimeZone::system()));
            let concerns = concerns(&health, Timestamp::now()).into_iter();
            let concerns = concerns
                .map(|concern| format!("{} {}", concern.what, concern.advice.unwrap_or_default()));
            using
                .chain(concerns)
                .for_each(|text| say(format!("\n{}", text.trim_end())));
        }
        if health.status == Status::Down {
            Err(Exit::REPORTED)
        } else {
            Ok(())
        }
    }
}

/// The text for `--line`. Errors become text too, since a status bar shows nothing for a command
/// that fails.
async fn line(config: &Config) -> String {
    match Client::find(config).await {
        Ok(client) if client.is_up().await => match client.get::<HealthReport>("/health").await {
            Ok(health) => health.line(Timestamp::now()),
            Err(_) => "standin refuses this key".into(),
        },
        _ => "standin is not running".into(),
    }
}

fn row(name: &str, report: &ModelReport) -> [String; 6] {
    let rest = report
        .resting_for_seconds
        .map(|left| format!(" for {}", format::seconds(left)))
        .unwrap_or_default();
    let failure = report
        .last_failure
        .as_ref()
        .zip(report.last_failure_seconds_ago);
    [
        name.to_owned(),
        report.provider.to_string(),
        format!("{}{rest}", report.state.name()),
        report.successes.to_string(),
        report.failures.to_string(),
        failure
            .map(|(words, ago)| format!("{} ago: {words}", format::seconds(ago)))
            .unwrap_or_default(),
    ]
}

/// False if `version` is empty, as it is for a caller who is no admin.
fn is_older(version: &str, other: &str) -> bool {
    let numbers = |version: &str| {
        Vec::from_iter(
            version
                .split(['.', '-'])
                .map_while(|number| number.parse::<u64>().ok()),
        )
    };
    !version.is_empty() && numbers(version) < numbers(other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_compared_by_their_numbers() {
        assert!(
            is_older("0.9.0", "0.10.0")
                && !is_older("0.10.0", "0.9.0")
                && !is_older("1.0.0", "1.0.0")
                && !is_older("", "1.0.0")
        );
    }
}
