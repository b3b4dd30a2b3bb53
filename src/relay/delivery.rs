//! Connects attempts to the client stream, and the client stream to the outlet.
//!
//! Several attempts may be open at once, and the [`Race`] says which of them may write. Each has a
//! [`Sink`], which claims the client stream when it is given work.

use std::time::Duration;

use http::HeaderMap;
use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::watch, time::Instant};

use super::{
    Job, Outlet, Output, Served,
    attempt_error::AttemptError,
    race::{Phase, Race, Room},
};
use crate::{
    outcome::Failure,
    protocol::Usage,
    reply::{Batch, Finished},
    stream::{Answer, ClientStream, Incoming, Precautions},
    upstream::Stop,
};

pub struct Delivery<'a> {
    job: &'a Job,
    outlet: &'a Outlet,
    /// Never locked across an `await`.
    stream: Mutex<ClientStream<'a>>,
    race: watch::Sender<Race>,
    /// What the handler was last told of who is serving.
    announced: Mutex<Served>,
}

/// Why an attempt is made.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// No other attempt is on time. If this one shows no work for `hedge_after`, it is hedged.
    Lead { hedge_after: Option<Duration> },
    /// The lead is slow.
    Hedge,
}

/// Where one attempt puts its output.
pub struct Sink<'d, 'a> {
    delivery: &'d Delivery<'a>,
    incoming: Incoming,
    slot: usize,
    role: Role,
    /// The provider's response headers that the client is to get.
    headers: HeaderMap,
    /// The client stream has taken output from this attempt.
    has_written: bool,
}

impl<'a> Delivery<'a> {
    pub fn new(job: &'a Job, outlet: &'a Outlet) -> Self {
        let mut stream = ClientStream::new(&job.request, &job.choice.options);
        if job.keeps_a_copy {
            stream.keep_a_copy();
        }
        let announced = Served {
            model: job.first_choice().name.clone(),
            ..Served::default()
        };
        Self {
            job,
            outlet,
            stream: Mutex::new(stream),
            race: watch::Sender::default(),
            announced: Mutex::new(announced),
        }
    }

    pub fn stream(&self) -> MutexGuard<'_, ClientStream<'a>> {
        self.stream.lock()
    }

    /// Enters an attempt in the race. It leaves when its sink is dropped.
    pub fn sink(&self, slot: usize, role: Role, incoming: Incoming) -> Sink<'_, 'a> {
        self.race.send_modify(|race| race.enter(slot));
        Sink {
            delivery: self,
            incoming,
            slot,
            role,
            headers: HeaderMap::new(),
            has_written: false,
        }
    }

    pub fn room(&self) -> Room {
        self.race.borrow().room()
    }

    pub fn forget_the_hedge(&self) {
        self.race.send_modify(Race::forget_the_hedge);
    }

    pub fn unpause(&self) {
        self.race.send_if_modified(Race::unpause);
    }

    /// Completes at the next change of the race after this is called.
    pub fn next_change(&self) -> impl Future<Output = ()> + use<> {
        let mut race = self.race.subscribe();
        async move { drop(race.changed().await) }
    }

    /// Waits until the attempt at `slot` has been outpaced.
    pub async fn outpaces(&self, slot: usize) {
        self.until(|race| race.phase(slot) == Some(Phase::Outpaced))
            .await;
    }

    pub fn into_answer(self) -> Option<Answer> {
        self.stream.into_inner().into_answer()
    }

    async fn until(&self, holds: impl FnMut(&Race) -> bool) {
        // This fails only if the sender is dropped, and `self` holds the sender.
        let _ = self.race.subscribe().wait_for(holds).await;
    }
}

impl Sink<'_, '_> {
    pub fn incoming(&self) -> &Incoming {
        &self.incoming
    }

    pub fn take_precautions(&mut self, precautions: Precautions) {
        self.incoming.precautions = precautions;
    }

    /// Notes that the call is being sent, so time in our own queues does not lead to a hedge.
    pub async fn call_begins(&mut self, now: Instant) -> Result<(), AttemptError> {
        let Role::Lead { hedge_after } = self.role else {
            return Ok(());
        };
        self.advance(Phase::Calling {
            hedge_at: hedge_after.map(|time| now + time),
        })?;
        self.announce().await
    }

    /// Takes the provider's headers for the client. The lead is announced at once, for a response
    /// that cannot wait for output. A hedge is announced only if it wins.
    pub async fn reply_begins(&mut self, headers: HeaderMap) -> Result<(), AttemptError> {
        self.headers = headers;
        if self.role != Role::Hedge && matches!(self.phase(), Some(Phase::Calling { .. })) {
            self.announce().await?;
        }
        Ok(())
    }

