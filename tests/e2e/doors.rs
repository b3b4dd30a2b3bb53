//! The same model through another door: keys from a command, the clouds, and a ChatGPT plan.

use crate::support::*;

const LOGIN: &str = "eyJlogin-0123456789";

fn with_a_command(script: &str) -> String {
    let provider = format!(
        "[providers.cmd]\nbase_url = '$URL'\napi_key_command = ['/bin/sh', '-c', {}]\n",
        json!(script)
    );
    TWO_MODELS.replacen(r#"provider = "sim""#, "provider = 'cmd'", 1) + &provider
}

/// Everything that the daemon has written down or will tell about its requests.
async fn all_it_tells(standin: Standin) -> String {
    let mut told =
        standin.get("/why").await.body + &standin.get("/dashboard").await.body + &standin.log();
    let home = standin.stop().await;
    for file in std::fs::read_dir(home.path(".local/share/standin")).unwrap() {
        told += &String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap_or_default());
    }
    told
}

#[cfg(unix)]
#[tokio::test]
async fn a_commands_key_is_fetched_once_for_all_and_again_after_a_refusal() {
    let (provider, standin) = start(&with_a_command(
        "printf x >> runs; read n < runs; echo s3cret-token-$n",
    ))
    .await;
    for reply in futures::future::join_all([(); 8].map(|()| send(standin.chat()))).await {
        assert_eq!(reply.whole(false), "a");
    }
    assert_eq!(standin.home.read("runs"), "x");
    provider.script(
        "a",
        [
            Act::error(401, "expired", "s3cret-token-x has expired."),
            Act::Answer,
        ],
    );
    assert_eq!(send(standin.chat()).await.whole(false), "a");
    assert_eq!(
        provider.seen("a").pop().unwrap().headers["authorization"],
        "Bearer s3cret-token-xx"
    );
    assert!(!all_it_tells(standin).await.contains("s3cret"));
}

#[cfg(unix)]
#[tokio::test]
async fn a_command_that_fails_makes_way_and_what_it_printed_is_never_shown() {
    let (provider, standin) =
        start(&with_a_command("echo s3''cret; echo s3''cret >&2; exit 3")).await;
    assert_eq!(send(standin.chat()).await.whole(false), "b");
    assert!(provider.seen("a").is_empty());
    let doctor = standin.home.run(&["doctor"]).await;
    assert!(
        !doctor
            .expect(1, &["key command failed", "3"])
            .out
            .contains("s3cret")
    );
    assert!(!all_it_tells(standin).await.contains("s3cret"));
}

#[tokio::test]
async fn a_password_managers_reference_is_no_key() {
    let home = Home::new(TWO_MODELS, &Provider::start().await.unwrap());
    home.run_with(&[("SIM_KEY", "op://vault/item/field")], &["serve"])
        .await
        .expect(2, &["api_key_command"]);
}

fn as_codex(standin: &Standin) -> reqwest::RequestBuilder {
    let body = Wire::Responses.request("gpt-plan", PROMPT, true, false);
    standin
        .post(Wire::Responses, &body)
        .bearer_auth(LOGIN)
        .header("chatgpt-account-id", "account-77")
}

#[cfg(unix)]
#[tokio::test]
async fn a_plan_serves_until_its_limit_and_its_login_goes_nowhere_else() {
    let plan = "[providers.chatgpt]\nbase_url = '$URL'\nvendor = 'chatgpt'\nclient_login = true";
    let (provider, standin) =
        start(&format!("unknown_models = 'default'\n{TWO_MODELS}{plan}")).await;
    assert_eq!(
        send(as_codex(&standin)).await.whole(false),
        "gpt-plan@chatgpt"
    );
    let seen = provider.seen("gpt-plan").pop().unwrap().headers;
    assert!(
        seen["authorization"] == format!("Bearer {LOGIN}")
            && seen["chatgpt-account-id"] == "account-77"
    );
    let totals = standin.totals(1).await;
    assert!(
        totals["cost_usd"] == 0.0 && totals["input_tokens"].as_u64() > Some(0),
        "{totals}"
    );
    let without_a_login = standin.post(
        Wire::Responses,
        &Wire::Responses.request("gpt-plan", PROMPT, true, false),
    );
    assert_eq!(
        send(without_a_login.bearer_auth(KEY)).await.whole(false),
        "a"
    );

    provider.script(
        "gpt-plan",
        [Act::error(
            401,
            "token_expired",
            &format!("{LOGIN} has expired."),
        )],
    );
    assert_eq!(send(as_codex(&standin)).await.status, 401);

    let limit = |seconds: u64| {
        reply(
            429,
            json!({ "error": { "type": "usage_limit_reached", "resets_in_seconds": seconds } }),
        )
    };
    provider.script("gpt-plan", [limit(1), Act::Answer, limit(7300)]);
    assert_eq!(send(as_codex(&standin)).await.whole(false), "a");
    eventually(async || (send(as_codex(&standin)).await.whole(false) != "a").then_some(())).await;
    assert_eq!(send(as_codex(&standin)).await.whole(false), "a");
    standin
        .home
        .run(&["status", "--line"])
        .await
        .expect(0, &["chatgpt resets in 2h"]);

    let elsewhere: Vec<_> = provider
        .seen("a")
        .iter()
        .map(|seen| {
            format!(
                "{:?}",
                seen.headers
                    .iter()
                    .map(|(_, v)| v.to_str())
                    .collect::<Vec<_>>()
            )
        })
        .collect();
    let told = all_it_tells(standin).await + &elsewhere.concat();
    assert!(!told.contains(LOGIN) && !told.contains("account-77"));
}

