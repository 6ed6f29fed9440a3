//! CORS: which origins are allowed, which requests are preflights, and the headers that say so.

use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
};
use http::{HeaderMap, HeaderValue, Method};

use super::header_value;
use crate::request::{Request, has_token};
use crate::spec::{AllowedOrigin, Cors, Preflight};

pub fn is_preflight(cors: &Cors, request: &Request) -> bool {
    request.method == Method::OPTIONS
        && match cors.preflight {
            Preflight::AnyOptions => allowed_origin(cors, request).is_some(),
            Preflight::Fetch { .. } => {
                [ORIGIN, ACCESS_CONTROL_REQUEST_METHOD].iter().all(|name| request.headers.contains_key(name))
            }
        }
}

pub fn add_headers(cors: &Cors, request: &Request, response: &mut HeaderMap) {
    // Or a cache would give one origin's answer to another.
    if cors.preflight != Preflight::AnyOptions && !has_token(response, &VARY, b"origin") {
        response.append(VARY, const { HeaderValue::from_static("Origin") });
    }
    let Some(origin) = allowed_origin(cors, request) else { return };
    response.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    for (name, value) in &cors.headers {
        response.insert(name, value.clone());
    }
    let Preflight::Fetch { echo_method, echo_headers } = cors.preflight else { return };
    for (echo, asked, allowed) in [
        (echo_method, ACCESS_CONTROL_REQUEST_METHOD, ACCESS_CONTROL_ALLOW_METHODS),
        (echo_headers, ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_ALLOW_HEADERS),
    ] {
        let asked = Vec::from_iter(request.client_headers().get_all(asked).iter().map(HeaderValue::as_bytes));
        if echo && !asked.is_empty() {
            response.insert(allowed, header_value(&asked.join(&b", "[..])));
        }
    }
}

/// The value for Access-Control-Allow-Origin, if the request's origin is allowed.
fn allowed_origin(cors: &Cors, request: &Request) -> Option<HeaderValue> {
    let Some(allowed) = &cors.origins else { return Some(HeaderValue::from_static("*")) };
    let origin = request.client_headers().get(ORIGIN)?;
    let lowered = origin.to_str().ok()?.to_ascii_lowercase();
    let between = |before: &str, after: &str| {
        lowered.strip_prefix(&before.to_ascii_lowercase())?.strip_suffix(&after.to_ascii_lowercase())
    };
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let covers = |allowed: &AllowedOrigin| match allowed {
        AllowedOrigin::Exact(exact) => exact.eq_ignore_ascii_case(&lowered),
        AllowedOrigin::OneLabel { before, after } => between(before, after).is_some_and(is_label),
        AllowedOrigin::Labels { before, after } => {
            between(before, after).is_some_and(|labels| labels.split('.').all(is_label))
        }
        AllowedOrigin::Any => true,
    };
    allowed.iter().any(covers).then(|| origin.clone())
}
