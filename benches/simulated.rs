//! Sessions against simulated providers: `cargo bench --bench simulated`. No time is measured, so the
//! figures are the same on any machine.

use std::time::Duration;

use standin::sim::{Offer, Trouble, Wire};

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

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    fastrand::seed(1);
    bills().await;
    hours().await;
}
