//! TLS for clients: reads the ClientHello, and then ends TLS with the host's settings or passes it through.
//!
//! Ticket keys outlive every table, so a change of routes costs no resumption.

use std::cell::RefCell;
use std::fmt;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;
use postern_core::request::TlsSession;
use postern_core::routing::SniMatch;
use postern_core::spec::{
    BackendId, BindId, Certificate, HostPattern, HostTls, Security, ServedCertificate, ServerTls,
    TlsVersions, meter,
};
use rustls::crypto::CryptoProvider;
use rustls::server::{
    Accepted, Acceptor, ClientHello, NoServerSessionStorage, ProducesTickets, ResolvesServerCert,
    WebPkiClientVerifier,
};
use rustls::sign::CertifiedKey;
use rustls::{HandshakeKind, ServerConfig};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio_rustls::server::StartHandshake;

use super::client_certificate::ClientVerifier;
use super::relay;
use super::tickets::Ticketer;
use super::worker::WorkerContext;
use crate::net::fair_queue::Party;
use crate::net::stream::{Stream, UnderTls};
use crate::state::table::Table;
use crate::telemetry::Dropped;

/// What rustls takes in one read.
const READ_BYTES: usize = 4096;
const MAX_HELLO_BYTES: usize = 64 << 10;
const PROTOCOLS: [&str; 3] = ["h2", "http/1.1", "http/1.0"];
const MAX_CONFIGS: usize = 256;

/// What every configuration shares.
pub struct Keys {
    table: Arc<ArcSwap<Table>>,
    self_signed: Arc<CertifiedKey>,
    ticketer: Arc<dyn ProducesTickets>,
}

/// One worker's configurations, made on first use.
#[derive(Default)]
pub struct Configs(RefCell<Vec<Config>>);

#[derive(Clone)]
struct Config {
    bind: BindId,
    settings: ServerTls,
    protocols: &'static [&'static str],
    rustls: Arc<ServerConfig>,
    verifier: Option<Arc<ClientVerifier>>,
}

pub enum Handshake {
    /// The client left without a word, as health checks do.
    Nobody,
    Terminated(Stream, TlsSession),
    /// With the bytes that we have read and the backend must still get.
    Relayed(Stream, Vec<u8>, BackendId),
}

pub async fn handshake(
    context: &WorkerContext,
    tcp: TcpStream,
    client: IpAddr,
    bind: BindId,
) -> Result<Handshake, Dropped> {
    // A silent client holds no handshake's memory, and does not count against the limit.
    if !matches!(tcp.peek(&mut [0]).await, Ok(1)) {
        return Ok(Handshake::Nobody);
    }
    let permit = context.worker.shared.budget.admit_handshake(client).ok_or(Dropped::HandshakeLimit)?;
    permit.unless_shed(pin!(shake_hands(context, tcp, client, bind))).await.ok_or(Dropped::HandshakeLimit)?
}

async fn shake_hands(
    context: &WorkerContext,
    mut tcp: TcpStream,
    client: IpAddr,
    bind: BindId,
) -> Result<Handshake, Dropped> {
    let (shared, counters) = (&context.worker.shared, &context.worker.shared.counters);
    let mut seen = Vec::new();
    let Some(accepted) = read_hello(&mut tcp, &mut seen).await? else { return Ok(Handshake::Nobody) };

    let server_name: Option<Box<str>> =
        accepted.client_hello().server_name().map(|name| name.trim_end_matches('.').into());
    let (config, names_host, backend) = {
        let (table, name) = (shared.table.load_full(), server_name.as_deref().unwrap_or_default());
        let planned = shared.slow_matches.run(|| Party::new("", "", client), || plan(&table, bind, name));
        let (settings, names_host, backend) = match planned.await.map_err(failed)?? {
            Plan::Terminate { settings, names_host } => (settings, names_host, None),
            Plan::Relay(settings, backend) => (settings, true, Some(backend.clone())),
            Plan::Passthrough(backend) => {
                return Ok(Handshake::Relayed(Stream::Plain(tcp), seen, backend.clone()));
            }
        };
        // We do not know what a relayed connection's backend speaks.
        let protocols =
            if backend.is_some() { &[] } else { &PROTOCOLS[usize::from(table.settings.refuse_http2)..] };
        let (keys, provider) = (&context.server.tls_keys, &context.server.provider);
        (
            context.tls_configs.get(bind, settings, protocols, keys, provider).map_err(failed)?,
            names_host,
            backend,
        )
    };
    drop(seen);

    let tls = StartHandshake::from_parts(accepted, UnderTls(tcp))
        .into_stream(config.rustls)
        .await
        .map_err(failed)?;
    let state = tls.get_ref().1;
    let is_resumed = state.handshake_kind() == Some(HandshakeKind::Resumed);
    if is_resumed { &counters.resumed_handshakes } else { &counters.full_handshakes }.fetch_add(1, Relaxed);
    if let Some(backend) = backend {
        return Ok(Handshake::Relayed(Stream::Tls(Box::new(tls.into())), Vec::new(), backend));
    }
    let session = TlsSession {
        protocol: state.protocol_version(),
        cipher: state.negotiated_cipher_suite().map(|suite| suite.suite()),
        server_name,
        names_host,
        is_resumed,
        client_auth: config.settings.client_auth,
        certificate: config
            .verifier
            .and_then(|verifier| verifier.verify(state.peer_certificates()?))
            .map(Box::new),
    };
    Ok(Handshake::Terminated(Stream::Tls(Box::new(tls.into())), session))
}

