use super::*;

const PROSE: &str =
    "Retries wait longer each time, so that a busy server gets room to recover from the lo";
const CODE: &str = "Like this:\n\n```python\ndef pause(attempt):\n    seconds = 2 ** attempt\n    ";
const WORDING: &str =
    "Your reply was cut off after {tail}\n\nSay those words again, and finish it.";

/// What the client ends up with, whatever the size of the pieces.
fn join(sent: &str, method: Method, heard: &str) -> Option<(Join, String)> {
    let results = [1, 7, usize::MAX].map(|size| {
        let wording = (method == Method::Echo).then(|| Wording::new(Some(WORDING)));
        let mut seam = Seam::new(Tail::of(sent), method, wording);
        let characters: Vec<_> = heard.chars().collect();
        let mut pieces = characters.chunks(size).map(String::from_iter);
        match pieces
            .find_map(|piece| seam.hear(&piece))
            .unwrap_or_else(|| seam.end())
        {
            Verdict::Proven(join, new) => Some((join, new + &pieces.collect::<String>())),
            Verdict::GoesOn(new) => Some((Join::Unproven, new + &pieces.collect::<String>())),
            Verdict::Mismatch => None,
        }
    });
    assert!(
        results.iter().all(|result| *result == results[0]),
        "{heard:?}: {results:?}"
    );
    results[0].clone()
}

#[test]
fn an_echo_is_found_behind_any_preface() {
    let tail = Tail::of(PROSE);
    let quote = tail.quote();
    assert_eq!(quote.chars().count(), 40);
    for preface in [
        "",
        "\n",
        "...",
        "\"",
        "Sure! Here is the rest:\n\n",
        "(continuing) ",
        "이어서 씁니다: ",
        &format!("You said \"{quote}\". So: "),
    ] {
        for echo in [quote, &PROSE[PROSE.len() - 16..], &PROSE[20..]] {
            assert_eq!(
                join(PROSE, Method::Echo, &format!("{preface}{echo}ad.")),
                Some((Join::Echo, "ad.".into())),
                "{preface:?} {echo:?}"
            );
        }
    }
}

#[test]
fn a_replay_of_any_length_is_dropped() {
    let long: String = (0..500).map(|n| format!("줄 {n} 🙂\n")).collect();
    for sent in ["I", PROSE, CODE, &long] {
        for method in [Method::Echo, Method::Replay] {
            assert_eq!(
                join(sent, method, &format!("{sent}more")),
                Some((Join::Replay, "more".into()))
            );
        }
    }
}

#[test]
fn white_space_at_the_seam_is_sent_once() {
    let echo = |rest: &str| {
        join(
            CODE,
            Method::Echo,
            &format!("```python\n    seconds = 2 ** attempt{rest}"),
        )
        .map(|(_, new)| new)
    };
    assert_eq!(
        echo("\n    return seconds").as_deref(),
        Some("return seconds")
    );
    assert_eq!(echo("\n        deeper").as_deref(), Some("    deeper"));
    assert_eq!(
        echo("\nprint(1)"),
        None,
        "another indentation is another program"
    );
}

#[test]
fn repetitive_text_is_quoted_until_it_is_unique() {
    let sent = format!("Table:\n{}", "0, 0, 0, 0,\n".repeat(9));
    let tail = Tail::of(&sent);
    let quote = tail.quote();
    assert_eq!(sent.matches(quote).count(), 1);
    assert_eq!(
        join(&sent, Method::Echo, &format!("{quote}0, 0, 0, 0,\nend")),
        Some((Join::Echo, "0, 0, 0, 0,\nend".into()))
    );
    assert_eq!(
        join(&sent, Method::Echo, "0, 0, 0, 0,\n0, 0, 0, 0,\nend"),
        None,
        "two more rows, or an echo of two?"
    );
    let row = "\n0,false,0,false,0";
    let one_row = "The table that you asked for:\n```csv\nid,flag\n0,false,0,false,0";
    assert_eq!(
        join(one_row, Method::Echo, &row.repeat(3)),
        None,
        "three more rows, or an echo and two?"
    );
}

#[test]
fn code_that_happens_to_repeat_the_tail_is_no_preface() {
    let sent = "```rust\nlet a = load();\nassert!(result.is_ok());";
    assert_eq!(
        join(
            sent,
            Method::Echo,
            "\nlet b = save();\nassert!(result.is_ok());\n```"
        ),
        None
    );
    assert_eq!(
        join(
            sent,
            Method::Echo,
            "Another way:\n```rust\nlet c = 1;\nassert!(result.is_ok());\n```"
        ),
        None
    );
}

