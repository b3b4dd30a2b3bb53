//! A request that has been accepted, from then until it is booked.
//!
//! Its answer comes from the models ([`Exchange::relay`]) or from the cache ([`Exchange::replay`]).
//! Either way it ends in [`Exchange::end`], the one place that writes the record and sends the
//! client's last bytes.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use tokio::time::Instant;

use super::{
    Job, Outlet, Output, Served,
    attempts::{self, unless_stopped},
    intake::admit_client,
    internal::keep_probing,
    outlet::Cost,
    route, stored,
};
use crate::{
    engine::Engine,
    ledger::Tracker,
    limits::Permit,
    outcome::{Attempt, Cause, Outcome, Purpose, Record},
    protocol::{ApiError, Endpoint},
    reply::{Batch, Expectation, Input, ReplyReader, Status},
    stream::{Answer, ClientStream},
    upstream::Context,
};

pub struct Exchange {
    pub job: Job,
    pub(super) engine: Arc<Engine>,
    pub(super) record: Record,
    pub(super) outlet: Outlet,
    pub(super) began: Instant,
}

pub enum End {
    Answered(Answer),
    Cached(Answer),
    Failed(ApiError),
    ClientLeft,
}

impl Exchange {
    pub fn open(engine: Arc<Engine>, job: Job, purpose: Purpose, outlet: Outlet) -> Self {
        Self {
            record: job.open_record(purpose),
            job,
            engine,
            outlet,
            began: Instant::now(),
        }
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    /// Asks the models until the answer is whole or none is left.
    pub async fn relay(&mut self) -> End {
        let permit = match self.admit().await {
            Ok(permit) => permit,
            Err(end) => return *end,
        };
        let mut end = attempts::run(self).await;
        if matches!(end, End::Failed(_)) && self.take_the_over_limit_route().await {
            end = attempts::run(self).await;
        }
        if let End::Answered(answer) = &mut end
            && self.record.model != self.record.first_choice
        {
            // A fallback's answer is not cached, since a later hit would pass it off as the first
            // choice's.
            answer.copy = None;
        }
        if let Some(permit) = permit {
            // Only the largest prompt counts against the client's token limit, so retries do not
            // use it up.
            let prompts = self.record.bills().map(|bill| bill.usage.input);
            permit.settle(prompts.max().unwrap_or_default());
        }
        end
    }

    /// Waits until the limits of the client's key have room for this request.
    async fn admit(&mut self) -> Result<Option<Permit>, Box<End>> {
        if self.record.purpose != Purpose::Client || self.job.caller.account.is_none() {
            return Ok(None);
        }
        let _shown_while_it_waits = self.track();
        let admission = admit_client(&self.engine, &self.job);
        match unless_stopped(admission, &self.engine, &self.outlet).await {
            Ok(Ok(permit)) => Ok(permit),
            Ok(Err(error)) => {
                let reason = &mut self.record.reason;
                *reason = format!("{reason}; the client is at its limit").into();
                Err(End::Failed(error).into())
            }
            Err(stop) => Err(End::from(stop).into()),
        }
    }

    /// Lists the request as open in `/health`, until the tracker is dropped.
    pub(super) fn track(&self) -> Tracker {
        let open_requests = self.engine.accounting().open_requests();
        open_requests.track(self.record.clone(), self.began)
    }

    /// Moves the job to `over_limit_route`, if the budget ran out while the request was waiting.
    /// Returns whether it did.
    async fn take_the_over_limit_route(&mut self) -> bool {
        let Self {
            job,
            engine,
            record,
            outlet,
            ..
        } = self;
        let mut failures = record
            .attempts
            .iter()
            .filter_map(|attempt| attempt.failure.as_ref());
        let met_the_limit = failures.any(|failure| failure.cause == Cause::OverBudget);
        if !met_the_limit
            || record.purpose != Purpose::Client
            || record.first_token_millis.is_some()
        {
            return false;
        }
        let routed = route(
            engine,
            &job.config,
            &job.request,
            &HeaderMap::new(),
            &job.caller,
            &job.choice.clearance,
        );
        let Some(mut choice) = routed.ok().filter(|choice| choice.is_over_budget) else {
            return false;
        };
        choice.options.buffer |= job.choice.options.buffer;
        job.choice = choice;
        job.keeps_a_copy = false;
        record.route = job.choice.label();
        record.reason = job.choice.reason.as_str().into();
        record.first_choice = job.first_choice().name.clone();
        record.attempts.retain(Attempt::made_a_call);
        let served = Served {
            model: record.first_choice.clone(),
            ..Served::default()
        };
        outlet.send(Output::Serving(Box::new(served))).await.is_ok()
    }

    /// Turns a cached answer into the form that this request asks for, streamed or whole. `None` if
    /// it cannot be read.
    pub fn replay(&self, stored: Bytes) -> Option<End> {
        let job = &self.job;
        let mut stream = ClientStream::new(&job.request, &job.choice.options);
        let (mut incoming, _) = stream.expect(job.first_choice(), None);
        let mut reader = ReplyReader::new(Expectation {
            context: Context {
                protocol: job.request.protocol,
                ..job.context(job.first_choice())
            },
            trusts_done: false,
            stops_loops: false,
            recovers_calls: false,
            lead: None,
            output_cap: None,
            needs_stored_history: false,
            fewest_prompt_tokens: 0,
            added_tokens: 0,
            omitted_tokens: 0,
            fails_if_filtered: false,
            is_as_asked: true,
            applies_stop_sequences: false,
        });
        let mut batch = Batch::default();
        reader.read(Input::Bytes(stored), &mut batch);
        let Status::Finished(finished) = reader.read(Input::End, &mut batch) else {
            return None;
        };
        stream.finish(&mut incoming, &mut batch, *finished).ok()?;
        stream.into_answer().map(End::Cached)
    }

    /// Books the request, and sends the client the end of its answer or its error.
    pub async fn end(self, end: End) {
        let Self {
            job,
            engine,
            mut record,
            outlet,
            began,
        } = self;
        record.outcome = outcome(&end, &record);
        record.millis = began.elapsed().as_millis() as u64;
        if record.purpose == Purpose::Client {
            keep_probing(&engine, &job.choice.models);
        }
        if record.purpose == Purpose::Client && job.request.endpoint == Endpoint::Chat {
            note_cache_misses(&mut record, &job, &engine);
            if matches!(end, End::Answered(_)) {
                engine.router().note_answer(&record, began);
            }
        }
        let from_cache = matches!(end, End::Cached(_)).then(|| {
            Output::Serving(Box::new(Served {
                model: record.model.clone(),
                from_cache: true,
                ..Served::default()
            }))
        });
        let closing = match end {
            End::Answered(answer) | End::Cached(answer) => {
                stored::remember(&job, &answer, &record, engine.upstreams());
                let baseline = job
                    .choice
                    .baseline
                    .tariff()
                    .map(|tariff| tariff.at(record.at));
                // If the baseline model itself answered and its provider stated a cost, that is the
                // baseline cost too.
                let stated = answer
                    .usage
                    .stated_usd
                    .filter(|_| record.model == job.choice.baseline.name);
                record.baseline_usd = stated.or(baseline.map(|tariff| tariff.of(&answer.usage)));
                Some(Output::Last {
                    bytes: answer.rest,
                    cost: record.usd().map(|usd| Cost {
                        usd,
                        caveats: record.caveats(),
                    }),
                })
            }
            End::Failed(error) => Some(Output::Failed(Box::new(error))),
            End::ClientLeft => None,
        };
        let booked = outlet
            .wants_record()
            .then(|| Output::Booked(Box::new(record.clone())));
        if job.request.endpoint != Endpoint::CountTokens {
            engine
                .accounting()
                .runs()
                .note(job.caller.run.as_ref(), &record);
            engine.accounting().book(record, &job.config);
        }
        for output in [from_cache, closing, booked].into_iter().flatten() {
            // A client that has left by now has missed nothing that we could still give it.
            let _ = outlet.send(output).await;
        }
    }

    /// From start to end, for a request that has no use for the cache.
    pub async fn serve(mut self) {
        let end = self.relay().await;
        self.end(end).await;
    }
}

/// Notes on each bill what it cost that the conversation's earlier prompt was not read from the
/// provider's cache.
fn note_cache_misses(record: &mut Record, job: &Job, engine: &Engine) {
    let Some(prompt) = record
        .bills()
        .find(|bill| !bill.estimated)
        .map(|bill| bill.usage.input)
    else {
        return;
    };
    let Some(earlier) = engine
        .accounting()
        .swap_last_prompt(job.thread.strand(&job.request), prompt)
    else {
        return;
    };
    for attempt in &mut record.attempts {
        let model = job
            .choice
            .models
            .iter()
            .find(|model| model.name == attempt.model);
        if let (Some(bill), Some(model)) = (&mut attempt.bill, model) {
            bill.note_misses(model, earlier);
        }
    }
}

fn outcome(end: &End, record: &Record) -> Outcome {
    let mut failures = record
        .attempts
        .iter()
        .filter_map(|attempt| attempt.failure.as_ref());
    match end {
        End::Answered(_) if record.model != record.first_choice => Outcome::Rescued,
        End::Answered(_)
            if failures.any(|failure| {
                !matches!(failure.cause, Cause::StaleConnection | Cause::Outpaced)
            }) =>
        {
            Outcome::Rescued
        }
        End::Answered(_) => Outcome::Answered,
        End::Cached(_) => Outcome::Cached,
        End::Failed(_) => Outcome::Failed,
        End::ClientLeft => Outcome::Cancelled,
    }
}
