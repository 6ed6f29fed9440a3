//! Kubernetes objects, trimmed to the fields that we use. Files and the cluster decode into the same types.
//!
//! Decoding checks shapes only. Values are checked by the compiler, which can refuse one rule and keep the rest.

pub mod gateway;
pub mod route_policy;

mod config_map;
mod ingress;
mod metadata;
mod pod;
mod secret;
mod service;

use std::sync::Arc;

pub use config_map::ConfigMap;
pub use ingress::{
    Backend, HttpPath, Ingress, IngressClass, IngressRule, IngressTls, Lines, LoadBalancerAddress, PathType,
};
pub use metadata::Metadata;
pub use pod::{Node, Pod};
use postern_core::spec::ObjectRef;
pub use secret::{Secret, SecretError};
use serde::{Deserialize, Deserializer};
pub use service::{Endpoint, EndpointSlice, Family, Port, Service};

use self::gateway::{Body, Namespace, Resource};
use crate::NamespacedName;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Ingress,
    IngressClass,
    Service,
    EndpointSlice,
    Secret,
    ConfigMap,
    Pod,
    Node,
    Namespace,
    GatewayClass,
    Gateway,
    ListenerSet,
    HttpRoute,
    GrpcRoute,
    TlsRoute,
    TcpRoute,
    UdpRoute,
    ReferenceGrant,
    BackendTlsPolicy,
    RoutePolicy,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    Ingress(Arc<Ingress>),
    IngressClass(Arc<IngressClass>),
    Service(Arc<Service>),
    EndpointSlice(Arc<EndpointSlice>),
    Secret(Arc<Secret>),
    ConfigMap(Arc<ConfigMap>),
    Pod(Arc<Pod>),
    Node(Arc<Node>),
    Namespace(Arc<Namespace>),
    /// Of any of Gateway API's kinds, or a RoutePolicy.
    Resource(Arc<Resource>),
}

impl Kind {
    pub const ALL: [Self; 20] = [
        Self::Ingress,
        Self::IngressClass,
        Self::Service,
        Self::EndpointSlice,
        Self::Secret,
        Self::ConfigMap,
        Self::Pod,
        Self::Node,
        Self::Namespace,
        Self::GatewayClass,
        Self::Gateway,
        Self::ListenerSet,
        Self::HttpRoute,
        Self::GrpcRoute,
        Self::TlsRoute,
        Self::TcpRoute,
        Self::UdpRoute,
        Self::ReferenceGrant,
        Self::BackendTlsPolicy,
        Self::RoutePolicy,
    ];
    pub const ROUTES: [Self; 5] =
        [Self::HttpRoute, Self::GrpcRoute, Self::TlsRoute, Self::TcpRoute, Self::UdpRoute];

    /// Whether routes of the kind with this name get connections or datagrams, and no requests.
    pub fn is_relayed(name: &str) -> bool {
        [Self::TlsRoute, Self::TcpRoute, Self::UdpRoute].iter().any(|kind| kind.name() == name)
    }

