//! What counts as a difference between two tables, and what is said to cause it.

use std::collections::BTreeSet;

use testkit::{Ingress, ingress, json, secret, service};

use super::{LEAVING_NGINX, SHOP, assert_noted, changes, diff, folder};
use crate::command::run_in;
use crate::manual::shows;

const NONE: [&str; 0] = [];

fn site(paths: &[&str]) -> Ingress {
    ingress("site").host("a.test", paths)
}

fn app() -> Ingress {
    site(&["Prefix / -> app"])
}

fn allowing(networks: &str) -> Ingress {
    app().annotate("nginx/whitelist-source-range", networks)
}

#[test]
fn the_guide_shows_real_output() {
    let line = format!(
        "diff --old shop.yaml --new shop.yaml {LEAVING_NGINX} --requests access.log --host shop.test"
    );
    let ran = run_in(SHOP, &line);
    assert_eq!((ran.status, &*ran.stderr), (1, ""));
    shows("docs/diff.md", &line, &ran.stdout);
}

#[test]
fn regex_mode_is_blamed_on_the_ingress_that_caused_it_and_probes_find_the_same() {
    let sides = format!("diff --old shop.yaml --new shop.yaml {LEAVING_NGINX} -o json");
    let ran = run_in(SHOP, &format!("{sides} --requests access.log --host shop.test"));
    let regex = "shop/search's rewrite-target made each path of the host a regex, so";
    let prefix = format!("{regex} shop/staff's `/staff` matched as a string prefix, not by path element");
    let logged = changes(&ran);
    assert_eq!(
        logged,
        [
            format!("GET http://shop.test/staff-rota, lost_protection: the address list is gone: {prefix}"),
            format!("GET http://shop.test/staff-rota, backend: {prefix}"),
            "POST http://shop.test/hooks/Stripe, backend: shop/search's rewrite-target made the whole host ignore case"
                .to_owned(),
            format!(
                "POST http://shop.test/hooks/stripe/, backend: {regex} shop/store's `/hooks/stripe` matched longer \
                 paths too, though it is Exact"
            ),
        ]
    );
    let (report, hook) = (ran.json(), &ran.json()["differences"][1]);
    assert_eq!([&report["requests"], &report["distinct"], &hook["count"]], [8, 6, 2]);
    assert_eq!(["old", "new"].map(|side| &hook[side]["backends"][0]["service"]), ["billing", "store"]);

    let causes =
        |all: &[String]| BTreeSet::from_iter(all.iter().map(|it| it.split_once(", ").unwrap().1.to_owned()));
    let probed = causes(&changes(&run_in(SHOP, &sides)));
    assert!(probed.is_superset(&causes(&logged)), "{probed:#?}");
}

#[test]
fn a_dialect_s_transport_defaults_are_notes_and_no_difference() {
    let both = site(&["Prefix / -> app", "Prefix /api -> api"]);
    let ran = diff(both.clone(), both, "/\n/api\nPOST /api/x", LEAVING_NGINX);
    assert_eq!(changes(&ran), NONE);
    for topic in ["Body limit: 1 MiB -> none", "Buffering", "Timeout", "Forwarded", "Server", "Spelling"] {
        assert_noted(&ran, topic);
    }
}

#[test]
fn a_dialect_s_https_redirect_and_hsts_are_differences() {
    let both = app().tls("tls", ["a.test"]);
    assert_eq!(
        changes(&diff(both.clone(), both.clone(), "/\nhttps://a.test/", LEAVING_NGINX)),
        [
            "/, redirect: ingress-nginx redirected to HTTPS because the host has TLS; to keep that, set \
             `ssl-redirect: \"true\"`",
            "GET https://a.test/, headers: ingress-nginx sent HSTS by default; to keep it, set `hsts: \"true\"` in \
             the --configmap",
        ]
    );
    let hidden =
        diff(both, site(&["Prefix / -> other"]).tls("tls", ["a.test"]), "/", "--dialect ingress-nginx");
    assert_noted(&hidden, "Redirected to HTTPS, so not compared further: 1 request; `--scheme https`");
}

