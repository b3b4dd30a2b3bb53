//! The in-memory table of requests in flight.
//!
//! Each request updates its entry through a [`Tracker`]. The health report lists the entries, and a
//! long call uses its entry to build the record that is booked if the process is killed.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    config::Name,
    outcome::{Attempt, Bill, Cause, Outcome, Record},
};

/// All requests in flight. The limit on connections bounds their number.
#[derive(Default)]
pub struct OpenRequests(Mutex<RequestTable>);

#[derive(Default)]
struct RequestTable {
    requests: HashMap<u64, OpenRequest>,
    last_key: u64,
}

#[derive(Clone)]
pub struct OpenRequest {
    /// The record as it was when tracking began, plus the attempts that have failed since.
    pub record: Record,
    pub began: Instant,
    /// The calls in flight, at most one for each model. There are several during a hedge, or while
    /// a call that has timed out stays open.
    pub calls: Vec<OpenCall>,
}

#[derive(Clone)]
pub struct OpenCall {
    pub model: Name,
    pub began: Instant,
    /// When the call last showed work, if it has.
    pub last_work: Option<Instant>,
    /// The estimated cost so far. Set only for a long call, by [`Tracker::interrupted`].
    estimate: Option<Bill>,
}

/// Keeps one request's entry up to date, and removes the entry on drop.
pub struct Tracker {
    all: Arc<OpenRequests>,
    key: u64,
}

impl OpenRequests {
    pub fn track(self: &Arc<Self>, record: Record, began: Instant) -> Tracker {
        let mut state = self.0.lock();
        state.last_key += 1;
        let key = state.last_key;
        state.requests.insert(
            key,
            OpenRequest {
                record,
                began,
                calls: Vec::new(),
            },
        );
        Tracker {
            all: self.clone(),
            key,
        }
    }

    /// Returns how many open requests satisfy `matches`, and the oldest `count` of those.
    pub fn oldest(
        &self,
        count: usize,
        matches: impl Fn(&OpenRequest) -> bool,
    ) -> (usize, Vec<OpenRequest>) {
        let state = self.0.lock();
        let mut all: Vec<_> = state
            .requests
            .values()
            .filter(|request| matches(request))
            .collect();
        all.sort_unstable_by_key(|request| request.began);
        (all.len(), all.into_iter().take(count).cloned().collect())
    }
}

impl Tracker {
    pub fn call_begins(&self, model: &Name, began: Instant) {
        self.update(|request| {
            request.calls.push(OpenCall {
                model: model.clone(),
                began,
                last_work: None,
                estimate: None,
            });
        });
    }

    pub fn call_shows_work(&self, model: &Name, now: Instant) {
        self.update_call(model, |call| call.last_work = Some(now));
    }

    pub fn call_ends(&self, model: &Name) {
        self.update(|request| request.calls.retain(|call| call.model != *model));
    }

    pub fn attempt_failed(&self, attempt: &Attempt) {
        self.update(|request| request.record.attempts.push(attempt.clone()));
    }

    /// Stores the estimated cost so far of the call to `model`, and returns the record to book if
    /// the process were killed now.
    pub fn interrupted(&self, model: &Name, estimate: Bill, now: Instant) -> Option<Record> {
        self.update_call(model, |call| call.estimate = Some(estimate));
        let OpenRequest {
            mut record,
            began,
            calls,
        } = self.all.0.lock().requests.get(&self.key)?.clone();
        record
            .attempts
            .extend(calls.into_iter().map(|call| Attempt {
                model: call.model,
                start_millis: (call.began - began).as_millis() as u64,
                millis: (now - call.began).as_millis() as u64,
                failure: Some(Cause::Interrupted.into()),
                join: None,
                changes: Vec::new(),
                is_shortened: false,
                same_model_at: None,
                bill: call.estimate,
            }));
        Some(Record {
            model: model.clone(),
            outcome: Outcome::Failed,
            millis: (now - began).as_millis() as u64,
            ..record
        })
    }

    fn update_call(&self, model: &Name, change: impl FnOnce(&mut OpenCall)) {
        self.update(|request| {
            request
                .calls
                .iter_mut()
                .find(|call| call.model == *model)
                .map(change);
        });
    }

    fn update(&self, change: impl FnOnce(&mut OpenRequest)) {
        self.all.0.lock().requests.get_mut(&self.key).map(change);
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        self.all.0.lock().requests.remove(&self.key);
    }
}
