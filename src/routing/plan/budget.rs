//! What one request may still spend on failing: time, and calls that may be billed.
//!
//! Waiting is bounded by time, so a call that fails with no charge uses up no count, however long the
//! route is. Only a `retry.max_attempts` that the user has set counts every call.

use std::time::Duration;

use super::pause::Backoff;
use crate::{
    config::Retry,
    outcome::Class,
    upstream::{CallEnd, Report},
};

/// The calls that may be billed, unless the user sets a count.
const USUAL_CALLS: u32 = 8;
const MOST_RENEWALS: u32 = 100;

pub struct Budget {
    retry: Retry,
    calls: u32,
    /// Immediate retries, with another key or method, that are allowed beyond `calls`. There is one
    /// for each model after the second, since a long route needs all its calls to try each model
    /// once.
    extra_retries: usize,
    time: Duration,
    waiting: Waiting,
    renewals: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Waiting {
    /// The number of retry rounds that have begun.
    Rounds(usize),
    /// The fault lies with the request, so no model is waited for.
    Pointless,
}

impl Budget {
    pub fn new(retry: Retry, models: usize) -> Self {
        Self {
            retry,
            calls: retry.max_attempts.unwrap_or(USUAL_CALLS),
            extra_retries: models.saturating_sub(2),
            time: retry.max_wait.0,
            waiting: Waiting::Rounds(0),
            renewals: 0,
        }
    }

    pub fn counts_every_call(&self) -> bool {
        self.retry.max_attempts.is_some()
    }

    pub fn can_wait_at_all(&self) -> bool {
        !self.retry.max_wait.0.is_zero()
    }

    pub fn calls_left(&self) -> u32 {
        self.calls
    }

    /// The time that is left for waiting until a model is back.
    pub fn time_left(&self) -> Duration {
        if self.waiting == Waiting::Pointless {
            Duration::ZERO
        } else {
            self.time
        }
    }

    pub fn time_to_queue(&self) -> Duration {
        self.time
    }

    pub fn time_spent(&self) -> Duration {
        self.retry.max_wait.0.saturating_sub(self.time)
    }

    pub fn spend_time(&mut self, time: Duration) {
        self.time = self.time.saturating_sub(time);
    }

    pub fn refund_time(&mut self, time: Duration) {
        self.time += time;
    }

    pub fn end_the_wait(&mut self) {
        self.waiting = Waiting::Pointless;
    }

    /// Counts a call as it begins. [`Self::settle`] may give it back.
    pub fn take_a_call(&mut self) {
        self.calls = self.calls.saturating_sub(1);
    }

    /// Settles a call that has ended. Returns whether it stays counted.
    pub fn settle(&mut self, report: &Report, is_a_free_fix: bool) -> bool {
        self.spend_time(report.timing.queued);
        let is_an_outage = matches!(&report.end, CallEnd::Failed(failure)
            if matches!(failure.cause.class(), Class::Transient | Class::Silent | Class::RateLimited | Class::Refused));
        let is_free = is_an_outage && report.bill.is_none() && !self.counts_every_call();
        if is_free && self.waiting != Waiting::Rounds(0) {
            self.spend_time(report.timing.took());
        }
        let is_counted = report.made_a_call && !is_free && !is_a_free_fix;
        self.calls += u32::from(!is_counted);
        is_counted
    }

    /// Whether a model may be asked again after `pause`, before the others. One call is kept back for
    /// each of the `untried` models.
    pub fn allow_a_retry(&mut self, pause: Duration, untried: usize) -> bool {
        let kept_back = if self.counts_every_call() {
            untried
        } else {
            untried.min(USUAL_CALLS as usize / 2)
        };
        if self.calls as usize > kept_back {
            let is_affordable = pause <= self.time;
            self.spend_time(if is_affordable { pause } else { Duration::ZERO });
            return is_affordable;
        }
        let takes_an_extra = pause.is_zero() && self.extra_retries > 0;
        self.extra_retries -= usize::from(takes_an_extra);
        takes_an_extra
    }

    /// Begins a round that will call `looks` models.
    pub fn next_round(&mut self, looks: usize) -> Backoff {
        let Waiting::Rounds(round) = self.waiting else {
            return Backoff::default();
        };
        self.waiting = Waiting::Rounds(round + 1);
        let rounds_left = (self.calls as usize).div_ceil(looks.max(1));
        // Most outages are very short, so the first pause must not take all of the wait.
        let at_least = if round == 0 && self.calls > 1 { 2 } else { 1 };
        Backoff {
            round,
            wait_left: self.time,
            pauses_left: rounds_left.max(at_least),
        }
    }

    /// Starts afresh, because the answer has grown and what has failed so far was not in vain.
    /// Returns false once that has happened too often.
    pub fn renew(&mut self) -> bool {
        self.renewals += 1;
        if self.renewals <= MOST_RENEWALS {
            self.calls = self
                .calls
                .max(self.retry.max_attempts.unwrap_or(USUAL_CALLS));
            self.time = self.retry.max_wait.0;
            self.waiting = Waiting::Rounds(0);
        }
        self.renewals <= MOST_RENEWALS
    }
}
