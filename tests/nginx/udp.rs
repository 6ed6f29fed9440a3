//! `udp-services`, on a fixed port in a network of the test's own.

use std::net::SocketAddr;

use serde_json::json;
use testkit::{Objects, Value, config_map, eventually, within};
use tokio::net::UdpSocket;

const FLAGS: &str = "--udp-services-configmap=shop/udp";

/// Answers each datagram with its name, the datagram and the port that sent it.
async fn server(name: &'static str) -> SocketAddr {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap();
    tokio::spawn(async move {
        let mut buffer = [0; 2048];
        while let Ok((length, peer)) = socket.recv_from(&mut buffer).await {
            let answer = format!("{name} {} {}", String::from_utf8_lossy(&buffer[..length]), peer.port());
            socket.send_to(answer.as_bytes(), peer).await.unwrap();
        }
    });
    address
}

/// The Service has the same port for TCP, which leads elsewhere.
fn objects(endpoint: SocketAddr) -> Vec<Value> {
    let ports = |tcp: u16, udp: u16| json!([{"name": "tcp", "port": tcp}, {"name": "udp", "port": udp, "protocol": "UDP"}]);
    let metadata =
        json!({"name": "dns", "namespace": "shop", "labels": {"kubernetes.io/service-name": "dns"}});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": ports(53, 53)}});
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata, "addressType": "IPv4",
        "ports": ports(9, endpoint.port()), "endpoints": [{"addresses": [endpoint.ip()]}],
    });
    (vec![service, slice], config_map("udp", [("5353", "shop/dns:53")])).objects()
}

async fn client() -> UdpSocket {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    socket.connect("127.0.0.1:5353").await.unwrap();
    socket
}

async fn ask(client: &UdpSocket, question: &str) -> String {
    let mut buffer = [0; 2048];
    client.send(question.as_bytes()).await.unwrap();
    let length = within("an answer", client.recv(&mut buffer)).await.unwrap();
    String::from_utf8_lossy(&buffer[..length]).into_owned()
}

#[test]
fn each_client_keeps_its_session_until_its_endpoint_leaves() {
    testkit::in_own_network(async {
        let mut proxy = crate::dialect().flags(FLAGS).serve(objects(server("old").await)).await;
        let (first, second) = (client().await, client().await);
        let answer = ask(&first, "a").await;
        assert!(answer.starts_with("old a "), "{answer}");
        assert_ne!(ask(&second, "a").await, answer);
        assert_eq!(ask(&first, "a").await, answer);

        proxy.apply(objects(server("new").await)).await;
        assert!(ask(&first, "b").await.starts_with("new b "));
        let line = eventually("a log line", async || {
            proxy.access_log().into_iter().find(|it| it["protocol"] == "UDP")
        })
        .await;
        assert_eq!(
            (&line["service"], &line["route"], &line["request_bytes"]),
            (&json!("dns"), &json!("5353"), &json!(2))
        );
    });
}

#[test]
fn answered_sessions_make_room_and_silent_ones_end() {
    testkit::in_own_network(async {
        let objects = (objects(server("dns").await), crate::settings([("proxy-stream-timeout", "2s")]));
        let proxy = crate::configured().flags(FLAGS).flags("--max-connections 16").serve(objects).await;
        let mut clients = Vec::new();
        for _ in 0..20 {
            clients.push(client().await);
            assert!(ask(clients.last().unwrap(), "a").await.starts_with("dns a "));
        }
        proxy.metric(r#"postern_streams_total{protocol="UDP"}"#, |ended| ended == 20.0).await;
    });
}

#[test]
fn an_endpoint_that_does_not_listen_is_reported() {
    testkit::in_own_network(async {
        let proxy = crate::dialect().flags(FLAGS).serve(objects(([127, 0, 0, 1], 7).into())).await;
        client().await.send(b"a").await.unwrap();
        proxy.metric(r#"postern_streams_total{reason="connect_refused"}"#, |ended| ended == 1.0).await;
    });
}
