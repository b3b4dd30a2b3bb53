//! Converts LiteLLM's model map into a catalogue. It keeps the known vendors' embedding models,
//! Responses models and chat models with tools, and turns prices per token into prices per million.

use std::{collections::BTreeMap, num::NonZeroU64, sync::Arc};

use jiff::{Span, civil::Date};
use serde_json::{Map, Value};

use super::{Catalogue, ModelFacts, Tier};
use crate::{
    config::{Price, VENDORS, values::Amount},
    protocol::{Protocol, ServiceTier},
};

/// A retired model stays this long, so that `doctor` can say why the model no longer answers.
const DAYS_KEPT_AFTER_RETIREMENT: i32 = 365;
/// A file with fewer priced models is taken for a fragment or the wrong file, and refused.
const MIN_PRICED_MODELS: usize = 50;

impl Catalogue {
    pub const PUBLIC_MAP: &str = "https://raw.githubusercontent.com/BerriAI/litellm/main/model_prices_and_context_window.json";

    pub fn from_litellm(map: &str, today: Date) -> Result<Self, String> {
        let map: Map<String, Value> = serde_json::from_str(map)
            .map_err(|error| format!("this is not LiteLLM's model map: {error}"))?;
        let long_ago = today.saturating_sub(Span::new().days(DAYS_KEPT_AFTER_RETIREMENT));
        // The map has some models twice, with and without their vendor's prefix.
        let models: BTreeMap<_, _> = map
            .iter()
            .filter_map(|(key, facts)| model_facts(key, facts))
            .filter(|entry| !entry.is_retired(long_ago))
            .map(|entry| ((entry.vendor.clone(), entry.id.clone()), Arc::new(entry)))
            .collect();
        let priced = models
            .values()
            .filter(|entry| entry.price.is_some())
            .count();
        if priced < MIN_PRICED_MODELS {
            return Err(format!(
                "this has only {priced} priced models, so it is not LiteLLM's whole model map"
            ));
        }
        Ok(Self {
            made: today,
            models: models.into_values().collect(),
        })
    }
}

/// Converts one model of the map. `None` if standin has no use for its vendor or its kind.
fn model_facts(key: &str, facts: &Value) -> Option<ModelFacts> {
    let seller = facts["litellm_provider"].as_str()?;
    let vendor = VENDORS
        .iter()
        .find(|vendor| vendor.litellm_name == Some(seller))?;
    let id = key.strip_prefix(&format!("{seller}/")).unwrap_or(key);
    let tools = facts["supports_function_calling"] == true;
    let protocol = match facts["mode"].as_str()? {
        "chat" if tools => vendor.protocol,
        "embedding" => vendor.protocol,
        "responses" => Protocol::Responses,
        _ => return None,
    };
    let size = |field: &str| NonZeroU64::new(facts[field].as_f64()? as u64);
    let mut tiers = tiers(facts);
    tiers.sort_by_key(|tier| tier.above_tokens);
    let first_tier = tiers.extract_if(.., |tier| tier.above_tokens == 0).last();
    Some(ModelFacts {
        id: id.to_owned(),
        vendor: vendor.name.to_owned(),
        context_window: size("max_input_tokens"),
        max_output_tokens: size("max_output_tokens"),
        price: first_tier.map(|tier| tier.price).or(price(facts, "")),
        tiers,
        service_tiers: service_tiers(facts),
        search_usd: amount(
            facts["search_context_cost_per_query"]["search_context_size_medium"].as_f64(),
        ),
        tools,
        images: facts["supports_vision"].as_bool(),
        reasons: facts["supports_reasoning"] == true,
        prefill: facts["supports_assistant_prefill"] == true,
        protocol,
        retires: facts["deprecation_date"]
            .as_str()
            .and_then(|date| date.parse().ok()),
    })
}

/// Reads the price tiers, which the map writes in two ways: as a list of ranges, and as fields with
/// a suffix such as `_above_200k_tokens`.
fn tiers(facts: &Value) -> Vec<Tier> {
    let ranges = facts["tiered_pricing"].as_array().into_iter().flatten();
    let from_ranges = ranges.filter_map(|range| {
        Some(Tier {
            above_tokens: range["range"][0].as_f64()? as u64,
            price: price(range, "")?,
        })
    });
    let fields = facts.as_object().into_iter().flat_map(Map::keys);
    let from_fields = fields.filter_map(|field| {
        let suffix = field.strip_prefix("input_cost_per_token")?;
        let thousands = suffix.strip_prefix("_above_")?.strip_suffix("k_tokens")?;
        Some(Tier {
            above_tokens: thousands.parse::<u64>().ok()?.checked_mul(1000)?,
            price: price(facts, suffix)?,
        })
    });
    from_ranges.chain(from_fields).collect()
}

/// Reads the factor of each service tier. The map gives OpenAI's as prices, in one proportion for
/// all kinds of token.
fn service_tiers(facts: &Value) -> BTreeMap<ServiceTier, Amount> {
    let output = |suffix: &str| facts[format!("output_cost_per_token{suffix}")].as_f64();
    let factor = |suffix| Some((output(suffix)? / output("")? * 1000.0).round() / 1000.0);
    let factors = [
        (ServiceTier::Priority, factor("_priority")),
        (ServiceTier::Flex, factor("_flex")),
        (
            ServiceTier::Fast,
            facts["provider_specific_entry"]["fast"].as_f64(),
        ),
    ];
    factors
        .into_iter()
        .filter_map(|(tier, factor)| Some((tier, amount(factor)?)))
        .collect()
}

fn amount(number: Option<f64>) -> Option<Amount> {
    number
        .filter(|number| number.is_finite() && *number > 0.0)
        .map(Amount)
}

/// Reads the rates whose fields end in `suffix`. A missing one falls back to the plain field.
fn price(facts: &Value, suffix: &str) -> Option<Price> {
    let rate = |field: &str| {
        let given = facts.get(format!("{field}{suffix}")).or(facts.get(field))?;
        let for_a_million = (given.as_f64()? * 1e12).round() / 1e6;
        (for_a_million.is_finite() && for_a_million >= 0.0).then_some(Amount(for_a_million))
    };
    // For a cache write, zero means no surcharge, so the input price applies.
    let write_rate = |field| rate(field).filter(|rate| rate.0 > 0.0);
    Some(Price {
        // The map also writes zero for an unknown price, which a budget must not treat as free.
        input: rate("input_cost_per_token").filter(|rate| rate.0 > 0.0)?,
        output: rate("output_cost_per_token")?,
        cached_input: rate("cache_read_input_token_cost"),
        cache_write: write_rate("cache_creation_input_token_cost"),
        cache_write_1h: write_rate("cache_creation_input_token_cost_above_1hr"),
    })
}
