//! Sends a request to a backend: chooses an endpoint, and tries again only where that is safe.

mod backend;
mod balance;
mod destination;
mod dns;
mod endpoint;
pub mod http1;
mod http2;
mod pool;
mod retry;
mod tls;

use std::cell::Cell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use tokio::time::{Instant, sleep, timeout_at};

pub use backend::Backend;
pub use balance::{Choice, owner};
pub use destination::DestinationCheck;
pub use endpoint::Endpoint;
pub use pool::Pool;
use retry::{Failure, Stage};
pub use tls::connect_unverified;

use crate::body::{Next, Part, RequestBody};
use crate::request::{Request, RequestTarget};
use crate::spec::{Deadlines, HttpVersion, Reason, Retry, Transport};
use crate::stream::Stream;

/// A request as the backend will get it, less its framing.
pub struct Call<'a> {
    pub backend: &'a Arc<Backend>,
    pub choice: Choice,
    pub transport: &'a Transport,
    pub method: &'a Method,
    pub target: &'a RequestTarget,
    /// With one Host, and no hop-by-hop header.
    pub headers: &'a HeaderMap,
    /// The request whose added headers follow those.
    pub added_by: Option<&'a Request>,
    pub upgrade: Option<&'a HeaderValue>,
    pub accepts_trailers: bool,
    /// A head whose spelling of header names to follow.
    pub spelling: Option<&'a [u8]>,
    pub patience: Patience,
    /// With the time when the request began.
    pub deadlines: Option<(&'a Deadlines, Instant)>,
    pub retry: Option<&'a Retry>,
    /// How many requests may wait for this backend.
    pub places: usize,
}

#[derive(Clone, Copy)]
pub struct Patience {
    pub connect: Duration,
    /// For the backend to send anything.
    pub backend: Duration,
    /// For the backend to take more of the request.
    pub send: Duration,
    /// For the client to send more of its body, before the reply starts.
    pub client: Duration,
}

/// What happened on the way, for the log and the metrics.
#[derive(Default)]
pub struct Trace {
    /// The last one tried.
    pub endpoint: Option<SocketAddr>,
    pub attempts: u8,
    /// The attempts before the last.
    pub earlier: Vec<EarlierAttempt>,
    /// Of the last attempt.
    pub started: Option<Instant>,
    pub connecting: Duration,
    pub status: Option<StatusCode>,
    /// From the start of the last attempt to the reply's head.
    pub latency: Option<Duration>,
    /// When the call had a spelling: an HTTP/1 reply's head as it arrived, or else empty.
    pub spelling: Option<Bytes>,
}

pub struct EarlierAttempt {
    pub endpoint: SocketAddr,
    pub status: StatusCode,
    pub duration: Duration,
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
        let endpoint = backend.pick(call.choice, &tried)?;
        // Its other idle connections may be as dead as the one that just failed.
        let fresh = tried.iter().any(|tried| Arc::ptr_eq(tried, &endpoint));
        trace.endpoint = Some(endpoint.address);
        trace.attempts += 1;
        let (started, attempt) = (Instant::now(), endpoint.attempt());
        let lane = pool.lane(&endpoint, call.transport);
        trace.started = Some(started);
        let connecting = Cell::from_mut(&mut trace.connecting);
        let leg = Leg { pool, lane, address: endpoint.address, fresh, started, connecting };
        let due = call.deadlines.and_then(|(deadlines, began)| deadlines.due(began, started));
        let outcome = match (due, call.transport.version) {
            (Some(due), _) => Box::pin(send_by(due, leg, call, body, &mut trace.spelling)).await,
            (None, HttpVersion::Http1 | HttpVersion::Http10) => {
                http1::send(leg, call, body, &mut spare, &mut trace.spelling).await
            }
            (None, HttpVersion::Http2) => Box::pin(http2::send(leg, call, body)).await,
        };
        drop(attempt);
        let duration = started.elapsed();
        match &outcome {
            Ok(_) => endpoint.answered(duration),
            Err(failure) if failure.blames_endpoint() => backend.blame(&endpoint, failure.reason),
            Err(_) => {}
        }
        if !retry::is_wanted(&outcome, call, body, trace, duration) {
            let reply = outcome.map_err(|failure| failure.reason)?;
            (trace.latency, trace.status) = (Some(duration), Some(reply.status()));
            return Ok(reply);
        }
        let status = outcome.map_or_else(|failure| failure.reason.status(), |reply| reply.status());
        trace.earlier.push(EarlierAttempt { endpoint: endpoint.address, status, duration });
        tried.push(endpoint);
        body.rewind();
        backend.retries.fetch_add(1, Relaxed);
        if let Some(backoff) = call.retry.and_then(|retry| retry.backoff) {
            Box::pin(sleep(backoff)).await;
        }
    }
}

/// One attempt with a deadline. Missing it says nothing of the endpoint's health: the route chose the time.
async fn send_by(
    due: Instant,
    leg: Leg<'_>,
    call: &Call<'_>,
    body: &mut RequestBody,
    spelling: &mut Option<Bytes>,
) -> Result<Response<Download>, Failure> {
    let attempt = async {
        match call.transport.version {
            HttpVersion::Http2 => http2::send(leg, call, body).await,
            _ => http1::send(leg, call, body, &mut HeaderMap::new(), spelling).await,
        }
    };
    let late = Failure { reason: Reason::BackendTimeout, stage: Stage::Replying };
    timeout_at(due, attempt).await.unwrap_or(Err(late))
}

/// A plain connection to any of the backend's endpoints, for bytes that we do not read.
pub async fn connect(pool: &Pool, backend: &Arc<Backend>, patience: Duration) -> Result<Stream, Reason> {
    dns::refresh(backend).await;
    let mut tried = Vec::new();
    loop {
        let endpoint = backend.pick(Choice::InTurn, &tried)?;
        let (lane, started) = (pool.lane(&endpoint, &Transport::default()), Instant::now());
        let reason = match pool.dial(&lane, endpoint.address, patience).await {
            Ok(stream) => {
                endpoint.answered(started.elapsed());
                return Ok(stream);
            }
            Err(reason) => reason,
        };
        backend.blame(&endpoint, reason);
        tried.push(endpoint);
        if tried.len() >= backend.members().endpoints.len().min(retry::USUAL_ATTEMPTS.into()) {
            return Err(reason);
        }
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
    connecting: &'a Cell<Duration>,
}

impl Leg<'_> {
    async fn dial(&self, patience: Patience) -> Result<Stream, Failure> {
        let dialled = Box::pin(self.pool.dial(&self.lane, self.address, patience.connect)).await;
        self.connecting.set(self.started.elapsed());
        dialled.map_err(|reason| Failure { reason, stage: Stage::Connecting })
    }
}
