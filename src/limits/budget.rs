//! What has been spent in the user's local day and month.

use std::{collections::HashMap, fmt};

use jiff::{Timestamp, civil::Date, tz::TimeZone};

use crate::config::{Budget, Name};

/// Dollars by `period|account`, where a period is `2026-03-01` or `2026-03` and everyone's account is empty.
pub type Sums = HashMap<String, f64>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spent {
    pub date: Date,
    pub today: f64,
    pub this_month: f64,
}

impl Spent {
    fn on(self, date: Date) -> Self {
        let same_month = self.date.first_of_month() == date.first_of_month();
        Self {
            date,
            today: if self.date == date { self.today } else { 0.0 },
            this_month: if same_month { self.this_month } else { 0.0 },
        }
    }

    fn periods(self) -> [String; 2] {
        [
            self.date.to_string(),
            self.date.strftime("%Y-%m").to_string(),
        ]
    }

    pub fn crossed(self, budget: &Budget) -> impl Iterator<Item = Threshold> {
        let thresholds = [
            (
                "monthly limit",
                budget.monthly_limit_usd,
                self.this_month,
                1,
            ),
            ("daily limit", budget.daily_limit_usd, self.today, 0),
            ("daily alert", budget.daily_alert_usd, self.today, 0),
        ];
        thresholds
            .into_iter()
            .filter_map(move |(name, usd, spent, period)| {
                let usd = usd.map(|usd| usd.0).filter(|usd| spent >= *usd)?;
                Some(Threshold {
                    name,
                    usd,
                    spent,
                    period: self.periods()[period].clone(),
                })
            })
    }

    pub fn limit_reached(self, budget: &Budget) -> Option<Threshold> {
        self.crossed(&Budget {
            daily_alert_usd: None,
            ..budget.clone()
        })
        .next()
    }
}

pub struct Threshold {
    name: &'static str,
    usd: f64,
    pub spent: f64,
    pub period: String,
}

impl fmt::Display for Threshold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Cents, unless the amount is finer than that.
        let digits = if (self.usd * 100.0 - (self.usd * 100.0).round()).abs() < 1e-6 {
            2
        } else {
            6
        };
        write!(f, "{} of ${:.digits$}", self.name, self.usd)
    }
}

pub struct Spending {
    zone: TimeZone,
    /// `None` is everyone's. The others are configured clients, so there are few.
    own: HashMap<Option<Name>, Spent>,
    elsewhere: Sums,
}

impl Spending {
    pub fn new(zone: TimeZone) -> Self {
        Self {
            zone,
            own: HashMap::new(),
            elsewhere: Sums::new(),
        }
    }

    pub fn add(&mut self, account: Option<&Name>, usd: f64, now: Timestamp) {
        let date = self.zone.to_datetime(now).date();
        for account in account.cloned().map(Some).into_iter().chain([None]) {
            let spent = self.own.entry(account).or_default();
            // A clock that is set back must not wipe the day's spend.
            *spent = spent.on(date.max(spent.date));
            let added = Spent {
                date,
                today: usd,
                this_month: usd,
            }
            .on(spent.date);
            spent.today += added.today;
            spent.this_month += added.this_month;
        }
    }

    /// By this instance and all others.
    pub fn spent(&self, account: Option<&Name>, now: Timestamp) -> Spent {
        let mut spent = self
            .own
            .get(&account.cloned())
            .copied()
            .unwrap_or_default()
            .on(self.zone.to_datetime(now).date());
        if !self.elsewhere.is_empty() {
            let [today, month] = spent.periods().map(|period| {
                self.elsewhere
                    .get(&key(&period, account))
                    .map_or(0.0, |usd| *usd)
            });
            spent.today += today;
            spent.this_month += month;
        }
        spent
    }

    /// This instance's running totals. Telling them twice does no harm, so none is lost or doubled in an outage.
    pub fn own(&self, now: Timestamp) -> Sums {
        let date = self.zone.to_datetime(now).date();
        let nothing_yet = (!self.own.contains_key(&None)).then(|| (&None, Spent::default()));
        let accounts = self
            .own
            .iter()
            .map(|(account, spent)| (account, *spent))
            .chain(nothing_yet);
        accounts
            .flat_map(|(account, spent)| {
                let spent = spent.on(date);
                let key = |period: String| key(&period, account.as_ref());
                spent
                    .periods()
                    .map(key)
                    .into_iter()
                    .zip([spent.today, spent.this_month])
            })
            .collect()
    }

    /// Says whether anything changed.
    pub fn set_elsewhere(&mut self, sums: Sums) -> bool {
        std::mem::replace(&mut self.elsewhere, sums) != self.elsewhere
    }
}

fn key(period: &str, account: Option<&Name>) -> String {
    format!("{period}|{}", account.map_or("", |name| name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_and_months_are_local() {
        let mut spending = Spending::new(TimeZone::fixed(jiff::tz::offset(9)));
        let ann = Name::from("team-a");
        let at = |time: &str| time.parse().unwrap();
        spending.add(Some(&ann), 1.0, at("2026-03-30T14:59:00Z"));
        spending.add(None, 2.0, at("2026-03-30T15:00:00Z"));
        let sums = |account, time| {
            Some(spending.spent(account, at(time))).map(|spent| (spent.today, spent.this_month))
        };
        assert_eq!(sums(None, "2026-03-31T14:59:00Z"), Some((2.0, 3.0)));
        assert_eq!(sums(Some(&ann), "2026-03-31T14:59:00Z"), Some((0.0, 1.0)));
        assert_eq!(sums(None, "2026-03-31T15:00:00Z"), Some((0.0, 0.0)));
    }
}
