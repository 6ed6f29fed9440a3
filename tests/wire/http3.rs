//! What only HTTP/3 has. The tests of each pairing cover what it shares with the other versions.

use std::net::UdpSocket;
use std::process::Command;

use testkit::{Authority, Bare, Certificate, Process, Proxy, Value, in_own_network, ingress, json, secret};

use crate::rig::crlf;
use crate::{postern, site};

fn quic_go(proxy: &Proxy, arguments: &[&str]) -> Process {
    Process::spawn(Command::new("http3-get").arg(proxy.https.to_string()).args(arguments))
}

async fn result(mut client: Process) -> Value {
    assert!(client.exit().await.success());
    serde_json::from_str(&client.stdout()).unwrap()
}

#[tokio::test]
async fn it_is_offered_only_over_tls_and_only_when_it_is_on() {
    let (on, off) =
        (postern("--http3 --public-https-port 8443").serve(site()).await, postern("").serve(site()).await);
    assert_eq!(on.get("https://a.test/").h2().await.header("alt-svc"), Some(r#"h3=":8443"; ma=86400"#));
    assert_eq!(on.get("http://a.test/").await.header("alt-svc"), None);
    assert_eq!(off.get("https://a.test/").await.header("alt-svc"), None);
}

#[tokio::test]
async fn each_name_gets_its_certificate_and_its_route() {
    let certificate = Certificate::new(["b.test"]);
    let other = ingress("other").host("b.test", ["Prefix / -> other"]).tls("tls", ["b.test"]);
    let proxy = postern("--http3").serve((site(), other, certificate.secret("tls"))).await;
    let response = proxy.get("https://b.test/x").h3().await;
    assert!(response.shows(&certificate));
    assert_eq!(
        (&*response.echo().backend, response.echo().header("x-forwarded-proto")),
        ("other", Some("https"))
    );
    assert_eq!(proxy.access("/x").await["protocol"], "HTTP/3.0");
    assert!(!proxy.get("https://a.test/").h3().await.shows(&certificate));
}

#[tokio::test]
async fn quic_gos_client_uploads_and_gets_early_hints() {
    let backend = Bare::start().await;
    let proxy = postern("--http3").serve((site(), backend.service())).await;
    let client = quic_go(&proxy, &["https://a.test/order?id=7", "two coffees"]);
    let (mut server, head) = backend.request().await;
    assert!(head.starts_with("POST /order?id=7 HTTP/1.1\r\n"), "{head}");
    server.read_until("two coffees").await;
    server.send(crlf("HTTP/1.1 103 Early Hints|Link: </a.css>; rel=preload||HTTP/1.1 201 Created|Content-Length: 4||done")).await;
    assert_eq!(
        result(client).await,
        json!({"protocol": "HTTP/3.0", "status": 201, "hints": ["</a.css>; rel=preload"], "body": "done"})
    );
}

#[tokio::test]
async fn every_ascii_character_survives_huffman_coding() {
    let proxy = postern("--http3").serve(site()).await;
    let value = String::from_iter(('!'..='~').chain([' ', '\t', 'a'])).repeat(9);
    let echo = proxy.get("https://a.test/").h3().header("x-all", &value).await.echo();
    assert_eq!(echo.header("x-all"), Some(&*value));
}

#[tokio::test]
async fn a_head_over_the_size_limit_gets_431() {
    let proxy = postern("--http3 --max-head-size 16k").serve(site()).await;
    for (bytes, status) in [(15 << 10, 200), (16 << 10, 431)] {
        let url = format!("https://a.test/{}", "x".repeat(bytes));
        assert_eq!(result(quic_go(&proxy, &[&url])).await["status"], status);
    }
}

#[tokio::test]
async fn a_host_that_asks_for_client_certificates_is_not_offered_and_cannot_be_reached() {
    let authority = Authority::new("clients");
    let staff = ingress("staff").host("staff.test", ["Prefix / -> staff"]).tls("tls", ["staff.test"]);
    let objects = (
        (site(), staff.annotate("nginx/auth-tls-secret", "shop/clients")),
        Certificate::new(["staff.test"]).secret("tls"),
        secret("clients", [("ca.crt", &*authority.pem())]),
    );
    let proxy = postern("--http3").serve(objects).await;
    let request = proxy.get("https://staff.test/").client_certificate(&authority.client("ann"));
    let over_tcp = request.clone().await;
    assert_eq!((&*over_tcp.outcome(), over_tcp.header("alt-svc")), ("staff", None));
    assert!(request.clone().h3().try_send().await.is_err());
    assert_eq!(request.sni("a.test").h3().await.status, 421);
    assert_eq!(proxy.backend("staff").requests().len(), 1);
}

#[test]
fn port_0_gives_one_that_is_free_for_udp_too() {
    in_own_network(async {
        std::fs::write("/proc/sys/net/ipv4/ip_local_port_range", "40000 40199").unwrap();
        let is_taken = |port: &u16| port % 8 < 6;
        let taken = (40000..40200).filter(is_taken).map(|port| UdpSocket::bind(("127.0.0.1", port)).unwrap());
        let _taken = Vec::from_iter(taken);
        for _ in 0..5 {
            let proxy = postern("--http3").serve(site()).await;
            assert_eq!(proxy.get("https://a.test/").h3().await.outcome(), "app");
        }
    });
}
