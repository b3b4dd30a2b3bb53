//! Hands the next request of an agent to a `standin drill` that waits for one. Nothing is kept while
//! none waits.

use bytes::Bytes;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{config::Name, protocol::Protocol};

const MOST_WAITING: usize = 8;

/// A client's request, with the projects that it was found to belong to.
pub struct Tapped {
    pub protocol: Protocol,
    pub body: Bytes,
    /// Only the headers that steer its routing.
    pub headers: HeaderMap,
    /// The client's label, on which the arm of a split depends.
    pub client: Name,
    pub projects: Vec<Name>,
}

#[derive(Default)]
pub struct Tap(Mutex<Vec<Listener>>);

struct Listener {
    /// A listener gets only requests that were made with its own key.
    account: Option<Name>,
    sender: oneshot::Sender<Tapped>,
}

impl Tap {
    /// `None` if too many are waiting already.
    pub fn listen(&self, account: Option<Name>) -> Option<oneshot::Receiver<Tapped>> {
        let mut listeners = self.0.lock();
        listeners.retain(|listener| !listener.sender.is_closed());
        (listeners.len() < MOST_WAITING).then(|| {
            let (sender, receiver) = oneshot::channel();
            listeners.push(Listener { account, sender });
            receiver
        })
    }

    /// `copy` is called only if somebody waits, and gives `None` for a request that is of no interest.
    pub fn offer(&self, account: Option<&Name>, copy: impl Fn() -> Option<Tapped>) {
        let mut listeners = self.0.lock();
        while let Some(at) = listeners
            .iter()
            .position(|listener| listener.account.as_ref() == account)
            && let Some(tapped) = copy()
        {
            let _ = listeners.swap_remove(at).sender.send(tapped);
        }
    }
}
