//! The commands that point a coding agent at standin: `connect` and `run`.

mod child;
pub mod connect;
pub mod run;
mod settings;
