//! HTTP/2 for clients, on h2 directly: hyper cannot time out a client that withholds its window.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use h2::server::SendResponse;
use http::header::{DATE, EXPECT};
use http::{Response, StatusCode};
use postern_core::request::{declared_length, has_token};
use postern_core::spec::Reason;
use tokio::time::{Instant, timeout_at};

use super::connection::{Connection, Ending};
use super::cork::Corked;
use super::socket::ClientSocket;
use super::websocket;
use crate::net::body::RequestBody;
use crate::net::http2_body::{Http2Reader, Http2Writer};
use crate::net::timer::{InactivityTimer, Timer};
use crate::service;
use crate::service::exchange::{Exchange, ResponseBody};
use crate::telemetry::Dropped;
use crate::upstream::EarlyHints;

/// No HTTP/1 request starts like this.
pub const PREFACE_START: &[u8] = b"PRI * ";
/// How long a client has to act on a GOAWAY once it has no open stream.
pub const GRACE: Duration = Duration::from_secs(1);

const LINGER: Duration = Duration::from_secs(5);

pub const STREAM_WINDOW: u32 = 256 << 10;
/// Several times a stream's, so that a few stalled uploads leave room for the others.
pub const CONNECTION_WINDOW: u32 = 4 << 20;
const SEND_BUFFER_BYTES: usize = 64 << 10;
/// h2 bounds the streams that are reset before we see them. This bounds those reset just after: by how many
/// the rapid resets may outnumber the other requests.
const MAX_RAPID_RESETS: u32 = 500;
const RAPID: Duration = Duration::from_secs(1);

type Responder = Rc<RefCell<SendResponse<Bytes>>>;

pub async fn serve(socket: ClientSocket, handshake_deadline: Instant) -> Ending {
    let connection = socket.connection.clone();
    let (worker, activity) = (&connection.worker, &connection.activity);
    let (streams, timeouts) = (worker.shared.most_streams(), &worker.shared.config.timeouts);
    let socket = Corked::new(socket);
    // Boxed, so that the task does not keep its room for the life of the connection.
    let handshake =
        timeout_at(handshake_deadline, Box::pin(handshake(&socket, streams, worker.shared.head_bytes())));
    let mut h2 = match handshake.await.map_err(|_| Dropped::HandshakeTimeout)? {
        Ok(h2) => h2,
        Err(error) => return ending(&error),
    };

    let rapid_resets = Rc::new(Cell::new(0));
    let (mut timer, mut draining) = (Timer::default(), pin!(worker.status().draining()));
    let idle_timeout = worker.idle_timeout();
    let mut idle_limit = (worker.head_timeout(), Dropped::HeadTimeout);
    // When we sent GOAWAY, and why.
    let mut leaving: Option<(Instant, Ending)> = None;
    poll_fn(|cx| {
        loop {
            if leaving.is_none() && draining.as_mut().poll(cx).is_ready() {
                h2.graceful_shutdown();
                leaving = Some((Instant::now(), Ok(())));
            }
            while let Poll::Ready(next) = h2.poll_accept(cx) {
                let (request, responder) = match next {
                    Some(Ok(stream)) => stream,
                    Some(Err(error)) => return Poll::Ready(ending(&error)),
                    None => return Poll::Ready(leaving.map_or(Ok(()), |(_, ending)| ending)),
                };
                if rapid_resets.get() > MAX_RAPID_RESETS {
                    h2.abrupt_shutdown(h2::Reason::ENHANCE_YOUR_CALM);
                    leaving = Some((Instant::now(), Err(Dropped::Http2Flood)));
                    continue;
                }
                idle_limit = (idle_timeout, Dropped::IdleTimeout);
                spawn_stream(&connection, request, responder, rapid_resets.clone());
                if activity.requests() == streams {
                    worker.shared.counters.stream_limit_reached.fetch_add(1, Relaxed);
                }
            }
            if let Poll::Ready(Err(_)) = socket.poll_uncork(cx) {
                return Poll::Ready(Ok(()));
            }

            if let Some(since) = activity.blocked_since.get() {
                return timer.poll_until(cx, since + timeouts.stall).map(|()| {
                    activity.time_out();
                    Err(Dropped::StallTimeout)
                });
            }
            let Some(idle_since) = activity.idle_since() else {
                activity.wake_when_idle.borrow_mut().get_or_insert_with(|| cx.waker().clone());
                return Poll::Pending;
            };
            // Not before its first request, nor while the end of a response is unsent.
            if matches!(idle_limit.1, Dropped::IdleTimeout) && !h2.has_streams() {
                worker.shared.budget.begin_idle(&activity.status);
            }
            if let Some((since, ending)) = leaving {
                // The end of a response may still be waiting for the client's window.
                let grace = if h2.has_streams() { timeouts.stall } else { GRACE };
                return timer.poll_until(cx, since.max(idle_since) + grace).map(|()| ending);
            }
            std::task::ready!(timer.poll_until(cx, idle_since + idle_limit.0));
            h2.graceful_shutdown();
            leaving = Some((Instant::now(), Err(idle_limit.1)));
        }
    })
    .await
}

