use crate::support::*;

fn cached(mode: &str, more: &str) -> String {
    TWO_MODELS.replace("[models.a]", &format!("cache = '{mode}'\n[models.a]")) + more
}

#[tokio::test]
async fn an_answer_cut_after_provisional_stops_is_rescued_and_not_stored() {
    let (provider, standin) = start(&cached("exact", "")).await;
    let cut = Act::Odd(Quirk::StopOnEveryChunk, Some((0.5, Break::Reset)));
    provider.script("a", [cut, Act::Answer]);
    for expected in ["miss", "miss", "hit"] {
        let reply = standin.ask(Wire::OpenAi, true, false).await;
        reply.whole(false);
        assert_eq!(reply.header("x-cache"), expected);
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_hit_is_free_in_either_form_and_outlives_a_restart() {
    let (provider, standin) = start(&cached("exact", "")).await;
    for (wire, first_streams) in [(Wire::OpenAi, true), (Wire::Anthropic, false)] {
        for (stream, expected) in [(first_streams, "miss"), (true, "hit"), (false, "hit")] {
            let reply = standin.ask(wire, stream, true).await;
            assert_eq!(
                (reply.whole(true), reply.header("x-cache")),
                ("a", expected)
            );
        }
    }
    let total = standin.totals(6).await;
    assert_eq!(
        json!([
            total["cache_hits"],
            total["cost_usd"],
            provider.seen("a").len()
        ]),
        json!([4, 0.0712, 2])
    );

    let standin = Standin::start(standin.stop().await).await;
    assert_eq!(
        standin
            .ask(Wire::OpenAi, true, true)
            .await
            .header("x-cache"),
        "hit"
    );
    standin
        .home
        .run(&["cache", "clear"])
        .await
        .expect(0, &["removed: 2"]);
    assert_eq!(
        standin
            .ask(Wire::OpenAi, true, true)
            .await
            .header("x-cache"),
        "miss"
    );
}

#[tokio::test]
async fn only_a_whole_first_choice_answer_for_the_same_key_is_reused() {
    let (provider, standin) = start(&cached("exact", "[retry]\nmax_attempts = 2")).await;
    let cut_short = Wire::OpenAi
        .whole(
            "x",
            &Answer {
                text: "Half".into(),
                calls: Vec::new(),
            },
        )
        .to_string()
        .replace("stop", "length");
    provider.script("a", [Act::down(), reply(200, cut_short), Act::Answer]);
    let with = |name, value| standin.chat().header(name, value);
    for (request, expected) in [
        (standin.chat(), "miss"),
        (standin.chat(), "miss"),
        (with("cache-control", "no-store"), ""),
        (standin.chat(), "miss"),
        (standin.chat(), "hit"),
        (with("cache-control", "max-age=0, No-Cache"), "miss"),
        (with("authorization", "Bearer someone-else"), "miss"),
    ] {
        assert_eq!(send(request).await.header("x-cache"), expected);
    }
}

#[tokio::test]
async fn similarity_only_shortlists() {
    let models = "[models.vectors]\nprovider = 'sim'\n[models.judge]\nprovider = 'sim'\n[cache]\nembeddings_model = 'vectors'\n";
    let (provider, standin) = start(&cached("semantic", models)).await;
    let ask = async |question, with_tool| {
        send(standin.post(
            Wire::OpenAi,
            &Wire::OpenAi.request("default", question, false, with_tool),
        ))
        .await
        .header("x-cache")
        .to_owned()
    };
    for (question, with_tool, expected) in [
        ("Convert miles to km", false, "miss"),
        ("Please  convert miles to km.", false, "hit"),
        ("Convert km to miles", false, "miss"),
        ("Convert miles to km", true, "miss"),
        ("Please convert miles to km", true, "miss"),
    ] {
        assert_eq!(ask(question, with_tool).await, expected, "{question}");
    }
    standin.home.configure(&cached(
        "semantic",
        &format!("{models}judge_model = 'judge'"),
    ));
    standin.logged("reloaded", 1).await;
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
    for (verdict, question, expected) in [
        (says("Yes."), "Convert miles into km", "hit"),
        (says("No"), "Convert miles into km", "miss"),
        (says("Yes and no"), "Convert some miles to km", "miss"),
        (Act::down(), "Convert my miles to km", "miss"),
    ] {
        provider.script("judge", [verdict]);
        assert_eq!(ask(question, false).await, expected, "{question}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn an_answer_is_not_reused_once_the_model_is_denied_a_tool() {
    let (_provider, standin) = start(&cached("exact", "")).await;
    standin.ask(Wire::OpenAi, false, true).await.whole(true);
    let home = standin.stop().await;
    home.configure(
        &cached("exact", "").replace("[models.a]", "[models.a]\ndrop_tools = ['write_file']"),
    );
    let standin = Standin::start(home).await;
    let reply = standin.ask(Wire::OpenAi, false, true).await;
    assert_eq!(reply.header("x-cache"), "miss");
}

#[tokio::test]
async fn requests_that_differ_only_in_a_long_numbers_last_digit_do_not_share_an_answer() {
    let (_provider, standin) = start(&cached("exact", "")).await;
    let body = Wire::OpenAi.request("default", PROMPT, false, false);
    for (last_digit, expected) in [(1, "miss"), (2, "miss"), (1, "hit")] {
        let seed = format!(r#"{{"seed":12345678901234567890123{last_digit},"#);
        let body = body.to_string().replacen('{', &seed, 1);
        let reply = send(standin.chat().body(body)).await;
        assert_eq!(reply.header("x-cache"), expected);
    }
}
