//! The neutral form of a reply: a sequence of events that belongs to no protocol.
//!
//! Each dialect's parser turns a provider's bytes into events, and its writer turns events into a
//! client's bytes.

use std::ops::AddAssign;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{CallPiece, ReadError, ToolCall};
use crate::fingerprint::Fingerprint;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub kind: Kind,
    /// The provider's own JSON for this event. A writer of the same protocol starts from it, so
    /// that fields which standin does not know are kept.
    pub raw: Option<Bytes>,
}

impl From<Kind> for Event {
    fn from(kind: Kind) -> Self {
        Self { kind, raw: None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Start(Box<Head>),
    /// A block begins, in protocols that have blocks. The number is the provider's index for it.
    Open(BlockKind, usize),
    Close,
    Text(String),
    Reasoning(String),
    /// The signature of the open reasoning block.
    Signature(String),
    /// A part of the reply that its provider wants back in the next request.
    Seal(Box<Seal>),
    /// A piece of a tool call, as a parser finds it.
    Call(Box<CallPiece>),
    /// Keeps the place of a call among the held events, until the call is known to be whole.
    CallPlace,
    /// A call that has been checked, as a writer is given it.
    WholeCall(Box<ToolCall>),
    /// Output that only the provider's protocol can express, such as an image or a server-side
    /// tool's input.
    Opaque,
    /// A piece of another choice than the first, for a request that asks for several.
    OtherChoice,
    /// A web page that the text so far cites.
    Citation(Box<Citation>),
    /// Something that is no output and that only the provider's protocol can express.
    Extra,
    /// No output, but the protocol shows that the model is thinking or writing a tool call.
    AtWork,
    /// All the text so far, repeated by a closing message.
    Recap(String),
    /// The provider's own bytes would trip a strict client, so from here on they are mended and not
    /// relayed.
    Irregular,
    /// The cap on output tokens that the provider says it applied.
    OutputCap(u64),
    Finish(Finish),
    Usage(Usage),
    /// The protocol's closing marker, such as `[DONE]`.
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockKind {
    Text,
    Reasoning,
    Other,
}

/// A part of a reply that its provider wants back in the next request. That is mostly encrypted
/// reasoning, which only its vendor can read. It may also be signed or plain reasoning,
/// OpenRouter's `reasoning_details`, or a message's `phase`.
#[derive(Clone, Debug, PartialEq)]
pub struct Seal {
    /// A hash of the encrypted content, by which its vendor is looked up. `None` for any other
    /// entry.
    pub fingerprint: Option<Fingerprint>,
    /// The item that carries the seal in a history.
    pub entry: Bytes,
}

impl Seal {
    pub fn new(seal: &str, entry: Bytes) -> Self {
        Self {
            fingerprint: Some(Fingerprint::of([seal])),
            entry,
        }
    }

    pub fn untracked(entry: Bytes) -> Self {
        Self {
            fingerprint: None,
            entry,
        }
    }
}

/// The members are named as in OpenAI's two protocols.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Citation {
    url: String,
    title: String,
    start_index: u64,
    end_index: u64,
}

impl Citation {
    /// `None` for an annotation that cites no web page.
    pub fn event(annotation: &serde_json::Value) -> Option<Event> {
        let citation = Self::deserialize(annotation)
            .ok()
            .filter(|citation| !citation.url.is_empty())?;
        Some(Kind::Citation(Box::new(citation)).into())
    }
}

/// What a reply says of itself when it begins.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Head {
    pub id: String,
    pub model: String,
    /// Seconds since the Unix epoch.
    pub created: u64,
    pub input_tokens: u64,
    /// The provider confirms that it went on from a history that it has stored.
    pub has_stored_history: bool,
}

/// Why the model stopped. Reasons that mean failure are a [`ReadError`] instead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finish {
    Stop,
    StopSequence(String),
    Calls,
    Length,
    /// The prompt and the output together have filled the model's window.
    WindowFull,
    Filtered,
    /// The provider stopped in good order, and expects its client to ask for the rest.
    Paused(String),
    /// A reason that we know nothing of.
    Other(String),
}

