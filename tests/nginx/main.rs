//! Taking over from ingress-nginx: its routing, annotations, ConfigMap, logs and metrics, seen from outside.
#![cfg(test)]

mod addresses;
mod applications;
mod auth_cache;
mod authorities;
mod backend_tls;
mod balancing;
mod basic_auth;
mod canaries;
mod client_certificates;
mod compression;
mod config_map;
mod coverage;
mod differential;
mod empty_values;
mod external_auth;
mod fastcgi;
mod flags;
mod forgotten;
mod forwarding;
mod geoip;
mod guides;
mod heads;
mod identity;
mod limits;
mod migrating;
mod observing;
mod openssl;
mod process;
mod redirects;
mod responses;
mod retries;
mod routes;
mod selection;
mod snippets;
mod tcp;
mod tenants;
mod udp;

use testkit::{Backend, Ingress, Objects, Postern, Service, Value, ingress, service};

/// In the standard dialect.
fn postern() -> Postern {
    Postern::new(env!("CARGO_BIN_EXE_postern"))
}

/// In the ingress-nginx dialect.
fn dialect() -> Postern {
    postern().flags("--dialect ingress-nginx")
}

/// In that dialect, reading [`settings`].
fn configured() -> Postern {
    dialect().flags("--configmap edge/settings")
}

fn settings<'a>(keys: impl IntoIterator<Item = (&'a str, &'a str)>) -> Value {
    testkit::config_map("settings", keys).in_namespace("edge").remove(0)
}

/// Runs a command that does not serve, on these objects.
fn run(objects: impl Objects, line: &str) -> std::process::Output {
    let folder = testkit::tempdir().unwrap();
    testkit::write_atomically(folder.path().join("all.yaml"), testkit::documents(objects));
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_postern"));
    command.args(line.split_whitespace()).arg("--manifests").arg(folder.path()).output().unwrap()
}

/// What `check` finds in that dialect, each as `OBJECT: CAUSE. FIX [CODE]`.
fn check(objects: impl Objects, flags: &str) -> Vec<String> {
    let output = run(objects, &format!("check -o json --dialect ingress-nginx {flags}"));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let line = |found: &Value| {
        let [object, cause, fix, code] =
            ["object", "cause", "fix", "code"].map(|it| found[it].as_str().unwrap_or(""));
        format!("{object}: {cause}. {fix} [{code}]")
    };
    report["diagnostics"].as_array().unwrap().iter().map(line).collect()
}

/// The objects of those findings whose code starts so, sorted.
fn named(found: &[String], code: &str) -> Vec<String> {
    let lines = found.iter().filter(|line| line.contains(&format!("[{code}")));
    let mut names = Vec::from_iter(lines.filter_map(|line| Some(line.split([' ', ':']).nth(1)?.to_owned())));
    names.sort();
    names
}

/// All of `NAME.test` to the Service `app`, with ingress-nginx annotations.
fn site(name: &str, annotations: &[(&str, &str)]) -> Ingress {
    route(name, "app", annotations)
}

/// The same, to another Service.
fn route(name: &str, service: &str, annotations: &[(&str, &str)]) -> Ingress {
    annotated(name, annotations).host(&format!("{name}.test"), [format!("Prefix / -> {service}")])
}

/// An Ingress with ingress-nginx annotations, and no rules yet.
fn annotated(name: &str, annotations: &[(&str, &str)]) -> Ingress {
    annotations
        .iter()
        .fold(ingress(name), |so_far, (key, value)| so_far.annotate(&format!("nginx/{key}"), value))
}

/// Named `pod-0` and so on.
fn pods(count: usize) -> Vec<Backend> {
    (0..count).map(|number| Backend::start(&format!("pod-{number}"))).collect()
}

fn pool(name: &str, pods: &[Backend]) -> Service {
    pods.iter().fold(service(name), |service, pod| service.endpoint(pod.address))
}
