//! Reads and writes token counts in the Responses protocol.

use serde_json::{Value, json};

use crate::{
    json::each,
    protocol::{ServiceTier, Usage},
};

/// `None` if the usage is empty or unreadable, which is no reason to lose the answer.
pub fn read(response: &Value) -> Option<Usage> {
    let counts = &response["usage"];
    // Opening a page or looking inside one is a call of the same tool, and has no fee.
    let is_a_search = |item: &&Value| {
        item["type"] == "web_search_call"
            && item["action"]["type"]
                .as_str()
                .is_none_or(|kind| kind == "search")
    };
    let count = |pointer| {
        let tokens = counts.pointer(pointer).and_then(Value::as_u64);
        tokens
            .filter(|tokens| *tokens <= u32::MAX.into())
            .unwrap_or_default()
    };
    let input = count("/input_tokens");
    let usage = Usage {
        input,
        cached: count("/input_tokens_details/cached_tokens"),
        cache_write: count("/input_tokens_details/cache_write_tokens"),
        cache_write_1h: 0,
        searches: each(&response["output"]).filter(is_a_search).count() as u64,
        tier: ServiceTier::named(response["service_tier"].as_str()),
        // Some providers count reasoning only in the total.
        output: count("/output_tokens").max(count("/total_tokens").saturating_sub(input)),
        reasoning: count("/output_tokens_details/reasoning_tokens"),
        stated_usd: counts["cost"]
            .as_f64()
            .filter(|usd| (0.0..1e6).contains(usd)),
    };
    usage.has_counts().then_some(usage)
}

pub fn write(usage: &Usage) -> Value {
    json!({
        "input_tokens": usage.input,
        "input_tokens_details": {
            "cached_tokens": usage.cached,
            "cache_write_tokens": usage.cache_write,
        },
        "output_tokens": usage.output,
        "output_tokens_details": { "reasoning_tokens": usage.reasoning },
        "total_tokens": usage.input + usage.output,
    })
}
