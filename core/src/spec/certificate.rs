//! Certificates and trust roots, parsed from PEM as people really store it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use base64::Engine;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer, UnixTime};
use rustls::sign::CertifiedKey;
use x509_parser::oid_registry::OID_PKIX_ACCESS_DESCRIPTOR_OCSP;
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509Certificate};

use super::private_key::PrivateKey;
use super::{ChainError, ChainOwner, ChainRules};

/// A chain and the private key of its leaf. Compared by its chain.
pub struct Certificate {
    /// The leaf comes first.
    key: Arc<CertifiedKey>,
    /// The leaf's DNS names in lower case, or its common name when it has none.
    pub names: Vec<String>,
    /// Seconds since the Unix epoch.
    pub not_before: i64,
    pub not_after: i64,
    pub names_ocsp_responder: bool,
}

/// No message holds any of the input.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CertificateError {
    #[error("it holds no PEM certificate")]
    NoCertificate,
    #[error("it holds no PEM private key")]
    NoKey,
    #[error("its PEM is base64-encoded twice")]
    EncodedTwice,
    #[error("its PEM is UTF-16 without a byte-order mark, and must be saved as UTF-8")]
    Utf16WithoutMark,
    #[error("one of its PEM blocks is damaged")]
    DamagedPem,
    #[error("one of its certificates is not valid X.509")]
    BadCertificate,
    #[error("its private key is encrypted")]
    EncryptedKey,
    #[error("its private key is not RSA of 2048 bits or more, ECDSA on P-256, P-384 or P-521, or Ed25519")]
    UnsupportedKey,
    #[error("its private key matches none of its certificates")]
    KeyMismatch,
    #[error("its revocation list is not valid X.509")]
    BadRevocationList,
}

impl Certificate {
    /// The chain may be in any order, and either input may hold both parts.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, CertificateError> {
        let (chain_pem, key_pem) = (normalize(chain)?, normalize(key)?);
        let mut chain = certificates(&chain_pem)?;
        let private_key =
            private_key(&key_pem).or_else(|error| private_key(&chain_pem).map_err(|_| error))?;
        let (private_key, public) = PrivateKey::new(private_key).ok_or(CertificateError::UnsupportedKey)?;

        let mut leaf = None;
        for (position, der) in chain.iter().enumerate() {
            let (_, parsed) = X509Certificate::from_der(der).map_err(|_| CertificateError::BadCertificate)?;
            if leaf.is_none() && parsed.public_key().raw == public {
                let validity = parsed.validity();
                leaf = Some((position, names(&parsed), validity.clone(), names_ocsp_responder(&parsed)));
            }
        }
        let (position, names, validity, names_ocsp_responder) = leaf.ok_or(CertificateError::KeyMismatch)?;
        chain[..=position].rotate_right(1);
        chain.shrink_to_fit();
        Ok(Self {
            key: Arc::new(CertifiedKey::new(chain, Arc::new(private_key))),
            names,
            not_before: validity.not_before.timestamp(),
            not_after: validity.not_after.timestamp(),
            names_ocsp_responder,
        })
    }

    pub fn key(&self) -> &Arc<CertifiedKey> {
        &self.key
    }

    /// Whether a client would accept it for `host`, which is in lower case and may itself be a wildcard.
    pub fn covers(&self, host: &str) -> bool {
        any_covers(&self.names, host)
    }
}

/// As OpenSSL reads a peer's certificate: by its DNS names, or by its common name when it has none.
pub fn is_named(certificate: &CertificateDer<'_>, host: &str) -> bool {
    X509Certificate::from_der(certificate)
        .is_ok_and(|(_, parsed)| any_covers(&names(&parsed), &host.to_ascii_lowercase()))
}

fn any_covers(names: &[String], host: &str) -> bool {
    let parent = host.split_once('.').map(|(_, parent)| parent);
    names.iter().any(|name| name == host || (parent.is_some() && name.strip_prefix("*.") == parent))
}

impl PartialEq for Certificate {
    fn eq(&self, other: &Self) -> bool {
        self.key.cert == other.key.cert
    }
}

impl Eq for Certificate {}

impl Hash for Certificate {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.cert.hash(state);
    }
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Certificate").field("names", &self.names).finish_non_exhaustive()
    }
}

/// The authorities that a peer's certificate must chain to. Never empty.
pub struct TrustRoots {
    /// Where a chain may end.
    pub store: Arc<RootCertStore>,
    pub certificates: Vec<CertificateDer<'static>>,
    pub rules: Option<ChainRules>,
}

impl TrustRoots {
    /// A chain may end at any of them, as in Gateway API.
    pub fn from_pem(pem: &[u8]) -> Result<Self, CertificateError> {
        Self::new(certificates(&normalize(pem)?)?, None)
    }

