//! Remembers which vendor issued each answer id and each piece of encrypted reasoning, since only
//! that vendor accepts it back. It also keeps the reasoning that a client of another protocol could
//! not be given.
//!
//! The memory is bounded and best-effort. What has been forgotten is sent on as it came, or done
//! without.

use bytes::Bytes;
use hashlink::LruCache;
use parking_lot::Mutex;

use crate::{
    config::Model,
    fingerprint::Fingerprint,
    protocol::{Seal, editing::SealKeeper, valid_id},
};

const MOST_ENTRIES: usize = 20_000;
const MOST_REASONING_BYTES: usize = 16 << 20;

/// What one whole reply has issued.
#[derive(Default)]
pub struct Receipt {
    /// Set in a protocol whose requests can name an earlier answer.
    pub answer_id: Option<String>,
    pub seals: Vec<Seal>,
    /// Set if the client's protocol has no place for the reasoning that led to this call.
    pub first_call_id: Option<String>,
}

pub struct Issued(Mutex<Memory>);

#[derive(Clone, Copy, PartialEq)]
enum Issuer {
    Vendor(Fingerprint),
    /// No provider has the answer that the client got under this id.
    Nobody,
    /// Several answers have had this id, as from a server that counts from one after each start.
    Several,
}

struct Memory {
    /// By an answer's id or a seal.
    issuers: LruCache<Fingerprint, Issuer>,
    /// The reasoning items that led to a call, by [`reasoning_key`].
    reasoning: LruCache<Fingerprint, Vec<Bytes>>,
    reasoning_bytes: usize,
}

impl Default for Issued {
    fn default() -> Self {
        Self(Mutex::new(Memory {
            issuers: LruCache::new(MOST_ENTRIES),
            reasoning: LruCache::new_unbounded(),
            reasoning_bytes: 0,
        }))
    }
}

impl Issued {
    pub fn note(
        &self,
        model: &Model,
        conversation: impl FnOnce() -> Fingerprint,
        receipt: Receipt,
    ) {
        if receipt.answer_id.is_none() && receipt.seals.is_empty() {
            return;
        }
        let issuer = Issuer::Vendor(vendor(model));
        let id = receipt.answer_id.map(|id| Fingerprint::of([id]));
        let call_id = receipt.first_call_id.filter(|_| !receipt.seals.is_empty());
        let key = call_id.map(|call_id| reasoning_key(model, conversation(), &call_id));
        let mut memory = self.0.lock();
        for seal in receipt.seals.iter().filter_map(|seal| seal.fingerprint) {
            memory.issuers.insert(seal, issuer);
        }
        if let Some(id) = id {
            let is_repeated = memory.issuers.contains_key(&id);
            memory
                .issuers
                .insert(id, if is_repeated { Issuer::Several } else { issuer });
        }
        if let Some(key) = key {
            memory.keep(
                key,
                receipt.seals.into_iter().map(|seal| seal.entry).collect(),
            );
        }
    }

    /// Notes that no provider has the answer which a client got under this id.
    pub fn disown(&self, answer_id: &str) {
        let id = Fingerprint::of([answer_id]);
        self.0.lock().issuers.insert(id, Issuer::Nobody);
    }

    /// Whether the vendor of `model` has sent all of an answer with this id, or may have.
    pub fn is_held_by(&self, answer_id: &str, model: &Model) -> bool {
        self.issuer_of(answer_id).is_some() && !self.is_foreign(answer_id, model)
    }

    /// Whether this id has been given to more than one answer.
    pub fn is_ambiguous(&self, answer_id: &str) -> bool {
        self.issuer_of(answer_id) == Some(Issuer::Several)
    }

    /// Whether a seal or an answer's id is known not to come from the vendor of `model`.
    pub fn is_foreign(&self, id_or_seal: &str, model: &Model) -> bool {
        match self.issuer_of(id_or_seal) {
            Some(Issuer::Vendor(issuer)) => issuer != vendor(model),
            Some(Issuer::Nobody) => true,
            Some(Issuer::Several) | None => false,
        }
    }

    fn issuer_of(&self, id_or_seal: &str) -> Option<Issuer> {
        let id_or_seal = Fingerprint::of([id_or_seal]);
        self.0.lock().issuers.get(&id_or_seal).copied()
    }

    pub fn seen_by<'a>(&'a self, model: &'a Model, conversation: Conversation<'a>) -> IssuedTo<'a> {
        IssuedTo {
            issued: self,
            model,
            conversation,
        }
    }
}

impl Memory {
    fn keep(&mut self, key: Fingerprint, entries: Vec<Bytes>) {
        let size = |entries: &[Bytes]| entries.iter().map(Bytes::len).sum::<usize>();
        self.reasoning_bytes += size(&entries);
        self.reasoning_bytes -= size(&self.reasoning.insert(key, entries).unwrap_or_default());
        while (self.reasoning_bytes > MOST_REASONING_BYTES || self.reasoning.len() > MOST_ENTRIES)
            && let Some((_, oldest)) = self.reasoning.remove_lru()
        {
            self.reasoning_bytes -= size(&oldest);
        }
    }
}

/// Identifies a conversation. It is called only when needed, since that means reading the request.
type Conversation<'a> = &'a (dyn Fn() -> Fingerprint + Sync);

/// The memory, as it concerns one conversation's request for one model.
pub struct IssuedTo<'a> {
    issued: &'a Issued,
    model: &'a Model,
    conversation: Conversation<'a>,
}

impl SealKeeper for IssuedTo<'_> {
    fn is_foreign(&self, id_or_seal: &str) -> bool {
        self.issued.is_foreign(id_or_seal, self.model)
    }

    fn reasoning_before(&self, call_id: &str) -> Vec<Bytes> {
        let key = reasoning_key(self.model, (self.conversation)(), call_id);
        self.issued
            .0
            .lock()
            .reasoning
            .get(&key)
            .cloned()
            .unwrap_or_default()
    }
}

fn vendor(model: &Model) -> Fingerprint {
    Fingerprint::of(["vendor", model.provider.base_url.as_str()])
}

/// Some servers give every first call the same id, so the conversation is part of the key. The id is
/// taken as the client got it. Reasoning has another form in each protocol, so that is part of it too.
fn reasoning_key(model: &Model, conversation: Fingerprint, call_id: &str) -> Fingerprint {
    vendor(model)
        ^ conversation
        ^ Fingerprint::of([&format!("{:?}", model.protocol), &*valid_id(call_id)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_reasoning_makes_room() {
        let issued = Issued::default();
        let mut memory = issued.0.lock();
        let megabyte = Bytes::from(vec![0; 1 << 20]);
        for key in (0..40).chain([39]) {
            memory.keep(Fingerprint(key), vec![megabyte.clone()]);
        }
        assert_eq!(memory.reasoning_bytes, MOST_REASONING_BYTES);
        let kept: Vec<_> = memory.reasoning.iter().map(|(key, _)| key.0).collect();
        assert_eq!(kept, Vec::from_iter(24..40));
    }
}
