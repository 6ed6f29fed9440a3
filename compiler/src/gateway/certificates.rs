//! References to certificates, and to the authorities that vouch for others'.

use std::sync::Arc;

use postern_core::spec::{ServedCertificate, TrustRoots};

use super::fault::Fault;
use super::grants::Grants;
use crate::context::Report;
use crate::diagnostic::quoted;
use crate::ingress::certificates::look_up;
use crate::objects::Kind;
use crate::objects::gateway::{Reference, Resource};
use crate::store::lookups::{Read, Reader};
use crate::{Code, Diagnostic, Store};

const AUTHORITIES_KEY: &str = "ca.crt";

/// With a fault, the certificate is the Secret's last good one. `reason` is for any fault but a missing grant.
pub(super) fn certificate(
    owner: &Resource,
    reference: &Reference,
    reason: &'static str,
    (grants, store): (&Grants, &Store),
    report: &mut Report,
) -> (Option<ServedCertificate>, Option<Fault>) {
    let key = match grants.follow(owner, reference, &[Kind::Secret], reason) {
        Ok((_, key)) => key,
        Err(fault) => return (None, Some(fault)),
    };
    let (served, fault) = look_up(&key, store, report);
    let fault = fault.map(|fault| fault.diagnostic(&key, served.is_some(), "no certificate"));
    (served, fault.map(|diagnostic| Fault::from_diagnostic(reason, diagnostic)))
}

/// The authorities of the references that are usable, if any is, and the first fault among the others.
pub(super) fn authorities(
    owner: &Resource,
    references: &[Reference],
    wrong_kind: &'static str,
    grants: &Grants,
    reader: &mut Reader,
) -> (Option<Arc<TrustRoots>>, Option<Fault>) {
    let (mut bundle, mut first_fault) = (Vec::new(), None);
    for reference in references {
        let followed = grants.follow(owner, reference, &[Kind::ConfigMap, Kind::Secret], wrong_kind);
        let pem = followed.and_then(|(kind, key)| {
            let pem = match kind {
                Kind::Secret => reader.secret(&key).map(|secret| secret.value(AUTHORITIES_KEY).ok()),
                _ => reader.config_map(&key).map(|map| map.get(AUTHORITIES_KEY).map(str::as_bytes)),
            };
            let fault = match pem.map(|pem| pem.map(|pem| (pem, TrustRoots::from_pem(pem)))) {
                Some(Some((pem, Ok(_)))) => return Ok(pem),
                Some(Some((_, Err(error)))) => format!("is unusable: {error}"),
                Some(None) => format!("has no readable key `{AUTHORITIES_KEY}`"),
                None => "does not exist".to_owned(),
            };
            let cause = format!("the {} {} {fault}", kind.name(), quoted(&key.to_string()));
            let fix = format!("store the authorities' certificates in it as PEM, under `{AUTHORITIES_KEY}`");
            let diagnostic = Diagnostic::new(Code::InvalidReference, cause, fix);
            let diagnostic = diagnostic.lacking(reader.reads.last().and_then(Read::lacked));
            Err(Fault::from_diagnostic("InvalidCACertificateRef", diagnostic))
        });
        match pem {
            Ok(pem) => bundle.extend(pem.iter().chain(b"\n")),
            Err(fault) => drop(first_fault.get_or_insert(fault)),
        }
    }
    (TrustRoots::from_pem(&bundle).ok().map(Arc::new), first_fault)
}
