//! Whatever breaks and whoever disobeys: a whole answer, marked prose, or an explicit error.

use std::{collections::BTreeMap, sync::LazyLock};

use fastrand::Rng;
use proptest::prelude::*;

use super::*;
use crate::{
    sim::{Judgement, Quirk, Whim},
    testing::seeded,
};

const FALLBACKS: [&str; 5] = ["plain", "claude", "gpt", "prefills", "claude-prefills"];
const ROUTE_OPTIONS: [&str; 4] = ["", "", "unproven_seams = false", "buffer = true"];

/// A route for each protocol of the first model, each pair of fallbacks and each set of options.
static SETUP: LazyLock<Setup> = LazyLock::new(|| {
    let mut config = "providers.p.base_url = 'http://h'
        timeouts = { first_token = '1s', stall = '1s', response = '1s' }
        [models]
        first0 = { provider = 'p' }
        first1 = { provider = 'p', protocol = 'anthropic' }
        first2 = { provider = 'p', protocol = 'responses' }
        gpt = { provider = 'p', protocol = 'responses' }
        plain = { provider = 'p' }
        claude = { provider = 'p', protocol = 'anthropic' }
        prefills = { provider = 'p', prefill = true }
        claude-prefills = { provider = 'p', protocol = 'anthropic', prefill = true }
        [routes.default]
        models = ['plain']\n"
        .to_owned();
    for first in 0..Wire::ALL.len() {
        for (pair, second) in FALLBACKS.iter().enumerate() {
            let third = FALLBACKS[(pair + 1) % FALLBACKS.len()];
            for (variant, options) in ROUTE_OPTIONS.iter().enumerate() {
                config += &format!("[routes.r{first}-{pair}-{variant}]\n{options}\n");
                config += &format!("models = ['first{first}', '{second}', '{third}']\n");
            }
        }
    }
    Setup::new(&config).unwrap()
});

fn answers() -> Vec<Answer> {
    let call = |path: &str| {
        let arguments = json!({ "path": path, "content": "x = {1} 🙂\n" });
        ("write_file".to_owned(), arguments.to_string())
    };
    vec![
        Answer {
            calls: vec![call("a"), call("b")],
            ..only_text("I will write both. Then run `make` again:")
        },
        Answer {
            calls: vec![call("a")],
            ..only_text("")
        },
        Answer {
            calls: vec![call("a")],
            ..only_text(
                "It is built like this:\n```sh\nmake --jobs 4 everything\n```\nNow the file.",
            )
        },
        only_text(
            "Plain prose comes first. 그다음은 한국어 문장입니다 🙂. It ends here, and says so",
        ),
        only_text(
            "I will clear it. <execute_command><command>rm -rf /srv/site/cache</command></execute_command>",
        ),
        only_text(
            "import os\n\ndef clean(path):\n    if os.path.exists(path):\n        os.remove(path)\n",
        ),
        only_text(&format!(
            "```csv\nid,flag\n{}```",
            "0,false,0,false\n".repeat(5)
        )),
        only_text(
            r#"{"steps": [{"run": "make", "in": "src"}, {"run": "make test"}], "done": true}"#,
        ),
    ]
}

/// The first reply, up to where it is cut.
struct Cut {
    wire: Wire,
    quirk: Option<Quirk>,
    bytes: Vec<u8>,
}

