//! Turns a health report into sentences for `standin status` and the dashboard.
//!
//! A model gets at most one concern: it is failing, resting, apparently hung, passed over or flaky.
//! Each subsystem with a problem gets one, and so does a daily spending alert that has been
//! crossed. A model's concern says since when, and which model serves instead.

use jiff::Timestamp;

use super::{HealthReport, advice, format};
use crate::{
    config::Name,
    routing::{HealthState, ModelReport},
};

/// A model that shows no work for this long, and for twice its usual wait, looks hung.
const LONG_SILENCE_SECONDS: u64 = 20;

/// One thing that is wrong, and what the user can do about it.
#[derive(Debug)]
pub struct Concern {
    pub what: String,
    pub advice: Option<String>,
}

pub fn concerns(health: &HealthReport, now: Timestamp) -> Vec<Concern> {
    let unhealthy = health.models.iter().filter_map(|(name, report)| {
        unhealthy(name, report, health, now)
            .or_else(|| silent(name, report, health))
            .or_else(|| passed_over(name, health, now))
            .or_else(|| flaky(name, report))
    });
    let problems = health.problems.iter().map(|(part, problem)| Concern {
        what: format!("{part}: {problem}"),
        advice: (part == "budget" && problem.ends_with("spent"))
            .then(|| advice::FOR_A_SPENT_BUDGET.into()),
    });
    let alert = health.crossed_alert_usd.map(|alert| Concern {
        what: format!(
            "Today's spend of {} has crossed the daily alert of {}.",
            format::dollars(health.spent_today_usd),
            format::dollars(alert)
        ),
        advice: None,
    });
    unhealthy.chain(problems).chain(alert).collect()
}

/// The concern for a model that is failing or resting.
fn unhealthy(
    name: &Name,
    report: &ModelReport,
    health: &HealthReport,
    now: Timestamp,
) -> Option<Concern> {
    let state = match report.state {
        HealthState::Healthy => return None,
        HealthState::Failing => "failing",
        HealthState::Resting => "down",
    };
    let mut what = match report.since {
        Some(since) => format!(
            "{name} has been {state} for {}",
            format::seconds(format::seconds_between(since, now))
        ),
        None => format!("{name} is {state}"),
    };
    what.extend(
        report
            .last_failure
            .as_ref()
            .map(|failure| format!(": {failure}")),
    );
    what += ".";
    let chain_it_leads = health
        .chains
        .iter()
        .find(|chain| chain.models.first() == Some(name));
    let stand_in = chain_it_leads
        .and_then(|chain| health.stand_in_words(chain))
        .unwrap_or_default();
    match chain_it_leads.map(|chain| &chain.serving) {
        Some(Some(serving)) if serving != name => {
            what += &format!(
                " {} is serving instead.",
                stand_in.replacen("the same", "The same", 1)
            )
        }
        Some(Some(_)) => what += " It is still asked first.",
        Some(None) => what += " No model behind it is well.",
        None => {}
    }
    let advice = report
        .last_cause
        .and_then(advice::for_cause)
        .map(String::from);
    Some(Concern { what, advice })
}

/// A first choice that counts as healthy, though another model gives its answers.
fn passed_over(name: &Name, health: &HealthReport, now: Timestamp) -> Option<Concern> {
    let chain = health
        .chains
        .iter()
        .find(|chain| chain.models.first() == Some(name) && chain.standing_in_since.is_some())?;
    let time = format::seconds(format::seconds_between(chain.standing_in_since?, now));
    let why = chain
        .cause
        .map_or("it is on probation".into(), |cause| cause.to_string());
    Some(Concern {
        what: format!(
            "{name} has given no answer for {time}: {why}. {} is serving instead.",
            chain.serving.as_ref()?
        ),
        advice: chain.cause.and_then(advice::for_cause).map(String::from),
    })
}

/// A model whose last call was good, but that often fails.
fn flaky(name: &Name, report: &ModelReport) -> Option<Concern> {
    let calls = report.recent_failed_calls + report.successes;
    (report.recent_failed_calls >= 2 && report.recent_failed_calls * 4 >= calls).then(|| Concern {
        what: format!(
            "{name} has failed {} of its last {calls} calls.",
            report.recent_failed_calls
        ),
        advice: report
            .last_cause
            .and_then(advice::for_cause)
            .map(String::from),
    })
}

/// The concern for a model that looks hung on an open request.
pub(super) fn silent(name: &Name, report: &ModelReport, health: &HealthReport) -> Option<Concern> {
    let its_calls = health
        .oldest_open
        .iter()
        .filter(|open| open.model.as_ref() == Some(name));
    let longest = its_calls.filter_map(|open| open.silent_seconds).max()?;
    let usual = report.usual_wait_ms.unwrap_or_default() / 1000;
    (longest >= LONG_SILENCE_SECONDS.max(2 * usual)).then(|| Concern {
        what: format!(
            "{name} has sent nothing for {} on an open request.",
            format::seconds(longest)
        ),
        advice: Some(
            "It may be thinking. If it stays silent until its timeout, the next model is asked."
                .into(),
        ),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn health(opus: Value, serving: &str, silent_seconds: u64) -> HealthReport {
        let model = |own: Value| {
            let mut all = json!({ "state": "healthy", "provider": "p", "successes": 0, "failures": 0, "failure_rate": 0 });
            all.as_object_mut()
                .unwrap()
                .extend(own.as_object().unwrap().clone());
            all
        };
        serde_json::from_value(json!({
            "models": { "opus": model(opus), "deepseek-v4": model(json!({})) },
            "chains": [{ "name": "default", "models": ["opus", "deepseek-v4"], "serving": serving, "chooses_from": [] }],
            "oldest_open": [{ "id": "", "client": "", "seconds": 90, "model": "opus", "silent_seconds": silent_seconds }],
            "spent_today_usd": 3.1,
        }))
        .unwrap()
    }

    #[test]
    fn an_outage_is_told_from_its_beginning() {
        let since = NOW - jiff::SignedDuration::from_secs(12 * 60 + 5);
        let opus = json!({ "state": "resting", "since": since, "last_failure": "out of credit", "last_cause": "no_credit" });
        let health = health(opus, "deepseek-v4", 0);
        assert_eq!(
            health.line(NOW),
            "opus down 12m → deepseek-v4 · $3.10 today"
        );
        let [concern] = &concerns(&health, NOW)[..] else {
            panic!()
        };
        assert_eq!(
            concern.what,
            "opus has been down for 12 min: out of credit. deepseek-v4 is serving instead."
        );
        assert_eq!(
            concern.advice.as_deref(),
            Some("Add credit at the provider.")
        );
    }

    #[test]
    fn a_silence_is_a_concern_only_if_it_is_long_for_that_model() {
        for (usual_wait_ms, silent_seconds, expected) in
            [(1000, 19, 0), (1000, 20, 1), (30_000, 50, 0)]
        {
            let health = health(
                json!({ "usual_wait_ms": usual_wait_ms }),
                "opus",
                silent_seconds,
            );
            assert_eq!(concerns(&health, NOW).len(), expected);
        }
    }
}
