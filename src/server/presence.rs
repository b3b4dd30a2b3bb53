//! How a command finds a daemon that it may trust with prompts and a key.
//!
//! Each daemon leaves a *presence* in its data folder: a file that only its user can read, with its
//! address, a digest of its config and a secret. The listener at that address is the same daemon only
//! if it can answer a challenge with the secret.

use std::{
    collections::BTreeMap,
    fs, io,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use aws_lc_rs::hmac;
use axum::extract::{self, State};
use serde::{Deserialize, Serialize};

use super::App;
use crate::{
    config::{Config, Listen, LogFormat, Settings, hex, new_key, sha256_hex},
    json,
};

/// The most presence files that are read. That of a killed daemon stays until a client fails to
/// connect to it.
const MOST_PRESENCES: usize = 64;

#[derive(Deserialize, Serialize)]
pub struct Presence {
    pub address: SocketAddr,
    pub process: u32,
    /// False for a daemon that ends after its last `standin run`.
    pub is_long_lived: bool,
    secret: String,
    settings_digest: String,
    /// The digest of each provider's keys.
    keys: BTreeMap<String, String>,
}

impl Presence {
    pub(super) fn new(address: SocketAddr, secret: &str, config: &Config) -> Self {
        // Where a daemon listens and how it logs do not change where code goes.
        let settings = Settings {
            listen: Listen::default(),
            log_format: LogFormat::default(),
            ..config.settings.clone()
        };
        let with_keys = config
            .providers
            .values()
            .filter(|provider| !provider.keys.is_empty());
        let keys = with_keys.map(|provider| {
            let keys: Vec<_> = provider.keys.iter().map(|key| key.expose()).collect();
            (provider.name.to_string(), sha256_hex(&json::encode(&keys)))
        });
        Self {
            address,
            process: std::process::id(),
            is_long_lived: true,
            secret: secret.into(),
            settings_digest: sha256_hex(&json::encode(&settings)),
            keys: keys.collect(),
        }
    }

    pub fn folder(data_dir: &Path) -> PathBuf {
        data_dir.join("daemons")
    }

    pub fn path(data_dir: &Path, address: SocketAddr) -> PathBuf {
        Self::folder(data_dir).join(format!("{}.json", address.port()))
    }

    pub(super) fn write(&self, data_dir: &Path) -> io::Result<()> {
        crate::system::files::replace(
            &Self::path(data_dir, self.address),
            &serde_json::to_string(self)?,
        )
    }

    /// The presences in the data folder, with that of the config's own address first.
    pub(super) fn all(config: &Config) -> Vec<Self> {
        let entries = fs::read_dir(Self::folder(&config.data_dir))
            .into_iter()
            .flatten()
            .flatten();
        let files = entries
            .take(MOST_PRESENCES)
            .filter_map(|entry| crate::system::files::read_own(&entry.path()));
        let mut all: Vec<Self> = files.filter_map(|bytes| json::decode(&bytes)).collect();
        all.sort_by_key(|presence| presence.address.port() != config.settings.listen.0.port());
        all
    }

    /// Whether the daemon has these settings, and each key that `config` has. It may have more keys,
    /// as a service does that gets them from its own environment.
    pub(super) fn has(&self, config: &Config) -> bool {
        let wanted = Self::new(self.address, "", config);
        wanted.settings_digest == self.settings_digest
            && wanted
                .keys
                .iter()
                .all(|(provider, keys)| self.keys.get(provider) == Some(keys))
    }

    /// A path to ask for, and the answer that only this daemon can give.
    pub(super) fn challenge(&self) -> Option<(String, String)> {
        let challenge = new_key()?;
        Some((
            format!("/proof/{challenge}"),
            answer(&self.secret, &challenge),
        ))
    }
}

fn answer(secret: &str, challenge: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    hex(hmac::sign(&key, challenge.as_bytes()).as_ref())
}

/// `GET /proof/CHALLENGE`. It needs no key, since a client checks this proof before it sends its
/// key.
pub async fn prove(
    State(app): State<Arc<App>>,
    extract::Path(challenge): extract::Path<String>,
) -> String {
    answer(&app.secret, &challenge)
}
