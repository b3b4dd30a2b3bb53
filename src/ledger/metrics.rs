//! Prometheus metrics. A label is always a configured name or `other`, so no client can add a series.

use std::{fmt::Write, sync::atomic::AtomicU64};

use prometheus_client::{
    encoding::{EncodeLabelValue, LabelValueEncoder},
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
    outcome::{Class, Outcome, Purpose, Record},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Label {
    Named(Name),
    Fixed(&'static str),
}

impl Label {
    fn known(name: &Name, configured: bool) -> Self {
        if configured {
            Self::Named(name.clone())
        } else {
            Self::Fixed("other")
        }
    }
}

impl EncodeLabelValue for Label {
    fn encode(&self, encoder: &mut LabelValueEncoder) -> std::fmt::Result {
        match self {
            Self::Named(name) => encoder
                .write_str(&name.replace(|c: char| c.is_control() || "\"\\".contains(c), "_")),
            Self::Fixed(word) => encoder.write_str(word),
        }
    }
}

type Labels<const N: usize> = [(&'static str, Label); N];
type Seconds = Family<Labels<1>, Histogram, fn() -> Histogram>;

pub struct Metrics {
    registry: Registry,
    requests: Family<Labels<4>, Counter>,
    calls: Family<Labels<2>, Counter>,
    tokens: Family<Labels<2>, Counter>,
    cost: Family<Labels<2>, Counter<f64, AtomicU64>>,
    duration: Seconds,
    first_token: Seconds,
    resting: Family<Labels<1>, Gauge>,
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
        let model = |name: &Name| {
            (
                "model",
                Label::known(name, config.models.contains_key(name)),
            )
        };
        let client = (
            "client",
            record
                .account
                .clone()
                .map_or(Label::Fixed("other"), Label::Named),
        );
        if record.purpose == Purpose::Client {
            let is_a_route = |name: &str| config.routes.contains_key(name);
            let route = (
                "route",
                Label::known(
                    &record.route,
                    is_a_route(&record.route) || is_an_arm(&record.route, is_a_route),
                ),
            );
            let outcome = ("outcome", Label::Fixed(record.outcome.name()));
            self.requests
                .get_or_create(&[route, model(&record.model), client.clone(), outcome])
                .inc();
        }
        if record.purpose == Purpose::Client
            && matches!(record.outcome, Outcome::Answered | Outcome::Rescued)
        {
            for (histogram, millis) in [
                (&self.duration, Some(record.millis)),
                (&self.first_token, record.first_token_millis),
            ] {
                millis.inspect(|millis| {
                    histogram
                        .get_or_create(&[model(&record.model)])
                        .observe(*millis as f64 / 1000.0)
                });
            }
        }
        for attempt in &record.attempts {
            let model = model(&attempt.model);
            let class = attempt
                .failure
                .as_ref()
                .map(|failure| failure.cause.class());
            self.calls
                .get_or_create(&[model.clone(), ("result", Label::Fixed(result(class)))])
                .inc();
            let Some(bill) = attempt.bill else { continue };
            let kinds = [
                ("input", bill.usage.input),
                ("cached", bill.usage.cached),
                ("output", bill.usage.output),
                ("reasoning", bill.usage.reasoning),
            ];
            for (kind, count) in kinds.into_iter().filter(|(_, count)| *count > 0) {
                self.tokens
                    .get_or_create(&[model.clone(), ("kind", Label::Fixed(kind))])
                    .inc_by(count);
            }
            if let Some(usd) = bill.usd {
                self.cost
                    .get_or_create(&[model, client.clone()])
                    .inc_by(usd);
            }
        }
    }

    pub fn render<'a>(&self, models: impl Iterator<Item = (&'a Name, bool)>) -> String {
        self.resting.clear();
        for (name, resting) in models {
            self.resting
                .get_or_create(&[("model", Label::Named(name.clone()))])
                .set(resting.into());
        }
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

fn is_an_arm(label: &str, is_a_route: impl Fn(&str) -> bool) -> bool {
    label
        .split_once('/')
        .is_some_and(|(split, arm)| is_a_route(split) && is_a_route(arm))
}

fn result(class: Option<Class>) -> &'static str {
    match class {
        None => "ok",
        Some(Class::Transient) => "transient",
        Some(Class::Silent) => "silent",
        Some(Class::RateLimited) => "rate_limited",
        Some(Class::Refused) => "refused",
        Some(Class::Unfit) => "unfit",
        Some(Class::Fixable) => "fixable",
        Some(Class::WrongAnswer) => "astray",
        Some(Class::AtLimit) => "at_limit",
        Some(Class::Cancelled) => "cancelled",
        Some(Class::Clients) => "bad_request",
    }
}
