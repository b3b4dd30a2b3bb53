//! Checks that standin keeps the prompt cache. A 50-turn agent session is billed by a simulated
//! [`Account`] twice: as sent straight to the model, and as sent through standin from a client of
//! any protocol. The two bills should match.

use serde_json::{Value, json};

use super::{
    Account, Act, Caching, Rig, Setup, Wire,
    billing::{READ_PRICE, blocks},
};

const TURNS: usize = 50;

/// A model, the protocol in which it is reached, and how its provider caches.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    pub model: &'static str,
    pub wire: Wire,
    pub caching: Caching,
}

impl Offer {
    pub const ALL: [Self; 4] = [
        Self {
            model: "gpt-sim-pro",
            wire: Wire::Responses,
            caching: Caching::ByPrefix,
        },
        Self {
            model: "gpt-sim",
            wire: Wire::OpenAi,
            caching: Caching::ByPrefix,
        },
        Self {
            model: "claude-sim",
            wire: Wire::Anthropic,
            caching: Caching::WhenAsked,
        },
        Self {
            model: "anthropic/claude-sim",
            wire: Wire::OpenAi,
            caching: Caching::WhenAsked,
        },
    ];

    /// The bill of a client that speaks the model's protocol and asks for caching as it should.
    pub fn direct_bill(self) -> f64 {
        let style = ClientStyle {
            marks: self.caching == Caching::WhenAsked,
            stamps: false,
        };
        let mut account = Account::new(self.caching);
        (0..TURNS).for_each(|turn| account.charge(&request(self.wire, turn, style)));
        account.bill
    }

    /// The bill when the session goes through standin. The client acts like Claude Code in
    /// Anthropic's protocol, and like Cline in any other.
    pub async fn bill_through_standin(self, client: Wire) -> Result<f64, String> {
        let Self {
            model,
            wire,
            caching,
        } = self;
        let rig = Rig::new(&Setup::new(&format!(
            "providers.p.base_url = 'http://h'\nmodels.m = {{ provider = 'p', id = '{model}', protocol = '{}' }}",
            wire.name()
        ))?);
        // Anthropic's real cache ignores Claude Code's billing line, but the simulated cache does
        // not. The line is therefore sent only when standin translates the request.
        let style = ClientStyle {
            marks: client == Wire::Anthropic,
            stamps: client == Wire::Anthropic && wire != client,
        };
        let mut account = Account::new(caching);
        for turn in 0..TURNS {
            rig.ask(client, &request(client, turn, style)).await;
        }
        let calls = rig.seen(model);
        calls.iter().for_each(|call| account.charge(&call.body()));
        (calls.len() == TURNS)
            .then_some(account.bill)
            .ok_or_else(|| format!("{} calls", calls.len()))
    }
}

/// The bills of a session on a fallback whose window it outgrows.
pub struct Outgrown {
    pub through_standin: f64,
    /// What the session would cost if each prompt filled at most the window, and all but its newest
    /// round came from the cache.
    pub perfectly_cached: f64,
}

impl Outgrown {
    pub async fn measure(turns: usize, window: u64) -> Result<Self, String> {
        let rig = Rig::new(&Setup::new(&format!(
            "providers.p.base_url = 'http://h'\nmodels.large.provider = 'p'
             models.small = {{ provider = 'p', context_window = {window} }}\nroutes.m.models = ['large', 'small']"
        ))?);
        rig.script("large", [Act::down()]);
        let (mut account, mut perfectly_cached, mut earlier) =
            (Account::new(Caching::ByPrefix), 0.0, 0.0);
        for turn in 0..turns {
            let body = request(
                Wire::Anthropic,
                turn,
                ClientStyle {
                    marks: true,
                    stamps: true,
                },
            );
            let played = rig.ask(Wire::Anthropic, &body).await;
            if let Some(error) = played.reading().error {
                return Err(format!("turn {turn}: {error}"));
            }
            let whole = blocks(&body)
                .iter()
                .map(|block| block.text.len().div_ceil(4))
                .sum::<usize>() as f64;
            let new = whole - std::mem::replace(&mut earlier, whole);
            perfectly_cached += new + (whole.min(window as f64) - new) * READ_PRICE;
        }
        rig.seen("small")
            .iter()
            .for_each(|call| account.charge(&call.body()));
        Ok(Self {
            through_standin: account.bill,
            perfectly_cached,
        })
    }
}

