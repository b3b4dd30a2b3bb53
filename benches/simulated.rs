//! Sessions against simulated providers: `cargo bench --bench simulated`. No time is measured, so the
//! figures are the same on any machine.

use std::time::Duration;

use standin::sim::{Act, Offer, Outgrown, Trouble, Wire, blackout};

async fn bills() {
    println!(
        "| Client | Model | Its protocol | Direct | Through standin | Difference |\n|---|---|---|---|---|---|"
    );
    for offer in Offer::ALL {
        let direct = offer.direct_bill();
        for client in Wire::ALL {
            let through = offer.bill_through_standin(client).await.unwrap();
            println!(
                "| {} | {} | {} | {direct:.0} | {through:.0} | {:+.2}% |",
                client.name(),
                offer.model,
                offer.wire.name(),
                (through / direct - 1.0) * 100.0
            );
        }
    }
}

async fn hours() {
    println!(
        "\n| The primary | Time lost | Extra prompts | From a cold start |\n|---|---|---|---|"
    );
    for trouble in Trouble::OUTAGES.into_iter().chain(Trouble::HEALTHY) {
        let warm = trouble.toll(Duration::from_secs(120)).await.unwrap();
        let cold = trouble.toll(Duration::ZERO).await.unwrap();
        println!(
            "| {trouble:?} | {} s | {} | {} s, {} |",
            warm.time_lost.as_secs(),
            warm.extra_prompts,
            cold.time_lost.as_secs(),
            cold.extra_prompts
        );
    }
}

async fn outgrown() {
    let bills = Outgrown::measure(200, 128_000).await.unwrap();
    println!(
        "\n200 turns on a fallback of 128k: {:.0}, against {:.0} if perfectly cached ({:.2} times)",
        bills.through_standin,
        bills.perfectly_cached,
        bills.through_standin / bills.perfectly_cached
    );
}

async fn blackouts() {
    println!("\n| Models | Latest answer after a total outage of 1 to 55 s |\n|---|---|");
    for models in 1..=8 {
        let mut latest = Duration::ZERO;
        for seconds in 1..=55 {
            latest = latest.max(
                blackout::lateness(models, Duration::from_secs(seconds))
                    .await
                    .unwrap(),
            );
        }
        println!("| {models} | {:.1} s |", latest.as_secs_f64());
    }
    for (name, fault) in [("is down", Act::down()), ("hangs", Act::hang())] {
        let time = blackout::overstay(Duration::from_secs(3600), fault)
            .await
            .unwrap();
        println!(
            "On the fallback after a primary that {name} for an hour is well: {:.1} min",
            time.as_secs_f64() / 60.0
        );
    }
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    fastrand::seed(1);
    bills().await;
    outgrown().await;
    hours().await;
    blackouts().await;
}
