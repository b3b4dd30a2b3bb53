//! The methods of asking a model for the rest of an answer, and the message that asks for an echo.
//! Models sometimes copy that message into their reply, so [`Wording`] also detects copies.

use super::text::{first_chars, from_first_word};

/// Stands between prose that was cut and a reply that could not be proven to continue it.
pub const MARK: &str = "\n\n[standin: cut here; the rest is a new reply]\n\n";

/// The quote comes last, so that a model which reads on past the quote finds no instruction to
/// copy. Only [`CALLS_MESSAGE`] follows it, when tool calls are due.
const DEFAULT_MESSAGE: &str = "Your reply was cut off. Begin your next reply by repeating its last \
    words exactly, then go on from there to the end. Add no remarks. The last words were:\n\n{tail}";
const CALLS_MESSAGE: &str = "\n\nThen make the tool calls that you were about to make.";
/// How many of a reply's first characters must occur in our message for the reply to be a copy.
const OPENING_MATCH_CHARS: usize = 24;
/// A reply is also a copy if it has, anywhere, this many characters from the start of a sentence of
/// our message.
const COPY_MATCH_CHARS: usize = 32;

/// How a model is asked for the rest of an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// The original request with `Last-Event-ID`.
    Resume,
    /// The answer so far as a closing assistant message.
    Prefill,
    /// The answer so far, and a request to repeat its last words and go on.
    Echo,
    /// The original request, in the hope of the same answer.
    Replay,
}

/// The message that asks for an echo, with `{tail}` where the quote goes.
#[derive(Clone)]
pub struct Wording(String);

impl Wording {
    pub fn new(configured: Option<&str>) -> Self {
        Self(configured.unwrap_or(DEFAULT_MESSAGE).to_owned())
    }

    pub fn asking_for_calls(self) -> Self {
        Self(self.0 + CALLS_MESSAGE)
    }

    pub fn with_quote(&self, quote: &str) -> String {
        self.0.replace("{tail}", quote)
    }

    /// Whether `text` opens with words of this message, as when a model copies more than the quote.
    pub fn opens(&self, text: &str) -> bool {
        first_chars(from_first_word(text), OPENING_MATCH_CHARS)
            .is_some_and(|start| self.0.contains(start))
    }

    /// Whether all of `text` occurs in this message, so that more text may yet show a copy.
    pub fn may_open(&self, text: &str) -> bool {
        text.len() <= self.0.len() && self.0.contains(from_first_word(text))
    }

    /// Whether `text` holds more of this message than chance would put there.
    pub fn is_copied_in(&self, text: &str) -> bool {
        let mut sentences = self.0.split("{tail}").flat_map(|part| {
            let starts = part.match_indices(['.', '\n']).map(|(at, _)| at).chain([0]);
            starts.filter_map(|at| first_chars(from_first_word(&part[at..]), COPY_MATCH_CHARS))
        });
        sentences.any(|opening| text.contains(opening))
    }
}
