//! Asks for the rest of a cut answer, and decides whether the reply may be joined to what the
//! client has.
//!
//! A join is proven when the reply repeats the end of the client's text. Without proof, prose may
//! follow a visible mark, and anything else is refused.

use std::sync::Arc;

use bytes::Bytes;

use super::{Approach, CallsDue, ClientStream, Incoming, Joint};
use crate::{
    config::Model,
    outcome::{Cause, Failure, Join},
    protocol::{Continuation, Kind, Prefill, tokens},
    rescue::{
        Lead, MARK, Method, Seam, Tail, Verdict, Wording, is_plain_prose,
        structure::{self, Next},
    },
    routing::UnprovenSeams,
};

/// What a call needs to know of the answer so far.
#[derive(Default)]
pub struct Resumption {
    pub continuation: Option<Continuation>,
    pub last_event_id: Option<Bytes>,
    pub lead: Option<Lead>,
}

impl ClientStream<'_> {
    /// The ways in which `model` could continue the answer, best first. Empty if there is nothing to
    /// continue.
    pub fn methods(&self, model: &Model) -> Vec<Method> {
        let Some(partial) = self.partial() else {
            return Vec::new();
        };
        let resumes = partial
            .resume
            .as_ref()
            .is_some_and(|point| point.model == model.name);
        let prefills = model.quirks.prefill != Prefill::Plain(false)
            && Tail::of(&partial.text).allows_a_prefill();
        let mut methods = Vec::new();
        methods.extend(resumes.then_some(Method::Resume));
        methods.extend(prefills.then_some(Method::Prefill));
        methods.extend([Method::Echo, Method::Replay]);
        methods
    }

    /// Whether a new reply could follow the mark, if no proof is to be had.
    pub fn may_mark(&self) -> bool {
        self.options.unproven_seams == UnprovenSeams::Mark && self.is_only_prose()
    }

    /// Makes ready for a reply of `model`, and says what to add to the request for it.
    pub fn expect(&self, model: &Arc<Model>, approach: Option<Approach>) -> (Incoming, Resumption) {
        let mut incoming = Incoming::first(model);
        let mut resumption = Resumption::default();
        let (Some(partial), Some(Approach { method, .. })) = (self.partial(), approach) else {
            return (incoming, resumption);
        };
        let tail = Tail::of(&partial.text);
        let wording = (method == Method::Echo).then(|| match partial.calls {
            CallsDue::No => self.wording(),
            _ => self.wording().asking_for_calls(),
        });
        let said = match method {
            Method::Resume | Method::Replay => None,
            Method::Prefill => Some(Tail::prefill_of(&partial.text)),
            Method::Echo => Some(partial.text.as_str()),
        };
        resumption.continuation = said.map(|said| Continuation {
            said: said.to_owned(),
            instruction: wording
                .as_ref()
                .map(|wording| wording.with_quote(tail.quote())),
        });
        let point = partial.resume.as_ref().filter(|_| method == Method::Resume);
        resumption.last_event_id = point.map(|point| point.after.text().clone());
        resumption.lead = Some(Lead {
            sent: partial.text.as_str().into(),
            method,
        });

        incoming.approach = approach;
        incoming.joint = Joint::Seeking(Box::new(Seam::new(tail, method, wording)));
        // A prefill or an echo must close the block that was open at the cut. A resume or a replay
        // answers the original request, so it need not.
        incoming.must_close = said
            .filter(|_| partial.calls == CallsDue::No)
            .and(structure::open_block(&partial.text));
        incoming.overhead.input = resumption
            .continuation
            .as_ref()
            .map_or(0, Continuation::added_tokens);
        incoming.carried = self.released.tokens();
        (incoming, resumption)
    }

    /// Acts on the seam's verdict: joins the reply and holds its new text, or fails it.
    pub(super) fn settle(
        &mut self,
        incoming: &mut Incoming,
        verdict: Verdict,
    ) -> Result<(), Failure> {
        let Joint::Seeking(seam) = &incoming.joint else {
            return Ok(());
        };
        let is_last_chance = incoming
            .approach
            .is_some_and(|approach| approach.is_last_chance);
        let is_a_new_answer = seam.method() == Method::Replay
            && (incoming.has_calls || !seam.heard().trim().is_empty());
        let (join, new_text) = match verdict {
            Verdict::Proven(join, text) => (join, text),
            // The text was complete, so whatever else the model says on the way to its calls can go.
            _ if self.calls_due() == CallsDue::AfterText => (Join::Calls, String::new()),
            Verdict::GoesOn(text) if self.may_guess() => (Join::Unproven, text),
            Verdict::GoesOn(text) if is_last_chance && self.may_mark() => {
                (Join::Marked, [MARK, text.trim_start()].concat())
            }
            Verdict::Mismatch if is_last_chance && is_a_new_answer && self.may_mark() => {
                (Join::Marked, [MARK, seam.heard().trim_start()].concat())
            }
            _ => return Err(incoming.wrong_answer(Cause::Unjoined)),
        };
        incoming.overhead.output =
            tokens::of_text(seam.heard()).saturating_sub(tokens::of_text(&new_text));
        incoming.joint = Joint::Joined(join);
        if new_text.is_empty() {
            return Ok(());
        }
        self.hold(incoming, Kind::Text(new_text).into())
    }

    /// Forces the seam's verdict, since no more text will reach it.
    pub(super) fn end_seam(&mut self, incoming: &mut Incoming) -> Result<(), Failure> {
        if let Joint::Seeking(seam) = &mut incoming.joint {
            let verdict = seam.end();
            self.settle(incoming, verdict)?;
        }
        if incoming.approach.is_some() && self.copies_our_message(&self.whole_text(incoming)) {
            return Err(Cause::Unjoined.into());
        }
        Ok(())
    }

    /// Checks a continuation whose text is over: it must have closed the block that was open at the
    /// cut.
    pub(super) fn end_text(&mut self, incoming: &mut Incoming) -> Result<(), Failure> {
        self.end_seam(incoming)?;
        if incoming.must_close.is_some()
            && structure::open_block(&self.whole_text(incoming)) == incoming.must_close
        {
            return Err(incoming.wrong_answer(Cause::LeftOpen));
        }
        let has_only_echoed = incoming.method() == Some(Method::Echo) && !incoming.has_substance;
        if has_only_echoed && self.calls_due() == CallsDue::No {
            return self.end_at_the_echo(incoming);
        }
        Ok(())
    }

    /// Decides whether a reply that only repeated the quote may end the answer. A model may do just
    /// that wherever the answer had got to, so it is no proof of the end.
    fn end_at_the_echo(&self, incoming: &mut Incoming) -> Result<(), Failure> {
        let whole_text = self.whole_text(incoming);
        let next = if incoming.has_calls {
            Next::Calls
        } else {
            Next::Nothing
        };
        // A full stop that the model adds does not make a sentence whole.
        let could_end =
            structure::could_end(self.text(), next) && structure::could_end(&whole_text, next);
        if structure::is_whole_json(&whole_text) || could_end && incoming.has_calls {
            Ok(())
        } else if could_end && self.may_guess() {
            incoming.joint = Joint::Joined(Join::Unproven);
            Ok(())
        } else {
            Err(Cause::LeftOpen.into())
        }
    }

    /// What the client has, and what is held for it.
    pub(super) fn whole_text(&self, incoming: &Incoming) -> String {
        [self.text()]
            .into_iter()
            .chain(incoming.held.texts())
            .collect()
    }

    /// Whether the answer contains our request to continue. A weak model may copy it, even after a
    /// good seam.
    pub(super) fn copies_our_message(&self, answer: &str) -> bool {
        let asked_at = self.partial().and_then(|partial| partial.echo_asked_at);
        let since = asked_at.and_then(|at| answer.get(at..));
        since.is_some_and(|since| self.wording().is_copied_in(since))
    }

    fn wording(&self) -> Wording {
        Wording::new(self.options.continuation_message.as_deref())
    }

    fn may_guess(&self) -> bool {
        self.options.unproven_seams == UnprovenSeams::Join && self.is_only_prose()
    }

    fn is_only_prose(&self) -> bool {
        self.calls_due() == CallsDue::No && is_plain_prose(&self.text().replace(MARK, "\n"))
    }
}
