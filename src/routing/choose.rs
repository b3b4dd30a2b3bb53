//! Turns the model name in a request into the ordered list of models that may serve it.
//!
//! [`choose`] resolves the name within the `scope` of the client's key, and follows the route's
//! `path` through rules and splits to a list. It then applies the fallback headers, the client's
//! ChatGPT plan and `standin use`, removes every model that the request's [`Clearance`] does not
//! permit, and puts the fallbacks in `order`. Health plays no part here.

mod order;
mod path;
mod scope;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, cell::OnceCell, collections::HashSet, sync::Arc};

use http::{HeaderMap, HeaderName};
use tokio::time::Instant;

pub use self::scope::permitted_names;
use self::{
    path::{RoutePath, baseline_model},
    scope::{Resolved, Scope},
};
use super::{
    RouteOptions,
    headers::{FALLBACK_MODEL, FALLBACK_STRATEGY, STREAM_BUFFER},
    membership::not_permitted,
    preferable,
    rules::{Facts, Tiers},
};
use crate::{
    config::{Clearance, Config, Credential, Model, Name, Route, Vendor},
    protocol::{ApiError, Endpoint, Request},
};

const MAX_NAMED_FALLBACKS: usize = 16;

/// Everything about a request that [`choose`] may look at.
pub struct RouteQuery<'a> {
    pub request: &'a Request,
    pub headers: &'a HeaderMap,
    pub client: &'a str,
    pub clearance: &'a Clearance,
    /// A route to take whatever the request says, because a budget is spent.
    pub imposed: Option<&'a Name>,
    /// A route or a model to put before all others.
    pub preferred: Option<&'a str>,
    /// The client's ChatGPT plan is to be asked before the config's models.
    pub tries_its_plan: bool,
    pub now: Instant,
}

/// The models chosen for a request, and why.
#[derive(Clone, Debug)]
pub struct Choice {
    /// The route that listed the models.
    pub route: Name,
    /// The split that led to `route`, if any.
    pub split: Option<Name>,
    /// The routing decision in words, for the user.
    pub reason: String,
    /// The models in order of preference. Never empty.
    pub models: Vec<Arc<Model>>,
    /// The model that the request would go to without rules, splits or budgets.
    pub baseline: Arc<Model>,
    pub options: RouteOptions,
    /// The route was imposed because a budget is spent, so budget limits do not apply.
    pub is_over_budget: bool,
    pub clearance: Clearance,
    /// The models that were left out because the clearance does not cover them.
    pub withheld: Vec<Name>,
}

impl Choice {
    /// The route's name in the ledger. An arm of a split is `split/route`, to set it apart from
    /// other traffic on the same route.
    pub fn label(&self) -> Name {
        self.split.as_ref().map_or_else(
            || self.route.clone(),
            |split| format!("{split}/{}", self.route).into(),
        )
    }

    /// A choice of one model, with no fallback and the default options.
    pub fn only(model: Arc<Model>, reason: &str) -> Self {
        let route = model.name.clone();
        let options = RouteOptions::default();
        Self {
            route,
            split: None,
            reason: reason.into(),
            models: vec![model.clone()],
            baseline: model,
            options,
            is_over_budget: false,
            clearance: Clearance::default(),
            withheld: Vec::new(),
        }
    }
}

/// Lists the models for a request. Fails with a 403 if the client's key may not use what the request
/// names, or if no model may see the request.
pub fn choose(config: &Config, query: &RouteQuery, tiers: &Tiers) -> Result<Choice, ApiError> {
    let scope = Scope {
        config,
        clearance: query.clearance,
    };
    let chooser = Chooser {
        config,
        scope,
        query,
        tiers,
        facts: OnceCell::new(),
    };
    scope.check_the_fields(query.request)?;
    let resolved = scope.resolve(&query.request.model, chooser.embeds())?;
    let mut choice = chooser.list(resolved);
    let names_a_local_model = choice.clearance.stays_local;
    chooser.set_the_fallbacks(&mut choice)?;
    chooser.apply_the_login(&mut choice)?;
    chooser.put_the_preference_first(&mut choice, names_a_local_model);
    chooser.keep_what_is_permitted(&mut choice)?;
    if let [_, fallbacks @ ..] = &mut choice.models[..] {
        order::unfit_last(fallbacks, query.request);
    }
    choice.options.buffer |= chooser
        .header(STREAM_BUFFER)
        .is_some_and(|value| value == "1" || value.eq_ignore_ascii_case("true"));
    Ok(choice)
}

