//! The request path: check the request, run the [`pipeline`] on it, and edit the response.
//!
//! A step that few routes use is behind one branch and a box, so the ordinary request does not pay for it.

mod access;
mod affinity;
mod basic_auth;
mod buffering;
mod compression;
mod connection;
mod driver;
pub mod exchange;
mod expiring;
mod external_auth;
pub mod filter;
mod firewall;
mod internal_redirect;
mod jwt;
mod keyed_limits;
mod limits;
mod matching;
mod mirror;
mod representation;
mod send;
mod shared;
mod substitution;
mod worker;
mod zones;

pub use access::AccessState;
use bytes::Bytes;
pub use connection::{Connection, ConnectionActivity};
use http::header::{ALT_SVC, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
pub use limits::ConcurrencyPermit;
pub use matching::SlowMatches;
use postern_core::pipeline;
use postern_core::policy::{self, Author, LocalResponse, Variables};
use postern_core::spec::Reason;
pub use send::by_weight;
pub use shared::Shared;
pub use worker::Worker;

use self::exchange::{Exchange, ResponseBody, RouteMatch};
use crate::upstream::UpstreamBody;

type Outcome = Result<Response<UpstreamBody>, LocalResponse>;

/// Every failure becomes a response, because an error would take the client's connection with it.
pub async fn handle(mut exchange: Box<Exchange>) -> Response<ResponseBody> {
    let mut outcome = match exchange.request.check() {
        Ok(()) => pipeline::run(&mut *exchange).await,
        Err(reason) => Err(reason.into()),
    };
    if exchange.response_policies().is_some_and(|policies| internal_redirect::is_needed(policies, &outcome)) {
        outcome = Box::pin(internal_redirect::take(&mut exchange, outcome)).await;
    }
    while !exchange.inspections.is_empty() {
        outcome = Box::pin(firewall::inspect_response(&mut exchange, outcome)).await;
    }
    if let (Some(logged), Ok(response)) = (&mut exchange.logged_headers, &outcome) {
        logged.upstream = response.headers().clone();
    }
    let mut response = finish(&mut exchange, outcome);
    if let Some(alternative) = &exchange.connection.alt_svc {
        response.headers_mut().entry(ALT_SVC).or_insert_with(|| alternative.clone());
    }
    exchange.status = Some(response.status());
    ResponseBody::attach(response, exchange)
}

fn finish(exchange: &mut Exchange, outcome: Outcome) -> Response<UpstreamBody> {
    let (mut response, author) = match outcome {
        Ok(response) => (response, Author::Backend),
        Err(mut own) => {
            if matches!(own.reason, Reason::NoService | Reason::NoPort) {
                own.status = exchange
                    .policies()
                    .and_then(|it| it.backend.missing_backend_status)
                    .unwrap_or(own.status);
            }
            (render(exchange, own), Author::Proxy)
        }
    };
    let policies = exchange.response_policies();
    let progress = policies.filter(|it| !it.response.response_edits.is_empty()).map(|_| exchange.progress());
    let (status, variables) =
        (response.status(), Variables { progress: progress.as_ref(), ..exchange.variables() });
    if matches!(exchange.route_match, RouteMatch::Nowhere)
        && exchange.connection.worker.shared.table.load().settings.omits_server_header
    {
        return response;
    }
    match policy::finish_response(policies, &variables, author, status, response.headers_mut()) {
        Ok(()) => response,
        Err(reason) => render(exchange, reason.into()),
    }
}

/// The usual body says only the status. The reason would tell an untrusted peer about the cluster.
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
