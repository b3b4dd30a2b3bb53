//! A budget's thresholds, held against what has been spent in the user's local day and month.

use std::fmt;

use jiff::civil::Date;

use crate::config::Budget;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spent {
    pub date: Date,
    pub today: f64,
    pub this_month: f64,
}

impl Spent {
    pub fn plus(self, usd: f64) -> Self {
        Self {
            today: self.today + usd,
            this_month: self.this_month + usd,
            ..self
        }
    }

    /// The names of its day and its month.
    pub(super) fn periods(self) -> [String; 2] {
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
