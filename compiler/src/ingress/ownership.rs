//! Host ownership. A host belongs to the namespace that named it first: in an Ingress, or in a route or listener
//! at the Ingress address. No other namespace has a say in it, unless the owner or the operator shares it.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use postern_core::spec::{HostPattern, Name, ObjectRef};

use super::aliases::twin_of;
use super::translate::{host_pattern, rule_host};
use crate::annotations::{Canary, Hosts, POSTERN};
use crate::context::Report;
use crate::objects::Ingress;
use crate::{Code, Diagnostic, Dialect, Field, Options};

/// What a namespace may do on a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rights {
    /// It owns the host, the host is shared with it, or nobody has claimed the host.
    Full,
    /// The ingress-nginx dialect merges its paths into the owner's.
    Paths,
    None,
}

pub(crate) struct Owners<'a> {
    hosts: HashMap<HostPattern, Owner<'a>>,
    options: &'a Options,
}

/// Who named each host first among routes and listeners, by the host as an Ingress would write it.
pub(crate) type RouteClaims = HashMap<HostPattern, RouteClaim>;

#[derive(Clone, PartialEq)]
pub(crate) struct RouteClaim {
    pub namespace: Name,
    pub created: i64,
    pub gateway: ObjectRef,
}

struct Owner<'a> {
    namespace: &'a Name,
    created: i64,
    merges_paths: bool,
    /// Namespaces, or `*`.
    shares_with: Vec<&'a str>,
}

/// What has no time is not yet created.
pub(crate) fn created(ingress: &Ingress) -> i64 {
    ingress.metadata.created.unwrap_or(i64::MAX)
}

/// Sorts the oldest first. Ties go by namespace and name, except that ingress-nginx puts the greater
/// `namespace/name` first.
pub(crate) fn seniority(ingress: &Ingress, dialect: Dialect) -> impl Ord + use<> {
    let reversed = (dialect == Dialect::IngressNginx).then(|| Reverse(ingress.key().to_string()));
    (created(ingress), reversed, ingress.key())
}

/// How to let `namespace` use a host.
pub(crate) fn how_to_share(namespace: &str) -> String {
    format!(
        "have the owner add `{POSTERN}share-hosts-with: {namespace}`, or the operator pass `--share-host HOST={namespace}`"
    )
}

