//! One client request from start to end: the attempt loop, the gate and the seam.

mod alerts;
mod attempts;
mod engine;
mod gate;
mod intake;
mod internal;
mod outlet;
mod resume;
mod seam;
mod structure;
mod verdict;

pub use self::{
    attempts::relay,
    engine::Engine,
    gate::Gate,
    intake::{Caller, Job},
    outlet::{Outlet, Output, Served},
    seam::{Method, Seam},
};
