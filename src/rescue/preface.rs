//! Tells a remark before an echo, which can be dropped, from answer that would be lost with it.

use super::{tail::PROOF_CHARS, text::common_prefix};

pub const LONGEST_PREFACE_BYTES: usize = 256;
const DECORATION: [char; 9] = ['"', '\'', '`', '“', '”', '.', '…', '>', '*'];
const WRAPPERS: [(char, char); 5] = [('"', '"'), ('`', '`'), ('\'', '\''), ('*', '*'), ('“', '”')];

/// What a model said before it repeated the last words.
#[derive(Clone, Copy)]
pub struct Preface<'a>(pub &'a str);

impl<'a> Preface<'a> {
    /// The mark that would close the quotation which it ends by opening.
    pub fn closing_mark(self) -> Option<char> {
        let (_, closer) = WRAPPERS
            .iter()
            .find(|(opener, _)| self.0.ends_with(*opener))?;
        Some(*closer)
    }

    pub fn opens_a_fence(self) -> bool {
        self.last_line().trim_start().starts_with("```")
    }

    /// Nothing but white space, quotation marks and the like.
    pub fn is_empty(self) -> bool {
        self.words().is_empty()
    }

    /// Whether it reads like "Here is the rest", and not like part of the answer that `sent` begins.
    pub fn is_a_remark(self, sent: &str) -> bool {
        if self.without_fence().len() > LONGEST_PREFACE_BYTES {
            return false;
        }
        let words = self.words();
        let lowercase = words.to_lowercase();
        let addresses_us = words.starts_with(|c: char| c.is_alphabetic() && !c.is_lowercase())
            || ["continu", "resum"]
                .iter()
                .any(|stem| lowercase.contains(stem));
        let is_answer = words.contains("```")
            || words.contains("\n<")
            || common_prefix(words, sent) >= PROOF_CHARS;
        addresses_us && !is_answer
    }

    pub fn ends_a_sentence(self) -> bool {
        let text = self
            .without_fence()
            .trim_end()
            .trim_end_matches(['"', '“', '`']);
        text.trim_end()
            .ends_with([':', '.', '!', '…', ')', ']', '：', '。'])
    }

    fn last_line(self) -> &'a str {
        self.0.trim_end().lines().next_back().unwrap_or_default()
    }

    fn without_fence(self) -> &'a str {
        let text = self.0.trim_end();
        let fence = if self.opens_a_fence() {
            self.last_line()
        } else {
            ""
        };
        &text[..text.len() - fence.len()]
    }

    fn words(self) -> &'a str {
        self.without_fence()
            .trim_matches(|c: char| c.is_whitespace() || DECORATION.contains(&c))
    }
}
