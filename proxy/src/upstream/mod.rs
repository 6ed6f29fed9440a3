//! Sends a request to a backend: chooses an endpoint, and tries again only where that is safe.

mod backend;
mod balance;
pub mod checks;
mod destination;
mod dns;
mod endpoint;
pub mod fastcgi;
pub mod http1;
mod http2;
mod limit_store;
mod pool;
mod private;
mod resolver;
mod retry;
mod streams;
mod tls;

use std::cell::Cell;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

pub use backend::{Backend, KeyedBackend};
pub use balance::Choice;
use bytes::Bytes;
pub use destination::DestinationCheck;
pub use dns::review_external_names;
pub use endpoint::{Endpoint, Health};
use http::header::{CONTENT_SECURITY_POLICY, LINK};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
pub use limit_store::{Bucket, LimitStore, StoreUrl, StoreUrlError};
pub use pool::Pool;
use postern_core::policy::fastcgi::Params;
use postern_core::request::{Request, RequestTarget, remove_where};
use postern_core::spec::{Deadlines, HttpVersion, Reason, Retry, Transport};
pub use private::{Caller, PrivatePools};
use retry::{Failure, Stage};
pub use streams::{associate, connect};
pub use tls::{connect_to_operators, connect_unverified};
use tokio::time::{Instant, sleep, timeout_at};

use crate::net::body::{Next, Part, RequestBody};
use crate::net::budget::{BackendHolders, BackendPermit, Descriptor};
use crate::net::stream::Stream;
use crate::net::trace_context;

/// A request as the backend will get it, less its framing.
pub struct Call<'a> {
    pub caller: Caller<'a>,
    pub backend: &'a Arc<Backend>,
    pub choice: Choice,
    pub transport: &'a Transport,
    pub method: &'a Method,
    pub target: &'a RequestTarget,
    /// With one Host, and no hop-by-hop header.
    pub headers: &'a HeaderMap,
    /// The request whose added headers follow those.
    pub added_by: Option<&'a Request>,
    /// For a FastCGI backend.
    pub params: Option<&'a Params>,
    pub upgrade: Option<&'a HeaderValue>,
    pub accepts_trailers: bool,
    pub early_hints: Option<&'a dyn EarlyHints>,
    /// A head whose case of header names to follow.
    pub header_case: Option<&'a [u8]>,
    pub timeouts: UpstreamTimeouts,
    /// With the time when the request began.
    pub deadlines: Option<(&'a Deadlines, Instant)>,
    pub retry: Option<&'a Retry>,
    /// Its `traceparent` names the first attempt's span, and each later attempt has its own.
    pub is_traced: bool,
    /// How many requests may wait for this backend.
    pub places: usize,
}

/// Takes a backend's `103 Early Hints` to the client.
pub trait EarlyHints {
    fn send(&self, response: Response<()>);
}

impl Call<'_> {
    /// Only what browsers act on passes, since no header rule has seen it. `count` is of the interim responses so far.
    fn pass_on(&self, mut interim: Response<()>, count: usize) {
        const MOST: usize = 4;
        if let Some(hints) =
            self.early_hints.filter(|_| interim.status() == StatusCode::EARLY_HINTS && count < MOST)
        {
            remove_where(interim.headers_mut(), |name| name != LINK && name != CONTENT_SECURITY_POLICY);
            hints.send(interim);
        }
    }
}

/// A backend connection's place in the budget, for one that never returns to the pool.
pub struct Lease {
    _descriptor: Descriptor,
    pub permit: BackendPermit,
}

#[derive(Clone, Copy)]
pub struct UpstreamTimeouts {
    pub connect: Duration,
    /// For the backend to send anything.
    pub backend: Duration,
    /// For the backend to take more of the request.
    pub send: Duration,
    /// For the client to send more of its body, before the response starts.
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
    /// From the start of the last attempt to the response's head.
    pub latency: Option<Duration>,
    /// When the call kept header case: an HTTP/1 response's head as it arrived, or else empty.
    pub header_case: Option<Bytes>,
}

pub struct EarlierAttempt {
    pub endpoint: SocketAddr,
    pub status: StatusCode,
    /// Why there was no response. The status is then that reason's.
    pub failure: Option<Reason>,
    pub started: Instant,
    pub duration: Duration,
}

/// Where a response's body comes from.
pub enum UpstreamBody {
    Whole(Bytes),
    Http1(Box<http1::Transfer>),
    Http2(Box<http2::Transfer>),
    /// The backend switched protocols. The bytes are those that came with its response.
    Tunnel(Box<(Stream, Lease, Bytes)>),
    Other(Box<dyn BodySource>),
}

