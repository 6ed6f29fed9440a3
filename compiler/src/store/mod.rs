//! The objects that we know, the last good values that they replaced, and what has changed.
//!
//! An update that leaves a trimmed object as it was is no change.

mod addresses;
mod by_name;
mod journal;
mod last_good;
pub(crate) mod lookups;
mod resources;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use addresses::{Addresses, Owner};
use by_name::ByName;
use foldhash::{HashMap, HashSet};
use journal::Journal;
pub(crate) use last_good::LastGood;
use postern_core::spec::{BindId, Name, ObjectRef, SortedMap};
use resources::Resources;

use crate::objects::gateway::{Namespace, Resource, StatusPrint};
use crate::objects::{ConfigMap, EndpointSlice, Ingress, IngressClass, Kind, Object, Secret, Service};
use crate::{Capabilities, Diagnostic, Lookups, NamespacedName, Options};

/// Some rules are stricter for a cluster's tenants than for the operator's own files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Provenance {
    #[default]
    Files,
    Cluster,
}

pub type Ingresses = SortedMap<(NamespacedName, Arc<Ingress>)>;
/// The table's ports that the proxy could not open, each with the system's reason.
pub type UnboundPorts = BTreeMap<BindId, String>;

#[derive(Clone, Default)]
pub struct Store {
    provenance: Provenance,
    /// These two are from the options.
    annotations_prefix: Option<Name>,
    capabilities: Capabilities,
    ingresses: Ingresses,
    classes: BTreeMap<NamespacedName, Arc<IngressClass>>,
    services: ByName<Service>,
    slices: ByName<EndpointSlice>,
    slices_by_service: HashMap<NamespacedName, Box<[Arc<EndpointSlice>]>>,
    secrets: HashMap<NamespacedName, Arc<Secret>>,
    config_maps: HashMap<NamespacedName, Arc<ConfigMap>>,
    namespaces: HashMap<NamespacedName, Arc<Namespace>>,
    resources: Resources,
    /// Empty for files.
    addresses: Addresses,
    /// A cluster's Gateway API kinds are not all listed yet, and a part of them must not be served.
    awaits_resources: bool,
    unbound_ports: UnboundPorts,
    last_good: LastGood,
    source_diagnostics: Vec<Arc<Diagnostic>>,
    changes: Changes,
    pub(crate) journal: Journal,
}

/// What has changed since it was last asked.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    /// Something that every compile reads: an Ingress, a class, a Gateway API resource, or the source's diagnostics.
    pub roots: bool,
    /// An object changed in a way that no table depends on, such as its status.
    pub statuses: bool,
    /// Objects that matter only if a compile looked them up.
    pub referable: Vec<(Kind, NamespacedName)>,
    /// The Services whose slices changed, or the owner of an address in them.
    pub endpoints: HashSet<NamespacedName>,
    /// Some address has another owner.
    pub addresses: bool,
}

impl Store {
    pub fn new(provenance: Provenance) -> Self {
        Self { provenance, ..Self::default() }
    }

    /// For the options that decide how objects are stored.
    pub fn with_options(self, options: &Options) -> Self {
        Self {
            annotations_prefix: options.annotations_prefix.clone(),
            capabilities: options.capabilities.clone(),
            ..self
        }
    }

    /// A store with only these objects, and the Services and ConfigMaps that this one has.
    pub fn with_only(&self, objects: impl IntoIterator<Item = Object>) -> Self {
        let mut part = Self {
            services: self.services.clone(),
            config_maps: self.config_maps.clone(),
            last_good: self.last_good.of_config_maps(),
            ..Self::new(self.provenance)
        };
        objects.into_iter().for_each(|object| part.insert(object));
        part
    }

    /// Leaves out every other Ingress, route, Gateway and policy. Only a new compiler may read it afterwards.
    pub(crate) fn keep_routes(&mut self, kept: &BTreeSet<(Kind, NamespacedName)>) {
        let ingresses = kept.iter().filter(|(kind, _)| *kind == Kind::Ingress);
        self.ingresses = ingresses.filter_map(|(_, key)| self.ingresses.get(key).cloned()).collect();
        self.resources.retain(|kind, key| {
            matches!(kind, Kind::GatewayClass | Kind::ReferenceGrant) || kept.contains(&(kind, key.clone()))
        });
    }

    /// The Ingresses and Gateway API resources of a namespace.
    pub(crate) fn routes_in(&self, namespace: &str) -> impl Iterator<Item = (Kind, NamespacedName)> {
        let kinds = Kind::ALL.into_iter().filter(|kind| *kind == Kind::Ingress || kind.is_custom());
        let all = kinds.flat_map(|kind| self.keys(kind).map(move |key| (kind, key)));
        all.filter(move |(_, key)| *key.namespace == *namespace).map(|(kind, key)| (kind, key.clone()))
    }

