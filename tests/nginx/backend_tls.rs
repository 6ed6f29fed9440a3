//! TLS to the backend, and TLS that passes through untouched.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::{ResolvesServerCertUsingSni, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{RootCertStore, ServerConfig};
use testkit::{Authority, Backend, Certificate, Request, TLS12, TLS13, secret};

use crate::client_certificates::fragmenting_relay;
use crate::{dialect, postern, route};

const HTTPS: (&str, &str) = ("backend-protocol", "HTTPS");
const TRUST: (&str, &str) = ("proxy-ssl-secret", "shop/ca");
const VERIFY: (&str, &str) = ("proxy-ssl-verify", "on");
const NAME: (&str, &str) = ("proxy-ssl-name", "pod.test");

#[tokio::test]
async fn the_backends_chain_and_name_are_verified_only_when_asked_in_both_dialects() {
    let ca = Authority::new("pods");
    let backends = [
        Backend::start_tls("signed", &ca.server(["pod.test"])),
        Backend::start_tls("unsigned", &Certificate::new(["pod.test"])),
        Backend::start_tls("deep", &ca.intermediate("one").intermediate("two").server(["pod.test"])),
    ];
    let cases: [(&str, &[_], &str); 11] = [
        ("unsigned", &[HTTPS], "unsigned"),
        ("unsigned", &[HTTPS, TRUST], "unsigned"),
        ("unsigned", &[("backend-protocol", "GRPCS")], "unsigned"),
        ("unsigned", &[HTTPS, TRUST, VERIFY, NAME], "502"),
        ("signed", &[HTTPS, TRUST, VERIFY, NAME], "signed"),
        ("signed", &[HTTPS, TRUST, VERIFY, ("proxy-ssl-name", "other.test")], "502"),
        ("signed", &[HTTPS, TRUST, VERIFY], "502"),
        ("signed", &[HTTPS, ("proxy-ssl-secret", "shop/absent"), VERIFY, NAME], "503"),
        ("signed", &[("backend-protocol", "AUTO_HTTP")], "signed"),
        ("deep", &[HTTPS, TRUST, VERIFY, NAME], "502"),
        ("deep", &[HTTPS, TRUST, VERIFY, NAME, ("proxy-ssl-verify-depth", "2")], "deep"),
    ];
    for postern in [dialect(), postern()] {
        check(postern, &cases, (&backends, secret("ca", [("ca.crt", &*ca.pem())]))).await;
    }
}

#[tokio::test]
async fn the_handshake_has_the_name_the_certificate_the_version_and_the_suites_that_were_asked_for() {
    let ca = Authority::new("pods");
    let (server, client) = (ca.server(["pod.test"]), ca.client("proxy"));
    let builder = |version, provider: CryptoProvider| {
        ServerConfig::builder_with_provider(provider.into()).with_protocol_versions(&[version]).unwrap()
    };
    let all = aws_lc_rs::default_provider;
    let mut by_name = ResolvesServerCertUsingSni::new();
    by_name.add("pod.test", CertifiedKey::from_der(server.chain(), server.key(), &all()).unwrap()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(ca.pem().as_bytes()).unwrap()).unwrap();
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), all().into()).build().unwrap();
    let cipher_suites = vec![aws_lc_rs::cipher_suite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256];
    let start = |name, config| Backend::start_at(name, ([127, 0, 0, 1], 0).into(), Some(config));
    let plain = [
        ("mutual", builder(&TLS12, all()).with_client_cert_verifier(verifier)),
        ("modern", builder(&TLS13, all()).with_no_client_auth()),
        ("chacha", builder(&TLS12, CryptoProvider { cipher_suites, ..all() }).with_no_client_auth()),
    ];
    let backends = (
        plain.map(|(name, config)| {
            start(name, config.with_single_cert(server.chain(), server.key()).unwrap())
        }),
        start("named", builder(&TLS12, all()).with_no_client_auth().with_cert_resolver(Arc::new(by_name))),
    );
    let secrets = [
        secret("ca", [("ca.crt", &*ca.pem())]),
        secret("identity", [("ca.crt", &*ca.pem()), ("tls.crt", &client.pem), ("tls.key", &client.key_pem)]),
    ];
    // Each refusal follows a success on the same backend, whose pooled connection it must not borrow.
    let cases: [(&str, &[_], &str); 8] = [
        ("named", &[HTTPS, TRUST, NAME, ("proxy-ssl-server-name", "on")], "named"),
        ("named", &[HTTPS, TRUST, NAME], "502"),
        ("mutual", &[HTTPS, ("proxy-ssl-secret", "shop/identity")], "mutual"),
        ("mutual", &[HTTPS, TRUST], "502"),
        ("modern", &[HTTPS, TRUST, ("proxy-ssl-protocols", "TLSv1.2 TLSv1.3")], "modern"),
        ("modern", &[HTTPS, TRUST, ("proxy-ssl-protocols", "TLSv1.2")], "502"),
        ("chacha", &[HTTPS, TRUST, ("proxy-ssl-ciphers", "ECDHE-ECDSA-CHACHA20-POLY1305")], "chacha"),
        ("chacha", &[HTTPS, TRUST, ("proxy-ssl-ciphers", "ECDHE-ECDSA-AES128-GCM-SHA256")], "502"),
    ];
    check(dialect(), &cases, (&backends, secrets)).await;
}

#[tokio::test]
async fn passthrough_needs_its_flag_and_the_exact_name() {
    let own = Certificate::new(["a.test"]);
    let vault = Backend::start_tls("vault", &own);
    let objects =
        (route("a", "vault", &[("ssl-passthrough", "true"), HTTPS]), route("b", "app", &[]), &vault);
    let response = dialect().serve(&objects).await.get("https://a.test/").await;
    assert_eq!((&*response.outcome(), response.shows(&own)), ("vault", false));

    let proxy = dialect().flags("--enable-ssl-passthrough").serve(&objects).await;
    let fragmented = Request::new(fragmenting_relay(proxy.https).await, "GET", "https://a.test/");
    for request in [proxy.get("https://a.test/"), proxy.get("https://b.test/").sni("A.test").h2(), fragmented]
    {
        let response = request.await;
        assert_eq!(
            (&*response.outcome(), response.shows(&own), response.echo().header("x-real-ip")),
            ("vault", true, None)
        );
    }
    proxy.expect(["https://b.test/ -> app", "https://x.a.test/ -> 404"]).await;
    assert_eq!(proxy.get("http://a.test/").await.echo().header("x-real-ip"), Some("127.0.0.1"));
}

/// A Service, the annotations of a route to it, and the outcome.
type Case<'a> = (&'a str, &'a [(&'a str, &'a str)], &'a str);

async fn check(postern: testkit::Postern, cases: &[Case<'_>], rest: impl testkit::Objects) {
    let numbered = || cases.iter().enumerate();
    let routes = numbered()
        .map(|(number, (service, annotations, _))| route(&format!("n{number}"), service, annotations));
    let proxy = postern.flags("--workers 1").serve((Vec::from_iter(routes), rest)).await;
    proxy
        .expect(numbered().map(|(number, (.., outcome))| format!("https://n{number}.test/ -> {outcome}")))
        .await;
}
