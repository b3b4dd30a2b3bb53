//! How the next reply is asked for, and whether it may be joined to what the client has.

use bytes::Bytes;

use super::{Gate, Take};
use crate::{
    config::{Model, Prefill},
    outcome::{Cause, Failure, Join},
    protocol::{Kind, Usage, tokens},
    relay::{
        seam::{self, Fit, Method, Seam},
        structure::{self, Next},
    },
    routing::RouteOptions,
    upstream::Continuation,
};

/// The quote comes last, so that what follows it in the model's reply can only be the model's own.
const DEFAULT_MESSAGE: &str = "Your reply was cut off. Begin your next reply by repeating its last words exactly, then \
                               go on from there to the end. Add no remarks. The last words were:\n\n{tail}";
const CALLS_MESSAGE: &str = "\n\nThen make the tool calls that you were about to make.";

fn wording(options: &RouteOptions) -> &str {
    options
        .continuation_message
        .as_deref()
        .unwrap_or(DEFAULT_MESSAGE)
}

impl Gate<'_> {
    /// False once the client has text that the route does not let us continue, or that no continuation can mend.
    pub fn can_go_on(&self) -> bool {
        self.sent.is_empty() || self.options.continuation && !self.quotes_us(&self.sent)
    }

    /// Even after a good seam, a weak model may copy our message into its answer.
    fn quotes_us(&self, answer: &str) -> bool {
        self.asked_at
            .and_then(|at| answer.get(at..))
            .is_some_and(|since| seam::copies(since, wording(self.options)))
    }

    pub fn last_event_id(&self) -> Option<&Bytes> {
        self.cursor
            .last_event_id()
            .filter(|_| !self.sent.is_empty())
    }

    /// The ways in which `model` could continue the answer, best first. Empty if there is nothing to continue.
    pub fn methods(&self, model: &Model, spoke_last: bool) -> Vec<Method> {
        if self.sent.is_empty() {
            return Vec::new();
        }
        let resumes = spoke_last && self.last_event_id().is_some();
        let prefills = model.settings.prefill != Prefill::Plain(false)
            && !Seam::new(&self.sent, Method::Prefill)
                .prefill(&self.sent)
                .is_empty();
        let methods = [
            (Method::Resume, resumes),
            (Method::Prefill, prefills),
            (Method::Echo, true),
            (Method::Replay, true),
        ];
        methods
            .into_iter()
            .filter_map(|(method, possible)| possible.then_some(method))
            .collect()
    }

    /// Forgets all that was held from the last reply, and says what to add to the request for the next.
    pub fn begin(&mut self, model: &Model, method: Option<Method>) -> Option<Continuation<'_>> {
        self.writer.rejoin();
        if self.released.tokens() > 0 {
            self.copy = None;
        }
        self.calls_due |= !self.sent.is_empty() && !self.take.calls.is_empty();
        let mut seam = method.map(|method| {
            Seam::new(
                &self.sent,
                if method == Method::Resume {
                    Method::Replay
                } else {
                    method
                },
            )
        });
        self.asked_at = self
            .asked_at
            .or((method == Some(Method::Echo)).then_some(self.sent.len()));
        let continuation = seam.as_mut().and_then(|seam| match method? {
            Method::Resume | Method::Replay => None,
            Method::Prefill => Some(Continuation {
                said: seam.prefill(&self.sent),
                instruction: None,
            }),
            Method::Echo => {
                let wording = [
                    wording(self.options),
                    if self.calls_due { CALLS_MESSAGE } else { "" },
                ]
                .concat();
                Some(Continuation {
                    said: &self.sent,
                    instruction: Some(seam.ask(wording, &self.sent)),
                })
            }
        });
        self.take = Take {
            foreign: model.protocol != self.request.protocol,
            trusts_done: model.provider.settings.trust_done,
            model_id: model.id.clone(),
            owed: structure::open_block(&self.sent).filter(|_| !self.calls_due),
            overhead: Usage {
                input: continuation.as_ref().map_or(0, Continuation::added_tokens),
                ..Usage::default()
            },
            carried: self.released.tokens(),
            bytes: self.sent.len(),
            method,
            seam,
            ..Take::default()
        };
        continuation
    }

    /// The reply's text is over, by its own account.
    pub(super) fn end_text(&mut self, next: Next) -> Result<bool, Failure> {
        let speaks = self.end_seam()?;
        let take = &self.take;
        if take.owed.is_some() && structure::open_block(&self.all_text()) == take.owed {
            return Err(self.astray(Cause::LeftOpen));
        }
        // A model that is asked to repeat some words may do just that and stop, wherever the answer had got to.
        let only_echoed = take.method == Some(Method::Echo) && !take.has_output && !self.calls_due;
        if only_echoed && !structure::is_whole_json(&self.all_text()) {
            // A full stop that the model adds does not make a sentence whole.
            let could_end_here = [&self.sent, &self.all_text()]
                .iter()
                .all(|text| structure::could_end(text, next));
            if !self.may_guess() || !could_end_here {
                return Err(Cause::LeftOpen.into());
            }
            self.take.join = Some(Join::Unproven);
            return Ok(true);
        }
        Ok(speaks)
    }

    /// What the client has, and what is held for it.
    pub(super) fn all_text(&self) -> String {
        self.take
            .held
            .iter()
            .fold(self.sent.clone(), |all, event| match &event.kind {
                Kind::Text(text) => all + text,
                _ => all,
            })
    }

    fn may_guess(&self) -> bool {
        self.options.unproven_seams && !structure::needs_proof(&self.sent)
    }

    pub(super) fn end_seam(&mut self) -> Result<bool, Failure> {
        let fit = self.take.seam.as_mut().map(|seam| seam.end(&self.sent));
        let speaks = fit.map_or(Ok(false), |fit| self.settle(fit))?;
        if self.asked_at.is_some() && self.quotes_us(&self.all_text()) {
            return Err(Cause::Unjoined.into());
        }
        Ok(speaks)
    }

    pub(super) fn settle(&mut self, fit: Fit) -> Result<bool, Failure> {
        let (join, new_text) = match fit {
            // The text was complete, so whatever else the model says on the way to its calls can go.
            Fit::Misfit | Fit::Joined(Join::Unproven, _) if self.calls_due => {
                (Join::Calls, String::new())
            }
            Fit::Joined(join, text) if join != Join::Unproven || self.may_guess() => (join, text),
            _ => return Err(self.astray(Cause::Unjoined)),
        };
        let take = &mut self.take;
        take.overhead.output = take
            .produced
            .tokens()
            .saturating_sub(tokens::of_text(&new_text));
        (take.seam, take.join) = (None, Some(join));
        Ok(!new_text.is_empty() && self.hold(Kind::Text(new_text).into()))
    }

    /// Where a better method failed, the same model may still manage an echo.
    pub(super) fn astray(&self, cause: Cause) -> Failure {
        match self.take.method {
            Some(Method::Resume) => Failure::with_detail(Cause::MethodFailed, "resume"),
            Some(Method::Prefill) => Failure::with_detail(Cause::MethodFailed, "prefill"),
            _ => cause.into(),
        }
    }
}
