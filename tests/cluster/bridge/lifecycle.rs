//! Routes follow their Ingress, and are otherwise left alone.

use testkit::gateway::{http_route, rules};
use testkit::{Api, Cluster, Objects, Signal, Value, json, service, until};

use super::{MARK, Rig};
use crate::publishing::{await_status, denials, let_it_run};
use crate::release::{counted, items, text};

testkit::cluster_tests!(routes_follow_their_ingress: [
    a_route_is_created_updated_and_removed_with_no_permission_lacking,
    a_long_host_is_split_and_a_named_port_follows_its_service,
    only_a_mapped_class_that_names_our_controller_is_bridged,
    another_owners_route_is_never_touched,
    nothing_is_written_while_nothing_changes_whoever_leads,
    acceptance_is_an_event_and_the_gateways_address_is_the_status,
]);

async fn a_route_is_created_updated_and_removed_with_no_permission_lacking(cluster: Cluster) {
    let rig = Rig::install(&cluster, "shop", json!({})).await;
    let headers = json!({"set": [{"name": "x-env", "value": "prod"}], "remove": ["x-debug"]});
    let site = rig.site("store").tls("store", ["a.test"]).host("a.test", ["Prefix /api/ -> api:8080"]);
    let site = site.annotate("bridge/request-headers", &headers).annotate("bridge/https-redirect", true);
    let site = site.annotate("bridge/response-headers", json!({"remove": ["server"]}));
    cluster.apply((rig.gateway(), &site)).await;
    let (denied, _replica) = (denials(&cluster).await, rig.replica("a", &[]).await);

    let outlines = ["a.test on https: PathPrefix /api -> api:8080", "a.test on http: PathPrefix / -> 302"];
    let [route, redirect] = rig.expect(&site, outlines).await;
    // printf 'store\0a.test' | sha256sum, and the same with '\0https-redirect' after it.
    assert_eq!(route["metadata"]["name"], "store-bridge-02e1340c80cf2178");
    assert_eq!(redirect["metadata"]["name"], "store-bridge-895578d7a28d227f");
    let uid = &cluster.api.get(&Api::path(&site.0)).await["metadata"]["uid"];
    let owner = json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "name": "store", "uid": uid,
        "controller": true, "blockOwnerDeletion": false,
    });
    assert_eq!(route["metadata"]["ownerReferences"], json!([owner]));
    assert_eq!(
        route["metadata"]["labels"],
        json!({"app.kubernetes.io/managed-by": "ingress-gateway-bridge"})
    );
    assert_eq!(route["metadata"]["annotations"][format!("{MARK}/controller")], "bridge.test/shop");
    let filters = json!([
        {"type": "RequestHeaderModifier", "requestHeaderModifier": headers},
        {"type": "ResponseHeaderModifier", "responseHeaderModifier": {"remove": ["server"]}},
    ]);
    assert_eq!(route["spec"]["rules"][0]["filters"], filters);
    let upgrade = json!({"scheme": "https", "port": 443, "statusCode": 302});
    assert_eq!(
        redirect["spec"]["rules"][0]["filters"],
        json!([{"type": "RequestRedirect", "requestRedirect": upgrade}])
    );

    // Someone else's label stays, and their change to the spec does not.
    let meddling = json!({"metadata": {"labels": {"team": "red"}}, "spec": {"hostnames": ["other.test"]}});
    cluster.api.patch(&Api::path(&route), meddling).await;
    let [mended, _] = rig.expect(&site, outlines).await;
    assert_eq!((&mended["spec"], &mended["metadata"]["labels"]["team"]), (&route["spec"], &json!("red")));
    cluster.delete(&redirect).await;
    rig.expect(&site, outlines).await;

    let two = rig.site("store").host("a.test", ["Exact /new -> web"]).host("", ["Prefix / -> rest"]);
    cluster.apply(&two).await;
    let [updated, _] = rig
        .expect(&two, ["a.test on https: Exact /new -> web:80", "* on https: PathPrefix / -> rest:80"])
        .await;
    assert_eq!(updated["metadata"]["uid"], route["metadata"]["uid"]);
    cluster.apply(rig.plain("store").host("a.test", ["Exact /new -> web"])).await;
    rig.expect(&site, ["a.test on http: Exact /new -> web:80"]).await;
    cluster.delete(&site).await;
    rig.expect(&site, []).await;
    assert_eq!(denials(&cluster).await, denied);
    assert_eq!(
        cluster
            .kubectl("get services,gatewayclasses -n shop -l app.kubernetes.io/instance=shop -o name", ())
            .await,
        ""
    );
}

