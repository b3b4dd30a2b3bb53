//! The state that outlives a request. One [`Engine`] is shared by all requests.
//!
//! It holds the current config, the `router` (model choice and health), the `upstreams`
//! (connections and rate limits) and `accounting` (the ledger, `budgets` and the `journal`). The
//! router and accounting raise `alerts`, and outages also go to the `desktop`. Each request runs on
//! a `lane`, and with Redis a background task syncs with the other instances.

mod accounting;
mod alerts;
mod budgets;
mod desktop;
mod journal;
mod lane;
mod router;
mod runs;
mod tap;
mod upstreams;

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use tokio::time::MissedTickBehavior;
use tokio_util::{
    sync::{CancellationToken, WaitForCancellationFuture},
    task::TaskTracker,
};

use self::alerts::Alerts;
pub use self::{
    accounting::Accounting,
    budgets::{HardBudget, Reservation},
    lane::Lane,
    router::Router,
    runs::{Runs, Tally},
    tap::{Tap, Tapped},
    upstreams::Upstreams,
};
use crate::{
    config::{Budget, Config, ConfigError},
    limits::Cluster,
    upstream::{Pool, Transport},
};

/// How often leases, rests and spend are exchanged with Redis.
const SYNC_INTERVAL: Duration = Duration::from_millis(200);

pub struct Engine {
    config: ArcSwap<Config>,
    router: Router,
    accounting: Accounting,
    upstreams: Upstreams,
    tap: Tap,
    cluster: Option<Arc<Cluster>>,
    /// Tracks every open request, so that a shutdown can wait for them.
    requests: TaskTracker,
    stopping: CancellationToken,
}

impl Engine {
    pub fn start(config: Config) -> Result<Arc<Self>, ConfigError> {
        let cluster = match &config.redis_url {
            Some(url) => Some(Arc::new(Cluster::new(url, &config)?)),
            None => None,
        };
        let pool = Arc::<Pool>::default();
        let alerts = Arc::new(Alerts::start(pool.clone(), cluster.clone()));
        let accounting = Accounting::open(&config, alerts.clone());
        let engine = Self::assemble(Arc::new(config), pool, alerts, accounting, cluster);
        engine.check_budget_storage(&engine.config())?;
        if let Some(cluster) = &engine.cluster {
            tokio::spawn(engine.clone().sync_with_cluster(cluster.clone()));
        }
        Ok(engine)
    }

    /// An engine that calls `transport` in place of the network, and stores nothing.
    #[cfg(feature = "sim")]
    pub fn detached(config: Arc<Config>, transport: Arc<dyn Transport>) -> Arc<Self> {
        let alerts = Arc::new(Alerts::start(Arc::default(), None));
        let accounting = Accounting::in_memory(alerts.clone());
        Self::assemble(config, transport, alerts, accounting, None)
    }

    fn assemble(
        config: Arc<Config>,
        transport: Arc<dyn Transport>,
        alerts: Arc<Alerts>,
        accounting: Accounting,
        cluster: Option<Arc<Cluster>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            config: ArcSwap::new(config),
            router: Router::new(alerts, cluster.clone()),
            accounting,
            upstreams: Upstreams::new(transport, cluster.clone()),
            cluster,
            requests: TaskTracker::new(),
            tap: Tap::default(),
            stopping: CancellationToken::new(),
        })
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.load_full()
    }

    /// Fails if `config` has a spending limit that could not be kept across a restart.
    pub fn check_budget_storage(&self, config: &Config) -> Result<(), ConfigError> {
        let own = config
            .settings
            .clients
            .values()
            .map(|client| &client.budget);
        if !own.chain([&config.settings.budget]).any(Budget::is_hard) {
            return Ok(());
        }
        self.accounting.budgets().check_storage().map_err(|error| {
            ConfigError::new(format!(
                "a spending limit is set, but spend cannot be stored in {}: {error}. \
                 Make that folder writable, or set another data_dir.",
                config.data_dir.display()
            ))
        })
    }

    /// Swaps in a reloaded config. Open requests keep the config that they began with.
    pub fn reconfigure(&self, config: Config) {
        self.accounting
            .ledger()
            .set_retention(config.settings.ledger.retention.0);
        self.config.store(Arc::new(config));
        self.upstreams.transport().start_afresh();
    }

    pub fn router(&self) -> &Router {
        &self.router
    }

    pub fn accounting(&self) -> &Accounting {
        &self.accounting
    }

    pub fn upstreams(&self) -> &Upstreams {
        &self.upstreams
    }

    pub fn tap(&self) -> &Tap {
        &self.tap
    }

    /// Why Redis is unreachable, if it is configured but not connected.
    pub fn cluster_problem(&self) -> Option<String> {
        self.cluster.as_ref()?.problem()
    }

    /// Serves a request in a task of its own, so that the request is booked even if its client
    /// leaves.
    pub fn spawn_request(&self, lane: Lane, request: impl Future<Output = ()> + Send + 'static) {
        lane.spawn(&self.requests, request);
    }

    /// Waits until no request is open.
    pub async fn drain(&self) {
        self.requests.close();
        self.requests.wait().await;
    }

    /// Ends every open request with an error.
    pub fn stop(&self) {
        self.stopping.cancel();
    }

    /// Completes once [`Self::stop`] has been called.
    pub fn stopped(&self) -> WaitForCancellationFuture<'_> {
        self.stopping.cancelled()
    }

    /// Publishes this instance's leases, rests and spend, and applies the other instances', for
    /// ever.
    async fn sync_with_cluster(self: Arc<Self>, cluster: Arc<Cluster>) {
        let mut ticks = tokio::time::interval(SYNC_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let leases = || self.upstreams.limiter().leases();
            if let Some(others) = cluster
                .exchange(leases, self.accounting.budgets().totals_to_publish())
                .await
            {
                self.router.set_shared_rests(others.rests);
                self.accounting
                    .set_remote_spend(others.spend, &self.config());
            }
        }
    }
}
