//! A session on a fallback that is smaller, blind or stricter, and the drill that rehearses it.

use crate::support::*;

const SMALL_B: &str = "context_window = 16000\n[retry]\nmax_wait = '0s'";

/// A Messages session of about 2,000 tokens a round.
fn session(rounds: usize, stream: bool) -> Value {
    let mut body = Wire::Anthropic.request("default", PROMPT, stream, true);
    let messages = body["messages"].as_array_mut().unwrap();
    for n in 0..rounds {
        let call =
            json!({ "type": "tool_use", "id": format!("c{n}"), "name": "write_file", "input": {} });
        let result = json!({ "type": "tool_result", "tool_use_id": format!("c{n}"), "content": format!("<{n}>{}", "line".repeat(2000)) });
        messages.extend([
            json!({ "role": "assistant", "content": [call] }),
            json!({ "role": "user", "content": [result] }),
        ]);
    }
    body
}

#[tokio::test]
async fn a_smaller_fallback_gets_a_shorter_conversation_and_the_agent_its_whole_count() {
    for (protocol, stream) in [("openai", true), ("anthropic", true), ("anthropic", false)] {
        let (provider, standin) = two_models(&format!("protocol = '{protocol}'\n{SMALL_B}")).await;
        provider.script("a", [Act::down()]);
        let reply = send(standin.post(Wire::Anthropic, &session(30, stream))).await;
        assert_eq!(reply.whole(true), "b");
        let sent = provider.seen("b").pop().unwrap().body().to_string();
        assert!(
            sent.len() < 64_000
                && sent.contains(PROMPT)
                && sent.contains("<29>")
                && !sent.contains("<0>")
        );
        let (_, told) = reply.body.rsplit_once("\"input_tokens\":").unwrap();
        assert!(
            told.split([',', '}'])
                .next()
                .unwrap()
                .parse::<u64>()
                .unwrap()
                > 45_000,
            "{told}"
        );
        assert!(
            standin
                .get("/why")
                .await
                .body
                .contains("old tool results to fit 16k")
        );
        assert!(standin.totals(1).await["input_tokens"].as_u64() < Some(16_000));
    }
}

#[tokio::test]
async fn nothing_is_shortened_for_a_healthy_first_choice_or_on_a_route_that_forbids_it() {
    let (provider, standin) = two_models(SMALL_B).await;
    provider.script(
        "a",
        [Act::error(400, "context_length_exceeded", "Too long.")],
    );
    assert_eq!(
        send(standin.post(Wire::Anthropic, &session(30, false)))
            .await
            .status,
        400
    );
    assert!(provider.seen("b").is_empty());

    let (provider, standin) =
        start(&(TWO_MODELS.replace("models = [", "shorten = false\nmodels = [") + SMALL_B)).await;
    provider.script("a", [Act::down()]);
    assert_eq!(
        send(standin.post(Wire::Anthropic, &session(30, false)))
            .await
            .status,
        502
    );
    assert!(provider.seen("b").is_empty());
}

#[tokio::test]
async fn a_refusal_in_unknown_words_is_answered_in_plain_form_and_then_with_fewer_settings() {
    let (provider, standin) = two_models("").await;
    provider.script("a", [Act::down()]);
    provider.behave("b", |seen| {
        if seen.body()["stop"].is_null() {
            Act::Answer
        } else {
            Act::error(400, "no", "Nein.")
        }
    });
    let mut body = Wire::OpenAi.request("default", PROMPT, true, false);
    body["stop"] = json!([&Answer::default().text[20..30]]);
    body["seed"] = json!(1);
    let reply = send(standin.post(Wire::OpenAi, &body)).await;
    assert_eq!(reply.reading.text, Answer::default().text[..20]);
    let sent: Vec<_> = provider
        .seen("b")
        .iter()
        .map(|seen| ["seed", "stop"].map(|key| seen.body().get(key).is_some()))
        .collect();
    assert_eq!(sent, [[true, true], [false, true], [false, false]]);
}

/// Runs a drill while an agent sends one request after another.
async fn drill_beside(standin: &Standin, one_request: impl AsyncFn()) -> Ran {
    let agent = async {
        loop {
            one_request().await;
        }
    };
    tokio::select! {
        ran = standin.home.run(&["drill", "--yes", "--json"]) => ran,
        never = agent => never,
    }
}

