//! What `check` finds in Gateway API resources, beyond the compiler's diagnostics.

mod habits;
mod overlaps;
mod parents;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use parents::obstacles;
pub(crate) use parents::parents;
use postern_core::spec::Spec;

use crate::objects::Kind;
use crate::objects::gateway::{Body, Resource, RouteSpec};
use crate::{Diagnostic, NamespacedName, Status, Store};

/// The resources that the compiler took for postern's.
pub(super) struct Managed(BTreeMap<(Kind, NamespacedName), Arc<Resource>>);

pub(super) fn analyse(spec: &Spec, managed: &Managed, store: &Store, found: &mut Vec<Diagnostic>) {
    managed.routes().for_each(|(resource, route)| habits::analyse(resource, route, found));
    overlaps::analyse(spec, found);
    parents::analyse(managed, store, found);
}

impl Managed {
    pub fn new(statuses: &[Arc<Status>]) -> Self {
        Self(statuses.iter().map(|it| ((it.resource.kind, it.resource.key()), it.resource.clone())).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Resource> {
        self.0.values().map(|resource| &**resource)
    }

    pub fn gateways(&self) -> usize {
        self.iter().filter(|resource| resource.kind == Kind::Gateway).count()
    }

    pub fn routes(&self) -> impl Iterator<Item = (&Resource, &RouteSpec)> {
        self.iter().filter_map(|it| if let Body::Route(route) = &it.body { Some((it, route)) } else { None })
    }

    fn has(&self, resource: &Resource) -> bool {
        self.0.contains_key(&(resource.kind, resource.key()))
    }
}
