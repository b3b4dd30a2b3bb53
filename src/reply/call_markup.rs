//! Finds a tool call that a model wrote into its text, in the markup that it was trained on.
//!
//! A server should turn that markup into a real call, and sometimes does not. The agent then shows
//! it to the user and stops, as if the work were done.

mod parse;

use super::calls::Calls;
use crate::{
    outcome::Cause,
    protocol::{Event, Kind, Request, ToolCall},
    rescue::{Lead, structure},
};

const LONGEST_TAG_BYTES: usize = 160;
/// Each check reads the text again, and an answer with this many quotes is about the markup.
const MOST_QUOTES: usize = 32;

/// Offsets are into the reply's text, which every method is handed.
pub enum CallMarkup {
    Watching {
        /// No markup begins before this.
        cleared: usize,
        /// The pieces that reach past `cleared`. Together they are the end of the text.
        held: Vec<Event>,
        quotes: usize,
        lead: Option<Lead>,
    },
    /// Nothing from `start` on has been passed on.
    Found {
        start: usize,
    },
    Off,
}

/// What the text turned out to end with.
pub enum Ending {
    Text(Vec<Event>),
    Calls(Vec<ToolCall>),
}

enum Sighting {
    Markup,
    TooEarlyToTell,
    Other,
}

impl CallMarkup {
    pub fn watching(lead: Option<Lead>) -> Self {
        Self::Watching {
            cleared: 0,
            held: Vec::new(),
            quotes: 0,
            lead,
        }
    }

    pub fn holds_text(&self) -> bool {
        match self {
            Self::Watching { held, .. } => !held.is_empty(),
            Self::Found { .. } => true,
            Self::Off => false,
        }
    }

    /// `text` ends with `piece`. Whatever is surely no markup goes to `pass`.
    pub fn filter(
        &mut self,
        text: &str,
        piece: Event,
        request: &Request,
        mut pass: impl FnMut(Event),
    ) {
        let (cleared, held, quotes, lead) = match self {
            Self::Watching {
                cleared,
                held,
                quotes,
                lead,
            } => (cleared, held, quotes, lead.as_ref()),
            Self::Found { .. } => return,
            Self::Off => return pass(piece),
        };
        if held.is_empty() {
            *cleared = text.len() - length(&piece);
        }
        while let Some(offset) = memchr::memchr(b'<', &text.as_bytes()[*cleared..]) {
            let start = *cleared + offset;
            *cleared = start;
            match sight(&text[start..]) {
                Sighting::Other => {}
                _ if *quotes >= MOST_QUOTES || request.tools().is_empty() => break,
                Sighting::TooEarlyToTell => return held.push(piece),
                Sighting::Markup if is_quoted(lead, &text[..start]) => *quotes += 1,
                Sighting::Markup => {
                    let first_held =
                        text.len() - held.iter().chain([&piece]).map(length).sum::<usize>();
                    if first_held < start {
                        pass(Kind::Text(text[first_held..start].to_owned()).into());
                    }
                    *self = Self::Found { start };
                    return;
                }
            }
            *cleared += 1;
        }
        held.drain(..).chain([piece]).for_each(pass);
    }

    /// Gives up on what only looks like the beginning of markup.
    pub fn flush(&mut self) -> Vec<Event> {
        match self {
            Self::Watching { held, .. } => std::mem::take(held),
            Self::Found { .. } | Self::Off => Vec::new(),
        }
    }

    /// The text is over. `made` has the reply's real calls.
    pub fn end(&mut self, text: &str, made: &Calls, request: &Request) -> Result<Ending, Cause> {
        let start = match self {
            Self::Found { start } => *start,
            Self::Watching {
                cleared,
                held,
                lead,
                ..
            } if !held.is_empty()
                && is_bare_opener(&text[*cleared..])
                && !is_quoted(lead.as_ref(), &text[..*cleared]) =>
            {
                return Err(Cause::DamagedCall);
            }
            _ => return Ok(Ending::Text(self.flush())),
        };
        let (before, markup) = text.split_at(start);
        let (mut calls, after) = parse::calls(markup, request).ok_or(Cause::DamagedCall)?;
        calls.retain(|call| !made.contains(call));
        let is_inside_a_line = !last_line(before).trim().is_empty();
        let rest_of_line = after.lines().next().unwrap_or_default();
        let is_talked_about = is_inside_a_line && !rest_of_line.trim().is_empty();
        // Some servers make the calls and leave the markup too, which loses nothing.
        if is_talked_about || calls.is_empty() {
            Ok(Ending::Text(vec![Kind::Text(markup.to_owned()).into()]))
        } else if after.trim().is_empty()
            && calls.iter().all(|call| request.tool(&call.name).is_some())
        {
            Ok(Ending::Calls(calls))
        } else {
            Err(Cause::DamagedCall)
        }
    }
}

fn length(piece: &Event) -> usize {
    match &piece.kind {
        Kind::Text(text) => text.len(),
        _ => 0,
    }
}

fn last_line(text: &str) -> &str {
    text.rsplit('\n').next().unwrap_or_default()
}

/// `text` begins with `<`.
fn sight(text: &str) -> Sighting {
    let inside = &text[1..];
    if !inside
        .chars()
        .next()
        .is_none_or(|first| "tfms|｜".contains(first))
    {
        return Sighting::Other;
    }
    let in_reach = &inside[..inside.floor_char_boundary(LONGEST_TAG_BYTES)];
    let Some(end) = in_reach.find(['>', '<', '\n']) else {
        return if in_reach == inside {
            Sighting::TooEarlyToTell
        } else {
            Sighting::Other
        };
    };
    let Some(after) = inside[end..]
        .strip_prefix('>')
        .filter(|_| opens_a_call(&inside[..end]))
    else {
        return Sighting::Other;
    };
    // A sentence that names the tag goes on with a space and a word, or with punctuation.
    match after.trim_start_matches(' ').chars().next() {
        None if after.len() < LONGEST_TAG_BYTES => Sighting::TooEarlyToTell,
        Some('{' | '[' | '<' | '\r' | '\n') => Sighting::Markup,
        _ if after.starts_with(char::is_alphabetic) => Sighting::Markup,
        _ => Sighting::Other,
    }
}

fn opens_a_call(tag: &str) -> bool {
    let is_special_token =
        tag.starts_with(['|', '｜']) && (tag.contains("DSML") || tag.contains("tool"));
    is_special_token
        || tag.starts_with("function=")
        || [
            "tool_call",
            "tool_calls",
            "minimax:tool_call",
            "seed:tool_call",
        ]
        .contains(&tag)
}

fn is_bare_opener(text: &str) -> bool {
    let tag = text.trim().trim_start_matches('<');
    tag.strip_suffix('>')
        .map_or(tag.contains("DSML"), opens_a_call)
}

/// Whether what follows `before` stands in code or in a quotation, in the answer as a whole.
fn is_quoted(lead: Option<&Lead>, before: &str) -> bool {
    let joined = lead.map(|lead| lead.joined_to(before));
    let before = joined.as_deref().unwrap_or(before);
    let line = last_line(before);
    line.starts_with("    ")
        || line.trim_start().starts_with('>')
        || line.ends_with(['"', '\'', '“'])
        || structure::ends_inside_code(before)
}
