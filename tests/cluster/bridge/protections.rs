//! A protected path stays closed whichever write is refused, and one bridge leaves another's routes alone.

use testkit::gateway::gateway_class;
use testkit::{Api, Cluster, Ingress, Value, ingress_class, json, object, until};

use super::{MARK, Rig};
use crate::publishing::let_it_run;
use crate::release::brisk;

const OPEN: [&str; 1] = ["a.test on https: PathPrefix / -> web:80"];
const SHIELDED: [&str; 1] = ["a.test on https: PathPrefix /admin -> closed, PathPrefix / -> web:80"];

testkit::cluster_tests!(protections_hold_and_bridges_coexist: [
    a_route_that_exists_closes_a_new_protected_path_whose_own_route_a_quota_refuses,
    an_invalid_neighbours_last_good_route_closes_it_too,
    a_route_that_cannot_be_made_safe_is_deleted,
    another_implementations_gateway_gets_no_open_route_on_a_protected_host,
    two_bridges_with_one_controller_name_keep_their_own_routes,
]);

fn store(rig: &Rig) -> Ingress {
    rig.site("store").host("a.test", ["Prefix / -> web"])
}

fn admin(rig: &Rig) -> Ingress {
    rig.site("admin")
        .host("a.test", ["Prefix /admin -> web"])
        .annotate("nginx/allowlist-source-range", "10.0.0.0/8")
}

/// Whether the API server would refuse this write.
async fn refuses(cluster: &Cluster, method: &str, path: &str, route: &Value) -> bool {
    let request = cluster.api.request(method, &format!("{path}?dryRun=All"));
    request
        .header("content-type", "application/json")
        .body(route.to_string())
        .await
        .text()
        .contains("forbidden")
}

async fn a_route_that_exists_closes_a_new_protected_path_whose_own_route_a_quota_refuses(cluster: Cluster) {
    let (rig, _replica) = Rig::start(&cluster, "quota").await;
    rig.apply(store(&rig)).await;
    let [mut route] = rig.expect(&store(&rig), OPEN).await;
    let full = json!({"count/httproutes.gateway.networking.k8s.io": "1"});
    let mut quota = object("v1", "ResourceQuota", "routes", json!({"spec": {"hard": full}}));
    quota["metadata"]["namespace"] = "quota".into();
    cluster.apply(&quota).await;
    cluster
        .api
        .patch(&format!("{}/status", Api::path(&quota)), json!({"status": {"hard": full, "used": full}}))
        .await;
    route["metadata"] = json!({"name": "probe"});
    let routes = "/apis/gateway.networking.k8s.io/v1/namespaces/quota/httproutes";
    until("the quota", async || refuses(&cluster, "POST", routes, &route).await).await;

    rig.apply(admin(&rig)).await;
    rig.event(&admin(&rig), "WriteDenied", "exceeded quota").await;
    rig.expect(&store(&rig), SHIELDED).await;
    cluster.delete(admin(&rig)).await;
    rig.expect(&store(&rig), OPEN).await;

    // Nor does its own refused route hold up the closing of the one that it has.
    let protected =
        store(&rig).host("b.test", ["Prefix / -> web"]).annotate("nginx/auth-url", "http://auth.test/");
    rig.apply(protected).await;
    rig.expect(&store(&rig), ["a.test on https: PathPrefix / -> closed"]).await;
}

async fn an_invalid_neighbours_last_good_route_closes_it_too(cluster: Cluster) {
    let (rig, _replica) = Rig::start(&cluster, "kept").await;
    rig.apply(store(&rig)).await;
    rig.expect(&store(&rig), OPEN).await;
    rig.apply(store(&rig).annotate("bridge/typo", "")).await;
    rig.event(&store(&rig), "UnknownAnnotation", "its last good routes stay").await;
    rig.apply(admin(&rig)).await;
    rig.expect(&store(&rig), SHIELDED).await;
}

async fn a_route_that_cannot_be_made_safe_is_deleted(cluster: Cluster) {
    let (rig, _replica) = Rig::start(&cluster, "frozen").await;
    rig.apply(store(&rig)).await;
    let [route] = rig.expect(&store(&rig), OPEN).await;
    let rule = json!({"apiGroups": ["gateway.networking.k8s.io"], "apiVersions": ["*"], "resources": ["httproutes"], "operations": ["CREATE", "UPDATE"]});
    let validation = json!({"expression": "object.metadata.namespace != 'frozen'", "reason": "Forbidden"});
    for (kind, spec) in [
        (
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}),
        ),
        ("ValidatingAdmissionPolicyBinding", json!({"policyName": "frozen", "validationActions": ["Deny"]})),
    ] {
        let version = "admissionregistration.k8s.io/v1";
        cluster
            .api
            .apply(
                &json!({"apiVersion": version, "kind": kind, "metadata": {"name": "frozen"}, "spec": spec}),
            )
            .await;
    }
    until("the policy", async || refuses(&cluster, "PUT", &Api::path(&route), &route).await).await;
    rig.apply(admin(&rig)).await;
    rig.expect(&store(&rig), []).await;
}

async fn another_implementations_gateway_gets_no_open_route_on_a_protected_host(cluster: Cluster) {
    let (rig, _replica) = Rig::start(&cluster, "foreign").await;
    rig.apply((store(&rig), admin(&rig))).await;
    rig.expect(&store(&rig), SHIELDED).await;
    cluster.delete(gateway_class("foreign", "")).await;
    cluster.apply(gateway_class("foreign", "example.com/gateway")).await;
    rig.expect(&admin(&rig), ["a.test on https: PathPrefix / -> closed"]).await;
    rig.expect(&store(&rig), []).await;
}

async fn two_bridges_with_one_controller_name_keep_their_own_routes(cluster: Cluster) {
    let (one, first) = Rig::start(&cluster, "one").await;
    let parents = json!([{"namespace": "infra", "name": "one", "sectionName": "https"}]);
    let config = json!({"controllerName": "bridge.test/one", "classes": {"two": {"parentRefs": parents}}});
    let values = brisk(json!({"bridge": {"enabled": true, "config": config}}));
    let two = Rig {
        name: "two",
        cluster: cluster.clone(),
        release: super::Release::install(&cluster, "two", values).await,
    };
    let second = two.replica("a", &[]).await;
    cluster.apply((store(&one), store(&two))).await;
    let before = (one.expect(&store(&one), OPEN).await, two.expect(&store(&two), OPEN).await);
    assert_eq!(before.1[0]["metadata"]["annotations"][format!("{MARK}/class")], "two");
    let_it_run(&one.release).await;
    assert_eq!((one.expect(&store(&one), OPEN).await, two.expect(&store(&two), OPEN).await), before);
    for replica in [&first, &second] {
        assert_eq!(replica.metric(r#"postern_api_writes_total{kind="HTTPRoute"}"#).await, Some(1.0));
    }

    // A bridge still removes its own route when the Ingress leaves for a class that nobody maps.
    cluster.apply((ingress_class("three", "bridge.test/one", false), store(&one).class("three"))).await;
    one.expect(&store(&one), []).await;
    // Once a class is gone, its routes are deleted by their own bridge, and by no other.
    drop(second);
    cluster.delete(ingress_class("two", "", false)).await;
    let_it_run(&one.release).await;
    assert_eq!(two.expect(&store(&two), OPEN).await, before.1);
    let _second = two.replica("b", &[]).await;
    two.expect(&store(&two), []).await;
}
