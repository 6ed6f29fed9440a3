//! `tcp-services`, on fixed ports in a network of the test's own.

use std::net::SocketAddr;

use testkit::{Bare, Raw, config_map, until};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

/// A port that a later table adds opens a moment after that is applied.
pub async fn connect(socket: SocketAddr) -> Raw {
    let mut stream = None;
    until("the port to open", async || {
        stream = TcpStream::connect(socket).await.ok();
        stream.is_some()
    })
    .await;
    Raw { stream: Box::new(stream.unwrap()), certificate: None }
}

#[test]
fn every_port_is_open_once_postern_is_ready() {
    testkit::in_own_network(async {
        let database = Bare::start().await;
        let ports = Vec::from_iter((5001..=5400).map(|port| port.to_string()));
        let services = config_map("tcp", ports.iter().map(|port| (&**port, "shop/db:80")));
        let postern = crate::dialect().flags("--tcp-services-configmap=shop/tcp");
        let mut proxy = postern.serve((database.service_named("db"), services)).await;
        for _ in 0..5 {
            proxy = proxy.restart().await;
            // A pause between probes would give the ports time to open.
            testkit::within("readiness", async { while !proxy.is_ready().await {} }).await;
            TcpStream::connect("127.0.0.1:5400").await.unwrap();
        }
    });
}

#[test]
fn ports_open_relay_and_close_as_the_config_map_says() {
    testkit::in_own_network(async {
        let database = Bare::start().await;
        let objects = |ports: &[_]| (database.service_named("db"), config_map("tcp", ports.iter().copied()));
        let ports = [
            ("5432", "shop/db:80"),
            ("5433", "shop/db:http::PROXY"),
            ("5434", "shop/db:80:PROXY:PROXY"),
            ("x", ""),
        ];
        let flags = "--tcp-services-configmap=shop/tcp";
        let mut proxy = crate::dialect().flags(flags).serve(objects(&ports)).await;
        let at = |port| SocketAddr::from(([127, 0, 0, 1], port));

        let (mut client, mut server) = (connect(at(5432)).await, database.accept().await);
        server.send("the server speaks first\n").await;
        assert_eq!(client.read_until("\n").await, "the server speaks first\n");
        for (port, sent, starts, ends) in [
            (5433, "", "PROXY TCP4 127.0.0.1 127.0.0.1 ", " 5433\r\nhello"),
            (5434, "PROXY TCP4 192.0.2.1 192.0.2.2 7 8\r\n", "PROXY TCP4 192.0.2.1 ", "\r\nhello"),
        ] {
            let mut client = connect(at(port)).await;
            client.send(format!("{sent}hello")).await;
            let received = database.accept().await.read_until("hello").await;
            assert!(received.starts_with(starts) && received.ends_with(ends), "{received:?}");
        }

        proxy.apply(objects(&[("6000", "shop/db:80")])).await;
        until("the old port to close", async || TcpStream::connect(at(5432)).await.is_err()).await;
        until("the new port to open", async || TcpStream::connect(at(6000)).await.is_ok()).await;
        client.send("still here").await;
        client.stream.shutdown().await.unwrap();
        assert_eq!(server.read_to_end().await, "still here");
        server.send("after a half close\n").await;
        client.read_until("after a half close\n").await;
    });
}

