//! Which rule a request gets.

use testkit::gateway::{http_route, route, rule, rules};
use testkit::{ingress, json};

use super::{edge, serve, site};

#[tokio::test]
async fn exact_comes_before_a_regex_and_that_before_a_prefix() {
    let proxy = serve(site(rules([
        "PathPrefix / -> root",
        "PathPrefix /api/v1/long/ -> long",
        "RegularExpression /api/v[0-9]+/.* -> regex",
        "RegularExpression /id/[0-9]+ -> id",
        "Exact /api/v1/me -> exact",
        "PathPrefix /shop -> shop",
        "PathPrefix /shop/cart/ -> cart",
    ])))
    .await;
    proxy
        .expect([
            "http://a.test/api/v1/me -> exact",
            "http://a.test/api/v1/long/x -> regex",
            "http://a.test/api/v1/long -> regex",
            "http://a.test/API/v1/x -> root",
            "http://a.test/id/12 -> id",
            "http://a.test/id/12/more -> root",
            "http://a.test/shop/cart -> cart",
            "http://a.test/shop/cartoon -> shop",
            "http://a.test/shopping -> root",
            "http://b.test/ -> 404",
        ])
        .await;
}

#[tokio::test]
async fn a_method_comes_before_headers_and_those_before_the_query() {
    let when = |service: &str, matched| rule(&format!("-> {service}"), json!({"matches": [matched]}));
    let version = json!({"name": "Version", "value": "two"});
    let colour = json!({"name": "colour", "type": "RegularExpression", "value": "red|blue"});
    // More than the router would try one by one.
    let others = (0..9).map(|number| rule(&format!("Exact /{number} -> other"), json!({})));
    let proxy = serve(site(others.chain([
        when("any", json!({})),
        when("query", json!({"queryParams": [{"name": "q", "value": "a b"}]})),
        when("header", json!({"headers": [version]})),
        when("headers", json!({"headers": [version, colour]})),
        when("post", json!({"method": "POST"})),
    ])))
    .await;
    for (method, query, headers, wanted) in [
        ("GET", "", &[][..], "any"),
        ("GET", "?q=a%20b", &[], "query"),
        ("GET", "?q=c&q=a+b", &[], "any"),
        ("GET", "?q=a+b", &[("version", "two")], "header"),
        ("GET", "", &[("version", "Two")], "any"),
        ("GET", "", &[("version", "two"), ("version", "one")], "any"),
        ("GET", "", &[("version", "two"), ("colour", "blue")], "headers"),
        ("GET", "", &[("version", "two"), ("colour", "blueish")], "header"),
        ("POST", "", &[("version", "two"), ("colour", "blue")], "post"),
    ] {
        let request = proxy.request(method, &format!("http://a.test/{query}"));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        assert_eq!(request.await.outcome(), wanted, "{method} {query} {headers:?}");
    }
}

#[tokio::test]
async fn regexes_that_share_a_start_keep_their_predicates() {
    let beta = json!({"matches": [{"headers": [{"name": "beta", "value": "1"}]}]});
    let plain = (0..9).map(|number| rule(&format!("RegularExpression /v[{number}]/.* -> plain"), json!({})));
    let proxy = serve(site(plain.chain([rule("RegularExpression /v[0-9]/.* -> beta", beta)]))).await;
    assert_eq!(proxy.get("http://a.test/v3/x").await.outcome(), "plain");
    assert_eq!(proxy.get("http://a.test/v3/x").header("beta", 1).await.outcome(), "beta");
}

#[tokio::test]
async fn a_request_that_its_host_does_not_match_tries_the_broader_ones() {
    let proxy = serve((
        edge(),
        http_route("exact", "edge", &["a.shop.test"], rules(["PathPrefix /a -> exact"])),
        http_route(
            "wild",
            "edge",
            &["*.shop.test"],
            rules(["PathPrefix /a/long -> wild", "PathPrefix /w -> wild"]),
        ),
        http_route("any", "edge", &[], rules(["PathPrefix /any -> any"])),
    ))
    .await;
    proxy
        .expect([
            "http://a.shop.test/a/long -> exact",
            "http://a.shop.test/w -> wild",
            "http://a.shop.test/any -> any",
            "http://a.shop.test/none -> 404",
            "http://deep.a.shop.test/w -> wild",
            "http://shop.test/w -> 404",
        ])
        .await;
}

