//! The steps that need a request's whole body before it is forwarded: giving it a length, and mirroring it.

use http::header::CONTENT_TYPE;

use super::send::{Errand, errand_target, public_errand_headers};
use crate::body::RequestBody;
use crate::exchange::Exchange;
use crate::spec::{HttpVersion, Reason};

const DEFAULT_MEMORY_BYTES: u64 = 64 << 10;

pub async fn spool_and_mirror(exchange: &mut Exchange) -> Result<(), Reason> {
    let route = exchange.route().ok_or(Reason::NoRoute)?.clone();
    let (policies, worker) = (&route.spec.policies, exchange.connection.worker.clone());
    let content_type = exchange.request.headers.get(CONTENT_TYPE);
    // A gRPC stream may not end until the backend has answered it.
    let is_grpc = content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"));
    let is_http_10 = route.spec.targets()[exchange.target].transport.version == HttpVersion::Http10;
    let needs_length = exchange.body.length().is_none()
        && (is_http_10 || (policies.spool_after_bytes.is_some() && !is_grpc));
    let mirrors_body = policies.mirror.as_ref().is_some_and(|mirror| mirror.with_body) && !is_grpc;

    if needs_length || (mirrors_body && exchange.body.length() != Some(0)) {
        let memory = policies.spool_after_bytes.unwrap_or(DEFAULT_MEMORY_BYTES);
        exchange.body.spool(memory, &worker.shared.disk, worker.shared.config.timeouts.stall).await?;
    }
    let Some(mirror) = &policies.mirror else { return Ok(()) };
    let errand = Errand {
        backend: route.helper(&mirror.target)?.clone(),
        transport: mirror.target.transport.clone(),
        method: exchange.request.method.clone(),
        target: errand_target(&mirror.path, &exchange.facts())?,
        headers: public_errand_headers(policies, &exchange.request, mirror.host.clone()),
    };
    let body = exchange.body.spooled_copy().filter(|_| mirrors_body).unwrap_or_else(RequestBody::empty);
    tokio::task::spawn_local(async move { drop(errand.run(&worker, body).await) });
    Ok(())
}
