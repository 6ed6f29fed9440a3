//! WebSockets on an HTTP/2 stream (RFC 8441). Routes and backends see the same handshake as from an HTTP/1 client.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Buf, Bytes};
use http::header::{CONTENT_LENGTH, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, UPGRADE};
use http::{HeaderValue, Method, StatusCode, request, response};
use postern_core::spec::Reason;
use tokio::io::AsyncWrite;

use crate::net::body::{Next, Part, RequestBody};
use crate::net::input::Input;
use crate::net::stream::Stream;
use crate::net::timer::InactivityTimer;
use crate::service::exchange::ResponseBody;
use crate::upstream::{BodySource, Lease, UpstreamBody};

pub const PROTOCOL: HeaderValue = HeaderValue::from_static("websocket");

/// Says whether the request asks for one, and if so makes it the GET that HTTP/1 has for that.
pub fn accept(head: &mut request::Parts) -> bool {
    let is_asked = head.method == Method::CONNECT
        && head
            .extensions
            .get::<h2::ext::Protocol>()
            .is_some_and(|it| it.as_str().eq_ignore_ascii_case("websocket"));
    if is_asked {
        let key = HeaderValue::try_from(STANDARD.encode(fastrand::u128(..).to_be_bytes()));
        head.method = Method::GET;
        head.headers.remove(CONTENT_LENGTH);
        head.headers.insert(SEC_WEBSOCKET_KEY, key.expect("base64 is a header value"));
    }
    is_asked
}

/// Turns the response to that GET into one that the client reads the same way: here any 2xx opens the WebSocket.
pub fn open(head: &mut response::Parts, body: &mut ResponseBody, mut from_client: RequestBody) {
    match std::mem::replace(&mut body.download, UpstreamBody::Whole(Bytes::new())) {
        UpstreamBody::Tunnel(tunnel) => {
            let (backend, lease, early) = *tunnel;
            let (mut input, inactivity) = (Input::default(), InactivityTimer::default());
            input.bytes.extend_from_slice(&early);
            let (limit, unsent) = (body.exchange.tunnel_timeout(), Some(Bytes::new()));
            body.download =
                UpstreamBody::Other(Box::new(Tunnel { backend, lease, input, unsent, inactivity, limit }));
            from_client.keep_nothing();
            body.exchange.body = from_client;
            head.status = StatusCode::OK;
            [UPGRADE, SEC_WEBSOCKET_ACCEPT].iter().for_each(|name| drop(head.headers.remove(name)));
        }
        refusal => {
            body.download = refusal;
            if head.status.is_success() {
                head.status = Reason::BadResponse.status();
                (body.exchange.status, body.exchange.reason) = (Some(head.status), Some(Reason::BadResponse));
            }
        }
    }
}

/// It ends when the backend closes.
struct Tunnel {
    backend: Stream,
    lease: Lease,
    input: Input,
    /// What the client sent last. `None` once the backend takes no more.
    unsent: Option<Bytes>,
    inactivity: InactivityTimer,
    limit: Duration,
}

impl Tunnel {
    fn poll_upload(&mut self, cx: &mut Context<'_>, upload: &mut RequestBody) -> Poll<Result<(), Reason>> {
        while let Some(unsent) = &mut self.unsent {
            let backend = Pin::new(&mut self.backend);
            if !unsent.is_empty() {
                match ready!(backend.poll_write(cx, unsent)) {
                    Ok(written @ 1..) => unsent.advance(written),
                    // The read will say how the backend left.
                    _ => self.unsent = None,
                }
                self.inactivity.reset();
            } else if upload.is_exhausted() {
                let _ = ready!(backend.poll_shutdown(cx));
                self.unsent = None;
            } else if let (_, Some(Part::Data(data))) =
                (ready!(backend.poll_flush(cx)), ready!(upload.poll_next(cx))?)
            {
                *unsent = data;
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl BodySource for Tunnel {
    fn poll_next(&mut self, cx: &mut Context<'_>, upload: &mut RequestBody) -> Poll<Next> {
        self.while_blocked(cx, upload)?;
        if self.input.bytes.is_empty() {
            match self.input.poll_fill(cx, &mut self.backend).map_err(|_| Reason::BackendClosed)? {
                Poll::Ready(0) => return Poll::Ready(Ok(None)),
                Poll::Ready(_) => self.inactivity.reset(),
                Poll::Pending => {
                    return self
                        .inactivity
                        .poll_exceeds(cx, self.limit)
                        .map(|()| Err(Reason::BackendTimeout));
                }
            }
        }
        Poll::Ready(Ok(Some(Part::Data(self.input.bytes.split().freeze()))))
    }

    fn while_blocked(&mut self, cx: &mut Context<'_>, upload: &mut RequestBody) -> Result<(), Reason> {
        self.check_permit(cx)?;
        if self.poll_upload(cx, upload)?.is_pending() && self.unsent.as_ref().is_some_and(|it| !it.is_empty())
        {
            upload.while_blocked(cx);
        }
        Ok(())
    }

    fn check_permit(&self, cx: &mut Context<'_>) -> Result<(), Reason> {
        self.lease.permit.poll_shed(cx).is_pending().then_some(()).ok_or(Reason::Overloaded)
    }

    fn remaining(&self) -> Option<u64> {
        None
    }
}
