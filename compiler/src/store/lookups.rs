//! What a compile read from the store, misses included. A change to anything else cannot alter its result,
//! except for endpoints, which take their own path.

use std::sync::Arc;

use foldhash::HashSet;
use postern_core::spec::{Name, ObjectRef, SortedMap};

use crate::objects::gateway::Namespace;
use crate::objects::{ConfigMap, Kind, Secret, Service};
use crate::{NamespacedName, Store};

pub(crate) type Lookup = (Kind, NamespacedName);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lookups {
    objects: HashSet<Lookup>,
    /// Each with the number of Ingresses that made it. It is carried from one compile to the next.
    pub(crate) of_ingresses: SortedMap<(Lookup, u32)>,
    /// Whether a GatewayClass is managed. Until one is, a cluster's other Gateway API kinds are not even watched.
    pub gateway_api: bool,
    /// Any namespace's labels may change the result.
    pub(crate) all_namespaces: bool,
}

/// One look-up and its answer, kept with the work that depends on it.
pub(crate) enum Read {
    Service(NamespacedName, Option<Arc<Service>>),
    Secret(NamespacedName, Option<Arc<Secret>>),
    ConfigMap(NamespacedName, Option<Arc<ConfigMap>>),
    Namespace(NamespacedName, Option<Arc<Namespace>>),
}

/// Looks objects up, and remembers that it did.
pub(crate) struct Reader<'a> {
    pub store: &'a Store,
    pub reads: Vec<Read>,
}

impl Lookups {
    pub fn contains(&self, kind: Kind, key: &NamespacedName) -> bool {
        let lookup = (kind, key.clone());
        (self.all_namespaces && kind == Kind::Namespace)
            || self.objects.contains(&lookup)
            || self.of_ingresses.get(&lookup).is_some()
    }

    /// A key may come twice.
    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &NamespacedName> {
        let is_of_kind = move |(other, _): &&Lookup| *other == kind;
        let of_ingresses =
            self.of_ingresses.iter_from(&(kind, NamespacedName::new("", ""))).map(|(lookup, _)| lookup);
        self.objects.iter().filter(is_of_kind).chain(of_ingresses.take_while(is_of_kind)).map(|(_, key)| key)
    }

    pub fn include(&mut self, other: &Self) {
        self.objects
            .extend(other.objects.iter().chain(other.of_ingresses.iter().map(|(lookup, _)| lookup)).cloned());
    }

    pub(crate) fn reserve(&mut self, more: usize) {
        self.objects.reserve(more);
    }

    pub(crate) fn insert(&mut self, kind: Kind, key: NamespacedName) {
        self.objects.insert((kind, key));
    }

    pub(crate) fn extend(&mut self, reads: &[Read]) {
        self.objects.extend(reads.iter().map(Read::lookup));
    }
}

impl Read {
    pub fn lookup(&self) -> Lookup {
        match self {
            Self::Service(key, _) => (Kind::Service, key.clone()),
            Self::Secret(key, _) => (Kind::Secret, key.clone()),
            Self::ConfigMap(key, _) => (Kind::ConfigMap, key.clone()),
            Self::Namespace(key, _) => (Kind::Namespace, key.clone()),
        }
    }

    /// The Secret or ConfigMap, if it was absent or kept from us.
    pub fn lacked(&self) -> Option<ObjectRef> {
        match self {
            Self::Secret(key, answer) if answer.as_ref().is_none_or(|secret| secret.values().is_err()) => {
                Some(key.of_kind(Kind::Secret.name()))
            }
            Self::ConfigMap(key, None) => Some(key.of_kind(Kind::ConfigMap.name())),
            _ => None,
        }
    }

    /// Whether the store would give the same answer again.
    pub fn is_current(&self, store: &Store) -> bool {
        fn same<T>(now: Option<&Arc<T>>, then: &Option<Arc<T>>) -> bool {
            now.map(Arc::as_ptr) == then.as_ref().map(Arc::as_ptr)
        }
        match self {
            Self::Service(key, answer) => same(store.service(key), answer),
            Self::Secret(key, answer) => same(store.secret(key), answer),
            Self::ConfigMap(key, answer) => same(store.config_map(key), answer),
            Self::Namespace(key, answer) => same(store.namespace(key), answer),
        }
    }
}

impl<'a> Reader<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store, reads: Vec::new() }
    }

    pub fn service(&mut self, key: &NamespacedName) -> Option<&'a Arc<Service>> {
        let answer = self.store.service(key);
        self.reads.push(Read::Service(key.clone(), answer.cloned()));
        answer
    }

    pub fn namespace(&mut self, name: &Name) -> Option<&'a Arc<Namespace>> {
        let key = NamespacedName::new("", name.clone());
        let answer = self.store.namespace(&key);
        self.reads.push(Read::Namespace(key, answer.cloned()));
        answer
    }

    pub fn secret(&mut self, key: &NamespacedName) -> Option<&'a Arc<Secret>> {
        let answer = self.store.secret(key);
        self.reads.push(Read::Secret(key.clone(), answer.cloned()));
        answer
    }

    pub fn config_map(&mut self, key: &NamespacedName) -> Option<&'a Arc<ConfigMap>> {
        let answer = self.store.config_map(key);
        self.reads.push(Read::ConfigMap(key.clone(), answer.cloned()));
        answer
    }
}
