//! The request path: check, route, pass the gates, forward, and edit the response.
//!
//! A step that few routes use is behind one branch and a box, so the ordinary request does not pay for it.

mod affinity;
mod basic_auth;
mod buffering;
pub mod exchange;
mod expiring;
mod external_auth;
pub mod filter;
mod gates;
mod internal_redirect;
mod limits;
mod matching;
mod mirror;
mod send;

use bytes::Bytes;
pub use gates::GateState;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
pub use limits::ConcurrencyPermit;
pub use matching::SlowMatches;
use postern_core::meter;
use postern_core::policy::{self, Author, LocalResponse, Variables};
use postern_core::spec::{Action, Reason};
pub use send::by_weight;

use self::exchange::{Exchange, ResponseBody, RouteMatch};
use crate::upstream::UpstreamBody;

type Outcome = Result<Response<UpstreamBody>, LocalResponse>;

/// Every failure becomes a response, because an error would take the client's connection with it.
pub async fn handle(mut exchange: Box<Exchange>) -> Response<ResponseBody> {
    let mut outcome = match exchange.request.check() {
        Ok(()) => serve(&mut exchange).await,
        Err(reason) => Err(reason.into()),
    };
    if exchange.route().is_some_and(|route| internal_redirect::is_needed(&route.spec.policies, &outcome)) {
        outcome = Box::pin(internal_redirect::take(&mut exchange, outcome)).await;
    }
    let response = finish(&mut exchange, outcome);
    exchange.status = Some(response.status());
    ResponseBody::attach(response, exchange)
}

async fn serve(exchange: &mut Exchange) -> Outcome {
    match meter::attempt(|| route(exchange)) {
        Ok(routed) => routed?,
        Err(backlog) => Box::pin(matching::resume(exchange, backlog, route)).await??,
    }
    exchange.occupy_connection()?;
    let RouteMatch::Route(route) = &exchange.route_match else { return Err(Reason::NoRoute.into()) };
    // A default backend answers any path, so its 200 is not an auth service's verdict.
    if exchange.is_subrequest && route.spec.origin.rule.is_fallback() {
        return Err(Reason::NoRoute.into());
    }
    if policy::has_gates(&route.spec.policies) {
        Box::pin(gates::pass(exchange)).await?;
    }
    let RouteMatch::Route(route) = &exchange.route_match else { return Err(Reason::NoRoute.into()) };
    let policies = &route.spec.policies;
    let target = match &route.spec.action {
        Action::Respond(reason) => return Err((*reason).into()),
        Action::Forward(targets) => {
            exchange.target = match targets.len() {
                1 => 0,
                _ => matching::run(exchange, || send::choose(route, exchange)).await??,
            };
            &targets[exchange.target]
        }
    };
    if let Some(reason) = target.refusal() {
        return Err(reason.into());
    }
    exchange.body.limit_to(policies.max_body_bytes);
    if let Some(auth) = &policies.external_auth {
        exchange.body.refuse_trailers(auth.copied_headers.clone());
    }
    let has_mirrors = !policies.mirrors.is_empty();
    let must_spool = exchange.body.length() != Some(0) && buffering::prepare(exchange);
    if must_spool || has_mirrors {
        Box::pin(mirror::spool_and_mirror(exchange, must_spool)).await?;
    }
    Ok(send::forward(exchange).await?)
}

/// If a match is deferred, it leaves the request as it found it.
fn route(exchange: &mut Exchange) -> Result<(), LocalResponse> {
    let shared = &exchange.connection.worker.shared;
    if exchange.request.headers.len() > shared.config.limits.headers {
        return Err(Reason::HeadTooLarge.into());
    }
    let table = shared.table.load();
    let Some(site) = table.route_table.site(&exchange.request)? else {
        return Err(if table.version == 0 { Reason::NotReady } else { Reason::NoRoute }.into());
    };
    if table.log_reads_client_headers {
        exchange.request.keep_client_headers();
    }
    let checkpoint = exchange.request.checkpoint();
    let decision = policy::decide(site, &mut exchange.request);
    exchange.route_match = match decision.route {
        Some(position) => RouteMatch::Route(site.state.routes[position].clone()),
        None => RouteMatch::Host(site.clone()),
    };
    if let RouteMatch::Route(route) = &exchange.route_match {
        matching::settle_captures(&route.spec, &mut exchange.request);
    }
    if meter::has_deferred() {
        exchange.request.restore(checkpoint);
    }
    decision.outcome
}

fn finish(exchange: &mut Exchange, outcome: Outcome) -> Response<UpstreamBody> {
    let (mut response, author) = match outcome {
        Ok(response) => (response, Author::Backend),
        Err(mut own) => {
            if matches!(own.reason, Reason::NoService | Reason::NoPort) {
                own.status =
                    exchange.policies().and_then(|it| it.missing_backend_status).unwrap_or(own.status);
            }
            (render(exchange, own), Author::Proxy)
        }
    };
    let (status, facts): (_, Variables<'_>) = (response.status(), exchange.facts());
    match policy::finish_response(exchange.policies(), &facts, author, status, response.headers_mut()) {
        Ok(()) => response,
        Err(reason) => render(exchange, reason.into()),
    }
}

/// The usual body says only the status. The reason would tell a stranger about the cluster.
fn render(exchange: &mut Exchange, own: LocalResponse) -> Response<UpstreamBody> {
    exchange.reason = Some(own.reason);
    let mut headers: HeaderMap = exchange.connection.worker.spare_headers();
    let mut text = Bytes::new();
    if !matches!(own.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
        let phrase = own.status.canonical_reason().unwrap_or_default();
        text = own.body.unwrap_or_else(|| format!("{} {phrase}\n", own.status.as_str()).into());
        headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("text/plain") });
        headers.insert(CONTENT_LENGTH, text.len().into());
    }
    headers.extend(own.headers);
    let is_head = exchange.request.method == Method::HEAD;
    let mut response = Response::new(UpstreamBody::Whole(if is_head { Bytes::new() } else { text }));
    (*response.status_mut(), *response.headers_mut()) = (own.status, headers);
    response
}
