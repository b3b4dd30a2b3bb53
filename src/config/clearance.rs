//! Where one request may be sent: the one rule behind the promise that code goes only where allowed.
//!
//! Routing uses a [`Clearance`] to leave models out, but nothing rests on that. A call can be made
//! only to a [`Cleared`] model, and only [`Clearance::check`] makes one.

use std::ops::Deref;

use super::{Config, Credential, Model, Name};

/// The limits on a request. The default has none.
#[derive(Clone, Debug, Default)]
pub struct Clearance {
    /// The projects that the request belongs to. A provider must be allowed by all of them.
    pub projects: Vec<Name>,
    /// The routes of the client's key, if it may not use all.
    pub routes: Option<Vec<Name>>,
    /// The client asked for a local model by name.
    pub stays_local: bool,
    /// The client has brought a ChatGPT login.
    pub has_a_login: bool,
}

/// A model that may see the request.
#[derive(Clone, Copy)]
pub struct Cleared<'a>(&'a Model);

impl Deref for Cleared<'_> {
    type Target = Model;

    fn deref(&self) -> &Model {
        self.0
    }
}

impl Clearance {
    pub fn check<'a>(&self, model: &'a Model, config: &Config) -> Option<Cleared<'a>> {
        let allows = |name: &Name| {
            let project = config.projects.by_name.get(name);
            project.is_some_and(|project| project.providers.contains(&model.provider.name))
        };
        let is_permitted = self.projects.iter().all(allows)
            && self.is_on_the_keys_routes(model, config)
            && (!self.stays_local || model.is_local())
            && self.can_sign_in_to(model);
        is_permitted.then_some(Cleared(model))
    }

    /// False for a model that takes the client's login, if the client has brought none.
    pub fn can_sign_in_to(&self, model: &Model) -> bool {
        self.has_a_login || model.provider.credential != Credential::ClientLogin
    }

    /// Whether any route that the client's key may use can lead to `model`.
    pub fn is_on_the_keys_routes(&self, model: &Model, config: &Config) -> bool {
        self.routes.as_ref().is_none_or(|names| {
            let routes = names.iter().filter_map(|name| config.routes.get(name));
            let mut models = routes.flat_map(|route| config.reachable_models(route));
            models.any(|listed| listed.fingerprint == model.fingerprint)
        })
    }

    /// The route that the projects put in the place of the default route.
    pub fn own_route<'a>(&self, config: &'a Config) -> Option<&'a Name> {
        self.projects
            .iter()
            .find_map(|name| config.projects.by_name.get(name)?.route.as_ref())
    }

    /// The projects as the ledger names them, such as "work+secret". Empty if there are none.
    pub fn project_label(&self) -> Name {
        self.projects.join("+").into()
    }

    /// What limits the request, in words that follow "not permitted".
    pub fn words(&self) -> String {
        let limits = [
            (!self.projects.is_empty())
                .then(|| format!("for the project {}", self.projects.join(" and "))),
            self.routes.as_ref().map(|_| "for this key".into()),
            self.stays_local.then(|| "behind a local model".into()),
        ];
        limits
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" or ")
    }
}
