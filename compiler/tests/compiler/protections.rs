//! Access rules hold or deny, whatever is written in them.

use postern_compiler::annotations::{Annotation, NGINX, OnInvalid, Settings};
use postern_compiler::{Code, Dialect};
use postern_core::spec::{Demand, HostPattern, HostTls, Policies, RemoteHost, Satisfy};
use serde_json::{Value, json};

use crate::world::{Edit, World, ingress, object};

const DIALECTS: [Option<Dialect>; 2] = [Some(Dialect::Standard), Some(Dialect::IngressNginx)];

fn app(annotations: &[(&str, &str)]) -> Value {
    let app = ingress("app", "a.test", &["Prefix /app app", "Exact /.well-known/acme-challenge/a solver"]);
    annotations.iter().fold(app, |app, (name, value)| app.annotated(NGINX, name, value))
}

fn secret(name: &str, data: Value) -> Value {
    object("v1", "Secret", name).with("stringData", data)
}

fn authority(name: &str) -> Value {
    let issued = rcgen::generate_simple_self_signed(["ca.test".to_owned()]).unwrap();
    secret(name, json!({"ca.crt": issued.cert.pem()}))
}

fn access_rule_findings(policies: &Policies) -> [bool; 6] {
    [
        !policies.access.addresses.is_empty(),
        policies.access.basic_auth.is_some(),
        policies.access.external_auth.is_some(),
        policies.routing.client_auth.is_some(),
        policies.access.limits.is_some(),
        policies.access.satisfy == Satisfy::All,
    ]
}

#[test]
fn no_invalid_value_of_any_annotation_opens_a_protected_route() {
    let protected = app(&[
        ("allowlist-source-range", "10.0.0.0/8"),
        ("auth-type", "basic"),
        ("auth-secret", "users"),
        ("auth-url", "http://auth/verify"),
        ("auth-tls-secret", "default/ca"),
        ("limit-rps", "1"),
    ]);
    let others = [
        secret("users", json!({"auth": "ann:{PLAIN}a"})),
        authority("ca"),
        ingress("open", "a.test", &["Prefix / root"]),
    ];
    let mut world = World::default();
    for annotation in Annotation::all() {
        let damaged = ["", " ", "\u{1}?", "é\n é", "-1", "$unknown/"].map(String::from).into_iter();
        let damaged = damaged.chain([",", "\r\nx"].map(|end| format!("{}{end}", annotation.example)));
        let damaged = damaged.filter(|value| !annotation.may_be_empty() || !value.trim().is_empty());
        let invalid = damaged.filter(|value| (annotation.parse)(value, &mut Settings::default()).is_err());
        let (invalid, fails_closed): (Vec<_>, _) =
            (invalid.collect(), annotation.on_invalid != OnInvalid::UseDefault);
        assert!(!fails_closed || !invalid.is_empty(), "{} refuses nothing", annotation.key());
        for (value, dialect) in invalid.iter().flat_map(|value| DIALECTS.map(|dialect| (value, dialect))) {
            world.options.dialect = dialect;
            world.set(
                &[&[protected.clone().annotated(annotation.prefix, annotation.name, value)], &others[..]]
                    .concat(),
            );
            let route = world.route("a.test", "/app").unwrap();
            let case = format!("{}: {value:?}", annotation.key());
            assert_eq!(route.policies.routing.closed.is_some(), fails_closed, "{case}");
            assert!(fails_closed || access_rule_findings(&route.policies) == [true; 6], "{case}");
        }
    }
}

#[test]
fn a_reference_that_leads_nowhere_or_to_another_namespace_closes_its_route() {
    let others = [
        secret("other/users", json!({"auth": "ann:{PLAIN}a"})),
        secret("junk", json!({"auth": "ann:?", "ca.crt": "?"})),
    ];
    for name in ["nowhere", "junk", "other/users"] {
        for annotations in [
            &[("auth-type", "basic"), ("auth-secret", name)][..],
            &[("auth-secret", name)],
            &[("auth-tls-secret", name)],
            &[("proxy-ssl-secret", name), ("proxy-ssl-verify", "on")],
            &[("auth-url", "http://auth"), ("auth-proxy-set-headers", name)],
            &[("custom-headers", name)],
            &[("auth-tls-match-cn", "CN=ann")],
        ] {
            let world = World::nginx(&[&[app(annotations)], &others[..]].concat());
            assert_eq!(world.outcome("a.test", "/app"), "503", "{annotations:?}");
            assert!(world.codes().contains(&Code::RouteClosed), "{annotations:?}");
        }
    }
}

#[test]
fn only_the_whole_host_of_an_auth_url_may_be_a_variable() {
    let auth = |url| {
        World::nginx(&[app(&[("auth-url", url)])])
            .route("a.test", "/app")
            .unwrap()
            .policies
            .access
            .external_auth
            .clone()
    };
    for url in [
        "http://$arg_x/",
        "http://$host.evil.test/",
        "http://a.$host/",
        "http://auth$http_x",
        "http://$host:81/",
        "http://a@b/",
        "$scheme://a/",
    ] {
        assert_eq!(auth(url), None, "{url}");
    }
    assert_eq!(auth("https://$host/oauth2/auth").unwrap().service.host, RemoteHost::Same);
    let service = auth("http://Auth.svc:4180?u=$request_uri").unwrap().service.clone();
    let RemoteHost::Named { name, target } = service.host else { panic!("{service:?}") };
    assert_eq!((name.to_str().unwrap(), &*target.backend.to_string()), ("auth.svc", "default/auth.svc:4180"));
    assert_eq!(service.target.to_string(), "/?u=$request_uri");
}

