//! Any printed route may be rejected, late or refused by a quota. The others must not open what it closed.

use testkit::gateway::{GATEWAY_CONTROLLER, gateway, gateway_class, listener};
use testkit::{Ingress, Objects, ingress};

use super::{Converted, convert_plainly, list, text};

fn staff(host: &str, paths: impl IntoIterator<Item = String>) -> Ingress {
    let paths = paths.into_iter().map(|path| format!("Prefix {path} -> staff"));
    ingress("staff").annotate("nginx/allowlist-source-range", "10.0.0.0/8").host(host, paths)
}

fn site() -> Ingress {
    ingress("site").host("a.test", ["Prefix / -> web"])
}

/// As if only the routes with a backend had been accepted.
fn only_open_routes(mut converted: Converted) -> Converted {
    let items = converted.json["items"].as_array_mut().unwrap();
    let all = items.len();
    items.retain(|it| {
        it["kind"] != "HTTPRoute" || list(&it["spec"]["rules"]).any(|rule| rule["backendRefs"].is_array())
    });
    assert!(items.len() < all);
    converted
}

#[tokio::test]
async fn an_open_route_closes_the_protected_paths_under_it() {
    let long = (0..40).map(|number| format!("Prefix /p{number} -> web"));
    let site = site().host("a.test", long).host("a.test", ["Prefix /admin/logo -> web"]);
    let source = (site, staff("a.test", ["/admin", "/p7/staff", "/p39/staff"].map(String::from)));
    let served = only_open_routes(convert_plainly(source, "", "")).serve().await;
    let closed = ["/admin -> 500", "/admin/x -> 500", "/p7/staff -> 500", "/p39/staff/x -> 500"];
    served.expect(&closed).await;
    served.expect(&["/ -> web", "/p7 -> web", "/admin/logo -> web"]).await;
    assert!(matches!(served.proxy.get("http://a.test/admin;x").await.status, 400 | 500));
}

#[tokio::test]
async fn a_broader_host_closes_the_protected_hosts_that_it_covers() {
    let wild = ingress("wild").host("*.b.test", ["Prefix / -> wild", "Exact /admin -> wild"]);
    let protected = staff("x.b.test", ["/admin".to_owned()]).host("c.test", ["Prefix / -> staff"]);
    let source = (wild, protected, ingress("rest").host("", ["Prefix / -> rest"]));
    let served = only_open_routes(convert_plainly(source, "", "")).serve().await;
    let closed =
        ["http://x.b.test/admin -> 500", "http://X.b.test:80/admin/x -> 500", "http://c.test/ -> 500"];
    served.expect(&closed).await;
    served.expect(&["http://y.b.test/admin -> wild", "http://d.test/ -> rest"]).await;
}

#[tokio::test]
async fn a_path_over_more_protections_than_a_route_holds_is_not_served() {
    let site = site().host("a.test", ["Prefix /shop -> web"]);
    let converted =
        convert_plainly((site, staff("a.test", (0..70).map(|number| format!("/s{number}")))), "", "");
    assert!(converted.findings().contains(&"unserved site".to_owned()));
    only_open_routes(converted).serve().await.expect(&["/s69 -> 500", "/ -> 500", "/shop -> web"]).await;
}

#[test]
fn a_protected_host_is_withheld_unless_the_gateway_is_known_to_be_posterns() {
    let mut theirs = gateway("theirs", [listener("http HTTP 80")]);
    theirs["spec"]["gatewayClassName"] = "envoy".into();
    let classes = [gateway_class("envoy", "example.com/envoy"), gateway_class("edge", GATEWAY_CONTROLLER)];
    let gateways = [theirs, gateway("ours", [listener("http HTTP 80")])];
    let source = (site(), staff("a.test", ["/admin".to_owned()]), classes, gateways).objects();
    for (flags, kind) in [
        ("", "closed"),
        ("--gateway-class edge", "closed"),
        ("--gateway shop/ours", "closed"),
        ("--gateway-class envoy", "withheld"),
        ("--gateway-class unknown", "withheld"),
        ("--gateway shop/theirs", "withheld"),
        ("--gateway shop/unknown", "withheld"),
        ("--gateway-class envoy --withhold-protected=false", "closed"),
    ] {
        let converted = convert_plainly(&source, flags, "");
        assert_eq!(text(&converted.json["findings"][0]["kind"]), kind, "{flags}");
        assert_eq!(converted.json["items"].to_string().contains("backendRefs"), kind == "closed", "{flags}");
    }
}

#[test]
fn a_broader_host_with_a_protected_backend_is_withheld_too() {
    for (backend, is_served) in [("staff", false), ("rest", true)] {
        let rest = ingress("rest").host("", [format!("Prefix / -> {backend}")]);
        let converted =
            convert_plainly((rest, staff("a.test", ["/admin".to_owned()])), "--gateway-class envoy", "");
        assert_eq!(converted.json["items"].to_string().contains("backendRefs"), is_served, "{backend}");
    }
}
