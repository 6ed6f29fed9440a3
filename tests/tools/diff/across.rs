//! An Ingress against the HTTPRoute that replaces it.

use testkit::{Objects, Value, ingress, json, object};

use super::{changes, diff, folder};
use crate::command::run_in;

const OLD_NGINX: &str = "--old-dialect ingress-nginx";

fn route(rules: Value) -> Vec<Value> {
    let version = "gateway.networking.k8s.io/v1";
    let listeners = json!([{"name": "http", "protocol": "HTTP", "port": 80}]);
    let gateway = json!({"spec": {"gatewayClassName": "postern", "listeners": listeners}});
    let route = json!({"spec": {"parentRefs": [{"name": "edge"}], "hostnames": ["a.test"], "rules": rules}});
    (object(version, "Gateway", "edge", gateway), object(version, "HTTPRoute", "site", route)).objects()
}

fn rule(kind: &str, path: &str, service: &str, filters: Value) -> Value {
    let matches = json!([{"path": {"type": kind, "value": path}}]);
    json!({"matches": matches, "filters": filters, "backendRefs": [{"name": service, "port": 80}]})
}

#[test]
fn a_translation_line_by_line_gets_a_cause_for_each_request_that_it_breaks() {
    let site =
        ingress("site").host("a.test", ["Prefix / -> web", "Exact /hook -> hook", "Prefix /join -> join"]);
    let app = ingress("app").annotate("nginx/rewrite-target", "/$2");
    let app = app.host("a.test", ["ImplementationSpecific /app(/|$)(.*) -> app", "Prefix /ping -> app"]);
    let capture = json!([{"type": "URLRewrite", "urlRewrite": {"path": {"type": "ReplaceFullPath", "replaceFullPath": "/$2"}}}]);
    let new = route(json!([
        rule("PathPrefix", "/", "web", json!([])),
        rule("Exact", "/hook", "hook", json!([])),
        rule("PathPrefix", "/join", "join", json!([])),
        rule("PathPrefix", "/app", "app", capture),
        rule("PathPrefix", "/ping", "app", json!([])),
    ]));
    assert_eq!(
        changes(&diff((site, app), new, "/\n/hook\n/Hook\n/join-us\n/app/x\n/ping\n/apps", OLD_NGINX)),
        [
            "/Hook, backend: shop/app's rewrite-target made the whole host ignore case",
            "/app/x, target: shop/app's `/app(/|$)(.*)` had a rewrite to `/$2`, and now has its path replaced by the \
             text `/$2`, since ReplaceFullPath has no captures",
            "/join-us, backend: shop/app's rewrite-target made each path of the host a regex, so shop/site's `/join` \
             matched as a string prefix, not by path element",
            "/ping, target: shop/app's `/ping` had a rewrite to `/$2`, in which `$2` is empty for want of a group, and \
             now has no rewrite",
        ]
    );
}

#[test]
fn what_a_route_leaves_out_is_named_in_its_own_terms() {
    let site = |name: &str| ingress(name).host("a.test", [format!("Prefix / -> {name}")]);
    let canary = site("next").annotate("nginx/canary", true).annotate("nginx/canary-by-header", "x-try");
    for (old, expected) in [
        (
            site("web").tls("tls", ["a.test"]).objects(),
            "/, redirect: ingress-nginx redirected to HTTPS because the host has TLS; to keep that, add a \
             RequestRedirect filter",
        ),
        (
            (site("web"), canary).objects(),
            "/, delivery: the choice of a backend by a header or cookie is gone in shop/site, which replaces shop/web",
        ),
        (
            site("web").annotate("nginx/mirror-target", "http://copy.shop.svc$request_uri").objects(),
            "/, delivery: the mirror is gone in shop/site, which replaces shop/web",
        ),
        (
            site("web").annotate("nginx/allowlist-source-range", "10.0.0.0/8").objects(),
            "/, lost_protection: the address list is gone in shop/site, which replaces shop/web",
        ),
    ] {
        let new = route(json!([rule("PathPrefix", "/", "web", json!([]))]));
        assert_eq!(changes(&diff(old, new, "/", OLD_NGINX)), [expected]);
    }
}

#[test]
fn a_snippet_that_refuses_some_paths_is_lost_only_on_those() {
    let old = ingress("site").host("a.test", ["Prefix / -> web"]);
    let old = old.annotate("nginx/server-snippet", "if ($uri ~ ^/secret) { return 403; }");
    let folder = folder(old, route(json!([rule("PathPrefix", "/", "web", json!([]))])), "");
    let found =
        changes(&run_in(folder.path(), "diff --old old.yaml --new new.yaml --allow-snippets -o json"));
    assert!(found.iter().all(|change| change.starts_with("/secret")), "{found:#?}");
    assert!(found[0].starts_with("/secret, lost_protection: what a snippet refused is open"), "{found:#?}");
}
