//! References to certificates, and to the authorities that vouch for others'.

use std::sync::Arc;

use postern_core::spec::{ServedCertificate, TrustRoots};

use super::error::ConditionError;
use super::grants::Grants;
use crate::context::Report;
use crate::diagnostic::quoted;
use crate::ingress::certificates::look_up;
use crate::objects::Kind;
use crate::objects::gateway::{Reference, Resource};
use crate::store::lookups::{Read, Reader};
use crate::{Code, Diagnostic, Store};

const AUTHORITIES_KEY: &str = "ca.crt";

/// With an error, the certificate is the Secret's last good one. `reason` is for any error but a missing grant.
pub(super) fn certificate(
    owner: &Resource,
    reference: &Reference,
    reason: &'static str,
    (grants, store): (&Grants, &Store),
    report: &mut Report,
) -> (Option<ServedCertificate>, Option<ConditionError>) {
    let key = match grants.follow(owner, reference, &[Kind::Secret], reason) {
        Ok((_, key)) => key,
        Err(error) => return (None, Some(error)),
    };
    let (served, error) = look_up(&key, store, report);
    let error = error.map(|error| error.diagnostic(&key, served.is_some(), "no certificate"));
    (served, error.map(|diagnostic| ConditionError::from_diagnostic(reason, diagnostic)))
}

/// The authorities of the references that are usable, if any is, and the first error among the others.
pub(super) fn authorities(
    owner: &Resource,
    references: &[Reference],
    wrong_kind: &'static str,
    grants: &Grants,
    reader: &mut Reader,
) -> (Option<Arc<TrustRoots>>, Option<ConditionError>) {
    let (mut bundle, mut first_error) = (Vec::new(), None);
    for reference in references {
        let followed = grants.follow(owner, reference, &[Kind::ConfigMap, Kind::Secret], wrong_kind);
        let pem = followed.and_then(|(kind, key)| {
            let pem = match kind {
                Kind::Secret => reader.secret(&key).map(|secret| secret.value(AUTHORITIES_KEY).ok()),
                _ => reader.config_map(&key).map(|map| map.get(AUTHORITIES_KEY).map(str::as_bytes)),
            };
            let error = match pem.map(|pem| pem.map(|pem| (pem, TrustRoots::from_pem(pem)))) {
                Some(Some((pem, Ok(_)))) => return Ok(pem),
                Some(Some((_, Err(error)))) => format!("is unusable: {error}"),
                Some(None) => format!("has no readable key `{AUTHORITIES_KEY}`"),
                None => "does not exist".to_owned(),
            };
            let cause = format!("the {} {} {error}", kind.name(), quoted(&key.to_string()));
            let fix = format!("store the authorities' certificates in it as PEM, under `{AUTHORITIES_KEY}`");
            let diagnostic = Diagnostic::new(Code::InvalidReference, cause, fix);
            let diagnostic = diagnostic.lacking(reader.reads.last().and_then(Read::lacked));
            Err(ConditionError::from_diagnostic("InvalidCACertificateRef", diagnostic))
        });
        match pem {
            Ok(pem) => bundle.extend(pem.iter().chain(b"\n")),
            Err(error) => drop(first_error.get_or_insert(error)),
        }
    }
    (TrustRoots::from_pem(&bundle).ok().map(Arc::new), first_error)
}
