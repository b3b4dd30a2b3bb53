//! Loads and checks the configuration: text and variables in, a [`Config`] out.
//!
//! `source` finds the files, and `text` and `env` read them. `layers` merges defaults, file,
//! variables and flags into the [`Settings`] of `schema`. `check` resolves those into each
//! `provider`, `model` and `route`, with keys from `secret`, and `error` points at any mistake.
//! `vendor`, `catalogue` and `quirks` supply what the user need not write. `tariff`, `sizes` and
//! `unlisted` give prices, token limits, and models that only a client has named.
//! `project` finds a request's projects by the `spelling` of their folders, and `clearance` says
//! which models may then see it.

mod catalogue;
mod check;
mod clearance;
mod cloud;
mod env;
mod error;
mod layers;
mod model;
mod project;
mod provider;
mod quirks;
mod route;
mod schema;
mod secret;
mod sizes;
mod source;
mod spelling;
mod tariff;
#[cfg(test)]
pub mod tests;
mod text;
mod unlisted;
mod values;
mod vendor;

use std::{path::PathBuf, sync::Arc};

use indexmap::IndexMap;
use smol_str::SmolStr;

pub use self::{
    catalogue::{CATALOGUE_FILE, Catalogue, Likeness, Listing, ModelFacts, Tier, is_one_model},
    clearance::{Clearance, Cleared},
    cloud::{Cloud, vertex_base_url},
    env::Env,
    error::{ConfigError, nearest},
    layers::DEFAULT_KEY_ENV,
    model::{Model, Origin, runs_at_ollama_com},
    project::{Projects, fits_a_project_name},
    provider::{Credential, Provider, base_url},
    quirks::{LimitReset, Quirks},
    route::{Keywords, Route, Rule, Target},
    schema::*,
    secret::{Key, KeyFault, KeyProblem, hex, new_key, secrets_in_url, sha256_hex},
    sizes::Sizes,
    source::{Overrides, Sources},
    tariff::Tariff,
    text::{decode as decode_text, read as read_text},
    values::Span,
    vendor::{VENDORS, Vendor, VendorKind},
};

/// The name of a provider, model, route or client. Cheap to clone.
pub type Name = SmolStr;

/// The variable for the admin key, which the daemon accepts and the CLI presents.
pub const CLIENT_KEY_ENV: &str = "STANDIN_API_KEY";

/// Checked settings: every name resolves, and the routes have no cycle.
#[derive(Debug)]
pub struct Config {
    pub settings: Settings,
    pub data_dir: PathBuf,
    pub catalogue: Arc<Catalogue>,
    pub providers: IndexMap<Name, Arc<Provider>>,
    pub models: IndexMap<Name, Arc<Model>>,
    pub routes: IndexMap<Name, Arc<Route>>,
    /// The provider that takes a ChatGPT login: the configured one, or else ChatGPT itself.
    pub login_provider: Arc<Provider>,
    pub projects: Projects,
    /// Whether an outage of the first choice is announced on the desktop.
    pub shows_notices: bool,
    pub default_route: Arc<Route>,
    /// The first model of the default route.
    pub primary: Arc<Model>,
    /// Words that mark a task as hard, for routing rules.
    pub hard_keywords: Keywords,
    /// The key in [`CLIENT_KEY_ENV`].
    pub admin_key: Option<Key>,
    /// Set on reload if the daemon has required client keys, so that removing the last key does not
    /// open the daemon to everyone.
    pub stays_locked: bool,
    /// True if the config file is missing or has no settings.
    pub file_is_blank: bool,
    /// Where alerts go. A [`Key`], like `redis_url`, because the URL may hold a secret.
    pub webhook_url: Option<Key>,
    pub redis_url: Option<Key>,
    /// Keys that are missing or unusable. These do not fail the load, because commands that call no
    /// provider work without keys.
    pub key_problems: Vec<KeyProblem>,
}

impl Config {
    /// Fails if the daemon could not serve with these settings.
    pub fn ready_to_serve(self) -> Result<Self, ConfigError> {
        let config = self.with_keys()?;
        config.check_exposure(config.settings.listen)?;
        Ok(config)
    }

