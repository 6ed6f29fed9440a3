//! ingress-nginx's ConfigMaps.

use postern_compiler::annotations::NGINX;
use postern_compiler::{Code, Provenance, Store};
use postern_core::spec::BindId;
use serde_json::{Value, json};

use crate::world::{Edit, World, ingress, object};

fn map(name: &str, data: Value) -> Value {
    object("v1", "ConfigMap", name).with("data", data)
}

fn site(settings: Value) -> [Value; 3] {
    let own = ingress("b", "b.test", &["Prefix / b"]).annotated(NGINX, "proxy-body-size", "0").annotated(
        NGINX,
        "enable-global-auth",
        "false",
    );
    [ingress("a", "a.test", &["Prefix / a"]), own, map("edge/nginx", settings)]
}

fn configured(objects: &[Value]) -> World {
    let mut world = World::nginx(objects);
    world.options.config_map = "edge/nginx".parse().ok();
    world
}

#[test]
fn a_key_is_a_default_that_an_annotation_overrides() {
    let world = configured(&site(
        json!({"proxy-body-size": "8m", "global-auth-url": "http://auth", "hsts": "false"}),
    ));
    let [a, b] = ["a.test", "b.test"].map(|host| world.route(host, "/").unwrap().policies.clone());
    assert_eq!(
        (a.routing.max_body_bytes, a.access.external_auth.is_some(), a.response.hsts.is_some()),
        (Some(8 << 20), true, false)
    );
    assert_eq!((b.routing.max_body_bytes, b.access.external_auth.is_some()), (None, false));
    assert_eq!(world.codes(), []);
}

#[test]
fn without_its_access_rules_a_proxy_does_not_start() {
    let invalid = [
        json!({"whitelist-source-range": "10.0.0.0/33"}),
        json!({"global-auth-url": "auth"}),
        json!({"enable-modsecurity": "true"}),
    ];
    let invalid = invalid.map(site);
    for objects in invalid.iter().map(|objects| &objects[..]).chain([&site(json!({}))[..2]]) {
        let world = configured(objects);
        assert!(!world.compile().may_start(), "{objects:?}");
        world.expect("a.test", "/=503");
    }
}

#[test]
fn a_bad_guard_keeps_its_last_good_value_while_other_keys_change() {
    let mut world = configured(&site(json!({"whitelist-source-range": "10.0.0.0/8"})));
    let good = world.route("a.test", "/").unwrap().policies.access.addresses.clone();
    let bad = |size| site(json!({"whitelist-source-range": "oops", "proxy-body-size": size}));
    for (objects, limit) in [(&bad("2")[..], 2), (&bad("3")[..], 3), (&bad("4")[..2], 3), (&bad("5")[..], 5)]
    {
        world.set(objects);
        let policies = world.route("a.test", "/").unwrap().policies.clone();
        assert_eq!(
            (&policies.access.addresses, policies.routing.max_body_bytes, policies.routing.closed),
            (&good, Some(limit), None)
        );
        assert_eq!(world.codes(), [Code::StaleConfigMap]);
    }
}

#[test]
fn each_key_without_its_effect_is_reported() {
    let world = configured(&site(
        json!({"enable-syslog": "true", "use-gzpi": "true", "worker-processes": "many", "hsts": "?"}),
    ));
    assert_eq!(world.codes(), [Code::IgnoredSetting; 4]);
    assert!(world.compile().diagnostics.iter().any(|found| found.fix.contains("`use-gzip`")));
    assert!(world.route("a.test", "/").unwrap().policies.response.compression.is_none());
}

#[test]
fn tcp_and_udp_ports_are_served() {
    let tcp = json!({"5432": "db/postgres:5432", "22": "git/ssh:ssh::PROXY", "0": "a/b:1", "25": "mail:25"});
    let mut world = World::nginx(&[map("edge/tcp", tcp), map("edge/udp", json!({"53": "dns/dns:53"}))]);
    (world.options.tcp_services, world.options.udp_services) =
        ("edge/tcp".parse().ok(), "edge/udp".parse().ok());
    let spec = world.compile().spec;
    let ports = spec
        .streams()
        .map(|(socket, route)| (socket.bind, route.expects_proxy_header, route.sends_proxy_header));
    assert_eq!(
        ports.collect::<Vec<_>>(),
        [
            (BindId::Port(22), false, true),
            (BindId::Port(5432), false, false),
            (BindId::UdpPort(53), false, false)
        ]
    );
    assert!(spec.streams().all(|(_, route)| spec.backends.get(&route.backend).is_some()));
    assert_eq!(world.codes(), [Code::PortNotServed; 2]);
}

#[test]
fn a_tcp_port_that_cannot_work_is_reported() {
    let spec =
        json!({"type": "ExternalName", "externalName": "b.test", "ports": [{"port": 1, "targetPort": 2}]});
    let external = object("v1", "Service", "db/far").with("spec", spec);
    for (port, value, is_allowed, codes, dialled) in [
        ("5432", "db/far:1", true, &[][..], Some(2)),
        ("5432", "db/far:1", false, &[Code::ExternalNameRefused], Some(1)),
        ("5432", "db/far:pg", true, &[Code::MissingPort], None),
        ("10254", "db/far:1", true, &[Code::PortNotServed], None),
    ] {
        let mut world = World { store: Store::new(Provenance::Cluster), ..World::default() };
        world.set(&[map("edge/tcp", json!({port: value})), external.clone()]);
        (world.options.tcp_services, world.options.allow_external_name) =
            ("edge/tcp".parse().ok(), is_allowed);
        world.options.gateways.reserved = vec![10254];
        assert_eq!(world.codes(), codes, "{port}: {value}");
        let spec = world.compile().spec;
        assert_eq!(
            spec.streams().next().and_then(|(_, it)| it.backend.port.to_string().parse().ok()),
            dialled
        );
    }
}
