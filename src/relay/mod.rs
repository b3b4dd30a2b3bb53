//! One request from start to end.

mod attempt;
mod attempts;
mod deadline;
mod delivery;
mod exchange;
mod intake;
mod internal;
mod job;
mod notes;
mod outlet;
#[cfg(test)]
mod tests;
mod verdict;

pub use self::{
    exchange::{End, Exchange},
    job::{Caller, Job},
    outlet::{Outlet, Output, Served},
};