#[test]
fn rules_that_come_go_or_change_are_named() {
    let old =
        site(&["Prefix / -> app", "Prefix /a -> a", "Prefix /b -> b", "Prefix /c -> c", "Prefix /same -> s"]);
    let new = site(&[
        "Prefix / -> app",
        "Exact /b -> b",
        "Prefix /c -> c:81",
        "Prefix /d -> d",
        "Prefix /same -> s",
    ]);
    assert_eq!(
        changes(&diff(old.host("b.test", ["Prefix / -> app"]), new, "/a\n/b/1\n/c\n/d\n/same\nb.test/", "")),
        [
            "/a, backend: shop/site's `/a` is gone",
            "/b/1, backend: shop/site's `/b` was matched as Prefix /b, and is now Exact /b",
            "/c, backend: shop/site's `/c` went to shop/c:80, and now goes to shop/c:81",
            "/d, backend: shop/site's `/d` is new",
            "GET http://b.test/, status: the host b.test of shop/site is gone",
        ]
    );
}

#[test]
fn rewrites_and_redirects_are_compared_by_their_result() {
    let captured =
        site(&["ImplementationSpecific /a(/|$)(.*) -> app"]).annotate("nginx/rewrite-target", "/$2");
    let replaced = |prefix| site(&["Prefix /a -> app"]).annotate("postern/replace-prefix", prefix);
    assert_eq!(changes(&diff(captured.clone(), replaced("/"), "/a\n/a/b?c", "")), NONE);
    assert_eq!(
        changes(&diff(captured.clone(), replaced("/v2"), "/a/b", "")),
        [
            "/a/b, target: shop/site's `/a(/|$)(.*)` had a rewrite to `/$2`, and now has its prefix replaced by `/v2`"
        ]
    );
    let decoded = changes(&diff(captured.clone(), captured, "/a/b%2Fc", LEAVING_NGINX));
    assert!(
        decoded[0].contains("target: in the rewrite of") && decoded[0].contains("decodes"),
        "{decoded:?}"
    );

    let moved = |to| app().annotate("nginx/permanent-redirect", to);
    assert_eq!(
        changes(&diff(moved("https://x.test/"), moved("https://y.test/"), "/", "")),
        [
            "/, redirect: for shop/site's `/`, the answer was a 301 to `https://x.test/`, and is now a 301 to `https://y.test/`"
        ]
    );
    for path in ["Prefix /docs/ -> app", "Exact /docs/ -> app"] {
        assert_eq!(
            changes(&diff(site(&[path]), site(&[path]), "/docs\n/docs/", LEAVING_NGINX)),
            [
                "/docs, redirect: ingress-nginx redirects to shop/site's `/docs/` when its final slash is missing"
            ]
        );
    }
}

#[test]
fn another_spelling_of_the_same_thing_is_no_difference() {
    let ports = service("app").ports([("web", 80)]);
    let renamed = ingress("renamed").host("a.test", ["Prefix / -> app:web"]);
    assert_eq!(changes(&diff(app(), (renamed, ports), "/", "")), NONE);
    assert_eq!(changes(&diff(allowing("10.0.0.0/8"), allowing("10.128.0.0/9,10.0.0.0/9"), "/", "")), NONE);
}

#[test]
fn a_canary_s_share_is_a_difference() {
    let canary = ingress("next").host("a.test", ["Prefix / -> next"]).annotate("nginx/canary", true);
    assert_eq!(
        changes(&diff(app(), (app(), canary.annotate("nginx/canary-weight", 10)), "/", "")),
        [
            "/, backend: shop/site's `/` went to shop/app:80, and now goes to shop/app:80 (90%) and shop/next:80 (10%)"
        ]
    );
}

#[test]
fn header_rules_are_compared_and_their_values_stay_out_of_causes() {
    let sets = |side, name, value| app().annotate(side, json!({"set": [{"name": name, "value": value}]}));
    let key = |value| sets("postern/request-headers", "x-api-key", value);
    let ran = diff(key("hunter2"), key("hunter3"), "/", "");
    assert_eq!(changes(&ran), ["/, headers: the request header x-api-key gets another value in shop/site"]);
    assert!(!ran.stdout.contains("hunter"), "{}", ran.stdout);
    assert_eq!(
        changes(&diff(sets("postern/response-headers", "x-frame-options", "DENY"), app(), "/", "")),
        ["/, headers: the response header x-frame-options is no longer set in shop/site"]
    );
}

