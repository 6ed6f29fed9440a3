//! What OpenSSL asks of a chain and webpki does not: that it ends at a self-signed root which has not expired, and
//! that current revocation lists cover it.
//!
//! Chains are followed by name here, and webpki checks their signatures. Every certificate that a name leads to is
//! examined, so an extra one from the peer can only add a reason to refuse.

use std::collections::{BTreeMap, BTreeSet};

use rustls::pki_types::{CertificateDer, CertificateRevocationListDer};
use x509_parser::error::X509Error;
use x509_parser::prelude::{CertificateRevocationList, FromDer, X509Certificate};

use super::CertificateError;

/// The DER of a name or a serial number.
type Der = Vec<u8>;

/// Why a chain is refused. Times are seconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChainError {
    NoRoot,
    RootExpired(i64),
    NoRevocationList,
    RevocationListExpired(i64),
    Revoked,
}

/// Whose chain it is. A client's needs a list from each of its issuers, once there is any list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChainOwner {
    Client,
    Backend,
}

#[derive(PartialEq, Eq)]
pub struct ChainRules {
    /// In the order of the certificates that they were made from.
    authorities: Vec<Link>,
    /// By issuer. `None` when no list was given.
    revocations: Option<BTreeMap<Der, Revocations>>,
}

#[derive(PartialEq, Eq)]
struct Link {
    subject: Der,
    issuer: Der,
    serial: Der,
    not_after: i64,
}

#[derive(Default, PartialEq, Eq)]
struct Revocations {
    serials: BTreeSet<Der>,
    next_update: i64,
}

impl ChainRules {
    pub fn new(
        certificates: &[CertificateDer<'_>],
        lists: &[CertificateRevocationListDer<'_>],
    ) -> Result<Self, CertificateError> {
        let authorities: Option<Vec<_>> = certificates.iter().map(parse).collect();
        let authorities = authorities.ok_or(CertificateError::BadCertificate)?;
        let mut revocations = BTreeMap::<_, Revocations>::new();
        for list in lists {
            let (_, list) =
                CertificateRevocationList::from_der(list).map_err(|_| CertificateError::BadRevocationList)?;
            if !is_from_a_namesake(&list, &authorities) {
                let known = revocations.entry(list.issuer().as_raw().to_vec()).or_default();
                known.serials.extend(list.iter_revoked_certificates().map(|it| it.serial().to_bytes_be()));
                let next_update = list.next_update().map_or(i64::MAX, |time| time.timestamp());
                known.next_update = known.next_update.max(next_update);
            }
        }
        Ok(Self {
            authorities: authorities.iter().map(Link::new).collect(),
            revocations: (!lists.is_empty()).then_some(revocations),
        })
    }

    pub fn is_root(&self, position: usize) -> bool {
        self.authorities[position].is_root()
    }

    /// Gives the time at which the first of the chain's revocation lists expires.
    pub fn check(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        owner: ChainOwner,
        now: i64,
    ) -> Result<i64, ChainError> {
        let link = |der| parse(der).as_ref().map(Link::new).ok_or(ChainError::NoRoot);
        let sent: Vec<_> = intermediates.iter().map(link).collect::<Result<_, _>>()?;
        self.follow(&link(leaf)?, &sent, owner, now)
    }

    /// The same for any certificate that the authority at `position` issues.
    pub fn check_authority(&self, position: usize, owner: ChainOwner, now: i64) -> Result<i64, ChainError> {
        let issuer = self.authorities[position].subject.clone();
        self.follow(
            &Link { subject: Der::new(), issuer, serial: Der::new(), not_after: now },
            &[],
            owner,
            now,
        )
    }

    fn follow(&self, leaf: &Link, sent: &[Link], owner: ChainOwner, now: i64) -> Result<i64, ChainError> {
        let (mut pending, mut seen, mut has_root, mut until) = (vec![leaf], BTreeSet::new(), false, i64::MAX);
        let mut lacks_list = false;
        while let Some(link) = pending.pop() {
            match self.revocations.as_ref().map(|lists| lists.get(&link.issuer)) {
                Some(Some(list)) if list.serials.contains(&link.serial) => return Err(ChainError::Revoked),
                Some(Some(list)) => until = until.min(list.next_update),
                Some(None) => lacks_list = true,
                None => {}
            }
            if !seen.insert(&link.issuer) {
                continue;
            }
            let is_issuer = |other: &&Link| other.subject == link.issuer;
            let roots = self.authorities.iter().filter(is_issuer).filter(|it| it.is_root());
            match roots.map(|root| root.not_after).max() {
                Some(end) if end < now => return Err(ChainError::RootExpired(end)),
                Some(_) => has_root = true,
                None => pending.extend(self.authorities.iter().chain(sent).filter(is_issuer)),
            }
        }
        if !has_root {
            Err(ChainError::NoRoot)
        } else if lacks_list && owner == ChainOwner::Client {
            Err(ChainError::NoRevocationList)
        } else if until < now {
            Err(ChainError::RevocationListExpired(until))
        } else {
            Ok(until)
        }
    }

    pub fn has_revocations(&self) -> bool {
        self.revocations.is_some()
    }
}

impl Link {
    fn new(certificate: &X509Certificate<'_>) -> Self {
        Self {
            subject: certificate.subject().as_raw().to_vec(),
            issuer: certificate.issuer().as_raw().to_vec(),
            serial: certificate.serial.to_bytes_be(),
            not_after: certificate.validity().not_after.timestamp(),
        }
    }

    fn is_root(&self) -> bool {
        self.subject == self.issuer
    }
}

fn parse<'a>(der: &'a CertificateDer<'_>) -> Option<X509Certificate<'a>> {
    X509Certificate::from_der(der).ok().map(|(_, parsed)| parsed)
}

/// A list that was left over from an authority's earlier key says nothing about the present one's certificates.
fn is_from_a_namesake(list: &CertificateRevocationList<'_>, authorities: &[X509Certificate<'_>]) -> bool {
    let mut issuers =
        authorities.iter().filter(|it| it.subject().as_raw() == list.issuer().as_raw()).peekable();
    issuers.peek().is_some()
        && issuers
            .all(|it| list.verify_signature(it.public_key()) == Err(X509Error::SignatureVerificationError))
}
