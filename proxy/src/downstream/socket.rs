//! The client's socket as hyper and h2 see it. It reports to the connection's [`Activity`](super::activity).

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use super::connection::Connection;
use super::hyper_workarounds::header_case::HeaderCaseWriter;
use super::hyper_workarounds::header_limit::HeaderLimit;
use super::hyper_workarounds::read_limit::ReadLimit;
use super::hyper_workarounds::sending::UNFLUSHED_BYTES;
use crate::net::stream::Stream;

const LARGE_READ_BYTES: usize = 4096;

pub struct ClientSocket {
    pub stream: Stream,
    pub connection: Rc<Connection>,
    /// Whether bytes that arrive between requests are an HTTP/1 head.
    pub is_http1: bool,
    pub read_limit: ReadLimit,
    pub header_limit: HeaderLimit,
    /// This many of the unread bytes are being read again, and are in the raw head already.
    pub repeated: usize,
    /// Read from the stream, and not yet given to anyone.
    unread: Bytes,
    header_case: HeaderCaseWriter,
}

impl ClientSocket {
    pub fn new(stream: Stream, connection: Rc<Connection>) -> Self {
        Self {
            stream,
            connection,
            is_http1: false,
            read_limit: ReadLimit::default(),
            header_limit: HeaderLimit::default(),
            repeated: 0,
            unread: Bytes::new(),
            header_case: HeaderCaseWriter::default(),
        }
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
}

impl AsyncRead for ClientSocket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (this, mut before) = (self.get_mut(), buf.filled().len());
        if !this.unread.is_empty() {
            buf.put_slice(&this.unread.split_to(this.unread.len().min(buf.remaining())));
            let repeated = this.repeated.min(buf.filled().len() - before);
            (before, this.repeated) = (before + repeated, this.repeated - repeated);
        } else if this.is_http1 && buf.remaining() > this.read_limit.bytes() {
            let mut limited = (&mut *buf).limit(this.read_limit.bytes());
            let read = ready!(pin!(this.stream.read_buf(&mut limited)).poll(cx))?;
            this.read_limit.note_read(read);
        } else {
            ready!(Pin::new(&mut this.stream).poll_read(cx, buf))?;
        }
        let (activity, arrived) = (&this.connection.activity, &mut buf.filled_mut()[before..]);
        activity.has_read_much.set(arrived.len() >= LARGE_READ_BYTES);
        if this.is_http1 && !arrived.is_empty() && activity.idle_since().is_some() {
            activity.head_since.set(activity.head_since.get().or_else(|| Some(Instant::now())));
            activity.raw_head.borrow_mut().observe(arrived);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ClientSocket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write(cx, buf);
        self.note_blocking(poll)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        if this.connection.activity.head_since.get().is_some()
            && let Some(length) = this.header_limit.hold_back(bufs)
        {
            return Poll::Ready(Ok(length));
        }
        let model = this.connection.activity.response_case.take();
        let poll = this.header_case.poll_write(&mut this.stream, cx, bufs, model);
        this.note_blocking(poll)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_flush(cx);
        if poll.is_ready() && self.connection.activity.unflushed.take() >= UNFLUSHED_BYTES {
            cx.waker().wake_by_ref();
        }
        // Plain TCP always flushes at once, which says nothing about a blocked write.
        if matches!(self.stream, Stream::Tls(_)) { self.note_blocking(poll) } else { poll }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
