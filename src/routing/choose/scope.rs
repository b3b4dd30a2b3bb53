//! Resolves the names in a request, among the routes and models that the client's key may use.

use std::sync::Arc;

use http::StatusCode;

use crate::{
    config::{Clearance, Config, Model, Name, Origin, Route, UnknownModels},
    protocol::{ApiError, Request},
};

/// Body fields with which a request can make a gateway pick another model. A restricted key may
/// send only `model`. They are matched case-insensitively, as some servers read them so.
const PICKS_A_MODEL: [&str; 4] = ["model", "models", "fallbacks", "preset"];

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
pub struct Scope<'a> {
    pub config: &'a Config,
    pub clearance: &'a Clearance,
}

/// What the name in a request stands for.
pub struct Resolved<'a> {
    /// The model to ask first, if the name is a model's.
    pub model: Option<Arc<Model>>,
    /// The route that lists the other models.
    pub route: Option<&'a Arc<Route>>,
    pub reason: &'static str,
}

impl<'a> Resolved<'a> {
    pub fn route(route: &'a Arc<Route>, reason: &'static str) -> Self {
        Self {
            model: None,
            route: Some(route),
            reason,
        }
    }
}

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
    pub fn permits(self, model: &Model) -> bool {
        self.clearance.is_on_the_keys_routes(model, self.config)
    }

    /// The projects' own route, if the key may use it.
    pub fn projects_route(self) -> Option<&'a Arc<Route>> {
        let name = self.clearance.own_route(self.config)?;
        self.routes().find(|route| route.name == *name)
    }

    /// Refuses a restricted key's request if a field of its body could pick a model behind our back.
    pub fn check_the_fields(self, request: &Request) -> Result<(), ApiError> {
        if self.clearance.routes.is_none() {
            return Ok(());
        }
        let picks_a_model = |field: &&str| {
            let mut names = PICKS_A_MODEL.iter();
            *field != "model" && names.any(|name| field.eq_ignore_ascii_case(name))
        };
        let mut fields = request.body.fields().map(|(field, _)| field);
        fields
            .find(picks_a_model)
            .map_or(Ok(()), |field| Err(forbidden(field)))
    }

    /// Looks `name` up as a route, then as a model, then in the routes' patterns. Any other name
    /// gets the default route, perhaps after being tried as an unlisted model.
    pub fn resolve(self, name: &str, embeds: bool) -> Result<Resolved<'a>, ApiError> {
        let config = self.config;
        if let Some(route) = self
            .projects_route()
            .filter(|_| name == config.default_route.name)
        {
            return Ok(Resolved::route(route, "the project's route"));
        }
        if let Some(route) = self.routes().find(|route| *route.name == *name) {
            return Ok(Resolved::route(route, "named route"));
        }
        if let Some(model) = config.models.get(name).filter(|model| self.permits(model)) {
            let lists_it = |route: &&Arc<Route>| route.settings.models.contains(&model.name);
            let route = self
                .projects_route()
                .into_iter()
                .chain(self.routes())
                .find(lists_it);
            return Ok(Resolved {
                model: Some(model.clone()),
                route,
                reason: "named model",
            });
        }
        if config.routes.contains_key(name) || config.models.contains_key(name) {
            return Err(forbidden(name));
        }
        if let Some(route) = self.routes().find(|route| route.claims(name)) {
            return Ok(Resolved::route(route, "claimed by pattern"));
        }
        let default = self
            .routes()
            .find(|route| route.name == config.default_route.name)
            .or(self.routes().next());
        let default = self
            .projects_route()
            .or(default)
            .ok_or_else(|| forbidden(name))?;
        let asks = config.settings.unknown_models == UnknownModels::Ask;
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
                Ok(Resolved {
                    model: Some(Arc::new(model)),
                    route: Some(default),
                    reason,
                })
            }
            // Embeddings from a substitute model would look valid but be useless.
            (false, Some(_)) if embeds => Err(forbidden(name)),
            _ => Ok(Resolved::route(default, "default route")),
        }
    }

    /// Resolves a name from `X-Fallback-Model`. Only an unrestricted key may name a model that is
    /// not configured.
    pub fn fallback(self, name: &str, primary: &Model) -> Result<Arc<Model>, ApiError> {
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
