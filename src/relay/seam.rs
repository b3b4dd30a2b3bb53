//! Decides where a continuation joins what the client already has.
//!
//! The proof is the shortest ending of the sent text that has 16 characters and occurs in it only once. A continuation
//! that holds the proof has shown where it stands, whether it repeated a few words or started over.

use memchr::memmem;

use super::structure;
use crate::outcome::Join;

const PROOF_CHARS: usize = 16;
const QUOTE_CHARS: usize = 40;
const PARROT_CHARS: usize = 24;
const COPY_CHARS: usize = 32;
const LONGEST_WORD_CHARS: usize = 24;
const LONGEST_PREFACE_BYTES: usize = 256;
const DECORATION: [char; 9] = ['"', '\'', '`', '“', '”', '.', '…', '>', '*'];
const WRAPPERS: [(char, char); 5] = [('"', '"'), ('`', '`'), ('\'', '\''), ('*', '*'), ('“', '”')];

/// How a model is asked to go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// The original request with `Last-Event-ID`.
    Resume,
    Prefill,
    Echo,
    /// The original request, in the hope of the same answer.
    Replay,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Fit {
    /// With the text that is new.
    Joined(Join, String),
    Misfit,
}

enum Sighting {
    Proves(Join),
    TooEarlyToTell,
    /// So little was sent that it means nothing.
    Chance,
    /// Not here, but perhaps further on.
    Doubtful,
    Hopeless,
}

/// Offsets are into the sent text, which every method is handed again.
pub struct Seam {
    method: Method,
    /// Where trailing white space begins. Models cannot be trusted to repeat it.
    end: usize,
    proof: usize,
    quote: usize,
    last_word: usize,
    /// What the model was told, apart from the quote.
    wording: Option<String>,
    heard: String,
    searched: usize,
    /// Where in the sent text a long repetition has got to.
    following: Option<usize>,
    /// Some of the sent text came again in a way that proves nothing, so joining would repeat or lose text.
    repeats: bool,
}

impl Seam {
    pub fn new(sent: &str, method: Method) -> Self {
        let core = sent.trim_end();
        let indent = core.len() - core.trim_start().len();
        let proof = unique_ending(core, last_chars(core, PROOF_CHARS)).max(indent);
        let word_room = last_chars(core, LONGEST_WORD_CHARS);
        let boundary =
            |test: fn(char) -> bool| core[word_room..].rfind(test).map(|at| word_room + at);
        let last_word =
            boundary(char::is_whitespace).or_else(|| boundary(|c| !c.is_alphanumeric()));
        let last_word = last_word.unwrap_or(if word_room == 0 {
            0
        } else {
            last_chars(core, 4)
        });
        Self {
            method,
            end: core.len(),
            proof,
            quote: proof.min(last_chars(core, QUOTE_CHARS)),
            last_word: core[..last_word].trim_end().len(),
            wording: None,
            heard: String::new(),
            searched: 0,
            following: None,
            repeats: false,
        }
    }

    /// The message that asks for an echo, with the quote in place of `{tail}`.
    pub fn ask(&mut self, wording: String, sent: &str) -> String {
        let quote = self.quote(sent);
        self.wording.insert(wording).replace("{tail}", quote)
    }

