//! `standin serve`: runs the daemon in the foreground. It reloads the config on SIGHUP or when a
//! watched file changes. On SIGTERM or SIGINT it lets open answers finish, until the shutdown
//! timeout or a second such signal.

use std::{convert::Infallible, time::Duration};

use super::Exit;
use crate::{
    config::{Sources, Span},
    ledger::Log,
    server::{Daemon, Lifetime, Poll, Reloader},
    system::{self, Signal, Signals},
};

const FILE_POLL: Duration = Duration::from_secs(1);

const SETTLING_TIME: Duration = Duration::from_millis(300);

pub async fn run(sources: Sources) -> Result<(), Exit> {
    // Stamp the files before loading them, so that an edit in between triggers a reload.
    let stamps = Reloader::stamps(&sources);
    let config = sources.load_to_serve()?;
    let _log = Log::start(config.settings.log_format);
    let models: Vec<_> = config
        .reachable_models(&config.default_route)
        .iter()
        .map(|model| model.name.clone())
        .collect();
    system::raise_the_limit_on_open_files();
    let mut signals = Signals::listen().map_err(Exit::failure)?;
    let daemon = Daemon::start(Lifetime::UntilStopped, config)?;
    let mut reloader = Reloader::new(&daemon, sources, stamps);
    tracing::info!(
        models = models.join(" > "),
        "listening on http://{}",
        daemon.address()
    );
    system::report_readiness();
    let grace = loop {
        tokio::select! {
            never = follow_changes(&mut reloader) => match never {},
            signal = signals.next() => match signal {
                Signal::Reload => reloader.reload().await,
                Signal::Stop => break daemon.engine().config().settings.timeouts.shutdown,
                Signal::StopAtOnce => break Span::seconds(0),
            },
        }
    };
    system::report_stopping();
    tracing::info!("stopping; open answers have {grace} to finish");
    daemon
        .stop(async { drop(tokio::time::timeout(grace.0, signals.stop()).await) })
        .await;
    Ok(())
}

/// Polls the watched files for ever, and reloads when one changes.
pub async fn follow_changes(reloader: &mut Reloader) -> Infallible {
    loop {
        tokio::time::sleep(FILE_POLL).await;
        // A file may be half written, so a change is loaded only once it has settled.
        while reloader.poll().await == Poll::Changing {
            tokio::time::sleep(SETTLING_TIME).await;
        }
    }
}
