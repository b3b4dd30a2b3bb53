//! The daemon behind `standin run`.
//!
//! A run uses a daemon that has proved to be this user's, with this config. If there is none it
//! starts one as a process of its own, which later runs share and which ends after the last of them.

use std::{
    fs::File,
    net::{Ipv4Addr, SocketAddr},
    process::Stdio,
    time::Duration,
};

use http::Method;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    task::spawn_blocking,
    time::{sleep, timeout},
};

use crate::{
    cli::{exit::Exit, output::say, serve::follow_changes, service::Launch},
    config::{Config, DEFAULT_KEY_ENV, Sources},
    engine::Tally,
    protocol::random_id,
    server::{Client, Daemon, Farewell, Lifetime, Presence, Reloader, StartError},
    system::{self, Signals, files},
};

/// The hidden subcommand that [`serve`] carries out.
pub const SUBCOMMAND: &str = "serve-agents";
/// How long either side waits for the other as the daemon starts and stops.
const PATIENCE: Duration = Duration::from_secs(10);
const STOP_POLL: Duration = Duration::from_millis(10);

/// One run's hold on a daemon.
pub struct Lease {
    pub id: String,
    pub client: Client,
    _open_response: reqwest::Response,
}

impl Lease {
    pub async fn take(sources: &Sources, config: &Config) -> Result<Self, Exit> {
        let _turn = wait_for_a_turn(config).await;
        if let Some(client) = Client::proven(config).await
            && let Some(lease) = Self::ask(client).await
        {
            return Ok(lease);
        }
        if !sources.config_file.exists()
            && config
                .key_problems
                .iter()
                .any(|problem| problem.variable == DEFAULT_KEY_ENV)
        {
            return Err(Exit::usage(
                "there is no config yet. `standin init` writes one for the keys and local servers that you have.",
            ));
        }
        sources.load_to_serve()?;
        let client =
            Client::new(spawn(sources).await?, config.admin_key.clone()).map_err(Exit::failure)?;
        Self::ask(client)
            .await
            .ok_or_else(|| Exit::failure("the daemon started, but did not answer"))
    }

    async fn ask(client: Client) -> Option<Self> {
        let id = random_id("");
        let asked = client.request(Method::PUT, &format!("/runs/{id}")).send();
        let response = timeout(PATIENCE, asked)
            .await
            .ok()?
            .ok()?
            .error_for_status()
            .ok()?;
        Some(Self {
            id,
            client,
            _open_response: response,
        })
    }

    /// Gives the lease up. If the daemon then stops, waits until it has written its ledger.
    pub async fn end(self, config: &Config) -> Option<Tally> {
        let request = self
            .client
            .request(Method::DELETE, &format!("/runs/{}", self.id));
        let Farewell { tally, was_last } = self.client.ask(request).await.ok()?;
        let presence = Presence::path(&config.data_dir, self.client.address);
        drop(self);
        let stopped = async {
            while was_last && presence.exists() {
                sleep(STOP_POLL).await;
            }
        };
        let _ = timeout(PATIENCE, stopped).await;
        Some(tally)
    }
}

/// Locks a file, so that runs which begin together start one daemon between them.
async fn wait_for_a_turn(config: &Config) -> Option<File> {
    let file = files::open(&Presence::folder(&config.data_dir).join("starting")).ok()?;
    let locked = spawn_blocking(move || file.lock().map(|()| file));
    timeout(PATIENCE, locked).await.ok()?.ok()?.ok()
}

/// Starts the daemon's process, and returns the address that it prints.
async fn spawn(sources: &Sources) -> Result<SocketAddr, Exit> {
    let launch = Launch::of(sources, SUBCOMMAND)?;
    let mut command = Command::new(launch.program);
    command
        .args(launch.arguments)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    // Ctrl-C and Ctrl-Z in one agent's terminal must not reach the daemon of all.
    system::detach(&mut command);
    let mut child = command
        .spawn()
        .map_err(|error| Exit::failure(format!("cannot start the daemon: {error}")))?;
    let mut line = String::new();
    if let Some(output) = &mut child.stdout {
        let _ = BufReader::new(output).read_line(&mut line).await;
    }
    if let Ok(address) = line.trim().parse() {
        return Ok(address);
    }
    let ended = child.wait_with_output().await.map_err(Exit::failure)?;
    let reason = String::from_utf8_lossy(&ended.stderr);
    Err(Exit::usage(reason.trim().trim_start_matches("standin: ")))
}

/// Serves until the last run has ended. It writes no log, since agents have the terminals.
pub async fn serve(sources: Sources) -> Result<(), Exit> {
    system::raise_the_limit_on_open_files();
    let mut signals = Signals::listen().map_err(Exit::failure)?;
    let usual_port = sources.load()?.settings.listen.0.port();
    let (daemon, mut reloader) = start(&sources, usual_port).or_else(|_| start(&sources, 0))?;
    say(daemon.address());
    let runs = daemon.engine().accounting().runs();
    let unused = async {
        let _ = timeout(PATIENCE, runs.first_begun()).await;
        runs.all_ended().await;
    };
    tokio::select! {
        () = unused => {}
        () = signals.stop() => {}
        never = follow_changes(&mut reloader) => match never {},
    }
    daemon.stop(async {}).await;
    Ok(())
}

/// Starts the daemon on loopback. Port 0 means any free port.
fn start(sources: &Sources, port: u16) -> Result<(Daemon, Reloader), StartError> {
    let mut sources = sources.clone();
    sources.overrides.listen = Some(format!("{}:{port}", Ipv4Addr::LOCALHOST));
    let stamps = Reloader::stamps(&sources);
    let daemon = Daemon::start(Lifetime::WhileAgentsRun, sources.load_to_serve()?)?;
    let reloader = Reloader::new(&daemon, sources, stamps);
    Ok((daemon, reloader))
}
