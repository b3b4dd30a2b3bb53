//! Where code may go: projects, local models, a key's routes, and who may use the daemon.

use crate::support::*;

/// Model `a` is at the provider `firm`, and `b` at `hobby`.
const TWO_PROVIDERS: &str = r#"
    providers.firm = { base_url = "$URL", api_key_env = "SIM_KEY" }
    providers.hobby = { base_url = "$URL", api_key_env = "SIM_KEY" }
    models.a = { provider = "firm", price = { input = 900, output = 900 } }
    models.b = { provider = "hobby", price = { input = 1, output = 1 } }
    routes.default.models = ["a", "b"]
    retry.max_wait = "0s"
"#;
const ACME: &str = "projects.acme = { paths = ['/srv/acme'], providers = ['firm'] }\n";

fn asking(standin: &Standin, model: &str, words: &str) -> reqwest::RequestBuilder {
    standin.post(
        Wire::OpenAi,
        &Wire::OpenAi.request(model, words, false, false),
    )
}

#[tokio::test]
async fn a_project_keeps_its_conversation_from_other_providers_and_says_so() {
    let (provider, standin) = start(&format!("{TWO_PROVIDERS}{ACME}")).await;
    provider.script("a", [Act::down()]);
    let by_url = standin.request(Method::POST, "/project/acme/v1/chat/completions");
    for request in [
        asking(&standin, "default", "Read /srv/acme/a.py").header("x-session-id", "one"),
        asking(&standin, "default", "Write a title.").header("x-session-id", "one"),
        asking(&standin, "b", "Hello.").header("x-project", "acme"),
        by_url.body(
            Wire::OpenAi
                .request("default", "Hi.", false, false)
                .to_string(),
        ),
    ] {
        let reply = send(request).await;
        assert!(
            reply
                .body
                .contains("(b) were not permitted for the project acme"),
            "{reply:?}"
        );
    }
    let typo = send(standin.chat().header("x-project", "wrok")).await;
    assert_eq!(typo.refusal(), (403, "provider_not_permitted"));
    assert!(provider.seen("b").is_empty());
    assert_eq!(
        send(asking(&standin, "default", "Read /srv/acmeshop"))
            .await
            .whole(false),
        "b"
    );

    standin.totals(6).await;
    let rows = standin.get("/usage?by=project").await.json()["rows"].take();
    assert_eq!(
        (&rows[0]["name"], &rows[0]["requests"]),
        (&json!("acme"), &json!(4))
    );
    assert!(standin.get("/dashboard").await.body.contains("· acme"));
}

#[tokio::test]
async fn projects_that_share_no_provider_leave_none() {
    let own = "projects.own = { paths = ['/srv/own'], providers = ['hobby'] }";
    let (provider, standin) = start(&format!("{TWO_PROVIDERS}{ACME}{own}")).await;
    let reply = send(asking(&standin, "default", "Copy /srv/acme/a to /srv/own")).await;
    assert_eq!(reply.refusal(), (403, "provider_not_permitted"));
    assert!(provider.seen("a").is_empty() && provider.seen("b").is_empty());
}

#[tokio::test]
async fn the_caches_own_calls_stay_within_the_project() {
    let cache = "routes.default.cache = 'semantic'\ncache.embeddings_model = 'b'";
    let (provider, standin) = start(&format!("{TWO_PROVIDERS}{ACME}{cache}")).await;
    send(asking(&standin, "default", "What is in /srv/acme?"))
        .await
        .whole(false);
    assert!(provider.seen("b").is_empty());
    send(asking(&standin, "default", "What is in /srv/other?"))
        .await
        .whole(false);
    assert_eq!(provider.seen("b").len(), 1);
}

#[tokio::test]
async fn one_projects_missing_key_does_not_stop_the_rest() {
    let config = TWO_PROVIDERS.replacen("SIM_KEY", "FIRM_KEY", 1) + ACME;
    let (provider, standin) = start(&config).await;
    assert_eq!(send(standin.chat()).await.whole(false), "b");
    assert!(
        send(standin.chat().header("x-project", "acme"))
            .await
            .body
            .contains("FIRM_KEY")
    );
    assert!(provider.seen("a").is_empty());
    assert_eq!(
        standin.get("/health").await.json()["problems"]["key"],
        "FIRM_KEY is not set"
    );
}