    pub fn provenance(&self) -> Provenance {
        self.provenance
    }

    /// By namespace, then name.
    pub fn ingresses(&self) -> impl Iterator<Item = &Arc<Ingress>> {
        self.ingresses.values()
    }

    pub fn ingress(&self, key: &NamespacedName) -> Option<&Arc<Ingress>> {
        self.ingresses.value(key)
    }

    /// A copy of it is cheap.
    pub fn ingresses_by_key(&self) -> &Ingresses {
        &self.ingresses
    }

    pub(crate) fn ingresses_in(&self, namespace: &str) -> impl Iterator<Item = &Arc<Ingress>> + Clone {
        let rest = self.ingresses.iter_from(&NamespacedName::new(namespace, ""));
        rest.take_while(move |(key, _)| *key.namespace == *namespace).map(|(_, ingress)| ingress)
    }

    pub fn classes(&self) -> impl Iterator<Item = &Arc<IngressClass>> {
        self.classes.values()
    }

    pub fn service(&self, key: &NamespacedName) -> Option<&Arc<Service>> {
        self.services.get(key)
    }

    /// In no particular order.
    pub fn slices_of(&self, service: &NamespacedName) -> &[Arc<EndpointSlice>] {
        self.slices_by_service.get(service).map_or(&[], |slices| slices)
    }

    pub fn slice(&self, key: &NamespacedName) -> Option<&Arc<EndpointSlice>> {
        self.slices.get(key)
    }

    pub fn addresses(&self) -> &Addresses {
        &self.addresses
    }

    pub fn addresses_mut(&mut self) -> &mut Addresses {
        &mut self.addresses
    }

    pub fn secret(&self, key: &NamespacedName) -> Option<&Arc<Secret>> {
        self.secrets.get(key)
    }

    pub fn config_map(&self, key: &NamespacedName) -> Option<&Arc<ConfigMap>> {
        self.config_maps.get(key)
    }

    /// In no particular order.
    pub fn config_maps(&self) -> impl Iterator<Item = &ConfigMap> {
        self.config_maps.values().map(|map| &**map)
    }

    pub fn namespace(&self, key: &NamespacedName) -> Option<&Arc<Namespace>> {
        self.namespaces.get(key)
    }

    /// Those of one of Gateway API's kinds, by namespace, then name.
    pub fn resources(&self, kind: Kind) -> impl Iterator<Item = &Arc<Resource>> {
        self.resources.of_kind(kind).map(|(_, held)| &held.resource)
    }

    pub fn resource(&self, kind: Kind, key: &NamespacedName) -> Option<&Arc<Resource>> {
        self.resources.get(kind, key).map(|held| &held.resource)
    }

    /// Each with its revision, in the order of [`Store::resources`].
    pub fn statuses(&self, kind: Kind) -> impl Iterator<Item = (&StatusPrint, u64)> {
        self.resources.of_kind(kind).map(|(_, held)| (&held.status, held.revision))
    }

    pub fn set_status(&mut self, kind: Kind, key: &NamespacedName, status: StatusPrint) {
        self.changes.statuses |= self.resources.set_status(kind, key, status);
    }

    pub fn awaits_resources(&self) -> bool {
        self.awaits_resources
    }

    pub fn set_awaits_resources(&mut self, awaits: bool) {
        self.changes.roots |= std::mem::replace(&mut self.awaits_resources, awaits) != awaits;
    }

    pub fn unbound_ports(&self) -> &UnboundPorts {
        &self.unbound_ports
    }

    pub fn set_unbound_ports(&mut self, ports: UnboundPorts) {
        self.changes.roots |= std::mem::replace(&mut self.unbound_ports, ports) != self.unbound_ports;
    }

    /// For a Secret or a ConfigMap.
    pub(crate) fn has(&self, kind: Kind, key: &NamespacedName) -> bool {
        if kind == Kind::Secret { self.secrets.contains_key(key) } else { self.config_maps.contains_key(key) }
    }

    pub(crate) fn has_any(&self, kind: Kind) -> bool {
        self.keys(kind).next().is_some()
    }

    /// Whether an object that is lacking may well exist: the files hold none of its kind, or we may not read it.
    pub(crate) fn hides(&self, object: &ObjectRef) -> bool {
        let Some(kind) = Kind::ALL.into_iter().find(|kind| kind.name() == object.kind) else { return false };
        let secret = || self.secret(&NamespacedName::new(object.namespace.clone(), object.name.clone()));
        match self.provenance() {
            Provenance::Files => !self.has_any(kind),
            Provenance::Cluster => kind == Kind::Secret && secret().is_some_and(|it| it.values().is_err()),
        }
    }

