//! The timeouts of one call. There is no I/O here: the caller passes in the time.
//!
//! A call has one timeout at a time, which moves as the reply shows work. Missing it only makes
//! room for another model. The call itself ends when it has had no output for `timeouts.response`.
//! Output that keeps coming, but below a minimum rate, is a *crawl*, which makes room too.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    config::Timeouts,
    outcome::{Cause, Failure},
    protocol::Request,
    reply::Activity,
    routing::{Step, Vigilance},
};

/// How long the usage may take to follow the finish reason.
const USAGE_WAIT: Duration = Duration::from_secs(1);
/// A client that leaves after this much silence was most likely driven away by it.
const SILENCE_THAT_DRIVES_AWAY: Duration = Duration::from_secs(20);

/// How long an unstreamed or long-reasoning call may be silent before another model is tried. It is
/// clamped to between half of `timeouts.response` and all of it.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);

pub struct Deadline {
    timeouts: Timeouts,
    waiting_for: Awaited,
    at: Instant,
    /// When the call began, or last showed work.
    last_work: Instant,
    /// When the call began, or last had output.
    last_output: Instant,
    /// The check for a crawl. `None` once the call has crawled, since by then the others have
    /// had their turn, and a slow answer is better than none.
    pace: Option<Pace>,
    /// Why the call has made room for others, until it shows work again.
    missed: Option<Cause>,
}

/// What a call does when its deadline has come.
#[derive(Debug, PartialEq, Eq)]
pub enum Expiry {
    MakeRoom,
    End,
}

#[derive(Clone, Copy, PartialEq)]
enum Awaited {
    /// An answer that is not streamed has one deadline for all of it.
    WholeAnswer,
    FirstOutput,
    MoreOutput,
    Usage,
}

/// Measures the rate of output, one period at a time.
struct Pace {
    vigilance: Vigilance,
    began: Instant,
    /// The call's output before `began`.
    bytes_before: usize,
    bytes_so_far: usize,
    /// How many reads since `began` were each slower than `min_chars_per_second`.
    slow_pieces: u32,
}

impl Pace {
    fn new(vigilance: Vigilance, output_bytes: usize, now: Instant) -> Self {
        Self {
            vigilance,
            began: now,
            bytes_before: output_bytes,
            bytes_so_far: output_bytes,
            slow_pieces: 0,
        }
    }
}

impl Deadline {
    pub fn new(request: &Request, step: &Step, began: Instant) -> Self {
        let timeouts = step.model.timeouts;
        let response = timeouts.response.0;
        let silence = response.min(LONGEST_SILENCE).max(response / 2);
        let (waiting_for, wait) = if !request.stream {
            (Awaited::WholeAnswer, silence)
        } else if request.thinks_long() {
            (Awaited::FirstOutput, timeouts.first_token.0.max(silence))
        } else {
            (Awaited::FirstOutput, timeouts.first_token.0)
        };
        let pace = Pace::new(step.vigilance, 0, began);
        Self {
            timeouts,
            waiting_for,
            at: began + wait,
            missed: None,
            last_work: began,
            last_output: began,
            pace: Some(pace),
        }
    }

    /// When to call [`Self::expire`], unless the reply has shown work by then.
    pub fn at(&self) -> Instant {
        match self.missed {
            None => self.at,
            Some(_) => self.at.max(self.end()),
        }
    }

    fn end(&self) -> Instant {
        self.last_output + self.timeouts.response.0
    }

    pub fn expire(&mut self) -> Expiry {
        if self.missed.is_some() || self.waiting_for == Awaited::Usage || self.at >= self.end() {
            return Expiry::End;
        }
        self.missed = Some(self.failure().cause);
        Expiry::MakeRoom
    }

    /// Why the call has made room for others, if it has and has shown no work since.
    pub fn missed(&self) -> Option<Cause> {
        self.missed
    }

    pub fn failure(&self) -> Failure {
        Failure::from(match self.waiting_for {
            Awaited::WholeAnswer => Cause::TimedOut,
            Awaited::FirstOutput => Cause::NoOutput,
            Awaited::MoreOutput | Awaited::Usage => Cause::Stalled,
        })
    }

    /// The time from which a client that leaves is taken to have been driven away by the model's
    /// silence.
    pub fn blamed_from(&self) -> Instant {
        self.last_work + SILENCE_THAT_DRIVES_AWAY.min((self.at - self.last_work) / 2)
    }

