use std::sync::LazyLock;

use fastrand::Rng;
use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::{
    config::{Config, Model, Protocol, tests::three_models},
    relay::structure,
    sim::{Answer, Break, Reading, Wire},
    testing::{request, seeded},
    upstream::Decoder,
};

const MODELS: [&str; 4] = ["a", "claude", "prefills", "claude-prefills"];
static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    three_models(
        "[models.claude]\nprovider = 'p'\nprotocol = 'anthropic'\n[models.prefills]\nprovider = 'p'\nprefill = true\n\
         [models.claude-prefills]\nprovider = 'p'\nprotocol = 'anthropic'\nprefill = true\n\
         [providers.lax]\nbase_url = 'http://h'\ntrust_done = true\n[models.lax]\nprovider = 'lax'",
    )
});

fn wire(protocol: Protocol) -> Wire {
    if protocol == Protocol::OpenAi {
        Wire::OpenAi
    } else {
        Wire::Anthropic
    }
}

fn streamed(protocol: Protocol) -> Request {
    request(protocol, wire(protocol).request("m", "Go.", true, true))
}

/// One reply through the decoder and the gate, in reads of the given sizes.
fn reply(
    gate: &mut Gate,
    model: &Model,
    mut body: &[u8],
    mut read_size: impl FnMut() -> usize,
    out: &mut Vec<u8>,
) -> Result<(), Cause> {
    let (mut decoder, mut batch) = (
        Decoder::new(model.protocol, gate.request, false),
        Batch::default(),
    );
    let mut read_all = || {
        while !decoder.has_ended() {
            let read = body
                .split_off(..read_size().min(body.len()))
                .filter(|read| !read.is_empty());
            decoder
                .push(read.map(Bytes::copy_from_slice))
                .map_err(|_| Cause::Unreadable)?;
            while decoder.next(&mut batch).map_err(|_| Cause::Unreadable)? {
                gate.accept(&mut batch).map_err(|failure| failure.cause)?;
            }
        }
        Ok(())
    };
    let result = read_all().or_else(|cause| {
        if gate.is_finished() {
            Ok(())
        } else {
            Err(cause)
        }
    });
    let result = result.and_then(|()| {
        gate.conclude(decoder.whole_body())
            .map_err(|failure| failure.cause)
    });
    out.extend(gate.take_output().unwrap_or_default());
    result.map(|conclusion| out.extend(conclusion.rest))
}

/// What the client gets from these replies in turn, and how each ended.
fn play(
    request: &Request,
    options: &RouteOptions,
    replies: &[(&str, &str)],
) -> (String, Vec<Result<(), Cause>>) {
    let (mut gate, mut out) = (Gate::new(request, options, false), Vec::new());
    let ends = replies.iter().map(|(model, body)| {
        let model = &CONFIG.models[*model];
        gate.begin(model, gate.methods(model, false).first().copied());
        reply(&mut gate, model, body.as_bytes(), || 1000, &mut out)
    });
    let ends = ends.collect();
    (String::from_utf8(out).unwrap(), ends)
}

fn chunks(choices: &[serde_json::Value]) -> String {
    choices
        .iter()
        .map(|choice| format!("data: {}\n\n", json!({ "id": "x", "choices": [choice] })))
        .collect()
}

fn says(text: &str, finish: Option<&str>) -> String {
    chunks(&[json!({ "delta": { "content": text }, "finish_reason": finish })])
}

fn answers() -> Vec<Answer> {
    let text = |text: &str| Answer {
        text: text.into(),
        calls: Vec::new(),
    };
    let call = |path: &str| {
        (
            "write_file".to_owned(),
            json!({ "path": path, "content": "x = {1}\n" }).to_string(),
        )
    };
    vec![
        Answer {
            calls: vec![call("a"), call("b")],
            ..Answer::default()
        },
        Answer {
            calls: vec![call("a")],
            ..text("")
        },
        text("Plain prose comes first. 그다음은 한국어 문장입니다 🙂. It ends here, and says so."),
        text(
            "I will write it.\n\n<write_to_file>\n<path>a.txt</path>\n<content>\nline 1\nline 2\n</content>\n</write_to_file>",
        ),
        text(&format!(
            "```csv\nid,flag\n{}```",
            "0,false,0,false\n".repeat(8)
        )),
        text(
            r#"{"steps": [{"run": "make", "in": "src"}, {"run": "make test", "in": "."}], "done": true}"#,
        ),
    ]
}

