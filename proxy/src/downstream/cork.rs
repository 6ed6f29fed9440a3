//! Gathers HTTP/2 frames into one write. h2 flushes after each DATA frame, which costs a TLS record and a system call.

use std::cell::{Cell, RefCell};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::socket::ClientSocket;

/// With one more frame, it is still within what rustls takes at once.
const HELD_BYTES: usize = 46 << 10;

thread_local! {
    /// Only a connection that is writing has a buffer.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// h2 has one handle. Whoever polls h2 has another, and calls [`Self::poll_uncork`] after each poll.
#[derive(Clone)]
pub struct Corked(Rc<RefCell<Inner>>);

struct Inner {
    socket: ClientSocket,
    held: Vec<u8>,
    /// How much of `held` the socket has taken.
    written: usize,
}

impl Corked {
    pub fn new(socket: ClientSocket) -> Self {
        Self(Rc::new(RefCell::new(Inner { socket, held: Vec::new(), written: 0 })))
    }

    pub fn poll_uncork(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.borrow_mut().poll_send(cx)
    }
}

impl Inner {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.written < self.held.len() {
            match ready!(Pin::new(&mut self.socket).poll_write(cx, &self.held[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.written += written,
            }
        }
        if std::mem::take(&mut self.written) > 0 {
            self.held.clear();
            SPARE.set(std::mem::take(&mut self.held));
        }
        Pin::new(&mut self.socket).poll_flush(cx)
    }
}

impl AsyncRead for Corked {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.borrow_mut().socket).poll_read(cx, buf)
    }
}

impl AsyncWrite for Corked {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let inner = &mut *self.0.borrow_mut();
        if inner.held.len() >= HELD_BYTES || inner.socket.connection.activity.blocked_since.get().is_some() {
            ready!(inner.poll_send(cx))?;
        }
        if inner.held.is_empty() {
            inner.held = SPARE.take();
        }
        let before = inner.held.len();
        bufs.iter().for_each(|buf| inner.held.extend_from_slice(buf));
        Poll::Ready(Ok(inner.held.len() - before))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_uncork(cx))?;
        Pin::new(&mut self.0.borrow_mut().socket).poll_shutdown(cx)
    }
}
