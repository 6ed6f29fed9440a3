//! Chains that OpenSSL takes and webpki refuses for their first certificate alone: one of version 1, or one that
//! is marked as an authority, as `openssl req -x509` marks it.
//!
//! What webpki would go on to check is checked here. A chain with name constraints is refused.

use rustls::pki_types::{CertificateDer, UnixTime};
use x509_parser::oid_registry::{OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA};
use x509_parser::prelude::{FromDer, ParsedExtension, X509Certificate, X509Version};

use super::{ChainOwner, TrustRoots};

/// Each link may be tried against every other.
const MAX_INTERMEDIATES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnusualChainError {
    Untrusted,
    Expired,
}

struct Link<'a> {
    certificate: X509Certificate<'a>,
    is_anchor: bool,
}

impl TrustRoots {
    /// `None` for a chain that webpki can judge.
    pub fn verify_unusual(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        owner: ChainOwner,
        now: UnixTime,
    ) -> Option<Result<(), UnusualChainError>> {
        let leaf = self.link(leaf)?;
        (leaf.certificate.version() == X509Version::V1 || leaf.certificate.is_ca()).then(|| {
            let now = now.as_secs().cast_signed();
            let anchors = self.certificates.iter().filter_map(|der| self.link(der)).filter(|it| it.is_anchor);
            let others = intermediates.iter().take(MAX_INTERMEDIATES).filter_map(|der| self.link(der));
            let mut issuers = Vec::from_iter(anchors.chain(others));
            // An authority may be listed beside its renewal.
            issuers.sort_by_key(|issuer| !issuer.is_current(now));
            follow(leaf, issuers, owner, now)
        })
    }

    fn link<'a>(&self, der: &'a CertificateDer<'_>) -> Option<Link<'a>> {
        let position = self.certificates.iter().position(|known| known == der);
        let is_anchor = position.is_some_and(|it| self.rules.as_ref().is_none_or(|rules| rules.is_root(it)));
        Some(Link { certificate: X509Certificate::from_der(der).ok()?.1, is_anchor })
    }
}

fn follow<'a>(
    mut link: Link<'a>,
    mut issuers: Vec<Link<'a>>,
    owner: ChainOwner,
    now: i64,
) -> Result<(), UnusualChainError> {
    let mut position = 0;
    loop {
        if !link.may_stand_at(position, owner) {
            return Err(UnusualChainError::Untrusted);
        } else if !link.is_current(now) {
            return Err(UnusualChainError::Expired);
        } else if link.is_anchor {
            return Ok(());
        }
        let issuer = issuers.iter().position(|issuer| issuer.has_signed(&link.certificate));
        (link, position) = (issuers.remove(issuer.ok_or(UnusualChainError::Untrusted)?), position + 1);
    }
}

impl Link<'_> {
    fn is_current(&self, now: i64) -> bool {
        let validity = self.certificate.validity();
        (validity.not_before.timestamp()..=validity.not_after.timestamp()).contains(&now)
    }

    fn has_signed(&self, other: &X509Certificate<'_>) -> bool {
        self.certificate.subject().as_raw() == other.issuer().as_raw()
            && ![OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA].contains(&other.signature_algorithm.algorithm)
            && other.verify_signature(Some(self.certificate.public_key())).is_ok()
    }

    /// The leaf's position is 0.
    fn may_stand_at(&self, position: u32, owner: ChainOwner) -> bool {
        let (certificate, is_leaf) = (&self.certificate, position == 0);
        let is_old_root = self.is_anchor && certificate.version() == X509Version::V1;
        (is_leaf || certificate.is_ca() || is_old_root)
            && certificate.extensions().iter().all(|extension| match extension.parsed_extension() {
                ParsedExtension::BasicConstraints(limits) => {
                    limits.path_len_constraint.is_none_or(|most| position.saturating_sub(1) <= most)
                }
                ParsedExtension::KeyUsage(usage) if is_leaf => usage.digital_signature(),
                ParsedExtension::KeyUsage(usage) => usage.key_cert_sign(),
                ParsedExtension::ExtendedKeyUsage(usage) if owner == ChainOwner::Client => usage.client_auth,
                ParsedExtension::ExtendedKeyUsage(usage) => usage.server_auth,
                ParsedExtension::SubjectAlternativeName(_) => true,
                ParsedExtension::NameConstraints(_) => is_leaf,
                ParsedExtension::ParseError { .. } => false,
                _ => !extension.critical,
            })
    }
}
