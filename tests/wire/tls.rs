//! TLS on the wire: what a handshake agrees on, and what outlives a change.

use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, HandshakeKind, RootCertStore};
use testkit::{Authority, Backend, Certificate, Proxy, Raw, TLS12, TLS13, ingress, secret};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::rig::{Wire, dropped, head, on_each, recorded};
use crate::{postern, site};

#[tokio::test]
async fn a_session_resumes_across_tables_in_both_versions_without_early_data() {
    on_each([&TLS12, &TLS13], async |version| {
        let authority = Authority::new("test");
        let objects = (site().tls("tls", ["a.test"]), authority.server(["a.test"]).secret("tls"));
        let mut proxy = postern("").serve(&objects).await;
        let mut config = trusting(&authority, version);
        config.enable_early_data = true;
        let config = Arc::new(config);
        assert_eq!(visit(&proxy, &config).await, HandshakeKind::Full);
        proxy.apply((&objects, ingress("other").host("b.test", ["Prefix / -> app"]))).await;
        assert_eq!(visit(&proxy, &config).await, HandshakeKind::Resumed);
        proxy.metric(r#"postern_tls_handshakes_total{kind="resumed"}"#, |count| count == 1.0).await;
    })
    .await;
}

#[tokio::test]
async fn an_open_connection_outlives_its_certificate() {
    on_each([Wire::Http1Tls, Wire::Http2Tls], async |wire| {
        let (old, new) = (Certificate::new(["a.test"]), Certificate::new(["a.test"]));
        let mut proxy = postern("").serve((site().tls("tls", ["a.test"]), old.secret("tls"))).await;
        let request = wire.request(&proxy, "GET", "/");
        let mut open = request.connect().await.unwrap();
        proxy.apply((site().tls("tls", ["a.test"]), new.secret("tls"))).await;
        let response = open.send(request.clone()).await.unwrap();
        assert!(response.shows(&old) && response.outcome() == "app");
        assert!(request.await.shows(&new));
    })
    .await;
}

#[tokio::test]
async fn the_host_routes_whatever_name_the_handshake_gave() {
    let (wildcard, default) = (Certificate::new(["*.x.test"]), Certificate::new(["default.test"]));
    let sites = ingress("site").host("a.x.test", ["Prefix / -> a"]).host("b.x.test", ["Prefix / -> b"]);
    let objects = (sites.tls("tls", ["*.x.test"]), wildcard.secret("tls"), default.secret("default"));
    let proxy = postern("--default-certificate shop/default").serve(objects).await;
    let mut shared = proxy.get("https://a.x.test/").h2().connect().await.unwrap();
    for name in ["a", "b"] {
        let response = shared.send(proxy.get(&format!("https://{name}.x.test/"))).await.unwrap();
        assert!(response.shows(&wildcard) && response.outcome() == name);
    }
    let response = proxy.get("https://b.x.test/").sni("").await;
    assert!(response.shows(&default) && response.outcome() == "b");
}

/// rustls never sends an address as SNI, so a name of the same length is swapped for one on the way.
#[tokio::test]
async fn an_address_in_sni_counts_as_no_name() {
    let default = Certificate::new(["default.test"]);
    let proxy =
        postern("--default-certificate shop/default").serve((site(), default.secret("default"))).await;
    let config = Arc::new(trusting(&Authority::new("test"), &TLS12));
    let mut hello = Vec::new();
    rustls::ClientConnection::new(config, "abc.d.e.f".try_into().unwrap())
        .unwrap()
        .write_tls(&mut hello)
        .unwrap();
    let at = hello.windows(9).position(|name| name == b"abc.d.e.f").unwrap();
    hello[at..at + 9].copy_from_slice(b"127.0.0.1");

    let mut client = Raw::connect(proxy.https).await;
    client.send(hello).await;
    // TLS 1.2 shows its certificate in the clear, and then says that its hello is done.
    assert!(client.read_until("\x0e\0\0\0").await.contains("default.test"));
}

#[tokio::test]
async fn a_secret_that_cannot_be_used_is_reported_and_other_hosts_are_served() {
    let (good, other) = (Certificate::new(["a.test"]), Certificate::new(["b.test"]));
    let encrypted = other.key_pem.replace("PRIVATE KEY", "ENCRYPTED PRIVATE KEY");
    let flawed =
        [("mismatched", &*good.key_pem), ("encrypted", &encrypted), ("empty", ""), ("garbage", "key")];
    let sites = flawed.map(|(name, key)| {
        let host = format!("{name}.test");
        let site = ingress(name).host(&host, ["Prefix / -> app"]).tls(name, [&*host]);
        (site, secret(name, [("tls.crt", &*other.pem), ("tls.key", key)]))
    });
    let proxy = postern("").serve((sites, site().tls("good", ["a.test"]), good.secret("good"))).await;
    assert!(proxy.get("https://a.test/").await.shows(&good));
    for (name, _) in flawed {
        proxy.process.logged(&format!("shop/{name}")).await;
        let response = proxy.get(&format!("https://{name}.test/")).await;
        assert!(!response.shows(&other) && response.outcome() == "app", "{name}");
    }
}

#[tokio::test]
async fn a_short_rsa_key_is_refused() {
    let arguments =
        "req -x509 -newkey rsa:1024 -nodes -keyout - -subj /CN=a.test -addext subjectAltName=DNS:a.test";
    let made = std::process::Command::new("openssl").args(arguments.split(' ')).output().unwrap();
    let pem = String::from_utf8(made.stdout).unwrap();
    let (key, certificate) = pem.split_at(pem.find("-----BEGIN CERTIFICATE").unwrap());
    let short = secret("short", [("tls.crt", certificate), ("tls.key", key)]);
    let proxy = postern("").serve((site().tls("short", ["a.test"]), short)).await;
    proxy.process.logged("invalid_certificate").await;
    proxy.expect(["https://a.test/ -> app"]).await;
}

#[tokio::test]
async fn a_p521_key_is_served() {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P521_SHA512).unwrap();
    let certificate = Certificate::self_signed(&Certificate::params(["a.test"]), &key);
    let proxy = postern("").serve((site().tls("tls", ["a.test"]), certificate.secret("tls"))).await;
    assert!(proxy.get("https://a.test/").await.shows(&certificate));
}