enum Plan<'a> {
    Terminate {
        settings: &'a ServerTls,
        names_host: bool,
    },
    /// End TLS, and relay what is inside.
    Relay(&'a ServerTls, &'a BackendId),
    Passthrough(&'a BackendId),
}

fn plan<'a>(table: &'a Table, bind: BindId, name: &str) -> Result<Plan<'a>, Dropped> {
    let found = table.route_table.sni_match(bind, name).map_err(failed)?;
    let SniMatch { listener, host } = found.ok_or_else(|| failed("no listener has this name"))?;
    let per_host = match &listener.listener.security {
        Security::PerHost(per_host) => per_host,
        Security::Terminated { settings, .. } if listener.listener.relays() => {
            return Ok(Plan::Relay(settings, relay::choose(listener, name)?));
        }
        Security::Terminated { settings, .. } => return Ok(Plan::Terminate { settings, names_host: true }),
        Security::Passthrough | Security::Plain | Security::Closed => {
            return relay::choose(listener, name).map(Plan::Passthrough);
        }
    };
    let names_host = host.is_some_and(|it| it.host.pattern != HostPattern::Any);
    if table.settings.refuse_unknown_names && !names_host && listener.certificate(name).is_none() {
        return Err(Dropped::HandshakeFailed);
    }
    Ok(match host.and_then(|it| it.host.tls.as_deref()) {
        Some(HostTls::Passthrough(backend)) => Plan::Passthrough(backend),
        Some(HostTls::Terminate(settings)) => Plan::Terminate { settings, names_host },
        None => Plan::Terminate { settings: &per_host.settings, names_host },
    })
}

/// Whether the name is a host's, if it may be served over QUIC. That has TLS 1.3 only, and here no client certificates.
pub fn for_quic(table: &Table, name: &str) -> Option<bool> {
    // A name whose patterns are slow to match stays with TCP.
    let Plan::Terminate { settings, names_host } =
        meter::attempt(|| plan(table, BindId::Https, name)).ok()?.ok()?
    else {
        return None;
    };
    (settings.client_auth.is_none() && settings.suites.versions != TlsVersions::Only12).then_some(names_host)
}

async fn read_hello(tcp: &mut TcpStream, seen: &mut Vec<u8>) -> Result<Option<Accepted>, Dropped> {
    let mut acceptor = Acceptor::default();
    while seen.len() < MAX_HELLO_BYTES {
        let before = seen.len();
        seen.reserve(READ_BYTES);
        match (&mut *tcp).take(READ_BYTES as u64).read_buf(seen).await {
            Ok(1..) => {}
            _ if before == 0 => return Ok(None),
            _ => break,
        }
        let mut fresh = &seen[before..];
        while !fresh.is_empty() {
            acceptor.read_tls(&mut fresh).map_err(failed)?;
        }
        match acceptor.accept() {
            Ok(None) => {}
            Ok(accepted) => return Ok(accepted),
            Err((error, mut alert)) => {
                let mut bytes = Vec::new();
                let _ = alert.write_all(&mut bytes).and_then(|()| tcp.try_write(&bytes));
                return Err(failed(error));
            }
        }
    }
    Err(Dropped::HandshakeFailed)
}

