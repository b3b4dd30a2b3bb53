use crate::support::*;

const MODELS: &str = "/v1/models";
const CREDIT: &str = "/v1/dashboard/billing/credit_grants";

async fn well() -> (Provider, Home) {
    let provider = Provider::start().await.unwrap();
    provider.script(
        MODELS,
        [reply(
            200,
            json!({ "data": [{ "id": "large-v2" }, { "id": "b-20260101" }] }),
        )],
    );
    provider.script(CREDIT, [reply(200, json!({ "total_available": 12.5 }))]);
    let home = Home::new(
        &TWO_MODELS.replace("[models.a]", "[models.a]\nid = 'large-v2'"),
        &provider,
    );
    (provider, home)
}

#[tokio::test]
async fn a_sound_setup_passes_and_live_shows_a_useless_fallback() {
    let (provider, home) = well().await;
    home.run_with(&[("SIM_KEY", " any-prefix \n")], &["doctor"])
        .await
        .expect(
            0,
            &[
                "12.50 of credit",
                "stray whitespace",
                "not checked",
                "not running",
            ],
        );
    provider.set_answer(Answer {
        text: String::new(),
        calls: vec![("echo".into(), "{}".into())],
    });
    provider.script(
        "b",
        [Act::error(400, "x", "This model does not support tools")],
    );
    let ran = home.run(&["doctor", "--live", "--json"]).await;
    assert_eq!(
        ran.expect(1, &["streamed a tool call", "does not support tools"])
            .json()["ok"],
        false
    );
}

#[tokio::test]
async fn each_cause_is_named() {
    for (path, act, says) in [
        (
            MODELS,
            Act::error(401, "invalid_api_key", KEY),
            "SIM_KEY: rejected by",
        ),
        (
            MODELS,
            reply(
                200,
                json!({ "data": [{ "id": "large-v3" }, { "id": "b" }] }),
            ),
            "did you mean `large-v3`?",
        ),
        (MODELS, reply(200, "<!doctype html>"), "serves HTML"),
        (
            "/v1/key",
            Act::error(401, "invalid_api_key", KEY),
            "SIM_KEY: rejected by",
        ),
        (
            CREDIT,
            reply(200, json!({ "total_available": 0 })),
            "no credit",
        ),
    ] {
        let (provider, home) = well().await;
        provider.script(path, [act]);
        assert!(
            !home
                .run(&["doctor"])
                .await
                .expect(1, &[says])
                .out
                .contains(KEY)
        );
    }
    let (provider, home) = well().await;
    drop(provider);
    home.run(&["doctor"]).await.expect(1, &["is unreachable"]);
    home.run_with(&[("SIM_KEY", "<your key>")], &["doctor"])
        .await
        .expect(1, &["SIM_KEY: holds a placeholder"]);
    home.write(".config/standin/.env", "");
    home.run(&["doctor"])
        .await
        .expect(1, &["SIM_KEY: is not set"]);
    home.configure("[retry]\nmax = 1");
    home.run(&["doctor"]).await.expect(1, &["config.toml:3"]);
}