#[tokio::test]
async fn on_the_shared_address_the_more_specific_host_wins_and_ingress_wins_a_tie() {
    let by_ingress = ingress("site")
        .host("both.test", ["Prefix /old -> ingress"])
        .host("*.wild.test", ["Prefix / -> ingress"])
        .host("", ["Prefix /hostless -> ingress"]);
    let named = ["both.test", "named.wild.test", "*.wild.test", "only.test"];
    let proxy = serve((
        (by_ingress, ingress("fallback").default_backend("fallback"), edge()),
        http_route(
            "named",
            "edge",
            &named,
            rules(["PathPrefix /old -> gateway", "PathPrefix /new -> gateway"]),
        ),
        http_route("any", "edge", &[], rules(["PathPrefix /hostless -> any", "PathPrefix /any -> any"])),
    ))
    .await;
    proxy
        .expect([
            "http://both.test/old -> ingress",
            "http://both.test/new -> fallback",
            "http://named.wild.test/new -> gateway",
            "http://other.wild.test/new -> ingress",
            "http://two.deep.wild.test/new -> gateway",
            "http://only.test/none -> 404",
            "http://unknown.test/hostless -> ingress",
            "http://unknown.test/any -> any",
            "http://unknown.test/none -> fallback",
        ])
        .await;
}

#[tokio::test]
async fn a_grpc_call_is_matched_by_service_and_then_by_method() {
    let when =
        |service: &str, method| rule(&format!("-> {service}"), json!({"matches": [{"method": method}]}));
    let rules = [
        when("method", json!({"method": "Check"})),
        when("service", json!({"service": "shop.Cart"})),
        when("both", json!({"service": "shop.Cart", "method": "Add"})),
        when("regex", json!({"type": "RegularExpression", "service": r"^v[12]\.Pay$"})),
        when("missing", json!({"service": "shop.Gone"})),
    ];
    let proxy = serve((edge(), route("GRPCRoute", "rpc", "edge", &["a.test"], rules))).await;
    proxy
        .expect([
            "http://a.test/shop.Cart/Add -> both",
            "http://a.test/shop.Cart/Check -> service",
            "http://a.test/other.Health/Check -> method",
            "http://a.test/v2.Pay/Now -> regex",
            "http://a.test/shop.Carts/Add -> 404",
            "http://a.test/shop.Gone/Add -> 503",
        ])
        .await;
    assert_eq!(proxy.backend("both").requests()[0].version, "HTTP/2.0");
}

#[tokio::test]
async fn a_rule_that_cannot_be_served_neither_opens_nor_falls_through() {
    let extension = json!({"filters": [{"type": "ExtensionRef", "extensionRef": {"group": "x", "kind": "Auth", "name": "a"}}]});
    let proxy = serve(site([
        rule("PathPrefix / -> open", json!({})),
        rule("PathPrefix /closed ->", json!({})),
        rule("PathPrefix /guarded -> secret", extension.clone()),
        rule("RegularExpression /broken/(x -> secret", extension),
        rule("RegularExpression /dropped/(x -> secret", json!({})),
    ]))
    .await;
    proxy
        .expect([
            "http://a.test/closed/x -> 500",
            "http://a.test/closed;x -> 400",
            "http://a.test/guarded -> 500",
            "http://a.test/broken/x -> 500",
            "http://a.test/dropped/x -> open",
        ])
        .await;
    assert!(proxy.backend("secret").requests().is_empty());
    assert_eq!(proxy.access("/guarded").await["reason"], "invalid_filter");
}
