//! How workers share the clients.

use testkit::{Postern, Proxy, Raw, Signal};

use crate::rig::head;
use crate::{BINARY, site};

#[tokio::test]
async fn connections_that_arrive_at_once_spread_evenly_and_fill_the_emptier_worker_first() {
    let proxy = Postern::new(BINARY).flags("--workers 2 --head-timeout 1h").serve(site()).await;
    let mut clients = burst(&proxy, 100).await;
    assert_eq!(shares(&proxy, 100).await, [50.0, 50.0]);

    // They were dealt out in turn, so this leaves one worker with none.
    let mut is_kept = false;
    clients.retain(|_| {
        is_kept = !is_kept;
        is_kept
    });
    assert!(shares(&proxy, 50).await.contains(&0.0));
    clients.extend(burst(&proxy, 60).await);
    assert_eq!(shares(&proxy, 110).await, [55.0, 55.0]);

    for client in &mut clients {
        client.send(head("GET /", "Connection: close|")).await;
        let response = client.read_to_end().await;
        assert!(
            response.starts_with("HTTP/1.1 200 ") && response.contains(r#""backend":"app""#),
            "{response}"
        );
    }
}

/// The proxy is stopped meanwhile, so it wakes to find them all in its queue.
async fn burst(proxy: &Proxy, count: usize) -> Vec<Raw> {
    proxy.process.signal(Signal::STOP);
    let mut clients = Vec::new();
    for _ in 0..count {
        clients.push(Raw::connect(proxy.http).await);
    }
    proxy.process.signal(Signal::CONT);
    clients
}

/// Each worker's connections, once there are `total`.
async fn shares(proxy: &Proxy, total: u8) -> Vec<f64> {
    proxy.metric("postern_worker_connections", |open| open == f64::from(total)).await;
    proxy.metrics().await.values("postern_worker_connections")
}
