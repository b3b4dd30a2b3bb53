//! Turns the model name in a request into the ordered list of models that may serve it.
//!
//! [`choose`] resolves the name to a route or a model that the client's key may use, and follows
//! the route's rules and splits to a list. It then applies the fallback headers and `standin use`,
//! drops duplicates, and moves fallbacks that look unfit to the end. Health plays no part here.

use std::collections::HashSet;
use std::{cell::LazyCell, ops::Deref, sync::Arc, time::Duration};

use http::{HeaderMap, StatusCode};
use tokio::time::Instant;

use super::membership::not_permitted;
use super::{
    headers::{FALLBACK_MODEL, FALLBACK_STRATEGY, STREAM_BUFFER},
    preferable,
    rules::{Facts, Tiers},
    signals::has_image,
};
use crate::config::Credential;
use crate::config::{Clearance, Vendor};
use crate::{
    config::{AtLimit, CacheMode, Config, Model, Name, Origin, Route, RouteSettings, Target},
    protocol::{ApiError, Endpoint, Request},
};

const MAX_NAMED_FALLBACKS: usize = 16;
/// Body fields with which a request can make a gateway pick another model. A restricted key may
/// send only `model`. They are matched case-insensitively, as some servers read them so.
const PICKS_A_MODEL: [&str; 4] = ["model", "models", "fallbacks", "preset"];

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

/// A request's route settings, with defaults filled in. Where one route leads to another, the later
/// route's settings win.
#[derive(Clone, Debug)]
pub struct RouteOptions {
    pub buffer: bool,
    pub continuation: bool,
    pub unproven_seams: UnprovenSeams,
    pub stop_loops: bool,
    /// A fallback may get the conversation with old results or its images left out.
    pub shorten: bool,
    /// The next model is asked when Azure's content filter stops a call.
    pub pass_azure_filter: bool,
    pub hedge_after: Option<Duration>,
    pub continuation_message: Option<Arc<str>>,
    pub at_limit: AtLimit,
    pub cache: CacheMode,
}

/// What becomes of plain prose when no continuation can be proven.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnprovenSeams {
    /// Append a new reply after a visible mark, as a last resort.
    Mark,
    /// Join a reply that seems to go on, with no mark.
    Join,
    /// End the answer with an error.
    Refuse,
}

impl Default for RouteOptions {
    fn default() -> Self {
        Self {
            buffer: false,
            continuation: true,
            unproven_seams: UnprovenSeams::Mark,
            stop_loops: true,
            shorten: true,
            pass_azure_filter: false,
            hedge_after: None,
            continuation_message: None,
            at_limit: AtLimit::default(),
            cache: CacheMode::default(),
        }
    }
}

impl RouteOptions {
    /// These options, overridden by whatever `route` sets.
    fn refined_by(self, route: &RouteSettings) -> Self {
        Self {
            buffer: route.buffer.unwrap_or(self.buffer),
            continuation: route.continuation.unwrap_or(self.continuation),
            unproven_seams: match route.unproven_seams {
                Some(true) => UnprovenSeams::Join,
                Some(false) => UnprovenSeams::Refuse,
                None => self.unproven_seams,
            },
            hedge_after: route.hedge_after.map(|span| span.0).or(self.hedge_after),
            stop_loops: route.stop_loops.unwrap_or(self.stop_loops),
            shorten: route.shorten.unwrap_or(self.shorten),
            pass_azure_filter: route.pass_azure_filter.unwrap_or(self.pass_azure_filter),
            continuation_message: route
                .continuation_message
                .clone()
                .or(self.continuation_message),
            at_limit: route.at_limit.unwrap_or(self.at_limit),
            cache: route.cache.unwrap_or(self.cache),
        }
    }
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
    let picks = |field: &&str| {
        *field != "model"
            && PICKS_A_MODEL
                .iter()
                .any(|name| field.eq_ignore_ascii_case(name))
    };
    if let Some(field) = query.clearance.routes.as_ref().and_then(|_| {
        query
            .request
            .body
            .fields()
            .map(|(field, _)| field)
            .find(picks)
    }) {
        return Err(forbidden(field));
    }
    let embeds = query.request.endpoint == Endpoint::Embeddings;
    let (mut first, mut route, mut reason) = scope.resolve(&query.request.model, embeds)?;
    let baseline = first.clone().or_else(|| baseline_model(config, route?));
    let names_a_local_model = first.as_deref().is_some_and(is_named_as_local);
    let mut clearance = Clearance {
        stays_local: names_a_local_model,
        ..query.clearance.clone()
    };
    let imposed = query.imposed.and_then(|name| config.routes.get(name));
    if let Some(imposed) = imposed {
        first = None;
        route = Some(imposed);
        reason = "over budget".into();
    }

