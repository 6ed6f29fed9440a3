//! One budget of descriptors, for clients, backends and spool files. What it leaves out is for the probes and
//! the control half.
//!
//! A request first gets a permit to use a backend connection, and only then a descriptor. There are more
//! descriptors than permits, so closing idle connections always yields one.
//!
//! Behind a balancer all client connections have one address, and a hung backend could occupy them all. So while
//! requests occupy many, a few more are let in, and their requests then compete by namespace and backend.

mod awaited_backends;
mod ledger;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;

pub use awaited_backends::AwaitedBackends;
pub use ledger::{Ledger, Permit, PermitState, Unit};

use super::limits::Limits;

/// Each runtime's own.
const WORKER_DESCRIPTORS: usize = 4;
/// Accepting pauses while this many shed connections still have their descriptors.
const MAX_LEAVING: usize = 16;
/// How long a request waits for a descriptor before it asks for more drastic steps.
const ROOM_TIMEOUT: Duration = Duration::from_millis(25);

/// Whoever has a share of a limit: a client, a backend or a namespace.
pub type Holder = u64;
/// The namespace, the backend and the client.
pub type BackendHolders = [Holder; 3];
pub type ClientPermit = Permit<'static, 1>;
pub type BackendPermit = Permit<'static, 3>;

pub struct Budget {
    limits: Limits,
    clients: Ledger<1>,
    /// The client connections that stay open until a backend has finished, once for each such backend.
    occupied: Ledger<3>,
    handshakes: Ledger<1>,
    /// Apart from the clients, since a forged address costs nothing and must not shed a connection.
    udp_sessions: Ledger<1>,
    /// The backend connections that are in use.
    backends: Ledger<3>,
    /// Every backend connection, idle or not.
    backend_sockets: AtomicUsize,
    /// The listening sockets that the table asks for.
    ports: AtomicUsize,
    /// The table may lower the limit on client connections.
    most_clients: AtomicUsize,
    socket_closed: Notify,
    /// One for each worker.
    shortages: Box<[Shortage]>,
}

#[derive(Default)]
struct Shortage {
    notify: Notify,
    is_urgent: AtomicBool,
}

/// Stands for a backend connection's descriptor, and is dropped after it.
pub struct Descriptor(&'static Budget);

/// One IPv6 client has a whole /64 to choose addresses from.
pub fn client_holder(address: IpAddr) -> Holder {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => (address.to_bits() >> 64) as u64,
    }
}

