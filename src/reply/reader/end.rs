//! Judges a reply once its input has ended: finished, or cut.
//!
//! The finish reason is checked against the token counts, the text that was kept back and the tool
//! calls. It is corrected where a provider is known to misreport it.

use super::{LatestOutput, ReplyReader};
use crate::{
    json,
    outcome::{Cause, Failure},
    protocol::{Finish, Protocol, Seal, ToolCall, Usage},
    reply::{
        Batch, Doubt, Finished, Item,
        call_markup::Ending,
        finish::{Close, Position, Reason},
        think_tag,
    },
};

impl ReplyReader<'_> {
    pub(super) fn close(&mut self, close: Close, batch: &mut Batch) -> Result<Finished, Failure> {
        let request = self.expected.context.request;
        let has_its_marker = matches!(close, Close::Marker);
        let is_trusted = self.expected.trusts_done && has_its_marker;
        if is_trusted && !self.finish.has_a_reason() && self.latest_output != LatestOutput::Nothing
        {
            self.finish.saw_reason(
                Reason {
                    finish: Finish::Stop,
                    raw: None,
                },
                Position::AfterOutput,
            );
        }
        let (mut reason, mut doubt) = std::mem::take(&mut self.finish).close(close)?;
        self.check_the_prompt_was_read(&reason.finish)?;
        if self.expected.fails_if_filtered && reason.finish == Finish::Filtered {
            return Err(Cause::Filtered.into());
        }
        self.admit_a_cut_at_the_cap(&mut reason);
        let has_recovered_calls = self.end_text(&reason.finish, batch)?;
        let mut calls = std::mem::take(&mut self.calls);
        if !self.expected.is_as_asked {
            calls.repair_common_mistakes(request);
        }
        let whole = calls.finish(&reason.finish, request)?;

        self.reconcile(&mut reason, &mut doubt, &whole.calls, has_recovered_calls)?;
        let first_call = whole.calls.first().filter(|_| self.is_foreign());
        self.receipt.first_call_id = first_call.map(|call| call.id.clone());
        if self.expected.context.protocol == Protocol::OpenAi && !self.unsent_reasoning.is_empty() {
            let reasoning = &self.unsent_reasoning;
            self.receipt
                .seals
                .push(Seal::untracked(json::encode(reasoning)));
        }
        let mut metered = self.metered();
        if self.expected.omitted_tokens > 0 {
            // The agent decides when to compact by this count, so it is that of the whole conversation.
            metered.usage.input += self.expected.omitted_tokens;
            metered.raw = None;
            self.is_irregular = true;
        }
        let document = self
            .body
            .document()
            .filter(|_| !self.is_foreign() && self.expected.omitted_tokens == 0);
        // A client of a stream waits for its finish reason, the usage that it asked for, and the marker.
        let ends_as_expected = document.is_some()
            || has_its_marker && reason.raw.is_some() && !(self.wants_usage && metered.is_estimate);
        Ok(Finished {
            finish: reason.finish,
            raw_finish: reason.raw,
            is_regular: whole.are_as_sent && !self.is_irregular && ends_as_expected,
            document,
            calls: whole.calls,
            doubt,
            metered,
        })
    }

    /// Makes the finish reason agree with what the reply holds, or fails if it cannot. A reason that
    /// is not known to be good raises a `doubt`, which the whole answer's text will settle.
    fn reconcile(
        &mut self,
        reason: &mut Reason,
        doubt: &mut Doubt,
        calls: &[ToolCall],
        has_recovered_calls: bool,
    ) -> Result<(), Cause> {
        let request = self.expected.context.request;
        match (&reason.finish, calls) {
            (Finish::Stop | Finish::StopSequence(_), [_, ..]) => {
                reason.finish = Finish::Calls;
                if has_recovered_calls || !request.dialect().allows_a_stop_after_calls() {
                    reason.raw = None;
                    self.is_irregular = true;
                }
            }
            (Finish::Calls, []) => return Err(Cause::DamagedCall),
            (Finish::Stop | Finish::Other(_), []) if self.stopped_inside_reasoning() => {
                return Err(Cause::OnlyReasoning);
            }
            (Finish::Other(_), _) => {
                if matches!(doubt, Doubt::None) {
                    *doubt = Doubt::InsideCode(Cause::FailedFinish.into());
                }
                // Another protocol has no such word.
                if self.is_foreign() {
                    reason.finish = if calls.is_empty() {
                        Finish::Stop
                    } else {
                        Finish::Calls
                    };
                }
            }
            // Only the provider's own clients know how to ask for the rest.
            (Finish::Paused(word), _) if self.is_foreign() => {
                *doubt = Doubt::InsideSentence(Failure::with_detail(Cause::FailedFinish, word));
                reason.finish = Finish::Length;
            }
            (finish, _) if finish.admits_a_cut() => *doubt = Doubt::None,
            _ => {}
        }
        Ok(())
    }

    /// Settles the text that was kept back. Returns whether it ended in calls.
    fn end_text(&mut self, finish: &Finish, batch: &mut Batch) -> Result<bool, Cause> {
        if let Some(piece) = self.think_tag.flush() {
            self.pass_text(piece, batch);
        }
        let request = self.expected.context.request;
        let ending = self
            .markup
            .take()
            .map(|mut markup| markup.end(&self.text, &self.calls, request));
        let (calls, bytes) = match ending {
            None | Some(Ending::Text) => (Vec::new(), 0),
            Some(Ending::Calls { calls, bytes }) => (calls, bytes),
            // Like any other call that was cut, it is dropped.
            Some(Ending::Damaged { bytes }) if finish.admits_a_cut() => (Vec::new(), bytes),
            Some(Ending::Damaged { .. }) => return Err(Cause::DamagedCall),
        };
        if bytes > 0 {
            self.withheld.remove_text(bytes);
            self.is_irregular = true;
        }
        batch.items.extend(self.withheld.take());
        let has_calls = !calls.is_empty();
        batch
            .items
            .extend((has_calls && self.calls.is_empty()).then_some(Item::CallsBegin));
        calls
            .into_iter()
            .try_for_each(|call| self.calls.add_recovered(call))?;
        Ok(has_calls)
    }

    /// Fails a reply that shows an overflow only in its finish reason or its count of the prompt.
    fn check_the_prompt_was_read(&self, finish: &Finish) -> Result<(), Failure> {
        // GLM: https://github.com/earendil-works/pi/issues/1937
        if *finish == Finish::WindowFull && self.latest_output == LatestOutput::Nothing {
            return Err(Cause::Overflow.into());
        }
        match self.meter.reported() {
            Some(Usage { input, .. }) if input < self.expected.fewest_prompt_tokens => {
                Err(Failure::with_detail(
                    Cause::Overflow,
                    &format!("the server read only {input} tokens"),
                ))
            }
            _ => Ok(()),
        }
    }

    /// Takes output that is exactly as long as its cap for a cut, though vLLM reports a good finish:
    /// <https://github.com/vllm-project/vllm/issues/46303>. With no tools on offer, a client of the
    /// provider's own protocol still gets the provider's words: no call can be lost, and it sees the
    /// same counts.
    fn admit_a_cut_at_the_cap(&mut self, reason: &mut Reason) {
        let request = self.expected.context.request;
        let output = self.meter.reported().map(|usage| usage.output);
        let is_at_the_cap = output.is_some() && output == self.expected.output_cap;
        if !is_at_the_cap || !matches!(reason.finish, Finish::Stop | Finish::Calls) {
            return;
        }
        reason.finish = Finish::Length;
        if self.is_foreign() || request.offers_tools() || !self.calls.is_empty() {
            reason.raw = None;
            self.calls.drop_last();
            self.is_irregular = true;
        }
    }

    fn stopped_inside_reasoning(&self) -> bool {
        let has_only_reasoning =
            self.latest_output == LatestOutput::OpenReasoning && self.text.trim().is_empty();
        has_only_reasoning || think_tag::is_left_open(&self.text)
    }
}
