//! A request with all that was decided about it before the first call: who sent it, its models, and
//! the settings that apply. Every attempt reads the same job.

use std::sync::Arc;

use crate::{
    config::{Clearance, ClientSettings, Config, Model, Name, Origin, Retry},
    engine::HardBudget,
    fingerprint::Fingerprint,
    outcome::{Purpose, Record},
    protocol::{Endpoint, Request, Usage},
    routing::{Choice, Thread},
    upstream::{Context, Forwarded, Login, Standing, Translations},
};

/// Who sent a request.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    /// The caller's name in the log and the ledger.
    pub label: Name,
    /// The entry under `[clients]` whose key it showed.
    pub account: Option<Name>,
    pub is_admin: bool,
    /// The id of the `standin run` that started the caller.
    pub run: Option<Name>,
    pub login: Option<Login>,
}

impl Caller {
    pub fn settings<'a>(&self, config: &'a Config) -> Option<&'a ClientSettings> {
        config.settings.clients.get(self.account.as_ref()?)
    }

    /// The limits that the caller's key sets.
    pub fn clearance(&self, config: &Config) -> Clearance {
        Clearance {
            routes: self
                .settings(config)
                .and_then(|client| client.routes.clone()),
            has_a_login: self.login.is_some(),
            ..Clearance::default()
        }
    }

    /// The budgets with a limit that bind this caller: everyone's, and its own.
    pub fn hard_budgets<'a>(&'a self, config: &'a Config) -> Vec<HardBudget<'a>> {
        let everyones = HardBudget {
            account: None,
            budget: &config.settings.budget,
        };
        let own = self.settings(config).map(|client| HardBudget {
            account: self.account.as_ref(),
            budget: &client.budget,
        });
        let all = [everyones].into_iter().chain(own);
        all.filter(|hard| hard.budget.is_hard()).collect()
    }
}

pub struct Job {
    /// The settings when the request arrived, which a reload does not change.
    pub config: Arc<Config>,
    pub request: Request,
    /// The request as the client sent it, if it names a stored answer that `request` spells out.
    pub shorthand: Option<Request>,
    pub forwarded: Forwarded,
    pub choice: Choice,
    pub caller: Caller,
    pub retry: Retry,
    /// The cache wants the whole answer as one body.
    pub keeps_a_copy: bool,
    /// The first choice is taken to be down, so the job's one model is treated as a fallback.
    pub is_a_drill: bool,
    pub thread: Thread,
    pub translations: Translations,
}

impl Job {
    pub fn new(config: Arc<Config>, request: Request, choice: Choice, caller: Caller) -> Self {
        Self {
            retry: config.settings.retry,
            forwarded: Forwarded::default(),
            keeps_a_copy: false,
            is_a_drill: false,
            shorthand: None,
            translations: Translations::default(),
            thread: Thread::new(None, caller.label.clone()),
            config,
            request,
            choice,
            caller,
        }
    }

    /// Computes the token count and turn id early, so that this never happens under the router's
    /// lock.
    pub fn read_ahead(&self) {
        self.request.prompt_tokens();
        self.thread.user_turn(&self.request);
    }

    pub fn first_choice(&self) -> &Arc<Model> {
        self.choice.models.first().unwrap_or(&self.config.primary)
    }

    /// Whether `model` is the one that the client would have called without standin. A model at a
    /// guessed provider is not, if there are others to ask.
    pub(super) fn is_first_choice(&self, model: &Model) -> bool {
        self.is_asked_for(model) && (model.origin != Origin::Guess || self.choice.models.len() == 1)
    }

    /// Whether the client asked for `model`, even if its provider is only a guess.
    pub(super) fn is_asked_for(&self, model: &Model) -> bool {
        !self.is_a_drill && self.first_choice().name == model.name
    }

    pub(super) fn standing(&self, model: &Model) -> Standing {
        if self.is_asked_for(model) {
            Standing::FirstChoice
        } else {
            Standing::Fallback
        }
    }

    /// Whether the request is under a hard limit, which rules out models that have no price.
    pub fn is_budgeted(&self) -> bool {
        !self.caller.hard_budgets(&self.config).is_empty()
    }

    /// What a call to `model` may cost if its answer is long, and no cache holds its prompt.
    pub(super) fn likely_cost(&self, model: &Model) -> Option<f64> {
        const LONG_ANSWER_TOKENS: u64 = 4096;
        let request = &self.request;
        let cap = request.dialect().output_cap(&request.body);
        let output = match request.endpoint {
            Endpoint::Embeddings | Endpoint::CountTokens => 0,
            Endpoint::Chat | Endpoint::Compact => cap.unwrap_or(u64::MAX).min(LONG_ANSWER_TOKENS),
        };
        let usage = Usage {
            input: request.prompt_tokens(),
            output,
            ..Usage::default()
        };
        Some(model.tariff()?.of(&usage))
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
            quirks: model.quirks,
            now: jiff::Timestamp::now(),
        }
    }

    /// Whether this request's outcome counts towards the health of `model`. That a chat model
    /// cannot count tokens or make vectors says nothing about its health.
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
            project: self.choice.clearance.project_label(),
            reason: self.choice.reason.as_str().into(),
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
