//! The TCP accept loop, with one HTTP/1 task for each connection.
//!
//! An accept error, such as running out of file descriptors, is logged once and retried after a
//! pause. On shutdown the loop stops, and each connection finishes its current request.

use std::{io, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use axum::Router;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpSocket, TcpStream},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;

use super::{App, guard::AnotherUser, prefix};
use crate::system::{open_files, peer};

/// The time allowed for a request's headers, and so also the idle timeout of a connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(15);
/// Connections beyond this number are closed as soon as they are accepted.
const MAX_CONNECTIONS: usize = 16_384;
/// How long a closing connection keeps reading and discarding what the client sends.
const LINGER: Duration = Duration::from_secs(5);
/// The pause after a failed `accept`, so that the loop does not spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub fn bind(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    crate::system::allow_rebinding(&socket)?;
    socket.bind(address)?;
    let listener = socket.listen(4096)?;
    listener.local_addr().map(|address| (listener, address))
}

pub async fn serve(
    listener: TcpListener,
    app: Arc<App>,
    router: Router,
    draining: CancellationToken,
    connections: TaskTracker,
) {
    let mut is_failing = false;
    while let Some(accepted) = draining.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, _)) if connections.len() <= MAX_CONNECTIONS => {
                is_failing = false;
                let needs_no_key = !app.engine.config().requires_key();
                let stranger =
                    (needs_no_key && peer::is_another_user(&stream)).then_some(AnotherUser);
                connections.spawn(serve_connection(
                    stream,
                    stranger,
                    router.clone(),
                    draining.child_token(),
                ));
            }
            Ok(_) => {}
            Err(error) => {
                if open_files::have_run_out(&error) {
                    app.engine.upstreams().note_lack_of_files();
                }
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!("cannot accept connections for now: {error}");
                }
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn serve_connection(
    mut stream: TcpStream,
    stranger: Option<AnotherUser>,
    router: Router,
    draining: CancellationToken,
) {
    let _ = stream.set_nodelay(true);
    let service = service_fn(|mut request| {
        prefix::strip(&mut request);
        if let Some(stranger) = stranger {
            request.extensions_mut().insert(stranger);
        }
        router.clone().oneshot(request)
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT);
    {
        let mut connection = pin!(builder.serve_connection(TokioIo::new(&mut stream), service));
        if draining
            .run_until_cancelled(connection.as_mut())
            .await
            .is_none()
        {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
    // A lingering close: closing while the client is still uploading would reset the connection,
    // and the client would never read our error response.
    let _ = stream.shutdown().await;
    draining
        .run_until_cancelled(timeout(
            LINGER,
            tokio::io::copy(&mut stream, &mut tokio::io::sink()),
        ))
        .await;
}
