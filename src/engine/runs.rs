//! The `standin run`s that use this daemon, each with a tally of what its agent has cost and who
//! answered it.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{
    config::Name,
    outcome::{Outcome, Record},
};

const MOST_RUNS: usize = 1024;
const MOST_STAND_INS: usize = 16;

#[derive(Default)]
pub struct Runs(watch::Sender<HashMap<Name, Tally>>);

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Tally {
    pub requests: u64,
    pub usd: f64,
    pub has_unpriced_calls: bool,
    /// The models that answered in place of the first choice.
    pub stand_ins: IndexMap<Name, StandIn>,
    /// The model that stood in for the latest answer, and when that answer ended.
    #[serde(skip)]
    latest: Option<(Name, i64)>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct StandIn {
    pub requests: u64,
    /// How long the model stood in, in all. Each unbroken series of its answers counts from the
    /// first to the last.
    pub millis: u64,
}

impl Tally {
    fn add(&mut self, record: &Record) {
        self.requests += 1;
        self.usd += record.usd().unwrap_or_default();
        self.has_unpriced_calls |= record.bills().any(|bill| bill.usd.is_none());
        let latest = self
            .latest
            .take()
            .filter(|(model, _)| *model == record.model);
        let has_room =
            self.stand_ins.len() < MOST_STAND_INS || self.stand_ins.contains_key(&record.model);
        if record.outcome == Outcome::Rescued && record.model != record.first_choice && has_room {
            let began = record.at.as_millisecond();
            let ended = began + record.millis as i64;
            let stand_in = self.stand_ins.entry(record.model.clone()).or_default();
            stand_in.requests += 1;
            stand_in.millis += (ended - latest.map_or(began, |(_, at)| at)).max(0) as u64;
            self.latest = Some((record.model.clone(), ended));
        }
    }
}

impl Runs {
    /// Returns whether there was room for the run.
    pub fn begin(&self, id: Name) -> bool {
        self.0.send_if_modified(|runs| {
            runs.len() < MOST_RUNS && runs.insert(id, Tally::default()).is_none()
        })
    }

    pub fn note(&self, id: Option<&Name>, record: &Record) {
        if let Some(id) = id {
            self.0
                .send_if_modified(|runs| runs.get_mut(id).map(|tally| tally.add(record)).is_some());
        }
    }

    pub fn end(&self, id: &Name) -> Option<Tally> {
        let mut tally = None;
        self.0.send_modify(|runs| tally = runs.remove(id));
        tally
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    /// Completes when a run has begun, or at once if one is under way.
    pub async fn first_begun(&self) {
        let _ = self.0.subscribe().wait_for(|runs| !runs.is_empty()).await;
    }

    pub async fn all_ended(&self) {
        let _ = self.0.subscribe().wait_for(HashMap::is_empty).await;
    }
}
