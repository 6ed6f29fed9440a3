//! Which endpoint gets a request, and on which connection.

use std::time::Duration;

use futures_util::future::join_all;
use testkit::{Backend, Certificate, Hosts, in_own_network, ingress, pod_address, service, until};

use crate::frames::{END_HEADERS, END_STREAM, Frames, HEADERS, frame, request};
use crate::rig::{Wire, on_each, recorded};
use crate::{postern, site};

#[tokio::test]
async fn a_slow_endpoint_gets_less() {
    on_each([Wire::Http1, Wire::Http2], async |wire| {
        let (fast, slow) = (Backend::start("app"), Backend::start("slow"));
        slow.behave(|slow| slow.delay = Duration::from_secs(2));
        let proxy = postern("").serve((wire.annotate(site()), fast.service().endpoint(slow.address))).await;
        join_all((0..16).map(|_| proxy.get("http://a.test/").into_future())).await;
        // The proxy remembers the delay for many requests, so the test need not sit through it again.
        slow.behave(|slow| slow.delay = Duration::ZERO);
        let before = slow.requests().len();
        for _ in 0..60 {
            assert_eq!(proxy.get("http://a.test/").await.status, 200);
        }
        let share = slow.requests().len() - before;
        assert!(share < 20, "{share} of 60, where turns would give 30");
    })
    .await;
}

#[tokio::test]
async fn a_failing_endpoint_is_ejected_briefly_and_comes_back() {
    let (live, dead) = (Backend::start("app"), Backend::stopped("dead").await);
    let proxy = postern("").serve((site(), live.service().endpoint(dead.address))).await;
    proxy.expect(["http://a.test/ -> app"; 20]).await;
    let metrics = proxy.metrics().await;
    let ejections = metrics.get("postern_backend_ejections_total").unwrap();
    // Three failures eject it, and each later ejection costs one more.
    assert!(ejections >= 1.0);
    assert_eq!(metrics.get("postern_backend_retries_total"), Some(ejections + 2.0));

    let _healed = Backend::start_at("healed", dead.address, None);
    proxy.expect_soon("http://a.test/ -> healed").await;
    assert_eq!(proxy.metrics().await.get("postern_backend_endpoints_ejected"), Some(0.0));
}

#[tokio::test]
async fn an_endpoint_that_accepts_and_never_answers_is_ejected() {
    let (live, hung) = (Backend::start("app"), Backend::start("hung"));
    hung.behave(|hung| hung.hold = true);
    let proxy =
        postern("--backend-timeout 500ms").serve((site(), live.service().endpoint(hung.address))).await;
    until("an ejection", async || {
        proxy.get("http://a.test/").await;
        proxy.metrics().await.get("postern_backend_endpoints_ejected") == Some(1.0)
    })
    .await;
    assert_eq!(hung.requests().len(), 3);
}

#[tokio::test]
async fn when_every_endpoint_is_ejected_they_are_all_still_tried() {
    let dead = [Backend::stopped("app").await, Backend::stopped("other").await];
    let proxy = postern("").serve((site(), dead[0].service().endpoint(dead[1].address))).await;
    proxy.expect(["http://a.test/ -> 502"; 3]).await;
    assert_eq!(proxy.metrics().await.get("postern_backend_ejections_total"), Some(2.0));
    let _healed = Backend::start_at("healed", dead[1].address, None);
    proxy.expect(["http://a.test/ -> healed"]).await;
}

