//! The settings of a route that apply to one request.

use std::{sync::Arc, time::Duration};

use crate::config::{AtLimit, CacheMode, RouteSettings};

/// A request's route settings, with defaults filled in. Where one route leads to another, the later
/// route's settings win.
#[derive(Clone, Debug)]
pub struct RouteOptions {
    pub buffer: bool,
    pub continuation: bool,
    pub unproven_seams: UnprovenSeams,
    pub stop_loops: bool,
    /// A fallback may get the conversation with old results or its images left out.
    pub shorten: bool,
    /// The next model is asked when Azure's content filter stops a call.
    pub pass_azure_filter: bool,
    pub hedge_after: Option<Duration>,
    pub continuation_message: Option<Arc<str>>,
    pub at_limit: AtLimit,
    pub cache: CacheMode,
}

/// What becomes of plain prose when no continuation can be proven.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnprovenSeams {
    /// Append a new reply after a visible mark, as a last resort.
    Mark,
    /// Join a reply that seems to go on, with no mark.
    Join,
    /// End the answer with an error.
    Refuse,
}

impl Default for RouteOptions {
    fn default() -> Self {
        Self {
            buffer: false,
            continuation: true,
            unproven_seams: UnprovenSeams::Mark,
            stop_loops: true,
            shorten: true,
            pass_azure_filter: false,
            hedge_after: None,
            continuation_message: None,
            at_limit: AtLimit::default(),
            cache: CacheMode::default(),
        }
    }
}

impl RouteOptions {
    /// These options, overridden by whatever `route` sets.
    pub(super) fn refined_by(self, route: &RouteSettings) -> Self {
        Self {
            buffer: route.buffer.unwrap_or(self.buffer),
            continuation: route.continuation.unwrap_or(self.continuation),
            unproven_seams: match route.unproven_seams {
                Some(true) => UnprovenSeams::Join,
                Some(false) => UnprovenSeams::Refuse,
                None => self.unproven_seams,
            },
            hedge_after: route.hedge_after.map(|span| span.0).or(self.hedge_after),
            stop_loops: route.stop_loops.unwrap_or(self.stop_loops),
            shorten: route.shorten.unwrap_or(self.shorten),
            pass_azure_filter: route.pass_azure_filter.unwrap_or(self.pass_azure_filter),
            continuation_message: route
                .continuation_message
                .clone()
                .or(self.continuation_message),
            at_limit: route.at_limit.unwrap_or(self.at_limit),
            cache: route.cache.unwrap_or(self.cache),
        }
    }
}
