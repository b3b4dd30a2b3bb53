//! Seeing what happened, and steering it: `why`, `use`, `status --line` and `usage`.

use crate::support::{home::Ran, *};

async fn run(standin: &Standin, arguments: &[&str]) -> Ran {
    let listen = ["--listen", standin.url.trim_start_matches("http://")];
    standin.home.run(&[arguments, &listen].concat()).await
}

#[cfg(unix)]
#[tokio::test]
async fn why_has_the_providers_words_which_reach_neither_log_nor_disk() {
    let (provider, standin) = two_models("[retry]\nmax_wait = '0s'").await;
    run(&standin, &["why"])
        .await
        .expect(1, &["No request has had trouble"]);
    let words = format!(
        "Unhappy \u{1b}[2J\u{9b}with {KEY} {}",
        "and more ".repeat(500)
    );
    provider.script("a", [Act::down()]);
    provider.script("b", [Act::error(400, "picky", &words)]);
    let failed = send(standin.chat()).await;
    assert!(
        failed.status == 502
            && failed.body.contains("b said: \\\"Unhappy")
            && failed.body.len() < 1500,
        "{failed:?}"
    );
    provider.script("a", [Act::Answer]);
    let answered = send(standin.chat()).await;

    let told = run(&standin, &["why"]).await;
    told.expect(
        0,
        &[
            failed.header("x-request-id"),
            "Asked b.",
            "It said: \"Unhappy",
            "[redacted]",
            "What to do",
        ],
    );
    assert!(
        !told.out.contains(['\u{1b}', '\u{9b}'])
            && !told.out.contains(KEY)
            && told.out.len() < 2000
    );
    let by_id = run(
        &standin,
        &["why", answered.header("x-request-id"), "--json"],
    )
    .await
    .json();
    assert!(by_id["outcome"] == "answered" && by_id["cost_usd"].as_f64() > Some(0.0));

    standin.logged("answered", 1).await;
    assert!(!standin.log().contains("Unhappy"));
    let home = standin.stop().await;
    assert!(!String::from_utf8_lossy(&std::fs::read(home.ledger()).unwrap()).contains("Unhappy"));
    home.run(&["why"]).await.expect(
        0,
        &[
            failed.header("x-request-id"),
            "from the ledger",
            "request rejected",
        ],
    );
}

#[tokio::test]
async fn a_record_of_the_first_release_shows_whole() {
    let home = Home::new(
        &format!("{TWO_MODELS}[ledger]\nretention = '36500d'"),
        &Provider::start().await.unwrap(),
    );
    home.write(".local/share/standin/ledger.sqlite", "");
    let ledger = rusqlite::Connection::open(home.ledger()).unwrap();
    ledger
        .execute_batch(include_str!("../data/ledger-1.sql"))
        .unwrap();
    let sql = "SELECT id, model, usd FROM requests WHERE outcome = 'rescued' ORDER BY at DESC";
    let (id, model, usd): (String, String, Option<f64>) =
        ledger.query_row(sql, [], |row| row.try_into()).unwrap();
    let standin = Standin::start(home).await;
    let story = run(&standin, &["why", &id, "--json"]).await.json();
    assert!(
        story["model"] == model
            && story["cost_usd"] == json!(usd)
            && story["timeline"][3].is_object(),
        "{story}"
    );
    let summary = story["summary"].as_str().unwrap();
    assert!(
        standin
            .get(&format!("/dashboard/requests/{id}"))
            .await
            .body
            .contains(summary)
    );
    assert!(
        standin
            .get(&format!("/dashboard?id={id}"))
            .await
            .body
            .contains(&format!("More about {id}"))
    );
    let total = async |by| {
        standin
            .get(&format!("/usage?since=36500d&by={by}"))
            .await
            .json()["total"]
            .take()
    };
    assert_eq!(total("conversation").await, total("model").await);
}

#[cfg(unix)]
#[tokio::test]
async fn use_puts_a_model_first_until_it_is_cleared() {
    let (provider, standin) = two_models("").await;
    run(&standin, &["use", "defualt"])
        .await
        .expect(1, &["Did you mean default?"]);
    run(&standin, &["use", "b", "--for", "1h"])
        .await
        .expect(0, &["b goes first until"]);
    standin.signal("HUP");
    standin.logged("reloaded", 1).await;
    let steered = send(standin.chat()).await;
    assert!(
        steered.whole(false) == "b" && steered.header("x-route-reason").contains("standin use")
    );
    assert_eq!(standin.totals(1).await["rescued"], 0);
    assert_eq!(standin.get("/health").await.json()["serving"], "b");
    assert!(
        standin
            .get("/dashboard")
            .await
            .body
            .contains("b goes first")
    );
    run(&standin, &["status"])
        .await
        .expect(0, &["b goes first"]);
    run(&standin, &["status", "--line"])
        .await
        .expect(0, &["using b for"]);

    provider.script("b", [Act::down(), Act::down(), Act::Answer]);
    assert_eq!(send(standin.chat()).await.whole(false), "a");
    run(&standin, &["use", "--clear"])
        .await
        .expect(0, &["usual order"]);
    assert_eq!(send(standin.chat()).await.whole(false), "a");

    run(&standin, &["use", "b", "--for", "1ms"])
        .await
        .expect(0, &[]);
    eventually(async || (send(standin.chat()).await.whole(false) == "a").then_some(())).await;
}

