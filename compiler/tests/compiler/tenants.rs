//! A younger object of a second namespace never changes an answer on a host that the first names exactly.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::{Arc, LazyLock};

use postern_compiler::annotations::{NGINX, POSTERN};
use postern_compiler::{Code, Dialect};
use postern_core::policy::{self, LocalResponse};
use postern_core::request::{ForwardingConfig, Peer, Request};
use postern_core::routing::{RouteTable, SniMatch};
use postern_core::spec::{BindId, HostPattern, HostTls, Policies, Reason, Route, Rule, Security, Spec};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::world::{Edit, World, backend, ingress, object, service};

const NAMES: [&str; 4] = ["a.test", "b.test", "c.test", "www.a.test"];
const PATHS: [&str; 9] = ["/", "/p", "/P", "/p/", "/p/q", "/px", "/auth", "/x/1", "/other"];

/// All that decides what a client gets.
#[derive(Debug, Default, PartialEq)]
struct Answer {
    route: Option<Arc<Route>>,
    own_response: Option<LocalResponse>,
    host_policies: Option<Arc<Policies>>,
    tls: Option<Arc<HostTls>>,
    certificates: Vec<String>,
}

fn ingresses(namespace: &'static str, minute: u8) -> impl Strategy<Value = Value> {
    let hosts = select(vec!["a.test", "a.test", "a.test", "b.test", "c.test", "www.a.test", "*.test", ""]);
    let paths =
        ["Prefix / a", "Prefix /p b", "Exact /p a", "Prefix /p/ a", "Any /x/(.*) b", "Prefix /auth b"];
    let annotations = [
        ("allowlist-source-range", "::1"),
        ("allowlist-source-range", "bad"),
        ("server-snippet", "deny all"),
        ("auth-tls-secret", "ca"),
        ("auth-tls-secret", "absent"),
        ("auth-url", "http://$host/auth"),
        ("canary", "true"),
        ("canary", "true"),
        ("server-alias", "b.test, c.test, *.test"),
        ("from-to-www-redirect", "true"),
        ("app-root", "/p"),
        ("relative-redirects", "true"),
        ("ssl-ciphers", "ECDHE+AESGCM:!AES128"),
        ("rewrite-target", "/$1"),
        ("use-regex", "true"),
        ("affinity", "cookie"),
        ("backend-protocol", "HTTPS"),
        ("proxy-ssl-secret", "ca"),
    ];
    let parts =
        (0..3, 0..9, hosts, subsequence(paths.to_vec(), 0..3), subsequence(annotations.to_vec(), 0..3), 0..8);
    parts.prop_map(move |(name, second, host, paths, annotations, extra)| {
        let mut object = aged(ingress(&format!("{namespace}/i{name}"), host, &paths), minute, second);
        for (name, value) in annotations {
            object = object.annotated(NGINX, name, value).annotated(NGINX, "canary-weight", "50");
        }
        match extra {
            0 => object.with("spec", json!({"defaultBackend": backend("a")})),
            1 => object.with("spec.defaultBackend", backend("b")),
            2 => object.with("spec.tls", json!([{"secretName": "ca"}])),
            3 => object.with("spec.tls", json!([{"secretName": "ca", "hosts": ["*.test", "a.test"]}])),
            _ => object,
        }
    })
}

/// A Gateway that takes only its own namespace's routes, and one route that tries both namespaces' Gateways.
fn routes(namespace: &'static str, minute: u8) -> impl Strategy<Value = Vec<Value>> {
    let listeners = [("HTTP", 80), ("HTTPS", 443)].into_iter().flat_map(|(protocol, port)| {
        [None, Some("*.test"), Some("a.test")].into_iter().enumerate().map(move |(number, hostname)| {
            let tls = (port == 443).then(|| json!({"certificateRefs": [{"name": "ca"}]}));
            json!({"name": format!("l{port}-{number}"), "protocol": protocol, "port": port, "hostname": hostname, "tls": tls})
        })
    });
    let hosts = subsequence(vec!["a.test", "b.test", "*.test"], 0..3);
    (subsequence(Vec::from_iter(listeners), 1..3), hosts, select(vec!["/", "/p"]), 0..9).prop_map(
        move |(listeners, hosts, path, second)| {
            let resource = |kind| {
                aged(object("gateway.networking.k8s.io/v1", kind, &format!("{namespace}/g")), minute, second)
            };
            let parents = ["first", "second"].map(|namespace| json!({"namespace": namespace, "name": "g"}));
            let rule =
                json!({"matches": [{"path": {"value": path}}], "backendRefs": [{"name": "a", "port": 80}]});
            vec![
                resource("Gateway")
                    .with("spec", json!({"gatewayClassName": "postern", "listeners": listeners})),
                resource("HTTPRoute")
                    .with("spec", json!({"parentRefs": parents, "hostnames": hosts, "rules": [rule]})),
            ]
        },
    )
}

