//! The request headers that steer routing.

use http::{HeaderMap, HeaderName};

use crate::config::Config;

pub const FALLBACK_MODEL: HeaderName = HeaderName::from_static("x-fallback-model");
pub const FALLBACK_STRATEGY: HeaderName = HeaderName::from_static("x-fallback-strategy");
pub const STREAM_BUFFER: HeaderName = HeaderName::from_static("x-stream-buffer");
pub const TOOL_CALL_DEPTH: HeaderName = HeaderName::from_static("x-tool-call-depth");

/// Those of `headers` that decide which models a request gets: standin's own, and any that a rule
/// tests.
pub fn steering_headers(config: &Config, headers: &HeaderMap) -> HeaderMap {
    let routes = config.settings.routes.values();
    let rules = routes.flat_map(|route| &route.rules);
    let tested = rules.flat_map(|rule| rule.header.iter().flatten());
    tested
        .filter_map(|(name, _)| name.parse().ok())
        .chain([FALLBACK_MODEL, FALLBACK_STRATEGY, TOOL_CALL_DEPTH])
        .filter_map(|name| headers.get(&name).cloned().map(|value| (name, value)))
        .collect()
}
