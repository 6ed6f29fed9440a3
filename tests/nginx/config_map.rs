//! ingress-nginx's ConfigMap. Each test changes it under a running proxy.

use std::io::{Read, Write};

use flate2::read::GzDecoder;
use http_body_util::BodyExt;
use testkit::{Bare, Raw, TLS12, config_map, ingress};

use crate::external_auth::{auth_service, response_with};
use crate::{configured, route, settings, site};

#[tokio::test]
async fn it_gives_annotations_their_defaults() {
    let sites =
        [site("a", &[]), site("own", &[("proxy-body-size", "1k"), ("whitelist-source-range", "127.0.0.1")])];
    let mut proxy = configured().serve((&sites, settings([("proxy-body-size", "4")]))).await;
    for (url, status) in [("http://a.test/", 413), ("http://own.test/", 200)] {
        assert_eq!(proxy.request("POST", url).body("hello").await.status, status);
    }
    proxy.apply((&sites, settings([("whitelist-source-range", "192.0.2.0/24")]))).await;
    proxy.expect(["http://a.test/ -> 403", "http://own.test/ -> app"]).await;

    let forced = [
        ("force-ssl-redirect", "true"),
        ("http-redirect-code", "301"),
        ("no-tls-redirect-locations", "/plain"),
    ];
    proxy.apply((&sites, ingress("plain").host("a.test", ["Prefix /plain -> app"]), settings(forced))).await;
    proxy.expect(["http://a.test/ -> 301", "http://a.test/plain -> app"]).await;
}

#[tokio::test]
async fn it_blocks_clients_and_sets_statuses_hsts_and_tls_versions() {
    let sites = [site("a", &[]), site("limited", &[("limit-rpm", "1"), ("limit-burst-multiplier", "1")])];
    let keys = [
        ("block-user-agents", "~*badbot"),
        ("limit-req-status-code", "429"),
        ("hsts-max-age", "60"),
        ("hsts-include-subdomains", "false"),
        ("hsts-preload", "true"),
        ("ssl-protocols", "TLSv1.3"),
    ];
    let mut proxy = configured().serve((&sites, settings(keys))).await;
    assert_eq!(proxy.get("http://a.test/").header("user-agent", "a BadBot/1").await.status, 403);
    proxy.expect(["app", "app", "429"].map(|outcome| format!("http://limited.test/ -> {outcome}"))).await;
    let secure = proxy.get("https://a.test/");
    assert_eq!(secure.clone().await.header("strict-transport-security"), Some("max-age=60; preload"));
    assert!(secure.clone().tls_version(&TLS12).try_send().await.is_err());

    proxy.apply((&sites, settings([("hsts", "false"), ("ssl-reject-handshake", "true")]))).await;
    assert_eq!(secure.clone().tls_version(&TLS12).await.header("strict-transport-security"), None);
    assert!(secure.sni("unknown.test").try_send().await.is_err());
    proxy.apply((&sites, settings([("block-cidrs", "127.0.0.0/8")]))).await;
    proxy.expect(["http://a.test/ -> 403"]).await;
}

#[tokio::test]
async fn it_adds_and_hides_headers_and_follows_the_maps_that_hold_them() {
    let keys = settings([
        ("proxy-set-headers", "edge/requests"),
        ("add-headers", "edge/responses"),
        ("hide-headers", "X-Powered-By"),
        ("enable-underscores-in-headers", "true"),
        ("generate-request-id", "false"),
    ]);
    let objects = |colour| {
        let maps = [
            config_map("requests", [("X-Seen", "$host$uri")]),
            config_map("responses", [("X-Colour", colour)]),
        ];
        (site("a", &[]), &keys, testkit::Objects::in_namespace(&maps, "edge"))
    };
    let mut proxy = configured().serve(objects("blue")).await;
    let request =
        proxy.get("http://a.test/x").header("x-echo-header", "x-powered-by: php").header("a_b", "1");
    let response = request.clone().header("x-seen", "claim").await;
    assert_eq!(["x-colour", "x-powered-by"].map(|name| response.header(name)), [Some("blue"), None]);
    let echo = response.echo();
    assert_eq!(
        ["x-seen", "a_b", "x-request-id"].map(|name| echo.header(name)),
        [Some("a.test/x"), Some("1"), None]
    );
    proxy.apply(objects("green")).await;
    assert_eq!(request.await.header("x-colour"), Some("green"));
}

