//! A provider that fails to order, and a strict client, for `standin demo`, the tests, the
//! benchmarks and the fuzzers.
//!
//! It writes and reads the protocols by itself, so that it cannot share a mistake with the code that
//! it checks.

mod act;
mod billing;
mod hour;
mod model;
mod provider;
mod quirk;
mod reading;
pub mod responses;
mod rig;
mod session;
mod simulation;
mod wire;

pub use self::{
    act::{Act, Answer, Break},
    billing::{Account, Block, Caching, blocks},
    hour::{Toll, Trouble},
    model::Whim,
    provider::Provider,
    quirk::Quirk,
    reading::{Judgement, Reading},
    rig::{Played, Rig, Setup},
    session::Offer,
    simulation::{Seen, Simulation},
    wire::Wire,
};
