//! What keeps metrics and the access log small, and ties a line to its trace.

use std::hash::{BuildHasher, RandomState};

use testkit::{ingress, json};

use crate::postern;
use crate::scenarios::site;

#[tokio::test]
async fn ten_thousand_random_requests_add_no_more_series_than_the_first_hundred() {
    let wild = ingress("wild").host("*.a.test", ["Prefix /app -> app"]);
    let proxy = postern().flags("--access-log off").serve(wild).await;
    let series = async || proxy.metrics().await.text.lines().filter(|line| !line.starts_with('#')).count();
    let (at_rest, random) = (series().await, RandomState::new());
    let mut connection = proxy.get("http://a.test/").connect().await.unwrap();
    let mut counts = Vec::new();
    for numbers in [0..100, 100..10_000] {
        let total = numbers.end as f64;
        for number in numbers {
            let [method, host, path] = [0, 1, 2].map(|part| random.hash_one((number, part)));
            let (domain, prefix, status) =
                [("a.test", "app", 200), ("a.test", "x", 404), ("test", "app", 404)][number % 3];
            let request = proxy
                .request(&format!("M{method:X}"), &format!("http://h{host:x}.{domain}/{prefix}/{path:x}"));
            assert_eq!(connection.send(request).await.unwrap().status, status);
        }
        proxy.metric("postern_requests_total", |count| count == total).await;
        counts.push(series().await - at_rest);
    }
    assert_eq!(counts[0], counts[1]);
    assert_eq!(proxy.metrics().await.values("postern_requests_total").len(), 3, "{counts:?}");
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
