//! The dashboard's query string: the time range, and which requests to list.
//!
//! A [`Filter`] turns the parameters into a ledger [`Search`], and builds links that change one
//! parameter and keep the rest.

use indexmap::IndexMap;
use jiff::{
    Timestamp,
    civil::{Date, DateTime},
    tz::TimeZone,
};

use super::history::{RANGES, Range};
use crate::{
    ledger::Search,
    outcome::{Outcome, Record},
};

/// The value of the `outcome` parameter that selects all requests that had trouble.
pub const TROUBLE: &str = "trouble";

/// The query parameters that are not empty, decoded and trimmed.
#[derive(Clone)]
pub struct Filter(IndexMap<String, String>);

impl Filter {
    pub fn read(query: &str) -> Self {
        let pairs = form_urlencoded::parse(query.as_bytes());
        let pairs = pairs.map(|(name, value)| (name.into_owned(), value.trim().to_owned()));
        Self(pairs.filter(|(_, value)| !value.is_empty()).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The chosen time range; the last 24 hours by default.
    pub fn range(&self) -> Range {
        let named = RANGES
            .into_iter()
            .find(|range| Some(range.name) == self.get("range"));
        named.unwrap_or(RANGES[1])
    }

    /// The address of this page, with one parameter set or removed.
    pub fn link(&self, name: &str, value: Option<&str>) -> String {
        let kept = self.0.iter().filter(|(kept, _)| *kept != name);
        let mut query = form_urlencoded::Serializer::new(String::new());
        query
            .extend_pairs(kept)
            .extend_pairs(value.map(|value| (name, value)));
        format!("/dashboard?{}", query.finish())
    }

    /// The whole filter as a query with its `?`, or nothing if it is empty.
    pub fn query(&self) -> String {
        let pairs = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(&self.0)
            .finish();
        if pairs.is_empty() {
            pairs
        } else {
            format!("?{pairs}")
        }
    }

    /// The address of the next page of requests. Its cursor is the time and id of `last`.
    pub fn link_to_older(&self, last: &Record) -> String {
        self.link(
            "before",
            Some(&format!("{}.{}", last.at.as_millisecond(), last.id)),
        )
    }

    /// The ledger search for these parameters. The error is a message about a malformed date.
    pub fn search(&self, zone: &TimeZone) -> Result<Search, &'static str> {
        let period = |name| {
            let read = |text| {
                period(text, zone).ok_or("Write a time as 2026-03-01, 2026-03-01 14:30 or 14:30.")
            };
            self.get(name).map(read).transpose()
        };
        let page = self.get("before").and_then(|place| {
            let (millis, id) = place.split_once('.')?;
            Some((
                Timestamp::from_millisecond(millis.parse().ok()?).ok()?,
                id.to_owned(),
            ))
        });
        let end = period("to")?.map(|period| (period.end, String::new()));
        let text = |name| self.get(name).map(String::from);
        Ok(Search {
            text: text("id"),
            outcome: Outcome::ALL
                .into_iter()
                .find(|outcome| Some(outcome.name()) == self.get("outcome")),
            troubled: self.get("outcome") == Some(TROUBLE),
            model: text("model"),
            client: text("client"),
            from: period("from")?.map(|period| period.start),
            before: page.into_iter().chain(end).min(),
            with_own_calls: self.get("probes").is_some(),
        })
    }
}

/// The day or the minute that `text` names. A time of day alone is today's.
fn period(text: &str, zone: &TimeZone) -> Option<std::ops::Range<Timestamp>> {
    let (start, length) = if !text.contains(':') {
        (
            DateTime::from(text.parse::<Date>().ok()?),
            jiff::Span::new().days(1),
        )
    } else {
        let today = || {
            Some(
                zone.to_datetime(Timestamp::now())
                    .date()
                    .to_datetime(format!("{text:0>5}").parse().ok()?),
            )
        };
        (
            text.parse().ok().or_else(today)?,
            jiff::Span::new().minutes(1),
        )
    };
    let at = |time: DateTime| zone.to_timestamp(time).ok();
    Some(at(start)?..at(start.checked_add(length).ok()?)?)
}
