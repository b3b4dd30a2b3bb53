//! When a silent model is given up on, and under what name. Is handed the time.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    outcome::{Cause, Failure},
    protocol::Request,
    reply::Activity,
    routing::Step,
};

/// How long the usage may take to follow the finish reason.
const USAGE_WAIT: Duration = Duration::from_secs(1);

pub struct Deadline {
    at: Instant,
    waiting_for: Awaited,
    stall: Duration,
    /// The most that signs of life can stand in for output.
    longest_silence: Duration,
    last_output: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Awaited {
    /// An answer that is not streamed has one deadline for all of it.
    WholeAnswer,
    FirstOutput,
    MoreOutput,
    Usage,
}

impl Deadline {
    pub fn new(request: &Request, step: &Step, began: Instant) -> Self {
        let timeouts = step.model.timeouts;
        let (waiting_for, wait) = if !request.stream {
            (Awaited::WholeAnswer, timeouts.response)
        } else if step.is_last || request.thinks_long() {
            // Some models think for minutes in silence, which is worth waiting for if it was asked
            // for or is all we have.
            (
                Awaited::FirstOutput,
                timeouts.first_token.max(timeouts.response),
            )
        } else {
            (Awaited::FirstOutput, timeouts.first_token)
        };
        Self {
            at: began + wait.0,
            waiting_for,
            stall: timeouts.stall.0,
            longest_silence: timeouts.response.0,
            last_output: began,
        }
    }

    pub fn at(&self) -> Instant {
        self.at
    }

    pub fn failure(&self) -> Failure {
        Failure::from(match self.waiting_for {
            Awaited::WholeAnswer => Cause::TimedOut,
            Awaited::FirstOutput => Cause::NoOutput,
            Awaited::MoreOutput | Awaited::Usage => Cause::Stalled,
        })
    }

    pub fn observe(&mut self, activity: Activity, now: Instant) {
        match (activity, self.waiting_for) {
            (Activity::Idle, _)
            | (Activity::SignedOff, Awaited::Usage)
            | (Activity::Output | Activity::AtWork, Awaited::WholeAnswer) => {}
            (Activity::SignedOff, _) => self.wait(Awaited::Usage, now + USAGE_WAIT),
            (Activity::AtWork, _) => {
                let renewed = (now + self.stall).min(self.last_output + self.longest_silence);
                self.at = self.at.max(renewed);
            }
            (Activity::Output, _) => {
                self.last_output = now;
                self.wait(Awaited::MoreOutput, now + self.stall);
            }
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
        config::{AtLimit, Protocol, Retry, tests::three_models},
        routing::{Health, Plan},
        testing::request,
    };

    #[test]
    fn each_kind_of_request_has_its_deadlines() {
        let models = Vec::from_iter(three_models("").models.into_values());
        let now = Instant::now();
        for (mut body, model_count, expected) in [
            (json!({ "stream": true }), 2, [55, 100]),
            (json!({ "stream": true }), 1, [300, 100]),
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
                &plan.next(now).unwrap(),
                now,
            );
            let at_first = deadline.at();
            deadline.observe(Activity::Output, now + Duration::from_secs(10));
            assert_eq!(
                [at_first, deadline.at()].map(|at| (at - now).as_secs()),
                expected
            );
        }
    }
}
