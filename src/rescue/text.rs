//! Small measures of text. Lengths and offsets are in bytes, and fall between characters.

pub fn common_prefix(a: &str, b: &str) -> usize {
    matching_length(a.chars(), b.chars())
}

pub fn common_suffix(a: &str, b: &str) -> usize {
    matching_length(a.chars().rev(), b.chars().rev())
}

fn matching_length(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> usize {
    a.zip(b)
        .take_while(|(a, b)| a == b)
        .map(|(same, _)| same.len_utf8())
        .sum()
}

/// Where the last `count` characters begin.
pub fn last_chars(text: &str, count: usize) -> usize {
    text.char_indices()
        .rev()
        .take(count)
        .last()
        .map_or(0, |(at, _)| at)
}

/// `None` unless the text is longer than that.
pub fn first_chars(text: &str, count: usize) -> Option<&str> {
    text.char_indices().nth(count).map(|(at, _)| &text[..at])
}

pub fn from_first_word(text: &str) -> &str {
    text.trim_start_matches(|c: char| !c.is_alphanumeric())
}
