//! Which headers cross the proxy, and in what shape.

use testkit::Bare;

use crate::rig::{Wire, crlf, head, on_each, on_each_pairing};
use crate::{postern, site};

#[tokio::test]
async fn a_stranger_cannot_choose_what_the_backend_believes_about_it() {
    let removed = [
        "forwarded",
        "x-forwarded-user",
        "x-forwarded-client-cert",
        "ssl-client-verify",
        "x_real_ip",
        "x.real.ip",
        "proxy",
        "proxy-authorization",
    ];
    let replaced = [
        "x-forwarded-for",
        "x-real-ip",
        "x-forwarded-host",
        "x-forwarded-proto",
        "x-forwarded-port",
        "x-request-id",
    ];
    let forged: Vec<_> = removed.iter().chain(&replaced).flat_map(|name| [(*name, "192.0.2.1"); 2]).collect();
    on_each_pairing("", async |mut rig| {
        let (arrival, _pending) = rig.send("GET /", &forged).await;
        let headers = &arrival.head.headers;
        assert!(!headers.values().any(|value| value == "192.0.2.1"), "{headers:?}");
        let (scheme, port) = if rig.client.is_tls() { ("https", "443") } else { ("http", "80") };
        for (name, value) in replaced.into_iter().zip(["127.0.0.1", "127.0.0.1", "a.test", scheme, port]) {
            assert_eq!(Vec::from_iter(headers.get_all(name)), [value], "{name}");
        }
    })
    .await;
}

#[tokio::test]
async fn split_cookies_are_joined_and_large_or_repeated_headers_pass() {
    let (cookie, session) = (format!("c={}", "c".repeat(16 << 10)), format!("s={}", "s".repeat(16 << 10)));
    on_each_pairing("", async |mut rig| {
        let joined = format!("a=1; b=2; {cookie}");
        let split = [("cookie", "a=1"), ("cookie", "b=2"), ("cookie", &cookie)];
        let single = [("cookie", joined.as_str())];
        let (mut arrival, pending) =
            rig.send("GET /", if rig.client.is_http2() { &split } else { &single }).await;
        assert_eq!(Vec::from_iter(arrival.head.headers.get_all("cookie")), [&joined]);
        arrival.answer(200, &[("set-cookie", &session), ("set-cookie", "t=1"), ("set-cookie", &session)], "");
        let response = pending.response().await;
        assert_eq!(Vec::from_iter(response.headers().get_all("set-cookie")), [&session, "t=1", &session]);
    })
    .await;
}

#[tokio::test]
async fn hop_by_hop_headers_of_a_request_stop_here() {
    let backend = Bare::start().await;
    let proxy = postern("").serve((site(), backend.service())).await;
    let mut client = Wire::Http1.raw(&proxy).await;
    let fields = "Connection: x-one, host|Connection: X-Two, x-forwarded-for|X-One: 1|X-Two: 2|Keep-Alive: 5|\
        Proxy-Connection: keep-alive|TE: gzip|Upgrade: websocket|X-Kept: 3|";
    client.send(head("GET /", fields)).await;
    let (_connection, received) = backend.request().await;
    let mut lines: Vec<_> =
        received.trim_end().lines().filter(|line| !line.starts_with("x-request-id")).collect();
    lines.sort_unstable();
    let wanted = "GET / HTTP/1.1|host: a.test|x-forwarded-for: 127.0.0.1|x-forwarded-host: a.test|\
        x-forwarded-port: 80|x-forwarded-proto: http|x-kept: 3|x-real-ip: 127.0.0.1";
    assert_eq!(lines.join("|"), wanted);
}

#[tokio::test]
async fn hop_by_hop_headers_and_interim_responses_of_a_backend_stop_here() {
    on_each([Wire::Http1, Wire::Http2Tls], async |client| {
        let backend = Bare::start().await;
        let proxy = postern("").serve((site(), backend.service())).await;
        let response = tokio::spawn(client.request(&proxy, "GET", "/").into_future());
        let (mut connection, _) = backend.request().await;
        let text = "HTTP/1.1 100 Continue||HTTP/1.1 103 Early Hints|Link: </a>||HTTP/1.1 200 OK|\
            Connection: x-one|Connection: close|X-One: 1|Keep-Alive: timeout=5|Proxy-Connection: close|\
            Upgrade: h2|X-Kept: 2|Content-Length: 2||ok";
        connection.send(crlf(text)).await;
        let response = response.await.unwrap();
        let mut names: Vec<_> = response.headers.keys().map(|name| name.as_str()).collect();
        names.sort_unstable();
        assert_eq!(names, ["content-length", "date", "server", "x-kept"]);
        assert_eq!((response.status, response.text().as_str()), (200, "ok"));
    })
    .await;
}

#[tokio::test]
async fn an_odd_line_in_a_response_costs_only_that_line() {
    let backend = Bare::start().await;
    let proxy = postern("").serve((site(), backend.service())).await;
    let response = tokio::spawn(Wire::Http1.request(&proxy, "GET", "/").into_future());
    let (mut connection, _) = backend.request().await;
    let text =
        "HTTP/1.1 200 OK|X-Item[0]: 1|Set-Cookie: a=\x01|no-cache|X-Folded: a|\tb|Content-Length: 2||ok";
    connection.send(crlf(&("HTTP/1.1 102 Processing||".repeat(100) + text))).await;
    let response = response.await.unwrap();
    assert_eq!((response.status, response.text().as_str()), (200, "ok"));
    assert_eq!((response.header("x-folded"), response.header("set-cookie")), (Some("a b"), None));
}

#[tokio::test]
async fn names_keep_their_spelling_both_ways_only_when_asked() {
    let cases = [
        (Wire::Http1, "--preserve-header-case", ["SOAPAction", "X-Real-IP", "x-ODD-one"]),
        (Wire::Http1Tls, "--preserve-header-case", ["SOAPAction", "X-Real-IP", "x-ODD-one"]),
        (Wire::Http1, "", ["soapaction", "x-real-ip", "x-odd-one"]),
    ];
    on_each(cases, async |(wire, flags, [sent, ours, replied])| {
        let backend = Bare::start().await;
        let proxy = postern(flags).serve((site(), backend.service())).await;
        let mut client = wire.raw(&proxy).await;
        let request = head("GET /", "SOAPAction: Go|");
        for _ in 0..2 {
            client.send(&request).await;
            let (mut connection, received) = backend.request().await;
            assert!(received.contains(&crlf(&format!("|{sent}: Go|"))), "{received}");
            assert!(received.contains(&crlf(&format!("|{ours}: "))), "{received}");
            connection
                .send(crlf("HTTP/1.1 200 OK|x-ODD-one: V|Connection: close|Content-Length: 4||a: b"))
                .await;
            let response = client.read_until("\r\n\r\na: b").await;
            assert!(response.contains(&crlf(&format!("|{replied}: V|"))), "{response}");
        }
    })
    .await;
}

#[tokio::test]
async fn the_log_keeps_a_clients_text_as_text_and_leaves_credentials_out() {
    let proxy = postern("").serve(site()).await;
    let mut client = Wire::Http1.raw(&proxy).await;
    let fields = "User-Agent: \"},{\"status\":1\t\\|Authorization: Bearer hunter2|Cookie: id=hunter2|";
    client.send(head("GET /logged", fields)).await;
    assert_eq!(proxy.access("/logged").await["user_agent"], "\"},{\"status\":1\t\\");
    assert!(!(proxy.process.stdout() + &proxy.process.stderr()).contains("hunter2"));
}
