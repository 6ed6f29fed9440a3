//! What annotations do to routes, valid or not.

use postern_compiler::Code;
use postern_compiler::annotations::{Annotation, BRIDGE, NGINX, POSTERN, Settings, State};
use postern_compiler::reference::reference_page;
use postern_compiler::values::Refusal;
use serde_json::Value;

use crate::world::{Edit, World, ingress};

fn app() -> Value {
    ingress("app", "a.test", &["Prefix /app app", "Exact /.well-known/acme-challenge/a_B-1 solver"])
}

fn beside_an_open_root(ingress_under_test: Value) -> World {
    World::of(&[ingress_under_test, ingress("open", "a.test", &["Prefix / root"])])
}

#[test]
fn the_reference_page_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/annotations.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, reference_page()).unwrap();
    }
    assert_eq!(std::fs::read_to_string(path).unwrap(), reference_page(), "run with UPDATE_DOCS=1");
}

#[test]
fn every_example_is_valid_and_a_supported_one_sets_something() {
    for annotation in Annotation::all() {
        let mut settings = Settings::default();
        let wanted = if annotation.state == State::Unsupported { Err(Refusal::Unsupported) } else { Ok(()) };
        assert_eq!((annotation.parse)(annotation.example, &mut settings), wanted, "{}", annotation.key());
        assert!(
            annotation.state != State::Supported || settings != Settings::default(),
            "{}",
            annotation.key()
        );
    }
}

#[test]
fn each_of_ingress_nginxs_annotations_is_declared_once() {
    let names: Vec<_> =
        Annotation::all().filter(|known| known.prefix == NGINX).map(|known| known.name).collect();
    assert_eq!((names.len(), names.iter().collect::<std::collections::BTreeSet<_>>().len()), (138, 138));
}

#[test]
fn a_near_miss_gets_a_suggestion() {
    for (written, fix) in [
        ("auth-ulr", "`auth-url`"),
        ("Proxy_Body_Size", "`proxy-body-size`"),
        ("secure-backends", "remove it"),
    ] {
        let diagnostics = World::of(&[app().annotated(NGINX, written, "1")]).compile().diagnostics;
        assert!(
            diagnostics[0].code == Code::UnknownAnnotation && diagnostics[0].fix.contains(fix),
            "{diagnostics:?}"
        );
    }
}

#[test]
fn a_closure_reaches_as_far_as_its_rule_would() {
    for (name, value, outcomes) in [
        ("auth-url", "auth", "/app=503 /.well-known/acme-challenge/a_B-1=solver /=root"),
        ("whitelist-source-range", "10.0.0.0/8,", "/app=503 /.well-known/acme-challenge/a_B-1=503 /=root"),
        ("denylist-source-range", "", "/app=503"),
        ("whitelist-source-range", "", "/app=app"),
        ("server-snippet", "deny all;", "/app=503 /=503"),
        ("enable-modsecurity", "false", "/app=app"),
        ("canary", "true", "/app=root"),
    ] {
        beside_an_open_root(app().annotated(NGINX, name, value)).expect("a.test", outcomes);
    }
    let disguised = ingress("a", "a.test", &["Any /.well-known/acme-challenge/x|/admin app"]);
    World::of(&[disguised.annotated(NGINX, "auth-url", "auth")]).expect("a.test", "/admin=503");
}

#[test]
fn the_redirect_status_follows_the_prefix_and_spares_acme() {
    for (prefix, status) in [(POSTERN, 308), (BRIDGE, 302)] {
        let world = World::of(&[app().annotated(prefix, "https-redirect", "true")]);
        let redirect = |path| world.route("a.test", path).unwrap().policies.routing.https_redirect.clone();
        assert_eq!(redirect("/app").unwrap().status, status);
        assert_eq!(redirect("/.well-known/acme-challenge/a_B-1"), None);
    }
}

#[test]
fn invalid_header_rules_keep_the_last_valid_ones_and_are_never_quoted() {
    let with = |rules| [app().annotated(POSTERN, "request-headers", rules)];
    let mut world = World::of(&with(r#"{"set":[{"name":"X-Key","value":"hunter2"}]}"#));
    let valid = world.route("a.test", "/app");
    for rules in [
        r#"{"set":"hunter2"}"#,
        r#"{"set":[["X-Key","hunter2"]]}"#,
        r#"{"set":[{"name":"X-Key","value":"hunter2\r\n"}]}"#,
        r#"{"set":[{"name":"X-Key: hunter2","value":""}]}"#,
        r#"{"set":[{"name":"X-Key","value":"hunter2"}],"remove":["x-key"]}"#,
        r#"{"remove":["A"],"remove":["B"]}"#,
        r#"{"remove":["Content-Length"]}"#,
        "{}",
    ] {
        World::of(&with(rules)).expect("a.test", "/app=503");
        world.set(&with(rules));
        assert_eq!(
            (world.route("a.test", "/app"), world.codes()),
            (valid.clone(), vec![Code::StaleAnnotation])
        );
        assert!(!format!("{:?}", world.compile()).contains("hunter2"), "{rules}");
    }
}

#[test]
fn an_operator_can_restrict_the_hosts_of_auth_and_mirror_urls() {
    let world = |name, host: &str| {
        let mut world = World::of(&[app().annotated(NGINX, name, &format!("http://{host}/x"))]);
        world.options.url_hosts = vec!["*.auth.svc".to_owned(), "Login.test".to_owned()];
        world
    };
    for (host, is_allowed) in
        [("a.b.auth.svc", true), ("login.test:81", true), ("evilauth.svc", false), ("a.login.test", false)]
    {
        let policies = |name| world(name, host).route("a.test", "/app").unwrap().policies.clone();
        assert_eq!(policies("auth-url").routing.closed.is_none(), is_allowed, "{host}");
        assert_eq!(!policies("mirror-target").body.mirrors.is_empty(), is_allowed, "{host}");
        assert_eq!(world("mirror-target", host).codes().is_empty(), is_allowed, "{host}");
    }
}
