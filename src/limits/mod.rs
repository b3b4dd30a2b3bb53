//! Rate limits, concurrency and budgets, for one instance or shared through Redis.

mod budget;
mod cluster;
mod counters;
mod instance;
mod limiter;
mod local;
mod quotas;
#[cfg(test)]
mod tests;

pub use self::{
    budget::{Spending, Spent, Sums, Threshold},
    cluster::Cluster,
    limiter::{Limiter, Permit},
};
