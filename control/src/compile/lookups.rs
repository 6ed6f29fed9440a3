//! What a compile read from the store, misses included. A change to anything else cannot alter its result,
//! except for endpoints, which take their own path.

use std::sync::Arc;

use foldhash::HashSet;

use crate::objects::{Kind, Service};
use crate::{NamespacedName, Store};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lookups(HashSet<(Kind, NamespacedName)>);

/// One look-up and its answer, kept with the work that depends on it.
pub(super) enum Read {
    Service(NamespacedName, Option<Arc<Service>>),
}

impl Lookups {
    pub fn contains(&self, kind: Kind, key: &NamespacedName) -> bool {
        self.0.contains(&(kind, key.clone()))
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &NamespacedName> {
        self.0.iter().filter(move |(other, _)| *other == kind).map(|(_, key)| key)
    }

    pub(super) fn insert(&mut self, kind: Kind, key: NamespacedName) {
        self.0.insert((kind, key));
    }

    pub(super) fn extend(&mut self, reads: &[Read]) {
        self.0.extend(reads.iter().map(|Read::Service(key, _)| (Kind::Service, key.clone())));
    }
}

impl Read {
    /// Whether the store would give the same answer again.
    pub fn is_current(&self, store: &Store) -> bool {
        let Self::Service(key, answer) = self;
        store.service(key).map(Arc::as_ptr) == answer.as_ref().map(Arc::as_ptr)
    }
}
