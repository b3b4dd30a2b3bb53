//! What the catalogue changes: prices, where a name goes, and the order of fallbacks.

use crate::support::*;

const TWO_VENDORS: &str = r#"
[providers.openai]
base_url = "$URL"
vendor = "openai"
[providers.anthropic]
base_url = "$URL"
vendor = "anthropic"
protocol = "anthropic"
api_key_env = "SIM_KEY"
api_key_header = "Authorization: Bearer"
[models."gpt-5.5"]
provider = "openai"
"#;

async fn ask(standin: &Standin, model: &str) -> Reply {
    let wire = Wire::Anthropic;
    send(standin.post(wire, &wire.request(model, PROMPT, false, false))).await
}

#[tokio::test]
async fn a_name_goes_to_its_own_vendor_with_the_default_route_behind_it() {
    let (provider, standin) = start(TWO_VENDORS).await;
    let known = ask(&standin, "claude-opus-5-5").await;
    assert_eq!(
        (known.whole(false), known.header("x-cost-note")),
        ("claude-opus-5-5", "")
    );
    let call = &provider.seen("claude-opus-5-5")[0];
    assert_eq!(call.target, "/v1/messages");
    assert_eq!(call.headers["authorization"], format!("Bearer {KEY}"));
    assert!(!call.headers.contains_key("x-api-key"));

    let newer = ask(&standin, "claude-opus-5-9").await;
    assert_eq!(newer.header("x-cost-usd"), known.header("x-cost-usd"));
    assert!(newer.header("x-cost-note").contains("estimate"));
    let total = standin.totals(2).await;
    assert!(
        total["rescued"] == 0 && total["unpriced_calls"] == 0 && total["borrowed_price_calls"] == 1
    );
    standin
        .home
        .run(&["usage"])
        .await
        .expect(0, &["~$", "~ This cost is an estimate"]);

    provider.script(
        "claude-opus-5-5",
        [Act::error(529, "overloaded_error", "Overloaded")],
    );
    assert_eq!(
        ask(&standin, "claude-opus-5-5").await.whole(false),
        "gpt-5.5"
    );
}

#[tokio::test]
async fn unknown_models_and_claims_keep_their_meaning() {
    for config in [
        format!("unknown_models = 'default'\n{TWO_VENDORS}"),
        format!("{TWO_VENDORS}[routes.default]\nmodels = ['gpt-5.5']\nclaims = 'claude-*'"),
    ] {
        let (_provider, standin) = start(&config).await;
        assert_eq!(
            ask(&standin, "claude-opus-5-5").await.whole(false),
            "gpt-5.5"
        );
    }
}

#[tokio::test]
async fn the_catalogue_reorders_fallbacks_and_caps_them_but_never_the_first_or_the_last() {
    // The first two have a window and a cap of a few thousand tokens.
    let order = ["gpt-4", "gpt-3.5-turbo", "gpt-5.2"];
    let models = order
        .map(|id| format!("[models.'{id}']\nprovider = 'p'\n"))
        .concat();
    let config = format!(
        "[retry]\nmax_wait = '0s'\n[providers.p]\nbase_url = '$URL'\nvendor = 'openai'\n{models}"
    );
    let (provider, standin) = start(&config).await;
    for model in ["gpt-4", "gpt-5.2"] {
        provider.script(model, [Act::error(503, "down", "Down")]);
    }
    let mut request = Wire::OpenAi.request("default", &"many words ".repeat(40_000), false, false);
    request["max_tokens"] = json!(500_000);
    assert_eq!(
        send(standin.post(Wire::OpenAi, &request))
            .await
            .whole(false),
        "gpt-3.5-turbo"
    );
    let caps = order.map(|model| provider.seen(model)[0].body()["max_tokens"].take());
    assert_eq!(caps, [500_000, 500_000, 128_000]);
}

#[tokio::test]
async fn an_update_reaches_the_daemon_and_a_bad_one_changes_nothing() {
    let (provider, standin) = start(TWO_VENDORS).await;
    let home = &standin.home;
    let window = async || standin.get("/v1/models/default").await.json()["context_window"].take();
    let listed = home
        .run(&["models", "OpenAI", "gpt-5.5", "--json"])
        .await
        .json();
    assert!(listed[0]["price"]["input"].is_number() && listed[0]["max_output_tokens"].is_number());
    assert_eq!(window().await, listed[0]["context_window"]);

    let facts = json!({
        "litellm_provider": "openai", "mode": "chat", "supports_function_calling": true, "max_input_tokens": 777,
        "input_cost_per_token": 1e-6, "output_cost_per_token": 2e-6, "deprecation_date": jiff::Timestamp::now().to_string()[..10],
    });
    let map: Value = (0..60)
        .map(|n| (format!("gpt-5.{n}"), facts.clone()))
        .collect();
    let url = format!("{}/map", provider.base_url());
    provider.script("/v1/map", [reply(200, &map)]);
    home.run(&["models", "update", &url])
        .await
        .expect(0, &["60 models"]);
    eventually(async || (window().await == 777).then_some(())).await;
    let doctor = home.run(&["doctor"]).await;
    assert!(
        doctor.out.contains("openai retired gpt-5.5 on"),
        "{doctor:?}"
    );

    let stored = home.read(".local/share/standin/catalogue.json");
    let half = map.to_string()[..4000].to_owned();
    for bad in [
        reply(200, "<html>"),
        reply(200, "{}"),
        reply(200, half),
        reply(404, &map),
        Act::HangUp,
    ] {
        provider.script("/v1/map", [bad]);
        home.run(&["models", "update", &url])
            .await
            .expect(1, &["unchanged"]);
    }
    assert_eq!(stored, home.read(".local/share/standin/catalogue.json"));

    home.write(".local/share/standin/catalogue.json", "{");
    assert!(
        home.run(&["doctor"])
            .await
            .out
            .contains("the built-in one is used")
    );
}
