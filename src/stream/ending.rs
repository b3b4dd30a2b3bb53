//! The last checks on a finished reply, and the answer's last bytes.
//!
//! A reply that finishes does not always make the answer whole: its finish reason may be doubtful,
//! it may not fit what the client has, or calls that were due may be missing.

use bytes::Bytes;

use super::{
    CallsDue, ClientStream, Incoming, Progress, format, held::Extent,
    tool_tags::stops_inside_a_tool,
};
use crate::{
    outcome::{Cause, Failure, Join},
    protocol::{Ending, Endpoint, Finish, ToolCall, Usage},
    reply::{Batch, Doubt, Finished, Metered},
    rescue::{
        Method,
        structure::{self, Next},
    },
};

/// A whole answer.
pub struct Answer {
    /// The last bytes for the client.
    pub rest: Bytes,
    pub usage: Usage,
    /// The answer as one JSON body, if that was asked for and nothing casts doubt on it.
    pub copy: Option<Bytes>,
}

impl ClientStream<'_> {
    /// Takes the end of a reply, and makes the answer whole if it passes every check. Live and
    /// buffered streams pass the same checks.
    pub fn finish(
        &mut self,
        incoming: &mut Incoming,
        batch: &mut Batch,
        reply: Finished,
    ) -> Result<(), Failure> {
        self.accept(incoming, batch)?;
        if reply.calls.is_empty() {
            self.settle_doubt(incoming, &reply.doubt)?;
        }
        if reply.finish.admits_a_cut() {
            self.end_seam(incoming)?;
        } else {
            self.check_complete(incoming, &reply)?;
        }
        let is_worth_a_copy = self.copy.is_some()
            && matches!(reply.doubt, Doubt::None)
            && matches!(
                reply.finish,
                Finish::Stop | Finish::StopSequence(_) | Finish::Calls
            )
            && (incoming.has_substance || !reply.calls.is_empty());
        let Metered {
            usage,
            raw: raw_usage,
            ..
        } = self.usage_of_the_answer(incoming, reply.metered);
        let verbatim = reply
            .document
            .clone()
            .filter(|_| reply.is_regular && !incoming.held.is_rewritten());
        if !reply.is_regular || reply.document.is_some() {
            incoming.held.stop_relaying();
        }
        incoming.held.place_calls(reply.calls);
        let ending = Ending {
            finish: reply.finish,
            raw_finish: reply.raw_finish,
            usage,
            raw_usage,
            document: reply.document,
        };
        let dialect = self.request.dialect();
        let (rest, copy) = if self.request.stream {
            self.release(incoming, Extent::All);
            if !incoming.held.is_relaying() {
                self.writer.finish(&ending, &mut self.out);
            }
            let released = self.copy.as_ref().filter(|_| is_worth_a_copy);
            let copy = released.and_then(|released| {
                verbatim.or_else(|| dialect.whole(&self.request.body, released.events(), &ending))
            });
            (self.take_output().unwrap_or_default(), copy)
        } else {
            let is_chat = self.request.endpoint == Endpoint::Chat;
            let rebuilt = || {
                dialect
                    .whole(&self.request.body, incoming.held.events(), &ending)
                    .filter(|_| is_chat)
            };
            let body = verbatim
                .or_else(rebuilt)
                .ok_or_else(|| Failure::with_detail(Cause::Unsupported, "a reply in one piece"))?;
            (body.clone(), is_worth_a_copy.then_some(body))
        };
        self.state = Progress::Whole(Answer { rest, usage, copy });
        Ok(())
    }

    /// Fails a reply with a doubtful finish reason, if its text stops where no answer would.
    fn settle_doubt(&mut self, incoming: &mut Incoming, doubt: &Doubt) -> Result<(), Failure> {
        let (Doubt::InsideCode(failure) | Doubt::InsideSentence(failure)) = doubt else {
            return Ok(());
        };
        self.end_seam(incoming).map_err(|_| failure.clone())?;
        let text = self.whole_text(incoming);
        let needs_a_full_stop = matches!(doubt, Doubt::InsideSentence(_));
        if structure::ends_inside_code(&text)
            || needs_a_full_stop && !structure::could_end(&text, Next::Nothing)
        {
            return Err(failure.clone());
        }
        Ok(())
    }

    /// Checks that a reply which claims to be complete has brought all that was due.
    fn check_complete(&mut self, incoming: &mut Incoming, reply: &Finished) -> Result<(), Failure> {
        if incoming.precautions.checks_the_call {
            // A tool in a namespace is called as `namespace__name`.
            let forced = self.request.forced_tool().unwrap_or_default();
            let is_forced = |call: &ToolCall| {
                call.name == forced
                    || forced.is_empty()
                    || call.name.ends_with(&format!("__{forced}"))
            };
            if reply.calls.is_empty() || !reply.calls.iter().all(is_forced) {
                return Err(Cause::NoForcedCall.into());
            }
        }
        if incoming.has_calls {
            let is_the_original = incoming
                .method()
                .is_none_or(|method| matches!(method, Method::Replay | Method::Resume));
            let lacks_text = self.calls_due() == CallsDue::WithMoreText
                && !incoming.has_substance
                && !is_the_original;
            return if lacks_text {
                Err(incoming.wrong_answer(Cause::LeftOpen))
            } else {
                Ok(())
            };
        }
        self.end_text(incoming)?;

        if self.request.wants_json() && incoming.precautions.checks_the_format {
            format::check(&mut incoming.held, self.request)?;
        }
        if reply.finish == Finish::Stop
            && stops_inside_a_tool(&self.whole_text(incoming), self.request)
        {
            return Err(Cause::StoppedInsideATool.into());
        }
        let is_empty = matches!(self.state, Progress::Blank) && !incoming.has_substance;
        if self.calls_due() != CallsDue::No {
            Err(incoming.wrong_answer(Cause::CallMissing))
        } else if is_empty && reply.finish == Finish::Stop && !self.has_had_an_empty_answer {
            self.has_had_an_empty_answer = true;
            Err(Cause::Empty.into())
        } else {
            Ok(())
        }
    }

    /// The usage of the one answer that the client got, as if it had never broken.
    fn usage_of_the_answer(&self, incoming: &Incoming, last_reply: Metered) -> Metered {
        if incoming.approach.is_none()
            || incoming.join() == Some(Join::Resume) && !last_reply.is_estimate
        {
            return last_reply;
        }
        let mut usage = last_reply.usage;
        let output = usage.output.saturating_sub(incoming.overhead.output) + incoming.carried;
        let least_input = usage.input.min(self.request.prompt_tokens());
        usage.input = usage
            .input
            .saturating_sub(incoming.overhead.input)
            .max(least_input);
        usage.cached = usage.cached.min(usage.input);
        usage.cache_write = usage.cache_write.min(usage.input - usage.cached);
        let original = self.partial().and_then(|partial| partial.original_usage);
        usage.cache_write_1h = usage.cache_write_1h.min(usage.cache_write);
        let usage = Usage {
            output,
            reasoning: usage.reasoning.min(output),
            ..original.unwrap_or(usage)
        };
        Metered {
            usage,
            is_estimate: true,
            raw: None,
        }
    }
}
