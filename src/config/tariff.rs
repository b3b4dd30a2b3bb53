//! What a model charges, and the cost of a call.
//!
//! A price comes from the settings or the catalogue. A catalogue price may have tiers, and the
//! prompt's length then picks one for the whole call. The service tier and the hour multiply it, and
//! fees for searches come on top.

use jiff::{Timestamp, tz::TimeZone};

use super::{Likeness, Listing, ModelFacts, Price, Tier, values::Amount};
use crate::protocol::Usage;

/// What a model costs.
#[derive(Clone, Copy, Debug)]
pub struct Tariff<'a> {
    /// The price for a prompt that is below every tier.
    pub base: Price,
    tiers: &'a [Tier],
    /// True if the price is an estimate, taken from another seller or an earlier version.
    pub is_borrowed: bool,
    /// The catalogue's facts, for the service tiers and the fee for a search.
    facts: Option<&'a ModelFacts>,
    hours: Hours,
    /// What a cloud's region multiplies the price by.
    region_factor: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Hours {
    AllAlike,
    Peak,
    OffPeak,
}

impl<'a> Tariff<'a> {
    /// The user's price, for prompts of any size. A rate for the prompt cache that it leaves out
    /// stands to the input price as it does in the catalogue.
    pub(super) fn configured(price: Price, listing: Option<&'a Listing>) -> Self {
        let facts = listing.map(|listing| &*listing.entry);
        let in_proportion = |rate: fn(Price) -> Option<Amount>| {
            let listed = facts.and_then(|facts| facts.price);
            rate(price).or_else(|| Some(Amount(price.input.0 * rate(listed?)?.0 / listed?.input.0)))
        };
        let cache_write = in_proportion(|price| price.cache_write);
        let base = Price {
            cached_input: in_proportion(|price| price.cached_input),
            cache_write,
            ..price
        };
        Self {
            base,
            tiers: &[],
            is_borrowed: false,
            facts,
            hours: Hours::AllAlike,
            region_factor: 1.0,
        }
    }

    /// The catalogue's price and tiers, or `None` if it has no price for the model.
    pub(super) fn listed(listing: &'a Listing, quirks: super::Quirks) -> Option<Self> {
        Some(Self {
            base: listing.entry.price?,
            tiers: &listing.entry.tiers,
            is_borrowed: listing.likeness != Likeness::Same,
            facts: Some(&listing.entry),
            region_factor: if quirks.is_regional { 1.1 } else { 1.0 },
            hours: if quirks.has_off_peak_hours {
                Hours::Peak
            } else {
                Hours::AllAlike
            },
        })
    }

    /// The tariff for a call at this time. DeepSeek's peak hours are 01 to 04 and 06 to 10 UTC,
    /// Monday to Friday.
    pub fn at(mut self, time: Timestamp) -> Self {
        let time = TimeZone::UTC.to_datetime(time);
        let is_peak =
            time.weekday().to_monday_one_offset() <= 5 && matches!(time.hour(), 1..4 | 6..10);
        if self.hours == Hours::Peak && !is_peak {
            self.hours = Hours::OffPeak;
        }
        self
    }

