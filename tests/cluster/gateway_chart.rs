//! The chart's part in Gateway API: its class, its Gateway and its permissions.

use std::collections::BTreeSet;

use testkit::{Backend, Certificate, Cluster, Objects, Value, eventually, json, object, until};

use crate::release::{CHART, Release, brisk, items, text};

const VERSION: &str = "gateway.networking.k8s.io/v1";
const GROUP: &str = "apis/gateway.networking.k8s.io/v1";

// The last leaves a definition changed.
testkit::cluster_tests!(the_chart_serves_gateway_api: [
    an_upgrade_adds_the_class_once_the_definitions_exist,
    the_default_gateway_shares_the_ingress_address,
    another_gateway_gets_a_service_that_the_network_policy_lets_through,
    a_static_address_is_not_usable_until_the_balancer_gives_it,
    services_may_be_written_only_where_gateways_get_them,
    a_class_says_whether_the_definitions_version_is_supported,
]);

async fn an_upgrade_adds_the_class_once_the_definitions_exist(cluster: Cluster) {
    let release = Release::install(&cluster, "early", brisk(json!({}))).await;
    let _proxy = release.replica("a").await;
    cluster.install_gateway_api().await;
    assert_eq!(cluster.kubectl("get gatewayclasses -o name", ()).await, "");

    release.helm(&["upgrade", "early", CHART, "--reuse-values"]).await;
    let class = has_condition(&cluster, &format!("/{GROUP}/gatewayclasses/early"), "Accepted").await;
    assert_eq!(class["spec"]["controllerName"], "postern.dev/gateway-early");

    let page = include_str!("../../docs/conformance.md");
    let table = page.split("\n## ").find(|section| section.starts_with("Supported features")).unwrap();
    let rows = table.lines().filter(|line| line.starts_with('|'));
    let listed = BTreeSet::from_iter(rows.flat_map(|row| row.split('`').skip(1).step_by(2)));
    assert_eq!(listed, items(&class["status"]["supportedFeatures"]).map(|it| text(&it["name"])).collect());
}

async fn a_class_says_whether_the_definitions_version_is_supported(cluster: Cluster) {
    cluster.install_gateway_api().await;
    let release = Release::install(&cluster, "aged", brisk(json!({}))).await;
    let (proxy, path) = (release.replica("a").await, format!("/{GROUP}/gatewayclasses/aged"));
    has_condition(&cluster, &path, "SupportedVersion").await;

    let annotate = "annotate --overwrite crd grpcroutes.gateway.networking.k8s.io gateway.networking.k8s.io/bundle-version=v1.60.0";
    cluster.kubectl(annotate, ()).await;
    drop(proxy);
    let _proxy = release.replica("b").await;
    let condition = eventually("the version to be noticed", async || {
        let class = has_condition(&cluster, &path, "Accepted").await;
        items(&class["status"]["conditions"]).find(|it| it["reason"] == "UnsupportedVersion").cloned()
    })
    .await;
    assert_eq!(condition["status"], "False");
    assert!(text(&condition["message"]).contains("v1.60.0"), "{condition}");
}

async fn the_default_gateway_shares_the_ingress_address(cluster: Cluster) {
    cluster.install_gateway_api().await;
    let gateway = json!({"enabled": true, "certificates": ["site"]});
    let values = brisk(json!({"gateway": gateway, "status": {"addresses": ["203.0.113.7"]}}));
    let release = Release::install(&cluster, "both", values).await;
    let (old, new) = (Backend::start("old"), Backend::start("new"));
    let spec = json!({
        "parentRefs": [{"namespace": "both", "name": "both"}],
        "hostnames": ["new.test"],
        "rules": [{"backendRefs": [{"name": "new", "port": 80}]}],
    });
    let route = object(VERSION, "HTTPRoute", "new", json!({"spec": spec}));
    let ingress = testkit::ingress("old").class("both").host("old.test", ["Prefix / -> old"]);
    cluster.apply(Certificate::new(["new.test"]).secret("site").in_namespace("both")).await;
    cluster.apply((&old, &new, route, ingress)).await;

    let proxy = release.replica("a").await;
    proxy.expect(["http://old.test/ -> old", "http://new.test/ -> new", "https://new.test/ -> new"]).await;
    let gateway = has_condition(&cluster, &release.path(GROUP, "gateways"), "Programmed").await;
    assert_eq!(gateway["status"]["addresses"], json!([{"type": "IPAddress", "value": "203.0.113.7"}]));
    assert_eq!(
        cluster.kubectl("get services -n both -o name", ()).await,
        "service/both\nservice/both-webhook\n"
    );
}

