//! The objects that are bound by a rule which is written elsewhere. Nothing is wrong with them, so these are notes.

use std::collections::BTreeSet;

use postern_core::spec::{AccessRule, Host, ObjectRef, Route, Satisfy, Spec, Verdict};

use super::Note;
use crate::annotations::NGINX;
use crate::objects::Kind;
use crate::{NamespacedName, Store};

pub(super) fn notes(spec: &Spec, store: &Store, has_global_rules: bool) -> Vec<Note> {
    let of_gateways = spec.gateway_listeners().flat_map(|listener| listener.hosts());
    // A `location` of the global snippet is a route of the ConfigMap's.
    let is_location = |route: &Route| route.origin.object.kind == Kind::ConfigMap.name();
    let restricted = objects(of_gateways.map(AsRef::as_ref), |host, route| {
        has_global_rules
            && !is_location(route)
            && (host.policies.is_some()
                || route.policies.access_rules().any(is_global)
                || host.routes.iter().any(|other| is_location(other)))
    });
    let of_ingresses = || spec.ingress().hosts().iter().map(AsRef::as_ref);
    let verified = objects(of_ingresses(), |_, route| {
        let ObjectRef { namespace, name, .. } = route.origin.object.clone();
        let ingress = || store.ingress(&NamespacedName::new(namespace, name));
        route.targets().iter().any(|it| it.transport.tls.as_ref().is_some_and(|tls| tls.is_verified()))
            && ingress()
                .is_some_and(|it| it.metadata.annotations.with_prefix(NGINX, "proxy-ssl-secret").is_none())
    });
    let blocked = objects(of_ingresses(), |_, route| {
        route.policies.access.satisfy == Satisfy::Any && route.policies.access_rules().any(overrides_satisfy)
    });
    let all = [
        ("global_access_rules", "the ConfigMap's access rules also apply to", restricted),
        (
            "host_wide_backend_tls",
            "another Ingress's `proxy-ssl-secret` on the same host verifies the backends of",
            verified,
        ),
        (
            "blocked_before_satisfy",
            "`block-cidrs` refuses clients before `satisfy: any` admits them on",
            blocked,
        ),
    ];
    let found = all.into_iter().filter(|(.., objects)| !objects.is_empty());
    found.map(|(code, rule, objects)| Note { code, text: format!("{rule} {}", objects.join(", ")) }).collect()
}

/// Whether this rule on a Gateway API route gets the note about the ConfigMap.
fn is_global(rule: AccessRule) -> bool {
    match rule {
        AccessRule::ZoneLimits(_)
        | AccessRule::Firewall(_)
        | AccessRule::Addresses(_)
        | AccessRule::ExternalAuth(_) => true,
        AccessRule::Closed(_)
        | AccessRule::Script(_)
        | AccessRule::ClientCertificate(_)
        | AccessRule::Limits(_)
        | AccessRule::KeyedLimits(_)
        | AccessRule::Jwt(_)
        | AccessRule::BasicAuth(_) => false,
    }
}

/// Whether `satisfy: any` combines the rule with others, and yet cannot lift some of its denials.
fn overrides_satisfy(rule: AccessRule) -> bool {
    match rule {
        AccessRule::Addresses(rules) => rules.iter().any(|it| it.verdict == Verdict::Block),
        AccessRule::Closed(_)
        | AccessRule::ClientCertificate(_)
        | AccessRule::Script(_)
        | AccessRule::Limits(_)
        | AccessRule::KeyedLimits(_)
        | AccessRule::Jwt(_)
        | AccessRule::ZoneLimits(_)
        | AccessRule::Firewall(_)
        | AccessRule::BasicAuth(_)
        | AccessRule::ExternalAuth(_) => false,
    }
}

fn objects<'a>(
    hosts: impl Iterator<Item = &'a Host>,
    is_bound: impl Fn(&Host, &Route) -> bool,
) -> Vec<String> {
    let routes = hosts.flat_map(|host| host.routes.iter().map(move |route| (host, route)));
    let bound = routes.filter(|(host, route)| is_bound(host, route)).map(|(_, route)| &route.origin.object);
    BTreeSet::from_iter(bound).into_iter().map(ToString::to_string).collect()
}
