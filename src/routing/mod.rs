//! Decides which models a request goes to, and in which order. No I/O: callers pass in the time and
//! the random seed.
//!
//! `choose` turns the requested name into a list of models, using `rules` (over a request's
//! `signals`) and any `preference`, within the projects that `membership` finds. `plan` then picks
//! each attempt from that list, guided by `health` (failures and rests), `habit` (usual latency)
//! and `warmth` (prompt caches, by `thread`).

mod choose;
mod habit;
mod headers;
mod health;
mod membership;
mod options;
mod plan;
mod preference;
mod rules;
mod serving;
mod signals;
mod thread;
mod warmth;
mod window;

pub use self::{
    choose::{Choice, RouteQuery, choose, permitted_names},
    habit::Vigilance,
    headers::{session_of, steering_headers},
    health::{CountedFailure, Health, HealthChange, HealthState, ModelReport, Observation},
    membership::{Memberships, PROJECT},
    options::{RouteOptions, UnprovenSeams},
    plan::{Admission, Candidate, Methods, Next, Occasion, Plan, Remaining, Retried, Step},
    preference::{Preference, preferable},
    rules::{Facts, Tiers},
    serving::{Substitution, Substitutions},
    signals::Signals,
    thread::Thread,
    warmth::Warmth,
};
