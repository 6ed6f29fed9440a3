//! Gateway API's routes beside ingress-nginx's ConfigMap and annotations. Neither is a way round an access rule.

use testkit::gateway::{gateway, http_route, listener, rules};
use testkit::{Backend, Objects, Value, secret};

use crate::{configured, postern, run, settings, site};

const CHALLENGE: &str = "Exact /.well-known/acme-challenge/token -> solver";

fn edge() -> Value {
    gateway("edge", [listener("http HTTP 80")])
}

fn route() -> Value {
    http_route("site", "edge", &["r.test"], rules(["-> app", CHALLENGE]))
}

#[tokio::test]
async fn the_config_maps_access_rules_guard_routes_at_the_ingress_address() {
    let auth = Backend::start("auth");
    auth.behave(|it| it.status = Some(401));
    let url = format!("http://{}/verify", auth.address);
    let mut proxy = configured().serve(settings([])).await;
    for (rule, outcome, challenge) in [
        (("whitelist-source-range", "192.0.2.0/24"), "403", "403"),
        (("whitelist-source-range", "127.0.0.0/8"), "app", "solver"),
        (("denylist-source-range", "127.0.0.1"), "403", "403"),
        (("block-cidrs", "127.0.0.1"), "403", "403"),
        (("block-user-agents", "~^bot"), "403", "403"),
        (("server-snippet", "location /secret { deny all; }"), "403", "solver"),
        (("server-snippet", "rewrite ^/secret /denied redirect;"), "302", "solver"),
        (("location-snippet", "deny all;"), "403", "403"),
        (("global-auth-url", &url), "401", "solver"),
        (("global-auth-url", "http://$host/oauth2/auth"), "503", "solver"),
        (("proxy-body-size", "1"), "app", "solver"),
    ] {
        proxy.apply((edge(), route(), settings([rule]))).await;
        for (path, wanted) in [("/secret", outcome), ("/.well-known/acme-challenge/token", challenge)] {
            let request = proxy.get(&format!("http://r.test{path}")).header("user-agent", "bot");
            assert_eq!(request.await.outcome(), wanted, "{rule:?} {path}");
        }
        let report = run(
            (edge(), route(), settings([rule])),
            "check --dialect ingress-nginx --configmap edge/settings",
        );
        let is_named = String::from_utf8_lossy(&report.stdout).contains("also apply to HTTPRoute shop/site");
        assert_eq!(is_named, rule.0 != "proxy-body-size", "{rule:?}");
    }
}

#[tokio::test]
async fn a_blocked_client_cannot_sign_in() {
    let site = site("a", &[("satisfy", "any"), ("auth-type", "basic"), ("auth-secret", "users")]);
    let objects = (site, secret("users", [("auth", "ann:{PLAIN}pass")]));
    let mut proxy = configured().serve(settings([])).await;
    for (key, outcome) in [("denylist-source-range", "app"), ("block-cidrs", "403")] {
        proxy.apply((&objects, settings([(key, "127.0.0.1")]))).await;
        let request = proxy.get("http://a.test/").header("authorization", "Basic YW5uOnBhc3M=");
        assert_eq!(request.await.outcome(), outcome, "{key}");
    }
}

#[tokio::test]
async fn an_access_annotation_closes_the_route_or_gateway_that_it_was_copied_to() {
    let annotated = |mut object: Value, name: &str, value: &str| {
        object["metadata"]["annotations"][format!("nginx.ingress.kubernetes.io/{name}")] = value.into();
        object
    };
    let broader = http_route("broader", "edge", &[], rules(["-> broader"]));
    let mut proxy = postern().serve(()).await;
    for (name, value, outcome) in [
        ("auth-url", "http://auth.test/", "503"),
        ("auth-type", "basic", "503"),
        ("whitelist-source-range", "127.0.0.1", "503"),
        ("denylist-source-range", "bad", "503"),
        ("auth-tls-secret", "shop/ca", "503"),
        ("configuration-snippet", "deny all;", "503"),
        ("enable-modsecurity", "true", "503"),
        ("limit-rps", "10", "503"),
        ("limit-rpm", "600", "503"),
        ("limit-connections", "5", "503"),
        ("limit-rps", "0", "app"),
        ("enable-modsecurity", "false", "app"),
        ("proxy-body-size", "1m", "app"),
    ] {
        for objects in [[edge(), annotated(route(), name, value)], [annotated(edge(), name, value), route()]]
        {
            proxy.apply((objects.objects(), &broader)).await;
            assert_eq!(proxy.get("http://r.test/").await.outcome(), outcome, "{name}: {value}");
        }
    }
    assert!(
        proxy
            .process
            .logged("HTTPRoute shop/site: metadata.annotations")
            .await
            .contains("keep the host on an Ingress")
    );
    proxy.process.logged("annotations have no effect on Gateway API's resources").await;
}