async fn a_long_host_is_split_and_a_named_port_follows_its_service(cluster: Cluster) {
    let (rig, _replica) = Rig::start(&cluster, "ports").await;
    let long = rig.site("long").host("long.test", (0..40).map(|it| format!("Exact /{it} -> s{it}")));
    let site = rig.site("named").host("a.test", ["ImplementationSpecific /app -> web:main"]);
    rig.apply((&long, &site)).await;
    until("three routes", async || rig.routes(&long).await.len() == 3).await;
    let rules = rig.routes(&long).await.into_values().map(|route| items(&route["spec"]["rules"]).count());
    assert_eq!(rules.sum::<usize>(), 40);

    // Each path's route, and that route's version.
    let holders = async || {
        let mut holders = std::collections::BTreeMap::new();
        for route in rig.routes(&long).await.into_values() {
            let metadata = &route["metadata"];
            let holder = (
                metadata["name"].to_string(),
                metadata["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap(),
            );
            holders.extend(
                items(&route["spec"]["rules"])
                    .map(|rule| (rule["matches"][0]["path"].to_string(), holder.clone())),
            );
        }
        holders
    };
    let before = holders().await;
    rig.apply(long.clone().host("long.test", ["Exact /-first-of-all -> new"])).await;
    until("every path to have a rule", async || holders().await.len() == 41).await;
    let after = holders().await;
    let moved = Vec::from_iter(before.iter().filter(|(path, (route, _))| after[*path].0 != *route));
    assert!(!moved.is_empty());
    for (path, (former, _)) in moved {
        let (_, given_up) = after.values().find(|(route, _)| route == former).unwrap();
        assert!(after[path].1 < *given_up, "{path} had no rule for a moment");
    }

    rig.event(&site, "UnknownPort", "nothing is forwarded").await;
    rig.expect(&site, []).await;
    rig.apply(service("web").ports([("main", 8080)])).await;
    rig.expect(&site, ["a.test on https: PathPrefix /app -> web:8080"]).await;
    rig.apply(service("web").ports([("main", 9090)])).await;
    rig.expect(&site, ["a.test on https: PathPrefix /app -> web:9090"]).await;
    cluster.delete(service("web").in_namespace("ports")).await;
    rig.event(&site, "UnknownPort", "its last good routes stay").await;
    rig.expect(&site, ["a.test on https: PathPrefix /app -> web:9090"]).await;
}

async fn only_a_mapped_class_that_names_our_controller_is_bridged(cluster: Cluster) {
    let (rig, replica) = Rig::start(&cluster, "classes").await;
    let site = |name: &str| rig.site(name).host(&format!("{name}.test"), ["Prefix / -> web"]);
    let unnamed = |name| {
        let mut site = site(name);
        site.0["spec"].as_object_mut().unwrap().remove("ingressClassName");
        site
    };
    let legacy = unnamed("legacy").annotate("kubernetes.io/ingress.class", "classes");
    let (none, unmapped, leaving) = (unnamed("none"), site("unmapped").class("unmapped"), site("leaving"));
    cluster.apply(testkit::ingress_class("unmapped", "bridge.test/classes", false)).await;
    rig.apply((&none, &unmapped, &legacy, &leaving)).await;
    let outline = ["legacy.test on https: PathPrefix / -> web:80"];
    rig.expect(&legacy, outline).await;
    rig.expect(&leaving, ["leaving.test on https: PathPrefix / -> web:80"]).await;
    replica.reaches(r#"postern_bridge_ingresses{state="current"}"#, 2.0).await;
    assert_eq!(replica.metric("postern_bridge_ingresses").await, Some(2.0));

    rig.apply(leaving.clone().annotate("kubernetes.io/ingress.class", "nginx")).await;
    rig.event(&leaving, "ClassConflict", "`nginx`").await;
    rig.apply(leaving.clone().class("nginx")).await;
    rig.expect(&leaving, []).await;
    let class = |controller| testkit::ingress_class("classes", controller, false);
    cluster.delete(class("")).await;
    rig.expect(&legacy, []).await;
    cluster.apply(class("example.com/other")).await;
    let_it_run(&rig.release).await;
    rig.expect(&legacy, []).await;
    cluster.delete(class("")).await;
    cluster.apply(class("bridge.test/classes")).await;
    rig.expect(&legacy, outline).await;
}

async fn another_owners_route_is_never_touched(cluster: Cluster) {
    let rig = Rig::install(&cluster, "owners", json!({})).await;
    let site = rig.site("store").host("a.test", ["Prefix / -> web"]).host("b.test", ["Prefix / -> web"]);
    let uid = cluster.api.apply(&site.0).await["metadata"]["uid"].take();
    let theirs = |name, controller: &str, uid: &Value| {
        let mut route = http_route(name, "theirs/web", &["theirs.test"], rules(["-> theirs"]));
        route["metadata"]["annotations"] = json!({format!("{MARK}/controller"): controller});
        let owner = json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "name": "store", "uid": uid, "controller": true});
        route["metadata"]["ownerReferences"] = json!([owner]);
        route.in_namespace("owners").remove(0)
    };
    let mut clashing = theirs("store-bridge-02e1340c80cf2178", "bridge.test/owners", &uid);
    clashing["metadata"]["ownerReferences"] = json!([]);
    let before = [
        cluster.api.apply(&clashing).await,
        cluster.api.apply(&theirs("rival", "example.com/other", &uid)).await,
    ];
    // Ours, but of an earlier Ingress with that name.
    let orphan = theirs("orphan", "bridge.test/owners", &json!("an-earlier-uid"));
    cluster.apply((rig.gateway(), &orphan)).await;
    let _replica = rig.replica("a", &[]).await;

    rig.event(&site, "NameTaken", "store-bridge-02e1340c80cf2178").await;
    until("the orphan to go", async || cluster.api.request("GET", &Api::path(&orphan)).await.status == 404)
        .await;
    rig.expect(&site, []).await;
    for route in &before {
        assert_eq!(cluster.api.get(&Api::path(route)).await, *route);
    }
    cluster.delete(&clashing).await;
    rig.expect(&site, ["a.test on https: PathPrefix / -> web:80", "b.test on https: PathPrefix / -> web:80"])
        .await;
    assert_eq!(cluster.api.get(&Api::path(&before[1])).await, before[1]);
}

