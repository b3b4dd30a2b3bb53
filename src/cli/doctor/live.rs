//! `doctor --live`: makes one paid call to each model in use, so that a broken fallback is found
//! before an outage. A chat model must stream a tool call, as agents need. An embedding model must
//! answer a request for one vector.

use std::sync::Arc;

use futures::future::join_all;
use serde_json::{Value, json};

use super::{Exit, Finding};
use crate::{
    cli::direct::Direct,
    config::{Config, Credential, Model},
    json,
    protocol::Endpoint,
};

pub async fn examine(config: Config) -> Result<Vec<Finding>, Exit> {
    let direct = Direct::start(config, "doctor")?;
    let config = direct.config();
    let is_routed = |model: &Model| {
        config
            .routes
            .values()
            .any(|route| route.settings.models.contains(&model.name))
    };
    let has_keys = |model: &Model| {
        !model.provider.lacks_its_key() && model.provider.credential != Credential::ClientLogin
    };
    let models = config
        .models
        .values()
        .filter(|model| has_keys(model) && (is_routed(model) || config.embeds(model)));
    Ok(join_all(models.map(|model| test_model(&direct, model, config.embeds(model)))).await)
}

async fn test_model(direct: &Direct, model: &Arc<Model>, embeds: bool) -> Finding {
    let subject = format!("live {}", model.name);
    let schema = json!({ "type": "object", "properties": { "word": { "type": "string" } }, "required": ["word"] });
    let chat = json!({
        "messages": [{ "role": "user", "content": "Call the echo tool with the word ping." }],
        "tools": [{ "type": "function", "function": { "name": "echo", "description": "Repeats a word.", "parameters": schema } }],
        "max_tokens": 1024,
        "stream": true,
    });
    let (endpoint, body) = if embeds {
        (Endpoint::Embeddings, json!({ "input": "ping" }))
    } else {
        (Endpoint::Chat, chat)
    };
    let (record, answer) = match direct.ask(model, endpoint, &body).await {
        Ok(answered) => answered,
        Err(why) => {
            return Finding::failure(
                &subject,
                why,
                "It would not stand in for another. Mend that, or take it out of its routes.",
            );
        }
    };
    let mut chunks = answer
        .lines()
        .filter_map(|line| json::decode::<Value>(line.strip_prefix("data: ")?.as_bytes()));
    if embeds {
        Finding::ok(&subject, format!("made a vector in {} ms", record.millis))
    } else if chunks.any(|chunk| chunk["choices"][0]["delta"]["tool_calls"].is_array()) {
        Finding::ok(
            &subject,
            format!("streamed a tool call in {} ms", record.millis),
        )
    } else {
        Finding::warning(
            &subject,
            "answered, but made no tool call",
            "Agents that call tools natively will not work well on it.",
        )
    }
}
