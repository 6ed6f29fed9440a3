//! What the commands say of Gateway API's routes.

mod check;
mod diff;
mod explain;
mod tables;

use testkit::gateway::{gateway, listener};
use testkit::{Authority, Objects, Value, config_map, json};

use crate::command::run;
use crate::manual;

#[test]
fn the_manual_shows_real_output() {
    for (page, command) in [
        ("docs/explain.md", "explain http://api.example.com/orders/7"),
        ("docs/checking.md", "check"),
        ("docs/checking.md", "routes"),
    ] {
        let line = format!("{command} --manifests docs/examples/gateway.yaml");
        manual::shows(page, &line, &run(&line).stdout);
    }
}

/// The Gateway `edge`, from lines such as `http HTTP 80`.
fn edge<const N: usize>(listeners: [&str; N]) -> Value {
    gateway("edge", listeners.map(listener))
}

/// The same, asking its clients for certificates.
fn validating(mut gateway: Value, authority: &Authority) -> Vec<Value> {
    let validation = json!({"caCertificateRefs": [{"group": "", "kind": "ConfigMap", "name": "ca"}]});
    gateway["spec"]["tls"] = json!({"frontend": {"default": {"validation": validation}}});
    (gateway, config_map("ca", [("ca.crt", &*authority.pem())])).objects()
}

/// A rule's fields for one match.
fn asking(conditions: Value) -> Value {
    json!({"matches": [conditions]})
}

fn header(name: &str, value: &str) -> Value {
    asking(json!({"headers": [{"name": name, "value": value}]}))
}

fn sets_header(name: &str, value: &str) -> Value {
    json!({"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": [{"name": name, "value": value}]}})
}

/// `how` is `ReplaceFullPath` or `ReplacePrefixMatch`.
fn rewrites(how: &str, path: &str) -> Value {
    json!({"type": "URLRewrite", "urlRewrite": {"path": {"type": how, how.replacen('R', "r", 1): path}}})
}

fn mirrors(service: &str, percent: u8) -> Value {
    let mirror = json!({"backendRef": {"name": service, "port": 80}, "percent": percent});
    json!({"type": "RequestMirror", "requestMirror": mirror})
}

/// One field of each of a list's entries.
fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    let entries = list.as_array().unwrap_or_else(|| panic!("{list}"));
    entries.iter().map(|entry| entry[field].as_str().unwrap()).collect()
}
