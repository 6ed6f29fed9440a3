//! Certificates that have expired, or soon will.

use std::collections::BTreeMap;

use foldhash::HashMap;
use k8s_openapi::jiff::Timestamp;
use proxy::spec::{Certificate, Spec};

use crate::compile::Declared;
use crate::objects::Kind;
use crate::{Code, Diagnostic, Field, expired_certificates};

const NOTICE_SECONDS: i64 = 14 * 24 * 60 * 60;

pub(super) fn analyse(spec: &Spec, declared: &[Declared], now: i64, found: &mut Vec<Diagnostic>) {
    let served = spec.certificates();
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
    found.extend(expired.chain(expiring).map(|diagnostic| {
        let place = places.get(&diagnostic.object).cloned().flatten();
        diagnostic.at(place)
    }));
}

/// Issuers renew with a third of the lifetime left, so a short-lived certificate is late only in its last quarter.
fn expires_soon(certificate: &Certificate, now: i64) -> bool {
    let notice = NOTICE_SECONDS.min((certificate.not_after - certificate.not_before) / 4);
    (0..notice).contains(&(certificate.not_after - now))
}
