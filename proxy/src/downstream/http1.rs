//! HTTP/1 for clients, on hyper.
//!
//! hyper runs only while a connection is busy. An idle one is taken out of it and waits with no buffers.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::Poll;
use std::time::Duration;

use http::header::{CONNECTION, CONTENT_LENGTH};
use http::{HeaderValue, Response, StatusCode, Version};
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper_util::rt::TokioIo;
use postern_core::request::RequestTarget;
use postern_core::spec::Reason;
use tokio::io::{AsyncWriteExt, sink};
use tokio::time::{Instant, sleep_until, timeout};

use super::connection::{Connection, Ending};
use super::hyper_workarounds::header_limit::{HYPER_DEFAULT_HEADERS, HeaderLimit};
use super::hyper_workarounds::read_limit::ReadLimit;
use super::hyper_workarounds::sending::Sending;
use super::socket::ClientSocket;
use super::{http2, tunnel};
use crate::net::body::RequestBody;
use crate::net::timer::Timer;
use crate::net::yielding;
use crate::service;
use crate::service::exchange::{Exchange, ResponseBody};
use crate::telemetry::Dropped;

/// How long a connection idles before it gives up its buffers. A drain closes only those that have, so that a
/// client in steady use is told `Connection: close` and never races the close with a request.
const PARK_AFTER: Duration = Duration::from_secs(1);
/// How long a client may go on sending after its response. Closing at once could reset the response away.
const LINGER: Duration = Duration::from_secs(5);
const MIN_BUFFER_BYTES: usize = 256 << 10;
/// hyper hands over one piece of a body for each poll. Taking the next at once passes it on while it is in the cache.
const UPLOAD_POLLS_IN_A_ROW: usize = 8;

/// Reads enough to tell HTTP/1 from HTTP/2. False when the client left first.
pub async fn await_first_request(socket: &mut ClientSocket) -> Result<bool, Dropped> {
    let connection = socket.connection.clone();
    let since = Instant::now();
    while socket.unread().len() < http2::PREFACE_START.len()
        && http2::PREFACE_START.starts_with(socket.unread())
    {
        if !wait(socket, since, connection.worker.head_timeout()).await.ok_or(Dropped::HeadTimeout)? {
            return Ok(false);
        }
    }
    connection.activity.head_since.set(Some(since));
    Ok(true)
}

pub async fn serve(mut socket: ClientSocket) -> Ending {
    socket.is_http1 = true;
    loop {
        let Some(parked) = Box::pin(serve_while_busy(socket)).await? else { return Ok(()) };
        socket = parked;
        if socket.header_limit == HeaderLimit::Exceeded {
            socket.header_limit = HeaderLimit::Raised;
            continue;
        }
        let connection = &socket.connection;
        let (since, idle) = (connection.activity.idle_since(), connection.worker.idle_timeout());
        connection.activity.raw_head.take();
        socket.read_limit = ReadLimit::default();
        if socket.unread().is_empty() {
            let woken = wait(&mut socket, since.unwrap_or_else(Instant::now), idle).await;
            if woken != Some(true) {
                Box::pin(close(socket, false)).await;
                return woken.map(drop).ok_or(Dropped::IdleTimeout);
            }
        }
    }
}

/// Whether the client sent more, or `None` if it stayed silent for `limit`.
async fn wait(socket: &mut ClientSocket, since: Instant, limit: Duration) -> Option<bool> {
    let worker = socket.connection.worker.clone();
    let drained = async {
        worker.status().draining().await;
        Box::pin(sleep_until(since + PARK_AFTER)).await;
    };
    tokio::select! {
        biased;
        is_open = socket.read_ahead() => Some(is_open),
        () = sleep_until(since + limit) => None,
        () = drained => Some(false),
    }
}

/// What the requests of one busy spell leave for their connection.
#[derive(Default)]
struct Outcome {
    /// A 101's body, whose exchange lasts as long as the tunnel.
    upgraded: Cell<Option<ResponseBody>>,
    /// The client may still be sending a body that we will not read.
    has_unread_body: Cell<bool>,
    /// For such a client a close may be the end of a body, so an abort has to be a reset.
    is_http_10: Cell<bool>,
    /// A body that has work to do even while hyper cannot write, and so does not poll it.
    tended: RefCell<Weak<RefCell<ResponseBody>>>,
}

enum Stop {
    Finished(hyper::Result<()>),
    Aborted,
    Idle,
    Dropped(Dropped),
}

