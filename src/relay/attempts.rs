//! The attempt loop: the same for streamed and whole answers, and for every protocol.

use http::StatusCode;
use tokio::time::{Instant, sleep};

use super::{
    End, Exchange, Job, Outlet, attempt::Attempt, delivery::Delivery, notes::Notes, verdict,
};
use crate::{
    engine::Engine,
    outcome::{Purpose, Record},
    protocol::ApiError,
    routing::{Observation, Plan, Step},
    upstream::{CallEnd, Fix, Report, Stop},
};

pub async fn run(exchange: &mut Exchange) -> End {
    let Exchange {
        job,
        engine,
        record,
        outlet,
        began,
    } = exchange;
    let admitted = match record.purpose {
        Purpose::Client => unless_stopped(engine.admit_client(job), engine, outlet).await,
        Purpose::Probe | Purpose::Internal => Ok(Ok(None)),
    };
    let permit = match admitted {
        Ok(Ok(permit)) => permit,
        Ok(Err(error)) => {
            record.reason += "; the client is at its limit";
            return End::Failed(error);
        }
        Err(stop) => return stop.into(),
    };
    let mut plan = engine
        .router()
        .plan(&job.choice, job.retry, || job.conversation(), *began);
    plan.queued(began.elapsed());
    let attempts = Attempts {
        notes: job.choice.models.iter().map(|_| Notes::default()).collect(),
        engine,
        job,
        outlet,
        record,
        began: *began,
        plan,
    };
    let end = attempts.run().await;
    if let Some(permit) = permit {
        // A client is held to its one prompt, however many calls that took.
        let prompts = record.bills().map(|bill| bill.usage.input);
        permit.settle(prompts.max().unwrap_or_default());
    }
    end
}

struct Attempts<'a> {
    engine: &'a Engine,
    job: &'a Job,
    outlet: &'a Outlet,
    record: &'a mut Record,
    began: Instant,
    plan: Plan,
    /// By the plan's slot.
    notes: Vec<Notes>,
}

/// What follows an attempt.
enum Then {
    GoOn,
    Answered,
    Stop(Stop),
}

impl<'a> Attempts<'a> {
    async fn run(mut self) -> End {
        let Self {
            engine,
            job,
            outlet,
            ..
        } = self;
        let mut delivery = Delivery::new(job, outlet);
        while delivery.stream().can_go_on()
            && let Some(step) = self.plan.next(Instant::now())
        {
            if !step.pause.is_zero()
                && let Err(stop) = unless_stopped(sleep(step.pause), engine, outlet).await
            {
                return stop.into();
            }
            let slot = step.slot;
            let approach = self.notes[slot].approach(&step, delivery.stream());
            let (incoming, resumption) = delivery.stream().expect(&step.model, approach);
            let attempt = Attempt {
                upstreams: engine.upstreams(),
                job,
                fixes: self.fixes(&step),
                step,
                resumption,
            };
            let report = attempt
                .run(delivery.sink(incoming), stopped(engine, outlet))
                .await;
            match self.consume(slot, report, &mut delivery) {
                Then::GoOn => {}
                Then::Answered => break,
                Then::Stop(stop) => return stop.into(),
            }
        }
        match delivery.into_answer() {
            Some(answer) => End::Answered(answer),
            None => End::Failed(verdict::error(self.record, job)),
        }
    }

    fn fixes(&self, step: &Step) -> Vec<Fix> {
        let mut fixes = self
            .engine
            .upstreams()
            .learned_fixes(self.job.kind_of_call(&step.model));
        fixes.extend(self.notes[step.slot].fixes().cloned());
        fixes
    }

    /// Hands the report to each part that learns from it.
    fn consume(&mut self, slot: usize, report: Report, delivery: &mut Delivery) -> Then {
        let job = self.job;
        let notes = &mut self.notes[slot];
        notes.consume(&report);
        let retried = self
            .plan
            .consume(&report, notes.methods(&report.model, delivery.stream()));
        if job.reflects_on(&report.model) {
            let observation = Observation {
                report: &report,
                endpoint: job.request.endpoint,
                is_probe: self.record.purpose == Purpose::Probe,
                retried,
                failure_counted_at: &mut notes.failure_counted_at,
            };
            self.engine.router().consume(observation, &job.config);
        }
        let then = match report.end {
            CallEnd::Answered => {
                // Only now is it known that the fixes were right.
                for fix in notes.fixes_to_remember() {
                    self.engine
                        .upstreams()
                        .learn(job.kind_of_call(&report.model), fix.clone());
                }
                self.engine
                    .router()
                    .note_warmth(&report, || job.conversation(), &job.request);
                Then::Answered
            }
            CallEnd::Failed(_) => Then::GoOn,
            CallEnd::Stopped(stop) => Then::Stop(stop),
        };
        let first_output = report
            .timing
            .first_output
            .map(|at| (at - self.began).as_millis() as u64);
        self.record.first_token_millis = self.record.first_token_millis.or(first_output);
        self.record.model = report.model.name.clone();
        self.record.attempts.extend(report.into_entry(self.began));
        then
    }
}

async fn stopped(engine: &Engine, outlet: &Outlet) -> Stop {
    tokio::select! {
        biased;
        () = outlet.closed() => Stop::ClientLeft,
        () = engine.stopped() => Stop::Shutdown,
    }
}

async fn unless_stopped<T>(
    work: impl Future<Output = T>,
    engine: &Engine,
    outlet: &Outlet,
) -> Result<T, Stop> {
    tokio::select! {
        biased;
        done = work => Ok(done),
        stop = stopped(engine, outlet) => Err(stop),
    }
}

impl From<Stop> for End {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::ClientLeft => Self::ClientLeft,
            Stop::Shutdown => Self::Failed(ApiError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "shutting_down",
                "standin was stopped before the answer was complete.",
            )),
        }
    }
}
