//! How a request asks a model to go on with an answer that was cut.

use serde::{Deserialize, Serialize};

use super::tokens;

/// What is added to a request so that the model goes on with an answer.
pub struct Continuation {
    /// The part of the answer that the model is shown.
    pub said: String,
    /// The closing user message. Without one, `said` is a prefill.
    pub instruction: Option<String>,
}

impl Continuation {
    pub fn added_tokens(&self) -> u64 {
        let instruction = self.instruction.as_deref().unwrap_or_default();
        tokens::of_text(&self.said) + tokens::of_text(instruction)
    }
}

/// Whether a model continues a closing assistant message (a prefill), and how it must be asked to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(
    untagged,
    expecting = r#"expected true, false, "prefix" or "continue_final_message""#
)]
pub enum Prefill {
    /// `true` if the message alone is enough, and `false` if the model takes no prefill.
    Plain(bool),
    Flagged(PrefillFlag),
}

impl Default for Prefill {
    fn default() -> Self {
        Self::Plain(false)
    }
}

/// The field that marks a request as a prefill.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PrefillFlag {
    /// `"prefix": true` on the message, for DeepSeek and Mistral.
    Prefix,
    /// `"continue_final_message": true` on the request, for vLLM.
    ContinueFinalMessage,
}
