//! The ConfigMap's keys that stand for flags. They apply without a restart.

use testkit::Raw;

use crate::{configured, settings, site};

#[tokio::test]
async fn the_limit_on_a_head_follows_the_config_map() {
    let mut proxy = configured().serve((settings([]), site("a", &[]))).await;
    for (buffers, outcome) in [("4 32k", "app"), ("2 8k", "431")] {
        proxy.apply((settings([("large-client-header-buffers", buffers)]), site("a", &[]))).await;
        let request =
            (0..10).fold(proxy.get("http://a.test/"), |it, _| it.header("x-part", "v".repeat(8000)));
        assert_eq!(request.await.outcome(), outcome);
    }
}

#[tokio::test]
async fn the_log_level_follows_the_config_map() {
    let mut proxy = configured().serve((settings([]), site("a", &[]))).await;
    proxy.process.logged("version=1").await;
    proxy.apply((settings([("error-log-level", "error")]), site("quiet", &[]))).await;
    let quiet = proxy.metrics().await.get("postern_table_version").unwrap();
    proxy.apply((settings([]), site("a", &[]))).await;
    proxy.process.logged(&format!("version={} ", quiet + 1.0)).await;
    assert!(!proxy.process.stderr().contains(&format!("version={quiet} ")));
}

#[tokio::test]
async fn listed_targets_are_not_logged() {
    let proxy = configured().serve((settings([("skip-access-log-urls", "/health,")]), site("a", &[]))).await;
    let mut connection = proxy.get("http://a.test/").connect().await.unwrap();
    for path in ["/health", "/health?full"] {
        assert_eq!(
            connection.send(proxy.get(&format!("http://a.test{path}"))).await.unwrap().outcome(),
            "app"
        );
    }
    testkit::until("a line", async || !proxy.access_log().is_empty()).await;
    assert!(proxy.access_log().len() == 1 && proxy.process.stdout().contains("full"));
}

#[tokio::test]
async fn behind_a_cdn_and_a_balancer_only_the_cdn_names_the_client() {
    let keys = [
        ("use-proxy-protocol", "true"),
        ("use-forwarded-headers", "true"),
        ("proxy-real-ip-cidr", "127.0.0.1,198.51.100.0/24"),
    ];
    let proxy = configured().serve((settings(keys), site("a", &[]))).await;
    for (source, client) in [("198.51.100.1", "192.0.2.7"), ("203.0.113.1", "203.0.113.1")] {
        let mut raw = Raw::connect(proxy.http).await;
        let headers =
            "X-Forwarded-For: 192.0.2.7\r\nX-Forwarded-For-Proxy-Protocol: 10.0.0.1\r\nConnection: close";
        raw.send(format!(
            "PROXY TCP4 {source} 10.0.0.9 1111 80\r\nGET / HTTP/1.1\r\nHost: a.test\r\n{headers}\r\n\r\n"
        ))
        .await;
        raw.read_to_end().await;
        let echo = proxy.backend("app").requests().pop().unwrap();
        assert_eq!(
            [echo.header("x-real-ip"), echo.header("x-forwarded-for-proxy-protocol")],
            [Some(client); 2]
        );
    }
}
