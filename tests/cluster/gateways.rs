//! Gateway API through the API server, served by replicas that have only the chart's permissions.

use std::net::SocketAddr;

use testkit::gateway::{gateway, http_route, listener, rules};
use testkit::{Api, Backend, Cluster, Proxy, Request, Value, eventually, ingress, json, until};

use crate::publishing::{fixed, let_it_run};
use crate::release::{Release, brisk, counted, items, text};

// The first needs a cluster that has never had the CRDs.
testkit::cluster_tests!(gateways_are_served_and_their_status_is_kept: [
    crds_that_arrive_later_are_picked_up_and_not_missed_before,
    status_follows_the_table_and_leaves_other_controllers_entries,
    each_gateway_has_its_own_service_whose_ports_outlive_a_restart,
]);

async fn crds_that_arrive_later_are_picked_up_and_not_missed_before(cluster: Cluster) {
    let app = Backend::start("app");
    let site = ingress("site").host("old.test", ["Prefix / -> app"]);
    let proxy = crate::postern(&cluster).flags("--publish-address 203.0.113.7").serve((site, &app)).await;
    proxy.expect(["http://old.test/ -> app"]).await;
    assert!(!proxy.process.stderr().to_lowercase().contains("gateway"), "{}", proxy.process.stderr());

    cluster.install_gateway_api().await;
    let class = testkit::gateway::gateway_class("postern", testkit::gateway::GATEWAY_CONTROLLER);
    let route = http_route("site", "edge", &["new.test"], rules(["-> app"]));
    cluster.apply((class, gateway("edge", [listener("http HTTP 80")]), route)).await;
    proxy.expect_soon("http://new.test/ -> app").await;

    let restarted = proxy.restart().await;
    restarted.ready().await;
    restarted.expect(["http://new.test/ -> app", "http://old.test/ -> app"]).await;
}

