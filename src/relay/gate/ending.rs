//! Whether a reply that has ended is a whole answer, and what it used.

use bytes::Bytes;

use super::Gate;
use crate::{
    config::Endpoint,
    outcome::{Cause, Failure, Join},
    protocol::{Ending, Event, Finish, Usage},
    relay::structure::{self, Next},
    upstream::Batch,
};

/// A whole answer.
pub struct Conclusion {
    /// The last bytes for the client.
    pub rest: Bytes,
    pub usage: Usage,
    /// The answer as one JSON body, if that was asked for and it ended of its own accord.
    pub copy: Option<Bytes>,
}

impl Gate<'_> {
    /// Whether a failure after the finish reason casts doubt on it. A lost connection does not.
    pub fn is_taken_back_by(&self, failure: &Failure) -> bool {
        let looks_cut =
            || self.take.finished_in_passing || structure::open_block(&self.sent).is_some();
        failure.cause == Cause::FailedFinish || failure.provider_error.is_some() && looks_cut()
    }

    /// What this reply used, and whether that is our estimate.
    pub fn metered(&self) -> (Usage, bool) {
        let take = &self.take;
        let reported = take
            .usage
            .as_ref()
            .map(|(usage, _)| *usage)
            .unwrap_or_default();
        let output_is_final =
            take.finish.is_some() && (reported.output > 0 || take.produced.tokens() == 0);
        let input = if reported.input > 0 {
            reported.input
        } else {
            self.request.prompt_tokens() + take.overhead.input
        };
        let output = if output_is_final {
            reported.output
        } else {
            reported.output.max(take.produced.tokens())
        };
        (
            Usage {
                input,
                output,
                ..reported
            },
            reported.input == 0 || !output_is_final,
        )
    }

    /// The reply has ended. `whole_body` is the provider's own, if it was not a stream.
    pub fn conclude(&mut self, whole_body: Option<Bytes>) -> Result<Conclusion, Failure> {
        let (ending, untouched) = self.ending()?;
        let dialect = self.request.protocol.dialect();
        let passes = whole_body.filter(|_| untouched && !self.take.foreign);
        let whole = |events: &[Event]| passes.clone().or_else(|| dialect.whole(events, &ending));
        let worth_a_copy = matches!(
            ending.finish,
            Finish::Stop | Finish::StopSequence(_) | Finish::Calls
        ) && (self.take.has_output || !ending.calls.is_empty());
        let (rest, copy) = if self.request.stream {
            self.release();
            self.writer.finish(&ending, &mut self.out);
            (
                self.take_output().unwrap_or_default(),
                self.copy
                    .as_deref()
                    .filter(|_| worth_a_copy)
                    .and_then(whole),
            )
        } else {
            let is_chat = self.request.endpoint == Endpoint::Chat;
            let body = whole(&self.take.held).filter(|_| is_chat || passes.is_some());
            let body = body
                .ok_or_else(|| Failure::with_detail(Cause::Unsupported, "a reply in one piece"))?;
            (
                body.clone(),
                Some(body).filter(|_| worth_a_copy && self.copy.is_some()),
            )
        };
        Ok(Conclusion {
            rest,
            usage: ending.usage,
            copy,
        })
    }

    /// Gives a stored answer, which is in the client's own protocol, in the form that this request asks for.
    pub fn replay(mut self, stored: Bytes) -> Option<Conclusion> {
        let mut batch = Batch::default();
        self.request
            .protocol
            .dialect()
            .parser(1)
            .whole(&stored, &mut batch.events)
            .ok()?;
        self.accept(&mut batch).ok()?;
        self.conclude(Some(stored)).ok()
    }

    /// The end of the answer if it is whole, and whether every tool call is as the provider sent it.
    fn ending(&mut self) -> Result<(Ending, bool), Failure> {
        let take = &self.take;
        let (mut finish, mut raw_finish) = match &take.finish {
            Some(finish) if !take.overran || take.done => finish.clone(),
            None if take.done
                && take.trusts_done
                && !(take.held.is_empty() && self.sent.is_empty()) =>
            {
                (Finish::Stop, None)
            }
            _ => return Err(Cause::EndedEarly.into()),
        };
        let had_calls = !self.take.calls.is_empty();
        if finish.admits_a_cut() {
            self.end_seam()?;
        } else if !had_calls {
            self.end_text(Next::Nothing)?;
        }
        self.calls_due |= had_calls && !self.sent.is_empty();
        let (calls, as_sent) = std::mem::take(&mut self.take.calls)
            .finish(&finish)
            .ok_or(Cause::DamagedCall)?;
        if !calls.is_empty() && matches!(finish, Finish::Stop | Finish::StopSequence(_)) {
            (finish, raw_finish) = (Finish::Calls, None);
        }
        if !finish.admits_a_cut() {
            self.check_complete(&finish, !calls.is_empty())?;
        }
        let (usage, raw_usage) = self.answer_usage();
        Ok((
            Ending {
                calls,
                finish,
                raw_finish,
                usage,
                raw_usage,
            },
            as_sent,
        ))
    }

    /// An answer that says it is complete must be.
    fn check_complete(&mut self, finish: &Finish, has_calls: bool) -> Result<(), Failure> {
        let is_empty = self.sent.is_empty() && !self.take.has_output;
        match finish {
            _ if has_calls => Ok(()),
            _ if self.calls_due => Err(self.astray(Cause::CallMissing)),
            Finish::Calls => Err(Cause::DamagedCall.into()),
            _ if finish.is_strange() && structure::open_block(&self.all_text()).is_some() => {
                Err(Cause::FailedFinish.into())
            }
            Finish::Stop if is_empty && !std::mem::replace(&mut self.tolerates_empty, true) => {
                Err(Cause::Empty.into())
            }
            _ => Ok(()),
        }
    }

    /// The usage of the one answer that the client got, as if it had never broken.
    fn answer_usage(&self) -> (Usage, Option<Bytes>) {
        let (take, (mut usage, estimated)) = (&self.take, self.metered());
        if take.method.is_none() || take.join == Some(Join::Resume) && !estimated {
            return (
                usage,
                take.usage
                    .as_ref()
                    .and_then(|(_, raw)| raw.clone())
                    .filter(|_| !estimated),
            );
        }
        let output = usage.output.saturating_sub(take.overhead.output) + take.carried;
        usage.input = usage
            .input
            .saturating_sub(take.overhead.input)
            .max(usage.input.min(self.request.prompt_tokens()));
        usage.cached = usage.cached.min(usage.input);
        usage.cache_write = usage.cache_write.min(usage.input - usage.cached);
        (
            Usage {
                output,
                reasoning: usage.reasoning.min(output),
                ..self.original_usage.unwrap_or(usage)
            },
            None,
        )
    }
}
