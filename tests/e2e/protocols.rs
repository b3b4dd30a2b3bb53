use reqwest::Method;

use crate::support::*;

const ANTHROPIC_PRIMARY: &str = "[models.a]\nprotocol = 'anthropic'";

#[tokio::test]
async fn any_client_reads_any_reply_in_the_form_it_asked_for() {
    for theirs in Wire::ALL {
        let protocol = theirs.name();
        let (provider, standin) = start(&TWO_MODELS.replace(
            "[models.a]",
            &format!("[models.a]\nprotocol = '{protocol}'"),
        ))
        .await;
        let (events, end) = theirs.stream("x", &Answer::default(), 8);
        for body in [
            theirs.whole("x", &Answer::default()).to_string(),
            events.concat() + &end.concat(),
        ] {
            provider.script("a", [reply(200, body)]);
            for (wire, stream) in Wire::ALL
                .into_iter()
                .flat_map(|wire| [(wire, false), (wire, true)])
            {
                let reply = standin.ask(wire, stream, true).await;
                assert_eq!(
                    (reply.whole(true), reply.body.starts_with('{')),
                    ("a", !stream)
                );
                let counts = match wire {
                    Wire::OpenAi => [
                        "/prompt_tokens",
                        "/prompt_tokens_details/cached_tokens",
                        "/completion_tokens",
                    ],
                    Wire::Responses => [
                        "/input_tokens",
                        "/input_tokens_details/cached_tokens",
                        "/output_tokens",
                    ],
                    Wire::Anthropic => [
                        "/input_tokens",
                        "/cache_read_input_tokens",
                        "/output_tokens",
                    ],
                };
                let input = if wire == Wire::Anthropic { 1500 } else { 2000 };
                assert_eq!(
                    counts.map(|path| reply.reading.usage.pointer(path).unwrap().as_u64().unwrap()),
                    [input, 500, 800]
                );
            }
        }
    }
}

#[tokio::test]
async fn anthropics_own_headers_and_fields_pass_only_to_its_own_protocol() {
    let (provider, standin) = start(&TWO_MODELS.replace("[models.a]", ANTHROPIC_PRIMARY)).await;
    provider.script("a", [Act::error(529, "overloaded_error", "Overloaded")]);
    let mut body = Wire::Anthropic.request("a", PROMPT, false, false);
    body["system"] =
        json!([{ "type": "text", "text": "Be brief.", "cache_control": { "type": "ephemeral" } }]);
    body["brand_new"] = json!(1);
    let request = standin
        .request(Method::POST, "/v1/messages?beta=true")
        .body(body.to_string());
    assert_eq!(
        send(
            request
                .header("anthropic-beta", "b1")
                .header("anthropic-version", "2026-10-21")
        )
        .await
        .whole(false),
        "b"
    );

    let same = &provider.seen("a")[0];
    let other = &provider.seen("b")[0];
    assert_eq!(
        (same.body(), same.target.as_str()),
        (body, "/v1/messages?beta=true")
    );
    assert_eq!(
        ["anthropic-beta", "anthropic-version", "x-api-key"].map(|name| &same.headers[name]),
        ["b1", "2026-10-21", KEY]
    );
    assert!(
        !other.headers.contains_key("anthropic-beta")
            && other.body()["messages"][0]["content"] == "Be brief."
    );
    standin.logged("left out brand_new", 1).await;
}

#[tokio::test]
async fn a_model_that_cannot_be_told_the_request_is_passed_over() {
    let (provider, standin) = start(&TWO_MODELS.replace("[models.a]", ANTHROPIC_PRIMARY)).await;
    let mut body = Wire::OpenAi.request("default", PROMPT, false, false);
    body["logprobs"] = json!(true);
    assert_eq!(
        (
            send(standin.post(Wire::OpenAi, &body)).await.whole(false),
            provider.seen("a").len()
        ),
        ("b", 0)
    );
}

#[tokio::test]
async fn fixes_are_learned_for_one_model_and_remembered() {
    let (provider, standin) = two_models("").await;
    provider.behave("a", |seen| match seen.body() {
        body if body["max_tokens"].is_number() => Act::error(
            400,
            "unsupported_parameter",
            "Not max_tokens: use max_completion_tokens",
        ),
        body if body["max_completion_tokens"].as_u64() > Some(1000) => {
            Act::error(400, "x", "max_completion_tokens is at most 1000")
        }
        _ => Act::Answer,
    });
    for calls in [3, 4] {
        assert_eq!(
            (
                send(standin.chat()).await.whole(false),
                provider.seen("a").len()
            ),
            ("a", calls)
        );
    }
    standin
        .logged(
            "capped output at 1000, sent max_tokens as max_completion_tokens",
            2,
        )
        .await;
    provider.script("a", [Act::down()]);
    assert_eq!(send(standin.chat()).await.whole(false), "b");
    assert_eq!(provider.seen("b")[0].body()["max_tokens"], 4000);
}

