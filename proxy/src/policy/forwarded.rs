//! Tells the backend about the client.

use http::HeaderValue;

use crate::request::names::{
    X_FORWARDED_FOR, X_FORWARDED_HOST, X_FORWARDED_PORT, X_FORWARDED_PROTO, X_REAL_IP, X_REQUEST_ID,
    claims_identity,
};
use crate::request::{Edge, Peer, Request, remove_where};
use crate::spec::Policies;

/// The header values that never change, made once.
pub struct Forwarder {
    http_port: HeaderValue,
    https_port: HeaderValue,
}

impl Forwarder {
    pub fn new(edge: &Edge) -> Self {
        Self { http_port: edge.http_port.into(), https_port: edge.https_port.into() }
    }

    /// Turns the request's headers into the ones that the backend gets.
    pub fn prepare(&self, policies: &Policies, request: &mut Request, peer: &Peer) {
        let Request { headers, client, host, .. } = request;
        let chain = if client.behind_proxy {
            let lines = headers.get_all(X_FORWARDED_FOR).iter().chain([&peer.text]);
            let lines: Vec<&[u8]> =
                lines.map(HeaderValue::as_bytes).filter(|line| !line.is_empty()).collect();
            HeaderValue::try_from(lines.join(&b", "[..])).expect("joined header values are a header value")
        } else {
            remove_where(headers, claims_identity);
            peer.text.clone()
        };
        let (scheme, port) = match client.secure {
            true => (const { HeaderValue::from_static("https") }, &self.https_port),
            false => (const { HeaderValue::from_static("http") }, &self.http_port),
        };
        headers.insert(X_FORWARDED_FOR, chain);
        headers.insert(X_FORWARDED_PROTO, scheme);
        headers.insert(X_REAL_IP, client.text.clone());
        // Any of these that is still here came from a trusted proxy.
        headers.entry(X_FORWARDED_HOST).or_insert_with(|| host.as_sent().clone());
        headers.entry(X_FORWARDED_PORT).or_insert_with(|| port.clone());
        headers.entry(X_REQUEST_ID).or_insert_with(new_request_id);
        if let Some(rules) = &policies.request_headers {
            rules.apply(headers);
        }
    }
}

/// 32 random hexadecimal digits. It identifies a request in logs and is no secret.
fn new_request_id() -> HeaderValue {
    let bits = fastrand::u128(..);
    let digits: [u8; 32] =
        std::array::from_fn(|place| b"0123456789abcdef"[(bits >> (place * 4)) as usize & 15]);
    HeaderValue::from_bytes(&digits).expect("hexadecimal digits are a header value")
}
