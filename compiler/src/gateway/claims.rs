//! Who named each host first, among the routes and listeners at the Ingress address.

use std::sync::Arc;

use postern_core::spec::HostPattern;

use super::ListenerId;
use super::parents::Parents;
use super::routes::Translated;
use crate::ingress::ownership::{RouteClaim, RouteClaims};
use crate::objects::gateway::Resource;

/// `routes` are the most senior first.
pub(super) fn collect(routes: &[Arc<Translated>], parents: &Parents) -> RouteClaims {
    let mut claims = RouteClaims::default();
    let mut claim = |host: HostPattern, author: &Resource, listener: ListenerId| {
        let created = author.metadata.created.unwrap_or(i64::MAX);
        if parents.is_at_ingress_address(listener) && claims.get(&host).is_none_or(|it| created < it.created)
        {
            let gateway = parents.gateway_of(&parents.all[listener.0]).resource.reference();
            claims
                .insert(host, RouteClaim { namespace: author.metadata.namespace.clone(), created, gateway });
        }
    };
    for route in routes {
        for (listener, host, _) in route.hosts().filter(|(id, ..)| parents.listener(*id).is_served()) {
            match host {
                HostPattern::Any => {}
                HostPattern::Suffix(parent) => {
                    claim(HostPattern::OneLabel(parent.clone()), route.resource(), listener)
                }
                exact => claim(exact.clone(), route.resource(), listener),
            }
        }
    }
    // A listener that takes other namespaces' routes leaves its name to them.
    for (id, parent, listener) in parents.listeners() {
        let is_private = listener.namespaces.from.as_deref().is_none_or(|from| from == "Same");
        if is_private && matches!(listener.hostname, HostPattern::Exact(_)) {
            claim(listener.hostname.clone(), &parent.resource, id);
        }
    }
    claims
}
