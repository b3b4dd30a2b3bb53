//! What all calls to providers share: the transport, the rate limiter, and the fixes that models
//! have been found to need. Also notes when file descriptors run out, so that the user can be told.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    config::{Credential, Provider},
    fingerprint::Fingerprint,
    limits::{Cluster, Limiter},
    outcome::{Cause, Failure},
    upstream::{
        Call, Fix, FixScope, Histories, Issued, LearnedFixes, Login, Response, Secret, Transport,
        key_command::KeyCommands,
    },
};

pub struct Upstreams {
    transport: Arc<dyn Transport>,
    limiter: Limiter,
    learned_fixes: Mutex<LearnedFixes>,
    /// Which provider issued each answer id and sealed reasoning, since only the issuer accepts
    /// them back.
    issued: Issued,
    histories: Histories,
    key_commands: KeyCommands,
    /// When a connection last failed for lack of a file descriptor.
    out_of_files_at: Mutex<Option<Instant>>,
}

impl Upstreams {
    pub(super) fn new(transport: Arc<dyn Transport>, cluster: Option<Arc<Cluster>>) -> Self {
        Self {
            transport,
            limiter: Limiter::new(cluster),
            learned_fixes: Mutex::default(),
            issued: Issued::default(),
            histories: Histories::default(),
            key_commands: KeyCommands::default(),
            out_of_files_at: Mutex::default(),
        }
    }

    pub fn limiter(&self) -> &Limiter {
        &self.limiter
    }

    pub fn issued(&self) -> &Issued {
        &self.issued
    }

    pub fn histories(&self) -> &Histories {
        &self.histories
    }

    pub fn transport(&self) -> &dyn Transport {
        &*self.transport
    }

    /// The secret for a call with the provider's key number `key`, on behalf of a client with this login.
    pub async fn secret(
        &self,
        provider: &Provider,
        key: usize,
        login: Option<&Login>,
    ) -> Result<Secret, Failure> {
        match provider.credential {
            Credential::None => Ok(Secret::None),
            Credential::Command => self.key_commands.key(provider).await.map(Secret::Key),
            Credential::ClientLogin => Ok(Secret::Login(login.ok_or(Cause::NotPermitted)?.clone())),
            Credential::Variables => {
                provider
                    .keys
                    .get(key)
                    .cloned()
                    .map(Secret::Key)
                    .ok_or_else(|| {
                        Failure::with_detail(
                            Cause::BadKey,
                            &format!("{} holds no key", provider.settings.api_key_env.join(", ")),
                        )
                    })
            }
        }
    }

    pub fn key_commands(&self) -> &KeyCommands {
        &self.key_commands
    }

    pub async fn send(&self, call: Call<'_>) -> Result<Response, Failure> {
        let sent = call.send(&*self.transport).await;
        if sent
            .as_ref()
            .is_err_and(|failure| failure.cause == Cause::OutOfFiles)
        {
            self.note_lack_of_files();
        }
        sent
    }

    pub fn note_lack_of_files(&self) {
        *self.out_of_files_at.lock() = Some(Instant::now());
    }

    pub fn has_lately_lacked_files(&self) -> bool {
        const LATELY: Duration = Duration::from_secs(60);
        self.out_of_files_at
            .lock()
            .is_some_and(|at| at.elapsed() < LATELY)
    }

    /// The fixes that earlier calls of this kind needed, to apply before the first attempt.
    pub fn learned_fixes(
        &self,
        kind_of_call: Fingerprint,
        conversation: impl FnOnce() -> Fingerprint,
    ) -> Vec<Fix> {
        let matters = self.learned_fixes.lock().has_any_for_a_conversation();
        let conversation = matters.then(conversation);
        self.learned_fixes.lock().of(kind_of_call, conversation)
    }

    /// Remembers a fix that has led to an answer, if its scope is the conversation or it shortens
    /// the prompt.
    pub fn learn(
        &self,
        kind_of_call: Fingerprint,
        conversation: impl FnOnce() -> Fingerprint,
        fix: &Fix,
        scope: FixScope,
    ) {
        if scope == FixScope::Conversation || matches!(fix, Fix::Shorten(_)) {
            let conversation = conversation();
            self.learned_fixes
                .lock()
                .learn(kind_of_call, conversation, fix.clone());
        }
    }
}
