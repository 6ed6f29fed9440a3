//! Every stage has a deadline, which never comes early and never cuts a peer that is making progress.

use std::time::Duration;

use testkit::{Bare, Raw, service, until};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{Instant, sleep};

use crate::frames::{END_HEADERS, END_STREAM, Frames, GOAWAY, HEADERS, PING, SETTINGS, frame, request};
use crate::origin::{expect, rest};
use crate::rig::{DEADLINE, Wire, dropped, head, on_each, on_each_pairing, on_pairings, recorded};
use crate::{postern, site};

const DRIP: Duration = Duration::from_millis(50);

#[tokio::test]
async fn a_head_that_never_starts_or_never_ends_is_cut_off() {
    let proxy = postern("--head-timeout 1s --idle-timeout 1h").serve(site()).await;
    let cases =
        [(false, ""), (false, "PRI"), (false, "GET / HTTP/1.1\r\nX: "), (true, "GET / HTTP/1.1\r\nX: ")];
    on_each(
        [Wire::Http1, Wire::Http1Tls].into_iter().flat_map(|wire| cases.map(|case| (wire, case))),
        async |(wire, (reused, start))| {
            let began = Instant::now();
            let mut client = wire.raw(&proxy).await;
            if reused {
                client.send(head("HEAD /", "")).await;
                client.read_until("\r\n\r\n").await;
            }
            client.send(start).await;
            if start.starts_with("GET") {
                until("the drip to be cut off", async || {
                    client.stream.write_all(b"x").await.and(client.stream.flush().await).is_err()
                })
                .await;
            }
            assert_eq!(client.read_to_end().await, "");
            assert!(began.elapsed() >= DEADLINE);
        },
    )
    .await;
    dropped(&proxy, "head_timeout", 8).await;
}

#[tokio::test]
async fn an_idle_connection_outlives_the_head_deadline_and_serves_again() {
    on_each_pairing("--head-timeout 1s --handshake-timeout 2s", async |rig| {
        let mut client = rig.connect().await;
        client.works().await;
        for _ in 0..2 {
            // Long enough for the proxy to take the connection's buffers away, too.
            sleep(DEADLINE * 3 / 2).await;
            client.works().await;
        }
        assert_eq!(rig.proxy.metrics().await.get("postern_connections_total"), Some(1.0));
    })
    .await;
}

#[tokio::test]
async fn an_idle_connection_is_closed_in_the_end() {
    let proxy = postern("--idle-timeout 2s").serve(site()).await;
    on_each([Wire::Http1, Wire::Http1Tls], async |wire| {
        let (began, mut client) = (Instant::now(), wire.raw(&proxy).await);
        client.send(head("HEAD /", "")).await;
        assert!(client.read_to_end().await.starts_with("HTTP/1.1 200 "));
        assert!(began.elapsed() >= DEADLINE * 2);
    })
    .await;
    dropped(&proxy, "idle_timeout", 2).await;
}

#[tokio::test]
async fn one_deadline_covers_the_proxy_header_the_tls_handshake_and_the_http2_preface() {
    let flags = "--handshake-timeout 1s --head-timeout 1h";
    let direct = postern(flags).serve(()).await;
    let balanced = postern(flags).flags("--proxy-protocol --trusted-proxies 127.0.0.1/32").serve(()).await;
    let cases = [
        (direct.https, ""),
        (direct.https, "\x16\x03\x01"),
        (direct.http, "PRI * HTTP/2.0"),
        (balanced.http, ""),
        (balanced.http, "PROXY TCP4 "),
        (balanced.https, "PROXY UNKNOWN\r\n"),
    ];
    let mut without_preface = Wire::Http2Tls.raw(&direct).await;
    on_each(cases, async |(address, start)| {
        let (began, mut client) = (Instant::now(), Raw::connect(address).await);
        client.send(start).await;
        client.read_to_end().await;
        assert!(began.elapsed() >= DEADLINE);
    })
    .await;
    without_preface.read_to_end().await;
    dropped(&direct, "handshake_timeout", 4).await;
    dropped(&balanced, "handshake_timeout", 3).await;
}

#[tokio::test]
async fn an_http2_connection_with_no_request_is_sent_away_however_much_it_pings() {
    let proxy = postern("--head-timeout 1s --idle-timeout 1s").serve(site()).await;
    on_each([None, Some(0), Some(END_HEADERS | END_STREAM)], async |flags| {
        let (began, mut client) = (Instant::now(), Frames::connect(&proxy).await);
        client.until(SETTINGS).await;
        if let Some(flags) = flags {
            client.send(HEADERS, flags, 1, &request("GET", "/", &[])).await;
        }
        while client.next().await.unwrap().kind != GOAWAY {
            // Nothing may come between the parts of a header block.
            if flags != Some(0) {
                client.offer(&frame(PING, 0, 0, &[0; 8])).await;
            }
            sleep(DRIP).await;
        }
        assert!(began.elapsed() >= DEADLINE);
        client.closed().await;
    })
    .await;
    proxy.metric("postern_connections", |open| open == 0.0).await;
    dropped(&proxy, "idle_timeout", 1).await;
}

