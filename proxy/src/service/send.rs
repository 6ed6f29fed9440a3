//! Chooses among a route's targets, and turns an exchange into a call to one of them.

use std::borrow::Cow;
use std::future::poll_fn;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Method, Response};
use postern_core::policy::{self, Variables, forwarded, is_never_in_target};
use postern_core::request::names::claims_identity;
use postern_core::request::{Request, RequestTarget, push_escaped, remove_where};
use postern_core::spec::{
    Balance, HttpVersion, Policies, Reason, RouteTimeouts, Template, Transport, WeightedBackend,
};
use tokio::time::timeout;

use super::exchange::{Exchange, RouteMatch};
use super::worker::Worker;
use super::{affinity, internal_redirect};
use crate::config::Timeouts;
use crate::net::body::{Part, RequestBody};
use crate::state::table::LiveRoute;
use crate::upstream::{self, Backend, Call, Caller, Choice, Trace, UpstreamBody, UpstreamTimeouts};

/// The position of the target for this request, among several.
pub fn choose(route: &LiveRoute, exchange: &Exchange) -> Result<usize, Reason> {
    let (targets, request) = (route.spec.targets(), &exchange.request);
    let is_usable = |position: &usize| {
        let is_up = |position: usize| !route.backends[position].is_down();
        targets[*position].canary.is_none() || (is_up(0) && is_up(*position))
    };
    let variables = Variables::new(request, Some(&route.spec));
    let is_signed_in = |position: &usize| {
        targets[*position].weight > 0
            && exchange.caller().private_endpoint(&route.backends[*position]).is_some()
    };
    let weighted = || (0..targets.len()).find(is_signed_in).unwrap_or_else(|| by_weight(targets));
    let chosen = match targets.iter().position(|target| affinity::is_named(target, &variables)) {
        Some(sticky) => sticky,
        None => policy::steer(&route.spec, request)?.unwrap_or_else(weighted),
    };
    Ok(Some(chosen).filter(is_usable).unwrap_or(0))
}

pub async fn forward(exchange: &mut Exchange) -> Result<Response<UpstreamBody>, Reason> {
    // A maintenance page is no substitute for an auth service: its 200 would admit everyone.
    let may_stand_by = !exchange.is_subrequest;
    let body_timeout = exchange.body_timeout();
    let Exchange {
        connection,
        request,
        body,
        trace,
        span,
        started,
        early_hints,
        inspections,
        target: chosen,
        route_match: RouteMatch::Route(route),
        ..
    } = exchange
    else {
        return Err(Reason::NoRoute);
    };
    let (worker, policies) = (&connection.worker, &*route.spec.policies);
    let (mut target, mut backend) = (&route.spec.targets()[*chosen], &route.backends[*chosen]);
    let fallback_backend =
        policies.backend.fallback_backend.as_deref().filter(|_| may_stand_by && backend.is_down());
    if let Some(fallback_backend) = fallback_backend {
        (target, backend) = (fallback_backend, route.helper(fallback_backend)?);
    }

    let variables = Variables::new(request, Some(&route.spec));
    let mut session = None;
    let choice = match &target.balance {
        Balance::Adaptive => Choice::Adaptive,
        Balance::RoundRobin => Choice::RoundRobin,
        Balance::Hash { key, subset } => Choice::hashed(&variables.expand(key)?, *subset),
        Balance::Cookie(affinity) => {
            session.insert(Box::new(affinity::Session::find(affinity, backend, &variables))).choice()
        }
    };
    let is_fastcgi = target.transport.version == HttpVersion::FastCgi;
    let params = is_fastcgi.then(|| policy::fastcgi::params(&variables)).transpose()?;
    policy::prepare_headers(&route.spec, *chosen, request)?;
    if fallback_backend.is_some() {
        internal_redirect::describe_error(
            Reason::NoEndpoints.status(),
            &Variables::new(request, Some(&route.spec)),
        )
        .into_iter()
        .for_each(|(name, value)| drop(request.headers.insert(name, value)));
    }

    if let Some(span) = span {
        span.begin_attempts(trace, &mut request.headers);
    }

    let header_case = policies.upstream.preserve_header_case.then(|| connection.activity.raw_head());
    trace.header_case = header_case.as_ref().map(|_| Bytes::new());
    let call = Call {
        caller: Caller { address: request.client.address, private: &connection.private },
        backend,
        choice,
        transport: &transport(target, request),
        method: request.current_method(),
        target: request.current_target(),
        headers: &request.headers,
        added_by: Some(request),
        params: params.as_ref(),
        upgrade: request.upgrade.as_ref(),
        accepts_trailers: request.accepts_trailers,
        // The firewall must see a response before the client does.
        early_hints: early_hints.as_deref().filter(|_| inspections.is_empty()),
        header_case: header_case.as_deref(),
        timeouts: UpstreamTimeouts {
            client: body_timeout,
            ..timeouts(policies.upstream.timeouts, &worker.shared.config.timeouts)
        },
        deadlines: policies.upstream.deadlines.as_deref().map(|deadlines| (deadlines, *started)),
        retry: policies.upstream.retry.as_deref(),
        is_traced: span.is_some(),
        places: worker.shared.config.limits.backend_requests,
    };
    let outcome = upstream::send(&worker.pool, &call, body, worker.spare_headers(), trace).await;
    if let Some(span) = span {
        span.end_attempts(trace, request, outcome.as_ref().err().copied());
    }
    let mut response = outcome?;
    if let Some((name, value)) =
        session.zip(trace.endpoint).and_then(|(session, used)| session.header(used, request))
    {
        response.headers_mut().append(name, value);
    }
    Ok(response)
}