#[tokio::test]
async fn plain_http_on_the_tls_port_is_counted_and_reaches_no_backend() {
    let proxy = postern("").serve(site()).await;
    let mut client = Raw::connect(proxy.https).await;
    client.send(head("GET /", "")).await;
    client.read_to_end().await;
    dropped(&proxy, "handshake_failed", 1).await;
    assert!(proxy.backend("app").requests().is_empty());
}

#[tokio::test]
async fn tls_to_a_backend_is_never_weaker_than_what_was_asked_for() {
    let plain = Backend::start("app");
    let mut proxy = postern("").serve((Wire::Http1Tls.annotate(site()), &plain)).await;
    proxy.expect(["http://a.test/plain -> 502"]).await;
    recorded(&proxy, "/plain", 502, "backend_tls").await;

    let tls = Backend::start_tls("app", &Certificate::new(["pod.test"]));
    let verified =
        site().annotate("nginx/proxy-ssl-secret", "shop/absent").annotate("nginx/proxy-ssl-verify", "on");
    proxy.apply((Wire::Http1Tls.annotate(verified), &tls)).await;
    proxy.expect(["http://a.test/ -> 503"]).await;
    assert!(plain.requests().is_empty() && tls.requests().is_empty());
}

fn trusting(authority: &Authority, version: &'static rustls::SupportedProtocolVersion) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(authority.pem().as_bytes()).unwrap()).unwrap();
    ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_protocol_versions(&[version])
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth()
}

/// One request on a new connection, from a client that offers no ALPN.
async fn visit(proxy: &Proxy, config: &Arc<ClientConfig>) -> HandshakeKind {
    let socket = TcpStream::connect(proxy.https).await.unwrap();
    let tls = TlsConnector::from(config.clone()).connect("a.test".try_into().unwrap(), socket).await.unwrap();
    assert!(!tls.get_ref().1.is_early_data_accepted());
    let kind = tls.get_ref().1.handshake_kind().unwrap();
    let mut client = Raw { stream: Box::new(tls), certificate: None };
    client.send(head("GET /", "Connection: close|")).await;
    assert!(client.read_to_end().await.starts_with("HTTP/1.1 200 "));
    kind
}
