//! Where the ingress-nginx dialect sends a request, and which Ingresses it takes.

use postern_compiler::annotations::{NGINX, POSTERN};
use postern_compiler::{Code, Dialect};
use postern_core::spec::{Encoding, HostPattern, Step};
use serde_json::{Value, json};

use crate::world::{Edit, World, backend, ingress, object, service};

fn class(name: &str, controller: &str) -> Value {
    object("networking.k8s.io/v1", "IngressClass", name).with("spec.controller", controller)
}

#[test]
fn a_path_is_literal_and_a_final_slash_redirects() {
    let paths =
        ["Prefix / root", "Any /a/* star", "Prefix /b/ b", "Exact /c/ c", "Prefix /d/ d", "Exact /d bare"];
    let world = World::nginx(&[ingress("a", "a.test", &paths)]);
    world.expect("a.test", "/a/x=root /a/*=star /b=301 /b/=b /b/x=b /bx=root /c=301 /c/=c /c/x=root /d=bare");
}

#[test]
fn regex_mode_spreads_over_the_host_and_orders_by_declared_text() {
    let bystander =
        ingress("a", "a.test", &["Prefix /foo prefix", "Exact /foo exact", "Prefix /v1.0 v", "Prefix /s/ s"]);
    let regex =
        ingress("b", "a.test", &["Any /f.. dots", "Any /x|/y either"]).annotated(NGINX, "use-regex", "true");
    let world = World::nginx(&[bystander, regex]);
    world.expect("a.test", "/foo/x=prefix /FOObar=exact /fab=dots /v1x0=v /s=404 /a/y=either /a/x=404");
}

#[test]
fn a_target_equal_to_its_path_is_no_rewrite_unless_a_prefix_implies_another_path() {
    let with = |path, target| {
        let own = ingress("a", "a.test", &[path]).annotated(NGINX, "rewrite-target", target);
        World::nginx(&[own, ingress("0", "a.test", &["Prefix /other other", "Prefix / root"])])
    };
    let rewrites =
        |world: &World, path| !world.route("a.test", path).unwrap().policies.routing.script.is_empty();
    for (path, target) in [("Prefix / app", "/"), ("Exact /foo app", "/foo"), ("Prefix /foo app", "/x?a=1")] {
        let world = with(path, target);
        assert!(!rewrites(&world, "/foo"), "{path}");
        assert_ne!(world.outcome("a.test", "/OTHER"), "other", "{path}");
    }
    let world = with("Prefix /foo app", "/foo");
    assert!(rewrites(&world, "/foo/bar") && !rewrites(&world, "/foo"));
    world.expect("a.test", "/OTHER=other");
}

#[test]
fn in_the_standard_dialect_a_rewrite_changes_only_its_own_ingress() {
    let rewriting = ingress("b", "a.test", &["Any /b/(.*) b"]).annotated(NGINX, "rewrite-target", "/$1?a=1");
    let world = World::of(&[ingress("a", "a.test", &["Prefix /a a"]), rewriting]);
    world.expect("a.test", "/A=404 /ab=404 /B/x=b");
    let route = world.route("a.test", "/b/x").unwrap();
    assert!(
        matches!(&route.policies.routing.script[..], [Step::Rewrite(step)] if step.encoding == Encoding::AsSent)
    );
}

#[test]
fn a_protected_bystander_that_is_no_valid_regex_stays_closed() {
    let protected =
        ingress("a", "a.test", &["Prefix /admin( admin"]).annotated(NGINX, "allowlist-source-range", "::1");
    let regex = ingress("b", "a.test", &["Prefix / root"]).annotated(NGINX, "use-regex", "true");
    World::nginx(&[protected, regex]).expect("a.test", "/admin(=503 /ADMIN=503 /=root");
}

