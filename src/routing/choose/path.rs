//! Follows a route through its rules and splits, which lead to other routes, until one lists models.

use std::sync::Arc;

use tokio::time::Instant;

use crate::{
    config::{Config, Model, Name, Route, Target},
    routing::{Facts, RouteOptions, Tiers},
};

/// The path from a route, through its rules and splits, to a list of models.
#[derive(Default)]
pub struct RoutePath {
    pub route: Option<Name>,
    pub split: Option<Name>,
    /// Each choice on the way, in words.
    pub steps: String,
    pub options: RouteOptions,
    pub models: Vec<Arc<Model>>,
}

impl RoutePath {
    /// `facts` is called only for a route with rules or a split, since gathering them reads the body.
    pub fn follow<'f, 'r: 'f>(
        config: &Config,
        start: &Route,
        facts: impl Fn() -> &'f Facts<'r>,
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
                    Some(facts().by_rules(name, rules, otherwise, tiers, now))
                }
                Target::Split(arms) => facts().by_split(path.split.insert(name.clone()), arms),
            };
            route = next.and_then(|(next, why)| {
                path.steps += &format!("; {name} -> {next} ({why})");
                config.routes.get(next).map(Arc::as_ref)
            });
        }
        path
    }
}

/// The model that a route would use if it saved no money: the first model of its first rule, or of
/// the arm with the highest output price.
pub fn baseline_model(config: &Config, route: &Route) -> Option<Arc<Model>> {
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
