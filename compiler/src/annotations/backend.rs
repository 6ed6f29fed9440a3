//! How to speak to the backends, how long to wait for them, and when to try again.

use std::time::Duration;

use http::StatusCode;
use postern_core::spec::{Name, Retry, Reuse, RouteTimeouts, Suites, Template};

use super::{ClosedScope, Group, fail_closed, set, tuning};
use crate::values::{
    Parsed, Reference, choice, ciphers, integer, location, not_one_of, on_off, reference, seconds, timeout,
    tls_versions, word,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Backends {
    pub protocol: Option<Protocol>,
    pub is_http_10: bool,
    pub reuse: Reuse,
    pub timeouts: RouteTimeouts,
    pub tls_secret: Option<Reference>,
    pub verify: bool,
    pub tls_name: Option<Template>,
    pub send_name: bool,
    pub depth: Option<u8>,
    pub suites: Suites,
    pub retry_any_method: bool,
    pub fastcgi_index: Name,
    pub fastcgi_params: Option<Reference>,
    retry_on: Option<Retry>,
    attempts: Option<u32>,
    retry_within: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http,
    Https,
    Grpc,
    Grpcs,
    /// HTTPS for the requests that came over it.
    Auto,
    FastCgi,
}

pub(super) const GROUP: Group = Group {
    title: "Backends",
    introduction: "In the standard dialect, the Service port's `appProtocol` is the default protocol: see \
                   [routing](routing.md#backends). Timeouts are bare seconds, and bound silence.",
    annotations: &[
        tuning("backend-protocol", "HTTPS", set!(backends.protocol = |value| choice(&value.to_ascii_uppercase(), PROTOCOLS))).convertible()
            .doc("`HTTP`, `HTTPS`, `GRPC` (HTTP/2 in the clear), `GRPCS`, `FCGI` or `AUTO_HTTP` (the client's scheme), in any \
                  case. Without `proxy-ssl-secret`, TLS is not verified and has no SNI."),
        tuning("fastcgi-index", "index.php", set!(backends.fastcgi_index = word))
            .doc("For `FCGI`: what `$fastcgi_script_name` adds to a path that ends in `/`."),
        fail_closed(ClosedScope::Routes, "fastcgi-params-configmap", "params", set!(backends.fastcgi_params = reference))
            .doc("For `FCGI`: a ConfigMap of more parameters, such as `SCRIPT_FILENAME`. Values may have variables."),
        tuning("proxy-http-version", "1.0", set!(backends.is_http_10 = |value| choice(value, &[("1.0", true), ("1.1", false)])))
            .doc("`1.0` or `1.1` (default)."),
        tuning("connection-proxy-header", "close", set!(backends.reuse = |value| choice(value, REUSES)))
            .doc("`close` or `keep-alive`, sent as Connection."),
        tuning("proxy-connect-timeout", "15", set!(backends.timeouts.connect = timeout)).doc("For a connection (5)."),
        tuning("proxy-read-timeout", "600", set!(backends.timeouts.read = timeout)).convertible()
            .doc("For the backend to send anything, in a WebSocket too (60)."),
        tuning("proxy-send-timeout", "600", set!(backends.timeouts.send = timeout))
            .doc("For the backend to take more of the request (60)."),
        tuning("proxy-next-upstream", "error timeout http_503", set!(backends.retry_on = conditions))
            .doc("When to try another endpoint: `error` and `timeout` (default), `invalid_header`, `http_` with 403, \
                  404, 429, 500, 502, 503 or 504, `non_idempotent`, or `off`."),
        tuning("proxy-next-upstream-tries", "2", set!(backends.attempts = integer::<u32>))
            .doc("Attempts in all (3). With 0, as many as the proxy allows."),
        tuning("proxy-next-upstream-timeout", "10", set!(backends.retry_within = seconds))
            .doc("No attempt starts after this long. 0 (default) is no limit."),
    ],
};

pub(super) const TLS: Group = Group {
    title: "TLS to backends",
    introduction: "As in ingress-nginx, the others do nothing without `proxy-ssl-secret`. In that dialect, the oldest \
                   Ingress with a `proxy-ssl-secret` also decides for the Ingresses of its host that have none.",
    annotations: &[
        fail_closed(ClosedScope::Routes, "proxy-ssl-secret", "shop/ca", set!(backends.tls_secret = reference)).convertible()
            .doc("A Secret with `ca.crt`, and perhaps a client certificate as `tls.crt` and `tls.key`."),
        fail_closed(ClosedScope::Routes, "proxy-ssl-verify", "on", set!(backends.verify = on_off)).convertible()
            .doc("Verify the backend's chain and name. `off` by default. Without a Secret to verify with, routes to \
                  backends with TLS return 503."),
        tuning("proxy-ssl-name", "app.shop.svc", set!(backends.tls_name = location)).convertible()
            .doc("The name to verify, or `$host`. By default `NAMESPACE-SERVICE-PORT`."),
        tuning("proxy-ssl-server-name", "on", set!(backends.send_name = on_off)).convertible()
            .doc("Send that name as SNI. `off` by default."),
        tuning("proxy-ssl-verify-depth", "2", set!(backends.depth = integer::<u8>))
            .doc("The most certificates between the backend's and a root (1)."),
        tuning("proxy-ssl-protocols", "TLSv1.3", set!(backends.suites.versions = tls_versions))
            .doc("`TLSv1.2`, `TLSv1.3` or both (default)."),
        tuning("proxy-ssl-ciphers", "ECDHE+AESGCM", set!(backends.suites.ciphers = ciphers))
            .doc("An OpenSSL list that narrows our TLS 1.2 suites."),
    ],
};

const PROTOCOLS: &[(&str, Protocol)] = &[
    ("HTTP", Protocol::Http),
    ("HTTPS", Protocol::Https),
    ("GRPC", Protocol::Grpc),
    ("GRPCS", Protocol::Grpcs),
    ("AUTO_HTTP", Protocol::Auto),
    ("FCGI", Protocol::FastCgi),
];
const REUSES: &[(&str, Reuse)] = &[("close", Reuse::Close), ("keep-alive", Reuse::KeepAlive)];
const USUAL_RETRY: Retry = Retry {
    attempts: 3,
    within: None,
    backoff: None,
    on_error: true,
    on_timeout: true,
    on_bad_response: false,
    on_statuses: Vec::new(),
    non_idempotent: false,
};

impl Backends {
    /// `by_default` gives ingress-nginx's usual rule even when nothing asks for one.
    pub(crate) fn retry(&self, by_default: bool) -> Option<Retry> {
        let is_asked = self.retry_on.is_some() || self.attempts.is_some() || self.retry_within.is_some();
        (by_default || is_asked).then(|| {
            let mut retry = self.retry_on.clone().unwrap_or(USUAL_RETRY);
            if let Some(attempts) = self.attempts.filter(|_| retry.attempts > 1) {
                retry.attempts =
                    u8::try_from(attempts).ok().filter(|attempts| *attempts > 0).unwrap_or(u8::MAX);
            }
            retry.within = self.retry_within.filter(|time| !time.is_zero());
            retry.non_idempotent |= self.retry_any_method;
            retry
        })
    }
}

fn conditions(list: &str) -> Parsed<Retry> {
    let mut retry = Retry { on_error: false, on_timeout: false, ..USUAL_RETRY };
    for word in list.trim().split(' ').filter(|word| !word.is_empty() || list.trim().is_empty()) {
        match word {
            "error" => retry.on_error = true,
            "timeout" => retry.on_timeout = true,
            "invalid_header" => retry.on_bad_response = true,
            "non_idempotent" => retry.non_idempotent = true,
            "off" => retry.attempts = 1,
            _ => {
                let status = word.strip_prefix("http_").and_then(|code| code.parse::<StatusCode>().ok());
                let status =
                    status.filter(|status| matches!(status.as_u16(), 403 | 404 | 429 | 500 | 502..=504));
                retry.on_statuses.push(status.ok_or_else(|| not_one_of(word, "a reason to try again"))?);
            }
        }
    }
    Ok(retry)
}
