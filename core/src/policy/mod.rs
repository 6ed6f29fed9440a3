//! Runs [`Policies`](crate::spec::Policies) on a request and its response, in a fixed order. Everything here is pure: what needs the
//! clock, the network or other requests is an effect of the [`pipeline`](crate::pipeline).

mod client_auth;
mod cors;
mod definition;
pub mod error_page;
pub mod fastcgi;
pub mod forwarded;
mod header_rewrite;
mod redirect;
mod response;
mod rewrite;
mod script;
mod variables;

use bytes::Bytes;
pub use forwarded::prepare_headers;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
pub use response::{Author, finish_response};
pub use rewrite::is_never_in_target;
pub use variables::Variables;
pub use variables::{Progress, basic_credentials, header_value, push_seconds};

use crate::request::{Request, declared_length};
use crate::routing::VirtualHost;
use crate::spec::{HostTls, Reason, Route, RoutingPolicies};

/// How often rewrites may send a request back to be routed.
pub const MAX_REROUTES: usize = 10;

/// A response that the proxy makes itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalResponse {
    pub reason: Reason,
    pub status: StatusCode,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// Without it, a line that says the status.
    pub body: Option<Bytes>,
}

impl From<Reason> for LocalResponse {
    fn from(reason: Reason) -> Self {
        Self { reason, status: reason.status(), headers: Vec::new(), body: None }
    }
}

pub struct Decision {
    /// The position of the last route that the request reached.
    pub route: Option<usize>,
    /// `Ok` means that the route's action follows, once the request has passed the access phase.
    pub outcome: Result<(), LocalResponse>,
}

/// Takes a checked request through its host, up to the access phase. Rewrites are left in `request`.
pub fn decide<S>(virtual_host: &VirtualHost<S>, request: &mut Request) -> Decision {
    let mut route = None;
    let outcome = (|| {
        if request.peer.tls.is_some()
            && matches!(virtual_host.host.tls.as_deref(), Some(HostTls::Passthrough(_)))
        {
            return Err(Reason::Misdirected.into());
        }
        if let Some(policies) = &virtual_host.host.policies {
            enter_host(&policies.routing, request)?;
        }
        for _ in 0..=MAX_REROUTES {
            let chosen = &virtual_host.routes()[*route.insert(virtual_host.route(request)?)];
            if !enter_route(chosen, request)? {
                return Ok(());
            }
        }
        Err(Reason::RewriteFailed.into())
    })();
    Decision { route, outcome }
}

/// The position of the canary that the request asks for or refuses, or else `None` for the weights to decide.
pub fn steer(route: &Route, request: &Request) -> Result<Option<usize>, Reason> {
    let variables = Variables::new(request, Some(route));
    for (position, target) in route.targets().iter().enumerate() {
        for rule in target.canary.iter().flatten() {
            if variables.holds(&rule.condition)? {
                return Ok(Some(if rule.to_canary { position } else { 0 }));
            }
        }
    }
    Ok(None)
}

fn enter_host(policies: &RoutingPolicies, request: &mut Request) -> Result<(), LocalResponse> {
    if let Some(reason) = policies.closed {
        return Err(reason.into());
    }
    if let Some(names) = policies.header_names {
        request.admit_headers(names);
    }
    find_real_ip(policies, request);
    // Without TLS each route decides, since it may redirect or be an ACME challenge.
    if let Some(auth) = policies.client_auth.as_ref().filter(|_| request.peer.tls.is_some()) {
        client_auth::check(auth, policies, request)?;
    }
    if request.scope().is_some_and(|scope| scope.skips_host_script) {
        request.scope_mut().skips_host_script = false;
        return Ok(());
    }
    script::run(policies, None, request).map(drop)
}

fn find_real_ip(policies: &RoutingPolicies, request: &mut Request) {
    if let Some(listed) = policies.real_ip.as_ref().filter(|_| !request.client.is_subrequest) {
        request.client.follow_listed(&request.peer, &request.headers, listed);
    }
}

/// Backends would disagree on which of the two counts.
fn repeats_single_header(headers: &HeaderMap) -> bool {
    use header::{AUTHORIZATION, IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, IF_UNMODIFIED_SINCE};
    headers.len() > headers.keys_len()
        && [AUTHORIZATION, IF_MATCH, IF_NONE_MATCH, IF_MODIFIED_SINCE, IF_UNMODIFIED_SINCE, IF_RANGE]
            .iter()
            .any(|name| headers.get_all(name).iter().nth(1).is_some())
}

/// Says whether the request must be routed again.
fn enter_route(route: &Route, request: &mut Request) -> Result<bool, LocalResponse> {
    let policies = &*route.policies.routing;
    let needs_https = policies.https_redirect.as_ref().filter(|_| !request.client.secure);
    if let Some(reason) = policies.closed {
        return Err(reason.into());
    }
    if policies.refuses_odd_requests {
        if request.method == http::Method::TRACE {
            return Err(Reason::TraceMethod.into());
        } else if repeats_single_header(&request.headers) && !request.client.is_subrequest {
            return Err(Reason::BadRequest.into());
        }
    }
    find_real_ip(policies, request);
    if let Some(auth) = &policies.client_auth {
        if let Some(redirect) = needs_https {
            return Err(redirect::to_https(redirect, policies, request));
        }
        client_auth::check(auth, policies, request)?;
    }
    if policies
        .max_body_bytes
        .is_some_and(|limit| declared_length(&request.headers).is_some_and(|length| length > limit))
    {
        return Err(Reason::BodyTooLarge.into());
    }
    if policies.cors.as_ref().is_some_and(|cors| cors::is_preflight(cors, request)) {
        return Err(Reason::CorsPreflight.into());
    }
    if !policies.script.is_empty() && script::run(policies, Some(route), request)? {
        return Ok(true);
    }
    if let Some(redirect) = needs_https {
        return Err(redirect::to_https(redirect, policies, request));
    }
    if let Some(redirect) = &policies.redirect {
        return Err(redirect::by_parts(redirect, &route.path, request)?);
    }
    if let Some(rewrite) = &policies.rewrite
        && let Some(target) = rewrite::replace(rewrite, &route.path, request)?
    {
        request.rewrite(target.into())?;
    }
    Ok(false)
}
