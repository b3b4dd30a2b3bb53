//! Decides how much text must arrive before any of an answer is released.
//!
//! If the answer is cut, the next model is asked to repeat its last words, which proves where the
//! two replies join. So the client must not get an opening that is too short to recognise when it
//! is repeated: white space aside, it needs a few letters, or a Markdown mark and one character
//! that is no mark.

use crate::rescue::SHORTEST_WORD_BYTES;

/// Markdown marks that often come several in a row.
const MARKS_THAT_RUN: &str = "`~#*-_=[";

/// What an answer's first text has held so far.
#[derive(Default)]
pub struct Opening {
    has_marks: bool,
    /// Its length without white space and Markdown marks.
    word_bytes: usize,
}

impl Opening {
    pub fn add(&mut self, text: &str) {
        for character in text.chars() {
            // Stop early, or all of a buffered answer would be scanned.
            if self.is_distinct() {
                return;
            }
            if MARKS_THAT_RUN.contains(character) {
                self.has_marks = true;
            } else if !character.is_whitespace() {
                self.word_bytes += character.len_utf8();
            }
        }
    }

    pub fn is_distinct(&self) -> bool {
        if self.has_marks {
            // The echo of a lone backtick could not be told from the next backtick.
            self.word_bytes > 0
        } else {
            // The echo of "I" could not be told from the start of "I am sorry".
            self.word_bytes >= SHORTEST_WORD_BYTES
        }
    }
}
