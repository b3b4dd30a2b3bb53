//! A checked model: its provider, its protocol, and what is known of it.
//!
//! A figure such as the price or the context window comes from the model's settings if they give
//! it, and otherwise from the catalogue.

use std::{num::NonZeroU64, sync::Arc};

use http::HeaderMap;
use url::Url;

use super::{
    Catalogue, Cloud, Likeness, Listing, ModelFacts, ModelSettings, Name, Price, Provider, Quirks,
    Tariff, Timeouts,
    catalogue::is_one_model,
    cloud::vertex_path,
    error::Flaw,
    provider::headers,
    secret::{secret_in, secrets_in_url},
    values::Amount,
};
use crate::{
    fingerprint::Fingerprint,
    protocol::{Endpoint, Protocol},
};

#[derive(Clone, Debug)]
pub struct Model {
    /// The name in the config, or the one that a client gave for an unlisted model.
    pub name: Name,
    /// A hash of the name, the base URL and the id, which keys the model's health and limits.
    pub fingerprint: Fingerprint,
    /// The provider's name for the model.
    pub id: String,
    pub provider: Arc<Provider>,
    /// The protocol of this call: the usual one, or the client's if the vendor speaks that too.
    pub protocol: Protocol,
    /// The protocol that the config or the catalogue gives.
    pub usual_protocol: Protocol,
    pub timeouts: Timeouts,
    /// The provider's extra headers, overridden by the model's own.
    pub headers: HeaderMap,
    pub origin: Origin,
    pub settings: ModelSettings,
    /// The closest match in the catalogue, which may be an earlier version of the model.
    pub listing: Option<Listing>,
    pub quirks: Quirks,
}

/// Where a model's definition came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Configured,
    /// Named only by a client, and sent to the vendor that makes the model.
    OwnVendor,
    /// Named only by a client, and sent to a provider that may not have the model.
    Guess,
}

impl Model {
    pub(super) fn new(
        name: &Name,
        settings: &ModelSettings,
        provider: &Arc<Provider>,
        usual: Timeouts,
        catalogue: &Catalogue,
    ) -> Result<Self, Flaw> {
        let own = settings.timeouts;
        let timeouts = Timeouts {
            connect: own.connect.unwrap_or(usual.connect),
            first_token: own.first_token.unwrap_or(usual.first_token),
            stall: own.stall.unwrap_or(usual.stall),
            response: own.response.unwrap_or(usual.response),
            min_chars_per_second: own
                .min_chars_per_second
                .unwrap_or(usual.min_chars_per_second),
            ..usual
        };
        let id = settings.id.as_deref().unwrap_or(name).trim().to_owned();
        if id.is_empty() {
            return Err(Flaw::at(
                &["models", name, "id"],
                "give the provider's name for the model, or leave it out",
            ));
        }
        let mut all_headers = provider.headers.clone();
        all_headers.extend(headers(&settings.headers, ["models", name])?);
        let model = Self {
            name: name.clone(),
            fingerprint: Fingerprint::of([name, provider.base_url.as_str(), &id]),
            listing: provider.listing(&id, catalogue),
            id,
            provider: provider.clone(),
            protocol: Protocol::default(),
            usual_protocol: Protocol::default(),
            timeouts,
            headers: all_headers,
            origin: Origin::Configured,
            settings: settings.clone(),
            quirks: Quirks::default(),
        };
        Ok(model.with_resolved_protocol())
    }

    /// Chooses the protocol: the model's own setting, else the provider's. An OpenAI chat provider
    /// is called through Responses if the catalogue says that the model is served only there.
    pub(super) fn with_resolved_protocol(mut self) -> Self {
        let providers = self.provider.protocol_of(&self.id);
        let listed = self.own_entry().map(|entry| entry.protocol);
        let needed =
            listed.filter(|listed| (providers, *listed) == (Protocol::OpenAi, Protocol::Responses));
        self.usual_protocol = self.settings.protocol.or(needed).unwrap_or(providers);
        let protocol = self.usual_protocol;
        self.speaking(protocol)
    }

    /// The same model in a client's own protocol, if its vendor speaks that and it is not the usual
    /// one. A model whose settings are written for one protocol stays in it.
    pub fn natively(&self, protocol: Protocol) -> Option<Self> {
        let settings = &self.settings;
        let is_bound = settings.protocol.is_some()
            || settings.prefill.is_some()
            || !settings.set_fields.is_empty()
            || !settings.drop_fields.is_empty();
        let may_change =
            !is_bound && self.protocol == Protocol::OpenAi && protocol != self.protocol;
        (may_change && self.provider.native_path(protocol).is_some())
            .then(|| self.clone().speaking(protocol))
    }

