//! The daemon's HTTP server. `listener` accepts connections, and `guard` checks each request.
//!
//! For a model request, `api` reads the `body` within the `memory` bound and starts a relay, whose
//! output `respond` turns into the response. The other routes are for the operator: `status`,
//! `usage`, `story`, `steer` and the `dashboard`, with text from `concerns`, `advice` and `format`.
//! `reload` swaps the configuration, and `client` is how the CLI calls a running daemon.
//! `presence`, `lease` and `prefix` are what `standin run` needs of one.

mod advice;
mod api;
mod body;
mod chains;
mod client;
mod concerns;
mod dashboard;
pub mod format;
mod guard;
mod health;
mod label;
mod lease;
mod listener;
mod memory;
mod prefix;
mod presence;
mod reload;
mod respond;
mod status;
mod steer;
mod story;
mod tap;
mod usage;

use std::{io, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use axum::{
    Router, middleware,
    routing::{get, post, put},
};
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::{
    client::Client,
    concerns::concerns,
    health::{HealthReport, Status},
    lease::Farewell,
    prefix::path_prefix,
    presence::Presence,
    reload::{Poll, Reloader},
    steer::UseRequest,
    story::Story,
    tap::{REQUEST_CLIENT, REQUEST_PATH},
    usage::{Grouping, UsageReport, UsageRow},
};
use crate::{
    cache::Store,
    config::{Config, ConfigError, new_key},
    engine::Engine,
    protocol::Protocol,
};

/// How long the error events of a shutdown may take to reach their clients.
const SHUTDOWN_FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// The state that all handlers share.
struct App {
    engine: Arc<Engine>,
    cache: Store,
    /// The bound address, with the real port if the config asked for port 0.
    address: SocketAddr,
    lifetime: Lifetime,
    /// What the daemon proves itself with. See [`Presence`].
    secret: String,
    /// The data folder that the daemon started with.
    data_dir: PathBuf,
    /// Cancelled when a graceful shutdown begins.
    draining: CancellationToken,
    memory: Arc<memory::Memory>,
    /// Why the last reload was refused, or `None` if it succeeded.
    config_problem: Mutex<Option<String>>,
}

impl App {
    /// Writes the [`Presence`] file, by which other commands find and verify this daemon. If that
    /// fails, `standin run` starts another daemon.
    fn announce(&self) {
        let mut presence = Presence::new(self.address, &self.secret, &self.engine.config());
        presence.is_long_lived = self.lifetime == Lifetime::UntilStopped;
        if self.lifetime != Lifetime::Private
            && let Err(error) = presence.write(&self.data_dir)
        {
            tracing::debug!("`standin run` will not find this daemon: {error}");
        }
    }
}

/// How long the daemon is meant to run. `/health` reports this as `temporary`.
#[derive(Clone, Copy, PartialEq)]
pub enum Lifetime {
    UntilStopped,
    /// Until the last agent that `standin run` started exits.
    WhileAgentsRun,
    /// Embedded in one command, such as `standin demo`. It writes no [`Presence`] file.
    Private,
}

/// A handle to a running server.
pub struct Daemon {
    app: Arc<App>,
    /// The accept loop, and one task for each open connection.
    connections: TaskTracker,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(
        "{0} is already in use. `standin status` tells if that is standin; else choose another with --listen."
    )]
    Taken(SocketAddr),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
}

impl Daemon {
    /// Binds the listener and serves in the background, on the current Tokio runtime.
    pub fn start(lifetime: Lifetime, config: Config) -> Result<Self, StartError> {
        let wanted = config.settings.listen.0;
        let (socket, address) = listener::bind(wanted).map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => StartError::Taken(wanted),
            _ => StartError::Listen(wanted, error),
        })?;
        let app = Arc::new(App {
            cache: Store::new(&config.data_dir),
            secret: new_key().ok_or_else(|| ConfigError::new("the system gave no random bytes"))?,
            data_dir: config.data_dir.clone(),
            draining: CancellationToken::new(),
            engine: Engine::start(config)?,
            memory: Arc::default(),
            config_problem: Mutex::default(),
            lifetime,
            address,
        });
        app.announce();
        let connections = TaskTracker::new();
        connections.spawn(listener::serve(
            socket,
            app.clone(),
            router(app.clone()),
            app.draining.clone(),
            connections.clone(),
        ));
        Ok(Self { app, connections })
    }

    pub fn address(&self) -> SocketAddr {
        self.app.address
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.app.engine
    }

    /// Shuts down gracefully: stops accepting, and lets open answers finish until `grace` resolves.
    /// Answers that are still open then end with an error. Flushes the ledger last.
    pub async fn stop(&self, grace: impl Future<Output = ()>) {
        let engine = self.engine();
        self.app.draining.cancel();
        self.connections.close();

        let finished = || async { tokio::join!(self.connections.wait(), engine.drain()) };
        tokio::select! {
            _ = finished() => {}
            () = grace => {}
        }
        engine.stop();
        let _ = timeout(SHUTDOWN_FLUSH_TIMEOUT, finished()).await;
        engine.accounting().ledger().close();
        let _ = std::fs::remove_file(Presence::path(&self.app.data_dir, self.app.address));
    }
}

fn router(app: Arc<App>) -> Router {
    let mut router = Router::new();
    for base in api::BASES {
        for protocol in Protocol::ALL {
            for &(endpoint, path) in protocol.dialect().endpoints() {
                let relay = move |app, request| api::relay(app, request, protocol, endpoint);
                router = router.route(&format!("{base}{path}"), post(relay));
            }
        }
        router = router
            .route(&format!("{base}/models"), get(api::models))
            .route(&format!("{base}/models/{{*name}}"), get(api::model));
    }
    router
        .route("/", get(dashboard::redirect_root))
        .route("/dashboard", get(dashboard::overview))
        .route("/dashboard/requests/{id}", get(dashboard::request))
        .route("/dashboard/", get(dashboard::redirect_root))
        .route("/next-request", get(tap::next_request))
        .route("/why", get(story::latest))
        .route("/why/{id}", get(story::by_id))
        .route(
            "/use",
            get(steer::show).put(steer::set).delete(steer::clear),
        )
        .route("/health", get(status::health))
        .route("/proof/{challenge}", get(presence::prove))
        .route("/runs/{id}", put(lease::take).delete(lease::give_up))
        .route("/metrics", get(status::metrics))
        .route("/usage", get(usage::report))
        .fallback(api::no_such_path)
        .method_not_allowed_fallback(api::wrong_method)
        .layer(middleware::from_fn_with_state(
            app.clone(),
            guard::check_request,
        ))
        .with_state(app)
}