#[tokio::test]
async fn a_drill_tries_each_fallback_on_an_agents_request_and_leaves_health_alone() {
    let more = "context_window = 16000\n[models.c]\nprovider = 'sim'\n[models.d]\nprovider = 'sim'";
    let (provider, standin) =
        start(&(TWO_MODELS.replace(r#""b"]"#, r#""b", "c", "d"]"#) + more)).await;
    provider.script("d", [Act::error(401, "invalid_api_key", "Who are you?")]);
    standin.home.run(&["drill"]).await.expect(2, &["--yes"]);
    let agent = async || {
        assert_eq!(
            send(standin.post(Wire::Anthropic, &session(30, true)))
                .await
                .whole(true),
            "a"
        );
    };
    let ran = drill_beside(&standin, agent).await;
    let trials = ran.expect(1, &["will cost about $", "Who are you?"]).json();
    let results: Vec<_> = trials
        .as_array()
        .unwrap()
        .iter()
        .map(|trial| format!("{} {}", trial["model"], trial["result"]))
        .collect();
    assert_eq!(
        results,
        [r#""c" "ready""#, r#""d" "failed""#, r#""b" "shortened""#]
    );
    assert!(provider.seen("c").pop().unwrap().body()["max_tokens"].as_u64() <= Some(256));
    assert_eq!(standin.get("/health").await.json()["status"], "healthy");
}

#[tokio::test]
async fn a_forced_call_that_became_words_is_checked() {
    let (provider, standin) = two_models("[retry]\nmax_wait = '0s'").await;
    provider.script("a", [Act::down()]);
    provider.behave("b", |seen| {
        if seen.body()["tool_choice"].is_null() {
            Act::Answer
        } else {
            Act::error(400, "no", "Nein.")
        }
    });
    for (forced, status) in [("write_file", 200), ("another_tool", 502)] {
        let mut body = Wire::OpenAi.request("default", forced, false, true);
        body["tool_choice"] = json!({ "type": "function", "function": { "name": forced } });
        assert_eq!(send(standin.post(Wire::OpenAi, &body)).await.status, status);
    }
}

#[tokio::test]
async fn a_drill_follows_the_headers_that_route_an_agents_request() {
    let more = "[models.c]\nprovider = 'sim'\n[models.d]\nprovider = 'sim'\n\
        [routes.gold]\nmodels = ['a', 'c']\n\
        [routes.auto]\nrules = [{ header = { X-Tier = 'gold' }, route = 'gold' }]\notherwise = 'default'";
    let (_provider, standin) = two_models(more).await;
    let mut body = session(1, true);
    body["model"] = "auto".into();
    for (name, value, fallback) in [("x-tier", "gold", "c"), ("x-fallback-model", "d", "d")] {
        let agent = async || {
            send(standin.post(Wire::Anthropic, &body).header(name, value)).await;
        };
        let ran = drill_beside(&standin, agent).await;
        assert_eq!(ran.expect(0, &[]).json()[0]["model"], fallback);
    }
}

#[tokio::test]
async fn a_drill_takes_the_arm_of_a_split_that_the_conversation_is_on() {
    let more = "[models.c]\nprovider = 'sim'\n[models.d]\nprovider = 'sim'\n\
        [routes.other]\nmodels = ['c', 'd']\n[routes.trial]\nsplit = { default = 50, other = 50 }";
    let (_provider, standin) = two_models(more).await;
    let mut body = session(1, true);
    body["model"] = "trial".into();
    for number in 0..8 {
        let ask = || {
            let request = standin.post(Wire::Anthropic, &body);
            send(
                request
                    .header("x-session-id", number)
                    .header("x-client-source", "cline"),
            )
        };
        let fallback = if ask().await.whole(true) == "a" {
            "b"
        } else {
            "d"
        };
        let agent = async || {
            ask().await;
        };
        let ran = drill_beside(&standin, agent).await;
        assert_eq!(ran.expect(0, &[]).json()[0]["model"], fallback, "{number}");
    }
}
