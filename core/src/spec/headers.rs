//! Rules that edit the headers of a request or a response.

use http::{HeaderMap, HeaderName, HeaderValue};

use super::{Condition, Template};

/// Applied in the order remove, set, add. No name is [reserved](is_reserved_header).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HeaderRules {
    pub remove: Vec<HeaderName>,
    pub set: Vec<(HeaderName, HeaderValue)>,
    pub add: Vec<(HeaderName, HeaderValue)>,
}

impl HeaderRules {
    pub fn apply(&self, headers: &mut HeaderMap) {
        for name in &self.remove {
            headers.remove(name);
        }
        for (name, value) in &self.set {
            headers.insert(name, value.clone());
        }
        for (name, value) in &self.add {
            headers.append(name, value.clone());
        }
    }
}

/// Which request headers pass, beside those named with letters, digits and `-`. None passes that a backend could
/// read as one of ours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HeaderNames {
    #[default]
    Plain,
    Underscores,
    Any,
}

impl HeaderNames {
    /// From nginx's `underscores_in_headers` and `ignore_invalid_headers`.
    pub fn new(allows_underscores: bool, ignores_invalid: bool) -> Self {
        match (allows_underscores, ignores_invalid) {
            (_, false) => Self::Any,
            (true, true) => Self::Underscores,
            (false, true) => Self::Plain,
        }
    }

    /// For a name that is not plain.
    pub(crate) fn admits(self, name: &HeaderName) -> bool {
        match self {
            Self::Plain => false,
            Self::Underscores => {
                name.as_str().bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
            }
            Self::Any => true,
        }
    }
}

/// One edit, whose value may have variables. The name is not [reserved](is_reserved_header).
#[derive(Clone, PartialEq, Eq)]
pub struct HeaderEdit {
    pub name: HeaderName,
    /// When it expands to nothing, a replacement removes the header and an addition does nothing.
    pub value: Template,
    /// Add to the header's values, instead of replacing them.
    pub append: bool,
    /// All must hold.
    pub conditions: Vec<Condition>,
}

impl HeaderEdit {
    pub fn set(name: HeaderName, value: impl Into<Template>) -> Self {
        Self { name, value: value.into(), append: false, conditions: Vec::new() }
    }

    pub fn reads_client_headers(&self) -> bool {
        self.value.reads_client_headers()
            || self.conditions.iter().any(|condition| condition.subject.reads_client_headers())
    }
}

/// The value may be a credential.
impl std::fmt::Debug for HeaderEdit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HeaderEdit")
            .field("name", &self.name)
            .field("append", &self.append)
            .finish_non_exhaustive()
    }
}

/// Framing and hop-by-hop headers. They describe one connection, so only the proxy may write them.
pub fn is_reserved_header(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "content-length"
            | "http2-settings"
            | "keep-alive"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
    )
}
