//! One worker's connections to backends. Nothing here is shared between threads.

use std::cell::{OnceCell, RefCell};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use rustls::crypto::CryptoProvider;
use tokio::net::TcpSocket;
use tokio::time::{Instant, timeout};

use super::destination::DestinationCheck;
use super::endpoint::Endpoint;
use super::{http1, http2, tls};
use crate::spec::{Reason, Transport};
use crate::stream::{Stream, tune};

pub struct Pool {
    /// By the endpoint's address in memory, which each lane's `Weak` keeps from being reused.
    lanes: RefCell<HashMap<usize, Vec<Rc<Lane>>>>,
    check: DestinationCheck,
    provider: Arc<CryptoProvider>,
    idle: Duration,
}

/// The connections to one endpoint with one protocol and TLS identity.
pub struct Lane {
    endpoint: Weak<Endpoint>,
    transport: Transport,
    tls: OnceCell<Option<tls::Connector>>,
    /// Idle, with the most recently used last.
    #[expect(clippy::vec_box, reason = "a connection moves between here and its request for every use")]
    pub(super) http1: RefCell<Vec<Box<http1::Connection>>>,
    pub(super) http2: RefCell<Vec<Rc<http2::Connection>>>,
    /// Held while an HTTP/2 connection is being opened, which other requests may then share.
    pub(super) opening: tokio::sync::Mutex<()>,
}

impl Pool {
    pub fn new(check: DestinationCheck, provider: Arc<CryptoProvider>, idle: Duration) -> Self {
        Self { lanes: RefCell::default(), check, provider, idle }
    }

    /// Closes connections that have idled too long, that the backend closed, or whose endpoint is gone.
    pub fn sweep(&self) {
        let now = Instant::now();
        self.lanes.borrow_mut().retain(|_, lanes| {
            lanes.retain(|lane| {
                let (mut http1, mut http2) = (lane.http1.borrow_mut(), lane.http2.borrow_mut());
                http1.retain_mut(|connection| connection.is_usable(now, self.idle));
                http2.retain(|connection| connection.is_usable(now, self.idle));
                lane.endpoint.strong_count() > 0
                    && (Rc::strong_count(lane) > 1 || http1.len() + http2.len() > 0)
            });
            !lanes.is_empty()
        });
    }

    pub(super) fn idle(&self) -> Duration {
        self.idle
    }

    pub(super) fn lane(&self, endpoint: &Arc<Endpoint>, transport: &Transport) -> Rc<Lane> {
        let mut lanes = self.lanes.borrow_mut();
        let lanes = lanes.entry(Arc::as_ptr(endpoint).addr()).or_default();
        if let Some(lane) = lanes.iter().find(|lane| lane.transport == *transport) {
            return lane.clone();
        }
        let lane = Rc::new(Lane {
            endpoint: Arc::downgrade(endpoint),
            transport: transport.clone(),
            tls: OnceCell::new(),
            http1: RefCell::default(),
            http2: RefCell::default(),
            opening: Default::default(),
        });
        lanes.push(lane.clone());
        lane
    }

    /// A new connection. Whatever goes wrong, no request has been sent.
    pub(super) async fn dial(
        &self,
        lane: &Lane,
        address: SocketAddr,
        patience: Duration,
    ) -> Result<Stream, Reason> {
        if !self.check.permits(address) {
            return Err(Reason::ForbiddenDestination);
        }
        let connect = async {
            let tcp = connect(address).await.map_err(|error| match error.kind() {
                io::ErrorKind::ConnectionRefused => Reason::ConnectRefused,
                _ => Reason::ConnectFailed,
            })?;
            let Some(settings) = &lane.transport.tls else { return Ok(Stream::Plain(tcp)) };
            let make = || tls::Connector::new(settings, lane.transport.version, address.ip(), &self.provider);
            lane.tls.get_or_init(make).as_ref().ok_or(Reason::BackendTls)?.connect(tcp).await.map_err(
                |error| {
                    tracing::debug!(%address, %error, "the TLS handshake with a backend failed");
                    Reason::BackendTls
                },
            )
        };
        timeout(patience, connect).await.map_err(|_| Reason::ConnectTimeout)?
    }
}

async fn connect(address: SocketAddr) -> io::Result<tokio::net::TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    tune(&(&socket).into())?;
    socket.connect(address).await
}
