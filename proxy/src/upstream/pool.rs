//! One worker's connections to backends. Nothing here is shared between threads but the budget.

use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::{self, Rc};
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use postern_core::spec::{Reason, Transport};
use rustix::io::Errno;
use rustls::crypto::CryptoProvider;
use tokio::net::{TcpSocket, TcpStream, UdpSocket};
use tokio::time::{Instant, sleep, timeout};

use super::destination::DestinationCheck;
use super::endpoint::Endpoint;
use super::{http1, http2, tls};
use crate::net::budget::{BackendHolders, Budget, Descriptor};
use crate::net::log_limit::LogLimit;
use crate::net::stream::{Stream, tune};

/// When the kernel has no socket for us: how often to close idle connections and try again.
const SHORTAGE_ATTEMPTS: usize = 8;
const SHORTAGE_PAUSE: Duration = Duration::from_millis(10);
/// A shortage closes this fraction of the idle connections, so that the search is not repeated for each dial.
const CLOSED_FRACTION: usize = 4;

pub struct Pool {
    /// By the endpoint's address in memory, which each endpoint pool's `Weak` keeps from being reused.
    endpoint_pools: RefCell<HashMap<usize, Vec<Rc<EndpointPool>>>>,
    /// Each belongs to a client's connection.
    private_pools: RefCell<Vec<rc::Weak<EndpointPool>>>,
    pub(super) budget: &'static Budget,
    check: DestinationCheck,
    provider: Arc<CryptoProvider>,
    idle: Cell<Duration>,
}

/// The connections to one endpoint with one protocol and TLS identity.
pub struct EndpointPool {
    endpoint: Weak<Endpoint>,
    transport: Transport,
    tls: OnceCell<Option<tls::Connector>>,
    /// How long a connection may idle.
    pub(super) idle: Cell<Duration>,
    /// Idle, with the most recently used last.
    #[expect(clippy::vec_box, reason = "a connection moves between here and its request for every use")]
    pub(super) http1: RefCell<Vec<Box<http1::Connection>>>,
    pub(super) http2: RefCell<Vec<Rc<http2::Connection>>>,
    /// Held while an HTTP/2 connection is being opened, which other requests may then share.
    pub(super) opening: tokio::sync::Mutex<()>,
}

impl Pool {
    pub fn new(
        budget: &'static Budget,
        check: DestinationCheck,
        provider: Arc<CryptoProvider>,
        idle: Duration,
    ) -> Self {
        Self {
            endpoint_pools: RefCell::default(),
            private_pools: RefCell::default(),
            budget,
            check,
            provider,
            idle: idle.into(),
        }
    }

    /// Closes connections that have idled for `idle`, that the backend closed, or whose endpoint is gone.
    pub fn sweep(&self, idle: Duration) {
        let now = Instant::now();
        self.idle.set(idle);
        self.endpoint_pools.borrow_mut().retain(|_, endpoint_pools| {
            endpoint_pools.retain(|endpoint_pool| {
                endpoint_pool.idle.set(idle);
                endpoint_pool.sweep(now);
                endpoint_pool.is_alive()
            });
            !endpoint_pools.is_empty()
        });
        self.private_pools.borrow_mut().retain(|endpoint_pool| {
            endpoint_pool.upgrade().map(|endpoint_pool| endpoint_pool.sweep(now)).is_some()
        });
    }

    /// Closes the connections that have idled longest. A private one costs its client a sign-in, so it goes last.
    pub fn make_room(&self, is_urgent: bool) {
        if !close_oldest(self.endpoint_pools.borrow().values().flatten()) && is_urgent {
            let private = Vec::from_iter(self.private_pools.borrow().iter().filter_map(rc::Weak::upgrade));
            close_oldest(private.iter());
        }
    }

    pub(super) fn endpoint_pool(&self, endpoint: &Arc<Endpoint>, transport: &Transport) -> Rc<EndpointPool> {
        let mut endpoint_pools = self.endpoint_pools.borrow_mut();
        let endpoint_pools = endpoint_pools.entry(Arc::as_ptr(endpoint).addr()).or_default();
        if let Some(endpoint_pool) =
            endpoint_pools.iter().find(|endpoint_pool| endpoint_pool.transport == *transport)
        {
            return endpoint_pool.clone();
        }
        let endpoint_pool = EndpointPool::new(endpoint, transport, self.idle.get());
        endpoint_pools.push(endpoint_pool.clone());
        endpoint_pool
    }

    /// An endpoint pool that [`Pool::endpoint_pool`] never gives. Its connections idle for as long as it is kept.
    pub(super) fn private_pool(&self, endpoint: &Arc<Endpoint>, transport: &Transport) -> Rc<EndpointPool> {
        let endpoint_pool = EndpointPool::new(endpoint, transport, Duration::MAX);
        self.private_pools.borrow_mut().push(Rc::downgrade(&endpoint_pool));
        endpoint_pool
    }

