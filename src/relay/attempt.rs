//! One call to one model.
//!
//! An attempt fits the request to the model, waits for the rate limits and the budget, sends the
//! request, and feeds the reply to its sink. It always ends in one [`Report`], and settles its cost
//! and its permits, even if it is stopped half-way.

mod long_call;
mod receive;
mod refusal;
mod watch;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::{long_call::SoFar, receive::receive, watch::Watch};
use super::{Job, Outlet, attempt_error::AttemptError, deadline::Deadline, delivery::Sink, stored};
use crate::{
    config::{Cleared, Cloud, PromptCache},
    engine::{Accounting, Reservation, Upstreams},
    ledger::Tracker,
    limits::Permit,
    outcome::{Bill, Cause, Class, Failure},
    protocol::{Continuation, Endpoint, plain::Form},
    reply::{Expectation, ReplyReader},
    routing::{Remaining, Step},
    stream::{Precautions, Resumption},
    upstream::{
        Call, CallEnd, Fitted, Fix, Quota, Report, Response, Room, Secret, Stop, Tailoring,
        classify, fit, returned_headers,
    },
};

/// A pooled connection that its server has closed fails at once. One that takes longer than this
/// was probably dropped by the network, so the whole pool is replaced.
const SLOW_DEATH: Duration = Duration::from_secs(1);

pub struct Attempt<'a> {
    pub upstreams: &'a Upstreams,
    pub accounting: &'a Accounting,
    pub tracker: &'a Tracker,
    pub outlet: &'a Outlet,
    /// When the client's request arrived. The call's cost is charged to that day.
    pub arrived: Timestamp,
    pub job: &'a Job,
    pub step: Step,
    pub fixes: Vec<Fix>,
    /// The tokens to which this conversation was last shortened for the model.
    pub earlier_room: Option<u64>,
    /// What the client already has of the answer, if this call is to continue it.
    pub resumption: Resumption,
    /// Set once a connection has taken the request.
    pub was_sent: Arc<AtomicBool>,
}

/// What a call has done so far. It lives outside the call's future, so that a call which is stopped
/// is still reported.
struct Progress<'a, 'p> {
    report: Report,
    /// The call's place within the rate limits.
    permit: Option<Permit>,
    /// The money that is held for the call under a hard budget.
    reservation: Option<Reservation<'a>>,
    so_far: &'p Mutex<SoFar>,
    /// Set while the provider may charge for the call.
    reader: Option<ReplyReader<'a>>,
    /// Set once the call has been sent.
    watch: Option<Watch>,
}

