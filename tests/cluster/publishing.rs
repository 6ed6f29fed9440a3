//! Status and Events, written by replicas that have only the chart's permissions.

use testkit::{
    Api, Backend, Certificate, Cluster, Ingress, Objects, Proxy, Value, ingress, json, secret, until,
};

use crate::release::{Release, brisk, counted, items, text};

testkit::cluster_tests!(status_and_events_are_written_with_the_charts_permissions: [
    a_balancers_addresses_are_written_once_and_followed,
    only_our_own_status_is_cleared_even_after_a_restart,
    in_one_namespace_with_node_ports_the_nodes_are_published,
    a_selector_a_zone_and_internal_addresses_have_the_permissions_that_they_need,
    an_existing_class_is_taken_over_with_its_dialect_and_settings,
    each_diagnostic_is_one_event_whoever_leads,
    a_rival_on_our_class_is_named_and_status_can_be_left_to_it,
    a_denied_write_stops_no_table,
]);

async fn a_balancers_addresses_are_written_once_and_followed(cluster: Cluster) {
    let denials = denials(&cluster).await;
    let release = Release::install(&cluster, "balanced", brisk(json!({}))).await;
    let (app, site) = (Backend::start("app"), site("balanced"));
    cluster.apply((&app, &site)).await;
    let replicas = [release.replica("a").await, release.replica("b").await];
    let service = release.path("api/v1", "services");

    let assigned = json!([{"hostname": "lb.test"}, {"ip": "203.0.113.10"}, {"ip": "203.0.113.9"}]);
    set_status(&cluster, &service, assigned).await;
    await_status(
        &cluster,
        &site,
        json!([{"ip": "203.0.113.9"}, {"ip": "203.0.113.10"}, {"hostname": "lb.test"}]),
    )
    .await;
    let table = cluster.kubectl("get ingress balanced --namespace shop", ()).await;
    assert!(table.contains("203.0.113.9"), "{table}");

    let writes = status_writes(&cluster).await;
    let reordered = json!([{"ip": "203.0.113.9"}, {"hostname": "lb.test"}, {"ip": "203.0.113.10"}]);
    set_status(&cluster, &service, reordered).await;
    let_it_run(&release).await;
    assert_eq!(status_writes(&cluster).await, writes);

    set_status(&cluster, &service, json!([{"ip": "203.0.113.11"}])).await;
    await_status(&cluster, &site, json!([{"ip": "203.0.113.11"}])).await;
    for replica in &replicas {
        replica.expect(["http://balanced.test/ -> app"]).await;
        assert_eq!(replica.metrics().await.get("postern_table_version"), Some(1.0));
    }
    assert_eq!(self::denials(&cluster).await, denials);
}

async fn only_our_own_status_is_cleared_even_after_a_restart(cluster: Cluster) {
    let release = Release::install(&cluster, "leaving", brisk(fixed())).await;
    let [early, late, stays] = ["early", "late", "stays"].map(|name| site(name).class("leaving"));
    let foreign = site("foreign").class("theirs");
    cluster.apply((&early, &late, &stays, &foreign)).await;
    // Another controller behind the same address.
    set_status(&cluster, &Api::path(&foreign.0), published()).await;
    let untouched = cluster.api.get(&Api::path(&foreign.0)).await;

    let mut replica = release.replica("a").await;
    for site in [&early, &late, &stays] {
        await_status(&cluster, site, published()).await;
    }
    cluster.apply(early.clone().class("theirs")).await;
    await_status(&cluster, &early, Value::Null).await;

    replica.process.signal(testkit::Signal::INT);
    assert!(replica.process.exit().await.success());
    cluster.apply(late.clone().class("theirs")).await;
    let _replica = release.replica("b").await;
    await_status(&cluster, &late, Value::Null).await;
    assert_eq!(status(&cluster, &stays).await, published());
    assert_eq!(cluster.api.get(&Api::path(&foreign.0)).await, untouched);
}