/// What a client does that affects the prompt cache.
#[derive(Clone, Copy)]
struct ClientStyle {
    /// The client sets `cache_control` breakpoints.
    marks: bool,
    /// A line that changes on every turn opens the system prompt.
    stamps: bool,
}

fn filler(what: &str, lines: usize) -> String {
    (0..lines)
        .map(|line| format!("{what}, line {line:04}: nothing new here.\n"))
        .collect()
}

/// The request for one turn: about 10,000 tokens at first, and 2,000 more on each turn. Every tenth
/// turn adds a system message.
fn request(wire: Wire, turn: usize, style: ClientStyle) -> Value {
    let kind = if wire == Wire::Responses {
        "input_text"
    } else {
        "text"
    };
    let text = |text: String| json!([{ "type": kind, "text": text }]);
    let mark = |parts: &mut Value| {
        if let Some(last) = parts
            .as_array_mut()
            .and_then(|parts| parts.last_mut())
            .filter(|_| style.marks)
        {
            last["cache_control"] = json!({ "type": "ephemeral" });
        }
    };
    let mut system = text(filler("Rules", 1100));
    mark(&mut system);
    if style.stamps {
        let stamp = text(format!("x-anthropic-billing-header: cch={turn:05x};"));
        system = json!([stamp[0], system[0]]);
    }
    let mut messages = vec![json!({ "role": "user", "content": text("Tidy the project.".into()) })];
    for round in 0..turn {
        let id = format!("call_{round}");
        let input = json!({ "path": format!("src/file_{round}.rs") });
        let output = text(filler(&format!("File {round}"), 210));
        if wire == Wire::Anthropic {
            let call =
                json!({ "type": "tool_use", "id": id, "name": "write_file", "input": input });
            let result = json!({ "type": "tool_result", "tool_use_id": id, "content": output });
            messages.push(json!({ "role": "assistant", "content": [call] }));
            messages.push(json!({ "role": "user", "content": [result] }));
        } else if wire == Wire::Responses {
            let arguments = input.to_string();
            messages.push(json!({ "type": "function_call", "call_id": id, "name": "write_file", "arguments": arguments }));
            messages
                .push(json!({ "type": "function_call_output", "call_id": id, "output": output }));
        } else {
            let function = json!({ "name": "write_file", "arguments": input.to_string() });
            let call = json!({ "id": id, "type": "function", "function": function });
            messages.push(json!({ "role": "assistant", "tool_calls": [call] }));
            messages.push(json!({ "role": "tool", "tool_call_id": id, "content": output }));
        }
        if round % 10 == 9 {
            messages.push(
                json!({ "role": "system", "content": text(format!("{round} turns are used.")) }),
            );
        }
    }
    messages
        .last_mut()
        .and_then(|last| last.get_mut("content"))
        .into_iter()
        .for_each(mark);
    let mut body = wire.request("m", "", false, true);
    if wire == Wire::Anthropic {
        body["system"] = system;
    } else {
        messages.insert(0, json!({ "role": "system", "content": system }));
    }
    body[if wire == Wire::Responses {
        "input"
    } else {
        "messages"
    }] = messages.into();
    body
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_session_costs_what_it_would_cost_directly() {
        for offer in Offer::ALL {
            let direct = offer.direct_bill();
            for client in Wire::ALL {
                let ratio = offer.bill_through_standin(client).await.unwrap() / direct;
                assert!(
                    (0.98..1.02).contains(&ratio),
                    "{client:?} on {offer:?}: {ratio}"
                );
            }
        }
    }

    #[test]
    fn the_simulated_cache_punishes_a_careless_client() {
        let bill = |wire, style| {
            let mut account = Account::new(Caching::usual_for(wire));
            (0..20).for_each(|turn| account.charge(&request(wire, turn, style)));
            account.bill
        };
        for (wire, marks, stamps) in [(Wire::Anthropic, false, false), (Wire::OpenAi, false, true)]
        {
            let careful = bill(
                wire,
                ClientStyle {
                    marks: true,
                    stamps: false,
                },
            );
            assert!(bill(wire, ClientStyle { marks, stamps }) > 4.0 * careful);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_session_that_outgrows_its_fallback_keeps_most_of_its_cache() {
        let bills = Outgrown::measure(45, 48_000).await.unwrap();
        assert!(
            bills.through_standin < 1.5 * bills.perfectly_cached,
            "{}",
            bills.through_standin / bills.perfectly_cached
        );
    }
}
