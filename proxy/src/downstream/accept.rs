//! Listening sockets. The first worker accepts for all, and gives each connection to the least busy.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::TcpStream;
use tokio::sync::watch;

use super::connection::Arrival;
use super::worker::WorkerContext;
use super::{StartError, connection};
use crate::net::budget::ClientPermit;
use crate::net::stream::tune;
use crate::telemetry::Dropped;

/// The kernel lowers this to its own limit.
const BACKLOG: i32 = 65_535;
const PORT_RETRIES: usize = 64;
const ERROR_BACKOFF: Duration = Duration::from_millis(50);
const SETTLING_PAUSE: Duration = Duration::from_millis(1);
const REFUSAL: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

/// What a socket speaks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BindProtocol {
    Http,
    Https,
    SecureHttp,
    /// A port that the table opened, for a TCP service or a Gateway. The table says what it speaks.
    Port(u16),
}

pub struct Listener {
    pub address: SocketAddr,
    socket: TcpListener,
    protocol: BindProtocol,
}

/// Already counted among its worker's connections.
pub struct Accepted<S = TcpStream> {
    pub socket: S,
    pub peer: SocketAddr,
    pub protocol: BindProtocol,
}

/// A connection on its way to its worker.
pub enum Handover {
    /// Still with the worker that accepted it.
    Local(Accepted, ClientPermit),
    Tcp(Accepted<io::Result<std::net::TcpStream>>, ClientPermit),
    Quic(Box<quinn::Incoming>, ClientPermit),
}

/// A non-blocking listener.
pub fn listen(address: SocketAddr) -> Result<TcpListener, StartError> {
    bind(address, Type::STREAM).map(TcpListener::from)
}

/// The HTTPS listener, and with `http3` the same port for UDP.
pub fn bind_https(address: SocketAddr, http3: bool) -> Result<(Listener, Option<UdpSocket>), StartError> {
    let attempt = || {
        let listener = Listener::bind(address, BindProtocol::Https)?;
        let quic = http3.then(|| bind(listener.address, Type::DGRAM).map(Into::into)).transpose()?;
        Ok((listener, quic))
    };
    // A port that the system chooses is free for TCP, but may be taken for UDP.
    let retries = if address.port() == 0 { PORT_RETRIES } else { 0 };
    (0..retries).find_map(|_| attempt().ok()).map_or_else(attempt, Ok)
}

