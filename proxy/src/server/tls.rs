//! TLS for clients. The configuration, and so the ticket keys, outlive every table.

use std::fmt;
use std::sync::Arc;

use arc_swap::ArcSwap;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::server::{ClientHello, NoServerSessionStorage, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::spec::Certificate;
use crate::table::Table;

pub fn server_config(
    table: Arc<ArcSwap<Table>>,
    provider: Arc<CryptoProvider>,
) -> Result<Arc<ServerConfig>, Box<dyn std::error::Error>> {
    let resolver = Resolver { table, self_signed: self_signed()?.key };
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(resolver));
    config.alpn_protocols = [&b"h2"[..], b"http/1.1", b"http/1.0"].map(<[u8]>::to_vec).into();
    // Tickets cost no memory and no lock, where a session cache costs both.
    config.ticketer = rustls::crypto::aws_lc_rs::Ticketer::new()?;
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 1;
    Ok(Arc::new(config))
}

struct Resolver {
    table: Arc<ArcSwap<Table>>,
    self_signed: Arc<CertifiedKey>,
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let table = self.table.load();
        let named =
            hello.server_name().and_then(|name| table.certificates.find(name.trim_end_matches('.')).ok()?);
        let served = named.or(table.default_certificate.as_ref());
        Some(served.map_or(&self.self_signed, |served| &served.certificate.key).clone())
    }
}

impl fmt::Debug for Resolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Resolver")
    }
}

fn self_signed() -> Result<Certificate, Box<dyn std::error::Error>> {
    let key = rcgen::KeyPair::generate()?;
    let mut params = rcgen::CertificateParams::new(["postern.invalid".to_owned()])?;
    params.distinguished_name.push(rcgen::DnType::CommonName, "postern default certificate");
    Ok(Certificate::from_pem(params.self_signed(&key)?.pem().as_bytes(), key.serialize_pem().as_bytes())?)
}