    let facts = LazyCell::new(|| Facts::new(config, query.request, query.headers, query.client));
    let follow = |route: &Route| RoutePath::follow(config, route, &facts, tiers, query.now);
    let RoutePath {
        route: name,
        split,
        steps,
        mut options,
        models: mut listed,
    } = route.map(|route| follow(route)).unwrap_or_default();
    reason += &steps;
    if let Some(named) = first
        .as_deref()
        .filter(|named| listed.first().is_some_and(|lead| lead.name != named.name))
    {
        listed.sort_by(|a, b| unlikeness(a, named).total_cmp(&unlikeness(b, named)));
    }
    let mut models: Vec<_> = first.into_iter().chain(listed).collect();
    let name = name
        .or(models.first().map(|model| model.name.clone()))
        .unwrap_or_default();
    let primary = models
        .first()
        .cloned()
        .unwrap_or_else(|| config.primary.clone());

    let header = |name| {
        query
            .headers
            .get(name)
            .map(|value| String::from_utf8_lossy(value.as_bytes()))
    };
    if let Some(named) = header(FALLBACK_MODEL).filter(|_| imposed.is_none()) {
        models.truncate(1);
        for name in named
            .split(',')
            .map(str::trim)
            .filter(|name| !name.is_empty())
            .take(MAX_NAMED_FALLBACKS)
        {
            models.push(scope.fallback(name, &primary)?);
        }
        // The client has named these itself, so it allows them.
        clearance.stays_local &= models.iter().all(|model| model.is_local());
    }
    if embeds {
        models.extend(
            config
                .models
                .values()
                .filter(|model| scope.permits(model))
                .cloned(),
        );
        models.retain(|model| model.shares_embedding_space(&primary));
    }
    if let (Some(strategy), [_, fallbacks @ ..]) = (header(FALLBACK_STRATEGY), &mut models[..])
        && strategy.eq_ignore_ascii_case("cost-optimized")
    {
        let price = |model: &Model| {
            model.tariff().map_or(f64::INFINITY, |tariff| {
                tariff.base.input.0 + tariff.base.output.0
            })
        };
        fallbacks.sort_by(|a, b| price(a).total_cmp(&price(b)));
    }
    let is_openais =
        Vendor::maker_of(&query.request.model).is_some_and(|maker| maker.name == "openai");
    let lists_the_plan = models
        .iter()
        .any(|model| model.provider.credential == Credential::ClientLogin);
    if query.tries_its_plan && is_openais && !lists_the_plan && !embeds && imposed.is_none() {
        models.insert(0, Arc::new(config.on_the_plan(&query.request.model)));
    }
    models.retain(|model| clearance.can_sign_in_to(model));
    if models.is_empty() {
        return Err(not_permitted(format!(
            "Only a client that is signed in to ChatGPT can use {name}."
        )));
    }
    if let Some(preferred) = query.preferred.filter(|_| imposed.is_none() && !embeds) {
        let mut ahead = match config.routes.get(preferred) {
            Some(route) => follow(route).models,
            None => preferable(config, preferred).unwrap_or_default(),
        };
        ahead.retain(|model| scope.permits(model) && (!names_a_local_model || model.is_local()));
        if !ahead.is_empty() {
            reason += &format!("; {preferred} is put first by `standin use`");
            models.splice(..0, ahead);
        }
    }
    let is_cleared = |model: &Arc<Model>| clearance.check(model, config).is_some();
    if let Some(route) = scope
        .projects_route()
        .filter(|_| !embeds && imposed.is_none() && !models.iter().any(is_cleared))
    {
        models.extend(follow(route).models);
    }
    let mut seen = HashSet::new();
    models.retain(|model| seen.insert(model.name.clone()));
    let withheld: Vec<_> = models
        .extract_if(.., |model| !is_cleared(model))
        .map(|model| model.name.clone())
        .collect();
    if !withheld.is_empty() {
        let words = format!(
            "{}: not permitted {}",
            withheld.join(", "),
            clearance.words()
        );
        if models.is_empty() {
            return Err(not_permitted(format!(
                "No model may see this request. {words}."
            )));
        }
        reason += &format!("; {words}");
    }
    if let [_, fallbacks @ ..] = &mut models[..] {
        // The catalogue may be wrong, so it only reorders fallbacks and never drops a model.
        fallbacks.sort_by_cached_key(|model| looks_unfit(model, query.request));
    }
    options.buffer |= header(STREAM_BUFFER)
        .is_some_and(|value| value == "1" || value.eq_ignore_ascii_case("true"));
    Ok(Choice {
        route: name,
        split,
        reason,
        models,
        baseline: baseline.unwrap_or(primary),
        clearance,
        withheld,
        options,
        is_over_budget: imposed.is_some(),
    })
}

