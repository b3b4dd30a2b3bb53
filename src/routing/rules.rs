//! How a route chooses among other routes: by the first rule that holds, or by a weighted split.
//!
//! [`Facts`] gathers what the rules test, once for each request. Both ways avoid switching models
//! needlessly, which would lose the prompt cache: [`Tiers`] keeps a user turn from moving to a
//! later rule, and a split hashes the conversation's id.

use std::time::Duration;

use hashlink::LruCache;
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Signals,
    headers::{TOOL_CALL_DEPTH, session_of},
};
use crate::{
    config::{Config, Mode, Name, Rule},
    fingerprint::Fingerprint,
    protocol::Request,
};

/// How long a turn keeps its tier without a request. By then the prompt cache has expired, and the
/// same words are more likely a new conversation.
const TIER_TTL: Duration = Duration::from_secs(600);

/// The highest tier that each user turn has reached. A tier is a rule's index, and an earlier rule
/// is a higher tier. A turn never steps down, since a switch of model loses the prompt cache.
pub struct Tiers(Mutex<LruCache<Fingerprint, TierReached>>);

struct TierReached {
    tier: usize,
    /// How many messages came before the user's latest one.
    position: usize,
    at: Instant,
}

impl Default for Tiers {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(10_000)))
    }
}

/// An id that is the same for every request of one client's conversation. `opening` hashes the
/// first messages, and is called only if there is no session id.
pub fn conversation_id(
    session: Option<&HeaderValue>,
    opening: impl FnOnce() -> Fingerprint,
    client: &str,
) -> Fingerprint {
    session.map_or_else(opening, |id| Fingerprint::of([id])) ^ Fingerprint::of([client, ""])
}

/// What rules and splits can test about one request.
pub struct Facts<'a> {
    request: &'a Request,
    headers: &'a HeaderMap,
    pub signals: Signals,
    /// The user's latest words in lower case, for matching keywords.
    lowercase: String,
    pub hard_keywords: Vec<&'a str>,
    conversation: Fingerprint,
}

impl<'a> Facts<'a> {
    pub fn new(
        config: &'a Config,
        request: &'a Request,
        headers: &'a HeaderMap,
        client: &str,
    ) -> Self {
        let mut signals = Signals::of(request);
        let stated_depth = headers
            .get(TOOL_CALL_DEPTH)
            .and_then(|depth| depth.to_str().ok()?.parse::<u16>().ok());
        signals.tool_depth += usize::from(stated_depth.unwrap_or(0));
        let lowercase = signals.words.to_lowercase();
        let conversation = conversation_id(session_of(headers), || signals.opening, client);
        Self {
            hard_keywords: config.hard_keywords.found_in(&lowercase),
            request,
            headers,
            signals,
            lowercase,
            conversation,
        }
    }

    /// The estimate of difficulty that a rule's `min_score` is compared with.
    pub fn score(&self) -> usize {
        self.signals.tool_depth + 2 * self.hard_keywords.len()
    }

    /// The route of the first rule that holds, or of a higher tier that this turn has already
    /// reached, with the reason in words.
    pub fn by_rules<'r>(
        &self,
        name: &str,
        rules: &'r [Rule],
        otherwise: &'r Name,
        tiers: &Tiers,
        now: Instant,
    ) -> (&'r Name, String) {
        let holding = rules
            .iter()
            .enumerate()
            .find_map(|(tier, rule)| Some((tier, self.why(rule)?)));
        let (mut tier, mut why) = holding.unwrap_or((rules.len(), "no rule holds".into()));
        let turn = self.conversation ^ Fingerprint::of([name, &self.signals.words]);
        let position = self.signals.position;
        // The same words later in the history begin a new turn. At an earlier position they are the
        // same turn, in a history that has been shortened.
        let is_this_turn =
            |reached: &&TierReached| position <= reached.position && now - reached.at < TIER_TTL;
        let mut tiers = tiers.0.lock();
        if let Some(higher) = tiers
            .get(&turn)
            .filter(is_this_turn)
            .filter(|reached| reached.tier < tier)
        {
            tier = higher.tier;
            why = "kept from earlier in this turn".into();
        }
        tiers.insert(
            turn,
            TierReached {
                tier,
                position,
                at: now,
            },
        );
        (
            rules.get(tier).map_or(otherwise, |rule| &rule.when.route),
            why,
        )
    }

    /// Picks an arm by weight, from a hash of the conversation. The choice therefore needs no
    /// stored state, and is the same on every instance.
    pub fn by_split<'r>(&self, name: &str, arms: &'r [(Name, u32)]) -> Option<(&'r Name, String)> {
        let total: u64 = arms.iter().map(|(_, weight)| u64::from(*weight)).sum();
        let mut point = Fingerprint::of([name.as_bytes(), &self.conversation.0.to_le_bytes()])
            .0
            .checked_rem(total)?;
        let (arm, weight) = arms.iter().find(|(_, weight)| {
            point
                .checked_sub((*weight).into())
                .map(|rest| point = rest)
                .is_none()
        })?;
        Some((arm, format!("split {weight} of {total}")))
    }

    /// The rule's conditions in words, if all of them hold.
    fn why(&self, rule: &Rule) -> Option<String> {
        let when = &rule.when;
        let signals = &self.signals;
        let at_least =
            |what: &str, value: usize, least| (value >= least).then(|| format!("{what} {value}"));
        let either = |wanted: bool, is: bool, what: &str| {
            (wanted == is).then(|| format!("{}{what}", if is { "" } else { "no " }))
        };
        let has_header = |(name, value): (&String, &String)| {
            let given = self.headers.get(name.as_str())?.to_str().ok()?;
            (value == "*" || value.eq_ignore_ascii_case(given)).then(|| format!("header {name}"))
        };
        let checks = [
            when.mode
                .map(|mode| either(mode == Mode::Plan, signals.mode == Mode::Plan, "plan mode")),
            rule.keywords.as_ref().map(|words| {
                words
                    .found_in(&self.lowercase)
                    .first()
                    .map(|word| format!("keyword {word}"))
            }),
            when.hard_keyword.map(|wanted| {
                let found = self
                    .hard_keywords
                    .first()
                    .map(|word| format!("hard keyword {word}"));
                either(
                    wanted,
                    found.is_some(),
                    found.as_deref().unwrap_or("hard keyword"),
                )
            }),
            when.min_chars
                .map(|least| at_least("characters", signals.words.chars().count(), least)),
            when.min_tool_depth
                .map(|least| at_least("tool depth", signals.tool_depth, least)),
            when.min_score
                .map(|least| at_least("score", self.score(), least)),
            when.images
                .map(|wanted| either(wanted, signals.images, "images")),
            when.min_prompt_tokens.map(|least| {
                at_least(
                    "prompt tokens",
                    self.request.prompt_tokens() as usize,
                    least as usize,
                )
            }),
        ];
        let headers = when.header.iter().flatten().map(has_header);
        checks
            .into_iter()
            .flatten()
            .chain(headers)
            .collect::<Option<Vec<_>>>()
            .map(|reasons| reasons.join(", "))
    }
}
