//! From a route's Service and port to addresses.

use postern_compiler::annotations::NGINX;
use postern_compiler::{Code, Provenance, Store};
use postern_core::spec::{Action, Destination, HttpVersion, Reason};
use serde_json::{Value, json};

use crate::world::{Edit, World, ingress, object, service, slice};

fn app() -> Value {
    ingress("app", "a.test", &["Prefix / app"])
}

fn destination(world: &World) -> Destination {
    world.compile().spec.backends.values().next().unwrap().clone()
}

fn at(addresses: &[&str]) -> Destination {
    Destination::Endpoints(addresses.iter().map(|address| address.parse().unwrap()).collect())
}

fn pod(address: &str, port_name: &str, port: u16, conditions: Value) -> Value {
    let ports = json!([{"name": "metrics", "port": 9}, {"name": port_name, "port": port}]);
    slice(
        &address.replace(':', "-"),
        "app",
        ports,
        json!([{"addresses": [address, "10.9.9.9"], "conditions": conditions}]),
    )
}

fn ports(name: &str) -> Value {
    service(
        "app",
        json!([{"name": "dns", "port": 80, "protocol": "UDP"}, {"name": name, "port": 80, "targetPort": 9}]),
    )
}

#[test]
fn ready_endpoints_of_one_family_are_used_and_terminating_ones_only_alone() {
    let objects = [
        app(),
        ports("http"),
        pod("10.0.0.9", "http", 1, json!({"ready": false})),
        pod("10.0.0.3", "http", 1, json!({"ready": false, "terminating": true})),
        pod("fd00::1", "http", 1, json!({})),
        pod("10.0.0.1", "http", 8080, json!(null)),
        pod("10.0.0.2", "http", 9090, json!({"ready": true})),
    ];
    let first = |count: usize| destination(&World::of(&objects[..count]));
    assert_eq!(first(1), Destination::Unavailable(Reason::NoService));
    assert_eq!(first(3), Destination::Unavailable(Reason::NoEndpoints));
    assert_eq!(first(4), at(&["10.0.0.3:1"]));
    assert_eq!(first(5), at(&["[fd00::1]:1"]));
    assert_eq!(first(7), at(&["10.0.0.1:8080", "10.0.0.2:9090"]));
}

#[test]
fn renaming_a_port_leaves_no_gap_in_either_order() {
    let named = |[in_service, in_slice]: [&str; 2]| {
        [app(), ports(in_service), pod("10.0.0.1", in_slice, 1, json!({}))]
    };
    for halfway in [["web", "http"], ["http", "web"]] {
        let mut world = World::default();
        for names in [["http", "http"], halfway, halfway, ["web", "web"]] {
            world.set(&named(names));
            assert_eq!(destination(&world), at(&["10.0.0.1:1"]));
        }
        assert_eq!(destination(&World::of(&named(halfway))), Destination::Unavailable(Reason::NoEndpoints));
    }
}

#[test]
fn an_external_name_from_a_cluster_needs_the_option() {
    let mut world = World { store: Store::new(Provenance::Cluster), ..World::default() };
    let external = object("v1", "Service", "app")
        .with("spec", json!({"type": "ExternalName", "externalName": "b.test"}));
    world.set(&[app().annotated("kubernetes.io/", "ingress.class", "postern"), external]);
    assert_eq!(destination(&world), Destination::Unavailable(Reason::UnsupportedBackend));
    assert_eq!(world.codes(), [Code::ExternalNameRefused]);
    world.options.allow_external_name = true;
    assert_eq!(destination(&world), Destination::External { host: "b.test".into(), port: 80 });
}

#[test]
fn the_nginx_dialect_dials_an_external_name_on_its_target_port() {
    let class = object("networking.k8s.io/v1", "IngressClass", "nginx")
        .with("spec.controller", "k8s.io/ingress-nginx");
    for (listed, target, port) in [(80, json!(8080), 8080), (80, json!("web"), 80), (81, json!(80), 80)] {
        let ports = json!([{"port": listed, "targetPort": target}]);
        let external = object("v1", "Service", "app")
            .with("spec", json!({"type": "ExternalName", "externalName": "b.test", "ports": ports}));
        let mut world = World { store: Store::new(Provenance::Cluster), ..World::default() };
        (world.options.ingress_classes, world.options.class_by_name) = (vec!["nginx".into()], true);
        world.set(&[app().with("spec.ingressClassName", "nginx"), class.clone(), external]);
        assert_eq!(destination(&world), Destination::External { host: "b.test".into(), port });
    }
}

#[test]
fn the_annotation_chooses_the_protocol_and_otherwise_app_protocol_does() {
    for (app_protocol, annotation, wanted) in [
        ("kubernetes.io/h2c", None, (HttpVersion::Http2, false)),
        ("kubernetes.io/wss", None, (HttpVersion::Http1, true)),
        ("example.com/other", None, (HttpVersion::Http1, false)),
        ("kubernetes.io/h2c", Some("https"), (HttpVersion::Http1, true)),
        ("", Some("GRPCS"), (HttpVersion::Http2, true)),
    ] {
        let app = annotation.map_or_else(app, |value| app().annotated(NGINX, "backend-protocol", value));
        let world = World::of(&[app, service("app", json!([{"port": 80, "appProtocol": app_protocol}]))]);
        let Action::Forward(targets) = &world.route("a.test", "/").unwrap().action else { panic!() };
        assert_eq!((targets[0].transport.version, targets[0].transport.tls.is_some()), wanted);
    }
}
