//! `diff` between two sets of Gateway API's resources.

use testkit::gateway::{gateway, http_route, listener, route, rule, rules};
use testkit::{Authority, Objects, Value, json};

use super::{asking, edge, header, mirrors, sets_header, validating};
use crate::command::{Ran, run_in};
use crate::diff::folder;

fn probe(old: impl Objects, new: impl Objects, flags: &str) -> Ran {
    run_in(folder(old, new, "").path(), &format!("diff --old old.yaml --new new.yaml {flags}"))
}

/// Each as `KIND: CAUSE`, once.
fn causes(old: impl Objects, new: impl Objects, flags: &str) -> Vec<String> {
    let ran = probe(old, new, &format!("-o json {flags}"));
    let report = ran.json();
    let changes =
        report["differences"].as_array().unwrap().iter().flat_map(|it| it["changes"].as_array().unwrap());
    let all =
        changes.map(|it| format!("{}: {}", it["kind"].as_str().unwrap(), it["cause"].as_str().unwrap()));
    let all = Vec::from_iter(std::collections::BTreeSet::from_iter(all));
    assert_eq!(ran.status, i32::from(!all.is_empty()), "{ran:?}");
    all
}

fn site(special: Value) -> [Value; 2] {
    [
        edge(["http HTTP 80"]),
        http_route("app", "edge", &["a.test"], [special, rule("PathPrefix / -> web", json!({}))]),
    ]
}

#[test]
fn probes_have_the_methods_headers_and_parameters_that_rules_ask_for() {
    let api = |more| site(rule("PathPrefix /api -> api", more));
    let query =
        |value| asking(json!({"queryParams": [{"name": "q", "type": "RegularExpression", "value": value}]}));
    let method = |name| asking(json!({"method": name}));
    for (old, new, cause) in [
        (json!({}), method("GET"), "`/api` now asks for GET"),
        (method("PUT"), method("DELETE"), "`/api` with PUT now asks for DELETE"),
        (header("x-v", "1"), header("x-v", "2"), "`/api` with the header x-v now asks for another value"),
        (query("a|b c"), query("a"), "`/api` with the parameter q now asks for another value"),
    ] {
        assert_eq!(causes(api(old.clone()), api(new), ""), [format!("backend: shop/app's {cause}")]);
        assert_eq!(causes(api(old.clone()), api(old), ""), [""; 0]);
    }
    let (guarded, bare) = (
        site(rule("PathPrefix / -> next", header("x-token", "hunter2"))),
        site(rule("Exact /b -> web", json!({}))),
    );
    assert_eq!(causes(&guarded, &bare, ""), ["backend: shop/app's `/` with the header x-token is gone"]);
    let (text, json) = (probe(&guarded, &bare, "").stdout, probe(&guarded, &bare, "-o json"));
    assert!(text.contains("GET http://a.test/ -H 'x-token: (hidden)'"), "{text}");
    let first = &json.json()["differences"][0];
    assert_eq!(
        json!([first["request"], first["headers"]]),
        json!(["GET http://a.test/", {"x-token": "(hidden)"}])
    );
    assert!(!text.contains("hunter2") && !json.stdout.contains("hunter2"));
}

