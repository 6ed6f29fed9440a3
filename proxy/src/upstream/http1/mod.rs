//! HTTP/1.1 to a backend, driven by the request's own task.
//!
//! A connection goes back to the pool only when both messages are complete and nothing is left over.

pub mod decode;
pub mod head;
mod upload;

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use decode::{Decoded, Decoder};
use head::{HeadReader, ResponseHead};
use http::{HeaderMap, Response, StatusCode};
use postern_core::request::is_multiplexed;
use postern_core::spec::Reason;
use tokio::io::AsyncReadExt;
use tokio::task::coop::unconstrained;
use tokio::time::Instant;
use upload::Upload;

use super::pool::EndpointPool;
use super::{Call, Failure, Lease, Leg, Stage, UpstreamBody, UpstreamTimeouts, private};
use crate::net::body::{Next, Part, RequestBody};
use crate::net::budget::{BackendPermit, Descriptor};
use crate::net::input::Input;
use crate::net::stream::Stream;
use crate::net::timer::InactivityTimer;
use crate::net::yielding;

pub struct Connection {
    stream: Stream,
    descriptor: Descriptor,
    /// `None` while idle.
    permit: Option<BackendPermit>,
    input: Input,
    output: BytesMut,
    inactivity: InactivityTimer,
    idle_since: Instant,
    /// The last response was a step of a sign-in, which another request must not interrupt.
    is_signing_in: bool,
}

impl Connection {
    fn new((stream, descriptor): (Stream, Descriptor), now: Instant) -> Box<Self> {
        Box::new(Self {
            stream,
            descriptor,
            permit: None,
            input: Input::default(),
            output: BytesMut::new(),
            inactivity: InactivityTimer::default(),
            idle_since: now,
            is_signing_in: false,
        })
    }

    pub(super) fn idle_since(&self) -> Instant {
        self.idle_since
    }

    /// For an idle connection. Unless the socket has signalled something, this makes no system call.
    pub(super) fn is_usable(&mut self, now: Instant, idle_limit: Duration) -> bool {
        let mut cx = Context::from_waker(Waker::noop());
        // A task that has used up its budget would find every socket pending, even a closed one.
        now.saturating_duration_since(self.idle_since) < idle_limit
            && pin!(unconstrained(self.stream.read(&mut [0]))).poll(&mut cx).is_pending()
    }

    fn check_permit(&self, cx: &mut Context<'_>) -> Result<(), Reason> {
        let is_shed = self.permit.as_ref().is_some_and(|permit| permit.poll_shed(cx).is_ready());
        if is_shed { Err(Reason::Overloaded) } else { Ok(()) }
    }

    /// False at the end of the stream.
    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, Reason>> {
        let read = ready!(self.input.poll_fill(cx, &mut self.stream)).map_err(|_| Reason::BackendClosed)?;
        self.inactivity.reset();
        Poll::Ready(Ok(read > 0))
    }
}

pub(super) async fn send(
    leg: Leg<'_>,
    call: &Call<'_>,
    body: &mut RequestBody,
    spare: &mut HeaderMap,
    header_case: &mut Option<Bytes>,
) -> Result<Response<UpstreamBody>, Failure> {
    let permit = leg.permit()?;
    let pooled = if leg.fresh { None } else { take_idle(&leg, call) };
    let reused = pooled.is_some();
    let mut connection = match pooled {
        Some(connection) => connection,
        None => Connection::new(leg.dial(&permit, call.timeouts).await?, leg.started),
    };
    connection.permit = Some(permit);
    head::write(call, body.length(), &mut connection.output);
    yielding::yield_before_write().await;
    let mut upload = Upload::new(body);
    let pass_on = |interim, count| call.pass_on(interim, count);
    let mut reader = HeadReader::new(call.method, call.upgrade);
    reader.on_interim = Some(&pass_on);
    let head =
        poll_fn(|cx| poll_head(cx, &mut connection, &mut upload, body, &mut reader, spare, call.timeouts))
            .await;
    let ResponseHead { response, raw, decoder, keep_alive } = head.map_err(|reason| {
        let stage = match (reader.has_begun(), upload.has_begun()) {
            (true, _) => Stage::Responding,
            (false, false) if reason == Reason::BackendClosed => Stage::Refused,
            (false, _) => Stage::Sent { reused },
        };
        Failure { reason, stage }
    })?;
    *header_case = call.header_case.map(|_| raw);
    let keep_alive = keep_alive && !head::asks_to_close(call);
    connection.permit.iter().for_each(BackendPermit::set_busy);
    let is_challenged = private::challenges(&response);
    connection.is_signing_in = is_challenged && leg.signs_in;

    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let is_complete = upload.is_complete(&connection);
        let Connection { stream, descriptor, permit, input, .. } = *connection;
        let Some(permit) = permit.filter(|_| is_complete) else {
            return Err(Failure { reason: Reason::BadResponse, stage: Stage::Responding });
        };
        let lease = Lease { _descriptor: descriptor, permit };
        return Ok(response.map(|()| UpstreamBody::Tunnel(Box::new((stream, lease, input.bytes.freeze())))));
    }
    let mut transfer = Transfer {
        connection: Some(connection),
        endpoint_pool: if is_challenged {
            call.caller.open_private_pool(leg.pool, leg.endpoint, call.transport)
        } else {
            leg.endpoint_pool
        },
        upload,
        decoder,
        keep_alive,
        timeouts: call.timeouts,
    };
    let download = match transfer.take_whole_body() {
        Some(whole) => UpstreamBody::Whole(whole),
        None => UpstreamBody::Http1(Box::new(transfer)),
    };
    Ok(response.map(|()| download))
}

