//! Which models are asked, in which order. No I/O: the time and the dice are handed in.

mod choose;
mod health;
mod plan;
mod rules;
mod signals;
mod window;

pub use self::{
    choose::{Choice, RouteOptions, RouteQuery, UnprovenSeams, choose, permitted_names},
    health::{Health, HealthChange, ModelReport, Observation, State},
    plan::{Methods, Plan, Retried, Step},
    rules::{Facts, Tiers},
    signals::Signals,
};
