//! `check` for Gateway API's resources.

use testkit::gateway::{gateway, gateway_class, http_route, listener, rule, rules};
use testkit::{Authority, Certificate, Objects, Value, ingress, json, service};

use super::{each, edge, header, rewrites, validating};
use crate::check::codes;
use crate::command::run_on;

const NONE: [&str; 0] = [];

fn report(objects: impl Objects) -> Value {
    run_on(objects, "check -o json").json()
}

fn found(objects: impl Objects) -> Vec<String> {
    codes(&report(objects))
}

fn site(written: impl IntoIterator<Item = Value>) -> [Value; 2] {
    [edge(["http HTTP 80"]), http_route("app", "edge", &["a.test"], written)]
}

#[test]
fn a_rewrite_that_cannot_do_what_it_seems_to_is_found() {
    for (matcher, how, path, codes) in [
        ("PathPrefix /a", "ReplaceFullPath", "/$1", &["literal_variable app"][..]),
        ("PathPrefix /a", "ReplacePrefixMatch", "/v2/$2", &["literal_variable app"]),
        ("PathPrefix /a", "ReplaceFullPath", "/new$request_uri", &["literal_variable app"]),
        ("PathPrefix /a", "ReplaceFullPath", "/odata/$metadata", &[]),
        ("Exact /a", "ReplacePrefixMatch", "/b", &["invalid_rule app"]),
    ] {
        let written = rule(&format!("{matcher} -> app"), json!({"filters": [rewrites(how, path)]}));
        assert_eq!(found(site([written])), codes, "{matcher} {how} {path}");
    }
}

#[test]
fn a_regex_for_nginx_is_told_from_one_for_a_whole_path() {
    let check = |source: &str| found(site(rules([&format!("RegularExpression {source} -> app")])));
    for source in [
        "/api(/|$)(.*)",
        "/api/v[0-9]+",
        r"/v\d",
        "^/api/[a-z]+",
        "/api",
        "/(a|b)/",
        "/api(/|$)",
        "/api/*",
        r"\.php$",
    ] {
        assert_eq!(check(source), ["nginx_regex app"], "{source}");
    }
    for source in [
        "/users/[0-9]+",
        "/api/v[0-9]+$",
        "^/api/.*",
        "/api/(.*)",
        "/api/v[0-9]+(/.*)?",
        r".*\.php",
        "(?i)/api",
        "/v[a-z]+",
        "/a/?",
    ] {
        assert_eq!(check(source), NONE, "{source}");
    }
    assert_eq!(
        found(site(rules(["RegularExpression /v[0-9] -> app", "RegularExpression /v[0-9]/.* -> app"]))),
        NONE
    );
}

#[test]
fn a_parent_that_is_missing_or_not_ours_is_told_of() {
    let app = |parent| http_route("app", parent, &[], rules(["-> app"]));
    assert_eq!(found((edge(["http HTTP 80"]), app("typo"))), ["missing_parent app"]);
    let elsewhere = report((edge(["http HTTP 80"]).in_namespace("infra"), app("edge")));
    assert_eq!(each(&elsewhere["diagnostics"], "fix"), ["write `namespace: infra`, if that one was meant"]);
    let classless = (edge(["http HTTP 80"]), app("edge"), gateway_class("other", "example.com/other"));
    assert_eq!(found(classless), ["unclaimed_gateway edge", "nothing_to_check"]);
    let theirs = report((edge(["http HTTP 80"]), app("edge"), gateway_class("postern", "example.com/other")));
    assert_eq!(codes(&theirs), ["nothing_to_check"]);
    assert_eq!(
        each(&theirs["notes"], "text"),
        ["1 Gateway of another class was not checked: shop/edge with 1 route"]
    );
}

#[test]
fn what_the_files_lack_is_a_note_and_the_rules_are_still_checked() {
    let alone = report(&site(rules(["RegularExpression /( -> app", "RegularExpression /a/ -> app"]))[1]);
    assert_eq!(codes(&alone), ["invalid_rule app", "nginx_regex app"]);
    assert_eq!(each(&alone["notes"], "code"), ["services_not_seen", "gateways_not_seen"]);

    let mut selective = validating(edge(["https HTTPS 443"]), &Authority::new("ca")).remove(0);
    selective["spec"]["listeners"][0]["allowedRoutes"] =
        json!({"namespaces": {"from": "Selector", "selector": {"matchLabels": {"team": "a"}}}});
    let site = (
        selective,
        http_route("app", "edge", &[], rules(["-> app"])),
        ingress("old").host("b.test", ["Prefix / -> app"]),
    );
    let notes = ["services_not_seen", "secrets_not_seen", "config_maps_not_seen", "namespaces_not_seen"];
    assert_eq!(each(&report(&site)["notes"], "code"), notes);
    let ran = run_on(&site, "check --strict");
    assert!(
        ran.status == 0
            && ran.stdout.ends_with("Checked 1 Ingress, 1 Gateway and 1 route: no errors or warnings.\n"),
        "{ran:?}"
    );
}

#[test]
fn a_match_that_another_always_takes_is_found() {
    let both = |senior: Value, junior: Value| {
        let routes =
            [("a", senior), ("b", junior)].map(|(name, it)| http_route(name, "edge", &["a.test"], [it]));
        found((edge(["http HTTP 80", "alt HTTP 81"]), routes))
    };
    let plain = |line| rule(line, json!({}));
    let asks = |line, value| rule(line, header("x-v", value));
    assert_eq!(both(plain("PathPrefix /a/ -> a"), plain("PathPrefix /a -> b")), ["shadowed_path b"]);
    assert_eq!(both(asks("Exact /a -> a", "1"), asks("Exact /a -> b", "1")), ["shadowed_path b"]);
    assert_eq!(
        both(plain("PathPrefix /a/b -> a"), plain("RegularExpression /a/.* -> b")),
        ["shadowed_path a"]
    );
    assert_eq!(both(asks("Exact /a -> a", "1"), asks("Exact /a -> b", "2")), NONE);
    assert_eq!(both(plain("PathPrefix /a -> a"), plain("RegularExpression /a/.* -> b")), NONE);
}

#[test]
fn a_host_that_an_ingress_also_has_is_found_on_a_shared_socket_only() {
    let old = |host| ingress("old").host(host, ["Prefix /old -> app"]);
    let both = (site(rules(["-> app"])), old("a.test"));
    assert_eq!(found(&both), ["contested_host app"]);
    assert_eq!(codes(&run_on(&both, "check -o json --gateway-services shop/b").json()), NONE);
    assert_eq!(found((site(rules(["-> app"])), old("*.test"))), NONE);
    let guarded = old("*.test").namespace("office").annotate("nginx/allowlist-source-range", "10.0.0.0/8");
    assert_eq!(found((site(rules(["-> app"])), guarded)), ["shadowed_protection app"]);

    let twins = ["a", "b"].map(|name| gateway(name, [listener("http HTTP 80")]));
    assert!(each(&report(&twins)["diagnostics"], "fix")[0].ends_with("with `--gateway-services`"));
}

#[test]
fn endpoints_and_certificates_are_checked() {
    let site =
        (edge(["https HTTPS 443"]), http_route("app", "edge", &["a.test", "b.test"], rules(["-> app"])));
    let other = service("other").endpoint("10.0.0.1:80".parse().unwrap());
    let all = report((site, service("app"), other, Certificate::expiring("a.test", 2020).secret("https")));
    assert_eq!(codes(&all), ["certificate_expired https", "certificate_names app", "no_endpoints app"]);
    assert_eq!(all["diagnostics"][0]["line"], 2);
}