/// `[::]` takes both address families, or IPv4 alone on a system without IPv6.
pub fn bind(address: SocketAddr, kind: Type) -> Result<Socket, StartError> {
    let attempt = |address: SocketAddr| {
        let socket = Socket::new(Domain::for_address(address), kind, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_nonblocking(true)?;
        if kind == Type::DGRAM {
            return socket.bind(&address.into()).map(|()| socket);
        }
        socket.set_reuse_address(true)?;
        tune(&SockRef::from(&socket))?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        Ok(socket)
    };
    let may_fall_back = |error: &io::Error| {
        address.is_ipv6() && address.ip().is_unspecified() && error.kind() != io::ErrorKind::AddrInUse
    };
    let protocol = if kind == Type::DGRAM { "UDP" } else { "TCP" };
    match attempt(address) {
        Err(error) if may_fall_back(&error) => attempt((Ipv4Addr::UNSPECIFIED, address.port()).into()),
        other => other,
    }
    .map_err(|cause| StartError::Listen { protocol, address, cause })
}

impl Listener {
    pub fn bind(address: SocketAddr, protocol: BindProtocol) -> Result<Self, StartError> {
        let socket = listen(address)?;
        let address =
            socket.local_addr().map_err(|cause| StartError::Listen { protocol: "TCP", address, cause })?;
        Ok(Self { address, socket, protocol })
    }

    pub async fn serve(self, context: Rc<WorkerContext>, mut stop: watch::Receiver<bool>) -> io::Result<()> {
        let (socket, protocol) = (tokio::net::TcpListener::from_std(self.socket)?, self.protocol);
        let worker = &context.worker;
        let accepting = async {
            loop {
                match socket.accept().await {
                    Ok((socket, peer)) => {
                        let is_admitted = dispatch(&context, Accepted { socket, peer, protocol });
                        if is_admitted && worker.shared.budget.is_overflowing() {
                            tokio::time::sleep(SETTLING_PAUSE).await;
                        }
                        while worker.shared.budget.is_slow_to_shed() {
                            tokio::time::sleep(SETTLING_PAUSE).await;
                        }
                    }
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    // Most likely out of descriptors, which passes as connections close.
                    Err(error) => {
                        worker.shared.counters.count(Dropped::AcceptFailed);
                        worker.shared.budget.ask_for_room(false);
                        tracing::debug!(%error, "cannot accept a connection");
                        tokio::time::sleep(ERROR_BACKOFF).await;
                    }
                }
            }
        };
        tokio::select! {
            () = accepting => {}
            _ = stop.wait_for(|stop| *stop) => {}
        }
        // These clients believe that they are connected, and closing the socket would reset them.
        let socket = socket.into_std()?;
        for (socket, peer) in std::iter::from_fn(|| socket.accept().ok()).take(BACKLOG as usize) {
            if let Ok(socket) = socket.set_nonblocking(true).and_then(|()| TcpStream::from_std(socket)) {
                dispatch(&context, Accepted { socket, peer, protocol });
            }
        }
        Ok(())
    }
}

impl Handover {
    pub fn take(self, context: &Rc<WorkerContext>) {
        match self {
            Self::Local(accepted, permit) => connection::spawn(context, Arrival::Tcp(accepted), permit),
            Self::Quic(incoming, permit) => connection::spawn(context, Arrival::Quic(incoming), permit),
            Self::Tcp(Accepted { socket, peer, protocol }, permit) => {
                match socket.and_then(TcpStream::from_std) {
                    Ok(socket) => Self::Local(Accepted { socket, peer, protocol }, permit).take(context),
                    Err(_) => {
                        context.worker.status().connections.fetch_sub(1, Relaxed);
                        context.worker.shared.counters.count(Dropped::AcceptFailed);
                    }
                }
            }
        }
    }
}

/// False when the connection is refused.
fn dispatch(here: &Rc<WorkerContext>, accepted: Accepted) -> bool {
    let shared = &here.worker.shared;
    let Some(permit) = shared.budget.admit_client(accepted.peer.ip()) else {
        shared.counters.count(Dropped::ConnectionLimit);
        if matches!(accepted.protocol, BindProtocol::Http | BindProtocol::SecureHttp) {
            // A courtesy. The connection closes either way.
            let _ = SockRef::from(&accepted.socket).send(REFUSAL);
        }
        return false;
    };
    hand_over(here, |stays| match accepted {
        accepted if stays => Handover::Local(accepted, permit),
        Accepted { socket, peer, protocol } => {
            Handover::Tcp(Accepted { socket: socket.into_std(), peer, protocol }, permit)
        }
    });
    true
}

/// Gives a connection to the least busy worker. `pack` is told whether that is this one.
pub fn hand_over(here: &Rc<WorkerContext>, pack: impl FnOnce(bool) -> Handover) {
    let shared = &here.worker.shared;
    // Ties rotate, so that short connections do not all land on one worker.
    let (first, count) = (shared.counters.accepted.fetch_add(1, Relaxed) as usize, shared.active_workers());
    let rotation = (0..count).map(|step| first.wrapping_add(step) % count);
    let index = rotation
        .min_by_key(|index| shared.workers[*index].connections.load(Relaxed))
        .unwrap_or(here.worker.index);
    shared.workers[index].connections.fetch_add(1, Relaxed);
    if index == here.worker.index {
        pack(true).take(here);
    } else {
        // It fails only if that worker has died, and then the process is ending.
        let _ = here.server.inboxes[index].send(pack(false));
    }
}
