//! Listeners: their names, their ports, and whose routes they take.

use std::net::SocketAddr;

use testkit::gateway::{gateway, http_route, listener, resource, rule, rules};
use testkit::{Load, Objects, Request, in_own_network, ingress, json, until};
use tokio::net::TcpStream;

use super::serve;

#[tokio::test]
async fn a_request_sees_only_the_routes_of_the_most_specific_listener() {
    let listeners = ["any HTTP 80", "wild HTTP 80 *.shop.test", "exact HTTP 80 a.shop.test"];
    let proxy = serve((
        gateway("edge", listeners.map(listener)),
        http_route(
            "any",
            "edge/any",
            &["a.shop.test", "b.shop.test", "c.test"],
            rules(["PathPrefix / -> any"]),
        ),
        http_route("wild", "edge/wild", &["*.test"], rules(["PathPrefix /wild -> wild"])),
        http_route("exact", "edge/exact", &[], rules(["PathPrefix /exact -> exact"])),
    ))
    .await;
    proxy
        .expect([
            "http://c.test/wild -> any",
            "http://b.shop.test/wild -> wild",
            "http://b.shop.test/ -> 404",
            "http://a.shop.test/exact -> exact",
            "http://a.shop.test/wild -> 404",
        ])
        .await;
}

#[tokio::test]
async fn another_namespace_needs_the_listeners_leave_and_the_backends_grant() {
    let mut picky = listener("picky HTTP 80 *.picky.test");
    picky["allowedRoutes"] =
        json!({"namespaces": {"from": "Selector", "selector": {"matchLabels": {"team": "a"}}}});
    let namespace = |name, team| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {"team": team}}});
    let guest = |name: &str| {
        let across = rule(
            "PathPrefix /across ->",
            json!({"backendRefs": [{"name": "bank", "namespace": "bank", "port": 80}]}),
        );
        let hosts = [&*format!("{name}.picky.test"), "own.test"].map(String::from);
        http_route("site", "edge", &[&hosts[0], &hosts[1]], [rule("-> app", json!({})), across])
            .in_namespace(name)
    };
    let objects = |team_of_b| {
        let edge = gateway("edge", [listener("own HTTP 80 own.test"), picky.clone()]);
        (edge, namespace("a", "a"), namespace("b", team_of_b), guest("a"), guest("b")).objects()
    };
    let mut proxy = serve(objects("b")).await;
    let before =
        ["a.picky.test/ -> app", "b.picky.test/ -> 404", "own.test/ -> 404", "a.picky.test/across -> 500"];
    proxy.expect(before.map(|line| format!("http://{line}"))).await;

    let from = json!({"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "namespace": "a"});
    let grant =
        resource("ReferenceGrant", "a", json!({"from": [from], "to": [{"group": "", "kind": "Service"}]}));
    proxy.apply((objects("a"), grant.in_namespace("bank"))).await;
    let after = ["b.picky.test/ -> app", "a.picky.test/across -> bank", "b.picky.test/across -> 500"];
    proxy.expect(after.map(|line| format!("http://{line}"))).await;
}

#[test]
fn a_port_opens_and_closes_with_its_listener_and_disturbs_no_other() {
    in_own_network(async {
        let redirect =
            |settings| json!({"filters": [{"type": "RequestRedirect", "requestRedirect": settings}]});
        let objects = |ports: &[u16]| {
            let listeners = ports.iter().map(|port| listener(&format!("port-{port} HTTP {port}")));
            let rules = [
                rule("-> app", json!({})),
                rule("Exact /host ->", redirect(json!({"hostname": "b.test"}))),
                rule("Exact /scheme ->", redirect(json!({"scheme": "https"}))),
            ];
            let by_ingress = ingress("site").host("ingress.test", ["Prefix / -> ingress"]);
            (gateway("edge", listeners), http_route("site", "edge", &["a.test"], rules), by_ingress).objects()
        };
        let mut proxy = serve(objects(&[80, 9001])).await;
        let host = proxy.http.ip();
        let is_open = async |port| TcpStream::connect((host, port)).await.is_ok();
        let at = |port, url: &str| Request::new(SocketAddr::new(host, port), "GET", url);
        until("the port to open", async || is_open(9001).await).await;
        let loads = [proxy.get("http://a.test/"), at(9001, "http://a.test/")].map(Load::start);

        proxy.apply(objects(&[80, 9001, 9002])).await;
        until("the new port to open", async || is_open(9002).await).await;
        assert_eq!(at(9002, "http://a.test/").await.echo().header("x-forwarded-port"), Some("9002"));
        assert_eq!(at(9002, "http://a.test/host").await.header("location"), Some("http://b.test:9002/host"));
        assert_eq!(at(9002, "http://a.test/scheme").await.header("location"), Some("https://a.test/scheme"));
        assert_eq!(at(9002, "http://ingress.test/").await.status, 404);

        proxy.apply(objects(&[80, 9001])).await;
        until("the new port to close", async || !is_open(9002).await).await;
        for load in loads {
            assert_eq!(load.failures().await, [""; 0]);
        }
    });
}

#[tokio::test]
async fn a_port_that_is_in_use_is_reported_until_it_is_free() {
    let taken = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = taken.local_addr().unwrap();
    let edge = gateway("edge", [listener(&format!("own HTTP {}", address.port()))]);
    let proxy = serve((edge, http_route("site", "edge", &[], rules(["-> app"])))).await;
    let refused = r#"postern_diagnostics{code="listener_refused"}"#;
    proxy.metric(refused, |count| count == 1.0).await;
    drop(taken);
    proxy.metric(refused, |count| count == 0.0).await;
    assert_eq!(Request::new(address, "GET", "http://a.test/").await.outcome(), "app");
}

#[tokio::test]
async fn a_routes_host_is_safe_from_another_namespaces_ingress() {
    let mut route = http_route("site", "edge", &["a.test", "b.test"], rules(["-> route"]));
    route["metadata"]["creationTimestamp"] = "2000-01-01T00:00:00Z".into();
    let thief = ingress("thief").host("a.test", ["Prefix / -> thief"]).namespace("other");
    let own = ingress("own").host("b.test", ["Prefix / -> own"]);
    let proxy = crate::postern().serve((super::edge(), route, thief, own)).await;
    proxy.expect(["http://a.test/ -> route", "http://b.test/ -> own"]).await;
}

#[tokio::test]
async fn a_routes_host_is_safe_from_another_namespaces_gateway_at_the_same_address() {
    let mut route = http_route("site", "edge", &["a.test"], rules(["-> route"]));
    route["metadata"]["creationTimestamp"] = "2000-01-01T00:00:00Z".into();
    for hostname in ["a.test", "*.test"] {
        let mut thief = http_route("thief", "narrow", &[], rules(["-> thief"]));
        thief["spec"]["parentRefs"][0]["namespace"] = "zulu".into();
        let narrow = gateway("narrow", [listener(&format!("http HTTP 80 {hostname}"))]);
        let fallback = ingress("fallback").default_backend("thief");
        let others = (narrow, thief, fallback).in_namespace("zulu");
        let proxy = super::serve((super::edge(), &route, others)).await;
        // The route has no HTTPS listener, so that answer is the one that it had before the other namespace came.
        proxy.expect(["http://a.test/ -> route", "http://b.test/ -> thief", "https://a.test/ -> 404"]).await;
    }
}

#[tokio::test]
async fn a_routes_wildcard_yields_only_to_narrower_names_of_another_namespaces_gateway() {
    let mut route = http_route("site", "edge", &["*.a.test"], rules(["-> route"]));
    route["metadata"]["creationTimestamp"] = "2000-01-01T00:00:00Z".into();
    let routes = [("thief", &[][..]), ("exact", &["x.a.test"])].map(|(name, hosts)| {
        let mut route = http_route(name, "narrow", hosts, rules([&*format!("-> {name}")]));
        route["spec"]["parentRefs"][0]["namespace"] = "zulu".into();
        route
    });
    let others = (gateway("narrow", [listener("http HTTP 80 *.a.test")]), routes).in_namespace("zulu");
    let proxy = super::serve((super::edge(), &route, others)).await;
    proxy.expect(["http://p.a.test/ -> route", "http://x.a.test/ -> exact"]).await;
}
