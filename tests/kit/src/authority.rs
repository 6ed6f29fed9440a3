//! A certificate authority, with its intermediates and revocation lists.

use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyIdMethod, KeyPair, RevokedCertParams, SigningKey, date_time_ymd,
};

use crate::Certificate;
use crate::certificate::new_key;

const VERSION_3: &[u8] = b"\xa0\x03\x02\x01\x02";

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// The PEM of every certificate from this one up to the root, which is left out.
    intermediates: String,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let issuer = CertifiedIssuer::self_signed(authority(name), new_key());
        Self { issuer: issuer.expect("the parameters are valid"), intermediates: String::new() }
    }

    pub fn intermediate(&self, name: &str) -> Self {
        let issuer = CertifiedIssuer::signed_by(authority(name), new_key(), &self.issuer);
        let issuer = issuer.expect("the parameters are valid");
        Self { intermediates: issuer.pem() + &self.intermediates, issuer }
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    pub fn server<'a>(&self, hosts: impl IntoIterator<Item = &'a str>) -> Certificate {
        let mut params = Certificate::params(hosts);
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        self.sign(params)
    }

    pub fn client(&self, name: &str) -> Certificate {
        let mut params = named(name);
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        self.sign(params)
    }

    /// What `openssl x509 -req` made before OpenSSL 3.2: no extensions, and no version field.
    pub fn version_1_client(&self, name: &str) -> Certificate {
        let modern = self.sign(named(name));
        let (signed, rest) = element(element(&modern.der).0);
        let signed = encode(0x30, signed.strip_prefix(VERSION_3).expect("the version comes first"));
        let signature = self.issuer.key().sign(&signed).expect("the key signs");
        let (algorithm, signature) =
            (encode(0x30, element(rest).0), encode(3, &[&[0], &*signature].concat()));
        let der = encode(0x30, &[signed, algorithm, signature].concat());
        let text = BASE64_STANDARD.encode(&der);
        let pem = format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n");
        Certificate { pem: pem + &self.intermediates, der: der.into(), ..modern }
    }

    /// The PEM of a list that revokes one certificate.
    pub fn revocation_list(&self, revoked: &Certificate) -> String {
        self.revocation_list_until(revoked, date_time_ymd(2200, 1, 1).into())
    }

    pub fn revocation_list_until(&self, revoked: &Certificate, next_update: SystemTime) -> String {
        let signed = element(element(&revoked.der).0).0;
        let serial = element(signed.strip_prefix(VERSION_3).unwrap_or(signed)).0;
        let since = date_time_ymd(2020, 1, 1);
        let list = CertificateRevocationListParams {
            this_update: since,
            next_update: next_update.into(),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![RevokedCertParams {
                serial_number: serial.to_vec().into(),
                revocation_time: since,
                reason_code: None,
                invalidity_date: None,
            }],
            key_identifier_method: KeyIdMethod::Sha256,
        };
        list.signed_by(&self.issuer).and_then(|list| list.pem()).expect("the parameters are valid")
    }

    fn sign(&self, params: CertificateParams) -> Certificate {
        let key = new_key();
        let leaf =
            Certificate::of(&params.signed_by(&key, &self.issuer).expect("the parameters are valid"), &key);
        Certificate { pem: leaf.pem + &self.intermediates, ..leaf }
    }
}

fn named(name: &str) -> CertificateParams {
    let mut params = Certificate::params([]);
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn authority(name: &str) -> CertificateParams {
    let mut params = named(name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

/// The content of the first DER element, and what follows it.
fn element(der: &[u8]) -> (&[u8], &[u8]) {
    match der[1] {
        0x81 => der[3..].split_at(der[2].into()),
        0x82 => der[4..].split_at(u16::from_be_bytes([der[2], der[3]]).into()),
        length => der[2..].split_at(length.into()),
    }
}

fn encode(tag: u8, content: &[u8]) -> Vec<u8> {
    let head = match u16::try_from(content.len()).expect("a certificate is small").to_be_bytes() {
        [0, low @ ..0x80] => vec![tag, low],
        [0, low] => vec![tag, 0x81, low],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [&head, content].concat()
}
