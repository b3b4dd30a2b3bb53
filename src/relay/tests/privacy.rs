//! No provider outside the permitted ones gets a byte of a request.

use proptest::{prelude::*, sample::subsequence};

use super::*;
use crate::{routing::Preference, testing};

const MODELS: [&str; 4] = ["a", "b", "c", "d"];
const SECRET: &str = "/srv/acme/secret.py";

fn fault() -> impl Strategy<Value = Act> {
    prop_oneof![
        Just(Act::Answer),
        Just(Act::down()),
        Just(Act::error(401, "invalid_api_key", "No.")),
        Just(Act::error(429, "rate_limit_exceeded", "Slow down.")),
        Just(Act::error(400, "odd", "Not like that.")),
        Just(Act::error(400, "context_length_exceeded", "Too long.")),
        (0.0..1.0).prop_map(|at| Act::BreakAt(at, Break::Reset)),
        (0.0..1.0).prop_map(|at| Act::HoldAt(at, tokio::sync::Semaphore::new(0).into())),
    ]
}

fn some_models(fewest: usize) -> impl Strategy<Value = Vec<&'static str>> {
    subsequence(&MODELS, fewest..=4).prop_shuffle()
}

fn name() -> impl Strategy<Value = &'static str> {
    prop::sample::select(&[
        "default", "other", "a", "b", "c", "d", "unlisted", "gpt-5.5",
    ])
}

proptest! {
    #![proptest_config(testing::seeded(150))]

    #[test]
    fn code_goes_only_where_every_project_allows(
        (default, other, acme, inner) in (some_models(1), some_models(1), some_models(0), some_models(2)),
        options in subsequence(&[
            "routes.default.hedge_after = '1s'",
            "projects.acme.route = 'other'",
            "budget = { daily_limit_usd = 0.001, over_limit_route = 'other' }",
            "unknown_models = 'default'",
        ], 0..=4),
        faults in prop::array::uniform4(prop::collection::vec(fault(), 1..4)),
        turns in prop::collection::vec((name(), prop::option::of(name()), 0..3usize, any::<bool>()), 1..4),
    ) {
        let mut config = options.join("\n") + &format!(
            "\nroutes.default.models = {default:?}\nroutes.other.models = {other:?}
            projects.acme.paths = ['/srv']\nprojects.acme.providers = {acme:?}
            projects.inner = {{ paths = ['/srv/acme'], providers = {inner:?} }}"
        );
        for (name, vendor) in MODELS.into_iter().zip(["openai", "deepseek", "groq", "ollama"]) {
            config += &format!(
                "\nproviders.{name} = {{ base_url = 'http://{name}', vendor = '{vendor}', headers.x-provider = '{name}' }}
                models.{name} = {{ provider = '{name}', price = {{ input = 9, output = 9 }} }}"
            );
        }
        let reached = on_a_paused_clock(async {
            let rig = Rig::new(&Setup::new(&config).unwrap());
            MODELS.into_iter().zip(faults).for_each(|(model, acts)| rig.script(model, acts));
            for (asked, preferred, wire, stream) in turns {
                let since = jiff::Timestamp::now();
                rig.engine.router().prefer(preferred.map(|name| Preference { name: name.into(), since, until: None }));
                rig.ask(Wire::ALL[wire], &Wire::ALL[wire].request(asked, SECRET, stream, true)).await;
            }
            let calls = MODELS.into_iter().chain(["unlisted", "gpt-5.5"]).flat_map(|model| rig.seen(model));
            let with_code = calls.filter(|call| call.body().to_string().contains(SECRET));
            with_code.map(|call| call.headers["x-provider"].to_str().unwrap().to_owned()).collect::<Vec<_>>()
        });
        for provider in reached {
            prop_assert!(acme.contains(&&*provider) && inner.contains(&&*provider), "{}", provider);
        }
    }
}
