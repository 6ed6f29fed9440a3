//! Connections that go to a backend as they are: TCP services and TLS passthrough.

use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::time::Duration;

use postern_core::spec::{BackendId, StreamRoute, is_private_address};
use proxy_header::{ProxiedAddress, ProxyHeader};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

use super::connection::Ending;
use super::proxy_protocol;
use super::tunnel::Tunnel;
use crate::net::budget::{ClientPermit, client_holder};
use crate::net::stream::Stream;
use crate::service::Worker;
use crate::telemetry::Dropped;
use crate::upstream;

const TCP_IDLE: Duration = Duration::from_secs(600);

pub async fn stream(
    worker: &Worker,
    mut tcp: TcpStream,
    permit: &ClientPermit,
    peer: SocketAddr,
    route: StreamRoute,
    deadline: Instant,
) -> Ending {
    let canonical = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    let mut ends = (canonical(peer), canonical(tcp.local_addr().map_err(|_| Dropped::AcceptFailed)?));
    if route.expects_proxy_header {
        let header = timeout_at(deadline, proxy_protocol::read(&mut tcp)).await;
        let Some(header) = header.map_err(|_| Dropped::HandshakeTimeout)?? else { return Ok(()) };
        if may_name_a_client(worker, ends.0.ip()) {
            ends = header.source.zip(header.destination).unwrap_or(ends);
        }
        permit.transfer([client_holder(ends.0.ip())]);
    }
    let mut first = Vec::new();
    if route.sends_proxy_header {
        let header = ProxyHeader::with_address(ProxiedAddress::stream(ends.0, ends.1));
        header.encode_v1(&mut first).map_err(|_| Dropped::BadProxyHeader)?;
    }
    to_backend(worker, tcp, permit, ends.0.ip(), first, &route.backend, TCP_IDLE).await
}

/// Only private peers may, until the operator says which are trusted. A range of all addresses adds no public one.
fn may_name_a_client(worker: &Worker, peer: IpAddr) -> bool {
    let (edge, table) = (&worker.shared.config.edge, worker.shared.table.load());
    let listed = table.settings.real_address.as_ref().filter(|real| real.peers.is_some());
    edge.vouches_for(peer, listed)
        || (listed.is_none() && edge.trusted_proxies.is_empty() && is_private_address(peer))
}

/// `first` goes to the backend before anything more of the client's.
pub async fn to_backend(
    worker: &Worker,
    tcp: TcpStream,
    permit: &ClientPermit,
    client: IpAddr,
    first: Vec<u8>,
    backend: &BackendId,
    idle: Duration,
) -> Ending {
    let backend = worker.shared.table.load().backend(backend).cloned().ok_or(Dropped::NoBackend)?;
    let (client, status) = (client_holder(client), permit.status().cloned().unwrap_or_default());
    let _backend_wait =
        worker.shared.budget.occupy(backend.holders(client), &status).ok_or(Dropped::ConnectionLimit)?;
    permit.set_busy();
    let timeouts = worker.shared.config.timeouts.connect;
    let (stream, lease) =
        upstream::connect(&worker.pool, &backend, client, timeouts).await.map_err(|reason| {
            tracing::debug!(backend = %backend.id, %reason, "cannot relay a connection");
            Dropped::NoBackend
        })?;
    let mut tunnel = Tunnel::new(Stream::Plain(tcp), &first, stream, &[]);
    // Either side may end a raw connection however it likes.
    lease.permit.unless_shed(pin!(tunnel.run(idle))).await.map(drop).ok_or(Dropped::ConnectionLimit)
}