/// Watches last a second, and the Lease three. `POSTERNTEST_QUIET_SECONDS` makes the quiet last longer.
async fn nothing_is_written_while_nothing_changes_whoever_leads(cluster: Cluster) {
    let rig = Rig::install(&cluster, "quiet", json!({})).await;
    let host = |site: testkit::Ingress, backend| site.host("a.test", [format!("Prefix / -> {backend}")]);
    // Each field that the API server has a default for.
    let rich = host(rig.site("rich"), "web").tls("rich", ["a.test"]).annotate("nginx/enable-cors", true);
    let rich = rich.annotate("nginx/mirror-target", "http://copy.quiet.svc$request_uri");
    let rich = rich.annotate("nginx/ssl-redirect", true).annotate("nginx/proxy-read-timeout", 5);
    let canary =
        host(rig.site("canary"), "next").annotate("nginx/canary", true).annotate("nginx/canary-weight", 10);
    let closed = rig
        .site("closed")
        .host("b.test", ["Prefix /admin -> web"])
        .annotate("nginx/auth-url", "http://auth.test/");
    cluster.apply((rig.gateway(), rich, canary.annotate("nginx/canary-by-header", "x-next"), closed)).await;

    let writes = async || {
        let of = async |verb| {
            counted(&cluster, &format!(r#"apiserver_request_total{{resource="httproutes",verb="{verb}"}}"#))
                .await
        };
        of("POST").await + of("PUT").await + of("PATCH").await + of("DELETE").await
    };
    let (before, rehearsal) = (writes().await, rig.replica("dry", &["--dry-run"]).await);
    rehearsal.process.logged("dry run: create HTTPRoute quiet/closed-bridge-").await;
    assert_eq!(rehearsal.metric("postern_api_writes_total").await, None);
    let mut leader = rig.replica("a", &[]).await;
    leader.reaches(r#"postern_bridge_ingresses{state="current"}"#, 3.0).await;
    let follower = rig.replica("b", &[]).await;
    assert_eq!(follower.metric("postern_leader").await, Some(0.0));
    assert_eq!(writes().await - before, 3.0);

    let seconds = std::env::var("POSTERNTEST_QUIET_SECONDS").map_or(0, |text| text.parse().unwrap());
    let started = std::time::Instant::now();
    while started.elapsed().as_secs() < seconds {
        let_it_run(&rig.release).await;
    }
    let_it_run(&rig.release).await;
    leader.process.signal(Signal::TERM);
    assert!(leader.process.exit().await.success());
    assert!(leader.process.stderr().contains("released the Lease"));
    follower.reaches("postern_leader", 1.0).await;
    let_it_run(&rig.release).await;
    assert_eq!(writes().await - before, 3.0);

    let third = rig.replica("c", &[]).await;
    drop(follower);
    let late = rig.site("late").host("late.test", ["Prefix / -> web"]);
    rig.apply(&late).await;
    rig.expect(&late, ["late.test on https: PathPrefix / -> web:80"]).await;
    third.reaches(r#"postern_api_writes_total{kind="HTTPRoute"}"#, 1.0).await;
    assert_eq!(rehearsal.metric("postern_api_writes_total").await, None);
}

async fn acceptance_is_an_event_and_the_gateways_address_is_the_status(cluster: Cluster) {
    let (rig, replica) = Rig::start(&cluster, "status").await;
    let site = rig.site("store").host("a.test", ["Prefix / -> web"]);
    rig.apply(&site).await;
    let [route] = rig.expect(&site, ["a.test on https: PathPrefix / -> web:80"]).await;
    let answer = async |generation, status, reason| {
        let condition = json!({
            "type": "Accepted", "status": status, "reason": reason, "message": "so\u{1b}it is",
            "observedGeneration": generation, "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        let parent = &route["spec"]["parentRefs"][0];
        let entry =
            json!({"parentRef": parent, "controllerName": "example.com/gateway", "conditions": [condition]});
        cluster
            .api
            .patch(&format!("{}/status", Api::path(&route)), json!({"status": {"parents": [entry]}}))
            .await;
    };
    answer(1, "False", "NoMatchingListenerHostname").await;
    let words =
        r"rejected by Gateway infra/status (listener https): NoMatchingListenerHostname: so\u{1b}it is";
    assert_eq!(rig.event(&site, "RouteRejected", words).await["type"], "Warning");
    replica.reaches(r#"postern_bridge_routes{state="rejected"}"#, 1.0).await;
    // An answer about an earlier version says nothing.
    rig.apply(site.clone().host("a.test", ["Exact /new -> web"])).await;
    replica.reaches(r#"postern_bridge_routes{state="unanswered"}"#, 1.0).await;
    answer(2, "True", "Accepted").await;
    assert_eq!(rig.event(&site, "RouteAccepted", text(&route["metadata"]["name"])).await["type"], "Normal");

    let assign = async |addresses| {
        let status = json!({"status": {"addresses": addresses}});
        cluster.api.patch(&format!("{}/status", Api::path(&rig.gateway())), status).await;
    };
    assign(json!([{"type": "Hostname", "value": "lb.test"}, {"value": "203.0.113.7"}])).await;
    await_status(&cluster, &site, json!([{"ip": "203.0.113.7"}, {"hostname": "lb.test"}])).await;
    assign(json!([{"value": "203.0.113.8"}])).await;
    await_status(&cluster, &site, json!([{"ip": "203.0.113.8"}])).await;
    rig.apply(site.clone().class("nginx")).await;
    await_status(&cluster, &site, Value::Null).await;
}
