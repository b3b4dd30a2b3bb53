//! Reads the details of a refusal that a fix needs, such as the cap that it states or the field
//! that it names.

use super::{
    Fix,
    parameters::{may_drop, output_cap},
};
use crate::{
    json::Object,
    outcome::Failure,
    protocol::{Dialect, Endpoint, Protocol, Reasoning, schema::DISPENSABLE},
};

/// The least output worth asking for when the prompt or the credit leaves little room.
const SMALLEST_USEFUL_CAP: u64 = 1024;
const USUAL_LONGEST_NAME: u64 = 64;
/// Fields that [`Evidence::named_fields`] never drops, since reasoning has symptoms of its own.
const REASONING_FIELDS: [&str; 3] = ["reasoning_effort", "reasoning", "thinking"];
#[rustfmt::skip]
const NESTED_FIELDS: [&str; 11] = [
    "reasoning_content", "reasoning_details", "extra_content", "cache_control",
    "eager_input_streaming", "input_examples", "citations", "caller", "strict",
    "annotations", "refusal",
];
pub const COUNTS_THE_PROMPT: &[&str] = &[
    "in the completion",
    "in the output",
    "exceed context limit",
    "input tokens",
    "`inputs` tokens",
    "prompt tokens",
];

pub struct Evidence<'a> {
    /// The error's code, parameter and message, in lower case.
    pub text: String,
    pub sent: &'a Object,
    pub dialect: &'a dyn Dialect,
}

impl Evidence<'_> {
    /// OpenAI's newest models take some requests only in the Responses protocol.
    pub fn other_endpoint(&self) -> Option<Fix> {
        let chat_path = |dialect: &dyn Dialect| dialect.path(Endpoint::Chat);
        let was_chat = chat_path(self.dialect) == chat_path(Protocol::OpenAi.dialect());
        was_chat.then_some(Fix::Speak(Protocol::Responses))
    }

    pub fn says_any(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.text.contains(phrase))
    }

    pub fn affordable_cap(&self) -> Option<Fix> {
        self.cap_if_useful(self.number_after(&["can only afford"])?)
    }

    /// The output cap that the error states. One that counts the prompt is passed over, since its
    /// figure would not hold for another request.
    pub fn stated_cap(&self) -> Option<Fix> {
        let asked = self
            .asked_cap()
            .filter(|_| !self.says_any(COUNTS_THE_PROMPT))?;
        let exclusive = u64::from(self.text.contains("(exclusive)"));
        let caps = numbers(&self.text).map(|number| number.saturating_sub(exclusive));
        // Gateways put the status in the message.
        caps.filter(|cap| (64..asked).contains(cap) && !(400..500).contains(cap))
            .max()
            .map(Fix::CapOutput)
    }

    pub fn cap_left_by_the_prompt(&self) -> Option<Fix> {
        self.cap_if_useful(self.room_left_by_the_prompt()?)
    }

    /// For an error that wants a lower cap and gives no figure to work it out from.
    pub fn halved_cap(&self) -> Option<Fix> {
        let asked = self.asked_cap()?;
        let has_figures = self
            .room_left_by_the_prompt()
            .is_some_and(|room| room < asked);
        self.cap_if_useful(asked / 2).filter(|_| !has_figures)
    }

    pub fn shorter_names(&self) -> Option<Fix> {
        let stated = self.number_after(&["maximum length", "max length", "at most", "longer than"]);
        let limit = stated
            .filter(|limit| (24..=256).contains(limit))
            .unwrap_or(USUAL_LONGEST_NAME);
        Some(Fix::ShortenToolNames(limit as usize))
    }

    pub fn nearest_reasoning(&self) -> Option<Fix> {
        let asked = self.dialect.reasoning(self.sent)?;
        let is_named =
            self.is_named(asked.name()) || asked > Reasoning::High && self.says_any(&["one of"]);
        asked
            .nearest()
            .filter(|_| is_named)
            .map(|_| Fix::AvoidReasoning(asked))
    }

    pub fn named_keywords(&self) -> Option<Fix> {
        let is_refused = |keyword: &&str| {
            self.is_named(keyword) && self.sent.mentions("tools", &format!("\"{keyword}\""))
        };
        Some(Fix::DropSchemaKeywords(
            DISPENSABLE.into_iter().filter(is_refused).collect(),
        ))
    }

    pub fn named_nested_field(&self) -> Option<Fix> {
        NESTED_FIELDS
            .into_iter()
            .find(|field| self.is_named(field))
            .map(Fix::DropInside)
    }

    pub fn named_fields(&self) -> Option<Fix> {
        let named = self.sent.fields().map(|(field, _)| field).filter(|field| {
            Failure::code(field).is_some()
                && self.is_named(field)
                && may_drop(self.sent, field)
                && !REASONING_FIELDS.contains(field)
        });
        // One complaint may mention a second field in passing, but some errors hold several.
        let complaints = self.text.matches("unknown name").count().max(1);
        Some(Fix::Drop(
            named.take(complaints).map(String::from).collect(),
        ))
    }

    /// Whether the error has `name` as a whole word. A short name such as `store` could be ordinary
    /// English, so it counts only after a quote mark or beside a colon.
    fn is_named(&self, name: &str) -> bool {
        let in_word = |c: char| c.is_alphanumeric() || c == '_';
        self.text
            .match_indices(&name.to_lowercase())
            .any(|(at, name)| {
                let before = &self.text[..at];
                let after = &self.text[at + name.len()..];
                let is_set_off = before.ends_with(['\'', '"', '`'])
                    || before.ends_with(": ")
                    || after.starts_with(':');
                !before.ends_with(in_word)
                    && !after.starts_with(in_word)
                    && (is_set_off || name.contains(['_', '$']) || name.len() > 8)
            })
    }

    /// The error gives the window, and either the prompt's size or the sum of that and the cap.
    fn room_left_by_the_prompt(&self) -> Option<u64> {
        let window = self.number_after(&["context length", "must be <=", ">"])?;
        let by_the_sum = || {
            self.number_after(&["requested"])?
                .checked_sub(self.asked_cap()?)
        };
        let prompt = self
            .number_after(&["context limit", "request has", "given:"])
            .or_else(by_the_sum)?;
        Some(window.saturating_sub(prompt))
    }

    fn asked_cap(&self) -> Option<u64> {
        output_cap(self.sent, self.dialect)
    }

    fn number_after(&self, phrases: &[&str]) -> Option<u64> {
        phrases
            .iter()
            .find_map(|phrase| numbers(self.text.split_once(phrase)?.1).next())
    }

    fn cap_if_useful(&self, cap: u64) -> Option<Fix> {
        let fix = if self.asked_cap().is_some() {
            Fix::CapOutput
        } else {
            Fix::SupplyCap
        };
        (cap >= SMALLEST_USEFUL_CAP).then_some(fix(cap))
    }
}

/// Whole words only, so that the date in a model's name is not a number.
fn numbers(text: &str) -> impl Iterator<Item = u64> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !",-_".contains(c));
    words.flat_map(|word| {
        let grouped = word
            .trim_end_matches(',')
            .split(',')
            .skip(1)
            .all(|group| group.len() == 3);
        let joined = if grouped {
            word.replace(',', "")
        } else {
            word.to_owned()
        };
        joined
            .split(',')
            .filter_map(|digits| digits.parse().ok())
            .collect::<Vec<_>>()
    })
}
