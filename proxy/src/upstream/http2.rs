//! HTTP/2 to a backend. Requests share a connection up to its stream limit, and then open another.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use h2::client::SendRequest;
use http::header::{CONTENT_LENGTH, HOST, TE};
use http::{HeaderValue, Request, Response, Uri, Version};
use postern_core::request::{is_unusual_in_target, push_escaped, strip_connection_headers};
use postern_core::spec::Reason;
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout};

use super::http1::head::MAX_HEAD_BYTES;
use super::{Call, Failure, Leg, Stage, UpstreamBody, UpstreamTimeouts};
use crate::net::body::{Next, Part, RequestBody};
use crate::net::budget::{BackendPermit, Descriptor};
use crate::net::http2_body::{Http2Reader, Http2Writer};
use crate::net::timer::InactivityTimer;

const STREAM_WINDOW: u32 = 256 << 10;
const MAX_STREAMS: u32 = 100;
/// Lets a dropped connection send its last frames.
const CLOSE_GRACE: Duration = Duration::from_secs(5);

pub struct Connection {
    sender: SendRequest<Bytes>,
    driver: AbortHandle,
    usage: Rc<Usage>,
    streams: Cell<usize>,
    idle_since: Cell<Instant>,
    /// A stream timed out, so the whole connection may be dead. Pings would tell, but gRPC servers hang up on
    /// clients that send them.
    suspect: Cell<bool>,
}

/// What a connection shares with the task that drives it.
struct Usage {
    /// One for all the streams, held while there are any.
    permit: RefCell<Option<BackendPermit>>,
    was_shed: Cell<bool>,
}

impl Connection {
    pub(super) fn idle_since(&self) -> Option<Instant> {
        (self.streams.get() == 0).then(|| self.idle_since.get())
    }

    pub(super) fn is_usable(&self, now: Instant, idle_limit: Duration) -> bool {
        let is_open = self.sender.clone().poll_ready(&mut Context::from_waker(Waker::noop()));
        matches!(is_open, Poll::Ready(Ok(())))
            && !self.suspect.get()
            && (self.streams.get() > 0 || now.saturating_duration_since(self.idle_since.get()) < idle_limit)
    }

    fn has_room(&self) -> bool {
        self.streams.get() < self.sender.current_max_send_streams().min(MAX_STREAMS as usize)
    }

    fn blame(&self, error: &h2::Error) -> Reason {
        match (self.usage.was_shed.get(), error.is_library()) {
            (true, _) => Reason::Overloaded,
            (false, true) => Reason::BadResponse,
            (false, false) => Reason::BackendClosed,
        }
    }

    async fn open(leg: &Leg<'_>, timeouts: UpstreamTimeouts) -> Result<Rc<Self>, Failure> {
        // Those who waited for an attempt that failed now dial side by side, and not one after another.
        let _opening = leg.endpoint_pool.opening.try_lock();
        let mut builder = h2::client::Builder::new();
        builder
            .enable_push(false)
            .initial_max_send_streams(MAX_STREAMS as usize)
            .initial_window_size(STREAM_WINDOW)
            // Different clients share this connection, so no number of slow ones may use up its window.
            .initial_connection_window_size(STREAM_WINDOW * (MAX_STREAMS + 1))
            .data_frame_budget(Http2Reader::SMALL_FRAME_BUDGET)
            .max_send_buffer_size(64 << 10)
            .max_header_list_size(MAX_HEAD_BYTES as u32);
        let permit = leg.permit()?;
        let (stream, descriptor) = leg.dial(&permit, timeouts).await?;
        let handshake = timeout(timeouts.connect, builder.handshake(stream)).await;
        let Ok(Ok((sender, driver))) = handshake else {
            return Err(Failure { reason: Reason::ConnectFailed, stage: Stage::Connecting });
        };
        let usage = Rc::new(Usage { permit: RefCell::new(Some(permit)), was_shed: Cell::new(false) });
        let connection = Rc::new(Self {
            sender,
            driver: tokio::task::spawn_local(drive(Box::pin(driver), usage.clone(), descriptor))
                .abort_handle(),
            usage,
            streams: Cell::new(0),
            idle_since: Cell::new(leg.started),
            suspect: Cell::new(false),
        });
        leg.endpoint_pool.http2.borrow_mut().push(connection.clone());
        Ok(connection)
    }
}

