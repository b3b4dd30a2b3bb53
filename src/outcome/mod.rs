//! The words that every layer shares: how a call failed, and what became of a request.

mod failure;
mod record;

pub use self::{
    failure::{Cause, Class, Failure, ProviderError},
    record::{Attempt, Bill, Join, OVERSTATED_NOTE, Outcome, Purpose, Record},
};