pub fn failed(error: impl fmt::Display) -> Dropped {
    tracing::debug!(%error, "the TLS handshake with a client failed");
    Dropped::HandshakeFailed
}

impl Keys {
    pub fn new(table: Arc<ArcSwap<Table>>) -> Result<Self, Box<dyn std::error::Error>> {
        let ticketer = Arc::new(Ticketer::new(table.clone())?);
        Ok(Self { table, self_signed: self_signed()?.key().clone(), ticketer })
    }

    pub fn for_quic(&self, provider: &Arc<CryptoProvider>) -> Result<ServerConfig, rustls::Error> {
        let mut config = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(TlsVersions::Only13.list())?
            .with_no_client_auth()
            .with_cert_resolver(self.resolver(BindId::Https, true));
        config.alpn_protocols = vec![b"h3".to_vec()];
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        Ok(config)
    }

    fn resolver(&self, bind: BindId, is_quic: bool) -> Arc<Resolver> {
        Arc::new(Resolver { bind, is_quic, table: self.table.clone(), self_signed: self.self_signed.clone() })
    }
}

impl Configs {
    fn get(
        &self,
        bind: BindId,
        settings: &ServerTls,
        protocols: &'static [&'static str],
        keys: &Keys,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Config, rustls::Error> {
        let mut known = self.0.borrow_mut();
        if let Some(config) = known
            .iter()
            .find(|config| (config.bind, &config.settings, config.protocols) == (bind, settings, protocols))
        {
            return Ok(config.clone());
        }
        let verifier =
            settings.client_auth.clone().map(|auth| Arc::new(ClientVerifier::new(auth, provider.clone())));
        let mut rustls = ServerConfig::builder_with_provider(Arc::new(settings.suites.narrow(provider)))
            .with_protocol_versions(settings.suites.versions.list())?
            .with_client_cert_verifier(match &verifier {
                Some(verifier) => verifier.clone(),
                None => WebPkiClientVerifier::no_client_auth(),
            })
            .with_cert_resolver(keys.resolver(bind, false));
        rustls.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
        rustls.ignore_client_order = settings.prefer_our_order;
        // Tickets cost no memory and no lock, where a session cache costs both. With client certificates there
        // are neither, so that no session outlives the policy that it was made for.
        rustls.session_storage = Arc::new(NoServerSessionStorage {});
        let resumes = verifier.is_none() && !settings.refuses_tickets;
        rustls.send_tls13_tickets = resumes.into();
        if resumes {
            rustls.ticketer = keys.ticketer.clone();
        }
        if known.len() >= MAX_CONFIGS {
            known.clear();
        }
        let config =
            Config { bind, settings: settings.clone(), protocols, rustls: Arc::new(rustls), verifier };
        known.push(config.clone());
        Ok(config)
    }
}

struct Resolver {
    bind: BindId,
    is_quic: bool,
    table: Arc<ArcSwap<Table>>,
    self_signed: Arc<CertifiedKey>,
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let table = self.table.load();
        let name = hello.server_name().unwrap_or_default().trim_end_matches('.');
        if self.is_quic {
            for_quic(&table, name)?;
        }
        let listener = table.route_table.sni_match(self.bind, name).ok()??.listener;
        let served = match &listener.listener.security {
            Security::PerHost(per_host) => listener.certificate(name).or(per_host.default.as_ref()),
            Security::Terminated { certificates, .. } => Some(best(certificates, name, &hello)?),
            Security::Passthrough | Security::Plain | Security::Closed => return None,
        };
        Some(served.map_or(&self.self_signed, |served| served.certificate.key()).clone())
    }
}

/// The first that the client can use and that covers the name, or else the nearest to that.
fn best<'a>(
    all: &'a [ServedCertificate],
    name: &str,
    hello: &ClientHello<'_>,
) -> Option<&'a ServedCertificate> {
    if let [only] = all {
        return Some(only);
    }
    all.iter().min_by_key(|ServedCertificate { certificate, .. }| {
        (certificate.key().key.choose_scheme(hello.signature_schemes()).is_none(), !certificate.covers(name))
    })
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
