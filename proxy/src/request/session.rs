//! What a client's TLS handshake established.

use std::sync::Arc;

use crate::spec::ClientAuth;

#[derive(Debug, Default)]
pub struct TlsSession {
    pub protocol: Option<rustls::ProtocolVersion>,
    pub cipher: Option<rustls::CipherSuite>,
    pub server_name: Option<Box<str>>,
    /// The policy that the handshake was made for.
    pub client_auth: Option<Arc<ClientAuth>>,
    pub certificate: Option<Box<ClientCertificate>>,
}

/// Every field is visible ASCII.
#[derive(Debug, Default)]
pub struct ClientCertificate {
    /// Why it is not valid under the session's policy, if it is not.
    pub fault: Option<&'static str>,
    pub subject: String,
    pub issuer: String,
    pub serial: String,
    pub fingerprint: String,
    /// Percent-encoded.
    pub pem: String,
}

impl TlsSession {
    /// The value of `ssl-client-verify`.
    pub fn verdict(&self) -> String {
        match self.certificate.as_ref().map(|certificate| certificate.fault) {
            None => "NONE".to_owned(),
            Some(None) => "SUCCESS".to_owned(),
            Some(Some(fault)) => format!("FAILED:{fault}"),
        }
    }
}
