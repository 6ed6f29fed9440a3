//! Classes, hosts, paths, default backends and tenants.

use postern_compiler::Code;
use postern_compiler::annotations::NGINX;
use serde_json::{Value, json};

use crate::world::{Edit, World, backend, ingress, object};

fn protected(ingress: Value) -> Value {
    ingress.annotated(NGINX, "allowlist-source-range", "10.0.0.0/8")
}

#[test]
fn the_longest_path_wins_and_then_exact() {
    let paths = [
        "Prefix / root",
        "Prefix /api/ api",
        "Exact /api exact",
        "Exact /only/ only",
        "Prefix /caf%C3%A9 cafe",
    ];
    let world = World::of(&[ingress("a", "A.test.", &paths)]);
    world.expect("a.test", "/api=exact /api/=api /api/x=api /apis=root /only=root /only/=only /café/x=cafe");
}

#[test]
fn implementation_specific_is_a_prefix_unless_it_holds_a_pattern() {
    let world = World::of(&[ingress(
        "a",
        "a.test",
        &["Any  root", "Any /img/* img", "Any /v1.0 v1", "Any /(a|b)$ re"],
    )]);
    world.expect(
        "a.test",
        "/x=root /img=img /img/a=img /imgur=root /v1.0=v1 /v1x0=root /b=re /b/c=root /B=root",
    );
}

#[test]
fn an_invalid_path_is_dropped_unless_it_is_protected() {
    let broken = ingress(
        "b",
        "a.test",
        &["Any /admins?/( app", "Prefix /x//y app", "prefix /z app", "Prefix /ok app"],
    );
    let open = ingress("a", "a.test", &["Prefix / root"]);
    World::of(&[open.clone(), broken.clone()]).expect("a.test", "/admin/=root /x/y=root /z=root /ok=app");
    let world = World::of(&[open, protected(broken)]);
    world.expect("a.test", "/admin/=503 /x/y=503 /z=503 /ok=app /other=root");
    assert_eq!(world.codes(), [Code::InvalidPath; 3]);
}

#[test]
fn a_broken_protected_pattern_closes_all_its_alternatives() {
    for (path, outcomes) in [("Any /a|/b( app", "/a=503 /b=503"), ("Any /a(x|y app", "/ax=503 /b=root")] {
        let objects =
            [ingress("a", "a.test", &["Prefix / root"]), protected(ingress("b", "a.test", &[path]))];
        World::of(&objects).expect("a.test", outcomes);
    }
}

#[test]
fn the_oldest_keeps_a_contested_path_and_the_loser_is_told() {
    let old = ingress("z", "a.test", &["Prefix /same old"])
        .with("metadata.creationTimestamp", "2026-01-01T00:00:00Z");
    let world = World::of(&[ingress("a", "a.test", &["Prefix /same/ new", "Prefix /two new"]), old]);
    world.expect("a.test", "/same=old /two=new");
    insta::assert_snapshot!(world.compile().diagnostics.last().unwrap(), @"test.json:1: Ingress default/a: spec.rules[0].http.paths[0]: `/same/` is already served on this host by Ingress default/z spec.rules[0].http.paths[0], so this rule is unused. Fix: remove one of the two rules [contested_path]");
}

#[test]
fn a_default_backend_never_takes_another_ingresses_host_unless_it_has_no_rules() {
    let mut objects = vec![
        ingress("a", "a.test", &["Prefix /app app"]).with("spec.defaultBackend", backend("own")),
        ingress("b", "b.test", &["Prefix /app app"]),
    ];
    let outcomes = |objects: &[Value], outcomes: [&str; 3]| {
        for (host, outcome) in ["a.test", "b.test", "*"].into_iter().zip(outcomes) {
            World::of(objects).expect(host, &format!("/other={outcome}"));
        }
    };
    outcomes(&objects, ["own", "404", "own"]);
    objects.push(ingress("c", "", &[]).with("spec", json!({"defaultBackend": backend("global")})));
    outcomes(&objects, ["own", "global", "global"]);
}

#[test]
fn the_class_field_decides_then_the_annotation_then_the_default() {
    let class = |name, controller: &str| {
        object("networking.k8s.io/v1", "IngressClass", name).with("spec.controller", controller)
    };
    let app = |name: &str| ingress(name, "a.test", &[&format!("Prefix /{name} app")]);
    let legacy = |ingress: Value, class| ingress.annotated("kubernetes.io/", "ingress.class", class);
    let mut objects = vec![
        class("ours", "postern.dev/ingress-controller"),
        class("theirs", "example.com/other"),
        legacy(app("field").with("spec.ingressClassName", "ours"), "theirs"),
        legacy(app("foreign").with("spec.ingressClassName", "theirs"), "postern"),
        legacy(app("legacy"), "postern"),
        app("none"),
    ];
    World::of(&objects).expect("a.test", "/field=app /foreign=404 /legacy=app /none=404");
    World::of(&objects[2..]).expect("a.test", "/foreign=app /none=app");
    objects[0] = objects[0].clone().annotated("ingressclass.kubernetes.io/", "is-default-class", "true");
    World::of(&objects).expect("a.test", "/foreign=404 /none=app");
}

#[test]
fn an_owned_host_takes_nothing_from_another_namespace() {
    let mut world = World::of(&[
        ingress("first/a", "a.test", &["Prefix /app app"]),
        ingress("second/a", "a.test", &["Prefix /app/login thief"]),
        ingress("second/b", "", &[]).with("spec", json!({"defaultBackend": backend("thief")})),
    ]);
    world.expect("a.test", "/app/login=app /other=404");
    assert_eq!(world.codes(), [Code::HostNotOwned, Code::HostRuleIgnored]);
    world.options.shared_hosts = vec!["a.test".parse().unwrap()];
    world.expect("a.test", "/app/login=thief /other=thief");
}

#[test]
fn the_route_limit_spares_other_namespaces_and_opens_nothing() {
    let mut world = World::of(&[
        ingress("a", "a.test", &["Prefix / root"]),
        ingress("b", "a.test", &["Prefix /b app"]),
        protected(ingress("c", "a.test", &["Prefix /c app"])),
        ingress("other/d", "a.test", &["Prefix /d app"]),
    ]);
    (world.options.max_routes_per_namespace, world.options.shared_hosts) = (1, vec!["*".parse().unwrap()]);
    world.expect("a.test", "/b=root /c=503 /d=app");
    assert_eq!(world.codes(), [Code::TooManyRoutes; 2]);
}
