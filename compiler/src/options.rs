//! What the operator chooses: how objects are read.

use std::sync::Arc;

use postern_core::request::PublicPorts;
use postern_core::spec::{Dialect, FirewallEngine, GeoIpDatabase, Name};

use crate::{NamespaceSelector, NamespacedName, SharedHost};

/// How objects are compiled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// Forces one dialect on every Ingress.
    pub dialect: Option<Dialect>,
    /// Values of the legacy class annotation that are managed. Empty means the dialect's default.
    pub ingress_classes: Vec<String>,
    /// Values of an IngressClass's `spec.controller` that are managed. Empty means the dialect's default.
    pub controller_classes: Vec<String>,
    pub default_certificate: Option<NamespacedName>,
    /// Serve ExternalName Services that come from a cluster.
    pub allow_external_name: bool,
    /// Serve none, whatever the dialect or the source.
    pub disable_external_name: bool,
    /// The namespaces whose Services may lead to other namespaces' Pods and to nodes. `*` is all.
    pub cross_namespace_endpoints: Vec<String>,
    /// Refuse other namespaces' paths on a host in the ingress-nginx dialect too.
    pub host_ownership: bool,
    pub shared_hosts: Vec<SharedHost>,
    /// The hosts that an Ingress's `auth-url` and `mirror-target` may name, each a name or `*.name`. Empty is any.
    pub url_hosts: Vec<String>,
    pub preserve_header_case: bool,
    pub max_routes_per_namespace: usize,
    pub max_patterns_per_namespace: usize,
    /// An IngressClass is also managed if it has one of our class names.
    pub class_by_name: bool,
    /// Serve the Ingresses that name no class.
    pub serve_without_class: bool,
    /// ingress-nginx's ConfigMap of settings.
    pub config_map: Option<NamespacedName>,
    /// The operator has chosen to do without it.
    pub no_config_map: bool,
    pub tcp_services: Option<NamespacedName>,
    pub udp_services: Option<NamespacedName>,
    /// The Service for custom errors, and in the ingress-nginx dialect for what no rule matches.
    pub default_backend: Option<NamespacedName>,
    pub ssl_passthrough: bool,
    pub allow_snippets: bool,
    /// Ignore the rewrite targets that ingress-nginx ignores when it validates annotations.
    pub validate_annotations: bool,
    /// Takes the place of ingress-nginx's. It ends in `/`.
    pub annotations_prefix: Option<Name>,
    /// Serve only the Ingresses of these namespaces.
    pub namespace_selector: Option<NamespaceSelector>,
    /// Leave out each Ingress that has a default backend.
    pub disable_catch_all: bool,
    /// Where we run. A Service with `trafficDistribution` prefers the endpoints that are hinted for there.
    pub zone: Option<Name>,
    pub node: Option<Name>,
    /// So does every other Service that has hints.
    pub follows_all_hints: bool,
    /// What the `OTEL_*` variables say.
    pub tracing: Option<postern_core::spec::Tracing>,
    /// The Secret with the keys for session tickets.
    pub ticket_secret: Option<NamespacedName>,
    pub capabilities: Capabilities,
    pub gateways: GatewayOptions,
}

/// What the build and its files provide.
#[derive(Clone, Debug, Default)]
pub struct Capabilities {
    pub geoip: Vec<Arc<GeoIpDatabase>>,
    pub firewall: Option<&'static dyn FirewallEngine>,
    /// Only a running proxy knows this.
    pub lacks_limit_store: bool,
}

/// A process has at most one engine.
impl PartialEq for Capabilities {
    fn eq(&self, other: &Self) -> bool {
        (&self.geoip, self.firewall.is_some(), self.lacks_limit_store)
            == (&other.geoip, other.firewall.is_some(), other.lacks_limit_store)
    }
}

impl Eq for Capabilities {}

