//! Makes a conversation fit a smaller or a blind model, by replacing parts of it with notes.
//!
//! The oldest tool results, images and reasoning give way first. The system prompt, the tools, the
//! user's words, every call and the latest rounds stay. What is saved is rounded up to a large step,
//! so that the cut stays in one place for many turns and the prompt cache holds.

use bytes::Bytes;
use serde_json::Value;

use super::{
    Dialect,
    editing::{Node, visit_tree},
    tokens,
};
use crate::json::{self, Object, Raw};

/// How many of the latest rounds of tool calls and their results are kept intact. A history with
/// fewer rounds is not shortened at all. A round's results may be several entries in a row.
const LATEST_ROUNDS: usize = 2;
/// A result of no more tokens than this is hardly longer than the note.
const SHORT_RESULT: u64 = 40;
const RESULT_NOTE: &str =
    "[This old result was left out to fit the model. Call the tool again if you need it.]";
const OLD_IMAGE_NOTE: &str = "[An old image was left out to fit the model.]";
const BLIND_NOTE: &str = "[An image was here. This model cannot see it.]";

/// What has been left out.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Omitted {
    pub results: usize,
    pub images: usize,
    pub tokens: u64,
}

impl Omitted {
    fn plus(self, more: Self) -> Self {
        Self {
            results: self.results + more.results,
            images: self.images + more.images,
            tokens: self.tokens + more.tokens,
        }
    }
}

/// Shortens a prompt of `tokens` to at most `room`. `None`, with the body unchanged, if that cannot be done.
pub fn shorten(
    body: &mut Object,
    dialect: &dyn Dialect,
    tokens: u64,
    room: u64,
) -> Option<Omitted> {
    let excess = tokens.saturating_sub(room);
    if excess == 0 {
        return Some(Omitted::default());
    }
    let key = dialect.fields().history;
    let history = body.raw(key)?.clone();
    let entries: Vec<_> = Raw::new(&history).items().collect();
    let is_a_result = |at: usize| holds_a_result(entries[at], dialect);
    let mut round_starts = (1..entries.len())
        .rev()
        .filter(|&at| is_a_result(at) && !is_a_result(at - 1));
    let latest = round_starts.nth(LATEST_ROUNDS - 1).unwrap_or_default();
    // The answer that made those calls keeps its reasoning.
    let old = entries[..latest]
        .iter()
        .rposition(|entry| is_the_clients(*entry, dialect))
        .map_or(0, |at| at + 1);
    let shortened: Vec<_> = entries[..old]
        .iter()
        .map(|entry| shorten_entry(*entry, &history, dialect))
        .collect();

    let most: u64 = shortened.iter().map(|(_, omitted)| omitted.tokens).sum();
    let mut steps =
        std::iter::successors(Some(room / 2), |step| Some(step / 2)).take_while(|step| *step > 0);
    let goal =
        steps.find_map(|step| Some(excess.next_multiple_of(step)).filter(|goal| *goal <= most))?;

    let mut omitted = Omitted::default();
    let mut kept = Vec::new();
    let mut entries = entries.into_iter();
    for (entry, more) in shortened {
        if omitted.tokens >= goal {
            break;
        }
        entries.next();
        kept.extend(entry);
        omitted = omitted.plus(more);
    }
    kept.extend(entries.map(|entry| history.slice_ref(entry.bytes())));
    body.set_raw(key, json::list(&kept));
    Some(omitted)
}

fn holds_a_result(entry: Raw, dialect: &dyn Dialect) -> bool {
    let mut found = false;
    visit_tree(&mut entry.tree().unwrap_or_default(), &mut |object| {
        found |= matches!(dialect.node(object), Node::Result { .. })
    });
    found
}

fn is_the_clients(entry: Raw, dialect: &dyn Dialect) -> bool {
    entry.member("role").word() == "user" || holds_a_result(entry, dialect)
}

/// An entry of `history` with long tool results and images replaced by notes, and its reasoning
/// removed. `None` if nothing is left of it.
fn shorten_entry(entry: Raw, history: &Bytes, dialect: &dyn Dialect) -> (Option<Bytes>, Omitted) {
    let Ok(before) = entry.tree() else {
        return (Some(history.slice_ref(entry.bytes())), Omitted::default());
    };
    let mut after = before.clone();
    let mut omitted = Omitted::default();
    visit_tree(&mut after, &mut |object| match dialect.node(object) {
        Node::Result { content, .. } => {
            let is_long =
                |content: &&mut Value| tokens::of_json(&json::encode(content)) > SHORT_RESULT;
            if let Some(content) = object.pointer_mut(content).filter(is_long) {
                *content = RESULT_NOTE.into();
                omitted.results += 1;
            }
        }
        Node::Image => {
            *object = dialect.text_part(OLD_IMAGE_NOTE);
            omitted.images += 1;
        }
        _ => drop_reasoning(object, dialect),
    });
    let shorter = match dialect.node(&after) {
        Node::SealedReasoning => None,
        _ if after == before => Some(history.slice_ref(entry.bytes())),
        _ => Some(json::encode(&after)),
    };
    omitted.tokens = tokens::of_json(entry.bytes())
        .saturating_sub(shorter.as_deref().map_or(0, tokens::of_json));
    (shorter, omitted)
}

