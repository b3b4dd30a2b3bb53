//! Three instances and a real Redis.

use futures::future::join_all;

use crate::support::*;

struct Team {
    redis: Redis,
    provider: Provider,
    instances: Vec<Standin>,
}

async fn team(limits: &str, more: &str) -> Team {
    let redis = Redis::start().await.unwrap();
    let provider = Provider::start().await.unwrap();
    let config = TWO_MODELS.replace(
        "[routes.default]",
        &format!("limits = {{ {limits} }}\n[routes.default]"),
    );
    let start = async |_| {
        let home = Home::new(
            &format!("{config}[cluster]\nredis_url_env = 'REDIS_URL'\n{more}"),
            &provider,
        );
        home.add_variable("REDIS_URL", &redis.url());
        home.add_variable("HOOK", &format!("{}/hook", provider.base_url()));
        let standin = Standin::start(home).await;
        standin.logged("connected to Redis", 1).await;
        standin
    };
    let instances = join_all((0..3).map(start)).await;
    Team {
        redis,
        provider,
        instances,
    }
}

impl Team {
    async fn burst(&self, each: usize) -> Vec<Reply> {
        join_all(
            self.instances
                .iter()
                .flat_map(|standin| (0..each).map(|_| standin.ask(Wire::OpenAi, true, false))),
        )
        .await
    }

    async fn until_all(&self, holds: impl Fn(Value) -> bool) {
        for standin in &self.instances {
            eventually(async || holds(standin.get("/health").await.json()).then_some(())).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_rate_limit_is_kept_together() {
    let team = team("requests_per_minute = 40", "[retry]\nmax_wait = '10s'").await;
    let statuses: Vec<_> = team
        .burst(30)
        .await
        .iter()
        .map(|reply| reply.status)
        .collect();
    assert_eq!(
        [200, 429].map(|status| statuses.iter().filter(|got| **got == status).count()),
        [40, 50]
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_cap_is_kept_exactly_and_a_dead_instance_frees_its_slots() {
    let mut team = team("concurrency = 4", "").await;
    team.provider
        .script("a", [Act::Slow(std::time::Duration::from_millis(2))]);
    assert!(
        team.burst(20)
            .await
            .iter()
            .all(|reply| reply.whole(false) == "a")
    );
    assert_eq!(team.provider.most_at_once(), 4);

    team.provider.script("a", [held().0]);
    let mut doomed = team.instances.remove(0);
    let body = Wire::OpenAi.request("default", PROMPT, true, false);
    let _open = join_all((0..4).map(|_| doomed.post(Wire::OpenAi, &body).send())).await;
    team.provider.script("a", [Act::Answer]);
    doomed.child.kill().await.unwrap();
    assert!(
        team.burst(5)
            .await
            .iter()
            .all(|reply| reply.whole(false) == "a")
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_rest_and_its_alert_are_shared() {
    let team = team(
        "",
        "[alerts]\nwebhook_url_env = 'HOOK'\n[budget]\ndaily_alert_usd = 0.02",
    )
    .await;
    team.provider.script("a", [Act::down()]);
    for _ in 0..3 {
        send(team.instances[0].chat()).await.whole(false);
    }
    team.until_all(|health| health["models"]["a"]["state"] == "resting")
        .await;
    let asked = || {
        team.provider
            .seen("a")
            .iter()
            .filter(|seen| seen.body()["messages"][0]["content"] == PROMPT)
            .count()
    };
    let before = asked();
    for standin in &team.instances {
        let has_crossed = async || {
            send(standin.chat()).await.whole(false);
            standin.log().contains("daily alert").then_some(())
        };
        eventually(has_crossed).await;
    }
    assert_eq!(asked(), before);

    team.provider.script("a", [Act::Answer]);
    team.until_all(|health| health["status"] == "healthy").await;
    let texts = || {
        team.provider
            .seen("/v1/hook")
            .iter()
            .map(|seen| seen.body()["text"].to_string())
            .collect::<String>()
    };
    let texts = eventually(async || Some(texts()).filter(|texts| texts.contains("is back"))).await;
    assert_eq!(
        ["is down", "daily alert", "is back"].map(|words| texts.matches(words).count()),
        [1, 1, 1],
        "{texts}"
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn requests_go_on_without_redis_and_their_spend_is_not_lost() {
    // An answer costs $0.0356. Each instance spends about a third of the limit.
    let mut team = team("concurrency = 9", "[budget]\ndaily_limit_usd = 0.3").await;
    let all_answer = async |team: &Team| {
        assert!(
            team.burst(1)
                .await
                .iter()
                .all(|reply| reply.whole(false) == "a")
        )
    };
    let is_away =
        |health: Value| health["status"] == "degraded" && health["problems"]["redis"].is_string();
    all_answer(&team).await;
    signal(team.redis.pid(), "STOP");
    all_answer(&team).await;
    team.until_all(is_away).await;
    signal(team.redis.pid(), "KILL");
    all_answer(&team).await;

    let port = team.redis.port();
    drop(team.redis);
    team.redis = Redis::start_on(port).await.unwrap();
    team.until_all(|health| health["problems"]["redis"].is_null())
        .await;
    for standin in &team.instances {
        eventually(async || {
            standin
                .get("/dashboard")
                .await
                .body
                .contains("$0.32")
                .then_some(())
        })
        .await;
        assert_eq!(
            send(standin.chat()).await.refusal(),
            (402, "budget_exceeded")
        );
    }
}
