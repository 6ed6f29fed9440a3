//! The host and the target: how they are read, and the bytes that the backend gets.

use testkit::{Bare, ingress};
use tokio::io::AsyncReadExt;

use crate::frames::{END_HEADERS, END_STREAM, Frames, HEADERS, block};
use crate::rig::{Rig, Wire, crlf, head, on_each, on_each_pairing, on_pairings, recorded};
use crate::{postern, site};

const UNUSUAL: [&[u8]; 5] =
    [br#"/a?x={"b":1}"#, b"/<a>/`b`?c=<d>", b"/caf\xe9?q=\xff\xfe", "/é?é".as_bytes(), br"/a\b^c[d]?e=%zz%"];

#[tokio::test]
async fn a_target_reaches_the_backend_as_it_was_sent() {
    on_each_pairing("", async |mut rig| {
        for target in ["/p/a%2Fb", "/a%3F%23%25%2f", "//a/./b/../c;d", "/a?", "/a?b=%26&c=+&&", "/a?b?c/../"]
        {
            let (mut arrival, _pending) = rig.send(&format!("GET {target}"), &[]).await;
            arrival.answer(204, &[], "");
            assert_eq!(arrival.target(), target);
            if rig.backend.is_http2() {
                let scheme = if rig.backend.is_tls() { "https" } else { "http" };
                assert_eq!(arrival.head.uri.to_string(), format!("{scheme}://a.test{target}"));
            } else {
                assert_eq!(arrival.head.headers["host"], "a.test");
            }
        }
    })
    .await;
}

#[tokio::test]
async fn bytes_that_nginx_accepts_pass_unchanged() {
    on_each([Wire::Http1, Wire::Http1Tls], async |wire| {
        let backend = Bare::start().await;
        let proxy = postern("").serve((site(), backend.service())).await;
        let mut client = wire.raw(&proxy).await;
        for target in UNUSUAL {
            let line = [b"POST ", target, b" HTTP/1.1\r\n"].concat();
            client.send([&line, crlf("Host: a.test|Content-Length: 8||").as_bytes()].concat()).await;
            let (mut connection, mut received) = (backend.accept().await, line.clone());
            connection.stream.read_exact(&mut received).await.unwrap();
            assert_eq!(received.escape_ascii().to_string(), line.escape_ascii().to_string());
            // The body looks like a request, and must not be treated as one.
            client.send("GET /<b>").await;
            connection.read_until("\r\n\r\nGET /<b>").await;
            connection.send(crlf("HTTP/1.1 204 No Content|Connection: close||")).await;
            assert!(client.read_until("\r\n\r\n").await.starts_with("HTTP/1.1 204 "));
        }
    })
    .await;
}

#[tokio::test]
async fn in_a_pipelined_request_such_bytes_are_refused_and_never_altered() {
    let proxy = postern("").serve(site()).await;
    let mut client = Wire::Http1.raw(&proxy).await;
    client.send(head("GET /first", "") + &head("GET /<second>", "")).await;
    let responses = client.read_to_end().await;
    assert!(responses.starts_with("HTTP/1.1 200 ") && responses.contains("HTTP/1.1 400 "), "{responses}");
    assert_eq!(proxy.backend("app").requests().len(), 1);
}

#[tokio::test]
async fn bytes_that_http2_cannot_carry_reach_its_backend_escaped() {
    let mut rig = Rig::start(Wire::Http1, Wire::Http2, "").await;
    let mut client = rig.client.raw(&rig.proxy).await;
    client.send(b"GET /<\xff>?x=\"b\" HTTP/1.1\r\nHost: a.test\r\n\r\n").await;
    assert_eq!(rig.origin.next().await.target(), "/%3C%FF%3E?x=%22b%22");
}

#[tokio::test]
async fn no_spelling_of_a_path_skips_its_protection() {
    on_each_pairing("", async |mut rig| {
        let admin = ingress("admin").host("a.test", ["Prefix /admin -> app"]);
        rig.apply(site(), admin.annotate("nginx/allowlist-source-range", "192.0.2.0/24")).await;
        for (status, reason, targets) in [
            (
                403,
                "address_denied",
                &["/x/../admin", "//admin", "/%61dmin", "/admin%2Fx", "/x/%2e%2e/admin"][..],
            ),
            (400, "ambiguous_path", &["/admin;x", "/x/..;/admin", "/admin/../x", "/x\\..\\admin"]),
            (400, "bad_path", &["/../admin", "/a%00", "/a%zz"]),
        ] {
            for target in targets {
                assert_eq!(rig.request("GET", target).await.status, status, "{target}");
                recorded(&rig.proxy, target, status, reason).await;
            }
        }
        assert!(rig.origin.is_untouched());
    })
    .await;
}

#[tokio::test]
async fn a_rewrite_keeps_the_clients_encoding_and_makes_no_dot_segment() {
    on_each_pairing("", async |mut rig| {
        let paths = ["Prefix /svc -> app"];
        rig.apply(ingress("site").host("a.test", paths).annotate("postern/replace-prefix", "/v2"), ()).await;
        for (sent, received) in
            [("/svc/q/a%2Fb/a%24b?x=%26", "/v2/q/a%2Fb/a%24b?x=%26"), ("/svc/a/../b", "/v2/b")]
        {
            let (mut arrival, _pending) = rig.send(&format!("GET {sent}"), &[]).await;
            arrival.answer(204, &[], "");
            assert_eq!(arrival.target(), received);
        }
        // Some backends drop the parameter, and would then climb out of `/v2`.
        assert_eq!(rig.request("GET", "/svc/..;/admin").await.status, 400);
        recorded(&rig.proxy, "/svc/..;/admin", 400, "unsafe_rewrite").await;
    })
    .await;
}

#[tokio::test]
async fn a_redirect_names_the_validated_host_whatever_the_path() {
    let proxy = postern("").serve(site().annotate("postern/https-redirect", true)).await;
    let response = proxy.get("http://A.test.:8080//evil.test/%0d%0a?x").await;
    assert_eq!(response.header("location"), Some("https://a.test//evil.test/%0d%0a?x"));
}

#[tokio::test]
async fn an_absolute_target_or_an_odd_host_is_routed_by_its_name_and_passed_on() {
    on_pairings(
        |client, _| !client.is_http2(),
        "",
        async |mut rig| {
            for (target, header, host, path) in [
                ("http://a.test:9/x?y", "b.test", "a.test:9", "/x?y"),
                ("http://a.test?y", "b.test", "a.test", "/?y"),
                ("/x", "A.Test.:8443", "A.Test.:8443", "/x"),
            ] {
                let mut client = rig.client.raw(&rig.proxy).await;
                client.send(crlf(&format!("GET {target} HTTP/1.1|Host: {header}||"))).await;
                let mut arrival = rig.origin.next().await;
                arrival.answer(204, &[], "");
                let received = arrival.head;
                match rig.backend.is_http2() {
                    true => assert_eq!(received.uri.to_string(), format!("http://{host}{path}")),
                    false => {
                        assert!(received.uri == path && received.headers["host"] == host, "{received:?}")
                    }
                }
            }
        },
    )
    .await;
}

#[tokio::test]
async fn a_doubtful_host_a_connect_and_a_server_wide_options_stop_here() {
    let proxy = postern("").serve(site().default_backend("app")).await;
    for (request, status) in [
        (crlf("GET / HTTP/1.1||"), 400),
        (head("GET /", "Host: a.test|"), 400),
        (crlf("GET / HTTP/1.1|Host: u@a.test||"), 400),
        (crlf("GET / HTTP/1.1|Host: a.test/x||"), 400),
        (head("GET http://u@a.test/", ""), 400),
        (head("GET a.test", ""), 400),
        (head("GET *", ""), 400),
        (head("CONNECT a.test:80", ""), 405),
        (head("OPTIONS *", ""), 200),
    ] {
        let mut client = Wire::Http1.raw(&proxy).await;
        client.send(&request).await;
        assert!(client.read_until("\r\n").await.starts_with(&format!("HTTP/1.1 {status} ")), "{request}");
    }

    let get = |path| vec![(":method", "GET"), (":scheme", "https"), (":path", path)];
    let mut client = Frames::connect(&proxy).await;
    for (stream, (fields, status, reason)) in (1..).step_by(2).zip([
        ([get("/differs"), vec![(":authority", "a.test"), ("host", "b.test")]].concat(), 400, "bad_host"),
        ([get("/userinfo"), vec![(":authority", "u@a.test")]].concat(), 400, "bad_host"),
        (get("/nameless"), 400, "bad_host"),
    ]) {
        client.send(HEADERS, END_HEADERS | END_STREAM, stream, &block(&fields)).await;
        recorded(&proxy, fields[2].1, status, reason).await;
    }
    client
        .send(HEADERS, END_HEADERS, 7, &block(&[(":method", "CONNECT"), (":authority", "a.test:80")]))
        .await;
    proxy.metric(r#"postern_requests_total{reason="connect_method"}"#, |count| count == 2.0).await;
    assert!(proxy.backend("app").requests().is_empty());
}
