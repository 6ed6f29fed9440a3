//! Which origins CORS allows.

use http::HeaderValue;
use http::header::ORIGIN;

use crate::request::Request;
use crate::spec::{AllowedOrigin, Cors};

/// The value for Access-Control-Allow-Origin, if the request's origin is allowed.
pub fn allowed_origin(cors: &Cors, request: &Request) -> Option<HeaderValue> {
    let Some(allowed) = &cors.origins else { return Some(HeaderValue::from_static("*")) };
    let origin = request.client_headers().get(ORIGIN)?;
    let lowered = origin.to_str().ok()?.to_ascii_lowercase();
    let covers = |allowed: &AllowedOrigin| match allowed {
        AllowedOrigin::Exact(exact) => exact.eq_ignore_ascii_case(&lowered),
        AllowedOrigin::OneLabel { before, after } => (lowered.strip_prefix(&before.to_ascii_lowercase()))
            .and_then(|rest| rest.strip_suffix(&after.to_ascii_lowercase()))
            .is_some_and(|label| {
                !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
            }),
    };
    allowed.iter().any(covers).then(|| origin.clone())
}
