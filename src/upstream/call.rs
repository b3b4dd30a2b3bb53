//! The HTTP step of an attempt.
//!
//! [`Call::send`] posts a body that has been fitted already, with the forwarded headers and the
//! secret. It returns the status, the headers and the unread body, and does not judge them.

use std::{
    convert::Infallible,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{self, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;

use super::{
    Connection, Forwarded, Transport,
    endpoint::{Secret, authorize, envelop},
};
use crate::{
    config::Cleared,
    json::Object,
    outcome::{Cause, Failure},
    protocol::Endpoint,
};

const MAX_ERROR_BYTES: usize = 64 << 10;
/// The status has already told us most of it, so a slow error body must not delay the fallback.
const ERROR_BODY_WAIT: Duration = Duration::from_millis(500);
const DRAIN_WAIT: Duration = Duration::from_secs(1);

pub struct Call<'a> {
    pub model: Cleared<'a>,
    pub secret: &'a Secret,
    pub endpoint: Endpoint,
    pub body: &'a Object,
    pub forwarded: Forwarded,
    pub last_event_id: Option<&'a [u8]>,
    pub connection: Connection,
    /// Set once a connection has taken the whole body. Before that, no model can have seen it.
    pub was_sent: Arc<AtomicBool>,
}

impl Call<'_> {
    pub async fn send(self, transport: &dyn Transport) -> Result<Response, Failure> {
        let model = &*self.model;
        let url = model
            .url(self.endpoint, self.body.view("stream").is_true())
            .ok_or(Cause::Untranslatable)?;
        let mut request = reqwest::Request::new(http::Method::POST, url);
        self.forwarded.add_to(&mut request);
        let headers = request.headers_mut();
        headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        );
        headers.insert(
            header::ACCEPT_ENCODING,
            HeaderValue::from_static("identity"),
        );

        if let Some(id) = self
            .last_event_id
            .and_then(|id| HeaderValue::from_bytes(id).ok())
        {
            headers.insert("last-event-id", id);
        }
        authorize(headers, model, self.secret);
        let body = envelop(self.body, headers, model, self.endpoint);
        *request.body_mut() = Some(reqwest::Body::wrap(Pieces {
            rest: body.to_pieces().into_iter(),
            was_sent: self.was_sent,
        }));

        let response = transport
            .send(request, model.timeouts.connect.0, self.connection)
            .await?;
        let (head, body) = response.into_parts();
        let coding = head.headers.get(header::CONTENT_ENCODING);
        let body = ResponseBody {
            is_gzipped: coding.is_some_and(|coding| coding.as_bytes().ends_with(b"gzip")),
            frames: body,
        };
        Ok(Response {
            status: head.status,
            headers: head.headers,
            body,
        })
    }
}

pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: ResponseBody,
}

pub struct ResponseBody {
    frames: reqwest::Body,
    is_gzipped: bool,
}

impl ResponseBody {
    pub fn is_gzipped(&self) -> bool {
        self.is_gzipped
    }

    /// `None` at a clean end.
    pub async fn read(&mut self) -> Result<Option<Bytes>, Failure> {
        let frame = self
            .frames
            .frame()
            .await
            .transpose()
            .map_err(|_| Cause::Reset)?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    /// As much of an error's body as comes quickly.
    pub async fn read_error(mut self) -> Vec<u8> {
        let mut body = Vec::new();
        let collect = async {
            while let (true, Ok(Some(more))) = (body.len() < MAX_ERROR_BYTES, self.read().await) {
                body.extend_from_slice(&more);
            }
        };
        let _ = tokio::time::timeout(ERROR_BODY_WAIT, collect).await;
        if self.is_gzipped {
            use std::io::Read;
            let packed = std::mem::take(&mut body);
            let _ = flate2::read::GzDecoder::new(&packed[..])
                .take(MAX_ERROR_BYTES as u64)
                .read_to_end(&mut body);
        }
        body.truncate(MAX_ERROR_BYTES);
        body
    }

    /// Reads on to the end in the background, without which the connection could not be used again.
    pub fn drain(mut self) {
        if !self.frames.is_end_stream() {
            tokio::spawn(tokio::time::timeout(DRAIN_WAIT, async move {
                while let Ok(Some(_)) = self.read().await {}
            }));
        }
    }
}

/// A request body of known length, sent without being copied into one buffer.
struct Pieces {
    rest: std::vec::IntoIter<Bytes>,
    was_sent: Arc<AtomicBool>,
}

impl Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut task::Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let piece = self.rest.next();
        self.was_sent.store(self.is_end_stream(), Ordering::Relaxed);
        Poll::Ready(piece.map(|piece| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.len() == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(
            self.rest
                .as_slice()
                .iter()
                .map(|piece| piece.len() as u64)
                .sum(),
        )
    }
}
