//! Redirects. Their host is one that was validated, and a path can never turn into another site's address.

use http::StatusCode;
use http::header::LOCATION;

use super::OwnReply;
use super::facts::header_value;
use crate::request::Request;
use crate::spec::{Forwarding, HttpsRedirect, Policies, Reason};

pub fn to(
    status: StatusCode,
    mut location: Vec<u8>,
    trim_slash: bool,
    policies: &Policies,
    request: &Request,
) -> OwnReply {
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
    reply(Reason::Redirect, status, &location, trim_slash)
}

pub fn to_https(redirect: &HttpsRedirect, policies: &Policies, request: &Request) -> OwnReply {
    let host = if policies.forwarding == Forwarding::Strict { &request.host } else { request.best_host() };
    if host.name().is_empty() {
        return Reason::BadHost.into();
    }
    let location =
        [origin(true, host.name(), policies, request).as_bytes(), request.target.as_bytes()].concat();
    reply(Reason::HttpsRedirect, redirect.status, &location, redirect.trim_slash)
}

fn origin(secure: bool, host: &str, policies: &Policies, request: &Request) -> String {
    let (scheme, usual_port) = if secure { ("https", 443) } else { ("http", 80) };
    match request.ports.of(secure) {
        port if port == usual_port && !policies.redirects.explicit_port => format!("{scheme}://{host}"),
        port => format!("{scheme}://{host}:{port}"),
    }
}

fn reply(reason: Reason, status: StatusCode, location: &[u8], trim_slash: bool) -> OwnReply {
    let location = location.strip_suffix(b"/").filter(|_| trim_slash).unwrap_or(location);
    OwnReply { reason, status, headers: vec![(LOCATION, header_value(location))], body: None }
}
