//! The config file's structure and defaults, as serde types. A field's name is its key in the file,
//! and unknown keys are errors. `docs/configuration.md` describes each key. Checks that serde
//! cannot make are in `check`.

use std::{
    collections::BTreeMap,
    fmt,
    net::{Ipv4Addr, SocketAddr},
    num::{NonZeroU32, NonZeroU64},
    path::PathBuf,
    sync::Arc,
};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{
    Name, Span,
    values::{Amount, one_or_many},
};
use crate::protocol::{Prefill, Protocol};

/// The whole config as written, before names are resolved and keys are read.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub listen: Listen,
    pub data_dir: Option<PathBuf>,
    #[serde(deserialize_with = "one_or_many")]
    pub allowed_hosts: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub allowed_origins: Vec<String>,
    pub unknown_models: UnknownModels,
    pub log_format: LogFormat,
    pub timeouts: Timeouts,
    pub retry: Retry,
    pub health: HealthRules,
    pub routing: Routing,
    pub ledger: LedgerSettings,
    pub budget: Budget,
    pub alerts: AlertSettings,
    pub cache: CacheSettings,
    pub cluster: ClusterSettings,
    pub providers: IndexMap<Name, ProviderSettings>,
    pub models: IndexMap<Name, ModelSettings>,
    pub routes: IndexMap<Name, RouteSettings>,
    pub clients: IndexMap<Name, ClientSettings>,
    pub projects: IndexMap<Name, ProjectSettings>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct Listen(pub SocketAddr);

impl Default for Listen {
    fn default() -> Self {
        Self((Ipv4Addr::LOCALHOST, 8000).into())
    }
}

impl TryFrom<String> for Listen {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let address = text
            .trim()
            .to_lowercase()
            .replace("localhost", "127.0.0.1")
            .parse();
        address
            .map(Self)
            .map_err(|_| r#"expected an address and a port, such as "127.0.0.1:8000""#)
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What to do when a client names a model that is not configured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum UnknownModels {
    /// Try the name first, as an unlisted model. See `Config::unlisted`.
    #[default]
    Ask,
    /// Go straight to the default route.
    Default,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    pub connect: Span,
    /// For a stream, the wait for the first output before the next model is asked too.
    pub first_token: Span,
    /// For a stream, the gap in the output after which the next model is asked too.
    pub stall: Span,
    /// The longest that a call goes on with no output, if no other model takes over.
    pub response: Span,
    /// How long open answers get to finish when the daemon stops.
    pub shutdown: Span,
    /// A stream whose output stays slower than this counts as failing.
    pub min_chars_per_second: Amount,
}

impl Default for Timeouts {
    fn default() -> Self {
        let [connect, first_token, stall, response, shutdown] =
            [5, 55, 90, 600, 30].map(Span::seconds);
        Self {
            connect,
            first_token,
            stall,
            response,
            shutdown,
            min_chars_per_second: Amount(2.0),
        }
    }
}

/// One model's timeouts. Each that is left out comes from [`Timeouts`].
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct TimeoutOverrides {
    pub connect: Option<Span>,
    pub first_token: Option<Span>,
    pub stall: Option<Span>,
    pub response: Option<Span>,
    pub min_chars_per_second: Option<Amount>,
}

/// One request's retry budget.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// The limit on one request's calls, all of which count. If it is not set, a default limit
    /// counts only the calls that may be billed.
    pub max_attempts: Option<u32>,
    /// The total time for backing off and queueing.
    pub max_wait: Span,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            max_attempts: None,
            max_wait: Span::seconds(60),
        }
    }
}

/// When a failing model is rested: by its failure rate over `window`, or by consecutive failures.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct HealthRules {
    pub window: Span,
    pub failure_rate: Amount,
    pub min_samples: u32,
    pub consecutive: u32,
}