/// Which Gateways are managed, and where their listeners go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GatewayOptions {
    /// The `controllerName` of our GatewayClasses, if the operator gave one.
    pub controller: Option<String>,
    /// Our own Service. With it, some Gateways get a Service like it; without, all share the Ingress sockets.
    pub services: Option<NamespacedName>,
    /// The namespaces whose Gateways do. `*` is all, and none means that of our own Service.
    pub service_namespaces: Vec<String>,
    /// Those that share the Ingress sockets all the same.
    pub shared: Vec<NamespacedName>,
    /// Listeners on these ports, as on 80 and 443, are the ones that can share.
    pub public_ports: PublicPorts,
    /// The ports of the shared sockets, when they are open.
    pub listening: Option<PublicPorts>,
    /// The other ports that the process listens on.
    pub reserved: Vec<u16>,
    /// The table is for reading, and serves nothing. It then does without what a reader is seldom shown: a
    /// listener needs no Secret, a route's rules no Gateway, and a Gateway's own address no cluster.
    pub is_offline: bool,
}

impl GatewayOptions {
    pub const DEFAULT_CONTROLLER: &str = "postern.dev/gateway-controller";

    pub fn controller(&self) -> &str {
        self.controller.as_deref().unwrap_or(Self::DEFAULT_CONTROLLER)
    }

    /// Whether the namespace's Gateways may have a Service made for them.
    pub(crate) fn orders_services(&self, namespace: &str) -> bool {
        match &self.service_namespaces[..] {
            [] => self.services.as_ref().is_some_and(|own| *own.namespace == *namespace),
            listed => listed.iter().any(|name| name == "*" || name == namespace),
        }
    }

    /// Those that the process listens on whatever the table says.
    pub fn fixed_ports(&self) -> impl Iterator<Item = u16> {
        self.listening.iter().flat_map(|ports| [ports.http, ports.https]).chain(self.reserved.iter().copied())
    }
}

impl Options {
    pub const DEFAULT_MAX_ROUTES_PER_NAMESPACE: usize = 100_000;
    pub const DEFAULT_MAX_PATTERNS_PER_NAMESPACE: usize = 25_000;

    /// The dialect of what no class speaks for, such as a host that no Ingress names.
    pub fn default_dialect(&self) -> Dialect {
        let serves_nginx =
            self.controller_classes.iter().any(|name| name == Dialect::IngressNginx.controller());
        self.dialect.unwrap_or(if serves_nginx { Dialect::IngressNginx } else { Dialect::Standard })
    }

    /// Whether some namespace's Services are kept from other namespaces' Pods.
    pub fn checks_endpoints(&self) -> bool {
        self.cross_namespace_endpoints.iter().all(|name| name != "*")
    }

    /// Whether some route may have the ingress-nginx dialect.
    pub fn may_serve_nginx(&self) -> bool {
        self.default_dialect() == Dialect::IngressNginx || (self.class_by_name && self.dialect.is_none())
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            dialect: None,
            ingress_classes: Vec::new(),
            controller_classes: Vec::new(),
            default_certificate: None,
            allow_external_name: false,
            disable_external_name: false,
            cross_namespace_endpoints: Vec::new(),
            host_ownership: false,
            shared_hosts: Vec::new(),
            url_hosts: Vec::new(),
            preserve_header_case: false,
            max_routes_per_namespace: Self::DEFAULT_MAX_ROUTES_PER_NAMESPACE,
            max_patterns_per_namespace: Self::DEFAULT_MAX_PATTERNS_PER_NAMESPACE,
            class_by_name: false,
            serve_without_class: false,
            config_map: None,
            no_config_map: false,
            tcp_services: None,
            udp_services: None,
            default_backend: None,
            ssl_passthrough: false,
            allow_snippets: false,
            validate_annotations: true,
            annotations_prefix: None,
            namespace_selector: None,
            disable_catch_all: false,
            zone: None,
            node: None,
            follows_all_hints: false,
            tracing: None,
            ticket_secret: None,
            capabilities: Capabilities::default(),
            gateways: GatewayOptions::default(),
        }
    }
}
