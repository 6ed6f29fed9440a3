//! Sends a request to a backend: chooses an endpoint, and tries again only where that is safe.

mod backend;
mod balance;
mod destination;
mod dns;
mod endpoint;
pub mod http1;
mod http2;
mod pool;
mod tls;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Response};
use tokio::time::Instant;

pub use backend::Backend;
pub use destination::DestinationCheck;
pub use endpoint::Endpoint;
pub use pool::Pool;

use crate::body::{Next, Part, RequestBody};
use crate::request::RequestTarget;
use crate::spec::{HttpVersion, Reason, Transport};
use crate::stream::Stream;

const MAX_ATTEMPTS: u8 = 3;

/// A request as the backend will get it, less its framing.
pub struct Call<'a> {
    pub backend: &'a Arc<Backend>,
    pub transport: &'a Transport,
    pub method: &'a Method,
    pub target: &'a RequestTarget,
    /// With one Host, and no hop-by-hop header.
    pub headers: &'a HeaderMap,
    pub upgrade: Option<&'a HeaderValue>,
    pub accepts_trailers: bool,
    /// A head whose spelling of header names to follow.
    pub spelling: Option<&'a [u8]>,
    pub patience: Patience,
    /// How many requests may wait for this backend.
    pub places: usize,
}

#[derive(Clone, Copy)]
pub struct Patience {
    pub connect: Duration,
    /// For the backend to send or take anything.
    pub backend: Duration,
    /// For the client to send more of its body, before the reply starts.
    pub client: Duration,
}

/// What happened on the way, for the log and the metrics.
#[derive(Default)]
pub struct Trace {
    /// The last one tried.
    pub endpoint: Option<SocketAddr>,
    pub attempts: u8,
    /// From the start of the last attempt to the reply's head.
    pub latency: Option<Duration>,
    /// When the call had a spelling: an HTTP/1 reply's head as it arrived, or else empty.
    pub spelling: Option<Bytes>,
}

/// Where a reply's body comes from.
pub enum Download {
    Whole(Bytes),
    Http1(Box<http1::Transfer>),
    Http2(Box<http2::Transfer>),
    /// The backend switched protocols. The bytes are those that came with its reply.
    Tunnel(Box<(Stream, Bytes)>),
}

impl Download {
    /// Also carries on with the upload, which a reply need not wait for.
    pub fn poll_next(&mut self, cx: &mut Context<'_>, upload: &mut RequestBody) -> Poll<Next> {
        match self {
            Self::Whole(bytes) if !bytes.is_empty() => {
                Poll::Ready(Ok(Some(Part::Data(std::mem::take(bytes)))))
            }
            Self::Whole(_) | Self::Tunnel(_) => Poll::Ready(Ok(None)),
            Self::Http1(transfer) => transfer.poll_body(cx, upload),
            Self::Http2(transfer) => transfer.poll_body(cx, upload),
        }
    }

    /// Whether [`Download::while_blocked`] may have anything to do.
    pub fn needs_tending(&self, upload: &RequestBody) -> bool {
        match self {
            Self::Whole(_) | Self::Tunnel(_) => false,
            Self::Http1(_) => upload.length() != Some(0),
            Self::Http2(_) => true,
        }
    }

    /// Does what must not wait for the client to read. A client may send its whole body before it reads any.
    pub fn while_blocked(&mut self, cx: &mut Context<'_>, upload: &mut RequestBody) -> Result<(), Reason> {
        match self {
            Self::Whole(_) | Self::Tunnel(_) => Ok(()),
            Self::Http1(transfer) => transfer.while_blocked(cx, upload),
            Self::Http2(transfer) => transfer.while_blocked(cx, upload),
        }
    }

    /// The bytes still to come, where the framing tells.
    pub fn remaining(&self) -> Option<u64> {
        match self {
            Self::Whole(bytes) => Some(bytes.len() as u64),
            Self::Tunnel(_) => Some(0),
            Self::Http1(transfer) => transfer.remaining(),
            Self::Http2(transfer) => transfer.is_finished().then_some(0),
        }
    }
}