#[test]
fn whatever_may_admit_someone_new_is_a_lost_protection() {
    let basic =
        |site: Ingress| site.annotate("nginx/auth-type", "basic").annotate("nginx/auth-secret", "users");
    let users = || secret("users", [("auth", "ann:{PLAIN}open")]);
    let only = |ran| changes(&ran).join("\n").replace(" in shop/site", "");
    assert_eq!(only(diff((basic(app()), users()), app(), "/", "")), "/, lost_protection: basic auth is gone");
    assert_eq!(only(diff(app(), (basic(app()), users()), "/", "")), "/, access: basic auth is new");
    let external = app().annotate("nginx/auth-url", "http://auth.shop.svc/check");
    assert_eq!(only(diff(external, app(), "/", "")), "/, lost_protection: external auth is gone");
    assert_eq!(
        only(diff(allowing("10.0.0.0/16"), allowing("10.0.0.0/8"), "/", "")),
        "/, lost_protection: the address list admits more clients, such as 10.1.0.0"
    );
    assert_eq!(
        only(diff(allowing("10.0.0.0/8"), allowing("10.0.0.0/16"), "/", "")),
        "/, access: the address list refuses more clients, such as 10.1.0.0"
    );
    let both = basic(allowing("10.0.0.0/8"));
    assert_eq!(
        only(diff((both.clone(), users()), (both.annotate("nginx/satisfy", "any"), users()), "/", "")),
        "/, lost_protection: any one access rule now suffices"
    );
    // Without its Secret the route is closed.
    assert!(only(diff(basic(app()), app(), "/", "")).starts_with("/, lost_protection: what was closed"));
    assert_noted(&diff(basic(app()), basic(app()), "/", ""), "Closed with a 503 on both sides");
}

#[test]
fn probes_try_wildcard_labels_and_find_nothing_between_equal_sides() {
    let wild = || ingress("site").host("*.a.test", ["Prefix / -> app"]);
    let run = |new| run_in(folder(wild(), new, "").path(), "diff --old old.yaml --new new.yaml -o json");
    assert_eq!(changes(&run(wild())), NONE);
    let deeper = changes(&run(wild().annotate("nginx/server-alias", "*.a.test")));
    assert!(
        deeper.iter().any(|change| change.starts_with("GET http://deep.probe.a.test/, status")),
        "{deeper:?}"
    );
}

#[test]
fn each_kind_of_snippet_shows_in_diff_and_in_explain() {
    let http =
        testkit::config_map("nginx", [("http-snippet", "limit_req_zone $host zone=all:1m rate=5r/s;")]);
    let flags = "--dialect ingress-nginx --allow-snippets --configmap shop/nginx";
    let cases = [
        (
            "configuration-snippet",
            "limit_req zone=all;",
            "a shared limit is gone",
            "for each `$host` in `all`",
        ),
        (
            "configuration-snippet",
            "error_page 502 /down;",
            "a snippet's error page is gone",
            "502 leads to `/down`",
        ),
        (
            "configuration-snippet",
            "limit_except GET { deny all; }",
            "a rule that refuses some requests is gone",
            "deny all",
        ),
        (
            "configuration-snippet",
            "location /x { deny all; }",
            "a rule that refuses some requests is gone",
            "in `/x`: deny all",
        ),
        (
            "configuration-snippet",
            "proxy_cookie_flags ~ secure;",
            "Location and cookies is gone",
            "Set-Cookie",
        ),
        ("configuration-snippet", "more_clear_headers X-*;", "by a wildcard is gone", "remove x-*"),
        ("configuration-snippet", "charset utf-8;", "content-type is no longer set", "set content-type"),
        (
            "server-snippet",
            "set_real_ip_from 10.0.0.0/8;",
            "name the client's address",
            "when 10.0.0.0/8 sends it",
        ),
        ("server-snippet", "ignore_invalid_headers off;", "odd header names is gone", "header names"),
        ("server-snippet", "brotli on;", "Brotli at level", "Brotli at level"),
        ("backend-protocol", "FCGI", "was reached by FastCGI", "FastCGI"),
    ];
    for (annotation, value, cause, policy) in cases {
        let old = (app().annotate(&format!("nginx/{annotation}"), value), &http);
        let ran = diff(&old, (app(), &http), "/", flags);
        assert!(ran.stdout.contains(cause), "{value}: {ran:#?}");
        let ran = crate::command::run_on(&old, &format!("explain http://a.test/ -o json {flags}"));
        assert!(ran.stdout.contains(policy), "{value}: {ran:#?}");
    }
}
