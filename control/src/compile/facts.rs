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
                    let lists =
                        |names: &[Name]| names.iter().any(|name| host_pattern(name).as_ref() == Some(&host));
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
        Self { hosts, default_dialect: options.default_dialect() }
    }

    pub fn standing(&self, ingress: &Ingress, dialect: Dialect, over_limit: bool) -> Standing {
        let hosts = ingress.spec.rules.iter().map(|rule| {
            let known = pattern(rule.host.as_ref()).and_then(|host| self.hosts.get(&host));
            known.map_or(HostFacts { dialect, has_tls: false }, |(facts, _)| *facts)
        });
        Standing { dialect, over_limit, hosts: hosts.collect() }
    }

    /// The dialect of the names that no rule has.
    pub fn catch_all(&self) -> Dialect {
        self.hosts.get(&HostPattern::Any).map_or(self.default_dialect, |(facts, _)| facts.dialect)
    }
}

fn pattern(host: Option<&Name>) -> Option<HostPattern> {
    host.filter(|host| !host.is_empty()).map_or(Some(HostPattern::Any), host_pattern)
}
