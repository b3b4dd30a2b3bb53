//! How an answer that was cut is asked for again, and whether what comes may be joined to it.
//! No I/O.

mod ask;
mod lead;
mod preface;
mod prose;
mod resume;
mod seam;
pub mod structure;
mod tail;
mod text;

pub use self::{
    ask::{MARK, Method, Wording},
    lead::Lead,
    prose::is_plain_prose,
    resume::{EventId, Numbering},
    seam::{Seam, Verdict},
    tail::{SHORTEST_WORD_BYTES, Tail},
    text::{common_prefix, common_suffix},
};
