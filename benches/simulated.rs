//! Sessions against simulated providers: `cargo bench --bench simulated`. No time is measured, so the
//! figures are the same on any machine.

use standin::sim::{Offer, Wire};

async fn bills() {
    println!(
        "| Client | Model | Its protocol | Direct | Through standin | Difference |\n|---|---|---|---|---|---|"
    );
    for offer in Offer::ALL {
        let direct = offer.direct_bill();
        for client in Wire::BOTH {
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

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    bills().await;
}
