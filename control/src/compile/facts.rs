//! What an Ingress must know of the others before it can be translated: each host's dialect, and whether the
//! host has TLS.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use proxy::spec::{HostPattern, Name};

use super::ingress::host_pattern;
use crate::annotations::Canary;
use crate::objects::Ingress;
use crate::{Dialect, Options};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct HostFacts {
    pub dialect: Dialect,
    pub has_tls: bool,
}

/// All that a translation depends on, beside the Ingress and the objects that it looks up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Standing {
    /// Its class's. Its hosts may have another.
    pub dialect: Dialect,
    pub over_limit: bool,
    /// One for each rule.
    pub hosts: Box<[HostFacts]>,
}

pub(super) struct Facts<'a> {
    /// With the namespace of the oldest Ingress that names the host.
    hosts: HashMap<HostPattern, (HostFacts, &'a Name)>,
    has_wildcards: bool,
    default_dialect: Dialect,
}

impl<'a> Facts<'a> {
    /// `ingresses` are oldest first.
    pub fn new(ingresses: &[(&'a Arc<Ingress>, Dialect)], options: &Options) -> Self {
        let mut hosts = HashMap::with_capacity(ingresses.len());
        for &(ingress, dialect) in ingresses {
            if Canary::is_asked_by(&ingress.metadata.annotations) {
                continue;
            }
            let (spec, namespace) = (&ingress.spec, &ingress.metadata.namespace);
            let catch_all =
                (spec.rules.is_empty() && spec.default_backend.is_some()).then_some(HostPattern::Any);
            for host in spec.rules.iter().filter_map(|rule| pattern(rule.host.as_ref())).chain(catch_all) {
                let lists_host = || {
                    let covers = |listed| listed == host || Some(listed) == wildcard_over(&host);
                    let lists = |names: &[Name]| names.iter().filter_map(host_pattern).any(covers);
                    spec.tls.iter().any(|entry| entry.hosts.is_empty() || lists(&entry.hosts))
                };
                let (is_named, is_listed) = (host != HostPattern::Any, lists_host());
                let (facts, owner) =
                    hosts.entry(host).or_insert((HostFacts { dialect, has_tls: false }, namespace));
                if is_named && (!options.host_ownership || *owner == namespace) {
                    // In ingress-nginx, a host that the block leaves out gets the default certificate.
                    facts.has_tls |=
                        is_listed || (facts.dialect == Dialect::IngressNginx && !spec.tls.is_empty());
                }
            }
        }
        let has_wildcards = hosts.keys().any(|host| matches!(host, HostPattern::OneLabel(_)));
        Self { hosts, has_wildcards, default_dialect: options.default_dialect() }
    }

    pub fn standing(&self, ingress: &Ingress, dialect: Dialect, over_limit: bool) -> Standing {
        let hosts = ingress.spec.rules.iter().map(|rule| {
            let host = pattern(rule.host.as_ref());
            let facts_of = |host: Option<&HostPattern>| self.hosts.get(host?).map(|(facts, _)| *facts);
            let mut facts = facts_of(host.as_ref()).unwrap_or(HostFacts { dialect, has_tls: false });
            if self.has_wildcards && !facts.has_tls {
                facts.has_tls = facts_of(host.as_ref().and_then(wildcard_over).as_ref())
                    .is_some_and(|wildcard| wildcard.has_tls);
            }
            facts
        });
        Standing { dialect, over_limit, hosts: hosts.collect() }
    }

    /// The dialect of the names that no rule has.
    pub fn catch_all(&self) -> Dialect {
        self.hosts.get(&HostPattern::Any).map_or(self.default_dialect, |(facts, _)| facts.dialect)
    }
}

fn wildcard_over(host: &HostPattern) -> Option<HostPattern> {
    let HostPattern::Exact(name) = host else { return None };
    Some(HostPattern::OneLabel(name.split_once('.')?.1.into()))
}

fn pattern(host: Option<&Name>) -> Option<HostPattern> {
    host.filter(|host| !host.is_empty()).map_or(Some(HostPattern::Any), host_pattern)
}
