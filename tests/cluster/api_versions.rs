//! Gateway API's kinds in the versions that other releases of its CRDs serve.

use testkit::gateway::{
    GATEWAY_CONTROLLER, gateway, gateway_class, http_route, listener, resource, route, rules,
};
use testkit::{
    Api, Authority, Backend, Certificate, Cluster, Fault, Objects, Relay, Value, config_map, json, until,
    write_atomically,
};

use crate::postern;

const GROUP: &str = "gateway.networking.k8s.io";

testkit::cluster_tests!(each_kind_is_read_in_the_version_that_is_served: [
    older_and_unknown_versions_are_served_or_closed,
]);

testkit::cluster_tests!(a_denied_kind_is_never_taken_for_an_empty_one: [
    it_is_unready_until_it_may_list_listener_sets_and_tls_routes,
]);

async fn it_is_unready_until_it_may_list_listener_sets_and_tls_routes(cluster: Cluster) {
    write_atomically(cluster.token_file("postern"), "admin");
    create_in(&cluster, "v1", gateway_class("postern", GATEWAY_CONTROLLER)).await;
    let relay = Relay::start(&cluster).await;
    for denied in ["listenersets", "tlsroutes"] {
        relay.inject(move |call| call.lists(denied).then_some(Fault::Status(403)));
        let proxy = postern(&cluster).source(relay.source()).start().await;
        relay.faulted(4).await;
        proxy.process.logged(&format!("cannot list {denied}")).await;
        assert!(!proxy.is_ready().await, "ready without {denied}");
        relay.heal();
        proxy.ready().await;
    }
}

async fn older_and_unknown_versions_are_served_or_closed(cluster: Cluster) {
    write_atomically(cluster.token_file("postern"), "admin");
    let authority = Authority::new("backends");
    let app = Backend::start_tls("app", &authority.server(["app.test"]));
    let (inner, shared) =
        (Backend::start_tls("inner", &Certificate::new(["inner.test"])), Backend::start("shared"));
    let mut granted = http_route("granted", "edge/http", &["b.test"], rules(["-> shared"]));
    granted["spec"]["rules"][0]["backendRefs"][0]["namespace"] = "bank".into();
    let grant = json!({"from": [{"group": GROUP, "kind": "HTTPRoute", "namespace": "shop"}], "to": [{"group": "", "kind": "Service"}]});
    let resources = [
        ("v1beta1", gateway_class("postern", GATEWAY_CONTROLLER)),
        ("v1beta1", gateway("edge", ["http HTTP 80", "pass TLS 443 inner.test"].map(listener))),
        ("v1beta1", http_route("site", "edge/http", &["a.test"], rules(["-> app"]))),
        ("v1beta1", granted),
        ("v1alpha2", route("GRPCRoute", "calls", "edge/http", &["c.test"], rules(["-> inner"]))),
        ("v1alpha2", route("TLSRoute", "inner", "edge/pass", &["inner.test"], rules(["-> inner"]))),
        ("v1", resource("ReferenceGrant", "shop", grant).in_namespace("bank").remove(0)),
    ];
    let mut created = Vec::new();
    for (version, resource) in resources {
        created.push(create_in(&cluster, version, resource).await);
    }
    let (target, authorities) =
        (json!({"kind": "Service", "name": "app"}), json!([{"kind": "ConfigMap", "name": "ca"}]));
    let usual = json!({"targetRefs": [target], "validation": {"caCertificateRefs": authorities, "hostname": "app.test"}});
    let oldest = json!({"targetRef": target, "tls": {"caCertRefs": authorities, "hostname": "app.test"}});
    let objects =
        (&app, &inner, shared.in_namespace("bank"), config_map("ca", [("ca.crt", &*authority.pem())]));
    let proxy = postern(&cluster).flags("--publish-address 203.0.113.7").serve(objects).await;
    // The backend speaks only TLS, and there is no policy yet.
    proxy.expect(["http://a.test/ -> 502", "http://b.test/ -> shared", "https://inner.test/ -> inner"]).await;
    for resource in created.iter().filter(|it| it["kind"] != "ReferenceGrant") {
        has_status(&cluster, resource).await;
    }

    let unreadable =
        [("v2", json!({"targets": [target]}), "500"), ("v3", json!({"targetRefs": "app"}), "500")];
    let readable = [("v1alpha3", usual.clone(), "app"), ("v1alpha2", oldest, "app"), ("v4", usual, "app")];
    for (version, spec, outcome) in readable.into_iter().chain(unreadable) {
        let policy = create_in(&cluster, version, resource("BackendTLSPolicy", "app", spec)).await;
        proxy.process.logged(&format!("reading backendtlspolicies in `{GROUP}/{version}`")).await;
        proxy.expect_soon(&format!("http://a.test/ -> {outcome}")).await;
        if outcome == "app" {
            has_status(&cluster, &policy).await;
        }
        proxy.expect(["http://b.test/ -> shared"]).await;
        cluster.kubectl(&format!("delete customresourcedefinition backendtlspolicies.{GROUP}"), ()).await;
        proxy.expect_soon("http://a.test/ -> 502").await;
    }
}

/// Defines the resource's kind in this version alone and with no schema, and creates it.
async fn create_in(cluster: &Cluster, version: &str, mut resource: Value) -> Value {
    resource["apiVersion"] = format!("{GROUP}/{version}").into();
    let path = Api::path(&resource);
    let (all, _) = path.rsplit_once('/').unwrap();
    let plural = all.rsplit('/').next().unwrap();
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{GROUP}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": GROUP,
            "names": {"kind": resource["kind"], "plural": plural},
            "scope": if resource["kind"] == "GatewayClass" { "Cluster" } else { "Namespaced" },
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
        },
    });
    cluster.apply(definition).await;
    until("the kind to be served", async || cluster.api.request("GET", all).await.status == 200).await;
    cluster.apply(&resource).await;
    resource
}

async fn has_status(cluster: &Cluster, resource: &Value) {
    let path = Api::path(resource);
    until(&format!("the status of {path}"), async || cluster.api.get(&path).await["status"].is_object())
        .await;
}
