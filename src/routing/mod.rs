//! Which models are asked, in which order. No I/O: the time and the dice are handed in.

mod choose;
mod habit;
mod health;
mod plan;
mod preference;
mod rules;
mod signals;
mod thread;
mod warmth;
mod window;

pub use self::{
    choose::{Choice, RouteOptions, RouteQuery, UnprovenSeams, choose, permitted_names},
    habit::Vigilance,
    health::{Health, HealthChange, ModelReport, Observation, State},
    plan::{Admission, Candidate, Methods, Next, Plan, Retried, Step},
    preference::{Preference, preferable},
    rules::{Facts, Tiers, session_of},
    signals::Signals,
    thread::Thread,
    warmth::Warmth,
};
