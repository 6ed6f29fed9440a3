//! Counts of connections. They change once for each connection, not for each request.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub struct Counters {
    pub accepted: AtomicU64,
    pub full_handshakes: AtomicU64,
    pub resumed_handshakes: AtomicU64,
    pub stream_limit_reached: AtomicU64,
    pub limit_store_failures: AtomicU64,
    dropped: [AtomicU64; Dropped::NAMES.len()],
}

/// Why we closed a client's connection, or could not take it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dropped {
    ConnectionLimit,
    HandshakeLimit,
    AcceptFailed,
    BadProxyHeader,
    HandshakeFailed,
    HandshakeTimeout,
    HeadTimeout,
    IdleTimeout,
    StallTimeout,
    Http2Error,
    Http2Flood,
    Http3Error,
    NoBackend,
}

impl Dropped {
    /// In the order of the variants.
    const NAMES: [&str; 13] = [
        "connection_limit",
        "handshake_limit",
        "accept_failed",
        "bad_proxy_header",
        "handshake_failed",
        "handshake_timeout",
        "head_timeout",
        "idle_timeout",
        "stall_timeout",
        "http2_error",
        "http2_flood",
        "http3_error",
        "no_backend",
    ];
}

impl Counters {
    pub fn count(&self, dropped: Dropped) {
        self.dropped[dropped as usize].fetch_add(1, Relaxed);
    }

    pub fn dropped(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Dropped::NAMES.into_iter().zip(self.dropped.iter().map(|count| count.load(Relaxed)))
    }
}
