//! One request over HTTP/3, from its head to the acknowledgement of its response.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use h3::error::{Code, StreamError};
use h3::server::{RequestResolver, RequestStream};
use http::header::{CONTENT_LENGTH, DATE, EXPECT};
use http::{Method, Response, StatusCode, request};
use postern_core::request::{declared_length, has_token};
use postern_core::spec::Reason;
use tokio::time::timeout;

use super::transport::{Receiver, Sender, Stopped, Transport};
use crate::downstream::connection::Connection;
use crate::net::body::{BodyReader, Next, Part, RequestBody};
use crate::net::timer::InactivityTimer;
use crate::service;
use crate::service::exchange::{Exchange, ResponseBody};
use crate::upstream::EarlyHints;

/// A client is stalled when it takes none of so many bytes.
const WRITE_BYTES: usize = 32 << 10;

type Responder = RequestStream<Sender, Bytes>;
/// Informational responses, which the request's task sends between two polls.
type Interim = RefCell<VecDeque<Response<()>>>;

pub async fn serve(
    connection: Rc<Connection>,
    resolver: RequestResolver<Transport, Bytes>,
    mut stopped: Stopped,
) {
    let (worker, interim) = (connection.worker.clone(), Rc::new(Interim::default()));
    let received = timeout(worker.head_timeout(), receive(resolver, &interim)).await;
    let (head, body, mut responder) = match received.unwrap_or(Err(Reason::ClientClosed)) {
        Ok(request) => request,
        Err(Reason::ClientClosed) => return,
        Err(reason) => return Exchange::record_unparsed(connection, reason),
    };
    let mut exchange = Exchange::begin(connection, head, body);
    exchange.early_hints = Some(interim.clone());
    let stall = worker.shared.config.timeouts.stall;
    let sent = tokio::select! {
        biased;
        sent = respond(exchange, &interim, &mut responder, stall) => sent,
        () = &mut stopped => Err(Reason::ClientClosed),
    };
    // Closing the connection before the client has acknowledged the response would discard its end.
    let received =
        if sent.is_ok() { timeout(stall, stopped).await.map_err(|_| Reason::ClientTimeout) } else { sent };
    match received {
        Ok(()) => {}
        Err(Reason::ClientClosed | Reason::ClientTimeout) => {
            responder.stop_stream(Code::H3_REQUEST_CANCELLED)
        }
        Err(_) => responder.stop_stream(Code::H3_INTERNAL_ERROR),
    }
}

async fn receive(
    resolver: RequestResolver<Transport, Bytes>,
    interim: &Rc<Interim>,
) -> Result<(request::Parts, RequestBody, Responder), Reason> {
    let (request, stream) = resolver.resolve_request().await.map_err(|error| match error {
        StreamError::HeaderTooBig { .. } => Reason::HeadTooLarge,
        StreamError::StreamError { .. } | StreamError::Undefined { .. } => Reason::BadRequest,
        _ => Reason::ClientClosed,
    })?;
    let ((head, ()), (mut responder, stream)) = (request.into_parts(), stream.split());
    let length = declared_length(&head.headers);
    if head.headers.get_all(CONTENT_LENGTH).iter().count() != usize::from(length.is_some()) {
        responder.stop_stream(Code::H3_MESSAGE_ERROR);
        return Err(Reason::BadRequest);
    }
    let mut reader = Reader { stream, owed: length, first: None, has_data: true };
    // Only the end of the stream says that there is no body. A method that seldom has one waits for it.
    let waits = length == Some(0)
        || (length.is_none()
            && matches!(head.method, Method::GET | Method::HEAD | Method::DELETE | Method::OPTIONS));
    let first = poll_fn(|cx| match reader.poll_next(cx) {
        Poll::Pending if !waits => Poll::Ready(None),
        poll => poll.map(Some),
    });
    reader.first = first.await;
    if matches!(reader.first, Some(Ok(None))) {
        return Ok((head, RequestBody::empty(), responder));
    }
    let mut body = RequestBody::other(reader, length);
    if has_token(&head.headers, &EXPECT, b"100-continue") {
        let interim = interim.clone();
        body.on_first_read(move || {
            let mut response = Response::new(());
            *response.status_mut() = StatusCode::CONTINUE;
            interim.send(response);
        });
    }
    Ok((head, body, responder))
}