fn tenant(namespace: &'static str, minute: u8) -> impl Strategy<Value = Vec<Value>> {
    static PAIR: LazyLock<Value> = LazyLock::new(|| {
        let issued = rcgen::generate_simple_self_signed(["*.test".to_owned()]).unwrap();
        json!({"tls.crt": issued.cert.pem(), "tls.key": issued.signing_key.serialize_pem(), "ca.crt": issued.cert.pem()})
    });
    let parts = (
        prop::collection::vec(ingresses(namespace, minute), 0..4),
        prop::option::of(routes(namespace, minute)),
    );
    parts.prop_map(move |(ingresses, routes)| {
        let services = ["a", "b"].map(|name| service(&format!("{namespace}/{name}"), json!([{"port": 80}])));
        let secret = object("v1", "Secret", &format!("{namespace}/ca")).with("stringData", PAIR.clone());
        [ingresses, routes.unwrap_or_default(), services.into(), vec![secret]].concat()
    })
}

fn aged(object: Value, minute: u8, second: i32) -> Value {
    object.with("metadata.creationTimestamp", format!("2026-01-01T00:0{minute}:0{second}Z"))
}

fn table(objects: &[Value], dialect: Dialect) -> Spec {
    if dialect == Dialect::Standard { World::of(objects) } else { World::nginx(objects) }.compile().spec
}

fn exact_names(spec: &Spec) -> BTreeSet<&'static str> {
    let is_named = |name: &&str| spec.hosts().any(|host| host.pattern == HostPattern::Exact((*name).into()));
    NAMES.into_iter().filter(is_named).collect()
}

/// The default for a request that reaches nobody's route.
fn answer(spec: &Spec, route_table: &RouteTable, bind: BindId, name: &str, path: &str) -> Answer {
    let head = http::Request::get(path).header("host", name).body(()).unwrap().into_parts().0;
    let peer = Peer::new(Ipv4Addr::new(192, 0, 2, 1).into(), bind == BindId::Https);
    let mut request = Request::new(head, peer.into(), &ForwardingConfig::default(), &spec.settings);
    request.check().unwrap();
    let Ok(Some(site)) = route_table.virtual_host(&request) else { return Answer::default() };
    let decision = policy::decide(site, &mut request);
    let route = decision.route.map(|position| site.routes()[position].clone());
    let is_written = site.routes().iter().any(|route| !route.origin.object.namespace.is_empty());
    if !is_written
        && decision.outcome.as_ref().err().is_none_or(|it| it.reason == Reason::NoRoute)
        && site.host.policies.as_ref().is_none_or(|it| it.routing.script.is_empty())
    {
        return Answer::default();
    }
    let handshake = route_table.sni_match(bind, name).unwrap().filter(|_| bind == BindId::Https);
    let certificates =
        handshake.map_or(Vec::new(), |SniMatch { listener, .. }| match &listener.listener.security {
            Security::Terminated { certificates, .. } => certificates.clone(),
            _ => Vec::from_iter(listener.certificate(name).cloned()),
        });
    Answer {
        route,
        own_response: decision.outcome.err(),
        host_policies: site.host.policies.clone(),
        tls: site.host.tls.clone(),
        certificates: certificates.iter().map(|it| it.secret.to_string()).collect(),
    }
}

