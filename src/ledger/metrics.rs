//! Prometheus metrics, updated from each finished request's record and served at `/metrics`.
//!
//! A route, model or client label is always a configured name or `other`, so no client can create a
//! new series.

use std::{fmt::Write, sync::atomic::AtomicU64};

use prometheus_client::{
    encoding::{EncodeLabelSet, EncodeLabelValue, LabelValueEncoder},
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::{
    config::{Config, Name},
    outcome::{Attempt, Class, Outcome, Purpose, Record},
};

/// A configured name, or `other`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Label(Name);

impl Label {
    fn of(configured: Option<&Name>) -> Self {
        Self(configured.cloned().unwrap_or(Name::new_static("other")))
    }
}

impl EncodeLabelValue for Label {
    fn encode(&self, encoder: &mut LabelValueEncoder) -> std::fmt::Result {
        let needs_an_escape = |c: char| c.is_control() || "\"\\".contains(c);
        encoder.write_str(&self.0.replace(needs_an_escape, "_"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct ModelLabels {
    model: Label,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct RequestLabels {
    route: Label,
    model: Label,
    client: Label,
    outcome: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct CallLabels {
    model: Label,
    result: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct TokenLabels {
    model: Label,
    kind: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct CostLabels {
    model: Label,
    client: Label,
}

/// Histograms of durations in seconds, by model.
type Seconds = Family<ModelLabels, Histogram, fn() -> Histogram>;

pub struct Metrics {
    registry: Registry,
    requests: Family<RequestLabels, Counter>,
    calls: Family<CallLabels, Counter>,
    tokens: Family<TokenLabels, Counter>,
    cost: Family<CostLabels, Counter<f64, AtomicU64>>,
    duration: Seconds,
    first_token: Seconds,
    resting: Family<ModelLabels, Gauge>,
}

impl Default for Metrics {
    fn default() -> Self {
        let seconds = || {
            Seconds::new_with_constructor(|| Histogram::new(exponential_buckets(0.125, 2.0, 13)))
        };
        let (requests, calls, tokens, cost, resting) = Default::default();
        let registry = Registry::with_prefix("standin");
        let mut all = Self {
            registry,
            requests,
            calls,
            tokens,
            cost,
            resting,
            duration: seconds(),
            first_token: seconds(),
        };
        all.registry
            .register("requests", "Client requests", all.requests.clone());
        all.registry
            .register("calls", "Calls to providers", all.calls.clone());
        all.registry.register(
            "tokens",
            "Tokens; cached are part of input, reasoning of output",
            all.tokens.clone(),
        );
        all.registry.register(
            "cost_usd",
            "Cost of the calls to priced models",
            all.cost.clone(),
        );
        all.registry.register(
            "request_duration_seconds",
            "Time to a whole answer",
            all.duration.clone(),
        );
        all.registry.register(
            "first_token_seconds",
            "Time to the first output",
            all.first_token.clone(),
        );
        all.registry.register(
            "model_resting",
            "1 while a model rests",
            all.resting.clone(),
        );
        all
    }
}

impl Metrics {
    pub fn observe(&self, record: &Record, config: &Config) {
        let client = Label::of(record.account.as_ref());
        let model = |name| Label::of(Some(name).filter(|name| config.models.contains_key(*name)));
        if record.purpose == Purpose::Client {
            let route = Some(&record.route).filter(|label| is_a_route_or_an_arm(label, config));
            let labels = RequestLabels {
                route: Label::of(route),
                model: model(&record.model),
                client: client.clone(),
                outcome: record.outcome.name(),
            };
            self.requests.get_or_create(&labels).inc();
            if matches!(record.outcome, Outcome::Answered | Outcome::Rescued) {
                self.observe_times(record, labels.model);
            }
        }
        for attempt in &record.attempts {
            self.observe_call(attempt, model(&attempt.model), &client);
        }
    }

    fn observe_times(&self, record: &Record, model: Label) {
        let labels = ModelLabels { model };
        for (histograms, millis) in [
            (&self.duration, Some(record.millis)),
            (&self.first_token, record.first_token_millis),
        ] {
            if let Some(millis) = millis {
                let seconds = millis as f64 / 1000.0;
                histograms.get_or_create(&labels).observe(seconds);
            }
        }
    }

    fn observe_call(&self, attempt: &Attempt, model: Label, client: &Label) {
        let result = result(attempt);
        let call = CallLabels { model, result };
        self.calls.get_or_create(&call).inc();

        let Some(bill) = attempt.bill else { return };
        for (kind, count) in [
            ("input", bill.usage.input),
            ("cached", bill.usage.cached),
            ("output", bill.usage.output),
            ("reasoning", bill.usage.reasoning),
        ] {
            if count > 0 {
                let model = call.model.clone();
                let labels = TokenLabels { model, kind };
                self.tokens.get_or_create(&labels).inc_by(count);
            }
        }
        if let Some(usd) = bill.usd {
            let labels = CostLabels {
                model: call.model,
                client: client.clone(),
            };
            self.cost.get_or_create(&labels).inc_by(usd);
        }
    }

    /// Encodes all metrics as OpenMetrics text. `models` gives each model and whether it is
    /// resting.
    pub fn render<'a>(&self, models: impl Iterator<Item = (&'a Name, bool)>) -> String {
        self.resting.clear();
        for (name, resting) in models {
            let model = Label(name.clone());
            let labels = ModelLabels { model };
            self.resting.get_or_create(&labels).set(resting.into());
        }
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

/// Whether `label` is a configured route, or `SPLIT/ARM` where both parts are.
fn is_a_route_or_an_arm(label: &str, config: &Config) -> bool {
    let is_a_route = |name: &str| config.routes.contains_key(name);
    is_a_route(label)
        || label
            .split_once('/')
            .is_some_and(|(split, arm)| is_a_route(split) && is_a_route(arm))
}

/// The `result` label for an attempt.
fn result(attempt: &Attempt) -> &'static str {
    match attempt
        .failure
        .as_ref()
        .map(|failure| failure.cause.class())
    {
        None => "ok",
        Some(Class::AtLimit) => "at_limit",
        Some(_) if !attempt.made_a_call() => "skipped",
        Some(Class::Transient) => "transient",
        Some(Class::Silent) => "silent",
        Some(Class::RateLimited) => "rate_limited",
        Some(Class::Refused) => "refused",
        Some(Class::Unfit) => "unfit",
        Some(Class::Fixable) => "fixable",
        Some(Class::WrongAnswer) => "astray",
        Some(Class::Cancelled) => "cancelled",
        Some(Class::Clients) => "bad_request",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outcome::Cause;

    #[test]
    fn a_model_that_was_not_called_has_not_failed() {
        let mut attempt = Attempt::held_back("a".into(), 0);
        assert_eq!(result(&attempt), "skipped");
        for (cause, label) in [
            (Cause::Untranslatable, "skipped"),
            (Cause::OverBudget, "at_limit"),
            (Cause::ServerError, "transient"),
        ] {
            attempt.failure = Some(cause.into());
            assert_eq!(result(&attempt), label);
        }
    }
}
