//! Which models are asked, in which order. No I/O: the time and the dice are handed in.

mod choose;
mod health;
mod plan;
mod rules;
mod signals;
mod warmth;
mod window;

pub use self::{
    choose::{Choice, RouteOptions, RouteQuery, UnprovenSeams, choose, permitted_names},
    health::{Health, HealthChange, ModelReport, Observation, State},
    plan::{Candidate, Methods, Plan, Retried, Step},
    rules::{Facts, Tiers, conversation_id, session_of},
    signals::Signals,
    warmth::Warmth,
};
