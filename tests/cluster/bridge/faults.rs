//! What is invalid, missing or denied costs no good route, and opens no protected path.

use testkit::gateway::{http_route, rules};
use testkit::{
    Call, Cluster, Fault, Ingress, Objects, Relay, Source, config_map, json, until, write_atomically,
};

use super::Rig;
use crate::publishing::let_it_run;
use crate::release::{CHART, text};

const OPEN: [&str; 1] = ["a.test on https: PathPrefix / -> web:80"];

testkit::cluster_tests!(faults_keep_the_last_good_routes: [
    each_kind_of_invalid_ingress_is_refused_whole_and_says_why,
    an_invalid_edit_changes_nothing_even_after_a_restart_unless_it_adds_a_protection,
    an_invalid_neighbour_takes_no_path_and_escapes_no_protection_of_the_host,
    routes_wait_for_a_listener_that_admits_them,
    a_namespace_without_write_access_holds_up_only_itself_and_its_protected_hosts,
    each_route_backs_off_alone_and_obeys_retry_after,
    the_operators_config_map_is_awaited_and_its_access_rule_honoured,
    // Last, because it changes the definition.
    an_api_server_that_adds_a_field_causes_no_loop_and_one_that_refuses_shows_no_value,
]);

async fn each_kind_of_invalid_ingress_is_refused_whole_and_says_why(cluster: Cluster) {
    let (rig, replica) = Rig::start(&cluster, "refused").await;
    let good = |site: Ingress| site.host("good.test", ["Prefix / -> web"]);
    let (site, plain) = (|name| good(rig.site(name)), |name| good(rig.plain(name)));
    let mut resource = site("resource");
    resource.0["spec"]["defaultBackend"] =
        json!({"resource": {"apiGroup": "a.test", "kind": "Bucket", "name": "b"}});
    let secret = r#"{"set":[{"name":"authorization","value":"hunter2\n"}]}"#;
    let cases = [
        (plain("tls").tls("tls", ["good.test"]), "TlsRejected", "tlsPolicy: External"),
        (site("no-tls").annotate("bridge/https-redirect", true), "InvalidRedirect", "needs `spec.tls`"),
        (
            plain("no-listener").tls("a", []).annotate("bridge/https-redirect", true),
            "InvalidRedirect",
            "no listener",
        ),
        (
            site("code").annotate("bridge/https-redirect-status-code", 301),
            "InvalidRedirect",
            "both or neither",
        ),
        (site("yes").annotate("bridge/https-redirect", "yes"), "InvalidAnnotation", "`yes`"),
        (site("source").annotate("bridge/source", "a/b"), "UnknownAnnotation", "/source]"),
        (
            site("headers").annotate("bridge/request-headers", secret),
            "InvalidAnnotation",
            "control character",
        ),
        (site("wildcard").host("*.a.test", ["Prefix / -> web"]), "WildcardHost", "--allow-wildcard-hosts"),
        (
            site("twice").host("b.test", ["Exact /a -> one", "Exact /a -> two"]),
            "ContestedPath",
            "two different",
        ),
        (site("regex").host("c.test", ["ImplementationSpecific /(a -> web"]), "InvalidPath", "`/(a`"),
        (resource, "InvalidBackend", "`resource`"),
    ];
    for (site, ..) in &cases {
        rig.apply(site).await;
    }
    for (site, reason, words) in &cases {
        let event = rig.event(site, reason, words).await;
        assert!(text(&event["message"]).ends_with("Until then, nothing is forwarded for it"), "{event}");
        assert!(!json!(rig.events(site).await).to_string().contains("hunter2"));
        rig.expect(site, []).await;
    }
    replica.reaches(r#"postern_bridge_ingresses{state="invalid"}"#, cases.len() as f64).await;
    assert!(!replica.process.stderr().contains("hunter2"));
}

async fn an_invalid_edit_changes_nothing_even_after_a_restart_unless_it_adds_a_protection(cluster: Cluster) {
    let (rig, replica) = Rig::start(&cluster, "edits").await;
    let site = rig.site("store").host("a.test", ["Prefix / -> web"]);
    rig.apply(&site).await;
    let before = rig.expect(&site, OPEN).await;

    let invalid =
        rig.site("store").host("b.test", ["Prefix / -> new"]).annotate("bridge/request-headers", "{");
    rig.apply(&invalid).await;
    rig.event(&site, "InvalidAnnotation", "its last good routes stay").await;
    drop(replica);
    let replica = rig.replica("b", &[]).await;
    replica.reaches("postern_leader", 1.0).await;
    let_it_run(&rig.release).await;
    assert_eq!(rig.expect(&site, OPEN).await, before);

    let protected = site.clone().annotate("nginx/auth-type", "basic").annotate("nginx/auth-secret", "users");
    rig.apply(protected.annotate("bridge/request-headers", "{")).await;
    rig.expect(&site, ["a.test on https: PathPrefix / -> closed"]).await;
    rig.event(&site, "RouteClosed", "the bridge reads none").await;
    // Nor does an invalid edit take a protection away.
    rig.apply(site.clone().annotate("bridge/https-redirect", "no")).await;
    rig.event(&site, "InvalidAnnotation", "`no`").await;
    rig.expect(&site, ["a.test on https: PathPrefix / -> closed"]).await;
    rig.apply(&site).await;
    rig.expect(&site, OPEN).await;

    // It leaves its class's listener at once, though the new class refuses it.
    rig.apply(rig.plain("store").host("a.test", ["Prefix / -> web"]).host("*.a.test", ["Prefix / -> web"]))
        .await;
    rig.expect(&site, []).await;
}

async fn an_invalid_neighbour_takes_no_path_and_escapes_no_protection_of_the_host(cluster: Cluster) {
    let (rig, _replica) = Rig::start(&cluster, "hosts").await;
    let older = rig.site("a-older").host("a.test", ["Prefix /old -> old"]);
    let site = rig.site("b-store").host("a.test", ["Prefix / -> web"]);
    rig.apply((&older, &site)).await;
    let kept = ["a.test on https: PathPrefix /old -> old:80"];
    rig.expect(&older, kept).await;
    let before = rig.expect(&site, OPEN).await;

    rig.apply(older.clone().host("a.test", ["Prefix / -> old"]).annotate("bridge/typo", "")).await;
    rig.event(&older, "UnknownAnnotation", "its last good routes stay").await;
    rig.expect(&older, kept).await;
    assert_eq!(rig.expect(&site, OPEN).await, before);

    let canary = rig.site("c-canary").host("a.test", ["Prefix / -> next"]).annotate("nginx/canary", true);
    let shared = ["a.test on https: PathPrefix / -> web:80+next:80"];
    rig.apply(canary.clone().annotate("nginx/canary-weight", 10)).await;
    let before = rig.expect(&site, shared).await;
    rig.apply(canary.clone().annotate("nginx/canary-weight", 90).annotate("bridge/typo", "")).await;
    rig.event(&canary, "UnknownAnnotation", "keeps its last share").await;
    assert_eq!(rig.expect(&site, shared).await, before);

    // A regex that is where the translation put it is no threat to a protection that has not changed.
    let regex = rig.site("d-regex").host("b.test", ["ImplementationSpecific /v[0-9]+/x -> web"]);
    let admin = rig.site("e-admin").host("b.test", ["Prefix /admin -> web"]);
    rig.apply((&regex, admin.clone().annotate("nginx/allowlist-source-range", "10.0.0.0/8"))).await;
    rig.expect(&admin, ["b.test on https: PathPrefix /admin -> closed"]).await;
    until("the regex's route", async || !rig.routes(&regex).await.is_empty()).await;
    rig.apply(regex.clone().annotate("bridge/typo", "")).await;
    rig.event(&regex, "UnknownAnnotation", "its last good routes stay").await;
    assert!(rig.routes(&regex).await.keys().any(|outline| outline.ends_with("-> web:80")));

    rig.apply(site.clone().annotate("nginx/auth-tls-secret", "hosts/authority")).await;
    rig.event(&site, "RouteClosed", "auth-tls-secret").await;
    until("the host to be closed", async || {
        let outlines =
            Vec::from_iter(rig.routes(&older).await.into_keys().chain(rig.routes(&site).await.into_keys()));
        outlines == ["a.test on https: PathPrefix / -> closed"]
    })
    .await;
}

async fn routes_wait_for_a_listener_that_admits_them(cluster: Cluster) {
    let rig = Rig::install(&cluster, "waits", json!({})).await;
    let (replica, mut gateway) = (rig.replica("a", &[]).await, rig.gateway());
    let site = rig.site("store").host("a.test", ["Prefix / -> web"]);
    rig.apply(&site).await;
    rig.event(&site, "MissingGateway", "infra/waits").await;

    let selected = json!({"from": "Selector", "selector": {"matchLabels": {"public": "yes"}}});
    gateway["spec"]["listeners"][1]["allowedRoutes"] = json!({"namespaces": selected});
    gateway["spec"]["listeners"][0]["port"] = 8080.into();
    cluster.apply(&gateway).await;
    rig.event(&site, "NotAllowedByListeners", "`waits`").await;
    rig.expect(&site, []).await;
    cluster.api.patch("/api/v1/namespaces/waits", json!({"metadata": {"labels": {"public": "yes"}}})).await;
    rig.expect(&site, OPEN).await;

    let waiting = r#"postern_bridge_ingresses{state="waiting"}"#;
    for allowed in [json!({}), json!({"namespaces": {"from": "All"}, "kinds": [{"kind": "GRPCRoute"}]})] {
        let mut narrow = gateway.clone();
        narrow["spec"]["listeners"][1]["allowedRoutes"] = allowed;
        cluster.apply(narrow).await;
        replica.reaches(waiting, 1.0).await;
        cluster.apply(&gateway).await;
        replica.reaches(waiting, 0.0).await;
    }
    rig.apply(site.clone().tls("a", ["a.test"]).annotate("bridge/https-redirect", true)).await;
    rig.event(&site, "MissingListener", "HTTP on port 80").await;
    cluster.delete(&gateway).await;
    rig.event(&site, "MissingGateway", "its last good routes stay").await;
    rig.expect(&site, OPEN).await;
    cluster.apply(rig.gateway()).await;
    rig.expect(&site, [OPEN[0], "a.test on http: PathPrefix / -> 302"]).await;
}

async fn a_namespace_without_write_access_holds_up_only_itself_and_its_protected_hosts(cluster: Cluster) {
    let rig = Rig::install(&cluster, "writes", json!({"bridge": {"writeNamespaces": ["writes"]}})).await;
    let admin = rig.site("admin").namespace("denied").host("b.test", ["Prefix /admin -> web"]);
    let admin = admin.annotate("nginx/allowlist-source-range", "10.0.0.0/8");
    let admin = admin.annotate("postern/share-hosts-with", "writes");
    let site = rig.site("store").host("a.test", ["Prefix / -> web"]);
    let beside = rig.site("beside").host("b.test", ["Prefix / -> web"]);
    let beside = beside.host("c.test", ["Prefix / -> web"]);
    let fallback = rig.site("fallback").default_backend("web");
    cluster.apply((rig.gateway(), &admin, &site, &beside, &fallback)).await;
    let _replica = rig.replica("a", &[]).await;

    rig.expect(&site, OPEN).await;
    rig.event(&admin, "WriteDenied", "status 403").await;
    rig.event(&beside, "ProtectionPending", "b.test").await;
    let other_host = "c.test on https: PathPrefix / -> web:80";
    rig.expect(&beside, [other_host]).await;
    rig.event(&fallback, "ProtectionPending", "any host").await;
    assert!(rig.routes(&fallback).await.keys().all(|outline| outline.starts_with("a.test")));
    let both = "--set=bridge.writeNamespaces={writes,denied}";
    rig.release.helm(&["upgrade", "writes", CHART, "--reuse-values", both]).await;
    rig.expect(&admin, ["b.test on https: PathPrefix /admin -> closed"]).await;
    rig.expect(&beside, ["b.test on https: PathPrefix /admin -> closed, PathPrefix / -> web:80", other_host])
        .await;
}

async fn each_route_backs_off_alone_and_obeys_retry_after(cluster: Cluster) {
    let (rig, relay) = (Rig::install(&cluster, "backoff", json!({})).await, Relay::start(&cluster).await);
    let is_write = |call: &Call, namespace: &str| {
        call.method != "GET" && call.path.contains(&format!("/namespaces/{namespace}/httproutes"))
    };
    let faults = [("busy", Fault::Throttled("600")), ("failing", Fault::Status(500)), ("hung", Fault::Hang)];
    let site = |namespace: &str| {
        rig.site("store").namespace(namespace).host(&format!("{namespace}.test"), ["Prefix / -> web"])
    };
    cluster.apply((rig.gateway(), faults.clone().map(|(namespace, _)| site(namespace)))).await;
    relay
        .inject(move |call| faults.iter().find(|(it, _)| is_write(call, it)).map(|(_, fault)| fault.clone()));
    write_atomically(cluster.token_file("postern"), "admin");
    let Source::Cluster(_, kubeconfig) = relay.source() else { panic!("a relay leads to a cluster") };
    let _replica = rig.replica_with("a", &["--api-timeout=10m"], kubeconfig).await;
    let writes = |namespace: &str| relay.calls().iter().filter(|call| is_write(call, namespace)).count();
    rig.event(&site("busy"), "WriteFailed", "status 429").await;
    until("a write to hang", async || writes("hung") == 1).await;

    // An edit does not end the wait.
    cluster.apply((site("busy").host("busy.test", ["Exact /new -> web"]), site("well"))).await;
    rig.expect(&site("well"), ["well.test on https: PathPrefix / -> web:80"]).await;
    let before = writes("failing");
    until("the failing write to be repeated", async || writes("failing") >= before + 2).await;
    assert_eq!(["busy", "hung", "well"].map(writes), [1, 1, 1]);

    // Nor does it hold up another route of that namespace.
    relay.heal();
    let beside = rig.site("beside").namespace("busy").host("beside.test", ["Prefix / -> web"]);
    cluster.apply(&beside).await;
    rig.expect(&beside, ["beside.test on https: PathPrefix / -> web:80"]).await;
    rig.expect(&site("failing"), ["failing.test on https: PathPrefix / -> web:80"]).await;
    rig.expect(&site("busy"), []).await;
}

async fn the_operators_config_map_is_awaited_and_its_access_rule_honoured(cluster: Cluster) {
    let bridge = json!({"nginxConfigMap": "global/nginx"});
    let values = json!({"bridge": bridge, "dialect": "ingress-nginx", "watchNamespace": "global"});
    let rig = Rig::install(&cluster, "global", values).await;
    let site =
        rig.plain("store").host("a.test", ["Prefix / -> web"]).annotate("nginx/force-ssl-redirect", true);
    cluster.apply((rig.gateway(), &site)).await;
    let replica = rig.unready_replica("a", &[]).await;
    replica.process.logged("unusable_config_map").await;
    assert_eq!(replica.admin("/readyz").await.status, 503);
    rig.expect(&site, []).await;

    cluster.apply(config_map("nginx", []).in_namespace("global")).await;
    rig.expect(&site, ["a.test on http: PathPrefix / -> web:80"]).await;
    rig.event(&site, "Dropped", "the redirect to HTTPS is left out").await;
    rig.apply(config_map("nginx", [("whitelist-source-range", "10.0.0.0/8")])).await;
    rig.expect(&site, ["a.test on http: PathPrefix / -> closed"]).await;
}

async fn an_api_server_that_adds_a_field_causes_no_loop_and_one_that_refuses_shows_no_value(
    cluster: Cluster,
) {
    let (rig, replica) = Rig::start(&cluster, "altered").await;
    let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/httproutes.gateway.networking.k8s.io";
    let mut versions = cluster.api.get(path).await["spec"]["versions"].take();
    for version in versions.as_array_mut().unwrap() {
        let fields = version.pointer_mut("/schema/openAPIV3Schema/properties/spec/properties").unwrap();
        fields["added"] = json!({"type": "string", "default": "later"});
        let filter = &mut fields["rules"]["items"]["properties"]["filters"]["items"]["properties"];
        let header = &mut filter["requestHeaderModifier"]["properties"]["set"]["items"]["properties"];
        header["value"]["pattern"] = "^[a-z]+$".into();
    }
    cluster.api.patch(path, json!({"spec": {"versions": versions}})).await;
    let probe = http_route("probe", "other", &[], rules(["-> web"]));
    until("the new definition", async || cluster.api.apply(&probe).await["spec"]["added"] == "later").await;

    let site = rig.site("store").host("a.test", ["Prefix / -> web"]);
    rig.apply(&site).await;
    rig.expect(&site, OPEN).await;
    let_it_run(&rig.release).await;
    assert_eq!(replica.metric(r#"postern_api_writes_total{kind="HTTPRoute"}"#).await, Some(1.0));

    let secret = json!({"set": [{"name": "authorization", "value": "hunter2"}]});
    rig.apply(site.clone().annotate("bridge/request-headers", secret)).await;
    let event = rig.event(&site, "WriteFailed", "requestHeaderModifier.set[0].value").await;
    assert!(!(event.to_string() + &replica.process.stderr()).contains("hunter2"));
    rig.expect(&site, OPEN).await;
}
