//! Gets completions over HTTP for the MCP tools and `standin pipeline`. It uses the running daemon,
//! or starts an embedded one in this process if there is none. The serving model, the route's
//! reason and the cost are read from the response's headers.

use std::{net::Ipv4Addr, time::Instant};

use http::Method;
use rmcp::schemars::{self, JsonSchema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{
    config::{CLIENT_KEY_ENV, Config, DEFAULT_KEY_ENV, Env, Key, Listen, Name, Sources, new_key},
    json,
    protocol::ParsedError,
    routing::PROJECT,
    server::{Client, Daemon, Lifetime},
};

pub struct Backend {
    sources: Sources,
    /// The embedded daemon and its key, started when first needed.
    embedded: OnceCell<(Daemon, Key)>,
}

/// One chat request, which is not streamed.
pub struct CompletionRequest<'a> {
    /// A model or a route. Empty for the default route.
    pub model: &'a str,
    pub system: Option<&'a str>,
    pub prompt: &'a str,
    pub max_tokens: Option<u32>,
    /// How many tool rounds the task has taken, for routing rules.
    pub tool_depth: u16,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Completion {
    pub content: String,
    pub model_used: String,
    /// Whether the first-choice model failed and another answered.
    pub fell_back: bool,
    /// Why the request went to this route.
    pub reason: String,
    /// `length` means that max_tokens cut the content short.
    pub finish_reason: String,
    pub latency_ms: u64,
    pub usage: Tokens,
    /// Null if the model has no price.
    pub cost_usd: Option<f64>,
    /// Why the cost is too high, if it is.
    pub cost_note: Option<String>,
}

#[derive(Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Tokens {
    pub prompt_tokens: u64,
    pub completion_tokens: u64,
    #[serde(skip_deserializing)]
    pub total_tokens: u64,
}

impl Backend {
    pub fn new(sources: Sources) -> Self {
        Self {
            sources,
            embedded: OnceCell::new(),
        }
    }

    /// A client of the running daemon, or else of the embedded one. Each call checks again, since a
    /// daemon may start or stop while an agent works.
    pub async fn client(&self) -> Result<Client, String> {
        let config = self
            .sources
            .load_leniently()
            .map_err(|error| error.to_string())?;
        if let Some(proven) = Client::proven(&config).await {
            return Ok(proven);
        }
        // A user with no providers of their own, such as a team's developer, has only the address to go by.
        let named = Client::new(config.settings.listen.0, config.admin_key.clone())?;
        let has_no_providers = config
            .key_problems
            .iter()
            .any(|problem| problem.variable == DEFAULT_KEY_ENV)
            && config.providers.len() == 1;
        if has_no_providers && named.is_up().await {
            return Ok(named);
        }
        let (daemon, key) = self
            .embedded
            .get_or_try_init(async || self.start_embedded())
            .await?;
        Client::new(daemon.address(), Some(key.clone()))
    }

    /// Starts a daemon on a free loopback port, with an admin key that only this process knows.
    fn start_embedded(&self) -> Result<(Daemon, Key), String> {
        let mut config = self
            .sources
            .load()
            .and_then(Config::with_keys)
            .map_err(|error| error.to_string())?;
        let key = new_key().and_then(|key| {
            Key::from_env(&Env::from_iter([(CLIENT_KEY_ENV, key)]), CLIENT_KEY_ENV).ok()
        });
        let key = key.ok_or("the system gave no random bytes")?;
        config.settings.listen = Listen((Ipv4Addr::LOCALHOST, 0).into());
        config.admin_key = Some(key.clone());
        // Stay out of the cluster. The embedded daemon shares the usual daemon's ledger, so as a
        // separate instance it would have that spend counted twice.
        config.redis_url = None;
        Ok((
            Daemon::start(Lifetime::Private, config).map_err(|error| error.to_string())?,
            key,
        ))
    }

    /// Stops the embedded daemon, if one was started.
    pub async fn close(&self) {
        if let Some((daemon, _)) = self.embedded.get() {
            daemon.stop(async {}).await;
        }
    }

    /// The projects of the folder in which the agent started this server.
    fn projects(&self) -> Result<Vec<Name>, String> {
        let config = self.sources.load().map_err(|error| error.to_string())?;
        Ok(config.projects.of_the_working_directory())
    }

    /// Returns `wanted` if the daemon has such a route or model, and otherwise the empty name,
    /// which selects the default route.
    pub async fn route_or_default<'a>(&self, wanted: &'a str) -> Result<&'a str, String> {
        let list: Value = self.client().await?.get("/v1/models").await?;
        Ok(
            if json::each(&list["data"]).any(|entry| entry["id"] == wanted) {
                wanted
            } else {
                ""
            },
        )
    }

    pub async fn complete(&self, ask: CompletionRequest<'_>) -> Result<Completion, String> {
        if ask.prompt.trim().is_empty() {
            return Err("The prompt is empty. Say what is to be done.".into());
        }
        let client = self.client().await?;
        let began = Instant::now();
        let system = ask
            .system
            .map(|text| json!({ "role": "system", "content": text }));
        let messages: Value = system
            .into_iter()
            .chain([json!({ "role": "user", "content": ask.prompt })])
            .collect();
        let mut body = json!({ "model": ask.model, "messages": messages });
        if let Some(max_tokens) = ask.max_tokens {
            body["max_tokens"] = max_tokens.into();
        }
        let request = client
            .request(Method::POST, "/v1/chat/completions")
            .body(body.to_string());
        let request = request
            .header("x-client-source", "mcp")
            .header("x-tool-call-depth", ask.tool_depth)
            .header(PROJECT, self.projects()?.join(","));
        let lost = |_| "standin went away before it had answered. Try again.".to_owned();
        let response = request.send().await.map_err(lost)?;
        let status = response.status();
        let headers = response.headers().clone();
        let body = response.bytes().await.map_err(lost)?;
        if !status.is_success() {
            return Err(format!(
                "{} (HTTP {})",
                ParsedError::read(&body).message,
                status.as_u16()
            ));
        }
        let answer: Value = json::decode(&body).unwrap_or_default();
        let choice = &answer["choices"][0];
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let message = &choice["message"];
        let usage = Tokens::deserialize(&answer["usage"]).unwrap_or_default();
        let parts = json::each(&message["content"]).filter_map(|part| part["text"].as_str());
        Ok(Completion {
            content: message["content"]
                .as_str()
                .or(message["refusal"].as_str())
                .into_iter()
                .chain(parts)
                .collect(),
            model_used: header("x-served-model").unwrap_or_default().into(),
            fell_back: header("x-fallback-triggered").is_some(),
            reason: header("x-route-reason").unwrap_or_default().into(),
            finish_reason: choice["finish_reason"].as_str().unwrap_or("stop").into(),
            latency_ms: began.elapsed().as_millis() as u64,
            usage: Tokens {
                total_tokens: usage.prompt_tokens.saturating_add(usage.completion_tokens),
                ..usage
            },
            cost_note: header("x-cost-note").map(Into::into),
            cost_usd: header("x-cost-usd").and_then(|usd| usd.parse().ok()),
        })
    }
}