/// Whether asking for `model` by name shows that the client wants to stay local. A hosted vendor's
/// name does not, though it is tried at a local primary when no other provider has it.
fn is_named_as_local(model: &Model) -> bool {
    model.is_local() && (!model.is_unlisted() || Vendor::maker_of(&model.name).is_none())
}

/// The path from a route, through its rules and splits, to a list of models.
#[derive(Default)]
struct RoutePath {
    route: Option<Name>,
    split: Option<Name>,
    /// Each choice on the way, in words.
    steps: String,
    options: RouteOptions,
    models: Vec<Arc<Model>>,
}

impl RoutePath {
    fn follow<'a>(
        config: &Config,
        start: &Route,
        facts: &impl Deref<Target = Facts<'a>>,
        tiers: &Tiers,
        now: Instant,
    ) -> Self {
        let mut path = Self::default();
        let mut route = Some(start);
        while let Some(current) = route {
            let name = path.route.insert(current.name.clone());
            path.options = path.options.refined_by(&current.settings);
            let next = match &current.target {
                Target::Models(listed) => {
                    path.models.clone_from(listed);
                    None
                }
                Target::Rules { rules, otherwise } => {
                    Some(facts.by_rules(name, rules, otherwise, tiers, now))
                }
                Target::Split(arms) => facts.by_split(path.split.insert(name.clone()), arms),
            };
            route = next.and_then(|(next, why)| {
                path.steps += &format!("; {name} -> {next} ({why})");
                config.routes.get(next).map(Arc::as_ref)
            });
        }
        path
    }
}

/// Whether the catalogue says that `model` cannot take the request.
fn looks_unfit(model: &Model, request: &Request) -> bool {
    let lacks_vision = model
        .entry()
        .is_some_and(|entry| entry.images == Some(false));
    model
        .context_window()
        .is_some_and(|window| request.is_well_over(window.get()))
        || lacks_vision && request.prompt().any(|json| has_image(json))
}

/// How poor a stand-in `model` is for the one that a client named: the same model elsewhere is best,
/// and then the nearest in price. If the named one has no price, all others are alike.
fn unlikeness(model: &Model, named: &Model) -> f64 {
    let price = |model: &Model| {
        model
            .tariff()
            .map(|tariff| tariff.base.input.0 + tariff.base.output.0)
    };
    match (price(model), price(named)) {
        _ if model.is_the_same_as(named) => -1.0,
        (Some(own), Some(wanted)) if own > 0.0 && wanted > 0.0 => {
            let distance = (own / wanted).ln();
            // A cheap call should stay cheap, so a dearer model counts as somewhat further away.
            if distance > 0.0 {
                distance * 1.25
            } else {
                -distance
            }
        }
        _ => f64::INFINITY,
    }
}

/// The model that a route would use if it saved no money: the first model of its first rule, or of
/// the arm with the highest output price.
fn baseline_model(config: &Config, route: &Route) -> Option<Arc<Model>> {
    let first_of = |name: &Name| baseline_model(config, config.routes.get(name)?);
    let price = |model: &Model| model.tariff().map_or(0.0, |tariff| tariff.base.output.0);
    match &route.target {
        Target::Models(models) => models.first().cloned(),
        Target::Rules { rules, otherwise } => {
            first_of(rules.first().map_or(otherwise, |rule| &rule.when.route))
        }
        Target::Split(arms) => arms
            .iter()
            .filter_map(|(arm, _)| first_of(arm))
            .max_by(|a, b| price(a).total_cmp(&price(b))),
    }
}

