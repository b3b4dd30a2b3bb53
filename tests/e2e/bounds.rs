//! Nothing that a client or a provider does makes memory grow without a bound.
#![cfg(target_os = "linux")]

use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

const MIB: u64 = 1024;

/// These replies repeat themselves, and the bound under test is not the one on loops.
fn endless_allowed() -> String {
    TWO_MODELS.replace("[models.a]", "stop_loops = false\n[models.a]")
}

fn chunk(delta: Value) -> String {
    format!(
        "data: {}\n\n",
        json!({ "id": "x", "choices": [{ "delta": delta }] })
    )
}

#[tokio::test]
async fn an_endless_event_call_or_body_gives_way_to_the_fallback() {
    let filler = "x".repeat(1 << 16);
    let call = |function| chunk(json!({ "tool_calls": [{ "index": 0, "function": function }] }));
    for act in [
        Act::Endless("data: ".into(), filler.clone()),
        Act::Endless("{\"id\":\"".into(), filler.clone()),
        Act::Endless(
            call(json!({ "name": "f" })),
            call(json!({ "arguments": filler })),
        ),
        Act::Endless(String::new(), chunk(json!({ "annotations": [filler] }))),
    ] {
        let (provider, standin) = start(&(endless_allowed() + "[retry]\nmax_attempts = 2")).await;
        provider.script("a", [act]);
        assert_eq!(
            standin.ask(Wire::OpenAi, true, false).await.whole(false),
            "b"
        );
        standin.logged("over the size limit", 1).await;
        assert!(standin.memory("VmHWM") < 128 * MIB);
    }
}

#[tokio::test]
async fn a_slow_reader_slows_the_provider_down() {
    let (provider, standin) = start(&endless_allowed()).await;
    provider.script(
        "a",
        [Act::Endless(
            String::new(),
            chunk(json!({ "reasoning_content": "x".repeat(1 << 14) })),
        )],
    );
    let body = Wire::OpenAi
        .request("default", PROMPT, true, false)
        .to_string();
    let request = format!(
        "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let sip = async |_| {
        let mut stream = standin.connect().await;
        stream.write_all(request.as_bytes()).await.unwrap();
        stream.read_exact(&mut [0; 1024]).await.unwrap();
        stream
    };
    let before = standin.memory("VmRSS");
    let _readers = join_all((0..10).map(sip)).await;
    // Each of these takes several turns of the one thread, in which an unbounded relay would read on.
    for _ in 0..300 {
        standin.get("/health").await;
    }
    provider.until_open(10).await;
    assert!(standin.memory("VmHWM") < before + 64 * MIB);
}

#[tokio::test]
async fn many_large_requests_take_turns() {
    let (_provider, standin) =
        start(&TWO_MODELS.replace("[models.a]", "[models.a]\ndrop_fields = ['padding']")).await;
    let body = bytes::Bytes::from(format!(
        r#"{{"messages":[{{}}],"padding":0{}}}"#,
        " ".repeat(30 << 20)
    ));
    let post = |_| {
        send(
            standin
                .request(reqwest::Method::POST, Wire::OpenAi.path())
                .body(body.clone()),
        )
    };
    assert!(
        join_all((0..14).map(post))
            .await
            .iter()
            .all(|reply| reply.whole(false) == "a")
    );
    assert!(standin.memory("VmHWM") < 320 * MIB);
}

#[tokio::test]
async fn a_long_history_is_translated_and_hashed_in_a_few_times_its_size() {
    const SIZE_MIB: u64 = 8;
    for (wire, history) in [
        (Wire::OpenAi, "messages"),
        (Wire::Anthropic, "messages"),
        (Wire::Responses, "input"),
    ] {
        let foreign = if wire == Wire::OpenAi {
            "anthropic"
        } else {
            "openai"
        };
        let tables = format!("cache = 'exact'\n[models.a]\nprotocol = '{foreign}'");
        let (provider, standin) = start(&TWO_MODELS.replace("[models.a]", &tables)).await;
        provider.script("a", [Act::error(400, "content_filter", "No.")]);
        standin.ask(wire, false, false).await;
        let before = standin.memory("VmHWM");
        let turn = r#"{"role":"user","content":"Go on."},{"role":"assistant","content":"So."},"#;
        let turns = turn.repeat((SIZE_MIB << 20) as usize / turn.len());
        let body = format!(
            r#"{{"max_tokens":9,"{history}":[{turns}{{"role":"user","content":"End."}}]}}"#
        );
        send(standin.request(Method::POST, wire.path()).body(body)).await;
        assert!(provider.seen("a")[1].raw.len() as u64 >= SIZE_MIB << 20);
        assert!(
            standin.memory("VmHWM") < before + 8 * SIZE_MIB * MIB,
            "{wire:?}"
        );
    }
}

/// A daemon that the shell starts after `ulimit` with these arguments.
async fn under_a_limit(limit: &str, config: &str) -> (Provider, Standin) {
    let provider = Provider::start().await.unwrap();
    let home = Home::new(config, &provider);
    let script = format!("ulimit {limit} && exec \"$0\"");
    let command = home.program("/bin/sh", &["-c", &script, env!("CARGO_BIN_EXE_standin")]);
    (provider, Standin::spawn(home, command).await)
}

#[tokio::test]
async fn a_low_soft_limit_on_files_is_raised() {
    let (provider, standin) = under_a_limit("-Sn 40", TWO_MODELS).await;
    let (act, gate) = held();
    provider.script("a", [act]);
    let open_the_gate = async {
        provider.until_open(50).await;
        gate.close();
    };
    let asks = join_all((0..50).map(|_| standin.ask(Wire::OpenAi, true, false)));
    let (replies, ()) = tokio::join!(asks, open_the_gate);
    assert!(replies.iter().all(|reply| reply.whole(false) == "a"));
}

#[tokio::test]
async fn a_lack_of_files_is_our_own_trouble_and_passes() {
    let (_provider, standin) = under_a_limit("-n 40", TWO_MODELS).await;
    // A ledger that is still starting would free a file later on. So wait for a first record, of a
    // request that no provider is asked for. The client keeps its connection for the requests below.
    let unfit = json!({ "model": "default", "input": "Go on.", "previous_response_id": "resp_1" });
    send(standin.post(Wire::Responses, &unfit)).await;
    standin.totals(1).await;
    let crowd = join_all((0..60).map(|_| standin.connect())).await;
    standin.logged("cannot accept", 1).await;
    for _ in 0..10 {
        assert_eq!(
            send(standin.chat()).await.refusal(),
            (503, "too_many_open_files")
        );
    }
    let health = standin.get("/health").await.json();
    assert!(health["problems"]["files"].is_string());
    assert_eq!(health["models"]["a"]["failures"], 0);
    drop(crowd);
    let reply =
        eventually(async || Some(send(standin.chat()).await).filter(|reply| reply.status != 503))
            .await;
    assert_eq!(reply.whole(false), "a");
}
