//! Host ownership: with the option on, a host belongs to the namespace of the oldest Ingress that names it,
//! or of an older Gateway API route that serves it on the same address.

use std::sync::Arc;

use foldhash::HashMap;
use proxy::spec::{Door, HostPattern, Name, ObjectRef, Socket};

use super::Report;
use super::ingress::Translated;
use crate::objects::Kind;
use crate::objects::gateway::GROUP;
use crate::{Code, Diagnostic, Field, NamespacedName, Options, Store};

/// Empty when the option is off.
#[derive(Default)]
pub(super) struct Owners<'a>(HashMap<&'a HostPattern, &'a Name>);

impl<'a> Owners<'a> {
    /// `ingresses` are oldest first.
    pub fn new(
        ingresses: &'a [Arc<Translated>],
        routed: &'a Routed,
        options: &Options,
        report: &mut Report,
    ) -> Self {
        let mut owners = Self::default();
        if !options.host_ownership {
            return owners;
        }
        for translated in ingresses {
            for (host, field) in named_hosts(translated) {
                let created = translated.ingress.metadata.created.unwrap_or(i64::MAX);
                let route = routed.get(host).filter(|(since, _)| *since < created);
                let owner = *owners
                    .0
                    .entry(host)
                    .or_insert(route.map_or(translated.namespace(), |(_, namespace)| namespace));
                if owner != translated.namespace() {
                    let cause =
                        format!("the host `{host}` belongs to the namespace `{owner}`, so this is refused");
                    let fix = "use another host, or move the Ingress to that namespace";
                    report.add(
                        translated.ingress.blame(field, Diagnostic::new(Code::HostNotOwned, cause, fix)),
                    );
                }
            }
        }
        for (host, (_, namespace)) in routed {
            owners.0.entry(host).or_insert(namespace);
        }
        owners
    }

    pub fn exist(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn of(&self, host: &HostPattern) -> Option<&'a Name> {
        self.0.get(host).copied()
    }

    /// Another namespace whose names an alias would take. Aliases with a star come before wildcard rules.
    pub fn other_owner_within(&self, alias: &HostPattern, ingress: &Translated) -> Option<&'a Name> {
        let is_taken = |host: &HostPattern| match (alias, host) {
            (HostPattern::Suffix(end), HostPattern::OneLabel(parent)) => {
                format!(".{parent}").ends_with(&format!(".{end}"))
            }
            (HostPattern::Leading(_), HostPattern::OneLabel(_)) => true,
            (HostPattern::Regex { rank, .. }, HostPattern::OneLabel(parent)) => {
                rank.strip_prefix("*.").is_some_and(|own| own < &**parent)
            }
            _ => alias == host,
        };
        self.0
            .iter()
            .filter(|(host, owner)| **owner != ingress.namespace() && is_taken(host))
            .map(|(_, owner)| *owner)
            .min()
    }

    pub fn admits(&self, host: &HostPattern, ingress: &Translated) -> bool {
        self.of(host).is_none_or(|owner| owner == ingress.namespace())
    }
}

/// The age and namespace of the oldest route for each host on the shared sockets, as an Ingress would write it.
pub(super) type Routed = HashMap<HostPattern, (i64, Name)>;

pub(super) fn routed(sockets: &[Socket], store: &Store, options: &Options) -> Routed {
    let mut routed = Routed::default();
    let shared =
        sockets.iter().filter(|socket| options.host_ownership && !matches!(socket.door, Door::Port(_)));
    for host in shared.flat_map(|socket| &socket.listeners).flat_map(|listener| &listener.hosts) {
        let pattern = match &host.pattern {
            HostPattern::Any => continue,
            HostPattern::Suffix(parent) => HostPattern::OneLabel(parent.clone()),
            exact => exact.clone(),
        };
        let claims = host.routes.iter().filter_map(|route| {
            let ObjectRef { kind, namespace, name } = &route.origin.object;
            let resource = store
                .resource(Kind::named(GROUP, kind)?, &NamespacedName::new(namespace.clone(), name.clone()))?;
            Some((resource.metadata.created.unwrap_or(i64::MAX), namespace.clone()))
        });
        let oldest = claims.chain(routed.remove(&pattern)).min();
        routed.extend(oldest.map(|claim| (pattern, claim)));
    }
    routed
}

fn named_hosts(translated: &Translated) -> impl Iterator<Item = (&HostPattern, Field)> {
    let rules = translated.rules.iter().map(|rule| (&rule.host, Field::Host { rule: rule.position }));
    let tls = translated.tls.iter();
    rules.chain(
        tls.flat_map(|entry| entry.hosts.iter().flatten().map(|host| (host, Field::Tls(entry.position)))),
    )
}