async fn respond(
    exchange: Box<Exchange>,
    interim: &Interim,
    responder: &mut Responder,
    stall: Duration,
) -> Result<(), Reason> {
    let mut handling = pin!(service::handle(exchange));
    let response = loop {
        let response = poll_fn(|cx| match handling.as_mut().poll(cx) {
            Poll::Pending if !interim.borrow().is_empty() => Poll::Ready(None),
            poll => poll.map(Some),
        });
        let response = response.await;
        for early in interim.take() {
            let sent = timeout(stall, responder.send_response(early)).await;
            sent.map_err(|_| Reason::ClientTimeout)?.map_err(|_| Reason::ClientClosed)?;
        }
        if let Some(response) = response {
            break response;
        }
    };
    let (mut head, mut body) = response.into_parts();
    if let Some(reason @ (Reason::ClientClosed | Reason::HungUp)) = body.exchange.reason {
        return Err(reason);
    }
    let clock = &body.exchange.connection.worker.clock;
    head.headers.entry(DATE).or_insert_with(|| clock.now().0.date.clone());
    send(Response::from_parts(head, ()), &mut body, responder, stall)
        .await
        .inspect_err(|reason| body.cut(*reason))
}

async fn send(
    head: Response<()>,
    body: &mut ResponseBody,
    responder: &mut Responder,
    stall: Duration,
) -> Result<(), Reason> {
    written(responder.send_response(head), body, stall).await?;
    while !body.is_exhausted() {
        match poll_fn(|cx| body.poll_next(cx)).await? {
            Some(Part::Data(mut data)) => {
                while !data.is_empty() {
                    written(responder.send_data(data.split_to(data.len().min(WRITE_BYTES))), body, stall)
                        .await?;
                }
            }
            Some(Part::Trailers(trailers)) => {
                written(responder.send_trailers(*trailers), body, stall).await?
            }
            None => {}
        }
    }
    written(responder.finish(), body, stall).await
}

/// The upload goes on while the client has no room.
async fn written(
    write: impl Future<Output = Result<(), StreamError>>,
    body: &mut ResponseBody,
    stall: Duration,
) -> Result<(), Reason> {
    let (mut write, mut inactivity) = (pin!(write), InactivityTimer::default());
    poll_fn(|cx| {
        if let Poll::Ready(outcome) = write.as_mut().poll(cx) {
            return Poll::Ready(outcome.map_err(|_| Reason::ClientClosed));
        }
        body.while_blocked(cx)?;
        inactivity.poll_exceeds(cx, stall).map(|()| Err(Reason::ClientTimeout))
    })
    .await
}

impl EarlyHints for Interim {
    fn send(&self, response: Response<()>) {
        self.borrow_mut().push_back(response);
    }
}

struct Reader {
    stream: RequestStream<Receiver, Bytes>,
    /// What Content-Length still promises. h3 does not check that.
    owed: Option<u64>,
    /// Read to see whether there is a body.
    first: Option<Next>,
    has_data: bool,
}

impl BodyReader for Reader {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        if let Some(first) = self.first.take() {
            return Poll::Ready(first);
        }
        let blame = |error: StreamError| match error {
            StreamError::RemoteTerminate { .. } | StreamError::ConnectionError { .. } => Reason::ClientClosed,
            _ => Reason::BadRequestBody,
        };
        if self.has_data
            && let Some(mut data) = ready!(self.stream.poll_recv_data(cx)).map_err(blame)?
        {
            if let Some(owed) = &mut self.owed {
                *owed = owed.checked_sub(data.remaining() as u64).ok_or(Reason::BadRequestBody)?;
            }
            return Poll::Ready(Ok(Some(Part::Data(data.copy_to_bytes(data.remaining())))));
        }
        self.has_data = false;
        if self.owed.is_some_and(|owed| owed > 0) {
            return Poll::Ready(Err(Reason::BadRequestBody));
        }
        let trailers = ready!(self.stream.poll_recv_trailers(cx)).map_err(blame)?;
        Poll::Ready(Ok(trailers.map(|trailers| Part::Trailers(Box::new(trailers)))))
    }
}