impl Default for HealthRules {
    fn default() -> Self {
        Self {
            window: Span::seconds(300),
            failure_rate: Amount(0.3),
            min_samples: 10,
            consecutive: 3,
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Routing {
    pub hard_keywords: Vec<String>,
}

impl Default for Routing {
    fn default() -> Self {
        let words = "refactor,architect,design pattern,race condition,memory leak,deadlock,trade-off,migrate,\
                     security audit,리팩토링,아키텍처,메모리 누수,성능 분석,최적화 전략,보안 검토";
        Self {
            hard_keywords: words.split(',').map(String::from).collect(),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct LedgerSettings {
    pub retention: Span,
}

impl Default for LedgerSettings {
    fn default() -> Self {
        Self {
            retention: Span::seconds(90 * 86_400),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    pub daily_alert_usd: Option<Amount>,
    pub daily_limit_usd: Option<Amount>,
    pub monthly_limit_usd: Option<Amount>,
    /// The route that requests take once a limit is reached. If unset, they are refused.
    pub over_limit_route: Option<Name>,
}

impl Budget {
    /// Whether there is a spending limit, and not just an alert.
    pub fn is_hard(&self) -> bool {
        self.daily_limit_usd.is_some() || self.monthly_limit_usd.is_some()
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct AlertSettings {
    pub webhook_url_env: Option<String>,
    /// If unset, notices are shown where there is a desktop.
    pub desktop: Option<bool>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct CacheSettings {
    pub ttl: Span,
    pub max_mib: u32,
    pub embeddings_model: Option<Name>,
    pub judge_model: Option<Name>,
    pub min_similarity: Amount,
}

impl Default for CacheSettings {
    fn default() -> Self {
        let ttl = Span::seconds(7 * 86_400);
        Self {
            ttl,
            max_mib: 256,
            embeddings_model: None,
            judge_model: None,
            min_similarity: Amount(0.7),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ClusterSettings {
    pub redis_url_env: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    pub requests_per_minute: Option<NonZeroU32>,
    pub input_tokens_per_minute: Option<NonZeroU64>,
    pub concurrency: Option<NonZeroU32>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ProviderSettings {
    pub base_url: String,
    /// The vendor's name, for a base URL whose host does not identify it.
    pub vendor: Option<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    pub api_key_env: Vec<String>,
    /// A program and its arguments, which print the key.
    #[serde(default)]
    pub api_key_command: Vec<String>,
    /// How long the command's key is kept.
    pub api_key_lifetime: Option<Span>,
    /// The provider is called with the login that the client brings, and has no key of its own.
    #[serde(default)]
    pub client_login: bool,
    /// For providers that want the key in another header than their protocol's, as Azure does.
    pub api_key_header: Option<String>,
    /// If unset, the provider is called in the client's protocol where its vendor speaks that,
    /// and otherwise in chat completions.
    pub protocol: Option<Protocol>,
    /// Accept `[DONE]` with no finish reason as the end of a whole reply.
    #[serde(default)]
    pub trust_done: bool,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    #[serde(default)]
    pub limits: Limits,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelSettings {
    pub provider: Name,
    pub id: Option<String>,
    pub protocol: Option<Protocol>,
    pub price: Option<Price>,
    pub prefill: Option<Prefill>,
    pub prompt_cache: PromptCache,
    pub context_window: Option<NonZeroU64>,
    pub max_output_tokens: Option<NonZeroU64>,
    /// Models with the same value make comparable vectors, so one can stand in for another.
    pub embedding_space: Option<String>,
    pub drop_fields: Vec<String>,
    pub drop_tools: Vec<String>,
    pub set_fields: serde_json::Map<String, serde_json::Value>,
    pub headers: BTreeMap<String, String>,
    pub timeouts: TimeoutOverrides,
    pub limits: Limits,
}

/// US dollars for a million tokens.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: Amount,
    pub output: Amount,
    pub cached_input: Option<Amount>,
    pub cache_write: Option<Amount>,
    pub cache_write_1h: Option<Amount>,
}

/// How a model's provider is asked to cache the prompt of a conversation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PromptCache {
    /// Chosen by the model's name and protocol.
    #[default]
    Auto,
    /// With `cache_control`.
    Marks,
    /// With `prompt_cache_key`.
    Key,
    Off,
}

/// One route. Options that are left out are inherited from the route that chose this one.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct RouteSettings {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub models: Vec<Name>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<RuleSettings>,
    pub otherwise: Option<Name>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub split: BTreeMap<Name, u32>,
    #[serde(
        deserialize_with = "one_or_many",
        skip_serializing_if = "Vec::is_empty"
    )]
    /// Patterns of model names that lead to this route.
    pub claims: Vec<String>,
    pub buffer: Option<bool>,
    pub continuation: Option<bool>,
    /// For prose whose seam cannot be proven: `true` joins it silently, `false` ends the answer in
    /// an error, and unset joins it with a mark.
    pub unproven_seams: Option<bool>,
    pub stop_loops: Option<bool>,
    pub shorten: Option<bool>,
    pub pass_azure_filter: Option<bool>,
    pub hedge_after: Option<Span>,
    pub continuation_message: Option<Arc<str>>,
    pub at_limit: Option<AtLimit>,
    pub cache: Option<CacheMode>,
}

/// A routing rule: the route to take, and the conditions that must all hold.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct RuleSettings {
    pub route: Name,
    pub keywords: Option<Vec<String>>,
    pub hard_keyword: Option<bool>,
    pub min_chars: Option<usize>,
    pub mode: Option<Mode>,
    pub min_tool_depth: Option<usize>,
    pub min_score: Option<usize>,
    pub images: Option<bool>,
    pub min_prompt_tokens: Option<u64>,
    pub header: Option<BTreeMap<String, String>>,
}

/// Whether the agent is planning or carrying out its task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Plan,
    #[default]
    Act,
}

/// What a request does when its model is at a rate limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AtLimit {
    #[default]
    Wait,
    /// Go on to the next model at once.
    Spill,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CacheMode {
    #[default]
    Off,
    Exact,
    Semantic,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ClientSettings {
    pub key_sha256: String,
    #[serde(default)]
    pub admin: bool,
    /// The routes that the client may use. If unset, it may use every route and model.
    pub routes: Option<Vec<Name>>,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub budget: Budget,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ProjectSettings {
    #[serde(default, deserialize_with = "one_or_many")]
    pub paths: Vec<String>,
    /// The providers that may see the project's requests.
    pub providers: Vec<Name>,
    /// The route that takes the place of the default route.
    pub route: Option<Name>,
}
