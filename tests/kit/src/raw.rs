//! A connection at the level of bytes, plain or TLS, for whatever an HTTP library would refuse to send.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme, SupportedProtocolVersion};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsConnector;

use crate::certificate::provider;
use crate::{Certificate, within};

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Raw {
    pub stream: Box<dyn Stream>,
    /// The leaf that the server showed.
    pub certificate: Option<CertificateDer<'static>>,
}

impl Raw {
    pub async fn connect(address: SocketAddr) -> Self {
        Self::open(address, None, None)
            .await
            .unwrap_or_else(|error| panic!("cannot connect to {address}: {error}"))
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.stream.write_all(bytes.as_ref()).await.expect("the peer takes the bytes");
        self.stream.flush().await.expect("the peer takes the bytes");
    }

    /// Reads up to and including `end`, and no further.
    pub async fn read_until(&mut self, end: &str) -> String {
        let mut bytes = Vec::new();
        while !bytes.ends_with(end.as_bytes()) {
            match within(end, self.stream.read_u8()).await {
                Ok(byte) => bytes.push(byte),
                Err(error) => panic!("{error} before {end:?}, after {:?}", String::from_utf8_lossy(&bytes)),
            }
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Reads until the peer closes or resets the connection.
    pub async fn read_to_end(&mut self) -> String {
        let mut bytes = Vec::new();
        let _ = within("the connection to close", self.stream.read_to_end(&mut bytes)).await;
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub(crate) async fn open(
        address: SocketAddr,
        source: Option<IpAddr>,
        tls: Option<&Tls>,
    ) -> io::Result<Self> {
        let socket = match source {
            None => TcpStream::connect(address).await?,
            Some(source) => {
                let socket = if source.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
                socket.bind((source, 0).into())?;
                socket.connect(address).await?
            }
        };
        socket.set_nodelay(true)?;
        let Some(tls) = tls else {
            return Ok(Self { stream: Box::new(socket), certificate: None });
        };
        // A name that is an address leaves SNI out.
        let name = ServerName::try_from(tls.sni.clone()).unwrap_or_else(|_| address.ip().into());
        let config = tls.config().map_err(io::Error::other)?;
        let stream = TlsConnector::from(Arc::new(config)).connect(name, socket).await?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned();
        Ok(Self { stream: Box::new(stream), certificate })
    }
}

#[derive(Clone)]
pub(crate) struct Tls {
    pub sni: String,
    pub alpn: &'static str,
    pub versions: Vec<&'static SupportedProtocolVersion>,
    pub identity: Option<Certificate>,
}

impl Tls {
    pub fn new(sni: &str) -> Self {
        Self { sni: sni.into(), alpn: "http/1.1", versions: rustls::ALL_VERSIONS.into(), identity: None }
    }

    pub fn config(&self) -> Result<ClientConfig, rustls::Error> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&self.versions)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AnyCertificate));
        let mut config = match &self.identity {
            // The usual way parses the certificate, and would refuse an X.509 v1 one.
            Some(identity) => {
                let key = provider().key_provider.load_private_key(identity.key())?;
                let resolver = SingleCertAndKey::from(CertifiedKey::new(identity.chain(), key));
                builder.with_client_cert_resolver(Arc::new(resolver))
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![self.alpn.into()];
        Ok(config)
    }
}

/// Tests compare the certificate themselves. The server must still prove that it holds the key.
#[derive(Debug)]
struct AnyCertificate;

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

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = provider().signature_verification_algorithms;
        rustls::crypto::verify_tls12_signature(message, certificate, signature, &algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = provider().signature_verification_algorithms;
        rustls::crypto::verify_tls13_signature(message, certificate, signature, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
