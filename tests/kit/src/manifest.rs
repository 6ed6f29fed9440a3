//! Kubernetes objects as JSON values. The builders cover the usual; edit the value for the rest.

use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use crate::Backend;

/// Where objects go unless they are told otherwise.
pub const NAMESPACE: &str = "shop";
pub const CONTROLLER: &str = "postern.dev/ingress-controller";

/// Anything that stands for Kubernetes objects, tuples and lists of such things included.
pub trait Objects {
    fn objects(&self) -> Vec<Value>;

    /// The same objects in another namespace.
    fn in_namespace(&self, namespace: &str) -> Vec<Value> {
        let mut objects = self.objects();
        for found in objects.iter_mut().filter_map(|object| object.pointer_mut("/metadata/namespace")) {
            *found = namespace.into();
        }
        objects
    }
}

/// The text of a manifest file.
pub fn documents(objects: impl Objects) -> String {
    objects.objects().iter().map(|object| format!("---\n{object}\n")).collect()
}

/// A namespaced object with the given top-level `fields`.
pub fn object(api_version: &str, kind: &str, name: &str, mut fields: Value) -> Value {
    fields["apiVersion"] = api_version.into();
    fields["kind"] = kind.into();
    fields["metadata"]["name"] = name.into();
    fields["metadata"]["namespace"] = NAMESPACE.into();
    fields
}

pub fn ingress(name: &str) -> Ingress {
    Ingress(object("networking.k8s.io/v1", "Ingress", name, json!({"spec": {}})))
}

/// A Service with the port `http` (80) and no endpoints.
pub fn service(name: &str) -> Service {
    let service = object("v1", "Service", name, json!({"spec": {"clusterIP": "None"}}));
    Service { name: name.into(), service, slices: Vec::new() }.ports([("http", 80)])
}

pub fn secret<'a>(name: &str, data: impl IntoIterator<Item = (&'a str, &'a str)>) -> Value {
    let data: Map<_, _> =
        data.into_iter().map(|(key, value)| (key.into(), BASE64_STANDARD.encode(value).into())).collect();
    object("v1", "Secret", name, json!({"data": data}))
}

pub fn config_map<'a>(name: &str, data: impl IntoIterator<Item = (&'a str, &'a str)>) -> Value {
    let data: Map<_, _> = data.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
    object("v1", "ConfigMap", name, json!({"data": data}))
}

pub fn ingress_class(name: &str, controller: &str, default: bool) -> Value {
    let annotations = json!({"ingressclass.kubernetes.io/is-default-class": default.to_string()});
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "IngressClass",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"controller": controller},
    })
}

#[derive(Clone)]
pub struct Ingress(pub Value);

impl Ingress {
    /// A rule, hostless for `""`. A path reads `"Prefix /a -> app:80"`; the port is a number or a name, and 80
    /// when left out.
    pub fn host(mut self, host: &str, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let paths: Vec<_> = paths.into_iter().map(|path| path_rule(path.as_ref())).collect();
        let mut rule = json!({"http": {"paths": paths}});
        if !host.is_empty() {
            rule["host"] = host.into();
        }
        push(&mut self.0["spec"]["rules"], rule);
        self
    }

    pub fn default_backend(mut self, backend: &str) -> Self {
        self.0["spec"]["defaultBackend"] = backend_reference(backend);
        self
    }

    pub fn tls<'a>(mut self, secret: &str, hosts: impl IntoIterator<Item = &'a str>) -> Self {
        push(&mut self.0["spec"]["tls"], json!({"secretName": secret, "hosts": Vec::from_iter(hosts)}));
        self
    }

    /// `postern/`, `nginx/` and `bridge/` stand for those projects' full prefixes.
    pub fn annotate(mut self, key: &str, value: impl ToString) -> Self {
        let key = match key.split_once('/') {
            Some((short @ ("postern" | "nginx"), name)) => format!("{short}.ingress.kubernetes.io/{name}"),
            Some(("bridge", name)) => format!("ingress-gateway-bridge.colah16.github.io/{name}"),
            _ => key.to_owned(),
        };
        self.0["metadata"]["annotations"][key] = value.to_string().into();
        self
    }

    pub fn class(mut self, class: &str) -> Self {
        self.0["spec"]["ingressClassName"] = class.into();
        self
    }

    pub fn namespace(mut self, namespace: &str) -> Self {
        self.0["metadata"]["namespace"] = namespace.into();
        self
    }

    /// Created this many seconds into a fixed minute, so a lower number is older.
    pub fn created(mut self, second: u8) -> Self {
        self.0["metadata"]["creationTimestamp"] = format!("2026-01-01T00:00:{second:02}Z").into();
        self
    }
}

