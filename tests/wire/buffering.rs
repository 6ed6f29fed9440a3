//! A request's body may not trickle, and where it is buffered no backend waits for it.

use std::time::Duration;

use testkit::{Bare, Raw, until};
use tokio::time::sleep;

use crate::origin::{Feed, expect, rest};
use crate::rig::{DEADLINE, Rig, Wire, head, on_each_pairing, on_pairings, recorded};
use crate::{postern, site};

const DRIP: Duration = Duration::from_millis(50);

async fn buffer(rig: &mut Rig) {
    rig.apply(site().annotate("nginx/proxy-request-buffering", "on"), ()).await;
}

#[tokio::test]
async fn a_trickled_body_gets_408_however_fast_it_began() {
    on_each_pairing("--stall-timeout 1s", async |mut rig| {
        for target in ["/streamed", "/buffered"] {
            // Only a backend that speaks HTTP/2 can be taking a gRPC stream.
            let kind = if rig.backend.is_http2() { "text/plain" } else { "application/grpc" };
            let (up, body) = Feed::new();
            let pending =
                rig.connect().await.send(&format!("PUT {target}"), &[("content-type", kind)], body).await;
            up.send(vec![0; 30_000]).await;
            let trickle = tokio::spawn(async move {
                while up.offer("x").await {
                    sleep(DRIP).await;
                }
            });
            // The response itself may be lost, if the client is writing when the connection closes.
            recorded(&rig.proxy, target, 408, "client_timeout").await;
            pending.abandon();
            trickle.abort();
            buffer(&mut rig).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_grpc_stream_is_neither_buffered_nor_held_to_a_rate() {
    let over_http2 = |client: Wire, backend: Wire| client.is_http2() && backend.is_http2();
    on_pairings(over_http2, "--stall-timeout 2s", async |mut rig| {
        buffer(&mut rig).await;
        let (up, mut arrival, pending) =
            rig.upload("POST /", &[("content-type", "application/grpc")], b"x").await;
        for _ in 0..60 {
            expect(&mut arrival.body, "x").await;
            sleep(DRIP).await;
            up.send("x").await;
        }
        arrival.answer(200, &[], "");
        assert_eq!(pending.response().await.status(), 200);
    })
    .await;
}

#[tokio::test]
async fn time_in_which_the_backend_does_not_read_is_not_the_clients() {
    on_each_pairing("--stall-timeout 2s --min-body-rate 1g", async |mut rig| {
        let (up, mut arrival, pending) = rig.upload("PUT /", &[], b"x").await;
        let sent = up.fill().await.len() + 1;
        sleep(DEADLINE * 3).await;
        drop(up);
        assert_eq!(rest(&mut arrival.body).await.unwrap().0.len(), sent);
        arrival.answer(201, &[], "");
        assert_eq!(pending.response().await.status(), 201);
    })
    .await;
}

#[tokio::test]
async fn the_dialect_takes_a_body_of_known_length_whole_and_answers_expect_itself() {
    let backend = Bare::start().await;
    let proxy = postern("--dialect ingress-nginx").serve((site(), backend.service())).await;
    for length in [4, 300_000] {
        let mut slow = Raw::connect(proxy.http).await;
        slow.send(head("POST /slow", &format!("Content-Length: {length}|Expect: 100-continue|"))).await;
        assert_eq!(slow.read_until("\r\n\r\n").await, "HTTP/1.1 100 Continue\r\n\r\n");
        slow.send("x".repeat(length - 1)).await;

        // The backend takes one connection at a time, and the first is not the upload's.
        let mut quick = Raw::connect(proxy.http).await;
        quick.send(head("GET /quick", "")).await;
        for (client, start, end) in [(&mut quick, "GET /quick ", ""), (&mut slow, "POST /slow ", "!")] {
            client.send(end).await;
            let (mut server, received) = backend.request().await;
            assert!(received.starts_with(start) && !received.to_lowercase().contains("expect"), "{received}");
            let body = server.read_until(end).await;
            assert_eq!(body.len(), end.len() * length);
            server.send("HTTP/1.1 204 OK\r\nConnection: close\r\n\r\n").await;
            client.read_until("HTTP/1.1 204 ").await;
        }
    }
}

#[tokio::test]
async fn a_body_that_the_spool_cannot_hold_arrives_unchanged() {
    let body: Vec<u8> = (0..900_000).map(|at: u32| (at % 251) as u8).collect();
    on_each_pairing("--max-spool-size 256k", async |mut rig| {
        buffer(&mut rig).await;
        for headers in [&[][..], &[("content-length", "900000")]] {
            let (up, mut arrival, pending) = rig.upload("PUT /", headers, &body[..500_000]).await;
            let sending = async {
                up.send(body[500_000..].to_vec()).await;
                drop(up);
            };
            let (received, ()) = tokio::join!(rest(&mut arrival.body), sending);
            assert!(received.unwrap().0 == body);
            arrival.answer(201, &[], "");
            assert_eq!(pending.response().await.status(), 201);
        }
    })
    .await;
}

#[tokio::test]
async fn without_a_writable_folder_bodies_are_streamed() {
    let proxy =
        postern("--dialect ingress-nginx").serve_with(site(), |it| _ = it.env("TMPDIR", "/missing")).await;
    let echo = proxy.request("PUT", "http://a.test/").body(vec![0; 500_000]).await.echo();
    assert_eq!(echo.body_bytes, 500_000);
    proxy.process.logged("make TMPDIR a writable folder").await;
}

#[tokio::test]
async fn the_client_that_fills_the_spool_is_streamed_while_another_is_still_buffered() {
    let proxy = postern("--dialect ingress-nginx --max-spool-size 4m").serve(site()).await;
    let upload = async |source: u8, bytes: usize| {
        let mut client = proxy.get("http://a.test/").source([127, 0, 0, source]).raw().await.unwrap();
        client.send(head("PUT /", "Transfer-Encoding: chunked|")).await;
        client.send(format!("{bytes:x}\r\n{}\r\n", "x".repeat(bytes))).await;
        client
    };
    let mut hog = Vec::new();
    for _ in 0..8 {
        hog.push(upload(2, 900_000).await);
    }
    until("the spool to be full", async || proxy.backend("app").open_connections() > 0).await;
    let mut modest = upload(3, 200_000).await;
    modest.send("0\r\n\r\n").await;
    modest.read_until(r#"["content-length","200000"]"#).await;
    for mut client in hog {
        client.send("0\r\n\r\n").await;
        client.read_until(r#""body_bytes":900000"#).await;
    }
}

#[tokio::test]
async fn past_the_shared_memory_stalled_bodies_go_to_disk_or_else_are_streamed() {
    for (spool, is_streamed) in [("1g", false), ("1k", true)] {
        let roomy = site().annotate("nginx/client-body-buffer-size", "1m");
        let proxy = postern(&format!("--dialect ingress-nginx --max-spool-size {spool}")).serve(roomy).await;
        let upload = async || {
            let mut client = Raw::connect(proxy.http).await;
            client.send(head("PUT /", "Transfer-Encoding: chunked|")).await;
            client.send(format!("{:x}\r\n{}\r\n", 900_000, "x".repeat(900_000))).await;
            client
        };
        let (before, mut stalled) = (proxy.process.descriptors(), Vec::new());
        for _ in 0..60 {
            stalled.push(upload().await);
        }
        // 32 MiB hold 37 at most. Each of the others has a file or a backend connection.
        until("the rest to leave memory", async || proxy.process.descriptors() >= before + 60 + 20).await;
        assert_eq!(proxy.backend("app").open_connections() > 0, is_streamed);
        for mut client in stalled {
            client.send("0\r\n\r\n").await;
            client.read_until(r#""body_bytes":900000"#).await;
        }

        let mut later = upload().await;
        later.send("0\r\n\r\n").await;
        later.read_until(r#"["content-length","900000"]"#).await;
    }
}
