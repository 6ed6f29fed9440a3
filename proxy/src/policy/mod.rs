//! Runs a route's [`Policies`] on a request and its reply, in a fixed order.

mod forwarded;
mod rewrite;

use http::header::{LOCATION, SERVER};
use http::{HeaderMap, HeaderValue, StatusCode};

pub use forwarded::Forwarder;

use crate::request::{Edge, Request, RequestTarget};
use crate::spec::{HttpsRedirect, Policies, Reason, Route, Verdict};

/// A reply that the proxy makes itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnReply {
    pub reason: Reason,
    pub status: StatusCode,
    pub headers: Vec<(http::HeaderName, HeaderValue)>,
}

impl From<Reason> for OwnReply {
    fn from(reason: Reason) -> Self {
        Self { reason, status: reason.status(), headers: Vec::new() }
    }
}

/// Decides whether the request may go on, and gives the path and query that the backend will get.
pub fn admit(route: &Route, request: &Request, edge: &Edge) -> Result<RequestTarget, OwnReply> {
    let policies = &*route.policies;
    if let Some(reason) = policies.closed {
        return Err(reason.into());
    }
    if let Some(redirect) = &policies.https_redirect
        && !request.client.secure
    {
        return Err(to_https(redirect, request, edge));
    }
    let deciding = policies.addresses.iter().find(|rule| rule.covers(request.client.address));
    if deciding.is_some_and(|rule| rule.verdict == Verdict::Deny) {
        return Err(Reason::AddressDenied.into());
    }
    match &policies.rewrite {
        Some(rewrite) => Ok(rewrite::apply(rewrite, &route.path, request)?),
        None => Ok(request.target.clone()),
    }
}

/// Edits the headers of a reply, the backend's or our own. `policies` is `None` when no route matched.
pub fn finish_reply(policies: Option<&Policies>, headers: &mut HeaderMap) {
    headers.entry(SERVER).or_insert(const { HeaderValue::from_static("postern") });
    if let Some(rules) = policies.and_then(|policies| policies.response_headers.as_ref()) {
        rules.apply(headers);
    }
}

fn to_https(redirect: &HttpsRedirect, request: &Request, edge: &Edge) -> OwnReply {
    let mut location = match (request.host.name(), edge.https_port) {
        ("", _) => return Reason::BadHost.into(),
        (host, 443) => format!("https://{host}").into_bytes(),
        (host, port) => format!("https://{host}:{port}").into_bytes(),
    };
    location.extend_from_slice(request.target.as_bytes());
    match HeaderValue::try_from(location) {
        Ok(location) => OwnReply {
            reason: Reason::HttpsRedirect,
            status: redirect.status,
            headers: vec![(LOCATION, location)],
        },
        Err(_) => Reason::BadPath.into(),
    }
}