#[tokio::test]
async fn it_compresses_text_and_never_holds_an_event_back() {
    let (events, text) = (Bare::start().await, "many words ".repeat(1000));
    let objects = (site("a", &[]), route("events", "events", &[]), events.service_named("events"));
    let mut proxy = configured().serve((&objects, settings([]))).await;
    proxy.backend("app").behave(|behaviour| behaviour.body = Some(text.clone().into()));
    let sockets = proxy.sockets;
    let get = |accepted, kind: &str| {
        let request = sockets.get("http://a.test/").header("accept-encoding", accepted);
        request.header("x-echo-header", format!("content-type: {kind}"))
    };
    assert_eq!(get("gzip", "text/html").await.text(), text);

    proxy.apply((&objects, settings([("use-gzip", "true")]))).await;
    for request in [get("br, gzip", "text/html; charset=utf-8"), get("gzip", "application/json").h2()] {
        let (response, mut unpacked) = (request.await, String::new());
        GzDecoder::new(&*response.body).read_to_string(&mut unpacked).unwrap();
        assert_eq!(
            (response.header("content-encoding"), response.header("vary")),
            (Some("gzip"), Some("Accept-Encoding"))
        );
        assert!(unpacked == text && response.body.len() < text.len() / 10);
    }
    let encoded = get("gzip", "text/html").header("x-echo-header", "content-encoding: br");
    for request in [get("br", "text/html"), get("gzip;q=0", "text/html"), get("gzip", "image/png"), encoded] {
        assert!(request.await.text() == text);
    }

    proxy
        .apply((
            &objects,
            settings([("use-gzip", "true"), ("gzip-types", "*"), ("gzip-min-length", "20000")]),
        ))
        .await;
    assert!(get("gzip", "text/html").await.text() == text);
    let request = proxy.get("http://events.test/").header("accept-encoding", "gzip");
    let mut connection = request.connect().await.unwrap();
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";
    let (response, mut server) = tokio::join!(connection.stream(request), async {
        let (mut server, _) = events.request().await;
        server.send(head).await;
        server
    });
    let (mut body, mut unpacked) = (response.unwrap().into_body(), flate2::write::GzDecoder::new(Vec::new()));
    for event in ["data: 1\n\n", "data: 2\n\n"] {
        server.send(format!("9\r\n{event}\r\n")).await;
        while !unpacked.get_ref().ends_with(event.as_bytes()) {
            let frame = testkit::within(event, body.frame()).await.unwrap().unwrap();
            unpacked.write_all(frame.data_ref().unwrap()).and_then(|()| unpacked.flush()).unwrap();
        }
    }
}

