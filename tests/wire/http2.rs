//! What only HTTP/2 can do: share a connection, and make much work out of few bytes.

use h2::Reason;
use testkit::{Bare, within};
use tokio::io::AsyncWriteExt;

use crate::frames::{
    CONTINUATION, DATA, END_HEADERS, END_STREAM, Frames, GOAWAY, HEADERS, PING, RST_STREAM, SETTINGS, block,
    code, frame, request,
};
use crate::origin::{Feed, expect, rest, whole};
use crate::rig::{Rig, Wire, dropped, on_each, on_pairings, recorded};
use crate::{postern, site};

const WHOLE: u8 = END_HEADERS | END_STREAM;

#[tokio::test]
async fn streams_over_the_limit_are_refused_and_the_others_go_on() {
    let mut rig = Rig::start(Wire::Http2Tls, Wire::Http1, "--max-streams 2").await;
    let mut client = Frames::connect(&rig.proxy).await;
    assert!(client.until(SETTINGS).await.payload.chunks(6).any(|setting| setting == [0, 3, 0, 0, 0, 2]));
    for stream in [1, 3, 5] {
        client.send(HEADERS, WHOLE, stream, &request("GET", "/", &[])).await;
    }
    let refusal = client.until(RST_STREAM).await;
    assert_eq!((refusal.stream, refusal.reason()), (5, Reason::REFUSED_STREAM));
    for _ in 0..2 {
        rig.origin.next().await.answer(200, &[], "");
        assert_eq!(client.until(HEADERS).await.flags, WHOLE);
    }
    rig.proxy.metric("postern_stream_limit_reached_total", |count| count == 1.0).await;
}

#[tokio::test]
async fn expect_is_answered_with_100_before_the_body_is_sent() {
    on_pairings(
        |client, _| client == Wire::Http2Tls,
        "",
        async |mut rig| {
            let mut client = Frames::connect(&rig.proxy).await;
            client.send(HEADERS, END_HEADERS, 1, &request("PUT", "/", &[("expect", "100-continue")])).await;
            assert_eq!(client.until(HEADERS).await.flags, END_HEADERS);
            client.send(DATA, END_STREAM, 1, b"body").await;
            let mut arrival = rig.origin.next().await;
            assert_eq!(rest(&mut arrival.body).await.unwrap().0, "body");
            arrival.answer(201, &[], "");
            assert_eq!(client.until(HEADERS).await.flags, WHOLE);
        },
    )
    .await;
}

#[tokio::test]
async fn nothing_that_would_change_http1_framing_reaches_a_backend() {
    let proxy = postern("").serve(site()).await;
    let mut client = Frames::connect(&proxy).await;
    for (stream, block) in (1..).step_by(2).zip([
        request("POST", "/", &[("content-length", "1")]),
        request("POST", "/", &[("content-length", "9")]),
        request("POST", "/", &[("content-length", "4"), ("content-length", "0")]),
        request("POST", "/", &[("transfer-encoding", "chunked")]),
        request("POST", "/ HTTP/1.1\r\nX: ", &[]),
        request("POST /x", "/", &[]),
        request("POST", "/", &[("x", "1\r\ncontent-length: 0")]),
    ]) {
        client
            .offer(
                &[frame(HEADERS, END_HEADERS, stream, &block), frame(DATA, END_STREAM, stream, b"body")]
                    .concat(),
            )
            .await;
        loop {
            match client.next().await.unwrap() {
                refusal if refusal.kind == GOAWAY => client = Frames::connect(&proxy).await,
                refusal if refusal.kind == RST_STREAM && refusal.stream == stream => {}
                _ => continue,
            }
            break;
        }
    }
    proxy.expect(["http://a.test/ -> app"]).await;
    assert_eq!(proxy.backend("app").requests().len(), 1);
}

#[tokio::test]
async fn a_flood_ends_its_own_connection_and_no_other() {
    let get = request("GET", "/", &[]);
    let streams = || (1..).step_by(2).take(3000);
    let cancel =
        |id| [frame(HEADERS, WHOLE, id, &get), frame(RST_STREAM, 0, id, &code(Reason::CANCEL))].concat();
    let malformed = |id| frame(HEADERS, WHOLE, id, &request("GET", "/", &[("connection", "x")]));
    let open = |flags| frame(HEADERS, flags, 1, &get);
    let floods: [Vec<u8>; 4] = [
        streams().flat_map(cancel).collect(),
        streams().flat_map(malformed).collect(),
        [open(0), frame(CONTINUATION, 0, 1, &[]).repeat(3000)].concat(),
        [open(END_HEADERS), frame(DATA, 0, 1, &[]).repeat(3000)].concat(),
    ];
    let rig = Rig::start(Wire::Http2Tls, Wire::Http1, "--head-timeout 1h --idle-timeout 1h").await;
    let mut bystander = rig.connect().await;
    for (count, flood) in (1..).zip(floods) {
        let mut client = Frames::connect(&rig.proxy).await;
        client.offer(&flood).await;
        client.closed().await;
        dropped(&rig.proxy, "http2_flood", count).await;
        bystander.works().await;
    }
}

