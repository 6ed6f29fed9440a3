//! A tenant's Service stays out of other namespaces and off the nodes. Every address that could be dialled belongs
//! to a listener in the test's own network.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::process::Command;

use testkit::gateway::{GATEWAY_CONTROLLER, gateway, gateway_class, http_route, listener, rule};
use testkit::{
    Api, Backend, Cluster, Fault, Hosts, Load, Objects, Process, Proxy, Relay, Source, Value, ingress, json,
    object, pod_address, service, until,
};

use crate::postern;
use crate::release::{Release, brisk, items, text};
use crate::scenarios::site;

testkit::cluster_tests!(a_slice_stays_in_its_namespace: [
    a_forged_slice_reaches_no_other_pod_node_or_cluster_ip,
    a_cluster_ip_is_no_way_around_it,
    a_load_balancer_counts_as_its_service_and_an_external_ip_blocks_nobody_else,
    an_address_is_refused_once_another_namespace_reuses_it,
    a_new_pod_is_served_while_the_watch_of_pods_is_silent,
    it_is_unready_until_it_may_list_pods_and_nodes_or_the_check_is_declined,
    one_namespace_is_kept_apart_with_the_charts_role,
    a_route_and_its_mirror_are_held_to_the_same_rule,
]);

testkit::cluster_tests!(an_external_name_stays_in_its_namespace: [
    no_name_leads_to_another_namespace_or_a_node,
    the_nginx_dialect_keeps_a_shared_service_until_it_is_protected,
    beside_the_nginx_dialect_no_spelling_or_chain_reaches_a_shared_service,
    external_names_can_be_disabled,
]);

async fn a_forged_slice_reaches_no_other_pod_node_or_cluster_ip(cluster: Cluster) {
    let [theirs, kubelet, on_host, own, outside] =
        ["theirs", "kubelet", "host", "own", "outside"].map(Backend::start);
    run_pod(&cluster, "bank/db", theirs.address.ip(), false).await;
    run_pod(&cluster, "shop/web", own.address.ip(), false).await;
    run_pod(&cluster, "shop/agent", on_host.address.ip(), true).await;
    run_pod(&cluster, "bank/agent", on_host.address.ip(), true).await;
    add_node(&cluster, "one", kubelet.address.ip(), "10.244.200.0/24").await;
    add_node(&cluster, "two", on_host.address.ip(), "10.244.201.0/24").await;
    let bridge = Backend::start_at("bridge", "10.244.200.1:0".parse().unwrap(), None);
    let cluster_ip = cluster.api.apply(&with_cluster_ip("vault").in_namespace("bank")[0]).await;
    let cluster_ip = SocketAddr::new(cluster_ip["spec"]["clusterIP"].as_str().unwrap().parse().unwrap(), 80);

    let mut proxy = postern(&cluster).serve(()).await;
    for (case, address) in
        [theirs.address, kubelet.address, bridge.address, cluster_ip].into_iter().enumerate()
    {
        let mut forged = service("app").endpoint(address);
        forged.slices[0]["endpoints"][0]["targetRef"] =
            json!({"kind": "Pod", "namespace": "shop", "name": "web"});
        forged.slices[0]["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"] =
            "endpointslice-controller.k8s.io".into();
        proxy.apply((site(), forged)).await;
        proxy.process.logged(&format!("has the endpoint {}, which leads to", address.ip())).await;
        is_refused(&proxy, &format!("/{case}")).await;
        assert_eq!(check(&cluster, "").await, ["site"]);
    }
    for backend in [&on_host, &own, &outside] {
        proxy.apply((site(), service("app").endpoint(backend.address).endpoint(theirs.address))).await;
        let expected = format!("http://a.test/ -> {}", backend.name());
        proxy.expect_soon(&expected).await;
        proxy.expect([&expected; 4]).await;
    }
    assert_eq!([&theirs, &kubelet, &bridge].map(|backend| backend.requests().len()), [0; 3]);

    let objects = (site(), service("app").endpoint(theirs.address));
    for (allowed, outcome) in [("bank", "503"), ("bank,shop", "theirs"), ("*", "theirs")] {
        let flags = format!("--allow-cross-namespace-endpoints {allowed}");
        postern(&cluster)
            .flags(&flags)
            .serve(&objects)
            .await
            .expect([format!("http://a.test/ -> {outcome}")])
            .await;
        assert_eq!(check(&cluster, &flags).await.is_empty(), outcome == "theirs");
    }
}

