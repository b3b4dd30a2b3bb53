//! When two requests are the same request.

use http::HeaderMap;
use serde_json::{Value, json};

use crate::{
    config::{CacheMode, sha256_hex},
    protocol::json::{self, each},
    relay::Job,
};

/// Longer text would be cut short by the embeddings model, and is no mere question.
const LONGEST_QUESTION_BYTES: usize = 4000;
const TELLING_HEADERS: [&str; 4] = [
    "authorization",
    "x-api-key",
    "anthropic-beta",
    "anthropic-version",
];

pub struct Identity {
    pub key: String,
    /// Only for a request that may be matched by meaning.
    pub question: Option<Question>,
}

#[derive(Clone)]
pub struct Question {
    pub text: String,
    /// Shared by requests that differ in nothing but this text.
    pub family: String,
}

impl Identity {
    pub fn of(job: &Job, headers: &HeaderMap) -> Option<Self> {
        let mut body = job.request.body.to_map()?;
        body.retain(|key, _| !["model", "stream", "stream_options"].contains(&key.as_str()));
        let model = job.first_choice();
        let header = |name| headers.get(name).map(|value| value.as_bytes());
        // The order of a schema's properties is the order of the answer's.
        let schemas = ["response_format", "output_config", "output_format"]
            .map(|key| body.get(key).map(Value::to_string));
        let mut all = json!({
            "schemas": schemas,
            "body": body,
            "protocol": job.request.protocol,
            "model": [model.fingerprint, model.settings.set_fields, model.settings.drop_fields, model.settings.max_output_tokens],
            "headers": TELLING_HEADERS.map(header),
        });
        all.sort_all_objects();
        let key = sha256_hex(&json::encode(&all));
        let text = (job.choice.options.cache == CacheMode::Semantic)
            .then(|| take_question(&mut all["body"]))
            .flatten();
        let embedder = job
            .config
            .settings
            .cache
            .embeddings_model
            .as_ref()
            .and_then(|name| job.config.models.get(name));
        let family = || {
            sha256_hex(&json::encode(&(
                &all,
                embedder.map(|model| model.fingerprint),
            )))
        };
        Some(Self {
            key,
            question: text.map(|text| Question {
                text,
                family: family(),
            }),
        })
    }
}

/// An agent's consecutive turns look almost alike, so only a lone question with no tools qualifies.
fn take_question(body: &mut Value) -> Option<String> {
    if ["tools", "functions", "mcp_servers"]
        .iter()
        .any(|key| each(&body[key]).next().is_some())
    {
        return None;
    }
    let (last, before) = body["messages"].as_array_mut()?.split_last_mut()?;
    if last["role"] != "user"
        || before
            .iter()
            .any(|message| message["role"] != "system" && message["role"] != "developer")
    {
        return None;
    }
    let text = match last["content"].take() {
        Value::String(text) => text,
        parts => each(&parts)
            .map(|part| part["text"].as_str())
            .collect::<Option<Vec<_>>>()?
            .join("\n"),
    };
    (1..=LONGEST_QUESTION_BYTES)
        .contains(&text.len())
        .then_some(text)
}
