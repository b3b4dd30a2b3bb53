//! `standin demo`: starts a daemon over a made-up provider, and sends it one request for each kind
//! of failure. With `--serve` it then stays up, with an invented day of traffic for the dashboard.

mod provider;

use std::{iter::repeat, path::Path, time::Duration};

use http::Method;
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use serde_json::{Value, json};

use self::provider::{ARGUMENTS, Act, PRIMARY, Provider, TEXT, TOOL};
use super::{Exit, output::say};
use crate::{
    config::{Config, LogFormat, Sources},
    json,
    ledger::{Log, Reports},
    outcome::Record,
    protocol::random_id,
    server::{Client, Daemon, Lifetime, Status},
    system::Signals,
};

const FALLBACK: &str = "sim-small";
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(50);

/// Watch requests survive a failing provider, with no key and no network
#[derive(clap::Args)]
pub struct Args {
    /// Keep running afterwards, for curl, an agent or the dashboard
    #[arg(long)]
    serve: bool,
}

impl Args {
    pub async fn run(self, sources: &Sources) -> Result<(), Exit> {
        let folder = std::env::temp_dir().join(random_id("standin-demo-"));
        let usual = if self.serve {
            "127.0.0.1:8000"
        } else {
            "127.0.0.1:0"
        };
        let mut signals = Signals::listen().map_err(Exit::failure)?;
        let provider = Provider::start().await.map_err(Exit::failure)?;
        let config = config(
            sources.overrides.listen.as_deref().unwrap_or(usual),
            &folder,
            &provider,
        )?;
        let daemon = Daemon::start(Lifetime::Private, config)?;
        let client = Client::new(daemon.address(), None).map_err(Exit::failure)?;
        let demo = Demo {
            provider,
            daemon,
            client,
            folder,
        };
        let result = tokio::select! {
            result = demo.play(self.serve) => result,
            () = signals.stop() => if self.serve { Ok(()) } else { Err(Exit::REPORTED) },
        };
        demo.daemon.stop(async {}).await;
        let _ = std::fs::remove_dir_all(&demo.folder);
        result
    }
}

fn config(listen: &str, folder: &Path, provider: &Provider) -> Result<Config, Exit> {
    let folder = folder.to_string_lossy().into_owned();
    let base_url = provider.base_url.as_str();
    let text = toml::toml! {
        listen = listen
        data_dir = folder
        budget = { daily_limit_usd = 50, monthly_limit_usd = 500 }
        providers.simulated.base_url = base_url
        models.sim-large = { provider = "simulated", price = { input = 9, output = 27, cached_input = 0.1 } }
        models.sim-small = { provider = "simulated", price = { input = 1, output = 3, cached_input = 0.1 } }
        routes.default = { models = [PRIMARY, FALLBACK], hedge_after = "1s" }
    };
    Ok(Config::from_text(&text.to_string())?.ready_to_serve()?)
}

struct Demo {
    provider: Provider,
    daemon: Daemon,
    client: Client,
    folder: std::path::PathBuf,
}

impl Demo {
    async fn play(&self, then_serve: bool) -> Result<(), Exit> {
        say(format!(
            "standin is at {}, over a simulated provider with {PRIMARY}, then {FALLBACK}.\n",
            self.client.url
        ));
        let mut records = Vec::new();
        for (scene, first_call, later_calls, with_tool) in [
            ("All is well", Act::Answer, Act::Answer, false),
            ("The primary blinks", Act::Down, Act::Answer, false),
            (
                "The primary hangs, so after a second the fallback is asked as well",
                Act::Hang,
                Act::Hang,
                false,
            ),
            (
                "The stream is cut inside a code block",
                Act::Reset(0.55),
                Act::Down,
                false,
            ),
            (
                "The stream ends early inside a tool call",
                Act::EndEarly(0.8),
                Act::Down,
                true,
            ),
            ("The primary is down", Act::Down, Act::Down, false),
            (
                "The primary is resting, so no time is lost on it",
                Act::Down,
                Act::Down,
                false,
            ),
        ] {
            self.provider
                .script_primary([first_call].into_iter().chain(repeat(later_calls)));
            records.push(self.scene(scene, with_tool).await?);
        }
        self.provider.script_primary(repeat(Act::Answer));
        say("The primary recovers. A probe will notice within a few seconds...\n");
        until(async || {
            self.client
                .health()
                .await
                .ok()
                .filter(|health| health.status == Status::Healthy)
        })
        .await?;
        records.push(self.scene("Traffic returns to the primary", true).await?);
        say(format!("{0} of {0} answers arrived whole.", records.len()));
        if then_serve {
            self.serve(&records).await;
        }
        Ok(())
    }

