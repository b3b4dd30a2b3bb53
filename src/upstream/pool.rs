//! The HTTP clients and their pools of connections.
//!
//! There is one client for each kind of destination. Each is made when it is first needed, because
//! loading the CA store is the slowest part of starting.

use std::{
    cell::Cell,
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use reqwest::{Client, Url, redirect};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::task::spawn_blocking;

use crate::config::Provider;

const IDLE_LIMIT: Duration = Duration::from_secs(60);
const MAX_IDLE_PER_HOST: usize = 64;

/// A pooled connection is dead if sent data goes unacknowledged for this long or for the connect
/// timeout, whichever is longer.
const LEAST_ACK_WAIT: Duration = Duration::from_secs(5);

tokio::task_local! {
    /// Set when the request in this task opens a connection, and does not reuse one.
    pub(super) static DIALLED: Cell<bool>;
}

/// Whether a call may reuse an idle connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Connection {
    Pooled,
    New,
}

/// The settings in which clients differ.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Kind {
    connect_timeout: Duration,
    loopback: bool,
    https: bool,
}

#[derive(Default)]
pub struct Pool {
    /// Each client, with the wall-clock time of its last use.
    clients: Mutex<HashMap<Kind, (Client, SystemTime)>>,
    /// The TLS settings with the system's CA store.
    verifying: Mutex<Arc<OnceLock<ClientConfig>>>,
}

impl Pool {
    /// Loads the CA store on another thread, if `url` needs it and it has not been loaded. Reading
    /// it takes tens of milliseconds, for which [`Self::client`] would block.
    pub async fn prepare(&self, url: &Url) {
        let verifying = self.verifying.lock().clone();
        if url.scheme() == "https" && verifying.get().is_none() {
            // Any error comes again from `client`, which reports it.
            let _ = spawn_blocking(move || tls(true, &verifying)).await;
        }
    }

    pub(super) fn forget(&self) {
        self.clients.lock().clear();
        *self.verifying.lock() = Arc::default();
    }
    pub fn client(
        &self,
        url: &Url,
        connect_timeout: Duration,
        connection: Connection,
    ) -> Result<Client, String> {
        let kind = Kind {
            connect_timeout,
            loopback: Provider::is_loopback(url),
            https: url.scheme() == "https",
        };
        if connection == Connection::New {
            return self.build(kind, 0);
        }
        // The pool's own clock stops while a laptop sleeps, and its connections wake up dead.
        let mut clients = self.clients.lock();
        let now = SystemTime::now();
        clients.retain(|_, (_, used)| now.duration_since(*used).unwrap_or_default() < IDLE_LIMIT);
        let client = match clients.get(&kind) {
            Some((client, _)) => client.clone(),
            None => self.build(kind, MAX_IDLE_PER_HOST)?,
        };
        clients.insert(kind, (client.clone(), now));
        Ok(client)
    }

    fn build(&self, kind: Kind, max_idle: usize) -> Result<Client, String> {
        let note_dialling = tower::util::MapRequestLayer::new(|destination| {
            let _ = DIALLED.try_with(|dialled| dialled.set(true));
            destination
        });
        let builder = Client::builder()
            .tls_backend_preconfigured(
                tls(kind.https, &self.verifying.lock().clone())
                    .map_err(|error| format!("no usable CA store: {error}"))?,
            )
            .connector_layer(note_dialling)
            .connect_timeout(kind.connect_timeout)
            .pool_idle_timeout(IDLE_LIMIT)
            .pool_max_idle_per_host(max_idle)
            // A redirect would carry the key to another host.
            .redirect(redirect::Policy::none())
            .retry(reqwest::retry::never());
        // After a change of network a pooled connection swallows what is sent, with no error.
        let builder = crate::system::limit_the_wait_for_acks(
            builder,
            if max_idle > 0 {
                kind.connect_timeout.max(LEAST_ACK_WAIT)
            } else {
                IDLE_LIMIT
            },
        );
        let builder = if kind.loopback {
            builder.no_proxy()
        } else {
            builder
        };
        builder
            .build()
            .map_err(|error| error.without_url().to_string())
    }
}

/// The TLS settings. They offer HTTP/1.1 only: on a shared HTTP/2 connection, one dead socket would
/// cut every answer at once.
fn tls(https: bool, verifying: &OnceLock<ClientConfig>) -> Result<ClientConfig, rustls::Error> {
    let crypto = rustls::crypto::aws_lc_rs::default_provider();
    let builder =
        ClientConfig::builder_with_provider(crypto.into()).with_safe_default_protocol_versions()?;
    match verifying.get() {
        _ if !https => Ok(builder
            .with_root_certificates(RootCertStore::empty())
            .with_no_client_auth()),
        Some(config) => Ok(config.clone()),
        None => {
            let config = builder.with_platform_verifier()?.with_no_client_auth();
            Ok(verifying.get_or_init(|| config).clone())
        }
    }
}
