use crate::support::*;

#[tokio::test]
async fn the_demo_needs_nothing() {
    Home::empty()
        .run(&["demo"])
        .await
        .expect(0, &["continued by echo", "8 of 8 answers arrived whole"]);
}

#[tokio::test]
async fn the_shown_config_hides_secrets_and_loads_again() {
    let provider = Provider::start().await.unwrap();
    let config = TWO_MODELS.replace(
        "\"$URL\"",
        "'http://u:SECRET@h/v1?key=SECRET'\nheaders = { x-token = 'SECRET' }",
    );
    let home = Home::new(&config, &provider);
    let shown = home
        .run_with(&[("STANDIN_RETRY_MAX_WAIT", "120s")], &["config", "show"])
        .await;
    shown.expect(0, &["max_wait = \"2m\"", "SIM_KEY is set"]);
    assert!(
        !shown.out.contains("SECRET") && !shown.out.contains(KEY),
        "{shown:?}"
    );
    home.write(".config/standin/config.toml", &shown.out);
    assert_eq!(home.run(&["config", "show"]).await.out, shown.out);
}

#[tokio::test]
async fn connect_prints_this_daemons_address() {
    let home = Home::empty();
    for (client, line) in [
        ("cline", "--modelid default --baseurl http://127.0.0.1:9/v1"),
        ("claude-code", "ANTHROPIC_BASE_URL=http://127.0.0.1:9\n"),
        ("codex", r#"base_url = "http://127.0.0.1:9/v1""#),
        ("opencode", r#""baseURL": "http://127.0.0.1:9/v1""#),
        ("aider", "--model openai/default"),
        ("continue", "apiBase: http://127.0.0.1:9/v1"),
        ("openai", "OPENAI_BASE_URL=http://127.0.0.1:9/v1"),
    ] {
        home.run(&["connect", client, "--listen", "0.0.0.0:9"])
            .await
            .expect(0, &[line]);
    }
    let entry =
        home.run(&["connect", "cline", "--mcp"]).await.json()["mcpServers"]["standin"].take();
    assert_eq!(
        entry,
        json!({ "command": env!("CARGO_BIN_EXE_standin"), "args": ["mcp"], "timeout": 2640 })
    );
    home.run(&["completions", "zsh"])
        .await
        .expect(0, &["#compdef standin"]);
}

#[cfg(unix)]
#[tokio::test]
async fn status_shows_the_daemon_even_while_its_file_is_broken() {
    let (provider, standin) = two_models("").await;
    provider.script("a", [Act::rate_limited(600)]);
    send(standin.chat()).await.whole(false);
    standin.home.configure("[broken");
    standin.logged("not reloaded", 1).await;
    let listen = standin.url.trim_start_matches("http://").to_owned();
    let status = ["status", "--listen", &listen];
    standin.home.run(&status).await.expect(
        0,
        &[
            "is degraded",
            "resting for",
            "rate limited (HTTP 429",
            "config.toml:2",
        ],
    );
    standin.home.configure("data_dir = 'unclosed");
    standin.home.run(&status).await.expect(0, &["is degraded"]);
    standin
        .stop()
        .await
        .run(&status)
        .await
        .expect(1, &["not running"]);
}

#[tokio::test]
async fn bench_measures_each_model_alone_and_says_why_one_fails() {
    let provider = Provider::start().await.unwrap();
    provider.script("a", [Act::down(), Act::Answer]);
    provider.script("b", [Act::error(402, "x", "Top up, please")]);
    let ran = Home::new(TWO_MODELS, &provider)
        .run(&["bench", "--runs", "4", "--concurrency", "2", "--json"])
        .await;
    let results = ran.expect(1, &[]).json();
    assert_eq!(
        json!([
            results[0]["success_rate"],
            results[1]["success_rate"],
            results[1]["p95_ms"]
        ]),
        json!([0.75, 0.0, null])
    );
    assert!((results[0]["cost_usd"].as_f64().unwrap() - 3.0 * 0.0356).abs() < 1e-9);
    assert_eq!(
        results[1]["failures"]["out of credit (HTTP 402, x): Top up, please"],
        4
    );
}

#[tokio::test]
async fn explain_reads_text_or_a_body_and_needs_no_key() {
    let home = Home::empty();
    home.write("task", "Please refactor this");
    home.run(&["explain", "task"])
        .await
        .expect(0, &["hard keyword refactor", "1. gpt-5.5"]);
    home.write(
        "body",
        &Wire::OpenAi
            .request("auto", "Fix a typo", true, true)
            .to_string(),
    );
    let explained = home.run(&["explain", "body", "--json"]).await.json();
    assert_eq!(
        json!([
            explained["signals"]["characters"],
            explained["models"][0]["name"]
        ]),
        json!([10, "deepseek-v4"])
    );
    home.write("torn", r#"{"messages": ["#);
    home.run(&["explain", "torn"])
        .await
        .expect(2, &["looks like a request body"]);
}

#[tokio::test]
async fn the_pipeline_revises_once_and_keeps_what_was_finished() {
    let provider = Provider::start().await.unwrap();
    let home = Home::new(
        &format!("{TWO_MODELS}[routes.critic]\nmodels = ['b']\n[retry]\nmax_attempts = 1"),
        &provider,
    );
    let says = |text: &str| {
        reply(
            200,
            Wire::OpenAi.whole(
                "x",
                &Answer {
                    text: text.into(),
                    calls: Vec::new(),
                },
            ),
        )
    };
    for (review, code, models) in [
        (says("APPROVED"), 0, "aab"),
        (says("REVISE: no"), 0, "aaba"),
        (Act::down(), 1, "aa"),
    ] {
        provider.script("b", [review]);
        let report = home
            .run(&["pipeline", "Count words", "--json"])
            .await
            .expect(code, &[])
            .json();
        let used: String = report["stages"]
            .as_array()
            .unwrap()
            .iter()
            .map(|stage| stage["model_used"].as_str().unwrap())
            .collect();
        assert_eq!(
            (
                used.as_str(),
                &report["result"],
                &report["stages"][0]["cost_usd"]
            ),
            (models, &json!(Answer::default().text), &json!(0.0356))
        );
    }
    assert_eq!(
        home.run(&["usage", "--json"]).await.json()["total"]["requests"],
        10
    );
}

#[cfg(unix)]
#[tokio::test]
async fn why_reads_the_configs_own_ledger_while_its_file_is_broken() {
    let config = format!("data_dir = 'elsewhere'\n{TWO_MODELS}");
    let (provider, standin) = start(&config).await;
    provider.script("a", [Act::rate_limited(600)]);
    send(standin.chat()).await.whole(false);
    let home = standin.stop().await;
    home.configure(&format!("{config}\n[broken"));
    home.run(&["why"]).await.expect(0, &["rate limited"]);
}