    pub fn insert(&mut self, object: Object) {
        let key = object.key();
        match object {
            Object::Ingress(ingress) => self.insert_ingress(key, ingress),
            Object::IngressClass(class) => {
                if self.classes.insert(key.clone(), class.clone()) != Some(class) {
                    self.note_root(Kind::IngressClass, key);
                }
            }
            Object::Service(service) => self.insert_service(key, service),
            Object::EndpointSlice(slice) => self.insert_slice(key, slice),
            Object::Secret(secret) => self.insert_secret(key, secret),
            Object::ConfigMap(map) => self.replace_config_map(key, Some(map)),
            Object::Pod(pod) => self.addresses.set_pod(&key, Some(&pod)),
            Object::Node(node) => self.addresses.set_node(&key, Some(&node)),
            Object::Namespace(namespace) if self.namespaces.get(&key) == Some(&namespace) => {}
            Object::Namespace(namespace) => {
                self.note_referable(Kind::Namespace, key.clone());
                self.namespaces.insert(key, namespace);
            }
            Object::Resource(resource) => self.changes.roots |= self.resources.insert(key, resource),
        }
    }

    /// As `kubectl apply` would: an object that exists keeps its age, and any other is the newest.
    pub fn apply(&mut self, mut object: Object) {
        let key = object.key();
        match &mut object {
            Object::Ingress(new) => {
                let (new, old) = (&mut Arc::make_mut(new).metadata, self.ingress(&key));
                (new.uid, new.created) =
                    old.map(|it| (it.metadata.uid.clone(), it.metadata.created)).unwrap_or_default();
            }
            Object::Resource(new) => {
                let (old, new) = (self.resource(new.kind, &key), &mut Arc::make_mut(new).metadata);
                (new.uid, new.created) =
                    old.map(|it| (it.metadata.uid.clone(), it.metadata.created)).unwrap_or_default();
            }
            _ => {}
        }
        self.insert(object);
    }

    pub fn remove(&mut self, kind: Kind, key: &NamespacedName) {
        self.last_good.forget(kind, key);
        match kind {
            Kind::Ingress => {
                self.ingresses.remove(key).into_iter().for_each(|_| self.note_root(kind, key.clone()))
            }
            Kind::IngressClass => {
                self.classes.remove(key).into_iter().for_each(|_| self.note_root(kind, key.clone()))
            }
            Kind::Service => {
                let Some(old) = self.services.remove(key) else { return };
                self.addresses.set_service(key, Some(&old), None);
                self.note_referable(kind, key.clone());
            }
            Kind::Pod => self.addresses.set_pod(key, None),
            Kind::Node => self.addresses.set_node(key, None),
            Kind::Secret => {
                self.secrets.remove(key).into_iter().for_each(|_| self.note_referable(kind, key.clone()))
            }
            Kind::EndpointSlice => self.remove_slice(key),
            Kind::ConfigMap => self.replace_config_map(key.clone(), None),
            Kind::Namespace => {
                self.namespaces.remove(key).into_iter().for_each(|_| self.note_referable(kind, key.clone()))
            }
            _ => self.changes.roots |= self.resources.remove(kind, key),
        }
    }

    /// Removes the objects of one kind that a complete listing no longer has.
    pub fn retain(&mut self, kind: Kind, keep: impl Fn(&NamespacedName) -> bool) {
        let gone: Vec<_> = self.keys(kind).filter(|key| !keep(key)).cloned().collect();
        for key in &gone {
            self.remove(kind, key);
        }
    }

    pub(crate) fn last_good(&self) -> &LastGood {
        &self.last_good
    }

    /// Drops the last good values of the ConfigMaps that nothing refers to.
    pub fn forget_unreferenced(&mut self, lookups: &Lookups) {
        self.last_good.retain_config_maps(|key| lookups.contains(Kind::ConfigMap, key));
    }

    /// What the source found wrong before the objects got here.
    pub fn source_diagnostics(&self) -> &[Arc<Diagnostic>] {
        &self.source_diagnostics
    }

    pub fn set_source_diagnostics(&mut self, diagnostics: Vec<Arc<Diagnostic>>) {
        self.changes.roots |= self.source_diagnostics != diagnostics;
        self.source_diagnostics = diagnostics;
    }

    pub fn take_changes(&mut self) -> Changes {
        // One pass for each batch of Pods that start or stop, in place of an index of every endpoint.
        if let Some(has_moved) = self.addresses.take_moved() {
            let slices =
                self.slices.values().filter(|slice| slice.endpoints.iter().any(|it| has_moved(it.address)));
            self.changes.endpoints.extend(slices.filter_map(|slice| slice.service_key()));
            self.changes.addresses = true;
        }
        std::mem::take(&mut self.changes)
    }

