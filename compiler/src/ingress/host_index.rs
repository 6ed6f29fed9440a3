//! What an Ingress must know of the others before it can be translated: each host's dialect, whether the host has
//! TLS, and what the Ingress may do there.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use postern_core::spec::{HostPattern, Name};

use super::ownership::{Owners, Rights};
use super::quota::Limit;
use super::translate::{host_pattern, rule_host};
use crate::annotations::Canary;
use crate::objects::Ingress;
use crate::{Dialect, Options};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HostInfo {
    pub dialect: Dialect,
    pub has_tls: bool,
}

/// All that a translation depends on, beside the Ingress and the objects that it looks up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Standing {
    /// Its class's. Its hosts may have another.
    pub dialect: Dialect,
    pub over_limit: Option<Limit>,
    /// One for each rule.
    pub hosts: Box<[(HostInfo, Rights)]>,
}

pub(crate) struct HostIndex<'a> {
    hosts: HashMap<HostPattern, HostInfo>,
    owners: &'a Owners<'a>,
    has_wildcards: bool,
    default_dialect: Dialect,
}

impl<'a> HostIndex<'a> {
    /// `ingresses` are oldest first.
    pub fn new(ingresses: &[(&Arc<Ingress>, Dialect)], owners: &'a Owners, options: &Options) -> Self {
        let mut hosts = HashMap::with_capacity(ingresses.len());
        for &(ingress, dialect) in ingresses {
            if Canary::is_asked_by(&ingress.metadata.annotations) {
                continue;
            }
            let spec = &ingress.spec;
            let named = spec.rules.iter().filter_map(rule_host);
            let named = named.filter(|host| owners.admits(host, &ingress.metadata.namespace));
            let catch_all =
                (spec.rules.is_empty() && spec.default_backend.is_some()).then_some(HostPattern::Any);
            for host in named.chain(catch_all) {
                let host_info = hosts.entry(host.clone()).or_insert(HostInfo { dialect, has_tls: false });
                host_info.has_tls |= asks_for_tls(ingress, &host, host_info.dialect);
            }
        }
        let has_wildcards = hosts.keys().any(|host| matches!(host, HostPattern::OneLabel(_)));
        Self { hosts, owners, has_wildcards, default_dialect: options.default_dialect() }
    }

    pub fn standing(&self, ingress: &Ingress, dialect: Dialect, over_limit: Option<Limit>) -> Standing {
        let usual = HostInfo { dialect, has_tls: false };
        let hosts = ingress.spec.rules.iter().map(|rule| {
            let Some(host) = rule_host(rule) else { return (usual, Rights::Full) };
            let mut host_info = self.hosts.get(&host).copied().unwrap_or(usual);
            let rights = self.owners.rights(&host, &ingress.metadata.namespace);
            // Its certificate is not served, but its own paths must not fall back to plain HTTP.
            host_info.has_tls |= rights == Rights::Paths && asks_for_tls(ingress, &host, host_info.dialect);
            if self.has_wildcards && !host_info.has_tls {
                host_info.has_tls = wildcard_over(&host).is_some_and(|wildcard| {
                    self.hosts.get(&wildcard).is_some_and(|it| it.has_tls)
                        && self.owners.admits_wildcard(&host, &wildcard)
                });
            }
            (host_info, rights)
        });
        Standing { dialect, over_limit, hosts: hosts.collect() }
    }

    /// The dialect of the names that no rule has.
    pub fn catch_all(&self) -> Dialect {
        self.hosts.get(&HostPattern::Any).map_or(self.default_dialect, |host_info| host_info.dialect)
    }
}

pub(crate) fn wildcard_over(host: &HostPattern) -> Option<HostPattern> {
    let HostPattern::Exact(name) = host else { return None };
    Some(HostPattern::OneLabel(name.split_once('.')?.1.into()))
}

fn asks_for_tls(ingress: &Ingress, host: &HostPattern, dialect: Dialect) -> bool {
    let covers = |listed| listed == *host || Some(listed) == wildcard_over(host);
    let lists = |names: &[Name]| names.is_empty() || names.iter().filter_map(host_pattern).any(covers);
    // In ingress-nginx, a host that the block leaves out gets the default certificate.
    *host != HostPattern::Any
        && ingress.spec.tls.iter().any(|entry| dialect == Dialect::IngressNginx || lists(&entry.hosts))
}