async fn another_gateway_gets_a_service_that_the_network_policy_lets_through(cluster: Cluster) {
    cluster.install_gateway_api().await;
    let mut values = brisk(json!({"service": {"type": "ClusterIP"}, "networkPolicy": {"enabled": true}}));
    values["gatewayServices"] = json!({"namespaces": ["shop"]});
    let release = Release::install(&cluster, "own", values).await;
    let _proxy = release.replica("a").await;
    let spec =
        json!({"gatewayClassName": "own", "listeners": [{"name": "web", "protocol": "HTTP", "port": 81}]});
    let gateway = object(VERSION, "Gateway", "team", json!({"spec": spec}));
    cluster.apply(gateway.clone()).await;

    let programmed = has_condition(&cluster, &testkit::Api::path(&gateway), "Programmed").await;
    let added = async || {
        let services = cluster.api.get("/api/v1/namespaces/own/services").await;
        items(&services["items"])
            .find(|service| !["own", "own-webhook"].contains(&text(&service["metadata"]["name"])))
            .cloned()
    };
    let service = added().await.unwrap()["spec"].take();
    assert_eq!(programmed["status"]["addresses"][0]["value"], service["clusterIP"]);
    assert_eq!(service["selector"], release.pod("a").await["metadata"]["labels"]);
    let policy = release.get("apis/networking.k8s.io/v1", "networkpolicies").await;
    let range = &policy["spec"]["ingress"][0]["ports"][2];
    let target = service["ports"][0]["targetPort"].as_u64();
    assert!((range["port"].as_u64()..=range["endPort"].as_u64()).contains(&target), "{target:?} in {range}");

    cluster.delete(gateway).await;
    until("the Service to go", async || added().await.is_none()).await;
}

async fn a_static_address_is_not_usable_until_the_balancer_gives_it(cluster: Cluster) {
    cluster.install_gateway_api().await;
    let release =
        Release::install(&cluster, "fixed", brisk(json!({"gatewayServices": {"namespaces": ["*"]}}))).await;
    let _proxy = release.replica("a").await;
    let spec = json!({
        "gatewayClassName": "fixed",
        "addresses": [{"value": "203.0.113.9"}],
        "listeners": [{"name": "web", "protocol": "HTTP", "port": 80}],
    });
    let gateway = object(VERSION, "Gateway", "fixed", json!({"spec": spec}));
    cluster.apply(gateway.clone()).await;

    let path = testkit::Api::path(&gateway);
    let status = has_condition(&cluster, &path, "Accepted").await["status"].take();
    assert!(items(&status["conditions"]).any(|it| it["reason"] == "AddressNotUsable"), "{status}");
    let services = "/api/v1/namespaces/fixed/services";
    let all = cluster.api.get(services).await;
    let service = items(&all["items"]).find(|it| it["spec"]["loadBalancerIP"] == "203.0.113.9").unwrap();
    let given = json!({"status": {"loadBalancer": {"ingress": [{"ip": "203.0.113.9"}]}}});
    cluster.api.patch(&format!("{services}/{}/status", text(&service["metadata"]["name"])), given).await;
    has_condition(&cluster, &path, "Programmed").await;
}

async fn services_may_be_written_only_where_gateways_get_them(cluster: Cluster) {
    cluster.install_gateway_api().await;
    for (name, values, reads, writes) in [
        ("usual", json!({}), true, true),
        ("inside", json!({"watchNamespace": "inside"}), true, true),
        ("outside", json!({"watchNamespace": "default"}), true, false),
        ("shared", json!({"gatewayServices": {"enabled": false}}), true, false),
        ("quiet", json!({"status": {"enabled": false}}), true, false),
        ("without", json!({"gatewayAPI": {"enabled": false}}), false, false),
    ] {
        let release = Release::install(&cluster, name, values).await;
        let may = async |verb, group, resource, namespace| {
            let spec = json!({
                "user": format!("system:serviceaccount:{name}:{name}"),
                "resourceAttributes": {"verb": verb, "group": group, "resource": resource, "namespace": namespace},
            });
            let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
            cluster.api.post(path, json!({"spec": spec})).await["status"]["allowed"] == true
        };
        until("the roles to be bound", async || may("create", "coordination.k8s.io", "leases", name).await)
            .await;
        assert_eq!(may("watch", "gateway.networking.k8s.io", "gatewayclasses", "").await, reads, "{name}");
        assert_eq!(may("delete", "", "services", name).await, writes, "{name}");
        assert!(!may("create", "", "services", "default").await, "{name}");
        let pod = release.pod("a").await;
        let mut arguments = items(&pod["spec"]["containers"][0]["args"]).map(text);
        assert_eq!(arguments.any(|flag| flag.starts_with("--gateway-services=")), writes, "{name}");
    }
}

async fn has_condition(cluster: &Cluster, path: &str, kind: &str) -> Value {
    eventually(&format!("{path} to be {kind}"), async || {
        let found = cluster.api.get(path).await;
        let holds =
            items(&found["status"]["conditions"]).any(|it| it["type"] == kind && it["status"] == "True");
        holds.then_some(found)
    })
    .await
}
