//! quinn's connections and streams as h3 takes them.
//!
//! Unlike h3-quinn, it checks [`Frames`], tells when a client cancels a request, and resets a response that is
//! dropped unfinished, which quinn would end as if it were complete.

use std::cell::Cell;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use h3::error::Code;
use h3::quic::{self, ConnectionErrorIncoming, StreamErrorIncoming, StreamId, WriteBuf};
use quinn::{ConnectionError, ReadError, VarInt, WriteError};

use super::frames::Frames;

/// Resolves when the client has all of the response, or wants no more of it.
pub type Stopped = Pin<Box<dyn Future<Output = ()>>>;
type Pending<T> = Option<Pin<Box<dyn Future<Output = Result<T, ConnectionError>>>>>;

pub struct Transport {
    connection: quinn::Connection,
    frame_limit: usize,
    /// Of the request stream that was accepted last.
    pub stopped: Rc<Cell<Option<Stopped>>>,
    accepting: Pending<(quinn::SendStream, quinn::RecvStream)>,
    receiving: Pending<quinn::RecvStream>,
    opening: Pending<quinn::SendStream>,
}

pub struct Bidirectional(Sender, Receiver);

pub struct Sender {
    stream: quinn::SendStream,
    unsent: Option<WriteBuf<Bytes>>,
    is_finished: bool,
}

pub struct Receiver {
    stream: quinn::RecvStream,
    frames: Frames,
    unread: Bytes,
}

impl Transport {
    pub fn new(connection: quinn::Connection, frame_limit: usize) -> Self {
        Self {
            connection,
            frame_limit,
            stopped: Rc::default(),
            accepting: None,
            receiving: None,
            opening: None,
        }
    }

    fn receiver(&self, stream: quinn::RecvStream, is_unidirectional: bool) -> Receiver {
        Receiver { stream, frames: Frames::new(self.frame_limit, is_unidirectional), unread: Bytes::new() }
    }
}

/// quinn's futures must be kept between polls.
fn poll_kept<T, F: Future<Output = Result<T, ConnectionError>> + 'static>(
    pending: &mut Pending<T>,
    cx: &mut Context<'_>,
    connection: &quinn::Connection,
    start: fn(quinn::Connection) -> F,
) -> Poll<Result<T, ConnectionErrorIncoming>> {
    let outcome =
        ready!(pending.get_or_insert_with(|| Box::pin(start(connection.clone()))).as_mut().poll(cx));
    *pending = None;
    Poll::Ready(outcome.map_err(lost))
}

impl quic::Connection<Bytes> for Transport {
    type RecvStream = Receiver;
    type OpenStreams = Self;

    fn poll_accept_recv(&mut self, cx: &mut Context<'_>) -> Poll<Result<Receiver, ConnectionErrorIncoming>> {
        poll_kept(&mut self.receiving, cx, &self.connection, |it| async move { it.accept_uni().await })
            .map_ok(|stream| self.receiver(stream, true))
    }

    fn poll_accept_bidi(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Bidirectional, ConnectionErrorIncoming>> {
        let accepted =
            poll_kept(&mut self.accepting, cx, &self.connection, |it| async move { it.accept_bi().await });
        accepted.map_ok(|(sending, receiving)| {
            let stopped = sending.stopped();
            self.stopped.set(Some(Box::pin(async { drop(stopped.await) })));
            Bidirectional(Sender::new(sending), self.receiver(receiving, false))
        })
    }

    fn opener(&self) -> Self {
        Self::new(self.connection.clone(), self.frame_limit)
    }
}

impl quic::OpenStreams<Bytes> for Transport {
    type BidiStream = Bidirectional;
    type SendStream = Sender;

    fn poll_open_bidi(&mut self, _: &mut Context<'_>) -> Poll<Result<Bidirectional, StreamErrorIncoming>> {
        Poll::Ready(Err(StreamErrorIncoming::Unknown("a server makes no requests".into())))
    }

    fn poll_open_send(&mut self, cx: &mut Context<'_>) -> Poll<Result<Sender, StreamErrorIncoming>> {
        poll_kept(&mut self.opening, cx, &self.connection, |it| async move { it.open_uni().await })
            .map_ok(Sender::new)
            .map_err(|connection_error| StreamErrorIncoming::ConnectionErrorIncoming { connection_error })
    }

    fn close(&mut self, code: Code, reason: &[u8]) {
        self.connection.close(number(code.value()), reason);
    }
}

impl Sender {
    fn new(stream: quinn::SendStream) -> Self {
        Self { stream, unsent: None, is_finished: false }
    }
}

impl quic::SendStream<Bytes> for Sender {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamErrorIncoming>> {
        while let Some(unsent) = self.unsent.as_mut().filter(|unsent| unsent.has_remaining()) {
            let written = ready!(Pin::new(&mut self.stream).poll_write(cx, unsent.chunk()));
            unsent.advance(written.map_err(|error| match error {
                WriteError::Stopped(code) => {
                    StreamErrorIncoming::StreamTerminated { error_code: code.into() }
                }
                WriteError::ConnectionLost(error) => {
                    StreamErrorIncoming::ConnectionErrorIncoming { connection_error: lost(error) }
                }
                other => StreamErrorIncoming::Unknown(other.into()),
            })?);
        }
        self.unsent = None;
        Poll::Ready(Ok(()))
    }