#[tokio::test]
async fn use_needs_an_admin_and_no_page_and_stays_within_a_keys_routes() {
    let provider = Provider::start().await.unwrap();
    let home = Home::new(TWO_MODELS, &provider);
    let made = home.run(&["key", "new", "bot"]).await.out;
    let key = made
        .split_whitespace()
        .find(|word| word.starts_with("sk-"))
        .unwrap();
    let entry = &made[made.find("[clients").unwrap()..];
    home.configure(&format!(
        "allowed_origins = '*'\n{TWO_MODELS}[routes.only]\nmodels = ['a']\n{entry}routes = ['only']"
    ));
    home.add_variable("STANDIN_API_KEY", "the-key");
    let standin = Standin::start(home).await;
    let steer = |key| {
        standin
            .request(Method::PUT, "/use")
            .bearer_auth(key)
            .body(r#"{"name":"b"}"#)
    };
    assert_eq!(send(steer(key)).await.status, 403);
    for origin in ["https://app.example", &standin.url] {
        assert_eq!(
            send(steer("the-key").header("origin", origin)).await.status,
            403
        );
    }
    assert_eq!(
        send(standin.chat().bearer_auth("the-key"))
            .await
            .whole(false),
        "a"
    );
    assert_eq!(send(steer("the-key")).await.status, 200);
    assert_eq!(
        send(standin.chat().bearer_auth("the-key"))
            .await
            .whole(false),
        "b"
    );
    let own = Wire::OpenAi.request("only", PROMPT, false, false);
    assert_eq!(
        send(standin.post(Wire::OpenAi, &own).bearer_auth(key))
            .await
            .whole(false),
        "a"
    );
    assert_eq!(
        send(standin.request(Method::GET, "/why").bearer_auth(key))
            .await
            .status,
        403
    );
}

#[cfg(unix)]
#[tokio::test]
async fn an_outage_of_the_agents_own_model_reaches_the_line_and_the_desktop() {
    let provider = Provider::start().await.unwrap();
    let config = TWO_MODELS.replace("api_key_env", "vendor = 'anthropic'\napi_key_env");
    let home = Home::new(&format!("{config}[alerts]\ndesktop = true"), &provider);
    let program = if cfg!(target_os = "macos") {
        "osascript"
    } else {
        "notify-send"
    };
    let path = home.install(program, r#"echo "$4" >>notices"#);
    home.write("notices", "");
    let mut command = home.command(&["serve"]);
    command.env("PATH", path);
    let standin = Standin::spawn(home, command).await;
    run(&standin, &["status", "--line"])
        .await
        .expect(0, &["a · $0.00 today\n"]);

    let opus = "claude-opus-5-5";
    provider.script(opus, [Act::error(403, "permission_error", "No")]);
    send(standin.post(
        Wire::OpenAi,
        &Wire::OpenAi.request(opus, PROMPT, false, false),
    ))
    .await
    .whole(false);
    run(&standin, &["status", "--line"])
        .await
        .expect(0, &["claude-opus-5-5 down ", "s → a · $0.0"]);
    let health = standin.get("/health").await.json();
    assert!(
        health["models"][opus]["since"].is_string() && health["models"]["a"].get("since").is_none()
    );
    eventually(async || {
        standin
            .home
            .read("notices")
            .contains("claude-opus-5-5 is down")
            .then_some(())
    })
    .await;

    standin.signal("STOP");
    run(&standin, &["status", "--line"])
        .await
        .expect(0, &["not answering"]);
}

#[tokio::test]
async fn usage_names_the_agent_groups_by_conversation_and_prices_a_cache_miss() {
    let (provider, standin) = two_models("").await;
    let answer = |prompt: u64, cached: u64| {
        let usage = json!({ "prompt_tokens": prompt, "completion_tokens": 1, "prompt_tokens_details": { "cached_tokens": cached } });
        reply(
            200,
            json!({ "choices": [{ "message": { "content": "Yes." }, "finish_reason": "stop" }], "usage": usage }),
        )
    };
    // A first turn, a hit, a miss, and another conversation.
    provider.script(
        "a",
        [
            answer(10_000, 0),
            answer(20_000, 10_000),
            answer(30_000, 0),
            answer(40_000, 0),
        ],
    );
    for session in ["one", "one", "one", "two"] {
        send(
            standin
                .chat()
                .header("x-session-id", session)
                .header("originator", "codex_exec"),
        )
        .await;
    }
    let total = standin.totals(4).await;
    assert!(
        total["cache_hit_rate"] == 0.1 && total["cache_miss_usd"] == 20_000.0 * (9.0 - 1.0) / 1e6,
        "{total}"
    );
    let rows = standin
        .home
        .run(&["usage", "--by", "conversation", "--json"])
        .await
        .json()["rows"]
        .take();
    assert_eq!(
        json!([rows[0]["name"], rows[0]["requests"], rows[1]["name"]]),
        json!(["one", 3, "two"])
    );
    standin.home.run(&["usage", "--by", "client"]).await.expect(
        0,
        &["codex", "10%", "$0.16 came from misses of the prompt cache"],
    );
}

#[tokio::test]
async fn a_models_name_cannot_steer_the_terminal() {
    let (_provider, standin) = two_models("").await;
    let name = "x\u{1b}[2J\u{9b}1m\r\u{7}\u{202e}y";
    let answer = send(standin.post(
        Wire::OpenAi,
        &Wire::OpenAi.request(name, PROMPT, false, false),
    ))
    .await;
    standin.totals(1).await;
    let id = answer.header("x-request-id");
    for arguments in [
        &["usage"][..],
        &["usage", "--csv"],
        &["usage", "--json"],
        &["why", id],
        &["why", id, "--json"],
    ] {
        let out = run(&standin, arguments).await.out;
        assert!(
            out.contains("[2J") && !out.contains(['\u{1b}', '\u{9b}', '\r', '\u{7}', '\u{202e}']),
            "{out:?}"
        );
    }
}
