//! A client that opens a TLS connection for each request. Unlike wrk and h2load, it checks that every handshake
//! was of the kind that it is meant to measure.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, HandshakeKind, RootCertStore, StreamOwned};
use testkit::{Summary, TIMEOUT, TLS13};

use crate::HOST;

const CLIENTS: usize = 16;

pub fn run(
    address: SocketAddr,
    root: &CertificateDer,
    kind: HandshakeKind,
    time: Duration,
) -> Result<Summary> {
    let deadline = Instant::now() + time;
    let client = || {
        let config = config(root, kind)?;
        if kind == HandshakeKind::Resumed {
            // For the first ticket.
            request(address, &config, HandshakeKind::Full)?;
        }
        let mut latencies = Vec::new();
        while Instant::now() < deadline {
            latencies.push(request(address, &config, kind)?);
        }
        Ok(latencies)
    };
    let latencies: Result<Vec<_>> = thread::scope(|scope| {
        let clients = [(); CLIENTS].map(|()| scope.spawn(client));
        clients.into_iter().map(|client| client.join().expect("a client does not panic")).collect()
    });
    Summary::of(latencies?.concat()).context("no request was answered")
}

fn config(root: &CertificateDer, kind: HandshakeKind) -> Result<Arc<ClientConfig>> {
    let provider = CryptoProvider {
        cipher_suites: vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256],
        kx_groups: vec![aws_lc_rs::kx_group::X25519],
        ..aws_lc_rs::default_provider()
    };
    let mut roots = RootCertStore::empty();
    roots.add(root.clone())?;
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&TLS13])?
        .with_root_certificates(roots)
        .with_no_client_auth();
    if kind == HandshakeKind::Full {
        config.resumption = Resumption::disabled();
    }
    Ok(config.into())
}

fn request(address: SocketAddr, config: &Arc<ClientConfig>, kind: HandshakeKind) -> Result<Duration> {
    let start = Instant::now();
    let socket = TcpStream::connect(address)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    let mut stream = StreamOwned::new(ClientConnection::new(config.clone(), HOST.try_into()?)?, socket);
    stream.write_all(format!("GET / HTTP/1.1\r\nHost: {HOST}\r\nConnection: close\r\n\r\n").as_bytes())?;
    let mut response = Vec::with_capacity(512);
    match stream.read_to_end(&mut response) {
        // A server may close without TLS's own goodbye.
        Err(error) if error.kind() != ErrorKind::UnexpectedEof => return Err(error.into()),
        _ => {}
    }
    let is_whole = response.starts_with(b"HTTP/1.1 200 ") && response.ends_with(b"xx");
    ensure!(is_whole, "the response was {:?}", String::from_utf8_lossy(&response));
    let found = stream.conn.handshake_kind();
    ensure!(found == Some(kind), "a handshake was {found:?}, not {kind:?}");
    Ok(start.elapsed())
}
