//! What the backend receives: headers, bodies, the protocol and mirrored copies.

use testkit::{Backend, Bare, Proxy, Raw, ingress};

use crate::{dialect, postern, route, site};

#[tokio::test]
async fn the_backend_gets_the_headers_that_ingress_nginx_sends() {
    let proxy = dialect().serve(site("a", &[])).await;
    let claims =
        ["x-real-ip", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-forwarded-port"];
    let others =
        ["x-scheme", "x-forwarded-scheme", "x-request-id", "forwarded", "proxy", "keep-alive", "a_b"];
    for (scheme, port) in [("http", "80"), ("https", "443")] {
        let request = proxy.get(&format!("{scheme}://a.test:81/"));
        let response =
            claims.iter().chain(&others).fold(request, |request, name| request.header(name, "claim")).await;
        let mut received = response.echo().headers;
        received.sort();
        let expected = [
            ("forwarded", "claim"),
            ("host", "a.test:81"),
            ("x-forwarded-for", "127.0.0.1"),
            ("x-forwarded-host", "a.test:81"),
            ("x-forwarded-port", port),
            ("x-forwarded-proto", scheme),
            ("x-forwarded-scheme", scheme),
            ("x-original-forwarded-for", "claim"),
            ("x-original-forwarded-host", "claim"),
            ("x-real-ip", "127.0.0.1"),
            ("x-request-id", "claim"),
            ("x-scheme", scheme),
        ];
        assert_eq!(received, expected.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }

    let request = proxy.get("http://a.test/").header("x-original-forwarded-for", "claim");
    let response =
        request.header("x-echo-header", "server: app").header("x-echo-header", "x-accel-buffering: no").await;
    let echo = response.echo();
    let id = echo.header("x-request-id").unwrap();
    assert!(id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()), "{id}");
    assert_eq!(echo.header("x-original-forwarded-for"), None);
    assert_eq!(["server", "x-request-id", "x-accel-buffering"].map(|name| response.header(name)), [None; 3]);
}

#[tokio::test]
async fn header_names_keep_their_spelling_and_any_upgrade_passes() {
    let app = Bare::start().await;
    let proxy = dialect().serve((site("a", &[]), app.service())).await;
    let mut client = Raw::connect(proxy.http).await;
    client
        .send(
            "GET / HTTP/1.1\r\nHost: a.test\r\nSOAPAction: x\r\nUpgrade: tcp\r\nConnection: Upgrade\r\n\r\n",
        )
        .await;
    let mut server = app.accept().await;
    let head = server.read_until("\r\n\r\n").await;
    assert!(head.contains("\r\nSOAPAction: x\r\n"), "{head}");
    assert!(
        ["upgrade: tcp", "connection: upgrade"].iter().all(|line| head.to_lowercase().contains(line)),
        "{head}"
    );
    server
        .send(
            "HTTP/1.1 101 Switching Protocols\r\nUpgrade: tcp\r\nConnection: Upgrade\r\nX-iD: 1\r\n\r\nhello",
        )
        .await;
    assert!(client.read_until("hello").await.contains("\r\nX-iD: 1\r\n"));
}

#[tokio::test]
async fn annotations_set_the_host_the_version_and_the_connection_header() {
    let sites = [
        site("vhost", &[("upstream-vhost", "$service_name.$namespace.svc")]),
        site("old", &[("proxy-http-version", "1.0")]),
        site("close", &[("connection-proxy-header", "close")]),
        site("open", &[("connection-proxy-header", "keep-alive")]),
        site("grpc", &[("backend-protocol", "GRPC")]),
    ];
    for postern in [dialect(), postern()] {
        let proxy = postern.serve(&sites).await;
        let echo = async |name| proxy.get(&format!("http://{name}.test/")).await.echo();
        let vhost = echo("vhost").await;
        assert_eq!(
            ["host", "x-forwarded-host"].map(|name| vhost.header(name)),
            ["app.shop.svc", "vhost.test"].map(Some)
        );
        assert_eq!([echo("old").await.version, echo("grpc").await.version], ["HTTP/1.0", "HTTP/2.0"]);
        let [first, second] = [echo("close").await, echo("close").await];
        assert_eq!(first.header("connection"), Some("close"));
        assert_ne!(first.connection, second.connection);
        assert_eq!(echo("open").await.header("connection"), Some("keep-alive"));
    }
}

#[tokio::test]
async fn bodies_are_limited_whether_or_not_their_length_is_declared() {
    const MIB: usize = 1 << 20;
    let sizes = [("small", "2K"), ("free", "0"), ("invalid", "10mb")];
    let sites = (site("usual", &[]), sizes.map(|(name, size)| site(name, &[("proxy-body-size", size)])));
    let (theirs, ours) = (dialect().serve(&sites).await, postern().serve(&sites).await);
    for (proxy, name, bytes, status) in [
        (&theirs, "usual", MIB, "200"),
        (&theirs, "usual", MIB + 1, "413"),
        (&theirs, "invalid", MIB + 1, "413"),
        (&theirs, "free", 2 * MIB, "200"),
        (&theirs, "small", 2048, "200"),
        (&theirs, "small", 2049, "413"),
        (&ours, "small", 2049, "413"),
        (&ours, "usual", 2 * MIB, "200"),
    ] {
        let body = "x".repeat(bytes);
        let mut declared = post(proxy, name, &format!("Content-Length: {bytes}")).await;
        if status == "200" {
            declared.send(&body).await;
        }
        let mut chunked = post(proxy, name, "Transfer-Encoding: chunked").await;
        chunked.send(format!("{bytes:x}\r\n{body}\r\n0\r\n\r\n")).await;
        for mut client in [declared, chunked] {
            assert_eq!(&client.read_until("\r\n").await[9..12], status, "{bytes} bytes to {name}");
        }
    }
    assert_eq!(theirs.backend("app").requests().len(), 6);
}

#[tokio::test]
async fn a_chunked_body_arrives_with_its_length_unless_buffering_is_off() {
    let streaming = Bare::start().await;
    let sites = [
        site("usual", &[]),
        site("roomy", &[("client-body-buffer-size", "1m")]),
        route("streamed", "streaming", &[("proxy-request-buffering", "off")]),
    ];
    let proxy =
        dialect().flags("--max-spool-size 256k").serve((sites, streaming.service_named("streaming"))).await;
    for (name, bytes, fits) in
        [("usual", 10, true), ("usual", 200_000, true), ("usual", 500_000, false), ("roomy", 500_000, true)]
    {
        let mut client = post(&proxy, name, "Transfer-Encoding: chunked").await;
        client.send(format!("{bytes:x}\r\n{}\r\n0\r\n\r\n", "x".repeat(bytes))).await;
        assert_eq!(&client.read_until("\r\n").await[9..12], "200", "{name} {bytes}");
        let echo = proxy.backend("app").requests().pop().unwrap();
        let length = fits.then(|| bytes.to_string());
        assert_eq!((echo.body_bytes, echo.header("content-length")), (bytes, length.as_deref()));
        assert_eq!(echo.header("transfer-encoding"), (!fits).then_some("chunked"));
    }

    let mut client = post(&proxy, "streamed", "Transfer-Encoding: chunked").await;
    client.send("5\r\nearly\r\n").await;
    let received = streaming.accept().await.read_until("early").await;
    assert!(received.to_lowercase().contains("transfer-encoding: chunked"), "{received}");
}

#[tokio::test]
async fn a_mirror_gets_a_copy_of_each_admitted_request_and_cannot_delay_it() {
    let mirror = Backend::start("mirror");
    mirror.behave(|behaviour| behaviour.hold = true);
    let url = format!("http://{}/copy$request_uri", mirror.address);
    let target = ("mirror-target", &*url);
    let sites = [
        site("denied", &[target, ("allowlist-source-range", "192.0.2.1")]),
        site("whole", &[target]),
        site("bodyless", &[target, ("mirror-request-body", "off"), ("mirror-host", "shadow.test")]),
    ];
    let proxy = dialect().serve(sites).await;
    proxy.expect(["http://denied.test/ -> 403"]).await;
    for (count, name, host, bytes) in [(1, "whole", "127.0.0.1", 5), (2, "bodyless", "shadow.test", 0)] {
        let echo = proxy.request("POST", &format!("http://{name}.test/x?y")).body("hello").await.echo();
        assert_eq!((&*echo.backend, echo.body_bytes), ("app", 5));
        mirror.received(count).await;
        let copy = mirror.requests().pop().unwrap();
        assert_eq!((&*copy.method, &*copy.target, copy.body_bytes), ("POST", "/copy/x?y", bytes));
        assert_eq!((copy.header("host"), copy.header("x-real-ip")), (Some(host), None));
    }
    assert_eq!(mirror.requests().len(), 2);
}

#[tokio::test]
async fn a_backend_can_redirect_internally_with_x_accel_redirect() {
    let proxy =
        dialect().serve(ingress("a").host("a.test", ["Prefix / -> app", "Prefix /files -> files"])).await;
    let redirect = ("x-accel-redirect".into(), "/files/7?signed".into());
    proxy.backend("app").behave(|behaviour| behaviour.headers = vec![redirect]);
    let response = proxy.request("POST", "http://a.test/download").await;
    let echo = response.echo();
    assert_eq!([echo.backend, echo.method, echo.target], ["files", "GET", "/files/7?signed"]);
    assert_eq!(response.header("x-accel-redirect"), None);
}

#[tokio::test]
async fn variables_see_the_forwarded_address_after_an_internal_redirect() {
    let files = crate::annotated("files", &[("upstream-vhost", "$http_x_real_ip")])
        .host("a.test", ["Prefix /files -> files"]);
    let proxy = dialect().serve((ingress("app").host("a.test", ["Prefix / -> app"]), files)).await;
    let redirect = ("x-accel-redirect".into(), "/files/7".into());
    proxy.backend("app").behave(|behaviour| behaviour.headers = vec![redirect]);
    let echo = proxy.get("http://a.test/download").header("x-real-ip", "192.0.2.1").await.echo();
    assert_eq!((&*echo.backend, echo.header("host")), ("files", Some("127.0.0.1")));
}

#[tokio::test]
async fn an_internal_redirect_starts_again_from_the_clients_own_headers() {
    let auth = [("auth-type", "basic"), ("auth-secret", "users")];
    let app = crate::annotated("app", &auth)
        .annotate("nginx/upstream-vhost", "inner.test")
        .host("a.test", ["Prefix / -> app"]);
    let files = crate::annotated("files", &auth).host("a.test", ["Prefix /files -> files"]);
    let proxy =
        dialect().serve((app, files, testkit::secret("users", [("auth", "ann:{PLAIN}secret")]))).await;
    proxy
        .backend("app")
        .behave(|behaviour| behaviour.headers = vec![("x-accel-redirect".into(), "/files/7".into())]);
    let echo =
        proxy.get("http://a.test/download").header("authorization", "Basic YW5uOnNlY3JldA==").await.echo();
    assert_eq!(
        (&*echo.backend, echo.header("host"), echo.header("authorization")),
        ("files", Some("a.test"), None)
    );
}

async fn post(proxy: &Proxy, name: &str, framing: &str) -> Raw {
    let mut client = Raw::connect(proxy.http).await;
    client.send(format!("POST / HTTP/1.1\r\nHost: {name}.test\r\n{framing}\r\n\r\n")).await;
    client
}
