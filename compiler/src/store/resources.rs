//! Gateway API's resources, each beside what the cluster last said of its status.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use crate::NamespacedName;
use crate::objects::Kind;
use crate::objects::gateway::{Resource, StatusPrint};

#[derive(Clone, Default)]
pub(crate) struct Resources {
    held: BTreeMap<Kind, BTreeMap<NamespacedName, Held>>,
    revisions: u64,
}

#[derive(Clone)]
pub(crate) struct Held {
    pub resource: Arc<Resource>,
    pub status: StatusPrint,
    /// New whenever the cluster tells of it, even if it has come back to what it was.
    pub revision: u64,
}

/// Each change says whether it was one.
impl Resources {
    /// By namespace, then name.
    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (&NamespacedName, &Held)> {
        self.held.get(&kind).into_iter().flatten()
    }

    pub fn get(&self, kind: Kind, key: &NamespacedName) -> Option<&Held> {
        self.held.get(&kind)?.get(key)
    }

    /// An equal resource leaves the one that we hold, so that work which was done on that stays current.
    pub(super) fn insert(&mut self, key: NamespacedName, resource: Arc<Resource>) -> bool {
        match self.held.entry(resource.kind).or_default().entry(key) {
            Entry::Occupied(held) if held.get().resource == resource => return false,
            Entry::Occupied(mut held) => held.get_mut().resource = resource,
            Entry::Vacant(free) => {
                free.insert(Held { resource, status: StatusPrint::default(), revision: 0 });
            }
        }
        true
    }

    pub(super) fn remove(&mut self, kind: Kind, key: &NamespacedName) -> bool {
        self.held.get_mut(&kind).is_some_and(|all| all.remove(key).is_some())
    }

    pub(super) fn retain(&mut self, keep: impl Fn(Kind, &NamespacedName) -> bool) {
        self.held.iter_mut().for_each(|(kind, all)| all.retain(|key, _| keep(*kind, key)));
    }

    pub(super) fn set_status(&mut self, kind: Kind, key: &NamespacedName, status: StatusPrint) -> bool {
        let held = self.held.get_mut(&kind).and_then(|all| all.get_mut(key));
        let Some(held) = held else { return false };
        self.revisions += 1;
        held.revision = self.revisions;
        std::mem::replace(&mut held.status, status) != held.status
    }
}