#[test]
fn the_implied_root_is_the_oldest_ingresss_and_has_its_annotations() {
    let oldest = ingress("z", "a.test", &["Prefix /a a"]).annotated(NGINX, "allowlist-source-range", "::1");
    let younger = ingress("b", "a.test", &["Prefix /a loser"]).with("spec.defaultBackend", backend("unused"));
    let global = ingress("c", "", &[]).with("spec", json!({"defaultBackend": backend("global")}));
    let mut world = World::nginx(&[oldest, younger, global, ingress("d", "", &["Prefix / hostless"])]);
    world.expect("a.test", "/a=a /x=404");
    assert!(world.route("a.test", "/x").unwrap().policies.restricts_access());
    world.expect("*", "/x=global /healthz=200 /nginx_status=403");
    world.options.default_backend = "edge/errors".parse().ok();
    world.expect("a.test", "/x=errors");
}

#[test]
fn any_tls_block_on_a_host_redirects_all_of_its_ingresses() {
    let with_tls =
        ingress("a", "a.test", &["Prefix /a a"]).with("spec.tls", json!([{"hosts": ["other.test"]}]));
    let others = [ingress("b", "a.test", &["Prefix /b b"]), ingress("c", "c.test", &["Prefix / c"])];
    let world =
        World::nginx(&[&[with_tls.annotated(NGINX, "server-alias", "alias.test")], &others[..]].concat());
    let redirects = |host, path| world.route(host, path).unwrap().policies.routing.https_redirect.is_some();
    assert!(redirects("a.test", "/a") && redirects("a.test", "/b") && redirects("a.test", "/x"));
    assert!(!redirects("c.test", "/") && !redirects("alias.test", "/a"));
}

#[test]
fn a_host_under_a_wildcard_with_tls_is_redirected() {
    let tls = json!([{"hosts": ["*.a.test"], "secretName": "wild"}]);
    let wildcard = ingress("a", "*.a.test", &["Prefix / a"]).with("spec.tls", tls.clone());
    let below = ingress("b", "b.a.test", &["Prefix / b"]);
    let asking = below.clone().annotated(NGINX, "ssl-redirect", "true").with("spec.tls", tls);
    for world in [World::nginx(&[wildcard, below]), World::of(&[asking])] {
        assert!(world.route("b.a.test", "/").unwrap().policies.routing.https_redirect.is_some());
    }
}

#[test]
fn a_class_gives_the_dialect_and_a_host_takes_its_oldest_ingresss() {
    let of = |class: &str, name, host, age| {
        ingress(name, host, &[&format!("Prefix /{name}/ {name}")])
            .with("spec.ingressClassName", class)
            .with("metadata.creationTimestamp", format!("2026-01-01T00:00:0{age}Z"))
    };
    let controllers = [Dialect::IngressNginx, Dialect::Standard].map(Dialect::controller);
    let mut world = World::of(&[
        class("nginx", controllers[0]),
        class("postern", controllers[1]),
        of("nginx", "a", "old.test", 1),
        of("postern", "b", "old.test", 2),
        of("postern", "c", "new.test", 1),
        of("nginx", "d", "new.test", 2),
    ]);
    world.options.controller_classes = controllers.map(String::from).into();
    world.expect("old.test", "/a=301 /b=301");
    world.expect("new.test", "/c=c /d=d");
    assert_eq!(world.route("new.test", "/d").unwrap().policies.routing.max_body_bytes, None);
}

#[test]
fn an_ingress_without_a_class_needs_the_flag_whatever_the_default_class() {
    let default = class("nginx", "k8s.io/ingress-nginx").annotated(
        "ingressclass.kubernetes.io/",
        "is-default-class",
        "true",
    );
    let mut world = World::nginx(&[default, ingress("a", "a.test", &["Prefix / a"])]);
    world.expect("a.test", "/=404");
    world.options.serve_without_class = true;
    world.expect("a.test", "/=a");
}

#[test]
fn a_target_port_selects_a_service_port() {
    let world = World::nginx(&[
        ingress("a", "a.test", &["Prefix / a"]),
        service("a", json!([{"port": 8000, "targetPort": 80}])),
    ]);
    assert_eq!(world.route("a.test", "/").unwrap().targets()[0].backend.to_string(), "default/a:8000");
}

