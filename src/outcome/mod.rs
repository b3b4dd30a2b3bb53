//! The words that every layer shares: how a call failed, and what became of a request.

mod bill;
mod failure;
mod record;

pub use self::{
    bill::{Bill, Caveats},
    failure::{Cause, Class, Failure, ProviderError},
    record::{Attempt, Join, Outcome, Purpose, Record, Resting},
};
