//! Upgrades: a tunnel opens only when both sides agree on it, and then carries bytes untouched.

use futures_util::{SinkExt, StreamExt};
use testkit::{Bare, Certificate, Proxy, Raw, Signal, within};
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::tungstenite::Message;

use crate::rig::{DEADLINE, Wire, crlf, dropped, head, on_each, recorded};
use crate::{postern, site};

#[tokio::test]
async fn a_websocket_carries_messages_of_any_size_through_new_tables_and_certificates() {
    let pairs = [Wire::Http1, Wire::Http1Tls].map(|client| [(client, Wire::Http1), (client, Wire::Http1Tls)]);
    on_each(pairs.concat(), async |(client, server)| {
        let backend = Bare::start().await;
        let mut proxy = postern("").serve((server.annotate(site()), backend.service())).await;
        tokio::spawn(async move {
            let mut stream = backend.accept().await.stream;
            if server.is_tls() {
                let tls =
                    TlsAcceptor::from(std::sync::Arc::new(Certificate::new(["pod.test"]).server_config()));
                stream = Box::new(tls.accept(stream).await.unwrap());
            }
            let mut socket = tokio_tungstenite::accept_async(stream).await.unwrap();
            while let Some(Ok(message)) = socket.next().await {
                if message.is_binary() {
                    socket.send(message).await.unwrap();
                }
            }
        });
        let stream = client.raw(&proxy).await.stream;
        let (mut socket, _) = tokio_tungstenite::client_async("ws://a.test/chat", stream).await.unwrap();
        for size in [1, 70_000, 1 << 20] {
            let message = Message::binary(Vec::from_iter((0..size).map(|at| (at % 251) as u8)));
            socket.send(message.clone()).await.unwrap();
            assert!(within("an echo", socket.next()).await.unwrap().unwrap() == message);
            proxy.apply((site().tls("tls", ["a.test"]), Certificate::new(["a.test"]).secret("tls"))).await;
        }
        socket.close(None).await.unwrap();
        assert!(within("the close", socket.next()).await.unwrap().unwrap().is_close());
        drop(socket);
        assert_eq!(proxy.access("/chat").await["status"], 101);
    })
    .await;
}

#[tokio::test]
async fn any_protocol_is_tunnelled_with_the_bytes_that_came_early_and_a_half_close() {
    on_each([Wire::Http1, Wire::Http1Tls], async |wire| {
        let (backend, proxy) = start("").await;
        let mut client = wire.raw(&proxy).await;
        client
            .send(
                head("POST /exec", "Connection: Upgrade|Upgrade: SPDY/3.1|Content-Length: 4|")
                    + "bodyGET /\"up\"",
            )
            .await;
        let (mut server, received) = backend.request().await;
        assert!(received.ends_with(&crlf("upgrade: SPDY/3.1|connection: upgrade||")), "{received}");
        assert_eq!(server.read_until("body").await, "body");
        server.send(switching("SPDY/3.1") + "down").await;
        let response = client.read_until("\r\n\r\ndown").await;
        assert!(
            response.starts_with("HTTP/1.1 101 ") && response.contains("upgrade: SPDY/3.1"),
            "{response}"
        );

        client.stream.shutdown().await.unwrap();
        assert_eq!(server.read_to_end().await, "GET /\"up\"");
        server.send("last").await;
        drop(server);
        assert_eq!(client.read_to_end().await, "last");
        recorded(&proxy, "/exec", 101, "").await;
    })
    .await;
}

#[tokio::test]
async fn after_a_declined_upgrade_the_next_request_is_routed_like_any_other() {
    let (backend, proxy) = start("").await;
    let mut client = Wire::Http1.raw(&proxy).await;
    client.send(upgrade("websocket") + &crlf("GET / HTTP/1.1|Host: b.test||")).await;
    let (mut server, _) = backend.request().await;
    server.send(crlf("HTTP/1.1 200 OK|Connection: upgrade|Upgrade: websocket|Content-Length: 0||")).await;
    assert!(client.read_until("404 Not Found\n").await.starts_with("HTTP/1.1 200 "));
    drop(proxy);
    assert_eq!(server.read_to_end().await, "");
}

