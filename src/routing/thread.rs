//! Which conversation a request belongs to, and where in it. Worked out only if somebody asks.

use std::sync::OnceLock;

use http::HeaderValue;

use super::{Signals, rules::conversation_id};
use crate::{
    config::{Fingerprint, Name},
    protocol::Request,
};

#[derive(Default)]
pub struct Thread {
    /// The client's own name for the conversation.
    session: Option<HeaderValue>,
    client: Name,
    signals: OnceLock<Signals>,
}

impl Thread {
    pub fn new(session: Option<HeaderValue>, client: Name) -> Self {
        Self {
            session,
            client,
            signals: OnceLock::new(),
        }
    }

    pub fn conversation(&self, request: &Request) -> Fingerprint {
        conversation_id(
            self.session.as_ref(),
            || self.signals(request).opening,
            &self.client,
        )
    }

    /// The same from when the person speaks until they speak again.
    pub fn user_turn(&self, request: &Request) -> Fingerprint {
        self.conversation(request) ^ Fingerprint::of(["turn", &self.signals(request).words])
    }

    /// Whether the agent is going on by itself, after a tool.
    pub fn is_mid_turn(&self, request: &Request) -> bool {
        self.signals(request).tool_depth > 0
    }

    fn signals(&self, request: &Request) -> &Signals {
        self.signals.get_or_init(|| Signals::of(request))
    }
}
