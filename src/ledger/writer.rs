//! The thread that writes records. Whatever happens to the file, requests go on.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use jiff::{Timestamp, tz::TimeZone};
use parking_lot::Mutex;
use rusqlite::Connection;

use super::{DatabaseError, backlog::Backlog, database, rows};
use crate::outcome::Record;

/// With the time that a write takes, this is what a `kill -9` can lose.
const LINGER: Duration = Duration::from_millis(200);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
const MAX_WAITING: usize = 50_000;

/// Runs once the file has been opened, before anything is written.
type OnOpen = Box<dyn FnOnce() + Send>;

pub struct Ledger {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

struct Shared {
    folder: PathBuf,
    backlog: Backlog<Arc<Record>>,
    retention: Mutex<Duration>,
    problem: Mutex<Option<String>>,
}

impl Ledger {
    pub fn start(
        folder: &Path,
        retention: Duration,
        zone: TimeZone,
        on_open: Option<OnOpen>,
    ) -> Self {
        let backlog = Backlog::new(MAX_WAITING);
        let retention = Mutex::new(retention);
        let shared = Arc::new(Shared {
            folder: folder.to_owned(),
            backlog,
            retention,
            problem: Mutex::default(),
        });
        let writer = Writer {
            shared: shared.clone(),
            zone,
            on_open,
            connection: None,
            pruned: None,
        };
        Self {
            shared,
            thread: Mutex::new(Some(thread::spawn(|| writer.run()))),
        }
    }

    /// A ledger with no file, and no room for a record.
    pub fn discarding() -> Self {
        let shared = Shared {
            folder: PathBuf::new(),
            backlog: Backlog::new(0),
            retention: Mutex::default(),
            problem: Mutex::default(),
        };
        Self {
            shared: Arc::new(shared),
            thread: Mutex::new(None),
        }
    }

    pub fn add(&self, record: Arc<Record>) {
        self.shared.backlog.push(record);
    }

    pub fn folder(&self) -> &Path {
        &self.shared.folder
    }

    pub fn set_retention(&self, retention: Duration) {
        *self.shared.retention.lock() = retention;
    }

    pub fn problem(&self) -> Option<String> {
        let problem = self.shared.problem.lock().clone()?;
        Some(match self.shared.backlog.dropped() {
            0 => problem,
            lost => format!("{problem}; {lost} records lost"),
        })
    }

    /// Writes what is waiting, and stops.
    pub fn close(&self) {
        self.shared.backlog.close();
        if let Some(thread) = self.thread.lock().take() {
            let _ = thread.join();
        }
    }
}

struct Writer {
    shared: Arc<Shared>,
    zone: TimeZone,
    on_open: Option<OnOpen>,
    connection: Option<Connection>,
    pruned: Option<Instant>,
}

impl Writer {
    /// The first, empty batch opens the file, so that trouble shows before any request does.
    fn run(mut self) {
        let shared = self.shared.clone();
        for batch in std::iter::once(Vec::new())
            .chain(std::iter::from_fn(|| shared.backlog.next_batch(LINGER)))
        {
            while !self.store(&batch) && shared.backlog.pause(RETRY_PAUSE) {}
        }
        self.connection.take().into_iter().for_each(part_with);
    }

    fn store(&mut self, batch: &[Arc<Record>]) -> bool {
        let path = self.shared.folder.join(rows::SCHEMA.file);
        let problem = self
            .write(batch)
            .err()
            .map(|error| format!("cannot write {}: {error}", path.display()));
        let before = std::mem::replace(&mut *self.shared.problem.lock(), problem.clone());
        match &problem {
            Some(problem) if before.as_ref() != Some(problem) => tracing::warn!("{problem}"),
            None if before.is_some() => tracing::info!("the ledger is being written again"),
            _ => {}
        }
        problem.is_none()
    }

    /// After an error the file is opened anew, in case the user has replaced it.
    fn write(&mut self, batch: &[Arc<Record>]) -> Result<(), DatabaseError> {
        let was_moved = !self.shared.folder.join(rows::SCHEMA.file).exists();
        self.connection
            .take_if(|_| was_moved)
            .into_iter()
            .for_each(part_with);
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => database::open(&self.shared.folder, &rows::SCHEMA)?,
        };
        self.on_open
            .take()
            .into_iter()
            .for_each(|on_open| on_open());
        if self.pruned.is_none_or(|at| at.elapsed() > PRUNE_INTERVAL) {
            let retention = *self.shared.retention.lock();
            rows::prune(&connection, retention, Timestamp::now())?;
            self.pruned = Some(Instant::now());
        }
        rows::insert(&mut connection, batch, &self.zone)?;
        self.connection = Some(connection);
        Ok(())
    }
}

/// The latest records are in the write-ahead log, and SQLite leaves them there if the file has been moved.
fn part_with(connection: Connection) {
    let _ = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
}
