//! How quick a model usually is, and so how soon a call to it is overdue.

use std::{collections::VecDeque, time::Duration};

use crate::{config::Model, protocol::Request, upstream::Report};

const KEPT_SAMPLES: usize = 16;
const FEWEST_SAMPLES: usize = 5;
/// An answer shorter than this says nothing of a model's speed.
const SHORTEST_TIMED_BYTES: usize = 100;
/// A model that is always this far above the floor for crawls is not just having a slow moment.
const FAST_OVER_FLOOR: f64 = 10.0;

/// Its latest streamed answers, oldest first.
#[derive(Default)]
pub struct Habit(VecDeque<Sample>);

struct Sample {
    wait: Duration,
    request_bytes: usize,
    bytes_per_second: Option<f64>,
}

/// The worst that a model has lately done while it was well.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Usual {
    /// For the first sign of work.
    pub longest_wait: Duration,
    largest_request: usize,
    lowest_speed: Option<f64>,
}

impl Habit {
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

/// Whether a model has lately given cause to watch it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    Sound,
    /// It is on probation, or has gone silent on a recent call.
    Doubted,
}

/// How closely one call is watched, within its model's timeouts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vigilance {
    /// With no sign of work for this long, the model is far outside what can be expected of it.
    pub overdue_after: Option<Duration>,
    /// Output that stays under the floor for this long is a crawl.
    pub crawl_period: Duration,
    /// Unless that is a whole `stall`, it takes this many slow pieces, so that a pause is no crawl.
    pub crawl_pieces: u32,
}

impl Vigilance {
    /// Every limit is a share of a timeout, so a model that is given more time gets more here too.
    pub fn new(model: &Model, request: &Request, trust: Trust, usual: Option<Usual>) -> Self {
        let timeouts = model.timeouts;
        let first_token = timeouts.first_token.0;
        // A longer prompt than any before takes longer to read.
        let usual_wait = usual.map(|usual| {
            let growth = request.size() as f64 / usual.largest_request.max(1) as f64;
            usual.longest_wait.mul_f64(growth.clamp(1.0, 1000.0))
        });
        let overdue_after = match (trust, usual_wait) {
            (Trust::Sound, None) => None,
            _ if may_be_silent(request, model) => {
                (trust == Trust::Doubted).then(|| timeouts.response.0 / 4)
            }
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