    /// The cost of `usage`, in dollars.
    pub fn of(&self, usage: &Usage) -> f64 {
        /// Estimates a missing rate for one-hour cache writes from the five-minute rate. Anthropic
        /// charges 2 and 1.25 times the input price for these.
        const HOUR_OVER_MINUTES: f64 = 2.0 / 1.25;
        let price = self.for_prompt(usage.input);
        let for_minutes = price.cache_write.map(|rate| rate.0);
        let for_an_hour = price
            .cache_write_1h
            .map(|rate| rate.0)
            .or(for_minutes.map(|rate| rate * HOUR_OVER_MINUTES));
        // Tokens with no rate of their own are charged at the input price.
        let lines = [
            (usage.fresh_input(), None),
            (usage.cached, price.cached_input.map(|rate| rate.0)),
            (
                usage.cache_write.saturating_sub(usage.cache_write_1h),
                for_minutes,
            ),
            (usage.cache_write_1h, for_an_hour),
            (usage.output, Some(price.output.0)),
        ];
        let cost =
            |(tokens, rate): (u64, Option<f64>)| tokens as f64 * rate.unwrap_or(price.input.0);
        let tokens = lines.into_iter().map(cost).sum::<f64>() / 1e6;
        let for_the_tier = self
            .facts
            .and_then(|facts| facts.service_tiers.get(&usage.tier));
        let for_the_hour = if self.hours == Hours::OffPeak {
            0.5
        } else {
            1.0
        };
        tokens * for_the_tier.map_or(1.0, |factor| factor.0) * for_the_hour * self.region_factor
            + usage.searches as f64 * self.search_usd()
    }

    fn search_usd(&self) -> f64 {
        /// What Anthropic and OpenAI charge.
        const USUAL_FEE: f64 = 0.01;
        match self.facts.and_then(|facts| facts.search_usd) {
            // A price of zero stands for a plan or a local server, which has no fees either.
            _ if self.base.output.0 == 0.0 => 0.0,
            listed => listed.map_or(USUAL_FEE, |fee| fee.0),
        }
    }

    /// The price that applies to a prompt of `tokens` tokens.
    pub fn for_prompt(&self, tokens: u64) -> Price {
        let tier = self.tiers.iter().rfind(|tier| tokens > tier.above_tokens);
        tier.map_or(self.base, |tier| tier.price)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::Config, protocol::ServiceTier};

    fn cost(vendor: &str, model: &str, usage: Usage, at: &str) -> f64 {
        let text = format!(
            "providers.p = {{ base_url = 'http://h', vendor = '{vendor}' }}\nmodels.m = {{ provider = 'p', {model} }}"
        );
        let config = Config::from_text(&text).unwrap();
        config
            .primary
            .tariff()
            .unwrap()
            .at(at.parse().unwrap())
            .of(&usage)
    }

    #[test]
    fn the_tier_the_hour_and_the_searches_change_the_bill() {
        const PEAK: &str = "2026-03-02T07:00:00Z";
        let plain = Usage {
            input: 100_000,
            output: 1000,
            ..Usage::default()
        };
        let on = |tier| Usage { tier, ..plain };
        for (vendor, model, usage, at, factor) in [
            (
                "openai",
                "id = 'gpt-5.5'",
                on(ServiceTier::Priority),
                PEAK,
                2.5,
            ),
            ("openai", "id = 'gpt-5.5'", on(ServiceTier::Flex), PEAK, 0.5),
            (
                "anthropic",
                "id = 'claude-opus-5-5'",
                on(ServiceTier::Fast),
                PEAK,
                2.0,
            ),
            (
                "deepseek",
                "id = 'deepseek-v4-pro'",
                plain,
                "2026-03-02T05:00:00Z",
                0.5,
            ),
            (
                "deepseek",
                "id = 'deepseek-v4-pro'",
                plain,
                "2026-03-01T07:00:00Z",
                0.5,
            ),
            (
                "openai",
                "id = 'gpt-5.5'",
                plain,
                "2026-03-01T07:00:00Z",
                1.0,
            ),
            (
                "openai",
                "id = 'gpt-5.5', price = { input = 1, output = 100 }",
                Usage {
                    searches: 20,
                    ..plain
                },
                PEAK,
                2.0,
            ),
            (
                "openai",
                "id = 'gpt-5.5', price = { input = 1, output = 100 }",
                Usage {
                    cached: 100_000,
                    ..plain
                },
                PEAK,
                0.55,
            ),
        ] {
            let ratio = cost(vendor, model, usage, at) / cost(vendor, model, plain, PEAK);
            assert!(
                (ratio - factor).abs() < 1e-9,
                "{model} {usage:?} at {at}: {ratio}"
            );
        }
    }
}