    fn keys(&self, kind: Kind) -> Box<dyn Iterator<Item = &NamespacedName> + '_> {
        match kind {
            Kind::Ingress => Box::new(self.ingresses.keys()),
            Kind::IngressClass => Box::new(self.classes.keys()),
            Kind::Service => Box::new(self.services.keys()),
            Kind::EndpointSlice => Box::new(self.slices.keys()),
            Kind::Secret => Box::new(self.secrets.keys()),
            Kind::ConfigMap => Box::new(self.config_maps.keys()),
            Kind::Pod => Box::new(self.addresses.pods()),
            Kind::Node => Box::new(self.addresses.nodes()),
            Kind::Namespace => Box::new(self.namespaces.keys()),
            _ => Box::new(self.resources.of_kind(kind).map(|(key, _)| key)),
        }
    }

    fn note_root(&mut self, kind: Kind, key: NamespacedName) {
        self.changes.roots = true;
        self.journal.push(kind, key);
    }

    fn note_referable(&mut self, kind: Kind, key: NamespacedName) {
        self.changes.referable.push((kind, key.clone()));
        self.journal.push(kind, key);
    }

    fn insert_ingress(&mut self, key: NamespacedName, mut ingress: Arc<Ingress>) {
        if let Some(prefix) = &self.annotations_prefix {
            Arc::make_mut(&mut ingress).adopt_prefix(prefix);
        }
        match self.ingresses.value(&key) {
            Some(old) if *old == ingress => return,
            Some(old) if old.routes_like(&ingress) => self.changes.statuses = true,
            Some(old) => {
                self.last_good.replace_ingress(old, &ingress, &self.secrets);
                self.changes.roots = true;
            }
            None => self.changes.roots = true,
        }
        self.journal.push(Kind::Ingress, key.clone());
        self.ingresses.insert((key, ingress));
    }

    fn insert_service(&mut self, key: NamespacedName, mut service: Arc<Service>) {
        if let Some(old) = self.services.get(&key) {
            if let Some(ports) = last_good::with_former_names(&old.spec.ports, &service.spec.ports) {
                Arc::make_mut(&mut service).spec.ports = ports;
            }
            if *old == service {
                return;
            }
        }
        if let Some((known, service)) =
            self.slices_by_service.get_key_value(&key).zip(Arc::get_mut(&mut service))
        {
            service.metadata = known.0.clone();
        }
        if self.provenance == Provenance::Cluster {
            self.addresses.set_service(&key, self.services.get(&key).map(Arc::as_ref), Some(&service));
        }
        self.note_referable(Kind::Service, key);
        self.services.insert(service);
    }

    fn insert_slice(&mut self, key: NamespacedName, mut slice: Arc<EndpointSlice>) {
        if let Some(old) = self.slices.get(&key) {
            if let Some(ports) = last_good::with_former_names(&old.ports, &slice.ports) {
                Arc::make_mut(&mut slice).ports = ports;
            }
            if *old == slice {
                return;
            }
        }
        self.remove_slice(&key);
        let Some(mut service) = slice.service_key() else { return };
        // A Service and its slices hold one copy of its name, whichever came first.
        if let Some((known, slice)) = self.services.get(&service).zip(Arc::get_mut(&mut slice)) {
            service = known.metadata.clone();
            slice.service = Some(service.name.clone());
        }
        self.changes.endpoints.insert(service.clone());
        let siblings = self.slices_by_service.entry(service).or_default();
        *siblings = std::mem::take(siblings).into_iter().chain([slice.clone()]).collect();
        self.slices.insert(slice);
    }

    fn remove_slice(&mut self, key: &NamespacedName) {
        let Some(old) = self.slices.remove(key) else { return };
        let Some(service) = old.service_key() else { return };
        if let Some(siblings) = self.slices_by_service.get_mut(&service) {
            *siblings =
                std::mem::take(siblings).into_iter().filter(|slice| !Arc::ptr_eq(slice, &old)).collect();
            if siblings.is_empty() {
                self.slices_by_service.remove(&service);
            }
        }
        self.changes.endpoints.insert(service);
    }

    fn replace_config_map(&mut self, key: NamespacedName, new: Option<Arc<ConfigMap>>) {
        if self.config_maps.get(&key) == new.as_ref() {
            return;
        }
        self.last_good.replace_config_map(
            &key,
            self.config_maps.remove(&key).as_ref(),
            new.as_deref(),
            &self.capabilities,
        );
        self.note_referable(Kind::ConfigMap, key.clone());
        self.config_maps.extend(new.map(|new| (key, new)));
    }

    fn insert_secret(&mut self, key: NamespacedName, secret: Arc<Secret>) {
        match self.secrets.get(&key) {
            Some(old) if *old == secret => return,
            Some(old) => self.last_good.replace_secret(old, &secret),
            None => {}
        }
        self.note_referable(Kind::Secret, key.clone());
        self.secrets.insert(key, secret);
        self.last_good.forget_replaced_tls(&self.ingresses, &self.secrets);
    }
}