/// The routes and models that a client may name.
pub fn permitted_names<'a>(config: &'a Config, clearance: &'a Clearance) -> Vec<&'a Name> {
    let scope = Scope { config, clearance };
    let models = config
        .models
        .values()
        .filter(|model| scope.permits(model) && !config.routes.contains_key(&model.name));
    scope
        .routes()
        .map(|route| &route.name)
        .chain(models.map(|model| &model.name))
        .collect()
}

/// The configuration as one client's key may see it.
#[derive(Clone, Copy)]
struct Scope<'a> {
    config: &'a Config,
    clearance: &'a Clearance,
}

/// The model to ask first, the route that lists the other models, and the reason in words.
type Start<'a> = (Option<Arc<Model>>, Option<&'a Arc<Route>>, String);

impl<'a> Scope<'a> {
    fn routes(self) -> impl Iterator<Item = &'a Arc<Route>> {
        self.config.routes.values().filter(move |route| {
            self.clearance
                .routes
                .as_ref()
                .is_none_or(|names| names.contains(&route.name))
        })
    }

    /// Whether any route that the key may use can lead to `model`.
    fn permits(self, model: &Model) -> bool {
        self.clearance.is_on_the_keys_routes(model, self.config)
    }

    /// The projects' own route, if the key may use it.
    fn projects_route(self) -> Option<&'a Arc<Route>> {
        let name = self.clearance.own_route(self.config)?;
        self.routes().find(|route| route.name == *name)
    }

    /// Looks `name` up as a route, then as a model, then in the routes' patterns. Any other name
    /// gets the default route, perhaps after being tried as an unlisted model.
    fn resolve(self, name: &str, embeds: bool) -> Result<Start<'a>, ApiError> {
        let config = self.config;
        if let Some(route) = self
            .projects_route()
            .filter(|_| name == config.default_route.name)
        {
            return Ok((None, Some(route), "the project's route".into()));
        }
        if let Some(route) = self.routes().find(|route| *route.name == *name) {
            return Ok((None, Some(route), "named route".into()));
        }
        if let Some(model) = config.models.get(name).filter(|model| self.permits(model)) {
            let lists_it = |route: &&Arc<Route>| route.settings.models.contains(&model.name);
            let route = self
                .projects_route()
                .into_iter()
                .chain(self.routes())
                .find(lists_it);
            return Ok((Some(model.clone()), route, "named model".into()));
        }
        if config.routes.contains_key(name) || config.models.contains_key(name) {
            return Err(forbidden(name));
        }
        if let Some(route) = self.routes().find(|route| route.claims(name)) {
            return Ok((None, Some(route), "claimed by pattern".into()));
        }
        let default = self
            .routes()
            .find(|route| route.name == config.default_route.name)
            .or(self.routes().next());
        let default = self
            .projects_route()
            .or(default)
            .ok_or_else(|| forbidden(name))?;
        let asks = config.settings.unknown_models == crate::config::UnknownModels::Ask;
        match (name.is_empty(), &self.clearance.routes) {
            (false, None) if asks || embeds => {
                let usual = config.reachable_models(default);
                let beside = usual
                    .iter()
                    .find(|model| self.clearance.check(model, config).is_some());
                let model = config.unlisted(name, beside.unwrap_or(&config.primary));
                let reason = match model.origin {
                    Origin::OwnVendor => "name sent to its own vendor",
                    _ => "name not configured",
                };
                Ok((Some(Arc::new(model)), Some(default), reason.into()))
            }
            // Embeddings from a substitute model would look valid but be useless.
            (false, Some(_)) if embeds => Err(forbidden(name)),
            _ => Ok((None, Some(default), "default route".into())),
        }
    }

    /// Resolves a name from `X-Fallback-Model`. Only an unrestricted key may name a model that is
    /// not configured.
    fn fallback(self, name: &str, primary: &Model) -> Result<Arc<Model>, ApiError> {
        match self.config.models.get(name) {
            Some(model) if self.permits(model) => Ok(model.clone()),
            None if self.clearance.routes.is_none() => Ok(Arc::new(
                self.config
                    .unlisted(&name[..name.floor_char_boundary(256)], primary),
            )),
            _ => Err(forbidden(name)),
        }
    }
}

fn forbidden(name: &str) -> ApiError {
    let message = format!("This key may not use {name:?}. GET /v1/models lists what it may.");
    ApiError::new(StatusCode::FORBIDDEN, "model_not_permitted", message)
}

#[cfg(test)]
mod tests;