    /// Where a call goes. `None` if the protocol has no such endpoint.
    pub fn url(&self, endpoint: Endpoint, streams: bool) -> Option<Url> {
        let path = self.protocol.dialect().path(endpoint)?;
        if self.is_claude_on_vertex() {
            return Some(self.provider.url(&vertex_path(&self.id, endpoint, streams)));
        }
        let native = || {
            self.provider
                .native_path(self.protocol)
                .filter(|_| self.protocol != self.usual_protocol)
        };
        Some(
            match self.provider.cloud_path(self.protocol).or_else(native) {
                Some(base_path) => self.provider.url_under(&base_path, path),
                None => self.provider.url(path),
            },
        )
    }

    /// Whether the model goes in the URL, and the protocol's version in the body.
    pub fn is_claude_on_vertex(&self) -> bool {
        self.provider.cloud() == Some(Cloud::Vertex) && self.protocol == Protocol::Anthropic
    }

    /// The protocol whose header carries the key. A vendor takes its key in one way, in whichever
    /// of its protocols it is called.
    pub fn key_protocol(&self) -> Protocol {
        match self.provider.vendor {
            Some(vendor) if self.protocol != self.usual_protocol => vendor.protocol,
            _ => self.protocol,
        }
    }

    /// The same model, called in `protocol`. Quirks depend on the protocol, so they are recomputed.
    pub fn speaking(mut self, protocol: Protocol) -> Self {
        self.protocol = protocol;
        self.quirks = Quirks::of(&self);
        self
    }

    /// `None` if neither the settings nor the catalogue give a price.
    pub fn tariff(&self) -> Option<Tariff<'_>> {
        let listing = self.listing.as_ref();
        const FREE: Price = Price {
            input: Amount(0.0),
            output: Amount(0.0),
            cached_input: None,
            cache_write: None,
            cache_write_1h: None,
        };
        match self
            .settings
            .price
            .or(self.provider.is_a_plan().then_some(FREE))
        {
            Some(price) => Some(Tariff::configured(price, listing)),
            None => Tariff::listed(listing?, self.quirks),
        }
    }

    /// The catalogue's facts about this version of the model, from any seller.
    pub fn entry(&self) -> Option<&ModelFacts> {
        let listing = self.listing.as_ref()?;
        (listing.likeness != Likeness::Predecessor).then_some(&*listing.entry)
    }

    /// The catalogue's facts, only if they are about this provider's vendor. Use this for how to
    /// call the model, which differs between sellers.
    pub(super) fn own_entry(&self) -> Option<&ModelFacts> {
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

    /// Whether the model was named by a client and is not in the config.
    pub fn is_unlisted(&self) -> bool {
        self.origin != Origin::Configured
    }

    /// Whether the two are one model, perhaps at different providers and under different spellings.
    pub fn is_the_same_as(&self, other: &Self) -> bool {
        is_one_model(&self.id, &other.id)
    }

    /// Whether the model runs on the user's own server.
    pub fn is_local(&self) -> bool {
        self.provider.is_local() && !runs_at_ollama_com(&self.id)
    }

    /// Values in the model's headers and its provider's URL that look like secrets, for redaction.
    pub(super) fn secrets(&self) -> impl Iterator<Item = &str> {
        let in_headers = self
            .headers
            .iter()
            .filter_map(|(name, value)| secret_in(name.as_str(), value.to_str().ok()?));
        in_headers.chain(secrets_in_url(&self.provider.base_url))
    }

    /// A fingerprint for the pair of this model and its provider's key at index `key`.
    pub fn with_key(&self, key: usize) -> Fingerprint {
        self.fingerprint
            ^ self
                .provider
                .key_fingerprints
                .get(key)
                .copied()
                .unwrap_or_default()
    }

    /// Whether the two models' vectors can be compared. The space is `embedding_space`, or else the
    /// id without a gateway's `vendor/` prefix.
    pub fn shares_embedding_space(&self, other: &Self) -> bool {
        fn space(model: &Model) -> &str {
            model
                .settings
                .embedding_space
                .as_deref()
                .or(model.id.rsplit('/').next())
                .unwrap_or_default()
        }
        space(self).eq_ignore_ascii_case(space(other))
    }
}

/// Whether `id` is an Ollama cloud model, whose prompts a local Ollama forwards:
/// <https://docs.ollama.com/cloud>.
pub fn runs_at_ollama_com(id: &str) -> bool {
    id.ends_with(":cloud") || id.ends_with("-cloud")
}