impl Finish {
    /// Reads a finish reason of any protocol. `None` means that the reply is not finished.
    /// Providers keep adding reasons, so failures and filters are known by a stem and not by the
    /// whole word.
    pub fn read(word: &str) -> Result<Option<Self>, ReadError> {
        #[rustfmt::skip]
        const FAILING: [&str; 15] = [
            "error", "abort", "fail", "timeout", "timed", "cancel", "malformed", "insufficient", "interrupt", "overload",
            "unavailable", "incomplete", "disconnect", "unknown", "repetition",
        ];
        const FILTERING: [&str; 9] = [
            "filter",
            "refusal",
            "sensitive",
            "safety",
            "recitation",
            "prohibited",
            "blocklist",
            "spii",
            "guardrail",
        ];
        Ok(Some(match word.to_ascii_lowercase().as_str() {
            "" | "null" | "none" => return Ok(None),
            "stop" | "end_turn" | "stop_sequence" | "eos" | "eos_token" => Self::Stop,
            "tool_calls" | "function_call" | "tool_use" => Self::Calls,
            "length" | "max_tokens" | "max_output_tokens" => Self::Length,
            "model_length" | "model_context_window_exceeded" => Self::WindowFull,
            "pause_turn" | "compaction" | "server_timeout" => Self::Paused(word.to_owned()),
            other if FAILING.iter().any(|stem| other.contains(stem)) => {
                return Err(ReadError::FailedFinish(word.to_owned()));
            }
            other if FILTERING.iter().any(|stem| other.contains(stem)) => Self::Filtered,
            _ => Self::Other(word.to_owned()),
        }))
    }

    /// Whether the reason itself tells the client that the answer was cut short.
    pub fn admits_a_cut(&self) -> bool {
        matches!(
            self,
            Self::Length | Self::WindowFull | Self::Filtered | Self::Paused(_)
        )
    }
}

/// The tokens of one call. `cached` and `cache_write` are parts of `input`, and `reasoning` is part
/// of `output`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Usage {
    pub input: u64,
    pub cached: u64,
    pub cache_write: u64,
    /// The part of `cache_write` that is kept for an hour.
    #[serde(default)]
    pub cache_write_1h: u64,
    pub output: u64,
    pub reasoning: u64,
    /// Web searches, each of which has a fee.
    #[serde(skip)]
    pub searches: u64,
    #[serde(skip)]
    pub tier: ServiceTier,
    /// What the provider says that the call cost.
    #[serde(skip)]
    pub stated_usd: Option<f64>,
}

/// How a call was served, where that changes its price.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ServiceTier {
    #[default]
    Standard,
    Priority,
    Flex,
    /// Anthropic's fast mode.
    Fast,
}

impl ServiceTier {
    /// Reads OpenAI's `service_tier` or Anthropic's `speed`.
    pub fn named(word: Option<&str>) -> Self {
        match word {
            Some("priority") => Self::Priority,
            Some("flex") => Self::Flex,
            Some("fast") => Self::Fast,
            _ => Self::Standard,
        }
    }
}

impl Usage {
    pub fn has_counts(&self) -> bool {
        self.input > 0 || self.output > 0 || self.stated_usd.is_some()
    }
    /// The input that was neither read from the prompt cache nor written to it.
    pub fn fresh_input(&self) -> u64 {
        self.input.saturating_sub(self.cached + self.cache_write)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input += other.input;
        self.cached += other.cached;
        self.cache_write += other.cache_write;
        self.cache_write_1h += other.cache_write_1h;
        self.output += other.output;
        self.reasoning += other.reasoning;
    }
}

/// How a finished answer ends, streamed or not. Each `raw_` field is the provider's own event.
#[derive(Clone, Debug)]
pub struct Ending {
    pub finish: Finish,
    pub raw_finish: Option<Bytes>,
    pub usage: Usage,
    pub raw_usage: Option<Bytes>,
    /// The reply, if it was one document in the client's protocol. An answer that has to be rebuilt
    /// starts from it, so that unknown fields are kept.
    pub document: Option<Bytes>,
}
