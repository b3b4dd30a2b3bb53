//! The simulated provider's server.

use std::{
    collections::{HashMap, VecDeque},
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch, time::sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Act, Answer, Break, Wire};

const MAX_REMEMBERED: usize = 1000;

/// A request as it arrived.
#[derive(Clone, Debug)]
pub struct Seen {
    /// The `model` of the body; for a GET, the path.
    pub model: String,
    pub target: String,
    pub headers: HeaderMap,
    pub raw: Bytes,
}

impl Seen {
    pub fn body(&self) -> Value {
        serde_json::from_slice(&self.raw).unwrap_or_default()
    }
}

type Behaviour = Box<dyn FnMut(&Seen) -> Act + Send>;

#[derive(Default)]
struct State {
    behaviours: HashMap<String, Behaviour>,
    answer: Answer,
    seen: VecDeque<Seen>,
    calls: u64,
    most_at_once: usize,
}

struct Shared {
    state: Mutex<State>,
    open: watch::Sender<usize>,
}

/// Serves on a free loopback port until it is dropped. A model that has not been told otherwise answers.
pub struct Provider {
    address: SocketAddr,
    shared: Arc<Shared>,
    _stop: DropGuard,
}

impl Provider {
    pub async fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (shared, stop) = (
            Arc::new(Shared {
                state: Mutex::default(),
                open: watch::Sender::new(0),
            }),
            CancellationToken::new(),
        );
        let provider = Self {
            address: listener.local_addr()?,
            shared: shared.clone(),
            _stop: stop.clone().drop_guard(),
        };
        tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (shared, _) = (shared.clone(), stream.set_nodelay(true));
                let service = service_fn(move |request| handle(shared.clone(), request));
                tokio::spawn(stop.clone().run_until_cancelled_owned(
                    http1::Builder::new().serve_connection(TokioIo::new(stream), service),
                ));
            }
        }));
        Ok(provider)
    }

    pub fn base_url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    pub fn behave(&self, model: &str, behaviour: impl FnMut(&Seen) -> Act + Send + 'static) {
        self.shared
            .state
            .lock()
            .behaviours
            .insert(model.to_owned(), Box::new(behaviour));
    }

    /// One act for each request; the last one repeats.
    pub fn script(&self, model: &str, acts: impl IntoIterator<Item = Act>) {
        let mut acts = VecDeque::from_iter(acts);
        self.behave(model, move |_| {
            if acts.len() > 1 {
                acts.pop_front()
            } else {
                acts.front().cloned()
            }
            .unwrap_or(Act::Answer)
        });
    }

    pub fn set_answer(&self, answer: Answer) {
        self.shared.state.lock().answer = answer;
    }

    /// Among the last thousand requests.
    pub fn seen(&self, model: &str) -> Vec<Seen> {
        self.shared
            .state
            .lock()
            .seen
            .iter()
            .rev()
            .filter(|seen| seen.model == model)
            .cloned()
            .collect()
    }

    pub fn most_at_once(&self) -> usize {
        self.shared.state.lock().most_at_once
    }

    /// Waits until exactly this many calls are open.
    pub async fn until_open(&self, count: usize) {
        let _ = self
            .shared
            .open
            .subscribe()
            .wait_for(|open| *open == count)
            .await;
    }
}

/// Counts a call as open for as long as it lives.
struct Open(Arc<Shared>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.open.send_modify(|open| *open -= 1);
    }
}

enum Piece {
    Text(String),
    Pause(Duration),
    Hold(Arc<tokio::sync::Semaphore>),
    Reset,
}

type Pieces = Box<dyn Iterator<Item = Piece> + Send>;