/// A kind of body that is too rare for a variant of its own. The methods are those of [`UpstreamBody`].
pub trait BodySource {
    fn poll_next(&mut self, cx: &mut Context<'_>, upload: &mut RequestBody) -> Poll<Next>;

    fn while_blocked(&mut self, cx: &mut Context<'_>, upload: &mut RequestBody) -> Result<(), Reason>;

    fn check_permit(&self, cx: &mut Context<'_>) -> Result<(), Reason>;

    fn remaining(&self) -> Option<u64>;
}

impl UpstreamBody {
    /// Also carries on with the upload, which a response need not wait for.
    pub fn poll_next(&mut self, cx: &mut Context<'_>, upload: &mut RequestBody) -> Poll<Next> {
        match self {
            Self::Whole(bytes) if !bytes.is_empty() => {
                Poll::Ready(Ok(Some(Part::Data(std::mem::take(bytes)))))
            }
            Self::Whole(_) | Self::Tunnel(_) => Poll::Ready(Ok(None)),
            Self::Http1(transfer) => transfer.poll_body(cx, upload),
            Self::Http2(transfer) => transfer.poll_body(cx, upload),
            Self::Other(source) => source.poll_next(cx, upload),
        }
    }

    /// Whether [`UpstreamBody::while_blocked`] may have anything to do.
    pub fn needs_tending(&self, upload: &RequestBody) -> bool {
        match self {
            Self::Whole(_) | Self::Tunnel(_) => false,
            Self::Http1(transfer) => upload.length() != Some(0) || transfer.may_be_shed(),
            Self::Http2(_) | Self::Other(_) => true,
        }
    }

    /// Does what must not wait for the client to read. A client may send its whole body before it reads any.
    pub fn while_blocked(&mut self, cx: &mut Context<'_>, upload: &mut RequestBody) -> Result<(), Reason> {
        match self {
            Self::Whole(_) | Self::Tunnel(_) => Ok(()),
            Self::Http1(transfer) => transfer.while_blocked(cx, upload),
            Self::Http2(transfer) => transfer.while_blocked(cx, upload),
            Self::Other(source) => source.while_blocked(cx, upload),
        }
    }

    /// Fails once its connection has to make room for another's.
    pub fn check_permit(&self, cx: &mut Context<'_>) -> Result<(), Reason> {
        match self {
            Self::Whole(_) | Self::Tunnel(_) | Self::Http2(_) => Ok(()),
            Self::Http1(transfer) => transfer.check_permit(cx),
            Self::Other(source) => source.check_permit(cx),
        }
    }

    /// The bytes still to come, where the framing tells.
    pub fn remaining(&self) -> Option<u64> {
        match self {
            Self::Whole(bytes) => Some(bytes.len() as u64),
            Self::Tunnel(_) => Some(0),
            Self::Http1(transfer) => transfer.remaining(),
            Self::Http2(transfer) => transfer.is_finished().then_some(0),
            Self::Other(source) => source.remaining(),
        }
    }
}

/// Gives the response's head, without hop-by-hop headers. `spare` is an empty map for them to go in.
pub async fn send(
    pool: &Pool,
    call: &Call<'_>,
    body: &mut RequestBody,
    mut spare: HeaderMap,
    trace: &mut Trace,
) -> Result<Response<UpstreamBody>, Reason> {
    let place = call.backend.enter(call.caller.holder(), call.places)?;
    place
        .unless_shed(pin!(try_endpoints(pool, call, body, &mut spare, trace)))
        .await
        .ok_or(Reason::BackendBusy)?
}

async fn try_endpoints(
    pool: &Pool,
    call: &Call<'_>,
    body: &mut RequestBody,
    spare: &mut HeaderMap,
    trace: &mut Trace,
) -> Result<Response<UpstreamBody>, Reason> {
    let (backend, caller) = (call.backend, call.caller);
    if backend.members().lookups.is_some() {
        Box::pin(dns::refresh(backend)).await;
    }
    let mut tried: Vec<Arc<Endpoint>> = Vec::new();
    let signs_in = private::signs_in(call.headers);
    loop {
        let signed_in = caller.private_endpoint(backend).filter(|_| tried.is_empty());
        let endpoint = signed_in.map_or_else(|| backend.pick(call.choice, &tried), Ok)?;
        // Its other idle connections may be as dead as the one that just failed.
        let is_repeat = tried.iter().any(|tried| Arc::ptr_eq(tried, &endpoint));
        trace.endpoint = Some(endpoint.address);
        trace.attempts += 1;
        let (started, attempt) = (Instant::now(), endpoint.attempt());
        let endpoint_pool = match signs_in {
            true => caller.open_private_pool(pool, &endpoint, call.transport),
            false => caller
                .private_pool(&endpoint, call.transport)
                .unwrap_or_else(|| pool.endpoint_pool(&endpoint, call.transport)),
        };
        let fresh = is_repeat || endpoint_pool.has_expired();
        trace.started = Some(started);
        let connecting = Cell::from_mut(&mut trace.connecting);
        let holders = backend.holders(caller.holder());
        let leg =
            Leg { pool, endpoint_pool, endpoint: &endpoint, holders, signs_in, fresh, started, connecting };
        let due = call.deadlines.and_then(|(deadlines, began)| deadlines.due(began, started));
        let outcome = match (due, call.transport.version) {
            _ if call.is_traced && !tried.is_empty() => {
                Box::pin(resend_traced(tried.len(), due, leg, call, body, &mut trace.header_case)).await
            }
            (Some(_), _) => Box::pin(send_by(due, leg, call, body, &mut trace.header_case)).await,
            (None, HttpVersion::Http1 | HttpVersion::Http10) => {
                http1::send(leg, call, body, spare, &mut trace.header_case).await
            }
            (None, HttpVersion::Http2) => Box::pin(http2::send(leg, call, body)).await,
            (None, HttpVersion::FastCgi) => Box::pin(fastcgi::send(leg, call, body)).await,
        };
        drop(attempt);
        let duration = started.elapsed();
        match &outcome {
            Ok(_) => endpoint.answered(started, duration),
            Err(failure) if failure.blames_endpoint() => backend.blame(&endpoint, failure.reason),
            Err(_) => {}
        }
        if !retry::is_wanted(&outcome, call, body, trace, duration) {
            let response = outcome.map_err(|failure| failure.reason)?;
            (trace.latency, trace.status) = (Some(duration), Some(response.status()));
            return Ok(response);
        }
        let failure = outcome.as_ref().err().map(|failure| failure.reason);
        let status = outcome.map_or_else(|failure| failure.reason.status(), |response| response.status());
        trace.earlier.push(EarlierAttempt { endpoint: endpoint.address, status, failure, started, duration });
        tried.push(endpoint);
        body.rewind();
        backend.retries.fetch_add(1, Relaxed);
        if let Some(backoff) = call.retry.and_then(|retry| retry.backoff) {
            Box::pin(sleep(backoff)).await;
        }
    }
}

/// A later attempt, under a span of its own.
async fn resend_traced(
    earlier: usize,
    due: Option<Instant>,
    leg: Leg<'_>,
    call: &Call<'_>,
    body: &mut RequestBody,
    header_case: &mut Option<Bytes>,
) -> Result<Response<UpstreamBody>, Failure> {
    let mut headers = call.headers.clone();
    trace_context::Context::of(&headers).inspect(|first| first.resent(earlier).write(&mut headers));
    send_by(due, leg, &Call { headers: &headers, ..*call }, body, header_case).await
}

/// One attempt with a deadline. Missing it says nothing of the endpoint's health: the route chose the time.
async fn send_by(
    due: Option<Instant>,
    leg: Leg<'_>,
    call: &Call<'_>,
    body: &mut RequestBody,
    header_case: &mut Option<Bytes>,
) -> Result<Response<UpstreamBody>, Failure> {
    let attempt = async {
        match call.transport.version {
            HttpVersion::Http2 => http2::send(leg, call, body).await,
            HttpVersion::FastCgi => fastcgi::send(leg, call, body).await,
            HttpVersion::Http1 | HttpVersion::Http10 => {
                http1::send(leg, call, body, &mut HeaderMap::new(), header_case).await
            }
        }
    };
    let Some(due) = due else { return attempt.await };
    let late = Failure { reason: Reason::BackendTimeout, stage: Stage::Responding };
    timeout_at(due, attempt).await.unwrap_or(Err(late))
}

/// One attempt's way to its endpoint.
struct Leg<'a> {
    pool: &'a Pool,
    endpoint_pool: Rc<pool::EndpointPool>,
    endpoint: &'a Arc<Endpoint>,
    holders: BackendHolders,
    /// Whether the request signs its connection in. If so, the endpoint pool is private.
    signs_in: bool,
    /// Whether to pass over pooled connections.
    fresh: bool,
    started: Instant,
    connecting: &'a Cell<Duration>,
}

impl Leg<'_> {
    /// To put one more connection to use, be it new or idle.
    fn permit(&self) -> Result<BackendPermit, Failure> {
        self.pool.budget.admit_to_backend(self.holders).ok_or(Failure::SHED)
    }

    async fn dial(
        &self,
        permit: &BackendPermit,
        timeouts: UpstreamTimeouts,
    ) -> Result<(Stream, Descriptor), Failure> {
        let mut dialling = Box::pin(self.pool.dial(
            &self.endpoint_pool,
            self.endpoint.address,
            &self.holders,
            timeouts.connect,
        ));
        let dialled = permit.unless_shed(dialling.as_mut()).await;
        self.connecting.set(self.started.elapsed());
        dialled.ok_or(Failure::SHED)?.map_err(|reason| Failure { reason, stage: Stage::Connecting })
    }
}
