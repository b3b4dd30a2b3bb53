use std::sync::Arc;

use super::*;
use crate::config::{
    Overrides,
    tests::{THREE_MODELS, load},
};

/// Models a and b on a provider with two keys, and a clock that only the test moves.
struct Bench {
    health: Health,
    models: Vec<Arc<Model>>,
    now: Instant,
}

impl Bench {
    fn new() -> Self {
        let text =
            THREE_MODELS.replace("[providers.p]", "[providers.p]\napi_key_env = ['K1', 'K2']");
        let config = load(
            &text,
            &[("K1", "one"), ("K2", "two")],
            &Overrides::default(),
        )
        .unwrap();
        Self {
            health: Health::default(),
            models: config.models.into_values().collect(),
            now: Instant::now(),
        }
    }

    fn pass(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
    }

    /// One request to model a, which fails with `cause` and is answered `seconds` later.
    fn fail_then_succeed(&mut self, cause: Cause, seconds: u64) {
        let rules = &HealthRules::default();
        let counted =
            self.health
                .count_failure(&self.models[0], cause, Endpoint::Chat, rules, self.now);
        self.pass(seconds);
        self.health
            .count_success(&self.models[0], Some(counted), rules, self.now);
    }

    /// One request to model a for each letter: `x` fails, anything else succeeds.
    fn play(&mut self, outcomes: &str) {
        let model = &self.models[0];
        let rules = &HealthRules::default();
        for outcome in outcomes.chars() {
            if outcome == 'x' {
                self.health
                    .call_failed(model, 0, &Cause::ServerError.into(), self.now);
                self.health.count_failure(
                    model,
                    Cause::ServerError,
                    Endpoint::Chat,
                    rules,
                    self.now,
                );
            } else {
                self.health.call_succeeded(model, 0, self.now, self.now);
                self.health.count_success(model, None, rules, self.now);
            }
        }
    }

    fn rests(&self) -> bool {
        self.health.standing(&self.models[0], self.now).resting
    }

    fn report(&self) -> ModelReport {
        self.health.report(
            &self.models[0],
            &HealthRules::default(),
            self.now,
            jiff::Timestamp::UNIX_EPOCH,
        )
    }
}

#[test]
fn a_run_of_failures_or_too_high_a_rate_rests_a_model() {
    for (outcomes, rests) in [
        ("xx.xx", false),
        ("xxx", true),
        ("..x..x...x", false),
        (".x.x.x...x", true),
        ("x.x.x.x.x", false),
    ] {
        let mut bench = Bench::new();
        bench.play(outcomes);
        assert_eq!(bench.rests(), rests, "{outcomes}");
    }
}

#[test]
fn outcomes_leave_the_window() {
    let mut bench = Bench::new();
    bench.play("x.x.x.x..");
    bench.pass(299);
    assert_eq!(bench.report().failures, 4);
    bench.pass(1);
    bench.play("x");
    assert_eq!((bench.rests(), bench.report().failures), (false, 1));
}

#[test]
fn only_the_last_outcome_of_a_request_stands() {
    let mut bench = Bench::new();
    bench.fail_then_succeed(Cause::ServerError, 30);
    assert_eq!((bench.report().successes, bench.report().failures), (1, 0));
}

#[test]
fn a_rate_limit_that_passes_takes_back_no_other_failure() {
    let mut bench = Bench::new();
    bench.play(".x.x.x..");
    bench.fail_then_succeed(Cause::RateLimited, 1);
    bench.play("x");
    assert!(bench.rests());
}

#[test]
fn probes_begin_after_five_seconds_and_stay_within_twenty() {
    let mut bench = Bench::new();
    bench.play("xxx");
    let probed_at = (1..=80).filter(|_| {
        bench.pass(1);
        bench
            .health
            .claim_probe(&bench.models[0], bench.now)
            .is_some()
    });
    assert_eq!(probed_at.collect::<Vec<_>>(), [5, 15, 35, 55, 75]);
    assert!(bench.rests());
}

#[test]
fn a_success_ends_the_rest_and_the_old_failures_stop_counting() {
    let mut bench = Bench::new();
    let long_ago = bench.now;
    bench.pass(1);
    bench.play("xxxxxxxxxx");
    bench
        .health
        .call_succeeded(&bench.models[0], 0, long_ago, bench.now);
    assert!(bench.rests(), "a call from before the rest proves nothing");
    bench.play("...x");
    assert!(!bench.rests());
    let mut told = bench.health.take_changes();
    told.retain(|news| matches!(news, HealthChange::Down(..) | HealthChange::Back(_)));
    assert_eq!(
        told,
        [
            HealthChange::Down("a".into(), Cause::ServerError),
            HealthChange::Back("a".into())
        ]
    );
}

