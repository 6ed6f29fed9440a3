//! A route belongs to one installation, whatever classes and Gateways the others have.

use testkit::{Api, Cluster, Ingress, Value, json, until};

use super::{MARK, Rig};
use crate::publishing::let_it_run;
use crate::release::{Release, brisk};

const ON_HTTPS: [&str; 2] =
    ["a.test on https: PathPrefix / -> web:80", "b.test on https: PathPrefix / -> web:80"];
const ON_HTTP: [&str; 2] =
    ["a.test on http: PathPrefix / -> web:80", "b.test on http: PathPrefix / -> web:80"];
const WRITES: &str = r#"postern_api_writes_total{kind="HTTPRoute"}"#;

testkit::cluster_tests!(a_route_belongs_to_one_installation: [
    a_second_bridge_for_the_class_reports_the_clash_and_writes_no_route,
    unmarked_routes_are_adopted_and_follow_a_change_of_gateway,
    a_class_that_one_bridge_gives_up_passes_to_the_other,
    two_bridges_that_each_got_one_route_of_an_ingress_settle_on_one,
]);

async fn a_second_bridge_for_the_class_reports_the_clash_and_writes_no_route(cluster: Cluster) {
    let (rig, first) = Rig::start(&cluster, "clash").await;
    let (site, other) = (store(&rig), second_installation(&rig, "clash-2").await);
    rig.apply(&site).await;
    let before = rig.expect(&site, ON_HTTPS).await;
    assert_eq!(installation(&before[0]), "clash/clash");
    let second = other.replica("a", &[]).await;
    rig.event(&site, "OwnedByAnotherBridge", "belong to the bridge `clash/clash`").await;

    // Nor does it act on an edit while the owner is down.
    drop(first);
    rig.apply(rig.site("store").host("c.test", ["Prefix / -> web"])).await;
    let_it_run(&other.release).await;
    assert_eq!(rig.expect(&site, ON_HTTPS).await, before);
    let first = rig.replica("b", &[]).await;
    let [route] = rig.expect(&site, ["c.test on https: PathPrefix / -> web:80"]).await;
    assert_eq!(second.metric(WRITES).await, None);

    // The Event's fix, for an owner that is gone.
    drop(first);
    mark(&cluster, &route, Value::Null).await;
    let [adopted] = rig.expect(&site, ["c.test on http: PathPrefix / -> web:80"]).await;
    assert_eq!(installation(&adopted), "clash-2/clash-2");
}

async fn unmarked_routes_are_adopted_and_follow_a_change_of_gateway(cluster: Cluster) {
    let (rig, replica) = Rig::start(&cluster, "adopts").await;
    rig.apply(store(&rig)).await;
    let before = rig.expect(&store(&rig), ON_HTTPS).await;
    drop(replica);
    for route in &before {
        let unmarked = json!({format!("{MARK}/installation"): null, format!("{MARK}/class"): null});
        cluster.api.patch(&Api::path(route), json!({"metadata": {"annotations": unmarked}})).await;
    }
    let replica = rig.replica("b", &[]).await;
    await_owner(&rig, "adopts/adopts").await;
    let version = |route: Value| ["uid", "generation"].map(|field| route["metadata"][field].clone());
    assert_eq!(rig.expect(&store(&rig), ON_HTTPS).await.map(version), before.clone().map(version));

    drop(replica);
    let mut gateway = rig.gateway();
    gateway["metadata"]["name"] = "moved".into();
    cluster.apply(gateway).await;
    let parents = json!([{"namespace": "infra", "name": "moved", "sectionName": "http"}]);
    configure(&rig, json!({"adopts": {"parentRefs": parents}})).await;
    let _replica = rig.replica("c", &[]).await;
    let [moved, _] = rig.expect(&store(&rig), ON_HTTP).await;
    assert_eq!(moved["spec"]["parentRefs"][0]["name"], "moved");
    assert_eq!(moved["metadata"]["uid"], before[0]["metadata"]["uid"]);
}

async fn a_class_that_one_bridge_gives_up_passes_to_the_other(cluster: Cluster) {
    let (rig, first) = Rig::start(&cluster, "passes").await;
    let other = second_installation(&rig, "passes-2").await;
    rig.apply(store(&rig)).await;
    let before = rig.expect(&store(&rig), ON_HTTPS).await;
    let _second = other.replica("a", &[]).await;
    drop(first);

    configure(&rig, json!({"rest": {"parentRefs": [{"namespace": "infra", "name": "passes"}]}})).await;
    let _first = rig.replica("b", &[]).await;
    let uid = |route: Value| route["metadata"]["uid"].clone();
    assert_eq!(rig.expect(&store(&rig), ON_HTTP).await.map(uid), before.map(uid));
}

async fn two_bridges_that_each_got_one_route_of_an_ingress_settle_on_one(cluster: Cluster) {
    let (rig, _first) = Rig::start(&cluster, "split").await;
    let other = second_installation(&rig, "a-split").await;
    rig.apply(store(&rig)).await;
    let [route, _] = rig.expect(&store(&rig), ON_HTTPS).await;
    let _second = other.replica("a", &[]).await;
    mark(&cluster, &route, "a-split/a-split".into()).await;
    await_owner(&rig, "a-split/a-split").await;
    rig.expect(&store(&rig), ON_HTTP).await;
}

fn store(rig: &Rig) -> Ingress {
    rig.site("store").host("a.test", ["Prefix / -> web"]).host("b.test", ["Prefix / -> web"])
}

/// In another namespace, with the same controller and class. It forwards on the listener `http`.
async fn second_installation(first: &Rig, name: &'static str) -> Rig {
    let parents = json!([{"namespace": "infra", "name": first.name, "sectionName": "http"}]);
    let controller = format!("bridge.test/{}", first.name);
    let config = json!({"controllerName": controller, "classes": {first.name: {"parentRefs": parents}}});
    let class = json!({"create": false, "controller": controller});
    let values = json!({"bridge": {"enabled": true, "config": config}, "ingressClass": class});
    Rig {
        name,
        cluster: first.cluster.clone(),
        release: Release::install(&first.cluster, name, brisk(values)).await,
    }
}

/// For the replicas that start from now on. The IngressClasses stay.
async fn configure(Rig { name, cluster, .. }: &Rig, classes: Value) {
    let config = json!({"controllerName": format!("bridge.test/{name}"), "classes": classes});
    let path = format!("/api/v1/namespaces/{name}/configmaps/{name}");
    cluster.api.patch(&path, json!({"data": {"bridge.yaml": config.to_string()}})).await;
}

fn installation(route: &Value) -> &Value {
    &route["metadata"]["annotations"][format!("{MARK}/installation")]
}

async fn mark(cluster: &Cluster, route: &Value, installation: Value) {
    let annotations = json!({format!("{MARK}/installation"): installation});
    cluster.api.patch(&Api::path(route), json!({"metadata": {"annotations": annotations}})).await;
}

async fn await_owner(rig: &Rig, name: &str) {
    until(&format!("{name} to own both routes"), async || {
        rig.routes(&store(rig)).await.values().filter(|route| installation(route) == name).count() == 2
    })
    .await;
}
