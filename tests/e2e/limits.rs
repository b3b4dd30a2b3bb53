use futures::future::join_all;

use crate::support::*;

fn limited(limits: &str, route: &str) -> String {
    TWO_MODELS.replace(
        "[models.a]",
        &format!("{route}\n[models.a]\nlimits = {{ {limits} }}"),
    )
}

#[tokio::test]
async fn the_provider_never_sees_more_than_the_cap() {
    let (provider, standin) = start(&limited("concurrency = 3", "")).await;
    let (act, gate) = held();
    provider.script("a", [act]);
    let open_the_gate = async {
        provider.until_open(3).await;
        gate.close();
    };
    let (replies, ()) = tokio::join!(
        join_all((0..30).map(|_| standin.ask(Wire::OpenAi, true, false))),
        open_the_gate
    );
    assert!(replies.iter().all(|reply| reply.whole(false) == "a"));
    assert_eq!(provider.most_at_once(), 3);
}

#[tokio::test]
async fn a_route_can_spill_over_at_once() {
    let (provider, standin) = start(&limited("concurrency = 1", "at_limit = 'spill'")).await;
    provider.script("a", [held().0, Act::Answer]);
    let open = standin
        .post(
            Wire::OpenAi,
            &Wire::OpenAi.request("default", PROMPT, true, false),
        )
        .send()
        .await
        .unwrap();
    assert_eq!(send(standin.chat()).await.whole(false), "b");
    drop(open);
    provider.until_open(0).await;
    assert_eq!(send(standin.chat()).await.whole(false), "a");
}

#[tokio::test]
async fn tokens_are_settled_and_with_nowhere_to_go_the_client_is_told_when() {
    let config = TWO_MODELS.replace(
        "[routes.default]",
        "limits = { input_tokens_per_minute = 2000 }\n[routes.default]",
    );
    let (provider, standin) = start(&format!("{config}[retry]\nmax_wait = '1s'")).await;
    send(standin.chat()).await.whole(false);
    let reply = send(standin.chat()).await;
    assert_eq!(reply.refusal(), (429, "rate_limit_exceeded"));
    assert!(
        (30..=61).contains(&reply.header("retry-after").parse().unwrap()),
        "{reply:?}"
    );
    assert_eq!(provider.seen("a").len() + provider.seen("b").len(), 1);
}