async fn handle(shared: Arc<Shared>, request: http::Request<Incoming>) -> io::Result<Response> {
    let (head, body) = request.into_parts();
    let raw = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let (body, path) = (
        serde_json::from_slice::<Value>(&raw).unwrap_or_default(),
        head.uri.path(),
    );
    let seen = Seen {
        model: body["model"].as_str().unwrap_or(path).into(),
        target: head.uri.to_string(),
        headers: head.headers,
        raw,
    };
    shared.open.send_modify(|open| *open += 1);
    let open = Open(shared.clone());
    let (act, answer, id) = {
        let mut state = shared.state.lock();
        let act = state
            .behaviours
            .get_mut(&seen.model)
            .map_or(Act::Answer, |behaviour| behaviour(&seen));
        (state.calls, state.most_at_once) = (
            state.calls + 1,
            state.most_at_once.max(*shared.open.borrow()),
        );
        state.seen.truncate(MAX_REMEMBERED - 1);
        state.seen.push_front(seen);
        (
            act,
            what_to_say(&state.answer, &body),
            format!("sim_{}", state.calls),
        )
    };
    let wire = if path.contains("/messages") {
        Wire::Anthropic
    } else {
        Wire::OpenAi
    };
    let mut response = http::Response::builder();
    let pieces: Pieces = match act {
        Act::HangUp => return Err(io::ErrorKind::ConnectionReset.into()),
        Act::Reply {
            status,
            headers,
            body,
        } => {
            response = headers
                .into_iter()
                .fold(response.status(status), |response, (name, value)| {
                    response.header(name, value)
                });
            Box::new(std::iter::once(Piece::Text(body)))
        }
        Act::Endless(first, rest) => Box::new(
            [first]
                .into_iter()
                .chain(std::iter::repeat(rest))
                .map(Piece::Text),
        ),
        act if body["stream"] == true => perform(act, wire.stream(&id, &answer, 8), |how| {
            wire.closing(&id, how)
        }),
        act => {
            let whole = match path.rsplit('/').next() {
                Some("embeddings") => {
                    json!({ "data": [{ "embedding": embed(&body["input"]) }], "usage": { "prompt_tokens": 5 } })
                }
                Some("count_tokens") => json!({ "input_tokens": Wire::USAGE[0] }),
                _ => wire.whole(&id, &answer),
            };
            let whole = whole.to_string();
            let (most, end) = whole.split_at(whole.len() - 1);
            perform(act, (vec![most.into()], vec![end.into()]), |_| {
                String::new()
            })
        }
    };
    let body = stream::iter(pieces).filter_map(move |piece| {
        let _ = &open;
        async move {
            match piece {
                Piece::Text(text) => return Some(Ok(text)),
                Piece::Pause(time) => sleep(time).await,
                Piece::Hold(gate) => drop(gate.acquire().await.map(|permit| permit.forget())),
                // Yielding first lets what was written leave.
                Piece::Reset => {
                    tokio::task::yield_now().await;
                    return Some(Err(io::Error::from(io::ErrorKind::ConnectionReset)));
                }
            }
            None
        }
    });
    response
        .body(Body::from_stream(body))
        .map_err(io::Error::other)
}

fn perform(
    act: Act,
    (events, end): (Vec<String>, Vec<String>),
    closing: impl Fn(Break) -> String,
) -> Pieces {
    let count = events.len();
    let upto = |share: f64| (count as f64 * share) as usize;
    let mut pieces: Vec<_> = events
        .into_iter()
        .map(Piece::Text)
        .chain([Piece::Text(end.concat())])
        .collect();
    match act {
        Act::Slow(pause) => {
            return Box::new(
                pieces
                    .into_iter()
                    .flat_map(move |piece| [Piece::Pause(pause), piece]),
            );
        }
        Act::HoldAt(share, gate) => pieces.insert(upto(share), Piece::Hold(gate)),
        Act::BreakAt(share, how) => {
            pieces.truncate(upto(share));
            pieces.push(if how == Break::Reset {
                Piece::Reset
            } else {
                Piece::Text(closing(how))
            });
            if how == Break::Stall {
                let beat = || {
                    [
                        Piece::Pause(Duration::from_millis(50)),
                        Piece::Text(": keep-alive\n\n".into()),
                    ]
                };
                return Box::new(
                    pieces
                        .into_iter()
                        .chain(std::iter::repeat_with(beat).flatten()),
                );
            }
        }
        _ => {}
    }
    Box::new(pieces.into_iter())
}

/// An obedient model: it continues a prefill, and repeats the last words that it is quoted.
fn what_to_say(answer: &Answer, request: &Value) -> Answer {
    let text = |message: &Value| {
        message["content"]
            .as_str()
            .or(message["content"][0]["text"].as_str())
            .map(String::from)
    };
    let messages = request["messages"]
        .as_array()
        .map_or(&[][..], Vec::as_slice);
    let said = |message: &Value| {
        text(message).filter(|said| message["role"] == "assistant" && answer.text.starts_with(said))
    };
    let start = match messages {
        [.., last] if let Some(said) = said(last) => said.len(),
        [.., partial, last] if let Some((said, asked)) = said(partial).zip(text(last)) => {
            let mut tails = said
                .char_indices()
                .map(|(at, _)| at)
                .filter(|at| *at == 0 || said.len() - at >= 16);
            tails.find(|&at| asked.contains(&said[at..])).unwrap_or(0)
        }
        _ => 0,
    };
    let offers = |name: &str| {
        request["tools"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|tool| tool["name"] == name || tool["function"]["name"] == name)
    };
    Answer {
        text: answer.text[start..].into(),
        calls: answer
            .calls
            .iter()
            .filter(|(name, _)| offers(name))
            .cloned()
            .collect(),
    }
}

/// Counts letters, so texts that look alike are close.
fn embed(input: &Value) -> Vec<usize> {
    let text = input.to_string().to_lowercase();
    ('a'..='z')
        .map(|letter| text.matches(letter).count())
        .collect()
}
