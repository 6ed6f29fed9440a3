//! The running proxy: its sockets, its workers, and the table that they share.

mod accept;
mod activity;
mod client_certificate;
mod connection;
mod http1;
mod http2;
mod ports;
pub mod proxy_protocol;
pub mod raw_head;
mod relay;
mod sending;
mod socket;
mod tls;
mod tunnel;
mod worker;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use accept::listen;
use accept::{BindProtocol, Listener};
use arc_swap::ArcSwap;
pub use connection::Connection;
use parking_lot::Mutex;
use postern_core::request::ForwardingConfig;
use postern_core::spec::{BackendId, BindId, Destination, Spec};
use prometheus::proto::MetricFamily;
use rustls::crypto::CryptoProvider;
use tokio::sync::watch;
pub use worker::Worker;
use worker::WorkerHandle;

use crate::config::Config;
use crate::net::budget::Budget;
use crate::net::spool::Disk;
use crate::service::{GateState, SlowMatches};
use crate::state::table::Table;
use crate::telemetry;
use crate::telemetry::{Counters, LogSink, Series, SeriesKey, SeriesSet};
use crate::upstream::Endpoint;

/// A handle on the proxy's threads, which run until the process ends.
#[derive(Clone)]
pub struct Proxy(Arc<Shared>);

/// The addresses that were bound.
#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub http: SocketAddr,
    pub https: SocketAddr,
    pub secure_http: Option<SocketAddr>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {address}: {cause}; free that port or choose another address")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("cannot start a thread: {0}")]
    Thread(#[from] io::Error),
    #[error("cannot set up TLS: {0}")]
    Tls(String),
}

pub(crate) struct Shared {
    pub config: Config,
    pub table: Arc<ArcSwap<Table>>,
    /// Its lock also keeps table swaps in order. Workers never take it.
    pub series: Mutex<SeriesSet>,
    /// Counts the requests that reach no host.
    pub unrouted: Arc<Series>,
    pub counters: Counters,
    pub workers: Box<[WorkerHandle]>,
    pub log_sink: Option<LogSink>,
    pub gates: GateState,
    pub slow_matches: SlowMatches,
    pub disk: Disk,
    pub budget: &'static Budget,
    addresses: Addresses,
    own_sockets: Arc<ArcSwap<Vec<SocketAddr>>>,
    /// Those that the table asks for, and those of them that could not be bound.
    ports: watch::Sender<Vec<u16>>,
    unbound_ports: watch::Sender<Vec<u16>>,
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
        let https = Listener::bind(config.https, BindProtocol::Https)?;
        let secure = config
            .secure_http
            .map(|address| Listener::bind(address, BindProtocol::SecureHttp))
            .transpose()?;
        let addresses = Addresses {
            http: http.address,
            https: https.address,
            secure_http: secure.as_ref().map(|listener| listener.address),
        };
        let mut listeners: Vec<Listener> = [http, https].into_iter().chain(secure).collect();

