//! Discovers one provider for `init` and `add`. The address and key come from the variables and the
//! vendor table. The provider is then asked for its models, and the catalogue is used if it gives
//! no list.

use std::time::Duration;

use reqwest::Url;
use serde_json::Value;
use tokio::time::timeout;

use super::{
    NamedVendor, address,
    draft::Draft,
    pick::{Pick, pick},
};
use crate::{
    cli::{
        Exit,
        inquiry::{self, Reply},
        output::say,
        today,
    },
    config::{Config, Env, Key, Listen, Provider, Sources, Vendor, VendorKind},
    outcome::Cause,
    upstream::Pool,
};

/// How long to wait for a provider's list of models. Short, since the catalogue can stand in.
const LIST_TIMEOUT: Duration = Duration::from_secs(4);

/// Where Claude Code's users keep the key of the gateway at `ANTHROPIC_BASE_URL`.
pub const GATEWAY_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";

/// A provider that may go into the config. `survey` fills in `list_outcome` and `models`.
pub struct FoundProvider {
    pub vendor: &'static Vendor,
    /// The NAME in `[providers.NAME]`.
    pub table: &'static str,
    pub base_url: String,
    /// The variable that holds the key, or that should. `None` for a local server.
    pub key_variable: Option<&'static str>,
    pub key: Option<Key>,
    /// The command that prints a token, for a cloud whose key is not set.
    pub key_command: Vec<&'static str>,
    /// The variable that a cloud's address comes from, if it is not set.
    pub lacking: Option<&'static str>,
    pub list_outcome: ListOutcome,
    /// The picked models, best first.
    pub models: Vec<Pick>,
}

/// The outcome of asking a provider for its list of models.
#[derive(Clone, Copy, PartialEq)]
pub enum ListOutcome {
    Listed,
    KeyRefused,
    None,
}

impl FoundProvider {
    /// Finds the address and key in `env`, without using the network.
    pub fn new(NamedVendor { vendor, table }: NamedVendor, env: &Env) -> Self {
        let with_its_key =
            |variable: &&'static str| Some((*variable, Key::from_env(env, variable).ok()?));
        // A key that was set for another address must not be sent to the vendor's own.
        let moved = address::from_variables(vendor, env);
        let token = (vendor.name == "anthropic" && moved.is_some()).then_some(&GATEWAY_TOKEN);
        let mut keys = token
            .into_iter()
            .chain(vendor.key_variables)
            .filter_map(with_its_key);
        let (key_variable, key) = keys.find(|(_, key)| !key.is_claudes_login()).unzip();
        let (address_variable, command) = vendor.cloud().and_then(address::needs).unzip();
        let lacking = address_variable.filter(|_| moved.is_none());
        let key_command = command.filter(|_| key.is_none()).unwrap_or_default();
        let base_url = moved.unwrap_or_else(|| vendor.base_url.to_owned());
        Self {
            vendor,
            table,
            base_url,
            key_variable: key_variable
                .or(vendor.key_variables.first().copied())
                .filter(|_| key_command.is_empty()),
            key_command,
            lacking,
            key,
            list_outcome: ListOutcome::None,
            models: Vec::new(),
        }
    }

    /// Whether the provider is on loopback at the port of `listen`, and so clashes with standin.
    pub fn is_at(&self, listen: Listen) -> bool {
        Url::parse(&self.base_url)
            .is_ok_and(|url| Provider::is_loopback(&url) && url.port() == Some(listen.0.port()))
    }

    /// Whether the variables show that the user has an account with this vendor.
    pub fn is_in_use(&self) -> bool {
        self.lacking.is_none() && (self.key.is_some() || !self.key_command.is_empty())
    }

    /// Asks the provider for its list of models, unless it lacks a key that it needs, and picks
    /// some.
    pub async fn survey(mut self, sources: &Sources, pool: &Pool) -> Result<Self, Exit> {
        if let Some(variable) = self.lacking {
            return Err(Exit::usage(format!(
                "set {variable}, so that standin can find your {} address.",
                self.table
            )));
        }
        let config = self.standalone_config(sources)?;
        let url = inquiry::model_list_url(&config.primary);
        // A cloud lists no models, or all that there are, whether or not this account has them.
        let may_ask = self.key.is_some() && self.vendor.cloud().is_none() || self.vendor.is_local();
        let asked = timeout(
            LIST_TIMEOUT,
            inquiry::get(url, &config.primary, Some(0), &config, pool),
        );
        let reply = if may_ask { asked.await.ok() } else { None };
        let listed: Vec<_> = match &reply {
            Some(Reply::Json(list)) if !is_standins(list) => inquiry::listed_models(list).collect(),
            _ => Vec::new(),
        };
        self.list_outcome = match &reply {
            _ if !listed.is_empty() => ListOutcome::Listed,
            Some(Reply::Failed(failure)) if failure.cause == Cause::BadKey => {
                ListOutcome::KeyRefused
            }
            _ => ListOutcome::None,
        };
        self.models = pick(self.vendor, &listed, &config.catalogue, today());
        Ok(self)
    }

    /// A configuration with this provider and no other.
    fn standalone_config(&self, sources: &Sources) -> Result<Config, Exit> {
        let mut draft = Draft::default();
        draft.add_provider(self);
        sources.load_text(draft.to_string()).map_err(|error| {
            let variable = self.vendor.url_variable();
            match Url::parse(&self.base_url) {
                Ok(url) if url.has_host() => error.into(),
                _ => Exit::usage(format!(
                    "{variable} must be a URL such as {}",
                    self.vendor.base_url
                )),
            }
        })
    }

    pub fn require_models(self) -> Result<Self, Exit> {
        if self.list_outcome == ListOutcome::KeyRefused {
            let variable = self.key_variable.unwrap_or("the call");
            return Err(Exit::failure(format!(
                "{} refused {variable}, so nothing was written. Export a key that works.",
                self.table
            )));
        }
        if !self.models.is_empty() || self.vendor.kind == VendorKind::Login {
            return Ok(self);
        }
        Err(Exit::failure(format!(
            "{} lists no model for chat. Start it and load one, or give its address in {}.",
            self.table,
            self.vendor.url_variable()
        )))
    }

    pub fn report(&self) {
        let ids: Vec<_> = self.models.iter().map(|model| model.id.as_str()).collect();
        let remark = match self.list_outcome {
            ListOutcome::Listed => "",
            ListOutcome::KeyRefused | ListOutcome::None => " (not checked against its own list)",
        };
        say(format!("{}: {}{remark}", self.table, ids.join(", ")));
        self.vendor.caution.into_iter().for_each(say);
    }
}

/// Whether `list` came from standin itself, whose default port is also vLLM's.
fn is_standins(list: &Value) -> bool {
    inquiry::listed_models(list).any(|(_, entry)| entry["owned_by"] == "standin")
}
