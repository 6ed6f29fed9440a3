//! Builders for objects, and a store that can be asked where a request goes.

use std::sync::Arc;

use postern_compiler::manifests::{Manifest, fill};
use postern_compiler::{Code, Compiled, Dialect, Options, Store, compile};
use postern_core::spec::{Action, HostPattern, Route, Step};
use serde_json::{Value, json};

pub const SITE: &str = "\
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: site
spec:
  rules:
  - host: a.test
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: app, port: {number: 80}}}}
";

#[derive(Default)]
pub struct World {
    pub store: Store,
    pub options: Options,
}

impl World {
    pub fn of(objects: &[Value]) -> Self {
        let mut world = Self::default();
        world.set(objects);
        world
    }

    pub fn nginx(objects: &[Value]) -> Self {
        let options = Options { dialect: Some(Dialect::IngressNginx), ..Options::default() };
        Self { options, ..Self::of(objects) }
    }

    pub fn set(&mut self, objects: &[Value]) {
        fill(&mut self.store, &[Arc::new(manifest(objects))]);
    }

    pub fn compile(&self) -> Compiled {
        compile(&self.store, &self.options)
    }

    /// Without those for missing Services, which most tests leave out.
    pub fn codes(&self) -> Vec<Code> {
        let diagnostics = self.compile().diagnostics;
        diagnostics.iter().map(|found| found.code).filter(|code| *code != Code::MissingService).collect()
    }

    /// The first route that matches in the table of exactly this host pattern.
    pub fn route(&self, host: &str, path: &str) -> Option<Arc<Route>> {
        let hosts = self.compile().spec.ingress().hosts().iter().cloned().collect::<Vec<_>>();
        let named = |pattern: &HostPattern| pattern.to_string() == host;
        let host = hosts.iter().find(|known| named(&known.pattern))?;
        host.routes.iter().find(|route| route.path.matches(path.as_bytes()).unwrap()).cloned()
    }

    /// A Service's name or a status.
    pub fn outcome(&self, host: &str, path: &str) -> String {
        let Some(route) = self.route(host, path) else { return "404".to_owned() };
        match (route.policies.routing.closed, route.policies.routing.script.first(), &route.action) {
            (None, Some(Step::Redirect { status, .. }), _) => status.as_str().to_owned(),
            (None, _, Action::Forward(targets)) => targets[0].backend.service.to_string(),
            (Some(reason), ..) | (None, _, &Action::Respond(reason)) => reason.status().as_str().to_owned(),
        }
    }

    /// Checks `path=outcome` pairs.
    #[track_caller]
    pub fn expect(&self, host: &str, pairs: &str) {
        for (path, wanted) in pairs.split(' ').map(|pair| pair.rsplit_once('=').unwrap()) {
            assert_eq!(self.outcome(host, path), wanted, "{host}{path}");
        }
    }
}

/// All on one line, so that an object's place does not depend on its position.
pub fn manifest(objects: &[Value]) -> Manifest {
    Manifest::parse("test.json", serde_json::to_vec(objects).unwrap()).unwrap()
}

/// `name` may start with a namespace. Each path is `TYPE PATH SERVICE`, with `Any` for ImplementationSpecific.
pub fn ingress(name: &str, host: &str, paths: &[&str]) -> Value {
    let paths = paths.iter().map(|path| {
        let [kind, path, service] = path.split(' ').collect::<Vec<_>>()[..] else { panic!("{path}") };
        json!({"pathType": kind.replace("Any", "ImplementationSpecific"), "path": path, "backend": backend(service)})
    });
    let spec = json!({"rules": [{"host": host, "http": {"paths": paths.collect::<Vec<_>>()}}]});
    object("networking.k8s.io/v1", "Ingress", name).with("spec", spec)
}

pub fn backend(service: &str) -> Value {
    json!({"service": {"name": service, "port": {"number": 80}}})
}

pub fn service(name: &str, ports: Value) -> Value {
    object("v1", "Service", name).with("spec.ports", ports)
}

pub fn slice(name: &str, service: &str, ports: Value, endpoints: Value) -> Value {
    let slice = object("discovery.k8s.io/v1", "EndpointSlice", name)
        .with("ports", ports)
        .with("endpoints", endpoints);
    slice.with("metadata.labels", json!({"kubernetes.io/service-name": service}))
}

pub fn object(version: &str, kind: &str, name: &str) -> Value {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    json!({"apiVersion": version, "kind": kind, "metadata": {"namespace": namespace, "name": name}})
}

pub trait Edit {
    fn with(self, field: &str, value: impl Into<Value>) -> Value;
    fn annotated(self, prefix: &str, name: &str, value: &str) -> Value;
}

impl Edit for Value {
    fn with(mut self, field: &str, value: impl Into<Value>) -> Value {
        *field.split('.').fold(&mut self, |node, key| &mut node[key]) = value.into();
        self
    }

    fn annotated(mut self, prefix: &str, name: &str, value: &str) -> Value {
        self["metadata"]["annotations"][format!("{prefix}{name}")] = value.into();
        self
    }
}
