//! Connections that go to a backend as they are: TCP services, TCPRoutes, TLSRoutes and TLS passthrough.

use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::time::Duration;

use postern_core::routing::ListenerRouter;
use postern_core::spec::{BackendId, Reason, StreamRoute, is_private_address};
use proxy_header::{ProxiedAddress, ProxyHeader};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

use super::connection::Ending;
use super::proxy_protocol;
use super::tunnel::Tunnel;
use crate::net::budget::{ClientPermit, client_holder};
use crate::net::stream::Stream;
use crate::service::{Worker, by_weight};
use crate::telemetry::{Dropped, StreamRecord};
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
    let port = ends.1.port();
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
    let record = StreamRecord::new("TCP", port, ends.0, route.backend);
    to_backend(worker, Stream::Plain(tcp), permit, record, first, tcp_idle(worker)).await
}

pub fn tcp_idle(worker: &Worker) -> Duration {
    worker.shared.table.load().settings.streams.idle_timeout.unwrap_or(TCP_IDLE)
}

/// One of the route's backends, by weight. The share of one that may not be used is dropped.
pub fn choose<'a, S>(listener: &'a ListenerRouter<S>, name: &str) -> Result<&'a BackendId, Dropped> {
    let targets = listener.relay_targets(name);
    let target = targets.get(by_weight(targets)).filter(|target| target.refusal().is_none());
    target.map(|target| &target.backend).ok_or(Dropped::NoBackend)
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
    downstream: Stream,
    permit: &ClientPermit,
    record: StreamRecord,
    first: Vec<u8>,
    idle: Duration,
) -> Ending {
    // Unless it gets to its end, it was shed.
    let mut relay =
        Relay { worker, tunnel: None, record: StreamRecord { reason: Some(Reason::Overloaded), ..record } };
    let Relay { tunnel, record, .. } = &mut relay;
    let backend = worker.shared.table.load().backend(&record.backend).cloned().ok_or(Dropped::NoBackend)?;
    let (client, status) = (client_holder(record.client.ip()), permit.status().cloned().unwrap_or_default());
    let _backend_wait =
        worker.shared.budget.occupy(backend.holders(client), &status).ok_or(Dropped::ConnectionLimit)?;
    permit.set_busy();
    let timeouts = worker.shared.config.timeouts.connect;
    let connected = upstream::connect(&worker.pool, &backend, client, timeouts).await;
    let (stream, lease, endpoint) = connected.map_err(|reason| {
        record.reason = Some(reason);
        Dropped::NoBackend
    })?;
    record.connected(endpoint);
    let tunnel = tunnel.insert(Tunnel::new(downstream, &first, stream, &[]));
    let outcome = lease.permit.unless_shed(pin!(tunnel.run(idle))).await.ok_or(Dropped::ConnectionLimit)?;
    // Either side may end a raw connection however it likes.
    record.reason = outcome.err().filter(|reason| *reason == Reason::BackendTimeout);
    Ok(())
}

/// It is counted and logged when it is dropped, however it ended.
struct Relay<'a> {
    worker: &'a Worker,
    tunnel: Option<Tunnel>,
    record: StreamRecord,
}

impl Drop for Relay<'_> {
    fn drop(&mut self) {
        (self.record.received_bytes, self.record.sent_bytes) =
            self.tunnel.as_ref().map_or((0, 0), Tunnel::carried);
        self.worker.record_stream(&self.record);
    }
}