/// What a model that is asked to continue may say, be it obedient or not.
fn continuation(answer: &Answer, sent: &str, asked_from: usize, dice: &mut Rng) -> Answer {
    let text = &answer.text;
    let Some(rest) = text.strip_prefix(sent) else {
        return answer.clone();
    };
    let said = match dice.usize(..10) {
        0 => text.clone(),
        1 => format!("Of course. Here is the rest:\n{}", &text[asked_from..]),
        2 => rest.to_owned(),
        3 => {
            return Answer {
                text: sent[asked_from..].to_owned(),
                calls: Vec::new(),
            };
        }
        4 if !sent.is_empty() => {
            "Let me try again.\n\n```sh\nrm -r build\n```\n<done>\nyes\n</done>".into()
        }
        5 => text[text.floor_char_boundary(dice.usize(..=asked_from))..].to_owned(),
        _ => text[asked_from..].to_owned(),
    };
    Answer {
        text: said,
        calls: answer.calls.clone(),
    }
}

/// The answer cut at every byte of its text, and at every byte on the wire from there to the end.
fn cut_streams(answer: &Answer, wire: Wire, dice: &mut Rng) -> Vec<Vec<u8>> {
    let up_to = |end: usize, piece| {
        let (mut events, _) = wire.stream(
            "first",
            &Answer {
                text: answer.text[..end].into(),
                calls: Vec::new(),
            },
            piece,
        );
        events.retain(|event| !event.contains("content_block_stop"));
        events.concat().into_bytes()
    };
    let in_the_text = (0..answer.text.len()).map(|cut| {
        let mut stream = up_to(answer.text.floor_char_boundary(cut), dice.usize(5..40));
        if !answer.text.is_char_boundary(cut) {
            stream.extend(
                [
                    b"data: {\"text\":\"",
                    &answer.text.as_bytes()[answer.text.floor_char_boundary(cut)..cut],
                ]
                .concat(),
            );
        }
        stream
    });
    let mut streams: Vec<_> = in_the_text.collect();
    let (events, end) = wire.stream("first", answer, 200);
    let whole = [events, end].concat().concat().into_bytes();
    streams.extend(
        (up_to(answer.text.len(), 200).len()..=whole.len()).map(|cut| whole[..cut].to_vec()),
    );
    streams
}

/// Begins with `stream`, and lets the dice decide the rest. Says whether the answer arrived whole.
fn keeps_the_promise(
    answer: &Answer,
    client: Protocol,
    first: &Model,
    stream: &[u8],
    dice: &mut Rng,
) -> bool {
    let (request, options) = (
        streamed(client),
        RouteOptions {
            unproven_seams: dice.bool(),
            ..RouteOptions::default()
        },
    );
    let (mut gate, mut out, mut unproven) =
        (Gate::new(&request, &options, false), Vec::new(), false);
    let mut sizes = dice.fork();
    gate.begin(first, None);
    let mut ended = reply(&mut gate, first, stream, || sizes.usize(1..400), &mut out);
    for attempt in 0..5 {
        if ended.is_ok() {
            break;
        }
        let model = &CONFIG.models[dice.choice(MODELS).unwrap()];
        let (method, sent) = (dice.choice(gate.methods(model, false)), gate.sent.clone());
        let seam = Seam::new(&sent, Method::Echo);
        let said = match method {
            None | Some(Method::Replay) => answer.clone(),
            Some(Method::Prefill) if answer.text.starts_with(&sent) => Answer {
                text: answer.text[seam.prefill(&sent).len()..].into(),
                ..answer.clone()
            },
            _ => continuation(answer, &sent, sent.len() - seam.quote(&sent).len(), dice),
        };
        let (wire, id) = (wire(model.protocol), format!("again{attempt}"));
        let (mut events, end) = wire.stream(&id, &said, dice.usize(4..60));
        if dice.usize(..3) == 0 {
            events.truncate(dice.usize(..=events.len()));
            events.push(wire.closing(&id, dice.choice(Break::ALL).unwrap()));
        } else {
            events.extend(end);
        }
        gate.begin(model, method);
        ended = reply(
            &mut gate,
            model,
            events.concat().as_bytes(),
            || sizes.usize(1..400),
            &mut out,
        );
        if gate.join() == Some(Join::Unproven) {
            assert!(
                options.unproven_seams && !structure::needs_proof(&sent),
                "guessed after {sent:?}"
            );
            unproven = true;
        }
    }
    let reading = Reading::of(wire(client), std::str::from_utf8(&out).unwrap());
    match ended {
        Ok(()) => {
            assert!(
                reading.is_whole(answer) || unproven && reading.faults.is_empty(),
                "{reading:#?}"
            )
        }
        Err(_) => assert!(
            reading.finish.is_none()
                && reading.calls.is_empty()
                && (unproven || answer.text.starts_with(&reading.text)),
            "{reading:#?}"
        ),
    }
    reading.is_whole(answer)
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..seeded(1) })]

    /// The whole answer exactly once, or an error, or an unproven seam in prose that is recorded as one.
    #[test]
    fn a_cut_at_any_byte_keeps_the_promise(seed: u64) {
        let (mut dice, mut cuts, mut whole) = (Rng::with_seed(seed), 0, 0);
        for (answer, first) in answers().iter().flat_map(|answer| ["a", "claude"].map(|name| (answer, &CONFIG.models[name]))) {
            for stream in cut_streams(answer, wire(first.protocol), &mut dice) {
                let client = dice.choice([Protocol::OpenAi, Protocol::Anthropic]).unwrap();
                whole += usize::from(keeps_the_promise(answer, client, first, &stream, &mut dice));
                cuts += 1;
            }
        }
        prop_assert!(whole * 10 > cuts * 8, "failing every answer keeps the promise too: {whole} of {cuts}");
    }
}

