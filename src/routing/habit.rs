//! Adaptive timeouts: learns each model's usual latency, and derives when a call is overdue.
//!
//! [`Habit`] keeps timings of the model's latest streams, and [`Usual`] is the worst of them.
//! [`Vigilance`] turns those into one call's thresholds for hedging and for detecting a crawl
//! (output slower than `min_chars_per_second`).

use std::{collections::VecDeque, time::Duration};

use crate::{
    config::Model,
    protocol::{Reasoning, Request},
    upstream::Report,
};

const KEPT_SAMPLES: usize = 16;
const FEWEST_SAMPLES: usize = 5;
/// An answer shorter than this says nothing of a model's speed.
const SHORTEST_TIMED_BYTES: usize = 100;
/// A model whose slowest recent stream was this many times `min_chars_per_second` counts as fast,
/// and a crawl of that model is detected sooner.
const FAST_OVER_FLOOR: f64 = 10.0;

/// Timings of one model's latest successful streams, oldest first.
#[derive(Default)]
pub struct Habit(VecDeque<Sample>);

struct Sample {
    /// The time from the start of the call to the first sign of work.
    wait: Duration,
    request_bytes: usize,
    bytes_per_second: Option<f64>,
}

/// The worst figures among a model's latest successful streams.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Usual {
    /// The longest wait for a first sign of work.
    pub longest_wait: Duration,
    largest_request: usize,
    lowest_speed: Option<f64>,
}

impl Habit {
    /// Records a successful call's timings, unless the request is one on which a healthy model may
    /// stay silent.
    pub fn note(&mut self, report: &Report, request: &Request) {
        let timing = report.timing;
        let Some(first_work) = timing
            .first_work
            .filter(|_| !may_be_silent(request, &report.model))
        else {
            return;
        };
        let writing = timing
            .first_output
            .map(|at| (timing.ended - at).as_secs_f64());
        let writing = writing.filter(|_| report.output_bytes >= SHORTEST_TIMED_BYTES);
        if self.0.len() == KEPT_SAMPLES {
            self.0.pop_front();
        }
        self.0.push_back(Sample {
            wait: first_work - timing.began,
            request_bytes: request.size(),
            bytes_per_second: writing.map(|seconds| report.output_bytes as f64 / seconds),
        });
    }

    /// `None` until there are `FEWEST_SAMPLES` samples.
    pub fn usual(&self) -> Option<Usual> {
        (self.0.len() >= FEWEST_SAMPLES).then(|| Usual {
            longest_wait: self
                .0
                .iter()
                .map(|sample| sample.wait)
                .max()
                .unwrap_or_default(),
            largest_request: self
                .0
                .iter()
                .map(|sample| sample.request_bytes)
                .max()
                .unwrap_or_default(),
            lowest_speed: self
                .0
                .iter()
                .filter_map(|sample| sample.bytes_per_second)
                .reduce(f64::min),
        })
    }
}

/// Whether a model's recent failures justify tighter thresholds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    Sound,
    /// The model is on probation, or has had a recent silent failure.
    Doubted,
}

/// One call's thresholds for being overdue and for crawling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vigilance {
    /// With no sign of work for this long, the call is overdue and may be hedged.
    pub overdue_after: Option<Duration>,
    /// Output that stays under `min_chars_per_second` for this long is a crawl.
    pub crawl_period: Duration,
    /// How many slow pieces a crawl also needs, so that a single pause is not taken for one. Zero
    /// when `crawl_period` is the whole `stall` timeout.
    pub crawl_pieces: u32,
}

impl Vigilance {
    /// Thresholds are at least a fixed share of the model's timeouts, so raising a timeout relaxes
    /// them too.
    pub fn new(model: &Model, request: &Request, trust: Trust, usual: Option<Usual>) -> Self {
        let timeouts = model.timeouts;
        let first_token = timeouts.first_token.0;
        // A prompt larger than any sampled takes longer to read, so the wait is scaled up.
        let usual_wait = usual.map(|usual| {
            let growth = request.size() as f64 / usual.largest_request.max(1) as f64;
            usual.longest_wait.mul_f64(growth.clamp(1.0, 1000.0))
        });
        let overdue_after = match (trust, usual_wait) {
            (Trust::Sound, None) => None,
            _ if may_be_silent(request, model) => {
                (trust == Trust::Doubted).then(|| timeouts.response.0 / 8)
            }
            (Trust::Sound, _) if thinks_unseen(request, model) => None,
            (Trust::Sound, Some(wait)) => Some((wait * 4).max(first_token / 4)),
            (Trust::Doubted, Some(wait)) => Some((wait * 2).max(first_token / 11)),
            (Trust::Doubted, None) => Some(first_token / 4),
        };
        let speed = usual.and_then(|usual| usual.lowest_speed);
        let is_fast =
            speed.is_some_and(|speed| speed >= timeouts.min_chars_per_second.0 * FAST_OVER_FLOOR);
        let (share, crawl_pieces) = match trust {
            _ if !is_fast => (1, 0),
            Trust::Sound => (6, 3),
            Trust::Doubted => (20, 2),
        };
        Self {
            overdue_after,
            crawl_period: timeouts.stall.0 / share,
            crawl_pieces,
        }
    }
}

/// Whether a healthy model can work on this request for minutes without showing it.
fn may_be_silent(request: &Request, model: &Model) -> bool {
    !request.stream || !model.protocol.dialect().shows_thinking() && request.thinks_long()
}

/// Whether the model reasons before it answers, in a protocol that shows none of that. How long it
/// takes then depends on the question, and its habit says little.
fn thinks_unseen(request: &Request, model: &Model) -> bool {
    model.entry().is_some_and(|facts| facts.reasons)
        && !model.protocol.dialect().shows_thinking()
        && request.dialect().reasoning(&request.body) != Some(Reasoning::Off)
}
