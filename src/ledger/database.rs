//! Opens the SQLite files of the ledger and the cache, and migrates them.
//!
//! A new file is readable by its owner only. The format version is SQLite's `user_version`. A file
//! from a newer standin or from another program is refused and left untouched.

use std::{io, path::Path, time::Duration};

use rusqlite::{Connection, OpenFlags, TransactionBehavior, backup::Backup};

const BUSY_WAIT: Duration = Duration::from_millis(500);

pub struct Schema {
    pub file: &'static str,
    /// Step `n` migrates a file from version `n` to `n + 1`. A released step is never edited.
    pub migrations: &'static [&'static str],
}

#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    #[error(
        "it was written by a newer standin (format {found}; this one knows {known}), so upgrade standin"
    )]
    Newer { found: usize, known: usize },
    #[error("it is not one of standin's files; move it away")]
    Foreign,
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Opens the file, creating it if need be, and migrates it to the current version.
pub fn open(folder: &Path, schema: &Schema) -> Result<Connection, DatabaseError> {
    let path = folder.join(schema.file);
    // Only SQLite may open an existing file: closing any other descriptor for it would release all
    // of this process's POSIX locks on the file.
    if !path.exists() {
        create_private(&path)?;
    }
    let mut connection = connect(&path)?;
    if version(&connection, schema)? < schema.migrations.len() {
        connection.execute_batch("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL")?;
        migrate(&mut connection, schema)?;
    }
    connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -1024")?;
    Ok(connection)
}

/// Opens an existing file for a report. A file of an older version is not migrated, since an older
/// standin may still be writing to it. The report reads a migrated copy, which SQLite deletes.
pub fn open_for_reading(folder: &Path, schema: &Schema) -> Result<Connection, DatabaseError> {
    let original = connect(&folder.join(schema.file))?;
    if version(&original, schema)? == schema.migrations.len() {
        return Ok(original);
    }
    let mut copy = Connection::open("")?;
    Backup::new(&original, &mut copy)?.run_to_completion(i32::MAX, BUSY_WAIT, None)?;
    migrate(&mut copy, schema)?;
    Ok(copy)
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(BUSY_WAIT)?;
    Ok(connection)
}

fn migrate(connection: &mut Connection, schema: &Schema) -> Result<(), DatabaseError> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for step in &schema.migrations[version(&transaction, schema)?..] {
        transaction.execute_batch(step)?;
    }
    transaction.pragma_update(None, "user_version", schema.migrations.len() as i64)?;
    Ok(transaction.commit()?)
}

/// The file's format version, which is 0 for an empty file. Fails for a foreign or newer file.
fn version(connection: &Connection, schema: &Schema) -> Result<usize, DatabaseError> {
    let sql = "SELECT user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_user_version";
    let (found, tables): (u32, u32) =
        connection.query_row(sql, [], |row| Ok((row.get(0)?, row.get(1)?)))?;
    match (found as usize, schema.migrations.len()) {
        (0, _) if tables > 0 => Err(DatabaseError::Foreign),
        (found, known) if found > known => Err(DatabaseError::Newer { found, known }),
        (found, _) => Ok(found),
    }
}

/// Creates an empty file at `path` and its folder, for the owner only. Keeps an existing file.
fn create_private(path: &Path) -> io::Result<()> {
    // Closing any handle to a database would release this process's SQLite locks on it.
    if path.exists() {
        Ok(())
    } else {
        crate::system::files::open(path).map(drop)
    }
}
