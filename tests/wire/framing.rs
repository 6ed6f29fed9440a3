//! HTTP/1 framing: each message has one, and no byte of one message is ever read as another.

use tokio::io::AsyncReadExt;

use testkit::Bare;

use crate::origin::rest;
use crate::rig::{Wire, crlf, head, on_each, on_pairings, recorded};
use crate::{postern, site};

#[tokio::test]
async fn a_length_beside_chunks_is_dropped_and_the_connection_closes() {
    let backend = Bare::start().await;
    let proxy = postern("").serve((site(), backend.service())).await;
    for fields in
        ["Content-Length: 3|Transfer-Encoding: chunked|", "Transfer-Encoding: chunked|Content-Length: 3|"]
    {
        let mut client = Wire::Http1.raw(&proxy).await;
        client.send(head("POST /", fields) + &crlf("2;x=y|ab|0||") + &head("GET /smuggled", "")).await;
        let (mut connection, received) = backend.request().await;
        assert!(
            received.contains("transfer-encoding: chunked") && !received.contains("length"),
            "{received}"
        );
        assert_eq!(connection.read_until("0\r\n\r\n").await, crlf("2|ab|0||"));
        connection.send(crlf("HTTP/1.1 204 No Content|Connection: close||")).await;
        assert_eq!(client.read_to_end().await.matches("HTTP/1.1 ").count(), 1);
    }
}

#[tokio::test]
async fn a_request_whose_framing_is_in_doubt_is_refused_with_all_that_follows_it() {
    let proxy = postern("").serve(site()).await;
    for (request, status) in [
        (head("POST /", "Content-Length: 1|Content-Length: 2|"), 400),
        (head("POST /", "Content-Length: +1|"), 400),
        (head("POST /", "Content-Length : 1|"), 400),
        (head("POST /", "Transfer-Encoding: chunked, gzip|"), 400),
        (head("POST /", "Transfer-Encoding: gzip, chunked|"), 501),
        (head("POST /", "Transfer-Encoding: chunked|Transfer-Encoding: chunked|"), 501),
        (head("POST /", "X: 1| Content-Length: 1|"), 400),
        (head("POST /", "X: a\rb|"), 400),
        (crlf("POST / HTTP/1.0|Host: a.test|Transfer-Encoding: chunked||"), 400),
        (head("POST /", "Transfer-Encoding: chunked|") + &crlf("1|ab|"), 400),
        (head("POST /", "Transfer-Encoding: chunked|") + &crlf("1\na|"), 400),
        (head("POST /", "Transfer-Encoding: chunked|") + &crlf("10000000000000001|a|"), 400),
    ] {
        let mut client = Wire::Http1.raw(&proxy).await;
        client.send(request.clone() + &crlf("0||") + &head("GET /smuggled", "")).await;
        let responses = client.read_to_end().await;
        assert_eq!(responses.get(9..12), Some(&*status.to_string()), "{request:?}");
        assert_eq!(responses.matches("HTTP/1.").count(), 1, "{request:?}");
    }
    assert!(proxy.backend("app").requests().is_empty());
}

#[tokio::test]
async fn a_body_that_was_not_read_never_becomes_a_request() {
    on_pairings(
        |client, _| !client.is_http2(),
        "",
        async |mut rig| {
            let smuggled = head("GET /smuggled", "");
            let mut client = rig.client.raw(&rig.proxy).await;
            client.send(head("POST /", &format!("Content-Length: {}|", smuggled.len()))).await;
            rig.origin.next().await.answer(401, &[], "");
            assert!(client.read_until("\r\n\r\n").await.contains("connection: close"));
            client.send(&smuggled).await;
            assert_eq!(client.read_to_end().await, "");
            rig.connect().await.works().await;
            assert!(rig.origin.is_untouched());
        },
    )
    .await;
}

#[tokio::test]
async fn our_own_refusal_reaches_a_client_that_sends_its_whole_body_first() {
    let proxy = postern("").serve(()).await;
    let mut client = Wire::Http1.raw(&proxy).await;
    client.send(head("POST /", "Content-Length: 16000000|")).await;
    client.send(vec![b'x'; 16_000_000]).await;
    assert!(client.read_to_end().await.ends_with("\r\n\r\n404 Not Found\n"));
}

#[tokio::test]
async fn pipelined_requests_are_answered_in_order() {
    on_pairings(
        |client, _| !client.is_http2(),
        "",
        async |mut rig| {
            let mut client = rig.client.raw(&rig.proxy).await;
            let requests = [
                head("POST /1", "Content-Length: 3|") + "one\r\n",
                head("POST /2", "Transfer-Encoding: chunked|") + &crlf("3|two|0||"),
                head("GET /3", "Connection: close|"),
            ]
            .concat();
            // The last head is cut in two, and completed only after the second response.
            let (early, late) = requests.split_at(requests.len() - 10);
            client.send(early).await;
            for (target, body) in [("/1", "one"), ("/2", "two"), ("/3", "")] {
                if target == "/3" {
                    client.send(late).await;
                }
                let mut arrival = rig.origin.next().await;
                assert_eq!(rest(&mut arrival.body).await.unwrap().0, body);
                assert_eq!(arrival.target(), target);
                arrival.answer(200, &[], target);
                client.read_until(&format!("\r\n\r\n{target}")).await;
            }
            assert_eq!(client.read_to_end().await, "");
        },
    )
    .await;
}