impl<'a> Attempt<'a> {
    /// Makes the call, unless `stop` ends it first, and settles what it has used.
    pub async fn run(&self, sink: &mut Sink<'_, '_>, stop: impl Future<Output = Stop>) -> Report {
        let report = Report::new(self.step.model.clone(), self.step.key, Instant::now());
        let so_far = Mutex::default();
        let mut progress = Progress {
            report,
            permit: None,
            reservation: None,
            so_far: &so_far,
            reader: None,
            watch: None,
        };
        let end = tokio::select! {
            biased;
            result = self.call(&mut progress, sink) => match result {
                Ok(()) => CallEnd::Answered,
                Err(AttemptError::Failed(failure)) => CallEnd::Failed(failure),
                Err(AttemptError::Stopped(stop)) => CallEnd::Stopped(stop),
            },
            stop = stop => CallEnd::Stopped(stop),
            stop = self.oversee(&so_far) => CallEnd::Stopped(stop),
        };
        let Progress {
            mut report,
            permit,
            reservation,
            reader,
            watch,
            ..
        } = progress;
        let now = Instant::now();
        // A call that has timed out is reported as that, once another model has taken over.
        let end = match (
            end,
            watch.as_ref().and_then(|watch| watch.deadline.missed()),
        ) {
            (CallEnd::Stopped(Stop::Outpaced), Some(cause)) => CallEnd::Failed(cause.into()),
            (end, _) => end,
        };
        let silent_watch = watch.filter(|watch| watch.is_waiting_for_the_model);
        report.was_overdue = silent_watch.is_some_and(|watch| match end {
            CallEnd::Stopped(Stop::ClientLeft) => now >= watch.deadline.blamed_from(),
            CallEnd::Stopped(Stop::Outpaced) => self
                .step
                .vigilance
                .overdue_after
                .is_some_and(|limit| now - report.timing.began >= limit),
            _ => false,
        });
        // A connection that swallowed a call may be dead, and then so are the others in the pool.
        let was_silent = match &end {
            CallEnd::Failed(failure) if failure.cause == Cause::StaleConnection => {
                now - report.timing.began > SLOW_DEATH
            }
            CallEnd::Failed(failure) => failure.cause.class() == Class::Silent,
            _ => report.was_overdue,
        };
        if was_silent && report.timing.first_work.is_none() {
            self.upstreams.transport().start_afresh();
        }
        report.end = end;
        report.timing.ended = now;
        report.output_bytes = reader.as_ref().map_or(0, ReplyReader::output_bytes);
        report.join = sink.incoming().join();
        report.released_text = sink.incoming().released_text();
        let billed =
            reader.filter(|reader| reader.may_be_billed() && self.was_sent.load(Ordering::Relaxed));
        report.bill = billed.map(|reader| {
            let metered = reader.metered();
            Bill::new(
                &report.model,
                metered.usage,
                metered.is_estimate,
                self.arrived,
            )
        });
        self.tracker.call_ends(&report.model.name);
        let usd = report.bill.and_then(|bill| bill.usd).unwrap_or_default();
        if usd > 0.0 && self.costs_money() {
            let Job { caller, config, .. } = self.job;
            self.accounting
                .charge(caller.account.as_ref(), usd, self.arrived, config);
        }
        drop(reservation);
        if let Some(permit) = permit {
            let usage = report.bill.map(|bill| bill.usage).unwrap_or_default();
            let uncounted = if report.model.quirks.counts_cache_reads {
                0
            } else {
                usage.cached
            };
            permit.settle(usage.input.saturating_sub(uncounted));
        }
        report
    }

    async fn call(
        &self,
        progress: &mut Progress<'a, '_>,
        sink: &mut Sink<'_, '_>,
    ) -> Result<(), AttemptError> {
        let Self { job, step, .. } = self;

        let cleared = job
            .choice
            .clearance
            .check(&step.model, &job.config)
            .ok_or(Failure::from(Cause::NotPermitted))?;

        let request = stored::request_for(job, &step.model, &self.fixes, self.upstreams)?;
        let conversation = || job.thread.history(&job.request);
        let issued = self.upstreams.issued().seen_by(&step.model, &conversation);
        let secret = self
            .upstreams
            .secret(&step.model.provider, step.key, job.caller.login.as_ref())
            .await?;
        let fitted = async {
            let fitted = fit(
                request,
                &step.model,
                Tailoring {
                    issued: Some(&issued),
                    ..self.tailoring()
                },
            )?;
            Ok((self.check_the_window(&fitted, &secret).await?, fitted))
        };
        let (fewest_prompt_tokens, mut fitted) = fitted
            .await
            .map_err(|failure| self.rule_out(failure, &mut progress.report))?;
        let checks_the_call =
            job.request.forces_a_call() && fitted.body.raw("tool_choice").is_none();
        let is_as_asked =
            job.is_first_choice(&step.model) && fitted.keeps_the_format(request, &step.model);
        sink.take_precautions(Precautions {
            holds_it_whole: fewest_prompt_tokens > 0 || checks_the_call || self.passes_the_filter(),
            checks_the_call,
            checks_the_format: !is_as_asked,
        });
        self.wait_for_a_turn(progress).await?;
        progress.report.changes = std::mem::take(&mut fitted.changes);
        progress.report.is_shortened = fitted.omitted != Default::default();

        sink.call_begins(progress.report.timing.began).await?;
        let result = self
            .exchange(
                cleared,
                &secret,
                &fitted,
                self.reader(&fitted, fewest_prompt_tokens),
                progress,
                sink,
            )
            .await;
        result.map_err(|error| match error {
            AttemptError::Failed(failure) => self
                .interpret(
                    failure,
                    &secret,
                    &fitted,
                    sink.incoming().method(),
                    &mut progress.report,
                )
                .into(),
            AttemptError::Stopped(_) => error,
        })
    }

