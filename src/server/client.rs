//! An HTTP client for a running daemon, used by the CLI commands and the MCP server.
//!
//! The client sends the key as a bearer token, and turns failures into messages for the user.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use http::Method;
use reqwest::{RequestBuilder, Url};
use serde::de::DeserializeOwned;

use super::{HealthReport, Presence, Status, respond::REQUEST_ID};
use crate::{
    config::{CLIENT_KEY_ENV, Config, Key},
    json,
    protocol::ParsedError,
    upstream::{Connection, Pool},
};

const TIMEOUT: Duration = Duration::from_secs(3);

pub struct Client {
    pub address: SocketAddr,
    pub url: String,
    /// The daemon's process id, if it has proved itself and is meant to keep running.
    pub service_process: Option<u32>,
    http: reqwest::Client,
    key: Option<Key>,
}

impl Client {
    /// The URL at which this machine reaches a daemon that listens on `listen`.
    pub fn url_of(mut listen: SocketAddr) -> String {
        if listen.ip().is_unspecified() {
            listen.set_ip(if listen.is_ipv4() {
                IpAddr::from(Ipv4Addr::LOCALHOST)
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        format!("http://{listen}")
    }

    pub fn new(listen: SocketAddr, key: Option<Key>) -> Result<Self, String> {
        let url = Self::url_of(listen);
        let parsed = Url::parse(&url).map_err(|error| error.to_string())?;
        Ok(Self {
            http: Pool::default().client(&parsed, TIMEOUT, Connection::New)?,
            address: listen,
            service_process: None,
            url,
            key,
        })
    }

    /// A client for a daemon that has proved to be this user's and to have this config.
    pub async fn proven(config: &Config) -> Option<Self> {
        Self::first_proven(config, |presence| presence.has(config)).await
    }

    /// A client for the daemon to show or steer: the one at the config's address, or else the one
    /// that `standin run` started elsewhere because that address was taken.
    pub async fn find(config: &Config) -> Result<Self, String> {
        let usual = config.settings.listen.0;
        let is_it = |presence: &Presence| presence.address == usual || presence.has(config);
        match Self::first_proven(config, is_it).await {
            Some(client) => Ok(client),
            None => Self::new(usual, config.admin_key.clone()),
        }
    }

    async fn first_proven(config: &Config, is_wanted: impl Fn(&Presence) -> bool) -> Option<Self> {
        for presence in Presence::all(config).into_iter().filter(is_wanted) {
            let client = Self::new(presence.address, config.admin_key.clone()).ok()?;
            let (path, proof) = presence.challenge()?;
            let asked = client
                .http
                .get(format!("{}{path}", client.url))
                .timeout(TIMEOUT)
                .send();
            match asked.await {
                Ok(mut response) => {
                    if response
                        .chunk()
                        .await
                        .is_ok_and(|answer| answer.is_some_and(|answer| answer == proof))
                    {
                        return Some(Self {
                            service_process: presence.is_long_lived.then_some(presence.process),
                            ..client
                        });
                    }
                }
                // A daemon that was killed has left this file behind.
                Err(error) if error.is_connect() => {
                    let _ =
                        std::fs::remove_file(Presence::path(&config.data_dir, presence.address));
                }
                Err(_) => {}
            }
        }
        None
    }

    /// Builds a request to the daemon that carries the key, if there is one.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        self.key
            .iter()
            .fold(request, |request, key| request.bearer_auth(key.expose()))
    }

    /// Whether the listener answers as a standin daemon does. The key is not sent, because port 8000
    /// is popular and the listener may be any program. This is no proof: see [`Self::proven`].
    pub async fn is_up(&self) -> bool {
        let answered = async {
            let asked = self
                .http
                .get(format!("{}/health", self.url))
                .timeout(TIMEOUT)
                .send();
            let response = asked.await.ok()?;
            response
                .headers()
                .get(REQUEST_ID)?
                .as_bytes()
                .strip_prefix(b"req_")?;
            json::Object::parse(&response.bytes().await.ok()?)
                .ok()?
                .get::<Status>("status")
        };
        answered.await.is_some()
    }

    pub async fn require_up(&self) -> Result<(), String> {
        let absence = || {
            format!(
                "the daemon is not running at {}. Start it with `standin serve`.",
                self.url
            )
        };
        self.is_up().await.then_some(()).ok_or_else(absence)
    }

    pub async fn health(&self) -> Result<HealthReport, String> {
        self.require_up().await?;
        self.get("/health").await
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, String> {
        self.ask(self.request(Method::GET, path)).await
    }

    /// Sends `request` and decodes the JSON response. The error is the daemon's own message, if the
    /// daemon gave one.
    pub async fn ask<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, String> {
        let failed = |_| format!("standin at {} did not answer", self.url);
        let response = request.timeout(TIMEOUT).send().await.map_err(failed)?;
        let status = response.status();
        let body = response.bytes().await.map_err(failed)?;
        let message = || ParsedError::read(&body).message;
        match status.as_u16() {
            401 | 403 if !message().contains("another user") => {
                Err(format!("{} Set {CLIENT_KEY_ENV} to one.", message()))
            }
            400..500 => Err(message()),
            _ => json::decode(&body).ok_or_else(message),
        }
    }
}
