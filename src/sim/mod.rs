//! A provider that fails to order, and a strict client, for `standin demo`, the tests and the benchmarks.
//!
//! It writes and reads both protocols by itself, so that it cannot share a mistake with the code that it checks.

mod act;
mod provider;
mod reading;
mod wire;

pub use self::{
    act::{Act, Answer, Break},
    provider::{Provider, Seen},
    reading::Reading,
    wire::Wire,
};
