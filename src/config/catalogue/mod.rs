//! The catalogue: public facts about each model, such as prices, sizes, abilities and retirement.
//!
//! The built-in one is `models.json`, which `scripts/update-catalogue` makes from LiteLLM's model
//! map (see `NOTICE`). A newer one in the data folder replaces it. `litellm` converts the map, and
//! `name` parses ids so that a gateway's spelling or a new version still finds a match.

mod litellm;
mod name;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    fs, io,
    num::NonZeroU64,
    path::Path,
    sync::{Arc, LazyLock},
};

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::{Price, Vendor};
use crate::{
    config::values::Amount,
    protocol::{Protocol, ServiceTier},
};

/// The name of the updated catalogue in the data folder.
pub const CATALOGUE_FILE: &str = "catalogue.json";

static BUILT_IN: LazyLock<Arc<Catalogue>> = LazyLock::new(|| {
    Arc::new(serde_json::from_str(include_str!("models.json")).expect("a test reads this file"))
});

#[derive(Debug, Deserialize)]
pub struct Catalogue {
    /// The day on which the catalogue was converted from LiteLLM's map.
    pub made: Date,
    pub models: Vec<Arc<ModelFacts>>,
}

/// One model, as one vendor sells it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ModelFacts {
    pub id: String,
    pub vendor: String,
    /// The longest prompt, in tokens.
    pub context_window: Option<NonZeroU64>,
    pub max_output_tokens: Option<NonZeroU64>,
    pub price: Option<Price>,
    /// Prices for long prompts, in rising order of `above_tokens`.
    #[serde(default)]
    pub tiers: Vec<Tier>,
    /// What the price is multiplied by on each service tier.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub service_tiers: BTreeMap<ServiceTier, Amount>,
    /// The fee for one web search, in dollars.
    pub search_usd: Option<Amount>,
    pub tools: bool,
    /// Whether the model accepts images. `None` if LiteLLM's map does not say.
    pub images: Option<bool>,
    /// Whether the model can reason before it answers.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reasons: bool,
    /// Whether the model can continue a partial assistant message.
    pub prefill: bool,
    pub protocol: Protocol,
    pub retires: Option<Date>,
}

/// The price of the whole request, once its prompt is longer than `above_tokens`.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Tier {
    pub above_tokens: u64,
    pub price: Price,
}

/// The result of a lookup: the closest model in the catalogue, and how close it is.
#[derive(Clone, Debug)]
pub struct Listing {
    pub entry: Arc<ModelFacts>,
    pub likeness: Likeness,
}

/// How a catalogue model relates to the model that was looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    /// This model, from this vendor.
    Same,
    /// This model, from another seller.
    Resold,
    /// An earlier version of this model, good only for an estimate of the price.
    Predecessor,
}

impl Catalogue {
    pub fn built_in() -> Arc<Self> {
        BUILT_IN.clone()
    }

    /// The catalogue that `standin models update` stored, unless the built-in one is newer or the
    /// file cannot be opened. Fails if the file does not parse.
    pub fn load(data_dir: &Path) -> io::Result<Arc<Self>> {
        let stored: Self = match fs::read(data_dir.join(CATALOGUE_FILE)) {
            Ok(bytes) => serde_json::from_slice(&bytes)?,
            Err(error) if error.kind() == io::ErrorKind::InvalidData => return Err(error),
            Err(_) => return Ok(Self::built_in()),
        };
        Ok(if stored.made >= BUILT_IN.made {
            Arc::new(stored)
        } else {
            Self::built_in()
        })
    }

    /// Serializes one model to a line, so that an update can be read as a diff.
    pub fn to_json(&self) -> serde_json::Result<String> {
        let lines = self.models.iter().map(|entry| {
            let mut fields = serde_json::to_value(entry)?;
            drop_empty_fields(&mut fields);
            Ok(fields.to_string())
        });
        let lines = lines.collect::<serde_json::Result<Vec<_>>>()?.join(",\n");
        Ok(format!(
            "{{\"made\":\"{}\",\"models\":[\n{lines}\n]}}\n",
            self.made
        ))
    }

    pub fn find_exact(&self, vendor: &Vendor, id: &str) -> Option<&Arc<ModelFacts>> {
        self.sold_by(vendor).find(|entry| entry.id == id)
    }

    pub fn sold_by<'a>(
        &'a self,
        vendor: &Vendor,
    ) -> impl Iterator<Item = &'a Arc<ModelFacts>> + use<'a> {
        let name = vendor.name;
        self.models.iter().filter(move |entry| entry.vendor == name)
    }

    /// Looks up `id` among the models of `seller`, which is `None` for an unknown gateway. Failing
    /// that, takes the maker's newest model of the same family that is no newer than `id`.
    pub fn find(&self, seller: Option<&Vendor>, id: &str) -> Option<Listing> {
        let listing = |entry: &Arc<ModelFacts>, likeness| Listing {
            entry: entry.clone(),
            likeness,
        };
        if let Some(entry) = seller.and_then(|seller| self.find_exact(seller, id)) {
            return Some(listing(entry, Likeness::Same));
        }
        let wanted = name::Parts::of(id);
        let maker = Vendor::maker_of(wanted.plain())?;
        let (entry, parts) = self
            .sold_by(maker)
            .map(|entry| (entry, name::Parts::of(&entry.id)))
            .filter(|(_, parts)| parts.is_same_or_older(&wanted))
            .max_by(|(_, a), (_, b)| a.cmp_age(b))?;
        let likeness = match (parts.has_version_of(&wanted), seller == Some(maker)) {
            (true, true) => Likeness::Same,
            (true, false) => Likeness::Resold,
            (false, _) => Likeness::Predecessor,
        };
        Some(listing(entry, likeness))
    }
}

impl ModelFacts {
    pub fn is_retired(&self, today: Date) -> bool {
        self.retires.is_some_and(|date| date <= today)
    }

    /// Whether the model retires within 90 days, or already has.
    pub fn retires_soon(&self, today: Date) -> bool {
        self.is_retired(today.saturating_add(jiff::Span::new().days(90)))
    }
}

fn drop_empty_fields(value: &mut serde_json::Value) {
    use serde_json::Value;
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null() && *field != Value::Array(Vec::new()));
            fields.values_mut().for_each(drop_empty_fields);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_empty_fields),
        _ => {}
    }
}

/// Whether two providers' ids name one model.
pub fn is_one_model(id: &str, other: &str) -> bool {
    let [one, other] = [id, other].map(name::Parts::of);
    one.is_same_or_older(&other) && one.has_version_of(&other)
}
