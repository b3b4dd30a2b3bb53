use std::io::Write;

use reqwest::Method;

use crate::support::*;

#[tokio::test]
async fn bad_input_is_told_what_is_wrong_and_costs_nothing() {
    let (provider, standin) = two_models("").await;
    let deep = format!(
        r#"{{"messages":[{{"a":{}{}}}]}}"#,
        "[".repeat(200),
        "]".repeat(200)
    );
    for (body, says) in [
        (&b"{\"messages\": ["[..], "EOF while parsing"),
        (b"", "EOF while parsing"),
        (b"[]", "does not begin with {"),
        (b"{\"messages\":[{\"content\":\"\xff\"}]}", "not UTF-8"),
        (b"{\"messages\":[{\"content\":\"\\q\"}]}", "invalid escape"),
        (b"{}", "a list of"),
        (b"{\"messages\":[],\"input\":[]}", "at least one"),
        (
            b"{\"messages\":[{}],\"input\":\"a\",\"stream\":\"yes\"}",
            "`stream` must be true or false",
        ),
        (deep.as_bytes(), "deeper than 100"),
    ] {
        for wire in Wire::ALL {
            let reply = send(
                standin
                    .request(Method::POST, wire.path())
                    .body(body.to_vec()),
            )
            .await;
            assert!(
                reply.status == 400 && reply.body.contains(says),
                "{reply:?}"
            );
            assert_eq!(reply.json()["type"] == "error", wire == Wire::Anthropic);
        }
    }
    assert_eq!(
        standin.get("/v1/nothing").await.refusal(),
        (404, "not_found")
    );
    let wrong_method = standin.get("/v1/chat/completions").await;
    assert_eq!(wrong_method.refusal(), (405, "method_not_allowed"));
    assert_eq!(wrong_method.header("allow"), "POST");
    assert!(wrong_method.body.contains("the Allow header names"));
    assert!(provider.seen("a").is_empty());
}

#[tokio::test]
async fn a_base_url_may_end_in_v1_never_once_or_twice() {
    let (_provider, standin) = two_models("").await;
    for (base, status) in [("", 200), ("/v1", 200), ("/v1/v1", 200), ("/v2", 404)] {
        assert_eq!(standin.get(&format!("{base}/models")).await.status, status);
        for wire in Wire::ALL {
            let path = wire.path().replace("/v1", base);
            let body = wire.request("default", PROMPT, false, false).to_string();
            let reply = send(standin.request(Method::POST, &path).body(body)).await;
            assert_eq!(reply.status, status, "{path}");
        }
    }
}

#[tokio::test]
async fn bodies_may_be_packed_but_not_over_the_limit() {
    let (_provider, standin) = two_models("").await;
    let gzip = |bytes: &[u8]| {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packer.write_all(bytes).unwrap();
        packer.finish().unwrap()
    };
    let post = |coding, bytes| {
        send(
            standin
                .request(Method::POST, Wire::OpenAi.path())
                .header("content-encoding", coding)
                .body(bytes),
        )
    };
    let body = Wire::OpenAi
        .request("default", PROMPT, false, false)
        .to_string();
    post("gzip", gzip(body.as_bytes())).await.whole(false);
    post(
        "zstd",
        ruzstd::encoding::compress_to_vec(
            body.as_bytes(),
            ruzstd::encoding::CompressionLevel::Fastest,
        ),
    )
    .await
    .whole(false);
    assert_eq!(post("gzip", body.clone().into()).await.status, 400);
    assert_eq!(post("br", body.into()).await.status, 415);
    assert_eq!(
        post("gzip", gzip(&[b' '; 1 << 20]).repeat(65))
            .await
            .refusal(),
        (413, "request_too_large")
    );
    let announced = standin
        .raw("POST /v1/messages HTTP/1.1\r\nhost: localhost\r\ncontent-length: 67108865\r\n\r\n")
        .await;
    assert!(announced.starts_with("HTTP/1.1 413"), "{announced}");
    let size = 65 << 20;
    let head =
        format!("POST /v1/messages HTTP/1.1\r\nhost: localhost\r\ncontent-length: {size}\r\n\r\n");
    assert!(
        standin
            .raw(&(head + &" ".repeat(size)))
            .await
            .starts_with("HTTP/1.1 413"),
        "sent in full before reading"
    );
}