    fn send_data<T: Into<WriteBuf<Bytes>>>(&mut self, data: T) -> Result<(), StreamErrorIncoming> {
        match self.unsent.replace(data.into()) {
            None => Ok(()),
            Some(_) => Err(StreamErrorIncoming::Unknown("a frame was left half written".into())),
        }
    }

    fn poll_finish(&mut self, _: &mut Context<'_>) -> Poll<Result<(), StreamErrorIncoming>> {
        self.is_finished = true;
        Poll::Ready(self.stream.finish().map_err(|error| StreamErrorIncoming::Unknown(error.into())))
    }

    fn reset(&mut self, code: u64) {
        // It fails only on a stream that has ended.
        let _ = self.stream.reset(number(code));
    }

    fn send_id(&self) -> StreamId {
        id(self.stream.id())
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        if !self.is_finished {
            quic::SendStream::reset(self, Code::H3_INTERNAL_ERROR.value());
        }
    }
}

impl quic::RecvStream for Receiver {
    type Buf = Bytes;

    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, StreamErrorIncoming>> {
        let malformed = |error: super::frames::FrameError| StreamErrorIncoming::Unknown(error.into());
        loop {
            if let Some(piece) = self.frames.next(&mut self.unread).map_err(malformed)? {
                return Poll::Ready(Ok(Some(piece)));
            }
            let read = ready!(pin!(self.stream.read_chunk(usize::MAX, true)).poll(cx));
            let chunk = read.map_err(|error| match error {
                ReadError::Reset(code) => StreamErrorIncoming::StreamTerminated { error_code: code.into() },
                ReadError::ConnectionLost(error) => {
                    StreamErrorIncoming::ConnectionErrorIncoming { connection_error: lost(error) }
                }
                other => StreamErrorIncoming::Unknown(other.into()),
            })?;
            match chunk {
                Some(chunk) => self.unread = chunk.bytes,
                None => return Poll::Ready(self.frames.end().map(|()| None).map_err(malformed)),
            }
        }
    }

    fn stop_sending(&mut self, code: u64) {
        let _ = self.stream.stop(number(code));
    }

    fn recv_id(&self) -> StreamId {
        id(self.stream.id())
    }
}

impl Drop for Receiver {
    /// The code that tells a client to stop its upload, and to keep the response.
    fn drop(&mut self) {
        quic::RecvStream::stop_sending(self, Code::H3_NO_ERROR.value());
    }
}

impl quic::BidiStream<Bytes> for Bidirectional {
    type SendStream = Sender;
    type RecvStream = Receiver;

    fn split(self) -> (Sender, Receiver) {
        (self.0, self.1)
    }
}

impl quic::SendStream<Bytes> for Bidirectional {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamErrorIncoming>> {
        self.0.poll_ready(cx)
    }

    /// Before the split, only h3 writes: its own answer to a head that is too large, which it does not finish.
    fn send_data<T: Into<WriteBuf<Bytes>>>(&mut self, data: T) -> Result<(), StreamErrorIncoming> {
        self.0.is_finished = true;
        self.0.send_data(data)
    }

    fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamErrorIncoming>> {
        self.0.poll_finish(cx)
    }

    fn reset(&mut self, code: u64) {
        self.0.reset(code);
    }

    fn send_id(&self) -> StreamId {
        self.0.send_id()
    }
}

impl quic::RecvStream for Bidirectional {
    type Buf = Bytes;

    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, StreamErrorIncoming>> {
        self.1.poll_data(cx)
    }

    fn stop_sending(&mut self, code: u64) {
        self.1.stop_sending(code);
    }

    fn recv_id(&self) -> StreamId {
        self.1.recv_id()
    }
}

pub fn number(code: u64) -> VarInt {
    VarInt::from_u64(code).unwrap_or(VarInt::MAX)
}

fn id(stream: quinn::StreamId) -> StreamId {
    u64::from(stream).try_into().expect("both are QUIC's integers")
}

fn lost(error: ConnectionError) -> ConnectionErrorIncoming {
    match error {
        ConnectionError::ApplicationClosed(close) => {
            ConnectionErrorIncoming::ApplicationClose { error_code: close.error_code.into() }
        }
        ConnectionError::TimedOut => ConnectionErrorIncoming::Timeout,
        other => ConnectionErrorIncoming::Undefined(Arc::new(other)),
    }
}
