//! Redirects. Their host is one that was validated, and a path can never turn into another site's address.

use http::StatusCode;
use http::header::LOCATION;

use super::variables::header_value;
use super::{LocalResponse, rewrite};
use crate::request::{PublicPorts, Request};
use crate::spec::{HttpsRedirect, PathMatch, Reason, Redirect, RoutingPolicies};

pub fn to(
    status: StatusCode,
    location: Vec<u8>,
    trim_slash: bool,
    policies: &RoutingPolicies,
    request: &Request,
) -> LocalResponse {
    response(Reason::Redirect, status, &resolved(location, policies, request), trim_slash)
}

/// A path gets the request's scheme and host, unless the route's redirects are relative.
pub fn resolved(mut location: Vec<u8>, policies: &RoutingPolicies, request: &Request) -> Vec<u8> {
    location.drain(..location.len() - location.trim_ascii_start().len());
    if location.starts_with(b"/") {
        let host = request.host.name();
        if policies.redirects.relative || host.is_empty() {
            // Browsers read `//name` and `/\name` as another host, and ignore tabs between them.
            let slashes = location.iter().take_while(|byte| matches!(byte, b'/' | b'\\' | b'\t')).count();
            location.drain(1..slashes);
        } else {
            location.splice(..0, origin(request.peer.secure, host, policies, request).into_bytes());
        }
    }
    location
}

pub fn to_https(redirect: &HttpsRedirect, policies: &RoutingPolicies, request: &Request) -> LocalResponse {
    let host = if redirect.use_forwarded_host { request.best_host() } else { &request.host };
    if host.name().is_empty() {
        return Reason::BadHost.into();
    }
    let location =
        [origin(true, host.name(), policies, request).as_bytes(), request.target.as_bytes()].concat();
    response(Reason::HttpsRedirect, redirect.status, &location, redirect.trim_slash)
}

pub fn by_parts(
    redirect: &Redirect,
    matched: &PathMatch,
    request: &Request,
) -> Result<LocalResponse, Reason> {
    let host = redirect.host.as_deref().unwrap_or(request.host.name());
    if host.is_empty() {
        return Err(Reason::BadHost);
    }
    let secure = redirect.to_https.unwrap_or(request.client.secure);
    let leaves_listener = redirect.to_https.is_some() && request.peer.own_port.is_some();
    let port = redirect
        .port
        .unwrap_or(if leaves_listener { PublicPorts::default() } else { request.ports }.of(secure));
    let replaced =
        redirect.path.as_ref().map(|path| rewrite::replace(path, matched, request)).transpose()?.flatten();
    let target = replaced.as_deref().unwrap_or(request.target.as_bytes());
    let location = [origin_at(secure, host, port, false).as_bytes(), target].concat();
    Ok(response(Reason::Redirect, redirect.status, &location, false))
}

fn origin(secure: bool, host: &str, policies: &RoutingPolicies, request: &Request) -> String {
    origin_at(secure, host, request.ports.of(secure), policies.redirects.explicit_port)
}

fn origin_at(secure: bool, host: &str, port: u16, explicit_port: bool) -> String {
    let (scheme, usual_port) = if secure { ("https", 443) } else { ("http", 80) };
    if port == usual_port && !explicit_port {
        format!("{scheme}://{host}")
    } else {
        format!("{scheme}://{host}:{port}")
    }
}

fn response(reason: Reason, status: StatusCode, location: &[u8], trim_slash: bool) -> LocalResponse {
    let location = location.strip_suffix(b"/").filter(|_| trim_slash).unwrap_or(location);
    LocalResponse { reason, status, headers: vec![(LOCATION, header_value(location))], body: None }
}