async fn in_one_namespace_with_node_ports_the_nodes_are_published(cluster: Cluster) {
    let denials = denials(&cluster).await;
    let (app, certificate) = (Backend::start("app"), Certificate::new(["other.test"]));
    let inside = site("scoped").host("scoped.test", ["Prefix /gone -> missing"]);
    let outside = site("outside").class("scoped").namespace("elsewhere");
    cluster.apply((&app, &inside, &outside, certificate.secret("fallback").in_namespace("elsewhere"))).await;
    let values = json!({
        "watchNamespace": "shop",
        "defaultCertificate": "elsewhere/fallback",
        "service": {"type": "NodePort", "nodePorts": {"http": 30080}},
    });
    let release = Release::install(&cluster, "scoped", brisk(values)).await;
    assert_eq!(release.get("api/v1", "services").await["spec"]["ports"][0]["nodePort"], 30080);
    let entry = |kind, address| json!({"type": kind, "address": address});
    place(
        &release,
        "a",
        "True",
        json!([entry("InternalIP", "10.0.0.1"), entry("ExternalIP", "203.0.113.1")]),
    )
    .await;
    place(&release, "b", "True", json!([entry("Hostname", "b"), entry("InternalIP", "10.0.0.2")])).await;
    place(&release, "c", "False", json!([entry("InternalIP", "10.0.0.3")])).await;

    let replica = release.replica("a").await;
    replica.expect(["http://scoped.test/ -> app", "http://outside.test/ -> 404"]).await;
    assert!(replica.get("https://other.test/").await.shows(&certificate));
    await_status(&cluster, &inside, json!([{"ip": "10.0.0.2"}, {"ip": "203.0.113.1"}])).await;
    cluster.api.delete("/api/v1/namespaces/scoped/pods/b").await;
    await_status(&cluster, &inside, json!([{"ip": "203.0.113.1"}])).await;
    until("an Event", async || reasons(&cluster, "scoped").await == ["MissingService"]).await;
    assert_eq!(status(&cluster, &outside).await, Value::Null);
    assert_eq!(self::denials(&cluster).await, denials);
}

async fn a_selector_a_zone_and_internal_addresses_have_the_permissions_that_they_need(cluster: Cluster) {
    let [near, far] = [("near", 8), ("far", 9)]
        .map(|(name, last)| Backend::start_at(name, ([10, 244, 0, last], 0).into(), None));
    let mut app = testkit::service("app").endpoint(near.address).endpoint(far.address);
    for (slice, zone) in app.slices.iter_mut().zip(["east", "west"]) {
        slice["endpoints"][0]["hints"] = json!({"forZones": [{"name": zone}]});
    }
    let site = site("zoned");
    cluster.apply((&app, &site)).await;
    let flags = [
        "--watch-namespace-selector=edge=zoned",
        "--enable-topology-aware-routing",
        "--report-node-internal-ip-address",
    ];
    let values =
        json!({"extraArgs": flags, "gatewayAPI": {"enabled": false}, "service": {"type": "NodePort"}});
    let release = Release::install(&cluster, "zoned", brisk(values)).await;
    let addresses = json!([{"type": "InternalIP", "address": "10.0.0.7"}, {"type": "ExternalIP", "address": "203.0.113.7"}]);
    place(&release, "east", "True", addresses).await;
    cluster.kubectl("label node east topology.kubernetes.io/zone=east", ()).await;

    let replica = release.replica("east").await;
    replica.expect(["http://zoned.test/ -> 404"]).await;
    cluster.kubectl("label namespace shop edge=zoned", ()).await;
    replica.expect_soon("http://zoned.test/ -> near").await;
    replica.expect(["http://zoned.test/ -> near"; 8]).await;
    await_status(&cluster, &site, json!([{"ip": "10.0.0.7"}])).await;
    assert!(far.requests().is_empty());
}

