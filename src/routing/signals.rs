//! Reads from a request what routing rules may look at: the person's words, the agent's mode, and
//! how deep it is in a tool loop.
//!
//! Agents pad a short task with pages of context, and put tool output into user messages. So most
//! of this file is about finding what the person really wrote.

use std::borrow::Cow;

use memchr::memmem;

use crate::{
    config::Mode,
    fingerprint::Fingerprint,
    protocol::{MessageView, Request, Role},
};

/// More than this was pasted, and says nothing new about the task.
const MOST_WORD_BYTES: usize = 1 << 20;
const MOST_PARTS: usize = 1024;
/// Where Cline puts the person's words, when it puts other text around them.
const SPEECH_TAGS: [&str; 5] = ["task", "user_input", "user_message", "feedback", "answer"];
const PADDING_TAGS: [&str; 6] = [
    "environment_details",
    "system-reminder",
    "file_content",
    "folder_content",
    "explicit_instructions",
    "mode_notice",
];
const CANNED_OPENINGS: [&str; 4] = [
    "[SYSTEM]",
    "[ERROR] You did not use a tool",
    "# task_progress",
    "# TODO LIST",
];
/// The XML engine's tools whose result is the person's reply.
const ASKING_TOOLS: [&str; 3] = [
    "[attempt_completion",
    "[ask_followup_question",
    "[plan_mode_respond",
];

#[derive(Debug, Default)]
pub struct Signals {
    /// What the person last wrote.
    pub words: String,
    /// How many messages came before that.
    pub position: usize,
    pub mode: Mode,
    /// Tool rounds since then.
    pub tool_depth: usize,
    pub images: bool,
    /// The same on every request of a conversation.
    pub opening: Fingerprint,
}

/// What the person wrote in a message, if anything.
fn speech(message: &MessageView) -> Option<String> {
    let words = (message.role == Role::User).then(|| persons_words(&message.texts()));
    words.filter(|words| !words.is_empty())
}

impl Signals {
    pub fn of(request: &Request) -> Self {
        let messages = request.messages();
        let mut signals = Self::default();
        for (index, message) in messages.iter().enumerate().rev() {
            if let Some(words) = speech(message) {
                signals.words = words;
                signals.position = index;
                break;
            }
            signals.tool_depth += usize::from(message.role == Role::Assistant);
        }
        signals.opening = Fingerprint::of(messages.iter().take(4).find_map(speech));
        signals.images = messages
            .iter()
            .any(|message| has_image(message.content.bytes()));

        let apart = request.system_prompt();
        let leading = messages
            .iter()
            .take_while(|message| message.role == Role::System);
        let mut system = apart.iter().chain(leading).flat_map(MessageView::texts);
        let plans_natively =
            system.any(|text| text.lines().any(|line| line.trim_end() == "# Plan Mode"));
        let last_user = messages.iter().rfind(|message| message.role == Role::User);
        if plans_natively || last_user.is_some_and(|message| states_plan_mode(&message.texts())) {
            signals.mode = Mode::Plan;
        }
        signals
    }
}

/// Whether content has a part of an image type. This searches the bytes, which is cheaper than
/// reading each part.
pub(super) fn has_image(json: &[u8]) -> bool {
    let kinds: [&[u8]; 3] = [b"\"image\"", b"\"image_url\"", b"\"input_image\""];
    let is_a_type = |at: usize| {
        let key = json[..at].trim_ascii_end().strip_suffix(b":");
        key.is_some_and(|key| key.trim_ascii_end().ends_with(b"\"type\""))
    };
    memmem::find_iter(json, b"image").any(|at| {
        let quote = json[..at]
            .iter()
            .rev()
            .take("\"input_".len())
            .position(|byte| *byte == b'"');
        let start = quote.map(|back| at - back - 1);
        start.is_some_and(|start| {
            kinds.iter().any(|kind| json[start..].starts_with(kind)) && is_a_type(start)
        })
    })
}