#[test]
fn a_bad_key_rests_for_every_model_and_a_rate_limit_for_one() {
    let mut bench = Bench::new();
    let keys = |bench: &Bench| {
        [0, 1].map(|model| bench.health.standing(&bench.models[model], bench.now).keys[0])
    };
    let limited = Failure {
        retry_after: Some(Duration::from_secs(30)),
        ..Cause::RateLimited.into()
    };
    bench
        .health
        .call_failed(&bench.models[0], 0, &limited, bench.now);
    assert_eq!((keys(&bench), bench.rests()), ([1, 0], false));
    bench
        .health
        .call_failed(&bench.models[0], 1, &limited, bench.now);
    assert_eq!(bench.report().resting_for_seconds, Some(30));
    bench.pass(30);
    assert!(!bench.rests());

    bench
        .health
        .call_failed(&bench.models[0], 0, &Cause::BadKey.into(), bench.now);
    bench.pass(299);
    assert_eq!(keys(&bench), [1, 1]);
    bench.pass(1);
    assert_eq!(keys(&bench), [0, 0]);
}

#[test]
fn a_first_answer_and_one_empty_key_are_news() {
    let mut bench = Bench::new();
    bench.play("..");
    bench
        .health
        .call_failed(&bench.models[0], 0, &Cause::NoCredit.into(), bench.now);
    let mut told = bench.health.take_changes();
    told.retain(|news| !matches!(news, HealthChange::Rested(..)));
    assert_eq!(
        told,
        [
            HealthChange::FirstSuccess("a".into()),
            HealthChange::NoCredit("K1".into())
        ]
    );
}

#[test]
fn a_daily_quota_spares_the_keys_other_models() {
    let mut bench = Bench::new();
    for key in 0..2 {
        bench
            .health
            .call_failed(&bench.models[0], key, &Cause::DailyQuota.into(), bench.now);
    }
    assert!(bench.rests() && !bench.health.standing(&bench.models[1], bench.now).resting);
}

#[test]
fn only_a_call_that_began_in_a_rest_ends_it_whoever_found_it() {
    let on_another_instance: fn(&mut Bench) = |bench| {
        bench.health.set_shared_rests(
            vec![(bench.models[0].with_key(0), Duration::from_secs(60))],
            bench.now,
        );
    };
    let on_another_model: fn(&mut Bench) = |bench| {
        bench
            .health
            .call_failed(&bench.models[1], 0, &Cause::NoCredit.into(), bench.now);
    };
    for find_rest in [on_another_instance, on_another_model] {
        let mut bench = Bench::new();
        let before = bench.now;
        bench.pass(1);
        find_rest(&mut bench);
        let during = bench.now;
        let mut after_success = |began| {
            bench
                .health
                .call_succeeded(&bench.models[0], 0, began, bench.now);
            let is_told = bench
                .health
                .take_changes()
                .iter()
                .any(|news| matches!(news, HealthChange::Cleared(_)));
            (
                bench.health.standing(&bench.models[0], bench.now).keys[0],
                is_told,
            )
        };
        assert_eq!(after_success(before), (1, false));
        assert_eq!(after_success(during), (0, true));
    }
}

#[test]
fn on_probation_one_failure_doubles_the_rest_up_to_a_cap() {
    let mut bench = Bench::new();
    bench.play("xx");
    let rests = [(); 9].map(|()| {
        bench.play("x");
        let mut rested = 0;
        while bench
            .health
            .claim_probe(&bench.models[0], bench.now)
            .is_none()
        {
            bench.pass(1);
            rested += 1;
        }
        bench.play("..");
        assert!(bench.report().on_probation);
        rested
    });
    assert_eq!(rests, [5, 10, 20, 40, 80, 160, 320, 640, 900]);
}

#[test]
fn a_stated_reset_is_capped_and_never_cut_short() {
    let mut bench = Bench::new();
    for hint in [7200, 4] {
        let failure = Failure {
            retry_after: Some(Duration::from_secs(hint)),
            ..Cause::RateLimited.into()
        };
        for key in 0..2 {
            bench
                .health
                .call_failed(&bench.models[0], key, &failure, bench.now);
        }
        assert_eq!(bench.report().resting_for_seconds, Some(900));
    }
}
