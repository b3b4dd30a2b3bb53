//! Reads the ledger: totals since a given time, by model, route, client, conversation or project.
//!
//! Totals by conversation or project read every record. The others come from the stored
//! quarter-hour and daily totals, and so are quick at any size. They read single records only up to
//! the first whole quarter-hour, which keeps the start exact to the millisecond. The child module
//! `search` finds single requests.

mod search;

use std::{collections::BTreeMap, path::Path};

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use rusqlite::{Connection, params};

pub use self::search::Search;
use super::{DatabaseError, Totals, database, rows, unfinished};
use crate::{config::Name, outcome::Record};

const QUARTER_SECONDS: i64 = 900;

/// The period that one row of stored totals covers: a quarter-hour or a local day. Every time
/// zone's offset is a whole number of quarter-hours, so quarters add up to local days.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grain {
    Quarter,
    Day,
}

impl Grain {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Quarter => "quarter",
            Self::Day => "day",
        }
    }

    /// The first second of the period that holds `second`.
    pub fn start(self, second: i64, zone: &TimeZone) -> i64 {
        let midnight = || {
            Timestamp::from_second(second)
                .ok()?
                .to_zoned_datetime(zone.clone())
                .start_of_day()
                .ok()
        };
        match self {
            Self::Quarter => second - second.rem_euclid(QUARTER_SECONDS),
            Self::Day => midnight().map_or(second, |midnight| midnight.timestamp().as_second()),
        }
    }
}

/// The column by which totals are grouped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    Model,
    Route,
    Client,
}

/// A connection for reading the ledger. Its methods block.
pub struct Reports {
    connection: Connection,
    zone: TimeZone,
}

impl Reports {
    /// Opens the ledger, and books the unfinished requests of dead writers. Returns `None` if there
    /// is no ledger file yet.
    pub fn open(folder: &Path, zone: &TimeZone) -> Result<Option<Self>, DatabaseError> {
        let open = || {
            let mut connection = database::open_for_reading(folder, &rows::SCHEMA)?;
            let writers = unfinished::writers(folder);
            // The error is ignored, since a ledger that cannot be written can still be read.
            let _ =
                unfinished::book_orphans(&mut connection, zone, |owner| !writers.is_held(owner));
            Ok(Self {
                connection,
                zone: zone.clone(),
            })
        };
        Self::path(folder).exists().then(open).transpose()
    }

    pub fn path(folder: &Path) -> std::path::PathBuf {
        folder.join(rows::SCHEMA.file)
    }

    /// The totals from `since` on, for each name in `dimension`.
    pub fn by(
        &self,
        dimension: Dimension,
        since: Timestamp,
    ) -> Result<BTreeMap<String, Totals>, DatabaseError> {
        Ok(self
            .sums(dimension, None, since)?
            .into_iter()
            .map(|((_, name), totals)| (name, totals))
            .collect())
    }

    /// Like [`Self::by`], but also split by period. The key is the period's start, in Unix seconds,
    /// and the name.
    pub fn over_time(
        &self,
        dimension: Dimension,
        grain: Grain,
        since: Timestamp,
    ) -> Result<BTreeMap<(i64, String), Totals>, DatabaseError> {
        self.sums(dimension, Some(grain), since)
    }

