//! What a client's TLS handshake established.

use std::sync::Arc;

use rustls::pki_types::UnixTime;

use crate::spec::ClientAuth;

#[derive(Debug, Default)]
pub struct TlsSession {
    pub protocol: Option<rustls::ProtocolVersion>,
    pub cipher: Option<rustls::CipherSuite>,
    pub server_name: Option<Box<str>>,
    /// Whether a host has that name.
    pub names_host: bool,
    pub is_resumed: bool,
    /// The policy that the handshake was made for.
    pub client_auth: Option<Arc<ClientAuth>>,
    pub certificate: Option<Box<ClientCertificate>>,
}

/// Every field is visible ASCII.
#[derive(Debug, Default)]
pub struct ClientCertificate {
    /// Why it was not valid under the session's policy, if it was not.
    pub handshake_error: Option<&'static str>,
    /// When the first of its chain's revocation lists expires, in seconds since the Unix epoch.
    pub lists_expire: Option<i64>,
    pub subject: String,
    pub issuer: String,
    pub serial: String,
    pub fingerprint: String,
    /// Percent-encoded.
    pub pem: String,
}

impl ClientCertificate {
    pub const LIST_EXPIRED: &str = "CRL has expired";

    /// Why it is not valid now, if it is not. A connection may outlast a revocation list.
    pub fn error(&self) -> Option<&'static str> {
        let is_past = |time: i64| time < UnixTime::now().as_secs().cast_signed();
        self.handshake_error.or(self.lists_expire.is_some_and(is_past).then_some(Self::LIST_EXPIRED))
    }
}

impl TlsSession {
    /// The value of `ssl-client-verify`.
    pub fn verdict(&self) -> String {
        match self.certificate.as_ref().map(|certificate| certificate.error()) {
            None => "NONE".to_owned(),
            Some(None) => "SUCCESS".to_owned(),
            Some(Some(error)) => format!("FAILED:{error}"),
        }
    }
}
