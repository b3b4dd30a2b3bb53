//! A model's health, for people and programs to read.

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Health;
use crate::config::{HealthRules, Model, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Healthy,
    /// Its last call failed, but it is still asked in its turn.
    Failing,
    Resting,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Failing => "failing",
            Self::Resting => "resting",
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ModelReport {
    pub state: State,
    pub provider: Name,
    pub successes: u64,
    pub failures: u64,
    pub failure_rate: f64,
    /// `None` unless the rest ends by itself.
    pub resting_for_seconds: Option<u64>,
    pub last_failure: Option<String>,
    pub last_failure_seconds_ago: Option<u64>,
    /// It is back from a rest, and one failure would rest it again.
    #[serde(default)]
    pub on_probation: bool,
    /// The longest that its latest streams took to show work.
    #[serde(default)]
    pub usual_wait_ms: Option<u64>,
}

impl Health {
    pub fn report(&self, model: &Model, rules: &HealthRules, now: Instant) -> ModelReport {
        let standing = self.standing(model, now);
        let history = self.histories.peek(&model.fingerprint);
        let counts = history
            .map(|history| history.shown.counts(rules.window.0, now))
            .unwrap_or_default();
        let last_failure = history.and_then(|history| history.last_failure.as_ref());
        let timed_rest = standing
            .keys
            .first()
            .and_then(|&key| self.rest_of(model, key, now));
        ModelReport {
            state: match (standing.resting, standing.healthy) {
                (true, _) => State::Resting,
                (false, false) if counts.failures > 0 => State::Failing,
                _ => State::Healthy,
            },
            provider: model.provider.name.clone(),
            on_probation: standing.on_probation,
            usual_wait_ms: standing
                .usual
                .map(|usual| usual.longest_wait.as_millis() as u64),
            successes: counts.successes,
            failures: counts.failures,
            failure_rate: counts.failure_rate(),
            resting_for_seconds: timed_rest.map(|until| (until - now).as_secs_f64().ceil() as u64),
            last_failure: last_failure.map(|(_, words)| words.clone()),
            last_failure_seconds_ago: last_failure.map(|(at, _)| (now - *at).as_secs()),
        }
    }
}
