//! The headers that describe a response's body, for the filters that change it.

use http::HeaderMap;
use http::header::{CONTENT_TYPE, ETAG};
use postern_core::policy::header_value;
use postern_core::spec::Name;

/// `None` lists every type. gRPC has framing of its own, and is never listed.
pub fn has_type(headers: &HeaderMap, types: Option<&[Name]>) -> bool {
    let found = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    let found = found.unwrap_or_default().trim();
    !found.starts_with("application/grpc")
        && types.is_none_or(|types| types.iter().any(|listed| listed.eq_ignore_ascii_case(found)))
}

pub fn weaken_etag(headers: &mut HeaderMap) {
    if let Some(tag) = headers.get_mut(ETAG).filter(|tag| tag.as_bytes().starts_with(b"\"")) {
        *tag = header_value(&[b"W/", tag.as_bytes()].concat());
    }
}