async fn status_follows_the_table_and_leaves_other_controllers_entries(cluster: Cluster) {
    cluster.install_gateway_api().await;
    let mut values = brisk(fixed());
    (values["gatewayClass"], values["gatewayServices"]) =
        (json!({"name": "kept"}), json!({"enabled": false}));
    let release = Release::install(&cluster, "kept", values).await;
    let (edge, mut route) =
        (of_class("kept", "edge", &[80]), http_route("site", "edge", &["a.test"], rules(["-> app"])));
    cluster.apply((&edge, &route)).await;
    let condition = json!({"type": "Theirs", "status": "True", "reason": "Kept", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let foreign = json!({"parentRef": {"name": "theirs"}, "controllerName": "example.com/other", "conditions": [condition]});
    let status = |object: &Value| format!("{}/status", Api::path(object));
    let foreign = cluster.api.patch(&status(&route), json!({"status": {"parents": [foreign]}})).await["status"]["parents"][0].take();
    cluster.api.patch(&status(&edge), json!({"status": {"conditions": [condition]}})).await;

    let replicas = [release.replica("a").await, release.replica("b").await];
    settled(&cluster, &route, "/parents/1", "Accepted=Accepted ResolvedRefs=BackendNotFound").await;
    let app = Backend::start("app");
    cluster.apply(&app).await;
    let found = settled(&cluster, &route, "/parents/1", "Accepted=Accepted ResolvedRefs=ResolvedRefs").await;
    assert_eq!(found["parents"][0], foreign);
    let found = settled(
        &cluster,
        &edge,
        "",
        "Theirs=Kept Accepted=Accepted Programmed=Programmed ResolvedRefs=ResolvedRefs",
    )
    .await;
    assert_eq!(found["addresses"][0], json!({"type": "IPAddress", "value": "203.0.113.7"}));
    assert_eq!(found["listeners"][0]["attachedRoutes"], 1);
    for replica in &replicas {
        replica.expect_soon("http://a.test/ -> app").await;
    }
    let class = cluster.api.get("/apis/gateway.networking.k8s.io/v1/gatewayclasses/kept").await;
    assert!(items(&class["status"]["supportedFeatures"]).any(|feature| feature["name"] == "HTTPRoute"));

    let calls = async || {
        let count = async |verb| {
            counted(
                &cluster,
                &format!(r#"apiserver_request_total{{group="gateway.networking.k8s.io",verb="{verb}"}}"#),
            )
            .await
        };
        (count("GET").await, count("PATCH").await)
    };
    let_it_run(&release).await;
    let before = calls().await;
    let_it_run(&release).await;
    assert_eq!(calls().await, before);

    // Made again, or wiped, so soon that the writer may never see it otherwise than it first did.
    let brief = http_route("brief", "edge", &["b.test"], rules(["-> app"]));
    let is_written = async || !cluster.api.get(&Api::path(&brief)).await["status"]["parents"][0].is_null();
    for _ in 0..2 {
        cluster.api.apply(&brief).await;
        until("a status", is_written).await;
        cluster.api.delete(&Api::path(&brief)).await;
    }
    cluster.apply(&brief).await;
    until("a status", is_written).await;
    cluster.api.patch(&status(&brief), json!({"status": {"parents": []}})).await;
    until("the status again", is_written).await;

    route["spec"]["parentRefs"][0]["sectionName"] = "none".into();
    cluster.apply(&route).await;
    settled(&cluster, &route, "/parents/1", "Accepted=NoMatchingParent ResolvedRefs=ResolvedRefs").await;
    route["spec"]["parentRefs"] = json!([{"name": "theirs"}]);
    cluster.apply(&route).await;
    until("our entry to go", async || {
        cluster.api.get(&Api::path(&route)).await["status"]["parents"] == json!([foreign])
    })
    .await;
}

async fn each_gateway_has_its_own_service_whose_ports_outlive_a_restart(cluster: Cluster) {
    cluster.install_gateway_api().await;
    let values = json!({"gatewayClass": {"name": "apart"}, "gatewayServices": {"namespaces": ["shop"]}, "service": {"annotations": {"scheme": "internal", "metallb.io/loadBalancerIPs": "203.0.113.9"}}});
    let release = Release::install(&cluster, "apart", brisk(values)).await;
    let [one, two] = ["one", "two"].map(Backend::start);
    let mut gateways = [of_class("apart", "one", &[80]), of_class("apart", "two", &[80, 8080])];
    gateways[0]["spec"]["infrastructure"] =
        json!({"labels": {"team": "a"}, "annotations": {"lb": "inner", "scheme": "public"}});
    let routes = ["one", "two"].map(|name| http_route(name, name, &[], rules([&*format!("-> {name}")])));
    cluster.apply((&one, &two, &gateways, routes)).await;

    let replica = release.replica("a").await;
    settled(
        &cluster,
        &gateways[0],
        "",
        "Accepted=Accepted Programmed=AddressNotAssigned ResolvedRefs=ResolvedRefs",
    )
    .await;
    let services = [service_of(&cluster, "one").await, service_of(&cluster, "two").await];
    let metadata = &services[0]["metadata"];
    assert_eq!((&metadata["labels"]["team"], &metadata["annotations"]["lb"]), (&json!("a"), &json!("inner")));
    assert_eq!(
        (&metadata["annotations"]["scheme"], metadata["annotations"].get("metallb.io/loadBalancerIPs")),
        (&json!("internal"), None)
    );
    assert_eq!(services[0]["spec"]["selector"], release.get("api/v1", "services").await["spec"]["selector"]);
    let path =
        |service: &Value| format!("/api/v1/namespaces/apart/services/{}", text(&service["metadata"]["name"]));
    let balancer = json!({"status": {"loadBalancer": {"ingress": [{"ip": "203.0.113.1"}]}}});
    cluster.api.patch(&format!("{}/status", path(&services[0])), balancer).await;
    let found = settled(
        &cluster,
        &gateways[0],
        "",
        "Accepted=Accepted Programmed=Programmed ResolvedRefs=ResolvedRefs",
    )
    .await;
    assert_eq!(found["addresses"], json!([{"type": "IPAddress", "value": "203.0.113.1"}]));
    expect_apart(&replica, &services).await;

    // The Service is the record, so a port that it names is kept even if we would now choose another.
    drop(replica);
    let moved = json!({"spec": {"ports": [{"name": "port-80", "port": 80, "targetPort": 20_001}]}});
    let services = [cluster.api.patch(&path(&services[0]), moved).await, services[1].clone()];
    let replica = release.replica("b").await;
    expect_apart(&replica, &services).await;

    // A class that is made again costs no address.
    let class = testkit::gateway::gateway_class("apart", "postern.dev/gateway-apart");
    cluster.delete(&class).await;
    let_it_run(&release).await;
    cluster.apply(&class).await;
    assert_eq!(service_of(&cluster, "one").await["metadata"]["uid"], services[0]["metadata"]["uid"]);

    // Nor does a write that fails.
    gateways[0]["spec"]["infrastructure"] = json!({"annotations": {"service.kubernetes.io/topology-mode": "Auto", "service.kubernetes.io/topology-aware-hints": "Disabled"}});
    cluster.apply(&gateways[0]).await;
    let failed = settled(
        &cluster,
        &gateways[0],
        "",
        "Accepted=Accepted Programmed=NoResources ResolvedRefs=ResolvedRefs",
    )
    .await;
    assert_eq!(failed["addresses"], found["addresses"]);

    gateways[0]["spec"]["infrastructure"] = json!({"labels": {"tier": "b"}});
    cluster.apply(&gateways[0]).await;
    cluster.delete(&gateways[1]).await;
    until("the Service to go", async || cluster.api.request("GET", &path(&services[1])).await.status == 404)
        .await;
    let relabelled =
        async || Some(service_of(&cluster, "one").await).filter(|it| it["metadata"]["labels"]["tier"] == "b");
    let service = eventually("the new label", relabelled).await;
    assert!(
        service["metadata"]["labels"]["team"].is_null() && service["metadata"]["annotations"]["lb"].is_null()
    );
    assert_eq!(service["spec"]["ports"][0]["targetPort"], 20_001);
}

pub fn of_class(class: &str, name: &str, ports: &[u16]) -> Value {
    let mut gateway = gateway(name, ports.iter().map(|port| listener(&format!("port-{port} HTTP {port}"))));
    gateway["spec"]["gatewayClassName"] = class.into();
    gateway
}

/// Waits until the conditions at `pointer` in the status have these reasons, and gives the status.
pub async fn settled(cluster: &Cluster, object: &Value, pointer: &str, reasons: &str) -> Value {
    eventually(reasons, async || {
        let mut object = cluster.api.get(&Api::path(object)).await;
        let conditions = &object["status"].pointer(pointer)?["conditions"];
        let found = Vec::from_iter(
            items(conditions).map(|it| format!("{}={}", text(&it["type"]), text(&it["reason"]))),
        );
        let is_current = items(conditions).last()?["observedGeneration"] == object["metadata"]["generation"];
        (is_current && found.join(" ") == reasons).then(|| object["status"].take())
    })
    .await
}

async fn service_of(cluster: &Cluster, gateway: &str) -> Value {
    eventually("the Gateway's Service", async || {
        let all = cluster.api.get("/api/v1/namespaces/apart/services").await;
        items(&all["items"])
            .find(|it| it["metadata"]["annotations"]["postern.dev/gateway"] == format!("shop/{gateway}"))
            .cloned()
    })
    .await
}

/// Every port of each Service leads to that Gateway's route, and the Ingress socket to none.
async fn expect_apart(replica: &Proxy, services: &[Value; 2]) {
    for (service, backend, count) in [(&services[0], "one", 1), (&services[1], "two", 2)] {
        assert_eq!(items(&service["spec"]["ports"]).count(), count);
        for port in items(&service["spec"]["ports"]) {
            let ours = SocketAddr::new(replica.http.ip(), port["targetPort"].as_u64().unwrap() as u16);
            let response = eventually("the port to open", async || {
                Request::new(ours, "GET", "http://a.test/").try_send().await.ok()
            })
            .await;
            assert_eq!(
                (&*response.outcome(), response.echo().header("x-forwarded-port")),
                (backend, Some(&*port["port"].to_string()))
            );
        }
    }
    replica.expect(["http://a.test/ -> 404"]).await;
}
