//! A monitor that runs beside each call, once a second.
//!
//! It writes the call's cost so far to the ledger, so that a crash does not lose it. And it ends a
//! call whose client has stopped reading while other requests wait for the model's slot.

use std::{sync::atomic::Ordering, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::Attempt;
use crate::{outcome::Bill, protocol::Usage, reply::ReplyReader, upstream::Stop};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const NOTE_INTERVAL: Duration = Duration::from_secs(10);
/// How long a client may read nothing while others wait for its slot.
const LONGEST_STALL: Duration = Duration::from_secs(10);
const BYTES_PER_TOKEN: usize = 4;

/// What a call has used, as far as can be told while it runs.
#[derive(Clone, Copy, Default)]
pub struct SoFar {
    reported: Option<Usage>,
    output_bytes: usize,
}

impl SoFar {
    pub fn update(&mut self, reader: &ReplyReader) {
        self.reported = reader.reported_usage();
        self.output_bytes = reader.output_bytes();
    }
}

impl Attempt<'_> {
    /// Runs the monitor. Returns only if the call must be stopped.
    pub(super) async fn oversee(&self, so_far: &Mutex<SoFar>) -> Stop {
        let mut noted: Option<Instant> = None;
        loop {
            sleep(CHECK_INTERVAL).await;
            let so_far = *so_far.lock();
            if !self.was_sent.load(Ordering::Relaxed) {
                continue;
            }
            if self.holds_up_others() {
                tracing::warn!(
                    "a client has stopped reading, so its slot at {} goes to another request",
                    self.step.model.name
                );
                return Stop::ClientLeft;
            }
            if self.costs_money() && noted.is_none_or(|at| at.elapsed() >= NOTE_INTERVAL) {
                noted = Some(Instant::now());
                self.note(so_far);
            }
        }
    }

    fn holds_up_others(&self) -> bool {
        self.outlet.blocked_since().is_some_and(|since| {
            since.elapsed() >= LONGEST_STALL
                && self
                    .upstreams
                    .limiter()
                    .is_slot_wanted(&self.step.model, since)
        })
    }

    /// Writes an estimate of the call's cost to the ledger, as an unfinished record.
    fn note(&self, so_far: SoFar) {
        let model = &self.step.model;
        let mut usage = so_far.reported.unwrap_or_else(|| Usage {
            input: self.job.request.prompt_tokens() + self.added_tokens(),
            ..Usage::default()
        });
        usage.output = usage
            .output
            .max((so_far.output_bytes / BYTES_PER_TOKEN) as u64);
        usage.stated_usd = None;
        let estimate = Bill::new(model, usage, true, self.arrived);
        if let Some(record) = self
            .tracker
            .interrupted(&model.name, estimate, Instant::now())
        {
            self.accounting.ledger().note_unfinished(record);
        }
    }
}
