//! A request's path and query, as bytes.

use bytes::Bytes;
use http::Uri;
use http::uri::PathAndQuery;

/// A path and query.
#[derive(Clone, Debug)]
pub enum RequestTarget {
    Parsed(PathAndQuery),
    /// Rewritten, or holding bytes that nginx accepts and `http::Uri` does not. No space or control character.
    Raw(Bytes),
}

impl RequestTarget {
    pub(super) fn of(uri: &Uri) -> Self {
        match uri.path_and_query() {
            // An absolute URL may leave its path out.
            Some(target) if uri.scheme().is_some() && !target.as_str().starts_with('/') => {
                Self::Raw(format!("/{}", target.as_str()).into())
            }
            Some(target) => Self::Parsed(target.clone()),
            None => Self::Raw(Bytes::new()),
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Parsed(target) => target.as_str().as_bytes(),
            Self::Raw(target) => target,
        }
    }

    pub fn path(&self) -> &[u8] {
        match self {
            Self::Parsed(target) => target.path().as_bytes(),
            Self::Raw(target) => &target[..memchr::memchr(b'?', target).unwrap_or(target.len())],
        }
    }

    /// With its `?`, or empty.
    pub fn query(&self) -> &[u8] {
        self.as_bytes().get(self.path().len()..).unwrap_or_default()
    }
}

/// Appends `bytes`, percent-encoding those that `needs_escape` picks.
pub fn push_escaped(bytes: &[u8], needs_escape: impl Fn(u8) -> bool, out: &mut Vec<u8>) {
    for &byte in bytes {
        if needs_escape(byte) {
            out.push(b'%');
            out.extend([byte >> 4, byte & 15].map(|digit| b"0123456789ABCDEF"[usize::from(digit)]));
        } else {
            out.push(byte);
        }
    }
}

/// Whether `http::Uri` may refuse a target with this byte, which nginx accepts.
pub fn is_unusual_in_target(byte: u8) -> bool {
    matches!(byte, b'"' | b'<' | b'>' | b'`' | 0x80..)
}

/// Whether the byte needs escaping inside one value of a query.
pub fn is_reserved_in_component(byte: u8) -> bool {
    !byte.is_ascii_alphanumeric() && !b"-._~".contains(&byte)
}
