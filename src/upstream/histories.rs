//! The history behind recent stored answers, so that a request which names one can go to any model.
//!
//! It is kept in bounded memory, never on disk, and apart for each client key.

use bytes::Bytes;
use hashlink::LruCache;
use parking_lot::Mutex;

use crate::{config::Name, fingerprint::Fingerprint};

const MOST_BYTES: usize = 32 << 20;
/// About two million tokens, which is more than any model takes.
const LARGEST_HISTORY: usize = 8 << 20;
const MOST_HISTORIES: usize = 10_000;

pub struct Histories(Mutex<Memory>);

struct Memory {
    /// In the order in which they were kept. Each holds all its earlier turns, so the oldest are
    /// the ones that a conversation no longer needs. `None` if two answers have had one key.
    by_answer: LruCache<Key, Option<Bytes>>,
    bytes: usize,
}

/// An id is unique only at its provider, so the model that was asked for tells two apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    answer: Fingerprint,
    asked_model: Fingerprint,
}

impl Key {
    fn new(account: Option<&Name>, asked_model: &str, answer_id: &str) -> Self {
        Self {
            answer: Fingerprint::of([account.map_or("", |name| name), answer_id]),
            asked_model: Fingerprint::of([asked_model]),
        }
    }
}

impl Default for Histories {
    fn default() -> Self {
        Self(Mutex::new(Memory {
            by_answer: LruCache::new_unbounded(),
            bytes: 0,
        }))
    }
}

impl Histories {
    pub fn keep(&self, account: Option<&Name>, asked_model: &str, answer_id: &str, history: Bytes) {
        let size = |history: &Option<Bytes>| history.as_ref().map_or(0, Bytes::len);
        let key = Key::new(account, asked_model, answer_id);
        let mut history = Some(history).filter(|history| history.len() <= LARGEST_HISTORY);
        let mut memory = self.0.lock();
        if let Some(earlier) = memory.by_answer.remove(&key) {
            memory.bytes -= size(&earlier);
            // A repeated id is ambiguous, unless the history is the same too, as after a hit in the
            // answer cache.
            history = history.filter(|history| earlier.as_ref() == Some(history));
        }
        memory.bytes += size(&history);
        memory.by_answer.insert(key, history);
        while (memory.bytes > MOST_BYTES || memory.by_answer.len() > MOST_HISTORIES)
            && let Some((_, oldest)) = memory.by_answer.remove_lru()
        {
            memory.bytes -= size(&oldest);
        }
    }

    /// `None` unless exactly one answer can be meant.
    pub fn behind(
        &self,
        account: Option<&Name>,
        asked_model: &str,
        answer_id: &str,
    ) -> Option<Bytes> {
        let key = Key::new(account, asked_model, answer_id);
        let memory = self.0.lock();
        if let Some(history) = memory.by_answer.peek(&key) {
            return history.clone();
        }
        // The conversation may have changed its model.
        let mut others = memory
            .by_answer
            .iter()
            .filter(|(other, _)| other.answer == key.answer);
        match (others.next(), others.next()) {
            (Some((_, history)), None) => history.clone(),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_has_its_own_histories_and_the_oldest_make_room() {
        let histories = Histories::default();
        let (one, other) = (Name::from("one"), Name::from("other"));
        for id in ["1", "2", "3", "4", "5"] {
            histories.keep(Some(&one), "m", id, vec![0; LARGEST_HISTORY].into());
        }
        assert!(histories.behind(Some(&one), "m", "1").is_none());
        assert!(histories.behind(Some(&one), "m", "2").is_some());
        assert!(histories.behind(Some(&other), "m", "2").is_none());
        assert!(histories.behind(None, "m", "2").is_none());
    }

    #[test]
    fn a_history_is_found_only_if_no_other_can_be_meant() {
        let histories = Histories::default();
        let keep = |model, history: &'static str| histories.keep(None, model, "1", history.into());
        let behind = |model| histories.behind(None, model, "1");
        keep("a", "first");
        keep("a", "first");
        assert_eq!(behind("b").unwrap(), "first");
        keep("b", "second");
        assert_eq!(behind("a").unwrap(), "first");
        assert_eq!(behind("c"), None);
        keep("a", "third");
        assert_eq!(behind("a"), None);
    }
}
