//! The running proxy: its sockets, its workers, and the table that they share.

mod accept;
mod activity;
mod checks;
mod client_certificate;
mod connection;
mod cork;
mod http1;
mod http2;
mod http3;
pub mod hyper_workarounds;
mod ports;
pub mod proxy_protocol;
mod relay;
mod socket;
mod tickets;
mod tls;
mod tunnel;
mod udp;
mod websocket;
mod worker;

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use accept::listen;
use accept::{BindProtocol, Handover, Listener};
use arc_swap::ArcSwap;
use http::HeaderValue;
use parking_lot::Mutex;
use postern_core::request::ForwardingConfig;
use postern_core::spec::{BackendId, BindId, Destination, Spec};
use prometheus::proto::MetricFamily;
use rustls::crypto::CryptoProvider;
use tokio::sync::{mpsc, watch};
use worker::Sockets;

use crate::config::Config;
use crate::service::Shared;
use crate::state::worker_status::WorkerStatus;
use crate::telemetry::{AccessLogConfig, Watchers};
use crate::upstream::Health;

const ALT_SVC_SECONDS: u32 = 86_400;

/// A handle on the proxy's threads, which run until the process ends.
#[derive(Clone)]
pub struct Proxy(Arc<Server>);

/// The addresses that were bound.
#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub http: SocketAddr,
    pub https: SocketAddr,
    pub secure_http: Option<SocketAddr>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {address} for {protocol}: {cause}; free that port or choose another address")]
    Listen { protocol: &'static str, address: SocketAddr, cause: io::Error },
    #[error("cannot start a thread: {0}")]
    Thread(#[from] io::Error),
    #[error("cannot set up TLS: {0}")]
    Tls(String),
}

/// The sockets and TLS keys, which no request sees.
struct Server {
    shared: Arc<Shared>,
    /// Keeps table swaps in order.
    swapping: Mutex<()>,
    /// For handing each worker its connections.
    inboxes: Box<[mpsc::UnboundedSender<Handover>]>,
    checks: mpsc::Sender<checks::Order>,
    addresses: Addresses,
    /// Set when HTTP/3 is served.
    alt_svc: Option<HeaderValue>,
    own_sockets: Arc<ArcSwap<Vec<SocketAddr>>>,
    /// Those that the table asks for, once there is one, and those of them that could not be bound.
    ports: watch::Sender<Option<Vec<BindId>>>,
    unbound_ports: watch::Sender<BTreeMap<BindId, String>>,
    /// The first table has ports that a worker is yet to open.
    awaits_ports: AtomicBool,
    provider: Arc<CryptoProvider>,
    tls_keys: tls::Keys,
    /// Each socket's task holds a receiver, and drops it once the socket is closed.
    stop_accepting: watch::Sender<bool>,
    failed: watch::Sender<bool>,
}

impl Proxy {
    /// Binds the sockets and starts the workers. Requests get 503 until the first [`Proxy::apply`].
    pub fn start(config: Config) -> Result<Self, StartError> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        // For the libraries that look for a process-wide one. An earlier call has done the same.
        let _ = CryptoProvider::install_default(CryptoProvider::clone(&provider));

        let http = Listener::bind(config.http, BindProtocol::Http)?;
        let (https, quic) = accept::bind_https(config.https, config.http3)?;
        let secure = config
            .secure_http
            .map(|address| Listener::bind(address, BindProtocol::SecureHttp))
            .transpose()?;
        let addresses = Addresses {
            http: http.address,
            https: https.address,
            secure_http: secure.as_ref().map(|listener| listener.address),
        };
        let (checks, orders) = mpsc::channel(1);
        let mut sockets = Sockets {
            listeners: [http, https].into_iter().chain(secure).collect(),
            quic,
            checks: Some(orders),
        };
        let alt_svc = format!("h3=\":{}\"; ma={ALT_SVC_SECONDS}", config.edge.ports.https);
        let alt_svc = HeaderValue::try_from(alt_svc).ok().filter(|_| config.http3);

        let (inboxes, receivers): (Vec<_>, Vec<_>) =
            (0..config.workers.get()).map(|_| mpsc::unbounded_channel()).unzip();
        let shared = Arc::new(Shared::new(config)?);
        let server = Arc::new(Server {
            swapping: Mutex::default(),
            inboxes: inboxes.into(),
            checks,
            own_sockets: Arc::default(),
            ports: watch::Sender::default(),
            unbound_ports: watch::Sender::default(),
            awaits_ports: AtomicBool::new(false),
            tls_keys: tls::Keys::new(shared.table.clone())
                .map_err(|error| StartError::Tls(error.to_string()))?,
            stop_accepting: watch::Sender::new(false),
            failed: watch::Sender::new(false),
            shared,
            addresses,
            alt_svc,
            provider,
        });
        for (index, inbox) in receivers.into_iter().enumerate() {
            worker::spawn(index, server.clone(), inbox, std::mem::take(&mut sockets))?;
        }
        Ok(Self(server))
    }

    pub fn addresses(&self) -> Addresses {
        self.0.addresses
    }

    /// Makes `spec` the table for every request from now on, and gives its version. `changed` are the backends
    /// that came, left or moved since the last table.
    pub fn apply(&self, spec: &Spec, changed: &[BackendId]) -> u64 {
        let (_in_order, series) = (self.0.swapping.lock(), &self.0.shared.series);
        let table = Arc::new(self.0.shared.table.load().succeeded_by(spec, changed, series));
        let ports =
            Vec::from_iter(table.route_table.sockets().map(|it| it.bind).filter(|bind| !bind.is_shared()));
        let version = table.version;
        if self.version() == 0 {
            self.0.awaits_ports.store(!ports.is_empty(), Ordering::SeqCst);
        }
        // Before the table, so that none of its routes can dial us.
        self.0.own_sockets.store(Arc::new(self.0.sockets_with(&ports)));
        self.0.shared.table.store(table);
        self.0.shared.budget.set_ports(ports.len());
        let per_worker = spec.settings.process.connections_per_worker;
        self.0
            .shared
            .budget
            .lower_client_limit(per_worker.map(|most| most.saturating_mul(self.0.shared.active_workers())));
        self.0.ports.send_if_modified(|known| known.replace(ports) != *known);
        series.tidy();
        version
    }

    /// Changes one backend, and nothing else.
    pub fn set_destination(&self, id: &BackendId, destination: &Destination) {
        if let Some(backend) = self.0.shared.table.load().backend(id) {
            backend.set_destination(destination);
        }
    }

    /// The live table's version, and its Spec with the current destinations.
    pub fn snapshot(&self) -> (u64, Spec) {
        let table = self.0.shared.table.load_full();
        (table.version, table.spec())
    }

    pub fn health(&self, id: &BackendId) -> Vec<Health> {
        self.0.shared.table.load().backend(id).map(|backend| backend.health()).unwrap_or_default()
    }

    /// Connects to the idle endpoints of these backends. It blocks until that is done, or for `patience`.
    pub fn check<'a>(&self, ids: impl Iterator<Item = &'a BackendId>, patience: Duration) {
        let (table, (done, finished)) = (self.0.shared.table.load_full(), std::sync::mpsc::sync_channel(0));
        let backends = ids.filter_map(|id| table.backend(id).cloned()).collect();
        if self.0.checks.try_send((backends, done)).is_ok() {
            let _ = finished.recv_timeout(patience);
        }
    }

    pub fn watchers(&self) -> &Arc<Watchers> {
        &self.0.shared.watchers
    }

    pub fn access_log(&self) -> Option<&AccessLogConfig> {
        self.0.shared.config.access_log.as_ref()
    }

    pub fn edge(&self) -> &ForwardingConfig {
        &self.0.shared.config.edge
    }

    /// Zero until the first table is live.
    pub fn version(&self) -> u64 {
        self.0.shared.table.load().version
    }

    /// Whether a table is live, and each port of the first one is open or has failed to open.
    pub fn is_ready(&self) -> bool {
        self.version() > 0 && !self.0.awaits_ports.load(Ordering::SeqCst)
    }

    /// `process` holds the usual `process_*` metrics, some of which ingress-nginx has other names for.
    pub fn write_metrics(&self, process: &[MetricFamily], out: &mut dyn io::Write) -> io::Result<()> {
        self.0.shared.write_metrics(process, out)
    }

    /// Waits until the table's ports that cannot be bound are other than `known`, and gives each with the cause.
    pub async fn unbound_ports(&self, known: &BTreeMap<BindId, String>) -> BTreeMap<BindId, String> {
        let mut unbound = self.0.unbound_ports.subscribe();
        unbound.wait_for(|ports| ports != known).await.map(|ports| ports.clone()).unwrap_or_default()
    }

    /// Resolves if a worker or a socket dies. The process should then exit, to be restarted.
    pub async fn failed(&self) {
        let _ = self.0.failed.subscribe().wait_for(|failed| *failed).await;
    }

    /// Closes the sockets and lets open requests finish. Gives the number of connections left after `timeout`, or
    /// after the table's own.
    pub async fn drain(&self, timeout: Duration) -> usize {
        let Server { shared, stop_accepting, .. } = &*self.0;
        let timeout = shared.process_settings().drain_timeout.unwrap_or(timeout);
        shared.workers.iter().for_each(WorkerStatus::drain);
        stop_accepting.send_replace(true);
        let drained = async {
            stop_accepting.closed().await;
            while shared.open_connections() > 0 {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = tokio::time::timeout(timeout, drained).await;
        shared.exporter.flush(Duration::from_secs(2)).await;
        if let Some(sink) = &shared.log_sink {
            sink.flush(Duration::from_secs(1));
        }
        shared.open_connections()
    }
}

impl Server {
    fn sockets_with(&self, ports: &[BindId]) -> Vec<SocketAddr> {
        let Addresses { http, https, secure_http } = self.addresses;
        let opened = ports.iter().filter_map(|bind| match bind {
            BindId::Port(port) | BindId::UdpPort(port) => Some(SocketAddr::new(http.ip(), *port)),
            BindId::Http | BindId::Https => None,
        });
        [http, https]
            .into_iter()
            .chain(secure_http)
            .chain(self.shared.config.other_sockets.clone())
            .chain(opened)
            .collect()
    }
}
