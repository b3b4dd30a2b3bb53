//! The generic fixes, for a refusal that matches no row in `symptoms`.
//!
//! They go from the least lossy to the most, like the rungs of a ladder: the plain form, then fewer
//! settings, then no images. A prompt that is too long is instead shortened to ever smaller sizes.
//! A refused call costs nothing, so each is simply tried.

use super::{Fix, FixScope};
use crate::{
    config::Model,
    outcome::Cause,
    protocol::{
        Endpoint, Request,
        plain::{Form, MODEST_CAP},
        shorten,
    },
};

/// A prompt is never shortened to less, since an agent's system prompt and tools take about this.
const LEAST_ROOM: u64 = 4096;

/// Whether a model is the one that the client asked for.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Standing {
    FirstChoice,
    #[default]
    Fallback,
}

pub struct Refusal<'a> {
    pub cause: Cause,
    pub request: &'a Request,
    pub model: &'a Model,
    pub standing: Standing,
    /// The fixes that the refused call had.
    pub tried: &'a [Fix],
    /// The size at which the model last took this conversation.
    pub earlier_room: Option<u64>,
}

impl Refusal<'_> {
    /// The fixes that are worth a try, best first.
    pub fn generic_fixes(&self) -> Vec<(Fix, FixScope)> {
        let is_a_fallback = self.standing == Standing::Fallback;
        let blind = || {
            let has_images = || {
                shorten::blind(&mut self.request.body.clone(), self.request.dialect())
                    .is_ok_and(|images| images > 0)
            };
            (is_a_fallback && !self.tried.contains(&Fix::Blind) && has_images())
                .then_some((Fix::Blind, FixScope::InAnOutage))
        };
        match self.cause {
            _ if self.request.endpoint != Endpoint::Chat => Vec::new(),
            Cause::Overflow if is_a_fallback => Vec::from_iter(
                self.smaller_room()
                    .map(|room| (Fix::Shorten(room), FixScope::InAnOutage)),
            ),
            Cause::Unsupported => Vec::from_iter(blind()),
            Cause::BadRequest | Cause::Rejected => {
                let for_bare = if is_a_fallback {
                    FixScope::Conversation
                } else {
                    FixScope::LastResort
                };
                let forms = [
                    (Form::Plain, FixScope::Conversation),
                    (Form::Bare, for_bare),
                ];
                let plainer = forms
                    .into_iter()
                    .filter(|(form, _)| *form > Fix::form(self.tried));
                plainer
                    .map(|(form, scope)| (Fix::Simplify(form), scope))
                    .chain(blind())
                    .collect()
            }
            _ => Vec::new(),
        }
    }

    /// The next size to try. The sizes do not depend on the turn, so that the cut stays in its place.
    fn smaller_room(&self) -> Option<u64> {
        let refused = Fix::room(self.tried)
            .unwrap_or(u64::MAX)
            .min(self.request.prompt_tokens());
        let by_window = self
            .model
            .context_window()
            .map(|window| room_within(window.get()));
        let round = (12..24)
            .rev()
            .flat_map(|power| [3 << (power - 1), 1 << power]);
        let clearly_smaller = round.filter(|room| *room <= refused / 5 * 4);
        let mut sizes = self
            .earlier_room
            .into_iter()
            .chain(by_window)
            .chain(clearly_smaller);
        sizes.find(|room| (LEAST_ROOM..refused).contains(room))
    }
}

/// Leaves a part of the window for the answer, and for the error in our count of tokens.
fn room_within(window: u64) -> u64 {
    (window / 8 * 7).saturating_sub(MODEST_CAP.min(window / 8))
}