    /// Hands on a batch of a reply that has shown work. This waits for a slow client, which slows
    /// the provider down in turn.
    pub async fn pass(&mut self, batch: &mut Batch) -> Result<(), AttemptError> {
        self.claim().await?;
        let accepted = self.delivery.stream().accept(&mut self.incoming, batch);
        self.flush().await?;
        Ok(accepted?)
    }

    /// Hands on the end of a finished reply, which may still fail the client stream's checks.
    pub async fn finish(
        &mut self,
        batch: &mut Batch,
        reply: Box<Finished>,
        usage: Option<Usage>,
    ) -> Result<(), AttemptError> {
        self.claim().await?;
        let finished = self
            .delivery
            .stream()
            .finish(&mut self.incoming, batch, *reply);
        match finished {
            Ok(()) => Ok(()),
            Err(failure) => self.abandon(batch, failure, usage).await,
        }
    }

    /// Hands on the good part of a reply that has failed. Always returns an error: `failure`,
    /// unless the attempt has been stopped.
    pub async fn abandon(
        &mut self,
        batch: &mut Batch,
        failure: Failure,
        usage: Option<Usage>,
    ) -> Result<(), AttemptError> {
        if self.phase() == Some(Phase::Writing) || batch.has_output() {
            self.claim().await?;
            self.delivery
                .stream()
                .abandon(&mut self.incoming, batch, &failure, usage);
            self.flush().await?;
        }
        Err(failure.into())
    }

    /// Lets other models be tried, because this call has timed out. Returns false if the call
    /// cannot go on, since what it has written so far spoils the answer.
    pub fn make_room(&mut self, usage: Option<Usage>) -> bool {
        self.step_aside(Phase::TimedOut, usage)
    }

    /// Like [`Self::make_room`], for a call that is crawling. It also waits while the others are
    /// tried.
    pub async fn pause(&mut self, usage: Option<Usage>) -> bool {
        let may_go_on = self.step_aside(Phase::Paused, usage);
        if may_go_on {
            let slot = self.slot;
            self.delivery
                .until(|race| race.phase(slot) != Some(Phase::Paused))
                .await;
        }
        may_go_on
    }

    fn step_aside(&mut self, phase: Phase, usage: Option<Usage>) -> bool {
        let mut stream = self.delivery.stream();
        if self.phase() == Some(Phase::Writing) {
            stream.suspend(&self.incoming, usage);
        }
        !stream.is_spoiled() && self.advance(phase).is_ok()
    }

    fn phase(&self) -> Option<Phase> {
        self.delivery.race.borrow().phase(self.slot)
    }

    fn advance(&self, phase: Phase) -> Result<(), AttemptError> {
        let race = &self.delivery.race;
        let has_moved = race.send_if_modified(|race| race.advance(self.slot, phase));
        has_moved
            .then_some(())
            .ok_or(AttemptError::Stopped(Stop::Outpaced))
    }

    /// Becomes the writer, unless another attempt has been quicker.
    async fn claim(&mut self) -> Result<(), AttemptError> {
        if self.phase() == Some(Phase::Writing) {
            return Ok(());
        }
        self.advance(Phase::Writing)?;
        if !std::mem::replace(&mut self.has_written, true) {
            self.delivery.stream().begin(&mut self.incoming);
        }
        self.announce().await
    }

    /// Tells the handler that this attempt is serving, unless it knows.
    async fn announce(&self) -> Result<(), AttemptError> {
        let Delivery {
            job,
            outlet,
            announced,
            ..
        } = self.delivery;
        let model = &self.incoming.model().name;
        let first_choice = &job.first_choice().name;
        let served = Served {
            model: model.clone(),
            instead_of: (first_choice != model).then(|| first_choice.clone()),
            from_cache: false,
            headers: self.headers.clone(),
        };
        if std::mem::replace(&mut *announced.lock(), served.clone()) == served {
            return Ok(());
        }
        Ok(outlet.send(Output::Serving(Box::new(served))).await?)
    }

    async fn flush(&mut self) -> Result<(), AttemptError> {
        let Some(bytes) = self.delivery.stream().take_output() else {
            return Ok(());
        };
        Ok(self.delivery.outlet.send(Output::Part(bytes)).await?)
    }
}

impl Drop for Sink<'_, '_> {
    fn drop(&mut self) {
        self.delivery.race.send_modify(|race| race.leave(self.slot));
    }
}