#[tokio::test]
async fn a_web_page_is_refused_unless_it_is_listed() {
    let (provider, standin) = start(&format!(
        "allowed_origins = ['https://app.example']\n{TWO_MODELS}"
    ))
    .await;
    assert_eq!(
        send(standin.chat().header("origin", "https://other.example"))
            .await
            .refusal(),
        (403, "origin_not_allowed")
    );
    assert_eq!(
        send(standin.chat().header("host", "other.example:8000"))
            .await
            .refusal(),
        (403, "host_not_allowed")
    );
    assert!(provider.seen("a").is_empty());
    for (request, status) in [
        (standin.request(Method::OPTIONS, Wire::OpenAi.path()), 204),
        (standin.chat(), 200),
    ] {
        let reply = send(request.header("origin", "https://app.example")).await;
        assert_eq!(
            (reply.status, reply.header("access-control-allow-origin")),
            (status, "https://app.example")
        );
    }
    assert!(!provider.seen("a")[0].headers.contains_key("origin"));
}

/// The key, and the config entry that `standin key new` gives for it.
pub async fn new_key(arguments: &[&str]) -> (String, String) {
    let printed = Home::empty()
        .run(&[&["key", "new"], arguments].concat())
        .await
        .out;
    let key = printed
        .split_whitespace()
        .find(|word| word.starts_with("sk-"))
        .unwrap();
    (
        key.to_owned(),
        printed[printed.find("[clients.").unwrap()..].to_owned(),
    )
}

#[tokio::test]
async fn every_route_with_every_kind_of_key() {
    let (client, client_entry) = new_key(&["dev"]).await;
    let (admin, admin_entry) = new_key(&["ops", "--admin"]).await;
    let provider = Provider::start().await.unwrap();
    let home = Home::new(
        &format!("{TWO_MODELS}{client_entry}{admin_entry}"),
        &provider,
    );
    home.add_variable("STANDIN_API_KEY", "the-shared-key");
    let standin = Standin::start(home).await;
    let api = [401, 401, 200, 200, 200];
    let admins = [401, 401, 403, 200, 200];
    for (method, path, expected) in [
        (Method::POST, "/v1/chat/completions", api),
        (Method::POST, "/chat/completions", api),
        (Method::POST, "/v1/messages", api),
        (Method::POST, "/v1/messages/count_tokens", api),
        (Method::POST, "/v1/embeddings", api),
        (Method::GET, "/v1/models", api),
        (Method::GET, "/v1/models/a", api),
        (Method::GET, "/", admins),
        (Method::GET, "/dashboard", admins),
        (Method::GET, "/metrics", admins),
        (Method::GET, "/usage", admins),
        (Method::GET, "/health", [200, 401, 200, 200, 200]),
        (Method::HEAD, "/", [200; 5]),
    ] {
        let keys = [
            None,
            Some("wrong"),
            Some(&client),
            Some(&admin),
            Some("the-shared-key"),
        ];
        for (n, (key, status)) in keys.into_iter().zip(expected).enumerate() {
            let request = || {
                standin
                    .request(method.clone(), path)
                    .body(r#"{"model":"a","messages":[{"role":"user","content":"x"}],"input":"x"}"#)
            };
            let spellings = key.map_or(vec![request()], |key| {
                vec![
                    request().bearer_auth(key),
                    request().bearer_auth("unused").header("x-api-key", key),
                    request().basic_auth("", Some(key)),
                ]
            });
            for request in spellings {
                let reply = send(request).await;
                assert_eq!(reply.status, status, "{path} with {key:?}");
                assert!(!reply.header("x-request-id").is_empty());
                assert!(
                    path != "/health" || reply.body.contains("models") == (n > 2),
                    "{reply:?}"
                );
            }
        }
    }
    assert!(
        standin
            .get("/dashboard")
            .await
            .header("www-authenticate")
            .starts_with("Basic")
    );
}

#[cfg(unix)]
#[tokio::test]
async fn a_key_has_its_own_routes_limits_and_budget_until_it_is_removed() {
    let (paced, paced_entry) = new_key(&["paced"]).await;
    let (poor, poor_entry) = new_key(&["poor"]).await;
    let rest = format!(
        "{TWO_MODELS}[routes.cheap]\nmodels = ['b']\n[retry]\nmax_wait = '0s'\n{poor_entry}budget = {{ daily_limit_usd = 0.01 }}\n"
    );
    let (provider, standin) = start(&format!(
        "{rest}{paced_entry}routes = ['cheap']\nlimits = {{ requests_per_minute = 1 }}"
    ))
    .await;
    let ask = |model| {
        standin
            .post(
                Wire::OpenAi,
                &Wire::OpenAi.request(model, PROMPT, false, false),
            )
            .bearer_auth(&paced)
    };
    for request in [
        ask("a"),
        ask("default"),
        ask("cheap").header("x-fallback-model", "a"),
    ] {
        assert_eq!(send(request).await.refusal(), (403, "model_not_permitted"));
    }
    let listed = send(
        standin
            .request(Method::GET, "/v1/models")
            .bearer_auth(&paced),
    )
    .await
    .json();
    assert_eq!(
        listed["data"]
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| &entry["id"])
            .collect::<Vec<_>>(),
        ["cheap", "b"]
    );
    assert_eq!(
        send(ask("anything").header("x-client-source", "poor"))
            .await
            .whole(false),
        "b"
    );
    assert_eq!(
        (send(ask("cheap")).await.status, provider.seen("a").len()),
        (429, 0)
    );

    assert_eq!(
        send(standin.chat().bearer_auth(&poor)).await.whole(false),
        "a"
    );
    assert_eq!(
        send(standin.chat().bearer_auth(&poor)).await.refusal(),
        (402, "budget_exceeded")
    );

    standin.home.configure(&rest);
    standin.logged("reloaded the settings", 1).await;
    assert_eq!(send(ask("cheap")).await.status, 401);
    standin.home.configure(TWO_MODELS);
    standin.logged("reloaded the settings", 2).await;
    for request in [standin.chat().bearer_auth(&poor), standin.chat()] {
        assert_eq!(
            send(request).await.status,
            401,
            "removing the last key lets nobody in"
        );
    }
    let rows = standin
        .stop()
        .await
        .run(&["usage", "--by", "client", "--json"])
        .await
        .json()["rows"]
        .take();
    assert_eq!(
        json!([
            rows[0]["name"],
            rows[0]["requests"],
            rows[1]["name"],
            rows[1]["requests"]
        ]),
        json!(["paced", 5, "poor", 2])
    );
}

