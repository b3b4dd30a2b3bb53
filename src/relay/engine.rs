//! Everything that outlives a request.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use jiff::{Timestamp, tz::TimeZone};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::alerts::{Alert, Alerts};
use crate::{
    config::{Config, ConfigError, Name},
    ledger::{self, Ledger, Metrics},
    limits::{Cluster, Limiter, Report, Spending},
    outcome::Record,
    routing::{Health, HealthChange, Tiers},
    upstream::{LearnedFixes, Pool},
};

const SYNC_INTERVAL: Duration = Duration::from_millis(200);

pub struct Engine {
    config: ArcSwap<Config>,
    health: Mutex<Health>,
    pub(super) tiers: Mutex<Tiers>,
    pub(super) learned_fixes: Mutex<LearnedFixes>,
    pub(super) pool: Arc<Pool>,
    pub(super) limiter: Limiter,
    alerts: Alerts,
    pub cluster: Option<Arc<Cluster>>,
    pub spending: Arc<Mutex<Spending>>,
    pub ledger: Ledger,
    pub metrics: Metrics,
    /// Every relay, so that a shutdown can wait for them.
    pub tasks: TaskTracker,
    /// Ends every relay with an error.
    pub stopping: CancellationToken,
}

impl Engine {
    pub fn start(config: Config) -> Result<Arc<Self>, ConfigError> {
        let zone = TimeZone::system();
        let spending = Arc::new(Mutex::new(Spending::new(zone.clone())));
        let recall = recaller(&config, &zone, &spending);
        // If the ledger cannot be read now, then as soon as it can, and before it holds any of this run's spend.
        let late = recall()
            .is_none()
            .then(|| Box::new(move || _ = recall()) as _);
        let cluster = config
            .redis_url
            .as_ref()
            .map(|url| Cluster::new(url, &config))
            .transpose()?
            .map(Arc::new);
        let pool = Arc::<Pool>::default();
        let engine = Arc::new(Self {
            health: Mutex::default(),
            tiers: Mutex::default(),
            learned_fixes: Mutex::default(),
            limiter: Limiter::new(cluster.clone()),
            alerts: Alerts::start(pool.clone(), cluster.clone()),
            ledger: Ledger::start(
                &config.data_dir,
                config.settings.ledger.retention.0,
                zone,
                late,
            ),
            metrics: Metrics::default(),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
            config: ArcSwap::from_pointee(config),
            spending,
            cluster,
            pool,
        });
        // Whatever was crossed before this start has been announced.
        for alert in engine.all_budget_alerts(&engine.config()) {
            engine.alerts.is_news(&alert);
        }
        if let Some(cluster) = &engine.cluster {
            tokio::spawn(engine.clone().keep_in_step(cluster.clone()));
        }
        Ok(engine)
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.load_full()
    }

    pub fn reconfigure(&self, config: Config) {
        self.ledger
            .set_retention(config.settings.ledger.retention.0);
        self.config.store(Arc::new(config));
    }

    pub fn health(&self) -> MutexGuard<'_, Health> {
        self.health.lock()
    }

    /// Makes a change, and tells those who should hear of it.
    pub(super) fn update_health<T>(&self, change: impl FnOnce(&mut Health) -> T) -> T {
        let mut health = self.health.lock();
        let (result, news) = (change(&mut health), health.take_changes());
        drop(health);
        for news in news {
            match (news, &self.cluster) {
                (HealthChange::Down(model, cause), _) => self
                    .alerts
                    .raise(Alert::down(&model, cause), &self.config()),
                (HealthChange::Back(model), _) => {
                    self.alerts.raise(Alert::back(&model), &self.config())
                }
                (HealthChange::Well(model), Some(_)) => {
                    self.alerts.confirm(Alert::back(&model), &self.config())
                }
                (HealthChange::NoCredit(key), _) => self
                    .alerts
                    .raise(Alert::no_credit(&key, Timestamp::now()), &self.config()),
                (HealthChange::Rested(subject, until), Some(cluster)) => {
                    cluster.share_rest(subject, Some(until))
                }
                (HealthChange::Cleared(subject), Some(cluster)) => {
                    cluster.share_rest(subject, None)
                }
                _ => {}
            }
        }
        result
    }

    /// The one place where a request is logged, counted, charged and stored.
    pub fn book(&self, mut record: Record, config: &Config) {
        for failure in record
            .attempts
            .iter_mut()
            .filter_map(|attempt| attempt.failure.as_mut())
        {
            failure.provider_error = None;
        }
        ledger::log(&record);
        self.metrics.observe(&record, config);
        if let Some(usd) = record.usd().filter(|usd| *usd > 0.0) {
            self.spending
                .lock()
                .add(record.account.as_ref(), usd, Timestamp::now());
            let accounts = record.account.as_ref().map(Some).into_iter().chain([None]);
            for alert in accounts.flat_map(|account| self.budget_alerts(account, config)) {
                self.alerts.raise(alert, config);
            }
        }
        self.ledger.add(record);
    }

    fn all_budget_alerts(&self, config: &Config) -> Vec<Alert> {
        let accounts = config.settings.clients.keys().map(Some).chain([None]);
        accounts
            .flat_map(|account| self.budget_alerts(account, config))
            .collect()
    }

    fn budget_alerts(&self, account: Option<&Name>, config: &Config) -> Vec<Alert> {
        let own = account.and_then(|name| config.settings.clients.get(name));
        let budget = own.map_or(&config.settings.budget, |client| &client.budget);
        if budget.daily_alert_usd.is_none() && !budget.is_hard() {
            return Vec::new();
        }
        let spent = self.spending.lock().spent(account, Timestamp::now());
        spent
            .crossed(budget)
            .map(|threshold| Alert::crossed(account, &threshold))
            .collect()
    }

    /// Tells the other instances what this one knows, and hears what they do.
    async fn keep_in_step(self: Arc<Self>, cluster: Arc<Cluster>) {
        let mut ticks = tokio::time::interval(SYNC_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let spend = self.spending.lock().own(Timestamp::now());
            if let Some(Report { rests, spend }) =
                cluster.exchange(|| self.limiter.leases(), spend).await
            {
                self.health.lock().set_shared_rests(rests, Instant::now());
                // A threshold may be crossed by the sum, with no instance having seen its own request cross it.
                if self.spending.lock().set_elsewhere(spend) {
                    let config = self.config();
                    self.all_budget_alerts(&config)
                        .into_iter()
                        .for_each(|alert| self.alerts.raise(alert, &config));
                }
            }
        }
    }
}

/// What adds the month's spend in the ledger to `spending`, if the ledger can be read.
fn recaller(
    config: &Config,
    zone: &TimeZone,
    spending: &Arc<Mutex<Spending>>,
) -> impl Fn() -> Option<()> + use<> {
    let clients: Vec<_> = config.settings.clients.keys().cloned().collect();
    let (folder, zone, spending) = (config.data_dir.clone(), zone.clone(), spending.clone());
    move || {
        for (day, label, usd) in ledger::spend_this_month(&folder, &zone, Timestamp::now())? {
            spending
                .lock()
                .add(clients.iter().find(|name| ***name == label), usd, day);
        }
        Some(())
    }
}
