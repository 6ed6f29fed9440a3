//! ingress-nginx's flags that choose Ingresses and endpoints.

use testkit::{Backend, Objects, json, object, service};

use crate::{dialect, pods, route, site};

#[tokio::test]
async fn another_prefix_takes_the_place_of_the_usual_one() {
    let sites = [
        site("own", &[]).annotate("ingress.kubernetes.io/whitelist-source-range", "192.0.2.1"),
        site("usual", &[("rewrite-target", "/moved")]),
    ];
    let proxy = dialect().flags("--annotations-prefix=ingress.kubernetes.io").serve(sites).await;
    proxy.expect(["http://own.test/ -> 403"]).await;
    assert_eq!(proxy.get("http://usual.test/x").await.echo().target, "/x");
}

#[tokio::test]
async fn a_selector_follows_the_labels_of_namespaces() {
    let app = Backend::start("app");
    let objects = |team: &str| {
        let namespace = [("blog", team), ("shop", "web"), ("marker", "web")].map(|(name, team)| {
            object("v1", "Namespace", name, json!({"metadata": {"labels": {"team": team}}}))
        });
        (namespace, (site("blog", &[]), &app).in_namespace("blog"), site("shop", &[]), &app)
    };
    let mut proxy = dialect().flags("--watch-namespace-selector=team!=data").serve(objects("web")).await;
    proxy.expect(["http://blog.test/ -> app", "http://shop.test/ -> app"]).await;
    proxy.apply(objects("data")).await;
    proxy.expect(["http://blog.test/ -> 404", "http://shop.test/ -> app"]).await;
}

#[tokio::test]
async fn without_the_catch_all_an_ingress_with_a_default_backend_is_left_out() {
    let sites = [site("a", &[]), site("b", &[]).default_backend("app")];
    let proxy = dialect().flags("--disable-catch-all").serve(sites).await;
    proxy.expect(["http://a.test/ -> app", "http://b.test/ -> 404", "http://other.test/ -> 404"]).await;
}

#[tokio::test]
async fn hints_are_followed_only_when_every_endpoint_has_one_and_some_name_our_zone() {
    let pods =
        [2, 3].map(|last| Backend::start_at(&format!("pod-{last}"), ([127, 0, 0, last], 0).into(), None));
    let objects = |zones: [Option<&str>; 2]| {
        let mut pool = crate::pool("pool", &pods);
        for (slice, zone) in pool.slices.iter_mut().zip(zones) {
            slice["endpoints"][0]["hints"] = json!(zone.map(|name| json!({"forZones": [{"name": name}]})));
        }
        (route("a", "pool", &[]), pool)
    };
    for (zones, used) in
        [([Some("east"), Some("west")], 1), ([Some("east"), None], 2), ([Some("west"); 2], 2)]
    {
        let proxy = dialect().flags("--zone east --workers 1").serve(objects(zones)).await;
        let mut seen = std::collections::BTreeSet::new();
        for _ in 0..4 {
            seen.insert(proxy.get("http://a.test/").await.outcome());
        }
        assert_eq!(Vec::from_iter(seen), ["pod-2", "pod-3"][..used], "{zones:?}");
    }
}

#[tokio::test]
async fn metrics_can_do_without_the_host() {
    let pod = pods(1);
    let objects = (site("a", &[]), service("app").endpoint(pod[0].address));
    let proxy = dialect().flags("--enable-metrics --metrics-per-host=false").serve(objects).await;
    proxy.expect(["http://a.test/ -> pod-0"]).await;
    proxy.metric("nginx_ingress_controller_requests", |count| count == 1.0).await;
    let text = proxy.metrics().await.text;
    assert!(
        text.lines()
            .filter(|line| line.starts_with("nginx_ingress_controller_re"))
            .all(|line| !line.contains("a.test"))
    );
}
