//! One call to one model: fit the request, send it, and classify a refusal.

mod call;
mod classify;

mod fit;
mod fix;
mod hints;
mod pool;
mod report;
mod symptoms;
mod transport;

pub use self::{
    call::{Call, Forwarded, Response, authorize},
    classify::{Context, classify, quotes_the_prompt},
    fit::{Fitted, fit},
    fix::{Fix, LearnedFixes},
    hints::Quota,
    pool::{Connection, Pool},
    report::{CallEnd, Report, Stop},
    symptoms::{FixScope, diagnose},
    transport::{Sending, Transport, root_cause},
};
