//! Which Gateways order a load balancer, and what the others get.

use std::net::SocketAddr;

use testkit::gateway::{http_route, listener, rules};
use testkit::{Api, Backend, Cluster, Objects, Request, Value, eventually, json, until};

use crate::gateways::{of_class, settled};
use crate::publishing::let_it_run;
use crate::release::{CHART, Release, brisk, items, text};

const PROGRAMMED: &str = "Accepted=Accepted Programmed=Programmed ResolvedRefs=ResolvedRefs";

testkit::cluster_tests!(only_listed_namespaces_order_a_load_balancer: [
    a_tenant_shares_the_ingress_address_or_is_told_why_not,
    a_service_that_exists_stays_and_follows_only_its_ports,
    a_shared_gateway_that_gains_a_port_keeps_its_address,
]);

async fn a_tenant_shares_the_ingress_address_or_is_told_why_not(cluster: Cluster) {
    let release = install(&cluster, "plain", json!({})).await;
    let [tenant, mut addressed, mut annotated] =
        ["tenant", "addressed", "annotated"].map(|it| of_class("plain", it, &[80]));
    addressed["spec"]["addresses"] = json!([{"value": "203.0.113.9"}]);
    annotated["spec"]["infrastructure"] = json!({"annotations": {"scheme": "public"}});
    let (own, app) = (of_class("plain", "own", &[80]).in_namespace("plain"), Backend::start("app"));
    let routes =
        ["tenant", "addressed"].map(|it| http_route(it, it, &[&format!("{it}.test")], rules(["-> app"])));
    cluster.apply((&tenant, &addressed, &annotated, &own, &app, routes)).await;
    let replica = release.replica("a").await;

    assert_eq!(settled(&cluster, &tenant, "", PROGRAMMED).await["addresses"][0]["value"], "203.0.113.7");
    replica.expect(["http://tenant.test/ -> app", "http://addressed.test/ -> 404"]).await;
    for (gateway, reason) in [(&addressed, "UnsupportedAddress"), (&annotated, "InvalidParameters")] {
        let reasons = format!("Accepted={reason} Programmed=Invalid ResolvedRefs=ResolvedRefs");
        let status = settled(&cluster, gateway, "", &reasons).await;
        let message = text(&status["conditions"][1]["message"]);
        assert!(
            message.contains("add `shop` to `--gateway-service-namespaces`") && status["addresses"].is_null()
        );
    }
    settled(&cluster, &own[0], "", PROGRAMMED).await;
    let made = services(&release).await;
    assert_eq!(
        Vec::from_iter(made.iter().map(|it| &it["metadata"]["annotations"]["postern.dev/gateway"])),
        ["plain/own"]
    );
}

async fn a_service_that_exists_stays_and_follows_only_its_ports(cluster: Cluster) {
    let release = install(&cluster, "kept", json!({"gatewayServices": {"namespaces": ["shop"]}})).await;
    let mut gateway = of_class("kept", "kept", &[80]);
    gateway["spec"]["infrastructure"] = json!({"annotations": {"scheme": "internal"}});
    cluster.apply(&gateway).await;
    let replica = release.replica("a").await;
    let before = settled(&cluster, &gateway, "", PROGRAMMED).await;
    let uid = services(&release).await[0]["metadata"]["uid"].take();
    drop(replica);

    release
        .helm(&["upgrade", "kept", CHART, "--reuse-values", "--set-json=gatewayServices.namespaces=[]"])
        .await;
    let replica = release.replica("b").await;
    replica.process.logged("[gateway_service_kept]").await;
    gateway = of_class("kept", "kept", &[80, 81]);
    gateway["spec"]["infrastructure"] = json!({"annotations": {"scheme": "public", "more": "yes"}});
    cluster.apply(&gateway).await;
    assert_eq!(settled(&cluster, &gateway, "", PROGRAMMED).await["addresses"], before["addresses"]);
    let service = services(&release).await.remove(0);
    let annotations = &service["metadata"]["annotations"];
    assert_eq!((&service["metadata"]["uid"], items(&service["spec"]["ports"]).count()), (&uid, 2));
    assert_eq!((&annotations["scheme"], annotations.get("more")), (&json!("internal"), None));

    cluster.delete(&gateway).await;
    until("the Service to go", async || services(&release).await.is_empty()).await;
}

async fn a_shared_gateway_that_gains_a_port_keeps_its_address(cluster: Cluster) {
    let exposed = json!([{"name": "extra", "containerPort": 8081, "servicePort": 8081}]);
    let release =
        install(&cluster, "grown", json!({"gateway": {"enabled": true}, "extraPorts": exposed})).await;
    let (mut route, app) =
        (http_route("grown", "grown", &["grown.test"], rules(["-> app"])), Backend::start("app"));
    route["spec"]["parentRefs"][0]["namespace"] = "grown".into();
    cluster.apply((route, &app)).await;
    let replica = release.replica("a").await;
    let gateway = release.get("apis/gateway.networking.k8s.io/v1", "gateways").await;
    let before = settled(&cluster, &gateway, "", PROGRAMMED).await;

    let mut listeners = ["http HTTP 80", "exposed HTTP 8081", "hidden HTTP 8082"].map(listener);
    listeners.iter_mut().for_each(|it| it["allowedRoutes"] = json!({"namespaces": {"from": "All"}}));
    cluster.api.patch(&Api::path(&gateway), json!({"spec": {"listeners": listeners}})).await;
    let reasons = "Accepted=ListenersNotValid Programmed=Programmed ResolvedRefs=ResolvedRefs";
    let after = settled(&cluster, &gateway, "", reasons).await;
    assert_eq!(after["addresses"], before["addresses"]);
    assert_eq!(after["listeners"][2]["conditions"][0]["reason"], "PortUnavailable");
    let request = || Request::new(SocketAddr::new(replica.http.ip(), 8081), "GET", "http://grown.test/");
    assert_eq!(
        eventually("the port to open", async || request().try_send().await.ok()).await.outcome(),
        "app"
    );
    replica.expect(["http://grown.test/ -> app"]).await;
    let_it_run(&release).await;
    assert!(services(&release).await.is_empty());
}

async fn install(cluster: &Cluster, name: &'static str, mut values: Value) -> Release {
    cluster.install_gateway_api().await;
    (values["service"], values["status"]) =
        (json!({"type": "ClusterIP"}), json!({"addresses": ["203.0.113.7"]}));
    Release::install(cluster, name, brisk(values)).await
}

/// Those that were made for Gateways.
async fn services(release: &Release) -> Vec<Value> {
    let path =
        format!("/api/v1/namespaces/{}/services?labelSelector=postern.dev/gateway-service-of", release.name);
    items(&release.cluster.api.get(&path).await["items"]).cloned().collect()
}
