//! Bodies pass as they come, in either direction, and an abort never looks like an end.

use hyper::body::Incoming;
use testkit::Certificate;
use tokio::io::AsyncWriteExt;

use crate::origin::{Feed, expect, map, rest, whole};
use crate::rig::{Wire, head, on_each_pairing, on_pairings, recorded};
use crate::site;

#[tokio::test]
async fn each_piece_arrives_before_the_next_is_sent_in_both_directions_at_once() {
    on_each_pairing("", async |mut rig| {
        let (up, mut arrival, pending) = rig.upload("POST /chat", &[], b"hello").await;
        assert_eq!(arrival.head.version == http::Version::HTTP_2, rig.backend.is_http2());
        expect(&mut arrival.body, "hello").await;
        let down = arrival.stream(&[]);
        let mut response = pending.response().await.into_body();
        for piece in ["0\r\n\r\n", "two", "three"] {
            down.send(piece).await;
            expect(&mut response, piece).await;
            up.send(piece).await;
            expect(&mut arrival.body, piece).await;
        }
        drop(up);
        assert_eq!(rest(&mut arrival.body).await.unwrap().0, "");
        drop(down);
        assert_eq!(rest(&mut response).await.unwrap().0, "");
        let line = recorded(&rig.proxy, "/chat", 200, "").await;
        assert_eq!((&line["request_bytes"], &line["response_bytes"]), (&18.into(), &13.into()));
    })
    .await;
}

#[tokio::test]
async fn events_are_not_held_back_and_outlive_a_new_table_and_certificate() {
    on_each_pairing("", async |mut rig| {
        let (mut arrival, pending) = rig.send("GET /events", &[("accept-encoding", "gzip")]).await;
        let events = arrival.stream(&[("content-type", "text/event-stream")]);
        let mut response = pending.response().await.into_body();
        for event in ["data: 1\n\n", "data: 2\n\n"] {
            rig.apply(site().tls("tls", ["a.test"]), Certificate::new(["a.test"]).secret("tls")).await;
            events.send(event).await;
            expect(&mut response, event).await;
        }
        rig.proxy.apply(()).await;
        events.send("data: 3\n\n").await;
        expect(&mut response, "data: 3\n\n").await;
    })
    .await;
}

#[tokio::test]
async fn a_reader_that_pauses_holds_the_sender_back_and_loses_nothing() {
    on_each_pairing("", async |mut rig| {
        let (up, mut arrival, pending) = rig.upload("PUT /up", &[], b"start").await;
        expect(&mut arrival.body, "start").await;
        fill_then_drain(up, &mut arrival.body).await;
        let down = arrival.stream(&[]);
        fill_then_drain(down, pending.response().await.body_mut()).await;
    })
    .await;
}

