//! A limit is a limit: in a queue, between processes, after a kill and on a full disk.

use futures::future::join_all;

use crate::support::*;

/// Each answer of model a costs a dollar, and five may be spent. `model` and `budget` go into those tables.
fn a_dollar_a_call(model: &str, budget: &str) -> String {
    let per_million = 1e6 / Wire::USAGE[2] as f64;
    format!(
        "[providers.sim]\nbase_url = '$URL'\n\
         [models.a]\nprovider = 'sim'\nprice = {{ input = 0, output = {per_million} }}\n{model}\n\
         [models.b]\nprovider = 'sim'\nprice = {{ input = 0, output = 1 }}\n\
         [routes.default]\nmodels = ['a']\n[routes.cheap]\nmodels = ['b']\n\
         [budget]\ndaily_limit_usd = 5\n{budget}"
    )
}

fn request(standin: &Standin) -> reqwest::RequestBuilder {
    let mut body = Wire::OpenAi.request("default", PROMPT, false, false);
    body["max_tokens"] = Wire::USAGE[2].into();
    standin.post(Wire::OpenAi, &body)
}

async fn ask(standin: &Standin) -> Reply {
    send(request(standin)).await
}

/// Twenty requests that are all open before the first is answered.
async fn crowd(provider: &Provider, standin: &Standin, key: Option<&str>) -> Vec<Reply> {
    let send_with_the_key = |request: reqwest::RequestBuilder| {
        send(
            key.iter()
                .fold(request, |request, key| request.bearer_auth(key)),
        )
    };
    let (act, gate) = held();
    provider.script("a", [act]);
    let open_the_gate = async {
        eventually(async || {
            let health = send_with_the_key(standin.request(Method::GET, "/health")).await;
            (health.json()["open_requests"] == 20).then_some(())
        })
        .await;
        gate.close();
    };
    let requests = (0..20).map(|_| send_with_the_key(request(standin)));
    tokio::join!(join_all(requests), open_the_gate).0
}

#[tokio::test]
async fn requests_in_a_queue_or_side_by_side_stop_at_the_limit() {
    for limits in ["limits = { concurrency = 1 }", ""] {
        let (provider, standin) = start(&a_dollar_a_call(limits, "")).await;
        let replies = crowd(&provider, &standin, None).await;
        let refused = replies
            .iter()
            .filter(|reply| reply.refusal() == (402, "budget_exceeded"));
        assert_eq!((provider.seen("a").len(), refused.count()), (5, 15));
    }
}

#[tokio::test]
async fn a_request_that_was_waiting_takes_the_over_limit_route() {
    let (provider, standin) = start(&a_dollar_a_call("", "over_limit_route = 'cheap'")).await;
    let replies = crowd(&provider, &standin, None).await;
    let moved = replies.iter().filter(|reply| reply.whole(false) == "b");
    assert_eq!((provider.seen("a").len(), moved.count()), (5, 15));
}

#[tokio::test]
async fn two_daemons_and_the_commands_share_one_limit() {
    let (provider, first) = start(&a_dollar_a_call("", "")).await;
    let second = Standin::spawn(Home::empty(), first.home.command(&["serve"])).await;
    first.home.run(&["doctor", "--live"]).await;
    assert_eq!(provider.seen("a").len(), 1);
    let mut statuses = Vec::new();
    for standin in [&first, &second].repeat(3) {
        statuses.push(ask(standin).await.status);
    }
    assert_eq!(statuses, [200, 200, 200, 200, 402, 402]);
    first
        .home
        .run(&["doctor", "--live"])
        .await
        .expect(1, &["daily limit of $5.00 is spent"]);
    assert_eq!(provider.seen("a").len(), 5);
}

#[cfg(unix)]
#[tokio::test]
async fn a_ledger_with_no_spend_files_beside_it_counts_in_full() {
    let (_provider, standin) = start(&a_dollar_a_call("", "")).await;
    for _ in 0..5 {
        ask(&standin).await.whole(false);
    }
    let home = standin.stop().await;
    std::fs::remove_file(home.ledger().with_file_name("spend-1")).unwrap();
    assert_eq!(ask(&Standin::start(home).await).await.status, 402);
}

#[tokio::test]
async fn a_long_call_is_booked_once_whether_it_ends_or_is_killed() {
    let (provider, mut standin) = two_models("").await;
    let (act, gate) = held();
    provider.script("a", [act, held().0]);
    let body = Wire::OpenAi.request("default", PROMPT, true, false);
    let ledger = standin.home.ledger();
    let until_noted = async || {
        let count = |connection: rusqlite::Connection| {
            connection.query_row("SELECT count(*) FROM open_requests", [], |row| row.get(0))
        };
        eventually(async || {
            (rusqlite::Connection::open(&ledger).and_then(count) == Ok(1)).then_some(())
        })
        .await;
    };
    standin.totals(0).await;
    let ends = standin.post(Wire::OpenAi, &body).send().await.unwrap();
    until_noted().await;
    standin.totals(0).await;
    gate.close();
    finish(ends).await.whole(false);
    let before = standin.totals(1).await;

    let _is_killed = standin.post(Wire::OpenAi, &body).send().await.unwrap();
    until_noted().await;
    standin.child.kill().await.unwrap();
    let after = Standin::start(standin.home).await.totals(2).await;
    assert_eq!(
        (&after["calls"], &after["estimated_calls"]),
        (&json!(2), &json!(1))
    );
    assert!(after["output_tokens"].as_u64() > before["output_tokens"].as_u64());
}

#[cfg(unix)]
#[tokio::test]
async fn a_full_disk_loses_records_aloud_and_keeps_the_limit() {
    let (_provider, standin) = start(&a_dollar_a_call("", "")).await;
    ask(&standin).await.whole(false);
    let on_a_full_disk = async |home: Home| {
        let script = "trap '' XFSZ && ulimit -f 16 && exec \"$0\"";
        let command = home.program("/bin/sh", &["-c", script, env!("CARGO_BIN_EXE_standin")]);
        Standin::spawn(home, command).await
    };
    let standin = on_a_full_disk(standin.stop().await).await;
    for _ in 0..4 {
        ask(&standin).await.whole(false);
    }
    let standin = on_a_full_disk(standin.stop().await).await;
    standin.logged("4 records lost", 1).await;
    let problems = standin.get("/health").await.json()["problems"].take();
    assert!(
        problems["ledger"]
            .as_str()
            .unwrap()
            .contains("4 records lost")
    );
    assert_eq!(ask(&standin).await.status, 402);
}

#[tokio::test]
async fn a_limit_that_cannot_be_stored_stops_the_start() {
    let config = format!("data_dir = 'taken'\nbudget.daily_limit_usd = 1\n{TWO_MODELS}");
    let home = Home::new(&config, &Provider::start().await.unwrap());
    home.write(".config/standin/taken", "a file where the folder should be");
    home.run(&["serve"])
        .await
        .expect(2, &["spend cannot be stored in", "taken"]);
}

#[tokio::test]
async fn a_request_that_changes_route_counts_once_against_its_clients_limit() {
    let (key, entry) = crate::guards::new_key(&["dev", "--admin"]).await;
    let config = a_dollar_a_call("", "over_limit_route = 'cheap'");
    let limit = "limits = { requests_per_minute = 20 }";
    let retry = "[retry]\nmax_wait = '30s'";
    let (provider, standin) = start(&format!("{config}\n{retry}\n{entry}\n{limit}")).await;
    let replies = crowd(&provider, &standin, Some(&key)).await;
    let moved = replies.iter().filter(|reply| reply.whole(false) == "b");
    assert_eq!(moved.count(), 15);
}
