//! The Ingress host that covers a name which a Gateway listener may also have.

use std::collections::BTreeMap;
use std::sync::Arc;

use postern_core::routing::HostMap;
use postern_core::spec::{Host, HostPattern};

/// For names that belong to a route: the Ingress host that covers each, if younger tenants are left out.
pub(crate) type OlderHosts = BTreeMap<HostPattern, Option<Arc<Host>>>;

/// Finds the Ingress host of a name, without an index over the exact ones.
pub(crate) struct IngressHosts<'a> {
    all: &'a [Arc<Host>],
    broad: HostMap<&'a Arc<Host>>,
}

impl<'a> IngressHosts<'a> {
    /// `all` are sorted.
    pub fn new(all: &'a [Arc<Host>]) -> Self {
        let broad = &all[all.partition_point(|host| matches!(host.pattern, HostPattern::Exact(_)))..];
        Self { all, broad: broad.iter().map(|host| (&host.pattern, host)).collect() }
    }

    pub fn get(&self, pattern: &HostPattern) -> Option<&'a Arc<Host>> {
        Some(&self.all[self.all.binary_search_by(|host| host.pattern.cmp(pattern)).ok()?])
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
