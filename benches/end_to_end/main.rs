//! The release binary measured from outside, on Linux: `cargo bench --bench end_to_end -- [nginx] [pacing] [ledger]`.

mod ledger;
mod nginx;
mod pacing;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/e2e/support/mod.rs"]
mod support;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let named: Vec<_> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    let wants = |name: &str| named.is_empty() || named.iter().any(|given| given == name);
    if wants("nginx") {
        nginx::run().await;
    }
    if wants("ledger") {
        ledger::run().await;
    }
    if wants("pacing") {
        pacing::run().await;
    }
}
