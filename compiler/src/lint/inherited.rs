//! The objects that are bound by a rule which is written elsewhere. Nothing is wrong with them, so these are notes.

use std::collections::BTreeSet;

use postern_core::spec::{AccessRule, ObjectRef, Route, Satisfy, Spec, Verdict};

use super::Note;
use crate::annotations::NGINX;
use crate::{Compiler, NamespacedName, Store};

pub(super) fn notes(spec: &Spec, store: &Store, compiler: &Compiler) -> Vec<Note> {
    let restricted =
        Vec::from_iter(compiler.gateways().bound_by_config_map().iter().map(ToString::to_string));
    let verified = objects(spec, |route| {
        let ObjectRef { namespace, name, .. } = route.origin.object.clone();
        let ingress = || store.ingress(&NamespacedName::new(namespace, name));
        route.targets().iter().any(|it| it.transport.tls.as_ref().is_some_and(|tls| tls.is_verified()))
            && ingress()
                .is_some_and(|it| it.metadata.annotations.with_prefix(NGINX, "proxy-ssl-secret").is_none())
    });
    let blocked = objects(spec, |route| {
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

fn objects(spec: &Spec, is_bound: impl Fn(&Route) -> bool) -> Vec<String> {
    let routes = spec.ingress().hosts().iter().flat_map(|host| &host.routes);
    let bound = routes.filter(|route| is_bound(route)).map(|route| &route.origin.object);
    BTreeSet::from_iter(bound).into_iter().map(ToString::to_string).collect()
}
