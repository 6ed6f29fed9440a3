//! How a request's body is taken from the client: how slowly it may come, and whether a backend waits for it.

use http::header::CONTENT_TYPE;
use postern_core::spec::{HttpVersion, Reason};

use super::exchange::Exchange;
use crate::net::spool::Spool;

const DEFAULT_MEMORY_BYTES: u64 = 64 << 10;
/// Calls whose messages come when they like, and which may not end until the backend has answered.
const STREAM_TYPES: [&[u8]; 2] = [b"application/grpc", b"application/connect+"];

/// Only an HTTP/2 backend can take one. Otherwise any client could pass its trickle off as a stream.
pub fn is_stream(exchange: &Exchange) -> bool {
    let is_listed = |found: &[u8]| STREAM_TYPES.iter().any(|start| found.starts_with(start));
    backend_version(exchange) == Some(HttpVersion::Http2)
        && exchange.request.headers.get(CONTENT_TYPE).is_some_and(|value| is_listed(value.as_bytes()))
}

/// For a request with a body. Says whether the body is to be spooled before a backend is dialled.
pub fn prepare(exchange: &mut Exchange) -> bool {
    if is_stream(exchange) {
        return false;
    }
    exchange.body.require_rate(exchange.connection.worker.shared.config.limits.body_rate);
    exchange.policies().is_some_and(|policies| policies.body.spool_after_bytes.is_some())
        || lacks_length(exchange)
}

/// What does not fit in the spool follows as a stream.
pub async fn spool(exchange: &mut Exchange) -> Result<(), Reason> {
    let memory = exchange.policies().and_then(|policies| policies.body.spool_after_bytes);
    let (client, shared) = (exchange.caller().holder(), &exchange.connection.worker.shared);
    let spool = Spool::new(memory.unwrap_or(DEFAULT_MEMORY_BYTES), &shared.disk, client);
    let timeout = exchange.body_timeout();
    exchange.body.spool(spool, timeout).await?;
    if lacks_length(exchange) { Err(Reason::SpoolFull) } else { Ok(()) }
}

/// HTTP/1.0 and FastCGI have no chunks.
fn lacks_length(exchange: &Exchange) -> bool {
    exchange.body.length().is_none()
        && matches!(backend_version(exchange), Some(HttpVersion::Http10 | HttpVersion::FastCgi))
}

fn backend_version(exchange: &Exchange) -> Option<HttpVersion> {
    Some(exchange.route()?.spec.targets().get(exchange.target)?.transport.version)
}