/// Each new stream wakes it, so it also gets to see each new permit.
async fn drive(mut driver: Pin<Box<impl Future>>, usage: Rc<Usage>, _descriptor: Descriptor) {
    poll_fn(move |cx| {
        if usage.permit.borrow().as_ref().is_some_and(|permit| permit.poll_shed(cx).is_ready()) {
            usage.was_shed.set(true);
            return Poll::Ready(());
        }
        driver.as_mut().poll(cx).map(drop)
    })
    .await;
}

impl Drop for Connection {
    fn drop(&mut self) {
        // The driver says goodbye by itself, unless the backend has stopped reading.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let driver = self.driver.clone();
            runtime.spawn(async move {
                tokio::time::sleep(CLOSE_GRACE).await;
                driver.abort();
            });
        }
    }
}

pub(super) async fn send(
    leg: Leg<'_>,
    call: &Call<'_>,
    body: &mut RequestBody,
) -> Result<Response<UpstreamBody>, Failure> {
    let request = request(call, body.length())
        .ok_or(Failure { reason: Reason::BadRequest, stage: Stage::Responding })?;
    let is_free = |connection: &&Rc<Connection>| {
        !leg.fresh && connection.has_room() && connection.is_usable(leg.started, leg.endpoint_pool.idle.get())
    };
    let find = || leg.endpoint_pool.http2.borrow().iter().find(is_free).cloned();
    let mut pooled = find();
    if pooled.is_none() && !leg.fresh {
        drop(leg.endpoint_pool.opening.lock().await);
        pooled = find();
    }
    let reused = pooled.is_some();
    let connection = match pooled {
        Some(connection) => connection,
        None => Connection::open(&leg, call.timeouts).await?,
    };
    if connection.usage.permit.borrow().is_none() {
        connection.usage.permit.replace(Some(leg.permit()?));
    }
    let (mut response, stream) = connection
        .sender
        .clone()
        .send_request(request, body.is_exhausted())
        .map_err(|_| Failure { reason: Reason::BackendClosed, stage: Stage::Refused })?;
    connection.streams.set(connection.streams.get() + 1);
    let mut upload = Upload {
        writer: Some(Http2Writer::new(stream, body.is_exhausted())),
        inactivity: InactivityTimer::default(),
        timeouts: call.timeouts,
        connection,
    };

    let sent = |reason| Failure { reason, stage: Stage::Sent { reused } };
    let mut count = 0;
    let response = poll_fn(|cx| {
        upload.advance(cx, body).map_err(sent)?;
        while call.early_hints.is_some()
            && let Poll::Ready(Some(Ok(interim))) = response.poll_informational(cx)
        {
            call.pass_on(interim, count);
            count += 1;
        }
        match Pin::new(&mut response).poll(cx) {
            Poll::Ready(response) => Poll::Ready(response.map_err(|error| match was_refused(&error) {
                true => Failure { reason: Reason::BackendClosed, stage: Stage::Refused },
                false => sent(upload.connection.blame(&error)),
            })),
            Poll::Pending if upload.awaits_client() => upload
                .inactivity
                .poll_exceeds(cx, body.await_client(call.timeouts.client))
                .map(|()| Err(sent(Reason::ClientTimeout))),
            Poll::Pending => upload.poll_backend_timeout(cx).map(|reason| Err(sent(reason))),
        }
    });
    let mut response = response.await?;
    upload.connection.usage.permit.borrow().iter().for_each(BackendPermit::set_busy);
    upload.inactivity.reset();
    strip_connection_headers(response.headers_mut());
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(|stream| {
        UpstreamBody::Http2(Box::new(Transfer { stream: Http2Reader::new(stream), upload, finished: false }))
    }))
}

/// The rest of an exchange, once the response's head has arrived.
pub struct Transfer {
    stream: Http2Reader,
    upload: Upload,
    finished: bool,
}

impl Transfer {
    pub fn is_finished(&self) -> bool {
        self.finished || self.stream.is_end_stream()
    }

    pub fn while_blocked(&mut self, cx: &mut Context<'_>, body: &mut RequestBody) -> Result<(), Reason> {
        self.stream.gather(cx);
        self.upload.advance(cx, body)
    }