/// A request that the proxy makes on another's behalf: to an auth service, a mirror or an error page.
pub struct Subrequest {
    pub backend: Arc<Backend>,
    pub transport: Transport,
    pub method: Method,
    pub target: RequestTarget,
    pub headers: HeaderMap,
}

impl Subrequest {
    pub async fn run(
        &self,
        worker: &Worker,
        caller: Caller<'_>,
        body: &mut RequestBody,
    ) -> Result<Response<UpstreamBody>, Reason> {
        let config = &worker.shared.config;
        let call = Call {
            caller,
            backend: &self.backend,
            choice: Choice::Adaptive,
            transport: &self.transport,
            method: &self.method,
            target: &self.target,
            headers: &self.headers,
            added_by: None,
            params: None,
            upgrade: None,
            // gRPC servers insist on it.
            accepts_trailers: self.transport.version == HttpVersion::Http2,
            early_hints: None,
            header_case: Some(&[]),
            timeouts: timeouts(RouteTimeouts::default(), &config.timeouts),
            deadlines: None,
            retry: None,
            is_traced: false,
            places: config.limits.backend_requests,
        };
        upstream::send(&worker.pool, &call, body, HeaderMap::new(), &mut Trace::default()).await
    }

    /// Reads the response too. One deadline covers it all, and a body past `most` bytes is an error.
    pub async fn fetch(
        &self,
        worker: &Worker,
        caller: Caller<'_>,
        mut body: RequestBody,
        most: usize,
    ) -> Result<(Parts, Bytes), Reason> {
        let whole = async {
            let (head, mut download) = self.run(worker, caller, &mut body).await?.into_parts();
            let mut bytes = Vec::new();
            while let Some(Part::Data(data)) = poll_fn(|cx| download.poll_next(cx, &mut body)).await? {
                bytes.extend_from_slice(&data);
                (bytes.len() <= most).then_some(()).ok_or(Reason::BadResponse)?;
            }
            Ok((head, bytes.into()))
        };
        timeout(worker.shared.config.timeouts.backend, whole).await.map_err(|_| Reason::BackendTimeout)?
    }
}

/// The client's headers for a subrequest: without its framing, or any claim about who it is.
pub fn subrequest_headers(request: &Request, host: HeaderValue) -> HeaderMap {
    let mut headers = request.client_headers().clone();
    remove_where(&mut headers, |name| claims_identity(name) || name == CONTENT_LENGTH);
    headers.insert(HOST, host);
    headers
}

/// The same, for a service that has no business with the client's password.
pub fn public_subrequest_headers(policies: &Policies, request: &Request, host: HeaderValue) -> HeaderMap {
    let mut headers = subrequest_headers(request, host);
    forwarded::remove_secrets_and_claims(&policies.access, &mut headers);
    headers
}

pub fn subrequest_target(template: &Template, variables: &Variables<'_>) -> Result<RequestTarget, Reason> {
    let expanded = variables.expand(template)?;
    let mut target = if expanded.starts_with(b"/") { Vec::new() } else { vec![b'/'] };
    push_escaped(&expanded, is_never_in_target, &mut target);
    Ok(RequestTarget::Raw(target.into()))
}

pub fn by_weight(targets: &[WeightedBackend]) -> usize {
    let total: u64 = targets.iter().map(|target| u64::from(target.weight)).sum();
    let mut left = fastrand::u64(..total.max(1));
    let is_hit =
        |target: &WeightedBackend| left.checked_sub(target.weight.into()).map(|rest| left = rest).is_none();
    targets.iter().position(is_hit).unwrap_or(0)
}

fn transport<'a>(target: &'a WeightedBackend, request: &Request) -> Cow<'a, Transport> {
    let mut transport = Cow::Borrowed(&target.transport);
    match &target.transport.tls {
        Some(_) if target.transport.tls_follows_client && !request.peer.secure => {
            transport.to_mut().tls = None
        }
        Some(tls) if tls.name_follows_host => {
            let name = Some(request.host.name().into());
            transport.to_mut().tls =
                Some(Arc::new(postern_core::spec::BackendTls { name, ..(**tls).clone() }));
        }
        _ => {}
    }
    // Servers that speak both take a WebSocket only over HTTP/1.
    if target.transport.version == HttpVersion::Http2
        && request.upgrade.as_ref().is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"))
    {
        transport.to_mut().version = HttpVersion::Http1;
    }
    transport
}

fn timeouts(route: RouteTimeouts, flags: &Timeouts) -> UpstreamTimeouts {
    UpstreamTimeouts {
        connect: route.connect.unwrap_or(flags.connect),
        backend: route.read.unwrap_or(flags.backend),
        send: route.send.unwrap_or(flags.backend),
        client: flags.stall,
    }
}
