//! What the writer knows of the live table. It shares the store's objects, and never waits for the store.

use std::collections::BTreeSet;
use std::sync::Arc;

use compiler::objects::gateway::{Body, Resource, entries_field};
use compiler::objects::{ConfigMap, Ingress, IngressClass, Kind};
use compiler::store::Ingresses;
use compiler::{Compiler, Diagnostic, GatewayOptions, NamespacedName, Options, Status, Store};
use postern_core::spec::{ObjectRef, SortedMap};

#[derive(Default)]
pub(crate) struct View {
    ingresses: Ingresses,
    unmanaged: SortedMap<(NamespacedName, ())>,
    pub(super) classes: Vec<Arc<IngressClass>>,
    /// The operator's.
    pub(super) config_maps: Vec<Arc<ConfigMap>>,
    pub(super) diagnostics: Vec<Arc<Diagnostic>>,
    /// The Gateway API resources that have a status of ours or should, by kind, namespace and name.
    pub(super) resources: Vec<SeenResource>,
    pub(super) gateways: GatewayOptions,
    /// Whether the store has every Gateway that is managed.
    knows_gateways: bool,
    /// The Gateways whose class does not exist. It may be back in a moment, so they keep their Services.
    pub(super) classless: BTreeSet<String>,
}

pub(super) struct SeenResource {
    pub resource: Arc<Resource>,
    /// Of our part of its status, as the cluster has it.
    pub print: u64,
    pub revision: u64,
    /// What that should be.
    pub status: Option<Arc<Status>>,
}

pub(crate) struct Seen {
    pub ingress: Arc<Ingress>,
    pub is_managed: bool,
}

impl View {
    /// `compiler` must have compiled the store as it is now, status aside.
    pub fn new(
        store: &Store,
        compiler: &Compiler,
        diagnostics: &[Arc<Diagnostic>],
        statuses: &[Arc<Status>],
    ) -> Self {
        let has_class = |name| store.resource(Kind::GatewayClass, &NamespacedName::new("", name)).is_some();
        let Options { gateways, config_map, tcp_services, udp_services, .. } = compiler.options();
        let config_maps = [config_map, tcp_services, udp_services].into_iter().flatten();
        Self {
            ingresses: store.ingresses_by_key().clone(),
            unmanaged: compiler.unmanaged().clone(),
            classes: store.classes().cloned().collect(),
            config_maps: config_maps.filter_map(|key| store.config_map(key).cloned()).collect(),
            diagnostics: diagnostics.to_vec(),
            resources: resources(store, statuses, gateways.controller()),
            classless: (store.resources(Kind::Gateway))
                .filter(|it| matches!(&it.body, Body::Gateway(spec) if !has_class(spec.gateway_class_name.clone())))
                .map(|gateway| gateway.key().to_string())
                .collect(),
            knows_gateways: !store.awaits_resources(),
            gateways: gateways.clone(),
        }
    }

    /// `None` while some may be missing.
    pub(super) fn gateways_with_services(&self) -> Option<Vec<Arc<Status>>> {
        let statuses = self.resources.iter().take_while(|seen| seen.resource.kind <= Kind::Gateway);
        let wanted =
            statuses.filter_map(|seen| seen.status.clone()).filter(|status| status.service().is_some());
        self.knows_gateways.then(|| wanted.collect())
    }

    pub(super) fn resource(&self, object: &ObjectRef) -> Option<&Resource> {
        let kind = Kind::ALL.into_iter().find(|kind| kind.name() == object.kind)?;
        let position = self.resources.binary_search_by(|SeenResource { resource, .. }| {
            (resource.kind, &resource.metadata.namespace, &resource.metadata.name).cmp(&(
                kind,
                &object.namespace,
                &object.name,
            ))
        });
        position.ok().map(|position| &*self.resources[position].resource)
    }

    pub(super) fn ingresses_in(&self, namespace: &str) -> impl Iterator<Item = Seen> {
        let rest = self.ingresses.iter_from(&NamespacedName::new(namespace, ""));
        rest.take_while(move |(key, _)| *key.namespace == *namespace).map(|entry| self.see(entry))
    }

    pub(super) fn ingress(&self, key: &NamespacedName) -> Option<Seen> {
        self.ingresses.get(key).map(|entry| self.see(entry))
    }

    /// The Ingresses that may differ from those of `before`. Some come twice.
    pub(super) fn changed_ingresses<'a>(
        &'a self,
        before: &'a Self,
    ) -> impl Iterator<Item = &'a NamespacedName> {
        let objects =
            self.ingresses.changes(&before.ingresses).filter_map(|(old, new)| Some(&new.or(old)?.0));
        objects
            .chain(self.unmanaged.changes(&before.unmanaged).filter_map(|(old, new)| Some(&new.or(old)?.0)))
    }

    fn see(&self, (key, ingress): &(NamespacedName, Arc<Ingress>)) -> Seen {
        Seen { ingress: ingress.clone(), is_managed: self.unmanaged.get(key).is_none() }
    }
}

/// `statuses` are in the store's order, so one walk pairs them up.
fn resources(store: &Store, statuses: &[Arc<Status>], controller: &str) -> Vec<SeenResource> {
    let (mut seen, mut statuses) = (Vec::with_capacity(statuses.len()), statuses.iter().peekable());
    for kind in Kind::ALL.into_iter().filter(|kind| kind.is_custom()) {
        let may_withdraw = entries_field(kind).is_some() && !store.awaits_resources();
        for (resource, (written, revision)) in store.resources(kind).zip(store.statuses(kind)) {
            let status = statuses
                .next_if(|it| it.order() == (kind, &resource.metadata.namespace, &resource.metadata.name));
            let print = written.share(controller);
            if status.is_some() || (may_withdraw && print != 0) {
                seen.push(SeenResource {
                    resource: resource.clone(),
                    print,
                    revision,
                    status: status.cloned(),
                });
            }
        }
    }
    seen
}
