use crate::support::*;

const NEVER_RESTS: &str =
    "[health]\nconsecutive = 999\nfailure_rate = 1\n[timeouts]\nstall = '1s'\n";

#[tokio::test]
async fn every_break_is_rescued_between_any_two_protocols() {
    let run = async |how, fallback_protocol| {
        let (provider, standin) =
            two_models(&format!("protocol = '{fallback_protocol}'\n{NEVER_RESTS}")).await;
        for (wire, share) in [
            (Wire::OpenAi, 0.2),
            (Wire::Anthropic, 0.2),
            (Wire::OpenAi, 0.7),
            (Wire::Anthropic, 0.7),
        ] {
            provider.script("a", [Act::BreakAt(share, how), Act::down()]);
            standin.ask(wire, true, true).await.whole(true);
        }
        assert_eq!(
            standin
                .logged("rescued", 4)
                .await
                .matches("b: continued by echo")
                .count(),
            4
        );
    };
    let runs = Break::ALL
        .into_iter()
        .flat_map(|how| ["openai", "anthropic"].map(|protocol| run(how, protocol)));
    futures::future::join_all(runs).await;
}

#[tokio::test]
async fn several_breaks_make_one_answer_and_the_cap_comes_down() {
    let (provider, standin) = two_models("").await;
    let cut = Act::BreakAt(0.4, Break::Reset);
    provider.script("a", [cut.clone()]);
    provider.script("b", [cut, Act::Answer]);
    standin.ask(Wire::OpenAi, true, false).await.whole(false);
    let last = provider.seen("b").pop().unwrap().body();
    assert!(last["max_tokens"].as_u64().unwrap() < 4000);
    assert_eq!(last["messages"].as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn a_prefill_is_preferred_and_an_echo_follows_if_it_is_refused() {
    let (provider, standin) = two_models(&format!("prefill = true\n{NEVER_RESTS}")).await;
    for (acts, method) in [
        (vec![Act::Answer], "prefill"),
        (
            vec![Act::error(400, "x", "No prefill here"), Act::Answer],
            "echo",
        ),
    ] {
        // In prose. A word of 16 characters or more, as in code, is proof enough to count as an echo.
        provider.script("a", [Act::BreakAt(0.3, Break::Reset), Act::down()]);
        provider.script("b", acts);
        standin.ask(Wire::OpenAi, true, false).await.whole(false);
        standin.logged(&format!("continued by {method}"), 1).await;
    }
}

#[tokio::test]
async fn a_stream_with_event_ids_is_resumed() {
    let (provider, standin) = two_models("").await;
    let (events, end) = Wire::OpenAi.stream("same", &Answer::default(), 8);
    let numbered: Vec<_> = events
        .iter()
        .chain(&end)
        .enumerate()
        .map(|(id, event)| format!("id: {id}\n{event}"))
        .collect();
    provider.behave("a", move |seen| match seen.headers.get("last-event-id") {
        None => reply(200, numbered[..40].concat()),
        Some(id) => reply(
            200,
            numbered[id.to_str().unwrap().parse::<usize>().unwrap() + 1..].concat(),
        ),
    });
    assert_eq!(standin.ask(Wire::OpenAi, true, true).await.whole(true), "a");
    standin.logged("continued by resume", 1).await;
}

#[tokio::test]
async fn what_cannot_be_rescued_ends_in_an_error_event_with_no_call() {
    let (provider, standin) = two_models(&format!("{NEVER_RESTS}[retry]\nmax_attempts = 2")).await;
    for wire in Wire::ALL {
        provider.script("a", [Act::BreakAt(0.9, Break::BareDone)]);
        provider.script("b", [Act::down()]);
        let reply = standin.ask(wire, true, true).await;
        // Codex tries again only for this code.
        let code = if wire == Wire::Responses {
            "server_error"
        } else {
            "all_models_failed"
        };
        assert_eq!(reply.refusal(), (200, code));
        assert!(
            reply.reading.calls.is_empty()
                && reply.reading.finish.is_none()
                && reply.reading.faults.is_empty()
        );
    }
}

#[tokio::test]
async fn a_route_can_buffer_forbid_or_reword() {
    let routes = "[retry]\nmax_attempts = 2\n[routes]\nbuffered = { models = ['a', 'b'], buffer = true }\n\
                  off = { models = ['a', 'b'], continuation = false }\nstrict = { models = ['a', 'b'], unproven_seams = false }\n\
                  guessing = { models = ['a', 'b'], unproven_seams = true }\n\
                  worded = { models = ['a', 'b'], continuation_message = 'Weiter ab: {tail}' }";
    let (provider, standin) = two_models(&format!("{NEVER_RESTS}{routes}")).await;
    provider.script("a", [Act::BreakAt(0.25, Break::CleanEnd)]);
    let ask = |route| {
        standin.post(
            Wire::OpenAi,
            &Wire::OpenAi.request(route, PROMPT, true, false),
        )
    };
    let last_message = || {
        provider.seen("b").pop().unwrap().body()["messages"]
            .as_array()
            .unwrap()
            .last()
            .unwrap()["content"]
            .to_string()
    };

    assert_eq!(send(ask("off")).await.refusal(), (200, "all_models_failed"));
    assert!(provider.seen("b").is_empty());
    for request in [
        ask("buffered"),
        ask("default")
            .header("x-stream-buffer", "true")
            .header("x-retry-policy", "stream-resilient"),
    ] {
        assert_eq!(send(request).await.whole(false), "b");
        assert!(last_message().contains(PROMPT));
    }
    send(ask("worded")).await.whole(false);
    assert!(last_message().starts_with("\"Weiter ab: Here is"));

    let goes_straight_on = Wire::OpenAi.stream(
        "x",
        &Answer {
            text: "and so on.".into(),
            calls: Vec::new(),
        },
        8,
    );
    provider.script(
        "b",
        [reply(
            200,
            goes_straight_on.0.concat() + &goes_straight_on.1.concat(),
        )],
    );
    assert_eq!(
        send(ask("strict")).await.refusal(),
        (200, "all_models_failed")
    );
    let marked = send(ask("default")).await.reading.text;
    assert!(
        marked.ends_with("\n\n[standin: cut here; the rest is a new reply]\n\nand so on."),
        "{marked}"
    );
    standin.logged("after the mark", 1).await;
    assert!(
        !send(ask("guessing"))
            .await
            .reading
            .text
            .contains("[standin")
    );
    standin.logged("unproven seam", 1).await;
}
