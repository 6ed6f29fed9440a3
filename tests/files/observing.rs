//! Readiness, the table's version, metrics, the access log and diagnostics.

use std::io::Write;

use testkit::{Backend, Certificate, Proxy, documents, ingress, json, service, until};

use crate::postern;
use crate::scenarios::site;

#[tokio::test]
async fn it_is_alive_at_once_and_ready_only_with_a_table() {
    let app = Backend::start("app");
    let (input, mut feed) = std::io::pipe().unwrap();
    let proxy = postern().flags("--manifests -").start_with(|command| _ = command.stdin(input)).await;
    assert_eq!((proxy.admin("/healthz").await.status, proxy.admin("/readyz").await.status), (200, 503));
    proxy.expect(["http://a.test/ -> 503"]).await;

    feed.write_all(documents((site(), &app)).as_bytes()).unwrap();
    drop(feed);
    proxy.ready().await;
    proxy
        .expect(["http://a.test/ -> app", "http://b.test/metrics -> 404", "http://b.test/readyz -> 404"])
        .await;
}

#[tokio::test]
async fn the_log_and_a_metric_show_each_tables_version() {
    let mut proxy = postern().serve(()).await;
    assert_eq!(proxy.metrics().await.get("postern_table_version"), Some(1.0));
    proxy.apply(site()).await;
    assert_eq!(proxy.metrics().await.get("postern_table_version"), Some(2.0));
    proxy.process.logged("table applied version=1").await;
    proxy.process.logged("table applied version=2").await;
}