#[test]
fn each_change_to_a_rule_has_its_cause() {
    let api = |more| site(rule("PathPrefix /api -> api", more));
    let split = |second: Value| {
        site(rule("PathPrefix /api ->", json!({"backendRefs": [{"name": "api", "port": 80}, second]})))
    };
    let next = || json!({"name": "next", "port": 80});
    let filtered = |filter: Value| api(json!({"filters": [filter]}));
    let redirect = |to| filtered(json!({"type": "RequestRedirect", "requestRedirect": {"hostname": to}}));
    for (old, new, cause) in [
        (
            split(next()),
            split(json!({"name": "next", "port": 80, "weight": 3})),
            "now goes to shop/api:80 (25%) and shop/next:80 (75%)",
        ),
        (
            split(next()),
            split(json!({"name": "next", "port": 80, "filters": [{"type": "ExtensionRef"}]})),
            "and a 500 for shop/next:80 (50%)",
        ),
        (
            split(next()),
            split(json!({"name": "next", "port": 80, "filters": [sets_header("x-a", "b")]})),
            "headers: for shop/next:80, the request header x-a is now set in shop/app",
        ),
        (
            filtered(mirrors("copy", 10)),
            filtered(mirrors("copy", 20)),
            "delivery: the mirror is different in shop/app",
        ),
        (
            filtered(mirrors("copy", 10)),
            filtered(mirrors("other", 10)),
            "delivery: the mirror is different in shop/app",
        ),
        (
            api(json!({})),
            api(json!({"timeouts": {"request": "5s"}})),
            "the timeouts were the defaults, and are now request 5s in shop/app",
        ),
        (
            api(json!({"retry": {"attempts": 1}})),
            api(json!({})),
            "delivery: the rule for retries is gone in shop/app",
        ),
        (
            redirect("b.test"),
            redirect("c.test"),
            "was a 302 to the host b.test, and is now a 302 to the host c.test",
        ),
    ] {
        let found = causes(old, new, "");
        assert!(found.len() == 1 && found[0].ends_with(cause), "{cause:?} in {found:#?}");
    }
    let opened = causes(filtered(json!({"type": "ExtensionRef"})), api(json!({})), "");
    assert!(
        opened[0].starts_with("lost_protection: what a filter that could not be honoured"),
        "{opened:#?}"
    );
}

#[test]
fn each_change_to_a_listener_has_its_cause() {
    let app = || http_route("app", "edge", &["a.test"], rules(["-> app"]));
    assert_eq!(
        causes((edge(["http HTTP 80", "alt HTTP 8081"]), app()), (edge(["http HTTP 80"]), app()), ""),
        ["status: on the new side, no listener has the port 8081"]
    );
    let secure = || edge(["https HTTPS 443"]);
    assert_eq!(
        causes((validating(secure(), &Authority::new("ca")), app()), (secure(), app()), ""),
        ["lost_protection: the check of client certificates is gone in shop/app"]
    );
    let relayed =
        |to: &str| (edge(["raw TLS 443"]), route("TLSRoute", "app", "edge", &["a.test"], rules([to])));
    assert_eq!(
        causes(relayed("-> app"), relayed("-> db"), ""),
        ["backend: shop/app's TLS passthrough went to shop/app:80, and now goes to shop/db:80"]
    );
    assert_eq!(
        causes(relayed("-> app"), (secure(), app()), ""),
        ["delivery: the backend was reached by TLS passthrough, and now by HTTP/1.1 in shop/app"]
    );
}

#[test]
fn one_gateway_of_several_can_be_compared() {
    let own = |name: &str, to: &str| {
        (gateway(name, [listener("http HTTP 80")]), http_route(name, name, &["a.test"], rules([to])))
    };
    let (old, new) = ((own("a", "-> app"), own("b", "-> app")), (own("a", "-> app"), own("b", "-> next")));
    assert_eq!(causes(&old, &new, "--gateway shop/a"), [""; 0]);
    assert_eq!(
        causes(&old, &new, "--gateway shop/b"),
        ["backend: shop/b's `/` went to shop/app:80, and now goes to shop/next:80"]
    );
    assert_eq!(probe(&old, &new, "--gateway shop/typo").status, 2);
    assert!(probe(&old, &new, "--gateway-services shop/b").stdout.contains("`--gateway` chooses"));
}

#[test]
fn a_port_with_another_backend_is_a_difference() {
    let site = |to| {
        (
            edge(["tcp TCP 53", "udp UDP 53"]),
            route("TCPRoute", "a", "edge", &[], rules(["-> db"])),
            route("UDPRoute", "a", "edge", &[], rules([to])),
        )
    };
    assert_eq!(probe(site("-> old"), site("-> old"), "").status, 0);
    let ran = probe(site("-> old"), site("-> new"), "-o json");
    assert_eq!(
        (ran.status, &ran.json()["ports"]),
        (1, &json!(["the UDP port 53 led to shop/old:80, and now leads to shop/new:80"]))
    );
}
