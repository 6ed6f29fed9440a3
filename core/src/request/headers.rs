//! Removes the headers that must stop at the proxy.

use http::header::{CONNECTION, COOKIE, HOST, PROXY_AUTHORIZATION, TE, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Version};

use super::Request;
use crate::spec::{HeaderNames, is_reserved_header};

/// Header names that `http::header` lacks.
pub mod names {
    use http::HeaderName;

    pub const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
    pub const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
    pub const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
    pub const X_FORWARDED_PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
    pub const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
    pub const X_FORWARDED_SCHEME: HeaderName = HeaderName::from_static("x-forwarded-scheme");
    pub const X_REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");
    pub const X_REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
    pub const X_SCHEME: HeaderName = HeaderName::from_static("x-scheme");

    /// Whether a backend may take this header's word about who the client is.
    pub fn claims_identity(name: &HeaderName) -> bool {
        let name = name.as_str();
        matches!(name, "forwarded" | "x-real-ip" | "x-request-id")
            || name.starts_with("x-forwarded-")
            || name.starts_with("x-original-forwarded-")
            || name.starts_with("ssl-client-")
    }

    /// Whether it is a CDN's or a balancer's own header for the client's address.
    pub fn claims_address(name: &HeaderName) -> bool {
        matches!(
            name.as_str(),
            "true-client-ip"
                | "client-ip"
                | "x-client-ip"
                | "x-cluster-client-ip"
                | "cf-connecting-ip"
                | "fastly-client-ip"
                | "x-azure-clientip"
                | "x-envoy-external-address"
        )
    }

    /// Whether it is a claim that a trusted proxy writes itself. Balancers pass the others on from the client.
    pub fn is_vouched_for(name: &HeaderName) -> bool {
        [X_FORWARDED_FOR, X_FORWARDED_PORT, X_REQUEST_ID].contains(name)
    }

    pub fn claims_certificate(name: &HeaderName) -> bool {
        name.as_str().starts_with("ssl-client-")
    }

    /// Whether a backend that takes `_` or `.` for `-` would read `name` as `other`.
    pub fn reads_as(name: &HeaderName, other: &HeaderName) -> bool {
        dashed(name).eq(dashed(other))
    }

    pub(super) fn dashed(name: &HeaderName) -> impl Iterator<Item = u8> {
        name.as_str().bytes().map(|byte| if byte.is_ascii_alphanumeric() { byte } else { b'-' })
    }
}

impl Request {
    /// Leaves in exactly those of the odd headers that `names` admits.
    pub(crate) fn admit_headers(&mut self, names: HeaderNames) {
        let Some(odd) = &self.odd_headers else { return };
        let kept = self.scope.as_mut().and_then(|scope| scope.client_headers.as_mut());
        for headers in kept.into_iter().chain([&mut self.headers]) {
            odd.iter().for_each(|(name, _)| drop(headers.remove(name)));
            for (name, value) in odd.iter().filter(|(name, _)| names.admits(name)) {
                headers.append(name, value.clone());
            }
        }
    }
}

/// Runs before we add headers of our own, so that a client cannot name those away in Connection.
pub(super) fn clean(request: &mut Request) {
    let headers = &mut request.headers;
    if super::is_multiplexed(request.version) {
        join_cookies(headers);
    }
    if !headers.keys().any(|name| is_connection_header(name) || is_unsafe(name)) {
        return;
    }
    request.accepts_trailers = has_token(headers, &TE, b"trailers");
    // After an upgrade to h2c, later requests would pass through a tunnel, around every policy.
    if request.version == Version::HTTP_11
        && has_token(headers, &CONNECTION, b"upgrade")
        && !has_token(headers, &UPGRADE, b"h2c")
    {
        request.upgrade = headers.get(UPGRADE).cloned();
    }
    request.proxy_authorization = headers.get(PROXY_AUTHORIZATION).cloned().map(Box::new);
    strip_connection_headers(headers);
    if !headers.keys().any(is_unsafe) {
        return;
    }
    let is_harmless = |name: &HeaderName| {
        HeaderName::try_from(Vec::from_iter(names::dashed(name))).is_ok_and(|dashed| {
            !is_unsafe(&dashed)
                && !is_reserved_header(&dashed)
                && !names::claims_identity(&dashed)
                && !names::claims_address(&dashed)
        })
    };
    let odd = headers.iter().filter(|(name, _)| is_unsafe(name) && is_harmless(name));
    request.odd_headers = Some(odd.map(|(name, value)| (name.clone(), value.clone())).collect());
    remove_where(headers, is_unsafe);
    request.admit_headers(request.header_names);
}