#[test]
fn the_end_of_a_wrapper_never_lands_in_the_answer() {
    let tail = "    seconds = 2 ** attempt";
    let in_a_tag = CODE.replace("```python", "<write_to_file>");
    for (sent, heard) in [
        (CODE, format!("```python\n{tail}\n```")),
        (CODE, format!("**{tail}**\n    return")),
        (CODE, format!("\"{tail}\n    return\"")),
        (
            &in_a_tag,
            format!("```\n{tail}\n    return\n```\n</write_to_file>"),
        ),
    ] {
        assert_eq!(join(sent, Method::Echo, &heard), None, "{heard}");
    }
}

#[test]
fn a_prefill_stops_before_the_last_word_which_is_its_proof() {
    assert!(Tail::prefill_of(PROSE).ends_with("recover from"));
    for heard in [" the load.", "the load.", &format!("{PROSE}ad.")] {
        assert_eq!(join(PROSE, Method::Prefill, heard).unwrap().1, "ad.");
    }
    assert_eq!(join(PROSE, Method::Prefill, " the rush."), None);
    assert_eq!(join("We import o", Method::Prefill, "ort os"), None);
    assert_eq!(
        join("The cat saw The", Method::Prefill, "The cat saw A dog"),
        None
    );
    assert_eq!(
        join("네 그리고 가나", Method::Prefill, " 가나다"),
        Some((Join::Prefill, "다".into()))
    );
}

#[test]
fn the_first_word_of_a_new_reply_does_not_prove_a_prefill() {
    for (sent, heard) in [
        (
            "That part is done. I",
            "I am sorry, I see no earlier reply.",
        ),
        ("That part is done.\n\nThis", "This task is unclear."),
        ("That part is done. Sure", "Sure, here it is."),
    ] {
        assert_eq!(join(sent, Method::Prefill, heard), None, "{heard}");
    }
    assert_eq!(
        join("That part is done. I", Method::Prefill, " done. It works."),
        Some((Join::Prefill, "t works.".into()))
    );
}

#[test]
fn going_straight_on_is_unproven_and_starting_over_is_refused() {
    assert_eq!(
        join(PROSE, Method::Echo, "ad."),
        Some((Join::Unproven, "ad.".into()))
    );
    assert_eq!(
        join(PROSE, Method::Echo, "the load."),
        Some((Join::Unproven, "ad.".into()))
    );
    for heard in [
        "",
        "Retries wait longer, and then give up.",
        "Sorry. Retries wait longer each go.",
        &PROSE[20..60],
    ] {
        assert_eq!(join(PROSE, Method::Echo, heard), None, "{heard}");
    }
    assert_eq!(join(PROSE, Method::Replay, "ad."), None);
}

#[test]
fn our_own_message_is_no_continuation() {
    let tail = Tail::of(PROSE);
    let quote = tail.quote();
    for heard in [
        format!("{quote}\n\nSay those words again, and finish it."),
        format!("{PROSE}\" Say those words again, and finish it."),
        format!("{quote} Your reply was cut off after that."),
        "Say those words again, and finish it.".to_owned(),
    ] {
        assert_eq!(join(PROSE, Method::Echo, &heard), None, "{heard}");
    }
    assert_eq!(
        join(PROSE, Method::Echo, &format!("{quote} Say those")),
        Some((Join::Echo, " Say those".into()))
    );
}

#[test]
fn a_cut_inside_a_long_run_keeps_its_count() {
    let preamble: String = (0..200).map(|n| format!("Note {n}.\n")).collect();
    for start in ["", "int table[] = {", &preamble] {
        let sent = format!("{start}{}", "0, ".repeat(10_000));
        let quote = Tail::of(&sent).quote().to_owned();
        for (method, again) in [(Method::Echo, &quote), (Method::Replay, &sent)] {
            let joined = join(&sent, method, &format!("{again}0, 0, 1}};"));
            assert_eq!(joined.unwrap().1, "0, 0, 1};", "{method:?}");
        }
        assert_eq!(
            join(&sent, Method::Echo, &format!("{}1}};", "0, ".repeat(500))),
            None
        );
    }
}

#[test]
fn a_resumed_stream_may_not_start_over() {
    assert_eq!(
        join(PROSE, Method::Resume, "ad."),
        Some((Join::Resume, "ad.".into()))
    );
    assert_eq!(join(PROSE, Method::Resume, PROSE), None);
}
