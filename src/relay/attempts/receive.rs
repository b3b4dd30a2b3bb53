//! Reads one reply through the gate, for as long as it makes progress.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use super::{Relay, Setback, millis};
use crate::{
    config::Model,
    outcome::{Cause, Failure},
    protocol::Request,
    relay::gate::Conclusion,
    routing::Step,
    upstream::{Batch, Context, Decoder, Reply},
};

/// How long the usage may take to follow the finish reason.
const USAGE_WAIT: Duration = Duration::from_secs(1);

impl Relay<'_> {
    pub(super) async fn receive(
        &mut self,
        mut reply: Reply,
        model: &Model,
        mut patience: Patience,
        context: Context<'_>,
    ) -> Result<Conclusion, Setback> {
        let mut decoder = Decoder::new(model.protocol, &self.job.request, reply.is_gzipped());
        let mut batch = Batch::default();
        while !self.gate.is_done() && !decoder.has_ended() {
            let had_signed_off = self.gate.has_signed_off();
            let read = timeout_at(patience.deadline, reply.read())
                .await
                .unwrap_or_else(|_| Err(patience.cause.into()));
            let progress = match read
                .and_then(|input| self.digest(input, &mut decoder, &mut batch, context))
            {
                Ok(progress) => progress,
                // The answer is whole, and what was lost can only have been its usage.
                Err(failure)
                    if self.gate.is_finished() && !self.gate.is_taken_back_by(&failure) =>
                {
                    break;
                }
                Err(failure) => return Err(failure.into()),
            };
            if progress && self.record.first_token_millis.is_none() {
                self.record.first_token_millis = Some(millis(self.began.elapsed()));
            }
            if !self.gate.is_done() {
                self.flush(model).await?;
            }
            // After the flush, so that a slow client is not held against the model.
            if self.gate.has_signed_off() && !had_signed_off {
                patience.deadline = Instant::now() + USAGE_WAIT;
            } else if progress {
                patience.renew(Instant::now());
            }
        }
        let conclusion = self.gate.conclude(decoder.whole_body())?;
        reply.drain();
        Ok(conclusion)
    }

    /// Passes one read through the gate, and says whether it held progress.
    fn digest(
        &mut self,
        input: Option<Bytes>,
        decoder: &mut Decoder,
        batch: &mut Batch,
        context: Context,
    ) -> Result<bool, Failure> {
        let mut progress = false;
        decoder
            .push(input)
            .map_err(|error| context.explain(error))?;
        while !self.gate.is_done()
            && decoder
                .next(batch)
                .map_err(|error| context.explain(error))?
        {
            progress |= self.gate.accept(batch)?;
        }
        Ok(progress)
    }
}

/// When a silent model is given up on, and under what name.
pub struct Patience {
    pub deadline: Instant,
    pub cause: Cause,
    /// `None` for an answer that is not streamed, which has one deadline for all of it.
    stall: Option<Duration>,
}

impl Patience {
    pub fn new(request: &Request, step: &Step, began: Instant) -> Self {
        let timeouts = step.model.timeouts;
        if !request.stream {
            return Self {
                deadline: began + timeouts.response.0,
                cause: Cause::TimedOut,
                stall: None,
            };
        }
        // Some models think for minutes in silence, which is worth waiting for if it was asked for or is all we have.
        let waits_long = step.is_last || request.thinks_long();
        let wait = if waits_long {
            timeouts.first_token.max(timeouts.response)
        } else {
            timeouts.first_token
        };
        Self {
            deadline: began + wait.0,
            cause: Cause::NoOutput,
            stall: Some(timeouts.stall.0),
        }
    }

    fn renew(&mut self, now: Instant) {
        if let Some(stall) = self.stall {
            (self.deadline, self.cause) = (now + stall, Cause::Stalled);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        config::{Protocol, tests::three_models},
        testing::request,
        upstream::Connection,
    };

    #[test]
    fn each_kind_of_request_has_its_deadlines() {
        let (model, now) = (three_models("").primary, Instant::now());
        for (mut body, is_last, expected) in [
            (json!({ "stream": true }), false, [55, 100]),
            (json!({ "stream": true }), true, [300, 100]),
            (
                json!({ "stream": true, "reasoning_effort": "high" }),
                false,
                [300, 100],
            ),
            (
                json!({ "stream": true, "thinking": { "budget_tokens": 30_000 } }),
                false,
                [300, 100],
            ),
            (json!({}), false, [300, 300]),
        ] {
            body["messages"] = json!([{}]);
            let (pause, max_queue_time) = Default::default();
            let step = Step {
                slot: 0,
                model: model.clone(),
                key: 0,
                pause,
                connection: Connection::Pooled,
                max_queue_time,
                is_last,
            };
            let mut patience = Patience::new(&request(Protocol::OpenAi, body), &step, now);
            let at_first = patience.deadline;
            patience.renew(now + Duration::from_secs(10));
            assert_eq!(
                [at_first, patience.deadline].map(|deadline| (deadline - now).as_secs()),
                expected
            );
        }
    }
}
