//! The probes answer, whatever else the admin port is asked for.

use testkit::{Raw, ingress};

use crate::postern;

#[tokio::test]
async fn silent_connections_make_room_for_a_probe_with_the_oldest_first() {
    let proxy = postern().serve(ingress("site").host("a.test", ["Prefix / -> app"])).await;
    let mut silent = Vec::new();
    for _ in 0..64 {
        silent.push(Raw::connect(proxy.admin).await);
    }
    assert!(proxy.is_ready().await);
    // Had the probe waited for them to time out, this one would be gone too.
    silent[63].send("GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n").await;
    assert!(silent[63].read_to_end().await.starts_with("HTTP/1.1 200 "));
    assert_eq!(silent[0].read_to_end().await, "");
}
