//! Calls to one model with no failover, for `doctor --live`, `bench` and `drill`. They run on an
//! engine in this process, not through the daemon. They cost money, so the ledger records them.

use std::sync::Arc;

use serde_json::Value;

use super::Exit;
use crate::{
    config::{Clearance, Config, Model},
    engine::Engine,
    outcome::{Outcome, Purpose, Record},
    protocol::Endpoint,
    relay::{Caller, internal_request},
};

/// An in-process engine. Dropping it closes the ledger, which flushes the records.
pub struct Direct {
    pub engine: Arc<Engine>,
    pub caller: Caller,
}

impl Direct {
    /// The ledger shows `label`, in parentheses, as the client of these calls.
    pub fn start(mut config: Config, label: &str) -> Result<Self, Exit> {
        // A failed test call must not raise an alert, or reach other instances through Redis.
        config.webhook_url = None;
        config.shows_notices = false;
        config.redis_url = None;
        Ok(Self {
            engine: Engine::start(config)?,
            caller: Caller {
                label: format!("({label})").into(),
                ..Caller::default()
            },
        })
    }

    pub fn config(&self) -> Arc<Config> {
        self.engine.config()
    }

    /// Calls `model`, and returns the record and the answer's body. An error may quote the
    /// provider's message: the prompt is standin's own, so the message cannot leak a user's text.
    pub async fn ask(
        &self,
        model: &Arc<Model>,
        endpoint: Endpoint,
        body: &Value,
    ) -> Result<(Record, String), String> {
        let done = internal_request(
            &self.engine,
            model,
            endpoint,
            body,
            self.caller.clone(),
            Clearance::default(),
            Purpose::Internal,
        )
        .await;
        let (record, answer) = done.ok_or("the request was lost")?;
        let Some(failure) = record
            .attempts
            .last()
            .and_then(|last| last.failure.as_ref())
            .filter(|_| record.outcome == Outcome::Failed)
        else {
            return Ok((record, String::from_utf8_lossy(&answer).into_owned()));
        };
        let words = failure.provider_error.as_ref().map_or("", |refusal| {
            refusal.message.lines().next().unwrap_or_default()
        });
        Err(if words.is_empty() {
            failure.to_string()
        } else {
            format!("{failure}: {}", &words[..words.floor_char_boundary(200)])
        })
    }
}

impl Drop for Direct {
    fn drop(&mut self) {
        self.engine.accounting().ledger().close();
    }
}
