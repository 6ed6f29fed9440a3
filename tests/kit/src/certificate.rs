//! Certificates made on the spot.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
};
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

    /// For a chosen key or validity; start from [`Certificate::params`].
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

    pub fn key(&self) -> PrivateKeyDer<'static> {
        PrivateKeyDer::from_pem_slice(self.key_pem.as_bytes()).expect("the key is PEM")
    }

    /// Serves this certificate, and offers HTTP/2 and HTTP/1.1.
    pub fn server_config(&self) -> ServerConfig {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|config| {
                config.with_no_client_auth().with_single_cert(vec![self.der.clone()], self.key())
            })
            .expect("the key matches the certificate");
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        config
    }

    fn of(certificate: &rcgen::Certificate, key: &KeyPair) -> Self {
        Self { pem: certificate.pem(), key_pem: key.serialize_pem(), der: certificate.der().clone() }
    }
}

/// A certificate authority.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = Certificate::params([]);
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, new_key()).expect("the parameters are valid"))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn server<'a>(&self, hosts: impl IntoIterator<Item = &'a str>) -> Certificate {
        self.sign(Certificate::params(hosts), ExtendedKeyUsagePurpose::ServerAuth)
    }

    pub fn client(&self, name: &str) -> Certificate {
        let mut params = Certificate::params([]);
        params.distinguished_name.push(DnType::CommonName, name);
        self.sign(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn sign(&self, mut params: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Certificate {
        let key = new_key();
        params.extended_key_usages.push(purpose);
        Certificate::of(&params.signed_by(&key, &self.0).expect("the parameters are valid"), &key)
    }
}

pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn new_key() -> KeyPair {
    KeyPair::generate().expect("a key can be generated")
}
