//! One call to one model: fit the request, send it, read and classify what comes back.

mod call;
mod classify;
mod decoder;
mod fit;
mod fix;
mod hints;
mod pool;
mod symptoms;

pub use self::{
    call::{Call, Forwarded, Reply, authorize, root_cause},
    classify::{Context, classify, quotes_the_prompt},
    decoder::{Batch, Decoder, MAX_ANSWER_BYTES},
    fit::{Continuation, Fitted, fit},
    fix::{Fix, LearnedFixes},
    hints::Quota,
    pool::{Connection, Pool},
    symptoms::{FixScope, diagnose},
};
