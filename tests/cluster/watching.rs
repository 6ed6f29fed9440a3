//! What postern asks of a healthy API server, and what changes cost.

use testkit::{Backend, Certificate, Cluster, Load, Objects, Relay, ingress, secret, service};

use crate::postern;
use crate::scenarios::site;

testkit::cluster_tests!(a_healthy_cluster_is_followed: [
    kubectl_apply_is_soon_served_over_http_and_https,
    only_routing_changes_make_a_new_table,
    a_storm_of_changes_ends_in_the_right_table_and_drops_no_request,
    only_secrets_in_use_are_fetched,
    one_namespace_is_watched_when_asked,
]);

async fn kubectl_apply_is_soon_served_over_http_and_https(cluster: Cluster) {
    let (app, certificate) = (Backend::start("app"), Certificate::new(["a.test"]));
    let objects = (certificate.secret("a"), &app, site().tls("a", ["a.test"])).in_namespace("default");
    let proxy = postern(&cluster).serve(()).await;
    proxy.expect(["http://a.test/ -> 404"]).await;

    cluster.kubectl("apply --validate=false -f objects.yaml", &objects).await;
    proxy.expect_soon("http://a.test/ -> app").await;
    let response = proxy.get("https://a.test/").h2().await;
    assert_eq!((&*response.outcome(), response.shows(&certificate)), ("app", true));

    // What kubectl prints is a manifest too.
    let dump = testkit::tempdir().unwrap();
    let text =
        cluster.kubectl("get ingresses,services,endpointslices,secrets,ingressclasses -o yaml", ()).await;
    testkit::write_atomically(dump.path().join("dump.yaml"), text);
    let offline = postern(&cluster).flags(&format!("--manifests {}", dump.path().display())).start().await;
    offline.expect_soon("https://a.test/ -> app").await;

    cluster.kubectl("delete -f objects.yaml", &objects).await;
    proxy.expect_soon("http://a.test/ -> 404").await;
}

async fn only_routing_changes_make_a_new_table(cluster: Cluster) {
    let [old, new, unused] = ["old", "new", "unused"].map(Backend::start);
    let proxy = postern(&cluster).serve((site(), service("app").endpoint(old.address))).await;
    let version = proxy.metrics().await.get("postern_table_version");

    let unrelated =
        (&unused, secret("unused", [("a", "b")]), ingress("theirs").class("theirs").default_backend("app"));
    cluster.apply((&unrelated, service("app").endpoint(new.address))).await;
    proxy.expect_soon("http://a.test/ -> new").await;
    assert_eq!(proxy.metrics().await.get("postern_table_version"), version);
    cluster.delete(unrelated).await;
}

async fn a_storm_of_changes_ends_in_the_right_table_and_drops_no_request(cluster: Cluster) {
    let mut proxy = postern(&cluster).serve(site()).await;
    let load = Load::start(proxy.get("http://a.test/"));
    let numbered = |n| ingress(&format!("n{n}")).host(&format!("n{n}.test"), ["Prefix / -> app"]);
    proxy.publish((site(), Vec::from_iter((0..60).map(numbered)))).await;
    proxy.apply((site(), Vec::from_iter((30..90).map(numbered)))).await;
    assert_eq!(load.failures().await, [""; 0]);
    proxy
        .expect((0..90).map(|n| format!("http://n{n}.test/ -> {}", if n < 30 { "404" } else { "app" })))
        .await;
}

async fn only_secrets_in_use_are_fetched(cluster: Cluster) {
    let relay = Relay::start(&cluster).await;
    let mut release = secret("release", [("release", "chart")]);
    release["type"] = "helm.sh/release.v1".into();
    let secrets = [release, secret("unused", [("a", "b")]), Certificate::new(["a.test"]).secret("used")];
    let _proxy =
        postern(&cluster).source(relay.source()).serve((secrets, site().tls("used", ["a.test"]))).await;

    let calls = relay.calls();
    let fetched = |name| calls.iter().any(|call| call.path.ends_with(&format!("/secrets/{name}")));
    assert_eq!(["used", "unused", "release"].map(fetched), [true, false, false]);
    let bulk: Vec<_> = calls.iter().filter(|call| call.path.ends_with("/secrets")).collect();
    assert!(!bulk.is_empty());
    for call in bulk {
        assert!(call.accept.contains("PartialObjectMetadata"), "{call:?} asks for the data");
        let selector = call.query.split('&').find(|pair| pair.starts_with("fieldSelector=")).unwrap();
        let selected = cluster.api.get(&format!("{}?{selector}", call.path)).await.to_string();
        assert!(
            selected.contains("unused") && !selected.contains("helm.sh"),
            "{call:?} selects Helm releases"
        );
    }
}

async fn one_namespace_is_watched_when_asked(cluster: Cluster) {
    let relay = Relay::start(&cluster).await;
    let elsewhere = ingress("site").namespace("other").host("b.test", ["Prefix / -> app"]);
    let proxy = postern(&cluster)
        .source(relay.source())
        .flags("--watch-namespace shop --pod-namespace shop")
        .serve((site(), elsewhere))
        .await;
    proxy.expect(["http://a.test/ -> app", "http://b.test/ -> 404"]).await;
    for call in relay.calls() {
        let has_no_namespace =
            ["/ingressclasses", "/gatewayclasses", "/nodes"].iter().any(|kinds| call.path.ends_with(kinds));
        assert!(call.path.contains("/namespaces/shop/") || has_no_namespace, "{call:?}");
    }
}