impl Budget {
    /// It lasts as long as the process, like the workers. A permit then needs no reference count.
    pub fn new(limits: Limits, workers: usize) -> &'static Self {
        Box::leak(Box::new(Self {
            limits,
            clients: Ledger::new(Unit::Connection),
            occupied: Ledger::new(Unit::BackendWait),
            handshakes: Ledger::new(Unit::Connection),
            udp_sessions: Ledger::new(Unit::Connection),
            backends: Ledger::new(Unit::Request),
            backend_sockets: AtomicUsize::new(0),
            ports: AtomicUsize::new(0),
            most_clients: AtomicUsize::new(limits.connections),
            socket_closed: Notify::new(),
            shortages: (0..workers).map(|_| Shortage::default()).collect(),
        }))
    }

    pub fn set_ports(&self, count: usize) {
        self.ports.store(count, Relaxed);
    }

    pub fn lower_client_limit(&self, most: Option<usize>) {
        self.most_clients.store(most.unwrap_or(usize::MAX).min(self.limits.connections), Relaxed);
    }

    pub fn most_clients(&self) -> usize {
        self.most_clients.load(Relaxed)
    }

    pub fn admit_client(&'static self, address: IpAddr) -> Option<ClientPermit> {
        let (holders, limit) = ([client_holder(address)], self.client_limit());
        self.clients.enter(holders, limit).or_else(|| {
            let is_crowded = self.occupied.count() > limit.div_ceil(4);
            is_crowded.then(|| self.clients.enter(holders, limit + self.overflow(limit)))?
        })
    }

    /// Whether the connections past the limit need a moment to send their requests, before more are accepted.
    pub fn is_overflowing(&self) -> bool {
        let limit = self.client_limit();
        self.clients.count().saturating_sub(self.leaving_clients()) > limit + self.overflow(limit) / 2
    }

    pub fn is_slow_to_shed(&self) -> bool {
        self.leaving_clients() >= MAX_LEAVING
    }

    /// Devotes a client's connection to a backend. It is the connection that is shed, so nobody need watch this
    /// permit. Without one, the connection must close.
    pub fn occupy(
        &'static self,
        holders: BackendHolders,
        connection: &Arc<PermitState>,
    ) -> Option<BackendPermit> {
        let is_full = |_| {
            let limit = self.client_limit();
            self.clients.count().saturating_sub(self.leaving_clients()) > limit
                && !self.clients.shed_for(connection, limit)
        };
        self.occupied.enter_with(holders, self.most_clients(), is_full, || connection.clone())
    }

    /// For an HTTP/2 connection that another backend occupies already, and so needs no more room.
    pub fn occupy_too(
        &'static self,
        holders: BackendHolders,
        connection: &Arc<PermitState>,
    ) -> Option<BackendPermit> {
        self.occupied.enter_with(holders, self.most_clients(), |_| false, || connection.clone())
    }

    /// Offers a keep-alive connection as the first to be shed.
    pub fn begin_idle(&self, connection: &PermitState) {
        self.clients.begin_idle(connection);
    }

    pub fn admit_handshake(&'static self, address: IpAddr) -> Option<ClientPermit> {
        self.handshakes.enter([client_holder(address)], self.limits.handshakes)
    }

    pub fn admit_udp_session(&'static self, address: IpAddr) -> Option<ClientPermit> {
        self.udp_sessions.enter([client_holder(address)], self.limits.connections.div_ceil(4))
    }

    /// Offers a UDP session that awaits no answer as the first to be shed.
    pub fn begin_udp_idle(&self, session: &PermitState) {
        self.udp_sessions.begin_idle(session);
    }

    pub fn admit_to_backend(&'static self, holders: BackendHolders) -> Option<BackendPermit> {
        self.backends.enter(holders, self.backend_limit())
    }

    /// For holders that have a permit. It waits while the workers close idle connections.
    pub async fn descriptor(&'static self, holders: &BackendHolders) -> Descriptor {
        let mut is_urgent = false;
        loop {
            let limit = self.backend_limit() + self.limits.descriptors.idle;
            let take = |open| (open < limit).then_some(open + 1);
            if self.backend_sockets.fetch_update(Relaxed, Relaxed, take).is_ok() {
                return Descriptor(self);
            }
            self.ask_for_room(is_urgent);
            if timeout(ROOM_TIMEOUT, self.socket_closed.notified()).await.is_err() {
                self.backends.shed_another(holders, self.backend_limit());
                is_urgent = true;
            }
        }
    }

    /// Has every worker close some of its idle backend connections.
    pub fn ask_for_room(&self, is_urgent: bool) {
        for shortage in &self.shortages {
            shortage.is_urgent.fetch_or(is_urgent, Relaxed);
            shortage.notify.notify_one();
        }
    }

    /// Waits until a worker is asked for room, and says whether that is urgent.
    pub async fn shortage(&self, worker: usize) -> bool {
        self.shortages[worker].notify.notified().await;
        self.shortages[worker].is_urgent.swap(false, Relaxed)
    }

    fn client_limit(&self) -> usize {
        let shared = self.shared();
        // Clients get more than half only if the operator raised their limit, and never what backends hold.
        let backends = self.backend_sockets.load(Relaxed).saturating_sub(self.limits.descriptors.idle);
        self.most_clients().min(shared - backends.clamp(shared / 8, shared / 2))
    }

    fn overflow(&self, limit: usize) -> usize {
        self.limits.descriptors.overflow.min(limit.div_ceil(8))
    }

    fn leaving_clients(&self) -> usize {
        self.clients.leaving() + self.occupied.leaving()
    }

    fn backend_limit(&self) -> usize {
        let shared = self.shared();
        let kept_for_clients = self.limits.connections.min(shared / 2).max(self.clients.count());
        shared.saturating_sub(kept_for_clients).max(shared / 8)
    }

    /// For client connections, and backend connections in use.
    fn shared(&self) -> usize {
        let all = self.limits.descriptors.connections;
        all - (self.ports.load(Relaxed) + self.shortages.len() * WORKER_DESCRIPTORS).min(all / 2)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.0.backend_sockets.fetch_sub(1, Relaxed);
        self.0.socket_closed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ipv6_network_is_one_client_and_each_ipv4_address_another() {
        let holder = |address: &str| client_holder(address.parse().unwrap());
        assert_eq!(holder("2001:db8:0:1::1"), holder("2001:db8:0:1:ffff::2"));
        assert_ne!(holder("2001:db8:0:1::1"), holder("2001:db8:0:2::1"));
        assert_ne!(holder("::ffff:192.0.2.1"), holder("::ffff:192.0.2.2"));
    }
}