    /// What the model is asked to repeat.
    pub fn quote<'a>(&self, sent: &'a str) -> &'a str {
        &sent[self.quote..]
    }

    /// The sent text without its last word, which may be cut. Saying that word again is the proof.
    pub fn prefill<'a>(&self, sent: &'a str) -> &'a str {
        &sent[..self.last_word]
    }

    /// `None` until enough has been heard.
    pub fn hear(&mut self, sent: &str, text: &str) -> Option<Fit> {
        self.heard.push_str(text);
        self.prove(sent, false).unwrap_or_else(|| {
            let patience = LONGEST_PREFACE_BYTES + (self.end - self.quote);
            (self.heard.len() > patience && !self.still_follows(sent, text))
                .then(|| self.unproven(sent))
        })
    }

    /// No more text will come.
    pub fn end(&mut self, sent: &str) -> Fit {
        self.prove(sent, true)
            .flatten()
            .unwrap_or_else(|| self.unproven(sent))
    }

    /// `Some(None)` if the proof is there but what follows it is not yet.
    fn prove(&mut self, sent: &str, ended: bool) -> Option<Option<Fit>> {
        let (join, after) = self
            .last_word_again(sent)
            .or_else(|| self.find_proof(sent, ended))?;
        let (gap, rest) = (&sent[self.end..], &self.heard[after..]);
        let shared = common_prefix(gap, rest);
        let joined = Fit::Joined(join, rest[shared..].to_owned());
        Some(match rest[shared..].chars().next() {
            _ if self.parrots(rest) => Some(Fit::Misfit),
            _ if !ended && self.may_parrot(rest) => None,
            None if !ended => None,
            None => Some(joined),
            Some(_) if shared == gap.len() => Some(joined),
            // An echo may leave out the white space that it was not shown. Any other difference is another answer.
            Some(next) if join == Join::Echo && shared == 0 && !next.is_whitespace() => {
                Some(joined)
            }
            Some(next) if next.is_whitespace() && !structure::needs_proof(sent) => Some(joined),
            Some(_) => Some(Fit::Misfit),
        })
    }

    /// A model that copies the quote may go on to copy the message around it, which is no part of the answer.
    fn parrots(&self, text: &str) -> bool {
        let start = first_chars(from_first_word(text), PARROT_CHARS);
        self.wording
            .as_ref()
            .zip(start)
            .is_some_and(|(wording, start)| wording.contains(start))
    }

    fn may_parrot(&self, text: &str) -> bool {
        let is_in = |wording: &String| wording.contains(from_first_word(text));
        text.len() <= LONGEST_PREFACE_BYTES && self.wording.as_ref().is_some_and(is_in)
    }

    fn last_word_again(&self, sent: &str) -> Option<(Join, usize)> {
        let expected = &sent[self.last_word..self.end];
        let (word, heard) = (expected.trim_start(), self.heard.trim_start());
        let after = heard
            .strip_prefix(word)
            .filter(|_| self.method == Method::Prefill)?;
        // An answer that starts over may begin with that word too. Only the space before it tells them apart.
        let spaced =
            expected != word && self.heard.starts_with(expected) && sent.trim_start() == sent;
        let like_the_start = common_prefix(heard, sent.trim_start());
        let starts_over = like_the_start == heard.len() || like_the_start > word.len() + 1;
        (spaced || !starts_over).then_some((Join::Prefill, self.heard.len() - after.len()))
    }

    fn find_proof(&mut self, sent: &str, ended: bool) -> Option<(Join, usize)> {
        let proof = &sent.as_bytes()[self.proof..self.end];
        while let Some(found) = self
            .heard
            .as_bytes()
            .get(self.searched..)
            .and_then(|rest| memmem::find(rest, proof))
        {
            self.searched += found;
            let after = self.searched + proof.len();
            match self.weigh(sent, after, ended) {
                Sighting::Proves(join) => return Some((join, after)),
                Sighting::TooEarlyToTell => return None,
                Sighting::Chance => self.searched += 1,
                Sighting::Doubtful => (self.repeats, self.searched) = (true, self.searched + 1),
                Sighting::Hopeless => (self.repeats, self.searched) = (true, usize::MAX),
            }
        }
        self.searched = self
            .searched
            .max(self.heard.len().saturating_sub(proof.len()));
        None
    }

    /// What it means that the proof was heard, ending at `after`.
    fn weigh(&self, sent: &str, after: usize, ended: bool) -> Sighting {
        let (core, (so_far, rest)) = (sent[..self.end].trim_start(), self.heard.split_at(after));
        let matched = common_suffix(so_far, core);
        let (preface, is_the_quote) = (
            &so_far[..after - matched],
            matched >= core.len().min(self.end - self.quote),
        );
        // "You asked me to repeat "…"" talks about the words without continuing them.
        let wrapper = WRAPPERS
            .iter()
            .find(|(opener, _)| preface.ends_with(*opener));
        let is_mention = wrapper
            .is_some_and(|(_, closer)| rest.starts_with(*closer) || structure::needs_proof(sent));
        // A fence of the model's own is harmless only if its end is the end of the code that was open.
        let is_fenced = preface
            .trim_end()
            .lines()
            .next_back()
            .is_some_and(|line| line.trim_start().starts_with("```"));
        let may_be_followed_by =
            |text: &str, rest: &str| !ended && rest.len() < text.len() && text.starts_with(rest);
        if matched == core.len() && preface.trim().is_empty() {
            Sighting::Proves(Join::Replay)
        } else if core.chars().nth(PROOF_CHARS - 1).is_none() {
            Sighting::Chance
        } else if self.method == Method::Replay
            || is_mention
            || !is_preface(preface, is_the_quote, core)
        {
            Sighting::Doubtful
        } else if !ended && rest.is_empty()
            || !is_the_quote && may_be_followed_by(so_far, rest)
            || is_fenced && may_be_followed_by("```", rest.trim_start())
        {
            Sighting::TooEarlyToTell
        } else if is_fenced
            && (rest.trim_start().starts_with("```") || !structure::is_in_a_fence(sent))
        {
            Sighting::Doubtful
        } else if !is_the_quote && rest.starts_with(so_far) {
            // A row that comes over and over is a table going on.
            Sighting::Hopeless
        } else {
            Sighting::Proves(Join::Echo)
        }
    }

    fn still_follows(&mut self, sent: &str, latest: &str) -> bool {
        let on_track = self
            .following
            .filter(|&at| sent.as_bytes()[at..].starts_with(latest.as_bytes()));
        self.following = on_track.map(|at| at + latest.len()).or_else(|| {
            let recent = &self.heard.as_bytes()[self.heard.len().saturating_sub(2 * PROOF_CHARS)..];
            memmem::find(sent.as_bytes(), recent).map(|at| at + recent.len())
        });
        self.repeats |= self.following.is_some();
        self.following.is_some() && self.heard.len() <= sent.len() + LONGEST_PREFACE_BYTES
    }

    /// Only a model that was shown the whole text and repeated none of it can be taken to have simply gone on.
    fn unproven(&self, sent: &str) -> Fit {
        let (core, heard) = (sent.trim(), self.heard.trim_start());
        let says_again =
            |text: &str| first_chars(text, PROOF_CHARS).is_some_and(|start| heard.contains(start));
        let starts_over = common_prefix(heard, core) >= core.len().min(12) || says_again(core);
        let ending = &core[last_chars(core, PROOF_CHARS)..];
        let is_old = heard.len() >= PROOF_CHARS
            && (core.contains(heard.trim_end()) || ending != core && heard.contains(ending));
        if self.method != Method::Echo
            || heard.is_empty()
            || self.repeats
            || self.parrots(heard)
            || starts_over
            || is_old
            || says_again(self.quote(sent))
        {
            return Fit::Misfit;
        }
        // Whole words that are said twice, too few to prove anything.
        let starts = sent
            .char_indices()
            .rev()
            .take(PROOF_CHARS + 1)
            .filter(|(_, c)| c.is_whitespace());
        let twice = starts
            .map(|(at, c)| &sent[at + c.len_utf8()..])
            .filter(|words| words.trim().len() >= 4 && sent.matches(words).count() == 1);
        let rest = twice.filter_map(|words| heard.strip_prefix(words)).last();
        Fit::Joined(Join::Unproven, rest.unwrap_or(&self.heard).to_owned())
    }
}