/// Whether Cline's XML engine says that it is in plan mode. The last statement counts, since tool
/// output before it can hold anything.
fn states_plan_mode(parts: &[Cow<str>]) -> bool {
    let stated = parts.iter().rev().find_map(|text| {
        let mut lines = text.lines().rev().map(str::trim_end);
        let following = lines
            .clone()
            .zip(lines.by_ref().skip(1))
            .find(|(_, line)| *line == "# Current Mode");
        following.map(|(mode, _)| mode == "PLAN MODE")
    });
    stated.unwrap_or(false)
}

fn persons_words(parts: &[Cow<str>]) -> String {
    let opening = parts.first().map_or("", |text| text.trim_start());
    // The heading quotes the command, which may have several lines.
    let heading = opening
        .split_once("] Result:")
        .and_then(|(heading, _)| heading.strip_prefix('['));
    let is_result =
        heading.is_some_and(|heading| !heading.contains('\n') || heading.contains(" for '"));
    let was_asked = ASKING_TOOLS.iter().any(|tool| opening.starts_with(tool));
    if is_result && !was_asked {
        // Files and command output can hold any tag, but this sentence comes only from the agent.
        let feedback = parts.iter().filter_map(|text| {
            Some(
                text.split_once("The user provided the following feedback")?
                    .1,
            )
        });
        return feedback
            .filter_map(|text| element(text, "feedback"))
            .map(|[_, inside, _]| inside.trim())
            .collect();
    }
    let canned = |text: &Cow<str>| {
        CANNED_OPENINGS
            .iter()
            .any(|opening| text.trim_start().starts_with(opening))
    };
    let parts: Vec<_> = parts
        .iter()
        .take(MOST_PARTS)
        .map(|text| without_padding(text))
        .filter(|text| !canned(text))
        .collect();
    let mut words: Vec<_> = parts
        .iter()
        .flat_map(|text| SPEECH_TAGS.iter().filter_map(|tag| speech_in(text, tag)))
        .collect();
    if words.is_empty() && !is_result {
        words.extend(
            parts
                .iter()
                .map(|text| text.trim())
                .filter(|text| !text.is_empty() && !text.starts_with("[TASK RESUMPTION]")),
        );
    }
    let mut joined = String::new();
    for (index, part) in words.into_iter().enumerate() {
        let Some(room) = MOST_WORD_BYTES.checked_sub(joined.len()) else {
            break;
        };
        joined.extend((index > 0).then_some('\n'));
        joined += &part[..part.floor_char_boundary(room)];
    }
    joined
}

/// The agent's `<task>` opens its part. One further on is the person's own markup.
fn speech_in<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
    let [before, inside, _] = element(text, tag)?;
    (tag != "task" || before.trim().is_empty()).then(|| inside.trim())
}

fn without_padding(text: &str) -> Cow<'_, str> {
    PADDING_TAGS.iter().fold(text.into(), |text, tag| {
        let mut kept = String::new();
        let mut rest = &*text;
        while let Some([before, _, after]) = element(rest, tag) {
            kept += before;
            rest = after;
        }
        if rest.len() == text.len() {
            text
        } else {
            (kept + rest).into()
        }
    })
}

/// The text before, inside and after the first `<tag …>…</tag>`. A padding tag may be anywhere, and
/// any other must begin a line or follow another tag.
fn element<'a>(text: &'a str, tag: &str) -> Option<[&'a str; 3]> {
    let opener = format!("<{tag}");
    let is_opener = |&at: &usize| {
        let line_so_far = text[..at].trim_end_matches([' ', '\t']);
        let padding = PADDING_TAGS.contains(&tag);
        text[at + opener.len()..].starts_with(['>', ' '])
            && (padding || line_so_far.is_empty() || line_so_far.ends_with(['\n', '>']))
    };
    let start = memmem::find_iter(text.as_bytes(), opener.as_bytes()).find(is_opener)?;
    let (inside, after) = text[start..]
        .split_once('>')?
        .1
        .split_once(&format!("</{tag}>"))?;
    Some([&text[..start], inside, after])
}
