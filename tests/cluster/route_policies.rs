//! RoutePolicy through the API server, and what else the replicas of one release have in common.

use std::process::Command;

use testkit::gateway::{gateway, http_route, listener, policy, rule, with_policy};
use testkit::{
    Api, Backend, Certificate, Cluster, Objects, Process, Proxy, eventually, ingress, json, service, until,
};

use crate::publishing::fixed;
use crate::release::{Release, brisk, items};

// The first needs a cluster that has never had the CRD.
testkit::cluster_tests!(policies_and_replicas: [
    a_rule_is_closed_until_the_crd_and_its_policy_are_there_and_the_policy_has_a_status,
    the_schema_refuses_a_slip,
    a_session_resumes_on_another_replica,
    traffic_distribution_prefers_the_replicas_node_and_then_its_zone,
]);

async fn a_rule_is_closed_until_the_crd_and_its_policy_are_there_and_the_policy_has_a_status(
    cluster: Cluster,
) {
    cluster.install_gateway_api().await;
    let mut values = brisk(fixed());
    values["gatewayServices"] = json!({"enabled": false});
    let release = Release::install(&cluster, "guarded", values).await;
    let (app, mut edge) = (Backend::start("app"), gateway("edge", [listener("http HTTP 80")]));
    edge["spec"]["gatewayClassName"] = "guarded".into();
    let written =
        [rule("PathPrefix /private -> app", with_policy("office")), rule("PathPrefix / -> app", json!({}))];
    cluster.apply((edge, http_route("site", "edge", &["a.test"], written), &app)).await;
    let proxy = release.replica("a").await;
    proxy.expect(["http://a.test/private -> 500", "http://a.test/ -> app"]).await;

    cluster.install_route_policies().await;
    for (allowed, outcome, reason) in
        [("10.0.0.0/8", "403", "Accepted"), ("10.0.0/8", "500", "Invalid"), ("127.0.0.1", "app", "Accepted")]
    {
        let office = policy("office", json!({"addresses": {"allow": [allowed]}}));
        cluster.apply(&office).await;
        proxy.expect_soon(&format!("http://a.test/private -> {outcome}")).await;
        let entry = eventually("the policy's status", async || {
            let mut found = cluster.api.get(&Api::path(&office)).await;
            let entry = found["status"]["ancestors"].get_mut(0)?.take();
            (entry["conditions"][0]["observedGeneration"] == found["metadata"]["generation"]).then_some(entry)
        })
        .await;
        let accepted = items(&entry["conditions"]).find(|it| it["type"] == "Accepted").unwrap();
        assert_eq!((&entry["ancestorRef"]["name"], &accepted["reason"]), (&json!("edge"), &json!(reason)));
    }
}

async fn the_schema_refuses_a_slip(cluster: Cluster) {
    cluster.install_route_policies().await;
    let path = "/apis/postern.dev/v1alpha1/namespaces/shop/routepolicies?dryRun=All";
    for spec in [
        json!({"satisfy": "Some"}),
        json!({"maxBodySize": "8 MB"}),
        json!({"jwt": {"issuer": "a"}}),
        json!({"rateLimits": [{"requests": 0, "period": "1s"}]}),
    ] {
        let request = cluster.api.request("POST", path).header("content-type", "application/json");
        assert_eq!(request.body(policy("slip", spec.clone()).to_string()).await.status, 422, "{spec}");
    }
}

async fn a_session_resumes_on_another_replica(cluster: Cluster) {
    let mut values = brisk(fixed());
    (values["sessionTickets"], values["http3"]) = (json!({"shared": true}), json!({"enabled": true}));
    let release = Release::install(&cluster, "tickets", values).await;
    let (app, site) =
        (Backend::start("app"), ingress("site").class("tickets").host("t.test", ["Prefix / -> app"]));
    cluster.apply((site.tls("tls", ["t.test"]), Certificate::new(["t.test"]).secret("tls"), &app)).await;
    let [one, two] = [release.replica("a").await, release.replica("b").await];
    let folder = testkit::tempdir().unwrap();
    let visit = async |proxy: &Proxy, flag: &str| {
        let mut command = Command::new("openssl");
        command.args([
            "s_client",
            "-tls1_2",
            "-servername",
            "t.test",
            "-connect",
            &proxy.https.to_string(),
            flag,
            "session",
        ]);
        let mut openssl = Process::spawn(command.current_dir(&folder));
        openssl.exit().await;
        openssl.stdout().contains("Reused, ")
    };
    until("a session to resume", async || !visit(&one, "-sess_out").await && visit(&two, "-sess_in").await)
        .await;
    let secret = cluster.api.get("/api/v1/namespaces/tickets/secrets/tickets-tickets").await;
    assert_eq!(secret["data"].as_object().unwrap().len(), 2);

    let ports = release.get("api/v1", "services").await["spec"]["ports"].take();
    assert!(items(&ports).any(|port| port["port"] == 443 && port["protocol"] == "UDP"), "{ports}");
    assert_eq!(two.get("https://t.test/").h3().await.outcome(), "app");
}

async fn traffic_distribution_prefers_the_replicas_node_and_then_its_zone(cluster: Cluster) {
    let backends = ["node", "zone", "far"].map(Backend::start);
    let release = Release::install(&cluster, "near", brisk(fixed())).await;
    let mut pod = release.pod("a").await;
    pod["spec"]["nodeName"] = "one".into();
    let labels = json!({"topology.kubernetes.io/zone": "east"});
    cluster
        .apply((
            json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "one", "labels": labels}}),
            pod,
        ))
        .await;
    let objects = |distribution: Option<&str>, nodes: [&str; 3]| {
        let mut app = backends.iter().fold(service("spread"), |app, backend| app.endpoint(backend.address));
        for ((slice, zone), node) in app.slices.iter_mut().zip(["east", "east", "west"]).zip(nodes) {
            slice["endpoints"][0]["hints"] =
                json!({"forZones": [{"name": zone}], "forNodes": [{"name": node}]});
        }
        let mut objects =
            (app, ingress("spread").class("near").host("n.test", ["Prefix / -> spread"])).objects();
        objects[0]["spec"]["trafficDistribution"] = json!(distribution);
        objects
    };
    let proxy = release.replica("a").await;
    let nodes = ["one", "two", "three"];
    for (distribution, nodes, used) in [
        (None, nodes, 3),
        (Some("PreferSameNode"), nodes, 1),
        (Some("PreferSameNode"), ["four", "two", "three"], 2),
    ] {
        cluster.apply(objects(distribution, nodes)).await;
        proxy.metric(r#"postern_backend_endpoints{service="spread"}"#, |count| count == used as f64).await;
        let outcome = proxy.get("http://n.test/").await.outcome();
        assert!(backends[..used].iter().any(|backend| backend.name() == outcome), "{outcome}");
    }
}
