//! Finds a tool call that a model wrote into its text, in the markup that it was trained on.
//!
//! A server should turn that markup into a real call, and sometimes does not. The agent then shows
//! it to the user and stops, as if the work were done. Qwen and DeepSeek do this:
//! <https://github.com/QwenLM/qwen-code/issues/10692>,
//! <https://github.com/sgl-project/sglang/issues/40236>.
//!
//! Markup counts as a call only at the very end of an answer. If it is quoted, or prose follows it,
//! it is text.

mod parse;

use super::calls::Calls;
use crate::{
    protocol::{Request, ToolCall},
    rescue::{Lead, structure},
};

const LONGEST_TAG_BYTES: usize = 160;
/// The search stops after this many quoted tags. Each check rescans the text, and such an answer is
/// discussing the markup.
const MOST_QUOTES: usize = 32;

/// Watches a reply's text, which every method is handed. Offsets are into that text.
pub struct CallMarkup {
    /// Where possible or definite markup begins. `None` if the text so far has none.
    suspect: Option<Suspect>,
    quotes: usize,
    lead: Option<Lead>,
}

#[derive(Clone, Copy)]
enum Suspect {
    /// What begins here may yet become an opening tag.
    Possible(usize),
    /// Markup begins here.
    Found(usize),
}

/// What the text turned out to end with.
pub enum Ending {
    Text,
    /// Calls, whose markup is the last `bytes` of the text.
    Calls {
        calls: Vec<ToolCall>,
        bytes: usize,
    },
    /// Markup that is malformed or cut, or that calls a tool which was not offered.
    Damaged {
        bytes: usize,
    },
}

enum Sighting {
    Markup,
    TooEarlyToTell,
    Other,
}

impl CallMarkup {
    /// `lead` is the text that the reply continues, in which a quotation may have begun.
    pub fn new(lead: Option<Lead>) -> Self {
        Self {
            suspect: None,
            quotes: 0,
            lead,
        }
    }

    /// Whether the end of the text must be kept back.
    pub fn is_suspicious(&self) -> bool {
        self.suspect.is_some()
    }

    /// Looks at `text`, whose last `new_bytes` are new.
    pub fn watch(&mut self, text: &str, new_bytes: usize, request: &Request) {
        let from = match self.suspect {
            Some(Suspect::Found(_)) => return,
            Some(Suspect::Possible(start)) => start,
            None => text.len() - new_bytes,
        };
        self.suspect = self
            .search(text, from)
            .filter(|_| !request.tools().is_empty());
    }

    /// Treats a half-written opening tag as ordinary text, once a block closes or real calls begin.
    pub fn give_up_on_a_part(&mut self) {
        self.suspect
            .take_if(|suspect| matches!(suspect, Suspect::Possible(_)));
    }

    fn search(&mut self, text: &str, from: usize) -> Option<Suspect> {
        for offset in memchr::memchr_iter(b'<', &text.as_bytes()[from..]) {
            let start = from + offset;
            match sight(&text[start..]) {
                Sighting::Other => {}
                _ if self.quotes >= MOST_QUOTES => break,
                Sighting::TooEarlyToTell => return Some(Suspect::Possible(start)),
                Sighting::Markup if is_quoted(self.lead.as_ref(), &text[..start]) => {
                    self.quotes += 1
                }
                Sighting::Markup => return Some(Suspect::Found(start)),
            }
        }
        None
    }

    /// The text is over. `made` has the reply's real calls.
    pub fn end(&mut self, text: &str, made: &Calls, request: &Request) -> Ending {
        while let Some(Suspect::Found(start)) = self.suspect {
            let markup = &text[start..];
            let bytes = markup.len();
            let after = match parse::calls(markup, request) {
                Some((mut calls, after)) if after.trim().is_empty() => {
                    // Some servers make the calls and leave the markup too, which loses nothing.
                    calls.retain(|call| !made.contains(call));
                    let are_offered = calls.iter().all(|call| request.tool(&call.name).is_some());
                    return match (calls.is_empty(), are_offered) {
                        (true, _) => Ending::Text,
                        (false, true) => Ending::Calls { calls, bytes },
                        (false, false) => Ending::Damaged { bytes },
                    };
                }
                Some((_, after)) => after,
                None => match prose_after(markup) {
                    Some(prose) => prose,
                    None => return Ending::Damaged { bytes },
                },
            };
            // That markup was talked about, but more may follow.
            self.quotes += 1;
            self.suspect = self.search(text, text.len() - after.len());
        }
        match self.suspect {
            Some(Suspect::Possible(start))
                if is_bare_opener(&text[start..])
                    && !is_quoted(self.lead.as_ref(), &text[..start]) =>
            {
                Ending::Damaged {
                    bytes: text.len() - start,
                }
            }
            _ => Ending::Text,
        }
    }
}

/// The prose that follows malformed markup. `None` if the markup is not closed, or runs to the end.
fn prose_after(markup: &str) -> Option<&str> {
    let (opener, _) = markup.strip_prefix('<')?.split_once('>')?;
    let name = opener.split([' ', '=']).next()?;
    // Special tokens come in pairs such as `<|tool_calls_begin|>` and `<|tool_calls_end|>`.
    let closer = match name.contains("begin") {
        true => format!("<{}>", name.replace("begin", "end")),
        false => format!("</{name}>"),
    };
    let (_, after) = markup.rsplit_once(&closer)?;
    let next = after.trim_start();
    (!next.is_empty() && !next.starts_with('<')).then_some(after)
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
