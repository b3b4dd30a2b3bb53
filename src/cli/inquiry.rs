//! Free GET requests to a provider, such as for its list of models, for `doctor`, `init`, `add` and
//! `run`. They carry the provider's key as a real call does, but bypass the relay and the ledger.

use std::time::Duration;

use http::HeaderMap;
use jiff::Timestamp;
use reqwest::Url;
use serde_json::Value;

use crate::{
    config::{Config, Credential, Model},
    json::{self, each},
    outcome::{Cause, Failure},
    protocol::Request,
    upstream::{Connection, Context, Pool, Secret, authorize, classify, key_command, root_cause},
};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BODY_BYTES: usize = 16 << 20;

/// The outcome of one GET request.
pub enum Reply {
    /// A 2xx response with a JSON body that has no `error`.
    Json(Value),
    /// An HTML page, which suggests that `base_url` is a web site and not an API.
    Page,
    Failed(Failure),
}

pub fn model_list_url(model: &Model) -> Url {
    let mut url = model.provider.url("/models");
    for (name, value) in model.protocol.dialect().model_list_query() {
        url.query_pairs_mut().append_pair(name, value);
    }
    url
}

/// The id and the entry of each model in a provider's list, which is a bare array or under `data`.
pub fn listed_models(list: &Value) -> impl Iterator<Item = (&str, &Value)> {
    each(list.get("data").unwrap_or(list)).filter_map(|entry| Some((entry["id"].as_str()?, entry)))
}

/// Whether `listed`, from a provider's list, names the model `id`. Providers may list it with a
/// `models/` prefix, a `:latest` tag or a snapshot date, and still accept the plain id.
pub fn is_alias_of(listed: &str, id: &str) -> bool {
    let is_version = |rest: &str| {
        rest == ":latest"
            || rest.len() >= 9 && rest.bytes().all(|b| b == b'-' || b.is_ascii_digit())
    };
    let rest = listed.trim_start_matches("models/").strip_prefix(id);
    listed == id || rest.is_some_and(|rest| rest.is_empty() || is_version(rest))
}

/// Fetches `url` with the credentials of `model`'s provider. `key` is an index into that provider's
/// keys, or `None` to send no key.
pub async fn get(
    url: Url,
    model: &Model,
    key: Option<usize>,
    config: &Config,
    pool: &Pool,
) -> Reply {
    let mut headers = HeaderMap::new();
    let secret = match (key, model.provider.credential) {
        (Some(_), Credential::Command) => {
            match key_command::run(&model.provider.settings.api_key_command).await {
                Ok(key) => Secret::Key(key),
                Err(failure) => return Reply::Failed(failure),
            }
        }
        _ => key
            .and_then(|key| model.provider.keys.get(key))
            .cloned()
            .map_or(Secret::None, Secret::Key),
    };
    authorize(&mut headers, model, &secret);
    let fetch = async {
        let client = pool.client(&url, model.timeouts.connect.0, Connection::New)?;
        let mut response = client
            .get(url)
            .headers(headers)
            .timeout(TIMEOUT)
            .send()
            .await
            .map_err(root_cause)?;
        let mut body = Vec::new();
        while let Some(more) = response
            .chunk()
            .await
            .map_err(root_cause)?
            .filter(|_| body.len() < MAX_BODY_BYTES)
        {
            body.extend_from_slice(&more);
        }
        Ok::<_, String>((response, body))
    };
    let (response, body) = match fetch.await {
        Ok(fetched) => fetched,
        Err(why) => return Reply::Failed(Failure::with_detail(Cause::Unreachable, &why)),
    };
    let status = response.status();
    match json::decode::<Value>(&body) {
        Some(value) if status.is_success() && value["error"].is_null() => Reply::Json(value),
        None if body.trim_ascii_start().starts_with(b"<")
            && status.as_u16() != 401
            && !status.is_server_error() =>
        {
            Reply::Page
        }
        _ => {
            let context = Context {
                config,
                request: &Request::blank(model.protocol),
                protocol: model.protocol,
                quirks: model.quirks,
                now: Timestamp::now(),
            };
            let mut failure = classify(status.as_u16(), response.headers(), &body, context);
            secret.key().into_iter().for_each(|key| failure.redact(key));
            Reply::Failed(failure)
        }
    }
}