fn drop_reasoning(message: &mut Value, dialect: &dyn Dialect) {
    let is_reasoning = |part: &Value| dialect.node(part) == Node::SealedReasoning;
    // DeepSeek wants the field to stay.
    if let Some(reasoning @ Value::String(_)) = message.get_mut("reasoning_content") {
        *reasoning = "(left out)".into();
    }
    if let Some(Value::Array(parts)) = message.get_mut("content")
        && !parts.iter().all(is_reasoning)
    {
        parts.retain(|part| !is_reasoning(part));
    }
}

/// Replaces every image by a note that tells the model so. Returns how many there were.
pub fn blind(body: &mut Object, dialect: &dyn Dialect) -> Result<usize, json::TooLarge> {
    let mut images = 0;
    body.retain_items(dialect.fields().history, |entry| {
        visit_tree(entry, &mut |object| {
            if dialect.node(object) == Node::Image {
                *object = dialect.text_part(BLIND_NOTE);
                images += 1;
            }
        });
        true
    })?;
    Ok(images)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::{
        protocol::{Protocol, Recipient, translate},
        testing,
    };

    const ROOM: u64 = 12_000;

    /// A session in which round `n` has a result of `sizes[n]` tokens, and the user speaks now and then.
    fn session(protocol: Protocol, sizes: &[usize]) -> Object {
        let mut messages = vec![json!({ "role": "system", "content": "<rule>" })];
        for (n, size) in sizes.iter().enumerate() {
            let call = json!({ "id": format!("c{n}"), "function": { "name": "read", "arguments": { "n": format!("<call {n}>") } } });
            messages.extend(
                (n % 7 == 0).then(|| json!({ "role": "user", "content": format!("<words {n}>") })),
            );
            messages.push(json!({ "role": "assistant", "tool_calls": [call] }));
            messages.push(json!({ "role": "tool", "tool_call_id": format!("c{n}"), "content": format!("<result {n}>{}", "line".repeat(*size)) }));
        }
        let chat = Object::from_value(&json!({ "messages": messages }));
        translate(&chat, Protocol::OpenAi, protocol, Recipient::default())
            .unwrap()
            .body
    }

    proptest! {
        #![proptest_config(testing::seeded(6))]

        #[test]
        fn what_matters_stays_and_the_start_seldom_moves(
            sizes in prop::collection::vec(100..900usize, 50),
            protocol in prop::sample::select(&Protocol::ALL),
        ) {
            let dialect = protocol.dialect();
            let (mut earlier, mut moves) = (Vec::new(), 0);
            for rounds in 2..=sizes.len() {
                let mut body = session(protocol, &sizes[..rounds]);
                let whole = tokens::of_json(&body.to_bytes());
                shorten(&mut body, dialect, whole, ROOM).unwrap();
                let text = String::from_utf8(body.to_bytes().into()).unwrap();
                prop_assert!(tokens::of_text(&text) <= ROOM + 50);
                let calls = (0..rounds).map(|n| format!("<call {n}>"));
                let words = (0..rounds).step_by(7).map(|n| format!("<words {n}>"));
                let latest = (rounds - 2..rounds).map(|n| format!("<result {n}>"));
                for piece in calls.chain(words).chain(latest).chain(["<rule>".into()]) {
                    prop_assert!(text.contains(&piece), "{}", piece);
                }
                let history = body.view(dialect.fields().history).bytes();
                moves += u64::from(!history.starts_with(&earlier));
                earlier = history[..history.len().saturating_sub(3)].to_vec();
            }
            let growth = sizes.iter().sum::<usize>() as u64;
            prop_assert!((1..=growth / (ROOM / 2)).contains(&moves), "{} moves", moves);
        }
    }

    #[test]
    fn what_cannot_be_made_to_fit_is_left_as_it_is() {
        let whole = session(Protocol::OpenAi, &[500, 9000, 9000]);
        let mut body = whole.clone();
        assert_eq!(
            shorten(&mut body, Protocol::OpenAi.dialect(), 18_500, ROOM),
            None
        );
        assert_eq!(body, whole);
    }

    #[test]
    fn all_the_results_of_parallel_calls_are_one_round() {
        let result = |id: &str| json!({ "role": "tool", "tool_call_id": id, "content": "line".repeat(4000) });
        let calls = json!({ "role": "assistant", "tool_calls": [{ "id": "a" }] });
        let messages = json!([{ "role": "user", "content": "Go." }, calls, result("a"), result("b"), result("c"), result("d")]);
        let mut body = Object::from_value(&json!({ "messages": messages }));
        assert_eq!(
            shorten(&mut body, Protocol::OpenAi.dialect(), 16_100, ROOM),
            None
        );
    }
}