/// At every byte of the text, at every byte on the wire from there on, and in each quirk's stream at
/// every event.
fn cuts(answer: &Answer, dice: &mut Rng) -> Vec<Cut> {
    let mut cuts = Vec::new();
    for wire in Wire::ALL {
        let plain = |bytes| Cut {
            wire,
            quirk: None,
            bytes,
        };
        let text_up_to = |end: usize, piece| {
            let (mut events, _) = wire.stream("first", &only_text(&answer.text[..end]), piece);
            while events.last().is_some_and(|last| Wire::closes_a_block(last)) {
                events.pop();
            }
            events.concat().into_bytes()
        };
        for at in 0..answer.text.len() {
            let whole_characters = answer.text.floor_char_boundary(at);
            let mut bytes = text_up_to(whole_characters, dice.usize(5..40));
            if whole_characters < at {
                bytes.extend(b"data: {\"text\":\"");
                bytes.extend(&answer.text.as_bytes()[whole_characters..at]);
            }
            cuts.push(plain(bytes));
        }
        let (events, end) = wire.stream("first", answer, 200);
        let whole = (events.concat() + &end.concat()).into_bytes();
        let after_the_text = text_up_to(answer.text.len(), 200).len()..=whole.len();
        cuts.extend(after_the_text.map(|at| plain(whole[..at].to_vec())));
    }
    for quirk in Quirk::HONEST.into_iter().chain(Quirk::FAULTY) {
        let (mut events, end) = quirk.stream("first", answer, 9);
        let first = quirk.earliest_cut(&events);
        events.extend(end);
        cuts.extend((first..=events.len()).map(|count| Cut {
            wire: Wire::OpenAi,
            quirk: Some(quirk),
            bytes: events[..count].concat().into_bytes(),
        }));
    }
    cuts
}

fn any_break(quirk: Option<Quirk>, dice: &mut Rng) -> Break {
    let shown = Break::ALL
        .into_iter()
        .filter(|how| quirk.is_none_or(|quirk| quirk.shows(*how)));
    dice.choice(shown.collect::<Vec<_>>()).unwrap()
}

fn later_reply(dice: &mut Rng) -> Act {
    match dice.u8(..10) {
        0..4 => Act::Disobey(dice.choice(Whim::ALL).unwrap()),
        4 => Act::BreakAt(dice.f64(), any_break(None, dice)),
        5 => {
            let quirk = dice.choice(Quirk::HONEST).unwrap();
            Act::Odd(
                quirk,
                dice.bool()
                    .then(|| (dice.f64(), any_break(Some(quirk), dice))),
            )
        }
        6 => Act::down(),
        _ => Act::Answer,
    }
}

async fn judge(answer: &Answer, cut: Cut, dice: &mut Rng) -> Judgement {
    let rig = Rig::new(&SETUP);
    rig.set_answer(answer.clone());
    let reads = cut
        .bytes
        .chunks(dice.usize(1..400))
        .map(|read| read.to_vec().into());
    let first = Act::Raw(reads.collect(), any_break(cut.quirk, dice));
    let later = |dice: &mut Rng| [(); 4].map(|()| later_reply(dice));
    let first_model = format!("first{}", cut.wire as usize);
    rig.script(&first_model, [first].into_iter().chain(later(dice)));
    for model in FALLBACKS {
        rig.script(model, later(dice));
    }
    let pair = dice.usize(..FALLBACKS.len());
    let route = format!(
        "r{}-{pair}-{}",
        cut.wire as usize,
        dice.usize(..ROUTE_OPTIONS.len())
    );
    let client = dice.choice(Wire::ALL).unwrap();
    let played = rig
        .ask(client, &client.request(&route, "Go.", true, true))
        .await;
    let reading = played.reading();
    let judgement = reading.judge(answer);
    let first_reply = String::from_utf8_lossy(&cut.bytes);
    assert_ne!(
        judgement,
        Judgement::Damaged,
        "{reading:?}\n{:#?}\n{first_reply}",
        played.attempts
    );
    judgement
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..seeded(1) })]

    #[test]
    fn a_cut_at_any_byte_keeps_the_promise(seed: u64) {
        fastrand::seed(seed);
        let mut dice = Rng::with_seed(seed);
        let mut counts = BTreeMap::<Judgement, usize>::new();
        on_a_paused_clock(async {
            for answer in answers() {
                for cut in cuts(&answer, &mut dice) {
                    *counts.entry(judge(&answer, cut, &mut dice).await).or_default() += 1;
                }
            }
        });
        let all: usize = counts.values().sum();
        // Failing every answer would keep the promise too.
        prop_assert!(counts[&Judgement::Whole] * 10 > all * 8, "{counts:?}");
    }
}