    pub fn poll_body(&mut self, cx: &mut Context<'_>, body: &mut RequestBody) -> Poll<Next> {
        if self.is_finished() {
            return Poll::Ready(Ok(None));
        }
        self.upload.advance(cx, body)?;
        let Poll::Ready(part) = self.stream.poll_next(cx) else {
            return self.upload.poll_backend_timeout(cx).map(Err);
        };
        let part = part.map_err(|error| self.upload.connection.blame(&error))?;
        self.upload.inactivity.reset();
        self.finished = !matches!(part, Some(Part::Data(_)));
        Poll::Ready(Ok(part))
    }
}

/// The sending half of a stream. Dropping it unfinished resets the stream.
struct Upload {
    /// `None` once the backend wants no more. Whether that is an error shows in its response.
    writer: Option<Http2Writer>,
    inactivity: InactivityTimer,
    timeouts: UpstreamTimeouts,
    connection: Rc<Connection>,
}

impl Upload {
    fn awaits_client(&self) -> bool {
        self.writer.as_ref().is_some_and(|writer| !writer.is_done() && !writer.is_blocked())
    }

    /// Goes as far as it can. It fails only for the client's errors.
    fn advance(&mut self, cx: &mut Context<'_>, body: &mut RequestBody) -> Result<(), Reason> {
        while let Some(writer) = self.writer.as_mut().filter(|writer| !writer.is_done()) {
            let step = match writer.is_blocked() {
                true => writer.poll_send(cx),
                false => body.poll_next(cx)?.map(|part| writer.push(part, body.is_exhausted())),
            };
            match step {
                Poll::Ready(Ok(())) => self.inactivity.reset(),
                Poll::Ready(Err(_)) => self.writer = None,
                Poll::Pending if writer.is_blocked() => {
                    body.while_blocked(cx);
                    break;
                }
                Poll::Pending => break,
            }
        }
        Ok(())
    }

    fn poll_backend_timeout(&mut self, cx: &mut Context<'_>) -> Poll<Reason> {
        let is_blocked = self.writer.as_ref().is_some_and(Http2Writer::is_blocked);
        self.inactivity
            .poll_exceeds(cx, if is_blocked { self.timeouts.send } else { self.timeouts.backend })
            .map(|()| {
                self.connection.suspect.set(true);
                Reason::BackendTimeout
            })
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.connection.streams.set(self.connection.streams.get() - 1);
        self.connection.idle_since.set(Instant::now());
        if self.connection.streams.get() == 0 {
            self.connection.usage.permit.take();
        }
    }
}

fn request(call: &Call<'_>, length: Option<u64>) -> Option<Request<()>> {
    let mut request = Request::new(());
    *request.headers_mut() = call.headers.clone();
    let headers = request.headers_mut();
    for (name, value) in call.added_by.iter().flat_map(|original| original.added_headers()) {
        headers.insert(name, value.clone());
    }
    let host = headers.remove(HOST)?;
    match length {
        Some(0) if !headers.contains_key(CONTENT_LENGTH) => None,
        Some(length) => headers.insert(CONTENT_LENGTH, length.into()),
        None => headers.remove(CONTENT_LENGTH),
    };
    if call.accepts_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    // h2 takes only a `Uri`, so the few bytes that one cannot hold travel escaped.
    let target = http::uri::PathAndQuery::try_from(call.target.as_bytes()).or_else(|_| {
        let mut escaped = Vec::new();
        push_escaped(call.target.as_bytes(), is_unusual_in_target, &mut escaped);
        escaped.try_into()
    });
    let scheme = if call.transport.tls.is_some() { "https" } else { "http" };
    *request.uri_mut() =
        Uri::builder().scheme(scheme).authority(host.as_bytes()).path_and_query(target.ok()?).build().ok()?;
    *request.method_mut() = call.method.clone();
    *request.version_mut() = Version::HTTP_2;
    Some(request)
}

/// h2 reports a backend's GOAWAY only on the streams that it promises not to have processed.
fn was_refused(error: &h2::Error) -> bool {
    error.is_remote()
        && matches!(
            (error.is_go_away(), error.reason()),
            (true, Some(h2::Reason::NO_ERROR)) | (false, Some(h2::Reason::REFUSED_STREAM))
        )
}