    /// Moves the deadline after a read, or reports a crawl. `output_bytes` is all the
    /// call's output so far.
    pub fn observe(
        &mut self,
        activity: Activity,
        output_bytes: usize,
        now: Instant,
    ) -> Result<(), Cause> {
        let stall = self.timeouts.stall.0;
        let mut paced = Ok(());
        match (activity, self.waiting_for) {
            (Activity::Idle, _)
            | (Activity::SignedOff, Awaited::Usage)
            | (Activity::Output | Activity::AtWork, Awaited::WholeAnswer) => return Ok(()),
            (Activity::SignedOff, _) => self.wait(Awaited::Usage, now + USAGE_WAIT),
            (Activity::AtWork, _) => {
                self.at = self.at.max((now + stall).min(self.end()));
                self.begin_a_period(output_bytes, now);
            }
            (Activity::Output, _) => {
                paced = self.check_pace(output_bytes, now);
                self.last_output = now;
                self.wait(Awaited::MoreOutput, now + stall);
            }
        }
        self.last_work = now;
        self.missed = paced.err();
        paced
    }

    /// Notes that the call is the writer, and moves every deadline later by `time`, during which it
    /// was paused or waiting for a slow client.
    pub fn carry_on(&mut self, time: Duration) {
        self.missed = None;
        let pace_began = self.pace.as_mut().map(|pace| &mut pace.began);
        for instant in [&mut self.at, &mut self.last_work, &mut self.last_output]
            .into_iter()
            .chain(pace_began)
        {
            *instant += time;
        }
    }

    fn check_pace(&mut self, output_bytes: usize, now: Instant) -> Result<(), Cause> {
        let Some(pace) = self
            .pace
            .as_mut()
            .filter(|_| self.waiting_for == Awaited::MoreOutput)
        else {
            self.begin_a_period(output_bytes, now);
            return Ok(());
        };
        let floor = self.timeouts.min_chars_per_second.0;
        let is_slow = |bytes: usize, time: Duration| (bytes as f64) < floor * time.as_secs_f64();
        pace.slow_pieces += u32::from(is_slow(
            output_bytes - pace.bytes_so_far,
            now - self.last_output,
        ));
        pace.bytes_so_far = output_bytes;
        let elapsed = now - pace.began;
        if elapsed < pace.vigilance.crawl_period {
            return Ok(());
        }
        if !is_slow(output_bytes - pace.bytes_before, elapsed) {
            self.begin_a_period(output_bytes, now);
        } else if pace.slow_pieces >= pace.vigilance.crawl_pieces
            || elapsed >= self.timeouts.stall.0
        {
            self.pace = None;
            return Err(Cause::Crawled);
        }
        Ok(())
    }

    fn begin_a_period(&mut self, output_bytes: usize, now: Instant) {
        if let Some(pace) = &mut self.pace {
            *pace = Pace::new(pace.vigilance, output_bytes, now);
        }
    }

    fn wait(&mut self, awaited: Awaited, until: Instant) {
        self.waiting_for = awaited;
        self.at = until;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        config::{AtLimit, Retry, tests::three_models},
        protocol::Protocol,
        routing::{Health, Plan},
        testing::request,
    };

    #[test]
    fn each_kind_of_request_has_its_deadlines() {
        let models = Vec::from_iter(three_models("").models.into_values());
        let now = Instant::now();
        for (mut body, model_count, expected) in [
            (json!({ "stream": true }), 2, [55, 100]),
            (json!({ "stream": true }), 1, [55, 100]),
            (
                json!({ "stream": true, "reasoning_effort": "high" }),
                2,
                [300, 100],
            ),
            (
                json!({ "stream": true, "thinking": { "budget_tokens": 30_000 } }),
                2,
                [300, 100],
            ),
            (json!({}), 2, [300, 300]),
        ] {
            body["messages"] = json!([{}]);
            let mut plan = Plan::of(
                &models[..model_count],
                &Health::default(),
                Retry::default(),
                AtLimit::Wait,
                1,
                now,
            );
            let mut deadline = Deadline::new(
                &request(Protocol::OpenAi, body),
                &plan.next_call(&mut now.clone()).unwrap(),
                now,
            );
            let at_first = deadline.at();
            deadline
                .observe(Activity::Output, 1, now + Duration::from_secs(10))
                .unwrap();
            assert_eq!(
                [at_first, deadline.at()].map(|at| (at - now).as_secs()),
                expected
            );
            assert_eq!(deadline.expire(), Expiry::MakeRoom);
            assert!((600..=610).contains(&(deadline.at() - now).as_secs()));
            assert_eq!(deadline.expire(), Expiry::End);
        }
    }
}