    /// Adds up single records until the first whole quarter-hour, quarter totals until the first
    /// whole day, and daily totals from there. With no `grain`, each key's period is 0.
    fn sums(
        &self,
        dimension: Dimension,
        grain: Option<Grain>,
        since: Timestamp,
    ) -> Result<BTreeMap<(i64, String), Totals>, DatabaseError> {
        let snapshot = self.connection.unchecked_transaction()?;
        let first_quarter = (since.as_millisecond() - 1).div_euclid(QUARTER_SECONDS * 1000)
            * QUARTER_SECONDS
            + QUARTER_SECONDS;
        let first_day = "SELECT min(start) FROM totals WHERE grain = 'day' AND start >= ?";
        let first_day: Option<i64> =
            snapshot.query_row(first_day, [first_quarter], |row| row.get(0))?;
        let first_day = first_day
            .filter(|_| grain != Some(Grain::Quarter))
            .unwrap_or(i64::MAX);

        let mut sums = BTreeMap::<_, Totals>::new();
        let mut add = |second: i64, name: String, totals| {
            *sums
                .entry((
                    grain.map_or(0, |grain| grain.start(second, &self.zone)),
                    name,
                ))
                .or_default() += totals;
        };
        let column = match dimension {
            Dimension::Model => "model",
            Dimension::Route => "route",
            Dimension::Client => "client",
        };
        let columns: Vec<_> = Totals::COLUMNS
            .iter()
            .map(|column| format!("sum({column})"))
            .collect();
        let mut stored = snapshot.prepare(&format!(
            "SELECT start, {column}, {} FROM totals WHERE grain = ? AND start >= ? AND start < ? GROUP BY {}{column}",
            columns.join(", "),
            if grain.is_some() { "start, " } else { "" },
        ))?;
        for (grain, from, to) in [
            (Grain::Quarter, first_quarter, first_day),
            (Grain::Day, first_day, i64::MAX),
        ] {
            let mut rows = stored.query(params![grain.name(), from, to])?;
            while let Some(row) = rows.next()? {
                // A daily row is assigned to a local day by its noon, since the daemon that wrote
                // the row may be in another time zone.
                let second =
                    row.get::<_, i64>(0)? + if grain == Grain::Day { 12 * 3600 } else { 0 };
                add(second, row.get(1)?, Totals::read(row, 2)?);
            }
        }
        let mut singles = snapshot.prepare("SELECT * FROM requests WHERE at >= ? AND at < ?")?;
        for record in
            singles.query_map([since.as_millisecond(), first_quarter * 1000], rows::record)?
        {
            let record = record?;
            for (model, totals) in Totals::of(&record) {
                let name = match dimension {
                    Dimension::Model => model,
                    Dimension::Route => &record.route,
                    Dimension::Client => &record.client,
                };
                add(record.at.as_second(), name.to_string(), totals);
            }
        }
        Ok(sums)
    }

    /// Sums by a field that the stored totals lack, from the records themselves. Only the newest
    /// 10,000 groups get a row of their own.
    pub fn by_field(
        &self,
        field: fn(&Record) -> &Name,
        since: Timestamp,
    ) -> Result<BTreeMap<String, Totals>, DatabaseError> {
        const MAX_GROUPS: usize = 10_000;
        let mut sums = BTreeMap::<_, Totals>::new();
        let mut newest = self
            .connection
            .prepare("SELECT * FROM requests WHERE at >= ? ORDER BY at DESC")?;
        for record in newest.query_map([since.as_millisecond()], rows::record)? {
            let record = record?;
            let mut name = field(&record).to_string();
            if sums.len() >= MAX_GROUPS && !sums.contains_key(&name) {
                name = "(older)".into();
            }
            *sums.entry(name).or_default() += Totals::of(&record).map(|(_, totals)| totals).sum();
        }
        Ok(sums)
    }
}

/// This month's spending in dollars, by day and client, oldest first. Returns `None` if the ledger
/// cannot be read; the ledger's writer reports the reason.
pub fn spend_this_month(
    folder: &Path,
    zone: &TimeZone,
    now: Timestamp,
) -> Option<Vec<(Date, String, f64)>> {
    let Some(reports) = Reports::open(folder, zone).ok()? else {
        return Some(Vec::new());
    };
    let month = zone
        .to_datetime(now)
        .date()
        .first_of_month()
        .to_zoned_datetime(zone.clone())
        .ok()?;
    let days = reports
        .over_time(Dimension::Client, Grain::Day, month.timestamp())
        .ok()?
        .into_iter();
    days.map(|((start, client), totals)| {
        let date = zone.to_datetime(Timestamp::from_second(start).ok()?).date();
        Some((date, client, totals.usd))
    })
    .collect()
}
