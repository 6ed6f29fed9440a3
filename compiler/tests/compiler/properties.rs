//! Seeded properties of the compiler and the parsers.

use std::sync::Arc;

use postern_compiler::annotations::{Annotation, NGINX, POSTERN, Settings};
use postern_compiler::manifests::Manifest;
use postern_compiler::{Compiler, Dialect, GatewayOptions, Options, Store, compile};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::world::SITE;
use crate::world::{Edit, World, backend, ingress, manifest, object, service, slice};

pub const DIALECTS: [Dialect; 2] = [Dialect::Standard, Dialect::IngressNginx];

fn any_object() -> impl Strategy<Value = Value> {
    let name = || select(&["x/a", "x/b", "x/c", "y/a", "y/b"][..]);
    let paths = ["Prefix / a", "Prefix /p b", "Exact /p a", "Any /p/(x) b", "Any /( a", "Prefix /p/ a"];
    let annotations = [
        (NGINX, "server-snippet", "x"),
        (NGINX, "allowlist-source-range", "::1"),
        (POSTERN, "request-headers", r#"{"remove":["a"]}"#),
        (POSTERN, "request-headers", "bad"),
        (NGINX, "canary", "true"),
        (NGINX, "canary", "true"),
        (NGINX, "server-alias", "b.test, c.test, *.test"),
        (NGINX, "from-to-www-redirect", "true"),
        (NGINX, "rewrite-target", "/p"),
        (NGINX, "affinity", "cookie"),
        (NGINX, "service-upstream", "true"),
        (NGINX, "custom-headers", "a"),
    ];
    let hosts = select(&["", "a.test", "b.test", "*.test"][..]);
    let ingresses =
        (name(), hosts, subsequence(paths.to_vec(), 0..3), 0..15usize, 0..3, 0..6, select(&DIALECTS[..]));
    let ingresses = ingresses.prop_map(move |(name, host, paths, annotation, age, default, dialect)| {
        let mut object = ingress(name, host, &paths)
            .with("metadata.creationTimestamp", format!("2026-01-01T00:00:0{age}Z"));
        if let Some((prefix, name, value)) = annotations.get(annotation) {
            object = object.annotated(prefix, name, value);
        }
        let object = match default {
            0 => object.with("spec", json!({"defaultBackend": backend("a")})),
            1 => object.with("spec.defaultBackend", backend("b")),
            2 => object.with("spec.tls", json!([{"secretName": "a"}])),
            _ => object,
        };
        object.with("spec.ingressClassName", dialect.class())
    });
    let services = (name(), select(&["", "kubernetes.io/h2c"][..]))
        .prop_map(|(name, protocol)| service(name, json!([{"port": 80, "appProtocol": protocol}])));
    let slices = (name(), select(&["a", "b"][..]), 1..4).prop_map(|(name, service, pod)| {
        slice(name, service, json!([{"port": 80}]), json!([{"addresses": [format!("10.0.0.{pod}")]}]))
    });
    let settings = [
        json!({}),
        json!({"load-balance": "ewma"}),
        json!({"block-cidrs": "::1"}),
        json!({"block-cidrs": "bad"}),
    ];
    let maps = select(settings.to_vec()).prop_map(|data| object("v1", "ConfigMap", "x/a").with("data", data));
    prop_oneof![8 => ingresses, 2 => services, 2 => slices, 1 => maps]
}

/// Few names and values, so that they often refer to each other, and often collide.
fn any_resource() -> impl Strategy<Value = Value> {
    fn resource(kind: &str, name: &str, age: i32, spec: Value) -> Value {
        let object = object("gateway.networking.k8s.io/v1", kind, name).with("spec", spec);
        object.with("metadata.creationTimestamp", format!("2026-01-01T00:00:0{age}Z"))
    }
    let name = || select(&["x/a", "x/b", "y/a"][..]);
    let listeners = || {
        let all = json!({"namespaces": {"from": "All"}});
        let chosen = json!({"namespaces": {"from": "Selector", "selector": {"matchLabels": {"team": "a"}}}});
        subsequence(
            vec![
                json!({"name": "a", "protocol": "HTTP", "port": 80, "allowedRoutes": all}),
                json!({"name": "b", "protocol": "HTTP", "port": 80, "hostname": "*.test", "allowedRoutes": chosen}),
                json!({"name": "c", "protocol": "HTTP", "port": 81, "allowedRoutes": all}),
                json!({"name": "d", "protocol": "HTTPS", "port": 443, "tls": {"certificateRefs": [{"namespace": "x", "name": "a"}]}}),
                json!({"name": "e", "protocol": "TLS", "port": 443, "hostname": "b.test", "tls": {"mode": "Passthrough"}}),
                json!({"name": "f", "protocol": "TLS", "port": 81, "tls": {"mode": "Passthrough"}}),
            ],
            1..5,
        )
    };
    let gateways = (name(), 0..2, listeners(), 0..8).prop_map(|(name, age, listeners, choice)| {
        let class = if choice == 0 { "other" } else { "postern" };
        let mut spec = json!({"gatewayClassName": class, "listeners": listeners, "allowedListeners": {"namespaces": {"from": "All"}}});
        if choice == 1 {
            spec["tls"] = json!({"backend": {"clientCertificateRef": {"name": "a"}}});
        }
        resource("Gateway", name, age, spec)
    });
    let sets = (name(), 0..2, listeners()).prop_map(|(name, age, listeners)| {
        resource(
            "ListenerSet",
            name,
            age,
            json!({"parentRef": {"namespace": "x", "name": "a"}, "listeners": listeners}),
        )
    });
    let parents = vec![
        json!({"namespace": "x", "name": "a"}),
        json!({"name": "a"}),
        json!({"namespace": "x", "name": "b", "sectionName": "a"}),
        json!({"kind": "ListenerSet", "name": "a"}),
    ];
    let (own, foreign) =
        (json!({"name": "a", "port": 80}), json!({"namespace": "y", "name": "b", "port": 80}));
    let rules = vec![
        json!({"backendRefs": [own]}),
        json!({"matches": [{"path": {"value": "/p"}}], "backendRefs": [own, foreign]}),
        json!({"matches": [{"headers": [{"name": "a", "value": "b"}]}], "backendRefs": [foreign]}),
        json!({"matches": [{"path": {"type": "RegularExpression", "value": "/("}}]}),
        json!({"filters": [{"type": "RequestMirror", "requestMirror": {"backendRef": foreign}}], "backendRefs": [own]}),
        json!({"filters": [{"type": "ExtensionRef"}], "backendRefs": [own]}),
    ];
    let routes = (
        select(&["HTTPRoute", "HTTPRoute", "GRPCRoute", "TLSRoute"][..]),
        name(),
        0..2,
        subsequence(parents, 1..4),
        subsequence(vec!["a.test", "b.test", "*.test"], 0..3),
        subsequence(rules, 1..4),
    );
    let routes = routes.prop_map(|(kind, name, age, parents, hosts, rules)| {
        resource(kind, name, age, json!({"parentRefs": parents, "hostnames": hosts, "rules": rules}))
    });
    let grants = (name(), select(&["HTTPRoute", "Gateway"][..]), select(&["x", "y"][..])).prop_map(
        |(name, kind, from)| {
            let from = json!([{"group": "gateway.networking.k8s.io", "kind": kind, "namespace": from}]);
            resource(
                "ReferenceGrant",
                name,
                0,
                json!({"from": from, "to": [{"kind": "Service"}, {"kind": "Secret"}]}),
            )
        },
    );
    let policies = (name(), 0..2, any::<bool>()).prop_map(|(name, age, is_public)| {
        let validation = match is_public {
            true => json!({"hostname": "a.test", "wellKnownCACertificates": "System"}),
            false => json!({"hostname": "a.test", "caCertificateRefs": [{"group": "", "kind": "Secret", "name": "a"}]}),
        };
        let targets = json!([{"group": "", "kind": "Service", "name": "a"}]);
        resource("BackendTLSPolicy", name, age, json!({"targetRefs": targets, "validation": validation}))
    });
    let issued = rcgen::generate_simple_self_signed(["*.test".to_owned()]).unwrap();
    let pair = json!({"tls.crt": issued.cert.pem(), "tls.key": issued.signing_key.serialize_pem(), "ca.crt": issued.cert.pem()});
    let others = select(vec![
        object("v1", "Secret", "x/a").with("stringData", pair),
        object("v1", "Namespace", "x").with("metadata.labels", json!({"team": "a"})),
        object("v1", "Namespace", "x").with("metadata.labels", json!({"team": "b"})),
        resource("GatewayClass", "postern", 0, json!({"controllerName": GatewayOptions::DEFAULT_CONTROLLER})),
        service("x/a", json!([{"port": 80}])),
        service("y/b", json!([{"port": 80, "appProtocol": "kubernetes.io/h2c"}])),
    ]);
    prop_oneof![4 => gateways, 1 => sets, 8 => routes, 2 => grants, 2 => policies, 6 => others, 3 => any_object()]
}

/// Of Ingress's world, or of Gateway API's with a little of the other.
fn any_objects(most: usize) -> impl Strategy<Value = Vec<Value>> {
    prop_oneof![
        prop::collection::vec(any_object(), 0..most),
        prop::collection::vec(any_resource(), 0..2 * most)
    ]
}

/// A store with a class for each dialect, and the options that serve both.
pub fn both_dialects() -> (Store, Options) {
    let class = |dialect: Dialect| {
        object("networking.k8s.io/v1", "IngressClass", dialect.class())
            .with("spec.controller", dialect.controller())
    };
    let controller_classes = DIALECTS.map(|dialect| dialect.controller().to_owned()).into();
    let store = World::of(&[class(DIALECTS[0]), class(DIALECTS[1]), object("v1", "ConfigMap", "x/a")]).store;
    (store, Options { controller_classes, config_map: "x/a".parse().ok(), ..Options::default() })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_table_does_not_depend_on_arrival_order(objects in any_objects(16), seed: u64) {
        let mut objects = manifest(&objects).objects;
        objects.sort_by_key(|(object, _)| object.reference());
        objects.dedup_by_key(|(object, _)| object.reference());
        let mut random = fastrand::Rng::with_seed(seed);
        let [one, other] = [(); 2].map(|()| {
            random.shuffle(&mut objects);
            let (mut store, options) = both_dialects();
            objects.iter().for_each(|(object, _)| store.insert(object.clone()));
            compile(&store, &options)
        });
        prop_assert_eq!(one, other);
    }

    #[test]
    fn a_compiler_with_a_memory_agrees_with_a_new_one(
        objects in any_objects(25),
        seed: u64,
        host_ownership: bool,
        max_routes_per_namespace in 2..9usize,
    ) {
        let (mut store, options) = both_dialects();
        let options = Options { host_ownership, max_routes_per_namespace, ..options };
        let mut compiler = Compiler::new(options.clone());
        let mut random = fastrand::Rng::with_seed(seed);
        for object in objects {
            let (object, _) = manifest(&[object]).objects.remove(0);
            if random.u8(..5) == 0 { store.remove(object.kind(), &object.key()) } else { store.insert(object) }
            prop_assert_eq!(compiler.compile(&store), compile(&store, &options));
        }
    }

    #[test]
    fn a_damaged_manifest_parses_or_has_a_place(at in 0..SITE.len(), cut in 0..20usize, junk in "[-:&*<{}\\[\\]'\"|>!%#? \n\té]{0,6}") {
        let text = format!("{}{junk}{}", &SITE[..at], &SITE[SITE.len().min(at + cut)..]);
        if let Err(broken) = Manifest::parse("f", text.into()) {
            prop_assert!(broken.place.unwrap().line >= 1);
        }
    }

    #[test]
    fn a_refused_annotation_changes_nothing(at in 0..70usize, junk in "[%/.:,\"{}0-9é]{0,5}") {
        for annotation in Annotation::all() {
            let (start, end) = annotation.example.split_at(at % (annotation.example.len() + 1));
            let mut settings = Settings::default();
            if (annotation.parse)(&format!("{start}{junk}{end}"), &mut settings).is_err() {
                prop_assert_eq!(settings, Settings::default());
            }
        }
    }
}

/// Or the properties above would hold of empty tables.
#[test]
fn the_generated_gateways_often_serve_routes() {
    let (mut runner, strategy) = (TestRunner::deterministic(), prop::collection::vec(any_resource(), 0..32));
    let serves = |objects: Vec<Value>| {
        World::of(&objects).compile().spec.gateway_listeners().any(|listener| !listener.hosts().is_empty())
    };
    let served = (0..60).filter(|_| serves(strategy.new_tree(&mut runner).unwrap().current())).count();
    assert!(served >= 15, "{served} of 60");
}

#[test]
fn a_host_that_did_not_change_is_the_same_allocation() {
    let with = |path| [ingress("a", "a.test", &["Prefix / a"]), ingress("b", "b.test", &[path])];
    let (mut world, mut compiler) = (World::of(&with("Prefix / b")), Compiler::new(Options::default()));
    let before = compiler.compile(&world.store).spec.ingress().hosts().iter().cloned().collect::<Vec<_>>();
    world.set(&with("Exact / b"));
    let after = compiler.compile(&world.store).spec.ingress().hosts().iter().cloned().collect::<Vec<_>>();
    assert!(Arc::ptr_eq(&before[0], &after[0]) && before[1] != after[1]);
}
