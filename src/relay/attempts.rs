//! The attempt loop: the same for streamed and whole answers, and for every protocol.

mod bookkeeping;
mod receive;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::StatusCode;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout_at};

use self::receive::Patience;
use super::{
    Engine, Gate, Job, Method, Outlet, Output, Served, gate::Conclusion, outlet::Gone, verdict,
};
use crate::{
    config::{Endpoint, Model, Name},
    limits::Permit,
    outcome::{Cause, Class, Failure, Outcome, Purpose, Record},
    protocol::{ApiError, json::Object},
    routing::{Plan, Step},
    upstream::{Call, Context, Fitted, Fix, FixScope, Quota, classify, diagnose, fit},
};

/// Serves `job` through `outlet`, and books it. Returns the answer as one body, if the job asks for a copy and the
/// first choice gave it unbroken.
pub async fn relay(
    engine: &Arc<Engine>,
    job: &Job,
    record: Record,
    outlet: &Outlet,
) -> Option<Bytes> {
    let mut relay = Relay {
        gate: Gate::new(&job.request, &job.choice.options, job.keeps_a_copy),
        notes: job.choice.models.iter().map(|_| Notes::default()).collect(),
        began: Instant::now(),
        client_permit: None,
        in_flight: None,
        uncounted: None,
        speaker: None,
        engine,
        job,
        outlet,
        record,
    };
    let end = tokio::select! {
        biased;
        end = relay.run() => end,
        () = outlet.closed() => Err(Halt::ClientLeft),
        () = engine.stopping.cancelled() => Err(Halt::Failed(shutting_down())),
    };
    relay.close_attempt(None);
    relay.count_failure();

    let Relay {
        mut record,
        began,
        client_permit,
        ..
    } = relay;
    if let Some(permit) = client_permit {
        // A client is held to its one prompt, however many calls that took.
        permit.settle(
            record
                .bills()
                .map(|bill| bill.usage.input)
                .max()
                .unwrap_or_default(),
        );
    }
    let is_first_choice = record.model == record.first_choice;
    let (output, copy) = match end {
        Ok(Conclusion { rest, usage, copy }) => {
            let mut failures = record
                .attempts
                .iter()
                .filter_map(|attempt| attempt.failure.as_ref());
            let was_troubled = failures.any(|failure| failure.cause != Cause::StaleConnection);
            record.outcome = if was_troubled || !is_first_choice {
                Outcome::Rescued
            } else {
                Outcome::Answered
            };
            record.baseline_usd = job
                .choice
                .baseline
                .settings
                .price
                .map(|price| price.of(&usage));
            (
                Some(Output::Last {
                    bytes: rest,
                    usd: record.usd(),
                }),
                copy.filter(|_| is_first_choice),
            )
        }
        Err(Halt::Failed(error)) => {
            record.outcome = Outcome::Failed;
            (Some(Output::Failed(Box::new(error))), None)
        }
        Err(Halt::ClientLeft) => (None, None),
    };
    record.millis = millis(began.elapsed());
    let report =
        (record.purpose != Purpose::Client).then(|| Output::Booked(Box::new(record.clone())));
    if job.request.endpoint != Endpoint::CountTokens {
        engine.book(record, &job.config);
    }
    for output in output.into_iter().chain(report) {
        let _ = outlet.send(output).await;
    }
    copy
}

struct Relay<'a> {
    engine: &'a Arc<Engine>,
    job: &'a Job,
    outlet: &'a Outlet,
    gate: Gate<'a>,
    record: Record,
    began: Instant,
    /// By the plan's slot.
    notes: Vec<Notes>,
    client_permit: Option<Permit>,
    in_flight: Option<InFlight>,
    /// A failure that the health window has not heard of, since the same model may yet make up for it.
    uncounted: Option<(usize, Arc<Model>, Cause)>,
    /// The model whose text the client was last given.
    speaker: Option<Name>,
}

/// What this request has learned about one model.
#[derive(Default)]
struct Notes {
    fixes: Vec<(Fix, FixScope)>,
    failed_methods: Vec<Method>,
    failure_counted_at: Option<Instant>,
}

/// Lives outside the call's future, so that a call which is dropped is still booked.
struct InFlight {
    model: Arc<Model>,
    began: Instant,
    changes: Vec<String>,
    /// The provider may charge for it.
    billable: bool,
    permit: Option<Permit>,
}

enum Halt {
    Failed(ApiError),
    ClientLeft,
}

enum Setback {
    Failure(Failure),
    ClientLeft,
}

impl<F: Into<Failure>> From<F> for Setback {
    fn from(failure: F) -> Self {
        Self::Failure(failure.into())
    }
}

impl From<Gone> for Setback {
    fn from(_: Gone) -> Self {
        Self::ClientLeft
    }
}

