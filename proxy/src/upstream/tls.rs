//! TLS to backends.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::spec::{BackendTls, HttpVersion};
use crate::stream::Stream;

/// The handshake settings for one endpoint and one [`BackendTls`]. Sessions resume only within it.
pub struct Connector {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Connector {
    /// `None` when verification was asked for and cannot be done.
    pub fn new(
        tls: &BackendTls,
        version: HttpVersion,
        address: std::net::IpAddr,
        provider: &Arc<CryptoProvider>,
    ) -> Option<Self> {
        let name = tls.name.as_ref().and_then(|name| ServerName::try_from(name.to_string()).ok());
        let verifier: Arc<dyn ServerCertVerifier> = match (&tls.roots, &name) {
            (None, _) => Arc::new(AnyCertificate(provider.clone())),
            (Some(roots), Some(_)) => {
                WebPkiServerVerifier::builder_with_provider(roots.store.clone(), provider.clone())
                    .build()
                    .ok()?
            }
            (Some(_), None) => return None,
        };
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .ok()?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        let mut config = match &tls.client_certificate {
            Some(client) => {
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(client.key.clone())))
            }
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = tls.send_name;
        config.resumption = rustls::client::Resumption::in_memory_sessions(16);
        if version == HttpVersion::Http2 {
            config.alpn_protocols = vec![b"h2".to_vec()];
        }
        Some(Self { config: Arc::new(config), name: name.unwrap_or(address.into()) })
    }

    pub async fn connect(&self, tcp: TcpStream) -> std::io::Result<Stream> {
        let tls = TlsConnector::from(self.config.clone()).connect(self.name.clone(), tcp).await?;
        Ok(Stream::Tls(Box::new(tls.into())))
    }
}

/// Encrypts without authenticating. Pods seldom have a certificate that anything could vouch for.
#[derive(Debug)]
struct AnyCertificate(Arc<CryptoProvider>);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    // A signature by a key that nothing vouches for proves nothing, and checking it would refuse the X.509
    // version 1 certificates that many pods make for themselves.
    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
