//! The Ingress host that covers a name which a Gateway listener may also have.

use std::collections::BTreeMap;
use std::sync::Arc;

use postern_core::routing::HostMap;
use postern_core::spec::{Host, HostPattern, Hosts};

/// For names that belong to a route: the Ingress host that covers each, if younger tenants are left out.
pub(crate) type OlderHosts = BTreeMap<HostPattern, Option<Arc<Host>>>;

/// Finds the Ingress host of a name, without an index over the exact ones.
pub(crate) struct IngressHosts<'a> {
    all: &'a Hosts,
    broad: HostMap<&'a Arc<Host>>,
}

impl<'a> IngressHosts<'a> {
    pub fn new(all: &'a Hosts) -> Self {
        Self {
            all,
            broad: all.iter_from(&HostPattern::first_broad()).map(|host| (&host.pattern, host)).collect(),
        }
    }

    pub fn get(&self, pattern: &HostPattern) -> Option<&'a Arc<Host>> {
        self.all.get(pattern)
    }

    /// All but the exact ones, in no particular order.
    pub fn broad(&self) -> impl Iterator<Item = &'a Arc<Host>> {
        self.broad.values().copied()
    }

    /// The first of those, in order of precedence, that covers `name` and is `wanted`.
    pub fn broad_for(&self, name: &str, wanted: impl Fn(&Host) -> bool) -> Option<&'a Arc<Host>> {
        self.broad.find_where(name, |host| wanted(host)).ok().flatten().copied()
    }

    /// The one that a rule for `names` competes with. The router itself puts named hosts before wildcard rules.
    pub fn competitor(&self, names: &HostPattern) -> Option<&'a Arc<Host>> {
        match names {
            HostPattern::Exact(name) => self.get(names).or_else(|| self.broad_for(name, |_| true)),
            _ => self.get(&HostPattern::Any),
        }
    }
}