    /// A chain ends only at a self-signed one, as in nginx. `lists` are revocation lists in PEM or DER, or nothing.
    pub fn for_whole_chains(pem: &[u8], lists: &[u8]) -> Result<Self, CertificateError> {
        let certificates = certificates(&normalize(pem)?)?;
        let parsed: Result<Vec<_>, _> =
            CertificateRevocationListDer::pem_slice_iter(normalize(lists)?.as_bytes()).collect();
        let mut parsed = parsed.map_err(|_| CertificateError::DamagedPem)?;
        if parsed.is_empty() && !lists.is_empty() {
            parsed.push(lists.to_vec().into());
        }
        let rules = ChainRules::new(&certificates, &parsed)?;
        Self::new(certificates, Some(rules))
    }

    fn new(
        certificates: Vec<CertificateDer<'static>>,
        rules: Option<ChainRules>,
    ) -> Result<Self, CertificateError> {
        let mut store = RootCertStore::empty();
        for (position, certificate) in certificates.iter().enumerate() {
            if rules.as_ref().is_none_or(|rules| rules.is_root(position)) {
                store.add(certificate.clone()).map_err(|_| CertificateError::BadCertificate)?;
            }
        }
        Ok(Self { store: Arc::new(store), certificates, rules })
    }

    pub fn has_revocations(&self) -> bool {
        self.rules.as_ref().is_some_and(ChainRules::has_revocations)
    }

    /// In DER, less the intermediates whose root is missing.
    pub fn certificates(&self) -> impl Iterator<Item = &[u8]> {
        let all = self.certificates.iter().zip(self.errors(ChainOwner::Backend, 0));
        all.filter(|(_, error)| *error != Some(ChainError::NoRoot)).map(|(certificate, _)| &certificate[..])
    }

    /// For each authority, why all that it issues is refused at `now`, if it is.
    pub fn errors(&self, owner: ChainOwner, now: i64) -> impl Iterator<Item = Option<ChainError>> {
        (0..self.certificates.len())
            .map(move |position| self.rules.as_ref()?.check_authority(position, owner, now).err())
    }

    /// What may stand between a peer's certificate and a root: at most `depth` of those that it sent, and ours.
    pub fn intermediates<'a>(&self, sent: &[CertificateDer<'a>], depth: usize) -> Vec<CertificateDer<'a>> {
        // The peer may have sent the root too.
        let sent = sent.iter().filter(|sent| !self.certificates.contains(sent)).take(depth).cloned();
        let is_intermediate = |position| self.rules.as_ref().is_some_and(|rules| !rules.is_root(position));
        let own = self.certificates.iter().enumerate().filter(|(position, _)| is_intermediate(*position));
        sent.chain(own.map(|(_, certificate)| certificate.clone())).collect()
    }

    /// For a chain whose signatures hold. Gives the time until which it is known not to be revoked.
    pub fn check(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        owner: ChainOwner,
        now: UnixTime,
    ) -> Result<i64, ChainError> {
        let now = now.as_secs().cast_signed();
        self.rules.as_ref().map_or(Ok(i64::MAX), |rules| rules.check(leaf, intermediates, owner, now))
    }
}

impl PartialEq for TrustRoots {
    fn eq(&self, other: &Self) -> bool {
        self.certificates == other.certificates && self.rules == other.rules
    }
}

impl Eq for TrustRoots {}

impl Hash for TrustRoots {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.certificates.hash(state);
    }
}

impl fmt::Debug for TrustRoots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TrustRoots({})", self.certificates.len())
    }
}

/// Undoes what templates do to PEM, which the parser refuses: indentation, `\n` written out, lines folded into
/// one, and files joined without a line break.
fn normalize(pem: &[u8]) -> Result<String, CertificateError> {
    let (text, ..) = encoding_rs::UTF_8.decode(pem);
    if text.contains("-\0-\0-\0") {
        return Err(CertificateError::Utf16WithoutMark);
    }
    if !text.contains("-----BEGIN") {
        let packed: String = text.split_whitespace().collect();
        let decoded = base64::engine::general_purpose::STANDARD.decode(packed).unwrap_or_default();
        if String::from_utf8_lossy(&decoded).contains("-----BEGIN") {
            return Err(CertificateError::EncodedTwice);
        }
    }
    let text = text.replace("\\r", "").replace("\\n", "\n");
    let mut out = String::with_capacity(text.len());
    for part in text.split("-----") {
        if part.starts_with("BEGIN ") || part.starts_with("END ") {
            out.extend(["-----", part, "-----\n"]);
        } else {
            out.extend(part.split_whitespace().flat_map(|word| [word, "\n"]));
        }
    }
    Ok(out)
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, CertificateError> {
    let mut chain = Vec::new();
    for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
        let certificate = certificate.map_err(|_| CertificateError::DamagedPem)?;
        if !chain.contains(&certificate) {
            chain.push(certificate);
        }
    }
    if chain.is_empty() { Err(CertificateError::NoCertificate) } else { Ok(chain) }
}

