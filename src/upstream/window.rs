//! Guards against a server that cuts a long prompt and answers anyway.
//!
//! Ollama's window is set when it loads a model, and is often far below the model's own. Its
//! `/api/ps` gives the window of each loaded model. A prompt that may not fit is *suspect*: its
//! reply is held until the usage shows how much of the prompt was read.

use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use serde::Deserialize;

use super::{Connection, Secret, Transport, authorize};
use crate::{config::Model, json};

/// Ollama's smallest default, which is assumed while a model is not loaded.
const SMALLEST_WINDOW: u64 = 4096;
const LONGEST_WAIT: Duration = Duration::from_millis(500);
const MOST_BYTES: usize = 1 << 20;

/// How a prompt compares with the server's window, by our rough count of its tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    Enough,
    /// The prompt was cut if the server counts fewer tokens than this.
    Suspect {
        fewest_tokens: u64,
    },
    TooLittle {
        window: u64,
    },
}

impl Room {
    pub async fn for_prompt(
        tokens: u64,
        model: &Model,
        secret: &Secret,
        transport: &dyn Transport,
    ) -> Self {
        if Self::within(None, tokens) == Self::Enough {
            return Self::Enough;
        }
        let window =
            tokio::time::timeout(LONGEST_WAIT, loaded_window(model, secret, transport)).await;
        Self::within(window.ok().flatten(), tokens)
    }

    fn within(window: Option<u64>, tokens: u64) -> Self {
        match window {
            Some(window) if tokens > window.saturating_add(window / 4) => {
                Self::TooLittle { window }
            }
            _ if tokens + tokens / 3 <= window.unwrap_or(SMALLEST_WINDOW) => Self::Enough,
            _ => Self::Suspect {
                fewest_tokens: tokens / 2,
            },
        }
    }
}

async fn loaded_window(model: &Model, secret: &Secret, transport: &dyn Transport) -> Option<u64> {
    #[derive(Deserialize)]
    struct Loaded {
        name: String,
        context_length: Option<u64>,
    }

    let url = model.provider.url("/").join("../api/ps").ok()?;
    let mut request = reqwest::Request::new(http::Method::GET, url);
    authorize(request.headers_mut(), model, secret);
    let response = transport
        .send(request, model.timeouts.connect.0, Connection::Pooled)
        .await
        .ok()?;
    let body = Limited::new(response.into_body(), MOST_BYTES)
        .collect()
        .await
        .ok()?
        .to_bytes();
    let loaded: Vec<Loaded> = json::Object::parse(&body).ok()?.get("models")?;
    let is_it = |loaded: &Loaded| {
        loaded.name.trim_end_matches(":latest") == model.id.trim_end_matches(":latest")
    };
    loaded.into_iter().find(is_it)?.context_length
}
