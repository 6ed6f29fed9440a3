//! The client's socket as hyper and h2 see it. It reports to the connection's [`Activity`](super::activity).

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use super::Connection;
use crate::net::header_case::{head_length, respell};
use crate::net::stream::Stream;

const LARGE_READ_BYTES: usize = 4096;

pub struct ClientSocket {
    pub stream: Stream,
    pub connection: Rc<Connection>,
    /// Whether bytes that arrive between requests are an HTTP/1 head.
    pub is_http1: bool,
    /// Read from the stream, and not yet given to anyone.
    unread: Bytes,
    /// Goes out in place of as many of the next bytes.
    respelled: Bytes,
}

impl ClientSocket {
    pub fn new(stream: Stream, connection: Rc<Connection>) -> Self {
        Self { stream, connection, is_http1: false, unread: Bytes::new(), respelled: Bytes::new() }
    }

    pub fn unread(&self) -> &[u8] {
        &self.unread
    }

    /// Makes `bytes` the next to be read.
    pub fn put_back(&mut self, bytes: &[u8]) {
        self.unread = [bytes, &self.unread].concat().into();
    }

    /// Waits for more bytes without holding a buffer. False when the client has gone.
    pub async fn read_ahead(&mut self) -> bool {
        poll_fn(|cx| {
            let mut space = [std::mem::MaybeUninit::uninit(); 4096];
            let mut buffer = ReadBuf::uninit(&mut space);
            let is_open = ready!(Pin::new(&mut self.stream).poll_read(cx, &mut buffer)).is_ok();
            self.unread = [&self.unread, buffer.filled()].concat().into();
            Poll::Ready(is_open && !buffer.filled().is_empty())
        })
        .await
    }

    fn note_blocking<T>(&self, poll: Poll<T>) -> Poll<T> {
        let since = &self.connection.activity.blocked_since;
        since.set(if poll.is_pending() { since.get().or_else(|| Some(Instant::now())) } else { None });
        poll
    }

    /// `bytes` start with a response's head, perhaps after a `100 Continue`.
    fn respell_head(&mut self, bytes: &[u8], model: &[u8]) {
        let start = if bytes.starts_with(b"HTTP/1.1 100 ") { head_length(bytes, 0).unwrap_or(0) } else { 0 };
        if let Some(end) = head_length(bytes, start).filter(|_| bytes[start..].starts_with(b"HTTP/1.")) {
            let mut head = BytesMut::from(&bytes[..end]);
            respell(&mut head[start..], model);
            self.respelled = head.freeze();
        }
    }
}

impl AsyncRead for ClientSocket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (this, before) = (self.get_mut(), buf.filled().len());
        if this.unread.is_empty() {
            ready!(Pin::new(&mut this.stream).poll_read(cx, buf))?;
        } else {
            buf.put_slice(&this.unread.split_to(this.unread.len().min(buf.remaining())));
        }
        let (activity, arrived) = (&this.connection.activity, &mut buf.filled_mut()[before..]);
        activity.has_read_much.set(arrived.len() >= LARGE_READ_BYTES);
        if this.is_http1 && !arrived.is_empty() && activity.idle_since().is_some() {
            activity.head_since.set(activity.head_since.get().or_else(|| Some(Instant::now())));
            activity.tap.borrow_mut().observe(arrived);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ClientSocket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write(cx, buf);
        self.note_blocking(poll)
    }

    /// hyper writes only this way, and a response's head is always the whole of its first slice.
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        if let (Some(model), Some(first)) = (this.connection.activity.response_spelling.take(), bufs.first())
        {
            this.respell_head(first, &model);
        }
        let stream = Pin::new(&mut this.stream);
        let poll = match bufs {
            [first, rest @ ..] if (1..=first.len()).contains(&this.respelled.len()) => {
                let next = rest.first().map_or(&[][..], |next| next);
                let slices = [&this.respelled, &first[this.respelled.len()..], next].map(IoSlice::new);
                stream.poll_write_vectored(cx, &slices)
            }
            _ => stream.poll_write_vectored(cx, bufs),
        };
        if let Poll::Ready(Ok(written)) = poll {
            this.respelled.advance(written.min(this.respelled.len()));
        }
        this.note_blocking(poll)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_flush(cx);
        // Plain TCP always flushes at once, which says nothing about a blocked write.
        if matches!(self.stream, Stream::Tls(_)) { self.note_blocking(poll) } else { poll }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
