//! The way to the providers: connections, limits, and what each model has been found to need.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{
    config::Fingerprint,
    limits::{Cluster, Limiter},
    outcome::Failure,
    upstream::{Call, Fix, Issued, LearnedFixes, Response, Transport},
};

pub struct Upstreams {
    transport: Arc<dyn Transport>,
    limiter: Limiter,
    learned_fixes: Mutex<LearnedFixes>,
    issued: Issued,
}

impl Upstreams {
    pub(super) fn new(transport: Arc<dyn Transport>, cluster: Option<Arc<Cluster>>) -> Self {
        Self {
            transport,
            limiter: Limiter::new(cluster),
            learned_fixes: Mutex::default(),
            issued: Issued::default(),
        }
    }

    pub fn limiter(&self) -> &Limiter {
        &self.limiter
    }

    pub fn issued(&self) -> &Issued {
        &self.issued
    }

    pub async fn send(&self, call: Call<'_>) -> Result<Response, Failure> {
        call.send(&*self.transport).await
    }

    pub fn learned_fixes(&self, kind_of_call: Fingerprint) -> Vec<Fix> {
        self.learned_fixes.lock().of(kind_of_call)
    }

    pub fn learn(&self, kind_of_call: Fingerprint, fix: Fix) {
        self.learned_fixes.lock().learn(kind_of_call, fix);
    }
}