/// Gives the reply's head, without hop-by-hop headers. `spare` is an empty map for them to go in.
pub async fn send(
    pool: &Pool,
    call: &Call<'_>,
    body: &mut RequestBody,
    mut spare: HeaderMap,
    trace: &mut Trace,
) -> Result<Response<Download>, Reason> {
    let backend = call.backend;
    let _place = backend.enter(call.places)?;
    if backend.members().lookups.is_some() {
        Box::pin(dns::refresh(backend)).await;
    }
    let mut tried: Vec<Arc<Endpoint>> = Vec::new();
    loop {
        let endpoint = backend.pick(&tried)?;
        // Its other idle connections may be as dead as the one that just failed.
        let fresh = tried.iter().any(|tried| Arc::ptr_eq(tried, &endpoint));
        trace.endpoint = Some(endpoint.address);
        trace.attempts += 1;
        let (started, attempt) = (Instant::now(), endpoint.attempt());
        let lane = pool.lane(&endpoint, call.transport);
        let leg = Leg { pool, lane, address: endpoint.address, fresh, started };
        let outcome = match call.transport.version {
            HttpVersion::Http1 | HttpVersion::Http10 => {
                http1::send(leg, call, body, &mut spare, &mut trace.spelling).await
            }
            HttpVersion::Http2 => Box::pin(http2::send(leg, call, body)).await,
        };
        drop(attempt);
        let failure = match outcome {
            Ok(reply) => {
                endpoint.answered(*trace.latency.insert(started.elapsed()));
                return Ok(reply);
            }
            Err(failure) => failure,
        };
        if failure.blames_endpoint() && endpoint.failed(failure.reason) {
            backend.ejections.fetch_add(1, Relaxed);
        }
        tried.push(endpoint);
        if trace.attempts >= MAX_ATTEMPTS || !may_retry(&failure, call, body, tried.len()) {
            return Err(failure.reason);
        }
        backend.retries.fetch_add(1, Relaxed);
    }
}

fn may_retry(failure: &Failure, call: &Call<'_>, body: &mut RequestBody, tried: usize) -> bool {
    match failure.stage {
        // Dialling the same endpoint again at once would only fail again.
        Stage::Connecting => call.backend.members().endpoints.len() > tried && body.rewind(),
        Stage::Refused => body.rewind(),
        Stage::Sent { .. } => {
            failure.reason == Reason::BackendClosed
                && call.method.is_idempotent()
                && body.length() == Some(0)
                && body.rewind()
                && call.backend.spend_resend()
        }
        Stage::Replying => false,
    }
}

/// One attempt's way to its endpoint.
struct Leg<'a> {
    pool: &'a Pool,
    lane: std::rc::Rc<pool::Lane>,
    address: SocketAddr,
    /// Whether to pass over pooled connections.
    fresh: bool,
    started: Instant,
}

impl Leg<'_> {
    async fn dial(&self, patience: Patience) -> Result<Stream, Failure> {
        let dialled = Box::pin(self.pool.dial(&self.lane, self.address, patience.connect)).await;
        dialled.map_err(|reason| Failure { reason, stage: Stage::Connecting })
    }
}

struct Failure {
    reason: Reason,
    stage: Stage,
}

/// How far an attempt got, which decides whether another is safe.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Connecting,
    /// The backend cannot have acted on the request: it said so, or not a byte was written.
    Refused,
    /// The backend may have acted on the request, and has said nothing.
    Sent {
        reused: bool,
    },
    Replying,
}

impl Failure {
    /// A pooled connection that closes as we use it is an ordinary race, and says nothing about health.
    fn blames_endpoint(&self) -> bool {
        match self.stage {
            Stage::Connecting => true,
            Stage::Sent { reused } => {
                self.reason == Reason::BackendTimeout || (self.reason == Reason::BackendClosed && !reused)
            }
            Stage::Refused | Stage::Replying => false,
        }
    }
}
