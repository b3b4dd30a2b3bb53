//! One call to one model.
//!
//! `fit` builds the model's body from the client's request. `call` adds the `headers` and sends it
//! over a `transport`. `classify` names a refusal, and `fix` finds a change that would avoid it. A
//! [`Report`] sums the call up for the layers above.
//!
//! Some state outlives a call: `pool` has the connections, `key_command` the fetched keys, `issued`
//! the vendor behind each id and each piece of encrypted reasoning, and `histories` the stored
//! Responses conversations. `quota` and `hints` read rate limits, and `window` detects a prompt
//! that Ollama would truncate.

mod call;
mod classify;

mod endpoint;
mod fit;
mod fix;
mod headers;
mod hints;
mod histories;
mod issued;
pub mod key_command;
mod login;
mod pool;
mod quota;
mod report;
mod signs;

mod translations;
mod transport;
mod window;

#[cfg(feature = "sim")]
pub use self::transport::Sending;
pub use self::{
    call::{Call, Response, ResponseBody},
    classify::{Context, classify, quotes_the_prompt},
    endpoint::{Secret, authorize},
    fit::{Fitted, Tailoring, fit},
    fix::{Fix, FixScope, LearnedFixes, Refusal, Standing, diagnose},
    headers::{Forwarded, returned_headers},
    histories::Histories,
    issued::{Issued, Receipt},
    login::Login,
    pool::{Connection, Pool},
    quota::Quota,
    report::{CallEnd, Report, Stop, Timing},
    translations::Translations,
    transport::{Transport, root_cause},
    window::Room,
};
