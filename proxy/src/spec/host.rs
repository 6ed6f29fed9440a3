//! Hosts: which names a set of routes answers to.

use std::fmt;
use std::sync::Arc;

use super::{Name, Route};

/// The routes of one host pattern. Once a host is chosen, no other host's routes are tried.
#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub pattern: HostPattern,
    /// In order of precedence: the first that matches wins.
    pub routes: Vec<Arc<Route>>,
}

/// Names are lower case, without a port or final dot. Variants are in order of precedence.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum HostPattern {
    Exact(Name),
    /// `*.example.com`, held as `example.com`. The star is exactly one label.
    OneLabel(Name),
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
            Self::OneLabel(parent) => write!(f, "*.{parent}"),
            Self::Any => f.write_str("*"),
        }
    }
}
