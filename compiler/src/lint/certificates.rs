//! Certificates that have expired, or soon will, and the listeners' that do not cover their hosts.

use std::collections::BTreeMap;

use foldhash::HashMap;
use k8s_openapi::jiff::Timestamp;
use postern_core::spec::{Certificate, HostPattern, Listener, Spec};

use super::blame;
use super::declared::Declared;
use super::gateway::Managed;
use crate::diagnostic::quoted;
use crate::objects::Kind;
use crate::objects::gateway::Body;
use crate::{Code, Diagnostic, Field, expired_certificates};

const NOTICE_SECONDS: i64 = 14 * 24 * 60 * 60;

pub(super) fn analyse(
    spec: &Spec,
    declared: &[Declared],
    managed: &Managed,
    now: i64,
    found: &mut Vec<Diagnostic>,
) {
    spec.gateway_listeners().for_each(|listener| uncovered(listener, found));
    let served = spec.certificates().map(|(_, served)| served);
    let expiring = served.filter(|served| expires_soon(&served.certificate, now));
    let expiring: BTreeMap<_, _> = expiring.map(|it| (&it.secret, it.certificate.not_after)).collect();
    let expiring = expiring.into_iter().map(|(secret, end)| {
        let cause =
            format!("its certificate expires at {}", Timestamp::from_second(end).unwrap_or(Timestamp::MAX));
        Diagnostic::new(Code::CertificateExpiring, cause, "renew it, or see why its issuer has not")
            .about(secret.clone())
    });
    let expired = expired_certificates(spec, now).into_iter().map(std::sync::Arc::unwrap_or_clone);

    // A Secret's own lines are never shown, so the place is that of an entry which names it.
    let mut places = HashMap::default();
    for ingress in declared.iter().map(|it| &it.ingress) {
        for (position, entry) in (0..).zip(&ingress.spec.tls) {
            let secret =
                entry.secret_name.as_ref().map(|it| ingress.key().sibling(it).of_kind(Kind::Secret.name()));
            places.entry(secret).or_insert_with(|| ingress.place(&Field::Tls(position)));
        }
    }
    for parent in managed.iter() {
        let listeners = match &parent.body {
            Body::Gateway(gateway) => &gateway.listeners,
            Body::ListenerSet(set) => &set.listeners,
            _ => continue,
        };
        for (position, listener) in (0..).zip(listeners) {
            for reference in &listener.tls.certificate_refs {
                let secret = reference.key(&parent.metadata.namespace).of_kind(Kind::Secret.name());
                places
                    .entry(Some(secret))
                    .or_insert_with(|| parent.place(&Field::Item { list: "listeners", position }));
            }
        }
    }
    found.extend(expired.chain(expiring).map(|diagnostic| {
        let place = places.get(&diagnostic.object).cloned().flatten();
        diagnostic.at(place)
    }));
}

/// Only exact hosts are judged: a wildcard's clients may all use names that the certificate lists.
fn uncovered(listener: &Listener, found: &mut Vec<Diagnostic>) {
    let served = Vec::from_iter(listener.certificates().map(|(_, served)| served));
    for host in listener.hosts().iter().filter(|_| !served.is_empty()) {
        if let (HostPattern::Exact(name), Some(route)) = (&host.pattern, host.routes.first())
            && !served.iter().any(|it| it.certificate.covers(name))
        {
            let cause = format!(
                "no certificate of the listener {} of {} covers `{name}`",
                quoted(&listener.origin.name),
                listener.origin.parent
            );
            let fix = "add the name to its certificate, or a listener with one for this host";
            found.push(blame(&route.origin, Diagnostic::new(Code::CertificateNames, cause, fix)));
        }
    }
}

/// Issuers renew with a third of the lifetime left, so a short-lived certificate is late only in its last quarter.
fn expires_soon(certificate: &Certificate, now: i64) -> bool {
    let notice = NOTICE_SECONDS.min((certificate.not_after - certificate.not_before) / 4);
    (0..notice).contains(&(certificate.not_after - now))
}
