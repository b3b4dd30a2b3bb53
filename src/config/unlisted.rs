//! Unlisted models: those that a client names and the config does not. A [`Model`] is built for one
//! on demand, from its provider's settings and the catalogue.

use std::sync::Arc;

use super::{Config, Model, ModelSettings, Origin, Provider, Quirks, Vendor};
use crate::{fingerprint::Fingerprint, protocol::Protocol};

/// Ends the name of a model that is asked for with the client's ChatGPT login.
const ON_THE_PLAN: &str = "@chatgpt";

impl Config {
    /// OpenAI's model `id`, as a ChatGPT plan serves it.
    pub fn on_the_plan(&self, id: &str) -> Model {
        self.unlisted(&format!("{id}{ON_THE_PLAN}"), &self.primary)
    }

    /// Builds the model `name`, on the first provider that applies: the ChatGPT login's for a name
    /// that ends in `@chatgpt`, its maker's if that is configured with a usable key, a local server
    /// that matches, or that of `beside`. It borrows the timeouts of a configured model on that
    /// provider, and the price of one with the same id.
    pub fn unlisted(&self, name: &str, beside: &Model) -> Model {
        let (id, own) = match name.strip_suffix(ON_THE_PLAN) {
            Some(id) => (id, Some(&self.login_provider)),
            None => (
                name,
                Vendor::maker_of(name).and_then(|maker| self.provider_of(maker, beside)),
            ),
        };
        let provider = own
            .or_else(|| self.local_provider_of(name))
            .unwrap_or(&beside.provider);
        let is_sibling = |model: &&Model| Arc::ptr_eq(&model.provider, provider);
        let configured = self.models.values().map(Arc::as_ref);
        let mut siblings = [beside].into_iter().chain(configured).filter(is_sibling);
        let timeouts = siblings.clone().next().map(|sibling| sibling.timeouts);
        let under_another_name = siblings.find(|sibling| sibling.id == name);
        let model = Model {
            name: name.into(),
            fingerprint: Fingerprint::of([name, provider.base_url.as_str(), name]),
            id: id.to_owned(),
            provider: provider.clone(),
            protocol: Protocol::default(),
            usual_protocol: Protocol::default(),
            timeouts: timeouts.unwrap_or(self.settings.timeouts),
            headers: provider.headers.clone(),
            origin: own.map_or(Origin::Guess, |_| Origin::OwnVendor),
            settings: ModelSettings {
                price: under_another_name.and_then(|same| same.settings.price),
                ..ModelSettings::default()
            },
            listing: provider.listing(id, &self.catalogue),
            quirks: Quirks::default(),
        };
        model.with_resolved_protocol()
    }

    /// Whether a provider of `vendor` is configured, and has a key if it needs one.
    pub fn has_provider_of(&self, vendor: &Vendor) -> bool {
        self.provider_of(vendor, &self.primary).is_some()
    }

    /// A usable provider of `vendor`, preferably that of `beside`.
    fn provider_of<'a>(&'a self, vendor: &Vendor, beside: &'a Model) -> Option<&'a Arc<Provider>> {
        let mut providers = [&beside.provider]
            .into_iter()
            .chain(self.providers.values());
        providers.find(|provider| provider.vendor == Some(vendor) && !provider.lacks_its_key())
    }

    /// The local server that `name` is evidently meant for: one that has a model with that id, or
    /// whose models have Ollama's form `name:tag`, as this one does.
    fn local_provider_of(&self, name: &str) -> Option<&Arc<Provider>> {
        // OpenAI's fine-tunes have several colons, and Bedrock's ids end in `:0`.
        let is_tagged = |id: &str| {
            !id.contains('/')
                && id
                    .split_once(':')
                    .is_some_and(|(_, tag)| !tag.contains(':') && tag.contains(char::is_alphabetic))
        };
        let mut local = self.models.values().filter(|model| model.is_local());
        let same = local.clone().find(|model| model.id == name);
        let alike = same.or_else(|| local.find(|model| is_tagged(name) && is_tagged(&model.id)))?;
        Some(&alike.provider)
    }
}