fn cases() -> u32 {
    std::env::var("POSTERNTEST_TENANTS").map_or(1000, |count| count.parse().unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: cases(), rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_younger_namespace_changes_no_answer_on_the_first_ones_hosts(
        first in tenant("first", 0),
        second in tenant("second", 1),
        dialect in select(vec![Dialect::Standard, Dialect::IngressNginx]),
    ) {
        let (alone, both) = (table(&first, dialect), table(&[first, second].concat(), dialect));
        let route_tables = (RouteTable::new(&alone), RouteTable::new(&both));
        for name in exact_names(&alone) {
            for (bind, path) in [BindId::Http, BindId::Https].into_iter().flat_map(|bind| PATHS.map(|path| (bind, path))) {
                let (before, after) = (answer(&alone, &route_tables.0, bind, name, path), answer(&both, &route_tables.1, bind, name, path));
                let is_merged = |answer: &Answer| answer.route.as_ref().is_some_and(|route| {
                    &*route.origin.object.namespace == "second" && matches!(route.origin.rule, Rule::Path { .. })
                });
                // The first namespace's `auth-url` refers to a path that the second may serve.
                let asks_merged_path = before.route.as_ref().is_some_and(|it| it.policies.access.external_auth.is_some())
                    && is_merged(&answer(&both, &route_tables.1, bind, name, "/auth"));
                if dialect == Dialect::IngressNginx && (is_merged(&after) || asks_merged_path) {
                    prop_assert_eq!((before.host_policies, before.tls, before.certificates), (after.host_policies, after.tls, after.certificates));
                } else {
                    prop_assert_eq!(before, after, "{:?} {}{}", bind, name, path);
                }
            }
        }
    }
}

/// Or the property above would hold of tenants that never meet.
#[test]
fn the_generated_tenants_often_want_the_same_host() {
    let mut runner = TestRunner::deterministic();
    let mut names = |namespace, minute| {
        exact_names(&table(
            &tenant(namespace, minute).new_tree(&mut runner).unwrap().current(),
            Dialect::Standard,
        ))
    };
    let met = (0..100).filter(|_| !names("first", 0).is_disjoint(&names("second", 1))).count();
    assert!(met >= 30, "{met} of 100");
}

#[test]
fn only_the_owner_or_the_operator_shares_a_host() {
    let (owner, other) =
        (ingress("x/a", "a.shop.test", &["Prefix / a"]), ingress("y/b", "a.shop.test", &["Prefix /b b"]));
    let shares = |object: &Value, with| object.clone().annotated(POSTERN, "share-hosts-with", with);
    for (with, outcome) in [("y", "b"), ("z, y", "b"), ("*", "b"), ("z", "a"), ("y, Bad!", "a")] {
        World::of(&[shares(&owner, with), other.clone()]).expect("a.shop.test", &format!("/b={outcome}"));
    }
    let mut world = World::of(&[owner, shares(&other, "*")]);
    assert_eq!((world.outcome("a.shop.test", "/b"), world.codes()), ("a".into(), vec![Code::HostNotOwned]));
    let flags = [
        ("a.shop.test", "b"),
        ("*.test", "b"),
        ("*=y", "b"),
        ("*=z", "a"),
        ("*.a.shop.test", "a"),
        ("*.hop.test", "a"),
    ];
    for (flag, outcome) in flags {
        world.options.shared_hosts = vec![flag.parse().unwrap()];
        assert_eq!(world.outcome("a.shop.test", "/b"), outcome, "{flag}");
    }
}

#[test]
fn a_namespace_over_its_pattern_budget_loses_its_youngest_objects_and_opens_nothing() {
    let costly = |name: &str, second| {
        aged(ingress(name, "a.test", &[&format!("Any /{second}/([a-z]{{1,100}}/){{1,50}} b")]), 0, second)
    };
    let snippet = "if ($uri ~ \"([a-z]{1,100}/){1,50}\") { return 403; }";
    let mut world = World::of(&[
        aged(ingress("x/root", "a.test", &["Prefix / a"]), 0, 0),
        costly("x/kept", 1),
        costly("x/open", 2),
        costly("x/protected", 3).annotated(NGINX, "allowlist-source-range", "::1"),
        ingress("x/snippet", "a.test", &["Prefix /s b"]).annotated(NGINX, "configuration-snippet", snippet),
        ingress("x/small", "a.test", &["Any /small/(.*) b"]),
        ingress("y/other", "b.test", &["Any /([a-z]{1,100}/){1,50} b"]),
    ]);
    (world.options.max_patterns_per_namespace, world.options.allow_snippets) = (4000, true);
    world.expect("a.test", "/1/x/=b /2/x/=a /3/x/=503 /s=503 /small/x=b");
    world.expect("b.test", "/x/=b");
    assert_eq!(world.codes(), [Code::TooManyPatterns; 3]);
}
