//! What a backend learns about the client, and what ordinary traffic passes by default.

use testkit::{Raw, Request, ingress};

use crate::postern;
use crate::scenarios::site;

#[tokio::test]
async fn a_strangers_forwarding_headers_are_replaced() {
    let proxy = postern().serve(site()).await;
    for (scheme, port) in [("http", "80"), ("https", "443")] {
        let mut request = proxy.get(&format!("{scheme}://a.test:8080/"));
        for name in ["forwarded", "x-real-ip", "x-forwarded-for", "x-forwarded-proto", "x-forwarded-host"] {
            request = request.header(name, "192.0.2.7");
        }
        let echo = request.await.echo();
        for (name, value) in [
            ("x-real-ip", "127.0.0.1"),
            ("x-forwarded-for", "127.0.0.1"),
            ("x-forwarded-proto", scheme),
            ("x-forwarded-host", "a.test:8080"),
            ("x-forwarded-port", port),
        ] {
            assert_eq!(echo.header(name), Some(value), "{name}");
        }
        assert_eq!(echo.header("forwarded"), None);
    }
}

#[tokio::test]
async fn only_a_trusted_balancer_can_say_that_a_request_was_https() {
    for (trusted, outcome) in [("127.0.0.0/8", "app"), ("192.0.2.0/24", "308")] {
        let redirecting = site().annotate("postern/https-redirect", true);
        let proxy = postern().flags(&format!("--trusted-proxies {trusted}")).serve(redirecting).await;
        assert_eq!(proxy.get("http://a.test/").header("x-forwarded-proto", "https").await.outcome(), outcome);
        proxy.expect(["http://a.test/ -> 308"]).await;
    }
}

#[tokio::test]
async fn behind_a_trusted_balancer_the_client_is_the_last_stranger_in_the_chain() {
    let proxy = postern().flags("--trusted-proxies 127.0.0.0/8,10.0.0.0/8").serve(site()).await;
    let response =
        proxy.get("http://a.test/").header("x-forwarded-for", "198.51.100.1, 192.0.2.7, 10.0.0.1").await;
    assert_eq!(response.echo().header("x-real-ip"), Some("192.0.2.7"));
    assert_eq!(proxy.access("/").await["client"], "192.0.2.7");
}

#[test]
fn a_socket_marked_as_secure_is_not_redirected() {
    // A fixed port is only certain to be free in a network of the test's own.
    testkit::in_own_network(async {
        let secure = "127.0.0.1:8081";
        let redirecting = site().annotate("postern/https-redirect", true);
        let proxy = postern().flags(&format!("--secure-http-addr {secure}")).serve(redirecting).await;
        let echo = Request::new(secure.parse().unwrap(), "GET", "http://a.test/").await.echo();
        assert_eq!(echo.header("x-forwarded-proto"), Some("https"));
        proxy.expect(["http://a.test/ -> 308"]).await;
    });
}

#[tokio::test]
async fn hop_by_hop_headers_stop_here_and_cannot_remove_ours() {
    let proxy = postern().serve(site()).await;
    let request =
        proxy.get("http://a.test/").header("connection", "x-hop, x-forwarded-for").header("x-hop", 1);
    let echo = request.header("keep-alive", "timeout=5").header("proxy", "http://b.test").await.echo();
    assert_eq!(["x-hop", "keep-alive", "proxy"].map(|name| echo.header(name)), [None; 3]);
    assert_eq!(echo.header("x-forwarded-for"), Some("127.0.0.1"));
}

#[tokio::test]
async fn an_http2_request_reaches_an_http1_backend_with_its_cookies_joined() {
    let proxy = postern().serve(site()).await;
    let echo =
        proxy.get("https://a.test/x?y").h2().header("cookie", "a=1").header("cookie", "b=2").await.echo();
    assert_eq!((&*echo.version, &*echo.target), ("HTTP/1.1", "/x?y"));
    assert_eq!((echo.header("host"), echo.header("cookie")), (Some("a.test"), Some("a=1; b=2")));
}

#[tokio::test]
async fn large_headers_and_bodies_pass_by_default() {
    let proxy = postern().serve(site()).await;
    let (cookie, set_cookie) = ("c".repeat(16_000), "s".repeat(32_000));
    proxy.backend("app").behave(|app| app.headers.push(("set-cookie".into(), set_cookie.clone())));
    let response =
        proxy.request("PUT", "http://a.test/").header("cookie", &cookie).body(vec![0; 20_000_000]).await;
    let echo = response.echo();
    assert_eq!((echo.header("cookie"), echo.body_bytes), (Some(&*cookie), 20_000_000));
    assert_eq!(response.header("set-cookie"), Some(&*set_cookie));
}

#[tokio::test]
async fn a_malformed_request_reaches_no_backend() {
    let proxy = postern().serve((site(), ingress("any").host("", ["Prefix / -> app"]))).await;
    for (rest, status) in [
        ("\r\n", 400),
        ("Host: a.test\r\nHost: b.test\r\n\r\n", 400),
        ("Host: a.test\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400),
        ("Host: a.test\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", 501),
    ] {
        let mut client = Raw::connect(proxy.http).await;
        client.send(format!("POST / HTTP/1.1\r\n{rest}")).await;
        let line = client.read_until("\r\n").await;
        assert!(line.starts_with(&format!("HTTP/1.1 {status} ")), "{rest:?}: {line}");
    }
    assert_eq!(proxy.backend("app").requests().len(), 0);
}

#[tokio::test]
async fn an_absolute_target_overrules_host() {
    let proxy = postern().serve(site()).await;
    let mut client = Raw::connect(proxy.http).await;
    client.send("GET http://a.test/x HTTP/1.1\r\nHost: b.test\r\n\r\n").await;
    assert_eq!(client.read_until("\r\n").await, "HTTP/1.1 200 OK\r\n");
    let echo = &proxy.backend("app").requests()[0];
    assert_eq!((&*echo.target, echo.header("host")), ("/x", Some("a.test")));
}