#[tokio::test]
async fn metrics_count_requests_by_route_status_and_reason() {
    let proxy = postern().serve((site(), ingress("gone").host("b.test", ["Prefix / -> missing"]))).await;
    proxy
        .expect([
            "http://a.test/ -> app",
            "https://a.test/ -> app",
            "http://b.test/ -> 503",
            "http://c.test/ -> 404",
        ])
        .await;
    for (selector, value) in [
        (r#"postern_requests_total{namespace="shop",ingress="site",service="app",status="200"}"#, 2.0),
        (r#"postern_requests_total{ingress="gone",status="503",reason="no_service"}"#, 1.0),
        (r#"postern_requests_total{status="404",reason="no_route"}"#, 1.0),
        (r#"postern_request_duration_seconds_count{namespace="shop",ingress="site",service="app"}"#, 2.0),
        (r#"postern_request_duration_seconds_bucket{ingress="site",le="+Inf"}"#, 2.0),
        ("postern_requests_total", 4.0),
        ("postern_connections_total", 4.0),
        ("postern_connections", 0.0),
    ] {
        proxy.metric(selector, |found| found == value).await;
    }
    let _open = proxy.get("http://a.test/").connect().await.unwrap();
    proxy.metric("postern_connections", |open| open == 1.0).await;
}

#[tokio::test]
async fn metrics_show_endpoints_and_certificate_expiry() {
    let [one, two] = ["one", "two"].map(Backend::start);
    let app = service("app").endpoint(one.address).endpoint(two.address);
    let certificate = Certificate::expiring("a.test", 2040);
    let proxy = postern().serve((site().tls("a", ["a.test"]), app, certificate.secret("a"))).await;
    let metrics = proxy.metrics().await;
    assert_eq!(metrics.get(r#"postern_backend_endpoints{namespace="shop",service="app"}"#), Some(2.0));
    let expiry = metrics.get(r#"postern_certificate_expiry_timestamp_seconds{namespace="shop",secret="a"}"#);
    assert_eq!(expiry, Some(2_208_988_800.0));
}

#[tokio::test]
async fn counters_outlive_a_swap_and_go_with_their_ingress() {
    let mut proxy = postern().serve(site()).await;
    let counted = r#"postern_requests_total{ingress="site"}"#;
    proxy.get("http://a.test/").await;
    proxy.apply(site().host("b.test", ["Prefix / -> app"])).await;
    proxy.get("http://b.test/").await;
    proxy.metric(counted, |count| count == 2.0).await;
    proxy.apply(()).await;
    until("the series to go", async || !proxy.metrics().await.text.contains(r#"ingress="site""#)).await;
}

#[tokio::test]
async fn a_hosts_count_of_unrouted_requests_outlives_a_change_and_goes_with_the_host() {
    let with_path = |path| ingress("site").host("a.test", [format!("Prefix {path} -> app")]);
    let mut proxy = postern().serve(with_path("/one")).await;
    let counted = r#"postern_requests_total{host="a.test",reason="no_route"}"#;
    proxy.expect(["http://a.test/lost -> 404"]).await;
    proxy.metric(counted, |count| count == 1.0).await;
    proxy.apply(with_path("/two")).await;
    assert_eq!(proxy.metrics().await.get(counted), Some(1.0));
    proxy.expect(["http://a.test/one -> 404"]).await;
    proxy.metric(counted, |count| count == 2.0).await;
    proxy.apply(()).await;
    until("the series to go", async || proxy.metrics().await.get(counted).is_none()).await;
}

#[tokio::test]
async fn clients_cannot_add_series() {
    let proxy = postern().serve(ingress("wild").host("*.a.test", ["Prefix / -> app"])).await;
    for n in 0..10 {
        proxy.request(&format!("VERB{n}"), &format!("http://host{n}.a.test/path{n}")).await;
        proxy.request(&format!("VERB{n}"), &format!("http://host{n}.test/path{n}")).await;
    }
    proxy.metric("postern_requests_total", |count| count == 20.0).await;
    assert_eq!(proxy.metrics().await.values("postern_requests_total").len(), 2);
}

#[tokio::test]
async fn the_access_log_names_the_route_and_the_endpoint() {
    let proxy = postern().serve(ingress("site").host("a.test", ["Prefix /api -> app"])).await;
    let agent = r#"quote" backslash\ {"json":1}"#;
    let request = proxy.request("POST", "https://a.test/api/x?y=1").h2().body("12345");
    let response = request.header("user-agent", agent).header("authorization", "Bearer hunter2").await;
    let line = proxy.access("/api/x?y=1").await;
    let expected = json!({
        "client": "127.0.0.1", "method": "POST", "scheme": "https", "host": "a.test",
        "status": 200, "reason": null, "attempts": 1, "user_agent": agent,
        "namespace": "shop", "ingress": "site", "route": "/api", "service": "app",
        "endpoint": proxy.backend("app").address,
        "request_bytes": 5, "response_bytes": response.body.len(),
        "request_id": response.echo().header("x-request-id").unwrap(),
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(line.get(field), Some(value), "{field} in {line}");
    }
    assert!(line["time"].is_string() && line["duration_ms"].is_number(), "{line}");
    assert!(!line.to_string().contains("hunter2"));
}

#[tokio::test]
async fn the_access_log_tells_our_404_from_a_backends() {
    let proxy = postern().serve(site()).await;
    assert_eq!(proxy.get("http://b.test/ours").await.text(), "404 Not Found\n");
    proxy.get("http://a.test/theirs").header("x-echo-status", 404).await;
    for (target, reason) in [("/ours", json!("no_route")), ("/theirs", json!(null))] {
        let line = proxy.access(target).await;
        assert_eq!((&line["status"], &line["reason"]), (&json!(404), &reason));
    }
}

#[tokio::test]
async fn the_access_log_can_be_turned_off() {
    let mut proxy = postern().flags("--access-log off --drain-delay 0s").serve(site()).await;
    proxy.expect(["http://a.test/ -> app"]).await;
    proxy.process.signal(testkit::Signal::TERM);
    proxy.process.exit().await;
    assert_eq!(proxy.process.stdout(), "");
}

#[tokio::test]
async fn a_diagnostic_is_logged_once_and_again_only_if_it_returns() {
    let faulty =
        ingress("faulty").annotate("postern/https-redirect", "maybe").host("b.test", ["Prefix / -> app"]);
    let reports =
        |proxy: &Proxy| proxy.process.stderr().lines().filter(|line| line.contains("shop/faulty")).count();
    let mut proxy = postern().serve(&faulty).await;
    assert!(proxy.process.logged("shop/faulty").await.contains("https-redirect"));
    proxy.apply((site(), &faulty)).await;
    proxy.metric("postern_diagnostics", |count| count == 1.0).await;
    proxy.apply(site()).await;
    proxy.metric("postern_diagnostics", |count| count == 0.0).await;
    assert_eq!(reports(&proxy), 1);

    proxy.apply(&faulty).await;
    until("the second report", async || reports(&proxy) == 2).await;
}