async fn handshake(
    socket: &Corked,
    streams: u32,
    head_bytes: usize,
) -> Result<Box<h2::server::Connection<Corked, Bytes>>, h2::Error> {
    let mut handshake = h2::server::Builder::new()
        .max_concurrent_streams(streams)
        .enable_connect_protocol()
        .max_header_list_size(u32::try_from(head_bytes).unwrap_or(u32::MAX))
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .data_frame_budget(Http2Reader::SMALL_FRAME_BUDGET)
        .max_send_buffer_size(SEND_BUFFER_BYTES)
        .handshake(socket.clone());
    poll_fn(|cx| {
        let poll = Pin::new(&mut handshake).poll(cx);
        if poll.is_pending() {
            // If the socket is broken, h2's read will say so.
            let _ = socket.poll_uncork(cx);
        }
        poll.map_ok(Box::new)
    })
    .await
}

fn ending(error: &h2::Error) -> Ending {
    match error.reason().filter(|_| error.is_library()) {
        Some(h2::Reason::ENHANCE_YOUR_CALM) => Err(Dropped::Http2Flood),
        Some(_) => Err(Dropped::Http2Error),
        None => Ok(()),
    }
}

fn spawn_stream(
    connection: &Rc<Connection>,
    request: http::Request<h2::RecvStream>,
    responder: SendResponse<Bytes>,
    rapid_resets: Rc<Cell<u32>>,
) {
    let responder: Responder = Rc::new(RefCell::new(responder));
    let (mut head, body) = request.into_parts();
    let mut body = RequestBody::http2(body, declared_length(&head.headers));
    let tunnel =
        websocket::accept(&mut head).then(|| Box::new(std::mem::replace(&mut body, RequestBody::empty())));
    if !body.is_received() && has_token(&head.headers, &EXPECT, b"100-continue") {
        let responder = responder.clone();
        body.on_first_read(move || {
            let mut interim = Response::new(());
            *interim.status_mut() = StatusCode::CONTINUE;
            // If the stream is gone, the read will say so.
            let _ = responder.borrow_mut().send_informational(interim);
        });
    }
    let mut exchange = Exchange::begin(connection.clone(), head, body);
    exchange.early_hints = Some(responder.clone());
    exchange.request.upgrade = tunnel.as_ref().map(|_| websocket::PROTOCOL);
    let started = exchange.started;
    tokio::task::spawn_local(async move {
        // Boxed, because the runtime copies a task's whole state several times.
        let was_rapid =
            Box::pin(respond(exchange, tunnel, &responder)).await.is_none() && started.elapsed() < RAPID;
        rapid_resets.set(if was_rapid {
            rapid_resets.get() + 1
        } else {
            rapid_resets.get().saturating_sub(1)
        });
    });
}

