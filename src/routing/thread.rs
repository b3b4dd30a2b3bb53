//! Identifies a request's conversation and user turn, which routing uses to keep prompt caches
//! warm. The ids come from the client's session header, or else from a hash of the opening
//! messages. They are computed lazily, because that means reading the request's body.

use std::sync::OnceLock;

use http::HeaderValue;

use super::{Signals, rules::conversation_id};
use crate::{
    config::Name,
    fingerprint::Fingerprint,
    protocol::{Endpoint, Request},
};

/// One request's place in its conversation. Results are cached, so every method must be given the
/// same request.
#[derive(Default)]
pub struct Thread {
    /// The client's session header, if it sent one.
    session: Option<HeaderValue>,
    client: Name,
    signals: OnceLock<Signals>,
    strand: OnceLock<Fingerprint>,
}

impl Thread {
    pub fn new(session: Option<HeaderValue>, client: Name) -> Self {
        Self {
            session,
            client,
            signals: OnceLock::new(),
            strand: OnceLock::new(),
        }
    }

    /// An id that is the same for every request of a conversation.
    pub fn conversation(&self, request: &Request) -> Fingerprint {
        conversation_id(
            self.session.as_ref(),
            || self.signals(request).opening,
            &self.client,
        )
    }

    /// The key under which a conversation's projects are remembered. It is the session id, whatever
    /// the client calls itself. With no session it is the first user message and the id of the
    /// `standin run`, so that runs which open alike stay apart, and embeddings have none.
    pub fn for_projects(&self, request: &Request, run: Option<&Name>) -> Option<Fingerprint> {
        match &self.session {
            Some(session) => Some(Fingerprint::of([session])),
            None if request.endpoint == Endpoint::Embeddings => None,
            None => Some(self.signals(request).opening ^ Fingerprint::of(run)),
        }
    }

    /// The conversation's name as users see it: the client's session id, or else a short hash.
    pub fn name(&self, request: &Request) -> Name {
        const LONGEST: usize = 64;
        let given = self.session.as_ref().and_then(|id| id.to_str().ok());
        match given.filter(|id| (1..=LONGEST).contains(&id.len())) {
            Some(id) => id.into(),
            None => format!("{:012x}", self.strand(request).0 >> 16).into(),
        }
    }

    /// An id for one message history within a session. An agent's subagents share a session id, but
    /// open with different messages.
    pub fn strand(&self, request: &Request) -> Fingerprint {
        *self.strand.get_or_init(|| {
            let session = self.session.as_ref().map_or(&[][..], HeaderValue::as_bytes);
            Fingerprint::of([self.client.as_bytes(), session, &request.opening()])
        })
    }

    /// The key for state that must stay within one message history, such as learned fixes. Unlike
    /// [`Self::strand`], it tells apart histories that differ only after an agent's long preamble.
    pub fn history(&self, request: &Request) -> Fingerprint {
        self.strand(request) ^ self.signals(request).opening
    }

    /// An id that stays the same from one message of the user's until the next.
    pub fn user_turn(&self, request: &Request) -> Fingerprint {
        self.conversation(request) ^ Fingerprint::of(["turn", &self.signals(request).words])
    }

    /// Whether the request follows a tool result, rather than a new message from the user.
    pub fn is_mid_turn(&self, request: &Request) -> bool {
        self.signals(request).tool_depth > 0
    }

    fn signals(&self, request: &Request) -> &Signals {
        self.signals.get_or_init(|| Signals::of(request))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{protocol::Protocol, testing::request};

    fn strand(content: Value) -> Fingerprint {
        let body = json!({ "messages": [{ "role": "user", "content": content }] });
        Thread::default().strand(&request(Protocol::Anthropic, body))
    }

    #[test]
    fn a_strand_follows_the_opening_words_and_not_their_cache_mark() {
        let part = |text| json!({ "type": "text", "text": text });
        let mut marked = part("Fix the build.");
        marked["cache_control"] = json!({ "type": "ephemeral" });
        let plain = strand(json!("Fix the build."));
        assert_eq!(strand(json!([marked])), plain);
        assert_eq!(strand(json!([part("Fix the build.")])), plain);

        let image = |data| json!({ "type": "image", "source": { "data": data } });
        let mut marked = image("AA");
        marked["cache_control"] = json!({ "type": "ephemeral" });
        assert_eq!(strand(json!([marked])), strand(json!([image("AA")])));
        for (one, other) in [(part("Fix"), part("Test")), (image("AA"), image("BB"))] {
            let after_a_preamble = |part| strand(json!([{ "text": "Be brief." }, part]));
            assert_ne!(after_a_preamble(one), after_a_preamble(other));
        }
    }
}