    pub fn named(group: &str, name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name && kind.group() == group)
    }

    /// Empty for the core group.
    pub fn group(self) -> &'static str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    /// Whether it comes from a CRD, which a cluster need not have.
    pub fn is_custom(self) -> bool {
        self >= Self::GatewayClass
    }

    /// Whether it is read only to learn whose an address is. That is for a cluster's tenants, so files need none.
    pub fn only_holds_addresses(self) -> bool {
        matches!(self, Self::Pod | Self::Node)
    }

    /// Whether it is read even in a version that we do not know, because ignoring it would send traffic in the
    /// clear, or open a route.
    pub fn is_read_in_any_version(self) -> bool {
        matches!(self, Self::BackendTlsPolicy | Self::RoutePolicy)
    }

    /// Each `apiVersion` that we read, the usual one first. Older releases of Gateway API serve only the others.
    pub fn api_versions(self) -> impl Iterator<Item = String> {
        let others: &[&str] = match self {
            Self::GatewayClass | Self::Gateway | Self::HttpRoute => &["v1beta1"],
            Self::GrpcRoute | Self::TcpRoute | Self::UdpRoute => &["v1alpha2"],
            Self::TlsRoute | Self::BackendTlsPolicy => &["v1alpha3", "v1alpha2"],
            Self::ReferenceGrant => &["v1", "v1alpha2"],
            _ => &[],
        };
        let others = others.iter().map(move |version| format!("{}/{version}", self.group()));
        std::iter::once(self.api_version().to_owned()).chain(others)
    }

    pub const fn name(self) -> &'static str {
        self.names().0
    }

    pub const fn api_version(self) -> &'static str {
        self.names().1
    }

    /// Its name in URLs and in RBAC rules.
    pub const fn plural(self) -> &'static str {
        self.names().2
    }

    pub fn is_namespaced(self) -> bool {
        !matches!(self, Self::IngressClass | Self::Node | Self::Namespace | Self::GatewayClass)
    }

    pub fn decode<'de, D: Deserializer<'de>>(self, input: D) -> Result<Object, D::Error> {
        match self {
            Self::Ingress => Deserialize::deserialize(input).map(Object::Ingress),
            Self::IngressClass => Deserialize::deserialize(input).map(Object::IngressClass),
            Self::Service => Deserialize::deserialize(input).map(Object::Service),
            Self::EndpointSlice => Deserialize::deserialize(input).map(Object::EndpointSlice),
            Self::Secret => Deserialize::deserialize(input).map(Object::Secret),
            Self::ConfigMap => Deserialize::deserialize(input).map(Object::ConfigMap),
            Self::Pod => Deserialize::deserialize(input).map(Object::Pod),
            Self::Node => Deserialize::deserialize(input).map(Object::Node),
            Self::Namespace => Deserialize::deserialize(input).map(Object::Namespace),
            Self::GatewayClass => Resource::decode(self, input, Body::Class).map(Object::Resource),
            Self::Gateway => Resource::decode(self, input, Body::Gateway).map(Object::Resource),
            Self::ListenerSet => Resource::decode(self, input, Body::ListenerSet).map(Object::Resource),
            Self::HttpRoute | Self::GrpcRoute | Self::TlsRoute | Self::TcpRoute | Self::UdpRoute => {
                Resource::decode(self, input, Body::Route).map(Object::Resource)
            }
            Self::ReferenceGrant => Resource::decode(self, input, Body::Grant).map(Object::Resource),
            Self::BackendTlsPolicy => Resource::decode(self, input, Body::BackendTls).map(Object::Resource),
            Self::RoutePolicy => Resource::decode(self, input, Body::Policy).map(Object::Resource),
        }
    }

    /// The name that an object of this kind is stored under.
    pub fn key(self, identity: &NamespacedName) -> NamespacedName {
        match self.is_namespaced() {
            true => identity.clone(),
            false => NamespacedName::new("", identity.name.clone()),
        }
    }

    const fn names(self) -> (&'static str, &'static str, &'static str) {
        const GATEWAY_API: &str = "gateway.networking.k8s.io/v1";
        match self {
            Self::Ingress => ("Ingress", "networking.k8s.io/v1", "ingresses"),
            Self::IngressClass => ("IngressClass", "networking.k8s.io/v1", "ingressclasses"),
            Self::Service => ("Service", "v1", "services"),
            Self::EndpointSlice => ("EndpointSlice", "discovery.k8s.io/v1", "endpointslices"),
            Self::Secret => ("Secret", "v1", "secrets"),
            Self::ConfigMap => ("ConfigMap", "v1", "configmaps"),
            Self::Pod => ("Pod", "v1", "pods"),
            Self::Node => ("Node", "v1", "nodes"),
            Self::Namespace => ("Namespace", "v1", "namespaces"),
            Self::GatewayClass => ("GatewayClass", GATEWAY_API, "gatewayclasses"),
            Self::Gateway => ("Gateway", GATEWAY_API, "gateways"),
            Self::ListenerSet => ("ListenerSet", GATEWAY_API, "listenersets"),
            Self::HttpRoute => ("HTTPRoute", GATEWAY_API, "httproutes"),
            Self::GrpcRoute => ("GRPCRoute", GATEWAY_API, "grpcroutes"),
            Self::TlsRoute => ("TLSRoute", GATEWAY_API, "tlsroutes"),
            Self::TcpRoute => ("TCPRoute", GATEWAY_API, "tcproutes"),
            Self::UdpRoute => ("UDPRoute", GATEWAY_API, "udproutes"),
            // Every release of the CRDs serves this version.
            Self::ReferenceGrant => {
                ("ReferenceGrant", "gateway.networking.k8s.io/v1beta1", "referencegrants")
            }
            Self::BackendTlsPolicy => ("BackendTLSPolicy", GATEWAY_API, "backendtlspolicies"),
            Self::RoutePolicy => ("RoutePolicy", "postern.dev/v1alpha1", "routepolicies"),
        }
    }
}

impl Object {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Ingress(_) => Kind::Ingress,
            Self::IngressClass(_) => Kind::IngressClass,
            Self::Service(_) => Kind::Service,
            Self::EndpointSlice(_) => Kind::EndpointSlice,
            Self::Secret(_) => Kind::Secret,
            Self::ConfigMap(_) => Kind::ConfigMap,
            Self::Pod(_) => Kind::Pod,
            Self::Node(_) => Kind::Node,
            Self::Namespace(_) => Kind::Namespace,
            Self::Resource(resource) => resource.kind,
        }
    }

    pub fn key(&self) -> NamespacedName {
        match self {
            Self::Ingress(ingress) => ingress.key(),
            Self::IngressClass(class) => class.key(),
            Self::Service(service) => service.metadata.clone(),
            Self::EndpointSlice(slice) => slice.metadata.clone(),
            Self::Secret(secret) => secret.key.clone(),
            Self::ConfigMap(map) => map.key(),
            Self::Pod(pod) => pod.metadata.clone(),
            Self::Node(node) => Kind::Node.key(&node.metadata),
            Self::Namespace(namespace) => NamespacedName::new("", namespace.metadata.name.clone()),
            Self::Resource(resource) => resource.key(),
        }
    }

    pub fn reference(&self) -> ObjectRef {
        self.key().of_kind(self.kind().name())
    }
}

/// The API server writes some empty lists as `null`.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}
