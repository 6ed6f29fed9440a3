//! What stands in front of the proxy: balancers, the PROXY protocol and IPv6.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use testkit::{Backend, Raw, Request, in_own_network};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use crate::rig::{Wire, dropped, head, on_each, on_each_pairing, recorded};
use crate::{postern, site};

const BALANCED: &str = "--proxy-protocol --trusted-proxies 127.0.0.1/32";
const V2: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

#[tokio::test]
async fn a_proxy_header_names_the_client_for_the_backend_the_list_and_the_log() {
    let denying = site().annotate("nginx/denylist-source-range", "203.0.113.66");
    let proxy = postern(BALANCED).serve(denying).await;
    let v6: Ipv6Addr = "2001:db8::7".parse().unwrap();
    let cases = [
        (b"PROXY TCP4 192.0.2.7 192.0.2.1 4000 80\r\n".to_vec(), "192.0.2.7"),
        (b"PROXY TCP6 2001:db8::7 2001:db8::1 4000 80\r\n".to_vec(), "2001:db8::7"),
        (b"PROXY UNKNOWN\r\n".to_vec(), "127.0.0.1"),
        (
            [V2, b"\x21\x11\0\x11", &[192, 0, 2, 8, 192, 0, 2, 1, 0, 9, 0, 80], b"\xea\0\x02id"].concat(),
            "192.0.2.8",
        ),
        ([V2, b"\x21\x21\0\x24", &v6.octets(), &v6.octets(), &[0, 9, 0, 80]].concat(), "2001:db8::7"),
        ([V2, b"\x20\0\0\0"].concat(), "127.0.0.1"),
        (b"PROXY TCP6 ::ffff:203.0.113.66 ::1 4000 80\r\n".to_vec(), "203.0.113.66"),
    ];
    on_each([Wire::Http1, Wire::Http2, Wire::Http1Tls, Wire::Http2Tls], async |wire| {
        for (case, (header, client)) in cases.iter().enumerate() {
            let (scheme, socket) = if wire.is_tls() { ("https", proxy.https) } else { ("http", proxy.http) };
            let target = format!("/{wire:?}/{case}");
            let request = Request::new(
                balancer(socket, header.clone()).await,
                "GET",
                &format!("{scheme}://a.test{target}"),
            );
            let request = request.header("x-real-ip", "198.51.100.1");
            let response = if wire.is_http2() { request.h2() } else { request }.await;
            match *client {
                "203.0.113.66" => assert_eq!(response.status, 403),
                client => assert_eq!(response.echo().header("x-real-ip"), Some(client)),
            }
            assert_eq!(proxy.access(&target).await["client"], *client);
        }
    })
    .await;
}

#[tokio::test]
async fn a_balancer_must_send_the_header_and_nobody_else_may() {
    let proxy = postern(BALANCED).serve(site()).await;
    let header = "PROXY TCP4 192.0.2.7 192.0.2.1 4000 80\r\n";
    let mut client = Raw::connect(proxy.http).await;
    client.send(header.to_owned() + &head("GET /", "Connection: close|")).await;
    assert!(client.read_to_end().await.contains(r#"["x-forwarded-for","192.0.2.7"]"#));
    for start in ["", "PROXY TCP4 nonsense 192.0.2.1 4000 80\r\n"] {
        let mut client = Raw::connect(proxy.http).await;
        client.send(start.to_owned() + &head("GET /", "")).await;
        assert_eq!(client.read_to_end().await, "");
    }
    dropped(&proxy, "bad_proxy_header", 2).await;

    let proxy = postern("--proxy-protocol --trusted-proxies 192.0.2.0/24").serve(site()).await;
    proxy.expect(["http://a.test/ -> app", "https://a.test/ -> app"]).await;
    let mut client = Raw::connect(proxy.http).await;
    client.send(header.to_owned() + &head("GET /", "")).await;
    assert!(client.read_to_end().await.starts_with("HTTP/1.1 400 "));
}

#[tokio::test]
async fn a_trusted_balancer_says_who_the_client_is_and_whether_it_used_https() {
    on_each_pairing("--trusted-proxies 127.0.0.1/32,10.0.0.0/8", async |mut rig| {
        let guarded = site().annotate("nginx/allowlist-source-range", "192.0.2.7");
        rig.apply(guarded.annotate("postern/https-redirect", true), ()).await;
        let from = |chain, scheme| [("x-forwarded-for", chain), ("x-forwarded-proto", scheme)];
        let (arrival, _pending) =
            rig.send("GET /", &from("198.51.100.1, 192.0.2.7, 10.0.0.2", "https")).await;
        assert_eq!(arrival.head.headers["x-real-ip"], "192.0.2.7");
        assert_eq!(arrival.head.headers["x-forwarded-for"], "198.51.100.1, 192.0.2.7, 10.0.0.2, 127.0.0.1");
        for (target, chain, scheme, status, reason) in [
            ("/forged", "192.0.2.7, 198.51.100.1", "https", 403, "address_denied"),
            ("/plain", "192.0.2.7", "http", 308, "https_redirect"),
        ] {
            from(chain, scheme)
                .into_iter()
                .fold(rig.request("GET", target), |all, (name, value)| all.header(name, value))
                .await;
            recorded(&rig.proxy, target, status, reason).await;
        }
    })
    .await;
}

#[tokio::test]
async fn the_socket_behind_a_balancer_that_ends_tls_is_never_redirected() {
    let proxy = postern("--secure-http-addr 127.0.0.1:0")
        .serve(site().annotate("postern/https-redirect", true))
        .await;
    let line = proxy.process.logged("secure_http=").await;
    let secure = line.split_whitespace().find_map(|word| word.strip_prefix("secure_http=")).unwrap();
    let echo = Request::new(secure.parse().unwrap(), "GET", "http://a.test/").await.echo();
    assert_eq!(
        (echo.header("x-forwarded-proto"), echo.header("x-forwarded-port")),
        (Some("https"), Some("443"))
    );
    assert_eq!(proxy.get("http://a.test/").header("x-forwarded-proto", "https").await.status, 308);
}

#[test]
fn one_socket_takes_both_families_and_a_backend_may_be_ipv6() {
    in_own_network(async {
        let backend = Backend::start_at("app", (Ipv6Addr::LOCALHOST, 0).into(), None);
        let proxy = postern("--http-addr [::]:0").serve((site().default_backend("app"), &backend)).await;
        let port = proxy.http.port();
        for socket in [SocketAddr::from((Ipv6Addr::LOCALHOST, port)), (Ipv4Addr::LOCALHOST, port).into()] {
            let echo = Request::new(socket, "GET", "http://[2001:db8::1]:80/").await.echo();
            assert_eq!(echo.header("x-forwarded-for"), Some(&*socket.ip().to_string()));
            assert_eq!(echo.header("host"), Some("[2001:db8::1]:80"));
        }
    });
}

/// Relays one connection to `proxy`, after `header` in two pieces.
async fn balancer(proxy: SocketAddr, header: Vec<u8>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        let mut onward = TcpStream::connect(proxy).await?;
        onward.set_nodelay(true)?;
        onward.write_all(&header[..9]).await?;
        let (mut client, _) = listener.accept().await?;
        onward.write_all(&header[9..]).await?;
        tokio::io::copy_bidirectional(&mut client, &mut onward).await
    });
    address
}