    async fn scene(&self, title: &str, with_tool: bool) -> Result<Record, Exit> {
        let tool = json!({ "type": "function", "function": { "name": TOOL } });
        let body = json!({
            "model": "default",
            "stream": true,
            "messages": [{ "role": "user", "content": "Count the words in a text." }],
            "tools": with_tool.then_some([tool]),
        });
        let request = self
            .client
            .request(Method::POST, "/v1/chat/completions")
            .header("x-client-source", "demo")
            .body(body.to_string());
        let response = request
            .timeout(PATIENCE)
            .send()
            .await
            .map_err(Exit::failure)?;
        let id = response.headers().get("x-request-id").cloned();
        let stream = response.text().await.map_err(Exit::failure)?;
        let record = until(async || {
            let recent = Reports::open(&self.folder, &TimeZone::UTC)
                .ok()??
                .recent(5)
                .ok()?;
            recent
                .into_iter()
                .find(|record| id.as_ref().is_some_and(|id| *id == *record.id))
        });
        let record = record.await?;
        say(title);
        record
            .attempts
            .iter()
            .for_each(|attempt| say(format!("    {attempt}")));
        if !is_whole(&stream, with_tool) {
            return Err(Exit::failure(format!(
                "the answer was not whole:\n{stream}"
            )));
        }
        say(format!("  ✓ whole answer in {} ms\n", record.millis));
        Ok(record)
    }

    async fn serve(&self, records: &[Record]) {
        let _log = Log::start(LogFormat::Text);
        self.invent_a_day(records);
        let slow = Act::Slow(Duration::from_millis(30));
        self.provider
            .script_primary([slow, slow, Act::Reset(0.5)].into_iter().cycle());
        let url = &self.client.url;
        say(format!(
            "\nStill serving, and every third answer of the primary is cut. Ctrl-C stops it.\n\
             The dashboard, with a day of simulated traffic: {url}/dashboard\n\n  \
             curl -N {url}/v1/chat/completions -d '{{\"stream\":true,\"messages\":[{{\"role\":\"user\",\"content\":\"Hi\"}}]}}'\n"
        ));
        std::future::pending().await
    }

    /// Copies of the scenes, spread over the last day, so that the dashboard has something to draw.
    fn invent_a_day(&self, records: &[Record]) {
        let engine = self.daemon.engine();
        let now = Timestamp::now();
        let mut dice = fastrand::Rng::with_seed(1);
        for minutes in (2..24 * 60).rev() {
            let busy = 0.55 + 0.4 * (f64::from(minutes) / 150.0).cos();
            let is_an_outage = (300..400).contains(&minutes);
            let scene = if is_an_outage {
                dice.usize(2..7)
            } else {
                dice.usize(..80)
            };
            let Some(record) = records
                .get(scene)
                .or(records.first())
                .filter(|_| dice.f64() < busy)
            else {
                continue;
            };
            let at = now - SignedDuration::from_mins(minutes.into());
            engine.accounting().backdate(Record {
                at,
                id: random_id("req_").into(),
                ..record.clone()
            });
        }
    }
}

/// Whether a chat stream holds exactly the provider's answer, and ends in good order.
fn is_whole(stream: &str, with_tool: bool) -> bool {
    let data = stream
        .lines()
        .filter_map(|line| line.strip_prefix("data: "));
    let chunks: Vec<Value> = data
        .filter_map(|data| json::decode(data.as_bytes()))
        .collect();
    let joined = |pointer| -> String {
        chunks
            .iter()
            .filter_map(|chunk| chunk.pointer(pointer)?.as_str())
            .collect()
    };
    let (arguments, finish) = if with_tool {
        (ARGUMENTS, "tool_calls")
    } else {
        ("", "stop")
    };
    joined("/choices/0/delta/content") == TEXT
        && joined("/choices/0/delta/tool_calls/0/function/arguments") == arguments
        && joined("/choices/0/finish_reason") == finish
}

async fn until<T>(check: impl AsyncFn() -> Option<T>) -> Result<T, Exit> {
    let poll = async {
        loop {
            match check().await {
                Some(found) => return found,
                None => tokio::time::sleep(POLL).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, poll)
        .await
        .map_err(|_| Exit::failure("the demo's daemon did not get there in time"))
}