#[test]
fn the_sign_in_page_gets_the_requests_url_unless_it_has_one() {
    const OWN: &str = "$pass_access_scheme://$http_host$escaped_request_uri";
    for (page, wanted) in [
        ("https://id.test/in", format!("https://id.test/in?rd={OWN}")),
        ("https://id.test/in?rd=&a=1", format!("https://id.test/in?rd=&a=1&rd={OWN}")),
        ("https://id.test/in?rd=$request_uri", "https://id.test/in?rd=$request_uri".to_owned()),
    ] {
        let world = World::nginx(&[app(&[("auth-url", "http://auth"), ("auth-signin", page)])]);
        let auth = world.route("a.test", "/app").unwrap().policies.access.external_auth.clone().unwrap();
        assert_eq!(auth.sign_in.as_ref().unwrap().to_string(), wanted);
    }
}

#[test]
fn client_certificates_cover_the_host_and_a_rival_authority_closes_its_own_routes() {
    let competitor =
        ingress("aa", "a.test", &["Prefix /rival rival"]).annotated(NGINX, "auth-tls-secret", "other");
    let own = app(&[("auth-tls-secret", "ca"), ("server-alias", "alias.test")]);
    let world = World::nginx(&[
        own,
        competitor,
        ingress("ab", "a.test", &["Prefix / root"]),
        authority("ca"),
        authority("other"),
    ]);
    world.expect("a.test", "/app=app /rival=503 /=root");
    for host in ["a.test", "alias.test"] {
        let asks = |path| world.route(host, path).unwrap().policies.routing.client_auth.is_some();
        assert!(asks("/") && asks("/app") && !asks("/.well-known/acme-challenge/a"), "{host}");
    }
}

#[test]
fn passthrough_needs_its_flag_and_never_skips_an_access_rule() {
    let passing = ingress("a", "a.test", &["Prefix / app"]).annotated(NGINX, "ssl-passthrough", "true");
    let passes = |world: &World| {
        matches!(
            world.compile().spec.ingress().hosts().iter().next().unwrap().tls.as_deref(),
            Some(HostTls::Passthrough(_))
        )
    };
    let mut world = World::nginx(std::slice::from_ref(&passing));
    assert!(!passes(&world));
    world.options.ssl_passthrough = true;
    assert!(passes(&world));
    world.set(&[passing, app(&[("allowlist-source-range", "::1")])]);
    assert!(!passes(&world));
}

#[test]
fn a_default_backend_takes_its_host_wide_access_rules_to_other_hosts() {
    let lender = |name, value| {
        let spec = json!({"defaultBackend": crate::world::backend("admin")});
        object("networking.k8s.io/v1", "Ingress", "lender").with("spec", spec).annotated(NGINX, name, value)
    };
    let other = ingress("other", "b.test", &["Prefix /app app"]);
    for (name, value, outcome) in [
        ("server-snippet", "deny all;", "503"),
        ("server-snippet", "location /secret { return 403; }", "503"),
        ("server-snippet", "if ($cookie_session = '') { return 302 https://sso.test/; }", "503"),
        ("server-snippet", "add_header X-A b;", "admin"),
        ("auth-tls-verify-client", "on", "503"),
        ("auth-tls-match-cn", "CN=a", "503"),
    ] {
        let mut world = World::of(&[lender(name, value), other.clone()]);
        world.options.allow_snippets = true;
        world.expect("b.test", &format!("/app=app /x={outcome}"));
        assert_eq!(world.outcome(&HostPattern::Any.to_string(), "/x"), outcome, "{value}");
        assert_eq!(world.codes().contains(&Code::RouteClosed), outcome == "503", "{value}");
    }

    let verify = |ingress: Value, demand| ingress.annotated(NGINX, "auth-tls-verify-client", demand);
    for (secret, own, hosts, outcome, demand) in [
        ("default/ours", "on", "optional", "503", Demand::Optional),
        ("default/ours", "optional", "on", "503", Demand::Required),
        ("default/theirs", "on", "optional", "503", Demand::Optional),
        ("default/theirs", "optional", "on", "admin", Demand::Required),
    ] {
        let host = verify(other.clone().annotated(NGINX, "auth-tls-secret", "default/theirs"), hosts);
        let lender = verify(lender("auth-tls-secret", secret), own);
        let world = World::of(&[lender, host, authority("ours"), authority("theirs")]);
        world.expect("b.test", &format!("/app=app /x={outcome}"));
        assert_eq!(
            world.route("b.test", "/x").unwrap().policies.routing.client_auth.as_ref().unwrap().demand,
            demand
        );
    }
}

#[test]
fn a_cover_is_not_lost_to_an_open_route() {
    let listed =
        |path| ingress("b", "a.test", &[path]).annotated(NGINX, "allowlist-source-range", "10.0.0.0/8");
    let regex = |ingress: Value| ingress.annotated(NGINX, "use-regex", "true");
    let open = |path| ingress("a", "a.test", &[path]);
    World::of(&[regex(open("Any /api/ open")), regex(listed("Any /api/(admin b"))])
        .expect("a.test", "/api/admin=503");

    let mut world = World::of(&[open("Prefix /api open"), listed("Exact /api b")]);
    world.options.max_routes_per_namespace = 1;
    world.expect("a.test", "/api=503 /api/x=open");

    for path in ["Prefix /admin\n b", "Prefix admin b", "Prefix ^/admin b"] {
        World::nginx(&[regex(open("Prefix / open")), listed(path)]).expect("a.test", "/admin=503 /x=open");
    }
    let denied =
        ingress("b", "a.test", &["Any /admin(old b"]).annotated(NGINX, "configuration-snippet", "deny all;");
    let mut world = World::nginx(&[regex(open("Prefix / open")), denied]);
    world.options.allow_snippets = true;
    world.expect("a.test", "/admin(old=503 /x=open");
}
