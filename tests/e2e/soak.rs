//! Two models that each fail a fifth of their calls, clients that leave, and reloads.
//!
//! The long run: `SOAK_REQUESTS=100000 cargo test --release --test e2e soak -- --nocapture`
#![cfg(target_os = "linux")]

use std::cell::{Cell, RefCell};

use fastrand::Rng;
use futures::{StreamExt, stream};

use crate::support::*;

const CLIENTS: usize = 128;
const SETTINGS: &str =
    "protocol = 'anthropic'\n[timeouts]\nfirst_token = '2s'\nstall = '2s'\nresponse = '2s'\n";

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
        6..20 => Act::BreakAt(dice.f64(), dice.choice(Break::ALL).unwrap()),
        _ => Act::Answer,
    }
}

#[tokio::test]
async fn no_answer_is_damaged_and_nothing_leaks() {
    let (requests, seed) = (setting("SOAK_REQUESTS", 1500), setting("SOAK_SEED", 1));
    let ((provider, standin), mut dice) = (two_models(SETTINGS).await, Rng::with_seed(seed));
    for model in ["a", "b"] {
        let mut dice = dice.fork();
        provider.behave(model, move |_| misbehave(&mut dice));
    }
    let open_files = || {
        std::fs::read_dir(format!("/proc/{}/fd", standin.child.id().unwrap()))
            .unwrap()
            .count()
    };
    let (left, failed, samples) = (Cell::new(0), Cell::new(0), RefCell::new(Vec::new()));
    let one = async |n: u64, mut dice: Rng| {
        if n % (requests / 10) == requests / 10 - 1 {
            samples
                .borrow_mut()
                .push((standin.memory("VmRSS") / 1024, open_files()));
        } else if n.is_multiple_of(500) {
            standin.home.configure(&format!(
                "{TWO_MODELS}{SETTINGS}{}",
                if dice.bool() { "broken" } else { "" }
            ));
            standin.signal("HUP");
        }
        let (wire, streams, with_tool) =
            (dice.choice(Wire::BOTH).unwrap(), dice.bool(), dice.bool());
        let response = standin
            .post(wire, &wire.request("default", PROMPT, streams, with_tool))
            .send()
            .await
            .unwrap();
        if streams && dice.u8(..20) == 0 {
            return left.set(left.get() + 1);
        }
        let reply = finish(response).await;
        if reply.reading.error.is_none() {
            reply.whole(with_tool);
        } else {
            assert!(
                reply.reading.finish.is_none() && reply.reading.calls.is_empty(),
                "{reply:#?}"
            );
            failed.set(failed.get() + 1);
        }
    };
    stream::iter(0..requests)
        .for_each_concurrent(CLIENTS, |n| one(n, dice.fork()))
        .await;

    let (total, samples, stayed) = (
        standin.totals(requests).await,
        samples.into_inner(),
        requests - left.get(),
    );
    println!(
        "{requests} requests; {stayed} clients stayed; {} got an error; none got a damaged answer",
        failed.get()
    );
    println!(
        "{} rescued, in {} calls of which {} failed",
        total["rescued"], total["calls"], total["failed_calls"]
    );
    println!("MiB and open files after each tenth: {samples:?}");
    assert!(
        failed.get() <= stayed.div_ceil(10_000)
            && total["rescued"].as_u64().unwrap() > requests / 10
    );
    assert!(
        samples[9].0 <= samples[4].0 + 8 && samples.iter().all(|(_, files)| *files < 4 * CLIENTS),
        "{samples:?}"
    );
    provider.until_open(0).await;
}
