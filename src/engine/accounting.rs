//! Records what requests did and cost. Each call is charged to the budgets as it ends, which may
//! raise an alert. Each finished request is then booked once: to the log, the metrics, the
//! in-memory journal and the ledger.

use std::sync::Arc;

use hashlink::LruCache;
use jiff::{Timestamp, tz::TimeZone};
use parking_lot::Mutex;

use super::{
    Runs,
    alerts::{Alert, Alerts},
    budgets::Budgets,
    journal::Journal,
};
use crate::{
    config::{Config, Name},
    fingerprint::Fingerprint,
    ledger::{self, Ledger, Metrics, OpenRequests},
    limits::{Days, Sums},
    outcome::Record,
};

const MOST_CONVERSATIONS: usize = 4096;

pub struct Accounting {
    ledger: Ledger,
    open: Arc<OpenRequests>,
    journal: Mutex<Journal>,
    /// The tokens in each conversation's last prompt.
    last_prompts: Mutex<LruCache<Fingerprint, u64>>,
    metrics: Metrics,
    runs: Runs,
    budgets: Arc<Budgets>,
    alerts: Arc<Alerts>,
}

impl Accounting {
    pub(super) fn open(config: &Config, alerts: Arc<Alerts>) -> Self {
        let zone = TimeZone::system();
        let budgets = Arc::new(Budgets::open(&config.data_dir, zone.clone()));
        let recall = ledger_reconciler(config, &zone, &budgets);
        let mut has_recalled = recall().is_some();
        let to_save = budgets.clone();
        // The share is saved before the ledger is written. Otherwise another process could find
        // spend in the ledger that is in no share yet, and count that spend twice.
        let before_writing = move || {
            has_recalled = has_recalled || recall().is_some();
            to_save.save();
        };
        let retention = config.settings.ledger.retention.0;
        let ledger = Ledger::start(&config.data_dir, retention, zone, Box::new(before_writing));
        let accounting = Self::new(ledger, budgets, alerts);
        // Thresholds crossed before this start count as announced, so a restart repeats no alert.
        for alert in accounting.all_budget_alerts(config) {
            accounting.alerts.record_state(&alert);
        }
        accounting
    }

    #[cfg(feature = "sim")]
    pub(super) fn in_memory(alerts: Arc<Alerts>) -> Self {
        Self::new(Ledger::discarding(), Budgets::in_memory().into(), alerts)
    }

    fn new(ledger: Ledger, budgets: Arc<Budgets>, alerts: Arc<Alerts>) -> Self {
        Self {
            ledger,
            open: Arc::default(),
            journal: Mutex::default(),
            last_prompts: Mutex::new(LruCache::new(MOST_CONVERSATIONS)),
            metrics: Metrics::default(),
            runs: Runs::default(),
            budgets,
            alerts,
        }
    }

    pub fn open_requests(&self) -> &Arc<OpenRequests> {
        &self.open
    }

    /// Finds a recent record in the journal, which unlike the ledger has the providers' error
    /// wording. With no id, finds the latest record that had trouble.
    pub fn recall(&self, id: Option<&str>) -> Option<Arc<Record>> {
        self.journal.lock().find(id)
    }

    /// Stores the size of a conversation's prompt, and returns the size of its previous prompt.
    pub fn swap_last_prompt(&self, conversation: Fingerprint, tokens: u64) -> Option<u64> {
        self.last_prompts.lock().insert(conversation, tokens)
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    pub fn runs(&self) -> &Runs {
        &self.runs
    }

    pub fn budgets(&self) -> &Budgets {
        &self.budgets
    }

    /// Charges a call as soon as it ends, so that the next call's budget check includes the cost.
    pub fn charge(&self, account: Option<&Name>, usd: f64, at: Timestamp, config: &Config) {
        self.budgets.charge(account, usd, at);
        let accounts = account.map(Some).into_iter().chain([None]);
        for alert in accounts.flat_map(|account| self.budget_alerts(account, config)) {
            self.alerts.raise(alert, config);
        }
    }

    /// The one place where a request is logged, counted and stored.
    pub fn book(&self, mut record: Record, config: &Config) {
        for failure in record
            .attempts
            .iter_mut()
            .filter_map(|attempt| attempt.failure.as_mut())
        {
            failure.abridge();
        }
        ledger::log(&record);
        self.metrics.observe(&record, config);
        let record = Arc::new(record);
        self.journal.lock().add(record.clone());
        self.ledger.add(record);
    }

    /// Stores and charges a past request, without a log line or an alert. For the demo's history.
    pub fn backdate(&self, record: Record) {
        self.budgets
            .charge(None, record.usd().unwrap_or_default(), record.at);
        self.ledger.add(record.into());
    }

    /// Applies the other instances' spend and raises any alerts. The sum can cross a threshold
    /// without any instance having seen one of its own requests do so.
    pub(super) fn set_remote_spend(&self, remote_spend: Sums, config: &Config) {
        if self.budgets.set_remote_spend(remote_spend) {
            for alert in self.all_budget_alerts(config) {
                self.alerts.raise(alert, config);
            }
        }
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
        let crossed = self.budgets.spent(account).crossed(budget);
        crossed
            .map(|threshold| Alert::crossed(account, &threshold))
            .collect()
    }
}

/// Returns a function that reads this month's spend from the ledger and passes it to `budgets`. The
/// function gives `None` if the ledger cannot be read.
fn ledger_reconciler(
    config: &Config,
    zone: &TimeZone,
    budgets: &Arc<Budgets>,
) -> impl Fn() -> Option<()> + use<> {
    let clients: Vec<_> = config.settings.clients.keys().cloned().collect();
    let folder = config.data_dir.clone();
    let zone = zone.clone();
    let budgets = budgets.clone();
    move || {
        let mut days = Days::default();
        for (date, label, usd) in ledger::spend_this_month(&folder, &zone, Timestamp::now())? {
            let account = clients.iter().find(|name| ***name == label);
            days.add(account, usd, date);
        }
        budgets.recall(&days);
        Some(())
    }
}
