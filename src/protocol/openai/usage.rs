//! Reads and writes token counts in the chat-completions protocol, with the cost that some gateways
//! state beside them.

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use crate::protocol::{ServiceTier, Usage};

/// `None` if the usage is empty or unreadable, which is no reason to lose the answer.
pub fn read(raw: &RawValue, tier: ServiceTier) -> Option<Usage> {
    #[derive(Default, Deserialize)]
    struct Counts {
        prompt_tokens: Option<u32>,
        completion_tokens: Option<u32>,
        total_tokens: Option<u32>,
        /// DeepSeek's name for the cached tokens.
        prompt_cache_hit_tokens: Option<u32>,
        /// Kimi's: <https://github.com/promptfoo/promptfoo/issues/10132>.
        cached_tokens: Option<u32>,
        #[serde(default)]
        cost: Value,
        #[serde(default)]
        cost_details: Value,
        is_byok: Option<bool>,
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
    // OpenRouter's `cost` is a number, and Perplexity's an object. With the user's own upstream key,
    // OpenRouter's is only its fee: https://github.com/tailcallhq/forgecode/issues/1641
    let own_key = counts.cost_details["upstream_inference_cost"]
        .as_f64()
        .filter(|_| counts.is_byok == Some(true));
    let cost = counts.cost.as_f64().or(counts.cost["total_cost"].as_f64());
    let usage = Usage {
        cache_write_1h: 0,
        searches: 0,
        tier,
        stated_usd: cost
            .map(|usd| usd + own_key.unwrap_or_default())
            .filter(|usd| (0.0..1e6).contains(usd)),
        input: count(counts.prompt_tokens),
        cached: count(
            prompt
                .cached_tokens
                .max(counts.prompt_cache_hit_tokens)
                .max(counts.cached_tokens),
        ),
        cache_write: count(prompt.cache_write_tokens),
        output: count(counts.completion_tokens.max(beyond_the_prompt)),
        reasoning: count(
            counts
                .completion_tokens_details
                .unwrap_or_default()
                .reasoning_tokens,
        ),
    };
    usage.has_counts().then_some(usage)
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
