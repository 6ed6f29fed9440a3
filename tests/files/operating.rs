//! What keeps metrics and the access log small, and ties a line to its trace.

use std::hash::{BuildHasher, RandomState};

use testkit::{Raw, ingress, json};

use crate::postern;
use crate::scenarios::site;

#[tokio::test]
async fn ten_thousand_random_requests_add_no_more_series_than_the_first_hundred() {
    let wild = ingress("wild").host("*.a.test", ["Prefix /app -> app"]);
    let proxy = postern().flags("--access-log off").serve(wild).await;
    let series = async || proxy.metrics().await.text.lines().filter(|line| !line.starts_with('#')).count();
    let (at_rest, random) = (series().await, RandomState::new());
    let request = |number: usize| {
        let [method, host, path] = [0, 1, 2].map(|part| random.hash_one((number, part)));
        let (domain, prefix) = match number % 10 {
            0 => ("a.test", "app"),
            1..5 => ("a.test", "other"),
            _ => ("test", "app"),
        };
        let connection = if number % 100 == 99 { "close" } else { "keep-alive" };
        format!(
            "M{method:X} /{prefix}/{path:x} HTTP/1.1\r\nHost: h{host:x}.{domain}\r\nConnection: {connection}\r\n\r\n"
        )
    };
    let mut added = Vec::new();
    for batch in 0..100 {
        let mut client = Raw::connect(proxy.http).await;
        client.send(String::from_iter((batch * 100..(batch + 1) * 100).map(request))).await;
        assert_eq!(client.read_to_end().await.matches("HTTP/1.1 200 ").count(), 10);
        if let 0 | 99 = batch {
            proxy.metric("postern_requests_total", |count| count == (batch + 1) as f64 * 100.0).await;
            added.push(series().await - at_rest);
        }
    }
    assert_eq!(added[0], added[1]);
    assert_eq!(proxy.metrics().await.values("postern_requests_total").len(), 3);
}

#[tokio::test]
async fn the_access_log_can_keep_chosen_fields_of_errors_only() {
    let proxy =
        postern().flags("--access-log-fields target,status,reason --access-log-errors-only --workers 1");
    let proxy = proxy.serve(site()).await;
    proxy.expect(["http://a.test/fine -> app", "http://b.test/lost -> 404"]).await;
    proxy.backend("app").behave(|behaviour| behaviour.status = Some(500));
    proxy.get("http://a.test/broken").await;
    proxy.access("/broken").await;
    assert_eq!(
        proxy.access_log(),
        [
            json!({"target": "/lost", "status": 404, "reason": "no_route"}),
            json!({"target": "/broken", "status": 500, "reason": null}),
        ]
    );
}

#[tokio::test]
async fn the_access_log_can_be_off_for_one_ingress_whose_requests_are_still_counted() {
    let quiet = ingress("quiet").annotate("nginx.ingress.kubernetes.io/enable-access-log", false);
    let quiet = quiet.host("a.test", ["Prefix /quiet -> app"]);
    let proxy = postern().flags("--workers 1").serve((site(), quiet)).await;
    proxy.expect(["http://a.test/quiet -> app"]).await;
    proxy.metric(r#"postern_requests_total{ingress="quiet"}"#, |count| count == 1.0).await;
    proxy.expect(["http://a.test/loud -> app"]).await;
    proxy.access("/loud").await;
    assert_eq!(proxy.access_log().len(), 1);
}

#[tokio::test]
async fn trace_headers_pass_through_and_the_trace_id_is_logged() {
    let proxy = postern().serve(site()).await;
    let id = "0123456789abcdef0123456789abcdef";
    let parent = format!("00-{id}-0123456789abcdef-01");
    let headers = [("traceparent", &*parent), ("tracestate", "a=1,b=2"), ("baggage", "user=alice")];
    let request =
        headers.iter().fold(proxy.get("http://a.test/traced"), |it, (name, value)| it.header(name, value));
    let echo = request.await.echo();
    assert_eq!(headers.map(|(name, _)| echo.header(name)), headers.map(|(_, value)| Some(value)));
    assert_eq!(proxy.access("/traced").await["trace_id"], id);

    proxy.get("http://a.test/garbled").header("traceparent", "00-nonsense-01").await;
    assert_eq!(proxy.access("/garbled").await["trace_id"], json!(null));
}
