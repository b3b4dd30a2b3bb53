//! The attempt loop, which is the same for streamed and whole answers and for every protocol.
//!
//! Whenever the race has room, the plan says which model to call next, or how long to wait. A
//! timeout only makes room: the slow call stays open until another model shows work. Every report
//! goes to the plan, the models' health and the record. The loop ends when no call is open, and the
//! answer is whole or the plan has given up.

use std::{future::pending, sync::Arc, time::Duration};

use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use http::StatusCode;
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    End, Exchange, Job, Outlet,
    attempt::Attempt,
    delivery::{Delivery, Role},
    notes::Notes,
    race::Room,
    verdict,
};
use crate::{
    config::Model,
    engine::Engine,
    ledger::Tracker,
    outcome::{self, Purpose, Record, Resting},
    protocol::ApiError,
    routing::{Next, Observation, Plan, Step},
    upstream::{CallEnd, Fix, Report, Stop},
};

/// How often a waiting request checks whether one of its models has answered another request.
const RECOVERY_POLL: Duration = Duration::from_secs(2);

pub async fn run(exchange: &mut Exchange) -> End {
    let tracker = exchange.track();
    let Exchange {
        job,
        engine,
        record,
        outlet,
        began,
    } = exchange;
    let mut plan =
        engine
            .router()
            .plan(&job.choice, job.retry, &job.request, &job.thread, |model| {
                job.is_asked_for(model)
            });
    plan.queued(began.elapsed());
    record.resting = plan
        .resting()
        .map(|model| Resting {
            model: model.name.clone(),
            cause: engine.router().report(model, &job.config).last_cause,
        })
        .collect();
    let attempts = Attempts {
        notes: job.choice.models.iter().map(|_| Notes::default()).collect(),
        engine,
        job,
        outlet,
        record,
        tracker: &tracker,
        began: *began,
        plan,
    };
    attempts.run().await
}

struct Attempts<'a> {
    engine: &'a Engine,
    job: &'a Job,
    outlet: &'a Outlet,
    record: &'a mut Record,
    tracker: &'a Tracker,
    began: Instant,
    plan: Plan,
    /// What has been learned of each model, by the plan's slot.
    notes: Vec<Notes>,
}

/// What the loop waits for, besides the end of a call and a change in the race.
#[derive(Clone, Copy, PartialEq)]
enum Idle {
    UntilACallEnds,
    UntilTheHedge(Instant),
    Backoff(Duration),
}

/// A report, and the slot of its model.
type Numbered = (usize, Report);

impl<'a> Attempts<'a> {
    async fn run(mut self) -> End {
        let delivery = Delivery::new(self.job, self.outlet);
        let ended = self.call_until_the_end(&delivery).await;
        self.record
            .attempts
            .sort_by_key(|attempt| attempt.start_millis);
        match (ended, delivery.into_answer()) {
            (Err(stop), _) => stop.into(),
            (Ok(()), Some(answer)) => End::Answered(answer),
            (Ok(()), None) => self.give_up(),
        }
    }

    async fn call_until_the_end(&mut self, delivery: &Delivery<'a>) -> Result<(), Stop> {
        let mut calls = FuturesUnordered::new();
        let mut stopped = Ok(());
        loop {
            let idle = match stopped {
                Ok(()) => self.start_what_is_due(delivery, &mut calls),
                Err(_) => Idle::UntilACallEnds,
            };
            if calls.is_empty() && idle == Idle::UntilACallEnds {
                return stopped;
            }
            let change = delivery.next_change();
            tokio::select! {
                biased;
                Some((slot, report)) = calls.next() => {
                    stopped = stopped.and(self.consume(slot, report, delivery));
                }
                () = change => {}
                waited = self.wait(idle) => stopped = waited,
            }
        }
    }