#[tokio::test]
async fn a_local_model_that_is_named_has_no_hosted_one_behind_it() {
    let config = TWO_PROVIDERS.replacen(r#"api_key_env = "SIM_KEY""#, "vendor = 'lmstudio'", 1);
    let (provider, standin) = start(&config).await;
    provider.script("a", [Act::down()]);
    assert_eq!(send(asking(&standin, "a", PROMPT)).await.status, 502);
    standin.home.run(&["use", "b"]).await.expect(0, &[]);
    assert_eq!(
        send(asking(&standin, "a", PROMPT).header("x-fallback-model", "a"))
            .await
            .status,
        502
    );
    assert!(provider.seen("b").is_empty());
    assert_eq!(send(standin.chat()).await.whole(false), "b");
}

#[tokio::test]
async fn the_way_out_of_a_spent_budget_stays_within_a_keys_routes() {
    let more = "routes.own.models = ['a']\nroutes.cheap.models = ['b']
        budget = { daily_limit_usd = 0.001, over_limit_route = 'cheap' }
        clients.narrow = { key_sha256 = 'ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad', routes = ['own'] }";
    let (provider, standin) = start(&format!("{TWO_PROVIDERS}{more}")).await;
    let ask = || send(asking(&standin, "own", PROMPT).bearer_auth("abc"));
    ask().await.whole(false);
    assert_eq!(ask().await.refusal(), (402, "budget_exceeded"));
    assert!(provider.seen("b").is_empty());
}

#[cfg(unix)]
#[tokio::test]
async fn a_folder_is_added_with_the_comments_kept_and_run_names_its_project() {
    let home = Home::new(
        &format!("# Mine.\n{TWO_PROVIDERS}"),
        &Provider::start().await.unwrap(),
    );
    home.run(&["projects", "add"])
        .await
        .expect(2, &["--providers", "firm, hobby"]);
    home.run(&["projects", "add", "--providers", "frim"])
        .await
        .expect(2, &["firm"]);
    home.run(&["projects", "add", "--name", "acme", "--providers", "firm"])
        .await
        .expect(0, &["acme (here)"]);
    assert!(home.read(".config/standin/config.toml").contains("# Mine."));
    let path = home.install("claude", r#"echo "$ANTHROPIC_BASE_URL" "$3""#);
    let ran = home
        .run_with(&[("PATH", &path)], &["run", "claude", "--resume"])
        .await;
    ran.expect(0, &["/project/acme --resume"]);
    home.write("task", &format!("Read {}", home.path("a.py").display()));
    home.run(&["explain", "task"])
        .await
        .expect(0, &["Project: acme", "b: not permitted"]);
}

#[tokio::test]
async fn an_empty_config_and_a_missing_one_each_say_what_to_do() {
    let home = Home::empty();
    let keys = [("OPENAI_API_KEY", KEY), ("HOLYSHEEP_API_KEY", KEY)];
    let ran = home.run_with(&keys[..1], &["run", "claude"]).await;
    assert!(!ran.expect(2, &["standin init"]).err.contains("HOLYSHEEP"));
    home.write(".config/standin/config.toml", "# Nothing yet.\n");
    home.run_with(&keys, &["serve"])
        .await
        .expect(2, &["has no settings"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs root, and curl"]
async fn another_user_of_the_machine_gets_only_the_bare_status() {
    let (provider, standin) = two_models("").await;
    let as_nobody = async |path: &str, more: &[&str]| {
        let mut curl = tokio::process::Command::new("curl");
        curl.uid(65534)
            .env_clear()
            .args(["-s", &format!("{}{path}", standin.url)])
            .args(more);
        String::from_utf8(curl.output().await.unwrap().stdout).unwrap()
    };
    assert_eq!(as_nobody("/health", &[]).await, r#"{"status":"healthy"}"#);
    let body = Wire::OpenAi
        .request("default", PROMPT, false, false)
        .to_string();
    assert!(
        as_nobody("/v1/chat/completions", &["-d", &body])
            .await
            .contains("another_user")
    );
    assert!(
        as_nobody("/use", &["-XPUT", "-d", r#"{"name":"b"}"#])
            .await
            .contains("another_user")
    );
    assert!(provider.seen("a").is_empty());
    assert_eq!(send(standin.chat()).await.whole(false), "a");
}
