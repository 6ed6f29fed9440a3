//! Certificates made on the spot.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{CertificateParams, KeyPair};
use rustls::ServerConfig;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::Value;

use crate::secret;

/// A certificate and its key. Edit the PEM to make a flawed one.
#[derive(Clone)]
pub struct Certificate {
    pub pem: String,
    pub key_pem: String,
    pub der: CertificateDer<'static>,
}

impl Certificate {
    /// Self-signed, for DNS names or IP addresses.
    pub fn new<'a>(hosts: impl IntoIterator<Item = &'a str>) -> Self {
        Self::self_signed(&Self::params(hosts), &new_key())
    }

    /// Self-signed, with a key of this kind and encoding.
    pub fn with_key(host: &str, format: KeyFormat) -> Self {
        let algorithm = match format {
            KeyFormat::RsaPkcs1 | KeyFormat::RsaPkcs8 => &rcgen::PKCS_RSA_SHA256,
            KeyFormat::EcSec1 | KeyFormat::EcPkcs8 => &rcgen::PKCS_ECDSA_P256_SHA256,
            KeyFormat::Ed25519 => &rcgen::PKCS_ED25519,
        };
        let key = KeyPair::generate_for(algorithm).expect("a key can be generated");
        let certificate = Self::self_signed(&Self::params([host]), &key);
        // PKCS #8 wraps the older encodings in a head whose length is fixed for each kind of key.
        let (label, der) = match format {
            KeyFormat::RsaPkcs1 => ("RSA", key.serialized_der()[26..].to_vec()),
            KeyFormat::EcSec1 => {
                let scalar = &key.serialized_der()[36..68];
                let curve = b"\xa0\x0a\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\xa1\x44\x03\x42\x00";
                ("EC", [b"\x30\x77\x02\x01\x01\x04\x20", scalar, curve, key.public_key_raw()].concat())
            }
            _ => return certificate,
        };
        let text = BASE64_STANDARD.encode(der);
        let key_pem =
            format!("-----BEGIN {label} PRIVATE KEY-----\n{text}\n-----END {label} PRIVATE KEY-----\n");
        Self { key_pem, ..certificate }
    }

    /// Self-signed, and valid until that year begins.
    pub fn expiring(host: &str, year: i32) -> Self {
        let mut params = Self::params([host]);
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        Self::self_signed(&params, &new_key())
    }

    /// For any other need; start from [`Certificate::params`].
    pub fn self_signed(params: &CertificateParams, key: &KeyPair) -> Self {
        Self::of(&params.self_signed(key).expect("the parameters are valid"), key)
    }

    pub fn params<'a>(hosts: impl IntoIterator<Item = &'a str>) -> CertificateParams {
        let hosts: Vec<String> = hosts.into_iter().map(str::to_owned).collect();
        CertificateParams::new(hosts).expect("the hosts are valid")
    }

    /// A `kubernetes.io/tls` Secret.
    pub fn secret(&self, name: &str) -> Value {
        let mut secret = secret(name, [("tls.crt", &*self.pem), ("tls.key", &*self.key_pem)]);
        secret["type"] = "kubernetes.io/tls".into();
        secret
    }

    /// This certificate, then any intermediates.
    pub fn chain(&self) -> Vec<CertificateDer<'static>> {
        CertificateDer::pem_slice_iter(self.pem.as_bytes())
            .collect::<Result<_, _>>()
            .expect("the chain is PEM")
    }

    pub fn key(&self) -> PrivateKeyDer<'static> {
        PrivateKeyDer::from_pem_slice(self.key_pem.as_bytes()).expect("the key is PEM")
    }

    /// Serves this certificate, and offers HTTP/2 and HTTP/1.1.
    pub fn server_config(&self) -> ServerConfig {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(self.chain(), self.key()))
            .expect("the key matches the certificate");
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        config
    }

    pub(crate) fn of(certificate: &rcgen::Certificate, key: &KeyPair) -> Self {
        Self { pem: certificate.pem(), key_pem: key.serialize_pem(), der: certificate.der().clone() }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum KeyFormat {
    RsaPkcs1,
    RsaPkcs8,
    EcSec1,
    EcPkcs8,
    Ed25519,
}

pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

pub(crate) fn new_key() -> KeyPair {
    KeyPair::generate().expect("a key can be generated")
}