#[tokio::test]
async fn a_removed_endpoint_finishes_its_requests_and_then_loses_its_connections() {
    on_each([Wire::Http1, Wire::Http2], async |wire| {
        let (old, new) = (Backend::start("old"), Backend::start("new"));
        let objects = |backend: &Backend| (wire.annotate(site()), service("app").endpoint(backend.address));
        let mut proxy = postern("--pool-idle-timeout 1h").serve(objects(&old)).await;
        old.behave(|old| old.hold = true);
        let open = [(); 2].map(|()| tokio::spawn(proxy.get("http://a.test/").into_future()));
        old.received(2).await;
        proxy.apply(objects(&new)).await;
        proxy.expect(["http://a.test/ -> new"; 3]).await;
        old.behave(|old| old.hold = false);
        for response in open {
            assert_eq!(response.await.unwrap().outcome(), "old");
        }
        until("the old connections to close", async || old.open_connections() == 0).await;
    })
    .await;
}

#[tokio::test]
async fn connections_are_reused_across_tables_but_never_across_protocols() {
    let backend = Backend::start_tls("app", &Certificate::new(["pod.test"]));
    let route = |host: &str, wire: Wire| wire.annotate(ingress(host).host(host, ["Prefix / -> app"]));
    let routes = [route("one", Wire::Http1Tls), route("two", Wire::Http2Tls), route("plain", Wire::Http1)];
    let mut proxy = postern("--pool-idle-timeout 1h").serve((&routes, &backend)).await;
    for _ in 0..2 {
        for (url, version, connection) in [("http://one/", "HTTP/1.1", 1), ("http://two/", "HTTP/2.0", 2)] {
            let echo = proxy.get(url).await.echo();
            assert_eq!((echo.version.as_str(), echo.connection), (version, connection));
        }
        proxy.expect(["http://plain/ -> 502"]).await;
        proxy.apply((&routes, &backend)).await;
    }
}

#[tokio::test]
async fn a_burst_of_requests_shares_one_new_http2_connection() {
    let backend = Backend::start_tls("app", &Certificate::new(["pod.test"]));
    let proxy = postern("").serve((Wire::Http2Tls.annotate(site()), &backend)).await;
    let mut client = Frames::connect(&proxy).await;
    let get = request("GET", "/", &[]);
    let flags = END_HEADERS | END_STREAM;
    let burst = (0..50).flat_map(|count| frame(HEADERS, flags, count * 2 + 1, &get));
    client.offer(&Vec::from_iter(burst)).await;
    backend.received(50).await;
    assert!(backend.requests().iter().all(|request| request.connection == 1));
}

#[tokio::test]
async fn app_protocol_chooses_how_to_speak_to_the_backend() {
    let (plain, tls) = (Backend::start("app"), Backend::start_tls("app", &Certificate::new(["pod.test"])));
    let mut proxy = postern("").serve(()).await;
    for (protocol, backend, version) in [
        ("kubernetes.io/h2c", &plain, "HTTP/2.0"),
        ("kubernetes.io/ws", &plain, "HTTP/1.1"),
        ("kubernetes.io/wss", &tls, "HTTP/1.1"),
        ("example.com/unknown", &plain, "HTTP/1.1"),
    ] {
        proxy.apply((site(), backend.service().app_protocol(protocol))).await;
        assert_eq!(proxy.get("http://a.test/").await.echo().version, version, "{protocol}");
    }
}

#[test]
fn an_external_name_fails_alone_heals_and_moves() {
    in_own_network(async {
        let [first, second] =
            ["first", "second"].map(|name| Backend::start_at(name, (pod_address(), 80).into(), None));
        let hosts = Hosts::mount("");
        let steady = ingress("steady").host("b.test", ["Prefix / -> steady"]);
        let proxy =
            postern("").serve((site(), steady, service("app").external_name("outside.test", 80))).await;
        proxy.expect(["http://a.test/failing -> 502", "http://b.test/ -> steady"]).await;
        recorded(&proxy, "/failing", 502, "dns_failed").await;

        hosts.set(&format!("{} outside.test", first.address.ip()));
        proxy.expect_soon("http://a.test/ -> first").await;
        hosts.set(&format!("{} outside.test", second.address.ip()));
        until("the name to move", async || proxy.get("http://a.test/").await.echo().backend == "second")
            .await;
    });
}
