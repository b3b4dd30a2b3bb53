//! The orders into which fallbacks are put. Each sort is stable, so the route's order breaks ties.

use std::sync::Arc;

use crate::{config::Model, protocol::Request, routing::signals::has_image};

/// Puts first the models that are most like the one that the client named.
pub fn likest_first(models: &mut [Arc<Model>], named: &Model) {
    models.sort_by(|a, b| unlikeness(a, named).total_cmp(&unlikeness(b, named)));
}

/// Sorts by price. A model with no price goes last.
pub fn cheapest_first(models: &mut [Arc<Model>]) {
    let price = |model: &Model| price(model).unwrap_or(f64::INFINITY);
    models.sort_by(|a, b| price(a).total_cmp(&price(b)));
}

/// Puts last the models that look unfit. The catalogue may be wrong, so none is dropped.
pub fn unfit_last(models: &mut [Arc<Model>], request: &Request) {
    models.sort_by_cached_key(|model| looks_unfit(model, request));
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

/// The price of a million tokens in and a million out.
fn price(model: &Model) -> Option<f64> {
    let tariff = model.tariff()?;
    Some(tariff.base.input.0 + tariff.base.output.0)
}
