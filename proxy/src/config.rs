//! The operator's settings. They are fixed for the life of the process, unlike a [`Spec`](postern_core::spec::Spec).

use std::net::SocketAddr;
use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

use postern_core::request::ForwardingConfig;

use crate::telemetry::{AccessLogConfig, NginxIdentity};

#[derive(Clone, Debug)]
pub struct Config {
    pub http: SocketAddr,
    pub https: SocketAddr,
    /// A plain socket behind a balancer that has already ended TLS. Its requests count as HTTPS.
    pub secure_http: Option<SocketAddr>,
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

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub head_bytes: usize,
    pub headers: usize,
    pub connections: usize,
    pub handshakes: usize,
    /// For each HTTP/2 connection.
    pub streams: u32,
    /// Requests that wait for one backend's response.
    pub backend_requests: usize,
    /// For all request bodies on disk together.
    pub spool_bytes: u64,
    /// The fewest bytes a second of a request body.
    pub body_rate: Option<NonZeroU32>,
    pub descriptors: Descriptors,
}

/// How the limit on open files is divided.
#[derive(Clone, Copy, Debug)]
pub struct Descriptors {
    /// For client connections, and backend connections in use.
    pub connections: usize,
    /// For idle backend connections alone, so that a quiet backend keeps its own while others are at their limit.
    pub idle: usize,
    pub spool_files: usize,
    /// For client connections past the limit, whose requests may displace those of a larger holder.
    pub overflow: usize,
}

impl Descriptors {
    /// For the admin port, the API server, logs, listeners and name look-ups.
    const RESERVED: usize = 128;

    pub fn within(limit: usize) -> Self {
        let usable = limit - (Self::RESERVED + limit / 64).min(limit / 2);
        let (idle, spool_files, overflow) = (usable / 32, usable / 16, usable / 32);
        Self { connections: usable - idle - spool_files - overflow, idle, spool_files, overflow }
    }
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