#[tokio::test]
async fn an_http_10_backend_changes_nothing_for_the_client() {
    on_each([Wire::Http1, Wire::Http2Tls], async |wire| {
        let backend = Bare::start().await;
        let proxy = postern("").serve((site(), backend.service())).await;
        let request = wire.request(&proxy, "GET", "/");
        let mut client = request.connect().await.unwrap();
        for _ in 0..2 {
            let answer = async { backend.request().await.0.send(crlf("HTTP/1.0 200 OK||until close")).await };
            let (response, ()) = tokio::join!(client.stream(request.clone()), answer);
            let mut response = response.unwrap();
            assert_ne!(response.version(), http::Version::HTTP_10);
            assert_eq!(rest(response.body_mut()).await.unwrap().0, "until close");
        }
    })
    .await;
}

#[tokio::test]
async fn an_http_10_client_gets_no_chunks_and_can_tell_an_abort_from_the_end() {
    on_pairings(
        |client, _| client == Wire::Http1,
        "",
        async |mut rig| {
            for aborts in [false, true] {
                let mut client = rig.client.raw(&rig.proxy).await;
                client.send(crlf("GET / HTTP/1.0|Host: a.test||")).await;
                let mut arrival = rig.origin.next().await;
                assert_ne!(arrival.head.version, http::Version::HTTP_10);
                let down = arrival.stream(&[]);
                down.send("part").await;
                client.read_until("\r\n\r\npart").await;
                if aborts {
                    down.abort().await
                } else {
                    drop(down)
                }
                assert_eq!(client.stream.read(&mut [0]).await.ok(), (!aborts).then_some(0));
            }
        },
    )
    .await;
}

#[tokio::test]
async fn a_response_whose_framing_is_in_doubt_is_a_502_and_its_connection_is_closed() {
    let huge = format!("HTTP/1.1 200 OK|X: {}||", "x".repeat(256 << 10));
    on_each([Wire::Http1, Wire::Http2Tls], async |wire| {
        let backend = Bare::start().await;
        let proxy = postern("").serve((site(), backend.service())).await;
        let responses = [
            "SSH-2.0-OpenSSH|",
            "HTTP/1.1 200 OK|Content-Length: 1|Content-Length: 2||ab",
            "HTTP/1.1 200 OK|Transfer-Encoding: gzip, chunked||0||",
            "HTTP/1.1 101 Switching Protocols|Connection: upgrade|Upgrade: websocket||",
            &huge,
        ];
        for (case, text) in responses.into_iter().enumerate() {
            let response = tokio::spawn(wire.request(&proxy, "GET", &format!("/{case}")).into_future());
            let (mut connection, _) = backend.request().await;
            connection.send(crlf(text)).await;
            assert_eq!(response.await.unwrap().text(), "502 Bad Gateway\n");
            assert_eq!(connection.read_to_end().await, "");
            recorded(&proxy, &format!("/{case}"), 502, "bad_reply").await;
        }
    })
    .await;
}

#[tokio::test]
async fn bytes_beyond_a_response_never_reach_the_next_client() {
    let backend = Bare::start().await;
    let proxy = postern("--pool-idle-timeout 1h").serve((site(), backend.service())).await;
    let forged = crlf("HTTP/1.1 200 OK|Content-Length: 6||forged");
    for (at_once, later) in [(&*forged, ""), ("", &*forged)] {
        let response = tokio::spawn(proxy.get("http://a.test/").into_future());
        let (mut connection, _) = backend.request().await;
        connection.send(crlf("HTTP/1.1 200 OK|Content-Length: 2||ok") + at_once).await;
        assert_eq!(response.await.unwrap().text(), "ok");
        connection.send(later).await;
        assert_eq!(connection.read_to_end().await, "");
    }
}

/// A close with no response at all looks like a stale connection, and browsers then send the request again.
#[tokio::test]
async fn a_response_that_breaks_at_once_is_still_seen_to_have_begun() {
    let backend = Bare::start().await;
    let proxy = postern("").serve((site(), backend.service())).await;
    let mut client = Wire::Http1.raw(&proxy).await;
    client.send(head("POST /", "Content-Length: 0|")).await;
    backend.request().await.0.send(crlf("HTTP/1.1 200 OK|Transfer-Encoding: chunked||4|part|broken|")).await;
    let response = client.read_to_end().await;
    assert!(
        response.starts_with("HTTP/1.1 200 ") && response.ends_with("\r\n\r\n4\r\npart\r\n"),
        "{response:?}"
    );
}