/// kube-proxy would pass on what is sent to the tenant's own cluster IP.
async fn a_cluster_ip_is_no_way_around_it(cluster: Cluster) {
    let theirs = Backend::start("theirs");
    run_pod(&cluster, "bank/behind", theirs.address.ip(), false).await;
    let hop = cluster.api.apply(&with_cluster_ip("hop")).await;
    let hop = SocketAddr::new(hop["spec"]["clusterIP"].as_str().unwrap().parse().unwrap(), 80);
    let upstream =
        ingress("upstream").host("b.test", ["Prefix / -> hop"]).annotate("nginx/service-upstream", true);
    let objects = (site(), upstream, service("app").endpoint(hop), with_cluster_ip("hop"));
    let proxy = postern(&cluster).serve(objects).await;
    assert_eq!(check(&cluster, "").await, [""; 0]);

    cluster.apply(service("hop").endpoint(theirs.address).slices).await;
    proxy.metric(r#"postern_diagnostics{code="forbidden_destination"}"#, |count| count == 2.0).await;
    is_refused(&proxy, "/hop").await;
    proxy.expect(["http://b.test/upstream -> 503"]).await;
    assert_eq!(proxy.access("/upstream").await["reason"], "forbidden_destination");
}

async fn an_address_is_refused_once_another_namespace_reuses_it(cluster: Cluster) {
    let app = Backend::start("app");
    let first = run_pod(&cluster, "shop/first", app.address.ip(), false).await;
    let proxy = postern(&cluster).serve((site(), &app)).await;
    proxy.expect(["http://a.test/ -> app"]).await;

    // A finished Pod keeps its address in its status.
    cluster.api.patch(&format!("{first}/status"), json!({"status": {"phase": "Succeeded"}})).await;
    let second = run_pod(&cluster, "bank/second", app.address.ip(), false).await;
    proxy.expect_soon("http://a.test/ -> 503").await;
    cluster.api.delete(&second).await;
    proxy.expect_soon("http://a.test/ -> app").await;
    proxy.metric(r#"postern_diagnostics{code="forbidden_destination"}"#, |count| count == 0.0).await;
}

async fn a_new_pod_is_served_while_the_watch_of_pods_is_silent(cluster: Cluster) {
    let [old, reusing, on_host] = ["old", "reusing", "host"].map(Backend::start);
    let gone = run_pod(&cluster, "bank/gone", reusing.address.ip(), false).await;
    add_node(&cluster, "three", on_host.address.ip(), "10.244.202.0/24").await;
    let relay = Relay::start(&cluster).await;
    relay.inject(|call| call.watches("pods").then_some(Fault::Hang));
    let postern = postern(&cluster).source(relay.source()).flags("--api-timeout 10m");
    let proxy = postern.serve((site(), service("app").endpoint(old.address))).await;
    let load = Load::start(proxy.get("http://a.test/"));

    cluster.api.delete(&gone).await;
    for (backend, uses_host_network) in [(&reusing, false), (&on_host, true)] {
        run_pod(&cluster, &format!("shop/{}", backend.name()), backend.address.ip(), uses_host_network).await;
        cluster.apply(service("app").endpoint(backend.address)).await;
        proxy.expect_soon(&format!("http://a.test/ -> {}", backend.name())).await;
    }
    assert_eq!(load.failures().await, [""; 0]);
}

async fn it_is_unready_until_it_may_list_pods_and_nodes_or_the_check_is_declined(cluster: Cluster) {
    let app = Backend::start("app");
    run_pod(&cluster, "bank/unseen", app.address.ip(), false).await;
    let relay = Relay::start(&cluster).await;
    let postern = postern(&cluster).source(relay.source());
    for denied in ["pods", "nodes"] {
        relay.inject(move |call| call.lists(denied).then_some(Fault::Status(403)));
        let declined = postern.clone().flags("--allow-cross-namespace-endpoints *");
        declined.serve((site(), &app)).await.expect(["http://a.test/ -> app"]).await;

        let proxy = postern.clone().start().await;
        relay.faulted(4).await;
        let complaint = proxy.process.logged(&format!("cannot list {denied}")).await;
        assert!(complaint.contains("--allow-cross-namespace-endpoints '*'"), "{complaint}");
        assert!(!proxy.is_ready().await, "ready without {denied}");
        proxy.expect(["http://a.test/ -> 503"]).await;

        let Source::Cluster(_, kubeconfig) = relay.source() else { unreachable!() };
        let report = report(&kubeconfig, "").await.to_string();
        assert!(report.contains(&format!("{denied}_not_seen")), "{report}");

        relay.heal();
        proxy.ready().await;
        is_refused(&proxy, "/listed").await;
    }
}

async fn a_load_balancer_counts_as_its_service_and_an_external_ip_blocks_nobody_else(cluster: Cluster) {
    let [balancer, outside, theirs] = ["balancer", "outside", "theirs"].map(Backend::start);
    run_pod(&cluster, "bank/exposed", theirs.address.ip(), false).await;
    let mut proxy = postern(&cluster).serve((site(), service("app").endpoint(balancer.address))).await;
    proxy.expect(["http://a.test/ -> balancer"]).await;

    let mut vault = with_cluster_ip("balanced").in_namespace("bank").remove(0);
    vault["spec"]["type"] = "LoadBalancer".into();
    vault["spec"]["externalIPs"] = json!([outside.address.ip()]);
    cluster.apply(&vault).await;
    let status =
        json!({"loadBalancer": {"ingress": [{"hostname": "lb.test"}, {"ip": balancer.address.ip()}]}});
    cluster.api.patch(&format!("{}/status", Api::path(&vault)), json!({"status": status})).await;
    proxy.expect_soon("http://a.test/ -> 503").await;
    is_refused(&proxy, "/balancer").await;
    assert_eq!(check(&cluster, "").await, ["site"]);

    // kube-proxy would pass on what is sent to the tenant's own external IP.
    let mut hop = with_cluster_ip("claimant");
    hop["spec"]["externalIPs"] = json!([outside.address.ip()]);
    proxy.apply((site(), service("app").endpoint(outside.address), hop)).await;
    proxy.expect(["http://a.test/ -> outside"]).await;
    let slices = service("claimant").endpoint(theirs.address).slices;
    cluster.apply(&slices).await;
    proxy.expect_soon("http://a.test/ -> 503").await;
    is_refused(&proxy, "/hop").await;
    cluster.delete((&vault, &slices)).await;
}

async fn one_namespace_is_kept_apart_with_the_charts_role(cluster: Cluster) {
    let [own, theirs] = [("own", "10.244.204.5:0"), ("theirs", "10.244.204.6:0")]
        .map(|(name, address)| Backend::start_at(name, address.parse().unwrap(), None));
    add_node(&cluster, "five", pod_address(), "10.244.204.0/24").await;
    run_pod(&cluster, "shop/scoped", own.address.ip(), false).await;
    let (outside, paths) =
        (Backend::start("outside"), ["own", "theirs", "outside"].map(|it| format!("Prefix /{it} -> {it}")));
    let objects = (ingress("scoped").class("scoped").host("scoped.test", paths), &own, &theirs, &outside);
    cluster.apply(&objects).await;
    let release = Release::install(&cluster, "scoped", brisk(json!({"watchNamespace": "shop"}))).await;
    let expected =
        ["own -> own", "theirs -> 503", "outside -> outside"].map(|it| format!("http://scoped.test/{it}"));
    release.replica("a").await.expect(expected).await;
    cluster.delete(&objects).await;
}

async fn a_route_and_its_mirror_are_held_to_the_same_rule(cluster: Cluster) {
    cluster.install_gateway_api().await;
    let [theirs, witness] = ["theirs", "witness"].map(Backend::start);
    run_pod(&cluster, "bank/mirrored", theirs.address.ip(), false).await;
    let mirror =
        |name| json!({"type": "RequestMirror", "requestMirror": {"backendRef": {"name": name, "port": 80}}});
    let rules = [
        rule("PathPrefix /direct -> theirs", json!({})),
        rule("-> app", json!({"filters": [mirror("theirs"), mirror("witness")]})),
    ];
    let edge = (gateway_class("postern", GATEWAY_CONTROLLER), gateway("edge", [listener("http HTTP 80")]));
    let proxy = postern(&cluster)
        .serve((edge, http_route("site", "edge", &["a.test"], rules), &theirs, &witness))
        .await;
    is_refused(&proxy, "/direct").await;
    proxy.expect(["http://a.test/ -> app"]).await;
    until("the other mirror's copy", async || witness.requests().len() == 1).await;
    assert_eq!((theirs.open_connections(), theirs.requests().len()), (0, 0));
}

async fn no_name_leads_to_another_namespace_or_a_node(cluster: Cluster) {
    let [theirs, kubelet, own, outside] = ["theirs", "kubelet", "own", "outside"].map(on_port_80);
    let [their_ip, node_ip, own_ip, outside_ip] =
        [&theirs, &kubelet, &own, &outside].map(|it| it.address.ip());
    run_pod(&cluster, "bank/db", their_ip, false).await;
    run_pod(&cluster, "shop/web", own_ip, false).await;
    add_node(&cluster, "one", node_ip, "10.244.200.0/24").await;
    let vault = cluster.api.apply(&with_cluster_ip("vault").in_namespace("bank")[0]).await;
    let pod_name = format!("{}.bank.pod.cluster.local", their_ip.to_string().replace('.', "-"));
    let _hosts = Hosts::mount(&format!(
        "{their_ip} theirs.bank theirs.bank.svc theirs.bank.svc.cluster.local {pod_name} pod.example\n\
         {node_ip} node.example\n{} vault.example\n{own_ip} own.shop.svc own.example\n{outside_ip} outside.example",
        vault["spec"]["clusterIP"].as_str().unwrap()
    ));
    let guarded = ingress("guarded")
        .host("b.test", ["Prefix / -> own"])
        .annotate("nginx/auth-url", "http://theirs.bank.svc/auth");
    let objects =
        |name: &str| (site(), service("app").external_name(name, 80), theirs.in_namespace("bank"), &own);
    let flags = "--allow-external-name";
    let mut proxy = postern(&cluster).flags(flags).serve(()).await;

    let literal = their_ip.to_string();
    let by_name = ["theirs.bank", "theirs.bank.svc", "theirs.bank.svc.cluster.local", &pod_name, &literal];
    for name in by_name.into_iter().chain(["pod.example", "node.example", "vault.example"]) {
        proxy.apply(objects(name)).await;
        is_refused(&proxy, &format!("/{name}")).await;
        proxy.process.logged(&format!("is an ExternalName for `{name}`")).await;
        if by_name.contains(&name) {
            assert_eq!(check(&cluster, flags).await, ["site"], "{name}");
        }
    }
    assert_eq!([&theirs, &kubelet].map(|backend| backend.requests().len()), [0; 2]);
    for (name, outcome) in [("own.shop.svc", "own"), ("own.example", "own"), ("outside.example", "outside")] {
        proxy.apply(objects(name)).await;
        proxy.expect([format!("http://a.test/ -> {outcome}")]).await;
    }
    proxy.metric(r#"postern_diagnostics{code="forbidden_destination"}"#, |count| count == 0.0).await;

    proxy.apply((guarded, theirs.in_namespace("bank"), &own)).await;
    proxy.expect(["http://b.test/ -> own"]).await;
    assert_eq!(theirs.requests()[0].target, "/auth");
}

async fn the_nginx_dialect_keeps_a_shared_service_until_it_is_protected(cluster: Cluster) {
    let shared = on_port_80("shared");
    run_pod(&cluster, "bank/shared", shared.address.ip(), false).await;
    let _hosts =
        Hosts::mount(&format!("{} shared.bank.svc twin.bank.svc shared.example", shared.address.ip()));
    let bank = (&shared, service("twin").endpoint(shared.address)).in_namespace("bank");
    let objects = |name: &str| (site(), service("app").external_name(name, 80), &bank);
    let flags = "--dialect ingress-nginx";
    let mut proxy = postern(&cluster).flags(flags).serve(objects("shared.example")).await;
    is_refused(&proxy, "/pod").await;

    // Another controller's Ingress protects it as well as ours.
    let front =
        ingress("front").namespace("bank").class("internal").host("bank.test", ["Prefix / -> shared"]);
    for (name, key, rule) in [
        ("shared.bank.svc", "nginx/allowlist-source-range", "10.0.0.0/8"),
        (
            "twin.bank.svc",
            "nginx/configuration-snippet",
            "if ($cookie_s != y) { return 302 https://id.test/; }",
        ),
        ("shared.bank.svc", "nginx/modsecurity-snippet", "SecRuleEngine On"),
    ] {
        proxy.apply((objects(name), &front)).await;
        proxy.expect_soon("http://a.test/ -> shared").await;
        proxy.apply((objects(name), front.clone().annotate(key, rule))).await;
        is_refused(&proxy, &format!("/{name}")).await;
        assert_eq!(check(&cluster, flags).await, ["site"]);
    }
    proxy.process.logged("behind an access rule").await;
}

async fn beside_the_nginx_dialect_no_spelling_or_chain_reaches_a_shared_service(cluster: Cluster) {
    let shared = on_port_80("shared");
    run_pod(&cluster, "bank/shared", shared.address.ip(), false).await;
    let _hosts = Hosts::mount(&format!("{} shared.bank.svc shared.bank hop.shop.svc", shared.address.ip()));
    let others = (shared.in_namespace("bank"), service("hop").external_name("shared.bank.svc", 80));
    let flags = "--allow-external-name --controller-class postern.dev/ingress-controller \
                 --controller-class k8s.io/ingress-nginx";
    let mut proxy = postern(&cluster).flags(flags).serve(()).await;
    for name in ["shared.bank.svc", "shared.bank", "hop.shop.svc"] {
        proxy.apply((site(), service("app").external_name(name, 80), &others)).await;
        is_refused(&proxy, &format!("/{name}")).await;
    }
    assert!(shared.requests().is_empty());
}

async fn external_names_can_be_disabled(cluster: Cluster) {
    let outside = on_port_80("outside");
    let objects = (site(), service("app").external_name(&outside.address.ip().to_string(), 80));
    for (value, outcome) in [("", "503"), ("=true", "503"), ("=false", "outside")] {
        let flags = format!("--dialect ingress-nginx --disable-svc-external-name{value}");
        postern(&cluster)
            .flags(&flags)
            .serve(&objects)
            .await
            .expect([format!("http://a.test/ -> {outcome}")])
            .await;
    }
}

async fn is_refused(proxy: &Proxy, target: &str) {
    proxy.expect([format!("http://a.test{target} -> 503")]).await;
    assert_eq!(proxy.access(target).await["reason"], "forbidden_destination", "{target}");
}

/// The objects for which `check` finds a forbidden destination.
async fn check(cluster: &Cluster, flags: &str) -> Vec<String> {
    let report = report(&cluster.kubeconfig("postern", cluster.api.address), flags).await;
    let found = items(&report["diagnostics"]).filter(|it| it["code"] == "forbidden_destination");
    found.map(|it| text(&it["object"]).replace("Ingress shop/", "")).collect()
}

async fn report(kubeconfig: &Path, flags: &str) -> Value {
    let mut command = Command::new(env!("CARGO_BIN_EXE_postern"));
    command.args(["check", "-o", "json", "--kubeconfig"]).arg(kubeconfig);
    let mut process = Process::spawn(command.args(flags.split_whitespace()));
    process.exit().await;
    process.stdout().parse().unwrap()
}

fn on_port_80(name: &str) -> Backend {
    Backend::start_at(name, (pod_address(), 80).into(), None)
}

fn with_cluster_ip(name: &str) -> Value {
    object("v1", "Service", name, json!({"spec": {"ports": [{"name": "http", "port": 80}]}}))
}

/// `name` is `NAMESPACE/NAME`. Gives the Pod's path.
async fn run_pod(cluster: &Cluster, name: &str, address: IpAddr, uses_host_network: bool) -> String {
    let (namespace, name) = name.split_once('/').unwrap();
    let spec = json!({"hostNetwork": uses_host_network, "containers": [{"name": "app", "image": "app"}]});
    let pod = object("v1", "Pod", name, json!({"spec": spec})).in_namespace(namespace).remove(0);
    cluster.apply(&pod).await;
    let status = json!({"status": {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]}});
    cluster.api.patch(&format!("{}/status", Api::path(&pod)), status).await;
    Api::path(&pod)
}

async fn add_node(cluster: &Cluster, name: &str, address: IpAddr, pod_range: &str) {
    let addresses =
        json!([{"type": "Hostname", "address": name}, {"type": "InternalIP", "address": address}]);
    let node = json!({"metadata": {"name": name}, "spec": {"podCIDR": pod_range}, "status": {"addresses": addresses}});
    cluster.api.post("/api/v1/nodes", node).await;
}
