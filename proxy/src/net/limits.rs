//! The sizes and counts that bound what the whole process takes on.

use std::num::NonZeroU32;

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
