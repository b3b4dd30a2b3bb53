//! Chooses the thread that does a request's work. One thread serves all connections, so parsing a
//! large body there would stall every other request. A request whose body or reply is over 1 MiB
//! gets a thread of its own.

use std::{cell::Cell, future::poll_fn, task::Poll};

use futures::future::BoxFuture;
use tokio::{
    runtime::Handle,
    task::{spawn_blocking, yield_now},
};
use tokio_util::task::TaskTracker;

tokio::task_local! {
    /// Set by a request on the shared lane that has met a large reply.
    static WANTS_A_THREAD: Cell<bool>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// The one thread that serves every connection.
    Shared,
    /// A thread for this request alone. The bound on request memory limits how many are started for
    /// large requests. That bound does not cover large replies.
    Own,
}

impl Lane {
    /// Parsing and translating a body of this size takes a few milliseconds.
    pub const LARGEST_SHARED_BODY: usize = 1 << 20;
    pub fn for_body(body: &[u8]) -> Self {
        if body.len() > Self::LARGEST_SHARED_BODY {
            Self::Own
        } else {
            Self::Shared
        }
    }

    /// Runs blocking `work` on this lane. `None` if the work's thread panicked or was cancelled.
    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        match self {
            Self::Shared => Some(work()),
            Self::Own => spawn_blocking(work).await.ok(),
        }
    }

    /// Moves the calling request to a thread of its own, unless it has one.
    pub async fn leave_the_shared_thread() {
        if WANTS_A_THREAD.try_with(|wants| wants.set(true)).is_ok() {
            yield_now().await;
        }
    }

    pub(super) fn spawn(
        self,
        tasks: &TaskTracker,
        work: impl Future<Output = ()> + Send + 'static,
    ) {
        let work = Box::pin(tasks.track_future(work));
        match self {
            Self::Shared => drop(tokio::spawn(run_shared(work))),
            Self::Own => run_on_a_new_thread(work),
        }
    }
}

/// Runs `work` until it is done, or until it asks for a thread of its own.
async fn run_shared(mut work: BoxFuture<'static, ()>) {
    let until_it_moves = poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Pending if WANTS_A_THREAD.with(Cell::get) => Poll::Ready(Lane::Own),
        progress => progress.map(|()| Lane::Shared),
    });
    if WANTS_A_THREAD.scope(Cell::new(false), until_it_moves).await == Lane::Own {
        run_on_a_new_thread(work);
    }
}

/// The thread is not from Tokio's blocking pool, which a few long answers would exhaust.
fn run_on_a_new_thread(work: BoxFuture<'static, ()>) {
    let runtime = Handle::current();
    if let Err(error) = std::thread::Builder::new().spawn(move || runtime.block_on(work)) {
        tracing::error!("cannot start a thread for a large request: {error}");
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[tokio::test]
    async fn a_request_can_move_to_its_own_thread_once() {
        let (sender, threads) = tokio::sync::oneshot::channel();
        Lane::Shared.spawn(&TaskTracker::new(), async {
            let mut seen = vec![thread::current().id()];
            for _ in 0..2 {
                Lane::leave_the_shared_thread().await;
                seen.push(thread::current().id());
            }
            sender.send(seen).unwrap();
        });
        let seen = threads.await.unwrap();
        assert!(seen[0] == thread::current().id() && seen[0] != seen[1] && seen[1] == seen[2]);
    }
}
