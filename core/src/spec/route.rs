//! A route: what it matches, what it does, and where it was written.

use std::fmt;
use std::sync::Arc;

use super::{
    BackendId, Name, Pattern, Policies, Predicates, Reason, StepLimit, TargetFilters, WeightedBackend,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub origin: Origin,
    pub path: PathMatch,
    pub predicates: Option<Box<Predicates>>,
    /// Shared by the routes of one object.
    pub policies: Arc<Policies>,
    pub action: Action,
}

/// This lets an `Arc` that is compared with itself skip the fields.
impl Eq for Route {}

impl Route {
    pub fn targets(&self) -> &[WeightedBackend] {
        if let Action::Forward(targets) = &self.action { targets } else { &[] }
    }

    /// Every backend that its requests may reach, its policies' included.
    pub fn backends(&self) -> impl Iterator<Item = &BackendId> {
        let targets = self.targets().iter().chain(self.policies.targets());
        targets.filter(|target| target.refusal().is_none()).map(|target| &target.backend)
    }

    pub fn filters_of(&self, target: usize) -> Option<&TargetFilters> {
        self.targets().get(target)?.filters.as_deref()
    }
}

/// What happens to a request that the policies let through.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// To one of these, by weight. Never empty, and the first is no canary.
    Forward(Vec<WeightedBackend>),
    /// A response of our own, with the reason's status.
    Respond(Reason),
}

/// A test on the normalised path.
#[derive(Clone, Debug, PartialEq)]
pub enum PathMatch {
    Exact(Literal),
    /// By path element. Held without a final slash, so the root is empty and matches every path.
    Prefix(Literal),
    /// By bytes, whatever follows.
    StartsWith(Literal),
    Pattern(Pattern),
}

/// Decoded path bytes, which need not be UTF-8.
pub type Literal = Box<[u8]>;

impl PathMatch {
    pub fn matches(&self, path: &[u8]) -> Result<bool, StepLimit> {
        Ok(match self {
            Self::Exact(exact) => path == &**exact,
            Self::Prefix(prefix) => Self::is_under(path, prefix),
            Self::StartsWith(start) => path.starts_with(start),
            Self::Pattern(pattern) => pattern.is_match(path)?,
        })
    }

    /// By path element. `prefix` has no final slash.
    pub fn is_under(path: &[u8], prefix: &[u8]) -> bool {
        matches!(path.strip_prefix(prefix), Some([] | [b'/', ..]))
    }

    /// Bytes that every matching path starts with, ignoring case.
    pub fn required_start(&self) -> &[u8] {
        match self {
            Self::Exact(literal) | Self::Prefix(literal) | Self::StartsWith(literal) => literal,
            Self::Pattern(pattern) => pattern.required_start(),
        }
    }
}

/// Where a route was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub object: ObjectRef,
    pub rule: Rule,
    /// The path as its author wrote it. Empty for a default backend.
    pub declared_path: Name,
    /// Known when the object came from a file.
    pub place: Option<SourceLocation>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectRef {
    pub kind: &'static str,
    /// Empty for a cluster-scoped object.
    pub namespace: Name,
    pub name: Name,
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

/// The part of an object that a route came from. It prints as a field path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Rule {
    Path {
        rule: u32,
        path: u32,
    },
    /// Of a Gateway API route. A rule need not list any match.
    Match {
        rule: u32,
        position: Option<u32>,
    },
    DefaultBackend,
    /// A route that the dialect adds for a host, such as a catch-all.
    Implied,
    /// A route that an annotation adds. It holds the annotation's full key.
    Annotation(&'static str),
}

impl Rule {
    /// Whether its route is there for the paths that nobody declared.
    pub fn is_fallback(self) -> bool {
        matches!(self, Self::DefaultBackend | Self::Implied)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path { rule, path } => write!(f, "spec.rules[{rule}].http.paths[{path}]"),
            Self::Match { rule, position: None } => write!(f, "spec.rules[{rule}]"),
            Self::Match { rule, position: Some(position) } => {
                write!(f, "spec.rules[{rule}].matches[{position}]")
            }
            Self::DefaultBackend => f.write_str("spec.defaultBackend"),
            Self::Implied => f.write_str("spec.rules"),
            Self::Annotation(key) => write!(f, "metadata.annotations[{key}]"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceLocation {
    pub file: Name,
    /// From 1.
    pub line: u32,
}

impl fmt::Display for SourceLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}