/// The most recently used, but for the steps of a sign-in.
fn take_idle(leg: &Leg<'_>, call: &Call<'_>) -> Option<Box<Connection>> {
    let mut idle = leg.endpoint_pool.http1.borrow_mut();
    loop {
        // A multiplexing client's other requests come between the steps.
        let may_interrupt = || leg.signs_in || call.added_by.is_none_or(|it| !is_multiplexed(it.version));
        let position = (idle.iter().rposition(|connection| connection.is_signing_in == leg.signs_in))
            .or_else(|| idle.len().checked_sub(1).filter(|_| may_interrupt()))?;
        let mut connection = idle.remove(position);
        if connection.is_usable(leg.started, leg.endpoint_pool.idle.get()) {
            return Some(connection);
        }
    }
}

fn poll_head(
    cx: &mut Context<'_>,
    connection: &mut Connection,
    upload: &mut Upload,
    body: &mut RequestBody,
    reader: &mut HeadReader<'_>,
    spare: &mut HeaderMap,
    timeouts: UpstreamTimeouts,
) -> Poll<Result<ResponseHead, Reason>> {
    connection.check_permit(cx)?;
    upload.advance(cx, connection, body)?;
    while let Poll::Ready(open) = connection.poll_fill(cx) {
        if !open? {
            return Poll::Ready(Err(Reason::BackendClosed));
        }
        if let Some(head) = reader.read(&mut connection.input.bytes, spare)? {
            return Poll::Ready(Ok(head));
        }
    }
    let (limit, reason) = match upload.awaits_client(connection) {
        true => (body.await_client(timeouts.client), Reason::ClientTimeout),
        false if upload.is_blocked(connection) => (timeouts.send, Reason::BackendTimeout),
        false => (timeouts.backend, Reason::BackendTimeout),
    };
    connection.inactivity.poll_exceeds(cx, limit).map(|()| Err(reason))
}

/// The rest of an exchange, once the response's head has arrived.
pub struct Transfer {
    /// `None` once the response is complete.
    connection: Option<Box<Connection>>,
    endpoint_pool: Rc<EndpointPool>,
    upload: Upload,
    decoder: Decoder,
    keep_alive: bool,
    timeouts: UpstreamTimeouts,
}

impl Transfer {
    pub fn remaining(&self) -> Option<u64> {
        self.decoder.remaining()
    }

    pub fn may_be_shed(&self) -> bool {
        self.connection.as_ref().and_then(|connection| connection.permit.as_ref()?.status()).is_some()
    }

    pub fn check_permit(&self, cx: &mut Context<'_>) -> Result<(), Reason> {
        self.connection.as_ref().map_or(Ok(()), |connection| connection.check_permit(cx))
    }

    pub fn while_blocked(&mut self, cx: &mut Context<'_>, body: &mut RequestBody) -> Result<(), Reason> {
        self.check_permit(cx)?;
        self.connection.as_mut().map_or(Ok(()), |connection| self.upload.advance(cx, connection, body))
    }

    pub fn poll_body(&mut self, cx: &mut Context<'_>, body: &mut RequestBody) -> Poll<Next> {
        let Some(connection) = &mut self.connection else { return Poll::Ready(Ok(None)) };
        connection.check_permit(cx)?;
        self.upload.advance(cx, connection, body)?;
        let part = loop {
            match self.decoder.decode(&mut connection.input.bytes)? {
                Decoded::Data(data) => break Some(Part::Data(data)),
                Decoded::End(trailers) => break trailers.map(Part::Trailers),
                Decoded::NeedMore => match connection.poll_fill(cx)? {
                    Poll::Ready(true) => {}
                    Poll::Ready(false) => self.decoder.end_of_stream()?,
                    Poll::Pending => {
                        let expired = connection.inactivity.poll_exceeds(cx, self.timeouts.backend);
                        return expired.map(|()| Err(Reason::BackendTimeout));
                    }
                },
            }
        };
        connection.input.shrink();
        if self.decoder.remaining() == Some(0) {
            self.release();
        }
        Poll::Ready(Ok(part))
    }

    /// Most responses arrive in one read, and then the connection is free before the client is answered.
    fn take_whole_body(&mut self) -> Option<Bytes> {
        let input = &mut self.connection.as_mut()?.input.bytes;
        let length =
            usize::try_from(self.decoder.remaining()?).ok().filter(|length| *length <= input.len())?;
        let whole = input.split_to(length).freeze();
        self.release();
        Some(whole)
    }

    fn release(&mut self) {
        let Some(mut connection) = self.connection.take() else { return };
        if self.keep_alive && connection.input.bytes.is_empty() && self.upload.is_complete(&connection) {
            connection.input.shrink();
            (connection.idle_since, connection.permit) = (Instant::now(), None);
            connection.inactivity.reset();
            self.endpoint_pool.http1.borrow_mut().push(connection);
        }
    }
}
