//! Gateway API's resources, each beside what the cluster last said of its status.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use crate::NamespacedName;
use crate::objects::Kind;
use crate::objects::gateway::{Resource, StatusPrint};

#[derive(Default)]
pub(crate) struct Resources(BTreeMap<Kind, BTreeMap<NamespacedName, Held>>);

pub(crate) struct Held {
    pub resource: Arc<Resource>,
    pub status: StatusPrint,
}

/// Each change says whether it was one.
impl Resources {
    /// By namespace, then name.
    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (&NamespacedName, &Held)> {
        self.0.get(&kind).into_iter().flatten()
    }

    pub fn get(&self, kind: Kind, key: &NamespacedName) -> Option<&Held> {
        self.0.get(&kind)?.get(key)
    }

    /// An equal resource leaves the one that we hold, so that work which was done on that stays current.
    pub(super) fn insert(&mut self, key: NamespacedName, resource: Arc<Resource>) -> bool {
        match self.0.entry(resource.kind).or_default().entry(key) {
            Entry::Occupied(held) if held.get().resource == resource => return false,
            Entry::Occupied(mut held) => held.get_mut().resource = resource,
            Entry::Vacant(free) => drop(free.insert(Held { resource, status: StatusPrint::default() })),
        }
        true
    }

    pub(super) fn remove(&mut self, kind: Kind, key: &NamespacedName) -> bool {
        self.0.get_mut(&kind).is_some_and(|all| all.remove(key).is_some())
    }

    pub(super) fn set_status(&mut self, kind: Kind, key: &NamespacedName, status: StatusPrint) -> bool {
        let held = self.0.get_mut(&kind).and_then(|all| all.get_mut(key));
        held.is_some_and(|held| std::mem::replace(&mut held.status, status) != held.status)
    }
}
