//! Makes the target that the backend gets. A rewrite never builds a dot segment out of request data.

use crate::request::{Request, RequestTarget, has_dot_segment};
use crate::spec::{PathMatch, Reason, Rewrite};

pub fn apply(rewrite: &Rewrite, matched: &PathMatch, request: &Request) -> Result<RequestTarget, Reason> {
    let Rewrite::ReplacePrefix(replacement) = rewrite;
    let (PathMatch::Prefix(prefix) | PathMatch::Exact(prefix)) = matched else {
        return Ok(request.target.clone());
    };
    let mut rest = Vec::new();
    request.push_path_as_sent(prefix.len()..request.path().len(), &mut rest);
    if has_dot_segment(&rest) {
        return Err(Reason::UnsafeRewrite);
    }
    let mut target = replacement.trim_end_matches('/').as_bytes().to_vec();
    // The slash that ended the prefix may have been sent as `%2F`.
    if let [b'%', _, _, after @ ..] | [b'/', after @ ..] = &rest[..] {
        target.push(b'/');
        target.extend_from_slice(after);
    } else if target.is_empty() {
        target.push(b'/');
    }
    target.extend_from_slice(request.target.query());
    Ok(RequestTarget::Raw(target.into()))
}
