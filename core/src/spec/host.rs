//! Hosts: which names a set of routes answers to.

use std::fmt;
use std::sync::Arc;

use super::{BackendId, HostTls, Name, Pattern, Policies, Route};

/// The routes of one host pattern.
#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub pattern: HostPattern,
    /// In order of precedence: the first that matches wins.
    pub routes: Vec<Arc<Route>>,
    /// Run before a path is chosen: `closed`, `client_auth` and `script`. The response policies apply to what those
    /// answer, and to requests that no route takes.
    pub policies: Option<Arc<Policies>>,
    pub tls: Option<Arc<HostTls>>,
    /// For people: why paths here match other than as they were written.
    pub note: Option<Name>,
}

/// This lets an `Arc` that is compared with itself skip the fields.
impl Eq for Host {}

impl Host {
    pub fn new(pattern: HostPattern, routes: Vec<Arc<Route>>) -> Self {
        Self { pattern, routes, policies: None, tls: None, note: None }
    }

    /// Every backend that a request or connection for this host may reach.
    pub fn backends(&self) -> impl Iterator<Item = &BackendId> {
        let targets =
            self.routes.iter().flat_map(|route| route.targets().iter().chain(route.policies.targets()));
        let passthrough = self.tls.as_deref().and_then(|tls| match tls {
            HostTls::Passthrough(backend) => Some(backend),
            HostTls::Terminate(_) => None,
        });
        targets.filter(|target| target.refusal().is_none()).map(|target| &target.backend).chain(passthrough)
    }
}

/// Names are lower case, without a port or final dot. Variants are in order of precedence.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum HostPattern {
    Exact(Name),
    /// Any number of labels before this name. The longest name wins.
    Suffix(Name),
    /// Any number of labels after this name. The longest name wins.
    Leading(Name),
    /// `*.example.com`, held as `example.com`. The star is exactly one label.
    OneLabel(Name),
    /// Tried in order of `rank`.
    Regex {
        rank: Name,
        pattern: Pattern,
    },
    /// Every name that no other pattern takes.
    Any,
}

impl HostPattern {
    /// As it prints, sharing the name where it can.
    pub fn label(&self) -> Name {
        if let Self::Exact(name) = self { name.clone() } else { self.to_string().into() }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(name) => f.write_str(name),
            Self::Suffix(parent) => write!(f, "**.{parent}"),
            Self::Leading(start) => write!(f, "{start}.**"),
            Self::Regex { pattern, .. } => write!(f, "~{}", pattern.source()),
            Self::OneLabel(parent) => write!(f, "*.{parent}"),
            Self::Any => f.write_str("*"),
        }
    }
}
