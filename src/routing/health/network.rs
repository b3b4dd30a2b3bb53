//! Limits the retries to a failing provider, and detects an outage of the local network.
//!
//! A *look* is a retry that checks whether a provider is back. All waiting requests share these: a
//! few at once, and then one about every two seconds. If two or more hosted providers were
//! unreachable and one of them answers again, the network is blamed, and the failures of all the
//! unreachable models are forgotten.

use std::{collections::HashMap, time::Duration};

use hashlink::LruCache;
use tokio::time::Instant;

use crate::{
    config::{Model, Name},
    fingerprint::Fingerprint,
    outcome::Cause,
    routing::Admission,
};

/// A little under the pause between one request's looks, so that a lone request is never held back.
const LOOK_INTERVAL: Duration = Duration::from_millis(1600);
/// How many looks are admitted with no pause between them, since most outages are very short.
const EARLY_LOOKS: u32 = 3;
const MOST_REMEMBERED: usize = 1024;

pub struct Network {
    /// The providers whose last call failed.
    failing: LruCache<Fingerprint, Looks>,
    /// The hosted models that have been unreachable since the network last worked, each with its
    /// name and its provider.
    unreached: HashMap<Fingerprint, (Name, Fingerprint)>,
}

struct Looks {
    taken: u32,
    next: Instant,
}

/// What a successful call shows about earlier failures.
pub struct News {
    /// The provider was failing, and a waiting request has retried it since.
    pub provider_was_failing: bool,
    /// The models that only the network kept from answering.
    pub cut_off: Vec<(Fingerprint, Name)>,
}

impl Default for Network {
    fn default() -> Self {
        Self {
            failing: LruCache::new(MOST_REMEMBERED),
            unreached: HashMap::new(),
        }
    }
}

impl Network {
    pub fn take_a_look(&mut self, model: &Model, now: Instant) -> Admission {
        match self.failing.peek_mut(&model.provider.fingerprint) {
            Some(looks) if looks.taken >= EARLY_LOOKS && now < looks.next => {
                return Admission::HeldBack;
            }
            Some(looks) => {
                *looks = Looks {
                    taken: looks.taken.saturating_add(1),
                    next: now + LOOK_INTERVAL,
                }
            }
            None => {}
        }
        Admission::Granted
    }

    pub fn call_failed(&mut self, model: &Model, cause: Cause, now: Instant) {
        let provider = model.provider.fingerprint;
        if !self.failing.contains_key(&provider) {
            self.failing.insert(
                provider,
                Looks {
                    taken: 0,
                    next: now,
                },
            );
        }
        if model.is_local() {
            return;
        }
        if !matches!(
            cause,
            Cause::Unreachable | Cause::ConnectTimeout | Cause::Untrusted
        ) {
            // Any other failure came over a working network, except a reset, which proves nothing.
            self.unreached.retain(|_, _| cause == Cause::Reset);
        } else if self.unreached.len() < MOST_REMEMBERED {
            self.unreached
                .insert(model.fingerprint, (model.name.clone(), provider));
        }
    }

    pub fn call_succeeded(&mut self, model: &Model) -> News {
        let provider = model.provider.fingerprint;
        let unreached = if model.is_local() {
            HashMap::new()
        } else {
            std::mem::take(&mut self.unreached)
        };
        // The provider that answers must have been out of reach itself, along with another.
        let includes = |is_own: bool| {
            unreached
                .values()
                .any(|(_, other)| (*other == provider) == is_own)
        };
        let was_the_network = includes(true) && includes(false);
        let cut_off = unreached.into_iter().filter(|_| was_the_network);
        News {
            provider_was_failing: self
                .failing
                .remove(&provider)
                .is_some_and(|looks| looks.taken > 0),
            cut_off: cut_off
                .map(|(fingerprint, (name, _))| (fingerprint, name))
                .collect(),
        }
    }
}
