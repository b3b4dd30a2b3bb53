//! A burst of three times a provider's limit, with `limits` and without. Takes a little over two minutes.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use futures::future::join_all;

use crate::support::*;

const PER_MINUTE: usize = 60;

async fn burst(name: &str, limits: &str) {
    let config = format!(
        "providers.p.base_url = '$URL'\nmodels.a = {{ provider = 'p', limits = {{ {limits} }} }}\nretry.max_wait = '4m'"
    );
    let (provider, standin) = start(&config).await;
    let mut minute = VecDeque::<Instant>::new();
    provider.behave("a", move |_| {
        minute.retain(|at| at.elapsed().as_secs() < 60);
        if minute.len() >= PER_MINUTE {
            return Act::rate_limited(60 - minute[0].elapsed().as_secs());
        }
        minute.push_back(Instant::now());
        Act::Slow(Duration::from_millis(50))
    });
    let began = Instant::now();
    let replies = join_all(
        (0..3 * PER_MINUTE).map(|_| send(standin.chat().timeout(Duration::from_secs(300)))),
    )
    .await;
    let answered = replies.iter().filter(|reply| reply.status == 200).count();
    let calls = provider.seen("a").len();
    let seconds = began.elapsed().as_secs();
    let refused = calls - answered;
    println!(
        "{name}: {answered} of {} answered in {seconds} s; {refused} of {calls} calls drew a 429 ({:.1}%); at most {} at once",
        replies.len(),
        100.0 * refused as f64 / calls as f64,
        provider.most_at_once(),
    );
}

pub async fn run() {
    let limits = format!("requests_per_minute = {PER_MINUTE}, concurrency = 4");
    tokio::join!(burst("with limits", &limits), burst("without", ""));
}