/// Whether `text` holds more of `wording` than chance would put there.
pub fn copies(text: &str, wording: &str) -> bool {
    let mut openings = wording.split("{tail}").flat_map(|part| {
        let starts = part.match_indices(['.', '\n']).map(|(at, _)| at).chain([0]);
        starts.filter_map(|at| first_chars(from_first_word(&part[at..]), COPY_CHARS))
    });
    openings.any(|opening| text.contains(opening))
}

/// Whether `text` is a remark before the echo, and not answer that would be lost with it.
fn is_preface(text: &str, before_the_quote: bool, core: &str) -> bool {
    let text = text.trim_end();
    let last_line = text.lines().next_back().unwrap_or_default();
    let text = if last_line.trim_start().starts_with("```") {
        &text[..text.len() - last_line.len()]
    } else {
        text
    };
    let bare = text.trim_matches(|c: char| c.is_whitespace() || DECORATION.contains(&c));
    let lowercase = bare.to_lowercase();
    let speaks = bare.starts_with(|c: char| c.is_alphabetic() && !c.is_lowercase())
        || ["continu", "resum"]
            .iter()
            .any(|stem| lowercase.contains(stem));
    let closes = text
        .trim_end()
        .trim_end_matches(['"', '“', '`'])
        .trim_end()
        .ends_with([':', '.', '!', '…', ')', ']', '：', '。']);
    let is_answer =
        bare.contains("```") || bare.contains("\n<") || common_prefix(bare, core) >= PROOF_CHARS;
    bare.is_empty()
        || text.len() <= LONGEST_PREFACE_BYTES
            && speaks
            && !is_answer
            && (closes || before_the_quote)
}

fn from_first_word(text: &str) -> &str {
    text.trim_start_matches(|c: char| !c.is_alphanumeric())
}

/// Where the last `count` characters begin.
fn last_chars(text: &str, count: usize) -> usize {
    text.char_indices()
        .rev()
        .take(count)
        .last()
        .map_or(0, |(at, _)| at)
}

fn first_chars(text: &str, count: usize) -> Option<&str> {
    text.char_indices().nth(count).map(|(at, _)| &text[..at])
}

/// The latest start, no later than `latest`, of an ending that occurs nowhere else in `text`.
fn unique_ending(text: &str, latest: usize) -> usize {
    let is_unique =
        |start: usize| memmem::find(text.as_bytes(), &text.as_bytes()[start..]) == Some(start);
    if is_unique(latest) {
        return latest;
    }
    let (mut unique, mut repeated) = (0, latest);
    while repeated - unique > 1 {
        let middle = unique.midpoint(repeated);
        *if is_unique(middle) {
            &mut unique
        } else {
            &mut repeated
        } = middle;
    }
    // An ending that overlaps its own earlier copy lies in a run of repeats, and what follows may look just like it.
    // Only the beginning of the run says how long it is.
    let (bytes, longest_repeat) = (text.as_bytes(), text.len() - repeated);
    let copy = memmem::rfind(&bytes[..text.len() - 1], &bytes[repeated..])
        .filter(|copy| repeated - copy <= longest_repeat);
    text.floor_char_boundary(copy.map_or(unique, |copy| copy.saturating_sub(1)))
}

fn common_prefix(a: &str, b: &str) -> usize {
    a.chars()
        .zip(b.chars())
        .take_while(|(a, b)| a == b)
        .map(|(c, _)| c.len_utf8())
        .sum()
}

fn common_suffix(a: &str, b: &str) -> usize {
    a.chars()
        .rev()
        .zip(b.chars().rev())
        .take_while(|(a, b)| a == b)
        .map(|(c, _)| c.len_utf8())
        .sum()
}

#[cfg(test)]
mod tests;
