//! A request with all that was decided about it before the first call.

use std::sync::Arc;

use crate::{
    config::{Budget, ClientSettings, Config, Endpoint, Fingerprint, Model, Name, Origin, Retry},
    outcome::{Purpose, Record},
    protocol::Request,
    routing::{Choice, Thread},
    upstream::{Context, Forwarded, Translations},
};

/// Who sent a request.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    /// For the log and the ledger.
    pub label: Name,
    /// The entry under `[clients]` whose key it showed.
    pub account: Option<Name>,
    pub is_admin: bool,
}

impl Caller {
    pub fn settings<'a>(&self, config: &'a Config) -> Option<&'a ClientSettings> {
        config.settings.clients.get(self.account.as_ref()?)
    }
}

pub struct Job {
    /// The settings when it arrived, which a reload does not change.
    pub config: Arc<Config>,
    pub request: Request,
    pub forwarded: Forwarded,
    pub choice: Choice,
    pub caller: Caller,
    pub retry: Retry,
    pub keeps_a_copy: bool,
    pub thread: Thread,
    pub translations: Translations,
}

impl Job {
    pub fn new(config: Arc<Config>, request: Request, choice: Choice, caller: Caller) -> Self {
        Self {
            retry: config.settings.retry,
            forwarded: Forwarded::default(),
            keeps_a_copy: false,
            translations: Translations::default(),
            thread: Thread::new(None, caller.label.clone()),
            config,
            request,
            choice,
            caller,
        }
    }

    pub fn first_choice(&self) -> &Arc<Model> {
        self.choice.models.first().unwrap_or(&self.config.primary)
    }

    /// An objection by a provider that was only guessed is not held against the request.
    pub(super) fn is_first_choice(&self, model: &Model) -> bool {
        self.first_choice().name == model.name
            && (model.origin != Origin::Guess || self.choice.models.len() == 1)
    }

    /// Under a hard limit, which cannot count a model that has no price.
    pub fn is_budgeted(&self) -> bool {
        let own = self
            .caller
            .settings(&self.config)
            .map(|client| &client.budget);
        own.into_iter()
            .chain([&self.config.settings.budget])
            .any(Budget::is_hard)
    }

    pub(super) fn kind_of_call(&self, model: &Model) -> Fingerprint {
        self.forwarded.kind_of_call(model, self.request.endpoint)
    }

    /// What is needed to read a reply of `model` that comes now.
    pub(super) fn context(&self, model: &Model) -> Context<'_> {
        Context {
            config: &self.config,
            request: &self.request,
            protocol: model.protocol,
            now: jiff::Timestamp::now(),
        }
    }

    /// That a chat model cannot count tokens or make vectors says nothing about its health.
    pub(super) fn reflects_on(&self, model: &Model) -> bool {
        let serves_chat = || {
            let models = self.config.reachable_models(&self.config.default_route);
            models.iter().any(|listed| listed.name == model.name)
        };
        match self.request.endpoint {
            Endpoint::Chat => true,
            Endpoint::CountTokens | Endpoint::Compact => false,
            Endpoint::Embeddings => self.config.embeds(model) || !serves_chat(),
        }
    }

    pub(super) fn open_record(&self, purpose: Purpose) -> Record {
        Record {
            account: self.caller.account.clone(),
            route: self.choice.label(),
            reason: self.choice.reason.clone(),
            first_choice: self.first_choice().name.clone(),
            model: self.first_choice().name.clone(),
            conversation: match (purpose, self.request.endpoint) {
                (Purpose::Client, Endpoint::Chat | Endpoint::Compact) => {
                    self.thread.name(&self.request)
                }
                _ => Name::default(),
            },
            ..Record::begin(purpose, self.caller.label.clone())
        }
    }
}