#[tokio::test]
async fn a_client_that_stops_sending_its_body_gets_408_and_the_backend_an_abort() {
    on_each_pairing("--stall-timeout 1s --backend-timeout 1h", async |mut rig| {
        let began = Instant::now();
        let (_up, mut arrival, pending) = rig.upload("POST /stalled", &[], b"part").await;
        assert_eq!(pending.response().await.status(), 408);
        assert!(began.elapsed() >= DEADLINE);
        assert_eq!(rest(&mut arrival.body).await, None);
        recorded(&rig.proxy, "/stalled", 408, "client_timeout").await;
    })
    .await;
}

#[tokio::test]
async fn a_client_that_stops_reading_or_withholds_its_window_is_aborted_on_both_sides() {
    on_each_pairing("--stall-timeout 1s --backend-timeout 1h", async |mut rig| {
        let (down, mut response) = rig.download("/unread", &[]).await;
        let began = Instant::now();
        down.flood().await;
        assert!(began.elapsed() >= DEADLINE);
        assert_eq!(rest(&mut response).await, None);
        recorded(&rig.proxy, "/unread", 200, "client_timeout").await;
        dropped(&rig.proxy, "stall_timeout", (!rig.client.is_http2()).into()).await;
    })
    .await;
}

#[tokio::test]
async fn a_backend_that_stops_answering_sending_or_reading_is_given_up() {
    on_each_pairing("--backend-timeout 1s --stall-timeout 1h", async |mut rig| {
        let began = Instant::now();
        let (mut arrival, pending) = rig.send("GET /silent", &[]).await;
        assert_eq!(rest(pending.response().await.body_mut()).await.unwrap().0, "504 Gateway Timeout\n");
        assert!(began.elapsed() >= DEADLINE);
        arrival.cancelled().await;
        assert_eq!(recorded(&rig.proxy, "/silent", 504, "backend_timeout").await["attempts"], 1);

        let (down, mut response) = rig.download("/stopped", &[]).await;
        assert_eq!(rest(&mut response).await, None);
        down.cancelled().await;
        recorded(&rig.proxy, "/stopped", 200, "backend_timeout").await;

        let (up, unread, pending) = rig.upload("PUT /deaf", &[], b"x").await;
        // An HTTP/2 connection that may be dead is not trusted with the next request.
        assert_eq!(unread.connection, 3);
        let uploading = tokio::spawn(async move { up.flood().await });
        assert_eq!(pending.response().await.status(), 504);
        recorded(&rig.proxy, "/deaf", 504, "backend_timeout").await;
        uploading.abort();
    })
    .await;
}

#[tokio::test]
async fn steady_transfers_outlast_every_deadline() {
    let flags = ["handshake", "head", "idle", "stall", "connect", "backend", "pool-idle"];
    on_each_pairing(&flags.map(|flag| format!("--{flag}-timeout 2s")).join(" "), async |mut rig| {
        let piece = "x".repeat(200);
        let (up, mut arrival, pending) = rig.upload("PUT /", &[], piece.as_bytes()).await;
        let (down, mut response) = rig.download("/", &[]).await;
        let began = Instant::now();
        while began.elapsed() < DEADLINE * 3 {
            expect(&mut arrival.body, &piece).await;
            up.send(piece.clone()).await;
            down.send("y").await;
            expect(&mut response, "y").await;
            sleep(DRIP).await;
        }
        arrival.answer(201, &[], "");
        assert_eq!(pending.response().await.status(), 201);
    })
    .await;
}

#[tokio::test]
async fn an_endpoint_that_never_accepts_or_never_shakes_hands_is_a_504() {
    // The kernel ignores new connections while a listener's queue is full.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let full = socket.listen(0).unwrap();
    let _queued = TcpStream::connect(full.local_addr().unwrap()).await.unwrap();
    let mute = Bare::start().await;
    on_each(
        [(Wire::Http1, full.local_addr().unwrap()), (Wire::Http2Tls, mute.address)],
        async |(wire, address)| {
            let objects = (wire.annotate(site()), service("app").endpoint(address));
            let proxy = postern("--connect-timeout 1s").serve(objects).await;
            let began = Instant::now();
            assert_eq!(proxy.get("http://a.test/").await.status, 504);
            assert!(began.elapsed() >= DEADLINE);
            recorded(&proxy, "/", 504, "connect_timeout").await;
        },
    )
    .await;
}

#[tokio::test]
async fn a_pooled_connection_is_not_used_after_its_idle_time() {
    on_pairings(
        |client, _| client == Wire::Http1,
        "--pool-idle-timeout 100ms",
        async |mut rig| {
            rig.connect().await.works().await;
            sleep(DRIP * 4).await;
            assert_eq!(rig.send("GET /", &[]).await.0.connection, 2);
        },
    )
    .await;
}
