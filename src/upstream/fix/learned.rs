//! Fixes that outlive the request that found them.
//!
//! An exact renaming is remembered for all conversations. Any other fix may be a wrong guess or
//! lose something, so it is remembered only for the conversation that needed it.

use hashlink::LruCache;

use super::Fix;
use crate::fingerprint::Fingerprint;

const MOST_KINDS_OF_CALL: usize = 1024;
const MOST_CONVERSATIONS: usize = 4096;
const MOST_FIXES: usize = 32;

/// Each list of fixes is oldest first. A *kind of call* is a model with an endpoint and the
/// client's protocol headers.
pub struct LearnedFixes {
    renamings: LruCache<Fingerprint, Vec<Fix>>,
    /// Keyed by the kind of call and the conversation together.
    by_conversation: LruCache<Fingerprint, Vec<Fix>>,
}

impl Default for LearnedFixes {
    fn default() -> Self {
        Self {
            renamings: LruCache::new(MOST_KINDS_OF_CALL),
            by_conversation: LruCache::new(MOST_CONVERSATIONS),
        }
    }
}

impl LearnedFixes {
    /// Whether any conversation has a fix of its own. Usually none has, which saves identifying it.
    pub fn has_any_for_a_conversation(&self) -> bool {
        !self.by_conversation.is_empty()
    }

    pub fn of(&mut self, kind: Fingerprint, conversation: Option<Fingerprint>) -> Vec<Fix> {
        let own =
            conversation.and_then(|conversation| self.by_conversation.get(&(kind ^ conversation)));
        self.renamings
            .get(&kind)
            .into_iter()
            .chain(own)
            .flatten()
            .cloned()
            .collect()
    }

    pub fn learn(&mut self, kind: Fingerprint, conversation: Fingerprint, fix: Fix) {
        let (memory, key) = match fix.is_a_renaming() {
            true => (&mut self.renamings, kind),
            false => (&mut self.by_conversation, kind ^ conversation),
        };
        let mut fixes = memory.remove(&key).unwrap_or_default();
        fixes.retain(|known| {
            *known != fix && !matches!((known, &fix), (Fix::Shorten(_), Fix::Shorten(_)))
        });
        fixes.push(fix);
        fixes.drain(..fixes.len().saturating_sub(MOST_FIXES));
        memory.insert(key, fixes);
    }
}