#[cfg(unix)]
#[tokio::test]
async fn a_client_is_held_to_the_tokens_that_it_used_and_to_nobody_elses() {
    let (key, entry) = new_key(&["dev"]).await;
    let (admin, admin_entry) = new_key(&["ops", "--admin"]).await;
    let limits = "limits = { input_tokens_per_minute = 3000 }\n[retry]\nmax_wait = '0s'";
    let (_provider, standin) = start(&format!("{TWO_MODELS}{admin_entry}{entry}{limits}")).await;
    standin
        .home
        .add_variable("STANDIN_API_KEY", "the-shared-key");
    standin.logged("reloaded the settings", 1).await;
    send(
        standin
            .chat()
            .bearer_auth("the-shared-key")
            .header("x-client-source", "dev"),
    )
    .await
    .whole(false);
    send(standin.chat().bearer_auth(&admin)).await.whole(false);
    for status in [200, 200, 429] {
        assert_eq!(send(standin.chat().bearer_auth(&key)).await.status, status);
    }
    let home = standin.stop().await;
    home.run(&["usage", "--by", "client", "--csv"])
        .await
        .expect(0, &["\"dev\",3,", "\"dev (label)\",1,"]);
}

#[tokio::test]
async fn a_refusal_that_leaves_the_body_unread_says_that_the_connection_ends() {
    let (_provider, standin) = two_models("").await;
    let nowhere = standin.request(Method::POST, "/v1/nothing").body("{}");
    let from_a_page = standin.chat().header("origin", "https://page.example");
    for (request, expected) in [
        (nowhere, (404, "close")),
        (from_a_page, (403, "close")),
        (standin.chat(), (200, "")),
    ] {
        let reply = send(request).await;
        assert_eq!((reply.status, reply.header("connection")), expected);
    }
}
