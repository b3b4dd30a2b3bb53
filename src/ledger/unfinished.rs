//! Long requests are noted while they run, so that their cost is booked even if their process is killed.

use std::path::Path;

use jiff::tz::TimeZone;
use rusqlite::{Connection, TransactionBehavior, params};

use super::{RunFiles, rows};
use crate::outcome::Record;

/// Whoever writes to the ledger holds one of these.
pub fn writers(folder: &Path) -> RunFiles {
    RunFiles {
        folder: folder.to_owned(),
        name: "writer",
    }
}

pub fn note(connection: &Connection, owner: u32, record: &Record) -> rusqlite::Result<()> {
    let json = serde_json::to_string(record).unwrap_or_default();
    let mut note = connection.prepare_cached("REPLACE INTO open_requests VALUES (?, ?, ?)")?;
    note.execute(params![record.id.as_str(), owner, json])
        .map(drop)
}

pub fn forget(connection: &Connection, record: &Record) -> rusqlite::Result<()> {
    let mut forget = connection.prepare_cached("DELETE FROM open_requests WHERE id = ?")?;
    forget.execute([record.id.as_str()]).map(drop)
}

/// Books the notes of each owner that has died. With none, it does not lock the file.
pub fn book_orphans(
    connection: &mut Connection,
    zone: &TimeZone,
    has_died: impl Fn(u32) -> bool,
) -> rusqlite::Result<()> {
    let owners: Vec<u32> = connection
        .prepare("SELECT DISTINCT owner FROM open_requests")?
        .query_map([], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    for owner in owners.into_iter().filter(|owner| has_died(*owner)) {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let notes: Vec<String> = transaction
            .prepare("DELETE FROM open_requests WHERE owner = ? RETURNING record")?
            .query_map([owner], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        let records: Vec<Record> = notes
            .iter()
            .filter_map(|json| serde_json::from_str(json).ok())
            .collect();
        rows::insert(&transaction, &records, zone)?;
        transaction.commit()?;
    }
    Ok(())
}