#[tokio::test]
async fn a_switch_to_h2c_or_to_what_was_not_asked_for_is_a_502() {
    let (backend, proxy) = start("").await;
    for (request, offered, switched_to) in [
        (upgrade("websocket"), true, "other"),
        (upgrade("h2c"), false, "h2c"),
        (upgrade("websocket, H2C"), false, "h2c"),
        (head("GET /", "Connection: upgrade, http2-settings|Upgrade: h2c|HTTP2-Settings: AA|"), false, "h2c"),
        (head("GET /", "Connection: upgrade|Upgrade: h2c|HTTP2-Settings: AA|"), false, "h2c"),
        (upgrade("websocket").replace("1.1", "1.0"), false, "websocket"),
    ] {
        let mut client = Wire::Http1.raw(&proxy).await;
        client.send(&request).await;
        let (mut server, received) = backend.request().await;
        assert_eq!(received.contains("upgrade"), offered, "{received}");
        assert!(!received.contains("h2c") && !received.contains("settings"), "{received}");
        server.send(switching(switched_to)).await;
        client.read_until("502 Bad Gateway\n").await;
        assert_eq!(server.read_to_end().await, "");
    }
}

#[tokio::test]
async fn a_tunnel_answers_to_its_own_deadline_and_traffic_either_way_postpones_it() {
    let (backend, proxy) = start("--tunnel-timeout 2s --idle-timeout 100ms --stall-timeout 100ms").await;
    let (mut client, mut server) = open(&backend, &proxy).await;
    let (began, mut last) = (Instant::now(), Instant::now());
    while began.elapsed() < DEADLINE * 5 / 2 {
        sleep(DEADLINE / 5).await;
        last = Instant::now();
        server.send("x").await;
        client.read_until("x").await;
    }
    assert_eq!((client.read_to_end().await + &server.read_to_end().await).as_str(), "");
    assert!(last.elapsed() >= DEADLINE * 2);
    recorded(&proxy, "/", 101, "backend_timeout").await;
}

#[tokio::test]
async fn a_tunnel_counts_as_a_connection_and_the_drain_waits_for_it() {
    let (backend, mut proxy) = start("--max-connections 1 --drain-delay 0s --drain-timeout 1h").await;
    let (mut client, mut server) = open(&backend, &proxy).await;
    assert!(Raw::connect(proxy.http).await.read_to_end().await.starts_with("HTTP/1.1 503 "));
    dropped(&proxy, "connection_limit", 1).await;

    proxy.process.signal(Signal::TERM);
    crate::drain::closed(&proxy).await;
    client.send("still here").await;
    server.read_until("still here").await;
    drop((client, server));
    assert!(proxy.process.exit().await.success());
}

async fn start(flags: &str) -> (Bare, Proxy) {
    let backend = Bare::start().await;
    let proxy = postern(flags).serve((site(), backend.service())).await;
    (backend, proxy)
}

/// The client's end of a tunnel, and the backend's.
async fn open(backend: &Bare, proxy: &Proxy) -> (Raw, Raw) {
    let mut client = Wire::Http1.raw(proxy).await;
    client.send(upgrade("websocket")).await;
    let (mut server, _) = backend.request().await;
    server.send(switching("WebSocket")).await;
    assert!(client.read_until("\r\n\r\n").await.starts_with("HTTP/1.1 101 "));
    (client, server)
}

fn upgrade(protocol: &str) -> String {
    head("GET /", &format!("Connection: keep-alive, Upgrade|Upgrade: {protocol}|"))
}

fn switching(protocol: &str) -> String {
    crlf(&format!("HTTP/1.1 101 Switching Protocols|Connection: Upgrade|Upgrade: {protocol}||"))
}
