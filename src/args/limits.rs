//! The flags for limits and timeouts.

use std::num::{NonZeroU16, NonZeroU32, NonZeroUsize};
use std::time::Duration;

use clap::Args;
use proxy::config::{Descriptors, Limits, Timeouts};

use super::values::{head_size, size, timeout};

const MAX_DEFAULT_CONNECTIONS: usize = 100_000;

#[derive(Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitFlags {
    /// The largest request head. A larger one gets 431
    #[arg(long, env = "POSTERN_MAX_HEAD_SIZE", value_name = "SIZE", default_value = "64k", value_parser = head_size)]
    max_head_size: usize,

    /// The most headers in a request. More get 431
    #[arg(long, env = "POSTERN_MAX_HEADERS", value_name = "N", default_value = "1000")]
    #[arg(value_parser = clap::value_parser!(u16).range(10..=10_000))]
    max_headers: u16,

    /// The most open client connections [default: about 43% of the limit on open files, at most 100000]
    #[arg(long, env = "POSTERN_MAX_CONNECTIONS", value_name = "N")]
    max_connections: Option<NonZeroUsize>,

    /// The most TLS handshakes in progress
    #[arg(long, env = "POSTERN_MAX_HANDSHAKES", value_name = "N", default_value = "8192")]
    max_handshakes: NonZeroU32,

    /// The most streams on one HTTP/2 connection
    #[arg(long, env = "POSTERN_MAX_STREAMS", value_name = "N", default_value = "100")]
    max_streams: NonZeroU16,

    /// The most requests that may wait for one backend's response [default: half of --max-connections, from 1024 to 16384]
    #[arg(long, env = "POSTERN_MAX_BACKEND_REQUESTS", value_name = "N")]
    max_backend_requests: Option<NonZeroUsize>,

    /// The most that request bodies may take on disk, under TMPDIR, while they are buffered or mirrored
    #[arg(long, env = "POSTERN_MAX_SPOOL_SIZE", value_name = "SIZE", default_value = "1g", value_parser = size)]
    max_spool_size: u64,

    /// The fewest bytes a second of a request body, gRPC excepted. A client that falls behind by --stall-timeout gets 408. 0 is no minimum
    #[arg(long, env = "POSTERN_MIN_BODY_RATE", value_name = "SIZE", default_value = "256", value_parser = size)]
    min_body_rate: u64,
}

#[derive(Args)]
#[command(next_help_heading = "Timeouts")]
pub struct TimeoutFlags {
    /// For a client's PROXY header, TLS handshake and HTTP/2 preface together
    #[arg(long, env = "POSTERN_HANDSHAKE_TIMEOUT", value_name = "TIME", default_value = "10s", value_parser = timeout)]
    handshake_timeout: Duration,

    /// For a request's head to arrive whole
    #[arg(long, env = "POSTERN_HEAD_TIMEOUT", value_name = "TIME", default_value = "15s", value_parser = timeout)]
    head_timeout: Duration,

    /// For a client's next request
    #[arg(long, env = "POSTERN_IDLE_TIMEOUT", value_name = "TIME", default_value = "75s", value_parser = timeout)]
    idle_timeout: Duration,

    /// For a client to send or read any more of a body
    #[arg(long, env = "POSTERN_STALL_TIMEOUT", value_name = "TIME", default_value = "60s", value_parser = timeout)]
    stall_timeout: Duration,

    /// For a connection to an endpoint, with its TLS handshake
    #[arg(long, env = "POSTERN_CONNECT_TIMEOUT", value_name = "TIME", default_value = "5s", value_parser = timeout)]
    connect_timeout: Duration,

    /// For a backend to send or read anything
    #[arg(long, env = "POSTERN_BACKEND_TIMEOUT", value_name = "TIME", default_value = "60s", value_parser = timeout)]
    backend_timeout: Duration,

    /// For either side of a WebSocket or other tunnel to send anything
    #[arg(long, env = "POSTERN_TUNNEL_TIMEOUT", value_name = "TIME", default_value = "1h", value_parser = timeout)]
    tunnel_timeout: Duration,

    /// For an idle connection to an endpoint. Keep it below the backend's own
    #[arg(long, env = "POSTERN_POOL_IDLE_TIMEOUT", value_name = "TIME", default_value = "4s", value_parser = timeout)]
    pool_idle_timeout: Duration,
}

impl LimitFlags {
    pub fn limits(&self, descriptors: usize) -> Limits {
        let descriptors = Descriptors::within(descriptors);
        // Each client may need a connection to a backend too.
        let fitting = (descriptors.connections / 2).min(MAX_DEFAULT_CONNECTIONS);
        let connections = self.max_connections.map_or(fitting, NonZeroUsize::get);
        let connections = connections.min(descriptors.connections - descriptors.connections / 8);
        Limits {
            head_bytes: self.max_head_size,
            headers: self.max_headers.into(),
            connections,
            spool_bytes: self.max_spool_size,
            body_rate: NonZeroU32::new(self.min_body_rate.try_into().unwrap_or(u32::MAX)),
            descriptors,
            handshakes: self.max_handshakes.get() as usize,
            streams: self.max_streams.get().into(),
            backend_requests: self
                .max_backend_requests
                .map_or((connections / 2).clamp(1024, 16_384), NonZeroUsize::get),
        }
    }
}

impl TimeoutFlags {
    pub fn timeouts(&self) -> Timeouts {
        Timeouts {
            handshake: self.handshake_timeout,
            head: self.head_timeout,
            idle: self.idle_timeout,
            stall: self.stall_timeout,
            connect: self.connect_timeout,
            backend: self.backend_timeout,
            tunnel: self.tunnel_timeout,
            pool_idle: self.pool_idle_timeout,
        }
    }
}
