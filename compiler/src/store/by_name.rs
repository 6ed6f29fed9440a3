//! Objects by the name that each holds, so that no second copy of it is kept.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use foldhash::HashSet;

use crate::NamespacedName;
use crate::objects::{EndpointSlice, Service};

pub(super) trait Named {
    fn key(&self) -> &NamespacedName;
}

#[derive(Clone)]
pub(super) struct ByName<T>(HashSet<Entry<T>>);

#[derive(Clone)]
struct Entry<T>(Arc<T>);

impl<T: Named> ByName<T> {
    pub fn get(&self, key: &NamespacedName) -> Option<&Arc<T>> {
        self.0.get(key).map(|entry| &entry.0)
    }

    pub fn insert(&mut self, object: Arc<T>) {
        self.0.replace(Entry(object));
    }

    pub fn remove(&mut self, key: &NamespacedName) -> Option<Arc<T>> {
        self.0.take(key).map(|entry| entry.0)
    }

    pub fn keys(&self) -> impl Iterator<Item = &NamespacedName> {
        self.values().map(|object| object.key())
    }

    pub fn values(&self) -> impl Iterator<Item = &Arc<T>> {
        self.0.iter().map(|entry| &entry.0)
    }
}

impl<T> Default for ByName<T> {
    fn default() -> Self {
        Self(HashSet::default())
    }
}

impl Named for Service {
    fn key(&self) -> &NamespacedName {
        &self.metadata
    }
}

impl Named for EndpointSlice {
    fn key(&self) -> &NamespacedName {
        &self.metadata
    }
}

impl<T: Named> Borrow<NamespacedName> for Entry<T> {
    fn borrow(&self) -> &NamespacedName {
        self.0.key()
    }
}

impl<T: Named> Hash for Entry<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.key().hash(state);
    }
}

impl<T: Named> PartialEq for Entry<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.key() == other.0.key()
    }
}

impl<T: Named> Eq for Entry<T> {}
