//! The request headers that steer routing.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::config::Config;

pub const FALLBACK_MODEL: HeaderName = HeaderName::from_static("x-fallback-model");
pub const FALLBACK_STRATEGY: HeaderName = HeaderName::from_static("x-fallback-strategy");
pub const STREAM_BUFFER: HeaderName = HeaderName::from_static("x-stream-buffer");
pub const TOOL_CALL_DEPTH: HeaderName = HeaderName::from_static("x-tool-call-depth");
static SESSION_HEADERS: [HeaderName; 5] = [
    HeaderName::from_static("x-session-id"),
    HeaderName::from_static("x-claude-code-session-id"),
    HeaderName::from_static("x-conversation-id"),
    HeaderName::from_static("session_id"),
    HeaderName::from_static("session-id"),
];

/// The session id that the client sent, in any of the known headers.
pub fn session_of(headers: &HeaderMap) -> Option<&HeaderValue> {
    SESSION_HEADERS.iter().find_map(|name| headers.get(name))
}

/// Those of `headers` that decide which models a request gets: standin's own, any that a rule
/// tests, and the session id, by which a split picks its arm.
pub fn steering_headers(config: &Config, headers: &HeaderMap) -> HeaderMap {
    let routes = config.settings.routes.values();
    let rules = routes.flat_map(|route| &route.rules);
    let tested = rules.flat_map(|rule| rule.header.iter().flatten());
    tested
        .filter_map(|(name, _)| name.parse().ok())
        .chain([FALLBACK_MODEL, FALLBACK_STRATEGY, TOOL_CALL_DEPTH])
        .chain(SESSION_HEADERS.iter().cloned())
        .filter_map(|name| headers.get(&name).cloned().map(|value| (name, value)))
        .collect()
}
