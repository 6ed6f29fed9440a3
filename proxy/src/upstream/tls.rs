//! TLS to backends.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use postern_core::spec::{BackendTls, ChainOwner, ChainRules, HttpVersion, PeerIdentity, TrustRoots};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{
    Resumption, WebPkiServerVerifier, verify_server_cert_signed_by_trust_anchor, verify_server_name,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::SingleCertAndKey;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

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
        let chains = match (&roots, &name) {
            (None, _) => None,
            (Some(roots), Some(_)) => Some(
                WebPkiServerVerifier::builder_with_provider(roots.clone(), provider.clone()).build().ok()?,
            ),
            (Some(_), None) => return None,
        };
        let trusted_until = Arc::new(AtomicI64::new(i64::MAX));
        let verifier = Verifier {
            trusted_until: trusted_until.clone(),
            chains,
            roots: tls.roots.clone(),
            identities: roots
                .filter(|_| !tls.identities.is_empty())
                .map(|roots| (roots, tls.identities.clone())),
            depth: tls.depth.map_or(usize::MAX, usize::from),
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
    /// Without it, we encrypt and do not authenticate: pods seldom have a certificate that anything vouches for.
    /// A signature by such a key proves nothing, and checking it would refuse X.509 version 1.
    chains: Option<Arc<WebPkiServerVerifier>>,
    /// Those of `chains`, unless they are the system's.
    roots: Option<Arc<TrustRoots>>,
    /// Names to look for in place of the one that we dial, with the roots of `chains`.
    identities: Option<(Arc<RootCertStore>, Vec<PeerIdentity>)>,
    depth: usize,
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
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(chains) = &self.chains else { return Ok(ServerCertVerified::assertion()) };
        let intermediates = &match &self.roots {
            Some(roots) => roots.intermediates(intermediates, self.depth),
            None => intermediates.iter().take(self.depth).cloned().collect(),
        };
        if let Some(roots) = &self.roots {
            let checked = roots.check(leaf, intermediates, ChainOwner::Backend, now);
            let until = checked
                .map_err(|error| rustls::Error::General(format!("the chain is refused: {error:?}")))?;
            self.trusted_until.fetch_min(until, Relaxed);
        }
        let Some((roots, identities)) = &self.identities else {
            return chains.verify_server_cert(leaf, intermediates, name, ocsp, now);
        };
        let (parsed, algorithms) = (leaf.try_into()?, self.provider.signature_verification_algorithms.all);
        verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, algorithms)?;
        match identities.iter().any(|identity| has_identity(leaf, &parsed, identity)) {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(CertificateError::NotValidForName.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let Some(chains) = &self.chains else { return Ok(HandshakeSignatureValid::assertion()) };
        chains.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let Some(chains) = &self.chains else { return Ok(HandshakeSignatureValid::assertion()) };
        chains.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

fn has_identity(der: &CertificateDer<'_>, parsed: &ParsedCertificate<'_>, identity: &PeerIdentity) -> bool {
    let lists = |wanted: GeneralName<'_>| {
        X509Certificate::from_der(der).is_ok_and(|(_, certificate)| {
            let names = certificate.subject_alternative_name().ok().flatten();
            names.is_some_and(|names| names.value.general_names.contains(&wanted))
        })
    };
    match identity {
        PeerIdentity::Uri(uri) => lists(GeneralName::URI(uri)),
        PeerIdentity::Dns(name) => match ServerName::try_from(&**name) {
            Ok(name) => verify_server_name(parsed, &name).is_ok(),
            // A wildcard stands only for itself.
            Err(_) => lists(GeneralName::DNSName(name)),
        },
    }
}