        let count = config.workers.get();
        let table = Arc::new(ArcSwap::from_pointee(Table::default()));
        let mut series = SeriesSet::new(count, config.nginx_metrics.is_some());
        let (workers, inboxes): (Vec<_>, Vec<_>) = (0..count).map(|_| WorkerHandle::new()).unzip();
        let log_sink = config.access_log.as_ref().map(|_| LogSink::spawn("access-log", count, io::stdout()));
        let shared = Arc::new(Shared {
            gates: GateState::new(count),
            slow_matches: SlowMatches::new(count),
            disk: Disk::new(config.limits.spool_bytes, config.limits.descriptors.spool_files),
            budget: Budget::new(config.limits, count),
            own_sockets: Arc::default(),
            ports: watch::Sender::default(),
            unbound_ports: watch::Sender::default(),
            tls_keys: tls::Keys::new(table.clone()).map_err(|error| StartError::Tls(error.to_string()))?,
            unrouted: series.ours.get(SeriesKey::default()),
            series: Mutex::new(series),
            counters: Counters::default(),
            workers: workers.into(),
            log_sink: log_sink.transpose()?,
            stop_accepting: watch::Sender::new(false),
            failed: watch::Sender::new(false),
            config,
            table,
            addresses,
            provider,
        });
        for (index, inbox) in inboxes.into_iter().enumerate() {
            worker::spawn(index, shared.clone(), inbox, std::mem::take(&mut listeners))?;
        }
        Ok(Self(shared))
    }

    pub fn addresses(&self) -> Addresses {
        self.0.addresses
    }

    /// Makes `spec` the table for every request from now on, and gives its version.
    pub fn apply(&self, spec: &Spec) -> u64 {
        let mut series = self.0.series.lock();
        let table = Arc::new(self.0.table.load().succeeded_by(spec, &mut series));
        let of_gateways = table.route_table.sockets().filter_map(|socket| match socket.bind {
            BindId::Port(port) => Some(port),
            BindId::Http | BindId::Https => None,
        });
        let ports = Vec::from_iter(table.tcp_services.iter().map(|service| service.port).chain(of_gateways));
        let version = table.version;
        // Before the table, so that none of its routes can dial us.
        self.0.own_sockets.store(Arc::new(self.0.sockets_with(&ports)));
        self.0.table.store(table);
        self.0.budget.set_ports(ports.len());
        self.0.ports.send_if_modified(|known| std::mem::replace(known, ports) != *known);
        series.forget_unused();
        version
    }

    /// Changes one backend, and nothing else.
    pub fn set_destination(&self, id: &BackendId, destination: &Destination) {
        if let Some(backend) = self.0.table.load().backend(id) {
            backend.set_destination(destination);
        }
    }

    /// The live table's version, and its Spec with the current destinations.
    pub fn snapshot(&self) -> (u64, Spec) {
        let table = self.0.table.load_full();
        (table.version, table.spec())
    }

    /// With what we have seen of each.
    pub fn endpoints(&self, id: &BackendId) -> Vec<Arc<Endpoint>> {
        self.0
            .table
            .load()
            .backend(id)
            .map(|backend| backend.members().endpoints.to_vec())
            .unwrap_or_default()
    }

    pub fn edge(&self) -> &ForwardingConfig {
        &self.0.config.edge
    }

    /// Zero until the first table is live.
    pub fn version(&self) -> u64 {
        self.0.table.load().version
    }

    /// `process` holds the usual `process_*` metrics, some of which ingress-nginx has other names for.
    pub fn metrics(&self, process: &[MetricFamily]) -> Vec<MetricFamily> {
        telemetry::gather(&self.0, process)
    }

    /// Waits until the table's ports that cannot be bound are other than `known`, and gives them.
    pub async fn unbound_ports(&self, known: &[u16]) -> Vec<u16> {
        let mut unbound = self.0.unbound_ports.subscribe();
        unbound.wait_for(|ports| ports != known).await.map(|ports| ports.clone()).unwrap_or_default()
    }

    /// Resolves if a worker or a socket dies. The process should then exit, to be restarted.
    pub async fn failed(&self) {
        let _ = self.0.failed.subscribe().wait_for(|failed| *failed).await;
    }

    /// Closes the sockets and lets open requests finish. Gives the number of connections left after `timeouts`.
    pub async fn drain(&self, timeouts: Duration) -> usize {
        let shared = &self.0;
        shared.workers.iter().for_each(WorkerHandle::drain);
        shared.stop_accepting.send_replace(true);
        let drained = async {
            shared.stop_accepting.closed().await;
            while shared.open_connections() > 0 {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = tokio::time::timeout(timeouts, drained).await;
        if let Some(sink) = &shared.log_sink {
            sink.flush(Duration::from_secs(1));
        }
        shared.open_connections()
    }
}

impl Shared {
    fn sockets_with(&self, ports: &[u16]) -> Vec<SocketAddr> {
        let Addresses { http, https, secure_http } = self.addresses;
        let opened = ports.iter().map(|port| SocketAddr::new(http.ip(), *port));
        [http, https]
            .into_iter()
            .chain(secure_http)
            .chain(self.config.other_sockets.clone())
            .chain(opened)
            .collect()
    }

    pub fn open_connections(&self) -> usize {
        self.workers.iter().map(|worker| worker.connections.load(Relaxed)).sum()
    }
}
