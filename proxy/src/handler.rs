//! The request path: check, route, run the policies, forward, and edit the reply.

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, Version};

use crate::exchange::{Exchange, Landing, ReplyBody};
use crate::policy::{self, OwnReply};
use crate::spec::{Action, Reason, Target};
use crate::upstream::{self, Call, Download, Patience};

/// Every failure becomes a reply, because an error would take the client's connection with it.
pub async fn handle(mut exchange: Box<Exchange>) -> Response<ReplyBody> {
    let mut reply = match forward(&mut exchange).await {
        Ok(reply) => reply,
        Err(own) => {
            exchange.reason = Some(own.reason);
            render(own, &exchange.request.method, exchange.connection.worker.spare_headers())
        }
    };
    policy::finish_reply(exchange.route().map(|route| &*route.spec.policies), reply.headers_mut());
    exchange.status = Some(reply.status());
    ReplyBody::attach(reply, exchange)
}

async fn forward(exchange: &mut Exchange) -> Result<Response<Download>, OwnReply> {
    exchange.request.check()?;
    exchange.landing = route(exchange)?;
    let Exchange { connection, request, body, trace, target: chosen, landing: Landing::Route(route), .. } =
        exchange
    else {
        return Err(Reason::NoRoute.into());
    };
    let (worker, policies) = (&connection.worker, &route.spec.policies);
    let config = &worker.shared.config;

    let target = policy::admit(&route.spec, request, &config.edge)?;
    let targets = match &route.spec.action {
        Action::Forward(targets) => targets,
        Action::Respond(reason) => return Err((*reason).into()),
    };
    *chosen = choose(targets);
    worker.forwarder.prepare(policies, request, &connection.peer);

    let is_http1 = request.version != Version::HTTP_2;
    let spelling =
        policies.preserve_header_case.then(|| if is_http1 { connection.activity.head() } else { Vec::new() });
    let call = Call {
        backend: &route.backends[*chosen],
        transport: &targets[*chosen].transport,
        method: &request.method,
        target: &target,
        headers: &request.headers,
        upgrade: request.upgrade.as_ref(),
        accepts_trailers: request.accepts_trailers,
        spelling: spelling.as_deref(),
        patience: Patience {
            connect: config.timeouts.connect,
            backend: config.timeouts.backend,
            client: config.timeouts.stall,
        },
        places: config.limits.backend_requests,
    };
    trace.spelling = spelling.as_ref().map(|_| Bytes::new());
    Ok(upstream::send(&worker.pool, &call, body, worker.spare_headers(), trace).await?)
}

fn route(exchange: &mut Exchange) -> Result<Landing, Reason> {
    let shared = &exchange.connection.worker.shared;
    if exchange.request.headers.len() > shared.config.limits.headers {
        return Err(Reason::HeadTooLarge);
    }
    let table = shared.table.load();
    let Some(site) = table.router.site(exchange.request.host.name())? else {
        return Err(if table.version == 0 { Reason::NotReady } else { Reason::NoRoute });
    };
    match site.route(&exchange.request) {
        Ok(position) => Ok(Landing::Route(site.state.routes[position].clone())),
        Err(reason) => {
            exchange.landing = Landing::Host(site.state.unrouted.clone());
            Err(reason)
        }
    }
}

/// By weight.
fn choose(targets: &[Target]) -> usize {
    if targets.len() == 1 {
        return 0;
    }
    let total: u64 = targets.iter().map(|target| u64::from(target.weight)).sum();
    let mut left = fastrand::u64(..total.max(1));
    let is_hit = |target: &Target| left.checked_sub(target.weight.into()).map(|rest| left = rest).is_none();
    targets.iter().position(is_hit).unwrap_or(0)
}

/// The body says only the status. The reason would tell a stranger about the cluster.
fn render(own: OwnReply, method: &Method, mut headers: HeaderMap) -> Response<Download> {
    let mut text = Bytes::new();
    if !matches!(own.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
        text =
            format!("{} {}\n", own.status.as_str(), own.status.canonical_reason().unwrap_or_default()).into();
        headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("text/plain") });
        headers.insert(CONTENT_LENGTH, text.len().into());
    }
    headers.extend(own.headers);
    let mut reply = Response::new(Download::Whole(if method == Method::HEAD { Bytes::new() } else { text }));
    (*reply.status_mut(), *reply.headers_mut()) = (own.status, headers);
    reply
}