#[test]
fn a_connection_is_logged_and_counted_when_it_ends() {
    testkit::in_own_network(async {
        let database = Bare::start().await;
        let ports = config_map("tcp", [("5432", "shop/db:80"), ("5433", "shop/missing:80")]);
        let format =
            "$protocol $server_port $status $bytes_received $bytes_sent $proxy_upstream_name $nothing";
        let objects = (database.service_named("db"), ports, crate::settings([("log-format-stream", format)]));
        let flags = "--tcp-services-configmap=shop/tcp --access-log nginx";
        let proxy = crate::configured().flags(flags).serve(objects).await;
        let (mut client, mut server) =
            (connect(([127, 0, 0, 1], 5432).into()).await, database.accept().await);
        client.send("hello").await;
        server.read_until("hello").await;
        server.send("bye").await;
        client.read_until("bye").await;
        drop((client, server));
        connect(([127, 0, 0, 1], 5433).into()).await.read_to_end().await;
        for line in ["TCP 5432 200 5 3 tcp-shop-db-80 -\n", "TCP 5433 503 0 0 tcp-shop-missing-80 -\n"] {
            until(line, async || proxy.process.stdout().contains(line)).await;
        }
        let metrics = proxy.metrics().await;
        assert_eq!(metrics.get(r#"postern_streams_total{service="missing",reason="no_service"}"#), Some(1.0));
        assert_eq!(
            metrics.get(r#"postern_stream_received_bytes_total{protocol="TCP",service="db"}"#),
            Some(5.0)
        );
        assert_eq!(metrics.get(r#"postern_stream_sent_bytes_total{service="db"}"#), Some(3.0));
    });
}

#[test]
fn a_stranger_cannot_name_its_address() {
    testkit::in_own_network(async {
        let database = Bare::start().await;
        let objects = (database.service_named("db"), config_map("tcp", [("5434", "shop/db:80:PROXY:PROXY")]));
        let flags = "--tcp-services-configmap=shop/tcp --trusted-proxies=10.0.0.0/8";
        let _proxy = crate::dialect().flags(flags).serve(objects).await;
        let mut client = connect(SocketAddr::from(([127, 0, 0, 1], 5434))).await;
        client.send("PROXY TCP4 192.0.2.1 192.0.2.2 7 8\r\nhello").await;
        let received = database.accept().await.read_until("hello").await;
        assert!(
            received.starts_with("PROXY TCP4 127.0.0.1 ") && !received.contains("192.0.2.1"),
            "{received:?}"
        );
    });
}

#[test]
fn a_public_peer_can_name_a_client_only_when_it_is_listed() {
    testkit::in_own_network(async {
        let (database, balancer) = (Bare::start().await, crate::identity::public_address());
        let objects = (database.service_named("db"), config_map("tcp", [("5434", "shop/db:80:PROXY:PROXY")]));
        let flags = "--tcp-services-configmap=shop/tcp";
        let mut proxy = crate::configured()
            .flags(flags)
            .flags("--http-addr 0.0.0.0:8080")
            .serve((&objects, crate::settings([])))
            .await;
        for (listed, source) in [("", balancer), (balancer, "192.0.2.1"), ("0.0.0.0/0", balancer)] {
            proxy.apply((&objects, crate::settings([("proxy-real-ip-cidr", listed)]))).await;
            let mut client = connect(format!("{balancer}:5434").parse().unwrap()).await;
            client.send("PROXY TCP4 192.0.2.1 192.0.2.2 7 8\r\nhello").await;
            let received = database.accept().await.read_until("hello").await;
            assert!(received.starts_with(&format!("PROXY TCP4 {source} ")), "{received:?}");
        }
        assert_eq!(crate::named(&crate::check(&objects, flags), "unlisted_proxies"), ["shop/tcp"]);
        let everyone = (&objects, crate::settings([("proxy-real-ip-cidr", "0.0.0.0/0")]));
        let found = crate::check(everyone, &format!("{flags} --configmap edge/settings"));
        assert_eq!(crate::named(&found, "unlisted_proxies"), ["shop/tcp"]);

        drop(proxy);
        let trusting =
            crate::dialect().flags(flags).flags("--http-addr 0.0.0.0:8080 --trusted-proxies 0.0.0.0/0");
        let _proxy = trusting.serve(&objects).await;
        for (peer, source) in [(balancer, balancer), ("127.0.0.1", "192.0.2.1")] {
            let mut client = connect(format!("{peer}:5434").parse().unwrap()).await;
            client.send("PROXY TCP4 192.0.2.1 192.0.2.2 7 8\r\nhello").await;
            let received = database.accept().await.read_until("hello").await;
            assert!(received.starts_with(&format!("PROXY TCP4 {source} ")), "{received:?}");
        }
    });
}
