//! Every limit refuses quickly, says so in a metric, and lifts again.

use std::process::Stdio;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use testkit::{Raw, Signal, ingress, until};

use crate::origin::whole;
use crate::rig::{Wire, dropped, head, on_each_pairing, recorded};
use crate::{postern, site};

#[tokio::test]
async fn a_head_over_the_size_or_count_limit_gets_431() {
    for (flags, bytes, count) in
        [("", 64 << 10, 1000), ("--max-head-size 16k --max-headers 150", 16 << 10, 150)]
    {
        on_each_pairing(flags, async |rig| {
            let sized = |bytes| rig.request("GET", "/ok").header("x-big", "x".repeat(bytes));
            let counted =
                |count| (0..count).fold(rig.request("GET", "/ok"), |request, _| request.header("x", 1));
            assert_eq!(sized(bytes - 500).await.status, 200);
            // Our HTTP/3 client obeys the limit that it is told. quic-go's sends such a head, in `http3.rs`.
            if rig.client != crate::rig::Wire::Http3 {
                assert_eq!(sized(bytes + 1).await.status, 431);
            }
            assert_eq!((counted(count - 1).await.status, counted(count + 1).await.status), (200, 431));
            // The HTTP/2 library refuses an oversized head before we see it.
            let seen = if rig.client.is_http2() { 1.0 } else { 2.0 };
            rig.proxy
                .metric(r#"postern_requests_total{reason="head_too_large"}"#, |count| count == seen)
                .await;
        })
        .await;
    }
}

#[tokio::test]
async fn the_crumbs_of_an_http2_cookie_count_as_one_header() {
    let proxy = postern("--max-headers 100").serve(site()).await;
    let request =
        (0..150).fold(proxy.get("https://a.test/").h2(), |request, _| request.header("cookie", "a=1"));
    assert_eq!(request.await.echo().header("cookie"), Some(&*["a=1"; 150].join("; ")));
}

#[tokio::test]
async fn connections_over_the_limit_are_refused_until_one_closes() {
    let proxy = postern("--max-connections 2").serve(site()).await;
    let held = [Raw::connect(proxy.http).await, Raw::connect(proxy.https).await];
    proxy.metric("postern_connections", |open| open == 2.0).await;
    assert!(Raw::connect(proxy.http).await.read_to_end().await.starts_with("HTTP/1.1 503 "));
    assert!(proxy.get("https://a.test/").try_send().await.is_err());
    dropped(&proxy, "connection_limit", 2).await;
    drop(held);
    proxy.metric("postern_connections", |open| open == 0.0).await;
    proxy.expect(["https://a.test/ -> app"]).await;
}

#[tokio::test]
async fn handshakes_over_the_limit_are_refused_and_silent_clients_take_no_place() {
    let proxy = postern("--max-handshakes 1 --handshake-timeout 1h").serve(site()).await;
    let mut stalled = Raw::connect(proxy.https).await;
    proxy.expect(["https://a.test/ -> app"]).await;
    stalled.send("\x16\x03\x01").await;
    // The one worker has seen those bytes by the time that it answers this.
    proxy.expect(["http://a.test/ -> app"]).await;
    assert!(proxy.get("https://a.test/").try_send().await.is_err());
    dropped(&proxy, "handshake_limit", 1).await;
    drop(stalled);
    dropped(&proxy, "handshake_failed", 1).await;
    proxy.expect(["https://a.test/ -> app"]).await;
}

#[tokio::test]
async fn a_hung_backend_fills_only_its_own_places() {
    on_each_pairing("--max-backend-requests 2", async |mut rig| {
        rig.apply(site(), ingress("other").host("b.test", ["Prefix / -> other"])).await;
        let (mut first, pending) = rig.send("GET /1", &[]).await;
        let _second = rig.send("GET /2", &[]).await;
        assert_eq!(rig.connect().await.send("GET /3", &[], whole("")).await.response().await.status(), 503);
        recorded(&rig.proxy, "/3", 503, "backend_busy").await;
        rig.proxy.expect(["http://b.test/ -> other"]).await;

        // A response that has started holds no place, so long streams cannot use them up.
        let _streaming = (first.stream(&[]), pending.response().await);
        rig.connect().await.works().await;
        assert!(rig.origin.is_untouched());
    })
    .await;
}

#[tokio::test]
async fn accepting_resumes_after_the_descriptors_run_out() {
    let proxy = postern("").serve(site()).await;
    let limit = Rlimit { current: Some(64), maximum: Some(64) };
    prlimit(Pid::from_raw(proxy.process.id() as i32), Resource::Nofile, limit).unwrap();
    let mut held = Vec::new();
    for _ in 0..100 {
        held.push(Raw::connect(proxy.http).await);
    }
    let descriptors = format!("/proc/{}/fd", proxy.process.id());
    until("the descriptors to run out", async || std::fs::read_dir(&descriptors).unwrap().count() >= 64)
        .await;
    drop(held);
    proxy.expect_soon("http://a.test/ -> app").await;
    proxy.metric(r#"postern_connections_dropped_total{reason="accept_failed"}"#, |count| count >= 1.0).await;
}

#[tokio::test]
async fn a_blocked_log_drops_lines_and_holds_up_neither_requests_nor_the_exit() {
    let (_unread, writer) = std::io::pipe().unwrap();
    let blocked = |command: &mut std::process::Command| _ = command.stdout(Stdio::from(writer));
    let mut proxy = postern("--drain-delay 0s").serve_with((), blocked).await;
    let mut client = Wire::Http1.raw(&proxy).await;
    let request = head("GET /", &format!("User-Agent: {}|", "x".repeat(40_000)));
    until("lines to be dropped", async || {
        for _ in 0..50 {
            client.send(&request).await;
            client.read_until("404 Not Found\n").await;
        }
        proxy.metrics().await.get("postern_access_log_dropped_total") > Some(0.0)
    })
    .await;
    drop(client);
    proxy.process.signal(Signal::TERM);
    assert!(proxy.process.exit().await.success());
}
