//! A provider that fails to order, and a strict client, for `standin demo`, the tests, the
//! benchmarks and the fuzzers.
//!
//! It writes and reads the protocols by itself, so that it cannot share a mistake with the code that
//! it checks.

mod act;
mod model;
mod provider;
mod quirk;
mod reading;
mod rig;
mod simulation;
mod wire;

pub use self::{
    act::{Act, Answer, Break},
    model::Whim,
    provider::Provider,
    quirk::Quirk,
    reading::{Judgement, Reading},
    rig::{Played, Rig, Setup},
    simulation::{Seen, Simulation},
    wire::Wire,
};