#[test]
fn an_alias_never_takes_a_declared_host_or_an_owned_wildcard() {
    let aliased = ingress("x/a", "a.test", &["Prefix / a"]).annotated(
        NGINX,
        "server-alias",
        "b.test, c.test, *.y.test",
    );
    let others = [ingress("y/b", "b.test", &["Prefix / b"]), ingress("y/c", "*.y.test", &["Prefix / b"])];
    let mut world = World::nginx(&[&[aliased], &others[..]].concat());
    let has_suffix = |world: &World| {
        world
            .compile()
            .spec
            .ingress()
            .hosts()
            .iter()
            .any(|host| matches!(host.pattern, HostPattern::Suffix(_)))
    };
    world.options.shared_hosts = vec!["*".parse().unwrap()];
    world.expect("b.test", "/=b");
    world.expect("c.test", "/=a");
    assert!(has_suffix(&world));
    world.options.shared_hosts.clear();
    assert!(!has_suffix(&world));
    assert_eq!(world.codes(), [Code::HostNotOwned]);
}

#[test]
fn a_canary_splits_a_backend_in_this_dialect_and_a_route_in_the_standard_one() {
    let canary = |name, path| {
        ingress(name, "a.test", &[path]).annotated(NGINX, "canary", "true").annotated(
            NGINX,
            "canary-weight",
            "20",
        )
    };
    let objects = [
        ingress("x/a", "a.test", &["Prefix / app"]),
        ingress("x/b", "b.test", &["Prefix / app"]),
        canary("y/c", "Prefix / next"),
        canary("x/d", "Exact / stray"),
    ];
    let weights = |world: &World, host| -> Vec<_> {
        world.route(host, "/").unwrap().targets().iter().map(|target| target.weight).collect()
    };
    let mut world = World::nginx(&objects);
    world.options.shared_hosts = vec!["*".parse().unwrap()];
    assert_eq!((weights(&world, "a.test"), weights(&world, "b.test")), (vec![80, 20], vec![80, 20]));
    assert_eq!(world.codes(), [Code::UnusedCanary]);
    world.options.dialect = None;
    assert_eq!((weights(&world, "a.test"), weights(&world, "b.test")), (vec![80, 20], vec![1]));
    world.options.shared_hosts.clear();
    assert_eq!(weights(&world, "a.test"), [1]);
}

#[test]
fn equal_policies_are_one_allocation() {
    let world =
        World::nginx(&[ingress("a", "a.test", &["Prefix /a a"]), ingress("b", "b.test", &["Prefix / b"])]);
    let hosts = world.compile().spec.ingress().hosts().iter().cloned().collect::<Vec<_>>();
    assert!(std::sync::Arc::ptr_eq(&hosts[0].routes[0].policies, &hosts[1].routes[0].policies));
}

#[test]
fn neither_a_hostless_canary_nor_a_regex_alias_takes_an_owned_host() {
    let default = |name, service| {
        object("networking.k8s.io/v1", "Ingress", name).with("spec.defaultBackend", backend(service))
    };
    let canary =
        default("y/c", "next").annotated(NGINX, "canary", "true").annotated(NGINX, "canary-weight", "100");
    let mut world =
        World::nginx(&[ingress("x/a", "a.test", &["Prefix / web"]), default("x/b", "web"), canary]);
    let targets = |world: &World| world.route("a.test", "/").unwrap().targets().len();
    assert_eq!((targets(&world), world.codes()), (1, vec![Code::HostNotOwned]));

    let aliased = ingress("y/b", "*.a.test", &["Prefix / b"]).annotated(NGINX, "server-alias", "~.*");
    world.set(&[ingress("x/a", "*.shop.test", &["Prefix / a"]), aliased]);
    assert!(
        world
            .compile()
            .spec
            .ingress()
            .hosts()
            .iter()
            .all(|host| !matches!(host.pattern, HostPattern::Regex(_)))
    );
    assert_eq!(world.codes(), [Code::HostNotOwned]);
}

#[test]
fn regex_mode_says_that_it_ends_a_prefix_replacement() {
    let replaced = ingress("a", "a.test", &["Prefix /booking a"]).annotated(POSTERN, "replace-prefix", "/");
    let other = ingress("b", "a.test", &["Prefix /b b"]);
    assert_eq!(World::nginx(&[replaced.clone(), other.clone()]).codes(), []);
    assert_eq!(
        World::nginx(&[replaced, other.annotated(NGINX, "use-regex", "true")]).codes(),
        [Code::InvalidAnnotation]
    );
}