#[tokio::test]
async fn azures_filter_is_final_unless_the_route_goes_on_and_its_account_stays_private() {
    let on_azure = TWO_MODELS.replacen(r#"provider = "sim""#, "provider = 'azure'", 1)
        + "[providers.azure]\nbase_url = '$URL'\nvendor = 'azure'\napi_key_env = 'SIM_KEY'\n[retry]\nmax_wait = '0s'";
    for (option, status) in [("", 400), ("pass_azure_filter = true\n", 200)] {
        let (provider, standin) =
            start(&on_azure.replace("models = [", &format!("{option}models = ["))).await;
        provider.script("a", [Act::error(400, "content_filter", "Filtered.")]);
        assert_eq!(send(standin.chat()).await.status, status);
        provider.script(
            "a",
            [Act::error(
                403,
                "denied",
                "The user 1234-5678 is not authorized to perform that.",
            )],
        );
        provider.script("b", [Act::down()]);
        assert!(!send(standin.chat()).await.body.contains("1234-5678"));
    }
}

#[tokio::test]
async fn init_and_add_find_the_clouds_and_put_the_same_model_right_behind() {
    let home = Home::empty();
    let variables = [
        ("AWS_BEARER_TOKEN_BEDROCK", KEY),
        ("AWS_REGION", "eu-west-1"),
        ("AZURE_OPENAI_ENDPOINT", "https://firm.openai.azure.com/"),
        ("ANTHROPIC_VERTEX_PROJECT_ID", "firm"),
    ];
    home.run_with(&variables[..3], &["init"]).await.expect(
        0,
        &[
            "bedrock-runtime.eu-west-1.amazonaws.com",
            "firm.openai.azure.com",
        ],
    );
    home.run(&["add", "vertex"])
        .await
        .expect(2, &["ANTHROPIC_VERTEX_PROJECT_ID"]);
    home.run_with(&variables, &["add", "vertex"])
        .await
        .expect(0, &[]);
    let config = home
        .read(".config/standin/config.toml")
        .replace([' ', '\n'], "");
    assert!(
        config.contains(r#"["gcloud","auth","print-access-token"]"#)
            && config.contains(r#"["az","#),
        "{config}"
    );
    assert!(
        config.contains(
            r#"models=["global.anthropic.claude-opus-5-5","claude-opus-5-5","gpt-6.2-sol","#
        ),
        "{config}"
    );
}

#[tokio::test]
async fn standins_own_key_is_never_taken_for_a_login() {
    let (key, entry) = crate::guards::new_key(&["dev"]).await;
    let plan = "[providers.chatgpt]\nbase_url = '$URL'\nvendor = 'chatgpt'\nclient_login = true";
    let (provider, standin) = start(&format!(
        "unknown_models = 'default'\n{TWO_MODELS}{plan}\n{entry}"
    ))
    .await;
    let body = Wire::Responses.request("gpt-plan", PROMPT, true, false);
    let ask = |bearer: &str, api_key: &str| {
        let request = standin.post(Wire::Responses, &body).bearer_auth(bearer);
        let request = request.header("chatgpt-account-id", "account-77");
        send(request.header("x-api-key", api_key))
    };
    for api_key in ["", "placeholder", &key] {
        assert_eq!(ask(&key, api_key).await.whole(false), "a", "{api_key}");
    }
    assert!(provider.seen("gpt-plan").is_empty());
    assert_eq!(ask(LOGIN, &key).await.whole(false), "gpt-plan@chatgpt");
}