#[tokio::test]
async fn an_upload_goes_on_while_the_client_is_not_reading_the_response() {
    on_each_pairing("", async |mut rig| {
        let (up, mut arrival, pending) = rig.upload("POST /both", &[], b"start").await;
        expect(&mut arrival.body, "start").await;
        let down = arrival.stream(&[]);
        let _unread = pending.response().await;
        down.fill().await;
        for piece in ["more", "and more"] {
            up.send(piece).await;
            expect(&mut arrival.body, piece).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_get_keeps_a_body_of_unknown_length() {
    on_each_pairing("", async |mut rig| {
        let (up, mut arrival, _pending) =
            rig.upload("GET /", &[("transfer-encoding", "chunked")], b"query").await;
        drop(up);
        assert_eq!(rest(&mut arrival.body).await.unwrap().0, "query");
    })
    .await;
}

#[tokio::test]
async fn trailers_pass_both_ways_but_cannot_claim_an_identity() {
    on_each_pairing("", async |mut rig| {
        let headers = [("te", "trailers"), ("trailer", "x-sum, x-real-ip, x_user")];
        let (up, mut arrival, pending) = rig.upload("POST /", &headers, b"up").await;
        assert_eq!(arrival.head.headers["te"], "trailers");
        up.trailers(&[("x-sum", "1"), ("x-real-ip", "192.0.2.1"), ("x_user", "root")]).await;
        assert_eq!(rest(&mut arrival.body).await, Some(("up".into(), map(&[("x-sum", "1")]))));

        let down = arrival.stream(&[("trailer", "x-sum")]);
        down.send("down").await;
        down.trailers(&[("x-sum", "2")]).await;
        assert_eq!(
            rest(pending.response().await.body_mut()).await,
            Some(("down".into(), map(&[("x-sum", "2")])))
        );
    })
    .await;
}

#[tokio::test]
async fn responses_without_a_body_leave_both_connections_usable() {
    on_each_pairing("--pool-idle-timeout 1h", async |mut rig| {
        let mut client = rig.connect().await;
        for (line, status, length) in [("HEAD /", 200, Some("5")), ("GET /", 204, None), ("GET /", 304, None)]
        {
            let pending = client.send(line, &[], whole("")).await;
            let mut arrival = rig.origin.next().await;
            assert_eq!(arrival.connection, 1);
            arrival.answer(status, length.map(|length| ("content-length", length)).as_slice(), "");
            let mut response = pending.response().await;
            assert_eq!(response.status(), status);
            assert_eq!(response.headers().get("content-length").map(|value| value.to_str().unwrap()), length);
            assert!(!response.headers().contains_key("transfer-encoding"));
            assert_eq!(rest(response.body_mut()).await.unwrap().0, "");
        }
        client.works().await;
    })
    .await;
}

#[tokio::test]
async fn an_early_response_reaches_a_client_that_is_still_uploading() {
    on_each_pairing("", async |mut rig| {
        let (up, mut arrival, pending) =
            rig.upload("PUT /big", &[("content-length", "1000000000")], b"x").await;
        let uploading = tokio::spawn(async move { up.flood().await });
        arrival.answer(413, &[], "too large");
        let mut response = pending.response().await;
        assert_eq!(response.status(), 413);
        assert_eq!(rest(response.body_mut()).await.unwrap().0, "too large");
        recorded(&rig.proxy, "/big", 413, "").await;
        uploading.abort();
        rig.connect().await.works().await;
    })
    .await;
}

#[tokio::test]
async fn a_client_that_expects_100_gets_it_only_once_its_request_has_a_backend() {
    on_pairings(
        |client, _| !client.is_http2(),
        "",
        async |mut rig| {
            let request = head("PUT /", "Expect: 100-continue|Content-Length: 4|");
            for status in [201, 401] {
                let mut client = rig.client.raw(&rig.proxy).await;
                client.send(&request).await;
                assert_eq!(client.read_until("\r\n\r\n").await, "HTTP/1.1 100 Continue\r\n\r\n");
                let mut arrival = rig.origin.next().await;
                assert!(!arrival.head.headers.contains_key("expect"));
                if status == 201 {
                    client.send("body").await;
                    assert_eq!(rest(&mut arrival.body).await.unwrap().0, "body");
                }
                arrival.answer(status, &[], "");
                assert!(client.read_until("\r\n").await.starts_with(&format!("HTTP/1.1 {status} ")));
            }
            rig.apply(site().annotate("nginx/allowlist-source-range", "192.0.2.0/24"), ()).await;
            let mut client = rig.client.raw(&rig.proxy).await;
            client.send(&request).await;
            assert!(client.read_to_end().await.starts_with("HTTP/1.1 403 "));
        },
    )
    .await;
}

#[tokio::test]
async fn a_client_that_leaves_cancels_the_backends_work_and_frees_its_place() {
    on_each_pairing("--max-backend-requests 1", async |mut rig| {
        let (mut arrival, pending) = rig.send("GET /waiting", &[]).await;
        pending.abandon();
        arrival.cancelled().await;
        recorded(&rig.proxy, "/waiting", 499, "client_closed").await;

        let (down, response) = rig.download("/reading", &[]).await;
        drop(response);
        down.cancelled().await;
        recorded(&rig.proxy, "/reading", 200, "client_closed").await;
        rig.proxy.metric("postern_connections", |open| open == 0.0).await;
    })
    .await;
}

#[tokio::test]
async fn a_body_cut_short_is_an_abort_on_the_other_side() {
    on_each_pairing("", async |mut rig| {
        for (target, headers) in [("/unknown", &[][..]), ("/known", &[("content-length", "100")])] {
            let (down, mut response) = rig.download(target, headers).await;
            down.send("part").await;
            expect(&mut response, "part").await;
            down.abort().await;
            assert_eq!(rest(&mut response).await, None);
            recorded(&rig.proxy, target, 200, "backend_closed").await;

            let (up, mut arrival, _pending) = rig.upload("POST /", headers, b"part").await;
            expect(&mut arrival.body, "part").await;
            up.abort().await;
            assert_eq!(rest(&mut arrival.body).await, None);
        }
    })
    .await;
}

#[tokio::test]
async fn a_client_that_half_closes_has_left() {
    on_pairings(
        |client, _| client == Wire::Http1,
        "",
        async |mut rig| {
            let mut client = rig.client.raw(&rig.proxy).await;
            client.send(head("GET /half", "")).await;
            let mut arrival = rig.origin.next().await;
            client.stream.shutdown().await.unwrap();
            arrival.cancelled().await;
            assert_eq!(client.read_to_end().await, "");
            recorded(&rig.proxy, "/half", 499, "client_closed").await;
        },
    )
    .await;
}

async fn fill_then_drain(feed: Feed, body: &mut Incoming) {
    let sent = feed.fill().await;
    drop(feed);
    assert!(rest(body).await.unwrap().0 == sent, "the body changed on its way");
}
