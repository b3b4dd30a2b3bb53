//! What is known of a model: from its settings, or else from the catalogue.

use std::num::NonZeroU64;

use super::{Config, Entry, Likeness, Model, Prefill, Price, Tier};

/// What a model costs.
#[derive(Clone, Copy, Debug)]
pub struct Tariff<'a> {
    pub base: Price,
    tiers: &'a [Tier],
    /// It is the price of another seller, or of an earlier version.
    pub is_borrowed: bool,
}

impl Tariff<'_> {
    pub fn for_prompt(&self, tokens: u64) -> Price {
        let tier = self.tiers.iter().rfind(|tier| tokens > tier.above_tokens);
        tier.map_or(self.base, |tier| tier.price)
    }
}

impl Model {
    pub fn tariff(&self) -> Option<Tariff<'_>> {
        let configured = self.settings.price.map(|base| Tariff {
            base,
            tiers: &[],
            is_borrowed: false,
        });
        configured.or_else(|| {
            let listing = self.listing.as_ref()?;
            Some(Tariff {
                base: listing.entry.price?,
                tiers: &listing.entry.tiers,
                is_borrowed: listing.likeness != Likeness::Same,
            })
        })
    }

    /// The catalogue's entry for this very model, whoever sells it.
    pub fn entry(&self) -> Option<&Entry> {
        let listing = self.listing.as_ref()?;
        (listing.likeness != Likeness::Predecessor).then_some(&*listing.entry)
    }

    /// The entry, if it is this provider's own. How a model is called differs between sellers.
    pub(super) fn own_entry(&self) -> Option<&Entry> {
        let listing = self.listing.as_ref()?;
        (listing.likeness == Likeness::Same).then_some(&*listing.entry)
    }

    pub fn context_window(&self) -> Option<NonZeroU64> {
        let listed = || self.entry()?.context_window;
        self.settings.context_window.or_else(listed)
    }

    pub fn max_output_tokens(&self) -> Option<NonZeroU64> {
        let listed = || self.entry()?.max_output_tokens;
        self.settings.max_output_tokens.or_else(listed)
    }

    pub fn prefill(&self) -> Prefill {
        let listed = || {
            let vendor = self.provider.vendor?;
            let is_usual_api = self.protocol == vendor.protocol;
            let takes_one = self.own_entry()?.prefill && is_usual_api;
            vendor.prefill.filter(|_| takes_one)
        };
        self.settings.prefill.or_else(listed).unwrap_or_default()
    }
}

/// What a client should be told of the name that it asks for.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub context_window: Option<NonZeroU64>,
    pub max_output_tokens: Option<NonZeroU64>,
}

impl Config {
    /// A route has those of its usual choice. A smaller fallback must not cost room on the days when nothing fails.
    pub fn sizes(&self, name: &str) -> Sizes {
        let route = self.routes.get(name);
        let usual = route.and_then(|route| self.reachable_models(route).into_iter().next());
        let model = usual
            .or_else(|| self.models.get(name).cloned())
            .unwrap_or_else(|| self.unlisted(name, &self.primary).into());
        Sizes {
            context_window: model.context_window(),
            max_output_tokens: model.max_output_tokens(),
        }
    }
}
