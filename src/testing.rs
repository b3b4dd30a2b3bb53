//! Helpers for unit tests.

#[allow(dead_code, reason = "the end-to-end tests use the rest")]
#[path = "../tests/e2e/support/redis.rs"]
mod redis;

use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

pub use self::redis::Redis;
use crate::{
    json,
    protocol::{Endpoint, Protocol, Request},
};

/// The same cases on every run. `STANDIN_LONG=seed` runs a hundred times as many, from that seed.
pub fn seeded(cases: u32) -> Config {
    let long = std::env::var("STANDIN_LONG")
        .ok()
        .map(|seed| seed.parse().expect("STANDIN_LONG is a number"));
    Config {
        cases: cases * if long.is_some() { 100 } else { 1 },
        rng_seed: RngSeed::Fixed(long.unwrap_or(1)),
        failure_persistence: None,
        ..Config::default()
    }
}

pub fn request(protocol: Protocol, body: Value) -> Request {
    Request::parse(protocol, Endpoint::Chat, &json::encode(&body)).unwrap()
}
