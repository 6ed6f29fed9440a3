//! Large sets of routes. Route `n` has its own Ingress or HTTPRoute, and the Service `app-n`.

use serde_json::json;
use testkit::{Value, ingress, object};

const GATEWAY_API: &str = "gateway.networking.k8s.io/v1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Shape {
    /// A host for each Ingress
    Hosts,
    /// All on one host
    Paths,
    /// A host for each HTTPRoute, all on one Gateway
    HttpRoutes,
}

impl Shape {
    pub const ALL: [Self; 3] = [Self::Hosts, Self::Paths, Self::HttpRoutes];

    pub fn name(self) -> &'static str {
        match self {
            Self::Hosts => "hosts",
            Self::Paths => "paths",
            Self::HttpRoutes => "HTTPRoutes",
        }
    }

    /// The host and the prefix.
    pub fn place(self, route: usize) -> (String, String) {
        match self {
            Self::Hosts | Self::HttpRoutes => (format!("site-{route}.example.test"), "/".into()),
            Self::Paths => ("site.example.test".into(), format!("/section-{route}/")),
        }
    }

    pub fn route(self, route: usize, service: usize) -> Value {
        let ((host, prefix), name, service) =
            (self.place(route), format!("site-{route}"), format!("app-{service}"));
        if self != Self::HttpRoutes {
            return ingress(&name).host(&host, [format!("Prefix {prefix} -> {service}")]).0;
        }
        let rule =
            json!({"matches": [{"path": {"value": prefix}}], "backendRefs": [{"name": service, "port": 80}]});
        let spec = json!({"parentRefs": [{"name": "edge"}], "hostnames": [host], "rules": [rule]});
        object(GATEWAY_API, "HTTPRoute", &name, json!({"spec": spec}))
    }

    /// What the routes attach to.
    pub fn parents(self) -> Vec<Value> {
        let class = json!({
            "apiVersion": GATEWAY_API,
            "kind": "GatewayClass",
            "metadata": {"name": "postern"},
            "spec": {"controllerName": "postern.dev/gateway-controller"},
        });
        let listener = json!({"name": "http", "port": 80, "protocol": "HTTP"});
        let gateway = json!({"spec": {"gatewayClassName": "postern", "listeners": [listener]}});
        if self == Self::HttpRoutes {
            vec![class, object(GATEWAY_API, "Gateway", "edge", gateway)]
        } else {
            Vec::new()
        }
    }
}
