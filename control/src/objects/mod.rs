//! Kubernetes objects, trimmed to the fields that we use. Files and the cluster decode into the same types.
//!
//! Decoding checks shapes only. Values are checked by the compiler, which can refuse one rule and keep the rest.

mod config_map;
mod ingress;
mod metadata;
mod secret;
mod service;

use std::sync::Arc;

pub use config_map::ConfigMap;
pub use ingress::{
    Backend, HttpPath, Ingress, IngressClass, IngressRule, IngressTls, Lines, LoadBalancerAddress, PathType,
};
pub use metadata::{Annotations, Identity, Metadata};
use proxy::spec::ObjectRef;
pub use secret::{Secret, SecretError};
use serde::{Deserialize, Deserializer};
pub use service::{Endpoint, EndpointSlice, Family, Port, Service};

use crate::NamespacedName;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Ingress,
    IngressClass,
    Service,
    EndpointSlice,
    Secret,
    ConfigMap,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    Ingress(Arc<Ingress>),
    IngressClass(Arc<IngressClass>),
    Service(Arc<Service>),
    EndpointSlice(Arc<EndpointSlice>),
    Secret(Arc<Secret>),
    ConfigMap(Arc<ConfigMap>),
}

impl Kind {
    pub const ALL: [Self; 6] = [
        Self::Ingress,
        Self::IngressClass,
        Self::Service,
        Self::EndpointSlice,
        Self::Secret,
        Self::ConfigMap,
    ];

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
        self != Self::IngressClass
    }

    pub(crate) fn decode<'de, D: Deserializer<'de>>(self, input: D) -> Result<Object, D::Error> {
        match self {
            Self::Ingress => Deserialize::deserialize(input).map(Object::Ingress),
            Self::IngressClass => Deserialize::deserialize(input).map(Object::IngressClass),
            Self::Service => Deserialize::deserialize(input).map(Object::Service),
            Self::EndpointSlice => Deserialize::deserialize(input).map(Object::EndpointSlice),
            Self::Secret => Deserialize::deserialize(input).map(Object::Secret),
            Self::ConfigMap => Deserialize::deserialize(input).map(Object::ConfigMap),
        }
    }

    /// The name that an object of this kind is stored under.
    pub(crate) fn key(self, identity: &Identity) -> NamespacedName {
        match self.is_namespaced() {
            true => identity.key(),
            false => NamespacedName::new("", identity.name.clone()),
        }
    }

    const fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Ingress => ("Ingress", "networking.k8s.io/v1", "ingresses"),
            Self::IngressClass => ("IngressClass", "networking.k8s.io/v1", "ingressclasses"),
            Self::Service => ("Service", "v1", "services"),
            Self::EndpointSlice => ("EndpointSlice", "discovery.k8s.io/v1", "endpointslices"),
            Self::Secret => ("Secret", "v1", "secrets"),
            Self::ConfigMap => ("ConfigMap", "v1", "configmaps"),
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
        }
    }

    pub fn key(&self) -> NamespacedName {
        match self {
            Self::Ingress(ingress) => ingress.key(),
            Self::IngressClass(class) => class.key(),
            Self::Service(service) => service.metadata.key(),
            Self::EndpointSlice(slice) => slice.key(),
            Self::Secret(secret) => secret.key.clone(),
            Self::ConfigMap(map) => map.key(),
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
