//! Enforces spending limits, together with the other processes that use the same data folder.
//!
//! A call reserves its likely cost before it is sent, so that concurrent calls cannot all spend the
//! same remainder. Each process writes its totals and reservations to its own `spend-N` file, and
//! reads the others' files before every check.

use std::{io, path::Path, time::Duration};

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use crate::{
    config::{Budget, Name},
    ledger::{RunFile, RunFiles},
    limits::{Days, Share, Spending, Spent, Sums},
    outcome::{Cause, Failure},
};

/// The other processes' files are polled, because no notice comes when one of their calls ends.
const NEIGHBOUR_POLL: Duration = Duration::from_millis(100);
/// The Retry-After when open calls have reserved the rest of a budget.
const RESERVED_RETRY_AFTER: Duration = Duration::from_secs(1);

/// A budget with a limit. `account` is the client that it applies to, or `None` for all clients.
#[derive(Clone, Copy)]
pub struct HardBudget<'a> {
    pub account: Option<&'a Name>,
    pub budget: &'a Budget,
}

impl HardBudget<'_> {
    /// What to tell a client, if a limit has been reached.
    pub fn refusal(self, spent: Spent) -> Option<String> {
        let limit = spent.limit_reached(self.budget)?;
        let whose = self
            .account
            .map_or_else(|| "The".into(), |name| format!("{name}'s"));
        Some(format!(
            "{whose} {limit} is spent. Raise it in standin's config, or wait."
        ))
    }
}

pub struct Budgets {
    zone: TimeZone,
    state: Mutex<PersistedSpending>,
    /// `None` for an engine that stores nothing.
    files: Option<RunFiles>,
    released: Notify,
}

/// The spend totals, and the file that holds this process's share of them.
#[derive(Default)]
struct PersistedSpending {
    spending: Spending,
    file: Option<RunFile>,
}

/// The likely cost of an open call, which counts against the limits until the reservation is
/// dropped.
pub struct Reservation<'a> {
    budgets: &'a Budgets,
    account: Option<&'a Name>,
    usd: f64,
}

impl Budgets {
    /// Claims a `spend-N` file, and carries on the totals that an earlier process left in it.
    pub(super) fn open(folder: &Path, zone: TimeZone) -> Self {
        let files = RunFiles {
            folder: folder.to_owned(),
            name: "spend",
        };
        let mut state = PersistedSpending {
            file: files.claim().ok(),
            ..PersistedSpending::default()
        };
        let inherited = state
            .file
            .as_ref()
            .and_then(|file| files.read::<Share>(file.number));
        state.spending.own = inherited.unwrap_or_default().with_no_calls_open();
        state.save();
        Self {
            zone,
            state: Mutex::new(state),
            files: Some(files),
            released: Notify::new(),
        }
    }

    #[cfg(feature = "sim")]
    pub(super) fn in_memory() -> Self {
        Self {
            zone: TimeZone::UTC,
            state: Mutex::default(),
            files: None,
            released: Notify::new(),
        }
    }

    /// Fails if the spend file cannot be written, since a limit would then reset at each restart.
    pub(super) fn check_storage(&self) -> io::Result<()> {
        let PersistedSpending { spending, file } = &mut *self.state.lock();
        match (file, &self.files) {
            (Some(file), _) => file.write(&spending.own),
            (None, Some(files)) => {
                files.claim()?;
                Err(io::Error::other("it was not writable when standin started"))
            }
            (None, None) => Ok(()),
        }
    }

    /// The spend of one client, or of all clients with `None`.
    pub fn spent(&self, account: Option<&Name>) -> Spent {
        self.lock_refreshed().spending.spent(account, self.today())
    }

    /// Reserves `usd` for a call, or fails if a limit has been reached. While open calls have
    /// reserved the rest of a budget this waits, since their real cost may leave room.
    pub async fn reserve<'a>(
        &'a self,
        limits: &[HardBudget<'_>],
        account: Option<&'a Name>,
        usd: f64,
        max_queue_time: Duration,
    ) -> Result<Reservation<'a>, Failure> {
        let deadline = Instant::now() + max_queue_time;
        loop {
            let released = self.released.notified();
            if let Some(reservation) = self.try_reserve(limits, account, usd)? {
                return Ok(reservation);
            }
            let now = Instant::now();
            if now >= deadline {
                return Err(Failure {
                    retry_after: Some(RESERVED_RETRY_AFTER),
                    ..Failure::with_detail(Cause::AtLimit, "open calls may use up the budget")
                });
            }
            let _ = timeout_at(deadline.min(now + NEIGHBOUR_POLL), released).await;
        }
    }

    /// One try of [`Self::reserve`]. `Ok(None)` means that the caller should wait.
    fn try_reserve<'a>(
        &'a self,
        limits: &[HardBudget<'_>],
        account: Option<&'a Name>,
        usd: f64,
    ) -> Result<Option<Reservation<'a>>, Failure> {
        let mut state = self.lock_refreshed();
        let mut is_fully_reserved = false;
        for limit in limits {
            let spent = state.spending.spent(limit.account, self.today());
            if let Some(words) = limit.refusal(spent) {
                return Err(Failure::with_detail(Cause::OverBudget, &words));
            }
            let promised = spent.plus(state.spending.under_way(limit.account));
            is_fully_reserved |= promised.limit_reached(limit.budget).is_some();
        }
        if is_fully_reserved {
            return Ok(None);
        }
        state.spending.reserve(account, usd);
        state.save();
        Ok(Some(Reservation {
            budgets: self,
            account,
            usd,
        }))
    }

    /// Adds a call's cost, in memory. `at` is when the client's request arrived, which is also how
    /// the ledger dates the cost.
    pub(super) fn charge(&self, account: Option<&Name>, usd: f64, at: Timestamp) {
        let date = self.zone.to_datetime(at).date();
        self.state.lock().spending.add(account, usd, date);
    }

    /// Lets the other processes see what has been charged.
    pub(super) fn save(&self) {
        self.state.lock().save();
    }

    /// Adds any spend that the ledger has and the `spend-N` files lack.
    pub(super) fn recall(&self, ledger: &Days) {
        self.lock_refreshed().spending.recall(ledger);
    }

    pub(super) fn totals_to_publish(&self) -> Sums {
        self.lock_refreshed()
            .spending
            .totals_to_publish(self.today())
    }

    /// Replaces the other instances' spend, and returns whether it changed.
    pub(super) fn set_remote_spend(&self, sums: Sums) -> bool {
        self.state.lock().spending.set_remote_spend(sums)
    }

    fn today(&self) -> Date {
        self.zone.to_datetime(Timestamp::now()).date()
    }

    /// Locks the totals and rereads the other processes' files. The reservations of a process that
    /// has ended are ignored.
    fn lock_refreshed(&self) -> MutexGuard<'_, PersistedSpending> {
        let mut state = self.state.lock();
        let Some(files) = &self.files else {
            return state;
        };
        for number in files.others(state.file.as_ref().map(|file| file.number)) {
            let Some(share) = files.read::<Share>(number) else {
                continue;
            };
            let share = if files.is_held(number) {
                share
            } else {
                share.with_no_calls_open()
            };
            state.spending.neighbours.insert(number, share);
        }
        state
    }
}

impl PersistedSpending {
    /// Writes this process's share. An error is ignored, because the ledger in the same folder will
    /// fail too and report the cause.
    fn save(&mut self) {
        if let Some(file) = &mut self.file {
            let _ = file.write(&self.spending.own);
        }
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let mut state = self.budgets.state.lock();
        state.spending.release(self.account, self.usd);
        state.save();
        self.budgets.released.notify_waiters();
    }
}
