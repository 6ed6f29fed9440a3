//! What a RoutePolicy names, as the references that a ReferenceGrant allows.

use super::Reference;
use crate::objects::route_policy::{ObjectRef, RoutePolicy, ServiceRef};

impl RoutePolicy {
    /// What it names beside its targets, each with the name of its kind.
    pub fn references(&self) -> impl Iterator<Item = (&'static str, Reference)> {
        let secret = self.basic_auth.iter().map(|auth| ("Secret", auth.secret_ref.reference()));
        let keys =
            self.jwt.iter().flat_map(|jwt| &jwt.jwks.config_map_ref).map(|it| ("ConfigMap", it.reference()));
        let services =
            self.error_pages.iter().flat_map(|pages| &pages.backend_ref).chain(&self.fallback_backend);
        secret.chain(keys).chain(services.map(|service| ("Service", service.reference())))
    }
}

impl ObjectRef {
    pub fn reference(&self) -> Reference {
        Reference {
            name: (&self.name).into(),
            namespace: self.namespace.as_ref().map(Into::into),
            ..Reference::default()
        }
    }
}

impl ServiceRef {
    pub fn reference(&self) -> Reference {
        let object = ObjectRef { name: self.name.clone(), namespace: self.namespace.clone() };
        Reference { port: Some(self.port), ..object.reference() }
    }
}