    /// A new connection, for holders that have a permit. Whatever goes wrong, no request has been sent.
    pub(super) async fn dial(
        &self,
        endpoint_pool: &EndpointPool,
        address: SocketAddr,
        holders: &BackendHolders,
        timeouts: Duration,
    ) -> Result<(Stream, Descriptor), Reason> {
        // Waiting for our own resources has a deadline of its own, which says nothing of the endpoint.
        let descriptor =
            timeout(timeouts, self.budget.descriptor(holders)).await.map_err(|_| Reason::Overloaded)?;
        let socket = self.socket(address).await?;
        if !self.check.permits(address) {
            return Err(Reason::ForbiddenDestination);
        }
        let connect = async {
            let tcp = connect(socket, address).await.map_err(|error| self.explain(&error))?;
            let Some(settings) = &endpoint_pool.transport.tls else { return Ok(Stream::Plain(tcp)) };
            let make = || {
                tls::Connector::new(settings, endpoint_pool.transport.version, address.ip(), &self.provider)
            };
            let failed = |cause: &dyn std::fmt::Display| {
                static LOG: LogLimit = LogLimit::new();
                if LOG.allows() {
                    tracing::warn!(%address, "the TLS handshake with a backend failed: {cause}");
                }
                Reason::BackendTls
            };
            let connector = endpoint_pool.tls.get_or_init(make).as_ref();
            let connector =
                connector.ok_or_else(|| failed(&"there is no valid name or authority to verify it by"))?;
            connector.connect(tcp).await.map_err(|error| failed(&error))
        };
        Ok((timeout(timeouts, connect).await.map_err(|_| Reason::ConnectTimeout)??, descriptor))
    }

    pub(super) async fn dial_udp(
        &self,
        address: SocketAddr,
        holders: &BackendHolders,
        timeouts: Duration,
    ) -> Result<(UdpSocket, Descriptor), Reason> {
        let descriptor =
            timeout(timeouts, self.budget.descriptor(holders)).await.map_err(|_| Reason::Overloaded)?;
        if !self.check.permits(address) {
            return Err(Reason::ForbiddenDestination);
        }
        let any = if address.is_ipv4() { IpAddr::from([0; 4]) } else { IpAddr::from([0; 16]) };
        let socket = UdpSocket::bind((any, 0)).await.map_err(|error| self.explain(&error))?;
        socket.connect(address).await.map_err(|error| self.explain(&error))?;
        Ok((socket, descriptor))
    }

    /// The budget cannot know of a shortage on the whole node, or of a limit that was lowered since the start.
    async fn socket(&self, address: SocketAddr) -> Result<TcpSocket, Reason> {
        for _ in 0..SHORTAGE_ATTEMPTS {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
            match socket.map_err(|error| self.explain(&error)) {
                Err(Reason::Overloaded) => sleep(SHORTAGE_PAUSE).await,
                outcome => return outcome,
            }
        }
        Err(Reason::Overloaded)
    }

    /// Also asks for room, if the cause is a shortage of our own.
    fn explain(&self, error: &io::Error) -> Reason {
        match Errno::from_io_error(error) {
            Some(Errno::CONNREFUSED) => Reason::ConnectRefused,
            // `NOSPC` is from epoll. The last three mean that no local port is free.
            Some(
                Errno::MFILE
                | Errno::NFILE
                | Errno::NOBUFS
                | Errno::NOMEM
                | Errno::NOSPC
                | Errno::ADDRNOTAVAIL
                | Errno::ADDRINUSE
                | Errno::AGAIN,
            ) => {
                tracing::debug!(%error, "cannot open a connection to a backend");
                self.budget.ask_for_room(false);
                Reason::Overloaded
            }
            _ => Reason::ConnectFailed,
        }
    }
}

impl EndpointPool {
    fn new(endpoint: &Arc<Endpoint>, transport: &Transport, idle: Duration) -> Rc<Self> {
        Rc::new(Self {
            endpoint: Arc::downgrade(endpoint),
            transport: transport.clone(),
            tls: OnceCell::new(),
            idle: idle.into(),
            http1: RefCell::default(),
            http2: RefCell::default(),
            opening: Default::default(),
        })
    }

    pub(super) fn endpoint(&self) -> Option<Arc<Endpoint>> {
        self.endpoint.upgrade()
    }

    pub(super) fn leads_to(&self, endpoint: &Arc<Endpoint>, transport: &Transport) -> bool {
        self.endpoint.as_ptr() == Arc::as_ptr(endpoint) && self.transport == *transport
    }

    /// For the endpoint pool's owner: whether it has a connection or a request, and an endpoint.
    pub(super) fn is_alive(self: &Rc<Self>) -> bool {
        self.endpoint.strong_count() > 0
            && (Rc::strong_count(self) > 1 || self.http1.borrow().len() + self.http2.borrow().len() > 0)
    }

    /// Whether its connections were verified against a revocation list that has since expired.
    pub(super) fn has_expired(&self) -> bool {
        matches!(self.tls.get(), Some(Some(tls)) if tls.has_expired())
    }

    fn sweep(&self, now: Instant) {
        let is_wanted = self.endpoint.strong_count() > 0 && !self.has_expired();
        self.http1
            .borrow_mut()
            .retain_mut(|connection| is_wanted && connection.is_usable(now, self.idle.get()));
        self.http2.borrow_mut().retain(|connection| is_wanted && connection.is_usable(now, self.idle.get()));
    }
}

/// False when none is idle.
fn close_oldest<'a>(endpoint_pools: impl Iterator<Item = &'a Rc<EndpointPool>> + Clone) -> bool {
    let mut times = Vec::new();
    for endpoint_pool in endpoint_pools.clone() {
        times.extend(endpoint_pool.http1.borrow().iter().map(|connection| connection.idle_since()));
        times.extend(endpoint_pool.http2.borrow().iter().filter_map(|connection| connection.idle_since()));
    }
    if times.is_empty() {
        return false;
    }
    let position = times.len() / CLOSED_FRACTION;
    let last = *times.select_nth_unstable(position).1;
    for endpoint_pool in endpoint_pools {
        endpoint_pool.http1.borrow_mut().retain(|connection| connection.idle_since() > last);
        endpoint_pool
            .http2
            .borrow_mut()
            .retain(|connection| connection.idle_since().is_none_or(|since| since > last));
    }
    true
}

async fn connect(socket: TcpSocket, address: SocketAddr) -> io::Result<TcpStream> {
    tune(&(&socket).into())?;
    socket.connect(address).await
}