/// A Service and its EndpointSlices, one for each endpoint.
#[derive(Clone)]
pub struct Service {
    name: String,
    pub service: Value,
    pub slices: Vec<Value>,
}

impl Service {
    /// Replaces the ports. Each target port has its port's name.
    pub fn ports<'a>(mut self, ports: impl IntoIterator<Item = (&'a str, u16)>) -> Self {
        let port = |(name, port)| json!({"name": name, "port": port, "targetPort": name});
        self.service["spec"]["ports"] = ports.into_iter().map(port).collect();
        self
    }

    /// For the first port.
    pub fn app_protocol(mut self, protocol: &str) -> Self {
        self.service["spec"]["ports"][0]["appProtocol"] = protocol.into();
        self
    }

    pub fn external_name(mut self, name: &str, port: u16) -> Self {
        let ports = json!([{"name": "http", "port": port}]);
        self.service["spec"] = json!({"type": "ExternalName", "externalName": name, "ports": ports});
        self
    }

    /// A ready endpoint for the first port.
    pub fn endpoint(self, address: SocketAddr) -> Self {
        self.endpoint_with(address, json!({"ready": true}))
    }

    pub fn endpoint_with(self, address: SocketAddr, conditions: Value) -> Self {
        let port = self.service["spec"]["ports"][0]["name"].as_str().unwrap_or_default().to_owned();
        self.slice(&port, address, conditions)
    }

    /// An endpoint for the port with this name.
    pub fn slice(mut self, port: &str, address: SocketAddr, conditions: Value) -> Self {
        let fields = json!({
            "metadata": {"labels": {"kubernetes.io/service-name": self.name}},
            "addressType": if address.is_ipv4() { "IPv4" } else { "IPv6" },
            "ports": [{"name": port, "port": address.port()}],
            "endpoints": [{"addresses": [address.ip()], "conditions": conditions}],
        });
        let name = format!("{}-{}", self.name, self.slices.len());
        self.slices.push(object("discovery.k8s.io/v1", "EndpointSlice", &name, fields));
        self
    }
}

impl Objects for Value {
    fn objects(&self) -> Vec<Value> {
        vec![self.clone()]
    }
}

impl Objects for Ingress {
    fn objects(&self) -> Vec<Value> {
        self.0.objects()
    }
}

impl Objects for Service {
    fn objects(&self) -> Vec<Value> {
        (&self.service, &self.slices).objects()
    }
}

/// A backend stands for a Service of its name, with it as the only endpoint.
impl Objects for Backend {
    fn objects(&self) -> Vec<Value> {
        self.service().objects()
    }
}

impl<T: Objects> Objects for &T {
    fn objects(&self) -> Vec<Value> {
        T::objects(self)
    }
}

impl<T: Objects> Objects for Vec<T> {
    fn objects(&self) -> Vec<Value> {
        self.iter().flat_map(T::objects).collect()
    }
}

impl<T: Objects, const N: usize> Objects for [T; N] {
    fn objects(&self) -> Vec<Value> {
        self.iter().flat_map(T::objects).collect()
    }
}

impl Objects for () {
    fn objects(&self) -> Vec<Value> {
        Vec::new()
    }
}

macro_rules! tuples {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<$($part: Objects),*> Objects for ($($part,)*) {
            fn objects(&self) -> Vec<Value> {
                [$(self.$index.objects()),*].concat()
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5));

fn path_rule(text: &str) -> Value {
    let (matcher, backend) = text.split_once(" -> ").expect("a path reads `Prefix /a -> app:80`");
    let backend = backend_reference(backend);
    match matcher.split_once(' ') {
        Some((kind, path)) => json!({"pathType": kind, "path": path, "backend": backend}),
        None => json!({"pathType": matcher, "backend": backend}),
    }
}

fn backend_reference(text: &str) -> Value {
    let (name, port) = text.split_once(':').unwrap_or((text, "80"));
    let port = port.parse::<u16>().map_or_else(|_| json!({"name": port}), |number| json!({"number": number}));
    json!({"service": {"name": name, "port": port}})
}

fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}
