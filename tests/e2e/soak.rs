//! Two models that each fail a fifth of their calls and often disobey, clients that leave, and reloads.
//!
//! The long run: `SOAK_REQUESTS=100000 cargo test --release --test e2e soak -- --nocapture`
#![cfg(target_os = "linux")]

use std::{cell::RefCell, collections::BTreeMap};

use fastrand::Rng;
use futures::{StreamExt, stream};

use crate::support::*;

const CLIENTS: usize = 128;

/// A route with a model of each protocol. An unlucky request uses all of `max_wait`, so that must be
/// well within a test client's patience.
fn config(flaw: &str) -> String {
    let models = TWO_MODELS.replace(r#""a", "b""#, r#""a", "c", "b""#);
    format!(
        "{models}protocol = 'anthropic'
        [models.c]\nprovider = 'sim'\nprotocol = 'responses'
        [retry]\nmax_wait = '5s'
        [timeouts]\nfirst_token = '2s'\nstall = '2s'\nresponse = '2s'\n{flaw}"
    )
}

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |value| value.parse().unwrap())
}

fn misbehave(dice: &mut Rng) -> Act {
    match dice.u8(..100) {
        0..2 => Act::error(
            dice.choice([408, 500, 502, 503, 529]).unwrap(),
            "server_error",
            "Oops.",
        ),
        2 => Act::HangUp,
        3 => reply(dice.choice([200, 302, 504]).unwrap(), "<html>"),
        4 => reply(200, json!({ "error": { "message": "Oops." } })),
        5 => Act::BreakAt(0.0, Break::Stall),
        6..16 => Act::BreakAt(dice.f64(), dice.choice(Break::ALL).unwrap()),
        16..18 => Act::Odd(dice.choice(Quirk::FAULTY).unwrap(), None),
        18..30 => {
            let quirk = dice.choice(Quirk::HONEST).unwrap();
            let how = dice
                .choice(Break::ALL)
                .filter(|how| quirk.shows(*how) && dice.u8(..6) == 0);
            Act::Odd(quirk, how.map(|how| (dice.f64(), how)))
        }
        30..60 => Act::Disobey(dice.choice(Whim::ALL).unwrap()),
        _ => Act::Answer,
    }
}

#[tokio::test]
async fn no_answer_is_damaged_and_nothing_leaks() {
    let requests = setting("SOAK_REQUESTS", 1500);
    let mut dice = Rng::with_seed(setting("SOAK_SEED", 1));
    let (provider, standin) = start(&config("")).await;
    for model in ["a", "b", "c"] {
        let mut dice = dice.fork();
        provider.behave(model, move |_| misbehave(&mut dice));
    }
    let descriptors = format!("/proc/{}/fd", standin.child.id().unwrap());
    let open_files = || std::fs::read_dir(&descriptors).unwrap().count();
    let judgements = RefCell::new(BTreeMap::<Judgement, u64>::new());
    let samples = RefCell::new(Vec::new());
    let one = async |n: u64, mut dice: Rng| {
        if n % (requests / 10) == requests / 10 - 1 {
            samples
                .borrow_mut()
                .push((standin.memory("VmRSS") / 1024, open_files()));
        } else if n.is_multiple_of(500) {
            let flaw = if dice.bool() { "broken" } else { "" };
            standin.home.configure(&config(flaw));
            standin.signal("HUP");
        }
        let wire = dice.choice(Wire::ALL).unwrap();
        let streams = dice.bool();
        let with_tool = dice.bool();
        let request = standin.post(wire, &wire.request("default", PROMPT, streams, with_tool));
        let response = request.send().await.unwrap();
        if streams && dice.u8(..20) == 0 {
            return;
        }
        let reply = finish(response).await;
        let mut answer = Answer::default();
        answer.calls.retain(|_| with_tool);
        let judgement = reply.reading.judge(&answer);
        assert_ne!(judgement, Judgement::Damaged, "{reply:#?}");
        *judgements.borrow_mut().entry(judgement).or_default() += 1;
    };
    stream::iter(0..requests)
        .for_each_concurrent(CLIENTS, |n| one(n, dice.fork()))
        .await;

    let total = standin.totals(requests).await;
    let samples = samples.into_inner();
    let judgements = judgements.into_inner();
    let stayed: u64 = judgements.values().sum();
    println!("{requests} requests; {stayed} clients stayed, and got {judgements:?}");
    println!(
        "{} rescued, in {} calls of which {} failed",
        total["rescued"], total["calls"], total["failed_calls"]
    );
    println!("MiB and open files after each tenth: {samples:?}");
    // A loop or a lost chunk that the client already has can only end in an error.
    assert!(
        judgements[&Judgement::Whole] * 100 >= stayed * 97,
        "{judgements:?}"
    );
    assert!(total["rescued"].as_u64().unwrap() > requests / 10);
    assert!(samples[9].0 <= samples[4].0 + 8, "{samples:?}");
    assert!(
        samples.iter().all(|(_, files)| *files < 4 * CLIENTS),
        "{samples:?}"
    );
    provider.until_open(0).await;
}