impl Relay<'_> {
    async fn run(&mut self) -> Result<Conclusion, Halt> {
        let Self { engine, job, .. } = *self;
        let (retry, at_limit) = (job.retry, job.choice.options.at_limit);
        if self.record.purpose == Purpose::Client {
            let admitted = engine.admit_client(job).await;
            let admitted =
                admitted.inspect_err(|_| self.record.reason += "; the client is at its limit");
            self.client_permit = admitted.map_err(Halt::Failed)?;
        }
        let mut plan = Plan::new(
            &job.choice.models,
            &engine.health(),
            retry,
            at_limit,
            fastrand::u64(..),
            self.began,
        );
        plan.queued(self.began.elapsed());

        while let Some(step) = plan.next(Instant::now()).filter(|_| self.gate.can_go_on()) {
            if self
                .uncounted
                .as_ref()
                .is_some_and(|(slot, ..)| *slot != step.slot)
            {
                self.count_failure();
            }
            if !step.pause.is_zero() {
                sleep(step.pause).await;
            }
            let failure = match self.attempt(&step, &mut plan).await {
                Ok(conclusion) => {
                    self.succeeded(&step);
                    return Ok(conclusion);
                }
                Err(Setback::ClientLeft) => return Err(Halt::ClientLeft),
                Err(Setback::Failure(failure)) => failure,
            };
            self.failed(&step, failure, &mut plan);
            self.flush(&step.model)
                .await
                .map_err(|Gone| Halt::ClientLeft)?;
        }
        Err(Halt::Failed(verdict::error(&self.record, job)))
    }

    async fn attempt(&mut self, step: &Step, plan: &mut Plan) -> Result<Conclusion, Setback> {
        let (engine, job, model) = (self.engine, self.job, &step.model);
        let (request, notes) = (&job.request, &mut self.notes[step.slot]);
        let methods = self
            .gate
            .methods(model, self.speaker.as_ref() == Some(&model.name));
        if methods
            .iter()
            .all(|method| notes.failed_methods.contains(method))
        {
            notes
                .failed_methods
                .retain(|method| *method != Method::Echo);
        }
        let method = methods
            .into_iter()
            .find(|method| !notes.failed_methods.contains(method));
        let mut fixes = engine
            .learned_fixes
            .lock()
            .of(job.forwarded.kind_of_call(model, request.endpoint));
        fixes.extend(notes.fixes.iter().map(|(fix, _)| fix.clone()));

        if self.record.model != model.name {
            self.record.model = model.name.clone();
            let instead_of =
                Some(self.record.first_choice.clone()).filter(|first| *first != model.name);
            self.outlet
                .send(Output::Serving(Served {
                    model: model.name.clone(),
                    instead_of,
                    from_cache: false,
                }))
                .await?;
        }
        let (began, changes) = (Instant::now(), Vec::new());
        let flight = self.in_flight.insert(InFlight {
            model: model.clone(),
            began,
            changes,
            billable: false,
            permit: None,
        });

        let continuation = self.gate.begin(model, method);
        let Fitted {
            body,
            changes,
            altered,
        } = fit(request, model, continuation.as_ref(), &fixes)
            .inspect_err(|_| plan.refund_call())?;
        let tokens = || {
            request.prompt_tokens()
                + continuation
                    .as_ref()
                    .map_or(0, |continuation| continuation.added_tokens())
        };
        let admitted = engine
            .limiter
            .admit_call(model, step.key, tokens, step.max_queue_time)
            .await;
        plan.queued(began.elapsed());
        flight.permit = admitted.inspect_err(|_| plan.refund_call())?;
        (flight.began, flight.changes, flight.billable) = (Instant::now(), changes, true);

        let patience = Patience::new(request, step, flight.began);
        let call = Call {
            model,
            key: step.key,
            endpoint: request.endpoint,
            body: &body,
            forwarded: (model.protocol == request.protocol).then_some(&job.forwarded),
            last_event_id: self
                .gate
                .last_event_id()
                .filter(|_| method == Some(Method::Resume))
                .map(|id| &id[..]),
            connection: step.connection,
        };
        let sent = timeout_at(patience.deadline, call.send(&engine.pool))
            .await
            .map_err(|_| patience.cause)?;
        flight.billable = sent.as_ref().is_ok_and(|reply| reply.status.is_success());
        let mut reply = sent?;

        let context = Context {
            config: &job.config,
            prompt: &request.body,
            protocol: model.protocol,
            now: Timestamp::now(),
        };
        engine.limiter.heed(
            model,
            step.key,
            Quota::read(&reply.headers, context.now),
            flight.began,
        );
        let result = if reply.status.is_success() {
            self.receive(reply, model, patience, context).await
        } else {
            let error = reply.error_body().await;
            Err(classify(reply.status.as_u16(), &reply.headers, &error, context).into())
        };
        let Err(Setback::Failure(failure)) = result else {
            return result;
        };
        let is_the_clients_own = !altered && method.is_none() && job.is_first_choice(model);
        Err(self
            .interpret(failure, step, &body, &fixes, method, is_the_clients_own)
            .into())
    }

    /// The same objection is a fix to make, a method to drop, the model's unfitness or the client's mistake,
    /// depending on what was sent.
    fn interpret(
        &mut self,
        mut failure: Failure,
        step: &Step,
        sent: &Object,
        fixes: &[Fix],
        method: Option<Method>,
        is_the_clients_own: bool,
    ) -> Failure {
        let notes = &mut self.notes[step.slot];
        if let Some((fix, holds)) = diagnose(&failure, sent, fixes) {
            notes.fixes.push((fix, holds));
            failure.cause = Cause::Fixable;
        } else if failure.cause == Cause::BadRequest
            && matches!(method, Some(Method::Resume | Method::Prefill))
        {
            failure.cause = Cause::MethodFailed;
        } else if failure.cause == Cause::BadRequest && !is_the_clients_own {
            failure.cause = Cause::Rejected;
        }
        if failure.cause == Cause::MethodFailed || failure.cause.class() == Class::WrongAnswer {
            notes.failed_methods.extend(method);
        }
        failure
    }

    async fn flush(&mut self, model: &Model) -> Result<(), Gone> {
        let Some(bytes) = self.gate.take_output() else {
            return Ok(());
        };
        self.speaker = Some(model.name.clone());
        self.outlet.send(Output::Part(bytes)).await
    }
}

fn millis(time: Duration) -> u64 {
    time.as_millis() as u64
}

fn shutting_down() -> ApiError {
    ApiError::new(
        StatusCode::SERVICE_UNAVAILABLE,
        "shutting_down",
        "standin was stopped before the answer was complete.",
    )
}
