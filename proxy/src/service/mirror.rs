//! The steps that need a request's body before it is forwarded: buffering it, and mirroring it.

use std::future::poll_fn;

use postern_core::spec::{Mirror, Reason};

use super::buffering;
use super::exchange::Exchange;
use super::send::{Subrequest, public_subrequest_headers, subrequest_target};
use crate::net::body::{Part, RequestBody};
use crate::state::table::LiveRoute;
use crate::upstream::{Caller, PrivatePools};

pub async fn spool_and_mirror(exchange: &mut Exchange, must_spool: bool) -> Result<(), Reason> {
    let route = exchange.route().ok_or(Reason::NoRoute)?.clone();
    let (policies, worker) = (&route.spec.policies, exchange.connection.worker.clone());
    let (is_grpc, address) = (buffering::is_stream(exchange), exchange.request.client.address);
    let is_drawn = |(some, of): (u32, u32)| fastrand::u32(..of.max(1)) < some;
    let mirrors = Vec::from_iter(policies.body.mirrors.iter().filter(|mirror| is_drawn(mirror.share)));
    // One with a URL gets the body whole, as ingress-nginx's does. The others read along, and never hold it up.
    let mirrors_body = mirrors.iter().any(|mirror| mirror.with_body && mirror.url.is_some()) && !is_grpc;

    if must_spool || (mirrors_body && exchange.body.length() != Some(0)) {
        buffering::spool(exchange).await?;
    }
    for mirror in mirrors {
        let (subrequest, worker) = (subrequest(mirror, &route, exchange)?, worker.clone());
        let has_body = mirror.with_body && (!is_grpc || mirror.url.is_none());
        let mut body = if has_body { exchange.body.copy() } else { RequestBody::empty() };
        tokio::task::spawn_local(async move {
            let caller = Caller { address, private: &PrivatePools::default() };
            let Ok(mut response) = subrequest.run(&worker, caller, &mut body).await else { return };
            // A gRPC server answers with its head first, and goes on reading.
            while is_grpc
                && let Ok(Some(Part::Data(_))) =
                    poll_fn(|cx| response.body_mut().poll_next(cx, &mut body)).await
            {}
        });
    }
    Ok(())
}

fn subrequest(mirror: &Mirror, route: &LiveRoute, exchange: &Exchange) -> Result<Subrequest, Reason> {
    let (policies, request) = (&route.spec.policies, &exchange.request);
    let (host, target) = match &mirror.url {
        Some((host, path)) => (host, subrequest_target(path, &exchange.variables())?),
        None => (request.host.as_sent(), request.current_target().clone()),
    };
    let mut headers = public_subrequest_headers(policies, request, host.clone());
    if let Some(rules) = policies.upstream.request_headers.as_ref().filter(|_| mirror.url.is_none()) {
        rules.apply(&mut headers);
    }
    Ok(Subrequest {
        backend: route.helper(&mirror.target)?.clone(),
        transport: mirror.target.transport.clone(),
        method: request.method.clone(),
        target,
        headers,
    })
}
