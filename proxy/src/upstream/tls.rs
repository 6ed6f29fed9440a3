//! TLS to backends.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use postern_core::spec::{
    BackendTls, ChainError, ChainOwner, ChainRules, HttpVersion, PeerIdentity, UnusualChainError, is_named,
};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::SingleCertAndKey;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use x509_parser::prelude::GeneralName;

use crate::net::signature;
use crate::net::stream::{Stream, UnderTls};

/// Read when a backend first needs them.
static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        tracing::error!("the system trusts no certificate authority; point SSL_CERT_FILE at a bundle");
    }
    Arc::new(roots)
});

/// The handshake settings for one endpoint and one [`BackendTls`]. Sessions resume only within it.
pub struct Connector {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
    /// See [`Verifier::trusted_until`].
    trusted_until: Arc<AtomicI64>,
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
        let roots = match &tls.roots {
            Some(roots) => Some(roots.store.clone()),
            None => tls.system_roots.then(|| SYSTEM_ROOTS.clone()),
        };
        if roots.is_some() && name.is_none() {
            return None;
        }
        let trusted_until = Arc::new(AtomicI64::new(i64::MAX));
        let verifier = Verifier {
            roots,
            tls: tls.clone(),
            trusted_until: trusted_until.clone(),
            provider: provider.clone(),
        };
        let builder = ClientConfig::builder_with_provider(Arc::new(tls.suites.narrow(provider)))
            .with_protocol_versions(tls.suites.versions.list())
            .ok()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &tls.client_certificate {
            Some(client) => {
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(client.key().clone())))
            }
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = tls.send_name;
        // A resumed session would outlast a revocation list.
        let rules = tls.roots.as_ref().and_then(|roots| roots.rules.as_ref());
        config.resumption = match rules.is_some_and(ChainRules::has_revocations) {
            true => Resumption::disabled(),
            false => Resumption::in_memory_sessions(16),
        };
        if version == HttpVersion::Http2 {
            config.alpn_protocols = vec![b"h2".to_vec()];
        }
        Some(Self { config: Arc::new(config), name: name.unwrap_or(address.into()), trusted_until })
    }

    /// Whether a revocation list has expired since a handshake relied on it.
    pub fn has_expired(&self) -> bool {
        let until = self.trusted_until.load(Relaxed);
        until != i64::MAX && until < UnixTime::now().as_secs().cast_signed()
    }

    pub async fn connect(&self, tcp: TcpStream) -> std::io::Result<Stream> {
        let tls = TlsConnector::from(self.config.clone()).connect(self.name.clone(), UnderTls(tcp)).await?;
        Ok(Stream::Tls(Box::new(tls.into())))
    }
}

/// A connection to a service that the operator has named, which no rule for tenants' destinations binds.
pub async fn connect_to_operators(
    host: &str,
    port: u16,
    tls: Option<&BackendTls>,
    version: HttpVersion,
) -> std::io::Result<Stream> {
    let tcp = TcpStream::connect((host, port)).await?;
    crate::net::stream::tune(&(&tcp).into())?;
    let Some(tls) = tls else { return Ok(Stream::Plain(tcp)) };
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let connector = Connector::new(tls, version, tcp.peer_addr()?.ip(), &provider);
    connector
        .ok_or_else(|| std::io::Error::other("there is no authority to verify it by"))?
        .connect(tcp)
        .await
}

/// TLS to a server that is named by its address, such as a proxy under test. `name` is sent as SNI.
pub async fn connect_unverified(
    tcp: TcpStream,
    name: &str,
) -> std::io::Result<impl AsyncRead + AsyncWrite + use<>> {
    let settings = BackendTls { name: Some(name.into()), send_name: true, ..BackendTls::default() };
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let connector = Connector::new(&settings, HttpVersion::Http1, tcp.peer_addr()?.ip(), &provider);
    connector.ok_or(std::io::ErrorKind::Unsupported)?.connect(tcp).await
}

#[derive(Debug)]
struct Verifier {
    /// Without them, we encrypt and do not authenticate: pods seldom have a certificate that anything vouches for,
    /// and a signature by such a key proves nothing.
    roots: Option<Arc<RootCertStore>>,
    tls: BackendTls,
    /// When the first revocation list of any accepted chain expires, in seconds since the Unix epoch.
    trusted_until: Arc<AtomicI64>,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(store) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let (own, depth) = (self.tls.roots.as_ref(), self.tls.depth.map_or(usize::MAX, usize::from));
        let intermediates = &match own {
            Some(roots) => roots.intermediates(intermediates, depth),
            None => intermediates.iter().take(depth).cloned().collect(),
        };
        if let Some(roots) = own {
            let until =
                roots.check(leaf, intermediates, ChainOwner::Backend, now).map_err(|error| match error {
                    ChainError::NoRoot => CertificateError::UnknownIssuer,
                    ChainError::RootExpired(_) => CertificateError::Expired,
                    ChainError::NoRevocationList => CertificateError::UnknownRevocationStatus,
                    ChainError::RevocationListExpired(_) => CertificateError::ExpiredRevocationList,
                    ChainError::Revoked => CertificateError::Revoked,
                })?;
            self.trusted_until.fetch_min(until, Relaxed);
        }
        match own.and_then(|roots| roots.verify_unusual(leaf, intermediates, ChainOwner::Backend, now)) {
            Some(Ok(())) => {}
            Some(Err(UnusualChainError::Untrusted)) => return Err(CertificateError::UnknownIssuer.into()),
            Some(Err(UnusualChainError::Expired)) => return Err(CertificateError::Expired.into()),
            None => {
                let algorithms = self.provider.signature_verification_algorithms.all;
                verify_server_cert_signed_by_trust_anchor(
                    &leaf.try_into()?,
                    store,
                    intermediates,
                    now,
                    algorithms,
                )?;
            }
        }
        match &self.tls.identities[..] {
            [] if self.tls.accepts_common_name && is_named(leaf, &name.to_str()) => {}
            [] => verify_server_name(&leaf.try_into()?, name)?,
            identities if identities.iter().any(|identity| has_identity(leaf, identity)) => {}
            _ => return Err(CertificateError::NotValidForName.into()),
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.roots {
            Some(_) => signature::verify_tls12(message, certificate, signed, &self.provider),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.roots {
            Some(_) => signature::verify_tls13(message, certificate, signed, &self.provider),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

fn has_identity(der: &CertificateDer<'_>, identity: &PeerIdentity) -> bool {
    let lists = |wanted: GeneralName<'_>| {
        signature::parse(der).is_ok_and(|certificate| {
            let names = certificate.subject_alternative_name().ok().flatten();
            names.is_some_and(|names| names.value.general_names.contains(&wanted))
        })
    };
    match identity {
        PeerIdentity::Uri(uri) => lists(GeneralName::URI(uri)),
        PeerIdentity::Dns(name) => match ServerName::try_from(&**name) {
            Ok(name) => der.try_into().and_then(|parsed| verify_server_name(&parsed, &name)).is_ok(),
            // A wildcard stands only for itself.
            Err(_) => lists(GeneralName::DNSName(name)),
        },
    }
}