impl<'a> Owners<'a> {
    /// `ingresses` are oldest first.
    pub fn new(
        ingresses: &[(&'a Arc<Ingress>, Dialect)],
        routed: &'a RouteClaims,
        options: &'a Options,
        report: &mut Report,
    ) -> Self {
        let mut owners = Self { hosts: HashMap::with_capacity(ingresses.len()), options };
        let mut contested = Vec::new();
        for &(ingress, dialect) in
            ingresses.iter().filter(|it| !Canary::is_asked_by(&it.0.metadata.annotations))
        {
            let (namespace, annotations) = (&ingress.metadata.namespace, &ingress.metadata.annotations);
            let shares_with = Hosts::shared_with(annotations);
            let mut claim = |host: &HostPattern, merges_paths: bool| {
                let owner = owners.hosts.entry(host.clone()).or_insert_with(|| {
                    match routed.get(host).filter(|route| route.created < created(ingress)) {
                        Some(route) => Owner::new(&route.namespace, route.created, false),
                        None => Owner::new(namespace, created(ingress), merges_paths),
                    }
                });
                let is_own = owner.namespace == namespace;
                owner.shares_with.extend(shares_with.iter().filter(|_| is_own));
                is_own
            };
            let (is_nginx, has_twin) = (dialect == Dialect::IngressNginx, Hosts::has_www_twin(annotations));
            let mut aliases = Hosts::exact_aliases(annotations);
            for (rule, written) in (0..).zip(&ingress.spec.rules) {
                let Some(host) = rule_host(written) else { continue };
                if claim(&host, is_nginx && !options.host_ownership) {
                    for name in aliases.drain(..).chain(has_twin.then(|| twin_of(&host)).flatten()) {
                        claim(&name, false);
                    }
                } else {
                    contested.push((ingress, host, Field::Host { rule }));
                }
            }
            // ingress-nginx does nothing with a name that only `tls` has. A wildcard there describes a certificate,
            // of which many namespaces may have a copy.
            for (entry, tls) in (0..).zip(&ingress.spec.tls).filter(|_| !is_nginx) {
                let names = tls.hosts.iter().filter_map(host_pattern);
                for host in names.filter(|host| matches!(host, HostPattern::Exact(_))) {
                    let is_in_rule =
                        || ingress.spec.rules.iter().any(|rule| rule_host(rule).as_ref() == Some(&host));
                    if !claim(&host, false) && !is_in_rule() {
                        contested.push((ingress, host, Field::Tls(entry)));
                    }
                }
            }
        }
        for (host, route) in routed.iter().filter(|_| !ingresses.is_empty()) {
            owners.hosts.entry(host.clone()).or_insert(Owner::new(&route.namespace, route.created, false));
        }
        for (ingress, host, field) in contested {
            let namespace = &ingress.metadata.namespace;
            if owners.rights(&host, namespace) == Rights::None {
                let cause = format!("{}, so this is refused", owners.describe(&host));
                let fix = format!("use another host, or {}", how_to_share(namespace));
                report.add(ingress.blame(field, Diagnostic::new(Code::HostNotOwned, cause, fix)));
            }
        }
        owners
    }

    /// In no particular order.
    pub fn hosts(&self) -> impl Iterator<Item = &HostPattern> {
        self.hosts.keys()
    }

    pub fn is_claimed(&self, host: &HostPattern) -> bool {
        self.hosts.contains_key(host)
    }

    pub fn rights(&self, host: &HostPattern, namespace: &str) -> Rights {
        match self.hosts.get(host).filter(|owner| **owner.namespace != *namespace) {
            None => Rights::Full,
            Some(owner) if owner.shares_with.iter().any(|other| ["*", namespace].contains(other)) => {
                Rights::Full
            }
            Some(_) if self.options.shared_hosts.iter().any(|it| it.covers(host, namespace)) => Rights::Full,
            Some(owner) if owner.merges_paths => Rights::Paths,
            Some(_) => Rights::None,
        }
    }

    pub fn admits(&self, host: &HostPattern, namespace: &str) -> bool {
        self.rights(host, namespace) == Rights::Full
    }

    /// Whether something broader than `host`, such as a wildcard's certificate, may apply to it. What was there
    /// before the host's owner may.
    pub fn admits_broader(&self, host: &HostPattern, namespace: &str, created: i64) -> bool {
        self.hosts.get(host).is_none_or(|owner| created <= owner.created) || self.admits(host, namespace)
    }

    /// The same for all that the owner of `wildcard` has on it.
    pub fn admits_wildcard(&self, host: &HostPattern, wildcard: &HostPattern) -> bool {
        self.hosts.get(wildcard).is_none_or(|owner| self.admits_broader(host, owner.namespace, owner.created))
    }

    /// Such as "`a.test` belongs to the namespace `shop`".
    pub fn describe(&self, host: &HostPattern) -> String {
        let owner = self.hosts.get(host).map_or("", |owner| owner.namespace);
        match host {
            HostPattern::Any => format!("rules without a host belong to the namespace `{owner}`"),
            _ => format!("`{host}` belongs to the namespace `{owner}`"),
        }
    }

    /// Another namespace's host that an alias would take. Aliases with a star come before wildcard rules.
    pub fn taken_by<'b>(&'b self, alias: &'b HostPattern, ingress: &Ingress) -> Option<&'b HostPattern> {
        let namespace = &ingress.metadata.namespace;
        if let HostPattern::Exact(_) = alias {
            return (!self.admits(alias, namespace)).then_some(alias);
        }
        let is_taken = |host: &HostPattern| match (alias, host) {
            (HostPattern::Suffix(end), HostPattern::OneLabel(parent)) => {
                format!(".{parent}").ends_with(&format!(".{end}"))
            }
            // It takes one name of the wildcard's, as an exact host may.
            (HostPattern::Leading(_), HostPattern::OneLabel(_)) => self.options.host_ownership,
            (HostPattern::Regex(regex), HostPattern::OneLabel(parent)) => {
                regex.rank.strip_prefix("*.").is_some_and(|own| own < &**parent)
            }
            _ => false,
        };
        let older =
            self.hosts.iter().filter(|(host, owner)| is_taken(host) && owner.created <= created(ingress));
        older.map(|(host, _)| host).filter(|host| !self.admits(host, namespace)).min()
    }
}

impl<'a> Owner<'a> {
    fn new(namespace: &'a Name, created: i64, merges_paths: bool) -> Self {
        Self { namespace, created, merges_paths, shares_with: Vec::new() }
    }
}
