//! A client's connection, from accept to the point where it speaks HTTP. One deadline covers all of that.

use std::rc::Rc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustls::HandshakeKind;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsAcceptor;

use super::accept::{Accepted, Entrance};
use super::activity::Activity;
use super::socket::ClientSocket;
use super::worker::Worker;
use super::{http1, http2, proxy_protocol};
use crate::observe::Dropped;
use crate::request::Peer;
use crate::stream::Stream;

pub struct Connection {
    pub worker: Rc<Worker>,
    pub peer: Peer,
    pub activity: Activity,
}

/// How a connection ended: `Err` says why we dropped it.
pub type Ending = Result<(), Dropped>;

pub fn spawn(worker: &Rc<Worker>, accepted: Accepted) {
    let worker = worker.clone();
    tokio::task::spawn_local(async move {
        let _counted = Decrement(&worker.handle().connections);
        if let Err(dropped) = serve(&worker, accepted).await {
            worker.shared.counters.count(dropped);
        }
    });
}

async fn serve(worker: &Rc<Worker>, accepted: Accepted) -> Ending {
    let deadline = Instant::now() + worker.shared.config.timeouts.handshake;
    // The rare and the large are boxed, because an idle connection's task is as big as its biggest state.
    let Some(mut socket) = Box::pin(establish(worker, accepted, deadline)).await? else { return Ok(()) };
    let negotiated_http2 = match &socket.stream {
        Stream::Tls(tls) => Some(tls.get_ref().1.alpn_protocol() == Some(b"h2")),
        Stream::Plain(_) => None,
    };
    if negotiated_http2 != Some(true) {
        if !http1::await_first_request(&mut socket).await? {
            return Ok(());
        }
        if negotiated_http2.is_some() || !socket.unread().starts_with(http2::PREFACE_START) {
            return http1::serve(socket).await;
        }
    }
    Box::pin(http2::serve(socket, deadline.max(Instant::now() + http2::GRACE))).await
}

/// `None` when the client left without a word, as health checks do.
async fn establish(
    worker: &Rc<Worker>,
    accepted: Accepted,
    deadline: Instant,
) -> Result<Option<ClientSocket>, Dropped> {
    let config = &worker.shared.config;
    let mut tcp = accepted.socket;
    let mut address = accepted.peer.ip().to_canonical();
    let expects_header = config.proxy_protocol && config.edge.trusts(address);

    let stream = if expects_header || accepted.entrance == Entrance::Https {
        let handshakes = async {
            if expects_header {
                let Some(header) = proxy_protocol::read(&mut tcp).await? else { return Ok(None) };
                address = header.source.unwrap_or(address);
            }
            match accepted.entrance {
                Entrance::Https => handshake(worker, tcp).await,
                Entrance::Http | Entrance::SecureHttp => Ok(Some(Stream::Plain(tcp))),
            }
        };
        timeout_at(deadline, handshakes).await.map_err(|_| Dropped::HandshakeTimeout)??
    } else {
        Some(Stream::Plain(tcp))
    };
    let peer = Peer::new(address, accepted.entrance != Entrance::Http);
    let connection = Connection { worker: worker.clone(), peer, activity: Activity::new() };
    Ok(stream.map(|stream| ClientSocket::new(stream, Rc::new(connection))))
}

async fn handshake(worker: &Worker, tcp: TcpStream) -> Result<Option<Stream>, Dropped> {
    let (shared, counters) = (&worker.shared, &worker.shared.counters);
    // A silent client holds no handshake's memory, and does not count against the limit.
    if !matches!(tcp.peek(&mut [0]).await, Ok(1)) {
        return Ok(None);
    }
    let _counted = Decrement(&counters.handshakes_in_progress);
    if counters.handshakes_in_progress.fetch_add(1, Relaxed) >= shared.config.limits.handshakes {
        return Err(Dropped::HandshakeLimit);
    }
    let tls = TlsAcceptor::from(shared.tls.clone()).accept(tcp).await.map_err(|error| {
        tracing::debug!(%error, "the TLS handshake with a client failed");
        Dropped::HandshakeFailed
    })?;
    match tls.get_ref().1.handshake_kind() {
        Some(HandshakeKind::Resumed) => counters.resumed_handshakes.fetch_add(1, Relaxed),
        _ => counters.full_handshakes.fetch_add(1, Relaxed),
    };
    Ok(Some(Stream::Tls(Box::new(tls.into()))))
}

struct Decrement<'a>(&'a AtomicUsize);

impl Drop for Decrement<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
