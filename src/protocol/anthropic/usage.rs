//! Reads and writes token counts in the Messages protocol, where `input_tokens` leaves out what was
//! read from or written to the cache.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::protocol::{ServiceTier, Usage};

#[derive(Clone, Default, Deserialize)]
pub struct Counts {
    input_tokens: Option<u32>,
    cache_read_input_tokens: Option<u32>,
    cache_creation_input_tokens: Option<u32>,
    cache_creation: Option<CacheWrites>,
    output_tokens: Option<u32>,
    output_tokens_details: Option<OutputDetails>,
    server_tool_use: Option<ServerToolUse>,
    speed: Option<String>,
    /// Each pass of the model, where a request took several. The counts above leave out a compaction.
    iterations: Option<Vec<Counts>>,
}

#[derive(Clone, Copy, Deserialize)]
struct CacheWrites {
    ephemeral_1h_input_tokens: Option<u32>,
}

#[derive(Clone, Copy, Deserialize)]
struct OutputDetails {
    thinking_tokens: Option<u32>,
}

#[derive(Clone, Copy, Deserialize)]
struct ServerToolUse {
    web_search_requests: Option<u32>,
}

impl Counts {
    /// Takes in the counts of a later event. Counts are cumulative, and an event may restate some
    /// and leave out others.
    pub fn update(&mut self, newer: Self) {
        *self = Self {
            input_tokens: newer.input_tokens.filter(|&n| n > 0).or(self.input_tokens),
            cache_read_input_tokens: newer
                .cache_read_input_tokens
                .max(self.cache_read_input_tokens),
            cache_creation_input_tokens: newer
                .cache_creation_input_tokens
                .max(self.cache_creation_input_tokens),
            cache_creation: newer.cache_creation.or(self.cache_creation),
            output_tokens: newer.output_tokens.or(self.output_tokens),
            output_tokens_details: newer.output_tokens_details.or(self.output_tokens_details),
            server_tool_use: newer.server_tool_use.or(self.server_tool_use),
            speed: newer.speed.or(self.speed.take()),
            iterations: newer.iterations.or(self.iterations.take()),
        };
    }

    pub fn usage(&self) -> Usage {
        let count = |tokens: Option<u32>| tokens.map_or(0, u64::from);
        let cached = count(self.cache_read_input_tokens);
        let cache_write = count(self.cache_creation_input_tokens);
        let for_an_hour = count(
            self.cache_creation
                .and_then(|writes| writes.ephemeral_1h_input_tokens),
        );
        let own = Usage {
            input: count(self.input_tokens) + cached + cache_write,
            cached,
            cache_write,
            cache_write_1h: for_an_hour.min(cache_write),
            output: count(self.output_tokens),
            reasoning: count(
                self.output_tokens_details
                    .and_then(|details| details.thinking_tokens),
            ),
            searches: count(
                self.server_tool_use
                    .and_then(|tools| tools.web_search_requests),
            ),
            tier: ServiceTier::named(self.speed.as_deref()),
            stated_usd: None,
        };
        let mut passes = Usage::default();
        for pass in self.iterations.iter().flatten() {
            passes += pass.usage();
        }
        if passes.input > own.input {
            Usage {
                reasoning: own.reasoning,
                searches: own.searches,
                tier: own.tier,
                ..passes
            }
        } else {
            own
        }
    }
}

/// The usage as `message_delta` has it.
pub fn write(usage: &Usage) -> Value {
    json!({
        "input_tokens": usage.fresh_input(),
        "cache_creation_input_tokens": usage.cache_write,
        "cache_read_input_tokens": usage.cached,
        "output_tokens": usage.output,
        "output_tokens_details": { "thinking_tokens": usage.reasoning },
        "server_tool_use": null,
    })
}

/// The usage as a whole message has it.
pub fn write_in_full(usage: &Usage) -> Value {
    let mut counts = write(usage);
    for unknown in ["cache_creation", "inference_geo", "service_tier"] {
        counts[unknown] = Value::Null;
    }
    counts
}
