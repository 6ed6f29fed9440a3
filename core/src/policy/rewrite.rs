//! Makes the target that the backend gets. A rewrite never builds a dot segment out of request data.

use super::Variables;
use crate::request::{Request, has_dot_segment, push_escaped};
use crate::spec::{
    AfterRewrite, Encoding, PathMatch, PathRewrite, Piece, Reason, Rewrite, Template, Variable,
};

/// The new path and query, or nothing if they stay as they are.
pub fn replace(rewrite: &Rewrite, matched: &PathMatch, request: &Request) -> Result<Option<Vec<u8>>, Reason> {
    let replacement = match rewrite {
        Rewrite::ReplacePrefix(replacement) => replacement,
        Rewrite::ReplacePath(path) => {
            return Ok(Some([path.as_bytes(), request.current_target().query()].concat()));
        }
    };
    let (PathMatch::Prefix(prefix) | PathMatch::Exact(prefix)) = matched else { return Ok(None) };
    // A script has already replaced the path that matched.
    if matched.matches(request.path()) != Ok(true) {
        return Ok(None);
    }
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
    target.extend_from_slice(request.current_target().query());
    Ok(Some(target))
}

/// The new path and query, or the location of a redirect.
pub fn expand(rule: &PathRewrite, variables: &Variables<'_>) -> Result<Vec<u8>, Reason> {
    // nginx escapes captures only when the path that they came from may have been decoded.
    let was_escaped = variables.request.target.path().iter().any(|byte| matches!(byte, b'%' | b'+'));
    let when_escaped = |set: fn(u8) -> bool| if was_escaped { set } else { is_never_in_target };
    let path_sets = match (rule.then, rule.encoding) {
        (AfterRewrite::Redirect(_), _) => {
            Sets { capture: when_escaped(is_unsafe_in_location), other: is_never_in_target }
        }
        (_, Encoding::Minimal) => Sets { capture: is_unsafe_in_path, other: is_unsafe_in_path },
        (_, Encoding::AsSent) => {
            Sets { capture: is_unsafe_in_path, other: |byte| byte != b'%' && is_unsafe_in_path(byte) }
        }
    };
    let mut out = Vec::new();
    push(&rule.path, rule.encoding, path_sets, variables, &mut out)?;
    if !matches!(rule.then, AfterRewrite::Redirect(_)) {
        match out.first() {
            None => return Err(Reason::RewriteFailed),
            Some(b'/') => {}
            Some(_) => out.insert(0, b'/'),
        }
        if has_dot_segment(&out) {
            return Err(Reason::UnsafeRewrite);
        }
    }

    let mut query = Vec::new();
    if let Some(template) = &rule.query {
        let sets = Sets { capture: when_escaped(is_unsafe_in_query), other: is_never_in_target };
        push(template, Encoding::Minimal, sets, variables, &mut query)?;
    }
    let kept =
        variables.request.current_target().query().get(1..).filter(|_| rule.keep_query).unwrap_or_default();
    let parts = [&query[..], kept].into_iter().filter(|part| !part.is_empty());
    for (separator, part) in b"?&".iter().zip(parts) {
        out.push(*separator);
        out.extend_from_slice(part);
    }
    Ok(out)
}

/// Which bytes to escape, in decoded captures and in everything else.
struct Sets {
    capture: fn(u8) -> bool,
    other: fn(u8) -> bool,
}

fn push(
    template: &Template,
    encoding: Encoding,
    sets: Sets,
    variables: &Variables<'_>,
    out: &mut Vec<u8>,
) -> Result<(), Reason> {
    for piece in template.pieces() {
        match piece {
            Piece::Text(text) => push_escaped(text.as_bytes(), sets.other, out),
            Piece::Variable(Variable::Capture(number)) => {
                let Some(capture) = variables.capture(*number) else { continue };
                match capture.as_sent.filter(|_| encoding == Encoding::AsSent) {
                    Some(as_sent) => out.extend_from_slice(&as_sent),
                    None => push_escaped(&capture.decoded, sets.capture, out),
                }
            }
            Piece::Variable(variable) => {
                push_escaped(&variables.expand(&variable.clone().into())?, sets.other, out)
            }
        }
        if out.len() > usize::from(u16::MAX) {
            return Err(Reason::RewriteFailed);
        }
    }
    Ok(())
}

pub fn is_never_in_target(byte: u8) -> bool {
    byte == b' ' || byte.is_ascii_control()
}

fn is_unsafe_in_location(byte: u8) -> bool {
    is_never_in_target(byte) || matches!(byte, b'"' | b'#' | b'%' | b'?' | 0x80..)
}

fn is_unsafe_in_path(byte: u8) -> bool {
    is_unsafe_in_location(byte) || b"<>\\^`{|}".contains(&byte)
}

fn is_unsafe_in_query(byte: u8) -> bool {
    is_unsafe_in_path(byte) || b"&+;".contains(&byte)
}
