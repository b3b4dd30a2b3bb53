//! Sums of records. The writer stores them, and reports add them up.

use std::ops::AddAssign;

use rusqlite::{Row, ToSql};
use serde::Serialize;

use crate::{
    config::Name,
    outcome::{Cause, Class, Outcome, Purpose, Record},
};

/// Declares the struct and its columns together, so that they cannot drift apart.
macro_rules! totals {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
        pub struct Totals {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl Totals {
            pub(super) const COLUMNS: &[&str] = &[$(stringify!($field)),*];

            pub(super) fn values(&self) -> impl Iterator<Item = &dyn ToSql> {
                [$(&self.$field as &dyn ToSql),*].into_iter()
            }

            pub(super) fn read(row: &Row, first_column: usize) -> rusqlite::Result<Self> {
                let mut columns = first_column..;
                Ok(Self { $($field: row.get(columns.next().unwrap_or_default())?,)* })
            }
        }

        impl AddAssign for Totals {
            fn add_assign(&mut self, other: Self) {
                $(self.$field += other.$field;)*
            }
        }
    };
}

totals! {
    requests: i64,
    /// Whole answers, the rescued and the cached among them.
    answered: i64,
    rescued: i64,
    cache_hits: i64,
    failed: i64,
    answer_millis: i64,
    calls: i64,
    failed_calls: i64,
    estimated_calls: i64,
    priced_calls: i64,
    unpriced_calls: i64,
    input_tokens: i64,
    cached_tokens: i64,
    output_tokens: i64,
    reasoning_tokens: i64,
    usd: f64,
    /// Answers for which both the real cost and the first choice's are known.
    compared: i64,
    saved_usd: f64,
    overstated_calls: i64,
    borrowed_price_calls: i64,
    missed_usd: f64,
}

impl Totals {
    /// A request counts for the model that answered, and each call for the model that was called.
    pub fn of(record: &Record) -> impl Iterator<Item = (&Name, Self)> {
        let is = |outcomes: &[Outcome]| i64::from(outcomes.contains(&record.outcome));
        let answered = is(&[Outcome::Answered, Outcome::Rescued, Outcome::Cached]);
        let all_priced = record.bills().all(|bill| bill.usd.is_some());
        let saved = record
            .baseline_usd
            .zip(record.usd())
            .filter(|_| all_priced)
            .map(|(baseline, usd)| baseline - usd);
        let request = Self {
            requests: 1,
            answered,
            rescued: is(&[Outcome::Rescued]),
            cache_hits: is(&[Outcome::Cached]),
            failed: is(&[Outcome::Failed]),
            answer_millis: answered * record.millis as i64,
            compared: saved.is_some().into(),
            saved_usd: saved.unwrap_or_default(),
            ..Self::default()
        };
        let calls = record
            .attempts
            .iter()
            .filter(|attempt| attempt.made_a_call())
            .map(|attempt| {
                let usage = attempt.bill.map(|bill| bill.usage).unwrap_or_default();
                let bill = attempt.bill;
                let counts = |cause: Cause| {
                    cause != Cause::StaleConnection
                        && !matches!(cause.class(), Class::Clients | Class::Cancelled)
                };
                let call = Self {
                    calls: 1,
                    failed_calls: attempt
                        .failure
                        .as_ref()
                        .is_some_and(|failure| counts(failure.cause))
                        .into(),
                    estimated_calls: bill.is_some_and(|bill| bill.estimated).into(),
                    priced_calls: bill.is_some_and(|bill| bill.usd.is_some()).into(),
                    unpriced_calls: bill.is_some_and(|bill| bill.usd.is_none()).into(),
                    overstated_calls: bill.is_some_and(|bill| bill.overstated).into(),
                    borrowed_price_calls: bill.is_some_and(|bill| bill.borrowed_price).into(),
                    missed_usd: bill.and_then(|bill| bill.missed_usd).unwrap_or_default(),
                    input_tokens: usage.input as i64,
                    cached_tokens: usage.cached as i64,
                    output_tokens: usage.output as i64,
                    reasoning_tokens: usage.reasoning as i64,
                    usd: bill.and_then(|bill| bill.usd).unwrap_or_default(),
                    ..Self::default()
                };
                (&attempt.model, call)
            });
        calls.chain((record.purpose == Purpose::Client).then_some((&record.model, request)))
    }

    /// `None` if nothing had a price, which is not the same as costing nothing.
    pub fn cost(&self) -> Option<f64> {
        (self.priced_calls > 0 || self.unpriced_calls == 0).then_some(self.usd)
    }

    pub fn saving(&self) -> Option<f64> {
        (self.compared > 0).then_some(self.saved_usd)
    }

    /// Among the requests whose client stayed.
    pub fn success_rate(&self) -> Option<f64> {
        ratio(self.answered, self.answered + self.failed)
    }

    /// The share of all prompts that was read from the providers' caches.
    pub fn cache_hit_rate(&self) -> Option<f64> {
        ratio(self.cached_tokens, self.input_tokens)
    }

    pub fn mean_millis(&self) -> Option<f64> {
        ratio(self.answer_millis, self.answered)
    }

    pub fn share_of(&self, all: &Self) -> Option<f64> {
        ratio(self.requests, all.requests)
    }
}

impl std::iter::Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |mut sum, part| {
            sum += part;
            sum
        })
    }
}

fn ratio(part: i64, whole: i64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}
