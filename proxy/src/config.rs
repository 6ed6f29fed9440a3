//! The operator's settings. They are fixed for the life of the process, unlike a [`Spec`](postern_core::spec::Spec).

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use postern_core::request::ForwardingConfig;

pub use crate::net::limits::{Descriptors, Limits};
use crate::telemetry::{AccessLogConfig, NginxIdentity};
pub use crate::upstream::{StoreUrl, StoreUrlError};

#[derive(Clone, Debug)]
pub struct Config {
    pub http: SocketAddr,
    pub https: SocketAddr,
    /// A plain socket behind a balancer that has already ended TLS. Its requests count as HTTPS.
    pub secure_http: Option<SocketAddr>,
    /// Also serve HTTP/3, on the HTTPS socket's address.
    pub http3: bool,
    /// Where replicas share the counts of their limits.
    pub limit_store: Option<StoreUrl>,
    /// The process's other listening sockets, which must never be routed to.
    pub other_sockets: Vec<SocketAddr>,
    pub workers: NonZeroUsize,
    pub edge: ForwardingConfig,
    /// Whether trusted proxies start each connection with a PROXY protocol header.
    pub proxy_protocol: bool,
    /// Whether backends may be on loopback. Only the operator's own files may say that they are.
    pub allow_loopback: bool,
    pub access_log: Option<AccessLogConfig>,
    /// Export ingress-nginx's metrics too, with these labels.
    pub nginx_metrics: Option<NginxIdentity>,
    /// Each worker calls it now and then, since the allocator is the binary's to choose.
    pub give_back_memory: fn(),
    pub limits: Limits,
    pub timeouts: Timeouts,
}

/// `handshake`, `head` and `connect` bound a whole stage. The others bound silence.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    pub handshake: Duration,
    pub head: Duration,
    pub idle: Duration,
    pub stall: Duration,
    pub connect: Duration,
    pub backend: Duration,
    pub tunnel: Duration,
    pub pool_idle: Duration,
}