    /// Fails if a key is missing or unusable, unless that stops only some projects.
    pub fn with_keys(self) -> Result<Self, ConfigError> {
        let mut problems = self.key_problems.iter();
        let Some(KeyProblem { variable, fault }) =
            problems.find(|problem| !self.stops_only_projects(problem))
        else {
            return Ok(self);
        };

        Err(ConfigError::new(format!(
            "{variable} {}. Export the real value, or put it in the .env beside the config file.\n\
             `standin init` writes both files, and `standin demo` runs with no key.",
            fault.words()
        )))
    }

    /// Whether the key is that of a project's provider, and some other model can still serve.
    fn stops_only_projects(&self, problem: &KeyProblem) -> bool {
        let names = self
            .projects
            .by_name
            .values()
            .flat_map(|project| &project.providers);
        let mut providers = names.filter_map(|name| self.providers.get(name));
        providers.any(|provider| provider.settings.api_key_env.contains(&problem.variable))
            && self
                .models
                .values()
                .any(|model| !model.provider.lacks_its_key())
    }

    /// Fails if listening on `address` would let strangers spend the user's credit.
    pub fn check_exposure(&self, address: Listen) -> Result<(), ConfigError> {
        if address.0.ip().is_loopback() || self.requires_key() {
            return Ok(());
        }
        Err(ConfigError::new(format!(
            "listening on {address} lets other machines spend your credit, so it needs a client key: \
             set {CLIENT_KEY_ENV}, or add one with `standin key new NAME`"
        )))
    }

    /// Whether clients must present a key.
    pub fn requires_key(&self) -> bool {
        self.stays_locked || self.admin_key.is_some() || !self.settings.clients.is_empty()
    }

    /// The models that `route` can lead to, each once, depth first from its first rule or arm.
    pub fn reachable_models(&self, route: &Route) -> Vec<Arc<Model>> {
        let mut models = IndexMap::new();
        let mut seen = std::collections::HashSet::new();
        let mut pending = vec![route];
        while let Some(route) = pending.pop() {
            if let Target::Models(listed) = &route.target {
                models.extend(
                    listed
                        .iter()
                        .map(|model| (model.name.clone(), model.clone())),
                );
            }
            let next = route
                .target
                .next_routes()
                .into_iter()
                .rev()
                .filter(|name| seen.insert(*name));
            pending.extend(
                next.filter_map(|name| self.routes.get(name))
                    .map(Arc::as_ref),
            );
        }
        models.into_values().collect()
    }

    /// A message about the first route that a budget limit makes unusable. Under a limit, models
    /// with no price are skipped, so a route needs at least one priced model.
    pub fn unpriced_route(&self) -> Option<String> {
        let has_no_price = |route: &&Arc<Route>| {
            self.reachable_models(route)
                .iter()
                .all(|model| model.tariff().is_none())
        };
        let route = self
            .routes
            .values()
            .filter(|_| self.settings.budget.is_hard())
            .find(has_no_price)?;
        Some(format!(
            "route {} is refused under the budget limit, since none of its models has a `price`",
            route.name
        ))
    }

    /// Whether the settings or the id show that `model` is an embedding model.
    pub fn embeds(&self, model: &Model) -> bool {
        model.settings.embedding_space.is_some()
            || model.id.contains("embed")
            || self.settings.cache.embeddings_model.as_ref() == Some(&model.name)
    }

    /// Removes every provider secret from `text`. A key that equals a provider's name, such as
    /// "ollama", is a dummy and stays.
    pub fn redact(&self, text: &str) -> String {
        let keys = self
            .providers
            .values()
            .flat_map(|provider| &provider.keys)
            .map(Key::expose);
        let secrets = keys.chain(self.models.values().flat_map(|model| model.secrets()));
        secrets
            .filter(|secret| !self.providers.contains_key(*secret))
            .fold(text.to_owned(), secret::redact)
    }
}