async fn an_existing_class_is_taken_over_with_its_dialect_and_settings(cluster: Cluster) {
    let (denials, controller) = (denials(&cluster).await, "k8s.io/ingress-nginx");
    let (app, site) = (Backend::start("app"), site("existing").tls("existing", ["existing.test"]));
    let settings = testkit::config_map("settings", [("http-redirect-code", "301")]).in_namespace("existing");
    let class = testkit::ingress_class("existing", controller, false);
    cluster
        .apply((class, settings, &app, (Certificate::new(["existing.test"]).secret("existing"), &site)))
        .await;
    let mut values = brisk(fixed());
    values["ingressClass"] = json!({"create": false, "controller": controller});
    (values["dialect"], values["watchNamespace"]) = ("ingress-nginx".into(), "shop".into());
    values["extraArgs"] = json!(["--configmap=existing/settings"]);
    let release = Release::install(&cluster, "existing", values).await;

    let replica = release.replica("a").await;
    assert_eq!(replica.get("http://existing.test/").await.status, 301);
    replica.expect(["https://existing.test/ -> app"]).await;
    await_status(&cluster, &site, published()).await;
    assert_eq!(self::denials(&cluster).await, denials);
}

async fn each_diagnostic_is_one_event_whoever_leads(cluster: Cluster) {
    let release = Release::install(&cluster, "faulty", brisk(fixed())).await;
    let headers = r#"{"set": [{"name": "bad name", "value": "hunter2"}]}"#;
    let faulty = site("faulty")
        .annotate("postern.ingress.kubernetes.io/request-headers", headers)
        .tls("garbled", ["faulty.test"])
        .tls("expired", ["old.test"]);
    let garbled = secret("garbled", [("tls.crt", "hunter2"), ("tls.key", "hunter2")]);
    let expired = Certificate::expiring("old.test", 2001).secret("expired");
    cluster.apply((&Backend::start("app"), garbled, expired, &faulty)).await;

    for pod in ["a", "b"] {
        let replica = release.replica(pod).await;
        replica.metric(r#"postern_api_writes_total{kind="Event",result="ok"}"#, |count| count >= 3.0).await;
        assert_eq!(
            reasons(&cluster, "faulty").await,
            ["CertificateExpired", "InvalidCertificate", "RouteClosed"]
        );
    }
    let described = cluster.kubectl("describe ingress faulty --namespace shop", ()).await;
    let (_, events) = described.split_once("Events:").unwrap();
    assert_eq!(events.matches(". Fix: ").count(), 3, "{events}");
    assert!(events.contains("Secret shop/expired") && !events.contains("hunter2"), "{events}");
}

async fn a_rival_on_our_class_is_named_and_status_can_be_left_to_it(cluster: Cluster) {
    let release = Release::install(&cluster, "shared", brisk(fixed())).await;
    let (site, rival) = (site("shared"), json!([{"ip": "198.51.100.1"}]));
    cluster.apply(&site).await;
    let replica = release.replica("a").await;
    until("the rival to be noticed", async || {
        set_status(&cluster, &Api::path(&site.0), rival.clone()).await;
        replica.process.stderr().contains("keeps overwriting the status of Ingress shop/shared")
    })
    .await;
    drop(replica);

    set_status(&cluster, &Api::path(&site.0), rival.clone()).await;
    let chart = crate::release::CHART;
    release.helm(&["upgrade", "shared", chart, "--reuse-values", "--set=status.enabled=false"]).await;
    let replica = release.replica("b").await;
    replica.metric("postern_leader", |leads| leads == 1.0).await;
    let_it_run(&release).await;
    assert_eq!(replica.metrics().await.get(r#"postern_api_writes_total{kind="Ingress"}"#), None);
    assert_eq!(status(&cluster, &site).await, rival);
}

async fn a_denied_write_stops_no_table(cluster: Cluster) {
    let release = Release::install(&cluster, "denied", brisk(fixed())).await;
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/denied:denied";
    let rules = cluster.api.get(role).await["rules"].take();
    let reading =
        Vec::from_iter(items(&rules).filter(|rule| items(&rule["verbs"]).all(|verb| verb != "patch")));
    cluster.api.patch(role, json!({"rules": reading})).await;
    let (app, first) =
        (Backend::start("app"), site("denied").host("denied.test", ["Prefix /gone -> missing"]));
    cluster.apply((&app, &first)).await;

    let replica = release.replica("a").await;
    was_denied(&replica, "Ingress").await;
    was_denied(&replica, "Event").await;
    assert!(denials(&cluster).await >= 2.0, "the other checks rely on this count");
    let second = site("second").class("denied");
    cluster.apply(&second).await;
    replica.expect_soon("http://second.test/ -> app").await;
    let logged = |text| replica.process.stderr().matches(text).count();
    assert_eq!(logged("cannot write the status"), logged("INFO leading"), "one warning for each term");

    cluster.api.patch(role, json!({"rules": rules})).await;
    await_status(&cluster, &first, published()).await;
    await_status(&cluster, &second, published()).await;
}

/// Of the class with its own name.
pub fn site(name: &str) -> Ingress {
    ingress(name).class(name).host(&format!("{name}.test"), ["Prefix / -> app"])
}

/// Values that publish what [`published`] gives.
pub fn fixed() -> Value {
    json!({"status": {"addresses": ["lb.test", "203.0.113.7"]}})
}

pub fn published() -> Value {
    json!([{"ip": "203.0.113.7"}, {"hostname": "lb.test"}])
}

pub async fn await_status(cluster: &Cluster, site: &Ingress, addresses: Value) {
    until(&format!("the status {addresses}"), async || status(cluster, site).await == addresses).await;
}

async fn status_writes(cluster: &Cluster) -> f64 {
    counted(cluster, r#"apiserver_request_total{resource="ingresses",subresource="status"}"#).await
}

async fn status(cluster: &Cluster, site: &Ingress) -> Value {
    cluster.api.get(&Api::path(&site.0)).await["status"]["loadBalancer"]["ingress"].clone()
}

async fn set_status(cluster: &Cluster, path: &str, addresses: Value) {
    cluster
        .api
        .patch(&format!("{path}/status"), json!({"status": {"loadBalancer": {"ingress": addresses}}}))
        .await;
}

/// What RBAC has refused anyone. It has no opinion on what it does not allow.
pub async fn denials(cluster: &Cluster) -> f64 {
    counted(cluster, r#"authorization_attempts_total{result="no-opinion"}"#).await
}

async fn was_denied(replica: &Proxy, kind: &str) {
    replica
        .metric(&format!(r#"postern_api_writes_total{{kind="{kind}",result="denied"}}"#), |count| count > 0.0)
        .await;
}

/// Waits for more renewals than there are between two polls of a Service.
pub async fn let_it_run(release: &Release) {
    for _ in 0..6 {
        let before = release.lease().await;
        until("a renewal", async || release.lease().await != before).await;
    }
}

/// Puts a Pod of the release on a node of the same name.
async fn place(release: &Release, name: &str, ready: &str, addresses: Value) {
    let api = &release.cluster.api;
    api.post("/api/v1/nodes", json!({"metadata": {"name": name}, "status": {"addresses": addresses}})).await;
    let mut pod = release.pod(name).await;
    (pod["spec"]["nodeName"], pod["metadata"]["labels"]["pod-template-hash"]) = (name.into(), name.into());
    api.apply(&pod).await;
    let conditions = json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}});
    api.patch(&format!("{}/status", Api::path(&pod)), conditions).await;
}

async fn reasons(cluster: &Cluster, ingress: &str) -> Vec<String> {
    let path = format!("/api/v1/namespaces/shop/events?fieldSelector=involvedObject.name={ingress}");
    let events = cluster.api.get(&path).await;
    let mut reasons = Vec::from_iter(items(&events["items"]).map(|event| text(&event["reason"]).to_owned()));
    reasons.sort();
    reasons
}