impl EarlyHints for RefCell<SendResponse<Bytes>> {
    fn send(&self, response: Response<()>) {
        // If the stream is gone, the response will say so.
        let _ = self.borrow_mut().send_informational(response);
    }
}

/// `None` when the client reset the stream before the response started. `tunnel` is what it sends on a WebSocket.
async fn respond(
    exchange: Box<Exchange>,
    tunnel: Option<Box<RequestBody>>,
    responder: &Responder,
) -> Option<()> {
    let mut handling = pin!(service::handle(exchange));
    let response = poll_fn(|cx| {
        let was_reset = responder.borrow_mut().poll_reset(cx).is_ready();
        if was_reset { Poll::Ready(None) } else { handling.as_mut().poll(cx).map(Some) }
    });
    let (mut head, mut body) = response.await?.into_parts();
    match body.exchange.reason {
        Some(Reason::ClientClosed) => return None,
        Some(Reason::HungUp) => {
            responder.borrow_mut().send_reset(h2::Reason::INTERNAL_ERROR);
            return Some(());
        }
        _ => {}
    }
    if let Some(from_client) = tunnel {
        websocket::open(&mut head, &mut body, *from_client);
    }
    let worker = &body.exchange.connection.worker;
    let stall = worker.shared.config.timeouts.stall;
    head.headers.entry(DATE).or_insert_with(|| worker.clock.now().0.date.clone());

    let (is_empty, is_success) = (body.is_exhausted(), head.status.is_success());
    let stream = responder.borrow_mut().send_response(Response::from_parts(head, ()), is_empty).ok()?;
    let (mut writer, mut inactivity) = (Http2Writer::new(stream, is_empty), InactivityTimer::default());
    if let Err(reason) = poll_fn(|cx| poll_send(cx, &mut body, &mut writer, &mut inactivity, stall)).await {
        body.cut(reason);
        let by_client = matches!(reason, Reason::ClientClosed | Reason::ClientTimeout);
        writer.stream.send_reset(if by_client { h2::Reason::CANCEL } else { h2::Reason::INTERNAL_ERROR });
    } else if !is_success && !body.exchange.body.is_received() {
        let unread = body.exchange.body.abandon_http2();
        drop(body);
        Box::pin(linger(unread, writer.stream)).await;
    }
    Some(())
}

/// Lets a refused upload end by itself. Closing the stream would reset it, and then curl never shows the refusal.
async fn linger(mut unread: Option<Http2Reader>, mut stream: h2::SendStream<Bytes>) {
    let ended = poll_fn(|cx| {
        let Some(reader) = &mut unread else { return stream.poll_reset(cx).map(drop) };
        while let Ok(Some(_)) = std::task::ready!(reader.poll_next(cx)) {}
        Poll::Ready(())
    });
    let _ = tokio::time::timeout(LINGER, ended).await;
}

fn poll_send(
    cx: &mut Context<'_>,
    body: &mut ResponseBody,
    writer: &mut Http2Writer,
    inactivity: &mut InactivityTimer,
    stall: Duration,
) -> Poll<Result<(), Reason>> {
    while !writer.is_done() {
        let step = match writer.is_blocked() {
            true => writer.poll_send(cx),
            false => body.poll_next(cx)?.map(|part| writer.push(part, body.is_exhausted())),
        };
        match step {
            Poll::Ready(result) => result.map_err(|_| Reason::ClientClosed)?,
            Poll::Pending if writer.stream.poll_reset(cx).is_ready() => {
                return Poll::Ready(Err(Reason::ClientClosed));
            }
            Poll::Pending if writer.is_blocked() => {
                body.while_blocked(cx)?;
                return inactivity.poll_exceeds(cx, stall).map(|()| Err(Reason::ClientTimeout));
            }
            Poll::Pending => return Poll::Pending,
        }
        inactivity.reset();
    }
    Poll::Ready(Ok(()))
}