fn private_key(pem: &str) -> Result<PrivateKeyDer<'static>, CertificateError> {
    if pem.contains("BEGIN ENCRYPTED PRIVATE KEY") || pem.contains("4,ENCRYPTED") {
        return Err(CertificateError::EncryptedKey);
    }
    PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|error| match error {
        rustls::pki_types::pem::Error::NoItemsFound => CertificateError::NoKey,
        _ => CertificateError::DamagedPem,
    })
}

fn names_ocsp_responder(certificate: &X509Certificate<'_>) -> bool {
    certificate.extensions().iter().any(|extension| match extension.parsed_extension() {
        ParsedExtension::AuthorityInfoAccess(access) => {
            access.iter().any(|it| it.access_method == OID_PKIX_ACCESS_DESCRIPTOR_OCSP)
        }
        _ => false,
    })
}

fn names(certificate: &X509Certificate<'_>) -> Vec<String> {
    let alternatives = certificate.subject_alternative_name().ok().flatten();
    let mut names: Vec<&str> = alternatives
        .iter()
        .flat_map(|extension| &extension.value.general_names)
        .filter_map(|name| if let GeneralName::DNSName(name) = name { Some(*name) } else { None })
        .collect();
    if names.is_empty() {
        names.extend(certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok()));
    }
    names.into_iter().map(str::to_ascii_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn issue(name: &str) -> (String, String) {
        let issued = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        (issued.cert.pem(), issued.signing_key.serialize_pem())
    }

    fn load(chain: &str, key: &str) -> Result<Certificate, CertificateError> {
        Certificate::from_pem(chain.as_bytes(), key.as_bytes())
    }

    #[test]
    fn the_leaf_is_the_certificate_that_the_key_matches() {
        let ((other, _), (leaf, key)) = (issue("ca.test"), issue("a.test"));
        let loaded = load(&format!("{other}{leaf}"), &key).unwrap();
        assert_eq!(loaded.names, ["a.test"]);
        assert_eq!(loaded, load(&format!("{leaf}{other}"), &key).unwrap());
    }

    #[test]
    fn pem_loads_however_it_was_saved() {
        let (chain, key) = issue("a.test");
        let forms: [fn(&str) -> String; 7] = [
            |pem| pem.replace('\n', "\r\n"),
            |pem| format!("\u{feff}{pem}"),
            |pem| pem.replace('\n', "\n    "),
            |pem| pem.replace('\n', "\\n"),
            |pem| pem.replace('\n', " "),
            |pem| format!("Bag Attributes\n  friendlyName: x\n{pem}"),
            |pem| format!("{0}{0}", pem.trim()),
        ];
        for form in forms {
            assert_eq!(load(&form(&chain), &form(&key)), load(&chain, &key), "{}", form("a\nb"));
        }
        assert_eq!(load(&format!("{key}{chain}"), ""), load(&chain, &key));
    }

    #[test]
    fn utf16_needs_a_byte_order_mark() {
        let (chain, key) = issue("a.test");
        let load_utf16 = |pem: &str| {
            let bytes = Vec::from_iter(pem.encode_utf16().flat_map(u16::to_le_bytes));
            Certificate::from_pem(&bytes, key.as_bytes())
        };
        assert_eq!(load_utf16(&format!("\u{feff}{chain}")), load(&chain, &key));
        assert_eq!(load_utf16(&chain), Err(CertificateError::Utf16WithoutMark));
    }

    #[test]
    fn each_flaw_has_its_own_error() {
        let ((chain, key), (_, other_key)) = (issue("a.test"), issue("b.test"));
        let twice = base64::engine::general_purpose::STANDARD.encode(&chain);
        assert_eq!(load(&chain, &other_key), Err(CertificateError::KeyMismatch));
        assert_eq!(load("garbage", &key), Err(CertificateError::NoCertificate));
        assert_eq!(load(&chain, ""), Err(CertificateError::NoKey));
        assert_eq!(load(&twice, &key), Err(CertificateError::EncodedTwice));
        assert_eq!(load(&chain[..chain.len() / 2], &key), Err(CertificateError::DamagedPem));
        assert_eq!(
            load(&chain, &key.replace("PRIVATE", "ENCRYPTED PRIVATE")),
            Err(CertificateError::EncryptedKey)
        );
    }

    #[test]
    fn a_wildcard_covers_one_label() {
        let (chain, key) = issue("*.x.test");
        let loaded = load(&chain, &key).unwrap();
        assert!(loaded.covers("a.x.test") && loaded.covers("*.x.test"));
        assert!(!loaded.covers("x.test") && !loaded.covers("a.b.x.test"));
    }
}