#[tokio::test]
async fn a_field_that_needs_a_beta_is_kept_for_those_who_ask_for_it() {
    let (provider, standin) = start(&TWO_MODELS.replace("[models.a]", ANTHROPIC_PRIMARY)).await;
    provider.script(
        "a",
        [
            Act::error(
                400,
                "x",
                "context_management: Extra inputs are not permitted",
            ),
            Act::Answer,
        ],
    );
    let mut body = Wire::Anthropic.request("default", PROMPT, false, false);
    body["context_management"] = json!({});
    let ask = || standin.post(Wire::Anthropic, &body);
    for request in [ask(), ask(), ask().header("anthropic-beta", "context")] {
        assert_eq!(send(request).await.whole(false), "a");
    }
    let has_it: Vec<_> = provider
        .seen("a")
        .iter()
        .map(|seen| seen.body()["context_management"].is_object())
        .collect();
    assert_eq!(has_it, [true, false, false, true]);
}

#[tokio::test]
async fn a_gateways_overflow_gets_its_code_where_clients_look() {
    let (provider, standin) = two_models("").await;
    let metadata = json!({ "error_type": "context_length_exceeded" });
    let error = json!({ "error": { "code": 400, "message": "The maximum context length is 8.", "metadata": metadata } });
    for model in ["a", "b"] {
        provider.script(model, [reply(400, &error)]);
    }
    assert_eq!(
        send(standin.chat()).await.refusal(),
        (400, "context_length_exceeded")
    );
}

#[tokio::test]
async fn tokens_are_counted_by_the_provider_or_else_estimated() {
    let (provider, standin) = start(&TWO_MODELS.replace("[models.a]", ANTHROPIC_PRIMARY)).await;
    let count = async |model| {
        let body = Wire::Anthropic
            .request(model, PROMPT, false, false)
            .to_string();
        send(
            standin
                .request(Method::POST, "/v1/messages/count_tokens")
                .body(body),
        )
        .await
        .json()["input_tokens"]
            .as_u64()
            .unwrap()
    };
    assert_eq!([count("a").await, count("b").await], [2000, 17]);
    provider.script("a", [Act::error(404, "not_found_error", "no")]);
    assert_eq!(count("a").await, 17);
    assert_eq!(standin.get("/health").await.json()["status"], "healthy");
}

#[tokio::test]
async fn embeddings_fail_over_only_to_the_same_model() {
    let more = "[models.e1]\nprovider = 'sim'\nid = 'embed'\n[models.e2]\nprovider = 'sim'\nid = 'vendor/embed'\n\
                [routes.vectors]\nmodels = ['e1', 'a']\n[retry]\nmax_attempts = 2";
    let (provider, standin) = two_models(more).await;
    let embed = || {
        send(
            standin
                .request(Method::POST, "/v1/embeddings")
                .body(r#"{"model":"vectors","input":"abba"}"#),
        )
    };
    provider.script("embed", [Act::down()]);
    let reply = embed().await;
    assert_eq!(
        (
            reply.header("x-served-model"),
            &reply.json()["data"][0]["embedding"][1]
        ),
        ("e2", &json!(2))
    );
    provider.script(
        "vendor/embed",
        [crate::support::reply(200, json!({ "data": [] }))],
    );
    assert_eq!((embed().await.status, provider.seen("a").len()), (502, 0));

    provider.script(
        "vendor/embed",
        [crate::support::reply(
            200,
            json!({ "data": [{ "embedding": [1] }] }),
        )],
    );
    for (input, status) in [(json!(["one", "two"]), 502), (json!([17, 18]), 200)] {
        let body = json!({ "model": "vectors", "input": input }).to_string();
        assert_eq!(
            send(standin.request(Method::POST, "/v1/embeddings").body(body))
                .await
                .status,
            status
        );
    }

    provider.script("a", [Act::error(404, "not_found", "no")]);
    assert_eq!(
        send(
            standin
                .request(Method::POST, "/v1/embeddings")
                .body(r#"{"input":"x"}"#)
        )
        .await
        .status,
        404
    );
    assert_eq!(
        standin.get("/health").await.json()["models"]["a"]["state"],
        "healthy"
    );
}

#[tokio::test]
async fn a_websocket_is_sent_to_plain_http_and_a_compaction_passes_unread() {
    let (provider, standin) = two_models("protocol = 'responses'").await;
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let url = format!("{}/v1/responses", standin.url);
    let upgrade = client.get(&url).header("upgrade", "WebSocket").send();
    assert_eq!(upgrade.await.unwrap().status(), 426);

    let compacted = r#"{"output":[{"type":"compaction","encrypted_content":"x"}]}"#;
    provider.script("b", [reply(200, compacted)]);
    let request = client
        .post(url + "/compact")
        .header("content-type", "application/json");
    let response = request
        .body(r#"{"input":"A long story."}"#)
        .send()
        .await
        .unwrap();
    assert_eq!(response.text().await.unwrap(), compacted);
    assert!(provider.seen("a").is_empty());
}

#[tokio::test]
async fn a_compaction_that_no_model_offers_is_not_found() {
    let (provider, standin) = two_models("protocol = 'anthropic'").await;
    let request = standin.request(Method::POST, "/v1/responses/compact");
    let reply = send(request.body(r#"{"input":"A long story."}"#)).await;
    assert_eq!(reply.refusal(), (404, "all_models_failed"));
    assert!(provider.seen("a").is_empty() && provider.seen("b").is_empty());
}