/// Gives the socket back if the connection is idle and may carry more requests, or needs a higher limit on headers.
async fn serve_while_busy(socket: ClientSocket) -> Result<Option<ClientSocket>, Dropped> {
    let connection = socket.connection.clone();
    let (activity, config) = (&connection.activity, &connection.worker.shared.config);
    let outcome = Rc::new(Outcome::default());
    let service = hyper::service::service_fn(|request| respond(connection.clone(), outcome.clone(), request));

    let (mut builder, head_bytes) = (Builder::new(), connection.worker.shared.head_bytes());
    builder
        .header_read_timeout(None)
        .writev(true)
        .max_header_size(head_bytes)
        .max_buf_size(head_bytes.max(MIN_BUFFER_BYTES));
    if socket.header_limit == HeaderLimit::Raised {
        builder.max_headers(config.limits.headers.max(HYPER_DEFAULT_HEADERS));
    }
    let mut hyper = builder.serve_connection(TokioIo::new(socket), service);
    let (mut timer, park_after) = (Timer::default(), PARK_AFTER.min(connection.worker.idle_timeout()));
    let stop = poll_fn(|cx| {
        for _ in 0..UPLOAD_POLLS_IN_A_ROW {
            if let Poll::Ready(result) = hyper.poll_without_shutdown(cx) {
                return Poll::Ready(Stop::Finished(result));
            }
            if !activity.has_read_much.take() {
                break;
            }
        }
        if activity.blocked_since.get().is_some()
            && let Some(body) = outcome.tended.borrow().upgrade()
            && body.borrow_mut().while_blocked(cx).is_err()
        {
            return Poll::Ready(Stop::Aborted);
        }
        activity.status.end_idle();
        // An open request has deadlines of its own.
        let (deadline, stop) =
            match (activity.blocked_since.get(), activity.head_since.get(), activity.idle_since()) {
                (Some(since), _, _) => (since + config.timeouts.stall, Stop::Dropped(Dropped::StallTimeout)),
                (None, Some(since), _) => {
                    (since + connection.worker.head_timeout(), Stop::Dropped(Dropped::HeadTimeout))
                }
                (None, None, Some(since)) => {
                    connection.worker.shared.budget.begin_idle(&activity.status);
                    (since + park_after, Stop::Idle)
                }
                (None, None, None) => return Poll::Pending,
            };
        timer.poll_until(cx, deadline).map(|()| stop)
    })
    .await;

    if matches!(stop, Stop::Dropped(_)) {
        activity.time_out();
    }
    let parts = hyper.into_parts();
    let mut socket = parts.io.into_inner();
    socket.put_back(&parts.read_buf);
    if socket.header_limit == HeaderLimit::Exceeded {
        socket.repeated = parts.read_buf.len();
        return Ok(matches!(stop, Stop::Finished(Err(error)) if error.is_parse_too_large()).then_some(socket));
    }
    drop(parts.read_buf);
    match stop {
        Stop::Idle => return Ok(Some(socket)),
        Stop::Dropped(dropped) => {
            if dropped == Dropped::StallTimeout {
                socket.stream.reset_on_close();
            }
            return Err(dropped);
        }
        Stop::Finished(Ok(())) => match outcome.upgraded.take() {
            Some(response) => Box::pin(tunnel::carry(socket, response)).await,
            None => close(socket, outcome.has_unread_body.get()).await,
        },
        // hyper has sent the response.
        Stop::Finished(Err(error)) if error.is_parse() => {
            Exchange::record_unparsed(
                connection.clone(),
                if error.is_parse_too_large() { Reason::HeadTooLarge } else { Reason::BadRequest },
            );
            close(socket, true).await;
        }
        Stop::Finished(Err(_)) if outcome.is_http_10.get() => socket.stream.reset_on_close(),
        Stop::Finished(Err(_)) => {}
        Stop::Aborted => socket.stream.reset_on_close(),
    }
    Ok(None)
}

/// After an error, hyper closes the connection without a response.
type Responding = Pin<Box<dyn Future<Output = Result<Response<Sending>, Reason>>>>;

fn respond(connection: Rc<Connection>, outcome: Rc<Outcome>, request: http::Request<Incoming>) -> Responding {
    let (head, body) = request.into_parts();
    outcome.is_http_10.set(head.version == Version::HTTP_10);
    let mut exchange = Exchange::begin(connection.clone(), head, RequestBody::http1(body));
    let original = connection.activity.raw_head.borrow().original_target(exchange.request.target.as_bytes());
    if let Some(original) = original {
        exchange.request.target = RequestTarget::Raw(original);
    }
    Box::pin(async move {
        let mut response = service::handle(exchange).await;
        yielding::yield_before_write().await;
        if response.body().remaining().is_none()
            && response.body().exchange.policies().is_some_and(|it| it.response.avoids_chunks)
            && !response.headers().contains_key(CONTENT_LENGTH)
        {
            // hyper has no other way to leave chunks out.
            *response.version_mut() = Version::HTTP_10;
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            outcome.is_http_10.set(true);
        }
        let exchange = &mut response.body_mut().exchange;
        if exchange.reason == Some(Reason::HungUp) {
            return Err(Reason::HungUp);
        }
        let activity = &connection.activity;
        if activity.blocked_since.get().is_none() {
            activity.response_case.set(exchange.trace.header_case.take());
        }
        outcome.has_unread_body.set(!exchange.body.is_received());
        let must_close = outcome.has_unread_body.get()
            || exchange.reason == Some(Reason::Overloaded)
            || connection.worker.status().is_draining();
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("upgrade"));
            return Ok(response.map(|body| {
                outcome.upgraded.set(Some(body));
                Sending::empty(activity.unflushed.clone())
            }));
        }
        // So that what is left of a body can never be read as a request.
        if must_close {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response
            .map(|body| Sending::new(activity.unflushed.clone(), body, &mut outcome.tended.borrow_mut())))
    })
}

async fn close(socket: ClientSocket, linger: bool) {
    let linger = linger || !socket.unread().is_empty();
    let mut stream = socket.stream;
    let closing = async {
        stream.shutdown().await?;
        if linger { tokio::io::copy(&mut stream, &mut sink()).await } else { Ok(0) }
    };
    let _ = timeout(LINGER, closing).await;
}
