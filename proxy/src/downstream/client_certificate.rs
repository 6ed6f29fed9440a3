//! Judges client certificates. Unless the policy is for the whole connection, the handshake takes any, so that
//! a refusal can be an HTTP response that says what went wrong.

use std::fmt::Write;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::Engine;
use postern_core::request::{ClientCertificate, is_reserved_in_component, push_escaped};
use postern_core::spec::{ChainError, ChainOwner, ClientAuth, Demand, UnusualChainError};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use x509_parser::prelude::X509Name;

use crate::net::log_limit::LogLimit;
use crate::net::signature::{self, parse};

const UNTRUSTED: &str = "unable to verify the first certificate";
const EXPIRED: &str = "certificate has expired";
/// OpenSSL's names, which applications and `auth-tls-match-cn` compare with.
const ATTRIBUTES: &[(&str, &str)] = &[
    ("2.5.4.3", "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "serialNumber"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "street"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "title"),
    ("2.5.4.13", "description"),
    ("2.5.4.15", "businessCategory"),
    ("2.5.4.16", "postalAddress"),
    ("2.5.4.17", "postalCode"),
    ("2.5.4.18", "postOfficeBox"),
    ("2.5.4.20", "telephoneNumber"),
    ("2.5.4.41", "name"),
    ("2.5.4.42", "GN"),
    ("2.5.4.43", "initials"),
    ("2.5.4.44", "generationQualifier"),
    ("2.5.4.45", "x500UniqueIdentifier"),
    ("2.5.4.46", "dnQualifier"),
    ("2.5.4.65", "pseudonym"),
    ("2.5.4.72", "role"),
    ("2.5.4.97", "organizationIdentifier"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.3", "mail"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("1.2.840.113549.1.9.1", "emailAddress"),
    ("1.2.840.113549.1.9.2", "unstructuredName"),
    ("1.2.840.113549.1.9.8", "unstructuredAddress"),
    ("1.3.6.1.4.1.311.60.2.1.1", "jurisdictionL"),
    ("1.3.6.1.4.1.311.60.2.1.2", "jurisdictionST"),
    ("1.3.6.1.4.1.311.60.2.1.3", "jurisdictionC"),
];

#[derive(Debug)]
pub struct ClientVerifier {
    auth: Arc<ClientAuth>,
    provider: Arc<CryptoProvider>,
    hints: Vec<DistinguishedName>,
    /// `None` when there is no root, and then nothing is valid.
    chains: Option<Arc<dyn ClientCertVerifier>>,
}

impl ClientVerifier {
    pub fn new(auth: Arc<ClientAuth>, provider: Arc<CryptoProvider>) -> Self {
        let chains = WebPkiClientVerifier::builder_with_provider(auth.roots.store.clone(), provider.clone());
        let authorities = auth.roots.certificates.iter().flat_map(parse);
        let hints = authorities.map(|authority| authority.subject().as_raw().to_vec().into()).collect();
        Self { hints, chains: chains.build().ok(), auth, provider }
    }

    /// `chain` is what the client sent, its own certificate first.
    pub fn verify(&self, chain: &[CertificateDer<'_>]) -> Option<ClientCertificate> {
        let (der, sent) = chain.split_first()?;
        let (leaf, roots, now) = (parse(der).ok()?, &self.auth.roots, UnixTime::now());
        let intermediates = roots.intermediates(sent, self.auth.depth.into());
        let error = match &self.chains {
            None => Some(UNTRUSTED),
            Some(_)
                if let Some(outcome) = roots.verify_unusual(der, &intermediates, ChainOwner::Client, now) =>
            {
                outcome
                    .err()
                    .map(|error| if error == UnusualChainError::Expired { EXPIRED } else { UNTRUSTED })
            }
            Some(chains) => {
                chains.verify_client_cert(der, &intermediates, now).err().map(|error| match error {
                    Error::InvalidCertificate(
                        CertificateError::Expired | CertificateError::ExpiredContext { .. },
                    ) => EXPIRED,
                    _ => UNTRUSTED,
                })
            }
        };
        let check = || {
            roots.check(der, &intermediates, ChainOwner::Client, now).map_err(|error| match error {
                ChainError::NoRoot => UNTRUSTED,
                ChainError::RootExpired(_) => EXPIRED,
                ChainError::NoRevocationList => "unable to get certificate CRL",
                ChainError::RevocationListExpired(_) => ClientCertificate::LIST_EXPIRED,
                ChainError::Revoked => "certificate revoked",
            })
        };
        let (checked, subject) = (error.map_or_else(check, Err), distinguished_name(leaf.subject()));
        static LOG: LogLimit = LogLimit::new();
        if let Some(cause) = checked.err().filter(|_| self.auth.demand != Demand::Unchecked && LOG.allows()) {
            tracing::info!(subject, "a client's certificate is refused: {cause}");
        }
        Some(ClientCertificate {
            handshake_error: checked.err(),
            lists_expire: checked.ok().filter(|time| *time < i64::MAX),
            subject,
            issuer: distinguished_name(leaf.issuer()),
            serial: hex(&leaf.serial.to_bytes_be()).to_ascii_uppercase(),
            fingerprint: hex(digest(&SHA1_FOR_LEGACY_USE_ONLY, der).as_ref()),
            pem: escaped_pem(der),
        })
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        self.auth.per_connection && self.auth.demand == Demand::Required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if self.client_auth_mandatory() {
            let chain = Vec::from_iter([leaf].into_iter().chain(intermediates).cloned());
            match self.verify(&chain).map(|judged| judged.error()) {
                Some(None) => {}
                Some(Some(EXPIRED)) => return Err(CertificateError::Expired.into()),
                _ => return Err(CertificateError::UnknownIssuer.into()),
            }
        }
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        signature::verify_tls12(message, certificate, signed, &self.provider)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        signature::verify_tls13(message, certificate, signed, &self.provider)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

/// As RFC 4514 writes it: the last part first, with separators and non-ASCII bytes escaped.
fn distinguished_name(name: &X509Name<'_>) -> String {
    let attribute = |attribute: &x509_parser::x509::AttributeTypeAndValue<'_>| {
        let oid = attribute.attr_type().to_id_string();
        let name = ATTRIBUTES.iter().find(|(known, _)| *known == oid).map_or(&*oid, |(_, name)| name);
        let mut text = format!("{name}=");
        for &byte in attribute.as_slice() {
            let _ = match byte {
                b',' | b'+' | b'"' | b'\\' | b'<' | b'>' | b';' => write!(text, "\\{}", char::from(byte)),
                b' '..=b'~' => text.write_char(byte.into()),
                _ => write!(text, "\\{byte:02X}"),
            };
        }
        text
    };
    let mut parts: Vec<String> =
        name.iter().map(|part| part.iter().map(attribute).collect::<Vec<_>>().join("+")).collect();
    parts.reverse();
    parts.join(",")
}

fn escaped_pem(der: &[u8]) -> String {
    let encoded = base64::engine::general_purpose::STANDARD.encode(der);
    let lines = [&b"-----BEGIN CERTIFICATE-----"[..]].into_iter().chain(encoded.as_bytes().chunks(64));
    let pem = lines.chain([&b"-----END CERTIFICATE-----"[..], b""]).collect::<Vec<_>>().join(&b'\n');
    let mut escaped = Vec::new();
    push_escaped(&pem, is_reserved_in_component, &mut escaped);
    String::from_utf8_lossy(&escaped).into_owned()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
