//! SIGTERM: readiness fails, the sockets close a little later, and open requests finish.

use testkit::{Proxy, Signal, until};
use tokio::net::TcpStream;
use tokio::time::Instant;

use crate::frames::{END_HEADERS, END_STREAM, Frames, GOAWAY, HEADERS, request};
use crate::origin::{expect, rest, whole};
use crate::rig::{DEADLINE, Rig, Wire, on_each_pairing};

/// Waits until the proxy takes no new connection.
pub async fn closed(proxy: &Proxy) {
    until("the socket to close", async || TcpStream::connect(proxy.http).await.is_err()).await;
}

#[tokio::test]
async fn new_connections_are_served_while_readiness_fails() {
    on_each_pairing("--drain-delay 1h", async |rig| {
        rig.proxy.process.signal(Signal::TERM);
        until("readiness to fail", async || !rig.proxy.is_ready().await).await;
        rig.connect().await.works().await;
        assert_eq!(rig.proxy.admin("/healthz").await.status, 200);
    })
    .await;
}

#[tokio::test]
async fn open_transfers_finish_and_idle_connections_do_not_delay_the_exit() {
    on_each_pairing(
        "--drain-delay 0s --drain-timeout 1h --idle-timeout 1h --head-timeout 1h",
        async |mut rig| {
            let (mut idle, _unused) = (rig.connect().await, rig.connect().await);
            idle.works().await;
            let (down, mut download) = rig.download("/download", &[]).await;
            let (up, mut upload, pending) = rig.upload("POST /upload", &[], b"early").await;
            let sent = down.fill().await;
            rig.proxy.process.signal(Signal::TERM);
            closed(&rig.proxy).await;

            up.send(", late").await;
            drop(up);
            assert_eq!(rest(&mut upload.body).await.unwrap().0, "early, late");
            upload.answer(201, &[], "done");
            let mut response = pending.response().await;
            assert_eq!(response.headers().contains_key("connection"), !rig.client.is_http2());
            expect(response.body_mut(), "done").await;
            drop(down);
            assert!(rest(&mut download).await.unwrap().0 == sent);
            assert!(rig.proxy.process.exit().await.success());
            assert_eq!(rig.proxy.access("/download").await["reason"], testkit::Value::Null);
        },
    )
    .await;
}

#[tokio::test]
async fn an_http2_client_is_told_to_leave_and_a_request_that_crossed_the_notice_is_served() {
    let mut rig = Rig::start(Wire::Http2Tls, Wire::Http1, "--drain-delay 0s").await;
    let mut client = Frames::connect(&rig.proxy).await;
    client.send(HEADERS, END_HEADERS | END_STREAM, 1, &request("GET", "/open", &[])).await;
    let mut open = rig.origin.next().await;
    rig.proxy.process.signal(Signal::TERM);
    assert_eq!(client.until(GOAWAY).await.reason(), h2::Reason::NO_ERROR);
    client.send(HEADERS, END_HEADERS | END_STREAM, 3, &request("GET", "/ok", &[])).await;
    assert_eq!(client.until(HEADERS).await.stream, 3);
    open.answer(204, &[], "");
    assert_eq!(client.until(HEADERS).await.stream, 1);
    client.closed().await;
    assert!(rig.proxy.process.exit().await.success());
}

#[tokio::test]
async fn what_outlasts_the_drain_is_aborted_and_the_exit_is_still_clean() {
    on_each_pairing("--drain-delay 0s --drain-timeout 1s", async |mut rig| {
        let pending = rig.connect().await.send("GET /endless", &[], whole("")).await;
        let _down = rig.origin.next().await.stream(&[]);
        let mut response = pending.response().await;
        let began = Instant::now();
        rig.proxy.process.signal(Signal::TERM);
        assert_eq!(rest(response.body_mut()).await, None);
        assert!(began.elapsed() >= DEADLINE);
        assert!(rig.proxy.process.exit().await.success());
        rig.proxy.process.logged("outlasted --drain-timeout").await;
    })
    .await;
}