#[test]
fn an_unbroken_stream_passes_byte_for_byte() {
    for (protocol, model) in [(Protocol::OpenAi, "a"), (Protocol::Anthropic, "claude")] {
        let (events, end) = wire(protocol).stream("x", &answers()[2], 5);
        let stream =
            (events.concat() + &end.concat()).replace("data: {\"", "data: { \"unknown\": 1.10, \"");
        let (got, _) = play(
            &streamed(protocol),
            &RouteOptions::default(),
            &[(model, &stream)],
        );
        assert_eq!(
            got.trim_end().rsplit_once("\n\n").unwrap().0,
            stream.trim_end().rsplit_once("\n\n").unwrap().0
        );
    }
}

#[test]
fn a_chunk_that_says_everything_is_taken_apart() {
    let call = json!({ "function": { "name": "f", "arguments": { "a": 1 } }, "extra_content": { "signature": "s" } });
    let delta =
        json!({ "role": "assistant", "reasoning": "Hm.", "content": "Hi.", "tool_calls": [call] });
    let stream = says("So. ", None).replace(r#""content""#, r#""role":"assistant","content""#)
        + &chunks(&[json!({ "delta": delta, "finish_reason": "STOP" })]);
    let (got, _) = play(
        &streamed(Protocol::OpenAi),
        &RouteOptions::default(),
        &[("a", &stream)],
    );
    let reading = Reading::of(Wire::OpenAi, &got);
    assert!(
        reading.is_whole(&Answer {
            text: "So. Hi.".into(),
            calls: vec![("f".into(), r#"{"a":1}"#.into())]
        }),
        "{got}"
    );
    assert!(
        reading.finish.unwrap() == "tool_calls"
            && reading.reasoning == "Hm."
            && got.contains(r#""signature":"s""#)
    );
}

#[test]
fn what_looks_finished_but_is_not_fails() {
    let half_call = chunks(&[
        json!({ "delta": { "tool_calls": [{ "function": { "name": "f", "arguments": "{\"a\":" } }] } }),
    ]);
    for (model, stream, expected) in [
        (
            "a",
            says("Hi", None) + "data: [DONE]\n\n",
            Err(Cause::EndedEarly),
        ),
        ("lax", says("Hi", None) + "data: [DONE]\n\n", Ok(())),
        ("lax", says("Hi", None), Err(Cause::EndedEarly)),
        ("a", says("Hi", Some("")), Err(Cause::EndedEarly)),
        (
            "a",
            says("Hi", None).repeat(2) + &Wire::OpenAi.stream("another", &answers()[2], 9).0[0],
            Err(Cause::Unreadable),
        ),
        (
            "a",
            says("Hi", Some("stop")) + &says(" and", None),
            Err(Cause::EndedEarly),
        ),
        (
            "a",
            says("Hi", None) + "ta: {\"torn\": 1}\n\n" + &says("", Some("stop")),
            Err(Cause::Unreadable),
        ),
        (
            "a",
            half_call.clone() + &says("", Some("tool_calls")),
            Err(Cause::DamagedCall),
        ),
        ("a", half_call + &says("", Some("length")), Ok(())),
        ("a", says("Hi", Some("tool_calls")), Err(Cause::DamagedCall)),
        ("a", says("", Some("content_filter")), Ok(())),
        (
            "a",
            says("Hi hi hi", Some("repetition")),
            Err(Cause::Unreadable),
        ),
        (
            "a",
            says("<write>\ndef f(", Some("who_knows")),
            Err(Cause::FailedFinish),
        ),
        ("a", says("Hi.", Some("who_knows")), Ok(())),
    ] {
        let (got, ends) = play(
            &streamed(Protocol::OpenAi),
            &RouteOptions::default(),
            &[(model, &stream)],
        );
        assert_eq!(
            (ends[0], got.contains("tool_calls")),
            (expected, false),
            "{stream}"
        );
    }
}

#[test]
fn a_change_of_form_or_protocol_loses_nothing_in_silence() {
    let ask = |protocol, stream, model, body: &str| {
        let request = request(protocol, wire(protocol).request("m", "Go.", stream, true));
        let (got, ends) = play(&request, &RouteOptions::default(), &[(model, body)]);
        ends[0].map(|()| got)
    };
    let (openai, anthropic) = (Protocol::OpenAi, Protocol::Anthropic);
    let whole = |message| {
        json!({ "choices": [{ "message": message, "finish_reason": "stop" }] }).to_string()
    };
    let image = json!({ "images": [{ "image_url": { "url": "data:," } }] });
    assert_eq!(
        ask(openai, true, "a", &whole(image.clone())),
        Err(Cause::Untranslatable)
    );
    let streamed_image = chunks(&[json!({ "delta": image, "finish_reason": "stop" })]);
    assert_eq!(
        ask(openai, false, "a", &streamed_image),
        Err(Cause::Unsupported)
    );

    let arguments = r#"{"id":123456789012345678901234567890,"most":1e999}"#;
    let call =
        whole(json!({ "tool_calls": [{ "function": { "name": "f", "arguments": arguments } }] }));
    assert!(
        ask(anthropic, false, "a", &call)
            .unwrap()
            .contains(arguments)
    );
    for refusal in [
        whole(json!({ "refusal": "No." })),
        says("Well", Some("PROHIBITED_CONTENT")),
    ] {
        assert!(
            ask(anthropic, false, "a", &refusal)
                .unwrap()
                .contains(r#""stop_reason":"refusal""#)
        );
    }

    let call = |path| json!({ "type": "tool_use", "id": path, "name": "write", "input": { "path": path } });
    let cut = json!({ "content": [call("first"), call("second")], "stop_reason": "max_tokens" })
        .to_string();
    let got = ask(anthropic, false, "claude", &cut).unwrap();
    assert!(
        got.contains("first") && !got.contains("second") && got.contains("max_tokens"),
        "{got}"
    );
}

#[test]
fn reasoning_that_is_only_in_the_total_is_counted() {
    let (request, options) = (streamed(Protocol::OpenAi), RouteOptions::default());
    let usage = json!({ "usage": { "prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1600 } });
    let (mut gate, body) = (
        Gate::new(&request, &options, false),
        says("Hi", Some("stop")) + &format!("data: {usage}\n\n"),
    );
    reply(
        &mut gate,
        &CONFIG.models["a"],
        body.as_bytes(),
        || 1000,
        &mut Vec::new(),
    )
    .unwrap();
    assert_eq!(
        gate.metered(),
        (
            Usage {
                input: 1000,
                output: 600,
                ..Usage::default()
            },
            false
        )
    );
}

#[test]
fn odd_but_honest_replies_are_taken() {
    let (stop, as_message) = (
        says("", Some("stop")),
        |text| json!({ "message": { "content": text }, "finish_reason": "stop" }),
    );
    for stream in [
        says("Hi HIGH", None).replace("HIGH", "\\ud83d")
            + &says("LOW", None).replace("LOW", "\\ude42")
            + &stop,
        says("Hi 🙂", None).replace(r#""id""#, r#""error":{},"id""#) + &stop,
        says("Hi ", None) + &chunks(&[as_message("🙂")]),
        says("Hi 🙂", None) + &chunks(&[as_message("Hi 🙂")]),
    ] {
        let (got, _) = play(
            &streamed(Protocol::OpenAi),
            &RouteOptions::default(),
            &[("a", &stream)],
        );
        assert!(
            Reading::of(Wire::OpenAi, &got).is_whole(&Answer {
                text: "Hi 🙂".into(),
                calls: Vec::new()
            }),
            "{got}"
        );
    }
}

#[test]
fn a_bare_echo_does_not_finish_half_an_answer() {
    for sent in [
        "First of all, stop the service and back up the database and then",
        "Here is a Python function that reverses a list:\n",
    ] {
        for repeated in [&sent[sent.len() - 40..], sent] {
            for dressing in ["", ".", "!", "...", " …"] {
                let (cut, echo) = (
                    says(sent, None),
                    says(&format!("{repeated}{dressing}"), Some("stop")),
                );
                let replies = [("a", cut.as_str()), ("a", &echo)];
                let (got, ends) = play(
                    &streamed(Protocol::OpenAi),
                    &RouteOptions::default(),
                    &replies,
                );
                let got = Reading::of(Wire::OpenAi, &got).text;
                assert_eq!(
                    (got.as_str(), ends[1]),
                    (sent, Err(Cause::LeftOpen)),
                    "{echo}"
                );
            }
        }
    }
}

#[test]
fn a_bare_echo_after_a_whole_sentence_is_unproven() {
    let (request, options) = (streamed(Protocol::OpenAi), RouteOptions::default());
    let sent = "First of all, stop the service and back up the database.";
    for repeated in [&sent[sent.len() - 40..], sent] {
        let (mut gate, model) = (Gate::new(&request, &options, false), &CONFIG.models["a"]);
        let ends = [
            (None, says(sent, None)),
            (Some(Method::Echo), says(repeated, Some("stop"))),
        ]
        .map(|(method, body)| {
            gate.begin(model, method);
            reply(&mut gate, model, body.as_bytes(), || 1000, &mut Vec::new())
        });
        assert_eq!((ends[1], gate.join()), (Ok(()), Some(Join::Unproven)));
    }
}

#[test]
fn an_answer_that_copies_our_message_is_never_finished() {
    let (request, options) = (streamed(Protocol::OpenAi), RouteOptions::default());
    let (sent, model) = ("Here's", &CONFIG.models["a"]);
    for (goes_on, is_copy) in [
        (
            " the response:\n\nYour reply was cut off. Begin your next reply by repeating",
            true,
        ),
        (" the list. Add no remarks. The last words were:", true),
        (
            " what the error means: Your reply was cut off. Try a higher cap.",
            false,
        ),
    ] {
        for finish in [Some("stop"), Some("length"), None] {
            let mut gate = Gate::new(&request, &options, false);
            let replies = [
                (None, says(sent, None)),
                (
                    Some(Method::Echo),
                    says(&format!("{sent}{goes_on}"), finish),
                ),
            ];
            let ends = replies.map(|(method, body)| {
                gate.begin(model, method);
                reply(&mut gate, model, body.as_bytes(), || 1000, &mut Vec::new())
            });
            assert_eq!(
                (ends[1].is_ok(), gate.can_go_on()),
                (!is_copy && finish.is_some(), !is_copy),
                "{goes_on}"
            );
        }
    }
}

#[test]
fn white_space_before_a_thought_is_nothing_to_continue() {
    let thinks = says("\n", None) + &chunks(&[json!({ "delta": { "reasoning": "Hm" } })]);
    let replies = [("a", thinks.as_str()), ("a", &says("Hi", Some("stop")))];
    assert_eq!(
        play(
            &streamed(Protocol::OpenAi),
            &RouteOptions::default(),
            &replies
        )
        .1[1],
        Ok(())
    );
}

#[test]
fn opening_marks_wait_for_what_follows_them() {
    let released = |pieces: &[&str]| {
        let cut: String = pieces.iter().map(|piece| says(piece, None)).collect();
        Reading::of(
            Wire::OpenAi,
            &play(
                &streamed(Protocol::OpenAi),
                &RouteOptions::default(),
                &[("a", &cut)],
            )
            .0,
        )
        .text
    };
    for marks in [
        &["`"][..],
        &["`", "`"],
        &["\n", "##"],
        &["["],
        &["- ", "**"],
    ] {
        assert_eq!(released(marks), "");
        assert_eq!(
            released(&[marks, &["a", "`"]].concat()),
            marks.concat() + "a`"
        );
    }
    let (got, ends) = play(
        &streamed(Protocol::OpenAi),
        &RouteOptions::default(),
        &[("a", &says("-", Some("stop")))],
    );
    assert_eq!(
        (ends[0], Reading::of(Wire::OpenAi, &got).text.as_str()),
        (Ok(()), "-")
    );
}

#[test]
fn a_long_held_answer_is_not_taken_for_an_endless_one() {
    let padded = says("word ", None).replace(
        r#""id""#,
        &format!(r#""padding":"{}","id""#, "x".repeat(20_000)),
    );
    let (stream, buffered) = (
        padded.repeat(2000) + &says("", Some("stop")),
        RouteOptions {
            buffer: true,
            ..RouteOptions::default()
        },
    );
    let (got, ends) = play(&streamed(Protocol::OpenAi), &buffered, &[("a", &stream)]);
    assert_eq!((ends[0], got.matches("word ").count()), (Ok(()), 2000));
}

#[test]
fn an_empty_answer_is_asked_for_once_more() {
    let empty = says("\n", Some("stop"));
    assert_eq!(
        play(
            &streamed(Protocol::OpenAi),
            &RouteOptions::default(),
            &[("a", &empty), ("a", &empty)]
        )
        .1,
        [Err(Cause::Empty), Ok(())]
    );
}

#[test]
fn held_answers_release_nothing_until_they_are_whole() {
    let with = |extra: serde_json::Value| {
        let mut body = Wire::OpenAi.request("m", "Go.", true, false);
        body.as_object_mut()
            .unwrap()
            .extend(extra.as_object().unwrap().clone());
        request(Protocol::OpenAi, body)
    };
    let (usual, buffered) = (
        RouteOptions::default(),
        RouteOptions {
            buffer: true,
            ..RouteOptions::default()
        },
    );
    let second_is_cut = says("One.", Some("stop"))
        + &chunks(&[json!({ "index": 1, "delta": { "content": "Tw" } })])
        + "data: [DONE]\n\n";
    for (request, options, stream) in [
        (with(json!({})), &buffered, says("Half", None)),
        (
            with(json!({ "response_format": { "type": "json_object" } })),
            &usual,
            says("{\"half\":", None),
        ),
        (with(json!({ "n": 2 })), &usual, second_is_cut),
    ] {
        assert_eq!(
            play(&request, options, &[("a", &stream)]),
            (String::new(), vec![Err(Cause::EndedEarly)])
        );
    }
}

#[test]
fn cut_thinking_is_closed_with_our_mark_and_asked_again() {
    let thinks = chunks(&[json!({ "delta": { "reasoning_content": "Let me" } })]);
    let (events, end) = Wire::Anthropic.stream("x", &answers()[2], 50);
    let (got, _) = play(
        &streamed(Protocol::Anthropic),
        &RouteOptions::default(),
        &[("a", &thinks), ("claude", &[events, end].concat().concat())],
    );
    let reading = Reading::of(Wire::Anthropic, &got);
    assert!(
        reading.is_whole(&answers()[2]) && reading.reasoning == "Let me",
        "{got}"
    );
    assert_eq!(got.matches(crate::protocol::anthropic::UNSIGNED).count(), 1);
}

#[test]
fn usage_describes_the_one_answer() {
    let (sent, new) = (
        "word ".repeat(399) + "the end of part one, and ",
        "more ".repeat(80),
    );
    let (added, echo) = (600, &sent[sent.len() - 40..]);
    let usage = json!({ "id": "x", "choices": [], "usage": { "prompt_tokens": 1000 + added, "completion_tokens": 110 } });
    let second = says(&format!("{echo}{new}"), Some("stop")) + &format!("data: {usage}\n\n");
    let (got, _) = play(
        &streamed(Protocol::OpenAi),
        &RouteOptions::default(),
        &[("a", &says(&sent, None)), ("a", &second)],
    );
    let usage = Reading::of(Wire::OpenAi, &got).usage;
    assert_eq!(usage["completion_tokens"], 505 + 100);
    assert!(
        (1000..1060).contains(&usage["prompt_tokens"].as_u64().unwrap()),
        "{usage}"
    );
}
