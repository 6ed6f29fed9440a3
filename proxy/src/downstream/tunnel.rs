//! Carries bytes both ways after a 101, until both sides have closed or neither has spoken for too long.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use postern_core::spec::Reason;
use tokio::io::{AsyncReadExt, AsyncWrite};

use super::socket::ClientSocket;
use crate::net::stream::Stream;
use crate::net::timer::InactivityTimer;
use crate::service::exchange::ResponseBody;
use crate::upstream::UpstreamBody;

const READ_BYTES: usize = 32 << 10;

pub async fn carry(socket: ClientSocket, mut response: ResponseBody) {
    let UpstreamBody::Tunnel(backend) =
        std::mem::replace(&mut response.download, UpstreamBody::Whole(Bytes::new()))
    else {
        return;
    };
    let (backend, lease, early) = *backend;
    let limit = response.exchange.tunnel_timeout();
    let unread = socket.unread().to_vec();
    let mut tunnel = Tunnel::new(socket.stream, &unread, backend, &early);
    drop(early);
    let outcome = lease.permit.unless_shed(pin!(tunnel.run(limit))).await.unwrap_or(Err(Reason::Overloaded));
    response.exchange.body.count_tunnelled(tunnel.up.carried);
    response.exchange.sent_bytes = tunnel.down.carried;
    if let Err(reason) = outcome {
        response.cut(reason);
    }
}

pub struct Tunnel {
    client: Stream,
    backend: Stream,
    up: Flow,
    down: Flow,
}

impl Tunnel {
    /// Each side's bytes are those already read from it.
    pub fn new(client: Stream, from_client: &[u8], backend: Stream, from_backend: &[u8]) -> Self {
        Self { client, backend, up: Flow::new(from_client), down: Flow::new(from_backend) }
    }

    /// The bytes from the client, and those to it.
    pub fn carried(&self) -> (u64, u64) {
        (self.up.carried, self.down.carried)
    }

    pub async fn run(&mut self, limit: Duration) -> Result<(), Reason> {
        let Self { client, backend, up, down } = self;
        let mut inactivity = InactivityTimer::default();
        poll_fn(|cx| {
            let before = up.carried + down.carried;
            let sent = up
                .poll(cx, client, backend)
                .map_err(|side| side.blame(Reason::ClientClosed, Reason::BackendClosed));
            let received = down
                .poll(cx, backend, client)
                .map_err(|side| side.blame(Reason::BackendClosed, Reason::ClientClosed));
            if up.carried + down.carried != before {
                inactivity.reset();
            }
            match (sent?, received?) {
                (Poll::Ready(()), Poll::Ready(())) => Poll::Ready(Ok(())),
                _ => inactivity.poll_exceeds(cx, limit).map(|()| Err(Reason::BackendTimeout)),
            }
        })
        .await
    }
}

/// One direction. It holds a buffer only while bytes are in it.
struct Flow {
    held: BytesMut,
    carried: u64,
    state: State,
}

#[derive(PartialEq, Eq)]
enum State {
    Open,
    Closing,
    Closed,
}

/// Which end of a flow failed.
enum Side {
    Source,
    Sink,
}

impl Side {
    fn blame(self, source: Reason, sink: Reason) -> Reason {
        match self {
            Self::Source => source,
            Self::Sink => sink,
        }
    }
}

impl Flow {
    fn new(early: &[u8]) -> Self {
        Self { held: early.into(), carried: 0, state: State::Open }
    }

    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut Stream,
        sink: &mut Stream,
    ) -> Poll<Result<(), Side>> {
        while self.state == State::Open {
            ready!(self.poll_drain(cx, sink)).map_err(|_| Side::Sink)?;
            self.held.reserve(READ_BYTES);
            match pin!(source.read_buf(&mut self.held)).poll(cx).map_err(|_| Side::Source)? {
                Poll::Ready(0) => self.state = State::Closing,
                Poll::Ready(_) => {}
                Poll::Pending => {
                    self.held = BytesMut::new();
                    return Poll::Pending;
                }
            }
        }
        if self.state == State::Closing {
            // The other side may have closed already, which is no error.
            let _ = ready!(Pin::new(sink).poll_shutdown(cx));
            (self.state, self.held) = (State::Closed, BytesMut::new());
        }
        Poll::Ready(Ok(()))
    }

    fn poll_drain(&mut self, cx: &mut Context<'_>, sink: &mut Stream) -> Poll<io::Result<()>> {
        while !self.held.is_empty() {
            let written = ready!(Pin::new(&mut *sink).poll_write(cx, &self.held))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.held.advance(written);
            self.carried += written as u64;
        }
        Pin::new(sink).poll_flush(cx)
    }
}