/// The steps of [`choose`], with what they all need.
struct Chooser<'a> {
    config: &'a Config,
    scope: Scope<'a>,
    query: &'a RouteQuery<'a>,
    tiers: &'a Tiers,
    facts: OnceCell<Facts<'a>>,
}

impl Chooser<'_> {
    /// The models that the config lists for the resolved name, or for the route that a spent budget
    /// imposes.
    fn list(&self, resolved: Resolved) -> Choice {
        let Self { config, query, .. } = self;
        let baseline = (resolved.model.clone()).or_else(|| baseline_model(config, resolved.route?));
        let clearance = Clearance {
            stays_local: resolved.model.as_deref().is_some_and(is_named_as_local),
            ..query.clearance.clone()
        };
        let imposed = query.imposed.and_then(|name| config.routes.get(name));
        let start = imposed.map_or(resolved, |route| Resolved::route(route, "over budget"));
        let mut path = start
            .route
            .map(|route| self.follow(route))
            .unwrap_or_default();
        if let (Some(named), Some(lead)) = (&start.model, path.models.first())
            && lead.name != named.name
        {
            order::likest_first(&mut path.models, named);
        }
        let models: Vec<_> = start.model.into_iter().chain(path.models).collect();
        let first_name = models.first().map(|model| model.name.clone());
        Choice {
            route: path.route.or(first_name).unwrap_or_default(),
            split: path.split,
            reason: [start.reason, &path.steps].concat(),
            baseline: baseline.unwrap_or_else(|| self.first_of(&models)),
            models,
            options: path.options,
            is_over_budget: imposed.is_some(),
            clearance,
            withheld: Vec::new(),
        }
    }

    /// Applies `X-Fallback-Model` and `X-Fallback-Strategy`. For embeddings, the fallbacks are all
    /// the models whose vectors are the same as the first's, and no others.
    fn set_the_fallbacks(&self, choice: &mut Choice) -> Result<(), ApiError> {
        let models = &mut choice.models;
        let first = self.first_of(models);
        if let Some(named) = self
            .header(FALLBACK_MODEL)
            .filter(|_| !choice.is_over_budget)
        {
            models.truncate(1);
            let names = named
                .split(',')
                .map(str::trim)
                .filter(|name| !name.is_empty());
            for name in names.take(MAX_NAMED_FALLBACKS) {
                models.push(self.scope.fallback(name, &first)?);
            }
            // The client has named these itself, so it allows them.
            choice.clearance.stays_local &= models.iter().all(|model| model.is_local());
        }
        if self.embeds() {
            let configured = self.config.models.values();
            models.extend(
                configured
                    .filter(|model| self.scope.permits(model))
                    .cloned(),
            );
            models.retain(|model| model.shares_embedding_space(&first));
        }
        if let (Some(strategy), [_, fallbacks @ ..]) =
            (self.header(FALLBACK_STRATEGY), &mut models[..])
            && strategy.eq_ignore_ascii_case("cost-optimized")
        {
            order::cheapest_first(fallbacks);
        }
        Ok(())
    }

    /// Puts the client's ChatGPT plan first if it is to be tried, and removes the models that need a
    /// login which the client lacks.
    fn apply_the_login(&self, choice: &mut Choice) -> Result<(), ApiError> {
        let name = &self.query.request.model;
        let is_openais = Vendor::maker_of(name).is_some_and(|maker| maker.name == "openai");
        let is_on_the_plan =
            |model: &Arc<Model>| model.provider.credential == Credential::ClientLogin;
        if self.query.tries_its_plan
            && is_openais
            && !choice.models.iter().any(is_on_the_plan)
            && self.may_add_to(choice)
        {
            choice
                .models
                .insert(0, Arc::new(self.config.on_the_plan(name)));
        }
        choice
            .models
            .retain(|model| choice.clearance.can_sign_in_to(model));
        if choice.models.is_empty() {
            return Err(not_permitted(format!(
                "Only a client that is signed in to ChatGPT can use {}.",
                choice.route
            )));
        }
        Ok(())
    }

    /// Puts the route or model of `standin use` before all others.
    fn put_the_preference_first(&self, choice: &mut Choice, names_a_local_model: bool) {
        let Some(preferred) = self.query.preferred.filter(|_| self.may_add_to(choice)) else {
            return;
        };
        let mut ahead = match self.config.routes.get(preferred) {
            Some(route) => self.follow(route).models,
            None => preferable(self.config, preferred).unwrap_or_default(),
        };
        ahead.retain(|model| {
            self.scope.permits(model) && (!names_a_local_model || model.is_local())
        });
        if !ahead.is_empty() {
            choice.reason += &format!("; {preferred} is put first by `standin use`");
            choice.models.splice(..0, ahead);
        }
    }

    /// Removes duplicates, and the models that may not see the request. If that would leave none,
    /// the project's own route is tried.
    fn keep_what_is_permitted(&self, choice: &mut Choice) -> Result<(), ApiError> {
        let is_cleared = |model: &Arc<Model>| choice.clearance.check(model, self.config).is_some();
        if let Some(route) = self.scope.projects_route()
            && self.may_add_to(choice)
            && !choice.models.iter().any(is_cleared)
        {
            choice.models.extend(self.follow(route).models);
        }
        let mut seen = HashSet::new();
        choice
            .models
            .retain(|model| seen.insert(model.name.clone()));
        let withheld = choice.models.extract_if(.., |model| !is_cleared(model));
        choice.withheld = withheld.map(|model| model.name.clone()).collect();
        if choice.withheld.is_empty() {
            return Ok(());
        }
        let names = choice.withheld.join(", ");
        let words = format!("{names}: not permitted {}", choice.clearance.words());
        if choice.models.is_empty() {
            return Err(not_permitted(format!(
                "No model may see this request. {words}."
            )));
        }
        choice.reason += &format!("; {words}");
        Ok(())
    }

    /// Whether models from elsewhere may join the list. A spent budget allows only its own route,
    /// and another model's embeddings would be useless.
    fn may_add_to(&self, choice: &Choice) -> bool {
        !choice.is_over_budget && !self.embeds()
    }

    fn embeds(&self) -> bool {
        self.query.request.endpoint == Endpoint::Embeddings
    }

    fn first_of(&self, models: &[Arc<Model>]) -> Arc<Model> {
        models.first().unwrap_or(&self.config.primary).clone()
    }

    fn follow(&self, route: &Route) -> RoutePath {
        let Self { config, query, .. } = self;
        let gather = || Facts::new(config, query.request, query.headers, query.client);
        let facts = || self.facts.get_or_init(gather);
        RoutePath::follow(config, route, facts, self.tiers, query.now)
    }

    fn header(&self, name: HeaderName) -> Option<Cow<'_, str>> {
        let value = self.query.headers.get(name)?;
        Some(String::from_utf8_lossy(value.as_bytes()))
    }
}

/// Whether asking for `model` by name shows that the client wants to stay local. A hosted vendor's
/// name does not, though it is tried at a local primary when no other provider has it.
fn is_named_as_local(model: &Model) -> bool {
    model.is_local() && (!model.is_unlisted() || Vendor::maker_of(&model.name).is_none())
}