    fn tailoring(&self) -> Tailoring<'_> {
        let Self { job, step, .. } = self;
        // The catalogue's cap on output may be stale, so it is applied only to a fallback that has
        // an untried model behind it.
        let believes_the_catalogue =
            step.behind_it == Remaining::UntriedModel && !job.is_first_choice(&step.model);
        Tailoring {
            standing: job.standing(&step.model),
            issued: None,
            translations: Some(&job.translations),
            continuation: self.resumption.continuation.as_ref(),
            fixes: &self.fixes,
            listed_cap: step
                .model
                .max_output_tokens()
                .filter(|_| believes_the_catalogue),
            cache_key: (step.model.quirks.prompt_cache == PromptCache::Key)
                .then(|| job.thread.conversation(&job.request)),
        }
    }

    /// Guards against a server that cuts long prompts. Returns the fewest prompt tokens that the
    /// reply may report, which is zero unless the prompt is suspect.
    async fn check_the_window(&self, fitted: &Fitted, secret: &Secret) -> Result<u64, Failure> {
        let model = &self.step.model;
        if !model.quirks.cuts_long_prompts || self.job.request.endpoint != Endpoint::Chat {
            return Ok(0);
        }
        match Room::for_prompt(
            fitted.prompt_tokens(),
            model,
            secret,
            self.upstreams.transport(),
        )
        .await
        {
            Room::Enough => Ok(0),
            Room::Suspect { fewest_tokens } => Ok(fewest_tokens),
            Room::TooLittle { window } => Err(Failure::with_detail(
                Cause::Overflow,
                &format!("the server's window is {window} tokens"),
            )),
        }
    }

    /// Waits for the rate limits and the budget. The wait counts as queueing, not as the call's
    /// time.
    async fn wait_for_a_turn(&self, progress: &mut Progress<'a, '_>) -> Result<(), Failure> {
        let Step {
            model,
            key,
            max_queue_time,
            ..
        } = &self.step;
        let tokens = || {
            self.job
                .request
                .prompt_tokens()
                .saturating_sub(self.step.uncounted_tokens)
                + self.added_tokens()
        };
        let timing = &mut progress.report.timing;
        let admitted = async {
            let limiter = self.upstreams.limiter();
            progress.permit = limiter
                .admit_call(model, *key, tokens, *max_queue_time)
                .await?;
            let time_left = max_queue_time.saturating_sub(timing.began.elapsed());
            progress.reservation = self.reserve(time_left).await?;
            Ok::<_, Failure>(())
        };
        let admitted = admitted.await;
        timing.queued = timing.began.elapsed();
        admitted?;
        timing.began += timing.queued;
        Ok(())
    }

    /// Holds the call's likely cost against the hard budgets. This comes last, since money may have
    /// been spent during any earlier wait.
    async fn reserve(&self, max_queue_time: Duration) -> Result<Option<Reservation<'a>>, Failure> {
        let Job {
            caller,
            config,
            choice,
            ..
        } = self.job;
        let limits = caller.hard_budgets(config);
        if limits.is_empty() || choice.is_over_budget || !self.costs_money() {
            return Ok(None);
        }
        let usd = self.job.likely_cost(&self.step.model);
        if usd == Some(0.0) {
            return Ok(None);
        }
        let budgets = self.accounting.budgets();
        let reserved = budgets.reserve(
            &limits,
            caller.account.as_ref(),
            usd.unwrap_or_default(),
            max_queue_time,
        );
        reserved.await.map(Some)
    }

    fn costs_money(&self) -> bool {
        self.job.request.endpoint != Endpoint::CountTokens
    }

    /// Whether the route goes on if this model's content filter stops the call. The filter writes an
    /// apology into the answer, so such a reply is held until it is whole.
    fn passes_the_filter(&self) -> bool {
        self.job.choice.options.pass_azure_filter
            && matches!(
                self.step.model.provider.cloud(),
                Some(Cloud::Azure | Cloud::Foundry)
            )
    }

    /// Sends the request and reads the reply.
    async fn exchange(
        &self,
        cleared: Cleared<'_>,
        secret: &Secret,
        fitted: &Fitted,
        reader: ReplyReader<'a>,
        progress: &mut Progress<'a, '_>,
        sink: &mut Sink<'_, '_>,
    ) -> Result<(), AttemptError> {
        let Self { job, step, .. } = self;
        let model = &step.model;
        let mut forwarded = job.forwarded.to(model, job.first_choice());
        if Fix::form(&self.fixes) > Form::AsGiven || self.fixes.contains(&Fix::DropBetas) {
            forwarded = forwarded.without_betas();
        }
        let call = Call {
            model: cleared,
            secret,
            endpoint: job.request.endpoint,
            body: &fitted.body,
            forwarded,
            last_event_id: self.resumption.last_event_id.as_deref(),
            connection: step.connection,
            was_sent: self.was_sent.clone(),
        };
        progress.report.made_a_call = true;
        self.tracker
            .call_begins(&model.name, progress.report.timing.began);
        let reader = progress.reader.insert(reader);
        let deadline = Deadline::new(&job.request, step, progress.report.timing.began);
        let watch = progress.watch.insert(Watch::new(deadline));
        let sent = watch.wait(self.upstreams.send(call), sink, None).await?;
        let Response {
            status,
            headers,
            body,
        } = match sent {
            Ok(response) => response,
            Err(failure) => {
                progress.reader = None;
                return Err(failure.into());
            }
        };
        let context = job.context(model);
        let quota = Quota::read(&headers, model.quirks.limit_reset, context.now);
        self.upstreams
            .limiter()
            .heed(model, step.key, quota, progress.report.timing.began);
        if !status.is_success() {
            progress.reader = None;
            let error = body.read_error().await;
            return Err(classify(status.as_u16(), &headers, &error, context).into());
        }
        sink.reply_begins(returned_headers(
            &headers,
            model.protocol == job.request.protocol,
        ))
        .await?;
        if body.is_gzipped() {
            reader.expect_gzip();
        }
        let at_work = |now| self.tracker.call_shows_work(&model.name, now);
        receive(
            body,
            reader,
            watch,
            &mut progress.report.timing,
            sink,
            progress.so_far,
            at_work,
        )
        .await?;
        let conversation = || job.thread.history(&job.request);
        self.upstreams
            .issued()
            .note(model, conversation, reader.take_receipt());
        Ok(())
    }

    fn added_tokens(&self) -> u64 {
        self.resumption
            .continuation
            .as_ref()
            .map_or(0, Continuation::added_tokens)
    }

    fn reader(&self, sent: &Fitted, fewest_prompt_tokens: u64) -> ReplyReader<'a> {
        let model = &self.step.model;
        let dialect = model.protocol.dialect();
        ReplyReader::new(Expectation {
            context: self.job.context(model),
            trusts_done: model.provider.settings.trust_done,
            stops_loops: self.job.choice.options.stop_loops,
            recovers_calls: model.quirks.may_write_call_markup,
            lead: self.resumption.lead.clone(),
            output_cap: dialect.output_cap(&sent.body),
            needs_stored_history: !self.job.is_first_choice(model)
                && dialect.names_stored_history(&sent.body),
            fewest_prompt_tokens,
            added_tokens: self.added_tokens(),
            omitted_tokens: sent.omitted.tokens,
            fails_if_filtered: self.passes_the_filter(),
            is_as_asked: !sent.altered && self.job.is_first_choice(model),
            applies_stop_sequences: dialect
                .fields()
                .stop
                .is_none_or(|field| sent.body.raw(field).is_none())
                && (model.protocol != self.job.request.protocol
                    || Fix::form(&self.fixes) == Form::Bare),
        })
    }
}
