//! Token counts, as this protocol spells them.

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use crate::protocol::Usage;

/// A usage that cannot be read is no reason to lose the answer.
pub fn read(raw: &RawValue) -> Option<Usage> {
    #[derive(Default, Deserialize)]
    struct Counts {
        prompt_tokens: Option<u32>,
        completion_tokens: Option<u32>,
        total_tokens: Option<u32>,
        prompt_cache_hit_tokens: Option<u32>,
        prompt_tokens_details: Option<Details>,
        completion_tokens_details: Option<Details>,
    }
    #[derive(Default, Deserialize)]
    struct Details {
        cached_tokens: Option<u32>,
        cache_write_tokens: Option<u32>,
        reasoning_tokens: Option<u32>,
    }
    let counts: Counts = serde_json::from_str(raw.get()).ok()?;
    let prompt = counts.prompt_tokens_details.unwrap_or_default();
    let count = |tokens: Option<u32>| tokens.map_or(0, u64::from);
    // Some providers count reasoning only in the total.
    let beyond_the_prompt = counts
        .total_tokens
        .zip(counts.prompt_tokens)
        .and_then(|(all, input)| all.checked_sub(input));
    let usage = Usage {
        input: count(counts.prompt_tokens),
        cached: count(prompt.cached_tokens.max(counts.prompt_cache_hit_tokens)),
        cache_write: count(prompt.cache_write_tokens),
        output: count(counts.completion_tokens.max(beyond_the_prompt)),
        reasoning: count(
            counts
                .completion_tokens_details
                .unwrap_or_default()
                .reasoning_tokens,
        ),
    };
    (usage != Usage::default()).then_some(usage)
}

pub fn write(usage: &Usage) -> Value {
    json!({
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        "prompt_tokens_details": { "cached_tokens": usage.cached, "cache_write_tokens": usage.cache_write },
        "completion_tokens_details": { "reasoning_tokens": usage.reasoning },
    })
}
