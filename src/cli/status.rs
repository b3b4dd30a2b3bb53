//! `standin status`.

use super::{
    Exit,
    output::{self, say},
};
use crate::{
    config::{CLIENT_KEY_ENV, Sources},
    routing::ModelReport,
    server::{Client, Status, format},
};

/// Show how the running daemon and its models are
#[derive(clap::Args)]
pub struct Args {
    /// Print what /health says
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self, sources: &Sources) -> Result<(), Exit> {
        let config = sources.load_leniently()?;
        let client =
            Client::new(config.settings.listen.0, config.admin_key).map_err(Exit::failure)?;
        let health = client.health().await.map_err(Exit::failure)?;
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
            health
                .problems
                .iter()
                .for_each(|(part, problem)| say(format!("\n{part}: {problem}")));
        }
        if health.status == Status::Down {
            Err(Exit::REPORTED)
        } else {
            Ok(())
        }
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
