//! What the reader does with each event of a reply.
//!
//! Text goes to the checks for loops, think tags and call markup, pieces of calls to `calls`, finish
//! reasons to `finish`, and usage to the meter. Whatever the client may get is added to the batch.

use bytes::Bytes;
use serde_json::json;

use super::{FrameSummary, LatestOutput, ReplyReader};
use crate::{
    json,
    outcome::{Cause, Failure},
    protocol::{BlockKind, CallPiece, Event, Head, Kind, Protocol, Seal},
    reply::{
        Batch, Item,
        call_markup::CallMarkup,
        finish::{Position, Reason},
        recap,
    },
};

impl ReplyReader<'_> {
    pub(super) fn take_event(
        &mut self,
        mut event: Event,
        frame: &mut FrameSummary,
        batch: &mut Batch,
    ) -> Result<(), Failure> {
        let is_foreign = self.is_foreign();
        let is_streamed = self.expected.context.request.stream;
        if is_foreign {
            event.raw = None;
        }
        match event.kind {
            Kind::Text(ref text) => {
                self.note_output(text.as_bytes(), LatestOutput::Other, frame, batch)?;
                self.text.push_str(text);
                self.part_thought_from_text(event, batch);
            }
            Kind::Reasoning(ref text) => {
                self.note_output(text.as_bytes(), LatestOutput::OpenReasoning, frame, batch)?;
                if is_foreign {
                    self.thought.push_str(text);
                }
                self.pass_reasoning(event, batch);
            }
            Kind::Recap(recap) => {
                let missing = recap::missing_end(&self.text, &recap)?;
                if !missing.is_empty() {
                    self.note_irregular(batch);
                    self.take_event(Kind::Text(missing.to_owned()).into(), frame, batch)?;
                }
            }
            Kind::Call(piece) => self.take_call(*piece, frame, batch)?,
            Kind::Finish(finish) => {
                let raw = event.raw;
                self.take_reason(Reason { finish, raw }, frame);
            }
            Kind::Usage(usage) => {
                self.meter.report(usage, event.raw);
                if !frame.has_output && !frame.has_finish {
                    self.finish.saw_usage_alone();
                }
            }
            Kind::Seal(seal) => {
                self.grow(seal.entry.len())?;
                self.receipt.seals.push(*seal);
            }
            Kind::AtWork => frame.is_at_work = true,
            Kind::Done => frame.is_last = true,
            Kind::OutputCap(cap) => self.expected.output_cap = Some(cap),
            Kind::Irregular => self.note_irregular(batch),
            Kind::Start(ref mut head) => {
                self.take_head(head, batch)?;
                self.pass_event(event, batch)?;
            }
            Kind::Opaque | Kind::OtherChoice => {
                if is_foreign || is_streamed && event.raw.is_none() {
                    return Err(Failure::with_detail(Cause::Untranslatable, "its answer"));
                }
                self.note_output(&[], LatestOutput::Other, frame, batch)?;
                self.pass_event(event, batch)?;
            }
            Kind::Signature(signature) if is_foreign => self.keep_signed_thought(&signature)?,
            Kind::Signature(_) | Kind::Open(BlockKind::Other, _) => {
                self.latest_output = LatestOutput::Other;
                self.pass_event(event, batch)?;
            }
            Kind::Close => {
                frame.closes_a_block = true;
                self.markup
                    .iter_mut()
                    .for_each(CallMarkup::give_up_on_a_part);
                self.pass_event(event, batch)?;
            }
            // In the provider's own protocol, the events that hold a citation go on as they are.
            Kind::Citation(_) if !is_foreign => {}
            Kind::Open(..)
            | Kind::Citation(_)
            | Kind::Extra
            | Kind::CallPlace
            | Kind::WholeCall(_) => self.pass_event(event, batch)?,
        }
        Ok(())
    }

    /// Notes the answer's id, and completes its head for the client.
    fn take_head(&mut self, head: &mut Head, batch: &mut Batch) -> Result<(), Cause> {
        let context = &self.expected.context;
        let request = context.request;
        // Ollama accepts `previous_response_id` and ignores it:
        // https://github.com/ollama/ollama/issues/15404
        if self.expected.needs_stored_history && !head.has_stored_history {
            return Err(Cause::UnknownHistory);
        }
        batch.bookmark.answer_id.clone_from(&head.id);
        if head.created == 0 {
            head.created = context.now.as_second().unsigned_abs();
        }
        if self.is_foreign() {
            head.id = request.dialect().new_answer_id();
            head.input_tokens = request.prompt_tokens();
        } else if request.protocol == Protocol::Responses {
            self.receipt.answer_id = Some(head.id.clone());
        }
        Ok(())
    }

    fn take_reason(&mut self, reason: Reason, frame: &mut FrameSummary) {
        let position = if frame.has_output || self.latest_output == LatestOutput::Nothing {
            Position::InPassing
        } else {
            Position::AfterOutput
        };
        self.finish.saw_reason(reason, position);
        self.meter.close();
        frame.has_finish = true;
    }

    fn take_call(
        &mut self,
        mut piece: CallPiece,
        frame: &mut FrameSummary,
        batch: &mut Batch,
    ) -> Result<(), Failure> {
        let request = self.expected.context.request;
        let part = &mut piece.part;
        if self.is_foreign() {
            part.extra.clear();
        }
        let extra = if part.extra.is_empty() {
            0
        } else {
            json::encode(&part.extra).len()
        };
        self.grow(part.id.len() + part.name.len() + extra)?;
        self.note_output(part.arguments.as_bytes(), LatestOutput::Other, frame, batch)?;
        frame.has_a_call = true;
        if self.calls.is_empty() {
            if let Some(piece) = self.think_tag.flush() {
                self.pass_text(piece, batch);
            }
            self.markup
                .iter_mut()
                .for_each(CallMarkup::give_up_on_a_part);
            self.pass(Item::CallsBegin, batch);
        }
        // Signed reasoning between calls is refused if it comes back in another order.
        if self.calls.push(piece, request)? && !self.is_foreign() {
            self.pass(Item::Event(Kind::CallPlace.into()), batch);
        }
        Ok(())
    }

    /// Keeps the reasoning that `signature` closes. The client's protocol cannot carry it, and its
    /// provider wants it back in the next request.
    fn keep_signed_thought(&mut self, signature: &str) -> Result<(), Cause> {
        self.latest_output = LatestOutput::Other;
        let thinking = std::mem::take(&mut self.thought);
        let block = json!({ "type": "thinking", "thinking": thinking, "signature": signature });
        self.grow(signature.len())?;
        self.receipt
            .seals
            .push(Seal::untracked(json::encode(&block)));
        Ok(())
    }

    /// Tells the meter, the finish state and the check for loops that the model has produced `output`.
    fn note_output(
        &mut self,
        output: &[u8],
        kind: LatestOutput,
        frame: &mut FrameSummary,
        batch: &mut Batch,
    ) -> Result<(), Cause> {
        frame.has_output = true;
        if self.finish.has_a_reason() {
            // The earlier finish reason was false, and a client would stop reading at it.
            self.note_irregular(batch);
        }
        self.finish.saw_output();
        self.meter.add_output(output);
        if kind == LatestOutput::OpenReasoning
            || output.is_empty()
            || !output.trim_ascii().is_empty()
        {
            self.latest_output = kind;
        }
        self.grow(output.len())?;
        self.repetition
            .as_mut()
            .map_or(Ok(()), |repetition| repetition.push(output))
    }

    /// Passes on a piece of text, and as reasoning whatever it has inside a think tag.
    fn part_thought_from_text(&mut self, event: Event, batch: &mut Batch) {
        let mut thought = None;
        let piece = self.think_tag.sort(event, |found| thought = Some(found));
        if let Some(thought) = thought {
            self.pass_reasoning(thought, batch);
        }
        if let Some(piece) = piece {
            self.pass_text(piece, batch);
        }
    }

    pub(super) fn pass_text(&mut self, piece: Event, batch: &mut Batch) {
        if let (Some(markup), Kind::Text(new)) = (&mut self.markup, &piece.kind) {
            markup.watch(&self.text, new.len(), self.expected.context.request);
        }
        self.pass(Item::Event(piece), batch);
    }

    /// Another vendor's reasoning has no signature, so the client's own provider would later refuse
    /// a history that holds it. Such reasoning is kept here and not sent.
    fn pass_reasoning(&mut self, event: Event, batch: &mut Batch) {
        let request = self.expected.context.request;
        match &event.kind {
            Kind::Reasoning(text) if self.is_foreign() && request.dialect().seals_reasoning() => {
                self.unsent_reasoning.push_str(text)
            }
            _ => self.pass(Item::Event(event), batch),
        }
    }

    /// Passes on an event whose size has not been counted as output.
    fn pass_event(&mut self, event: Event, batch: &mut Batch) -> Result<(), Cause> {
        self.grow(size_of::<Event>() + event.raw.as_ref().map_or(0, Bytes::len))?;
        self.pass(Item::Event(event), batch);
        Ok(())
    }
}