/// Removes the hop-by-hop headers, and any that Connection names.
pub fn strip_connection_headers(headers: &mut HeaderMap) {
    let named = tokens(headers, &CONNECTION).filter_map(|token| HeaderName::from_bytes(token).ok());
    let named: Vec<HeaderName> = named.filter(|name| !is_connection_header(name)).collect();
    for name in named {
        headers.remove(name);
    }
    remove_where(headers, is_connection_header);
}

/// Trailers arrive after every check, and some backends merge them into the headers.
pub fn strip_trailers(trailers: &mut HeaderMap, refused: &[HeaderName]) {
    remove_where(trailers, |name| {
        is_reserved_header(name)
            || is_unsafe(name)
            || names::claims_identity(name)
            || names::claims_address(name)
            || name == HOST
            || refused.contains(name)
    });
}

pub fn has_token(headers: &HeaderMap, name: &HeaderName, wanted: &[u8]) -> bool {
    tokens(headers, name).any(|token| token.eq_ignore_ascii_case(wanted))
}

pub fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    for name in headers.keys().filter(|name| unwanted(name)).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

fn tokens<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    headers
        .get_all(name)
        .into_iter()
        .flat_map(|line| line.as_bytes().split(|byte| *byte == b','))
        .map(<[u8]>::trim_ascii)
}

fn is_connection_header(name: &HeaderName) -> bool {
    is_reserved_header(name) && !matches!(name.as_str(), "content-length" | "trailer")
}

/// CGI-style backends read `X_Real_IP` as `X-Real-IP`, and `Proxy` as the variable `HTTP_PROXY`. We answer
/// Expect ourselves.
fn is_unsafe(name: &HeaderName) -> bool {
    // A `HeaderName` is in lower case.
    static IS_PLAIN: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0);
        while byte < 256 {
            table[byte] = matches!(byte as u8, b'a'..=b'z' | b'0'..=b'9' | b'-');
            byte += 1;
        }
        table
    };
    matches!(name.as_str(), "expect" | "proxy")
        || !name.as_str().bytes().all(|byte| IS_PLAIN[usize::from(byte)])
}

/// HTTP/2 may split Cookie into fields, and HTTP/1 allows only one.
fn join_cookies(headers: &mut HeaderMap) {
    if headers.get_all(COOKIE).iter().nth(1).is_some() {
        let parts: Vec<&[u8]> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        let joined =
            HeaderValue::try_from(parts.join(&b"; "[..])).expect("joined header values are a header value");
        headers.insert(COOKIE, joined);
    }
}

pub fn accepts_encoding(headers: &HeaderMap, wanted: &str) -> bool {
    let lines = headers.get_all(http::header::ACCEPT_ENCODING).iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).any(|item| {
        let (coding, weight) = item.split_once(';').unwrap_or((item, ""));
        let weight = weight.trim().get(2..).and_then(|weight| weight.parse::<f32>().ok());
        coding.trim().eq_ignore_ascii_case(wanted) && weight.is_none_or(|weight| weight > 0.0)
    })
}

pub fn declared_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(http::header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

/// Several lines of a header, as one.
pub fn join<'a>(values: impl Iterator<Item = &'a HeaderValue>) -> HeaderValue {
    let values: Vec<&[u8]> = values.map(HeaderValue::as_bytes).filter(|value| !value.is_empty()).collect();
    HeaderValue::try_from(values.join(&b", "[..])).expect("joined header values are a header value")
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn removing_asks_about_each_name_once() {
        let names =
            ["keep", "drop"].iter().flat_map(|kind| (0..50).map(move |number| format!("{kind}-{number}")));
        let mut headers: HeaderMap =
            names.map(|name| (name.parse().unwrap(), HeaderValue::from(1))).collect();
        let asked = Cell::new(0);
        remove_where(&mut headers, |name| {
            asked.set(asked.get() + 1);
            name.as_str().starts_with("drop")
        });
        assert_eq!((headers.len(), asked.get()), (50, 100));
    }
}
