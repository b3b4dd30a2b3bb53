//! Chooses a strong model and a cheap one of a vendor's, for a new config.
//!
//! Each is the vendor's recommendation, or else the model that is nearest to it in price. A model is
//! skipped if the provider's list lacks it, or if it is not for chat, has no tools or retires soon.

use jiff::civil::Date;
use serde_json::Value;

use crate::{
    cli::inquiry::is_alias_of,
    config::{Catalogue, Likeness, Vendor, runs_at_ollama_com},
};

/// A strong one and a cheap one.
const MODELS_PER_PROVIDER: usize = 2;
/// Where OpenRouter, Groq, vLLM, Mistral, Anthropic and llama.cpp give the window in their lists.
const WINDOW_FIELDS: [&str; 6] = [
    "/context_length",
    "/context_window",
    "/max_model_len",
    "/max_context_length",
    "/max_input_tokens",
    "/meta/n_ctx",
];
/// A model whose id contains one of these is not a chat model.
const NOT_FOR_CHAT: [&str; 9] = [
    "embed",
    "rerank",
    "whisper",
    "tts",
    "audio",
    "realtime",
    "image",
    "dall-e",
    "moderation",
];

#[derive(Debug, PartialEq)]
pub struct Pick {
    pub id: String,
    /// The window that the provider's list states, if the catalogue has none or a different one.
    pub context_window: Option<i64>,
}

/// Picks models, best first. `listed` is the provider's own list. If that is empty, the candidates
/// come from the catalogue.
pub fn pick(
    vendor: &Vendor,
    listed: &[(&str, &Value)],
    catalogue: &Catalogue,
    today: Date,
) -> Vec<Pick> {
    let entry_of = |id: &str| {
        let listing = catalogue
            .find(Some(vendor), id)
            .filter(|_| !vendor.is_local())?;
        (listing.likeness != Likeness::Predecessor).then_some(listing.entry)
    };
    let in_list = |id: &str| listed.iter().find(|(listed, _)| is_alias_of(listed, id));
    let others: Vec<&str> = if listed.is_empty() {
        catalogue
            .sold_by(vendor)
            .map(|entry| entry.id.as_str())
            .collect()
    } else {
        listed
            .iter()
            .map(|(id, _)| id.trim_start_matches("models/"))
            .collect()
    };
    let is_fit = |id: &str| {
        let is_remote = vendor.is_local() && runs_at_ollama_com(id);
        !NOT_FOR_CHAT
            .iter()
            .any(|word| id.to_lowercase().contains(word))
            && !is_remote
            && entry_of(id).is_none_or(|entry| entry.tools && !entry.retires_soon(today))
    };
    // Price stands in for strength, since every vendor states it. The model nearest in price to the
    // recommended one is picked, because the dearest are usually specialists.
    let price_of = |id: &str| Some(entry_of(id)?.price?.output.0);
    let mut picks: Vec<Pick> = Vec::new();
    for place in 0..MODELS_PER_PROVIDER {
        let usual = vendor.models.get(place).copied();
        let usual_price = usual.and_then(price_of).unwrap_or(1.0);
        let distance = |id: &&str| {
            price_of(id)
                .map_or(f64::INFINITY, |price| (price / usual_price).ln().abs())
                .to_bits()
        };
        let is_free = |id: &&str| is_fit(id) && !picks.iter().any(|pick| is_alias_of(id, &pick.id));
        let offered = usual
            .filter(|id| listed.is_empty() || in_list(id).is_some())
            .filter(is_free);
        if let Some(id) =
            offered.or_else(|| others.iter().copied().filter(is_free).min_by_key(distance))
        {
            let known =
                entry_of(id).and_then(|entry| i64::try_from(entry.context_window?.get()).ok());
            let stated = in_list(id).and_then(|(_, facts)| stated_window(facts));
            picks.push(Pick {
                id: id.to_owned(),
                context_window: stated.filter(|_| stated != known),
            });
        }
    }
    picks
}

fn stated_window(facts: &Value) -> Option<i64> {
    let mut sizes = WINDOW_FIELDS
        .iter()
        .filter_map(|field| facts.pointer(field)?.as_i64());
    sizes.find(|size| *size > 0)
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;
    use serde_json::json;

    use super::*;
    use crate::config::VENDORS;

    fn picked(vendor: &str, listed: &[(&str, &Value)]) -> Vec<Pick> {
        let catalogue = Catalogue::built_in();
        pick(
            Vendor::named(vendor).unwrap(),
            listed,
            &catalogue,
            catalogue.made,
        )
    }

    fn ids(picks: Vec<Pick>) -> Vec<String> {
        picks.into_iter().map(|pick| pick.id).collect()
    }

    #[test]
    fn each_vendors_usual_models_are_current() {
        for vendor in VENDORS {
            assert_eq!(
                ids(picked(vendor.name, &[])),
                vendor.models,
                "{}",
                vendor.name
            );
        }
    }

    #[test]
    fn the_providers_list_decides() {
        let list = [
            "whisper-1",
            "gpt-4",
            "gpt-5.2-pro",
            "gpt-5.4",
            "gpt-5.2-2025-12-11",
            "text-embedding-3-small",
        ];
        assert_eq!(
            ids(picked("openai", &list.map(|id| (id, &Value::Null)))),
            ["gpt-5.2-2025-12-11", "gpt-5.4"]
        );
    }

    #[test]
    fn a_local_server_gives_its_own_models_and_window() {
        let facts = json!({ "max_model_len": 8192 });
        let picks = picked(
            "vllm",
            &[("nomic-embed-text", &facts), ("deepseek-v4-pro", &facts)],
        );
        let expected = Pick {
            id: "deepseek-v4-pro".into(),
            context_window: Some(8192),
        };
        assert_eq!(picks, [expected]);
    }

    #[test]
    fn a_usual_model_that_is_about_to_retire_gives_way() {
        let vendor = Vendor {
            models: &["claude-opus-4-5"],
            ..*Vendor::named("anthropic").unwrap()
        };
        let picks = ids(pick(
            &vendor,
            &[],
            &Catalogue::built_in(),
            date(2026, 12, 26),
        ));
        assert!(
            picks.len() == 2 && !picks[0].starts_with("claude-opus-4-5"),
            "{picks:?}"
        );
    }
}
