//! Builds the chains of `/health`.
//!
//! A *chain* is the models that a route or a model's name leads to, in the order tried, with those
//! of `standin use` first. Its *serving* model is the one that has lately stood in for the first,
//! or else the first that is not resting.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;

use super::health::Chain;
use crate::{
    config::{Config, Model, Name, Target},
    engine::Router,
    routing::{HealthState, ModelReport},
};

pub struct Chains<'a> {
    pub config: &'a Config,
    pub router: &'a Router,
    pub reports: &'a IndexMap<Name, ModelReport>,
    /// The models that `standin use` has put first.
    pub preferred: &'a [Arc<Model>],
    /// The only models that may serve, because the budget is spent.
    pub imposed: Option<Vec<Arc<Model>>>,
}

impl Chains<'_> {
    /// The chains of the `named` models, which are not in the config, and then those of the routes,
    /// with the default route first.
    pub fn all(&self, named: &[Arc<Model>]) -> Vec<Chain> {
        let config = self.config;
        let default = &config.default_route;
        let of_named = named.iter().map(|model| {
            let models = [vec![model.clone()], config.reachable_models(default)].concat();
            self.chain(&model.name, &models, Vec::new())
        });
        let others = config
            .routes
            .values()
            .filter(|route| route.name != default.name);
        let of_routes = [default].into_iter().chain(others).map(|route| {
            let next: IndexSet<_> = match route.target {
                Target::Models(_) => IndexSet::new(),
                _ => route.target.next_routes().into_iter().cloned().collect(),
            };
            self.chain(
                &route.name,
                &config.reachable_models(route),
                next.into_iter().collect(),
            )
        });
        of_named.chain(of_routes).collect()
    }

    fn chain(&self, name: &Name, usual: &[Arc<Model>], chooses_from: Vec<Name>) -> Chain {
        let listed = [self.preferred, usual].concat();
        let asked = self.imposed.as_ref().unwrap_or(&listed);
        let is_available = |name: &Name| {
            self.reports
                .get(name)
                .is_some_and(|report| report.state != HealthState::Resting)
        };
        let substitution = asked
            .first()
            .and_then(|lead| self.router.substitution(lead));
        let substitution = substitution
            .filter(|it| is_available(&it.by) && asked.iter().any(|model| model.name == it.by));
        let expected = || {
            asked
                .iter()
                .map(|model| model.name.clone())
                .find(is_available)
        };
        let models: IndexSet<_> = listed
            .iter()
            .chain(asked)
            .map(|model| model.name.clone())
            .collect();
        Chain {
            name: name.clone(),
            models: models.into_iter().collect(),
            chooses_from,
            standing_in_since: substitution
                .as_ref()
                .and_then(|it| Timestamp::now().checked_sub(it.since.elapsed()).ok()),
            cause: substitution.as_ref().and_then(|it| it.cause),
            serving: substitution.map(|it| it.by).or_else(expected),
        }
    }
}