#[tokio::test]
async fn streams_that_are_reset_just_after_they_start_have_a_budget_too() {
    let mut rig = Rig::start(Wire::Http2Tls, Wire::Http2, "").await;
    let mut client = Frames::connect(&rig.proxy).await;
    let resetting = async {
        for stream in (1..).step_by(2) {
            client.offer(&frame(HEADERS, WHOLE, stream, &request("GET", "/", &[]))).await;
            let goodbye = tokio::select! {
                mut arrival = rig.origin.next() => {
                    client.offer(&frame(RST_STREAM, 0, stream, &code(Reason::CANCEL))).await;
                    arrival.cancelled().await;
                    continue;
                }
                goodbye = client.until(GOAWAY) => goodbye,
            };
            return (stream / 2, goodbye.reason());
        }
        unreachable!()
    };
    let (resets, reason) = within("the budget to run out", resetting).await;
    assert!(resets >= 500 && reason == Reason::ENHANCE_YOUR_CALM, "{reason:?} after {resets}");
    dropped(&rig.proxy, "http2_flood", 1).await;
}

#[tokio::test]
async fn pings_and_settings_whose_answers_are_never_read_end_in_a_stall() {
    let proxy = postern("--stall-timeout 1s --head-timeout 1h").serve(site()).await;
    on_each([(PING, 8), (SETTINGS, 0)], async |(kind, length)| {
        let mut client = Frames::with_small_buffers(&proxy).await;
        let flood = frame(kind, 0, 0, &vec![0; length]).repeat(1000);
        within("the flood to be cut off", async { while client.0.stream.write_all(&flood).await.is_ok() {} })
            .await;
    })
    .await;
    dropped(&proxy, "stall_timeout", 2).await;
}

#[tokio::test]
async fn a_stalled_stream_holds_up_no_other_on_either_connection() {
    on_pairings(
        |client, _| client.is_http2() && client != Wire::Http3,
        "",
        async |mut rig| {
            let mut client = rig.connect().await;
            let pending = client.send("GET /unread", &[], whole("")).await;
            let down = rig.origin.next().await.stream(&[]);
            let _unread = pending.response().await;
            let (up, body) = Feed::new();
            let _pending = client.send("PUT /unread", &[], body).await;
            let _deaf = rig.origin.next().await;
            tokio::join!(down.fill(), up.fill());

            let pending = client.send("PUT /", &[], whole("up")).await;
            let mut arrival = rig.origin.next().await;
            expect(&mut arrival.body, "up").await;
            arrival.answer(200, &[], "down");
            expect(pending.response().await.body_mut(), "down").await;
        },
    )
    .await;
}

/// Five bytes is gRPC's smallest message, and this many of them fit in one stream's window.
#[tokio::test]
async fn a_window_full_of_tiny_frames_costs_neither_side_its_connection() {
    let chatter = frame(DATA, 0, 1, &[0; 5]).repeat((256 << 10) / 5);
    let backend = Bare::start().await;
    let proxy = postern("").serve((Wire::Http2.annotate(site()), backend.service())).await;
    let no_window = [0, 4, 0, 0, 0, 0];
    let mut client = Frames::connect(&proxy).await;
    client.send(SETTINGS, 0, 0, &no_window).await;
    client.send(HEADERS, END_HEADERS, 1, &request("POST", "/", &[])).await;
    let mut server = Frames::accept(&backend, &no_window).await;
    server.until(HEADERS).await;
    server.send(HEADERS, END_HEADERS, 1, &block(&[(":status", "200")])).await;
    client.until(HEADERS).await;
    for peer in [&mut client, &mut server] {
        peer.offer(&chatter).await;
        peer.offer(&frame(PING, 0, 0, &[0; 8])).await;
        peer.until(PING).await;
    }
    client.send(HEADERS, WHOLE, 3, &request("GET", "/other", &[])).await;
    let stream = server.until(HEADERS).await.stream;
    server.response(stream, "204").await;
    recorded(&proxy, "/other", 204, "").await;
}

#[tokio::test]
async fn a_whole_response_followed_by_a_reset_is_still_whole() {
    on_each([Wire::Http1, Wire::Http2Tls], async |wire| {
        let backend = Bare::start().await;
        let proxy = postern("").serve((Wire::Http2.annotate(site()), backend.service())).await;
        let response = tokio::spawn(wire.request(&proxy, "PUT", "/").body(vec![0; 100_000]).into_future());
        let mut server = Frames::accept(&backend, &[]).await;
        server.until(HEADERS).await;
        let frames = [
            frame(HEADERS, END_HEADERS, 1, &block(&[(":status", "103")])),
            frame(HEADERS, END_HEADERS, 1, &block(&[(":status", "403")])),
            frame(DATA, END_STREAM, 1, b"whole"),
            frame(RST_STREAM, 0, 1, &code(Reason::NO_ERROR)),
        ];
        server.0.send(frames.concat()).await;
        assert_eq!(response.await.unwrap().text(), "whole");
        recorded(&proxy, "/", 403, "").await;
    })
    .await;
}

#[tokio::test]
async fn a_backend_at_its_stream_limit_gets_another_connection_and_nothing_queues() {
    let backend = Bare::start().await;
    let proxy = postern("").serve((Wire::Http2.annotate(site()), backend.service())).await;
    let mut held = Vec::new();
    for _ in 0..2 {
        let response = tokio::spawn(proxy.get("http://a.test/").into_future());
        let mut server = Frames::accept(&backend, &[0, 3, 0, 0, 0, 1]).await;
        server.until(HEADERS).await;
        server.send(PING, 0, 0, &[0; 8]).await;
        server.until(PING).await;
        held.push((server, response));
    }
    for (mut server, response) in held {
        server.response(1, "204").await;
        assert_eq!(response.await.unwrap().status, 204);
    }
}
