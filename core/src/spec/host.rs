//! Hosts: which names a set of routes answers to.

use std::fmt;
use std::sync::Arc;

use super::{BackendId, HostTls, Keyed, Name, Pattern, Policies, Route, SortedMap};

pub type Hosts = SortedMap<Arc<Host>>;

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
        self.routes.iter().flat_map(|route| route.backends()).chain(self.passthrough())
    }

    pub fn passthrough(&self) -> Option<&BackendId> {
        match self.tls.as_deref()? {
            HostTls::Passthrough(backend) => Some(backend),
            HostTls::Terminate(_) => None,
        }
    }

    /// For each route, the position of the same `Arc` in `other`. It reads no route, so it is quick on a large host.
    pub fn positions_in(&self, other: Option<&Self>) -> impl Iterator<Item = Option<usize>> + Clone + use<> {
        let (own, theirs) = (&self.routes[..], other.map_or(&[][..], |other| &other.routes));
        let is_same = |(own, theirs): &(&Arc<Route>, &Arc<Route>)| Arc::ptr_eq(own, theirs);
        let start = own.iter().zip(theirs).take_while(is_same).count();
        let end = own[start..].iter().rev().zip(theirs[start..].iter().rev()).take_while(is_same).count();
        let (own_end, their_end) = (own.len() - end, theirs.len() - end);
        let mut middle =
            foldhash::HashMap::from_iter(theirs[start..their_end].iter().map(Arc::as_ptr).zip(start..));
        let moved =
            Vec::from_iter(own[start..own_end].iter().map(|route| middle.remove(&Arc::as_ptr(route))));
        (0..start).map(Some).chain(moved).chain((their_end..theirs.len()).map(Some))
    }

    /// The routes that `other` does not share.
    pub fn routes_not_in(&self, other: Option<&Self>) -> impl Iterator<Item = &Arc<Route>> + use<'_> {
        self.routes
            .iter()
            .zip(self.positions_in(other))
            .filter_map(|(route, known)| known.is_none().then_some(route))
    }
}

impl Keyed for Arc<Host> {
    type Key = HostPattern;

    fn key(&self) -> &HostPattern {
        &self.pattern
    }
}

/// One host in two tables. At least one of them has it.
#[derive(Clone, Copy)]
pub struct HostChange<'a> {
    pub old: Option<&'a Arc<Host>>,
    pub new: Option<&'a Arc<Host>>,
}

impl<'a> HostChange<'a> {
    pub fn all(hosts: &'a Hosts, before: &'a Hosts) -> impl Iterator<Item = Self> {
        let changes = hosts.changes(before).filter(|(old, new)| old.map(Arc::as_ptr) != new.map(Arc::as_ptr));
        changes.map(|(old, new)| Self { old, new })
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
    Regex(Arc<RegexHost>),
    /// Every name that no other pattern takes.
    Any,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RegexHost {
    /// They are tried in this order.
    pub rank: Name,
    pub pattern: Pattern,
}

impl HostPattern {
    pub fn regex(rank: Name, pattern: Pattern) -> Self {
        Self::Regex(Arc::new(RegexHost { rank, pattern }))
    }

    /// It sorts after every exact name, and before every other pattern.
    pub fn first_broad() -> Self {
        Self::Suffix(Name::default())
    }

    pub fn exact_name(&self) -> Option<&Name> {
        if let Self::Exact(name) = self { Some(name) } else { None }
    }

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
            Self::Regex(regex) => write!(f, "~{}", regex.pattern.source()),
            Self::OneLabel(parent) => write!(f, "*.{parent}"),
            Self::Any => f.write_str("*"),
        }
    }
}

/// For before many are cloned. Each clone would wait for its own cache miss, and these reads overlap.
pub fn prefetch<T>(items: &[Arc<T>]) {
    std::hint::black_box(items.iter().map(Arc::strong_count).sum::<usize>());
}
