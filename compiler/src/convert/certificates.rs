//! The Secret for each hostname. Files often lack their Secrets, so what an Ingress names counts too.

use std::collections::BTreeMap;

use postern_core::spec::{Host, HostPattern, Name, ObjectRef};

use super::hosts::{contains, hostname};
use super::{Finding, Kind, Source, Translation};
use crate::NamespacedName;
use crate::ingress::host_pattern;

/// Without a hostname, the default certificate.
pub type Certificates = BTreeMap<Option<Name>, NamespacedName>;

pub fn declared(source: &Source) -> Certificates {
    let key = |secret: &ObjectRef| NamespacedName::new(secret.namespace.clone(), secret.name.clone());
    let served = source.spec.ingress().certificates();
    let served = served.filter_map(|(pattern, served)| Some((hostname(pattern?).ok()?, key(&served.secret))));
    let mut all = Certificates::from_iter(
        served.chain(source.options.default_certificate.clone().map(|it| (None, it))),
    );
    let mut ingresses = Vec::from_iter(source.ingresses.values());
    ingresses.sort_by_key(|ingress| ingress.metadata.created.unwrap_or(i64::MAX));
    for ingress in ingresses {
        for entry in &ingress.spec.tls {
            let secret = entry.secret_name.as_ref().map(|name| ingress.key().sibling(name));
            let Some(secret) = secret.filter(NamespacedName::is_valid) else { continue };
            // Of a Secret that it could read, the compiler has had the last word.
            if source.store.secret(&secret).is_some_and(|secret| secret.certificate().is_ok()) {
                continue;
            }
            let of_rules = ingress.spec.rules.iter().filter(|_| entry.hosts.is_empty());
            let hosts = entry.hosts.iter().chain(of_rules.filter_map(|rule| rule.host.as_ref()));
            for name in hosts.filter_map(host_pattern).filter_map(|pattern| hostname(&pattern).ok()) {
                all.entry(name).or_insert_with(|| secret.clone());
            }
        }
    }
    all
}

/// Whether the host is served over HTTPS. One that should be, and has no Secret, is given the name of one.
pub fn serves(
    source: &Source,
    host: &Host,
    owner: &ObjectRef,
    name: &Option<Name>,
    into: &mut Translation,
) -> bool {
    let parents =
        name.iter().flat_map(|name| name.match_indices('.').map(|(dot, _)| format!("*{}", &name[dot..])));
    let mut candidates = [name.clone(), None].into_iter().chain(parents.map(|parent| Some(parent.into())));
    let is_broad = !matches!(host.pattern, HostPattern::Exact(_));
    if candidates.any(|candidate| into.certificates.contains_key(&candidate)) {
        return true;
    }
    let asks = host.routes.iter().any(|route| {
        let lists = |name: &Name| host_pattern(name).as_ref() == Some(&host.pattern);
        let entries = source.ingress(&route.origin.object).map_or(&[][..], |ingress| &ingress.spec.tls);
        route.policies.routing.https_redirect.is_some()
            || entries.iter().any(|entry| entry.hosts.iter().any(lists))
    });
    let mut report = |kind, cause| {
        let finding = Finding { kind, object: owner.clone(), host: name.clone(), cause };
        into.findings.extend(source.settings.makes_listeners.then_some(finding));
    };
    if !asks && host.tls.is_none() {
        report(
            Kind::PlainOnly,
            "it has no certificate, so it no longer answers HTTPS with a self-signed one".to_owned(),
        );
        return is_broad && into.certificates.keys().any(|narrow| contains(name, narrow));
    }
    let secret = NamespacedName::new(owner.namespace.clone(), super::gateway::label(name, "", "tls"));
    report(
        Kind::Manual,
        format!("it needs HTTPS and has no certificate of its own. Fix: create the Secret `{secret}`"),
    );
    into.certificates.insert(name.clone(), secret);
    true
}