    /// Starts a call if the race has room for one and the plan has one.
    fn start_what_is_due<'d>(
        &mut self,
        delivery: &'d Delivery<'a>,
        calls: &mut FuturesUnordered<BoxFuture<'d, Numbered>>,
    ) -> Idle {
        let now = Instant::now();
        let (step, role) = match delivery.room() {
            Room::None => return Idle::UntilACallEnds,
            Room::ForAHedgeAt(at) if now < at => return Idle::UntilTheHedge(at),
            Room::ForAHedgeAt(_) => {
                delivery.forget_the_hedge();
                let Some(step) = self.plan.hedge() else {
                    return Idle::UntilACallEnds;
                };
                (step, Role::Hedge)
            }
            Room::Now => match self.next(delivery, now) {
                Next::Call(step) => {
                    let hedge_after = step.hedge_after;
                    (step, Role::Lead { hedge_after })
                }
                Next::Wait(pause) => {
                    delivery.unpause();
                    return Idle::Backoff(pause);
                }
                Next::GiveUp => {
                    delivery.unpause();
                    return Idle::UntilACallEnds;
                }
            },
        };
        calls.push(Box::pin(self.attempt(step, role, delivery)));
        Idle::UntilACallEnds
    }

    fn next(&mut self, delivery: &Delivery, now: Instant) -> Next {
        if !delivery.stream().can_go_on() {
            return Next::GiveUp;
        }
        self.plan.next(now, |model, occasion| {
            self.engine.router().admit(model, occasion)
        })
    }

    async fn wait(&mut self, idle: Idle) -> Result<(), Stop> {
        match idle {
            Idle::UntilACallEnds => pending().await,
            Idle::UntilTheHedge(at) => sleep_until(at).await,
            Idle::Backoff(pause) => self.back_off(pause).await?,
        }
        Ok(())
    }

    /// Waits out a stretch of the pause, and ends the pause if a model has answered others meanwhile.
    async fn back_off(&mut self, pause: Duration) -> Result<(), Stop> {
        let router = self.engine.router();
        let began = Instant::now();
        let stretch = timeout(pause.min(RECOVERY_POLL), router.recovery());
        let recovery = unless_stopped(stretch, self.engine, self.outlet).await?;
        // A model that answers other requests may still fail this one. So the last allowed call is
        // made early only if a model has recovered.
        if recovery.is_ok() || self.plan.has_a_call_before_the_last() {
            self.plan.wake(Instant::now(), |model| {
                router.has_answered_since(model, began)
            });
        }
        Ok(())
    }

    /// Prepares an attempt, and returns the future that runs it. The future does not borrow the
    /// loop, so that a hedge can be started while it runs.
    fn attempt<'d>(
        &mut self,
        mut step: Step,
        role: Role,
        delivery: &'d Delivery<'a>,
    ) -> impl Future<Output = Numbered> + use<'d, 'a> {
        let Self {
            engine,
            job,
            outlet,
            tracker,
            ..
        } = *self;
        let arrived = self.record.at;
        let slot = step.slot;
        let notes = &mut self.notes[slot];
        let conversation = || job.thread.history(&job.request);
        let mut fixes = engine
            .upstreams()
            .learned_fixes(job.kind_of_call(&step.model), conversation);
        // A learned `Shorten` is not applied up front. Its size is the first to try if this prompt
        // needs shortening too.
        let earlier_room = Fix::room(&fixes);
        fixes.retain(|fix| !matches!(fix, Fix::Shorten(_)));
        fixes.extend(notes.fixes().cloned());
        if let Some(protocol) = Fix::protocol(&fixes, &step.model) {
            step.model = Arc::new(Model::clone(&step.model).speaking(protocol));
        }
        let (incoming, resumption) = {
            let stream = delivery.stream();
            stream.expect(&step.model, notes.approach(&step, &stream))
        };
        let mut sink = delivery.sink(slot, role, incoming);
        let attempt = Attempt {
            upstreams: engine.upstreams(),
            accounting: engine.accounting(),
            outlet,
            arrived,
            tracker,
            job,
            step,
            fixes,
            earlier_room,
            resumption,
            was_sent: Arc::default(),
        };
        async move {
            let stop = async {
                let outpaced = unless_stopped(delivery.outpaces(slot), engine, outlet);
                outpaced.await.err().unwrap_or(Stop::Outpaced)
            };
            (slot, attempt.run(&mut sink, stop).await)
        }
    }

    fn give_up(self) -> End {
        let now = self.began.elapsed().as_millis() as u64;
        let held_back = self
            .plan
            .held_back()
            .map(|model| outcome::Attempt::held_back(model.name.clone(), now));
        self.record.attempts.extend(held_back);
        End::Failed(verdict::error(self.record, self.job))
    }

    /// Hands the report to each part that learns from it. Fails if the request must end.
    fn consume(&mut self, slot: usize, report: Report, delivery: &Delivery) -> Result<(), Stop> {
        let job = self.job;
        let notes = &mut self.notes[slot];
        notes.consume(&report);
        let retried = self.plan.consume(
            slot,
            &report,
            notes.methods(&report.model, &delivery.stream()),
        );
        if job.reflects_on(&report.model) {
            let observation = Observation {
                report: &report,
                request: &job.request,
                is_probe: self.record.purpose == Purpose::Probe,
                retried,
                counted_failure: &mut notes.counted_failure,
            };
            self.engine.router().consume(observation, &job.config);
        }
        let stop = match report.end {
            CallEnd::Answered => {
                // Only now is it known that the fixes were right.
                let conversation = || job.thread.history(&job.request);
                for (fix, scope) in notes.fixes_that_worked() {
                    let kind = job.kind_of_call(&report.model);
                    self.engine
                        .upstreams()
                        .learn(kind, conversation, fix, *scope);
                }
                self.engine.router().note_warmth(
                    &report,
                    job.first_choice(),
                    &job.request,
                    &job.thread,
                );
                Ok(())
            }
            CallEnd::Failed(_) | CallEnd::Stopped(Stop::Outpaced) => Ok(()),
            CallEnd::Stopped(stop) => Err(stop),
        };
        let first_output = report
            .timing
            .first_output
            .map(|at| (at - self.began).as_millis() as u64);
        self.record.first_token_millis = self
            .record
            .first_token_millis
            .into_iter()
            .chain(first_output)
            .min();
        // A hedge that lost or failed is not who served.
        if matches!(report.end, CallEnd::Answered) || !delivery.stream().is_whole() {
            self.record.model = report.model.name.clone();
        }
        if let Some(entry) = report.into_entry(self.began, job.first_choice()) {
            if entry.failure.is_some() {
                self.tracker.attempt_failed(&entry);
            }
            self.record.attempts.push(entry);
        }
        stop
    }
}

/// Runs `work`, unless the client leaves or the daemon shuts down first.
pub(super) async fn unless_stopped<T>(
    work: impl Future<Output = T>,
    engine: &Engine,
    outlet: &Outlet,
) -> Result<T, Stop> {
    tokio::select! {
        biased;
        done = work => Ok(done),
        () = outlet.closed() => Err(Stop::ClientLeft),
        () = engine.stopped() => Err(Stop::Shutdown),
    }
}

impl From<Stop> for End {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::ClientLeft | Stop::Outpaced => Self::ClientLeft,
            Stop::Shutdown => Self::Failed(ApiError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "shutting_down",
                "standin was stopped before the answer was complete.",
            )),
        }
    }
}
