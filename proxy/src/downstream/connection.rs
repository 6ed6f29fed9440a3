//! A client's connection, from accept to the point where it speaks HTTP. One deadline covers all of that.

use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use http::HeaderValue;
use postern_core::request::{OwnPort, Peer};
use postern_core::spec::BindId;
use tokio::time::{Instant, timeout_at};

use super::accept::{Accepted, BindProtocol};
use super::activity::Activity;
use super::socket::ClientSocket;
use super::tls::{self, Handshake};
use super::worker::WorkerContext;
use super::{http1, http2, http3, proxy_protocol, relay};
use crate::net::budget::{ClientPermit, client_holder};
use crate::net::stream::Stream;
use crate::service;
use crate::telemetry::{Dropped, StreamRecord};

pub type Connection = service::Connection<Activity>;

/// How a connection ended: `Err` says why we dropped it.
pub type Ending = Result<(), Dropped>;

pub enum Arrival {
    Tcp(Accepted),
    Quic(Box<quinn::Incoming>),
}

pub fn spawn(context: &Rc<WorkerContext>, arrival: Arrival, permit: ClientPermit) {
    let context = context.clone();
    tokio::task::spawn_local(async move {
        let _counted = Decrement(&context.worker.status().connections);
        let ending = permit.unless_shed(pin!(serve(&context, arrival, &permit))).await;
        if let Err(dropped) = ending.unwrap_or(Err(Dropped::ConnectionLimit)) {
            context.worker.shared.counters.count(dropped);
        }
    });
}

async fn serve(context: &Rc<WorkerContext>, arrival: Arrival, permit: &ClientPermit) -> Ending {
    let accepted = match arrival {
        Arrival::Tcp(accepted) => accepted,
        Arrival::Quic(incoming) => return Box::pin(http3::serve(context, *incoming, permit)).await,
    };
    let deadline = Instant::now() + context.worker.shared.config.timeouts.handshake;
    // The rare and the large are boxed, because an idle connection's task is as big as its biggest state.
    let Some(mut socket) = Box::pin(establish(context, accepted, permit, deadline)).await? else {
        return Ok(());
    };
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

/// `None` when there is no HTTP to speak: the client left without a word, or its bytes were relayed.
async fn establish(
    context: &Rc<WorkerContext>,
    accepted: Accepted,
    permit: &ClientPermit,
    deadline: Instant,
) -> Result<Option<ClientSocket>, Dropped> {
    let worker = &context.worker;
    let Accepted { socket: mut tcp, peer, protocol } = accepted;
    if peer.ip().to_canonical().is_ipv6() && worker.shared.table.load().settings.refuse_ipv6 {
        return Ok(None);
    }
    let mut raw_backend = None;
    let (own_port, is_tls) = match protocol {
        BindProtocol::Port(port) => {
            let table = worker.shared.table.load_full();
            let socket = table.route_table.socket(BindId::Port(port)).ok_or(Dropped::NoBackend)?;
            if let Some(route) = socket.stream().cloned() {
                drop(table);
                return Box::pin(relay::stream(worker, tcp, permit, peer, route, deadline))
                    .await
                    .map(|()| None);
            }
            if let Some(listener) = table.route_table.raw_listener(socket.bind) {
                raw_backend = Some(relay::choose(listener, "")?.clone());
            }
            (Some(OwnPort { listening: port, public: socket.public_port }), socket.is_tls())
        }
        _ => (None, protocol == BindProtocol::Https),
    };
    let config = &worker.shared.config;
    let (mut address, mut secure) =
        (peer.ip().to_canonical(), is_tls || protocol == BindProtocol::SecureHttp);
    let (is_trusted, mut balancer) = (config.edge.trusts(address), None);
    // Whose share of each limit the connection takes. Unlike `address`, no client can choose it.
    let (mut holder, mut port) = (address, peer.port());
    let (by_table, mut proxied_to) = {
        let settings = &worker.shared.table.load().settings;
        let real = settings.real_address.as_ref();
        let of_port = own_port.and_then(|port| settings.proxy_protocol_ports.get(&port.listening).copied());
        let is_expected = of_port.unwrap_or(real.is_some_and(|real| real.proxy_protocol));
        (is_expected.then(|| real.is_some_and(|real| real.covers(address))), None)
    };
    if by_table.is_some() || (config.proxy_protocol && is_trusted) {
        let header = timeout_at(deadline, proxy_protocol::read(&mut tcp)).await;
        let Some(header) = header.map_err(|_| Dropped::HandshakeTimeout)?? else { return Ok(None) };
        if let Some(source) = header.source.filter(|_| is_trusted || by_table == Some(true)) {
            if config.edge.vouches_for(address, worker.shared.table.load().settings.real_address.as_ref()) {
                holder = source.ip().to_canonical();
                permit.transfer([client_holder(holder)]);
            }
            (port, proxied_to) = (source.port(), header.destination);
            balancer = Some(std::mem::replace(&mut address, source.ip()));
            // A balancer that ends TLS and adds no header says so in no other way.
            secure |= by_table.is_some()
                && own_port.is_none()
                && header.destination.is_some_and(|destination| destination.port() == 443);
        }
    }

    let local = tcp.local_addr().ok();
    let local_address = local.map(|local| local.ip().to_canonical());
    let mut peer = Peer { own_port, balancer, proxied_to, port, local_address, ..Peer::new(address, secure) };
    let relay = |protocol, stream, first, backend, idle| {
        let record = StreamRecord::new(
            protocol,
            local.map_or(0, |local| local.port()),
            (holder, port).into(),
            backend,
        );
        Box::pin(relay::to_backend(worker, stream, permit, record, first, idle))
    };
    let stream = if is_tls {
        let outcome = timeout_at(deadline, Box::pin(tls::handshake(context, tcp, holder, peer.bind()))).await;
        match outcome.map_err(|_| Dropped::HandshakeTimeout)?? {
            Handshake::Nobody => return Ok(None),
            Handshake::Relayed(stream, hello, backend) => {
                return relay("TLS", stream, hello, backend, config.timeouts.tunnel).await.map(|()| None);
            }
            Handshake::Terminated(stream, session) => {
                peer.tls = Some(session);
                stream
            }
        }
    } else if let Some(backend) = raw_backend {
        return relay("TCP", Stream::Plain(tcp), Vec::new(), backend, relay::tcp_idle(worker))
            .await
            .map(|()| None);
    } else {
        Stream::Plain(tcp)
    };
    let activity = Activity::new(permit.status().cloned().unwrap_or_default());
    let is_offered = |_: &&HeaderValue| {
        let session = peer.tls.as_ref().filter(|_| protocol == BindProtocol::Https);
        let name = session.and_then(|session| session.server_name.as_deref());
        name.is_some_and(|name| tls::for_quic(&worker.shared.table.load(), name).is_some())
    };
    let alt_svc = context.server.alt_svc.as_ref().filter(is_offered).cloned();
    let connection = Connection::new(worker.clone(), peer, alt_svc, activity);
    Ok(Some(ClientSocket::new(stream, Rc::new(connection))))
}

struct Decrement<'a>(&'a AtomicUsize);

impl Drop for Decrement<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
