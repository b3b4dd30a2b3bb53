//! Connects attempts to the client stream, and the client stream to the client.

use tokio::sync::{Mutex, MutexGuard};

use super::{Job, Outlet, Output, Served, attempt::AttemptError};
use crate::{
    config::Name,
    outcome::Failure,
    protocol::Usage,
    reply::{Batch, Finished},
    stream::{Answer, ClientStream, Incoming},
};

pub struct Delivery<'a> {
    job: &'a Job,
    outlet: &'a Outlet,
    /// An attempt locks this from its first output to its end, so two can never both write.
    client: Mutex<Client<'a>>,
}

struct Client<'a> {
    stream: ClientStream<'a>,
    /// The model that the response's headers would name.
    serving: Name,
}

/// Where one attempt puts its output.
pub struct Sink<'d, 'a> {
    delivery: &'d Delivery<'a>,
    client: Option<MutexGuard<'d, Client<'a>>>,
    incoming: Incoming,
}

impl<'a> Delivery<'a> {
    pub fn new(job: &'a Job, outlet: &'a Outlet) -> Self {
        let mut stream = ClientStream::new(&job.request, &job.choice.options);
        if job.keeps_a_copy {
            stream.keep_a_copy();
        }
        let serving = job.first_choice().name.clone();
        Self {
            job,
            outlet,
            client: Mutex::new(Client { stream, serving }),
        }
    }

    /// Between attempts.
    pub fn stream(&mut self) -> &ClientStream<'a> {
        &self.client.get_mut().stream
    }

    pub fn sink(&self, incoming: Incoming) -> Sink<'_, 'a> {
        Sink {
            delivery: self,
            client: None,
            incoming,
        }
    }

    pub fn into_answer(self) -> Option<Answer> {
        self.client.into_inner().stream.into_answer()
    }

    async fn announce(&self, client: &mut Client<'a>, model: &Name) -> Result<(), AttemptError> {
        if client.serving == *model {
            return Ok(());
        }
        client.serving = model.clone();
        let first_choice = &self.job.first_choice().name;
        let instead_of = (first_choice != model).then(|| first_choice.clone());
        let served = Served {
            model: model.clone(),
            instead_of,
            from_cache: false,
        };
        Ok(self.outlet.send(Output::Serving(served)).await?)
    }
}

impl<'a> Sink<'_, 'a> {
    pub fn incoming(&self) -> &Incoming {
        &self.incoming
    }

    /// Says which model is being asked, for headers that cannot wait for its output.
    pub async fn announce(&mut self) -> Result<(), AttemptError> {
        let Ok(mut client) = self.delivery.client.try_lock() else {
            return Ok(());
        };
        self.delivery
            .announce(&mut client, &self.incoming.model().name)
            .await
    }

    /// Waits for a slow client, which slows the provider down in turn.
    pub async fn pass(&mut self, batch: &mut Batch) -> Result<(), AttemptError> {
        if self.client.is_none() && !batch.has_output() {
            return Ok(());
        }
        let (stream, incoming) = self.claim().await?;
        let accepted = stream.accept(incoming, batch);
        self.flush().await?;
        Ok(accepted?)
    }

    pub async fn finish(
        &mut self,
        batch: &mut Batch,
        reply: Finished,
        usage: Option<Usage>,
    ) -> Result<(), AttemptError> {
        let (stream, incoming) = self.claim().await?;
        match stream.finish(incoming, batch, reply) {
            Ok(()) => Ok(()),
            Err(failure) => self.abandon(batch, failure, usage).await,
        }
    }

    /// Always an error: `failure`, unless the client has left.
    pub async fn abandon(
        &mut self,
        batch: &mut Batch,
        failure: Failure,
        usage: Option<Usage>,
    ) -> Result<(), AttemptError> {
        if self.client.is_some() || batch.has_output() {
            let (stream, incoming) = self.claim().await?;
            stream.abandon(incoming, batch, &failure, usage);
            self.flush().await?;
        }
        Err(failure.into())
    }

    async fn claim(&mut self) -> Result<(&mut ClientStream<'a>, &mut Incoming), AttemptError> {
        let client = match self.client.take() {
            Some(client) => client,
            None => {
                let mut client = self.delivery.client.lock().await;
                self.delivery
                    .announce(&mut client, &self.incoming.model().name)
                    .await?;
                client.stream.begin(&self.incoming);
                client
            }
        };
        Ok((&mut self.client.insert(client).stream, &mut self.incoming))
    }

    async fn flush(&mut self) -> Result<(), AttemptError> {
        let output = self
            .client
            .as_mut()
            .and_then(|client| client.stream.take_output());
        match output {
            Some(bytes) => Ok(self.delivery.outlet.send(Output::Part(bytes)).await?),
            None => Ok(()),
        }
    }
}
