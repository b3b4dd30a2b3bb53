#[cfg(unix)]
mod browser;
pub mod home;
mod redis;

use std::{
    process::Stdio,
    sync::{Arc, LazyLock},
    time::Duration,
};

pub use reqwest::Method;
use reqwest::{RequestBuilder, header::HeaderMap};
pub use serde_json::{Value, json};
pub use standin::sim::{Act, Answer, Break, Judgement, Provider, Quirk, Reading, Whim, Wire};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    process::{Child, Command},
    sync::{Semaphore, watch},
};

#[cfg(unix)]
pub use self::browser::Browser;
pub use self::{
    home::{Home, Ran},
    redis::Redis,
};

pub const KEY: &str = "sk-provider-0123456789";
pub const PROMPT: &str = "Count the words in my secret diary.";
/// Only a test that is going to fail waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Models a and b on one provider, with a default route over them. `$URL` is the provider's.
pub const TWO_MODELS: &str = r#"
[providers.sim]
base_url = "$URL"
api_key_env = "SIM_KEY"
[routes.default]
models = ["a", "b"]
[models.a]
provider = "sim"
price = { input = 9, output = 27, cached_input = 1 }
[models.b]
provider = "sim"
price = { input = 1, output = 2 }
"#;

/// A daemon with [`TWO_MODELS`]. `more` begins inside the table of model b.
pub async fn two_models(more: &str) -> (Provider, Standin) {
    start(&format!("{TWO_MODELS}{more}")).await
}

pub async fn start(config: &str) -> (Provider, Standin) {
    let provider = Provider::start().await.unwrap();
    let standin = Standin::start(Home::new(config, &provider)).await;
    (provider, standin)
}

pub struct Standin {
    pub home: Home,
    pub url: String,
    pub child: Child,
    http: reqwest::Client,
    log: watch::Receiver<String>,
}

impl Standin {
    pub async fn start(home: Home) -> Self {
        let command = home.command(&["serve"]);
        Self::spawn(home, command).await
    }

    pub async fn spawn(home: Home, mut command: Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let (logged, log) = watch::channel(String::new());
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                logged.send_modify(|log| log.extend([&line, "\n"]));
            }
        });
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(PATIENCE)
            .build()
            .unwrap();
        let mut standin = Self {
            home,
            url: String::new(),
            child,
            http,
            log,
        };
        let log = standin.logged("listening on ", 1).await;
        standin.url = log
            .split_once("listening on ")
            .unwrap()
            .1
            .split([' ', '"', '\n'])
            .next()
            .unwrap()
            .into();
        standin
    }

    pub fn log(&self) -> String {
        self.log.borrow().clone()
    }

    /// The whole log, once `text` is in it `times` times.
    pub async fn logged(&self, text: &str, times: usize) -> String {
        let mut log = self.log.clone();
        let seen = tokio::time::timeout(
            PATIENCE,
            log.wait_for(|log| log.matches(text).count() >= times),
        )
        .await;
        seen.ok()
            .and_then(Result::ok)
            .map(|log| log.clone())
            .unwrap_or_else(|| panic!("no {text:?} in:\n{}", self.log()))
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url))
    }

    pub fn post(&self, wire: Wire, body: &Value) -> RequestBuilder {
        self.request(Method::POST, wire.path())
            .body(body.to_string())
    }

    /// A request for the default route, in OpenAI's protocol and not streamed.
    pub fn chat(&self) -> RequestBuilder {
        self.post(
            Wire::OpenAi,
            &Wire::OpenAi.request("default", PROMPT, false, false),
        )
    }

    pub async fn ask(&self, wire: Wire, stream: bool, with_tool: bool) -> Reply {
        send(self.post(wire, &wire.request("default", PROMPT, stream, with_tool))).await
    }

    pub async fn get(&self, path: &str) -> Reply {
        send(self.request(Method::GET, path)).await
    }

    /// The ledger's totals, once it has this many requests.
    pub async fn totals(&self, requests: u64) -> Value {
        eventually(async || {
            Some(self.get("/usage").await.json()["total"].take())
                .filter(|total| total["requests"] == requests)
        })
        .await
    }

    pub async fn connect(&self) -> TcpStream {
        TcpStream::connect(self.url.trim_start_matches("http://"))
            .await
            .unwrap()
    }

    /// Sends these bytes, and returns the start of the response.
    pub async fn raw(&self, request: &str) -> String {
        let mut stream = self.connect().await;
        let mut response = vec![0; 4096];
        stream.write_all(request.as_bytes()).await.unwrap();
        let size = stream.read(&mut response).await.unwrap();
        String::from_utf8_lossy(&response[..size]).into()
    }

    pub fn signal(&self, name: &str) {
        signal(self.child.id().unwrap(), name);
    }

    /// Stops it as a service manager would, and gives its files back.
    pub async fn stop(mut self) -> Home {
        self.signal("TERM");
        assert!(self.child.wait().await.unwrap().success());
        self.home
    }

    /// A figure in KiB from `/proc`, such as `VmRSS`.
    pub fn memory(&self, field: &str) -> u64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.child.id().unwrap())).unwrap();
        status
            .lines()
            .find_map(|line| {
                line.strip_prefix(field)?
                    .split_whitespace()
                    .nth(1)?
                    .parse()
                    .ok()
            })
            .unwrap()
    }
}

pub fn signal(pid: u32, name: &str) {
    assert!(
        std::process::Command::new("sh")
            .args(["-c", &format!("kill -{name} {pid}")])
            .status()
            .unwrap()
            .success()
    );
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
    pub reading: Reading,
}

pub async fn send(request: RequestBuilder) -> Reply {
    finish(request.send().await.unwrap()).await
}

pub async fn finish(response: reqwest::Response) -> Reply {
    let wire = Wire::of_path(response.url().path());
    let status = response.status().as_u16();
    let headers = response.headers().clone();
    let body = response.text().await.unwrap();
    Reply {
        status,
        headers,
        reading: Reading::of(wire, &body),
        body,
    }
}

impl Reply {
    pub fn json(&self) -> Value {
        self.body.parse().unwrap()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    /// The status and the error's code.
    pub fn refusal(&self) -> (u16, &str) {
        (
            self.status,
            self.reading
                .error
                .as_ref()
                .and_then(|error| error["code"].as_str())
                .unwrap_or_default(),
        )
    }

    /// Asserts that this is the provider's usual answer, and says which model served it.
    #[track_caller]
    pub fn whole(&self, with_tool: bool) -> &str {
        static ANSWERS: LazyLock<[Answer; 2]> = LazyLock::new(|| {
            [
                Answer {
                    calls: Vec::new(),
                    ..Answer::default()
                },
                Answer::default(),
            ]
        });
        assert!(
            self.reading.is_whole(&ANSWERS[usize::from(with_tool)]),
            "{self:#?}"
        );
        self.header("x-served-model")
    }
}

/// Asks until the answer is there. No test depends on how long that takes.
pub async fn eventually<T>(mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let began = std::time::Instant::now();
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "it never happened");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// An act that stops halfway until the semaphore is closed or given a permit.
pub fn held() -> (Act, Arc<Semaphore>) {
    let gate = Arc::new(Semaphore::new(0));
    (Act::HoldAt(0.5, gate.clone()), gate)
}

pub fn reply(status: u16, body: impl ToString) -> Act {
    Act::Reply {
        status,
        headers: Vec::new(),
        body: body.to_string(),
    }
}
