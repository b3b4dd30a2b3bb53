//! Reloads the configuration when its files change, or on demand.
//!
//! Changes are found by polling the modification time and size of the config file, the `.env` files
//! and the catalogue. A configuration that fails to load leaves the old one in force, and open
//! requests always keep the configuration that they began with.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use tokio::task::spawn_blocking;

use super::{App, Daemon};
use crate::config::{CATALOGUE_FILE, Config, ConfigError, Key, Sources};

/// A file's modification time and size, or `None` if the file is missing.
type Stamp = Option<(SystemTime, u64)>;
type Stamps = Vec<Stamp>;

/// Whether the watched files are as they were at the last poll.
#[derive(PartialEq)]
pub enum Poll {
    Settled,
    Changing,
}

pub struct Reloader {
    app: Arc<App>,
    sources: Sources,
    catalogue: PathBuf,
    /// The stamps at the last load, whether or not that load succeeded.
    loaded: Stamps,
    /// The stamps at the last poll.
    last_seen: Stamps,
}

impl Reloader {
    /// `stamps` must have been taken before the configuration was read, or a change between the two
    /// would be missed.
    pub fn new(daemon: &Daemon, sources: Sources, mut stamps: Stamps) -> Self {
        let catalogue = daemon.engine().config().data_dir.join(CATALOGUE_FILE);
        stamps.push(stamp(&catalogue));
        Self {
            app: daemon.app.clone(),
            sources,
            catalogue,
            last_seen: stamps.clone(),
            loaded: stamps,
        }
    }

    pub fn stamps(sources: &Sources) -> Stamps {
        let files = [sources.config_file.clone()]
            .into_iter()
            .chain(sources.env_files());
        files.map(|path| stamp(&path)).collect()
    }

    fn current_stamps(&self) -> Stamps {
        let mut stamps = Self::stamps(&self.sources);
        stamps.push(stamp(&self.catalogue));
        stamps
    }

    /// Reloads if the files have changed and two polls in a row saw the same stamps. The debounce
    /// keeps a file from being read while it is being written.
    pub async fn poll(&mut self) -> Poll {
        let stamps = self.current_stamps();
        if std::mem::replace(&mut self.last_seen, stamps) != self.last_seen {
            return Poll::Changing;
        }
        if self.last_seen != self.loaded {
            self.reload().await;
        }
        Poll::Settled
    }

    /// Reads and writes files on another thread, so that open answers go on meanwhile.
    pub async fn reload(&mut self) {
        let stamps = self.current_stamps();
        let sources = self.sources.clone();
        let loaded = spawn_blocking(move || sources.load()).await;
        self.loaded = stamps;
        let new = loaded.unwrap_or_else(|error| Err(ConfigError::new(error.to_string())));
        let checked = new.and_then(|new| self.check(new));
        let problem = checked
            .map(|config| self.app.engine.reconfigure(config))
            .err();
        let app = self.app.clone();
        let _ = spawn_blocking(move || app.announce()).await;
        match &problem {
            Some(error) => {
                tracing::error!(
                    "not reloaded, so the old settings stay: {}",
                    error.to_string().replace('\n', " ")
                )
            }
            None => tracing::info!("reloaded the settings"),
        }
        *self.app.config_problem.lock() = problem.map(|error| error.to_string());
    }

    /// Checks the new configuration, and warns of changes that need a restart.
    fn check(&self, mut new: Config) -> Result<Config, ConfigError> {
        let old = self.app.engine.config();
        // Editors and sync tools leave a file empty or missing for a moment, which must not be
        // taken as a switch to the built-in settings.
        if new.file_is_blank && !old.file_is_blank {
            let path = self.sources.config_file.display();
            return Err(ConfigError::new(format!(
                "{path} is missing or has no settings; put them back, or restart to use the built-in ones"
            )));
        }
        new = new.with_keys()?;
        if old.requires_key() && !new.requires_key() {
            tracing::warn!(
                "no client key is left, so every request is refused until one is added or standin restarts"
            );
            new.stays_locked = true;
        }
        new.check_exposure(new.settings.listen)?;
        self.app.engine.check_budget_storage(&new)?;
        let fixed = [
            ("listen", new.settings.listen != old.settings.listen),
            ("data_dir", new.data_dir != old.data_dir),
            (
                "log_format",
                new.settings.log_format != old.settings.log_format,
            ),
            (
                "[cluster]",
                new.redis_url.as_ref().map(Key::expose) != old.redis_url.as_ref().map(Key::expose),
            ),
        ];
        for (key, _) in fixed.iter().filter(|(_, changed)| *changed) {
            tracing::warn!("the change to {key} takes effect at the next start");
        }
        Ok(new)
    }
}

fn stamp(path: &Path) -> Stamp {
    let file = path.metadata().ok()?;
    Some((file.modified().ok()?, file.len()))
}