#[tokio::test]
async fn it_says_whose_word_on_the_clients_address_is_believed() {
    let allowing = |name, address| site(name, &[("allowlist-source-range", address)]);
    let sites = [site("a", &[]), allowing("listed", "192.0.2.1"), allowing("last", "192.0.2.2")];
    let mut proxy = configured().serve((&sites, settings([]))).await;
    let (forwarded, chain) = (("use-forwarded-headers", "true"), "192.0.2.1, 192.0.2.2, 10.0.0.1");
    let cases: [(&[_], _, _, _); 7] = [
        (&[], "127.0.0.1", "127.0.0.1", "http a.test"),
        (&[forwarded], "192.0.2.1", "192.0.2.1", "https outer.test"),
        (
            &[forwarded, ("proxy-real-ip-cidr", "127.0.0.1,10.0.0.0/8")],
            "192.0.2.2",
            "192.0.2.2",
            "https outer.test",
        ),
        (&[forwarded, ("proxy-real-ip-cidr", "10.0.0.0/8")], "127.0.0.1", "127.0.0.1", "https outer.test"),
        (
            &[forwarded, ("compute-full-forwarded-for", "true")],
            "192.0.2.1",
            &*format!("{chain}, 127.0.0.1"),
            "https outer.test",
        ),
        (&[("enable-real-ip", "true")], "192.0.2.1", "192.0.2.1", "http a.test"),
        (
            &[("enable-real-ip", "true"), ("forwarded-for-header", "X-Client")],
            "192.0.2.9",
            "192.0.2.9",
            "http a.test",
        ),
    ];
    for (keys, client, sent_chain, origin) in cases {
        proxy.apply((&sites, settings(keys.iter().copied()))).await;
        let get = |url| proxy.get(url).header("x-forwarded-for", chain).header("x-client", "192.0.2.9");
        let request = get("http://a.test/").header("x-forwarded-proto", "https");
        let echo = request.header("x-forwarded-host", "outer.test, inner.test").await.echo();
        let [address, chain, scheme, host] = ["x-real-ip", "x-forwarded-for", "x-forwarded-proto", "host"]
            .map(|name| echo.header(name).unwrap());
        assert_eq!((address, chain, &*format!("{scheme} {host}")), (client, sent_chain, origin), "{keys:?}");
        // The first address is the client's own word, so no list believes it.
        assert_eq!(get("http://listed.test/").await.status, 403, "{keys:?}");
        let is_by_chain = ["192.0.2.1", "192.0.2.2"].contains(&client);
        assert_eq!(get("http://last.test/").await.status == 200, is_by_chain, "{keys:?}");
    }

    proxy.apply((&sites, settings([("use-proxy-protocol", "true")]))).await;
    let mut client = Raw::connect(proxy.http).await;
    client
        .send("PROXY TCP4 192.0.2.1 192.0.2.99 5000 443\r\nGET / HTTP/1.0\r\nHost: listed.test\r\n\r\n")
        .await;
    client.read_to_end().await;
    let echo = proxy.backend("app").requests().pop().unwrap();
    assert_eq!(
        ["host", "x-real-ip", "x-scheme"].map(|name| echo.header(name)),
        ["listed.test", "192.0.2.1", "https"].map(Some)
    );
}

#[tokio::test]
async fn global_auth_covers_every_ingress_that_does_not_opt_out() {
    let ((global, url), (_own, own_url)) = (auth_service(), auth_service());
    let sites = [
        site("a", &[]),
        site("out", &[("enable-global-auth", "false")]),
        site("own", &[("auth-url", &own_url)]),
        ingress("status").host("a.test", ["Prefix /status -> app"]),
    ];
    let mut proxy = configured().serve((&sites, settings([]))).await;
    proxy.expect(["http://a.test/ -> app"]).await;
    let keys = [
        ("global-auth-url", &*url),
        ("global-auth-signin", "https://id.test/"),
        ("global-auth-response-headers", "X-User"),
        ("no-auth-locations", "/status"),
    ];
    proxy.apply((&sites, settings(keys))).await;
    response_with(&global, &[("x-user", "ann")]);
    assert_eq!(proxy.get("http://a.test/").await.echo().header("x-user"), Some("ann"));
    global.behave(|behaviour| behaviour.status = Some(401));
    let lines = ["a.test/ -> 302", "a.test/status -> app", "out.test/ -> app", "own.test/ -> app"];
    proxy.expect(lines.map(|line| format!("http://{line}"))).await;
}

#[tokio::test]
async fn a_missing_or_bad_one_blocks_readiness_at_start_and_later_keeps_the_last_good_value() {
    let (good, bad) =
        (settings([("denylist-source-range", "127.0.0.1")]), settings([("denylist-source-range", "x")]));
    let sites = [site("a", &[]), site("own", &[("denylist-source-range", "192.0.2.1")])];
    let mut proxy = configured().serve((&sites, &good)).await;
    for (flawed, complaint) in [(vec![], "edge/settings"), (vec![bad], "denylist-source-range")] {
        proxy.apply((&sites, &flawed)).await;
        proxy.expect(["http://a.test/ -> 403", "http://own.test/ -> app"]).await;
        assert!(proxy.is_ready().await);
        proxy.metric("postern_last_good_in_use", |count| count == 1.0).await;

        proxy = proxy.restart().await;
        proxy.process.logged(complaint).await;
        assert!(!proxy.is_ready().await);
        proxy.expect(["http://a.test/ -> 503"]).await;
        proxy.apply((&sites, &good)).await;
        proxy.ready().await;
        proxy.expect(["http://a.test/ -> 403"]).await;
    }
}
