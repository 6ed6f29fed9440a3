//! Gateway API's objects as JSON values.

use serde_json::{Value, json};

use crate::{NAMESPACE, object};

pub const GATEWAY_CONTROLLER: &str = "postern.dev/gateway-controller";

/// A namespaced object of one of its kinds.
pub fn resource(kind: &str, name: &str, spec: Value) -> Value {
    object("gateway.networking.k8s.io/v1", kind, name, json!({"spec": spec}))
}

pub fn gateway_class(name: &str, controller: &str) -> Value {
    let mut class = resource("GatewayClass", name, json!({"controllerName": controller}));
    class["metadata"] = json!({"name": name});
    class
}

/// Of the class `postern`.
pub fn gateway(name: &str, listeners: impl IntoIterator<Item = Value>) -> Value {
    resource("Gateway", name, json!({"gatewayClassName": "postern", "listeners": Vec::from_iter(listeners)}))
}

/// From `NAME PROTOCOL PORT [HOSTNAME]`. For HTTPS, the Secret has the listener's name.
pub fn listener(line: &str) -> Value {
    let [name, protocol, port, hostname @ ..] = &Vec::from_iter(line.split(' '))[..] else {
        panic!("{line}")
    };
    let mut listener =
        json!({"name": name, "protocol": protocol, "port": port.parse::<u16>().expect("a port")});
    if let [hostname] = hostname {
        listener["hostname"] = json!(hostname);
    }
    match *protocol {
        "HTTPS" => listener["tls"] = json!({"certificateRefs": [{"name": name}]}),
        "TLS" => listener["tls"] = json!({"mode": "Passthrough"}),
        _ => {}
    }
    listener
}

/// `parent` is `GATEWAY` or `GATEWAY/LISTENER`.
pub fn route(
    kind: &str,
    name: &str,
    parent: &str,
    hosts: &[&str],
    rules: impl IntoIterator<Item = Value>,
) -> Value {
    let parent = match parent.split_once('/') {
        Some((gateway, listener)) => {
            json!({"namespace": NAMESPACE, "name": gateway, "sectionName": listener})
        }
        None => json!({"namespace": NAMESPACE, "name": parent}),
    };
    resource(kind, name, json!({"parentRefs": [parent], "hostnames": hosts, "rules": Vec::from_iter(rules)}))
}

pub fn http_route(name: &str, parent: &str, hosts: &[&str], rules: impl IntoIterator<Item = Value>) -> Value {
    route("HTTPRoute", name, parent, hosts, rules)
}

/// From `TYPE PATH -> SERVICE`, or `-> SERVICE` for a rule without matches. `more` adds fields to the rule.
pub fn rule(line: &str, mut more: Value) -> Value {
    let (path, service) = line.split_once("->").expect("a rule has an arrow");
    if let Some((kind, value)) = path.trim().split_once(' ') {
        if more["matches"].is_null() {
            more["matches"] = json!([{}]);
        }
        more["matches"][0]["path"] = json!({"type": kind, "value": value});
    }
    if !service.trim().is_empty() {
        more["backendRefs"] = json!([{"name": service.trim(), "port": 80}]);
    }
    more
}

/// The rules for such lines, with no other field.
pub fn rules<const N: usize>(lines: [&str; N]) -> [Value; N] {
    lines.map(|line| rule(line, json!({})))
}

pub fn policy(name: &str, spec: Value) -> Value {
    object("postern.dev/v1alpha1", "RoutePolicy", name, json!({"spec": spec}))
}

/// The fields of a rule that names a RoutePolicy.
pub fn with_policy(name: &str) -> Value {
    let reference = json!({"group": "postern.dev", "kind": "RoutePolicy", "name": name});
    json!({"filters": [{"type": "ExtensionRef", "extensionRef": reference}]})
}
